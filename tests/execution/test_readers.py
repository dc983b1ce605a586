import json

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alwpr_cli.config.solver import OutputSection
from alwpr_cli.execution.command.readers import read_output_file
from alwpr_cli.execution.values import InvalidOutputError

LAYOUTS = [
    ("out", "1 2\n3 @\n", {}),
    ("out", "y = 1\r\ny = @\r\n", {"regex": r"^y = (\S+)$"}),
    ("out.csv", "t,v\n0,1\n1,@\n", {"column": "v"}),
    ("out.dat", " 0  1\n 1  @\n", {"column": 2}),
    ("out.yaml", "a:\n  b: [1, '@']\n", {"key": "a.b"}),
    ("out.json", '{"a": [{"b": "@"}]}', {"key": "a[0].b"}),
]


def read_output(path, text=None, encoding="utf-8", **reader):
    if text is not None:
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_output_file(str(path), OutputSection(file=path.name, **reader), encoding).tolist()


@pytest.mark.parametrize(("name", "layout", "reader"), LAYOUTS)
def test_text_readers_parse_fortran_and_reject_invalid_numbers(tmp_path, name, layout, reader):
    for token, value in {"1.0D+03": 1000, "1.0-100": 1e-100, "-.5": -0.5, "1e-7": 1e-7}.items():
        assert np.ravel(read_output(tmp_path / name, layout.replace("@", token), **reader))[-1] == value
    causes = {
        "1.234E": "truncated",
        "*****": "too wide",
        "NaN": "NaN",
        "-Infinity": "infinite",
        "1e999": "infinite",
    }
    for token, cause in causes.items():
        with pytest.raises(InvalidOutputError, match=cause):
            read_output(tmp_path / name, layout.replace("@", token), **reader)
    with pytest.raises(InvalidOutputError, match="empty"):
        read_output(tmp_path / name, "", **reader)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2), st.sampled_from(" \n,;\t"))
def test_all_numbers_round_trip_exactly(tmp_path_factory, numbers, separator):
    text = "# step 7\nu1 information\n" + separator.join(map(repr, numbers))
    assert read_output(tmp_path_factory.getbasetemp() / "field", text) == numbers


@pytest.mark.parametrize(
    "text",
    [
        "ERROR: diverged at step 12",
        "no result",
        "1 2 -",
        "1 2\n\0\0\0",
        "1.5***",
        "1.5 \N{EM DASH}1.25 2.5",
        b"1.5 \x961.25 2.5",
        "1.5 <0.01 2.5",
        "1.5 NA 2.5",
        "1\N{NARROW NO-BREAK SPACE}234.5",
        "1.5 #DIV/0! 2.5",
        "FATAL_ERROR 12",
        "T = 1,5 at 0.1 s",
    ],
)
def test_failure_message_or_damaged_value_fails_run(tmp_path, text):
    with pytest.raises(InvalidOutputError):
        read_output(tmp_path / "out", text)


def test_possible_decimal_comma_is_rejected(tmp_path):
    with pytest.raises(InvalidOutputError, match="'1,5' may be one number or two"):
        read_output(tmp_path / "out", "1,5;2,25\n")
    assert read_output(tmp_path / "out", "1,5,2\n") == [1, 5, 2]
    assert read_output(tmp_path / "out", "1,5\n2,0.5\n") == [1, 5, 2, 0.5]


def test_regex_selects_last_match_by_default(tmp_path):
    path, pattern = tmp_path / "log", r"r = (\S+)"
    assert read_output(path, "r = 1\nr = 2\nr = 3\nv: 4 5\n", regex=pattern) == 3
    assert read_output(path, regex=pattern, match="first") == 1
    assert read_output(path, regex=pattern, match="all") == [1, 2, 3]
    assert read_output(path, regex="v:(.*)") == read_output(path, regex=r"(\d) (\d)") == [4, 5]


