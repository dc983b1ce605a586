"""Compiled loops for the correlation of two points with features z and z', and for its gradient.

    k(z, z') = Π_b [1 - w_b + w_b κ(|z_b - z'_b|²)]

The product is over blocks b of features, with weights w_b. One block of all D features gives a radial kernel.
One block per feature gives an ANOVA kernel, which is nearly additive if the weights are small.
"""

import math

import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.arithmetic import TINY
from alwpr_cli.numerics.jit import compile_kernel

# κ(q) = p(t) exp(-t) and dκ/dq = s(t) exp(-t) (Rasmussen and Williams 2006, Eq. 4.9 and 4.16). A row holds
# 5 coefficients of p, 4 of s, and c in t = sqrt(c q); c = 0 denotes t = q / 2. `smoothness` is a row index.
RADIAL_PROFILES = np.array(
    [
        [1, 1, 0, 0, 0, -3 / 2, 0, 0, 0, 3],  # Matérn 3/2
        [1, 1, 1 / 3, 0, 0, -5 / 6, -5 / 6, 0, 0, 5],  # Matérn 5/2
        [1, 1, 3 / 7, 2 / 21, 1 / 105, -9 / 14, -9 / 14, -9 / 35, -3 / 70, 9],  # Matérn 9/2
        [1, 0, 0, 0, 0, -1 / 2, 0, 0, 0, 0],  # Gaussian
    ]
)
MATERN_32, MATERN_52, MATERN_92, GAUSSIAN = range(len(RADIAL_PROFILES))
_EXP_TAYLOR_COEFFICIENTS = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
# ln 2 as a sum, for Cody-Waite range reduction: integer multiples of the high part are exact.
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
# Correlations are negligible at this t, and beyond it their products would be slow subnormal numbers.
MAX_SCALED_DISTANCE = 60.0
# Added to squared distances, so that the Shepard weight of a coincident node is finite.
SHEPARD_OFFSET = 1e-18


@compile_kernel(fastmath={"contract", "nnan"}, error_model="numpy")
def _compute_negative_exp(t: float) -> float:
    """Return exp(-t) to rounding error. Unlike the C library's exp, it lets the compiler vectorise a loop."""
    exponent = np.int32(t * (1 / math.log(2)) + 0.5)
    remainder = (exponent * _LN2_HIGH - t) + exponent * _LN2_LOW
    series = 0.0
    for coefficient in _EXP_TAYLOR_COEFFICIENTS:
        series = series * remainder + coefficient
    return series * np.int64((1023 - exponent) << 52).view(np.float64)


@compile_kernel(fastmath={"contract", "nnan"}, error_model="numpy")
def _evaluate_profile(values: FloatArray, slopes: FloatArray, count: int, profile: FloatArray) -> None:
    """Replace the first `count` squared distances q in `values` by κ(q), and write dκ/dq to `slopes`."""
    p0, p1, p2, p3, p4 = profile[0], profile[1], profile[2], profile[3], profile[4]
    s0, s1, s2, s3, distance_scale = profile[5], profile[6], profile[7], profile[8], profile[9]
    if distance_scale == 0:
        for j in range(count):
            values[j] = _compute_negative_exp(min(0.5 * values[j], MAX_SCALED_DISTANCE))
            slopes[j] = s0 * values[j]
        return
    for j in range(count):
        t = min(math.sqrt(distance_scale * values[j]), MAX_SCALED_DISTANCE)
        decay = _compute_negative_exp(t)
        values[j] = (p0 + t * (p1 + t * (p2 + t * (p3 + t * p4)))) * decay
        slopes[j] = (s0 + t * (s1 + t * (s2 + t * s3))) * decay


@compile_kernel(fastmath={"contract"})
def _fill_squared_distances(
    left: FloatArray, i: int, right: FloatArray, start: int, block_size: int, count: int, out: FloatArray
) -> None:
    """Fill `out[:count]` for column i of `left` and each of `right`, in the feature block at `start`."""
    for j in range(count):
        out[j] = 0.0
    for feature in range(start, start + block_size):
        left_value, right_values = left[feature, i], right[feature]
        for j in range(count):
            out[j] += (left_value - right_values[j]) ** 2


