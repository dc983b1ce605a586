"""Posteriors against closed forms and quadrature."""

import h5py
import numpy as np
import pytest
from scipy.stats import norm

from alwpr_cli.cli.stats_text import format_statistics
from alwpr_cli.errors import UsageError
from alwpr_cli.export.statistics_table import write_statistics

UNIT_INTERVAL = {"distribution": "uniform", "low": 0, "high": 1}
STANDARD_NORMAL = {"distribution": "normal", "mean": 0, "std": 1}


def assert_moments(results, names, mean, covariance):
    stds = np.sqrt(np.diag(covariance))
    for name, expected_mean, expected_std in zip(names, mean, stds, strict=False):
        assert results["posterior"][name]["mean"] == pytest.approx(expected_mean, abs=0.08 * expected_std)
        assert results["posterior"][name]["std"] == pytest.approx(expected_std, rel=0.06)


def format_table(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)])


def test_conditions_repeats_and_missing_cells_then_propagation(calibrate, solve_linear_model):
    study = calibrate(
        ["a", "b", "x"],
        lambda a, b, x: {"y": np.column_stack([a + b * x, a - b]), "z": a + 2 * b},
        "x,y[0],y[1]\n-1,0.2,0.3\n0.5,,0.1\n0.5,1.1,0.25\n2,,\n",
        20,
        outputs=["y", "z"],
        calibrate={"noise": {"y": 0.1, "y[1]": 0.2}},
    )
    matrix = [[1, -1], [1, 0.5], *[[1, -1]] * 3]
    mean, covariance = solve_linear_model(
        matrix, [0.2, 1.1, 0.3, 0.1, 0.25], np.diag([0.01] * 2 + [0.04] * 3)
    )
    z_mean, z_std = mean @ [1, 2], np.sqrt([1, 2] @ covariance @ [1, 2])
    events = {f"z>{z_mean + score * z_std}": norm.sf(score) for score in (1, 4)}
    results = study.statistics(posterior=True, moments=True, exceed=list(events), outputs=["z"])
    assert_moments(results, "ab", mean, covariance)
    assert list(results["posterior"]) == ["a", "b"] and results["calibration"]["warnings"] == []
    z = results["outputs"]["z"]
    for key, expected in (("mean", z_mean), ("std", z_std)):
        low, high = z[f"{key}_interval"]
        assert low < expected < high and 0.01 * z_std < high - low < 0.15 * z_std
    for (event, expected), tolerance in zip(events.items(), (0.1, 0.5), strict=True):
        assert z["exceed"][event] == pytest.approx(expected, rel=tolerance)
    with pytest.raises(UsageError, match="--sobol"):
        study.statistics(posterior=True, sobol=True)


def test_other_inputs_vary_between_experiments_and_a_what_if_changes_only_predictions(
    calibrate, solve_linear_model
):
    """`b` is correlated with the parameter `a`, and no experiment recorded it."""
    rho = 2 * np.sin(np.pi * 0.5 / 6)
    study = calibrate(
        ["b", "a"],
        lambda a, b: {"y": a + b},
        "y\n1.5\n0.5\n2\n",
        12,
        calibrate={"noise": 0.2, "parameters": ["a"]},
        correlations=[["a", "b", 0.5]],
    )
    mean, covariance = solve_linear_model([[1 + rho]] * 3, [1.5, 0.5, 2], (1.04 - rho**2) * np.eye(3))
    results = study.statistics(posterior=True, moments=True, overrides=["inputs.b.std=0.5"])
    assert_moments(results, "a", mean, covariance)
    expected = (1 + rho / 2) ** 2 * covariance[0, 0] + (1 - rho**2) / 4
    assert results["outputs"]["y"]["variance"] == pytest.approx(expected, rel=0.05)


def test_inferred_noise_gives_the_student_posterior(calibrate):
    values = np.random.default_rng(0).normal(0.4, 0.02, 12)
    table = format_table("y", values[:, None])
    results = calibrate({"a": UNIT_INTERVAL}, lambda a: {"y": a}, table, 8).statistics(posterior=True)
    squares = np.sum((values - values.mean()) ** 2)
    assert_moments(results, "a", [values.mean()], [[squares / 12 / 9]])
    assert np.mean(results["samples"]["noise(y)"] ** 2) == pytest.approx(squares / 9, rel=0.05)


def test_discrepancy_absorbs_a_wrong_model_form(calibrate, solve_linear_model):
    x = np.linspace(0, 1, 15)
    values = 0.5 * x + 0.2 * np.sin(5 * x)
    table = format_table(",".join(f"y[{index}]" for index in range(15)), [values])

    def compute_posterior(**section):
        study = calibrate(
            "a", lambda a: {"y": np.outer(a, x)}, table, 8, calibrate={"noise": 0.01, **section}
        )
        return study.statistics(posterior=True)

    assert "No input within the prior" in compute_posterior()["calibration"]["warnings"][0]
    distances = np.sqrt(3) * np.abs(x - x[:, None]) / 0.5
    covariance = 0.3**2 * (1 + distances) * np.exp(-distances) + 1e-4 * np.eye(15)
    assert_moments(
        compute_posterior(discrepancy=0.3), "a", *solve_linear_model(x[:, None], values, covariance)
    )
    inferred = compute_posterior(discrepancy={"y": "infer"})
    assert inferred["calibration"]["explains_measurements"]
    assert 0.05 < inferred["posterior"]["discrepancy(y)"]["quantiles"]["0.5"] < 0.4


