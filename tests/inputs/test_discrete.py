"""Integer, choice and design inputs, from the config to the solver, the tables and the statistics."""

import csv
import json
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import alwpr_cli
from alwpr_cli.config import parse_config
from alwpr_cli.core.runs import Task
from alwpr_cli.errors import UsageError
from alwpr_cli.execution.solvers import make_solver
from alwpr_cli.export.point_table import write_points
from alwpr_cli.export.run_table import write_runs
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.study.store import read_study
from alwpr_cli.workflows.distinct_runs import count_new_combinations, replace_repeated_rows
from alwpr_cli.workflows.importing import read_points
from alwpr_cli.workflows.training import open_fitted_study

METALS = {"tin": 0.0, "lead": 4.0, "zinc": 1.0}
METAL = {"distribution": "choice", "values": list(METALS), "weights": [1, 1, 2]}
LAYERS = {"distribution": "integer", "low": 1, "high": 4}
UNIFORM = {"distribution": "uniform", "low": 0, "high": 1}
AWKWARD_STRINGS = ["max", "none", "=1+1", "a, b", 'say "x"', "it's $HOME; `id`", "#1", "304", "Total"]


def create_inputs(**inputs):
    return InputDistribution(parse_config({"inputs": inputs, "outputs": ["y"]}))


