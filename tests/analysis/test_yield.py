"""Compound events, specifications and tolerances, against closed forms."""

import csv

import numpy as np
import pytest
from scipy import stats

from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.analysis.expression_model import ExpressionModel, get_problem
from alwpr_cli.analysis.limit_states import LimitStateModel
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.cli.stats_text import format_statistics
from alwpr_cli.config.problem import compile_event, list_thresholds
from alwpr_cli.errors import UsageError
from alwpr_cli.export.statistics_table import write_statistics
from alwpr_cli.workflows.training import open_fitted_study

NORMAL = {"distribution": "normal", "mean": 0, "std": 1}
sf = stats.norm.sf

pytestmark = pytest.mark.usefixtures("small_budgets")


def run_solver(a, b, c):
    return {"y": 1e6 * a, "z": 1e-6 * (b + c) / 2**0.5, "u": np.column_stack([a, b]), "v(out)": c}


@pytest.fixture(scope="module")
def study(fit_from_data):
    """y and z are independent, and their units differ by twelve orders of magnitude."""
    specs = {"size": "-3e6 < y < 2.5e6", "noise": "scaled < 3"}
    inputs = dict.fromkeys("abc", NORMAL)
    return fit_from_data(run_solver, 50, inputs, score_scale=2.5, specs=specs, derived={"scaled": "1e6 * z"})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y > 4e6 or z < -4e-6", 1 - (1 - sf(4)) ** 2),
        ("y > 3e6 and scaled > 2.5", sf(3) * sf(2.5)),
        ("not (-1e6 < y <= 2e6) and b > 3", (sf(1) + sf(2)) * sf(3)),
        ("all(u > 2.5)", sf(2.5) ** 2),
        ("abs(u) > 3.5", 1 - (1 - 2 * sf(3.5)) ** 2),
        ("v(out) - u[0] > 4", sf(4 / 2**0.5)),
    ],
)
def test_compound_event_matches_closed_form(study, text, expected):
    estimate = Estimate.from_results(study.statistics(exceed=text), "exceed", text)
    assert estimate == pytest.approx([expected] * 3, rel=0.1)


def test_threshold_event_is_also_listed_under_its_output(study):
    results = study.statistics(exceed=["scaled > 1", "u>2"])
    assert results["outputs"]["scaled"]["exceed"]["scaled>1"] == results["exceed"]["scaled > 1"]
    assert results["outputs"]["u"]["exceed_any"]["u>2"] == results["exceed"]["u>2"]


@pytest.mark.parametrize(
    "text", ["y > 1e5 or not z < 2e-7 and a > 0", "all(u <= 1 or u > 1.5)", "(u > 0)[1]", "sqrt(a) < 1"]
)
def test_limit_state_is_positive_exactly_in_event(study, text):
    model = open_fitted_study(study.path).model
    outputs = SelectedOutputs(model, model.inputs, 0)
    root, points = compile_event(text, get_problem(outputs).scope).root, outputs.sample_scores(512)
    predicted, lower, upper = LimitStateModel(outputs, root).evaluate_bounds(points).T
    assert np.array_equal(predicted > 0, ExpressionModel(outputs, [root]).predict_mean(points)[:, 0])
    assert np.all((lower <= predicted) & (predicted <= upper))


def test_thresholds_name_outputs_and_derived_quantities(study):
    model = open_fitted_study(study.path).model
    problem = get_problem(SelectedOutputs(model, model.inputs, 0))
    assert list_thresholds(problem.rejection, problem.scope) == [("y", -3e6), ("y", 2.5e6), ("scaled", 3)]


def test_yield_matches_closed_form(study, assert_interval_contains):
    results = study.statistics(yield_=True)
    size, noise = 1 - sf(3) - sf(2.5), 1 - sf(3)
    assert_interval_contains(results, "yield", size * noise, 6e-4)
    assert_interval_contains(results["specs"]["size"], "yield", size, 4e-4)
    assert_interval_contains(results["specs"]["noise"], "yield", noise, 1e-4)


def test_yield_and_tolerances_are_printed_and_tabulated(study, tmp_path):
    results = study.statistics(
        yield_=True, exceed="y > 0 and z > 0", tolerances=True, overrides="specs.size=a < 0"
    )
    assert "Yield with one input's spread halved, best first" in format_statistics(results)
    write_statistics(tmp_path / "yield.csv", results)
    rows = {row["output"]: row for row in csv.DictReader((tmp_path / "yield.csv").read_text().splitlines())}
    expected = {"y > 0 and z > 0": 0.25, "yield": 0.5, "specs/size": 0.5, "specs/noise": 1}
    assert {name: float(row["probability"]) for name, row in rows.items()} == pytest.approx(
        expected, abs=0.02
    )
    assert float(rows["yield"]["change(b)"]) == results["tolerances"]["yield"]["change"]["b"]
    write_statistics(tmp_path / "yield.h5", results)


def test_low_yield_of_overridden_specification(study, assert_interval_contains):
    results = study.statistics(overrides=["specs.size=u > 2"], **{"yield": True})
    assert_interval_contains(results["specs"]["size"], "yield", sf(2) ** 2, 0.05 * sf(2) ** 2)