def test_warnings_name_undetermined_confounded_and_extreme_parameters(calibrate):
    study = calibrate(
        "abcd",
        lambda a, b, c, d: {"y": np.column_stack([a + 3 * b, d])},
        "y[0],y[1]\n0.5,5\n",
        22,
        batch=6,
        calibrate={"noise": 0.05},
    )
    checks = study.statistics(posterior=True)["calibration"]
    assert (checks["undetermined"], checks["confounded"]) == (["a", "c"], ["a and b"])
    assert checks["at_prior_edge"] == ["d"] and not checks["explains_measurements"]


@pytest.mark.parametrize("table", ["t,v\n0.13,0.2\n0.77,0.7\n", "t[0],t[1],v[0],v[1]\n0.13,0.77,0.2,0.7\n"])
def test_waveform_is_interpolated_to_the_measured_times(calibrate, solve_linear_model, table):
    def solve_ramp(a, b):
        times = np.tile(np.linspace(0, 1, 11), (len(a), 1))
        return {"t": times, "v": a[:, None] + b[:, None] * times}

    study = calibrate(
        "ab", solve_ramp, table, 10, outputs={"t": {}, "v": {"over": "t"}}, calibrate={"noise": "10%"}
    )
    expected = solve_linear_model([[1, 0.13], [1, 0.77]], [0.2, 0.7], np.diag([0.02, 0.07]) ** 2)
    assert_moments(study.statistics(posterior=True), "ab", *expected)


def test_strings_as_a_parameter_and_as_a_condition(calibrate):
    offsets, gains = {"tin": 0.0, "lead": 1.0, "zinc": 1.5}, {"dry": 1.0, "wet": 2.0, "icy": 3.0}
    inputs = {
        "metal": {"distribution": "choice", "values": list(offsets)},
        "road": {"distribution": "choice", "values": list(gains)},
        "a": STANDARD_NORMAL,
    }

    def solve_choices(metal, road, a):
        return {"y": np.array([offsets[m] + gains[r] for m, r in zip(metal, road, strict=True)]) + 0.2 * a}

    study = calibrate(inputs, solve_choices, "road,y\nwet,3.15\n", 30, calibrate={"noise": 0.15})
    densities = norm.pdf(1.15, list(offsets.values()), 0.25)
    results = study.statistics(posterior=True)
    write_statistics(path := study.path.with_name("statistics.h5"), results)
    with h5py.File(path) as file:
        assert np.array_equal(file["samples/metal"].asstr(), results["samples"]["metal"])
    probabilities = results["posterior"]["metal"]["probabilities"]
    assert f"P(metal = zinc)   {probabilities['zinc']:.3f}" in "\n".join(format_statistics(results))
    assert probabilities["zinc"] == pytest.approx(densities[2] / densities.sum(), abs=0.03)


def test_adaptive_runs_find_both_narrow_modes(calibrate):
    def solve_signals(a, b):
        return {"y": np.column_stack([np.cos(5 * (a - 0.45)) * np.exp(b), np.sin(3 * b) + b])}

    inputs, values = {"a": UNIT_INTERVAL, "b": UNIT_INTERVAL}, [0.6, 1.2]
    table = format_table("y[0],y[1]", [values])
    study = calibrate(inputs, solve_signals, table, 28, batch=8, calibrate={"noise": 0.01})
    grid = np.mgrid[0:1:500j, 0:1:500j].reshape(2, -1)
    weights = np.exp(-0.5 * np.sum((solve_signals(*grid)["y"] - values) ** 2, axis=1) / 0.01**2)
    results = study.statistics(posterior=True)
    assert_moments(results, "ab", np.average(grid, 1, weights), np.cov(grid, aweights=weights))
    misfits = np.abs(study.runs()["y"][-8:] - values).max(axis=1)
    assert np.median(misfits) < 0.05 and results["calibration"]["surrogate_error"] < 0.3


def test_few_runs_widen_the_posterior_and_give_a_warning(calibrate):
    def solve_wave(a):
        return {"y": a + 0.2 * np.sin(20 * a)}

    table = format_table("y", [[solve_wave(0.63)["y"]]])
    results = calibrate({"a": UNIT_INTERVAL}, solve_wave, table, 5, calibrate={"noise": 1e-3}).statistics(
        posterior=True
    )
    quantiles = results["posterior"]["a"]["quantiles"]
    assert quantiles["0.025"] < 0.63 < quantiles["0.975"] and results["posterior"]["a"]["std"] > 0.02
    assert any("More runs" in warning for warning in results["calibration"]["warnings"])
