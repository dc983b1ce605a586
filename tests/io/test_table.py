import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alwpr_cli.io.numerals import parse_number
from alwpr_cli.io.table import Table, read_table
from alwpr_cli.io.table_rows import RowParser
from alwpr_cli.io.text import TableError
from alwpr_cli.io.writers import format_text_cell


def read_content(directory, content, *names):
    path = directory / "t.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, names)


def read_column(text, column):
    return Table("t", text, [column] if isinstance(column, str) else []).read_column(column).tolist()


@pytest.mark.parametrize(
    "content",
    [
        "a,b\n1.5,2\n-3,1234.5",
        "\ufeffa,b\r\n1.5,2\r\n-3,1234.5\r\n",
        "a,b\r1.5,2\r-3,1234.5\r",
        'Runs of 3 May, rig 2\n\n"A", "B"\n1.5, 2\n,\n\n-3, "1,234.5"\n',
        "sep=;\na (m);b [s];\n1,5;2;\n-3;1.234,5;\n",
        "note\tb\ta\n[-]\t[s]\t[m]\nfirst\t2\t1.5\n\t1 234.5\t\N{MINUS SIGN}3\n",
        "# made by a solver\n#  a   b\n 1.5D+00  0.2+001\n# restart\n-3.0  1234.5\n",
        "| a | b |\n|---|---|\n| 1.5 | 2 |\n| -3 | 1234.5 |\n",
        'a,note,b\n1.5,"two\nlines, ""quoted""",2\n-3,5" pipe,1234.5\n',
        "a,b\n1.5,2\na,b\n-3,1234.5\n",
        "20 °C\na,b\n1.5,2\n-3,1234.5\n",
        "a;b\nDAYS;M3/D\n1.5;2\n\N{EN DASH}3;1'234.5\n",
        "a b\n1,5 2\n-3 1234,5\n",
        ",a,b\n0,1.5,2\n1,-3,1234.5\n",
        '"a" "b"\n"run 1" 1.5 2\n"run 2" -3 1234.5\n',
        '"a","b"\n"1",1.5,2\n"2",-3,1234.5\n',
        "     a       b\n0  1.5     2.0\n1 -3.0  1234.5\n",
        "a,b,notes\n1.5,2,coarse;fast\n-3,1234.5,fine;5\n",
        "a,b,notes\n1.5,2,run 500 of 600\n-3,1234.5,run 501 of 600\n",
        "a,b,2024\n1.5,2,7\n-3,1234.5,8\n",
        "2024,a,b\n7,1.5,2\n8,-3,1234.5\n",
        "run,a,b\n#1,1.5,2\n#2,-3,1234.5\n",
        "run,a,b\n#1,1.5,2\n2,-3,1234.5\n",
        "a,b\n1.5,2\n#7,8\n-3,1234.5\n",
        "run,a,b\n1,1.5,2\n2,-3,1234.5\nTotal,-1.5,1236.5\n",
        "run,a,b\nA,1.5,2\nB,-3,1234.5\nMean,-0.75,618.25\nMax,1.5,1234.5\n",
        "run,a,b\nlow,1.5,2\nmax,-3,1234.5\n",
        "run,a,b\nA,1.5,2\n# B,0,0\nC,-3,1234.5\n",
        "Operator,5\nRig,3\nRoom,20\na,b\n1.5,2\n-3,1234.5\n\nExported on 3 May\n",
        "\x1b[1ma b\x1b[0m\n1.5 \x1b[32m2\x1b[0m\n-3 1234.5 # last\n",
        "a,b,case\n1.5,2,x\n-3,1234.5,y\n-1.5,1236.5,Total\n",
        "id,a,b\nA,1.5,2\n1,-3,1234.5\n",
        "id,a,b\nnominal,1.5,2\nmean,-3,1234.5\n",
        "x,a,b\n$5,1.5,2\n$6,-3,1234.5\n",
    ],
)
def test_formatting_does_not_change_values(tmp_path, content):
    table = read_content(tmp_path, content, "a", "b")
    assert [table.read_column("a").tolist(), table.read_column("b").tolist()] == [[1.5, -3], [2, 1234.5]]


