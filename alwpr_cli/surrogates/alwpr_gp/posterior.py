"""The posterior of the default method: an output basis, and a tree of local Gaussian processes per group."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from alwpr_cli.core.arrays import FloatArray, IntArray, State
from alwpr_cli.numerics.threads import map_in_threads
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.alwpr_gp.output_groups import OutputGroup, get_group_columns
from alwpr_cli.surrogates.alwpr_gp.tree import Node, fill_mixture_moments, list_leaves
from alwpr_cli.surrogates.alwpr_gp.tree_state import get_tree_state
from alwpr_cli.surrogates.basis import OutputBasis
from alwpr_cli.surrogates.protocol import Posterior, Prediction

# A thread predicts at least this many points at a time, which amortises the interpreter's overhead,
MIN_POINTS_PER_TASK = 2048
# and at least this many per leaf, since each leaf gets only its share of them.
MIN_POINTS_PER_LEAF = 512


@dataclass(frozen=True, eq=False)
class AlwprGpPosterior(Posterior):
    basis: OutputBasis
    layout: OutputLayout
    points: FloatArray  # (run count, d)
    groups: list[OutputGroup]
    trees: list[Node]  # one per group
    group_offsets: IntArray  # (groups + 1,): the range of each group's coefficients
    merge_test_run_count: int  # the run count when the trees were last compared with a single process
    grouping_run_count: int  # the run count when `groups` were selected

    @property
    def max_leaf_count(self) -> int:
        return max(len(list_leaves(tree)) for tree in self.trees)

    def predict_mean(self, points: FloatArray) -> FloatArray:
        mean = np.zeros((len(points), self.basis.rank))
        self._fill_moments(points, mean, None, False)
        return mean

    def predict(self, points: FloatArray, *, include_noise: bool = False) -> Prediction:
        mean, variance = np.zeros((2, len(points), self.basis.rank))
        self._fill_moments(points, mean, variance, include_noise)
        return Prediction(mean, variance)

    def cross_validate(self) -> FloatArray:
        predictions = np.empty((len(self.points), self.basis.rank))
        for tree, (start, stop) in zip(self.trees, pairwise(self.group_offsets), strict=True):
            for leaf in list_leaves(tree):
                predictions[leaf.run_indices, start:stop] = leaf.loo_predictions
        return predictions

    def get_state(self) -> State:
        group_indices = {name: index for index, group in enumerate(self.groups) for name in group}
        return {
            "basis": self.basis.get_state(),
            "group_indices": np.array([group_indices[name] for name in self.layout.shapes]),
            "grouping_run_count": self.grouping_run_count,
            "offsets": self.group_offsets,
            "trees": {str(index): get_tree_state(tree) for index, tree in enumerate(self.trees)},
            "merge_test": self.merge_test_run_count,
        }

    def get_diagnostics(self) -> dict[str, float]:
        return {"fields": sum(len(list_leaves(tree)) for tree in self.trees), "modes": self.basis.rank}

    def get_receptive_fields(self, column: int) -> tuple[FloatArray, FloatArray]:
        has_column = [column in get_group_columns(self.layout, names) for names in self.groups]
        cells = [self.points[leaf.run_indices] for leaf in list_leaves(self.trees[has_column.index(True)])]
        covariances = [np.atleast_2d(np.cov(points.T, bias=True)) for points in cells]
        return np.array([points.mean(axis=0) for points in cells]), np.array(covariances)

    def _fill_moments(
        self, points: FloatArray, mean: FloatArray, variance: FloatArray | None, include_noise: bool
    ) -> None:
        """Write the (n, r) `mean`, and `variance` if given, to zero-initialised arrays."""
        task_size = max(MIN_POINTS_PER_TASK, MIN_POINTS_PER_LEAF * self.max_leaf_count)

        def fill_rows(first_row: int) -> None:
            rows = slice(first_row, first_row + task_size)
            for tree, (start, stop) in zip(self.trees, pairwise(self.group_offsets), strict=True):
                tree_variance = None if variance is None else variance[rows, start:stop]
                fill_mixture_moments(tree, points[rows], mean[rows, start:stop], tree_variance, include_noise)

        map_in_threads(fill_rows, range(0, len(points), task_size))
