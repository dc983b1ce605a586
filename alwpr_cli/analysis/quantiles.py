"""Quantiles."""

from collections.abc import Sequence

import numpy as np

from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.analysis.importance_sampling import estimate_tail_quantile
from alwpr_cli.analysis.integration import REPLICATE_COUNT, compute_qmc_half_width
from alwpr_cli.analysis.output_sample import split_replicates
from alwpr_cli.analysis.protocol import AnalysisContext, Results, Statistic
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.errors import UsageError
from alwpr_cli.numerics.rare_events import MIN_PROBABILITY

# A quantile is undefined unless this many samples lie beyond it: two in each replicate.
MIN_TAIL_COUNT = 2 * REPLICATE_COUNT
# With fewer samples beyond it, importance sampling is more accurate. It needs a scalar output.
IMPORTANCE_SAMPLING_TAIL_COUNT = 1000


class Quantiles(Statistic):
    def __init__(self, levels: Sequence[float], *, refines_tails: bool = True) -> None:
        """Without `refines_tails`, no level gets an importance sample of its own."""
        for level in levels:
            if not MIN_PROBABILITY <= level <= 1 - MIN_PROBABILITY:
                raise UsageError(f"--quantiles: {level:g} is not between 0 and 1. Write 0.95 for 95%.")
        self._levels, self._refines_tails = np.array(levels, float), refines_tails

    def compute(self, context: AnalysisContext) -> Results:
        sample, outputs, levels = context.sample, context.outputs, self._levels

        def estimate_chunk(values: FloatArray, _: slice) -> FloatArray:
            half_width = compute_qmc_half_width(compute_hazen_quantiles(split_replicates(values), levels))
            return np.array([compute_hazen_quantiles(values, levels), half_width]).mT

        value, qmc_half_width = sample.evaluate_statistic(estimate_chunk)
        changes = sample.estimate_changes(lambda values, _: _compute_smoothed_quantiles(values, levels))
        estimate, estimates = changes.shift_by(value).add_independent_error(qmc_half_width), {}
        for level, table in zip(levels.tolist(), np.swapaxes(estimate, 0, 1), strict=True):
            tail_count = min(level, 1 - level) * sample.size
            if tail_count < MIN_TAIL_COUNT:
                table[:] = np.nan
            for name, columns in outputs.layout.slices.items():
                if (
                    self._refines_tails
                    and tail_count < IMPORTANCE_SAMPLING_TAIL_COUNT
                    and outputs.layout.sizes[name] == 1
                ):
                    table[:, columns.start] = estimate_tail_quantile(outputs.select_output(name), level)
            # The unknown outputs where runs fail may all lie beyond the quantile.
            is_open = np.array([level, 1 - level]) < context.failure_probability
            table[1:] = np.where(is_open[:, None], [outputs.bounds.lower, outputs.bounds.upper], table[1:])
            table = np.clip(table, outputs.bounds.lower, outputs.bounds.upper)
            estimates[np.format_float_positional(level)] = Estimate(*table)
        return context.split_by_output({"quantiles": estimates})


def _compute_smoothed_quantiles(values: FloatArray, levels: FloatArray) -> FloatArray:
    """Map (m, n) `values` to (levels, m) means of the order statistics within two standard errors.

    A single order statistic would move with the error at one point, not with its mean along a contour.
    """
    sorted_values, count = np.sort(values), values.shape[1]
    half_widths = 2 * np.sqrt(count * levels * (1 - levels))
    starts, stops = np.clip(
        [count * levels - half_widths, count * levels + half_widths], 0, count - 1
    ).astype(int)
    return np.array(
        [sorted_values[:, start : stop + 1].mean(axis=1) for start, stop in zip(starts, stops, strict=True)]
    )


def compute_hazen_quantiles(values: FloatArray, levels: FloatArray) -> FloatArray:
    """Map (..., n) `values` to (..., levels) quantiles by Hazen's method (Hyndman and Fan 1996, type 5).

    This equals np.quantile(method="hazen"), whose selection is several times slower than a full sort.
    """
    sorted_values, count = np.sort(values), values.shape[-1]
    positions = np.clip(levels * count - 0.5, 0, count - 1)
    lower, upper = (sorted_values[..., rounding(positions).astype(int)] for rounding in (np.floor, np.ceil))
    return lower + (upper - lower) * (positions % 1)