PAGE = """\
1    BRACKET                       MAY   3, 2026  SOLVER  PAGE    {}
                  D I S P L A C E M E N T   V E C T O R
      POINT ID.   TYPE          T1             T2
             {}      G      0.0           {}
"""
SOLVER_TABLES = {
    "names_with_spaces": (
        "  Node Label    U.U1    U.U2\n   @Loc 1  @Loc 1\n-------\n 1  7.  1.5\n 2  8.  -2.5\n\n"
        " Minimum  7.  -2.5\n  At Node  1  2\n Total  15.  -1.\n",
        "U.U2",
    ),
    "paged_with_text_column": (PAGE.format(1, 1, "1.5E+00") + PAGE.format(2, 2, "-2.5E+00"), "T2"),
    "paged_with_extremes": (
        " LOAD STEP=  1  SUBSTEP=  1\n  NODE  UX  UY\n  1 0.1000E-02 1.5000\n *** LISTING ***\n"
        "  NODE  UX  UY\n  2 0.2000E-02-2.5000\n\n MAXIMUM VALUES\n NODE  2  2\n VALUE 0.2E-02 -2.5\n",
        "UY",
    ),
    "quoted_names": ('"f-file"\n"Time Step" "f"\n("Time Step" "f")\n1 1.5\n2 -2.5\n', "f"),
    "variables_line": ('TITLE = "x"\nVARIABLES = "X", "P"\nZONE T="a", I=2, F=POINT\n0 1.5\n1 -2.5\n', "P"),
    "comment_header_with_units": ("% Model: a.mph\n% Nodes: 2\n% x    T (K)\n0    1.5\n1    -2.5\n", "T"),
    "comma_comment_header": ("% Model,a.mph\n% Nodes,2\n% x,T (K)\n0,1.5\n1,-2.5\n", "T"),
    "padded_quoted_names": ('"Iter",   "rms[Rho]"  ,  "  CD  "\n 0,  -1.0,  1.5\n 1,  -2.0,  -2.5\n', "CD"),
    "footer_of_equal_width": (
        "Index TIME V(1) V(2)\n0 0.0 1 1.5\n1 0.1 1 -2.5\nEnd of the Simulation\n",
        "V(2)",
    ),
    "tabs_under_spaces": (
        "Index  time  v(out)\n---\n0\t0.0\t1.5\t\n\f\nIndex  time  v(out)\n1\t0.1\t-2.5\t\n",
        "v(out)",
    ),
    "numeric_name": ("# Probe 0 (0.1 0.2 0.3)\n# Time  0\n0.1 1.5\n0.2 -2.5\n", "0"),
    "vectors": ("# Time forces\n1 \t((1.5 2 0) (1 2 0))\n2 \t((-2.5 2 0) (1 2 0))\n", 2),
    "plot_settings": ('@ view 0.15, 0.15, 0.75, 0.85\n@ s0 legend "E"\n0.0 1.5\n1.0 -2.5\n&\n', 2),
    "fused_signs": ("t Fx Fy Fz\n0.1 1.2e+00 1.5e+00 3.0\n0.2 1.3e+00-2.5e+00 4.0\n", 3),
    "repeated_title": (
        " u for set A and time 0.1E+01\n\n 5 1.5 0.0\n\n u for set A and time 0.2E+01\n\n 5 -2.5 0.0\n",
        2,
    ),
    "table_in_log": (
        "read 4000 atoms\n" * 300 + "Step Temp E\n0 1.5 3\n10 -2.5 4\nLoop time of 1.2 on 4 procs\n",
        "Temp",
    ),
    "one_column_decimal_comma": ("load\n1,5\n-2,5\n", 1),
    "one_name_per_line": ('VARIABLES = "P"\n"Y"\n"Z"\nZONE T="a"\n1.5 0 0\n-2.5 0 0\n', "P"),
    "identifier_in_preamble": ("Node no.\n101 #pts=2\n* Min= 1.5 at t= 0\n0.0 1.5\n1.0 -2.5\nendcurve\n", 2),
    "summary_per_region": ("Node U\n1 1.5\n\nMinimum 1.5\nNode U\n2 -2.5\n\nMinimum -2.5\n", "U"),
    "title_of_equal_width": ("Time 0.1\n0 1.5\nTime 0.2\n0 -2.5\n", 2),
    "first_row_incomplete": ("NA 1.5\n1 -2.5\n", 2),
    "unclosed_quote": ('x,n\n1.5,"a\n-2.5,b\n', "x"),
    "label_with_number": ("Results of run\nid\tu\nrun 7\t1.5\nrun 8\t-2.5\n", 2),
    "blocks": ("# Curve 0, 2 points\n# x y type\n0 1.5 i\n\n\n1 -2.5 o\n", "y"),
}


