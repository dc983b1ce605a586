"""The uncertainty of a prediction far from all runs.

Held-out runs measure a surrogate's error only as far from the other runs as they lie themselves. Beyond
that distance the uncertainty reverts to the output's own variance, however well the surrogate fits.
"""

from dataclasses import dataclass

import numpy as np

from alwpr_cli.core.arrays import FloatArray, IntArray
from alwpr_cli.numerics.neighbors import compute_squared_distances, find_nearest
from alwpr_cli.numerics.selection import select_greedy_batch

# Distances are measured to a maximin subset of this many runs, which bounds the cost of a prediction.
MAX_LANDMARK_COUNT = 512
# The validated region extends this fraction beyond the largest gap between runs, and beyond each input's
# range. In a space-filling design it then leaves out only far tails.
VALIDATED_MARGIN = 0.35
# The smallest length, in standard coordinates, for runs that all coincide along an input.
MIN_LENGTH = 1e-3
# The range of a uniform distribution, in standard deviations.
RANGE_PER_STD = 12**0.5


@dataclass(frozen=True)
class ValidatedRegion:
    landmarks: FloatArray  # (k, d): distinct runs
    max_gap: float  # the largest distance from a landmark to the nearest other one
    bounds: FloatArray  # (2, d): the range of the runs

    @classmethod
    def from_runs(cls, points: FloatArray) -> ValidatedRegion:
        landmarks = np.unique(points, axis=0)
        if len(landmarks) > MAX_LANDMARK_COUNT:
            landmarks = landmarks[
                select_greedy_batch(landmarks, points.mean(axis=0)[None], MAX_LANDMARK_COUNT)
            ]
        squared_gaps = np.sort(compute_squared_distances(landmarks, landmarks))[:, :2]
        bounds = np.array([points.min(axis=0), points.max(axis=0)])
        return cls(landmarks, max(float(np.sqrt(squared_gaps.max())), MIN_LENGTH), bounds)

    def locate_points(self, points: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return the (n,) nearest landmarks of (n, d) `points`, and their (n,) extrapolation variance.

        That variance is relative to the output's: 0 in the region, and about 1 at twice its radius.
        """
        indices, squared_distances = find_nearest(points, self.landmarks)
        (low, high), ranges = self.bounds, np.maximum(np.ptp(self.bounds, axis=0), MIN_LENGTH)
        gap_excess = np.sqrt(squared_distances) - (1 + VALIDATED_MARGIN) * self.max_gap
        gap_std = _compute_relative_std(gap_excess, self.max_gap, ranges.mean())
        margins = VALIDATED_MARGIN * ranges
        range_stds = _compute_relative_std(np.maximum(low - points, points - high) - margins, margins, ranges)
        # Before any run shows otherwise, each input accounts for an equal share of the variance.
        return indices, np.maximum(gap_std**2, np.mean(range_stds**2, axis=1))


def _compute_relative_std(
    excess: FloatArray, onset_length: FloatArray | float, run_range: FloatArray | float
) -> FloatArray:
    """Rise from 0 to 1 over `onset_length`, then like a linear function, whose std is 0.29 of its range."""
    return np.clip(excess / onset_length, 0, 1 + np.maximum(excess, 0) * RANGE_PER_STD / run_range)
