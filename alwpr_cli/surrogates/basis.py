"""The output basis: a row of M outputs as an affine function of r coefficients."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from alwpr_cli.core.arrays import FloatArray, IntArray, State, iterate_chunks
from alwpr_cli.numerics.arithmetic import TINY, divide_safely
from alwpr_cli.outputs.layout import OutputLayout

# A column whose range is below this fraction of its magnitude varies only by rounding error.
CONSTANT_RELATIVE_RANGE = 1e-14
# Eigenvalues of a Gram matrix below this fraction of the largest are rounding error.
MIN_RELATIVE_EIGENVALUE = 1e-15
# The truncation error is estimated with at most this many modes per run, so that a residual remains.
MAX_MODES_PER_RUN = 0.8


@dataclass(frozen=True)
class OutputBasis:
    """row = offset + (coefficients @ modes) * scale. Without modes, each output is its own coefficient."""

    offset: FloatArray  # (M,)
    scale: FloatArray  # (M,); 0 for a constant output
    modes: FloatArray | None  # (r, M), orthonormal rows
    residual: FloatArray  # (M,): the variance of a new run's truncation error, in the user's units

    @property
    def rank(self) -> int:
        return len(self.offset if self.modes is None else self.modes)

    def expand(self, coefficients: FloatArray, columns: slice | IntArray = slice(None)) -> FloatArray:
        """Map (n, r) `coefficients` to the `columns` of (n, M) outputs."""
        if self.modes is None:
            return self.offset[columns] + coefficients[:, columns] * self.scale[columns]
        outputs = coefficients @ self._scaled_modes[:, columns]
        outputs += self.offset[columns]
        return outputs

    def expand_variance(self, variances: FloatArray, columns: slice | IntArray = slice(None)) -> FloatArray:
        """Map (n, r) `variances` of independent coefficients to those of the outputs' `columns`."""
        if self.modes is None:
            return self.residual[columns] + variances[:, columns] * self.scale[columns] ** 2
        outputs = variances @ self._squared_modes[:, columns]
        outputs += self.residual[columns]
        return outputs

    def project(self, values: FloatArray) -> FloatArray:
        """Map (..., M) outputs to (..., r) coefficients."""
        return self.project_differences(values - self.offset)

    def project_differences(self, differences: FloatArray) -> FloatArray:
        """Map (..., M) differences or derivatives of outputs to those of the (..., r) coefficients."""
        scaled = differences / np.where(self.scale > 0, self.scale, np.inf)
        if np.isnan(scaled).any():
            scaled[..., self.scale == 0] = 0.0  # the derivative of a constant need not be given
        return scaled if self.modes is None else scaled @ self.modes.T

    def expand_differences(self, differences: FloatArray, columns: slice = slice(None)) -> FloatArray:
        """Map (n, r) `differences` of coefficients to those of `columns`, in units of `scale`."""
        return differences[:, columns] if self.modes is None else differences @ self.modes[:, columns]

    def sum_products(self, first: FloatArray, second: FloatArray) -> FloatArray:
        """Return the (M,) sums over n of the product of two expanded differences, without forming (n, M)."""
        if self.modes is None:
            return np.einsum("nm,nm->m", first, second)
        return np.einsum("rm,rm->m", (first.T @ second) @ self.modes, self.modes)

    def select_columns(self, columns: IntArray) -> OutputBasis:
        """Return the basis of some columns. Without modes, its coefficients are those columns alone."""
        modes = None if self.modes is None else np.ascontiguousarray(self.modes[:, columns])
        return OutputBasis(self.offset[columns], self.scale[columns], modes, self.residual[columns])

    def add_residual_mode(self) -> OutputBasis:
        """Return a basis with one more mode, whose coefficient is the truncation error over its std."""
        if self.modes is None:
            return self
        mode = divide_safely(np.sqrt(self.residual), self.scale, 0.0)
        return OutputBasis(
            self.offset, self.scale, np.vstack([self.modes, mode]), np.zeros_like(self.residual)
        )

    @cached_property
    def _scaled_modes(self) -> FloatArray:
        assert self.modes is not None
        return self.modes * self.scale

    @cached_property
    def _squared_modes(self) -> FloatArray:
        return np.square(self._scaled_modes)

    def get_state(self) -> State:
        modes = {} if self.modes is None else {"modes": self.modes}
        return {"offset": self.offset, "scale": self.scale, "residual": self.residual, **modes}

    @classmethod
    def from_state(cls, state: State) -> OutputBasis:
        return cls(state["offset"], state["scale"], state.get("modes"), state["residual"])


def build_scaled_basis(values: FloatArray, layout: OutputLayout) -> OutputBasis:
    """Return the basis that centres (n, M) `values` and scales each output to a total variance of 1."""
    varies = np.ptp(values, axis=0) > CONSTANT_RELATIVE_RANGE * np.abs(values[0])
    offset = np.where(varies, values.mean(axis=0), values[0])
    stds = np.sqrt(layout.sum_by_output(np.where(varies, values.var(axis=0), 0.0)))
    scale = layout.broadcast_to_columns(stds)
    return OutputBasis(offset, scale * varies, None, np.zeros_like(offset))


def build_pod_basis(
    values: FloatArray, layout: OutputLayout, tolerance: float, max_rank: int | None = None
) -> OutputBasis:
    """Return the proper orthogonal decomposition of (n, M) `values`, by the method of snapshots.

    It has the fewest modes, up to `max_rank`, that truncate at most `tolerance` of an output's variance.
    """
    basis = build_scaled_basis(values, layout)
    scaled = basis.project(values)
    run_count, size = scaled.shape
    # The smaller Gram matrix gives the modes at a tenth of the cost of a singular value decomposition.
    eigenvalues, eigenvectors = np.linalg.eigh(scaled @ scaled.T if run_count < size else scaled.T @ scaled)
    eigenvalues = np.where(eigenvalues > MIN_RELATIVE_EIGENVALUE * eigenvalues[-1], eigenvalues, 0.0)
    rank = max(
        1, min(int(np.sum(np.cumsum(eigenvalues) / run_count > tolerance)), max_rank or size, run_count - 1)
    )
    leading = eigenvectors[:, : -rank - 1 : -1]
    modes = np.ascontiguousarray((np.linalg.qr(scaled.T @ leading)[0] if run_count < size else leading).T)
    residual = _estimate_truncation_error(scaled, modes) if rank < np.count_nonzero(basis.scale) else 0.0
    return OutputBasis(basis.offset, basis.scale, modes, residual * basis.scale**2)


def _estimate_truncation_error(scaled: FloatArray, modes: FloatArray) -> FloatArray:
    """Return the (M,) mean squared residual of a new run outside (r, M) `modes`. Overwrite (n, M) `scaled`.

    The modes were fitted to these runs, so each residual is inflated by its leverage, as in leave-one-out
    regression.
    """
    modes = modes[: int(MAX_MODES_PER_RUN * (len(scaled) - 1))]
    coefficients = scaled @ modes.T
    leverages = np.sum(coefficients**2 / (np.sum(coefficients**2, axis=0) + TINY), axis=1) + 1 / len(scaled)
    for rows in iterate_chunks(*scaled.shape):
        scaled[rows] -= coefficients[rows] @ modes
    return (
        np.maximum(1 - leverages, 1 - MAX_MODES_PER_RUN) ** -2 @ np.square(scaled, out=scaled) / len(scaled)
    )