def test_yield_without_specifications_names_remedy(study):
    with pytest.raises(UsageError, match="Add 'specs"):
        study.statistics(yield_=True, overrides="specs=null")


def test_tolerances_rank_input_that_sobol_indices_do_not(fit_from_data, assert_interval_contains):
    """The uniform input has most of the variance, but only the normal one reaches the limit."""
    inputs = {
        "a": {"distribution": "uniform", "low": -2, "high": 2},
        "b": {"distribution": "normal", "mean": 10, "std": 1},
        "n": {"distribution": "integer", "low": 1, "high": 3},
    }
    study = fit_from_data(lambda a, b, n: a + b, 40, inputs, score_scale=2.5, specs={"limit": "y < 14"})

    def compute_yield(half_width, std):
        return 1 - sf((4 - half_width * np.linspace(-1, 1, 20001)[1::2]) / std).mean()

    results = study.statistics(sobol=True, tolerances=True)
    indices, tolerances = results["outputs"]["y"]["sobol_total"], results["tolerances"]["yield"]
    assert indices["a"] > indices["b"]
    assert tolerances["change"]["b"] > tolerances["change"]["a"] > 0
    assert list(tolerances["change"]) == ["a", "b"]
    for name, expected in {"a": compute_yield(1, 1), "b": compute_yield(2, 0.5)}.items():
        assert_interval_contains(tolerances, "probability", expected, 1e-4, name)
        assert_interval_contains(tolerances, "change", expected - compute_yield(2, 1), 1e-4, name)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("z > 3e-6", [0, 3 / 2**0.5, 3 / 2**0.5]),
        ("y < -2e6 and v(out) > 1", [-2, 0, 1]),
        ("y > 3e6 or b < -2.5", [0, -2.5, 0]),
        ("abs(a - 0.1) > 0.3", [-0.2, 0, 0]),
    ],
)
def test_failure_point_matches_closed_form(study, text, expected):
    results = study.statistics(exceed=text, tolerances=True)["tolerances"][text]
    assert list(results["failure_point"].values()) == pytest.approx(expected, abs=0.01)
    assert results["reliability_index"] == pytest.approx(np.linalg.norm(expected), abs=0.01)


def test_event_on_discrete_inputs(fit_from_data, assert_interval_contains):
    inputs = {"a": NORMAL, "r": {"distribution": "choice", "values": [3.3, 4.7, 6.8], "weights": [48, 1, 1]}}
    study = fit_from_data(lambda a, r: a, 30, inputs, score_scale=2.5)
    text, expected = "r == 4.7 and y > 3", sf(3) / 50
    assert_interval_contains(study.statistics(exceed=text), "exceed", expected, 0.1 * expected, text, atol=0)


def test_failure_region_spans_no_failed_run_to_every_failed_run(fit_from_data):
    study = fit_from_data(lambda a, b: np.where(b > 1, np.nan, a), 150, dict.fromkeys("ab", NORMAL))
    fewest, most = sf(1.5) * (1 - sf(1)), 1 - (1 - sf(1.5)) * (1 - sf(1))
    _, low, high = Estimate.from_results(study.statistics(exceed="y>1.5"), "exceed", "y>1.5")
    assert 0.7 * fewest < low <= fewest
    assert most <= high < 1.3 * most
    value, low, high = Estimate.from_results(
        study.statistics(exceed="y>1.5", failed_as="event"), "exceed", "y>1.5"
    )
    assert value == pytest.approx(most, rel=0.1)
    assert 0.7 * most < low <= most <= high < 1.3 * most


def test_scattered_failures_count_only_as_event(fit_from_data, assert_interval_contains):
    def run_unreliable_solver(a, b):
        return np.where(np.arange(len(a)) % 10, a, np.nan)

    study = fit_from_data(run_unreliable_solver, 100, dict.fromkeys("ab", NORMAL), specs={"limit": "y < 1"})
    assert_interval_contains(study.statistics(yield_=True), "yield", 1 - sf(1), 0.005)
    results = study.statistics(yield_=True, failed_as="event")
    assert results["yield"] == pytest.approx(0.9 * (1 - sf(1)), abs=0.005)
    assert_interval_contains(results, "yield", 0.86 * (1 - sf(1)), 0.07)


@pytest.fixture(scope="module")
def bounded_study(fit_from_data):
    def run_bounded_solver(a, b):
        return {"y": np.maximum(a, 0), "broken": 1.0 * (b > 0.5), "z": a + b}

    return fit_from_data(run_bounded_solver, 60, dict.fromkeys("ab", NORMAL), score_scale=2)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y > 0", 0.5),
        ("y >= 0", 1),
        ("y < 0", 0),
        ("y == 0 and broken == 1", sf(0.5) / 2),
        ("y < 0 or z > 7", sf(7 / 2**0.5)),
    ],
)
def test_event_at_floor_and_on_yes_no_output(bounded_study, assert_interval_contains, text, expected):
    max_half_width = max(0.5 * min(expected, 1 - expected), 1e-9)
    assert_interval_contains(
        bounded_study.statistics(exceed=text), "exceed", expected, max_half_width, text, 0
    )
