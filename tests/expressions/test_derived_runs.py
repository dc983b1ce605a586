"""Derived quantities of runs, through `check`, `solve` and `export`."""

import csv
import io

import numpy as np
import pytest

from alwpr_cli import api

MODEL = """
import numpy as np

def ramp(slope, end, metal):
    t = np.linspace(0, end, 20 + int(9 * end))
    return {"t": t, "v": slope * t}
"""
CONFIG = """
inputs:
  slope: {distribution: uniform, low: 1, high: 2}
  end: {distribution: uniform, low: 1, high: 2}
  metal: {distribution: choice, values: [tin, lead]}
solver: {python: "model.py:ramp"}
outputs: {t: {}, v: {over: t}}
derived:
  excess: area - v[-1] * (metal == 'lead')
  area: integral(v)
  rise: first_crossing(v, 2.5)
specs: {speed: rise < 2, level: v < 3}
sampling: {max_runs: 8, initial: 8, exceed: []}
"""


@pytest.fixture
def config_path(cli):
    cli.write_file("model.py", MODEL)
    return cli.write_file("ramp.yaml", CONFIG)


def test_check_shows_quantities_and_specifications(cli, config_path):
    lines = cli.run_command("check", config_path).stdout.splitlines()
    expected = ["area = 1.6875", "rise = undefined", "speed: rise < 2 is NOT met", "level: v < 3 is met"]
    assert set(expected) <= set(map(str.strip, lines))


def test_solve_uses_own_time_steps_of_each_run(cli, config_path):
    cli.write_file("points.csv", "slope,end,metal\n1,1,tin\n2,2,lead\n")
    rows = list(csv.DictReader(io.StringIO(cli.run_command("solve", config_path, "points.csv").stdout)))
    assert [float(row["excess"]) for row in rows] == pytest.approx([0.5, 0], abs=1e-12)
    assert [row["rise"] and float(row["rise"]) for row in rows] == ["", pytest.approx(1.25)]


def test_changed_quantity_repeats_no_run(cli, config_path):
    api.fit(config_path, cli.directory / "study.h5", quiet=True)
    study = api.fit(config_path, cli.directory / "study.h5", overrides=["derived.area=mean(v)"], quiet=True)
    runs = study.runs()
    assert study.status()["calls"] == 8
    assert runs["area"] == pytest.approx(runs["slope"] * runs["end"] / 2)
    assert np.array_equal(np.isnan(runs["rise"]), runs["slope"] * runs["end"] < 2.5)
