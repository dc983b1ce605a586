"""Prediction: the weighted mean of the fields' linear models (Eq. 2.11), and its variance (Eq. 2.17)."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from alwpr_cli.core.arrays import FloatArray, IntArray
from alwpr_cli.surrogates.alwpr import receptive_fields as rf
from alwpr_cli.surrogates.alwpr.pls import MIN_LOO_DIVISOR
from alwpr_cli.surrogates.alwpr.receptive_fields import ReceptiveFields, inline_kernel, kernel
from alwpr_cli.surrogates.alwpr.simd import LANE_COUNT, broadcast_scalar, get_lane, load_row, select_if_less
from alwpr_cli.surrogates.alwpr.training import compute_optimism

# Bounding boxes are compared in this many dimensions. In higher dimensions nearly all boxes overlap.
BOUNDING_BOX_DIMENSION = 8
# The constant weight of the background model: that of a field at its cutoff.
BACKGROUND_WEIGHT = math.exp(-rf.CUTOFF / 2)
# Eq. 2.17 grows as 1 / (total weight) outside the fields. This lower bound on the total keeps it finite.
MIN_TOTAL_WEIGHT = 0.05
# exp(-q / 2) is computed as the 32nd power of a Taylor polynomial, which unlike a library call vectorises.
_TAYLOR_COEFFICIENTS = tuple((-1 / 64) ** k / math.factorial(k) for k in range(9, -1, -1))


class PointBlocks(NamedTuple):
    """Points grouped into blocks of neighbours. A point's prediction does not depend on its block."""

    points: FloatArray  # (blocks, d, LANE_COUNT)
    low: FloatArray  # (blocks, d): the corners of each block's bounding box
    high: FloatArray
    rows: IntArray  # (blocks, LANE_COUNT): point indices; the last block repeats its last point

    @classmethod
    def from_points(cls, points: FloatArray) -> PointBlocks:
        order = KDTree(points, leafsize=LANE_COUNT, compact_nodes=False).indices
        rows = np.pad(order.astype(np.int64), (0, -len(order) % LANE_COUNT), "edge").reshape(-1, LANE_COUNT)
        blocks = np.ascontiguousarray(points[rows].transpose(0, 2, 1))
        return cls(blocks, blocks.min(axis=2), blocks.max(axis=2), rows)


@inline_kernel
def _compute_weight(distance: Any) -> Any:
    """Return the Gaussian weight of Eq. 2.9, accurate to 1e-8, or 0 beyond CUTOFF."""
    root = broadcast_scalar(0.0)
    for term in _TAYLOR_COEFFICIENTS:
        root = root * distance + term
    for _ in range(5):
        root = root * root
    return select_if_less(distance, rf.CUTOFF, root)


@kernel
def predict_blocks(
    fields: ReceptiveFields, blocks: PointBlocks, noise_weight: float, out: FloatArray
) -> None:
    """Write one output's means (Eq. 2.11) to `out[0]`, and its variances (Eq. 2.17) to `out[1]` if it exists.

    `out` is (1, n) or (2, n). `noise_weight` is 1 to include the residual variance, and 0 to exclude it.
    """
    (vectors, scalars), (points, low, high, rows) = fields, blocks
    dimension = points.shape[1]
    for block in range(len(points)):
        first_row = block * dimension
        total = moment_1 = moment_2 = zero = broadcast_scalar(0.0)
        for s in range(len(scalars)):
            is_outside = False
            for a in range(min(dimension, BOUNDING_BOX_DIMENSION) if s else 0):
                centre, half_width = vectors[s, rf.CENTRE, a], vectors[s, rf.HALF_WIDTH, a]
                is_outside |= (centre + half_width < low[block, a]) | (centre - half_width > high[block, a])
            if is_outside:
                continue
            distance, leverage, local_mean = zero, zero, broadcast_scalar(scalars[s, rf.INTERCEPT])
            for a in range(dimension):
                x = load_row(points, first_row + a)
                projection = (x - vectors[s, rf.CENTRE, a]) * vectors[s, rf.FACTOR + a, a]
                for b in range(a + 1, dimension if scalars[s, rf.IS_FULL] else 0):
                    offset = load_row(points, first_row + b) - vectors[s, rf.CENTRE, b]
                    projection = projection + offset * vectors[s, rf.FACTOR + a, b]
                distance = distance + projection * projection
                local_mean = local_mean + (x - vectors[s, rf.INPUT_MEAN, a]) * vectors[s, rf.SLOPE, a]
            for r in range(int(scalars[s, rf.RANK]) if len(out) > 1 else 0):
                score, row = zero, rf.FACTOR + dimension + r
                for a in range(dimension):
                    offset = load_row(points, first_row + a) - vectors[s, rf.INPUT_MEAN, a]
                    score = score + offset * vectors[s, row, a]
                leverage = leverage + score * score
            weight = _compute_weight(distance) if s else broadcast_scalar(BACKGROUND_WEIGHT)
            variance = scalars[s, rf.LOO_ERROR] * (noise_weight + weight * leverage)
            total, moment_1 = total + weight, moment_1 + weight * local_mean
            moment_2 = moment_2 + weight * (local_mean * local_mean + variance)
        for i in range(LANE_COUNT):
            total_weight = get_lane(total, i)
            out[0, rows[block, i]] = mean = get_lane(moment_1, i) / total_weight
            if len(out) > 1:
                mixture_variance = max(get_lane(moment_2, i) / total_weight - mean * mean, 0.0)
                out[1, rows[block, i]] = mixture_variance / max(total_weight, MIN_TOTAL_WEIGHT)


@kernel
def predict_leave_one_out(fields: ReceptiveFields, points: FloatArray, values: FloatArray) -> FloatArray:
    """Return the (n,) leave-one-out predictions (Eq. A.8) at the runs: (d, n) `points`, (n,) `values`."""
    dimension, count = points.shape
    total, predictions = np.zeros(count), np.zeros(count)
    for s in range(len(fields.scalars)):
        field, scalars = fields.vectors[s], fields.scalars[s]
        distances = rf.compute_field_distances(field, scalars[rf.IS_FULL], points)
        for i in range(count):
            if distances[i] >= rf.CUTOFF:
                continue
            error = values[i] - scalars[rf.INTERCEPT] - _project_offset(field, rf.SLOPE, points, i)
            if distances[i] <= scalars[rf.MEMBER_LIMIT]:
                leverage = 1 / scalars[rf.WEIGHT_SUM]
                for r in range(int(scalars[rf.RANK])):
                    leverage += _project_offset(field, rf.FACTOR + dimension + r, points, i) ** 2
                leverage *= math.exp(-distances[i] / (2 * scalars[rf.WIDENING]))
                # The leverage can exceed 1 only in the background, for runs that it was not fitted to.
                if leverage < 1:
                    error *= compute_optimism(dimension, scalars) / max(1 - leverage, MIN_LOO_DIVISOR)
            weight = math.exp(-distances[i] / 2) if s else BACKGROUND_WEIGHT
            total[i] += weight
            predictions[i] += weight * (values[i] - error)
    for i in range(count):
        predictions[i] /= total[i]
    return predictions


@inline_kernel
def _project_offset(field: FloatArray, row: int, points: FloatArray, run: int) -> float:
    total = 0.0
    for a in range(len(points)):
        total += field[row, a] * (points[a, run] - field[rf.INPUT_MEAN, a])
    return total
