"""The training data of a local Gaussian process: values at n runs, and g partial derivatives at them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from alwpr_cli.core.arrays import FloatArray, IntArray
from alwpr_cli.numerics.selection import subsample_indices

# A derivative is modelled as a central difference of the process, so no kernel, warp or trend needs
# derivative code. This step, in standard deviations of the runs, balances truncation and rounding error.
DIFFERENCE_STEP = 2e-3


@dataclass(frozen=True)
class PivotOutputs:
    """r positive output columns that determine the r coefficients. The Box-Cox transform acts on these."""

    offset: FloatArray  # (r,)
    matrix: FloatArray  # (r, r)
    inverse: FloatArray  # (r, r)

    def expand(self, coefficients: FloatArray) -> FloatArray:
        """Return the (n, r) outputs for (n, r) `coefficients`."""
        return self.offset + coefficients @ self.matrix


@dataclass(frozen=True)
class Observations:
    """n + g *rows*, values before derivatives, which are linear in the process at n + 2g *stencil points*."""

    points: FloatArray  # (n, d)
    values: FloatArray  # (n, r)
    derivative_runs: IntArray  # (g,), ascending
    derivative_axes: IntArray  # (g,)
    derivatives: FloatArray  # (g, r)
    pivots: PivotOutputs | None  # None if an output changes sign
    noise_weights: FloatArray  # (n,): the relative noise variance of each value

    @classmethod
    def create(
        cls,
        points: FloatArray,
        values: FloatArray,
        gradients: FloatArray | None = None,
        pivots: PivotOutputs | None = None,
        noise_weights: FloatArray | None = None,
    ) -> Observations:
        """Collect the derivatives from (n, d, r) `gradients`, which are NaN where unknown."""
        if gradients is None:
            gradients = np.empty((0, 0, values.shape[1]))
        runs, axes = np.nonzero(np.isfinite(gradients).all(axis=2))
        weights = np.ones(len(points)) if noise_weights is None else noise_weights
        return cls(points, values, runs, axes, gradients[runs, axes], pivots, weights)

    def __len__(self) -> int:
        return len(self.points)

    @property
    def row_count(self) -> int:
        return len(self.points) + len(self.derivatives)

    @property
    def has_derivatives(self) -> bool:
        return len(self.derivatives) > 0

    def select_runs(self, indices: IntArray, max_rows: int) -> Observations:
        """Return the runs at ascending `indices`, with as many of their derivatives as `max_rows` allows."""
        kept = np.flatnonzero(np.isin(self.derivative_runs, indices))
        kept = subsample_indices(kept, max(max_rows - len(indices), 0))
        runs, axes = np.searchsorted(indices, self.derivative_runs[kept]), self.derivative_axes[kept]
        points, values = self.points[indices], self.values[indices]
        return Observations(
            points, values, runs, axes, self.derivatives[kept], self.pivots, self.noise_weights[indices]
        )

    @cached_property
    def input_stds(self) -> FloatArray:
        """(d,): the standard deviation of `points`, or 1 along an axis where they are constant."""
        stds = self.points.std(axis=0)
        return np.where(stds > 1e-9, stds, 1.0)

    @cached_property
    def stencil_points(self) -> FloatArray:
        """(n + 2g, d): the runs, the forward points and the backward points."""
        steps = DIFFERENCE_STEP * np.diag(self.input_stds)[self.derivative_axes]
        centers = self.points[self.derivative_runs]
        return np.vstack([self.points, centers + steps, centers - steps])

    @cached_property
    def targets(self) -> FloatArray:
        """(n + g, r): the rows, with derivatives scaled by `input_stds`."""
        return np.vstack([self.values, self.derivatives * self.input_stds[self.derivative_axes, None]])

    @cached_property
    def row_runs(self) -> IntArray:
        """(n + g,): the run index of each row."""
        return np.concatenate([np.arange(len(self)), self.derivative_runs])

    def apply_stencil(self, stencil_values: FloatArray) -> FloatArray:
        """Return the (n + g, ...) values and central differences of (n + 2g, ...) `stencil_values`."""
        if not self.has_derivatives:
            return stencil_values
        values, forward, backward = np.split(stencil_values, [len(self), self.row_count])
        return np.concatenate([values, (forward - backward) / (2 * DIFFERENCE_STEP)])

    def apply_stencil_transpose(self, row_values: FloatArray) -> FloatArray:
        """Apply the transpose of `apply_stencil`, from (n + g, ...) to (n + 2g, ...)."""
        if not self.has_derivatives:
            return row_values
        differences = row_values[len(self) :] / (2 * DIFFERENCE_STEP)
        return np.concatenate([row_values[: len(self)], differences, -differences])
