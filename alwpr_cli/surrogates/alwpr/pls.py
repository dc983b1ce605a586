"""A field's local model: weighted partial least squares (Section 2.1.2), with leave-one-out errors."""

import math
from typing import NamedTuple

import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.surrogates.alwpr.receptive_fields import MAX_RANK, add_scaled, dot, kernel

# As in classic LWPR, two directions are always used: with unevenly spread runs, the first explains little.
MIN_RANK = 2
# A further direction must reduce the leave-one-out error to this ratio. 0.5 stops too early in high
# dimensions.
MAX_ERROR_RATIO = 0.9
# A direction with less than this fraction of the runs' total spread is rounding error.
DEGENERACY_TOLERANCE = 1e-7
# A lower bound on 1 - leverage, which is 0 for a run that alone determines a direction.
MIN_LOO_DIVISOR = 1e-6


class PlsFit(NamedTuple):
    """The model y = intercept + slope . (x - mean). Arrays over the m runs are scaled by sqrt(weights)."""

    mean: FloatArray  # (d,)
    intercept: float
    slope: FloatArray  # (d,)
    directions: FloatArray  # (R, d): each gives a score z_r / sqrt(a_r) from x - mean
    scores: FloatArray  # (1 + R, m): orthonormal, with the constant first
    residuals: FloatArray  # (m,)
    loo_divisors: FloatArray  # (m,): 1 - leverage
    weight_sum: float
    loo_error: float  # Eq. A.10


@kernel
def fit_pls(points: FloatArray, values: FloatArray, weights: FloatArray) -> PlsFit:
    """Fit (d, m) `points` with (m,) `values` and `weights`.

    Each score is orthogonalised against the previous ones, which is equivalent to deflating X.
    """
    dimension, count = points.shape
    max_rank = max(0, min(dimension, MAX_RANK, count - 2))
    mean, slope = np.zeros(dimension), np.zeros(dimension)
    directions, scores = np.zeros((max_rank, dimension)), np.zeros((1 + max_rank, count))
    centred, residuals, loo_divisors = np.zeros((dimension, count)), np.zeros(count), np.zeros(count)
    for i in range(count):
        scores[0, i] = math.sqrt(weights[i])
    weight_sum = dot(scores[0], scores[0])
    total_scatter = 0.0
    for a in range(dimension):
        mean[a] = dot(weights, points[a]) / weight_sum
        for i in range(count):
            centred[a, i] = scores[0, i] * (points[a, i] - mean[a])
        total_scatter += dot(centred[a], centred[a])
    intercept = dot(weights, values) / weight_sum
    for i in range(count):
        residuals[i] = scores[0, i] * (values[i] - intercept)
        loo_divisors[i] = 1 - weights[i] / weight_sum
        scores[0, i] /= math.sqrt(weight_sum)

    rank, loo_error = 0, _compute_press(residuals, loo_divisors, 0.0, np.zeros(count))
    while rank < max_rank and _add_direction(centred, residuals, directions, scores, rank, total_scatter):
        score = scores[rank + 1]
        coefficient = dot(score, residuals)
        trial_error = _compute_press(residuals, loo_divisors, coefficient, score)
        if rank >= MIN_RANK and trial_error > MAX_ERROR_RATIO * loo_error:
            break
        add_scaled(slope, coefficient, directions[rank])
        add_scaled(residuals, -coefficient, score)
        for i in range(count):
            loo_divisors[i] = max(loo_divisors[i] - score[i] * score[i], MIN_LOO_DIVISOR)
        rank, loo_error = rank + 1, trial_error
    directions, scores, loo_error = directions[:rank], scores[: rank + 1], loo_error / weight_sum
    return PlsFit(mean, intercept, slope, directions, scores, residuals, loo_divisors, weight_sum, loo_error)


@kernel
def _compute_press(
    residuals: FloatArray, loo_divisors: FloatArray, coefficient: float, score: FloatArray
) -> float:
    """Return the weighted sum of squared leave-one-out errors (Eq. A.8) after adding the (m,) `score`."""
    total = 0.0
    for i in range(len(score)):
        residual = residuals[i] - coefficient * score[i]
        total += (residual / max(loo_divisors[i] - score[i] * score[i], MIN_LOO_DIVISOR)) ** 2
    return total


@kernel
def _add_direction(
    centred: FloatArray,
    residuals: FloatArray,
    directions: FloatArray,
    scores: FloatArray,
    rank: int,
    total_scatter: float,
) -> bool:
    """Compute direction `rank` and its score in place. Return False if the direction is degenerate."""
    direction, score = directions[rank], scores[rank + 1]
    for a in range(len(direction)):
        direction[a] = dot(centred[a], residuals)
        add_scaled(score, direction[a], centred[a])
    for previous in range(rank):
        projection = dot(score, scores[previous + 1])
        add_scaled(score, -projection, scores[previous + 1])
        add_scaled(direction, -projection, directions[previous])
    norm = math.sqrt(dot(score, score))
    if norm <= DEGENERACY_TOLERANCE * math.sqrt(total_scatter * dot(direction, direction)):
        return False
    for i in range(len(score)):
        score[i] /= norm
    for a in range(len(direction)):
        direction[a] /= norm
    return True
