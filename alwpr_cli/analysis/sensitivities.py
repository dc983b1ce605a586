"""Sobol indices of independent inputs, and Shapley effects of correlated ones."""

from collections.abc import Callable
from itertools import product

import numpy as np

from alwpr_cli.analysis import integration
from alwpr_cli.analysis.estimate import serialize_estimates
from alwpr_cli.analysis.intervals import estimate_interval, plan_paths
from alwpr_cli.analysis.protocol import AnalysisContext, Results, Statistic, index_last_axis
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.errors import UsageError
from alwpr_cli.numerics.random import RandomStream
from alwpr_cli.surrogates.basis import OutputBasis

# Base points per replicate at the start. It is small because each costs one prediction per input.
INITIAL_SAMPLE_COUNT = 2**7
# Base points per replicate at most, which only a nearly exact surrogate reaches.
MAX_SAMPLE_COUNT = 2**16
# Indices are read to three decimals, so refinement stops here even for an exact surrogate.
ABSOLUTE_TOLERANCE = 3e-4
# Indices converge more slowly than moments, so they get this multiple of the operation budget.
BUDGET_FACTOR = 2
# Base points of the sample paths, again few because each costs one prediction per input.
MAX_PATH_POINT_COUNT = 2**10


# Maps a basis, and the (n points, r) deviations of one function from its mean, to (1 + k, M) sums.
type TermSums = Callable[[OutputBasis, FloatArray], FloatArray]


class Sensitivities(Statistic):
    """Each input's fraction of the variance: by column, and aggregated over the columns of a vector."""

    def compute(self, context: AnalysisContext) -> Results:
        outputs, moments = context.outputs, context.moments
        dimension, size, names = outputs.inputs.dimension, outputs.layout.size, outputs.inputs.axes_by_name
        if not names:
            raise UsageError("--sobol: every input is fixed, so there is no variance to apportion.")
        if outputs.inputs.correlated:
            keys, build_design, score_count = ["shapley"], _build_shapley_design, 3 * dimension
        else:
            keys, build_design, score_count = (
                ["sobol_first", "sobol_total"],
                _build_sobol_design,
                2 * outputs.dimension,
            )

        evaluation_count = (dimension if outputs.inputs.correlated else len(names)) + 2  # per base point

        def append_aggregates(sums: FloatArray) -> FloatArray:
            """Map (1 + k, M) sums in scaled units to (1 + k, M + outputs) in the user's units."""
            sums = sums * outputs.basis.scale**2 * moments.is_varying
            return np.concatenate([sums, outputs.layout.sum_by_output(sums)], axis=-1)

        path_count, point_count = plan_paths(
            4 * evaluation_count * outputs.path_basis.rank, MAX_PATH_POINT_COUNT
        )
        path_points, sum_path_terms = build_design(outputs, outputs.sample_scores(point_count, score_count))

        def compute_path_indices(coefficients: FloatArray) -> FloatArray:
            sums = append_aggregates(
                sum_path_terms(outputs.path_basis, coefficients - coefficients.mean(axis=0))
            )
            return sums[1:] / sums[0]

        def sum_block(scores: FloatArray) -> FloatArray:
            points, sum_terms = build_design(outputs, scores)
            sums = sum_terms(outputs.basis, outputs.predict_mean(points) - moments.center)
            sums[0] -= len(scores) * moments.mean_offset**2 * (not outputs.inputs.correlated)
            return sums

        changes = estimate_interval(compute_path_indices, outputs.draw_paths(path_points, path_count))
        target = np.maximum(
            ABSOLUTE_TOLERANCE, integration.TARGET_ERROR_RATIO * (changes.high - changes.low) / 2
        )
        values_per_point = outputs.values_per_point * evaluation_count // 4
        sampler = integration.QmcSampler(
            score_count, values_per_point, context.seed, RandomStream.SENSITIVITY
        )
        cost = outputs.prediction_cost * evaluation_count / BUDGET_FACTOR
        max_count = integration.compute_max_sample_count(cost, INITIAL_SAMPLE_COUNT, MAX_SAMPLE_COUNT)
        for means in sampler.refine_means(sum_block, INITIAL_SAMPLE_COUNT, max_count):
            totals, partials = np.split(append_aggregates(means), [1], axis=1)
            with np.errstate(divide="ignore", invalid="ignore"):
                indices = np.clip(partials.mean(axis=0) / totals.mean(axis=0), 0, 1)
                half_width = integration.compute_qmc_half_width(partials - indices * totals) / totals.mean(
                    axis=0
                )
            if not (half_width > target)[:, size:].any():
                break
        estimate = changes.shift_by(indices).add_independent_error(half_width).clip_to_range(0, 1)

        def label_indices(suffix: str, columns: slice) -> Results:
            table: Results = {key + suffix: {} for key in keys}
            for row, (key, name) in enumerate(product(table, names)):
                table[key][name] = estimate.select_entries(row).select_entries(columns)
            return table

        results = context.split_by_output(label_indices("", slice(size)))
        aggregates = serialize_estimates(label_indices("_aggregate", slice(size, None)))
        for index, (name, shape) in enumerate(outputs.layout.shapes.items()):
            if shape:
                results["outputs"][name] |= index_last_axis(aggregates, index)
        return results


