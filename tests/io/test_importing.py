from types import SimpleNamespace

import numpy as np
import pytest

from alwpr_cli.config import parse_config
from alwpr_cli.core.runs import Result
from alwpr_cli.errors import UsageError
from alwpr_cli.export.run_table import write_runs
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.workflows.importing import convert_points, read_results

UNIFORM = {"distribution": "uniform", "low": 0, "high": 9}


def make_config(inputs, outputs):
    source = {"outputs": list(outputs)} if outputs else {"solver": {"python": "model.py:run"}}
    return parse_config({"inputs": dict.fromkeys(inputs, UNIFORM), **source}, [])


@pytest.fixture
def import_runs(tmp_path):
    def read_source(source, inputs=("a", "b"), outputs=("y",)):
        config = make_config(inputs, outputs)
        if isinstance(source, str):
            (tmp_path / "t.csv").write_text(source)
            source = tmp_path / "t.csv"
        return [
            (row.tolist(), result.failure or {name: value.tolist() for name, value in result.values.items()})
            for row, result in read_results(source, config, InputDistribution(config))
        ]

    return read_source


@pytest.mark.parametrize("source", ["a,b,y\n1,2,\n3,4,\n", {"a": [1, 3], "b": [2, 4], "y": [None, None]}])
def test_table_without_output_values_gives_failed_runs(import_runs, source):
    failure = "no value for 'y' in the data"
    assert import_runs(source) == [([1, 2], failure), ([3, 4], failure)]


@pytest.mark.parametrize(
    ("text", "inputs", "outputs", "message"),
    [
        ("T,time,y\n1,2,3\n", ["T", "t"], ["y"], "no column 't'"),
        ("T (K),time,y\n1,2,3\n", ["T", "t"], ["y"], "no column 't'"),
        ("P,pressure\n1,2\n", ["P"], ["p"], "no column 'p'"),
        ("id,a,y\n1,1,5\n2,2,7\n3,4,6\n,7,18\n", ["a"], ["y"], "t.csv:5: .* sum of the rows above"),
        ("a,y\n1,2\n", ["a"], ["a"], "no column 'output:a'"),
        ("a,fc[0],fc[1],fc[3]\n1,2,3,4\n", ["a"], ["fc"], r"no column 'fc\[2\]'"),
        ("a,fc[2],fc[3]\n1,2,3\n", ["a"], ["fc"], r"no column 'fc\[1\]'"),
        ("a,y,d(y)/d(c)\n1,2,3\n", ["a"], ["y"], "there is no input 'c'"),
        ("a,y[0],y[1],d(y)/d(a)\n1,2,3,4\n", ["a"], ["y"], r"should have \(2,\)"),
    ],
)
def test_inconsistent_table_is_rejected(import_runs, text, inputs, outputs, message):
    with pytest.raises(UsageError, match=message):
        import_runs(text, inputs, outputs)


@pytest.mark.parametrize("outputs", [["y"], []])
@pytest.mark.parametrize(
    "source",
    [
        "a,b,y,Status\n1,2,3,done\n4,5,0,FAILED\n6,7,,pending\n",
        {"a": [1, 4, 6], "b": [2, 5, 7], "y": [3, 0, None], "status": ["done", "FAILED", "pending"]},
    ],
)
def test_status_marks_failed_and_pending_rows(import_runs, source, outputs):
    expected = [([1, 2], {"y": 3}), ([4, 5], "the status is 'FAILED' in the data")]
    assert import_runs(source, outputs=outputs) == expected


def test_table_of_unsuccessful_runs_needs_no_output_column(import_runs):
    runs = import_runs("a,b,status,failure\n1,2,failed,timeout\n3,4,pending,\n")
    assert runs == [([1, 2], "the status is 'failed' in the data")]


def test_inferred_output_may_differ_from_input_only_in_case(import_runs):
    assert import_runs("P,p,notes\n1,2,x\n", ["P"], []) == [([1], {"p": 2})]


@pytest.mark.parametrize("suffix", [".csv", ".h5", ".json"])
@pytest.mark.parametrize("is_declared", [True, False])
def test_export_round_trips_unusual_names(tmp_path, import_runs, suffix, is_declared):
    names = ["-dP", "'=x", "a", "A", "τ_max", "Δp", "status", "inputs", "2024", "v(out)", "x/y, z"]
    layout = OutputLayout(dict.fromkeys(names, ()) | {"σ": (2,)})  # noqa: RUF001
    outputs = np.arange(3 * layout.size).reshape(3, -1) / 8
    outputs[1:] = np.nan
    values = {name: array[0] for name, array in layout.split_rows(outputs).items()}
    runs = [
        SimpleNamespace(result=Result(values), status="done", failure=""),
        SimpleNamespace(result=Result(), status="failed", failure='exit 1; "x", 2|3'),
        SimpleNamespace(result=None, status="pending", failure=""),
    ]
    inputs = ["a", "σ"]  # noqa: RUF001
    study = SimpleNamespace(
        samples={},
        config=make_config(inputs, layout.shapes),
        raw_layout=layout,
        get_input_rows=lambda _: np.array([[1.0, 2], [3, 4], [5, 6]]),
        describe_failure=lambda run: run.failure,
        get_status=lambda run: run.status,
        get_failure=lambda run: run.failure,
    )
    write_runs(path := tmp_path / f"runs{suffix}", study, runs)
    assert import_runs(path, inputs, layout.shapes if is_declared else ()) == [
        ([1, 2], {name: value.tolist() for name, value in values.items()}),
        ([3, 4], "no value for '-dP' in the data"),
    ]


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ({"a": [1, 2], "b": [1]}, "'b' has 1 rows"),
        ({"a": [1], "b": ["x"]}, "real numbers"),
        ({"a": [1], "b": [1j]}, "real numbers"),
        ({"a": [1], "b": np.ma.array([1], mask=True)}, "row 1: 'b' is nan"),
        ([[1, 2], [3]], "real numbers"),
        ([[1, 2, 3]], r"shape \(1, 3\)"),
    ],
)
def test_invalid_point_arrays_are_rejected(points, message):
    with pytest.raises(UsageError, match=message):
        convert_points(points, InputDistribution(make_config("ab", "y")))


@pytest.mark.parametrize("points", [[1, 2], {"b": 2, "a": 1}, np.array([(2, 1)], [("b", int), ("a", int)])])
def test_point_arrays_are_matched_by_name_or_position(points):
    assert convert_points(points, InputDistribution(make_config("ab", "y"))).tolist() == [[1, 2]]
