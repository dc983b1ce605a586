"""The output basis, which reduces the outputs to the scalar functions that the chains fit."""

import numpy as np
from scipy.linalg import block_diag

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.basis import OutputBasis, build_pod_basis, build_scaled_basis

# Modes below this share of an output's variance are smaller than the error in its leading modes.
POD_TOLERANCE = 1e-7


def build_output_basis(values: FloatArray, layout: OutputLayout, max_modes: int) -> OutputBasis:
    """Return a basis for the (n, M) `values`, with separate principal modes for each named output.

    Separate modes keep a rough output from degrading a smooth one.
    """
    if layout.size == len(layout.shapes):
        return build_scaled_basis(values, layout)
    parts = [
        build_pod_basis(
            values[:, columns], OutputLayout({name: layout.shapes[name]}), POD_TOLERANCE, max_modes
        )
        for name, columns in layout.slices.items()
    ]
    return OutputBasis(
        offset=np.concatenate([part.offset for part in parts]),
        scale=np.concatenate([part.scale for part in parts]),
        modes=block_diag(*(part.modes for part in parts)),
        residual=np.concatenate([part.residual for part in parts]),
    )


def reduce_gradients(basis: OutputBasis, gradients: FloatArray) -> FloatArray:
    """Project (n, d, M) `gradients` to (n, d, r). A mode's derivative is NaN if that of any entry is."""
    if basis.modes is None:
        return basis.project_differences(gradients)
    entries = ((basis.modes != 0) & (basis.scale > 0)).T.astype(float)
    reduced = np.empty((*gradients.shape[:2], basis.rank))
    for run, derivatives in enumerate(gradients):
        is_unknown = np.isnan(derivatives)
        reduced[run] = basis.project_differences(np.where(is_unknown, 0.0, derivatives))
        reduced[run, is_unknown @ entries > 0] = np.nan
    return reduced


def match_modes(old: OutputBasis, new: OutputBasis) -> list[int]:
    """Return the most similar old mode for each new mode. Modes rotate and reorder as runs are added."""
    if old.modes is None or new.modes is None:
        return list(range(new.rank))
    return np.argmax(np.abs(new.modes @ old.modes.T), axis=1).tolist()