@pytest.mark.parametrize("token", ["1.0D+03", "1.0-100", "1.5e3", "1.234E", "1.e5"])
def test_regex_that_omits_exponent_fails_run(tmp_path, token):
    with pytest.raises(InvalidOutputError, match="takes only"):
        read_output(tmp_path / "log", f"y = {token}\n", regex=r"y = ([\d.]+)")


@pytest.mark.parametrize(
    ("text", "regex", "cause"),
    [
        ("torque: -42.75", r"torque.*?([\d.]+)", "takes only"),
        ("torque: \N{EN DASH}42.75", r"torque.*?([-\d.]+)", "takes only"),
        ("y = 12.5", r"y.*(\d\.\d)", "takes only"),
        ("y = 1.5e-3", r"y.*(\d+)", "takes only"),
        ("y = 1,75", r"y = (\S+)", "one number or two"),
        ("y = 1,75", r"y = ([\d.]+)", "one number or two"),
        ("y = 1,234.5", r"y = (\S+)", "one number or two"),
        *(
            (f"y = 0.35\ny = {value}\n", r"y = ([\d.]+)", "line 2: the pattern does not match")
            for value in ("nan", "-Infinity", "*****", "-0.2", "", "diverged")
        ),
        ("1 y=2 N\n2 y=NaN N\n", r"(?P<step>\d+) y=([(\d.]+) N", "line 2"),
        ("0.35\nnan\n", r"^([\d.]+)$", "line 2"),
    ],
)
def test_regex_rejects_partial_or_stale_value(tmp_path, text, regex, cause):
    with pytest.raises(InvalidOutputError, match=cause):
        read_output(tmp_path / "log", text, regex=regex)


@pytest.mark.parametrize(
    ("text", "regex", "expected"),
    [
        ("T = 3 at outlet\nT = nan at inlet\n", r"T = ([\d.]+) at outlet", 3),
        ("y = 3\nmax y = nan\n", r"^y = ([\d.]+)", 3),
        ("lift 3\nlift information written\n", r"lift.*?([\d.]+)", 3),
        ("3.5\ndone in 2 s\n", r"(\d+\.\d+)", 3.5),
        ("step-3", r"step-(\d+)", 3),
        ("5,3", r"^5,(\S+)", 3),
        ("y = 1.5,2.5", r"y = (\S+)", [1.5, 2.5]),
        ("1.2512.50", r"^(.{4})(.{5})", [1.25, 12.5]),
        ("T = \x1b[1;32m0.5\x1b[0m", r"T = (\S+)", 0.5),
    ],
)
def test_regex_accepts_complete_value(tmp_path, text, regex, expected):
    assert read_output(tmp_path / "log", text, regex=regex) == expected


@pytest.mark.parametrize(
    "text",
    ["1.5 \N{EN DASH}1.25", "failure_load = 1.5\nerror = -1.25", "@ view 0.1, 0.8\nu1 1.5 m/s^2 -1.25"],
)
def test_labels_and_comments_are_not_values(tmp_path, text):
    assert read_output(tmp_path / "out", text) == [1.5, -1.25]


def test_labelled_total_in_solver_table_is_ambiguous(tmp_path):
    with pytest.raises(InvalidOutputError, match=r"line 4: .* a value or a summary"):
        read_output(tmp_path / "out", "part,mass\nA,1\nB,2\nTotal,3\n", column="mass")


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
@pytest.mark.parametrize("reader", [{}, {"column": "T°"}, {"regex": r"°\s+(\S+)"}])
def test_encoding_is_strict_and_configurable(tmp_path, reader, encoding):
    content = "T°\n21.5\n".encode(encoding)
    assert np.ravel(read_output(tmp_path / "out", content, encoding, **reader)) == [21.5]
    with pytest.raises(InvalidOutputError, match=r"offset [01] .* UTF-8; set solver\.encoding"):
        read_output(tmp_path / "out", content, **reader)


