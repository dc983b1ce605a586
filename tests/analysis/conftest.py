import numpy as np
import pytest
from scipy.special import ndtri
from scipy.stats import qmc

from alwpr_cli import api
from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.config import parse_config
from alwpr_cli.inputs import InputDistribution


@pytest.fixture(scope="session")
def fit_from_data(tmp_path_factory):
    """Fit a vectorized function on a Latin hypercube, imported from a CSV file.

    A `score_scale` above 1 widens the design, so that the tails are no extrapolation.
    """

    def fit_study(function, run_count, inputs, design_seed=1, score_scale=1, **extra_settings):
        directory = tmp_path_factory.mktemp("imported")
        settings = {"inputs": inputs, "data": str(directory / "runs.csv"), "outputs": ["y"], **extra_settings}
        distribution = InputDistribution(parse_config(settings | {"derived": None, "specs": None}))
        design = qmc.LatinHypercube(distribution.dimension, rng=design_seed).random(run_count)
        rows = distribution.to_user_units(distribution.from_scores(score_scale * ndtri(design)))
        outputs = function(*rows.T)
        outputs = outputs if isinstance(outputs, dict) else {"y": outputs}
        header = list(distribution.columns)
        for name, values in outputs.items():
            header += [name] if values.ndim == 1 else [f"{name}[{k}]" for k in range(values.shape[1])]
        table = np.column_stack([rows, *outputs.values()])
        np.savetxt(directory / "runs.csv", table, delimiter=",", header=",".join(header), comments="")
        return api.fit(settings | {"outputs": list(outputs)}, directory / "study.h5", quiet=True)

    return fit_study


@pytest.fixture(scope="session")
def linear_study(fit_from_data):
    """y = a + 2 b, u = (0, a, a - b) and a constant weight; a ~ N(1, 1), b ~ N(0, 0.5²), c is inactive."""
    inputs = {
        "a": {"distribution": "normal", "mean": 1, "std": 1},
        "b": {"distribution": "normal", "mean": 0, "std": 0.5},
        "c": {"distribution": "uniform", "low": 0, "high": 1},
        "g": {"distribution": "constant", "value": 9.81},
    }
    return fit_from_data(
        lambda a, b, c, g: {"y": a + 2 * b, "u": np.column_stack([0 * a, a, a - b]), "weight": g},
        40,
        inputs,
        score_scale=2.5,
    )


@pytest.fixture(scope="session")
def linear_results(linear_study):
    """Every kind of statistic of `linear_study`, computed once."""
    return linear_study.statistics(
        moments=True, sobol=True, quantiles=0.5, pdf=True, exceed=["u>3", "u[2]>6"], covariance=True
    )


@pytest.fixture(scope="session")
def assert_interval_contains():
    """Assert that a statistic's interval contains `expected`, and that it is within `max_half_width`."""

    def assert_contains(results, key, expected, max_half_width, label=None, atol=1e-9):
        value, low, high = Estimate.from_results(results, key, label)
        assert np.all((low <= value) & (value <= high))
        assert np.all((low - atol <= expected) & (expected <= high + atol)), (key, label, low, expected, high)
        assert np.all(high - low <= 2 * max_half_width), (key, label, high - low)

    return assert_contains


@pytest.fixture
def small_budgets(monkeypatch):
    """Shrink the samples of statistics, which a nearly exact surrogate would refine for seconds."""
    monkeypatch.setattr("alwpr_cli.analysis.integration.OPERATION_BUDGET", 2**26)
    monkeypatch.setattr("alwpr_cli.analysis.intervals.PATH_VALUE_BUDGET", 2**20)
