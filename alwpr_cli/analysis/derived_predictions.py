"""Predictions of derived quantities at given points, with their standard deviations."""

from collections.abc import Sequence

import numpy as np

from alwpr_cli.analysis.expression_model import ExpressionModel, split_columns
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.config.expressions import Node, list_names
from alwpr_cli.core.arrays import FloatArray, iterate_chunks
from alwpr_cli.numerics.arithmetic import divide_safely
from alwpr_cli.outputs.derived import VariableColumns
from alwpr_cli.surrogates.model import FittedModel

# Pairs of paths. They give the std of a combination of several errors to about 15%.
PATH_COUNT = 19


def predict_quantities(model: FittedModel, roots: Sequence[Node], rows: FloatArray) -> FloatArray:
    """Return the (2, n, K) values of the trees `roots` at (n, input columns) `rows`, and their stds.

    The std is the RMS change over the sample paths on which the value exists. A value that does not exist
    on the mean is NaN.
    """
    inputs, blocks = model.inputs, []
    expressions = ExpressionModel(SelectedOutputs(model, inputs, inputs.config.seed), roots)
    columns = VariableColumns(list_names(*expressions.roots), inputs.config, model.layout)
    for chunk in [*iterate_chunks(len(rows), PATH_COUNT * expressions.size)] or [slice(0)]:
        points, known = inputs.to_standard_coordinates(rows[chunk]), columns.split_inputs(rows[chunk])
        predictions = [(source, *_draw_deviations(source, points)) for source in expressions.sources]

        def evaluate_path(index: int, sign: int) -> FloatArray:
            variables = dict(known)  # noqa: B023
            for source, mean, deviations in predictions:  # noqa: B023
                variables |= split_columns(source, mean + sign * deviations[index])
            return expressions.evaluate_variables(variables, len(points))  # noqa: B023

        value = evaluate_path(0, 0)
        with np.errstate(invalid="ignore"):
            changes = [evaluate_path(index, sign) - value for index in range(PATH_COUNT) for sign in (1, -1)]
        std = np.sqrt(np.ma.filled(np.square(np.ma.masked_invalid(changes)).mean(axis=0), np.nan))
        blocks.append(np.where(np.isfinite(value), [value, std], np.nan))
    return np.concatenate(blocks, axis=1)


def _draw_deviations(source: SelectedOutputs, points: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the (n, M) mean, and (PATH_COUNT, n, M) deviations of paths that have exactly its std."""
    mean, variance = source.model.predict(points, source.columns)
    pairs, basis = source.draw_paths(points, PATH_COUNT).iterate_pairs(), source.path_basis
    deviations = np.array([basis.expand(first) - basis.expand(second) for first, second in pairs])
    return mean, deviations * np.sqrt(divide_safely(variance, np.mean(deviations**2, axis=0), 0.0))
