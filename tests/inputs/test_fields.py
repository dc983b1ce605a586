"""Random fields: the expansion against a dense one, and a study against closed forms."""

import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import alwpr_cli
from alwpr_cli.config import parse_config
from alwpr_cli.core.runs import Task
from alwpr_cli.errors import UsageError
from alwpr_cli.execution.solvers import make_solver
from alwpr_cli.export.point_table import require_no_results, write_points
from alwpr_cli.inputs import InputDistribution, fields, read_samples
from alwpr_cli.numerics.karhunen_loeve import CORRELATION_FUNCTIONS, KarhunenLoeve
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.workflows.gradients import assemble_gradient
from alwpr_cli.workflows.importing import read_points

POSITIONS = np.linspace(0, 1, 21)
GRID = np.reshape(np.meshgrid(POSITIONS, POSITIONS), (2, -1)).T


def create_config(directory, text=None, distribution="lognormal", **field):
    path = directory / "nodes.csv"
    path.write_text(text or "node,x\n" + "".join(f"{i + 1},{x}\n" for i, x in enumerate(POSITIONS)))
    field = {"points": str(path), "covariance": "matern52", "length": 0.5, **field}
    return {
        "inputs": {"k": {"distribution": distribution, "mean": 2, "std": 0.3, "field": field}},
        "outputs": ["y"],
    }


def create_inputs(data):
    return InputDistribution(config := parse_config(data), read_samples(config))


@given(
    st.sampled_from(list(CORRELATION_FUNCTIONS)), st.integers(1, 3), st.integers(1, 200), st.floats(0.1, 3)
)
def test_the_expansion_is_nearly_as_short_as_the_dense_one(covariance, dimension, count, length):
    points = np.random.default_rng(count).random((count, dimension)) / length
    expansion, exact = (
        KarhunenLoeve(points, covariance, 0.99),
        CORRELATION_FUNCTIONS[covariance](cdist(points, points)),
    )
    modes = expansion.compute_modes(np.searchsorted(expansion.kept_variances, 0.99) + 1)
    residual = exact - modes @ modes.T
    assert np.trace(residual) <= 0.01 * count
    assert np.linalg.eigvalsh(residual)[0] > -1e-6
    assert modes.shape[1] <= np.searchsorted(np.cumsum(np.linalg.eigvalsh(exact)[::-1]) / count, 0.993) + 1


def test_modes_that_are_extended_to_a_large_mesh_keep_the_covariance():
    points = np.random.default_rng(0).random((30_000, 2)) / 0.4
    expansion = KarhunenLoeve(points, "matern52", 0.99)
    modes = expansion.compute_modes(np.searchsorted(expansion.kept_variances, 0.99) + 1)
    assert 0.9895 < np.mean(np.sum(modes**2, axis=1)) < 0.992
    distances = np.sqrt(5) * cdist(points[:300], points[300:600])
    errors = modes[:300] @ modes[300:600].T - (1 + distances + distances**2 / 3) * np.exp(-distances)
    assert errors.std() < 0.003


def test_the_modes_that_stored_coefficients_refer_to_do_not_change():
    modes = KarhunenLoeve(GRID / 0.5, "matern32", 0.99).compute_modes(6)
    assert modes[30] == pytest.approx(
        [0.658227, 0.365698, -0.452278, -0.071721, 0.099354, 0.328161], abs=2e-6
    )


def test_a_study_matches_the_closed_form_and_opens_without_its_points(tmp_path):
    data = create_config(tmp_path, distribution="normal") | {"sampling": {"max_runs": 24}}
    data["inputs"]["a"] = {"distribution": "normal", "mean": 0, "std": 0.2}
    study = alwpr_cli.fit(data, tmp_path / "study.h5", quiet=True)
    points = study.ask(24)
    study.tell(points, {"y": points["k"].mean(axis=1) + points["a"]})
    assert study.status()["runs"] == {"done": 24, "failed": 0, "pending": 0}

    (tmp_path / "nodes.csv").unlink()
    study = alwpr_cli.open_study(study.path)
    results = study.statistics(moments=True, sobol=True)["outputs"]["y"]
    variance = 0.09 * CORRELATION_FUNCTIONS["matern52"](np.abs(POSITIONS[:, None] - POSITIONS) / 0.5).mean()
    assert (results["mean"], results["variance"]) == pytest.approx((2, variance + 0.04), rel=2e-3)
    share = variance / (variance + 0.04)
    assert results["sobol_first"] == pytest.approx({"k": share, "a": 1 - share}, abs=5e-3)
    assert study.predict(points)["y"]["mean"] == pytest.approx(study.runs()["y"])
    with pytest.raises(UsageError, match="the runs depend on the settings of the field 'k'"):
        study.statistics(overrides=["inputs.k.std=0.2"])

    for changed in ({"length": 0.501}, {"text": "x\n" + "\n".join(map(str, POSITIONS[::-1]))}):
        data["inputs"] |= create_config(tmp_path, distribution="normal", **changed)["inputs"]
        with pytest.raises(UsageError, match=r"length: 0.5 -> 0.501|the numbers in its file changed"):
            alwpr_cli.fit(data, study.path, keep_runs=True, quiet=True)


