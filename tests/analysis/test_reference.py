"""The shipped problems against moments from millions of runs of their solvers."""

import json
from pathlib import Path

import numpy as np
import pytest

from alwpr_cli import api


def fit_reference_problem(configs, directory, name, run_count):
    study = api.fit(
        configs / f"{name}.yaml",
        directory / "study.h5",
        overrides=[f"sampling.max_runs={run_count}"],
        quiet=True,
    )
    return study, json.loads((Path(__file__).parents[1] / "reference" / f"{name}.json").read_text())


@pytest.mark.parametrize(
    ("name", "run_count", "max_relative_half_width"),
    [("kraichnan_orszag", 150, 0.04), ("elliptic", 60, 0.01)],
)
def test_field_moment_intervals_contain_reference(
    configs, tmp_path, name, run_count, max_relative_half_width
):
    study, reference = fit_reference_problem(configs, tmp_path, name, run_count)
    outputs = study.statistics()["outputs"].values()
    for key, exponent in ("mean", 0.5), ("variance", 1):
        low, high = np.hstack([results[f"{key}_interval"] for results in outputs])
        assert np.mean((low - 1e-12 <= reference[key]) & (reference[key] <= high + 1e-12)) >= 0.9
        assert np.mean(high - low) / 2 < max_relative_half_width * np.mean(
            np.power(reference["variance"], exponent)
        )


def test_shielding_intervals_contain_reference(configs, tmp_path, assert_interval_contains):
    study, reference = fit_reference_problem(configs, tmp_path, "shielding", 112)
    levels = list(map(float, reference["quantiles"]))
    results = study.statistics(moments=True, sobol=True, quantiles=levels)["outputs"]["current"]
    assert_interval_contains(results, "mean", reference["mean"][0], 0.02)
    assert_interval_contains(results, "variance", reference["variance"][0], 0.06)
    for key in ("sobol_first", "sobol_total"):
        for name, expected in zip(results[key], reference[key], strict=True):
            assert_interval_contains(results, key, expected, 0.03, name)
    for level, value in reference["quantiles"].items():
        assert_interval_contains(results, "quantiles", value, 0.6, level)
