"""Gaussian mixtures. Shapes: n points, d dimensions, k components."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from alwpr_cli.core.arrays import FloatArray, IntArray
from alwpr_cli.numerics.neighbors import find_nearest

# The sizes that are tried. The largest follows a ridge that is a thousand times longer than it is wide.
COMPONENT_COUNTS = (1, 3, 8, 20)
# A proposal density needs no converged fit.
EM_ITERATION_COUNT = 12
# This fraction of each coordinate's variance is added to every component's, to keep it positive definite.
RELATIVE_JITTER = 1e-10


@dataclass(frozen=True)
class GaussianMixture:
    weights: FloatArray  # (k,)
    means: FloatArray  # (k, d)
    factors: FloatArray  # (k, d, d): the Cholesky factors of the covariances

    def evaluate_density(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the (n,) log density, up to a constant of d, and the (k, n) responsibilities."""
        whitened = (points - self.means[:, None]) @ self._inverse_factors.mT
        log_joint = self._log_heights[:, None] - 0.5 * np.einsum("knd,knd->kn", whitened, whitened)
        largest = log_joint.max(axis=0)
        joint = np.exp(log_joint - largest)
        total = joint.sum(axis=0)
        return largest + np.log(total), joint / total

    def transform_normals(self, components: IntArray, normals: FloatArray) -> FloatArray:
        """Map (n, d) standard `normals` to points of the (n,) `components`."""
        points = np.empty_like(normals)
        for component in np.unique(components):
            rows = components == component
            points[rows] = self.means[component] + normals[rows] @ self.factors[component].T
        return points

    def add_wide_components(self, weight: float, widening: float) -> GaussianMixture:
        """Return the mixture that has copies of the components, `widening` times as wide, with `weight`."""
        return GaussianMixture(
            np.concatenate([(1 - weight) * self.weights, weight * self.weights]),
            np.vstack([self.means, self.means]),
            np.concatenate([self.factors, widening * self.factors]),
        )

    @cached_property
    def _inverse_factors(self) -> FloatArray:
        return np.linalg.inv(self.factors)

    @cached_property
    def _log_heights(self) -> FloatArray:
        return np.log(self.weights) - np.log(np.diagonal(self.factors, axis1=1, axis2=2)).sum(axis=1)


def fit_mixture(points: FloatArray, rng: np.random.Generator) -> GaussianMixture:
    """Fit (n, d) `points`, which may repeat, by expectation maximization. Select the size by BIC."""
    points, counts = np.unique(points, axis=0, return_counts=True)
    weights, dimension = counts / counts.sum(), points.shape[1]
    sample_size, parameter_count = 1 / (weights @ weights), (dimension + 1) * (dimension + 2) / 2
    jitter = RELATIVE_JITTER * np.diag(points.var(axis=0) + RELATIVE_JITTER)

    def maximize_likelihood(responsibilities: FloatArray) -> GaussianMixture:
        masses = responsibilities * weights
        totals = masses.sum(axis=1)
        # A component of too few points would collapse onto them.
        is_kept = (totals**2 > 2 * (dimension + 1) * np.vecdot(masses, masses)) | (totals == totals.max())
        masses, totals = masses[is_kept] / totals[is_kept, None], totals[is_kept]
        means = masses @ points
        deviations = points - means[:, None]
        covariances = (deviations * masses[:, :, None]).mT @ deviations + jitter
        return GaussianMixture(totals / totals.sum(), means, np.linalg.cholesky(covariances))

    fits: list[tuple[float, GaussianMixture]] = []
    for count in COMPONENT_COUNTS:
        if fits and count * parameter_count > sample_size:
            break
        scaled = points / np.sqrt(jitter.diagonal())
        nearest = find_nearest(scaled, rng.choice(scaled, count, replace=False, p=weights))[0]
        responsibilities = np.eye(count)[:, nearest]
        for _ in range(EM_ITERATION_COUNT if count > 1 else 1):
            mixture = maximize_likelihood(responsibilities)
            log_densities, responsibilities = mixture.evaluate_density(points)
        penalty = len(mixture.weights) * parameter_count * np.log(sample_size) / 2
        fits.append((penalty - sample_size * weights @ log_densities, mixture))
    return min(fits, key=lambda fit: fit[0])[1]