def test_regex_on_stdout_tolerates_unrelated_invalid_byte(tmp_path):
    assert read_output(tmp_path / "stdout", b"\xa9 2026\nT = 21.5\n", regex=r"T = (\S+)") == 21.5
    with pytest.raises(InvalidOutputError, match="0xb0 at offset 1"):
        read_output(tmp_path / "stdout", b"T\xb0 = 21.5\n", regex=r"T° = (\S+)")


def test_encoding_is_validated_and_fingerprinted(factory):
    config = "solver: {command: 'echo {{ x }}', encoding: %s}\noutputs: {y: {file: stdout}}"
    assert "unknown encoding 'hex'" in factory.get_config_error(config % "hex")
    assert factory.make_solver(config % "cp1252").get_reader_fingerprint()["solver.encoding"] == "cp1252"
    assert "solver.encoding" not in factory.make_solver(config % "UTF8").get_reader_fingerprint()


def test_key_reads_structured_formats_and_truncated_file_fails_run(tmp_path):
    with h5py.File(tmp_path / "r.h5", "w") as file:
        file["stress/max"] = [1.5, 2]
    np.savez(tmp_path / "r.npz", **{"stress.max": [1.5, 2]}, other=0)
    np.save(tmp_path / "r.npy", [1.5, 2])
    (tmp_path / "r.json").write_text(json.dumps({"stress": {"max": [1.5, 2], "ok": True, "none": None}}))
    for key, cause in {"stress.mx": "Did you mean 'max'", "stress.ok": "True", "stress.none": "None"}.items():
        with pytest.raises(InvalidOutputError, match=cause):
            read_output(tmp_path / "r.json", key=key)
    for path in tmp_path.iterdir():
        reader = {} if path.suffix == ".npy" else {"key": "stress.max"}
        assert read_output(path, **reader) == [1.5, 2]
        path.write_bytes(path.read_bytes()[:-9])
        with pytest.raises(InvalidOutputError, match="damaged"):
            read_output(path, **reader)


def test_pickled_npy_is_rejected(tmp_path):
    np.save(tmp_path / "r.npy", np.array([1, None]))
    with pytest.raises(InvalidOutputError, match="pickle"):
        read_output(tmp_path / "r.npy")


def test_python_reader_signature_is_validated_before_first_run(factory):
    factory.write_file("read.py", "def f(): ...")
    message = factory.get_config_error(
        "solver: {command: 'echo {{ x }}'}\noutputs: {y: {python: 'read.py:f'}}"
    )
    assert "outputs.y.python: a reader takes one argument" in message


def test_outputs_support_index_python_reader_and_derivatives(factory):
    factory.write_file("read.py", "def total(path): return sum(map(float, path.read_text().split()))")
    result = factory.run_task(
        """
        solver: {command: "echo 1 {{ x }} > v; echo 5 NaN > g"}
        outputs:
          v: {file: v, size: 2}
          last: {file: v, index: -1}
          total: {file: v, python: "read.py:total"}
          d(v)/d(x): {file: g}
        """
    )
    np.testing.assert_equal(result.values, {"v": [1, 2], "last": 2, "total": 3, "d(v)/d(x)": [5, np.nan]})


@pytest.mark.parametrize(
    ("reader", "cause"),
    [
        ("file: absent", "output 'y': absent: the file is missing"),
        ("file: stderr", "output 'y': stderr: the file is empty"),
        ("file: stdout, size: 3", "output 'y': stdout: wrong length: 1 numbers instead of 3"),
        ("python: 'read.py:f'", "output 'y': read.py:f: KeyError: '000001'"),
    ],
)
def test_failure_names_output_file_and_cause(factory, reader, cause):
    factory.write_file("read.py", "def f(directory): return {}[directory.name]")
    assert (
        factory.run_task(f"solver: {{command: 'echo {{{{ x }}}}'}}\noutputs: {{y: {{{reader}}}}}").failure
        == cause
    )
