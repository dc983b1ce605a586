"""The local model of a leaf: a Gaussian process with a trend, conditioned on the runs in and near its cell.

Shapes: n points, d standard coordinates, D features, r coefficients, p trend terms, m rows of observations.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack, qr

from alwpr_cli.core.arrays import BoolArray, FloatArray
from alwpr_cli.numerics import kernels
from alwpr_cli.numerics.arithmetic import TINY
from alwpr_cli.surrogates.alwpr_gp.box_cox import BoxCoxTransform
from alwpr_cli.surrogates.alwpr_gp.kernel_spec import KernelSpec
from alwpr_cli.surrogates.alwpr_gp.likelihood import compute_gram_matrices, compute_noise_variances
from alwpr_cli.surrogates.alwpr_gp.observations import Observations
from alwpr_cli.surrogates.alwpr_gp.trend import compute_trend_matrix
from alwpr_cli.surrogates.protocol import Prediction

# A leave-one-out residual is weighted by this power of its variance, since new points resemble isolated
# runs more than clustered ones.
LOO_WEIGHT_EXPONENT = 0.3
# Sampling favours large values of a transformed scalar, so leave-one-out residuals understate its variance.
BOX_COX_VARIANCE_INFLATION = 1.6
# The variance that ill-conditioned arithmetic leaves in a coefficient, even where the model is exact.
ROUNDING_VARIANCE = 1e-18
# Added to squared errors, so that an exact fit has a finite logarithm.
MIN_SQUARED_ERROR = 1e-28


class LooResiduals(NamedTuple):
    """Leave-one-out results, in transformed units."""

    residuals: FloatArray  # (run count, r)
    variances: FloatArray  # (run count,), for a process variance of 1


class _PosteriorTerms(NamedTuple):
    """The posterior at n points. Its covariance is K - E'E + T'T, for a process variance of 1."""

    features: FloatArray  # (D, n)
    mean: FloatArray  # (n, r), in transformed units
    explained: FloatArray  # (m, n): E, the whitened cross-covariance
    trend_error: FloatArray  # (p, n): T, from the uncertainty of the trend coefficients


class LocalGaussianProcess:
    """Universal kriging (Rasmussen and Williams 2006, Eq. 2.42), with a process variance per coefficient."""

    def __init__(self, spec: KernelSpec, data: Observations, is_bounded: BoolArray) -> None:
        self.spec, self.data, self.is_bounded = spec, data, is_bounded
        self.block_weights = spec.feature_map.compute_block_weights(spec.theta)
        self.exponent = spec.box_cox_exponent or 0.0
        self.box_cox = None if spec.box_cox_exponent is None else BoxCoxTransform(data)
        self.targets = data.targets if self.box_cox is None else self.box_cox.transform_targets(self.exponent)
        self.features, trend = self._compute_features_and_trend(data.stencil_points)
        _, gram = compute_gram_matrices(data, self.features, self.block_weights, spec.smoothness)
        nugget = compute_noise_variances(data, spec["log_noise_variance"])
        for _ in range(40):  # A nugget that was fitted to fewer runs may be too small for these.
            self.cholesky, status = lapack.dpotrf((gram + np.diag(nugget)).T, overwrite_a=True)
            if not status:
                break
            nugget *= 4
        self.noise_variance = float(nugget[0] / data.noise_weights[0])
        whitened_trend, whitened_targets = (
            self._whiten_rows(data.apply_stencil(trend)),
            self._whiten_rows(self.targets),
        )
        self.trend_basis, self.trend_factor = qr(whitened_trend, mode="economic", check_finite=False)
        projected = self.trend_basis.T @ whitened_targets
        self.trend_coefficients = blas.dtrsm(1.0, self.trend_factor, projected)
        self.row_weights = blas.dtrsm(1.0, self.cholesky, whitened_targets - self.trend_basis @ projected)
        self.stencil_weights = np.ascontiguousarray(data.apply_stencil_transpose(self.row_weights))

    def predict_mean(self, points: FloatArray) -> FloatArray:
        """Return the (n, r) mean at (n, d) `points`."""
        features, trend = self._compute_features_and_trend(points)
        cross = self._compute_correlation(features, self.features)
        return self._inverse_transform(cross @ self.stencil_weights + trend @ self.trend_coefficients)

    def predict(self, points: FloatArray, include_noise: bool = True) -> Prediction:
        """Return the (n, r) mean and variance at (n, d) `points`."""
        features, mean, explained, trend_error = self._compute_posterior_terms(points)
        unit_variance = 1 - np.vecdot(explained.T, explained.T) + np.vecdot(trend_error.T, trend_error.T)
        unit_variance = np.maximum(unit_variance, 0) + include_noise * self.noise_variance
        mean, variance = self._inverse_transform(mean), self._scale_variance(features, mean, unit_variance)
        if self.box_cox and len(self.process_variances) == 1:
            variance += self.box_cox.compute_extrapolation_variance(mean)
        return Prediction(mean, variance)

    def predict_covariance(self, points: FloatArray) -> FloatArray:
        """Return the (n, n) posterior covariance at (n, d) `points`, for a process variance of 1."""
        features, _, explained, trend_error = self._compute_posterior_terms(points)
        prior = self._compute_correlation(features, features)
        return prior - explained.T @ explained + trend_error.T @ trend_error

    @cached_property
    def loo_residuals(self) -> LooResiduals:
        """The residual of each run when predicted without its value and derivatives (Dubrule 1983)."""
        run_count, basis = len(self.data), self.trend_basis
        # root @ root.T is the precision matrix with the trend projected out.
        root = lapack.dtrtri(self.cholesky)[0]
        root = blas.dgemm(-1.0, root @ basis, basis, 1.0, root, trans_b=True, overwrite_c=True)
        variances = 1 / np.maximum(np.einsum("ij,ij->i", root[:run_count], root[:run_count]), 1e-12)
        residuals = self.row_weights[:run_count] * variances[:, None]
        for run in np.unique(self.data.derivative_runs):
            rows = np.flatnonzero(self.data.row_runs == run)
            value_covariances = np.linalg.pinv(root[rows] @ root[rows].T, hermitian=True)[0]
            residuals[run] = value_covariances @ self.row_weights[rows]
            variances[run] = max(value_covariances[0], self.noise_variance)
        return LooResiduals(residuals, variances)

    @cached_property
    def loo_predictions(self) -> FloatArray:
        """(run count, r): the leave-one-out prediction of each run's coefficients."""
        return self._inverse_transform(self.targets[: len(self.data)] - self.loo_residuals.residuals)

    @cached_property
    def loo_error(self) -> float:
        """The mean squared leave-one-out error of the coefficients. It is positive."""
        return float(np.mean((self.loo_predictions - self.data.values) ** 2)) + MIN_SQUARED_ERROR

    @cached_property
    def process_variances(self) -> FloatArray:
        """(r,): the cross-validation estimate of the process variance."""
        residuals, variances = self.loo_residuals
        return np.average(residuals**2 / variances[:, None], axis=0, weights=variances**LOO_WEIGHT_EXPONENT)

    @cached_property
    def standardized_squared_residuals(self) -> FloatArray:
        """(run count,): each squared leave-one-out residual, divided by its expected value."""
        residuals, variances = self.loo_residuals
        return np.vecdot(residuals, residuals) / variances / (self.process_variances.sum() + TINY)

    def _compute_features_and_trend(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the (D, n) features and the (n, p) trend matrix of (n, d) `points`."""
        standardized = self.spec.standardize_points(points)
        features, _ = self.spec.feature_map(self.spec.theta, standardized)
        return features, compute_trend_matrix(standardized, self.is_bounded, self.spec.trend_terms)

    def _compute_posterior_terms(self, points: FloatArray) -> _PosteriorTerms:
        features, trend = self._compute_features_and_trend(points)
        cross = self._compute_correlation(features, self.features)
        mean = cross @ self.stencil_weights + trend @ self.trend_coefficients
        explained = self._whiten_rows(self.data.apply_stencil(cross.T), overwrite=True)
        trend_error = (
            blas.dtrsm(1.0, self.trend_factor, trend.T, trans_a=True) - self.trend_basis.T @ explained
        )
        return _PosteriorTerms(features, mean, explained, trend_error)

    @property
    def variance_inflation(self) -> float:
        """The correction for hyperparameters that were fitted to the runs that leave-one-out holds out.

        It grows with their number per row. A vector has more information per row than a scalar.
        """
        parameter_count = self.spec.hyperparameter_count + len(self.spec.trend_terms) - 1
        ratio = min(1.5, parameter_count / self.data.row_count / min(2, len(self.process_variances)))
        return 1.0 + 2 * ratio * (1 + ratio)

    @property
    def prior_sample_size(self) -> float:
        """The weight of 1 in the local scale: large if the kurtosis is near 3, as of normal residuals."""
        return 3 / max(float(np.mean(self.standardized_squared_residuals**2)) - 2, 0.5)

    def _scale_variance(
        self, features: FloatArray, mean: FloatArray, unit_variance: FloatArray
    ) -> FloatArray:
        """Return the (n, r) variance, given the (n, r) transformed `mean` and the (n,) `unit_variance`."""
        scales = self.variance_inflation * unit_variance * self._estimate_local_scale(features)
        variance = scales[:, None] * self.process_variances + ROUNDING_VARIANCE
        if self.box_cox is None:
            return variance
        if len(self.process_variances) == 1:
            variance *= BOX_COX_VARIANCE_INFLATION
        # The delta method, with a central difference over one std in a direction that mixes the modes.
        step = np.sqrt(variance) * (-1) ** (np.arange(variance.shape[1]) // 2)
        difference = 0.5 * (self._inverse_transform(mean + step) - self._inverse_transform(mean - step))
        return variance * (np.vecdot(difference, difference) / (variance.sum(axis=1) + TINY))[:, None]

    def _estimate_local_scale(self, features: FloatArray) -> FloatArray:
        """Return the (n,) local mean of `standardized_squared_residuals`, shrunk towards 1."""
        scale, squares = np.sqrt(self.block_weights)[:, None], self.standardized_squared_residuals
        run_features = self.features[:, : len(self.data)] * scale
        weights = self.loo_residuals.variances**LOO_WEIGHT_EXPONENT
        means, sample_sizes = kernels.interpolate_shepard(features * scale, run_features, squares, weights)
        return (means * sample_sizes + self.prior_sample_size) / (sample_sizes + self.prior_sample_size)

    def _compute_correlation(self, left: FloatArray, right: FloatArray) -> FloatArray:
        return kernels.compute_correlation(left, right, self.block_weights, self.spec.smoothness)

    def _whiten_rows(self, rows: FloatArray, overwrite: bool = False) -> FloatArray:
        return blas.dtrsm(1.0, self.cholesky, rows, trans_a=True, overwrite_b=overwrite)

    def _inverse_transform(self, values: FloatArray) -> FloatArray:
        return values if self.box_cox is None else self.box_cox.inverse_transform(self.exponent, values)
