"""Statistics and predictions of derived quantities, against closed forms."""

import numpy as np
import pytest
from scipy import stats

from alwpr_cli import api
from alwpr_cli.analysis.expression_model import ExpressionModel, get_problem
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.workflows.training import open_fitted_study

pytestmark = pytest.mark.usefixtures("small_budgets")

NORMAL = {"distribution": "normal", "mean": 0, "std": 1}
WAVEFORM_MODEL = """
import numpy as np

def simulate(slope, delay):
    t = np.linspace(0, 1 + delay, 200 + int(50 * slope))
    return {"t": t, "ramp": slope * t, "pulse": slope * np.exp(-(((t - delay) / 0.03) ** 2))}
"""


@pytest.fixture(scope="module")
def scalar_study(fit_from_data):
    derived = {"larger": "max(y, z)", "double": "2 * z", "shifted": "u - a", "root": "sqrt(y)", "ok": "y < 1"}

    def run_solver(a, b):
        return {"y": a, "z": b + 0.01 * np.sin(5 * b), "u": np.column_stack([a + b, 3 * a])}

    return fit_from_data(run_solver, 40, dict.fromkeys("ab", NORMAL), score_scale=2, derived=derived)


@pytest.fixture(scope="module")
def waveform_study(tmp_path_factory):
    """The ramp reaches 1.25 at the time 1.25 / slope, unless its run ends before."""
    directory = tmp_path_factory.mktemp("waveforms")
    (directory / "model.py").write_text(WAVEFORM_MODEL)
    settings = {
        "inputs": {
            "slope": {"distribution": "uniform", "low": 1, "high": 2},
            "delay": {"distribution": "uniform", "low": 0.2, "high": 0.8},
        },
        "solver": {"python": f"{directory / 'model.py'}:simulate"},
        "outputs": {"t": {}, "ramp": {"over": "t"}, "pulse": {"over": "t"}},
        "derived": {
            "peak": "max(pulse)",
            "area": "integral(ramp)",
            "rise": "first_crossing(ramp * (t < 1.1), 1.25)",
        },
        "sampling": {"max_runs": 30, "initial": 30},
    }
    return api.fit(settings, directory / "study.h5", quiet=True)


def test_statistics_match_closed_forms(scalar_study, assert_interval_contains):
    outputs = scalar_study.statistics(moments=True, sobol=True)["outputs"]
    assert list(outputs) == ["y", "z", "u", "larger", "double", "shifted", "root", "ok"]
    assert_interval_contains(outputs["larger"], "mean", np.pi**-0.5, 0.02)
    tail = scalar_study.statistics(quantiles=0.9999, outputs="larger")["outputs"]["larger"]
    assert_interval_contains(tail, "quantiles", stats.norm.ppf(0.9999**0.5), 0.3, "0.9999")
    assert outputs["ok"]["mean"] == pytest.approx(stats.norm.cdf(1), abs=0.005)
    assert_interval_contains(outputs["shifted"], "std", [1, 2], 0.02)
    assert outputs["shifted"]["sobol_total"]["a"] == pytest.approx([0, 1], abs=0.01)


def test_entry_of_derived_vector_can_be_selected(scalar_study):
    outputs = scalar_study.statistics(outputs=["shifted[1]"])["outputs"]
    assert outputs["shifted[1]"]["std"] == pytest.approx(2, rel=0.01)


def test_value_that_does_not_exist_has_no_statistics(scalar_study, assert_interval_contains):
    results = scalar_study.statistics(
        moments=True, quantiles=0.9, pdf=True, covariance=True, outputs=["y", "root"]
    )
    root = results["outputs"]["root"]
    assert_interval_contains(root, "undefined_probability", 0.5, 0.02)
    assert np.isnan([root["mean"], root["quantiles"]["0.9"], *root["pdf"]["density"]]).all()
    assert np.isnan(results["covariance"]["matrix"]).tolist() == [[False, True], [True, True]]


def test_prediction_scales_with_its_output(scalar_study):
    predicted = scalar_study.predict({"a": [4.0, -1.0], "b": [0.3, 0.1]})
    for key in "mean", "std":
        assert predicted["double"][key] == pytest.approx(2 * predicted["z"][key])
    assert predicted["root"]["mean"] == pytest.approx([2, np.nan], abs=1e-3, nan_ok=True)
    assert predicted["shifted"]["mean"] == pytest.approx(np.array([[0.3, 8], [0.1, -2]]), abs=1e-3)


def count_direct_models(study, name):
    model = open_fitted_study(study.path).model
    outputs = SelectedOutputs(model, model.inputs, 0)
    sources = ExpressionModel(outputs, [get_problem(outputs).scope.definitions[name].root]).sources
    return sum(source.model is not model for source in sources)


def test_direct_model_is_used_only_where_it_predicts_better(scalar_study, waveform_study):
    assert count_direct_models(scalar_study, "larger") == 0
    assert count_direct_models(waveform_study, "peak") == 1


def test_waveform_quantities_match_closed_forms(waveform_study, assert_interval_contains):
    """The runs end at different times, so the area is not that on their common grid."""
    results = waveform_study.statistics(moments=True, outputs=["peak", "area"])["outputs"]
    assert results["peak"]["mean"] == pytest.approx(1.5, rel=0.01)
    assert_interval_contains(results["area"], "mean", 1.5 * (1.5**2 + 0.6**2 / 12) / 2, 0.01)


def test_crossing_that_never_occurs_is_later_than_any_time(waveform_study):
    results = waveform_study.statistics(
        moments=True, quantiles=[0.5, 0.95], exceed=["rise > 1", "rise > 99"], outputs=["rise"]
    )
    rise, never = results["outputs"]["rise"], 1.25 / 1.1 - 1
    assert [rise["undefined_probability"], results["exceed"]["rise > 99"]] == pytest.approx(
        [never] * 2, abs=0.02
    )
    assert results["exceed"]["rise > 1"] == pytest.approx(0.25, abs=0.01)
    assert rise["quantiles"] == pytest.approx({"0.5": 1.25 / 1.5, "0.95": np.nan}, abs=0.005, nan_ok=True)
    assert np.isnan(rise["mean"])