def run_study(path, inputs, function, max_runs, **keys):
    """Fit `function` through ask and tell, until no point is left."""
    config = {"inputs": inputs, "outputs": ["y"], "sampling": {"max_runs": max_runs}, **keys}
    study = alwpr_cli.fit(config, path, quiet=True)
    while study.status()["state"] == "waiting":
        points = study.ask(max_runs // 2)
        study.tell(points, {"y": function(**points)})
    return study


def get_offsets(metal):
    return np.array([METALS[name] for name in metal])


@pytest.fixture(scope="module")
def mixed_study(tmp_path_factory):
    inputs = {"metal": METAL, "layers": LAYERS, "w": {**UNIFORM, "count": 2}}
    return run_study(
        tmp_path_factory.mktemp("mixed") / "study.h5",
        inputs,
        lambda metal, layers, w: get_offsets(metal) + layers + 3 * w[:, 0] + 2 * w[:, 1],
        32,
    )


def test_moments_and_sobol_indices_match_the_closed_form(mixed_study):
    results = mixed_study.statistics(moments=True, sobol=True)["outputs"]["y"]
    parts = {"metal": 2.25, "layers": 1.25, "w1": 9 / 12, "w2": 4 / 12}
    variance = sum(parts.values())
    assert (results["mean"], results["variance"]) == pytest.approx((6.5, variance), rel=2e-3)
    expected = {name: part / variance for name, part in (parts | {"w": 13 / 12}).items()}
    assert results["sobol_first"] == pytest.approx(expected, abs=5e-3)
    assert results["sobol_total"] == pytest.approx(expected, abs=5e-3)


def test_shapley_effects_have_one_entry_for_a_choice_of_strings(mixed_study):
    results = mixed_study.statistics(sobol=True, overrides=["correlations=[[w1, w2, 0.0001]]"])
    assert results["outputs"]["y"]["shapley"]["metal"] == pytest.approx(2.25 / (3.5 + 13 / 12), abs=0.02)


@pytest.mark.parametrize(
    ("overrides", "mean"),
    [
        (["inputs.metal=lead"], 9),
        (["inputs.metal={distribution: choice, values: [zinc, tin]}"], 5.5),
        (["inputs.metal=zinc", "inputs.layers=2", "inputs.w=0.5"], 5.5),
    ],
)
def test_overrides_fix_or_reweight_inputs(mixed_study, overrides, mean):
    assert mixed_study.statistics(overrides=overrides)["outputs"]["y"]["mean"] == pytest.approx(mean, 2e-3)


@pytest.mark.parametrize("override", ["inputs.metal=gold", "inputs.metal.values=[tin, lead, gold]"])
def test_an_override_cannot_add_a_string(mixed_study, override):
    with pytest.raises(UsageError, match=r"none of its values|only these values of 'metal': tin, lead, zinc"):
        mixed_study.statistics(overrides=[override])


def test_onnx_takes_the_index_of_a_string(mixed_study):
    import onnxruntime

    from alwpr_cli.export.onnx.model import build_model

    model = build_model(open_fitted_study(mixed_study.path))
    rows = np.array([[index, 2, 0.5, 0.25] for index in range(3)])
    (values,) = onnxruntime.InferenceSession(model.SerializeToString()).run(["y"], {"inputs": rows})
    by_name = mixed_study.predict({"metal": list(METALS), "layers": [2] * 3, "w": rows[:, 2:]})
    assert values == pytest.approx(by_name["y"]["mean"]) == get_offsets(METALS) + 4
    assert json.loads(model.metadata_props[0].value)[0]["categories"] == list(METALS)


@pytest.mark.parametrize("suffix", ["csv", "json", "h5"])
def test_exported_runs_import_under_another_order_of_the_strings(mixed_study, tmp_path, suffix):
    state = read_study(mixed_study.path)
    write_runs(path := tmp_path / f"runs.{suffix}", state, state.runs)
    inputs = create_inputs(**state.settings["inputs"] | {"metal": {**METAL, "values": sorted(METALS)}})
    assert list(inputs.split_rows(read_points(path, inputs))["metal"]) == list(mixed_study.runs()["metal"])


def test_a_resumed_study_keeps_its_strings_when_they_are_reordered(tmp_path):
    study = run_study(tmp_path / "study.h5", {"metal": METAL}, get_offsets, 10)
    config = {"inputs": {"metal": {**METAL, "values": sorted(METALS)}}, "outputs": ["y"]}
    runs = alwpr_cli.fit(config, study.path, keep_runs=True, quiet=True).runs()
    assert dict(zip(runs["metal"], runs["y"], strict=True)) == METALS
    config["inputs"]["metal"]["values"] = ["tin", "zinc", "gold"]
    with pytest.raises(UsageError, match="runs have the value 'lead', which is no longer listed"):
        alwpr_cli.fit(config, study.path, keep_runs=True, quiet=True)


def test_all_strings_are_equally_far_apart():
    inputs = create_inputs(metal={"distribution": "choice", "values": list("abcd"), "weights": [1, 0, 0, 99]})
    points = inputs.to_standard_coordinates(np.arange(4.0)[:, None])
    distances = np.linalg.norm(points[:, None] - points, axis=2)[np.triu_indices(4, 1)]
    assert distances == pytest.approx(distances[0])


def test_each_combination_is_run_once_if_the_budget_exceeds_them(tmp_path):
    def evaluate(metal, layers):
        return np.sin(7 * get_offsets(metal) * layers + layers)

    inputs = {"metal": METAL, "layers": LAYERS}
    study = run_study(tmp_path / "study.h5", inputs, evaluate, 16)
    runs = study.runs()
    assert sorted(zip(runs["metal"], runs["layers"], strict=True)) == sorted(product(METALS, range(1, 5)))
    assert study.status()["state"] == "exhausted"
    low, high = study.statistics()["outputs"]["y"]["mean_interval"]
    assert high - low < 1e-3
    assert low - 1e-9 <= np.average(runs["y"], weights=1 + (runs["metal"] == "zinc")) <= high + 1e-9


@given(st.integers(2, 300), st.integers(1, 40), st.floats(1e-9, 1))
def test_repeats_are_replaced_while_combinations_remain(high, count, weight):
    choice = {"distribution": "choice", "values": [4.7, 1e-3, 22], "weights": [weight, 1, 0]}
    inputs, rng = create_inputs(n={**LAYERS, "high": high}, r=choice), np.random.default_rng(0)
    known = np.array([[1, 4.7], [1, 5.0]])
    rows = replace_repeated_rows(inputs, np.tile(known[0], (count, 1)), known, rng)
    assert count_new_combinations(inputs, known) == 2 * high - 1
    assert len({*map(tuple, rows)} - {(1, 4.7)}) == len(rows) == min(count, 2 * high - 1)
    assert {*rows[:, 1]} <= {4.7, 1e-3}


@pytest.mark.parametrize("others", [{}, {"n": LAYERS}, {"x": UNIFORM}])
def test_any_string_survives_a_text_table(tmp_path, others):
    inputs = create_inputs(label={"distribution": "choice", "values": AWKWARD_STRINGS}, **others)
    rows = np.column_stack([range(len(AWKWARD_STRINGS)), *[np.ones(len(AWKWARD_STRINGS))] * len(others)])
    write_points(path := tmp_path / "points.csv", inputs, rows)
    assert read_points(path, inputs).tolist() == rows.tolist()
    table = list(csv.DictReader(path.read_text().splitlines()))
    assert table[2] == {"label": "'=1+1"} | {name: {"n": "1", "x": "1.0"}[name] for name in others}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("Tinn;2", r"points.csv:3: metal is 'Tinn'.*'tin'"),
        ("tin;2,5", "points.csv:3: layers must be a whole"),
    ],
)
def test_an_impossible_value_in_a_table_is_located(tmp_path, row, message):
    (path := tmp_path / "points.csv").write_text(f"Metal;layers\nlead;1\n{row}\n")
    with pytest.raises(UsageError, match=message):
        read_points(path, create_inputs(metal=METAL, layers=LAYERS))


def run_solver(tmp_path, inputs, rows, **keys):
    config = parse_config({"inputs": inputs, **keys})
    solver, distribution = make_solver(config, tmp_path / "runs"), InputDistribution(config)
    try:
        tasks = [Task(n, distribution.get_solver_arguments(row)) for n, row in enumerate(np.array(rows), 1)]
        return [solver.run(task).failure for task in tasks]
    finally:
        solver.close()


