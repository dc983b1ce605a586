"""The moment integrals that several statistics share, computed in the reduced basis."""

import numpy as np

from alwpr_cli.analysis import integration
from alwpr_cli.analysis.heavy_tails import TailStretch
from alwpr_cli.analysis.integration import QmcSampler, compute_qmc_half_width
from alwpr_cli.analysis.intervals import estimate_interval, plan_paths
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.random import RandomStream
from alwpr_cli.surrogates.basis import CONSTANT_RELATIVE_RANGE, OutputBasis
from alwpr_cli.surrogates.paths import PathValues

# Points per replicate at the start, enough for a coarse surrogate.
INITIAL_SAMPLE_COUNT = 2**9
# Points per replicate at most, which only a nearly exact surrogate reaches.
MAX_SAMPLE_COUNT = 2**17
# The third and fourth moments need every column at every point, so they stop at this many such values.
MAX_EXPANDED_VALUE_COUNT = 2**25
# Points of the sample paths, several per run in a typical study.
MAX_PATH_POINT_COUNT = 2**12
# The smallest half-width, in standard deviations: the inputs' quantiles are tabulated to about this error.
MIN_RELATIVE_HALF_WIDTH = 1e-9
# The height of a typical step, in standard deviations: that of a yes/no output with even odds.
STEP_SIZE = 2.0


class MomentIntegrals:
    """The mean and the variance of each of M columns, refined until the surrogate's error dominates."""

    def __init__(self, outputs: SelectedOutputs) -> None:
        self._outputs, layout, scale = outputs, outputs.layout, outputs.basis.scale
        # (1, r): powers about a point near the mean avoid cancellation, however small the variance is.
        self.center, self.stretch = TailStretch.detect(outputs)
        path_count, point_count = plan_paths(outputs.path_basis.rank, MAX_PATH_POINT_COUNT)
        self.paths, self.path_weights = self.sample_paths(path_count, point_count)
        # (2, M): the surrogate's contributions to the intervals of the mean and of the variance.
        changes = estimate_interval(self._integrate_path, self.paths)
        target_half_widths = integration.TARGET_ERROR_RATIO * (changes.high - changes.low) / 2
        limits = INITIAL_SAMPLE_COUNT, MAX_SAMPLE_COUNT
        max_count = integration.compute_max_sample_count(outputs.prediction_cost, *limits)
        self._max_expanded_count = integration.floor_to_power_of_two(
            MAX_EXPANDED_VALUE_COUNT / layout.size / integration.REPLICATE_COUNT, *limits
        )
        self.sampler = self.create_sampler()
        for powers in self.sampler.refine_means(self._sum_powers, INITIAL_SAMPLE_COUNT, max_count):
            offset = powers[:, 0].mean(axis=0)  # from `center`, in units of `scale`
            variances = (powers[:, 1] - 2 * offset * powers[:, 0] + offset**2) * scale**2
            qmc_half_widths = np.array([*map(compute_qmc_half_width, (powers[:, 0] * scale, variances))])
            # Replicates of a step function of one score can agree exactly, and still be off by one point.
            stds = np.sqrt(np.maximum(variances.mean(axis=0), 0))
            has_ties = np.ptp(powers[:, 0], axis=0) * scale < MIN_RELATIVE_HALF_WIDTH * stds
            qmc_half_widths += (
                has_ties * np.array([stds, 2 * stds**2]) * STEP_SIZE / self.sampler.sample_count
            )
            if self.sampler.sample_count <= self._max_expanded_count:
                self.raw_moments = powers  # (REPLICATE_COUNT, 4, M), about `center`
            if (layout.sum_by_output(qmc_half_widths**2 - target_half_widths**2) <= 0).all():
                break
        mean = outputs.basis.expand(self.center)[0] + offset * scale
        std = np.sqrt(variance := np.maximum(variances.mean(axis=0), 0))
        qmc_half_widths += MIN_RELATIVE_HALF_WIDTH * np.array([std, 2 * variance])
        estimates = changes.shift_by(np.array([mean, variance])).add_independent_error(qmc_half_widths)
        self.mean, self.variance = estimates.select_entries(0), estimates.select_entries(1).clip_to_range(0)
        # A column is constant if its spread is within the rounding error of its output's largest entry.
        magnitudes = [(np.abs(mean) + std)[columns].max() for columns in layout.slices.values()]
        self.is_varying = std > CONSTANT_RELATIVE_RANGE * layout.broadcast_to_columns(magnitudes)
        self.mean_offset = offset

    def create_sampler(self) -> QmcSampler:
        """Return a new sampler that repeats the points of these integrals."""
        outputs = self._outputs
        return QmcSampler(outputs.dimension, outputs.values_per_point, outputs.seed, RandomStream.MOMENTS)

    def sample_paths(self, path_count: int, point_count: int) -> tuple[PathValues, FloatArray]:
        """Return sample paths at points that follow heavy tails, and (n, 1) weights that sum to 1."""
        scores, weights = self.stretch.transform_scores(self._outputs.sample_scores(point_count))
        paths = self._outputs.draw_paths(self._outputs.transform_scores(scores), path_count)
        return paths, weights / weights.sum()

    def predict_deviations(self, scores: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Map (n, d) normal `scores` to (n, r) differences from `center`, and (n, 1) importance weights."""
        scores, weights = self.stretch.transform_scores(scores)
        return self._outputs.predict_mean(self._outputs.transform_scores(scores)) - self.center, weights

    def _integrate_path(self, coefficients: FloatArray) -> FloatArray:
        basis, mean = self._outputs.path_basis, self.path_weights.T @ coefficients
        deviations = coefficients - mean
        variance = basis.sum_products(self.path_weights * deviations, deviations)
        return np.array([basis.expand_differences(mean)[0] * basis.scale, variance * basis.scale**2])

    def _sum_powers(self, scores: FloatArray) -> FloatArray:
        is_expanded = self.sampler.sample_count < self._max_expanded_count
        return sum_powers(self._outputs.basis, *self.predict_deviations(scores), is_expanded)


def sum_powers(
    basis: OutputBasis, deviations: FloatArray, weights: FloatArray, is_expanded: bool = True
) -> FloatArray:
    """Return the (4, M) sums of the first four powers of (n, r) `deviations`, with (n, 1) `weights`.

    They are in units of `basis.scale`. Without `is_expanded` the last two, which cost most, are 0.
    """
    sums, step = np.zeros((4, len(basis.scale))), max(8, integration.BLOCK_VALUE_COUNT // 4 // len(weights))
    sums[0] = basis.expand_differences(weights.T @ deviations)[0]
    sums[1] = basis.sum_products(weights * deviations, deviations)
    for chunk in (slice(start, start + step) for start in range(0, len(basis.scale) * is_expanded, step)):
        values = basis.expand_differences(deviations, chunk)
        cubes = values * values * values
        sums[2:, chunk] = weights.T[0] @ cubes, weights.T[0] @ (cubes * values)
    return sums
