"""Studies whose runs are fitted exactly and still mislead. The interval itself must contain the truth."""

import numpy as np
import pytest
from scipy.stats import norm

from alwpr_cli import fit

UNIFORM = {"distribution": "uniform", "low": -1, "high": 1}
LEVELS = np.linspace(-1, 1, 11)


def fit_table(directory, inputs, rows, values):
    table = np.column_stack([rows, values])
    np.savetxt(directory / "runs.csv", table, delimiter=",", header=",".join([*inputs, "y"]), comments="")
    config = {"inputs": inputs, "data": str(directory / "runs.csv"), "outputs": ["y"]}
    return fit(config, directory / "study.h5", quiet=True)


def is_covered(results, key, expected):
    low, high = results[f"{key}_interval"]
    return low <= expected <= high


def test_interval_allows_for_range_without_runs(tmp_path):
    x = np.linspace(-1 / 3, 1 / 3, 20)
    study = fit_table(tmp_path, {"x": UNIFORM}, x, x)
    # y = x + 2 max(|x| - 1/3, 0) agrees with all runs.
    assert is_covered(study.statistics()["outputs"]["y"], "mean", 4 / 9)
    inside, outside = study.predict({"x": [0.1, 0.9]})["y"]["std"]
    assert inside < 1e-6 and outside > 0.5 and study.status()["error"] > 0.5


@pytest.mark.parametrize(
    ("rows", "function", "expected_std"),
    [
        (np.column_stack([LEVELS, LEVELS]), lambda a, b: a + (a - b) ** 2, np.sqrt(1 / 3 + 28 / 45)),
        (np.kron(np.eye(2), LEVELS[:, None]), lambda a, b: a + b + 3 * a * b, np.sqrt(5 / 3)),
        (np.tile([[-0.5, -0.5], [0.5, -0.5], [0, 0.5]], (8, 1)), lambda a, b: a + b + a * b, np.sqrt(7 / 9)),
    ],
    ids=["diagonal", "one at a time", "repeated"],
)
def test_interval_allows_for_degenerate_design(tmp_path, rows, function, expected_std):
    study = fit_table(tmp_path, {"a": UNIFORM, "b": UNIFORM}, rows, function(*rows.T))
    assert is_covered(study.statistics()["outputs"]["y"], "std", expected_std)


def test_interval_allows_for_widened_bound(tmp_path):
    def fit_up_to(high):
        config = {
            "inputs": {"x": {"distribution": "uniform", "low": 0, "high": high}},
            "solver": {"python": lambda x: min(x, 1) ** 2 + 1.5 * max(x - 1, 0) + (x > 1) / 12},
            "sampling": {"max_runs": 12},
        }
        return fit(config, tmp_path / "study.h5", keep_runs=True, quiet=True).statistics()["outputs"]["y"]

    assert np.ptp(fit_up_to(1)["mean_interval"]) < 1e-4
    assert is_covered(fit_up_to(2), "mean", 13 / 12)


def test_default_design_probes_tail_of_inactive_input(tmp_path):
    normal = {"distribution": "normal", "mean": 0, "std": 1}
    config = {
        "inputs": {"a": normal, "b": normal},
        "solver": {"python": lambda a, b: min(6 + a, 12 + 3.5 * b)},
        "sampling": {"max_runs": 40},
    }
    study = fit(config, tmp_path / "study.h5", quiet=True)
    assert study.runs()["b"].min() < -3.5
    low, high = study.statistics(exceed="y<0")["outputs"]["y"]["exceed_interval"]["y<0"]
    assert low <= norm.cdf(-12 / 3.5) <= high < 0.01


def test_event_beyond_all_runs_has_wide_upper_bound(fit_from_data):
    study = fit_from_data(lambda x: x, 20, {"x": {"distribution": "normal", "mean": 0, "std": 1}})
    results = study.statistics(exceed="y>6")["outputs"]["y"]
    assert results["exceed"]["y>6"] == pytest.approx(norm.sf(6), rel=0.1)
    assert 1e-6 < results["exceed_interval"]["y>6"][1] < 0.01


@pytest.mark.parametrize("sigma", [0.7, 2.0])
def test_heavy_tail_moments_are_covered_or_open(tmp_path, sigma):
    inputs = {"x": {"distribution": "lognormal", "mu": 0, "sigma": sigma}}
    config = {"inputs": inputs, "solver": {"python": lambda x: x}, "sampling": {"max_runs": 16}}
    results, w = fit(config, tmp_path / "study.h5", quiet=True).statistics()["outputs"]["y"], np.exp(sigma**2)
    expected = {
        "mean": np.sqrt(w),
        "variance": w * (w - 1),
        "skewness": (w + 2) * np.sqrt(w - 1),
        "kurtosis": w**4 + 2 * w**3 + 3 * w**2 - 3,
    }
    assert all(is_covered(results, key, value) for key, value in expected.items())
    assert np.ptp(results["mean_interval"]) < 0.2 * expected["mean"]
    assert np.isinf(results["kurtosis_interval"][1]) == (sigma > 1)


def test_status_and_stats_give_same_probability(tmp_path):
    config = {
        "inputs": {"a": {"distribution": "normal", "mean": 0, "std": 1}, "b": UNIFORM},
        "solver": {"python": lambda a, b: a + np.abs(b)},
        "sampling": {"max_runs": 30, "initial": 10, "batch": 10, "exceed": "y>3.5"},
    }
    study = fit(config, tmp_path / "study.h5", quiet=True)
    results, diagnostics = study.statistics(exceed="y>3.5")["outputs"]["y"], study.status()["diagnostics"]
    probability, interval = results["exceed"]["y>3.5"], results["exceed_interval"]["y>3.5"]
    assert diagnostics["probability"] == probability
    assert diagnostics["probability_error"] == pytest.approx(np.abs(interval / probability - 1).max())