@compile_kernel(fastmath={"contract"})
def _fill_correlation(
    left: FloatArray,
    right: FloatArray,
    weights: FloatArray,
    profile: FloatArray,
    lower: bool,
    out: FloatArray,
) -> None:
    block_size = len(left) // len(weights)
    kappa, slopes = np.empty(right.shape[1]), np.empty(right.shape[1])
    for i in range(left.shape[1]):
        # Rounding up to a multiple of 16 avoids the slow scalar remainder of a SIMD loop.
        count = min((i | 15) + 1, len(kappa)) if lower else len(kappa)
        row = out[i]
        for j in range(count):
            row[j] = 1.0
        for block in range(len(weights)):
            _fill_squared_distances(left, i, right, block * block_size, block_size, count, kappa)
            _evaluate_profile(kappa, slopes, count, profile)
            weight = weights[block]
            for j in range(count):
                row[j] *= 1 - weight + weight * kappa[j]


def compute_correlation(
    left: FloatArray, right: FloatArray, block_weights: FloatArray, smoothness: int, lower: bool = False
) -> FloatArray:
    """Return the (n, m) matrix of k for (D, n) and (D, m) features; with `lower`, only its lower triangle."""
    out = (np.zeros if lower else np.empty)((left.shape[1], right.shape[1]))
    _fill_correlation(left, right, block_weights, RADIAL_PROFILES[smoothness], lower, out)
    return out


@compile_kernel(fastmath=True, error_model="numpy")
def add_gradients(
    features: FloatArray,
    block_weights: FloatArray,
    profile: FloatArray,
    weighted_gram: FloatArray,
    feature_gradient: FloatArray,
    weight_gradient: FloatArray,
) -> None:
    """Add the gradients of Σ_{j<i} W_ij K_ij by (D, n) `features` and by `block_weights` to the last two.

    `weighted_gram` is the (n, n) element-wise product of W and K.
    """
    block_size = len(features) // len(block_weights)
    kappa, slopes = np.empty(features.shape[1]), np.empty(features.shape[1])
    for i in range(features.shape[1]):
        count = min((i | 15) + 1, len(kappa))
        row = weighted_gram[i]
        for block in range(len(block_weights)):
            _fill_squared_distances(features, i, features, block * block_size, block_size, count, kappa)
            _evaluate_profile(kappa, slopes, count, profile)
            weight, total = block_weights[block], 0.0
            for j in range(count):
                other_factors = (row[j] if j < i else 0.0) / (1 - weight + weight * kappa[j])
                total += other_factors * (kappa[j] - 1)
                slopes[j] *= 2 * weight * other_factors
            weight_gradient[block] += total
            for feature in range(block * block_size, (block + 1) * block_size):
                value, values, gradient = features[feature, i], features[feature], feature_gradient[feature]
                total = 0.0
                for j in range(count):
                    term = slopes[j] * (value - values[j])
                    gradient[j] -= term
                    total += term
                gradient[i] += total


@compile_kernel(fastmath=True, error_model="numpy")
def interpolate_shepard(
    queries: FloatArray, nodes: FloatArray, values: FloatArray, node_weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the (n,) weighted means of (m,) `values` (Shepard 1968), and their (n,) effective sample sizes.

    The weights are `node_weights` / distance⁴, between (D, n) `queries` and (D, m) `nodes`.
    """
    squares, means, sizes = np.empty(nodes.shape[1]), np.empty(queries.shape[1]), np.empty(queries.shape[1])
    for i in range(queries.shape[1]):
        _fill_squared_distances(queries, i, nodes, 0, len(queries), len(squares), squares)
        total, mass, norm = 0.0, 0.0, 0.0
        for j in range(len(squares)):
            weight = node_weights[j] / (squares[j] + SHEPARD_OFFSET) ** 2
            total, mass, norm = total + weight * values[j], mass + weight, norm + weight * weight
        means[i], sizes[i] = total / mass, mass * mass / (norm + TINY)
    return means, sizes
