"""The meaning of expressions: which names and functions exist, and the types that they take."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from typing import Literal

from alwpr_cli.config.expressions import (
    COMPARISONS,
    Call,
    ExpressionError,
    Name,
    Node,
    Number,
    String,
    list_names,
    parse_expression,
)
from alwpr_cli.config.section import ConfigValueError
from alwpr_cli.errors import suggest_name

UNARY_FUNCTIONS = (
    *("abs", "sign", "floor", "ceil", "sqrt", "exp", "log", "log2", "log10", "degrees", "radians"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
CROSSINGS = ("first_crossing", "last_crossing")
WAVEFORM_FUNCTIONS = {"integral": 1, "at": 2, **dict.fromkeys(CROSSINGS, 2)}
# With one argument, these reduce a vector to a single value.
REDUCTIONS = ("max", "min", "mean", "sum", "any", "all")
# The number of arguments of each function. `max` and `min` also take more.
ARGUMENT_COUNTS = {
    **dict.fromkeys((*REDUCTIONS, *UNARY_FUNCTIONS), 1),
    **WAVEFORM_FUNCTIONS,
    **{"atan2": 2, "hypot": 2, "pow": 2, "where": 3},
}
LOGICAL_FUNCTIONS = ("and", "or", "not", "any", "all")
CONSTANTS = {"pi": math.pi}


@dataclass(frozen=True)
class ValueType:
    kind: Literal["number", "condition", "string"] = "number"
    shape: tuple[int, ...] | None = ()  # None until a run has shown it
    axis: str | None = None  # the name of a waveform's times
    choices: tuple[str, ...] = ()  # the values of a string, which is evaluated as an index into them


@dataclass(frozen=True)
class Expression:
    """A checked tree whose names are variables, or their entries such as `u[12]`.

    Derived quantities are replaced by their trees, and strings by numbers. A function of a waveform has the
    name of the axis as an additional last argument.
    """

    root: Node
    type: ValueType


@dataclass
class Scope:
    """The `variables` that the evaluator is given, and the derived quantities."""

    variables: dict[str, ValueType]
    is_complete: bool = True  # False if any other name may turn out to be an output
    definitions: dict[str, Expression] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [*self.variables, *self.definitions]

    def compile_expression(self, text: str) -> Expression:
        """Parse and check `text`. Raise ConfigValueError with the position of an error."""
        with locate_errors(text):
            return self.resolve_node(parse_expression(text, self.names))

    def define_quantities(self, texts: Mapping[str, str]) -> None:
        """Add derived quantities, which may use each other in any order. An error has the name as its key."""
        roots, names = {}, [*self.names, *texts]
        for name, text in texts.items():
            if name in self.variables:
                raise ConfigValueError(f"'{name}' is already an input or an output. Rename it.", name)
            if not name.isidentifier() or name in ("and", "or", "not"):
                raise ConfigValueError("use letters, digits and _ in a name, and no digit first.", name)
            with locate_errors(text, name):
                roots[name] = parse_expression(text, names)
        dependencies = {name: [n for n in list_names(root) if n in roots] for name, root in roots.items()}
        try:
            order = list(TopologicalSorter(dependencies).static_order())
        except CycleError as error:
            cycle = error.args[1][::-1]
            message = f"it is defined by itself ({' uses '.join(cycle)}). Change a name or a definition."
            raise ConfigValueError(message, cycle[0]) from None
        for name in order:
            with locate_errors(texts[name], name):
                self.definitions[name] = expression = self.resolve_node(roots[name])
                _require_number(expression, roots[name])
        self.definitions = {name: self.definitions[name] for name in texts}

    def resolve_node(self, node: Node) -> Expression:
        """Check a tree of `parse_expression`. Raise ExpressionError at the first error."""
        match node:
            case Name():
                return self._resolve_name(node)
            case String(value):
                return Expression(node, ValueType("string", choices=(value,)))
            case Call("[]", (operand, index)):
                return self._resolve_entry(operand, index)
            case Call(function, arguments):
                _validate_signature(node)
                operands = [*map(self.resolve_node, arguments)]
                if function in ("==", "!=") and any(operand.type.kind == "string" for operand in operands):
                    operands = _encode_strings(node, operands)
                return self._resolve_call(node, operands)
        return Expression(node, ValueType())

    def _resolve_name(self, node: Name) -> Expression:
        if node.name in self.definitions:
            return self.definitions[node.name]
        if node.name in self.variables:
            return Expression(node, self.variables[node.name])
        if node.name in CONSTANTS:
            return Expression(Number(CONSTANTS[node.name]), ValueType())
        if not self.is_complete:
            return Expression(node, ValueType(shape=None))
        message = f"there is no output '{node.name}', nor such an input or derived quantity."
        raise ExpressionError(f"{message} {suggest_name(node.name, self.names)}", node.position)

    def _resolve_entry(self, node: Node, index_node: Node) -> Expression:
        operand, name = self.resolve_node(node), node.name if isinstance(node, Name) else "(...)"
        if not (isinstance(index_node, Number) and index_node.value.is_integer()):
            raise ExpressionError(f"an index is a whole number, as in {name}[0].", index_node.position)
        index, shape = int(index_node.value), operand.type.shape
        if shape == ():
            raise ExpressionError(f"'{name}' is a single number. Remove [{index}].", index_node.position)
        if shape and not -shape[0] <= index < shape[0]:
            message = f"there is no '{name}[{index}]'. Its entries are {name}[0] to {name}[{shape[0] - 1}]."
            raise ExpressionError(message, index_node.position)
        entry_type = replace(operand.type, shape=(), axis=None)
        # The last value of a waveform is at the end of each run, which may lie past the common grid.
        if shape and isinstance(operand.root, Name) and not (operand.type.axis and index == -1):
            return Expression(Name(f"{operand.root.name}[{index % shape[0]}]"), entry_type)
        return Expression(Call("[]", (operand.root, index_node), position=node.position), entry_type)

    def _resolve_call(self, node: Call, operands: Sequence[Expression]) -> Expression:
        function, roots = node.function, tuple(operand.root for operand in operands)
        for index, (operand, argument) in enumerate(zip(operands, node.arguments, strict=True)):
            _require_number(operand, argument)
            takes_condition = function in LOGICAL_FUNCTIONS or (function, index) == ("where", 0)
            if takes_condition and operand.type.kind != "condition":
                raise ExpressionError(
                    f"'{function}' needs a comparison here, as in y>3.5.", argument.position
                )
        result_type = _broadcast_types(node, [operand.type for operand in operands])
        if function in WAVEFORM_FUNCTIONS and not operands[0].type.axis:
            message = f"{function}() needs a waveform first. Give the output 'over', as in v: {{over: t}}."
            raise ExpressionError(message, node.position)
        if function == "at" and operands[1].type.shape:
            raise ExpressionError(
                "at() needs a single time, and this is a vector.", node.arguments[1].position
            )
        if result_type.axis and (function in WAVEFORM_FUNCTIONS or function == "mean"):
            roots += (Name(result_type.axis),)
        if function in WAVEFORM_FUNCTIONS or (function in REDUCTIONS and len(operands) == 1):
            result_type = ValueType()
        if function in (*COMPARISONS, *LOGICAL_FUNCTIONS):
            result_type = replace(result_type, kind="condition")
        return Expression(replace(node, arguments=roots), result_type)


@contextmanager
def locate_errors(text: str, *key_path: str | int) -> Iterator[None]:
    """Turn an ExpressionError in the expression `text` into a ConfigValueError at `key_path`."""
    try:
        yield
    except ExpressionError as error:
        raise ConfigValueError(error.format_message(text), *key_path) from None


def _validate_signature(node: Call) -> None:
    function, actual = node.function, len(node.arguments)
    if function in ("and", "or", "not", "max", "min") or re.fullmatch(r"[-+*/%<>=!]+", function):
        return
    if function not in ARGUMENT_COUNTS:
        message = f"there is no function '{function}'. {suggest_name(function, ARGUMENT_COUNTS)}"
        raise ExpressionError(message, node.position)
    if actual != (expected := ARGUMENT_COUNTS[function]):
        message = f"{function}() takes {expected} argument{'s' * (expected > 1)}, not {actual}."
        raise ExpressionError(message, node.position)


def _require_number(expression: Expression, node: Node) -> None:
    if expression.type.kind == "string":
        message = "a string can only be compared with a choice of strings, by == or !=, as in metal == 'tin'."
        raise ExpressionError(message, node.position)


def _encode_strings(node: Call, operands: Sequence[Expression]) -> list[Expression]:
    """Return the two `operands` of a comparison of strings as numbers: indices into the input's choices."""
    choices = next((operand.type.choices for operand in operands if isinstance(operand.root, Name)), ())
    if not choices:
        return list(operands)
    encoded = []
    for operand, argument in zip(operands, node.arguments, strict=True):
        root = operand.root
        if isinstance(root, String) and root.value in choices:
            root = Number(choices.index(root.value))
        elif isinstance(root, String):
            message = f"'{root.value}' is not a value of that input. {suggest_name(root.value, choices)}"
            raise ExpressionError(message, argument.position)
        elif operand.type.choices != choices:
            raise ExpressionError(f"write a value in quotes here, as in '{choices[0]}'.", argument.position)
        encoded.append(Expression(root, ValueType(shape=operand.type.shape)))
    return encoded


def _broadcast_types(node: Call, types: Sequence[ValueType]) -> ValueType:
    """Return the type of an operation that acts entry by entry. A single number goes with every entry."""
    shapes = sorted({value_type.shape for value_type in types if value_type.shape})
    axes = sorted({value_type.axis for value_type in types if value_type.axis})
    if len(axes) > 1 or len(shapes) > 1:
        operands = (
            f"waveforms over '{axes[0]}' and '{axes[1]}'"
            if len(axes) > 1
            else f"vectors of {shapes[0][0]} and {shapes[1][0]} entries"
        )
        remedy = "Reduce one to a single value first, as with max(), at() or any()."
        raise ExpressionError(f"'{node.function}' combines {operands}. {remedy}", node.position)
    is_unknown = any(value_type.shape is None for value_type in types)
    return ValueType(shape=shapes[0] if shapes else None if is_unknown else (), axis=next(iter(axes), None))
