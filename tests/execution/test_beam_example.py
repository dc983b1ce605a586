"""The example with a random field and a measured load, against beam theory."""

import numpy as np
import pytest
from scipy import stats


def test_beam_example_matches_closed_form(cli, require_program):
    require_program("ccx")
    cli.run_command("init", "beam")
    cli.run_command("fit", "beam.yaml", "--set", "sampling.max_runs=26")
    results = cli.run_json_command("stats", "--moments", "--sobol")["outputs"]["u"]

    # By the unit load method, u = P Σ w_i / E_i, where w_i integrates (L - x)² / I over element i.
    weights = -np.diff(np.linspace(1000, 0, 11) ** 3) / 3 / (10 * 20**3 / 12)
    distances = np.sqrt(5) * np.abs(np.subtract.outer(*[np.arange(10) * 100] * 2)) / 500
    correlations = (1 + distances + distances**2 / 3) * np.exp(-distances)
    # For a lognormal E with std / mean = 0.1, E[1 / E] = 1.01 / mean.
    compliance = weights.sum() * 1.01 / 210e3
    compliance_variance = weights @ (1.01**correlations - 1) @ weights * (1.01 / 210e3) ** 2
    load = stats.gumbel_r(*stats.gumbel_r.fit(np.loadtxt(cli.directory / "loads.csv", skiprows=2)))
    variance = load.moment(2) * compliance_variance + load.var() * compliance**2

    assert (results["mean"], results["variance"]) == pytest.approx((load.mean() * compliance, variance), 1e-2)
    parts = {"E": load.mean() ** 2 * compliance_variance, "P": load.var() * compliance**2}
    assert results["sobol_first"] == pytest.approx({k: v / variance for k, v in parts.items()}, abs=0.02)
    half_width = np.ptp(results["mean_interval"]) / 2
    assert half_width == pytest.approx(2 * load.std() / np.sqrt(30) * compliance, rel=0.3)
