"""The design matrix B of a changing set of basis functions, with derivative rows below the value rows."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from alwpr_cli.core.arrays import FloatArray, IntArray
from alwpr_cli.surrogates.bmars.hinges import INPUT, count_hinges, differentiate_basis, evaluate_basis, kernel

VALUES, DERIVATIVES = range(2)
# Rows of B are padded to a multiple of this length, so that vectorised loops have no remainder.
VECTOR_WIDTH = 32


class ResponseRows(NamedTuple):
    """The observations of one scalar function: n values, and some derivatives at m of the points."""

    points: FloatArray  # (d, n)
    values: FloatArray  # (n,)
    gradient_points: FloatArray  # (d, m)
    gradients: FloatArray  # (d, m); 0 where unknown
    is_known: FloatArray  # (d, m): 1 or 0


class DesignMatrix(NamedTuple):
    """S slots, each holding one basis function. `slots` lists those in the model, and then the trial slot.

    B is stored in single precision, since reading it dominates the cost of a step. Its products are computed
    from the rounded entries in double precision, so that B'B stays positive definite.
    """

    slots: IntArray  # (S,); the constant comes first
    bases: FloatArray  # (S, interaction limit, 4)
    values: np.ndarray  # (n, S)
    derivatives: np.ndarray  # (S, interaction limit, m): by the input of each hinge
    gram: FloatArray  # (2, S, S): B'B over each kind of row, at [slot, earlier slot]
    moments: FloatArray  # (2, S): B'y likewise
    column: FloatArray  # (n,): the values of the trial basis
    support: np.ndarray  # (n,): scratch; unsigned, to avoid Numba's negative-index check
    work: FloatArray  # (m,): scratch


def build_observations(points: FloatArray, values: FloatArray, gradients: FloatArray | None) -> ResponseRows:
    """Arrange (n, d) `points`, (n,) `values` and (n, d) `gradients`, which are NaN where unknown."""
    gradients = np.empty((0, points.shape[1])) if gradients is None else gradients
    is_known = np.isfinite(gradients)
    gradient_runs = np.flatnonzero(is_known.any(axis=1))
    order = KDTree(points).indices  # spatial order makes the support of a basis nearly contiguous
    gradients, is_known = np.where(is_known, gradients, 0.0)[gradient_runs], is_known[gradient_runs]
    arrays = points[order], values[order], points[gradient_runs], gradients, is_known
    return ResponseRows(*(np.array(array.T, dtype=float, order="C") for array in arrays))


def allocate_design(data: ResponseRows, slot_count: int, interaction: int) -> DesignMatrix:
    run_count, padded_size = len(data.values), -(-slot_count // VECTOR_WIDTH) * VECTOR_WIDTH
    return DesignMatrix(
        slots=np.arange(slot_count),
        bases=np.zeros((slot_count, interaction, 4)),
        values=np.zeros((run_count, padded_size), np.float32),
        derivatives=np.empty((slot_count, interaction, data.is_known.shape[1]), np.float32),
        gram=np.zeros((2, slot_count, padded_size)),
        moments=np.zeros((2, slot_count)),
        column=np.empty(run_count),
        support=np.empty(run_count, np.uint32),
        work=np.empty(data.is_known.shape[1]),
    )


@kernel
def dot(first: np.ndarray, second: FloatArray, length: int) -> float:
    total = 0.0
    for i in range(length):
        total += first[i] * second[i]
    return total


@kernel
def evaluate_trial_basis(design: DesignMatrix, data: ResponseRows, position: int) -> None:
    """Evaluate the basis at `position` on all rows, and its inner products with y and the bases up to it."""
    slot, column = design.slots[position], design.column
    evaluate_basis(design.bases[slot], data.points, column)
    moment = square = 0.0
    for i in range(len(column)):
        column[i] = np.float32(column[i])
        moment += column[i] * data.values[i]
        square += column[i] * column[i]
    last_slot = 0
    for other in design.slots[:position]:
        last_slot = max(last_slot, other)
    padded_size = (last_slot // VECTOR_WIDTH + 1) * VECTOR_WIDTH
    _multiply_sparse(design.values, column, design.support, design.gram[VALUES, slot, :padded_size])
    design.moments[VALUES, slot], design.gram[VALUES, slot, slot] = moment, square
    if len(design.work):
        _evaluate_trial_derivatives(design, data, position)


@kernel
def store_trial_basis(design: DesignMatrix, position: int) -> None:
    """Store the values from the last `evaluate_trial_basis` in B."""
    slot = design.slots[position]
    for i in range(len(design.column)):
        design.values[i, slot] = design.column[i]


@kernel
def _multiply_sparse(matrix: np.ndarray, column: FloatArray, support: np.ndarray, out: FloatArray) -> None:
    """Set out = column @ matrix. Only the rows where `column` is nonzero are read, four at a time."""
    nonzero_count = 0
    for i in range(len(column)):
        support[nonzero_count] = i
        nonzero_count += column[i] != 0
    for j in range(len(out)):
        out[j] = 0.0
    quarter = nonzero_count // 4
    for index in range(quarter):
        a, b = support[index], support[index + quarter]
        c, d = support[index + 2 * quarter], support[index + 3 * quarter]
        wa, wb, wc, wd = column[a], column[b], column[c], column[d]
        for j in range(len(out)):
            out[j] += wa * matrix[a, j] + wb * matrix[b, j] + wc * matrix[c, j] + wd * matrix[d, j]
    for a in support[4 * quarter : nonzero_count]:
        for j in range(len(out)):
            out[j] += column[a] * matrix[a, j]


@kernel
def _evaluate_trial_derivatives(design: DesignMatrix, data: ResponseRows, position: int) -> None:
    """Evaluate the derivative rows, where bases without a common input have an inner product of 0."""
    slot, column, run_count = design.slots[position], design.work, len(design.work)
    basis, products = design.bases[slot], design.gram[DERIVATIVES, slot]
    design.moments[DERIVATIVES, slot] = 0.0
    for other in design.slots[: position + 1]:
        products[other] = 0.0
    for h in range(count_hinges(basis)):
        input_index, stored = int(basis[h, INPUT]), design.derivatives[slot, h]
        differentiate_basis(basis, h, data.gradient_points, column)
        for i in range(run_count):
            stored[i] = column[i] * data.is_known[input_index, i]
            column[i] = stored[i]
        design.moments[DERIVATIVES, slot] += dot(data.gradients[input_index], column, run_count)
        for other in design.slots[: position + 1]:
            for g in range(count_hinges(design.bases[other])):
                if design.bases[other, g, INPUT] == input_index:
                    products[other] += dot(design.derivatives[other, g], column, run_count)


@kernel
def compute_squared_error(design: DesignMatrix, kind: int, sum_of_squares: float, beta: FloatArray) -> float:
    """Return |y - B beta|² over the rows of `kind`, VALUES or DERIVATIVES, where |y|² = `sum_of_squares`."""
    for k in range(len(beta)):
        slot = design.slots[k]
        products = design.gram[kind, slot]
        half_term = 0.5 * products[slot] * beta[k] - design.moments[kind, slot]
        for j in range(k):
            half_term += products[design.slots[j]] * beta[j]
        sum_of_squares += 2 * beta[k] * half_term
    return max(sum_of_squares, 0.0)