@pytest.mark.parametrize(("text", "column"), SOLVER_TABLES.values(), ids=SOLVER_TABLES)
def test_solver_table_layouts_are_read(text, column):
    assert read_column(text, column) == [1.5, -2.5]


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("a,b\n1,2\n3,\n", 3, "column 'b': '' is empty"),
        ("a,b\n1,2\n3,nan\n", 3, "NaN"),
        ("a b\n1 *****\n3 4\n5 6\n", 2, "too wide"),
        ("a b\n1 2\n3 4\n5\n", 4, "1 cells, but the table has 2"),
        ("a,b\n1,2\n3,4\n5,6,5\n", 4, "3 cells, but the table has 2"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", 2, "decimals with a point"),
        ("a;b\n1;1,234\n", 2, "ambiguous"),
        ("a;c;b\n1.000;1;1.000\n950;1;950\n", 2, "ambiguous"),
        ("a\tb\n1\t1.000\n2\t950\n", 2, "ambiguous"),
        ('b,note\n1,"two\nlines"\n#DIV/0!,x\n3,y\n', 4, "#DIV/0!"),
        ("b,a\n#VALUE!,1\n2,3\n4,5\n", 2, "#VALUE!"),
        ("a,b\n1,oops\n2,3\n4,5\n", 2, "oops"),
        ("b\n1\n2\noops\n", 4, "oops"),
        ("a,b\n1,2\n3,1_0\n", 3, "1_0"),
        ("a b\n1 (2.5)\n3 4\n", 2, "not a number"),
        ("a,bb\n1,2\n", None, "no column 'b'. Did you mean 'bb'"),
        ("a,b,b\n1,2,3\n", 1, "both called 'b'"),
        ("a,b\n", None, "no rows of numbers"),
        ("a,b\n1,2\n".encode("utf-16"), 1, "offset 0 .* UTF-8"),
        ("a,b\n1,2\n".encode("utf-16-le"), None, "not UTF-8"),
        ("title\nLänge,b\n1,2\n".encode("cp1252"), 2, "0xe4 at offset 7 .* UTF-8"),
        ("a b\n1 2\nsecond zone here\n3 4\n", 3, "rows follow"),
        ("a b\n1 2\n\nc d\n3 4\n", 4, "rows follow"),
        ("a,b\n1,2\n3,4\nb,a\n5,6\n", 4, "'a' is not a number"),
        ("# a b\n1 2\n# b a\n3 4\n", 3, "header of another table"),
        ("# a b\n1 2\n\n# a c\n3 4\n", 4, "header of another table"),
        ("a b\n1 2\nStep 2\n3 4\n", 3, "rows follow"),
        ("n,b\nx,\ny,1\n", 2, "is empty"),
        ('VARIABLES = "a" "b"\nZONE DATAPACKING=BLOCK\n1 2\n3 4\n', 2, "block layout"),
        ("a b\n1 2\n3 4\nSolution has diverged\n", 4, "reports a failure"),
        ("a,b\n1,2\n3,4\nYhteensä,6\n", 4, "a row or a summary"),
        ("a,b\nx,2\nTotal,2\ny,3\n", 3, "is a summary"),
        ("# Step Count\n# Row b\n500 2\n1 1.25\n2 1.5\n", 3, "row count"),
        ("a b\nb a\n1 2\n", 1, "two possible headers"),
    ],
)
def test_invalid_or_ambiguous_table_reports_line_and_cause(tmp_path, content, line, cause):
    with pytest.raises(TableError, match=cause) as caught:
        read_content(tmp_path, content, "b").read_column("b")
    assert (caught.value.path.name, caught.value.line) == ("t.csv", line)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "   1.0e+03 *\n\n   1.5   2.5\n   3.5   4.5\n",
        "0.1 1.2500E+002.5000E+00 3.0\n0.2 1.2500E+002.5000E+00 4.0\n",
        "displacements\n1 0.1 0.2\nstresses\n1 1 0.1 0.2 0.3\n1 2 0.1 0.2 0.3\n",
        "500 3\n1 0.1 0.2\n2 0.1 0.2\n3 0.1 0.2\n",
    ],
)
def test_column_number_is_refused_if_layout_is_ambiguous(text):
    with pytest.raises(TableError):
        read_column(text, 2)


