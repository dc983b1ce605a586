"""The `optimize` section, and its objective and constraints as checked expressions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, model_validator

from alwpr_cli.config.distributions import Design, get_column_names
from alwpr_cli.config.expressions import (
    Call,
    ExpressionError,
    Name,
    Node,
    Number,
    iterate_nodes,
    list_names,
    parse_expression,
)
from alwpr_cli.config.problem import Problem, compile_problem
from alwpr_cli.config.scope import Scope, ValueType, locate_errors
from alwpr_cli.config.section import ConfigValueError, Section, StringList

if TYPE_CHECKING:
    from alwpr_cli.config import Config

# The search for the optimum is checked down to 1e-6, and follows a limit state out to about this probability.
MIN_PROBABILITY = 1e-9
# Each statistic has its own sample, so the time of the search grows with their number.
MAX_MEASURE_COUNT = 100

_ARGUMENT_COUNTS = {"mean": 1, "std": 1, "quantile": 2, "P": 1}
_SIGNS = {"<": 1, "<=": 1, ">": -1, ">=": -1}


class Optimize(Section):
    """The search for the best values of the design inputs."""

    minimize: str | None = None
    """The objective, from mean(y), std(y), quantile(y, 0.95), P(event), yield and design inputs."""
    maximize: str | None = None
    subject_to: StringList = Field(default_factory=list)
    """Inequalities between such expressions, as in 'P(stress > 250) < 1e-3'."""

    @model_validator(mode="after")
    def _validate_objective(self) -> Self:
        if (self.minimize is None) == (self.maximize is None):
            raise ConfigValueError("give either 'minimize' or 'maximize', as in 'minimize: mean(mass)'.")
        return self


@dataclass(frozen=True)
class Measure:
    """A statistic of the expression `root` over the random inputs."""

    kind: Literal["mean", "std", "quantile", "probability"]
    root: Node
    level: float = 0.5  # of a quantile

    @property
    def is_tail(self) -> bool:
        """Whether a small region of the random inputs can determine it."""
        return self.kind in ("quantile", "probability")


@dataclass(frozen=True)
class Criterion:
    """The objective `sign` * `quantity`, to minimise; or `sign` * (`quantity` - `limit`) <= 0."""

    text: str
    quantity: Node  # each name is an index of `Optimization.measures`
    sign: int
    limit: Node | None = None  # has no names
    is_probability: bool = False  # of `quantity`


@dataclass(frozen=True)
class Optimization:
    measures: list[Measure]
    objective: Criterion
    constraints: list[Criterion]

    def get_quantity_name(self, index: int) -> str:
        """Return the name whose unit the objective (`index` 0) or a constraint has; "" if there is none."""
        quantity = [self.objective, *self.constraints][index].quantity
        root = self.measures[int(quantity.name)].root if isinstance(quantity, Name) else None
        return root.name if isinstance(root, Name) else ""


def validate_optimization(config: Config) -> None:
    """Check `config.optimize` before any run. Raise ConfigValueError with the key path of an error."""
    if config.optimize is None:
        return
    if not any(isinstance(entry, Design) and entry.fixed_value is None for entry in config.inputs.values()):
        example = "wall: {design: {low: 1, high: 5}}"
        raise ConfigValueError(f"there is no design input to choose. Add one, as in '{example}'.", "optimize")
    if config.calibrate:
        raise ConfigValueError(
            "the runs serve either 'calibrate' or this. Use a config for each.", "optimize"
        )
    if config.sampling.exceed:
        message = (
            "the runs serve either 'optimize' or this. Remove it, or make it a constraint: P(event) < 1e-3."
        )
        raise ConfigValueError(message, "sampling", "exceed")
    _compile_optimization(config, compile_problem(config))


def bind_optimization(config: Config, shapes: Mapping[str, tuple[int, ...]]) -> Optimization:
    """Compile `config.optimize` for outputs of these `shapes`, or raise UsageError with the file and line."""
    try:
        return _compile_optimization(config, compile_problem(config, shapes))
    except ConfigValueError as error:
        raise config.make_error(str(error), *error.key_path) from None


def list_random_inputs(config: Config) -> list[str]:
    """Return the names of the inputs that are neither design inputs nor fixed."""
    return [
        n for n, entry in config.inputs.items() if not isinstance(entry, Design) and entry.fixed_value is None
    ]


def list_expression_names(config: Config) -> set[str]:
    """Return the variables that any expression of `config` uses. An entry counts as its vector."""
    problem = compile_problem(config)
    roots = [expression.root for expression in problem.scope.definitions.values()]
    roots += [event.root for event in (*problem.violations.values(), *problem.events)]
    if config.optimize:
        roots += [measure.root for measure in _compile_optimization(config, problem).measures]
    return {name.partition("[")[0] for name in list_names(*roots)}


def _compile_optimization(config: Config, problem: Problem) -> Optimization:
    section = config.optimize
    assert section is not None
    compiler, constraints = _Compiler(config, problem), list[Criterion]()
    key, sign = ("minimize", 1) if section.maximize is None else ("maximize", -1)
    with locate_errors(text := getattr(section, key), "optimize", key):
        objective = compiler.compile_objective(text, sign)
    for index, text in enumerate(section.subject_to):
        with locate_errors(text, "optimize", "subject_to", index):
            constraints += compiler.compile_constraints(text)
    return Optimization(compiler.measures, objective, list({c.text: c for c in constraints}.values()))


class _Compiler:
    """Splits expressions into `measures` and the arithmetic that combines them."""

    def __init__(self, config: Config, problem: Problem) -> None:
        self.measures: list[Measure] = []
        self._problem, self._scope = problem, problem.scope
        certain = {name: config.inputs[name] for name in config.inputs.keys() - list_random_inputs(config)}
        self._certain_names = {
            c for name, entry in certain.items() for c in (name, *get_column_names(name, entry))
        }
        self._has_random_inputs = len(certain) < len(config.inputs)

    def compile_objective(self, text: str, sign: int) -> Criterion:
        root = parse_expression(text, self._scope.names)
        if not list_names(quantity := self._compile_quantity(root)):
            raise ExpressionError("the objective is a constant. Write it as in mean(mass).", root.position)
        is_probability = isinstance(quantity, Name) and self._has_only_probabilities(quantity)
        return Criterion(text.strip(), quantity, sign, None, is_probability)

    def compile_constraints(self, text: str) -> Iterator[Criterion]:
        """Yield a constraint for each inequality in `text`, which may be a chain such as `1 < x < 2`."""
        inequalities = [*_split_inequalities(parse_expression(text, self._scope.names))]
        for number, node in enumerate(inequalities, 1):
            (quantity, limit), sign = map(self._compile_quantity, node.arguments), _SIGNS[node.function]
            if not list_names(quantity):
                quantity, limit, sign = limit, quantity, -sign
            if not list_names(quantity):
                raise ExpressionError("both sides are constants. Remove the constraint.", node.position)
            if list_names(limit):
                quantity, limit = Call("-", (quantity, limit)), Number(0.0)
            if (is_probability := self._has_only_probabilities(quantity)) and isinstance(limit, Number):
                _validate_probability(limit, "the limit of a probability")
            label = text.strip() + f" (part {number})" * (len(inequalities) > 1)
            yield Criterion(label, quantity, sign, limit, is_probability)

    def _has_only_probabilities(self, quantity: Node) -> bool:
        """Return whether `quantity` is a probability, or a sum of them."""
        if isinstance(quantity, Call):
            return quantity.function == "+" and all(map(self._has_only_probabilities, quantity.arguments))
        return isinstance(quantity, Name) and self.measures[int(quantity.name)].kind == "probability"

    def _compile_quantity(self, node: Node) -> Node:
        quantity = self._replace_measures(node)
        scope = Scope({name: ValueType() for name in list_names(quantity)})
        if (expression := scope.resolve_node(quantity)).type.kind != "number":
            raise ExpressionError("expected a number, not a comparison. Write P(y > 1).", node.position)
        return expression.root

    def _replace_measures(self, node: Node) -> Node:
        if self._is_statistic(node):
            measure = self._compile_statistic(node)
        elif isinstance(node, Call) and any(map(self._is_statistic, iterate_nodes(node))):
            return replace(node, arguments=tuple(map(self._replace_measures, node.arguments)))
        elif not (names := list_names(root := self._resolve_number(node))):
            return root
        else:
            uncertain = [name for name in names if name.partition("[")[0] not in self._certain_names]
            if uncertain and self._has_random_inputs:
                name = uncertain[0]
                examples = f"mean({name}), quantile({name}, 0.95) or P({name} > 1)"
                message = f"'{name}' is not a design input. Put it inside a statistic, as in {examples}."
                raise ExpressionError(message, node.position)
            measure = Measure("mean", root)
        if measure not in self.measures:
            self.measures.append(measure)
        if len(self.measures) > MAX_MEASURE_COUNT:
            raise ExpressionError(f"the limit is {MAX_MEASURE_COUNT} statistics. Use fewer.", node.position)
        return Name(str(self.measures.index(measure)), position=node.position)

    def _is_statistic(self, node: Node) -> bool:
        if node == Name("yield"):
            return (
                bool(self._problem.violations) or self._has_random_inputs or "yield" not in self._scope.names
            )
        return isinstance(node, Call) and node.function in _ARGUMENT_COUNTS

    def _compile_statistic(self, node: Node) -> Measure:
        if not isinstance(node, Call):
            if not self._problem.violations:
                remedy = "Add 'specs'; or, for an output of that name, write mean(yield)."
                raise ExpressionError(f"the yield needs specifications. {remedy}", node.position)
            return Measure("probability", Call("not", (self._problem.rejection.root,)))
        if len(node.arguments) != (expected := _ARGUMENT_COUNTS[node.function]):
            message = f"{node.function}() takes {expected} argument{'s' * (expected > 1)}"
            raise ExpressionError(f"{message}, not {len(node.arguments)}.", node.position)
        argument = node.arguments[0]
        if node.function == "P":
            if (event := self._scope.resolve_node(argument)).type.kind != "condition":
                raise ExpressionError("P() needs a comparison, as in P(y > 1).", argument.position)
            return Measure("probability", Call("any", (event.root,)) if event.type.shape else event.root)
        if node.function == "quantile":
            level = _validate_probability(node.arguments[1], "the level of a quantile")
            return Measure("quantile", self._resolve_number(argument), level)
        return Measure("mean" if node.function == "mean" else "std", self._resolve_number(argument))

    def _resolve_number(self, node: Node) -> Node:
        expression = self._scope.resolve_node(node)
        if expression.type.kind != "number":
            message = f"expected a number, not a {expression.type.kind}. For an event, write P(y > 1)."
            raise ExpressionError(message, node.position)
        if expression.type.shape:
            message = "this is a vector. Reduce it to one number first, as in mean(max(v))."
            raise ExpressionError(message, node.position)
        return expression.root


def _split_inequalities(node: Node) -> Iterator[Call]:
    match node:
        case Call("and", arguments):
            for argument in arguments:
                yield from _split_inequalities(argument)
        case Call(function) if function in _SIGNS:
            yield node
        case _:
            raise ExpressionError("a constraint is an inequality, as in P(y > 1) < 1e-3.", node.position)


def _validate_probability(node: Node, description: str) -> float:
    if not (isinstance(node, Number) and MIN_PROBABILITY <= node.value <= 1 - MIN_PROBABILITY):
        message = f"{description} is a number from {MIN_PROBABILITY:g} to 1 - {MIN_PROBABILITY:g}"
        raise ExpressionError(f"{message}. Write 5% as 0.05.", node.position)
    return node.value
