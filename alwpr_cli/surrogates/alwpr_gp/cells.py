"""The convex cells that partition the input space, and the criterion for splitting one."""

from dataclasses import dataclass

import numpy as np

from alwpr_cli.core.arrays import FloatArray, IntArray
from alwpr_cli.numerics.selection import subsample_indices
from alwpr_cli.surrogates.alwpr_gp.kernel_spec import KernelSpec

# A leaf also trains on runs up to this fraction of its cell's width outside, so that neighbours agree,
MIN_OVERLAP = 0.3
# or this fraction per input, since distant runs stay informative in high dimensions,
OVERLAP_PER_INPUT = 0.1
# but on at most this multiple of the runs inside, which bounds the cost.
MAX_TRAINING_RATIO = 2.5
# Splits are tested along this many features of highest relevance; the others have little to separate.
SPLIT_FEATURE_COUNT = 3


@dataclass(frozen=True)
class Hyperplane:
    """The points x with normal @ x == threshold."""

    normal: FloatArray  # (d,)
    threshold: float


@dataclass(frozen=True)
class Cell:
    """The points x with normals @ x <= thresholds."""

    normals: FloatArray  # (depth, d)
    thresholds: FloatArray  # (depth,)
    run_indices: IntArray  # the runs inside, ascending

    @classmethod
    def create_root(cls, points: FloatArray) -> Cell:
        return cls(np.empty((0, points.shape[1])), np.empty(0), np.arange(len(points)))

    def split_at(self, plane: Hyperplane, points: FloatArray) -> tuple[Cell, Cell]:
        """Return the cells below and above `plane`, given the (n, d) `points` of all runs."""
        normal, threshold, indices = plane.normal, plane.threshold, self.run_indices
        above = points[indices] @ normal > threshold
        return (
            Cell(np.vstack([self.normals, normal]), np.append(self.thresholds, threshold), indices[~above]),
            Cell(np.vstack([self.normals, -normal]), np.append(self.thresholds, -threshold), indices[above]),
        )

    def select_training_runs(self, points: FloatArray, max_count: int) -> IntArray:
        """Return at most `max_count` ascending indices of (n, d) `points`: those inside, then the nearest."""
        if not len(self.thresholds) or len(self.run_indices) >= max_count:
            return subsample_indices(self.run_indices, max_count)
        offsets = self.normals @ points.T - self.thresholds[:, None]
        widths = np.ptp(offsets[:, self.run_indices], axis=1, keepdims=True) + 1e-12
        distances = np.max(offsets / widths, axis=0)
        distances[self.run_indices] = -np.inf
        nearby = np.flatnonzero(distances < max(MIN_OVERLAP, OVERLAP_PER_INPUT * points.shape[1]))
        count = min(int(MAX_TRAINING_RATIO * len(self.run_indices)), max_count)
        return np.sort(nearby[np.argsort(distances[nearby], kind="stable")[:count]])


def find_best_split(
    spec: KernelSpec, points: FloatArray, squared_residuals: FloatArray, min_run_count: int
) -> Hyperplane | None:
    """Return the hyperplane that best separates large from small (n,) `squared_residuals` at (n, d) `points`.

    It is normal to an input axis or a projection, with at least `min_run_count` runs on each side. Its score
    is the likelihood ratio statistic for a change in variance, weighted by relevance and by balance.
    """
    run_count, relevances, squares = len(points), spec.relevances, squared_residuals + 1e-6
    low_counts = np.arange(min_run_count, run_count - min_run_count + 1)
    high_counts = run_count - low_counts
    normals = np.vstack([np.eye(points.shape[1]), spec.projections / spec.scale])
    best_score, plane = 0.0, None
    for feature in np.argsort(-relevances, kind="stable")[: SPLIT_FEATURE_COUNT if len(low_counts) else 0]:
        positions = points @ normals[feature]
        order = np.argsort(positions, kind="stable")
        low_sums = np.cumsum(squares[order])[low_counts - 1]
        deviances = low_counts * np.log(low_sums / low_counts)
        deviances += high_counts * np.log((squares.sum() - low_sums) / high_counts)
        gaps = np.diff(positions[order])[low_counts - 1]
        statistics = run_count * np.log(squares.mean()) - deviances + 2
        scores = statistics * relevances[feature] * low_counts * high_counts * (gaps > 1e-9)
        if scores.max() > best_score:
            best_score, index = scores.max(), np.argmax(scores)
            threshold = float(positions[order[low_counts[index] - 1]] + gaps[index] / 2)
            plane = Hyperplane(normals[feature].copy(), threshold)
    return plane
