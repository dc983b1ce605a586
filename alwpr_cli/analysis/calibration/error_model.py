"""The covariance of one output's residuals: noise, model discrepancy, and the surrogate's own error.

In units of each value's noise, it is diagonal in one fixed basis, so that a likelihood needs no
factorization. Shapes: n samples, N measured values, k directions of that basis.
"""

import numpy as np
from scipy.special import ndtr

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.arithmetic import TINY
from alwpr_cli.numerics.neighbors import compute_squared_distances
from alwpr_cli.numerics.selection import select_greedy_batch
from alwpr_cli.numerics.skeleton import find_skeleton
from alwpr_cli.outputs.measurements import MeasuredOutput
from alwpr_cli.surrogates.protocol import Prediction

# The prior of an inferred std is log-uniform between these multiples of the prior's RMS residual.
STD_PRIOR_RANGE = (1e-6, 3.0)
# The discrepancy's length scale, relative to the range of each condition and of the position in a vector.
# A much shorter one would be indistinguishable from noise, and a much longer one from the parameters.
DISCREPANCY_LENGTH = 0.5
# The discrepancy is represented by its values at this many measurements at most (the Nyström method).
MAX_LANDMARK_COUNT = 128
# The basis diagonalizes the discrepancy's covariance plus this multiple of the surrogate's. The latter
# vanishes as runs are added, so its approximation matters less.
SURROGATE_WEIGHT = 1e-6
# Directions with a smaller share of that sum are rounding error.
MIN_RELATIVE_VARIANCE = 1e-12
# The skeleton's relative error. It is negligible for a posterior up to 10,000 times narrower than the prior.
SKELETON_TOLERANCE = 1e-6


