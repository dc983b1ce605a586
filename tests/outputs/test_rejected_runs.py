import numpy as np
import pytest

from alwpr_cli import fit, open_study
from alwpr_cli.errors import UsageError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

POINTS = np.linspace(1.02, 1.98, 10)


def list_causes(study):
    return [(failure["runs"], failure["cause"]) for failure in study.status()["failures"]]


def predict_mean(study, name="y"):
    return study.predict({"a": [1.5]})[name]["mean"][0]


@pytest.mark.parametrize("bad_value", [3e29, -1e300, -9999])
def test_diverged_entry_fails_its_run(create_study, tell_function, bad_value):
    study = create_study(["u"])
    tell_function(study, lambda a: {"u": [a, bad_value if a < 1.3 else 2 * a, 1]}, POINTS)
    [(count, cause)] = list_causes(study)
    assert count == 3 and "output 'u' diverged" in cause
    np.testing.assert_allclose(predict_mean(study, "u"), [1.5, 3, 1], rtol=1e-4)


def test_fitted_runs_leave_the_model_when_later_runs_show_their_divergence(create_study, tell_function):
    study = create_study(["y"])
    for points in (POINTS[:2], POINTS[2:]):
        tell_function(study, lambda a: {"y": 3e29 * a if a < 1.2 else 2 * a}, points)
    for view in (study, open_study(study.path)):
        assert view.status()["runs"] == {"done": 8, "failed": 2, "pending": 0}
        assert predict_mean(view) == pytest.approx(3, rel=1e-4)


def test_valid_range_applies_to_stored_runs_and_repeats_none(tmp_path):
    config = {
        "inputs": {"a": {"distribution": "uniform", "low": 1, "high": 2}},
        "solver": {"python": lambda a: 1e12 * a if a > 1.75 else -1 if a < 1.25 else 2 * a},
        "sampling": {"max_runs": 8, "initial": 8},
    }

    def fit_range(limits):
        outputs = {"outputs": {"y": {"valid_range": limits}}} if limits else {}
        study = fit(config | outputs, tmp_path / "study.h5", quiet=True)
        assert study.status()["calls"] == 8
        return study

    assert "set outputs.y.valid_range" in list_causes(fit_range(None))[0][1]
    study = fit_range([0, 10])
    assert list_causes(study) == [(4, "output 'y' is outside its valid_range [0, 10]")]
    assert predict_mean(study) == pytest.approx(3, rel=1e-3)
    study = fit_range([-1, np.inf])
    assert not list_causes(study) and study.runs()["y"].max() > 1e12


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({"y": {"valid_range": [2, 1]}}, "2 is not below 1"),
        ({"y": {"valid_range": 5}}, r"write \[lowest, highest\]"),
        ({"y": {"file": "out.txt"}}, "reads a file of 'solver.command'"),
        ({"v": {"over": "t"}}, "there is no output 't'"),
        ({"v": {"over": "v"}}, "has 'over' itself"),
        ({"t": None, "v": {"over": "t", "span": [0, 1]}}, "'span' is for an axis"),
    ],
)
def test_invalid_outputs_are_rejected(create_study, outputs, message):
    with pytest.raises(UsageError, match=message):
        create_study(outputs)
