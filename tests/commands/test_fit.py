import os
import pty
import shutil
import signal

import pytest


def wait_for_calls(project, process, count):
    project.wait_until(lambda: len(project.read_calls()) >= count or process.poll() is not None)
    assert len(project.read_calls()) >= count, process.stderr.read()


def read_runs_and_predictions(project, study):
    project.write_file("points.csv", "a,b\n0.3,1.1\n0.9,0.7\n")
    return project.run_command("export", study).stdout, project.run_command(
        "predict", study, "points.csv"
    ).stdout


@pytest.mark.parametrize(
    ("method", "stop"), [("alwpr-gp", "SIGKILL"), ("alwpr", "SIGINT"), ("bmars", "SIGTERM")]
)
def test_resumed_fit_equals_uninterrupted_parallel_fit(project, method, stop):
    command = ("fit", "c.yaml", "--set", f"surrogate.method={method}")
    with project.start_command(*command, env=os.environ | {"MODEL_SECONDS": "0.1"}) as process:
        wait_for_calls(project, process, 15)
        process.send_signal(signal.Signals[stop])
        assert process.wait() == (-9 if stop == "SIGKILL" else 75)
    status = project.run_json_command("status")
    assert status["state"] == ("killed" if stop == "SIGKILL" else "interrupted")
    assert 12 <= status["runs"]["done"] < 24
    finished = project.read_calls()[:14]
    project.run_command(*command)
    assert all(project.read_calls().count(call) == 1 for call in finished)
    project.run_command(*command, "--study", "whole.h5", "--set", "execution.workers=3")
    assert read_runs_and_predictions(project, "c.h5") == read_runs_and_predictions(project, "whole.h5")


def test_larger_budget_extends_study_and_hdf5_file_is_self_contained(project):
    first = project.run_command("fit", "c.yaml")
    assert "Used all 24 runs" in first.stdout and "24/24 runs, error" in first.stderr
    project.run_command("fit", "c.yaml")
    assert len(project.read_calls()) == 24
    project.run_command("fit", "c.yaml", "--set", "sampling.max_runs=30")
    assert len(set(project.read_calls())) == len(project.read_calls()) == 30
    before = read_runs_and_predictions(project, "c.h5")
    (project.directory / "copy").mkdir()
    shutil.copy(project.directory / "c.h5", project.directory / "copy")
    (project.directory / "model.py").unlink()
    assert read_runs_and_predictions(project, "copy/c.h5") == before


def test_locked_study_rejects_second_fit_but_allows_status(project):
    with project.start_command("fit", "c.yaml", env=os.environ | {"MODEL_SECONDS": "60"}) as process:
        wait_for_calls(project, process, 1)
        assert f"process {process.pid}" in project.run_command("fit", "c.yaml", status=1).stderr
        status = project.run_json_command("status")
        process.terminate()
    assert (status["state"], status["runs"]) == ("running", {"done": 0, "failed": 0, "pending": 8})


def test_changed_solver_requires_conflict_policy(project):
    project.run_command("fit", "c.yaml")
    project.edit_file("model.py", "3 * a", "4 * a")
    before = (project.directory / "c.h5").read_bytes()
    refusal = project.run_command("fit", "c.yaml", status=2).stderr
    assert "model.py" in refusal and "--keep-runs" in refusal and "--fresh" in refusal
    assert (project.directory / "c.h5").read_bytes() == before
    project.run_command("fit", "c.yaml", "--keep-runs", "--set", "sampling.max_runs=28")
    assert len(project.read_calls()) == 28
    project.run_command("fit", "c.yaml", "--fresh")
    assert project.run_json_command("status", "c.1.h5")["runs"]["done"] == 28
    assert project.run_json_command("status", "c.h5")["runs"]["done"] == 24
    assert "c.1.h5, c.h5" in project.run_command("status", status=2).stderr


def test_fit_prompts_and_shows_progress_bar_on_terminal(project):
    project.run_command("fit", "c.yaml")
    project.edit_file("c.yaml", "std: 0.2", "std: 0.1")
    leader, follower = pty.openpty()
    os.write(leader, b"keep-runs\n")
    terminal = {"stdin": follower, "stderr": follower, "env": os.environ | {"TERM": "xterm"}}
    with project.start_command("fit", "c.yaml", "--set", "sampling.max_runs=28", **terminal) as process:
        screen = b""
        while b"28/28" not in screen:
            screen += os.read(leader, 4096)
        process.communicate()
    assert process.returncode == 0 and b"inputs.b.std: 0.2 -> 0.1" in screen
    assert len(project.read_calls()) == 28


def test_changed_method_refits_runs_and_changed_inputs_discard_them(project):
    project.run_command("fit", "c.yaml")
    project.run_command("fit", "c.yaml", "--set", "surrogate.method=alwpr")
    assert (project.run_json_command("status")["method"], len(project.read_calls())) == ("alwpr", 24)
    project.edit_file("c.yaml", "normal, mean: 1, std: 0.2", "constant, value: 1")
    assert "--keep-runs" not in project.run_command("fit", "c.yaml", "--keep-runs", status=2).stderr


def test_fit_does_not_overwrite_other_file(project):
    project.write_file("c.h5", "not a study")
    assert "not a uqrun study" in project.run_command("fit", "c.yaml", status=2).stderr
    assert (project.directory / "c.h5").read_text() == "not a study"


def test_tolerance_stops_fit_or_is_reported_as_unmet(project):
    missed = project.run_command("fit", "c.yaml", "--set", "sampling.tolerance=1e-12")
    assert "NOT shown to be reached" in missed.stdout
    project.run_command("fit", "c.yaml", "--set", "sampling.tolerance=0.02", "--set", "sampling.max_runs=400")
    status = project.run_json_command("status")
    assert status["state"] == "tolerance" and status["runs"]["done"] < 120
    checked = project.run_json_command("validate", "c.yaml", "--runs", "60")
    assert checked["runs"] == {"done": 60, "failed": 0}
    assert checked["outputs"]["y"]["error"] < 0.03 and checked["outputs"]["y"]["coverage"] > 0.75
    assert project.run_json_command("status")["runs"] == status["runs"]
    assert len(project.run_command("export", "--validation").stdout.splitlines()) == 61
