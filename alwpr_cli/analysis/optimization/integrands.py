"""The function of the inputs that each measure summarises: an expression, or the limit state of an event.

A limit state is positive where its event occurs. Each of its comparisons is divided by a bandwidth at the
design, so comparisons in different units combine. Shapes: k designs, n samples, K columns.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from alwpr_cli.config.expressions import Call, Name, Node, Number, list_names
from alwpr_cli.config.optimization import Measure
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.outputs.expressions import evaluate_expression

# The indicator of a comparison is smoothed over this many standard deviations of its margin,
BANDWIDTH_PER_STD = 0.15
# and this fraction of the margin's distance from 0, since a skewed margin is steeper in its tail.
BANDWIDTH_PER_DISTANCE = 0.05
# This many bandwidths decide a comparison. It stands for a tie too, such as of an output at its floor.
MAX_MARGIN = 1e3
# The bandwidth of a margin that is 0 for most samples.
MIN_BANDWIDTH = 1e-100

_MARGIN_FUNCTIONS = {"or": "max", "any": "max", "and": "min", "all": "min", "not": "-", "[]": "[]"}


class Integrands:
    def __init__(self, measures: Sequence[Measure]) -> None:
        self.roots: list[Node] = []  # (K,): the expressions to predict
        self._conditions: dict[str, Node] = {}  # of the columns that are margins
        self._trees = [
            self._split_event(measure.root)
            if measure.kind == "probability"
            else self._add_column(measure.root)
            for measure in measures
        ]

    def evaluate_integrand(self, index: int, values: FloatArray, plain_values: FloatArray) -> FloatArray:
        """Return the (k, n) integrand of the measure `index`, given the (k, n, K) `values` of `roots`.

        `plain_values` are those on a sample of the input distribution itself, and set the bandwidths.
        """
        variables = {name: values[:, :, int(name)] for name in list_names(self._trees[index])}
        for name in variables.keys() & self._conditions.keys():
            margins, (at_zero, if_undefined) = variables[name], _get_tie_signs(self._conditions[name])
            scaled = np.clip(
                margins / _compute_bandwidth(plain_values[:, :, int(name)]), -MAX_MARGIN, MAX_MARGIN
            )
            scaled[margins == 0] = at_zero * MAX_MARGIN
            variables[name] = np.nan_to_num(scaled, nan=if_undefined * MAX_MARGIN)
        return evaluate_expression(self._trees[index], variables)

    def _add_column(self, root: Node) -> Name:
        self.roots.append(root)
        return Name(str(len(self.roots) - 1))

    def _split_event(self, condition: Node) -> Node:
        """Return the limit state of a single `condition`, as a tree of the columns of its margins."""
        match condition:
            case Call("and" | "or", (operand,)):
                return self._split_event(operand)
            case Call("and" | "or" | "not" as function, operands):
                return Call(_MARGIN_FUNCTIONS[function], tuple(map(self._split_event, operands)))
        column = self._add_column(_convert_to_margin(condition))
        self._conditions[column.name] = condition
        return column


def _convert_to_margin(condition: Node) -> Node:
    """Return an expression that is positive where `condition` holds, and negative where it does not."""
    match condition:
        case Call(">" | ">=", operands):
            return Call("-", operands)
        case Call("<" | "<=", operands):
            return Call("-", operands[::-1])
        case Call("==" | "!="):
            return Call("-", (condition, Number(0.5)))
        case Call(function, operands):
            return Call(_MARGIN_FUNCTIONS[function], tuple(map(_convert_to_margin, operands)))
    return condition  # the index of an entry


def _get_tie_signs(condition: Node) -> tuple[int, int]:
    """Return +1 or -1 for whether `condition` holds at a margin of 0, and at NaN, by its first comparison."""
    assert isinstance(condition, Call)
    if condition.function not in _MARGIN_FUNCTIONS:
        return 1 if "=" in condition.function else -1, -1
    at_zero, if_undefined = _get_tie_signs(condition.arguments[0])
    return (-at_zero, -if_undefined) if condition.function == "not" else (at_zero, if_undefined)


def _compute_bandwidth(margins: FloatArray) -> FloatArray:
    """Return the (k, 1) bandwidths of (k, n) `margins`, from the means of the values around the quartiles."""
    ordered, count = np.sort(np.nan_to_num(margins), axis=1), margins.shape[1]
    lower, upper = (v[:, count // 8 : 3 * count // 8 + 1].mean(axis=1) for v in (ordered, ordered[:, ::-1]))
    stds, centers = (upper - lower) / (2 * ndtri(0.75)), (upper + lower) / 2
    return np.hypot(BANDWIDTH_PER_STD * stds, BANDWIDTH_PER_DISTANCE * centers)[:, None] + MIN_BANDWIDTH
