"""The stored form of a tree: one array per key, over the nodes in pre-order.

The number of arrays does not depend on the number of leaves, which keeps a checkpoint quick to write.
"""

from itertools import count, islice

import numpy as np

from alwpr_cli.core.arrays import State
from alwpr_cli.surrogates.alwpr_gp.cells import Cell, Hyperplane
from alwpr_cli.surrogates.alwpr_gp.ensemble import Alternative
from alwpr_cli.surrogates.alwpr_gp.hyperparameters import get_hyperparameter_slices
from alwpr_cli.surrogates.alwpr_gp.kernel_spec import KernelSpec
from alwpr_cli.surrogates.alwpr_gp.tree import FitRecord, Leaf, Node, Split, list_leaves, list_nodes
from alwpr_cli.surrogates.alwpr_gp.tree_builder import TreeBuilder


def get_tree_state(root: Node) -> State:
    """Return the splits, and each leaf's specs and fit record. The rest follows from the runs."""
    nodes, leaves = list_nodes(root), list_leaves(root)
    planes, specs = (
        [node.plane for node in nodes if isinstance(node, Split)],
        [member.spec for leaf in leaves for member in leaf.ensemble.members],
    )
    kinds = specs[0].slices
    return {
        "is_leaf": np.array([isinstance(node, Leaf) for node in nodes], dtype=np.int64),
        "normals": np.array([plane.normal for plane in planes]),
        "thresholds": np.array([plane.threshold for plane in planes]),
        "fit_run_counts": np.array([leaf.last_fit.run_count for leaf in leaves]),
        "search_run_counts": np.array([leaf.last_fit.search_run_count for leaf in leaves]),
        "loo_errors": np.array([leaf.last_fit.loo_error for leaf in leaves]),
        "member_counts": np.array([len(leaf.ensemble.members) for leaf in leaves]),
        "log_prior_ratios": np.hstack([leaf.ensemble.log_prior_ratios for leaf in leaves]),
        "centers": np.array([spec.center for spec in specs]),
        "scales": np.array([spec.scale for spec in specs]),
        "log_origins": np.array([spec.log_origins for spec in specs]),
        "projection_counts": np.array([spec.projection_count for spec in specs]),
        "smoothness": np.array([spec.smoothness for spec in specs]),
        "trend_offsets": np.cumsum([0, *(len(spec.trend_terms) for spec in specs)]),
        "trend_terms": np.vstack([spec.trend_terms for spec in specs]),
        "hyperparameters": {kind: np.hstack([spec[kind] for spec in specs]) for kind in kinds},
        "is_active": {kind: np.hstack([s.get_active_mask(kind) for s in specs], dtype=int) for kind in kinds},
    }


def restore_tree(state: State, builder: TreeBuilder) -> Node:
    """Return the tree of `get_tree_state`, conditioned on the runs of `builder` without any fitting."""
    points, leaf_flags, leaf_indices = builder.data.points, iter(state["is_leaf"]), count()
    member_indices = count()
    planes = map(Hyperplane, state["normals"], state["thresholds"].tolist(), strict=True)
    values, masks = (
        {kind: iter(array) for kind, array in state[key].items()} for key in ("hyperparameters", "is_active")
    )

    def read_member(index: int) -> Alternative:
        projection_count = int(state["projection_counts"][index])
        slices = get_hyperparameter_slices(points.shape[1], projection_count)
        entry_kinds = [kind for kind, span in slices.items() for _ in range(span.start, span.stop)]
        spec = KernelSpec(
            center=state["centers"][index],
            scale=state["scales"][index],
            log_origins=state["log_origins"][index],
            theta=np.array([next(values[kind]) for kind in entry_kinds]),
            is_active=np.array([next(masks[kind]) for kind in entry_kinds], dtype=bool),
            trend_terms=state["trend_terms"][slice(*state["trend_offsets"][index : index + 2])],
            projection_count=projection_count,
            smoothness=int(state["smoothness"][index]),
        )
        return Alternative(spec, float(state["log_prior_ratios"][index]))

    def read_leaf(cell: Cell, index: int) -> Leaf:
        best, *alternatives = map(read_member, islice(member_indices, state["member_counts"][index]))
        record = (state[key][index].item() for key in ("fit_run_counts", "search_run_counts", "loo_errors"))
        return builder.create_leaf(cell, best.spec, FitRecord(*record), alternatives)

    def read_node(cell: Cell) -> Node:
        if next(leaf_flags):
            return read_leaf(cell, next(leaf_indices))
        low, high = map(read_node, cell.split_at(plane := next(planes), points))
        return Split.create(plane, low, high, points)

    return read_node(builder.root_cell)
