import csv

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from alwpr_cli import fit, open_study
from alwpr_cli.analysis.validation import compute_validation_metrics
from alwpr_cli.cli.stats_text import format_statistics
from alwpr_cli.config import parse_config
from alwpr_cli.errors import UsageError
from alwpr_cli.execution.cluster.job import JobContext
from alwpr_cli.export.run_table import write_runs
from alwpr_cli.export.statistics_table import write_statistics
from alwpr_cli.export.umbridge_model import SurrogateModel
from alwpr_cli.study.store import read_study
from alwpr_cli.workflows.check import check_config
from alwpr_cli.workflows.observer import Observer
from alwpr_cli.workflows.solve import solve_points
from alwpr_cli.workflows.training import ModelTrainer, open_fitted_study
from alwpr_cli.workflows.validate import run_validation

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

INPUTS = {"a": {"distribution": "uniform", "low": 1, "high": 2}}
OUTPUTS = {"t": {"unit": "s"}, "v": {"over": "t"}}
POINTS = np.linspace(1.05, 1.95, 8)


def make_ramp(end=lambda a: 1, has_gradient=False):
    """Return a solver of v = a t, whose steps depend on a."""

    def solve_ramp(a):
        t = end(a) * np.linspace(0, 1, int(8 * a)) ** a
        return {"t": t, "v": a * t} | ({"d(v)/d(a)": t} if has_gradient else {})

    return solve_ramp


def make_config(function, outputs=OUTPUTS, **sampling):
    sampling = {"max_runs": 8, "initial": 8} | sampling
    return {"inputs": INPUTS, "solver": {"python": function}, "outputs": outputs, "sampling": sampling}


def assert_predicts_ramp(study):
    prediction = study.predict({"a": [1.3]})
    np.testing.assert_allclose(prediction["v"]["mean"], 1.3 * prediction["t"]["mean"], atol=1e-4)
    return prediction["t"]["mean"][0]


def test_statistics_are_by_time(create_study, tell_function, tmp_path):
    def solve_decay(a):
        solution = solve_ivp(lambda _, v: -a * v, (0, 3), [1], rtol=1e-6)
        return {"t": solution.t, "v": solution.y[0]}

    tell_function(study := create_study(OUTPUTS), solve_decay, POINTS)
    results = study.statistics()
    t = results["axes"][results["outputs"]["v"]["over"]][1:]
    np.testing.assert_allclose(
        results["outputs"]["v"]["mean"][1:], (np.exp(-t) - np.exp(-2 * t)) / t, atol=1e-3
    )
    assert f"v[{len(t)}] t=3 " in "\n".join(format_statistics(results))
    write_statistics(path := tmp_path / "statistics.csv", results)
    assert [float(row["t"]) for row in csv.DictReader(path.read_text().splitlines())] == [0, *t]
    server = SurrogateModel(open_fitted_study(study.path), "model")
    assert server.handle_request("OutputSizes", {"name": "model"}) == {"outputSizes": [len(t) + 1] * 2}
    assert server.handle_request("Evaluate", {"name": "model", "input": [[1.5]]})["output"][0][-1] == 3


def test_onnx_model_has_the_axis(create_study, tell_function):
    onnxruntime = pytest.importorskip("onnxruntime")
    from alwpr_cli.export.onnx.model import build_model

    tell_function(study := create_study(OUTPUTS), make_ramp(), POINTS)
    session = onnxruntime.InferenceSession(build_model(open_fitted_study(study.path)).SerializeToString())
    t, v = session.run(["t", "v"], {"inputs": np.array([[1.3], [1.6]])})
    np.testing.assert_equal(t, [assert_predicts_ramp(study)] * 2)
    np.testing.assert_allclose(v, [[1.3], [1.6]] * t, atol=1e-4)


def test_solve_keeps_runs_of_varying_length_until_over_is_added(tmp_path):
    (points := tmp_path / "points.csv").write_text("\n".join(["a", *map(str, POINTS)]))

    def solve_config(outputs):
        config = parse_config(make_config(make_ramp(), outputs))
        return solve_points(config, points, tmp_path / "p.solve", JobContext(), Observer(), lambda *_: None)

    with pytest.raises(UsageError, match="'over: t'"):
        solve_config(["t", "v"])
    expected = [run.result.seconds for run in read_study(tmp_path / "p.solve").runs]
    study, runs = solve_config(OUTPUTS)
    assert [run.result.seconds for run in runs] == expected and study.count_by_status()["done"] == 8


