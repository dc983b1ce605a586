"""The expression language: its syntax, its checks and its values."""

import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from alwpr_cli.config import parse_config
from alwpr_cli.config.expressions import MAX_LENGTH, Call, Name, Number
from alwpr_cli.config.problem import compile_event
from alwpr_cli.config.scope import UNARY_FUNCTIONS, Scope, ValueType
from alwpr_cli.config.section import ConfigValueError
from alwpr_cli.errors import UsageError
from alwpr_cli.outputs.expressions import evaluate_expression

VARIABLES = {
    "a": np.array([[2.0], [-1.0]]),
    "lambda": np.array([[3.0], [4.0]]),
    "metal": np.array([[0.0], [1.0]]),
    "u": np.array([[1.0, 5.0, 3.0], [0.0, -2.0, 8.0]]),
    "t": np.array([[0.0, 1.0, 3.0, 4.0]]),
    "v": np.array([[0.0, 2.0, 0.0, 1.0], [3.0, 3.0, 4.0, 5.0]]),
}


def create_scope():
    waveform = ValueType(shape=(4,), axis="t")
    metal = ValueType("string", choices=("tin", "lead"))
    scalars = {"a": ValueType(), "lambda": ValueType()}
    return Scope(scalars | {"metal": metal, "u": ValueType(shape=(3,)), "t": waveform, "v": waveform})


def evaluate_text(text):
    variables = VARIABLES | {f"u[{index}]": VARIABLES["u"][:, [index]] for index in range(3)}
    return evaluate_expression(create_scope().compile_expression(text).root, variables)


def join_operands(operands, operators):
    return st.tuples(operands, st.sampled_from(operators), operands).map(" ".join)


arithmetic_texts = st.recursive(
    st.sampled_from(["1.5", "2.", "a", ".25", "3e0"]),
    lambda texts: (
        join_operands(texts, ["+", "-", "*", "/", "**", "//", "%"])
        | texts.map("-{}".format)
        | texts.map("({})".format)
    ),
    max_leaves=6,
)
comparison_texts = st.lists(
    st.tuples(st.sampled_from(["<", "<=", ">", ">=", "==", "!="]), arithmetic_texts).map(" ".join),
    min_size=1,
    max_size=3,
).map(lambda parts: " ".join(["a", *parts]))
condition_texts = st.recursive(
    comparison_texts,
    lambda texts: join_operands(texts, ["and", "or"]) | texts.map("not {}".format) | texts.map("({})".format),
    max_leaves=4,
)


@given(arithmetic_texts | condition_texts)
def test_value_equals_python_value(text):
    try:
        with np.errstate(all="raise"):
            expected = eval(text, {"a": 2.0})
    except ArithmeticError, TypeError:
        assume(False)
    assume(not isinstance(expected, complex))
    assert evaluate_text(text)[0, 0] == pytest.approx(float(expected))


