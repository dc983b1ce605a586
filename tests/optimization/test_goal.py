"""The runs that `optimize` selects, and the designs that they lead to."""

import csv
import json

import numpy as np
import pytest
from scipy.special import ndtr, ndtri
from scipy.stats import nct

from alwpr_cli import api
from alwpr_cli.export.statistics_table import write_statistics

LOAD = {"distribution": "lognormal", "mu": 0, "sigma": 0.2}


def run_ask_and_tell(path, settings, solver):
    study = api.fit(settings, path, quiet=True)
    while study.status()["state"] not in ("max_runs", "tolerance"):
        study.tell(points := study.ask(), solver(**points))
    return study


def evaluate_rod(size, load):
    return {"use": load / size**2 + 0.02 * np.sin(3 * load)}


def test_runs_gather_at_limit_state_also_when_resumed_and_changed_limit_repeats_none(tmp_path):
    settings = {
        "inputs": {"size": {"design": {"low": 0.8, "high": 3}}, "load": LOAD},
        "optimize": {"minimize": "size", "subject_to": ["P(use > 1) < 1e-6"]},
        "sampling": {"max_runs": 24, "initial": 12, "batch": 6},
    }
    settings["solver"] = {"python": evaluate_rod}
    study = api.fit(settings, tmp_path / "rod.h5", quiet=True)
    api.fit(settings | {"sampling": settings["sampling"] | {"max_runs": 18}}, tmp_path / "b.h5", quiet=True)
    np.testing.assert_equal(api.fit(settings, tmp_path / "b.h5", quiet=True).runs(), runs := study.runs())
    assert np.sum(np.abs(runs["use"] - 1) < 0.1) >= 4

    for limit in (1e-6, 1e-5):
        section = {"minimize": "size", "subject_to": [f"P(use > 1) < {limit}"]}
        study = api.fit(settings | {"optimize": section}, study.path, quiet=True)
        load = np.exp(-0.2 * ndtri(limit))
        expected = np.sqrt(load / (1 - 0.02 * np.sin(3 * load)))
        assert expected <= study.statistics(optimum=True)["optimum"]["design"]["size"] < 1.01 * expected
        np.testing.assert_equal(study.runs(), runs)


def test_deterministic_problem_stops_at_tolerance_on_constraint(tmp_path):
    settings = {
        "inputs": {"x": {"design": {"low": -2, "high": 2}, "count": 2}},
        "outputs": ["f", "g"],
        "optimize": {"maximize": "f", "subject_to": "g <= 1"},
        "sampling": {"max_runs": 80, "initial": 10, "batch": 8, "tolerance": 1e-2},
    }
    study = run_ask_and_tell(
        tmp_path / "s.h5", settings, lambda x: {"f": np.exp(x.sum(1) / 2), "g": np.vecdot(x, x)}
    )
    results = study.statistics(moments=True)
    assert study.status()["state"] == "tolerance" and results["runs"]["done"] <= 42
    assert np.sum((x := results["optimum"]["design"]["x"]) ** 2) <= 1
    assert x == pytest.approx([0.5**0.5] * 2, abs=0.01)
    assert results["outputs"]["f"]["mean"] == pytest.approx(np.exp(0.5**0.5), rel=1e-3)
    study.report(tmp_path / "report.html")
    assert "Which design has the highest f, subject to g &lt;= 1?" in (tmp_path / "report.html").read_text()


def test_few_measurements_of_load_make_design_more_cautious(tmp_path):
    np.savetxt(tmp_path / "loads.csv", ndtri((np.arange(20) + 0.5) / 20), header="load", comments="")
    load = {"distribution": "normal", "fit": {"file": str(tmp_path / "loads.csv"), "column": "load"}}
    settings = {
        "inputs": {"size": {"design": {"low": 0, "high": 8}}, "load": load},
        "outputs": ["excess"],
        "optimize": {"minimize": "size", "subject_to": "P(excess > 0) < 1e-3"},
        "sampling": {"max_runs": 20, "initial": 12, "batch": 8},
    }
    study = run_ask_and_tell(tmp_path / "s.h5", settings, lambda size, load: {"excess": load - size})
    # The one-sided normal tolerance bound at 97.5% confidence, from the noncentral t distribution.
    expected = nct.ppf(0.975, 19, -ndtri(1e-3) * 20**0.5) / 20**0.5
    assert study.statistics(optimum=True)["optimum"]["design"]["size"] == pytest.approx(expected, rel=0.15)
    assert np.any(np.abs(study.runs()["size"][12:] - expected) < 0.6)


@pytest.mark.parametrize("random_inputs", [{}, {"load": LOAD}], ids=["deterministic", "random"])
def test_design_is_outside_region_where_solver_fails(tmp_path, random_inputs):
    settings = {
        "inputs": {"size": {"design": {"low": 0, "high": 1}}, **random_inputs},
        "outputs": ["mass"],
        "optimize": {"minimize": "mean(mass)"},
        "sampling": {"max_runs": 30, "initial": 10, "batch": 4},
    }
    study = run_ask_and_tell(
        tmp_path / "s.h5", settings, lambda size, load=1: {"mass": np.where(size > 0.3, size * load, np.nan)}
    )
    results = study.statistics(optimum=True)
    assert 0.3 < results["optimum"]["design"]["size"] < 0.4 and results["optimum"]["feasible"]
    assert results["runs"]["failed"] <= 13


MIXED_CONFIG = """
inputs:
  metal: {design: {values: [tin, steel, gold]}}
  gauge: {design: {values: [1, 2, 3, 4, 5, 6]}}
  width: {design: {low: 1, high: 1.5}, unit: mm}
  load: {distribution: normal, mean: 10, std: 1}
solver: {python: 'model.py:solve'}
derived:
  cost: gauge * width * where(metal == 'steel', 1.5, where(metal == 'tin', 1, 9)) + 0.1 * gauge
optimize:
  minimize: cost
  subject_to: ['P(use > 1) < 1e-3']
sampling: {max_runs: 40, initial: 24, batch: 8}
"""
MIXED_MODEL = """
def solve(metal, gauge, width, load):
    return {"use": load / (gauge * width * {"tin": 2, "steel": 4, "gold": 3}[metal])}
"""


def test_commands_report_design_of_strings_catalogue_and_range(cli):
    cli.write_file("model.py", MIXED_MODEL)
    assert "--optimum" in cli.run_command("fit", cli.write_file("c.yaml", MIXED_CONFIG)).stdout
    text = cli.run_command("stats", "--exceed", "use>1").stdout
    assert "Design: metal = steel, gauge = 3, width = 1.09" in text and "met, active" in text

    study = api.open_study(cli.directory / "c.h5")
    results = study.statistics(optimum=True)
    assert 0.85e-3 < ndtr(10 - 12 * results["optimum"]["design"]["width"]) <= 1e-3
    for name in ("o.csv", "o.json", "o.h5"):
        write_statistics(cli.directory / name, results)
    assert json.loads((cli.directory / "o.json").read_text())["optimum"]["design"]["gauge"] == 3
    with (cli.directory / "o.csv").open() as file:
        rows = {row["name"]: row for row in csv.DictReader(file)}
    assert rows["metal"]["value"] == "steel" and rows["P(use > 1) < 1e-3"]["state"] == "met, active"

    cli.run_command("report")
    page = (cli.directory / "report.html").read_text()
    assert page.index("lowest cost") < page.index("met, active") < page.index("allowed failure probability")
