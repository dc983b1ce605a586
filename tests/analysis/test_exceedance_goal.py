import numpy as np
import pytest
from scipy import stats

from alwpr_cli import api
from alwpr_cli.errors import UsageError

MODEL = """
import numpy as np

def two_tails(a, b):
    return np.abs(a) + 0.3 * np.sin(2 * b)

def plane(a, b):
    return [a, a + b]
"""


@pytest.fixture
def fit_study(cli):
    def fit_study(function, method="alwpr-gp", name="study.h5", sections=(), **sampling):
        settings = {
            "inputs": {name: {"distribution": "normal", "mean": 0, "std": 1} for name in "ab"},
            "solver": {"python": f"{cli.write_file('model.py', MODEL)}:{function}"},
            "surrogate": {"method": method} | ({"steps": 2000} if method == "bmars" else {}),
            "sampling": sampling,
        }
        return api.fit(settings | dict(sections), cli.directory / name, quiet=True)

    return fit_study


def test_goal_samples_both_failure_regions_and_stops_at_tolerance(fit_study, assert_interval_contains):
    study = fit_study("two_tails", max_runs=150, exceed="y > 4", tolerance=0.05)
    b, weights = np.polynomial.hermite_e.hermegauss(60)
    expected = weights @ (2 * stats.norm.sf(4 - 0.3 * np.sin(2 * b))) / weights.sum()
    assert_interval_contains(
        study.statistics(exceed="y>4")["outputs"]["y"], "exceed", expected, 0.06 * expected, "y>4", atol=0
    )
    runs, status = study.runs(), study.status()
    boundary_inputs = runs["a"][np.abs(runs["y"] - 4) < 0.3]
    assert min(np.sum(boundary_inputs > 0), np.sum(boundary_inputs < 0)) >= 2
    assert status["state"] == "tolerance"
    assert status["diagnostics"]["probability"] == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("method", ["alwpr", "bmars"])
def test_goal_works_with_other_methods(fit_study, method):
    study = fit_study("plane", method, max_runs=30, initial=12, batch=9, exceed="y[1]<-5")
    assert np.sum(np.abs(study.runs()["y"][:, 1] + 5) < 0.5) >= 10
    probability = study.statistics(exceed="y[1]<-5")["outputs"]["y"]["exceed"]["y[1]<-5"]
    assert probability == pytest.approx(stats.norm.cdf(-5 / 2**0.5), rel=0.05)


def test_resumed_study_equals_uninterrupted_study(fit_study):
    sampling = {"initial": 12, "batch": 4, "exceed": "y>3"}
    fit_study("two_tails", max_runs=16, **sampling)
    resumed, uninterrupted = (
        fit_study("two_tails", name=name, max_runs=24, **sampling) for name in ("study.h5", "other.h5")
    )
    assert np.array_equal(resumed.runs()["a"], uninterrupted.runs()["a"])


def test_invalid_event_error_names_key_and_keeps_runs(fit_study):
    with pytest.raises(UsageError, match=r"sampling\.exceed.*position 2.*Compare with"):
        fit_study("two_tails", max_runs=12, exceed="y=4")
    with pytest.raises(UsageError, match=r"sampling\.exceed.*no output 'stress'"):
        fit_study("two_tails", max_runs=12, initial=12, exceed="stress>4")
    assert fit_study("two_tails", max_runs=12, initial=12, exceed="y>4").status()["calls"] == 12


@pytest.mark.usefixtures("small_budgets")
@pytest.mark.parametrize("has_specifications", [False, True])
def test_goal_samples_every_limit_and_status_equals_statistics(fit_study, has_specifications):
    sampling = {"max_runs": 24, "initial": 12, "batch": 6}
    if has_specifications:
        specs = {"first": "y[0] < 3", "sum": "y[1] > -4", "never violated": "-90 < y[0] < 90 and b < 80"}
        study = fit_study("plane", sections={"specs": specs}, **sampling)
        assert study.status()["diagnostics"]["yield"] == study.statistics(yield_=True)["yield"]
    else:
        study = fit_study("plane", exceed=["y[0] > 3", "y[1] < -4"], **sampling)
    assert np.sum(np.abs(study.runs()["y"][12:] - [3, -4]) < 0.2, axis=0).min() >= 2


@pytest.mark.usefixtures("small_budgets")
def test_changed_specification_updates_status_without_runs(fit_study):
    for limit in 1, 2:
        status = fit_study(
            "plane", sections={"specs": {"s": f"y[0] < {limit}"}}, max_runs=12, initial=12
        ).status()
        assert status["calls"] == 12
        assert status["diagnostics"]["yield"] == pytest.approx(stats.norm.cdf(limit), abs=0.005)
