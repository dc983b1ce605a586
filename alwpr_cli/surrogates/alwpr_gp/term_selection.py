"""Stepwise selection of trend terms by minimum description length.

Shapes: (d, n) `standardized` points, (n, r) `values`, (p, d) multi-indices of terms.
"""

import numpy as np

from alwpr_cli.core.arrays import BoolArray, FloatArray, IntArray
from alwpr_cli.numerics.arithmetic import TINY
from alwpr_cli.surrogates.alwpr_gp.trend import (
    compute_term_costs,
    compute_trend_matrix,
    evaluate_polynomials,
    evaluate_terms,
)

# Higher total degrees are ill-conditioned on scattered runs.
MAX_DEGREE = 16
# Each fold of the cross-validation repeats the selection, so there are few.
FOLD_COUNT = 6
# This bounds the cost of the selection and of each likelihood evaluation.
MAX_TERM_COUNT = 120
# More terms would leave too few residual degrees of freedom to test the trend.
MAX_TERMS_PER_RUN = 0.68
# Forward selection stops after this many terms without a new minimum, since some terms only help jointly.
MAX_STEPS_WITHOUT_IMPROVEMENT = 10
# To bound the cost in high dimensions, candidates vary only this many inputs of highest total degree,
MAX_INTERACTION_AXES = 16
# and none are added beyond this count.
MAX_CANDIDATE_COUNT = 2000
# Elimination makes room for better terms, so selection and elimination alternate for this many rounds,
MAX_ROUND_COUNT = 8
# of which this many may fail to improve, to escape a local minimum.
MAX_FAILED_ROUNDS = 2


