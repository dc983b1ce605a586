"""The trend of a local Gaussian process: a sparse polynomial chaos expansion with (p, d) multi-indices."""

import numpy as np

from alwpr_cli.core.arrays import BoolArray, FloatArray, IntArray


def evaluate_polynomials(standardized: FloatArray, is_bounded: BoolArray, max_degree: int) -> FloatArray:
    """Return the (max_degree + 1, d, n) orthonormal polynomials at (d, n) points of unit variance.

    They are Legendre's where `is_bounded` and Hermite's elsewhere: b_{k+1} p_{k+1} = x p_k - b_k p_{k-1}.
    """
    degrees = np.arange(max_degree + 1.0)[:, None, None]
    recurrence = np.sqrt(np.where(is_bounded[:, None], 3 * degrees**2 / np.abs(4 * degrees**2 - 1), degrees))
    table = np.ones((max_degree + 1, *standardized.shape))
    for k in range(max_degree):
        table[k + 1] = (standardized * table[k] - recurrence[k] * table[k - 1]) / recurrence[k + 1]
    return table


def evaluate_terms(table: FloatArray, terms: IntArray) -> FloatArray:
    """Return the (p, n) tensor products of the polynomials in `table`, from `evaluate_polynomials`."""
    products = np.ones((len(terms), table.shape[2]))
    for axis in np.flatnonzero(terms.any(axis=0)):
        indices = np.flatnonzero(terms[:, axis])
        products[indices] *= table[terms[indices, axis], axis]
    return products


def compute_trend_matrix(standardized: FloatArray, is_bounded: BoolArray, terms: IntArray) -> FloatArray:
    """Return the (n, p) design matrix of `terms` at (d, n) `standardized` points."""
    if len(terms) == 1:
        return np.ones((standardized.shape[1], 1))
    return evaluate_terms(evaluate_polynomials(standardized, is_bounded, int(terms.max())), terms).T


def compute_term_costs(terms: IntArray) -> FloatArray:
    """Return the (p,) description lengths, in nats, of each multi-index and its coefficient's magnitude."""
    degrees = terms.sum(axis=1)
    axis_costs = 0.5 * np.log(terms.shape[1]) * (np.count_nonzero(terms, axis=1) + (degrees > 1))
    return np.where(degrees > 0, 1.5 + axis_costs + np.log(np.maximum(degrees, 1)), 0.0)
