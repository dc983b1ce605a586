"""Placeholders give the solver the numbers and the path that the template denotes, or are rejected."""

import math
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alwpr_cli.config import parse_config
from alwpr_cli.config.document import ConfigSource
from alwpr_cli.core.runs import Task
from alwpr_cli.errors import UsageError
from alwpr_cli.execution.command.templates import TemplateCompiler
from alwpr_cli.execution.solvers import make_solver
from alwpr_cli.execution.values import InvalidOutputError
from alwpr_cli.inputs import InputDistribution

INPUTS = {
    "x": {"distribution": "uniform", "low": -2, "high": 2},
    "E": {"distribution": "normal", "mean": 2e8, "std": 1e7},
    "C": {"distribution": "uniform", "low": 8e-8, "high": 1.2e-7},
    "nu": {"distribution": "normal", "mean": 0.3, "std": 0.01},
    "w": {"distribution": "uniform", "low": 0, "high": 1, "count": 2},
    "cells": {"distribution": "constant", "value": 100},
    "length": {"distribution": "constant", "value": 100.0},
    "sizes": {"distribution": "constant", "value": 4, "count": 2},
    "gap": {"distribution": "constant", "value": 1e-7},
}
ROW = [-1.5, 2e8, 1e-7, 0.3, 0.25, 0.5, 100, 100, 4, 4, 1e-7]


def make_config(directory=Path("/study"), inputs=INPUTS, **solver):
    data = {"inputs": inputs, "solver": {"command": "true", **solver}, "outputs": {"y": {"file": "stdout"}}}
    return parse_config(data, source=ConfigSource(Path("c.yaml"), directory))


def render_template(text, file="deck", changes=(), **options):
    config = make_config(**options)
    compiler = TemplateCompiler(config, config.solver)
    template = compiler.compile_template(text, ("solver", "templates", 0), file, shell=not file)
    arguments = InputDistribution(config).get_solver_arguments(np.array(ROW)) | dict(changes)
    return template(compiler.get_variables(Task(1234, arguments)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "{{ cells }} {{ length }} {{ cells * 2 }} {{ cells / 8 }} {{ cells**-1 }}",
            "100 100.0 200 12.5 0.01",
        ),
        ("{{ sizes }}|{{ sizes2 }}|{{ sizes | join(',') }}|{{ sizes**-1 }}", "4 4|4|4,4|0.25 0.25"),
        ("{% for i in range(sizes1) %}{{ (-1)**i }} {% endfor %}", "1 -1 1 -1 "),
        ("{{ -(x**2) }} {{ (-x)**2 }} {{ 2**-1 }} {{ 1 - x**2 }}", "-2.25 2.25 0.5 -1.25"),
        ("{{ (E / 3e7) | int }} {{ 2 * (x | abs) }} {{ '%d' % x | abs }} {{ 7 % 4 }}", "6 3.0 1 3"),
        ("{{ '%10.3e%10.4f' % (E, x) }}|{{ '%8.4f' | format(nu) }}", " 2.000e+08   -1.5000|  0.3000"),
        (
            "{{ '{:>10.3e}|{v:.3f}'.format(E, v=x) }} {{ '%(v)8.3f%%' % {'v': x} }}",
            " 2.000e+08|-1.500   -1.500%",
        ),
        ("{{ '%1.4e' % E }} {{ '%5.3f' % x }} {{ '%03d' % run }}", "2.0000e+08 -1.500 1234"),
        ("{{ '%.1f' % nu | round(1) }} {{ '%.0f' % (x * 2) }} {{ '%d' % (x * 2) }}", "0.3 -3 -3"),
        ("{% for i in (0, 9) %}{{ '%.4f' % (nu * 0.1**i) }} {% endfor %}", "0.3000 0.0000 "),
        ("({{ x }})**2 {{ x }}**3 {{ E }}^2 {{ x | abs }}**2", "(-1.5)**2 -1.5**3 200000000.0^2 1.5**2"),
        ("*** {{ x }} ***\n{{ x }}\n** comment", "*** -1.5 ***\n-1.5\n** comment"),
        (
            "-{{ x }} 1-{{ x }} 1 - {{ x }} -{{ nu }} {{ nu }}-{{ x }}-{{ x }}",
            "+1.5 1+1.5 1 - -1.5 -0.3 0.3+1.5+1.5",
        ),
        ("echo '{{ x }}^2 + {{ x }}^2' | bc -l", "echo '-1.5^2 + -1.5^2' | bc -l"),
    ],
)
def test_valid_placeholders_are_rendered(text, expected):
    assert render_template(text) == expected


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("{{ exp(-nu**2) }}", "as in -(a**b)"),
        ("{% set a = 2 * -x**2 %}", "as in -(a**b)"),
        ("{{ 2**nu**2 }}", "as in a**(b**c)"),
        ("{{ E / nu | int }}", "as in (a / b) | int"),
        ("{{ '%.3f' % nu * 2 }}", "as in '%f' % (a * b)"),
        ("{{ x^2 }}", "Write ** for a power"),
        ("{{ x }}**2", "as in ({{ x }})**2"),
        ("1-{{ x }} ^ 2", "as in ({{ x }})^2"),
        ("{{ x }}.^n", "before '.^' can be negative"),
        ("{{ x }}**3.5", "can be negative"),
        ("{{ x }}**{{ cells }}", "can be negative"),
        ("{{ '%.6f' % x }}**2", "can be negative"),
        ("{{ nu - 0.27 }}**2", "can be negative"),
        ("{% for v in w %}{{ v - 0.5 }}**2{% endfor %}", "can be negative"),
        ("{{ '%10.4f' % E }}", "overflows its width of 10"),
        ("{{ '%10.4e' % x }}", "overflows its width of 10"),
        ("{{ '%10.5e' % nu }}", "overflows its width of 10"),
        ("{{ '%8.3f%5d' % (x, E) }}", "'%5d' writes"),
        ("{{ '%10s' % nu }}", "overflows its width of 10"),
        ("{{ '%10.4f' | format(E) }}", "overflows its width of 10"),
        ("{{ '{:>10.4f}'.format(E) }}", "overflows its width of 10"),
        ("{{ '%10.4f' % x }}{{ '%10.4f' % C }}", "too few digits"),
        ("{{ '{:.2f}'.format(nu) }}", "too few digits"),
        ("{{ '%.1e' % E }}", "too few digits"),
        ("{{ '%.4f' % gap }}", "writes 1e-07 as 0.0000"),
    ],
)
def test_misleading_placeholder_is_rejected_at_compile_time(text, expected_message):
    with pytest.raises(UsageError, match=r"c\.yaml: solver\.templates\.0: deck:2: ") as error:
        render_template(f"title\n{text}\n")
    assert expected_message in str(error.value)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [("{{ E }}", "overflows"), ("{{ C }}", "too few digits"), ("{{ (w * 1e9) | join }}", "overflows")],
)
def test_number_format_is_validated(text, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        render_template(text, number_format="%10.4f")


def test_number_format_applies_to_integer_constants():
    assert (
        render_template("{{ cells }}{{ w | join }} {{ cells | int }}", number_format="%8.3f")
        == " 100.000   0.250   0.500 100"
    )


@pytest.mark.parametrize(
    ("text", "value", "expected_message"),
    [
        ("{{ nu }}**2", -1.0, "can be negative"),
        ("{{ '%8.4f' % nu }}", 1e4, "overflows"),
        ("{{ nu**0.5 }}", -1.0, "not a real number"),
        ("{{ nu * 1e300 }}", 1e300, "evaluates to inf"),
    ],
)
def test_invalid_value_outside_the_trials_fails_the_run(text, value, expected_message):
    with pytest.raises(InvalidOutputError, match=expected_message):
        render_template(text, changes={"nu": value})


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["+", "-", "*", "/", "**", "*-", "**-"]),
            st.sampled_from(["nu", "2", "w2", "(-2)"]),
        ),
        max_size=4,
    ),
    st.sampled_from(["", "-"]),
)
def test_formula_equals_python_or_is_rejected(terms, sign):
    formula = sign + "nu" + "".join(operator + operand for operator, operand in terms)
    try:
        actual = float(render_template(f"{{{{ {formula} }}}}"))
    except UsageError as error:
        assert "Add parentheses" in str(error)
    except InvalidOutputError as error:
        assert "not a real number" in str(error)
    else:
        assert math.isclose(actual, eval(formula, {"nu": 0.3, "w2": 0.5}), rel_tol=1e-12)


