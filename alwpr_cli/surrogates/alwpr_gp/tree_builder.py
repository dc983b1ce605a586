"""The update of a tree for new runs: refit the leaves that gained runs, and split or merge them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from alwpr_cli.numerics.selection import subsample_indices
from alwpr_cli.surrogates.alwpr_gp import structure_moves as moves
from alwpr_cli.surrogates.alwpr_gp.cells import Cell, Hyperplane, find_best_split
from alwpr_cli.surrogates.alwpr_gp.ensemble import Alternative, Ensemble, select_alternatives
from alwpr_cli.surrogates.alwpr_gp.input_domain import InputDomain
from alwpr_cli.surrogates.alwpr_gp.kernel_spec import KernelSpec
from alwpr_cli.surrogates.alwpr_gp.local_gp import MIN_SQUARED_ERROR, LocalGaussianProcess
from alwpr_cli.surrogates.alwpr_gp.observations import Observations
from alwpr_cli.surrogates.alwpr_gp.structure_search import (
    Move,
    StructureSearch,
    restrict_to_data,
)
from alwpr_cli.surrogates.alwpr_gp.tree import FitRecord, Leaf, Node, Split, list_leaves

# Conditioning costs the cube of the row count, so a cell with more runs is always split,
MAX_LEAF_RUNS = 1000
# and a leaf trains on at most this many values and derivatives.
MAX_LEAF_ROWS = 1500
# The optimiser repeats that cost, so hyperparameters are fitted to a subsample of at most this many runs,
MAX_FIT_RUNS = 300
# this many runs per input,
MAX_FIT_RUNS_PER_INPUT = 90
# and this many rows.
MAX_FIT_ROWS = 360
# A geometric schedule amortises the fits: hyperparameters are refitted when a cell's runs grow by this ratio,
REFIT_GROWTH_RATIO = 1.2
# and the structure search is repeated at this ratio,
STRUCTURE_SEARCH_GROWTH_RATIO = 1.4
# or when the leave-one-out error rises by this ratio, which indicates a wrong structure.
LOO_ERROR_INCREASE_RATIO = 3.0
# Below this row count, fits of a single leaf are cheap and each run matters, so the next two ratios apply.
SMALL_TREE_ROW_COUNT = 160
SMALL_REFIT_GROWTH_RATIO = 1.04
SMALL_SEARCH_GROWTH_RATIO = 1.2

# Leave-one-out errors are optimistic, so a split must lower their logarithm by this much,
MIN_SPLIT_GAIN = 0.3
# plus this much times the added hyperparameters per run.
SPLIT_GAIN_PER_HYPERPARAMETER = 3.0
# A cell is densely sampled if it has this many runs to the power of its effective dimension.
DENSE_RUNS_PER_AXIS = 7.5
# A slightly worse split is then accepted: smaller leaves cost less, and specialise as runs are added.
MIN_DENSE_SPLIT_GAIN = -0.5
# A split that fails by at most this margin with the parent's structure is retried with a structure search.
SPLIT_RETRY_MARGIN = 0.5
# A tree of at most this many leaves is periodically compared with a single leaf, to undo premature splits.
MAX_LEAVES_FOR_MERGE_TEST = 6
# A child inherits its structure and tries only BASIC_MOVES, until it has the runs to support EXTENDED_MOVES.
MIN_RUNS_FOR_EXTENDED_MOVES = 40


class TreeBuilder:
    """Builds the tree of one group of outputs, given the observations of all runs."""

    def __init__(self, data: Observations, domain: InputDomain) -> None:
        self.data, self.domain, self.root_cell = data, domain, Cell.create_root(data.points)

    def build_tree(self, previous: Node | None, tests_merge: bool) -> Node:
        """Return a new tree, or `previous` updated. With `tests_merge`, a single leaf may replace it."""
        if previous is None:
            return self._split_recursively(
                self._fit_leaf(self.root_cell, None, moves.ALL_MOVES), self.root_cell
            )
        root = self._update_node(previous, self.root_cell)
        is_small = (
            1 < len(list_leaves(previous)) <= MAX_LEAVES_FOR_MERGE_TEST and len(self.data) <= MAX_LEAF_RUNS
        )
        if tests_merge and is_small:
            merged = self._fit_leaf(self.root_cell, None, moves.ALL_MOVES)
            if _compute_split_gain(list_leaves(root), merged) < 0:
                return merged
        return root

    def create_leaf(
        self,
        cell: Cell,
        spec: KernelSpec,
        last_fit: FitRecord | None = None,
        alternatives: Sequence[Alternative] = (),
    ) -> Leaf:
        """Condition `spec` on the runs in and near `cell`. Without `last_fit`, it counts as just fitted."""
        indices, training_indices = (
            cell.run_indices,
            cell.select_training_runs(self.data.points, MAX_LEAF_ROWS),
        )
        data = self.data.select_runs(training_indices, MAX_LEAF_ROWS)
        # With more rows the search is seldom in doubt, and each member would cost a large factorisation.
        specs, ratios = zip(
            Alternative(spec, 0.0), *(alternatives if data.row_count <= MAX_FIT_ROWS else ()), strict=True
        )
        gp, *_ = members = [
            LocalGaussianProcess(restrict_to_data(each, data), data, self.domain.is_bounded) for each in specs
        ]
        is_in_cell, is_trained = np.isin(training_indices, indices), np.isin(indices, training_indices)
        predictions = np.empty((len(indices), data.values.shape[1]))
        predictions[is_trained] = gp.loo_predictions[is_in_cell]
        if not is_trained.all():
            predictions[~is_trained] = gp.predict_mean(self.data.points[indices[~is_trained]])
        squared_errors = np.sum((predictions - self.data.values[indices]) ** 2, axis=1) + MIN_SQUARED_ERROR
        last_fit = last_fit or FitRecord(len(indices), len(indices), float(squared_errors.mean()))
        return Leaf(
            Ensemble(members, np.array(ratios)), last_fit, indices, is_in_cell, predictions, squared_errors
        )

    def _update_node(self, node: Node, cell: Cell) -> Node:
        if isinstance(node, Split):
            low_cell, high_cell = cell.split_at(node.plane, self.data.points)
            low, high = self._update_node(node.low, low_cell), self._update_node(node.high, high_cell)
            return Split.create(node.plane, low, high, self.data.points)
        spec, last_fit, run_count = node.gp.spec, node.last_fit, len(cell.run_indices)
        leaf = self.create_leaf(cell, spec, last_fit, alternatives := node.ensemble.alternatives)
        if run_count == last_fit.run_count:
            return leaf
        is_small = cell is self.root_cell and self.data.row_count < SMALL_TREE_ROW_COUNT
        search_ratio = SMALL_SEARCH_GROWTH_RATIO if is_small else STRUCTURE_SEARCH_GROWTH_RATIO
        if (
            run_count >= search_ratio * last_fit.search_run_count
            or last_fit.search_run_count <= MAX_LEAF_RUNS < run_count
            or leaf.loo_squared_errors.mean() > LOO_ERROR_INCREASE_RATIO * last_fit.loo_error
        ):
            return self._split_recursively(self._fit_leaf(cell, spec, self._get_moves(cell)), cell)
        if run_count >= (SMALL_REFIT_GROWTH_RATIO if is_small else REFIT_GROWTH_RATIO) * last_fit.run_count:
            leaf = self._fit_leaf(cell, spec, [moves.propose_trends] if spec.has_trend else [], alternatives)
            return replace(leaf, last_fit=replace(leaf.last_fit, search_run_count=last_fit.search_run_count))
        return leaf

    def _get_moves(self, cell: Cell) -> Sequence[Move]:
        if cell is self.root_cell:
            return moves.ALL_MOVES
        return (
            moves.EXTENDED_MOVES
            if len(cell.run_indices) >= MIN_RUNS_FOR_EXTENDED_MOVES
            else moves.BASIC_MOVES
        )

    def _fit_leaf(
        self,
        cell: Cell,
        start: KernelSpec | None,
        search_moves: Sequence[Move],
        alternatives: Sequence[Alternative] = (),
    ) -> Leaf:
        max_run_count = min(MAX_FIT_RUNS, MAX_FIT_RUNS_PER_INPUT * self.data.points.shape[1])
        indices = subsample_indices(cell.select_training_runs(self.data.points, MAX_LEAF_ROWS), max_run_count)
        search = StructureSearch(self.data.select_runs(indices, MAX_FIT_ROWS), self.domain, start)
        spec = search.run(search_moves)
        return self.create_leaf(
            cell, spec, None, select_alternatives(search) if search_moves is moves.ALL_MOVES else alternatives
        )

    def _split_recursively(self, leaf: Leaf, cell: Cell) -> Node:
        """Return a subtree that predicts better in `cell` than `leaf` does, or else `leaf`."""
        is_forced = len(cell.run_indices) > MAX_LEAF_RUNS
        if (plane := _find_leaf_split(leaf, is_forced)) is None:
            return leaf
        child_cells, children = cell.split_at(plane, self.data.points), []
        for child_cell in child_cells:
            data = self.data.select_runs(child_cell.run_indices, 0)
            children.append(self._fit_leaf(child_cell, leaf.gp.spec.restandardize_on(data), []))
        if not is_forced and -SPLIT_RETRY_MARGIN < _compute_split_gain(children, leaf) <= 0:
            for index, child_cell in enumerate(child_cells):
                children[index] = self._fit_leaf(
                    child_cell, children[index].gp.spec, self._get_moves(child_cell)
                )
        if is_forced or _compute_split_gain(children, leaf) > 0:
            low, high = map(self._split_recursively, children, child_cells, strict=True)
            return Split.create(plane, low, high, self.data.points)
        return leaf


def _find_leaf_split(leaf: Leaf, is_forced: bool) -> Hyperplane | None:
    gp, dimension = leaf.gp, _compute_effective_dimension(leaf.gp.spec)
    points, squares = gp.data.points[leaf.is_in_cell], gp.standardized_squared_residuals[leaf.is_in_cell]
    # Each child needs about as many runs as two quadratics in the effective dimension have terms.
    min_run_count = max(int(4 + 3 * dimension + 2 * dimension**2), len(points) // 4)
    return find_best_split(gp.spec, points, squares, 2 * len(points) // 5 if is_forced else min_run_count)


def _compute_effective_dimension(spec: KernelSpec) -> float:
    """Return the participation ratio of the relevances. It is uncertain, so half the inputs always count."""
    return max(spec.relevances.sum() ** 2 / np.sum(spec.relevances**2), min(spec.dimension, 40) / 2)


def _compute_split_gain(children: list[Leaf], parent: Leaf) -> float:
    """Return the decrease in log leave-one-out error from `parent` to `children`, less the required one."""
    errors, parent_errors = (
        np.concatenate([leaf.loo_squared_errors for leaf in children]),
        parent.loo_squared_errors,
    )
    # The arithmetic mean is the objective, but the geometric mean is far more robust to a single outlier.
    log_ratio = np.log(parent_errors.mean() / errors.mean())
    gain = 0.5 * (log_ratio + np.log(parent_errors).mean() - np.log(errors).mean())
    parent_count, *child_counts = (min(leaf.gp.spec.hyperparameter_count, 30) for leaf in (parent, *children))
    penalty = SPLIT_GAIN_PER_HYPERPARAMETER * max(sum(child_counts) - parent_count, 0) / len(errors)
    dimension = max(2, _compute_effective_dimension(parent.gp.spec))
    is_dense = np.log(len(errors)) > np.log(DENSE_RUNS_PER_AXIS) * dimension
    return float(gain - (MIN_DENSE_SPLIT_GAIN if is_dense else MIN_SPLIT_GAIN) - penalty)
