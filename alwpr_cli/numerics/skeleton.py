"""Columns of a matrix that determine the others (the interpolative decomposition; Cheng et al. 2005)."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr, solve_triangular

from alwpr_cli.core.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class Skeleton:
    """A row of N values is `offset + row[indices] @ expansion`."""

    indices: IntArray  # (q,)
    offset: FloatArray  # (N,)
    expansion: FloatArray  # (q, N)


def find_skeleton(rows: FloatArray, tolerance: float) -> Skeleton | None:
    """Return the skeleton of (n, N) `rows`, to a `tolerance` relative to the most variable column.

    Return None if it needs over half of the columns, which saves little, or half as many columns as there
    are rows, which would not vouch for further rows.
    """
    mean = rows.mean(axis=0)
    factor, order = qr(rows - mean, mode="r", pivoting=True)
    rank = max(1, int(np.sum(np.abs(factor.diagonal()) > tolerance * abs(factor[0, 0]))))
    if 2 * rank > min(rows.shape) or not factor[0, 0]:
        return None
    expansion = solve_triangular(factor[:rank, :rank], factor[:rank])[:, np.argsort(order)]
    return Skeleton(order[:rank], mean - mean[order[:rank]] @ expansion, expansion)