class ErrorModel:
    """The errors of one measured output.

    Attributes:
        scale_names: The labels of the inferred stds, each of which has one standard normal score.
        indices: (q,): the values that must be predicted. The predictions of the others follow from them.
        variance_weights: (q,): their variances times these sum to that of all values, in units of the noise.
    """

    def __init__(
        self, measured: MeasuredOutput, conditions: FloatArray, pilot: Prediction, errors: FloatArray
    ) -> None:
        """Build the basis.

        Args:
            measured: The N values.
            conditions: (N, d): the known coordinates of each value's experiment.
            pilot: (points, N): the surrogate at samples of the prior.
            errors: (a few points, paths, N): the deviations of its sample paths.
        """
        self.measured, stds = measured, {"noise": measured.noise, "discrepancy": measured.discrepancy}
        self.scale_names = [f"{key}({measured.name})" for key, value in stds.items() if value is None]
        self._reference_std = np.sqrt(np.mean((pilot.mean - measured.values) ** 2)) or 1.0
        # (2, N): the stds of noise and discrepancy, with 1 where a factor on them is inferred.
        self._stds = np.array(
            [np.ones_like(measured.values) if std is None else std for std in stds.values()]
        )
        units, amplitudes = self._stds
        features = np.empty((0, len(units)))
        if amplitudes.any():
            features = (
                _compute_matern_features(np.column_stack([conditions, measured.positions]))
                * amplitudes
                / units
            )
        self._directions, self._surrogate_shares, self._discrepancy_variances = _diagonalize_errors(
            errors / units, features
        )

        self.indices, self._targets, self._outside_square = (
            np.arange(len(units)),
            measured.values / units,
            0.0,
        )
        self._expansion = None
        if skeleton := find_skeleton(pilot.mean / units, SKELETON_TOLERANCE):
            # Residuals are then computed in a small subspace. Their part outside it is constant.
            basis = np.linalg.qr(np.hstack([self._directions, skeleton.expansion.T]))[0]
            targets = self._targets - skeleton.offset
            self.indices, self._targets, self._expansion = (
                skeleton.indices,
                targets @ basis,
                skeleton.expansion @ basis,
            )
            self._directions = basis.T @ self._directions
            self._outside_square = np.sum((targets - basis @ self._targets) ** 2)
        variances = np.median(pilot.variance, axis=0) / units**2 + TINY
        self.variance_weights = variances.sum() / variances[self.indices].sum() / units[self.indices] ** 2

    def compute_scales(self, scores: FloatArray) -> FloatArray:
        """Map (n, len(scale_names)) scores to the inferred stds, in the output's units."""
        low, high = STD_PRIOR_RANGE
        return self._reference_std * low * (high / low) ** ndtr(scores)

    def compute_variances(self, scores: FloatArray) -> FloatArray:
        """Map (n, len(scale_names)) scores to the (n, N) variances of noise plus discrepancy."""
        return self._compute_variance_factors(scores).T @ self._stds**2

    def whiten_residuals(
        self, predictions: FloatArray, surrogate_variance: FloatArray, scores: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the squared residuals and the surrogate's variances, over the variances of the other errors.

        Both are (n, k + 1), and the last column sums all further directions. The third array is the (n,) log
        determinant of the other errors. `predictions` is (n, q), and the (n,) `surrogate_variance` is the
        total variance of all values, in units of the noise.
        """
        noise, discrepancy = self._compute_variance_factors(scores)
        scaled = predictions / self._stds[0, self.indices]
        residuals = self._targets - (scaled if self._expansion is None else scaled @ self._expansion)
        squares = np.square(residuals @ self._directions)
        remainder = (
            np.maximum(np.vecdot(residuals, residuals) - squares.sum(axis=1), 0) + self._outside_square
        )
        variances = noise[:, None] + np.outer(discrepancy, self._discrepancy_variances)
        return (
            np.column_stack([squares / variances, remainder / noise]),
            np.column_stack([np.outer(surrogate_variance, self._surrogate_shares) / variances, 0 * noise]),
            np.log(variances).sum(axis=1) + (self._stds.shape[1] - squares.shape[1]) * np.log(noise),
        )

    def _compute_variance_factors(self, scores: FloatArray) -> FloatArray:
        """Return the (2, n) factors on the variances of noise and discrepancy: 1 unless inferred."""
        factors = np.ones((2, len(scores)))
        factors[[self.measured.noise is None, self.measured.discrepancy is None]] = (
            self.compute_scales(scores).T ** 2
        )
        return factors


def _diagonalize_errors(
    errors: FloatArray, features: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return (N, k) orthonormal directions, and the surrogate's and discrepancy's (k,) variances in them.

    The former come from (points, paths, N) `errors`, and sum to 1. The latter come from (m, N) `features`.
    """
    norms = np.linalg.norm(errors, axis=(1, 2), keepdims=True)
    errors = np.concatenate(errors / (norms * np.sqrt(np.count_nonzero(norms)) + TINY))
    stacked = np.vstack([features / (np.linalg.norm(features) + TINY), np.sqrt(SURROGATE_WEIGHT) * errors])
    _, singular_values, directions = np.linalg.svd(stacked, full_matrices=False)
    directions = directions[singular_values**2 > MIN_RELATIVE_VARIANCE * singular_values[0] ** 2].T
    return (
        directions,
        np.sum((errors @ directions) ** 2, axis=0),
        np.sum((features @ directions) ** 2, axis=0),
    )


def _compute_matern_features(coordinates: FloatArray) -> FloatArray:
    """Return (m, N) features whose Gram matrix is the Matérn 3/2 correlation of (N, c) `coordinates`."""
    points = coordinates / np.where(ranges := np.ptp(coordinates, axis=0), ranges * DISCREPANCY_LENGTH, 1)
    indices = select_greedy_batch(points, points.mean(axis=0)[None], min(len(points), MAX_LANDMARK_COUNT))
    distances = np.sqrt(3 * compute_squared_distances(points[indices], points))
    correlations = (1 + distances) * np.exp(-distances)
    eigenvalues, eigenvectors = np.linalg.eigh(correlations[:, indices])
    is_kept = eigenvalues > MIN_RELATIVE_VARIANCE * eigenvalues[-1]
    return (eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])).T @ correlations
