"""Maximum a posteriori estimation of the hyperparameters of a given kernel structure."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.linalg import lapack

from alwpr_cli.core.arrays import BoolArray, FloatArray
from alwpr_cli.numerics import kernels
from alwpr_cli.numerics.bfgs import minimize_bfgs
from alwpr_cli.surrogates.alwpr_gp.box_cox import BoxCoxTransform
from alwpr_cli.surrogates.alwpr_gp.hyperprior import JointHyperprior, compute_complexity_penalty
from alwpr_cli.surrogates.alwpr_gp.kernel_spec import KernelSpec
from alwpr_cli.surrogates.alwpr_gp.likelihood import (
    RestrictedLikelihood,
    compute_gram_matrices,
    compute_noise_variances,
)
from alwpr_cli.surrogates.alwpr_gp.observations import Observations
from alwpr_cli.surrogates.alwpr_gp.trend import compute_trend_matrix

# The likelihood pools a vector's coefficients as one output, although they carry more information than one.
VECTOR_LIKELIHOOD_WEIGHT = 2
# A smaller improvement, in nats per row, has no effect on predictions.
MIN_IMPROVEMENT_PER_ROW = 0.002
# Many coefficients are projected onto this many, which approximately preserves their sum of squares.
SKETCH_SIZE = 16


@cache
def _get_sketch_matrix(rank: int) -> FloatArray:
    """Return a fixed (rank, SKETCH_SIZE) random projection (Johnson and Lindenstrauss 1984)."""
    return np.random.default_rng(0).choice([-1.0, 1.0], (rank, SKETCH_SIZE)) / SKETCH_SIZE**0.5


class NegativeLogPosterior:
    """The objective over the k active hyperparameters of `spec`: `RestrictedLikelihood` plus the prior."""

    def __init__(self, spec: KernelSpec, data: Observations, is_bounded: BoolArray) -> None:
        self.spec, self.data, self.prior = spec, data, JointHyperprior(spec)
        self.standardized = spec.standardize_points(data.stencil_points)
        self.trend = data.apply_stencil(compute_trend_matrix(self.standardized, is_bounded, spec.trend_terms))
        self.box_cox = None if spec.box_cox_exponent is None else BoxCoxTransform(data)
        self.targets = self._compute_targets(1.0)
        self.min_squares = 1e-30 * np.sum(data.targets**2) + 1e-200
        self.likelihood_weight = VECTOR_LIKELIHOOD_WEIGHT if data.values.shape[1] > 2 else 1

    def __call__(self, active_values: FloatArray) -> tuple[float, FloatArray]:
        """Return the value, which is infinite on a numerical failure, and the (k,) gradient."""
        likelihood, gradient = self._evaluate_likelihood(self._expand_theta(active_values))
        if likelihood is None:
            return np.inf, gradient[self.spec.is_active]
        prior_value, prior_gradient = self.prior(active_values)
        value = self.likelihood_weight * likelihood.value + prior_value
        gradient = self.likelihood_weight * gradient[self.spec.is_active] + prior_gradient
        return (value if np.isfinite(value + gradient.sum()) else np.inf), gradient

    def fit(self, incumbent_cost: float = np.inf) -> tuple[KernelSpec, float]:
        """Return the optimised spec and its cost in nats: the minimum, plus the complexity penalties.

        The optimisation stops early if it is unlikely to get below `incumbent_cost`.
        """
        spec = self.spec
        with np.errstate(all="ignore"):
            tolerance = self.likelihood_weight * max(0.1, MIN_IMPROVEMENT_PER_ROW * self.data.row_count)
            start, incumbent = spec.theta[spec.is_active], incumbent_cost - compute_complexity_penalty(spec)
            optimum, value = minimize_bfgs(self, start, self.prior.step_sizes, tolerance, incumbent)
            spec = replace(spec, theta=self._expand_theta(optimum))
            if (
                np.isfinite(value)
                and spec.has_trend
                and (likelihood := self._evaluate_likelihood(spec.theta)[0])
            ):
                value += self.likelihood_weight * likelihood.compute_trend_penalty()
        return spec, value + compute_complexity_penalty(spec)

    def _evaluate_likelihood(self, theta: FloatArray) -> tuple[RestrictedLikelihood | None, FloatArray]:
        """Return the likelihood, or None if K is not positive definite, and its gradient by all of `theta`.

        The gradient is tr(W dK/dθ) / 2 (Rasmussen and Williams 2006, Eq. 5.9), in reverse mode.
        """
        data, slices, smoothness = self.data, self.spec.slices, self.spec.smoothness
        features, backpropagate = self.spec.feature_map(theta, self.standardized)
        block_weights, gradient = self.spec.feature_map.compute_block_weights(theta), np.zeros(len(theta))
        log_noise, (exponent,) = theta[slices["log_noise_variance"]], theta[slices["box_cox_exponent"]]
        stencil_gram, gram = compute_gram_matrices(data, features, block_weights, smoothness)
        gram.ravel()[:: data.row_count + 1] += compute_noise_variances(data, log_noise)
        # LAPACK receives the transpose, so its upper triangle is the lower triangle of `gram`.
        cholesky, status = lapack.dpotrf(gram.T, overwrite_a=True, clean=False)
        if status:
            return None, gradient
        targets = self.targets if self.box_cox is None else self._compute_targets(exponent)
        likelihood = RestrictedLikelihood.compute(cholesky, self.trend, targets, self.min_squares)

        adjoint = likelihood.covariance_gradient
        value_terms, derivative_terms = np.split(adjoint.diagonal(), [len(data)])
        traces = np.sum(value_terms * data.noise_weights), derivative_terms.sum()
        gradient[slices["log_noise_variance"]] = 0.5 * np.exp(log_noise) * traces
        if self.box_cox is not None:
            difference = self._compute_targets(exponent + 1e-5) - self._compute_targets(exponent - 1e-5)
            gradient[slices["box_cox_exponent"]] = np.vdot(likelihood.target_gradient, difference) / 2e-5
        if data.has_derivatives:
            adjoint = np.tril(adjoint) + np.tril(adjoint, -1).T
            adjoint = data.apply_stencil_transpose(data.apply_stencil_transpose(adjoint).T)
        stencil_gram *= adjoint
        feature_gradient, weight_gradient = np.zeros(features.shape), np.zeros(len(block_weights))
        profile = kernels.RADIAL_PROFILES[smoothness]
        kernels.add_gradients(
            features, block_weights, profile, stencil_gram, feature_gradient, weight_gradient
        )
        backpropagate(feature_gradient, gradient)
        gradient[slices["anova_logit"]] = weight_gradient * block_weights * (1 - block_weights)
        return likelihood, gradient

    def _compute_targets(self, exponent: float) -> FloatArray:
        targets = self.data.targets if self.box_cox is None else self.box_cox.transform_targets(exponent)
        rank = targets.shape[1]
        return targets @ _get_sketch_matrix(rank) if rank > 2 * SKETCH_SIZE else targets

    def _expand_theta(self, active_values: FloatArray) -> FloatArray:
        theta = self.spec.theta.copy()
        theta[self.spec.is_active] = active_values
        return theta
