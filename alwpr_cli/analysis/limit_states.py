"""The limit state of a condition: a continuous function of the inputs that is positive where it holds.

A comparison gives the difference of its sides, divided by the spread of that difference. `and` takes the
minimum, and `or` the maximum. The limit state only guides searches and runs; probabilities count the
condition itself. So its bounds come from first-order error propagation, which is far cheaper than paths.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from alwpr_cli.analysis.error_propagation import (
    LATE_TIME,
    LATENT_SUFFIX,
    ErrorPropagation,
    UncertainValue,
    add_in_quadrature,
    propagate_error,
)
from alwpr_cli.analysis.expression_model import ExpressionModel
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.config.expressions import Call, Name, Node, Number, list_names, replace_nodes
from alwpr_cli.config.scope import LOGICAL_FUNCTIONS
from alwpr_cli.core.arrays import FloatArray, iterate_chunks
from alwpr_cli.numerics.arithmetic import Z_95
from alwpr_cli.outputs.expressions import apply_function

# The spreads are measured on this many points, since only their order of magnitude matters.
SPREAD_POINT_COUNT = 256
# An entry's spread is at least this fraction of the largest, so that rounding error is not magnified.
MIN_RELATIVE_SPREAD = 1e-6
# The limit state of a comparison that has no distance, such as of two strings. It exceeds any other.
CERTAIN_MARGIN = 1e200

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


class LimitStateModel:
    """The limit state of the tree `root` of one condition, under the inputs of `outputs`."""

    def __init__(self, outputs: SelectedOutputs, root: Node) -> None:
        self.model = ExpressionModel(outputs, [root])
        self._propagation = ErrorPropagation(self.model)
        self._root = replace_nodes(self.model.roots[0], self._rewrite_at_bounds)
        self.is_constant = not list_names(self._root)  # as is `y < 0` for an output with a floor at 0
        # The first evaluation of a comparison sets its spread.
        self._spreads: dict[Node, FloatArray] = {}
        self._evaluate_chunk(outputs.transform_scores(outputs.sample_scores(SPREAD_POINT_COUNT)), False)

    def evaluate_bounds(self, points: FloatArray, *, include_extrapolation: bool = True) -> FloatArray:
        """Return the (n, 3) limit state and its lower and upper 95% bound, at `points` of the model."""
        chunks = iterate_chunks(len(points), 32 * max(self.model.size, points.shape[1]))
        return np.vstack([self._evaluate_chunk(points[chunk], include_extrapolation) for chunk in chunks])

    def _rewrite_at_bounds(self, node: Node) -> Node | None:
        """Rewrite a comparison of a bounded output with a number as one of its latent value."""
        if not (threshold := match_threshold(node)) or threshold.name not in self._propagation.bounds:
            return None
        name, comparison, value = threshold
        bounds, latent = self._propagation.bounds[name], Name(name + LATENT_SUFFIX)
        lower, upper = float(bounds.lower.max()), float(bounds.upper.min())
        at_lower, at_upper = apply_function(comparison, np.array([lower, upper]), np.array(value)).tolist()
        is_equality, is_binary = comparison in ("==", "!="), bounds.is_binary.any()
        if at_lower == at_upper:
            is_constant = is_binary or not is_equality
            return Call("==", (Number(1.0), Number(at_lower))) if is_constant else None
        if is_binary:
            comparison, value = ">" if at_upper else "<=", (lower + upper) / 2
        elif is_equality:
            comparison = ">" if at_upper else "<"
        return Call(comparison, (latent, Number(value)))

    @np.errstate(all="ignore")
    def _evaluate_chunk(self, points: FloatArray, include_extrapolation: bool) -> FloatArray:
        variables = self._propagation.predict_variables(points, include_extrapolation)
        bounds = self._evaluate_condition(self._root, variables)
        return np.broadcast_to(bounds[:, :, 0].T, (len(points), 3))

    def _evaluate_condition(self, node: Node, variables: dict[str, UncertainValue]) -> FloatArray:
        """Return the (3, n, k) limit state of the condition `node`, and its bounds."""
        assert isinstance(node, Call)
        if node.function not in (*LOGICAL_FUNCTIONS, "[]"):
            return self._evaluate_comparison(node, *(propagate_error(n, variables) for n in node.arguments))
        first = self._evaluate_condition(node.arguments[0], variables)
        match node:
            case Call("not"):
                return -first[[0, 2, 1]]
            case Call("[]", (_, Number(index))):
                return first[:, :, [int(index)]]
        combine = np.minimum if node.function in ("and", "all") else np.maximum
        for operand in node.arguments[1:]:
            first = combine(first, self._evaluate_condition(operand, variables))
        return first if node.arguments[1:] else combine.reduce(first, axis=2, keepdims=True)

    def _evaluate_comparison(self, node: Call, left: UncertainValue, right: UncertainValue) -> FloatArray:
        margin = left.value - right.value if node.function[0] == ">" else right.value - left.value
        std = add_in_quadrature([side.std for side in (left, right) if side.std is not None])
        if node not in self._spreads:
            spread = np.ma.masked_where(~(np.abs(margin) < LATE_TIME / 2), margin).std(axis=0).filled(0)
            self._spreads[node] = np.maximum(spread, MIN_RELATIVE_SPREAD * spread.max() or 1)
        margin, half_width = (
            margin / self._spreads[node],
            Z_95 / self._spreads[node] * (0 if std is None else std),
        )
        bounds = np.array(np.broadcast_arrays(margin, margin - half_width, margin + half_width))
        is_certain = (
            ~np.isfinite(bounds[2]) | (bounds[1] == 0) & (bounds[2] == 0) | (node.function in ("==", "!="))
        )
        if is_certain.any():
            truth = apply_function(node.function, left.value, right.value)
            return np.where(is_certain, CERTAIN_MARGIN * (2 * truth - 1), bounds)
        return bounds


class Threshold(NamedTuple):
    name: str
    comparison: str
    value: float


def match_threshold(node: Node) -> Threshold | None:
    """Return the parts of `node` if it compares a name with a number, in either order."""
    match node:
        case Call(comparison, (Name(name), Number(value))) if comparison in _MIRRORED:
            return Threshold(name, comparison, value)
        case Call(comparison, (Number(value), Name(name))) if comparison in _MIRRORED:
            return Threshold(name, _MIRRORED[comparison], value)
    return None


def split_condition(root: Node, operator: str) -> Iterator[Node]:
    """Yield the single conditions that `operator`, "and" or "or", joins into `root`, by De Morgan's laws."""
    dual, reduction = ("or", "all") if operator == "and" else ("and", "any")
    match root:
        case Call(function, operands) if function == operator:
            for operand in operands:
                yield from split_condition(operand, operator)
        case Call("not", (operand,)):
            yield from (Call("not", (part,)) for part in split_condition(operand, dual))
        case Call(function, (operand,)) if function == reduction:
            yield from (Call(reduction, (part,)) for part in split_condition(operand, operator))
        case _:
            yield root
