"""The derived quantities, specifications and events of a config, as checked expressions."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from alwpr_cli.config.distributions import get_column_names
from alwpr_cli.config.expressions import (
    COMPARISONS,
    MAX_LENGTH,
    Call,
    ExpressionError,
    Name,
    Node,
    Number,
    iterate_nodes,
    parse_expression,
)
from alwpr_cli.config.scope import Expression, Scope, ValueType, locate_errors
from alwpr_cli.config.section import ConfigValueError
from alwpr_cli.io.numerals import parse_number

if TYPE_CHECKING:
    from alwpr_cli.config import Config

# A name without these comparison signs, its optional index, a comparison and a threshold.
_THRESHOLD_PATTERN = re.compile(r"(([^<>=]+?)(?:\[ *(\d{1,9}) *\])?) *([<>]=?)([^<>=]+)")
# These mark a text as a malformed expression, which would otherwise pass for an output's irregular name.
_MALFORMED_PATTERN = re.compile(r"""['"`]|\b(?:and|or|not)\b|[-+*/,]$|\([^)]*$|^[^(]*\)""")


@dataclass(frozen=True)
class Event:
    """It occurs where `condition` holds; for a vector, in any entry."""

    text: str
    condition: Expression

    @property
    def root(self) -> Node:
        """The tree of a single condition."""
        return self.condition.root if self.condition.type.shape == () else Call("any", (self.condition.root,))


@dataclass(frozen=True)
class Problem:
    scope: Scope  # its `definitions` are the derived quantities
    violations: dict[str, Event]  # by the name of the specification that is not met
    events: list[Event]  # of `sampling.exceed`

    @property
    def rejection(self) -> Event:
        """The event that any specification is violated, whose probability is 1 minus the yield."""
        root = Call("or", tuple(event.root for event in self.violations.values()))
        return Event("out of specification", Expression(root, ValueType("condition")))


def compile_problem(config: Config, shapes: Mapping[str, tuple[int, ...]] | None = None) -> Problem:
    """Check the expressions of `config`, and raise ConfigValueError with the key path of an error.

    Args:
        config: The config.
        shapes: The shape of each output in the study's layout, or None before any run.
    """
    scope = _create_scope(config, shapes)
    with _prefix_errors("derived"):
        scope.define_quantities(config.derived or {})
    violations, events = {}, []
    for name, text in (config.specs or {}).items():
        with _prefix_errors("specs", name):
            condition = compile_event(text, scope).condition
        with locate_errors(text, "specs", name):
            violations[name] = Event(text, Expression(Call("not", (condition.root,)), condition.type))
    for index, text in enumerate(texts := config.sampling.events):
        with _prefix_errors("sampling", "exceed", *([index] if len(texts) > 1 else [])):
            events.append(compile_event(text, scope, allows_unknown_name=True))
    return Problem(scope, violations, events)


def bind_problem(config: Config, shapes: Mapping[str, tuple[int, ...]]) -> Problem:
    """Like `compile_problem` for a config that was loaded, but raise UsageError with its file and line."""
    try:
        return compile_problem(config, shapes)
    except ConfigValueError as error:
        raise config.make_error(str(error), *error.key_path) from None


def compile_event(text: str, scope: Scope, *, allows_unknown_name: bool = False) -> Event:
    """Parse and check the condition `text`, or raise ConfigValueError.

    With `allows_unknown_name`, the `v(out)` of `v(out)>1` may be an output that `scope` does not know yet.
    """
    with locate_errors(text):
        root: Node | None = None
        if parts := split_threshold_event(text):
            entry_name, name, index, comparison, threshold = parts
            is_unknown = allows_unknown_name and not (scope.is_complete or _MALFORMED_PATTERN.search(name))
            if entry_name in scope.variables or name in scope.variables or is_unknown:
                is_entry = index is not None and entry_name not in scope.variables
                operand = Call("[]", (Name(name), Number(float(index)))) if is_entry else Name(entry_name)
                root = Call(comparison, (operand, Number(parse_number(threshold))))
        condition = scope.resolve_node(root or parse_expression(text, scope.names))
        if condition.type.kind != "condition":
            raise ExpressionError("this is no comparison. Write an event as in 'y>3.5', in quotes.", 0)
    return Event(text.strip(), condition)


def list_thresholds(event: Event, scope: Scope) -> list[tuple[str, float]]:
    """Return the name and the number of each comparison of a variable or a derived quantity in `event`.

    An entry is named as in `u[12]`. A limit on the maximum or the minimum of a vector is one on the vector.
    """
    names, thresholds = {expression.root: name for name, expression in scope.definitions.items()}, []

    def name_operand(node: Node) -> str | None:
        match node:
            case _ if node in names:
                return names[node]
            case Name(name):
                return name
            case Call("[]", (vector, Number(index))) if vector_name := name_operand(vector):
                return f"{vector_name}[{int(index)}]"
            case Call("max" | "min", (vector,)):
                return name_operand(vector)
        return None

    for node in iterate_nodes(event.root):
        match node:
            case Call(function, (operand, Number(value)) | (Number(value), operand)) if (
                function in COMPARISONS
            ):
                if name := name_operand(operand):
                    thresholds.append((name, value))
    return thresholds


def split_threshold_event(text: str) -> tuple[str, ...] | None:
    """Split `u[12] > 3` into "u[12]", "u", "12", ">" and "3"; or return None if `text` has another form."""
    if len(text) > MAX_LENGTH or not (match := _THRESHOLD_PATTERN.fullmatch(text.strip())):
        return None
    try:
        parse_number(match[5])
    except ValueError:
        return None
    return tuple(part and part.strip() for part in match.groups())


def _create_scope(config: Config, shapes: Mapping[str, tuple[int, ...]] | None) -> Scope:
    """An output hides an input of the same name."""
    variables = {name: ValueType(shape=shape) for name, shape in config.input_shapes.items()}
    for name in (name for name, entry in config.inputs.items() if entry.field):
        variables.pop(name, None)  # A row holds only its coefficients.
    for name, entry in config.inputs.items():
        for column in (name, *get_column_names(name, entry)) if entry.categories else ():
            variables[column] = replace(variables[column], kind="string", choices=tuple(entry.categories))
    for name, shape in (dict.fromkeys(config.output_sections) if shapes is None else shapes).items():
        variables[name] = ValueType(shape=shape, axis=config.axis_names.get(name))
    for name, axis in config.axis_names.items():
        if name in variables:
            variables[axis] = variables[name]
    return Scope(variables, is_complete=shapes is not None or bool(config.outputs))


@contextmanager
def _prefix_errors(*key_path: str | int) -> Iterator[None]:
    try:
        yield
    except ConfigValueError as error:
        raise ConfigValueError(str(error), *key_path, *error.key_path) from None
