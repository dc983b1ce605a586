"""`stats --optimum` on a surrogate of linear outputs, whose optima have closed forms."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri
from scipy.stats import qmc

from alwpr_cli import api
from alwpr_cli.errors import UsageError

NORMAL = {"distribution": "normal", "mean": 0, "std": 1}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """y = a - w, z = 1000 (b + w - 10) and v = (y, a + b), for a design w in [0, 10]. It has no objective."""
    directory = tmp_path_factory.mktemp("linear")
    w, a, b = qmc.scale(qmc.LatinHypercube(3, rng=0).random(40), [0, -6, -6], [10, 6, 6]).T
    table = np.column_stack([w, a, b, a - w, 1000 * (b + w - 10), a - w, a + b])
    np.savetxt(directory / "runs.csv", table, delimiter=",", header="w,a,b,y,z,v[0],v[1]", comments="")
    inputs = {"w": {"design": {"low": 0, "high": 10}}, "a": NORMAL, "b": NORMAL}
    settings = {"inputs": inputs, "data": str(directory / "runs.csv"), "outputs": ["y", "z", "v"]}
    return api.fit(settings | {"specs": {"low": "y < 0", "high": "z < 0"}}, directory / "s.h5", quiet=True)


def find_optimum(study, section, *overrides, **request):
    return study.statistics(optimum=True, overrides=[f"optimize={section}", *overrides], **request)


@settings(max_examples=5)
@given(st.floats(-6, -1))
def test_design_meets_probability_limit_with_little_margin(study, exponent):
    text = f"P(y > 0) < {(limit := 10**exponent)}"
    optimum = find_optimum(study, {"minimize": "w", "subject_to": [text]})["optimum"]
    expected, (low, high) = ndtr(-optimum["design"]["w"]), optimum["constraints_interval"][text]
    assert 0.93 * limit < expected <= limit and low <= expected <= high <= limit
    assert optimum["feasible"] and optimum["active"][text]


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        ("quantile(y, 0.999) < 0", ndtri(0.999)),
        ("quantile(-y, 0.01) > 1", 1 + ndtri(0.99)),
        ("mean(y) + 2 * std(v[1]) <= 0", 2 * np.sqrt(2)),
        ("yield > 0.999", brentq(lambda w: ndtr(w) * ndtr(10 - w) - 0.999, 0, 5)),
        ("P(y > 0 and b > 2) < 1e-5", -ndtri(1e-5 / ndtr(-2))),
        ("P(abs(a) > w) < 1e-3", -ndtri(5e-4)),
        ("P(y > 0) + P(b > w) < 1e-3", -ndtri(5e-4)),
        ("P(v - w > 0) < 1e-3", -np.sqrt(2) * ndtri(1e-3)),
    ],
)
def test_smallest_design_matches_closed_form(study, constraint, expected):
    optimum = find_optimum(study, {"minimize": "w", "subject_to": [constraint]})["optimum"]
    assert expected - 1e-3 <= optimum["design"]["w"] <= 1.01 * expected


def test_largest_yield_balances_specifications_in_different_units(study):
    optimum = find_optimum(study, {"maximize": "yield"}, "specs.high=z < -4000")["optimum"]
    assert optimum["design"]["w"] == pytest.approx(3, abs=0.06)
    assert 1 - optimum["objective"] == pytest.approx(1 - ndtr(3) ** 2, rel=0.04)


def test_expected_cost_trades_design_against_risk(study):
    optimum = find_optimum(study, {"minimize": "w + 1e4 * P(y > 0)"})["optimum"]
    best = np.sqrt(2 * np.log(1e4 / np.sqrt(2 * np.pi)))
    assert optimum["objective"] == pytest.approx(best + 1e4 * ndtr(-best), rel=0.005)


def test_infeasible_problem_gives_nearest_design(study):
    section = {"minimize": "w", "subject_to": ["P(y > -8) < 1e-3", "w > 1"]}
    optimum = find_optimum(study, section)["optimum"]
    assert not optimum["feasible"] and optimum["design"]["w"] == pytest.approx(10)
    assert [*optimum["violated"].values()] == [True, False]
    assert optimum["constraints"]["P(y > -8) < 1e-3"] == pytest.approx(ndtr(-2), rel=0.02)


def test_catalogue_value_is_next_safe_one(study):
    section = {"minimize": "w", "subject_to": ["P(y > 0) < 1e-3"]}
    optimum = find_optimum(study, section, "inputs.w={design: {values: [1, 3, 4.5, 8]}}")["optimum"]
    assert optimum["design"] == {"w": 4.5} and all(optimum["active"].values())


def test_statistics_are_at_optimum_or_named_design_and_never_averaged(study):
    with pytest.raises(UsageError, match=r"none is given for w. Name one, as in --set inputs.w=5"):
        study.statistics()
    with pytest.raises(UsageError, match="the study has no objective"):
        study.statistics(optimum=True)
    for overrides, design in (["inputs.w=2"], 2), (["optimize={minimize: (w - 7)**2}"], 7):
        results = study.statistics(overrides=overrides)
        assert results["design"] == {"w": pytest.approx(design, abs=1e-2)}
        assert results["outputs"]["y"]["mean"] == pytest.approx(-design, abs=1e-2)
        assert results["outputs"]["y"]["std"] == pytest.approx(1, abs=1e-2)


def test_named_design_is_checked_against_constraints(study):
    section = {"minimize": "mean(z)", "subject_to": ["P(y > 0) < 1e-3"]}
    optimum = find_optimum(study, section, "inputs.w=2")["optimum"]
    assert not optimum["feasible"] and optimum["objective"] == pytest.approx(-8000, rel=1e-3)
