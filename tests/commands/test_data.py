import csv
import io
import json
import os

import h5py
import numpy as np
import pytest

DATA_ONLY = """
inputs:
  a: {distribution: uniform, low: 0, high: 1}
  b: {distribution: normal, mean: 1, std: 0.2}
data: %s
outputs: [y, u]
"""


def test_solve_predict_and_export_write_each_format(project, monkeypatch):
    project.run_command("fit", "c.yaml")
    project.write_file("p.csv", "My points\n\nB;A\n1,1;0,25\n0,9;0,75\n")
    expected = np.sin([0.75, 2.25]) + np.square([1.1, 0.9])
    for suffix in ("h5", "json", "csv"):
        project.run_command("predict", "c.h5", "p.csv", "-o", f"predicted.{suffix}")
    with h5py.File(project.directory / "predicted.h5") as file:
        assert (file["y/mean"].shape, file["u/std"].shape) == ((2, 1), (2, 3))
        mean = file["y/mean"][:, 0].tolist()
    assert mean == pytest.approx(expected, abs=0.02)
    assert json.loads((project.directory / "predicted.json").read_text())["outputs"]["y"]["mean"] == mean
    with (project.directory / "predicted.csv").open() as file:
        assert [float(row["y_mean"]) for row in csv.DictReader(file)] == mean

    monkeypatch.setenv("MODEL_FAILS_ABOVE", "0.5")
    assert "1 of 2 runs failed" in project.run_command("solve", "c.yaml", "p.csv", "-o", "solved.h5").stderr
    with h5py.File(project.directory / "solved.h5") as file:
        assert file["y/value"][:, 0] == pytest.approx([expected[0], np.nan], nan_ok=True)

    project.run_command("export", "-o", "runs.h5")
    with h5py.File(project.directory / "runs.h5") as file:
        assert file["inputs"][()].tolist() == [
            [*map(float, call.split())] for call in project.read_calls()[:24]
        ]
        assert file["u/value"].shape == (24, 3)
    for protected in ("c.h5", "p.csv"):
        assert (
            "not overwritten"
            in project.run_command("predict", "c.h5", "p.csv", "-o", protected, status=2).stderr
        )


def test_killed_solve_does_not_repeat_finished_runs(project):
    project.write_file("p.csv", "a,b\n" + "".join(f"{i / 20},1\n" for i in range(20)))
    with project.start_command(
        "solve", "c.yaml", "p.csv", "-o", "s.csv", env=os.environ | {"MODEL_SECONDS": "0.05"}
    ) as process:
        project.wait_until(lambda: len(project.read_calls()) >= 8 or process.poll() is not None)
        process.kill()
    project.run_command("solve", "c.yaml", "p.csv", "-o", "s.csv")
    assert len(project.read_calls()) == len((project.directory / "s.csv").read_text().splitlines()) - 1 == 20
    assert not (project.directory / "s.csv.solve").exists()


@pytest.mark.parametrize("table", ["runs.csv", "runs.h5"])
def test_export_round_trips_as_data_with_or_without_solver(project, monkeypatch, table):
    monkeypatch.setenv("MODEL_FAILS_ABOVE", "0.85")
    project.run_command("fit", "c.yaml")
    project.run_command("export", "-o", table)
    counts = project.run_json_command("status", "c.h5")["runs"]
    assert counts["failed"] > 0
    project.write_file("d.yaml", DATA_ONLY % table)
    project.run_command("fit", "d.yaml")
    assert project.run_json_command("status", "d.h5")["runs"] == counts

    def export_rows(study):
        return [row[:-1] for row in csv.reader(io.StringIO(project.run_command("export", study).stdout))]

    assert export_rows("d.h5") == export_rows("c.h5")
    resume_options = ("--study", "resumed.h5", "--set", f"data={table}", "--set", "sampling.max_runs=6")
    project.run_command("fit", "c.yaml", *resume_options)
    project.run_command("fit", "c.yaml", *resume_options)
    assert len(set(project.read_calls())) == len(project.read_calls()) == 30
    assert export_rows("resumed.h5")[:25] == export_rows("c.h5")


def test_appended_data_rows_are_imported_and_changed_rows_are_detected(project):
    rows = [f"{i / 9},{1 + i % 3 / 10},{i},{i * i}\n" for i in range(10)]
    project.write_file("d.yaml", DATA_ONLY % "runs.csv")
    for count in (6, 10):
        project.write_file("runs.csv", "a,b,y,u\n" + "".join(rows[:count]))
        project.run_command("fit", "d.yaml")
        assert project.run_json_command("status")["runs"]["done"] == count
    project.edit_file("runs.csv", ",81", ",80")
    assert "1 rows were changed" in project.run_command("fit", "d.yaml", status=2).stderr
    project.run_command("fit", "d.yaml", "--keep-runs")
    assert project.run_json_command("status")["runs"] == {"done": 10, "failed": 0, "pending": 0}


def test_data_without_solver_outputs_is_rejected(project):
    project.write_file("runs.csv", "a,b,Yield\n0.1,1,2\n0.2,1,3\n")
    assert (
        "output 'y' is missing"
        in project.run_command("fit", "c.yaml", "--set", "data=runs.csv", status=2).stderr
    )