def test_a_command_gets_each_string_as_one_literal_word(tmp_path):
    words = """{{ s }} "<{{ s }}>" '{{ s | upper }}' {{ n }} {{ 1 if s == 'a, b' else 0 }}"""
    failures = run_solver(
        tmp_path,
        {"s": {"distribution": "choice", "values": AWKWARD_STRINGS}, "n": LAYERS},
        [[index, 3.0] for index in range(len(AWKWARD_STRINGS))],
        solver={"command": f"printf '%s\\n' {words} >> {tmp_path}/words; echo y=1"},
        outputs={"y": {"file": "stdout", "regex": "y=(.*)"}},
    )
    assert not any(failures)
    expected = [[s, f"<{s}>", s.upper(), "3", str(int(s == "a, b"))] for s in AWKWARD_STRINGS]
    assert (tmp_path / "words").read_text().splitlines() == np.ravel(expected).tolist()


def test_a_dakota_driver_gets_discrete_variables_in_dakota_order(tmp_path):
    inputs = {
        "c": {"distribution": "constant", "value": 2},
        "r": {"distribution": "choice", "values": [4.7, 10]},
        "metal": METAL,
        "layers": LAYERS,
        "x": UNIFORM,
        "ribs": {"design": {"values": [2, 6]}},
        "wall": {"design": {"low": 1, "high": 2}},
    }
    command = f"cp {{PARAMETERS}} {tmp_path}/parameters; echo 1 > {{RESULTS}}; true"
    solver = {"command": command, "protocol": "dakota"}
    assert run_solver(tmp_path, inputs, [[2, 10, 1, 3, 0.5, 6, 1.5]], solver=solver, outputs=["y"]) == [""]
    lines = [line.split() for line in (tmp_path / "parameters").read_text().splitlines()]
    assert [label for _, label in lines[1:8]] == ["wall", "ribs", "x", "layers", "metal", "r", "c"]
    assert [lines[index][0] for index in (2, 4, 5, 6)] == ["6", "3", "lead", "1.000000000000000e+01"]
    assert lines[11:13] == [["1", "DVV_1:wall"], ["3", "DVV_2:x"]]


def test_a_design_is_fixed_by_an_override_up_to_the_end_of_its_range(tmp_path):
    inputs = {"x": UNIFORM, "wall": {"design": {"low": 1, "high": 3}}, "m": {"design": {"values": [*METALS]}}}
    study = run_study(tmp_path / "study.h5", inputs, lambda x, wall, m: x * wall + get_offsets(m), 30)
    assert open_fitted_study(study.path).model.inputs.design_axes.tolist() == [1, 2, 3, 4]
    results = study.statistics(overrides=["inputs.wall=3", "inputs.m=lead"])["outputs"]["y"]
    assert (results["mean"], results["variance"]) == pytest.approx((5.5, 0.75), rel=5e-3)
    with pytest.raises(UsageError, match="do not cover"):
        study.statistics(overrides=["inputs.wall=3.2", "inputs.m=lead"])


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({**LAYERS, "low": 1.5}, "x.low: should be a valid integer"),
        ({**LAYERS, "low": 5}, r"low \(5\) must not exceed high \(4\)"),
        ({**METAL, "weights": [1, 2]}, "2 weights for 3 values"),
        ({**METAL, "values": ["a", "b", "a"]}, "values.2: 'a' is listed twice"),
        ({**METAL, "values": [True, False, "a"]}, "Put the text in quotes"),
        ({"design": {"low": 1}}, "give either low and high, or values"),
        ({**UNIFORM, "design": {"values": [1, 2]}}, "a design input has no distribution"),
    ],
)
def test_an_invalid_section_is_explained(section, message):
    with pytest.raises(UsageError, match=message):
        create_inputs(x=section)


def test_fit_passes_typed_values_to_a_function(cli):
    cli.write_file(
        "model.py",
        """
        def evaluate(n, r, metal):
            assert type(n) is int and r in (4.7e-9, 0.1) and type(metal) is str
            return n + r + len(metal)
        """,
    )
    cli.write_file(
        "config.yaml",
        """
        inputs:
          n: {distribution: integer, low: -1, high: 1}
          r: {distribution: choice, values: [4.7e-9, 0.1]}
          metal: {distribution: choice, values: [304, 316L]}
        solver: {python: "model.py:evaluate"}
        sampling: {max_runs: 50}
        """,
    )
    assert "Ran every combination" in cli.run_command("fit", "config.yaml").stdout
    assert read_study(cli.directory / "config.h5").count_by_status() == {
        "done": 12,
        "failed": 0,
        "pending": 0,
    }


def test_a_solver_with_a_seed_repeats_combinations(tmp_path):
    def evaluate(layers, seed):
        return layers + np.random.default_rng(seed).normal()

    config = {"inputs": {"layers": LAYERS}, "solver": {"python": evaluate}, "sampling": {"max_runs": 10}}
    assert len(alwpr_cli.fit(config, tmp_path / "study.h5", quiet=True).runs()["layers"]) == 10
