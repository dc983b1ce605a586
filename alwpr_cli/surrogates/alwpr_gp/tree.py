"""A binary space partitioning tree of local Gaussian processes, blended by a partition of unity."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from alwpr_cli.core.arrays import BoolArray, FloatArray, IntArray
from alwpr_cli.surrogates.alwpr_gp.cells import Hyperplane
from alwpr_cli.surrogates.alwpr_gp.ensemble import Ensemble
from alwpr_cli.surrogates.alwpr_gp.local_gp import LocalGaussianProcess

# Blending extends over this fraction of the narrowest cell below a split, well within the training overlap.
BLEND_FRACTION = 0.1
# Correlations are computed in chunks of this many elements, which fit in the CPU cache.
CACHE_ELEMENT_COUNT = 100_000


@dataclass(frozen=True)
class FitRecord:
    """The last hyperparameter fit of a leaf, which schedules the next."""

    run_count: int  # in the cell at that fit
    search_run_count: int  # in the cell at the last structure search
    loo_error: float  # the mean squared leave-one-out error after that fit


@dataclass(frozen=True, eq=False)
class Leaf:
    """The local model of a cell with n runs. A study stores only the specs and `last_fit`."""

    ensemble: Ensemble
    last_fit: FitRecord
    run_indices: IntArray  # (n,)
    is_in_cell: BoolArray  # for each training run of `gp`
    loo_predictions: FloatArray  # (n, r)
    loo_squared_errors: FloatArray  # (n,), summed over the coefficients

    @property
    def gp(self) -> LocalGaussianProcess:
        """The best fit, which alone decides on splits and on the covariance for the acquisition."""
        return self.ensemble.members[0]


@dataclass(frozen=True, eq=False)
class Split:
    plane: Hyperplane
    low: Node
    high: Node
    blend_half_width: float  # of the band around `plane` in which both children have weight

    @classmethod
    def create(cls, plane: Hyperplane, low: Node, high: Node, points: FloatArray) -> Split:
        """Derive the blending width from the (n, d) `points` of all runs."""
        positions = points @ plane.normal
        min_width = min(np.ptp(positions[leaf.run_indices]) for leaf in list_leaves(low) + list_leaves(high))
        return cls(plane, low, high, BLEND_FRACTION * min_width + 1e-12)


type Node = Leaf | Split


def list_nodes(node: Node) -> list[Node]:
    """Return the nodes in pre-order, low child first."""
    return [node] if isinstance(node, Leaf) else [node, *list_nodes(node.low), *list_nodes(node.high)]


def list_leaves(root: Node) -> list[Leaf]:
    return [node for node in list_nodes(root) if isinstance(node, Leaf)]


def route_points(
    root: Node, points: FloatArray, blend: bool = True
) -> Iterator[tuple[Leaf, IntArray, FloatArray]]:
    """Yield each leaf, the rows of (n, d) `points` where it has weight, and those weights.

    A point's weights sum to 1. They are products of smoothstep functions, or 0 and 1 without `blend`.
    """
    stack = [(root, np.arange(len(points)), np.ones(len(points)))]
    while stack:
        node, rows, weights = stack.pop()
        if not len(rows):
            continue
        if isinstance(node, Leaf):
            yield node, rows, weights
            continue
        offsets = points.take(rows, axis=0) @ node.plane.normal - node.plane.threshold
        if blend:
            ramp = np.clip(0.5 + offsets * (0.5 / node.blend_half_width), 0, 1)
            high_weights = ramp * ramp * (3 - 2 * ramp)
        else:
            high_weights = (offsets > 0).astype(float)
        for child, child_weights in ((node.low, 1 - high_weights), (node.high, high_weights)):
            support = np.flatnonzero(child_weights > 0)
            stack.append((child, rows[support], weights[support] * child_weights[support]))


def fill_mixture_moments(
    root: Node, points: FloatArray, mean: FloatArray, variance: FloatArray | None, include_noise: bool
) -> None:
    """Write the (n, r) moments of the mixture of leaves at (n, d) `points` to zero-initialised arrays."""
    overlaps, moments = [], [mean] if variance is None else [mean, variance]
    for leaf, leaf_rows, leaf_weights in route_points(root, points):
        ensemble, chunk_size = leaf.ensemble, max(256, CACHE_ELEMENT_COUNT // leaf.gp.features.shape[1])
        for start in range(0, len(leaf_rows), chunk_size):
            chunk = slice(start, start + chunk_size)
            rows, weights = leaf_rows[chunk], leaf_weights[chunk, None]
            inputs = points.take(rows, axis=0)
            leaf_mean, *_ = leaf_moments = (
                [ensemble.predict_mean(inputs)]
                if variance is None
                else ensemble.predict(inputs, include_noise)
            )
            for moment, leaf_moment in zip(moments, leaf_moments, strict=True):
                if leaf is root:  # A slice is much faster than an index array.
                    moment[chunk] = leaf_moment
                else:
                    moment[rows] += weights * leaf_moment
            if variance is not None and (is_shared := weights[:, 0] < 1).any():
                overlaps.append((rows[is_shared], weights[is_shared], leaf_mean[is_shared]))
    # By the law of total variance, leaves that disagree add variance: there may be a discontinuity.
    if variance is not None:
        for rows, weights, leaf_mean in overlaps:
            variance[rows] += weights * (leaf_mean - mean[rows]) ** 2
