"""The receptive fields of one output, stored as two arrays that the compiled kernels share.

In d dimensions, a field is a (rows, d) matrix of `vectors` and a row of `scalars`. Field 0 is the background:
a linear model of all runs, whose weight is so small that it matters only outside all other fields. Points are
stored transposed, (d, n), so that the inner loops are contiguous. A distance is always the squared
Mahalanobis distance of Eq. 2.9, unless it is called Euclidean.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.jit import compile_kernel

# Without "reassoc", the vectorised and scalar versions of a loop round identically.
kernel = compile_kernel(error_model="numpy", fastmath={"contract"})
inline_kernel: Any = numba.njit(inline="always")

# Row indices of a field's `vectors`. The d rows from FACTOR on hold the upper triangular M, with D = M'M.
# The PLS directions follow them.
CENTRE, HALF_WIDTH, INPUT_MEAN, SLOPE, FACTOR = range(5)
# Indices of a field's `scalars`.
INTERCEPT = 0  # the local model's value at INPUT_MEAN
LOO_ERROR = 1  # its weighted mean squared leave-one-out error
RUN_COUNT = 2  # the number of members: the runs that it was fitted to
MEMBER_LIMIT = 3  # the distance within which a run is a member
WEIGHT_SUM = 4  # the sum of the members' weights
WIDENING = 5  # the divisor of the distances in those weights
RANK = 6  # the number of PLS directions
IS_FULL = 7  # 1 if M is a full triangular matrix, 0 if it is diagonal
LAST_LEARNED = 8  # RUN_COUNT when M was last learned
SCALAR_COUNT = 9

# Beyond this distance, where the weight is 1e-6, the weight is truncated to 0.
CUTOFF = 2 * math.log(1e6)
# PLS converges like conjugate gradients: more directions gain little, and cost memory in every field.
MAX_RANK = 12
# Bounding boxes are enlarged by this factor, so that rounding never excludes a point within CUTOFF.
BOUNDING_BOX_MARGIN = 1.001


class ReceptiveFields(NamedTuple):
    vectors: FloatArray  # (S, rows, d)
    scalars: FloatArray  # (S, SCALAR_COUNT)

    @classmethod
    def create_empty(cls, count: int, dimension: int) -> ReceptiveFields:
        row_count = FACTOR + dimension + min(dimension, MAX_RANK)
        return cls(np.zeros((count, row_count, dimension)), np.zeros((count, SCALAR_COUNT)))

    @property
    def factors(self) -> FloatArray:
        """(S, d, d): each field's metric factor M."""
        return self.vectors[:, FACTOR : FACTOR + self.vectors.shape[2]]


class FieldSettings(NamedTuple):
    """The options in the form that the kernels use. A weight w is given as the distance -2 ln w."""

    member_limit: float  # w_gen
    shrink_limit: float  # w_e
    penalty: float  # lambda
    min_member_count: int  # a field with fewer members is fitted to its nearest runs


@compile_kernel(fastmath={"contract", "reassoc"})
def dot(first: FloatArray, second: FloatArray) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@kernel
def add_scaled(target: FloatArray, scale: float, source: FloatArray) -> None:
    for i in range(len(target)):
        target[i] += scale * source[i]


@kernel
def compute_field_distances(vectors: FloatArray, is_full: float, points: FloatArray) -> FloatArray:
    """Return the (n,) distances (x - c)' D (x - c) of Eq. 2.9, from one field to (d, n) `points`."""
    dimension, count = points.shape
    distances, projection = np.zeros(count), np.zeros(count)
    for a in range(dimension):
        entry, centre = vectors[FACTOR + a, a], vectors[CENTRE, a]
        for i in range(count):
            projection[i] = entry * (points[a, i] - centre)
        for b in range(a + 1, dimension if is_full else 0):
            entry, centre = vectors[FACTOR + a, b], vectors[CENTRE, b]
            for i in range(count):
                projection[i] += entry * (points[b, i] - centre)
        for i in range(count):
            distances[i] += projection[i] * projection[i]
    return distances


@kernel
def _update_half_widths(vectors: FloatArray) -> None:
    """Set HALF_WIDTH to the bounding box of the points within CUTOFF of one field."""
    dimension = vectors.shape[1]
    inverse_row = np.zeros(dimension)  # row a of the inverse of M
    for a in range(dimension):
        total = 0.0
        for b in range(a, dimension):
            remainder = 1.0 if a == b else 0.0
            for k in range(a, b):
                remainder -= inverse_row[k] * vectors[FACTOR + k, b]
            inverse_row[b] = remainder / vectors[FACTOR + b, b]
            total += inverse_row[b] * inverse_row[b]
        vectors[HALF_WIDTH, a] = BOUNDING_BOX_MARGIN * math.sqrt(CUTOFF * total)


@kernel
def set_metric(vectors: FloatArray, factor: FloatArray) -> None:
    """Set one field's (d, d) metric factor M, and update its bounding box."""
    for a in range(len(factor)):
        for b in range(len(factor)):
            vectors[FACTOR + a, b] = factor[a, b]
    _update_half_widths(vectors)
