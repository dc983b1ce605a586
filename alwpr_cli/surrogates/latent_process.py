"""A small Gaussian process for a function that runs observe only indirectly, such as a class or a variance.

A likelihood enters as Gaussian *sites*: one pseudo-observation per point, each with a variance of its own.
The kernel is c² + a² u·u' + b² Matérn(u, u'), where u is the point divided by a length scale per axis.
Shapes: n sites, m query points, d axes, s sample paths.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular

from alwpr_cli.core.arrays import FloatArray, State, iterate_chunks
from alwpr_cli.numerics import kernels
from alwpr_cli.numerics.arithmetic import TINY
from alwpr_cli.numerics.bfgs import minimize_bfgs
from alwpr_cli.surrogates.protocol import Prediction

# The optimiser factorises a matrix of this size about a hundred times, which takes half a second.
MAX_FITTED_SITE_COUNT = 250
# The prior of each log amplitude and of the shared log length scale: a factor of 20 either way is plausible.
LOG_AMPLITUDE_STD = 1.5
SHARED_LOG_LENGTH_STD = 1.0
# The log length scales of the axes scatter about the shared one by this much.
LOG_LENGTH_STD = 1.2
# A smaller gain, in nats, has no effect on predictions.
MIN_IMPROVEMENT = 0.1
# Random Fourier features per prior draw. They set only its correlation, since its variance is normalised.
FOURIER_FEATURE_COUNT = 256
# Relative to the prior variance, this keeps the matrix positive definite for coincident points.
JITTER = 1e-11

_RADIAL = np.ones(1)


class Sites(NamedTuple):
    means: FloatArray  # (n,)
    variances: FloatArray  # (n,)


def get_prior_hyperparameters(dimension: int) -> FloatArray:
    """Return the (3 + d,) logs of c, a, b and the inverse length scales, at their prior mode."""
    return np.r_[0.0, 0.0, 0.0, np.full(dimension, np.log(0.7 / np.sqrt(dimension)))]


@dataclass(frozen=True, eq=False)
class LatentProcess:
    points: FloatArray  # (n, d)
    sites: Sites
    hyperparameters: FloatArray  # as in `get_prior_hyperparameters`

    @cached_property
    def inverse_lengths(self) -> FloatArray:
        return np.exp(self.hyperparameters[3:])

    @cached_property
    def amplitudes(self) -> FloatArray:
        """(3,): c², a² and b²."""
        return np.exp(2 * self.hyperparameters[:3])

    @cached_property
    def cholesky(self) -> FloatArray:
        """(n, n): the lower factor of the prior covariance of the sites."""
        gram = self._compute_covariance(self.points)
        gram.flat[:: len(gram) + 1] += JITTER * gram.diagonal() + self.sites.variances
        return cholesky(gram, lower=True, overwrite_a=True, check_finite=False)

    @cached_property
    def weights(self) -> FloatArray:
        return cho_solve((self.cholesky, True), self.sites.means, check_finite=False)

    @cached_property
    def cavity(self) -> Prediction:
        """The (n,) mean and variance at each point, without its own site."""
        inverse = lapack.dtrtri(self.cholesky, lower=True)[0]
        totals = 1 / np.einsum("ij,ij->j", inverse, inverse)
        variances = np.maximum(totals - self.sites.variances, JITTER * totals)
        return Prediction(self.sites.means - self.weights * totals, variances)

    @property
    def log_evidence(self) -> float:
        """The log density of the sites' means times the prior of the hyperparameters, up to a constant."""
        fit = self.sites.means @ self.weights / 2 + np.log(self.cholesky.diagonal()).sum()
        return float(-fit - self._evaluate_hyperprior()[0])

    def replace_sites(self, sites: Sites) -> LatentProcess:
        return LatentProcess(self.points, sites, self.hyperparameters)

    def fit_hyperparameters(self) -> LatentProcess:
        """Return the process that maximises `log_evidence` for these sites."""

        def evaluate_objective(hyperparameters: FloatArray) -> tuple[float, FloatArray]:
            process = LatentProcess(self.points, self.sites, hyperparameters)
            return -process.log_evidence, process._compute_gradient()

        start = self.hyperparameters
        optimum, _ = minimize_bfgs(evaluate_objective, start, np.full(len(start), 0.7), MIN_IMPROVEMENT)
        return LatentProcess(self.points, self.sites, optimum)

    def predict_mean(self, points: FloatArray) -> FloatArray:
        """Return the (m,) mean at (m, d) `points`."""
        mean = np.empty(len(points))
        for chunk in iterate_chunks(len(points), 16 * len(self.points)):
            mean[chunk] = self._compute_covariance(points[chunk]) @ self.weights
        return mean

    def predict(self, points: FloatArray) -> Prediction:
        """Return the (m,) mean and variance at (m, d) `points`."""
        constant, linear, radial = self.amplitudes
        mean, variance = (
            np.empty(len(points)),
            constant + radial + linear * (points**2 @ self.inverse_lengths**2),
        )
        for chunk in iterate_chunks(len(points), len(self.points)):
            cross = self._compute_covariance(points[chunk])
            whitened = solve_triangular(self.cholesky, cross.T, lower=True, check_finite=False)
            mean[chunk] = cross @ self.weights
            variance[chunk] -= np.vecdot(whitened.T, whitened.T)
        return Prediction(mean, np.maximum(variance, JITTER))

    def draw_deviations(
        self, path_count: int, rng: np.random.Generator
    ) -> Callable[[FloatArray], FloatArray]:
        """Return a map from (m, d) points to the (s, m) differences of posterior draws from the mean.

        This is Matheron's rule with a Fourier prior (Wilson et al. 2020), rescaled to the exact variance.
        """
        count, dimension = FOURIER_FEATURE_COUNT, self.points.shape[1]
        frequencies = rng.standard_normal((dimension, count)) / np.sqrt(rng.chisquare(5, count) / 5)
        phases, stds = rng.uniform(0, 2 * np.pi, count), np.sqrt(self.amplitudes * [1, 1, 2 / count])
        coefficients = rng.standard_normal((path_count, 1 + dimension + count))
        coefficients *= np.repeat(stds, [1, dimension, count])

        def evaluate_prior(points: FloatArray) -> FloatArray:
            scaled = points * self.inverse_lengths
            waves = np.cos(scaled @ frequencies + phases)
            return coefficients @ np.column_stack([np.ones(len(points)), scaled, waves]).T

        noise = np.sqrt(self.sites.variances) * rng.standard_normal((path_count, len(self.points)))
        updates = cho_solve((self.cholesky, True), (evaluate_prior(self.points) + noise).T)

        def evaluate_deviations(points: FloatArray) -> FloatArray:
            deviations = evaluate_prior(points) - (self._compute_covariance(points) @ updates).T
            return deviations * np.sqrt(self.predict(points).variance / (np.mean(deviations**2, 0) + TINY))

        return evaluate_deviations

    def get_state(self) -> State:
        return {"points": self.points, "sites": np.array(self.sites), "hyperparameters": self.hyperparameters}

    @classmethod
    def from_state(cls, state: State) -> LatentProcess:
        return cls(state["points"], Sites(*state["sites"]), state["hyperparameters"])

    @cached_property
    def _features(self) -> FloatArray:
        return np.ascontiguousarray((self.points * self.inverse_lengths).T)

    def _compute_covariance(self, points: FloatArray) -> FloatArray:
        """Return the (m, n) prior covariance of (m, d) `points` with the sites."""
        (constant, linear, radial), features = self.amplitudes, (points * self.inverse_lengths).T.copy()
        covariance = kernels.compute_correlation(features, self._features, _RADIAL, kernels.MATERN_52)
        covariance *= radial
        covariance += features.T @ (linear * self._features) + constant
        return covariance

    def _evaluate_hyperprior(self) -> tuple[float, FloatArray]:
        """Return the negative log prior density, which is 0 at its mode, and its gradient."""
        offsets = self.hyperparameters - get_prior_hyperparameters(dimension := self.points.shape[1])
        shared = offsets[3:].mean()
        shared_variance = LOG_LENGTH_STD**2 + dimension * SHARED_LOG_LENGTH_STD**2
        gradient = np.r_[
            offsets[:3] / LOG_AMPLITUDE_STD**2,
            (offsets[3:] - shared) / LOG_LENGTH_STD**2 + shared / shared_variance,
        ]
        return float(offsets @ gradient / 2), gradient

    def _compute_gradient(self) -> FloatArray:
        """Return the gradient of -`log_evidence`: tr(W dK/dθ) / 2 (Rasmussen and Williams 2006, Eq. 5.9)."""
        features, (constant, linear, radial) = self._features, self.amplitudes
        adjoint = cho_solve((self.cholesky, True), np.eye(len(self.points)), check_finite=False)
        adjoint -= np.outer(self.weights, self.weights)
        weighted = (
            radial * kernels.compute_correlation(features, features, _RADIAL, kernels.MATERN_52) * adjoint
        )
        by_feature, profile = np.zeros(features.shape), kernels.RADIAL_PROFILES[kernels.MATERN_52]
        kernels.add_gradients(features, _RADIAL, profile, weighted, by_feature, np.zeros(1))
        linear_terms = linear * np.vecdot(features @ adjoint, features)
        amplitude_terms = [constant * adjoint.sum(), linear_terms.sum(), weighted.sum()]
        gradient = np.r_[amplitude_terms, linear_terms + np.vecdot(by_feature, features)]
        return gradient + self._evaluate_hyperprior()[1]