def _build_sobol_design(outputs: SelectedOutputs, scores: FloatArray) -> tuple[FloatArray, TermSums]:
    """Return the points for (n, 2 d) `scores`, and the sums of the variance, first-order and total terms.

    These are the pick-freeze estimators of Saltelli et al. (2010) and Jansen (1999).
    """
    first, second = outputs.transform_scores(scores[:, ::2]), outputs.transform_scores(scores[:, 1::2])
    inputs, model_columns = outputs.inputs, outputs.model.inputs.uncertain_columns
    hybrids = np.repeat(first[None], len(inputs.axes_by_name), axis=0)
    for hybrid, axes in zip(hybrids, inputs.axes_by_name.values(), strict=True):
        model_axes = np.flatnonzero(np.isin(model_columns, inputs.uncertain_columns[axes]))
        hybrid[:, model_axes] = second[:, model_axes]

    def sum_terms(basis: OutputBasis, deviations: FloatArray) -> FloatArray:
        values = deviations.reshape(len(hybrids) + 2, len(first), -1)
        differences, squares = values[2:] - values[0], sum(basis.sum_products(v, v) for v in values[:2])
        first_order = [basis.sum_products(values[1], difference) for difference in differences]
        total_order = [basis.sum_products(difference, difference) / 2 for difference in differences]
        return np.array([squares / 2, *first_order, *total_order])

    return np.vstack([first, second, *hybrids]), sum_terms


def _build_shapley_design(outputs: SelectedOutputs, scores: FloatArray) -> tuple[FloatArray, TermSums]:
    """Return the points for (n, 3 d) `scores`, and the sums of the variance and of each Shapley effect.

    Each point has a random permutation of the inputs. Fixing them in that order, and resampling the others
    from their conditional distribution, lowers E Var(y | fixed) from the variance to 0. An input's effect is
    its mean decrement (Song, Nelson and Staum 2016). An input with several axes gets the sum of theirs.
    """
    inputs, count, dimension = outputs.inputs, len(scores), outputs.inputs.dimension
    sort_keys, first, second = (scores[:, start::3] for start in range(3))
    cholesky = np.linalg.cholesky(inputs.correlation)
    order = np.argsort(sort_keys, axis=1)
    ranks = np.argsort(order, axis=1)
    permuted_cholesky = np.linalg.cholesky(inputs.correlation[order[:, :, None], order[:, None, :]])
    offsets = np.take_along_axis((second - first) @ cholesky.T, order, axis=1)
    steps = permuted_cholesky.mT * np.linalg.solve(permuted_cholesky, offsets[:, :, None])  # (n, step, rank)
    shifts = np.take_along_axis(np.cumsum(steps[:, ::-1], axis=1)[:, ::-1], ranks[:, None, :], axis=2)
    copula = (first @ cholesky.T)[:, None] + np.concatenate([shifts, np.zeros_like(shifts[:, :1])], axis=1)

    def sum_terms(basis: OutputBasis, deviations: FloatArray) -> FloatArray:
        values = deviations.reshape(count, dimension + 1, -1)
        differences, rows = values - values[:, -1:], np.arange(count)
        pairs = ((differences[rows, rank], differences[rows, rank + 1]) for rank in ranks.T)
        effects = [basis.sum_products(before - after, before + after) / 2 for before, after in pairs]
        by_input = [sum(effects[axis] for axis in axes) for axes in inputs.axes_by_name.values()]
        return np.array([sum(effects), *by_input])

    return outputs.to_model_coordinates(inputs.from_copula(copula.reshape(-1, dimension))), sum_terms
