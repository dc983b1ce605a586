"""Importance sampling for the moments of a heavy-tailed output, and a test of whether they converge."""

from dataclasses import dataclass

import numpy as np

from alwpr_cli.analysis.integration import floor_to_power_of_two
from alwpr_cli.analysis.intervals import MIN_POINT_COUNT, PATH_VALUE_BUDGET
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.core.arrays import BoolArray, FloatArray, iterate_chunks
from alwpr_cli.numerics.arithmetic import divide_safely

# The pilot sample reaches a normal score of 3.5.
PILOT_POINT_COUNT = 2**12
# An output is heavy-tailed if its kurtosis in that sample exceeds this; an exponential distribution has 9.
HEAVY_TAIL_KURTOSIS = 12.0
# The proposal's std along the tail's direction, so that it reaches the largest tabulated score of about 8.
STRETCH_FACTOR = 2.5
# A prediction is an extrapolation if it is this many times as far from the mean as the farthest run.
EXTRAPOLATION_RATIO = 2.0
# A moment has not converged if more than this fraction of it comes from such predictions.
MAX_EXTRAPOLATED_FRACTION = 0.2


@dataclass(frozen=True)
class TailStretch:
    """A normal proposal that is wider along the `direction` of the heaviest tail, if there is one."""

    direction: FloatArray | None  # (d,), of unit length

    @classmethod
    def detect(cls, outputs: SelectedOutputs) -> tuple[FloatArray, TailStretch]:
        """Return the (1, r) mean coefficients of a pilot sample, and the proposal for its heaviest output."""
        count = floor_to_power_of_two(
            PATH_VALUE_BUDGET / outputs.layout.size, MIN_POINT_COUNT, PILOT_POINT_COUNT
        )
        scores = outputs.sample_scores(count)
        coefficients = outputs.predict_mean(outputs.transform_scores(scores))
        center = coefficients.mean(axis=0, keepdims=True)
        # (n, outputs): each output's squared distance from its mean, over the mean of that.
        squares = np.vstack(
            [
                outputs.layout.sum_by_output(
                    (outputs.basis.expand_differences(coefficients[rows] - center) * outputs.basis.scale) ** 2
                )
                for rows in iterate_chunks(count, outputs.layout.size)
            ]
        )
        fourth_powers = divide_safely(squares, squares.mean(axis=0), 0.0) ** 2
        heaviest = fourth_powers[:, fourth_powers.mean(axis=0).argmax()]
        if heaviest.mean() < HEAVY_TAIL_KURTOSIS:
            return center, cls(None)
        return center, cls(np.linalg.eigh(scores.T * heaviest @ scores)[1][:, -1])

    def transform_scores(self, scores: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Map (n, d) standard normal `scores` to proposal samples and their (n, 1) likelihood ratios."""
        if self.direction is None:
            return scores, np.ones((len(scores), 1))
        positions = scores @ self.direction[:, None]
        weights = STRETCH_FACTOR * np.exp((1 - STRETCH_FACTOR**2) * positions**2 / 2)
        return scores + (STRETCH_FACTOR - 1) * positions * self.direction, weights


def find_divergent_moments(
    outputs: SelectedOutputs, mean: FloatArray, coefficients: FloatArray, weights: FloatArray
) -> BoolArray:
    """Return (4, M) flags for the moments that depend mainly on values beyond all runs.

    `coefficients` (n, r + 1) and `weights` (n, 1) are a sample of the surrogate in its path basis, whose
    outputs have the (M,) `mean`.
    """
    is_divergent = np.zeros((4, len(mean)), bool)
    for chunk in iterate_chunks(len(mean), 4 * len(weights)):
        farthest = np.abs(outputs.run_values[:, chunk] - mean[chunk]).max(axis=0)
        distances = divide_safely(
            np.abs(outputs.path_basis.expand(coefficients, chunk) - mean[chunk]), farthest, 0.0
        )
        for power, flags in enumerate(is_divergent, 1):
            terms = weights * distances**power
            extrapolated = np.sum(terms * (distances > EXTRAPOLATION_RATIO), axis=0)
            flags[chunk] = extrapolated > MAX_EXTRAPOLATED_FRACTION * terms.sum(axis=0)
    return is_divergent
