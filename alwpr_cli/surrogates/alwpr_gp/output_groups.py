"""The groups of outputs that share a tree, and an output basis that is block diagonal in them."""

import numpy as np
from scipy.linalg import lu

from alwpr_cli.core.arrays import FloatArray, IntArray
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.alwpr_gp.observations import Observations, PivotOutputs
from alwpr_cli.surrogates.basis import OutputBasis, build_pod_basis
from alwpr_cli.surrogates.protocol import Dataset

type OutputGroup = tuple[str, ...]  # the names of the outputs that share a tree

# A basis may always truncate this fraction of the variance, which is rounding error.
MIN_TRUNCATION = 1e-14
# A vector that needs more modes is mostly noise. Scalars that share a group get one more mode each.
MAX_MODE_COUNT = 256


def get_group_columns(layout: OutputLayout, names: OutputGroup) -> IntArray:
    return np.r_[tuple(layout.slices[name] for name in names)]


def build_grouped_basis(
    values: FloatArray, layout: OutputLayout, groups: list[OutputGroup], tolerances: FloatArray
) -> tuple[OutputBasis, IntArray]:
    """Return a POD basis of (n, M) `values` per group, and the (groups + 1,) offsets of their coefficients.

    `tolerances` (groups,) are the fractions of variance that may be truncated. An output in none of
    the `groups` gets a scale of 0.
    """
    offset, scale, residual = np.zeros((3, layout.size))
    blocks = []
    for names, tolerance in zip(groups, np.maximum(tolerances, MIN_TRUNCATION), strict=True):
        columns = get_group_columns(layout, names)
        group_layout = OutputLayout({name: layout.shapes[name] for name in names})
        group_values = values if len(columns) == layout.size else values[:, columns]
        basis = build_pod_basis(group_values, group_layout, tolerance, MAX_MODE_COUNT + len(names))
        offset[columns], scale[columns], residual[columns] = basis.offset, basis.scale, basis.residual
        blocks.append((columns, basis))
    group_offsets = np.cumsum([0, *(basis.rank for _, basis in blocks)])
    modes = np.zeros((group_offsets[-1], layout.size))
    for start, (columns, basis) in zip(group_offsets[:-1], blocks, strict=True):
        modes[start : start + basis.rank, columns] = basis.modes
    return OutputBasis(offset, scale, modes, residual), group_offsets


def create_group_observations(
    data: Dataset, basis: OutputBasis, group: slice, coefficients: FloatArray
) -> Observations:
    """Return the training data of one tree: the slice `group` of the (n, r) `coefficients` of `data`."""
    assert basis.modes is not None
    columns = np.flatnonzero(basis.modes[group].any(axis=0) & (basis.scale > 0))
    values = np.ascontiguousarray(coefficients[:, group])
    if not len(columns):
        return Observations.create(data.points, values)
    modes, scale, gradients = basis.modes[group, columns], basis.scale[columns], data.gradients
    if gradients is not None:
        gradients = gradients[:, :, columns] @ (modes / scale).T
    if data.noise_weights is not None:  # The mean of a Box-Cox transform would not give the mean response.
        return Observations.create(data.points, values, gradients, noise_weights=data.noise_weights)
    minima, maxima = data.values.min(axis=0)[columns], data.values.max(axis=0)[columns]
    if np.any((minima <= 0) & (maxima >= 0)):
        return Observations.create(data.points, values, gradients)
    # The pivots of an LU factorisation are the DEIM interpolation points (Chaturantabut and Sorensen 2010).
    pivots = np.argsort(lu(modes.T, p_indices=True, check_finite=False)[0])[: len(modes)]
    signs = np.sign(minima[pivots])
    offset, matrix = signs * (basis.offset[columns] / scale)[pivots], signs * modes[:, pivots]
    return Observations.create(
        data.points, values, gradients, PivotOutputs(offset, matrix, np.linalg.pinv(matrix))
    )