def test_skipped_rows_are_logged(tmp_path, caplog):
    read_content(tmp_path, "a,b\nm,s\n1,2\n# note\n#3,4\n5,6\nTotal,8\n", "a", "b")
    assert "line 2, 5, 7." in caplog.text


def test_other_cells_determine_decimal_mark(tmp_path):
    table = read_content(tmp_path, "a;b;c\n1,050;1,050;1.050\n1,012.5;1,5;2.5\n")
    assert [table.read_column(name)[0] for name in "abc"] == [1050, 1.05, 1.05]
    assert read_column("a;b\n1,5;1.234\n2,5;950\n", "b") == [1234, 950]


def test_names_that_differ_in_case_are_distinct(tmp_path):
    table = read_content(tmp_path, "r (m),R (ohm)\n1,2\n", "r", "R")
    assert (table.read_column("r")[0], table.read_column("R")[0]) == (1, 2)


@given(
    st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 2), min_size=1, max_size=5),
    st.sampled_from([",", "\t", "  "]),
    st.sampled_from(["", "a b"]),
    st.sampled_from(["", "# comment", "end of the output"]),
)
def test_floats_round_trip_exactly(rows, delimiter, header, footer):
    lines = [header.replace(" ", delimiter), *(delimiter.join(map(repr, row)) for row in rows), footer]
    table = Table("t", "\n".join(lines))
    assert np.array_equal(np.column_stack([table.read_column(1), table.read_column(2)]), rows)


@given(st.lists(st.text(' ,;|\t"#abc019.-'), min_size=1, max_size=5))
def test_text_column_does_not_affect_numeric_columns(notes):
    rows = [f"{index}.5,{format_text_cell(note)},{index}\n" for index, note in enumerate(notes)]
    assert read_column("a,notes,b\n" + "".join(rows), "b") == list(range(len(notes)))


@given(st.text(' ,;|\t\n\n"#ab(0129).-e', max_size=40), st.sampled_from(["a", 1, 2]))
def test_arbitrary_text_gives_numbers_or_table_error(text, column):
    try:
        assert np.isfinite(read_column(text, column)).all()
    except TableError as error:
        assert error.cause


@pytest.mark.parametrize("row", ["{0},{0}.5,7", "run{0},{0}.5,7", '{0},{0}.5,"a, b"'])
def test_clean_table_is_not_split_in_python(monkeypatch, row):
    monkeypatch.setattr(RowParser, "rows", None)
    text = "id,a,b\n" + "\n".join(map(row.format, range(500)))
    assert read_column(text, "a") == [index + 0.5 for index in range(500)]


def test_fortran_numbers_are_parsed_and_malformed_numbers_are_rejected():
    assert [parse_number(text) for text in ("1.0D+03", "1.0-100", " -.5q1 ", "7.")] == [1e3, 1e-100, -5, 7]
    for text in ("1.234E", "1.2E+", "*****", "NaN", "-Infinity", "1e999", "", "1_0", "3-4", "1.5 2"):
        with pytest.raises(ValueError, match=" is "):
            parse_number(text)


def test_text_cell_is_not_a_spreadsheet_formula():
    assert [format_text_cell(text) for text in ("=1+1", "@x", "x;=1")] == ["'=1+1", "'@x", '"x;=1"']