def test_a_lognormal_field_has_its_mean_and_std_at_each_point(tmp_path):
    inputs = create_inputs(create_config(tmp_path, covariance="exponential"))
    values = inputs.split_rows(inputs.to_user_units(inputs.sample(4096, np.random.default_rng(0))))["k"]
    assert values.mean(axis=0) == pytest.approx(np.full(21, 2), rel=1e-3)
    assert values.std(axis=0) == pytest.approx(np.full(21, 0.3), rel=0.02)
    assert np.corrcoef(np.log(values.T))[0, 10] == pytest.approx(np.exp(-1), abs=0.02)


def test_tables_hold_the_values_and_either_form_is_read(tmp_path):
    inputs = create_inputs(create_config(tmp_path))
    rows = inputs.to_user_units(inputs.sample(4, np.random.default_rng(0)))
    for path in (tmp_path / f"points.{suffix}" for suffix in ("h5", "json", "csv")):
        write_points(path, inputs, rows)
        require_no_results(path, inputs.config)
        assert read_points(path, inputs).tolist() == rows.tolist()
    table = [line[inputs.dimension :] for line in csv.reader(path.read_text().splitlines())]
    assert table[0] == [f"k{index}" for index in range(1, 22)]
    path.write_text("\n".join(map(",".join, table)))
    assert read_points(path, inputs) == pytest.approx(rows)


def test_a_template_writes_one_value_per_point(tmp_path):
    command = (
        "printf '%s %s\\n' {% for value in k %}{{ loop.index }} {{ value }} {% endfor %}; echo 0 {{ k21 }}"
    )
    keys = {"solver": {"command": command}, "outputs": {"y": {"file": "stdout", "column": 2}}}
    inputs = create_inputs(create_config(tmp_path) | keys)
    arguments, solver = (
        inputs.get_solver_arguments(np.ones(inputs.dimension)),
        make_solver(inputs.config, tmp_path),
    )
    result = solver.run(Task(1, arguments))
    solver.close()
    assert result.values["y"].tolist() == [*arguments["k"], arguments["k"][-1]]


def test_too_many_terms_are_refused_unless_less_variance_is_accepted(tmp_path, monkeypatch):
    monkeypatch.setattr(fields, "MAX_INPUT_COLUMNS", 10)
    with pytest.raises(
        UsageError, match=r"99% of the variance needs more than the limit of 10 terms.* 9\d\.\d%"
    ):
        parse_config(create_config(tmp_path, covariance="exponential"))
    assert len(parse_config(create_config(tmp_path, covariance="exponential", variance=0.9)).columns) == 5


@pytest.mark.parametrize(
    ("text", "field", "expected"),
    [
        ("Node ID;X [mm];Y [mm]\n7;0,5;1\n9;1,5;2\n", {}, [[0.5, 1], [1.5, 2]]),
        ("0.5 1\n0.7 2\n", {}, [[0.5, 1], [0.7, 2]]),
        ("1,0.5,9\n2,0.7,8\n", {"columns": [2]}, [[0.5], [0.7]]),
        ("1,0.5,9\n2,0.7,8\n", {}, "are coordinates"),
        ("x,y,thickness\n1,2,3\n4,5,6\n", {}, "are coordinates"),
        ("x,y\n1,2\n4,5\n", {"length": [1, 2, 3]}, "3 lengths for 2 coordinates"),
    ],
)
def test_coordinates_are_told_from_other_columns(tmp_path, text, field, expected):
    if isinstance(expected, str):
        with pytest.raises(UsageError, match=expected):
            create_inputs(create_config(tmp_path, text, **field))
    else:
        assert create_inputs(create_config(tmp_path, text, **field)).samples["k"].tolist() == expected


def test_a_gradient_by_the_values_becomes_one_by_the_coefficients(tmp_path):
    inputs = create_inputs(create_config(tmp_path))
    row, steps = np.linspace(-1, 1, inputs.dimension), 1e-6 * np.eye(inputs.dimension)
    values = {"d(y)/d(k)": 2 * POSITIONS * inputs.get_solver_arguments(row)["k"]}
    upper, lower = (inputs.split_rows(row + sign * steps)["k"] ** 2 @ POSITIONS for sign in (1, -1))
    gradient = assemble_gradient(values, row, inputs, OutputLayout({"y": ()}))
    assert gradient.ravel() == pytest.approx((upper - lower) / 2e-6, abs=1e-6)