def select_terms(
    standardized: FloatArray, is_bounded: BoolArray, values: FloatArray, terms: IntArray
) -> IntArray:
    """Return the terms of shortest description length that a stepwise search from `terms` reaches."""
    table = evaluate_polynomials(standardized, is_bounded, MAX_DEGREE)
    min_squares = 1e-27 * np.sum(values**2) + 1e-200
    best, best_length, failure_count = terms[:1], np.inf, 0
    for _ in range(MAX_ROUND_COUNT):
        terms = _select_forward(table, terms, values, min_squares)
        terms, length = _eliminate_backward(table, terms, values, min_squares)
        if length < best_length - 1:
            best, best_length = terms, length
        elif (failure_count := failure_count + 1) > MAX_FAILED_ROUNDS or len(
            best
        ) < MAX_STEPS_WITHOUT_IMPROVEMENT:
            break
        else:  # Early choices can mask better terms, so restart from those with the largest coefficients.
            norms = np.linalg.norm(np.linalg.lstsq(evaluate_terms(table, best).T, values)[0][1:], axis=1)
            terms = best[
                np.append(0, 1 + np.argsort(-norms, kind="stable")[: len(best) // (1 + failure_count)])
            ]
    return best


def cross_validate_selection(standardized: FloatArray, is_bounded: BoolArray, values: FloatArray) -> float:
    """Return the k-fold mean squared error of a trend whose terms are selected anew in each fold."""
    constant, sum_of_squares = np.zeros((1, len(standardized)), dtype=np.int64), 0.0
    for fold in range(FOLD_COUNT):
        is_test = np.arange(len(values)) * FOLD_COUNT // len(values) == fold
        terms = select_terms(standardized[:, ~is_test], is_bounded, values[~is_test], constant)
        matrix = compute_trend_matrix(standardized, is_bounded, terms)
        coefficients = np.linalg.lstsq(matrix[~is_test], values[~is_test])[0]
        sum_of_squares += np.sum((matrix[is_test] @ coefficients - values[is_test]) ** 2)
    return sum_of_squares / values.size


def _list_neighbors(terms: IntArray, axes: IntArray) -> IntArray:
    """Return the multi-indices that differ from one of `terms` by +1, +2 or -1 along one of `axes`."""
    steps = np.eye(terms.shape[1], dtype=np.int64)[axes]
    return np.abs(terms[:, None] + np.vstack([steps, 2 * steps, -steps])).reshape(-1, terms.shape[1])


def _select_forward(table: FloatArray, start: IntArray, values: FloatArray, min_squares: float) -> IntArray:
    """Extend `start` by orthogonal least squares (Chen, Billings and Luo 1989), past the optimal length."""
    _, dimension, run_count = table.shape
    max_count, linear = (
        min(MAX_TERM_COUNT, int(MAX_TERMS_PER_RUN * run_count)),
        np.eye(dimension, dtype=np.int64),
    )
    selected, seen_keys = list(start), {term.tobytes() for term in start}
    basis = np.linalg.qr(evaluate_terms(table, start).T).Q.T
    residuals = values - basis.T @ (basis @ values)
    candidates, columns, costs = np.empty((0, dimension), np.int64), np.empty((0, run_count)), np.empty(0)
    latest, lengths = start, [0.0]
    while len(selected) < max_count and len(lengths) - np.argmin(lengths) <= MAX_STEPS_WITHOUT_IMPROVEMENT:
        axes = np.argsort(-np.sum(selected, axis=0), kind="stable")[:MAX_INTERACTION_AXES]
        new_terms = _list_neighbors(latest, axes) if len(candidates) < MAX_CANDIDATE_COUNT else latest
        if latest is start:
            new_terms = np.vstack(
                [linear, 2 * linear, 3 * linear, _list_neighbors(linear[axes], axes), new_terms]
            )
        terms_by_key = {term.tobytes(): term for term in new_terms[new_terms.sum(axis=1) <= MAX_DEGREE]}
        new_terms = np.array([term for key, term in terms_by_key.items() if key not in seen_keys], np.int64)
        seen_keys.update(terms_by_key)
        if len(new_terms):
            new_columns = evaluate_terms(table, new_terms)
            new_columns /= np.linalg.norm(new_columns, axis=1, keepdims=True) + TINY
            columns = np.vstack([columns, new_columns - new_columns @ basis.T @ basis])
            candidates, costs = (
                np.vstack([candidates, new_terms]),
                np.append(costs, compute_term_costs(new_terms)),
            )
        squared_norms, products = np.vecdot(columns, columns), columns @ residuals
        reductions = np.where(
            squared_norms > 1e-8, np.vecdot(products, products) / (squared_norms + TINY), 0.0
        )
        if reductions.max(initial=0.0) <= min_squares:
            break
        log_ratios = np.log(np.maximum(1 - reductions / (np.sum(residuals**2) + min_squares), 1e-12))
        changes = np.where(reductions > 0, 0.5 * (run_count - len(selected)) * log_ratios + costs, np.inf)
        best = np.argmin(changes)
        direction = columns[best] - basis @ columns[best] @ basis
        direction /= np.linalg.norm(direction)
        basis = np.vstack([basis, direction])
        residuals = residuals - np.outer(direction, direction @ residuals)
        columns -= np.outer(columns @ direction, direction)
        selected.append(candidates[best])
        latest = candidates[best : best + 1]
        lengths.append(lengths[-1] + changes[best])
    return np.array(selected)


def _eliminate_backward(
    table: FloatArray, terms: IntArray, values: FloatArray, min_squares: float
) -> tuple[IntArray, float]:
    """Remove terms while that shortens the description length. Return the remaining terms and that length."""
    matrix, costs, kept = (
        evaluate_terms(table, terms).T,
        compute_term_costs(terms) + 1.0,
        np.arange(len(terms)),
    )
    inverse = np.linalg.pinv(matrix)
    coefficients, covariance = inverse @ values, inverse @ inverse.T
    sum_of_squares = np.sum((values - matrix @ coefficients) ** 2) + min_squares
    while len(removable := kept[1:]):
        variances = np.abs(covariance.diagonal()[removable]) + TINY
        increases = np.sum(coefficients[removable] ** 2, axis=1) / variances
        changes = 0.5 * (len(matrix) - len(kept)) * np.log1p(increases / sum_of_squares) - costs[removable]
        if changes.min() > 0:
            break
        removed = removable[np.argmin(changes)]
        multipliers = covariance[removed] / (covariance[removed, removed] or 1.0)
        coefficients = coefficients - np.outer(multipliers, coefficients[removed])
        covariance = covariance - np.outer(multipliers, covariance[removed])
        sum_of_squares, kept = sum_of_squares + increases[np.argmin(changes)], kept[kept != removed]
    return terms[kept], 0.5 * len(matrix) * np.log(sum_of_squares) + costs[kept].sum()
