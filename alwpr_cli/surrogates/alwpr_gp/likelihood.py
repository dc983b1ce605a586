"""The covariance matrix K of m rows of observations, and their restricted likelihood (REML)."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.kernels import compute_correlation
from alwpr_cli.surrogates.alwpr_gp.observations import DIFFERENCE_STEP, Observations

EPSILON = float(np.finfo(float).eps)
# The prior of a trend coefficient is this many times as wide as its magnitude, so it is weakly informative.
COEFFICIENT_PRIOR_WIDTH = 2.0


def compute_noise_variances(data: Observations, log_variances: FloatArray) -> FloatArray:
    """Return the (m,) nugget of K: the noise from (2,) `log_variances`, plus jitter for rounding error."""
    (value_noise, derivative_noise), jitter = log_variances, EPSILON * data.row_count**0.5
    variances = np.full(data.row_count, np.exp(derivative_noise) + jitter / DIFFERENCE_STEP**2)
    variances[: len(data)] = np.exp(value_noise) * data.noise_weights + 2 * jitter
    return variances


def compute_gram_matrices(
    data: Observations, features: FloatArray, block_weights: FloatArray, smoothness: int
) -> tuple[FloatArray, FloatArray]:
    """Return the (s, s) correlations of the stencil points, with (D, s) `features`, and those of the m rows.

    Both are new arrays, of which only the lower triangles are valid.
    """
    stencil = compute_correlation(features, features, block_weights, smoothness, not data.has_derivatives)
    rows = data.apply_stencil(data.apply_stencil(stencil).T) if data.has_derivatives else stencil
    return stencil, np.array(rows, order="C")


@dataclass(frozen=True)
class RestrictedLikelihood:
    """The negative log likelihood (Harville 1974) of (m, r) targets y with an (m, p) trend matrix F:

        (m - p) / 2 log(Σ y'Py) + log|K| / 2 + log|F'K⁻¹F| / 2,   P = K⁻¹ - K⁻¹F (F'K⁻¹F)⁻¹ F'K⁻¹

    The sum is over the r coefficients, so those with the largest residuals dominate.
    """

    value: float
    target_gradient: FloatArray  # (m, r): the derivative by y
    covariance_gradient: FloatArray  # (m, m): twice the derivative by K, in the lower triangle
    trend_factor: FloatArray  # (p, p): R in the QR factorisation of the whitened F, in the upper triangle
    projected_targets: FloatArray  # (p, r): Q' times the whitened y
    process_variance: float

    @classmethod
    def compute(
        cls, cholesky: FloatArray, trend: FloatArray, targets: FloatArray, min_squares: float
    ) -> RestrictedLikelihood:
        """Evaluate from K's upper `cholesky` factor, overwriting it. `min_squares` is added to Σ y'Py."""
        term_count = trend.shape[1]
        degrees_of_freedom = max(len(trend) - term_count, 1)
        whitened = blas.dtrsm(1.0, cholesky, np.hstack([trend, targets]), trans_a=True)
        qr_factors, reflector_scales, _, _ = lapack.dgeqrf(whitened[:, :term_count])
        trend_basis = lapack.dorgqr(qr_factors, reflector_scales)[0]
        projected = trend_basis.T @ whitened[:, term_count:]
        residuals = whitened[:, term_count:] - trend_basis @ projected
        variance = (np.vdot(residuals, residuals) + min_squares) / degrees_of_freedom
        value = 0.5 * degrees_of_freedom * np.log(2 * np.pi * np.e * variance)
        value += np.log(cholesky.diagonal()).sum() + np.log(np.abs(qr_factors.diagonal())).sum()

        whitened[:, :term_count], whitened[:, term_count:] = trend_basis, residuals / np.sqrt(variance)
        solved = blas.dtrsm(1.0, cholesky, whitened, overwrite_b=True)
        precision = lapack.dpotri(cholesky, overwrite_c=True)[0]
        covariance_gradient = blas.dsyrk(-1.0, solved, 1.0, precision, overwrite_c=True).T
        target_gradient = solved[:, term_count:] / np.sqrt(variance)
        return cls(value, target_gradient, covariance_gradient, qr_factors[:term_count], projected, variance)

    def compute_trend_penalty(self) -> float:
        """Return the nats that a proper prior on the trend coefficients adds, for comparing trends."""
        inverse = lapack.dtrtri(np.triu(self.trend_factor))[0]
        mean_squares = np.sum((inverse @ self.projected_targets) ** 2, axis=1)
        mean_squares += self.process_variance * np.sum(inverse**2, axis=1)
        return float(np.log(COEFFICIENT_PRIOR_WIDTH * np.sqrt(mean_squares[1:])).sum())