@pytest.mark.parametrize(
    "command", [f"{sys.executable} -c 'print(1-{{{{ x }}}})'", "awk 'BEGIN {a = 1; print a-{{ x }} }'"]
)
def test_subtraction_of_a_negative_placeholder_is_evaluated_correctly(tmp_path, command):
    config = make_config(tmp_path, {"x": INPUTS["x"]}, command=command)
    with closing(make_solver(config, tmp_path / "work")) as solver:
        assert solver.run(Task(1, {"x": -1.5})).values == {"y": 2.5}


@pytest.mark.parametrize("name", ["my dir $(touch x)", 'it\'s "a" `touch x`; \\ $HOME #*'])
@pytest.mark.parametrize(
    "command",
    [
        "cat @/k.txt",
        'cat "@/k.txt"',
        "cat '@/k.txt'",
        "test -d \"@\" && test -d '@' && cat @/k.txt",
        'echo "$(cat "@/k.txt")"',
        'echo "$(cat @/k.txt)"',
        'echo `cat "@/k.txt"`',
        "# the user's file\ncat @/k.txt",
        ': \\" "\'" $((1<<2)); cat @/k.txt',
        "sh -c 'cat @/k.txt'",
        "bash -ec 'cat \"@/k.txt\"'",
        'sh -c "cat @/k.txt"',
        'sh -c "test -d @ && cat \\"@/k.txt\\""',
        'eval "cat @/k.txt"',
        'cat > path <<END\n@/k.txt\nEND\ncat "$(cat path)"',
        "cat > path <<'END'\n@/k.txt\nEND\ncat \"$(cat path)\"",
        ": <<END\nit's\nEND\ncat @/k.txt",
    ],
)
def test_config_folder_is_literal_in_any_shell_context(tmp_path, name, command):
    (tmp_path / name).mkdir()
    (tmp_path / name / "k.txt").write_text("4\n")
    script = render_template(command.replace("@", "{{ config_folder }}"), file="", directory=tmp_path / name)
    for shell in ("sh", "bash"):
        assert subprocess.check_output([shell, "-ec", script], cwd=tmp_path) == b"4\n"
    assert not list(tmp_path.rglob("x"))


@pytest.mark.parametrize(
    ("file", "header", "expected"),
    [("run.sh", "", "'/my dir'"), ("run", "#!/usr/bin/env bash\n", "'/my dir'"), ("deck", "", "/my dir")],
)
def test_config_folder_is_quoted_only_in_shell_scripts(file, header, expected):
    assert (
        render_template(header + "{{ config_folder }}", file, directory=Path("/my dir")) == header + expected
    )