def test_results_end_with_the_shortest_run(create_study, tell_function):
    study, solver = create_study(OUTPUTS), make_ramp(end=lambda a: a)
    for points in (POINTS[3:], POINTS[:3]):
        tell_function(study, solver, points)
        assert assert_predicts_ramp(study)[-1] == points[0]
    assert study.status()["runs"]["failed"] == 0
    assert "t from 0 to 1.05, which every run covers" in repr(study)


def test_truncated_run_fails_unless_span_admits_it(create_study, tell_function):
    tell_function(study := create_study(OUTPUTS), make_ramp(end=lambda a: 0.5 if a < 1.1 else 1), POINTS)
    assert "truncated" in study.status()["failures"][0]["cause"]
    assert assert_predicts_ramp(study)[-1] == 1
    study = create_study(OUTPUTS | {"t": {"span": [0, 0.4]}})
    assert study.status()["runs"]["failed"] == 0
    assert assert_predicts_ramp(study)[-1] == 0.4


@pytest.mark.parametrize(
    ("t", "v", "cause"),
    [
        ([0, 0.6, 0.5, 1], [0, 1, 2, 3], "both rises and falls"),
        ([0, 0.5, 1], [0, 1], "differ in length"),
        ([1, 1], [0, 1], "fewer than 2 distinct values"),
    ],
)
def test_invalid_series_fails_its_run(create_study, t, v, cause):
    study = create_study(OUTPUTS)
    study.tell({"a": [1.5], "t": [t], "v": [v]})
    assert cause in study.status()["failures"][0]["cause"]


def test_grid_is_kept_across_batches_and_resumption(tmp_path, monkeypatch):
    trainers, initialize = [], ModelTrainer.__init__
    monkeypatch.setattr(ModelTrainer, "__init__", lambda *args: trainers.append(initialize(*args)))
    solver, sampling = make_ramp(), {"initial": 4, "batch": 2}
    expected = fit(make_config(solver, max_runs=10, **sampling), tmp_path / "serial.h5", quiet=True)
    assert len(trainers) == 1
    for max_runs in (6, 10):
        fit(make_config(solver, max_runs=max_runs, **sampling), tmp_path / "resumed.h5", quiet=True)
    np.testing.assert_equal(open_study(tmp_path / "resumed.h5").predict([1.3]), expected.predict([1.3]))


def test_varying_length_stops_the_fit_until_over_is_added(tmp_path):
    path, solver = tmp_path / "study.h5", make_ramp()
    with pytest.raises(UsageError, match=r"output 't' has from \d+ to \d+ values in 8 runs.*'over: t'"):
        fit(make_config(solver, ["t", "v"], max_runs=100), path, quiet=True)
    study = fit(make_config(solver), path, quiet=True)
    assert (study.status()["calls"], study.status()["runs"]["done"]) == (8, 8)
    assert_predicts_ramp(study)


def test_derivatives_are_resampled_and_validation_runs_may_end_early(tmp_path):
    config = make_config(make_ramp(end=lambda a: a, has_gradient=True), max_runs=3, initial=3)
    assert list(check_config(parse_config(config), True))[-1].endswith("ok")
    grid = assert_predicts_ramp(fit(config, path := tmp_path / "study.h5", quiet=True))
    fitted, runs = run_validation(parse_config(config), path, 30, JobContext(), Observer())
    assert np.isnan(fitted.study.get_output_rows(runs)).any()
    assert compute_validation_metrics(fitted, runs)["outputs"]["v"]["error"] < 1e-3
    np.testing.assert_equal(assert_predicts_ramp(open_study(path)), grid)


@pytest.mark.parametrize("suffix", [".csv", ".json", ".h5"])
def test_export_has_the_raw_series_and_reads_back(create_study, tell_function, tmp_path, suffix):
    solver = make_ramp(has_gradient=True)
    tell_function(study := create_study(OUTPUTS), solver, POINTS[:3])
    state = read_study(study.path)
    write_runs(path := tmp_path / f"runs{suffix}", state, state.runs)
    imported = read_study(create_study(OUTPUTS, "imported.h5", data=str(path)).path)
    np.testing.assert_equal([run.result.values for run in imported.runs], [*map(solver, POINTS[:3])])


def test_table_may_have_a_row_for_each_step(create_study, tmp_path):
    lines = [f"{a},{t},{a * t},{-a}" for a in POINTS for t in make_ramp()(a)["t"]]
    (path := tmp_path / "steps.csv").write_text("\n".join(["a,t,v,y", *lines]))
    study = create_study(OUTPUTS | {"y": {}}, data=str(path))
    np.testing.assert_equal(study.runs()["y"], -POINTS)
    assert_predicts_ramp(study)
