"""Values of expressions without plateaus, and their first-order errors. These guide searches for events."""

from typing import NamedTuple

import numpy as np

from alwpr_cli.analysis.expression_model import ExpressionModel, split_columns
from alwpr_cli.config.expressions import Call, Name, Node, Number
from alwpr_cli.config.scope import CROSSINGS
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.outputs.expressions import apply_function
from alwpr_cli.surrogates.bounds import ColumnBounds

# Past a floor or a cap, a value keeps this fraction of its slope, which leads a search off the plateau.
CLIPPED_SLOPE = 1e-6
# Stands for the time of a crossing that does not occur. It grows with the distance from occurring.
LATE_TIME = 1e60
# Turns the name of a bounded variable into that of its value before clipping.
LATENT_SUFFIX = " <latent>"


class UncertainValue(NamedTuple):
    value: FloatArray  # (n, k)
    std: FloatArray | None = None  # (n, k); None for an exact value


class ErrorPropagation:
    """Predicts the variables of `model` for `propagate_error`."""

    def __init__(self, model: ExpressionModel) -> None:
        self._model = model
        # The floors and caps of the variables that have any.
        self.bounds = {
            name: source.bounds.select_columns(columns[0])
            for source in model.sources
            for name, columns in split_columns(source, np.arange(source.layout.size)[None]).items()
            if source.bounds.is_bounded[columns].any()
        }

    def predict_variables(self, points: FloatArray, include_extrapolation: bool) -> dict[str, UncertainValue]:
        """Return each variable at (n, d) `points`, with the std of the surrogate's error."""
        variables = {name: UncertainValue(v) for name, v in self._model.get_input_variables(points).items()}
        for source in self._model.sources:
            means, variances = source.predict_latent(points, include_extrapolation)
            stds = split_columns(source, np.sqrt(variances))
            for name, mean in split_columns(source, means).items():
                variables[name] = latent = UncertainValue(mean, stds[name])
                if name in self.bounds:
                    variables[name + LATENT_SUFFIX] = latent
                    variables[name] = _clip_softly(mean, stds[name], self.bounds[name])
        return variables


@np.errstate(all="ignore")
def propagate_error(node: Node, variables: dict[str, UncertainValue]) -> UncertainValue:
    """Evaluate `node` with its std. Arguments err independently, and the entries of one vector together."""
    match node:
        case Name(name):
            return variables[name]
        case Number(value):
            return UncertainValue(np.full((1, 1), value))
    assert isinstance(node, Call)
    arguments = [propagate_error(argument, variables) for argument in node.arguments]
    values, changes = [argument.value for argument in arguments], []
    result = _apply_without_plateau(node.function, *values)
    for index, (center, std) in enumerate(arguments):
        if std is not None:
            shifted = ([*values[:index], center + shift, *values[index + 1 :]] for shift in (std, -std))
            first, second = (np.abs(_apply_without_plateau(node.function, *s) - result) for s in shifted)
            changes.append(np.fmax(first, second))
    return UncertainValue(result, add_in_quadrature(changes))


def add_in_quadrature(stds: list[FloatArray]) -> FloatArray | None:
    """Return the std of the sum of independent errors with these `stds`, or None if there are none."""
    if len(stds) < 2:
        return next(iter(stds), None)
    return np.sqrt(sum(std * std for std in stds))


def _clip_softly(mean: FloatArray, std: FloatArray, bounds: ColumnBounds) -> UncertainValue:
    excess = mean - (clipped := bounds.clip_values(mean))
    return UncertainValue(clipped + CLIPPED_SLOPE * excess, np.where(excess, CLIPPED_SLOPE * std, std))


def _apply_without_plateau(function: str, *arguments: FloatArray) -> FloatArray:
    result = apply_function(function, *arguments)
    if function not in (*CROSSINGS, "uncensor") or not (is_late := np.isinf(result)).any():
        return result
    values, level = arguments[:2]
    distances = np.abs(values - level)
    scale = distances.max(axis=1, keepdims=True) if function in CROSSINGS else np.abs(level) + distances
    return np.where(is_late, LATE_TIME * (1 + distances.min(axis=1, keepdims=True) / scale), result)
