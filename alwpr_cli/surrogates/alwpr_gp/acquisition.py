"""The acquisition function: the reduction in integrated posterior variance (ALC; Cohn 1996)."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import blas

from alwpr_cli.core.arrays import FloatArray, IntArray
from alwpr_cli.surrogates.alwpr_gp.local_gp import LocalGaussianProcess
from alwpr_cli.surrogates.alwpr_gp.tree import Node, route_points

# Each selection costs the square of a covariance block's size, so larger blocks are bisected.
MAX_BLOCK_SIZE = 512
# A tree whose mean variance is far below this is exact up to rounding error, so runs cannot improve it.
NEGLIGIBLE_VARIANCE = 1e-15


def balance_groups(contributions: FloatArray) -> FloatArray:
    """Rescale (n, tree count) `contributions` to the trees' integrated variances V, to weigh the trees.

    The weights are the gradient of log(sum V) + mean(log V). The first term favours the least accurate
    outputs; without the second, an accurate output would have no influence on the design.
    """
    variances = contributions.mean(axis=0) + NEGLIGIBLE_VARIANCE
    return contributions * (0.5 + 0.5 * variances.mean() / variances)


class _CovarianceBlock:
    """The posterior covariance C among m candidates in one leaf, updated as they are selected."""

    def __init__(
        self, gp: LocalGaussianProcess, rows: IntArray, points: FloatArray, weights: FloatArray
    ) -> None:
        self.rows, self.noise_variance = rows, gp.noise_variance
        self.covariance = gp.predict_covariance(points[rows])
        self.weights = weights[rows] / (np.maximum(self.covariance.diagonal(), 0) + self.noise_variance)

    def compute_variance_reductions(self) -> FloatArray:
        """Return the (m,) reductions Σ_i w_i C_ij² / (C_jj + noise) from a run at each candidate j."""
        variances = np.maximum(self.covariance.diagonal(), 0)
        reductions = self.weights @ np.square(self.covariance) / (variances + self.noise_variance)
        return np.minimum(reductions, self.weights @ variances)

    def condition_on(self, index: int) -> None:
        """Apply the rank-one update of C for a run at candidate `index` of the block."""
        stds = np.sqrt(np.maximum(self.covariance.diagonal(), 0) + self.noise_variance)
        # Rounding can violate the Cauchy-Schwarz bound, and the update would amplify that error.
        column = np.clip(self.covariance[index] / stds[index], -stds, stds)
        self.covariance = blas.dger(-1.0, column, column, a=self.covariance.T, overwrite_a=True).T


def _partition_rows(gp: LocalGaussianProcess, rows: IntArray, points: FloatArray) -> Iterator[IntArray]:
    """Yield blocks of nearby `rows`, by median splits along the feature of largest variance."""
    if len(rows) <= MAX_BLOCK_SIZE:
        yield rows
        return
    features = gp.spec.compute_features(points[rows])
    order = np.argsort(features[np.argmax(features.var(axis=1))], kind="stable")
    for half in np.array_split(rows[order], 2):
        yield from _partition_rows(gp, half, points)


def select_by_variance_reduction(
    trees: Sequence[Node], points: FloatArray, contributions: FloatArray, pending_count: int, batch_size: int
) -> IntArray:
    """Greedily select `batch_size` indices of (n, d) `points`, given runs at the first `pending_count`.

    `contributions` (n, tree count) is each point's contribution to each tree's integrated variance.
    """
    blocks_by_point: list[list[tuple[int, _CovarianceBlock, int]]] = [[] for _ in points]
    reductions = np.zeros((len(trees), len(points)))
    for tree_index, tree in enumerate(trees):
        for leaf, leaf_rows, _ in route_points(tree, points, blend=False):
            for rows in _partition_rows(leaf.gp, leaf_rows, points):
                block = _CovarianceBlock(leaf.gp, rows, points, contributions[:, tree_index])
                for index_in_block, row in enumerate(rows):
                    blocks_by_point[row].append((tree_index, block, index_in_block))
                    if row < pending_count:
                        block.condition_on(index_in_block)
                reductions[tree_index, rows] = block.compute_variance_reductions()
    pending_keys = {point.tobytes() for point in points[:pending_count]}
    is_selected = np.array([point.tobytes() in pending_keys for point in points])
    batch = np.empty(batch_size, dtype=np.int64)
    for batch_index in range(batch_size):
        batch[batch_index] = best_row = np.argmax(np.where(is_selected, -np.inf, reductions.sum(axis=0)))
        is_selected[best_row] = True
        for tree_index, block, index_in_block in blocks_by_point[best_row]:
            block.condition_on(index_in_block)
            reductions[tree_index, block.rows] = block.compute_variance_reductions()
    return batch
