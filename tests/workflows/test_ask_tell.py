import numpy as np
import pytest

from alwpr_cli import fit, open_study
from alwpr_cli.errors import UqrunError
from alwpr_cli.study.checkpoint import write_checkpoint
from alwpr_cli.study.store import read_study
from alwpr_cli.surrogates.alwpr_gp.surrogate import AlwprGp

INPUTS = {
    "a": {"distribution": "uniform", "low": 0, "high": 1},
    "b": {"distribution": "loguniform", "low": 1e-12, "high": 1e-6},
}


def run_solver(a, b):
    return {"y": np.sin(3 * a) + 0.1 * np.log(b)}


def select_rows(table, rows):
    return {name: values[rows] for name, values in table.items()}


@pytest.fixture
def study(tmp_path):
    return fit({"inputs": INPUTS, "outputs": ["y"]}, tmp_path / "lab.h5")


def test_ask_and_tell_select_same_runs_as_fit(tmp_path):
    config = {"inputs": INPUTS, "sampling": {"max_runs": 14, "initial": 8, "batch": 3}}
    expected = fit({**config, "solver": {"python": run_solver}}, tmp_path / "fit.h5", quiet=True).runs()
    study = fit({**config, "outputs": ["y"]}, tmp_path / "lab.h5")
    while len((points := study.ask())["a"]):
        study.tell(points, run_solver(**points))
    np.testing.assert_equal(study.runs(), expected)
    assert study.status()["state"] == "max_runs"


def test_results_are_matched_when_rounded_shuffled_and_partial(study):
    points = study.ask(12)
    results = {**points, **run_solver(**points)}
    rounded = {
        name: np.array([float(f"{value:.6g}") for value in values]) for name, values in results.items()
    }
    order = np.random.default_rng(0).permutation(12)
    study.tell(select_rows(rounded, order[:1]))
    with pytest.raises(UqrunError, match="no surrogate yet"):
        study.statistics()
    study.tell(select_rows(rounded, order[:7]))
    assert study.status()["runs"] == {"done": 7, "failed": 0, "pending": 5}
    study.tell(select_rows(rounded, order))
    assert study.status()["runs"] == {"done": 12, "failed": 0, "pending": 0}
    np.testing.assert_equal(open_study(study.path).runs(), {**points, "y": rounded["y"]})


def test_pending_points_are_not_repeated(study):
    batches = [study.ask(6), study.ask(6)]
    study.tell(batches[0], run_solver(**batches[0]))
    batches += [study.ask(4), study.ask(4)]
    assert len({value for batch in batches for value in batch["a"]}) == 20


def test_failure_is_replaced_by_result_but_never_replaces_one(study):
    points = study.ask(4)
    study.tell(points, {"y": [1.0, 2.0, np.nan, np.nan]})
    assert study.status()["runs"] == {"done": 2, "failed": 2, "pending": 0}
    study.tell(points, {"y": [np.nan, 2.0, 3.0, np.nan]})
    assert study.status()["runs"] == {"done": 3, "failed": 1, "pending": 0}
    assert study.runs()["y"].tolist() == [1, 2, 3]


def test_unmatched_row_is_added_once_and_survives_fit(study, capsys):
    study.ask(2)
    extra = {"a": [0.25, 0.5], "b": [1e-9, 1e-8], "y": [1.0, 2.0]}
    study.tell(extra)
    assert "2 rows matched no pending point, and were added as data" in capsys.readouterr().err
    study.tell(extra)
    status = fit({"inputs": INPUTS, "outputs": ["y"]}, study.path, quiet=True).status()
    assert (status["runs"], status["imported"]) == ({"done": 2, "failed": 0, "pending": 2}, 2)


def test_ambiguous_row_records_nothing(tmp_path):
    inputs = {"x": {"distribution": "normal", "mean": 1e6, "std": 1}}
    study = fit({"inputs": inputs, "outputs": ["y"]}, tmp_path / "lab.h5")
    points = study.ask(8)
    with pytest.raises(UqrunError, match="more digits"):
        study.tell({"x": [points["x"][0], 1e6], "y": [1.0, 2.0]})
    assert open_study(study.path).status()["runs"]["pending"] == 8
    study.tell(points, {"y": points["x"] - 1e6})
    assert study.status()["runs"]["done"] == 8


@pytest.mark.parametrize("is_current", [True, False])
def test_stored_model_is_refitted_only_if_its_version_differs(study, monkeypatch, is_current):
    points = study.ask(8)
    study.tell(points, run_solver(**points))
    state, fit_calls, fit_posterior = read_study(study.path), [], AlwprGp.fit
    if not is_current:
        state.model = {"version": "0.0"}
        write_checkpoint(study.path, state)
    monkeypatch.setattr(AlwprGp, "fit", lambda *arguments: fit_calls.append(1) or fit_posterior(*arguments))
    for _ in range(2):
        np.testing.assert_equal(open_study(study.path).predict(points), study.predict(points))
    assert len(fit_calls) == (0 if is_current else 1)


def test_commands_give_moments_without_solver(cli):
    cli.write_file("lab.yaml", "inputs: {x: {distribution: normal, mean: 2, std: 0.5}}\noutputs: [y]")
    assert "uqrun ask" in cli.run_command("fit", "lab.yaml", status=2).stderr
    lines = cli.run_command("ask", "lab.yaml", "--runs", 10).stdout.split()
    assert cli.run_command("export", "--pending").stdout.split() == lines
    rows = [f"{float(x):.6g};{3 * float(x):.6g}" for x in lines[2:]]
    cli.write_file("results.csv", "\n".join(["x;y", f"{lines[1]};", *reversed(rows)]))
    assert "9 done, 1 failed, 0 pending" in cli.run_command("tell", "lab.yaml", "results.csv").stdout
    moments = cli.run_json_command("stats", "--moments")["outputs"]["y"]
    assert (moments["mean"], moments["std"]) == pytest.approx((6, 1.5), rel=1e-3)