@pytest.mark.parametrize("function", sorted({*UNARY_FUNCTIONS} - {"abs", "sign", "acosh"}))
def test_function_equals_math_function(function):
    assert evaluate_text(f"{function}(a / 5)")[0, 0] == pytest.approx(getattr(math, function)(0.4))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("lambda * pi", [3 * math.pi, 4 * math.pi]),
        ("max(u) + min(a, 0, lambda)", [5, 7]),
        ("mean(u) + sum(u > 2)", [5, 3]),
        ("u[-1] + (2 * u)[1]", [13, 4]),
        ("where(all(u > 0), a, 7)", [2, 7]),
        ("metal == 'lead' and a < 0", [0, 1]),
        ('"tin" != metal', [0, 1]),
        ("integral(v)", [3.5, 14.5]),
        ("integral(t)", [8]),
        ("mean(v)", [3.5 / 4, 14.5 / 4]),
        ("at(v, 1.5)", [1.5, 3.25]),
        ("at(v, a)", [1, np.nan]),
        ("at(v, 4.0001)", [1, 5]),
        ("max(where(t > 2, v, 0))", [1, 5]),
        ("first_crossing(v, 0.5)", [0.25, np.inf]),
        ("last_crossing(v, 0.5)", [3.5, np.inf]),
        ("first_crossing(v, 3)", [np.inf, 0]),
        ("last_crossing(v, 3)", [np.inf, 1]),
        ("first_crossing(-v, -lambda - 0.5)", [np.inf, 3.5]),
        ("first_crossing(v, sqrt(a))", [2**-0.5, np.nan]),
        ("sqrt(a) < 9", [1, 0]),
    ],
)
def test_value_equals_closed_form(text, expected):
    assert evaluate_text(text)[:, 0] == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("text", "position", "message"),
    [
        ("a +", 4, "expression ends"),
        ("max(u", 6, r"expected an operator or '\)'"),
        ("a ^ 2", 3, r"Write \*\* for a power"),
        ("a > 3,5", 6, "decimals with a point"),
        ("2 a", 3, "expected an operator"),
        ("1 + lamda", 5, "Did you mean 'lambda'"),
        ("a.real", 2, "found '.'"),
        ("__import__('os')", 1, "no function '__import__'"),
        ("1 + at(v)", 5, "takes 2 arguments, not 1"),
        ("integral(u)", 1, "needs a waveform"),
        ("at(v, u)", 1, "vectors of 3 and 4 entries"),
        ("u[3]", 3, r"u\[0\] to u\[2\]"),
        ("u[a]", 3, "whole number"),
        ("a[0]", 3, "single number"),
        ("a > 1 and 2", 11, "needs a comparison"),
        ("metal == 'tun'", 10, "Did you mean 'tin'"),
        ("metal == 1", 10, "in quotes"),
        ("metal > 'tin'", 1, "can only be compared"),
        ("1e999", 1, "infinite"),
        ("(" * 500 + "a" + ")" * 500, 101, "nested more than 100"),
        ("-" * 500 + "a", 101, "nested more than 100"),
        ("a" + "+a" * 500, 200, "nested more than 100"),
        ("0<(" * 30 + "a" + ")<1" * 30, 120, "more than 4000 terms"),
        ("a" * 10**6, MAX_LENGTH + 1, "the limit is"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_error_names_position_and_cause(text, position, message):
    with pytest.raises(ConfigValueError, match=f"at position {position}, .*{message}"):
        create_scope().compile_expression(text)


@given(st.text("av u[]()<>=+-*,.'`1e\n", max_size=12) | st.text(max_size=12))
def test_any_text_is_an_event_or_a_located_error(text):
    try:
        assert compile_event(text, create_scope()).condition.type.kind == "condition"
    except ConfigValueError as error:
        assert str(error).startswith("at position")


@pytest.mark.parametrize(
    "name", ["v(out)", "max stress", "a-b", "T.max", "S11[dB]", "v[1]", "12", "not", "Δp°"]
)
def test_event_accepts_irregular_output_name(name):
    scope = Scope({name: ValueType(), "a": ValueType(), "b": ValueType(), "v": ValueType(shape=(3,))})
    expected = Call("<=", (Name(name), Number(-1500.0)))
    assert compile_event(f" {name} <= \N{MINUS SIGN}1.5D3", scope).root == expected
    compound = compile_event(
        f"a > 0 or {name if name not in ('12', 'not') else f'`{name}`'} <= -1.5e3", scope
    )
    assert compound.root.arguments[1] == expected


def parse_sections(**sections):
    inputs = {"x": {"distribution": "normal", "mean": 0, "std": 1}}
    return parse_config({"inputs": inputs, "solver": {"python": "model.py:f"}, **sections})


def test_undeclared_outputs_are_checked_later():
    parse_sections(derived={"b": "2 * a", "a": "max(u) + u[7]"}, sampling={"exceed": ["v(out)>1", "b < x"]})


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"derived": {"a": "2 * b", "b": "a"}}, r"derived\.a.*a uses b uses a"),
        ({"derived": {"x": "1"}}, r"derived\.x.*already an input"),
        ({"derived": {"a": "max(w)"}, "outputs": ["v"]}, r"derived\.a.*position 5.*no output 'w'"),
        ({"derived": {"a": "at(v, 1)"}}, r"derived\.a.*'over'"),
        ({"specs": {"s": "y + 1"}}, r"specs\.s.*no comparison"),
        ({"specs": {"s": "foo(y) < 1"}}, r"specs\.s.*no function 'foo'"),
        ({"sampling": {"exceed": ["y>1", "max(y>1"]}}, r"sampling\.exceed.*position 8"),
        ({"derived": {f"a{i + 1}": f"a{i} + a{i}" for i in range(40)}}, "more than 4000 terms"),
    ],
)
def test_config_error_names_key_before_any_run(sections, message):
    with pytest.raises(UsageError, match=message):
        parse_sections(**sections)
