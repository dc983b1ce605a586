"""The covariance and correlation matrices of all selected columns."""

import numpy as np

from alwpr_cli.analysis.estimate import serialize_estimates
from alwpr_cli.analysis.integration import REPLICATE_COUNT, compute_qmc_half_width
from alwpr_cli.analysis.intervals import estimate_interval
from alwpr_cli.analysis.protocol import AnalysisContext, Results, Statistic
from alwpr_cli.core.arrays import BoolArray, FloatArray
from alwpr_cli.errors import UsageError
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.basis import OutputBasis

# The two matrices of this many columns take 1 GB.
MAX_COLUMN_COUNT = 8000
# An interval needs both matrices for every path, which takes seconds at this many columns.
MAX_INTERVAL_COLUMN_COUNT = 500


class Covariance(Statistic):
    """Integrated on the points of the variance, which therefore equals its diagonal."""

    def __init__(self, layout: OutputLayout) -> None:
        if layout.size > MAX_COLUMN_COUNT:
            raise UsageError(
                f"--covariance: the outputs have {layout.size} values, and the limit is {MAX_COLUMN_COUNT}. "
                "Select fewer with --output-name."
            )
        self._has_intervals = layout.size <= MAX_INTERVAL_COLUMN_COUNT
        self._column_names = [column for name in layout.shapes for column in layout.get_column_names(name)]

    def compute(self, context: AnalysisContext) -> Results:
        moments, basis = context.moments, context.outputs.basis
        sampler, count = moments.create_sampler(), moments.sampler.sample_count
        mean, grams = (
            np.zeros(basis.rank),
            np.zeros((REPLICATE_COUNT if self._has_intervals else 1, basis.rank, basis.rank)),
        )
        for replicate in range(REPLICATE_COUNT):
            for deviations, weights in map(
                moments.predict_deviations, sampler.iterate_blocks(replicate, count)
            ):
                mean += weights.T[0] @ deviations / (REPLICATE_COUNT * count)
                grams[replicate % len(grams)] += (weights * deviations).T @ deviations
        grams *= len(grams) / (REPLICATE_COUNT * count)
        grams -= np.outer(mean, mean)
        by_replicate = [_expand_gram(basis, gram, moments.is_varying) for gram in grams]
        if not self._has_intervals:
            matrix, correlation = by_replicate[0]
            return {
                "covariance": {"columns": self._column_names, "matrix": matrix, "correlation": correlation}
            }

        def evaluate_path(coefficients: FloatArray) -> FloatArray:
            deviations = coefficients - moments.path_weights.T @ coefficients
            gram = (moments.path_weights * deviations).T @ deviations
            return _expand_gram(context.outputs.path_basis, gram, moments.is_varying)

        value = _expand_gram(basis, grams.mean(axis=0), moments.is_varying)
        estimate = estimate_interval(evaluate_path, moments.paths).shift_by(value)
        estimate = estimate.add_independent_error(compute_qmc_half_width(np.array(by_replicate)))
        table = {
            "matrix": estimate.select_entries(0),
            "correlation": estimate.select_entries(1).clip_to_range(-1, 1),
        }
        return {"covariance": {"columns": self._column_names, **serialize_estimates(table)}}


def _expand_gram(basis: OutputBasis, gram: FloatArray, is_varying: BoolArray) -> FloatArray:
    """Map the (r, r) covariance of the coefficients to the (2, M, M) covariance and correlation matrices."""
    matrix, correlation = matrices = np.empty((2, len(is_varying), len(is_varying)))
    np.multiply(gram if basis.modes is None else basis.modes.T @ gram @ basis.modes, basis.scale, out=matrix)
    matrix *= basis.scale[:, None]
    std = np.sqrt(np.where(is_varying, matrix.diagonal(), np.nan))
    np.divide(matrix, std, out=correlation)
    correlation /= std[:, None]
    np.clip(correlation, -1, 1, out=correlation)
    return matrices
