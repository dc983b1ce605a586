import csv
import io
import resource

import pytest


def read_exported_runs(project):
    return list(csv.DictReader(io.StringIO(project.run_command("export").stdout)))


@pytest.mark.parametrize("asynchronous", ["false", "true"])
def test_design_avoids_failure_region(project, monkeypatch, asynchronous):
    monkeypatch.setenv("MODEL_FAILS_ABOVE", "0.7")
    project.run_command(
        "fit", "c.yaml", "--set", "sampling.max_runs=80", "--set", f"execution.asynchronous={asynchronous}"
    )
    status, runs = project.run_json_command("status"), read_exported_runs(project)
    assert sum(status["runs"].values()) == len(project.read_calls()) == 80
    assert "diverged" in status["failures"][0]["cause"]
    assert all((run["y"] == "") == (run["status"] == "failed") == (float(run["a"]) > 0.7) for run in runs)
    assert sum(float(run["a"]) > 0.8 for run in runs[40:]) <= 2

    monkeypatch.delenv("MODEL_FAILS_ABOVE")
    project.run_command("fit", "c.yaml", "--set", "sampling.max_runs=80", "--retry-failed")
    assert project.run_json_command("status")["runs"] == {"done": 80, "failed": 0, "pending": 0}


def test_retries_count_against_the_budget(project, monkeypatch):
    monkeypatch.setenv("MODEL_FAILS_ABOVE", "0.7")
    project.run_command("fit", "c.yaml", "--set", "solver.retries=2")
    calls = project.read_calls()
    assert len(calls) == 24
    assert calls.count(next(call for call in calls if float(call.split()[0]) > 0.7)) == 3


def test_fit_aborts_after_initial_failures_and_resumes(project, monkeypatch):
    monkeypatch.setenv("MODEL_FAILS_ABOVE", "-1")
    stderr = project.run_command("fit", "c.yaml", status=1).stderr
    assert "first 6 runs all failed" in stderr and "diverged" in stderr
    assert len(project.read_calls()) <= 8
    monkeypatch.delenv("MODEL_FAILS_ABOVE")
    project.run_command("fit", "c.yaml")
    assert project.run_json_command("status")["runs"] == {"done": 24, "failed": 0, "pending": 0}


def test_fit_aborts_after_consecutive_failures(project, monkeypatch):
    project.run_command("fit", "c.yaml")
    monkeypatch.setenv("MODEL_FAILS_ABOVE", "-1")
    assert (
        "--retry-failed"
        in project.run_command("fit", "c.yaml", "--set", "sampling.max_runs=500", status=1).stderr
    )
    assert len(project.read_calls()) < 60


def test_truncated_vector_fails_even_in_first_run(project):
    project.edit_file(
        "model.py", "1.0]}", '1.0][: 2 if len(open(HERE / "calls.log").readlines()) == 1 else 3]}'
    )
    project.run_command("fit", "c.yaml")
    first, *others = read_exported_runs(project)
    assert "wrong length: 2 values where other runs have 3" in first["failure"]
    assert {run["status"] for run in others} == {"done"}


def test_oversized_output_is_rejected(project):
    project.edit_file("model.py", "1.0]}", "1.0] * 700_000}")
    assert "past the limit of 2,000,000" in project.run_command("check", "c.yaml", status=1).stderr


def test_full_disk_raises_error_and_study_resumes(project):
    project.edit_file("model.py", "1.0]}", "1.0] * 1000}")
    project.run_command("fit", "c.yaml", "--study", "whole.h5")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    with project.start_command("fit", "c.yaml", preexec_fn=limit_file_size) as process:
        stderr = process.stderr.read()
    assert process.returncode == 1 and "The disk is full" in stderr and "Traceback" not in stderr
    assert 0 < project.run_json_command("status", "c.h5")["runs"]["done"] < 24
    project.run_command("fit", "c.yaml")
    assert project.run_command("export", "c.h5").stdout == project.run_command("export", "whole.h5").stdout
