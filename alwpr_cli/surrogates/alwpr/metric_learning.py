"""Metric learning: gradient descent on the penalised leave-one-out cost of D = M'M (Section 2.1.3).

A step takes M to (I + E) M, with E upper triangular. That is Eq. 2.14 in the field's local coordinates, so
one step size suits fields of every width, and M stays triangular and invertible.
"""

import math
from typing import NamedTuple

import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.surrogates.alwpr.pls import PlsFit, fit_pls
from alwpr_cli.surrogates.alwpr.receptive_fields import add_scaled, dot, kernel

# The Frobenius norm of the first E: a step changes the widths by up to about 30%.
INITIAL_STEP_SIZE = 0.3
# Longer descents overfit the metric to the few members of a field.
STEP_COUNT = 3


class MetricProblem(NamedTuple):
    offsets: FloatArray  # (d, m): of the field's members from its centre
    values: FloatArray  # (m,)
    widening: float  # the divisor of their distances
    penalty: float  # lambda
    is_full: bool  # otherwise M and E are diagonal


@kernel
def compute_cost_and_gradient(factor: FloatArray, problem: MetricProblem) -> tuple[float, FloatArray]:
    """Return the cost of Eq. 2.13 for the (d, d) `factor` M, and its (d, d) gradient by E at E = 0."""
    offsets, values, widening, penalty, is_full = problem
    dimension, count = offsets.shape
    transformed, weights = _multiply_triangular(factor, offsets, is_full), np.zeros(count)
    for i in range(count):
        distance = 0.0
        for a in range(dimension):
            distance += transformed[a, i] * transformed[a, i]
        weights[i] = math.exp(-distance / (2 * widening))
    fit = fit_pls(offsets, values, weights)
    sensitivities = _differentiate_by_log_weights(fit, weights)

    gram, gradient, weighted = _compute_gram(factor), np.zeros((dimension, dimension)), np.zeros(count)
    for a in range(dimension):
        for i in range(count):
            weighted[i] = sensitivities[i] * transformed[a, i] / widening
        for b in range(a, dimension if is_full else a + 1):
            gradient[a, b] = 4 * penalty / dimension * dot(gram[a], gram[b]) - dot(weighted, transformed[b])
    return fit.loo_error + compute_penalty(factor, penalty), gradient


@kernel
def compute_penalty(factor: FloatArray, penalty: float) -> float:
    """Return the second term of Eq. 2.13. M M' has the same Frobenius norm as D."""
    gram, total = _compute_gram(factor), 0.0
    for a in range(len(factor)):
        total += dot(gram[a], gram[a])
    return penalty / len(factor) * total


@kernel
def _compute_gram(factor: FloatArray) -> FloatArray:
    gram = np.zeros(factor.shape)
    for a in range(len(factor)):
        for b in range(a, len(factor)):
            gram[a, b] = gram[b, a] = dot(factor[a], factor[b])
    return gram


@kernel
def _differentiate_by_log_weights(fit: PlsFit, weights: FloatArray) -> FloatArray:
    """Return the (m,) derivatives of Eq. A.10 by the log weights, for fixed PLS directions."""
    scores, residuals, loo_divisors = fit.scores, fit.residuals, fit.loo_divisors
    count = len(weights)
    sensitivities, by_residual, by_leverage = np.zeros(count), np.zeros(count), np.zeros(count)
    for i in range(count):
        loo_residual = residuals[i] / loo_divisors[i]
        by_residual[i] = 2 * loo_residual / loo_divisors[i]
        by_leverage[i] = loo_residual * by_residual[i]
        sensitivities[i] = by_leverage[i] - loo_residual * loo_residual - fit.loo_error * weights[i]
    products = np.zeros(count)
    for r in range(len(scores)):
        shift = dot(scores[r], by_residual)
        for i in range(count):
            sensitivities[i] -= shift * scores[r, i] * residuals[i]
        for s in range(r + 1):
            for i in range(count):
                products[i] = scores[r, i] * scores[s, i]
            add_scaled(sensitivities, -(1.0 if r == s else 2.0) * dot(products, by_leverage), products)
    for i in range(count):
        sensitivities[i] /= fit.weight_sum
    return sensitivities


@kernel
def _multiply_triangular(upper: FloatArray, matrix: FloatArray, is_full: bool) -> FloatArray:
    product = np.zeros(matrix.shape)
    for a in range(len(upper)):
        for b in range(a, len(upper) if is_full else a + 1):
            add_scaled(product[a], upper[a, b], matrix[b])
    return product


@kernel
def optimize_metric(factor: FloatArray, problem: MetricProblem, allow_scaling: bool) -> FloatArray:
    """Return the (d, d) factor M after STEP_COUNT trial steps, of which those that lower the cost are kept.

    Unless `allow_scaling`, det M is preserved.
    """
    dimension, step_size = len(factor), INITIAL_STEP_SIZE
    cost, gradient = compute_cost_and_gradient(factor, problem)
    for _ in range(STEP_COUNT):
        mean_diagonal = squared_norm = 0.0
        for a in range(0 if allow_scaling else dimension):
            mean_diagonal += gradient[a, a] / dimension
        for a in range(dimension):
            gradient[a, a] -= mean_diagonal
            squared_norm += dot(gradient[a], gradient[a])
        if not squared_norm > 0:
            break
        update = np.zeros((dimension, dimension))
        for a in range(dimension):
            add_scaled(update[a], -step_size / math.sqrt(squared_norm), gradient[a])
            update[a, a] = math.exp(update[a, a])
        trial_factor = _multiply_triangular(update, factor, problem.is_full)
        trial_cost, trial_gradient = compute_cost_and_gradient(trial_factor, problem)
        if trial_cost < cost:
            factor, cost, gradient = trial_factor, trial_cost, trial_gradient
        else:
            step_size /= 3
    return factor
