"""Bayesian linear regression on a changing set of K basis functions.

With W the precision of each row, the coefficients have the posterior precision LL' = B'WB + diag(shrinkage) /
prior variance. A move is scored from L in O(K²), and L is updated only if it is accepted.
"""

from typing import NamedTuple

import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.surrogates.bmars.design_matrix import DERIVATIVES, VALUES, DesignMatrix, dot
from alwpr_cli.surrogates.bmars.hinges import kernel

COEFFICIENTS = 2  # the index of `precisions` after VALUES and DERIVATIVES
# Added to the diagonal, relative to it: keeps L real where exact data make bases collinear.
JITTER = 1e-13
# The constant has a nearly flat prior, because it must offset the means of all other bases.
CONSTANT_SHRINKAGE = 0.01


class Regression(NamedTuple):
    design: DesignMatrix  # row k of L belongs to `design.slots[k]`
    shrinkage: FloatArray  # (S,), by slot: each coefficient's prior precision times the prior variance
    precisions: FloatArray  # (3,): of a value row, of a derivative row, and 1 / prior variance
    factor: FloatArray  # (S, S): L
    whitened: FloatArray  # (S,): L⁻¹B'Wy
    work: FloatArray  # (S,): scratch


def allocate_regression(design: DesignMatrix) -> Regression:
    slot_count = len(design.slots)
    shrinkage = np.full(slot_count, CONSTANT_SHRINKAGE)
    factor, whitened, work = np.zeros((slot_count, slot_count)), np.zeros(slot_count), np.zeros(slot_count)
    return Regression(design, shrinkage, np.ones(3), factor, whitened, work)


@kernel
def _get_weighted_gram(model: Regression, slot: int, other: int) -> float:
    """Return an entry of B'WB."""
    value, derivative = (model.design.gram[VALUES, slot, other], model.design.gram[DERIVATIVES, slot, other])
    return model.precisions[VALUES] * value + model.precisions[DERIVATIVES] * derivative


@kernel
def append_factor_row(model: Regression, position: int) -> tuple[float, float]:
    """Compute row `position` of L and of `whitened`. Return its squared pivot and residual moment."""
    slot, row = model.design.slots[position], model.factor[position]
    for k in range(position):
        entry = _get_weighted_gram(model, slot, model.design.slots[k])
        row[k] = (entry - dot(model.factor[k], row, k)) / model.factor[k, k]
    diagonal = _get_weighted_gram(model, slot, slot)
    prior_precision = model.precisions[COEFFICIENTS] * model.shrinkage[slot]
    pivot = max(diagonal - dot(row, row, position), 0.0) + prior_precision + JITTER * diagonal
    moment = model.precisions[VALUES] * model.design.moments[VALUES, slot]
    moment -= dot(row, model.whitened, position)
    moment += model.precisions[DERIVATIVES] * model.design.moments[DERIVATIVES, slot]
    row[position] = np.sqrt(pivot)
    model.whitened[position] = moment / row[position]
    return pivot, moment


@kernel
def _compute_log_evidence(model: Regression, position: int, pivot: float, moment: float) -> float:
    """Return the log Bayes factor for including one basis, given the others."""
    prior_precision = model.precisions[COEFFICIENTS] * model.shrinkage[model.design.slots[position]]
    return 0.5 * (np.log(prior_precision / pivot) + moment**2 / pivot)


@kernel
def compute_log_bayes_factor(model: Regression, count: int, removed: int, adds_trial: bool) -> float:
    """Return the log Bayes factor of a move.

    The move removes the basis at position `removed` (0 for none), and adds the trial basis if `adds_trial`.
    """
    pivot, moment = append_factor_row(model, count) if adds_trial else (1.0, 0.0)
    log_ratio = 0.0
    if removed:
        # L⁻¹ times unit vector `removed`: the direction that only this basis adds to the span.
        tail_size, direction = count - removed, model.work
        for k in range(tail_size):
            row = model.factor[removed + k, removed:]
            direction[k] = ((k == 0) - dot(row, direction, k)) / row[k]
        squared_norm = dot(direction, direction, tail_size)
        projection = dot(model.whitened[removed:], direction, tail_size)
        log_ratio -= _compute_log_evidence(model, removed, 1 / squared_norm, projection / squared_norm)
        if adds_trial:
            overlap = dot(model.factor[count, removed:], direction, tail_size)
            pivot += overlap**2 / squared_norm
            moment += overlap * projection / squared_norm
    return log_ratio + (_compute_log_evidence(model, count, pivot, moment) if adds_trial else 0.0)


@kernel
def remove_factor_row(model: Regression, count: int, position: int) -> None:
    """Delete row `position` of L, and restore its triangular form by Givens rotations."""
    factor, whitened, freed_slot = model.factor, model.whitened, model.design.slots[position]
    for k in range(position, count - 1):
        model.design.slots[k] = model.design.slots[k + 1]
        for j in range(k + 2):
            factor[k, j] = factor[k + 1, j]
    model.design.slots[count - 1] = freed_slot
    for k in range(position, count - 1):
        norm = np.sqrt(factor[k, k] ** 2 + factor[k, k + 1] ** 2)
        cos, sin = factor[k, k] / norm, factor[k, k + 1] / norm
        for i in range(k, count - 1):
            left, right = factor[i, k], factor[i, k + 1]
            factor[i, k], factor[i, k + 1] = cos * left + sin * right, cos * right - sin * left
        left, right = whitened[k], whitened[k + 1]
        whitened[k], whitened[k + 1] = cos * left + sin * right, cos * right - sin * left


@kernel
def solve_coefficients(model: Regression, out: FloatArray) -> None:
    """Transform (K,) standard normals in `out` to a sample of the coefficients, or zeros to their mean."""
    for k in range(len(out)):
        out[k] += model.whitened[k]
    for k in range(len(out) - 1, -1, -1):
        out[k] /= model.factor[k, k]
        coefficient, row = out[k], model.factor[k]
        for j in range(k):
            out[j] -= coefficient * row[j]
