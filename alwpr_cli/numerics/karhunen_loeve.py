"""The Karhunen-Loève expansion of a stationary Gaussian field of unit variance, on a set of points.

The Nyström method (Williams and Seeger 2001) represents the covariance through a few landmark points, so no
matrix over all pairs of points is formed. Shapes: N points, L landmarks, m terms.

A study stores coefficients of these modes, and recomputes the modes. So any change to them is a change of the
study format, and they must not depend on the machine beyond rounding errors.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import cholesky, eigh, solve_triangular
from scipy.spatial.distance import cdist

from alwpr_cli.core.arrays import FloatArray, iterate_chunks

# The landmarks double until they explain enough variance. The last count takes a few seconds.
LANDMARK_COUNTS = (128, 256, 512, 1024, 2048)
# Half of the most landmarks, since the later modes of an approximation are inaccurate.
MAX_TERM_COUNT = 1024
# The landmarks may miss this fraction of the variance that truncation may drop, which adds few terms.
MAX_MISSED_FRACTION = 0.25
# The modes are computed on at most this many points, several per landmark, and then extended to all.
MAX_SAMPLE_COUNT = 8192
# Keeps the covariance matrix of a smooth field positive definite.
JITTER = 1e-8
# A symmetric mesh has equal eigenvalues, whose modes rounding errors would rotate. The points' weights vary
# by this fraction to separate them.
WEIGHT_PERTURBATION = 0.01

# The correlation at a distance in units of the length (Rasmussen and Williams 2006, section 4.2).
CORRELATION_FUNCTIONS: dict[str, Callable[[FloatArray], FloatArray]] = {
    "exponential": lambda r: np.exp(-r),
    "matern32": lambda r: (1 + (s := np.sqrt(3) * r)) * np.exp(-s),
    "matern52": lambda r: (1 + (s := np.sqrt(5) * r) + s * s / 3) * np.exp(-s),
    "gaussian": lambda r: np.exp(-r * r / 2),
}


class KarhunenLoeve:
    """The expansion on (N, dimensions) `points`, in units of the correlation length.

    Args:
        points: The coordinates. Each point has the same weight in the variance.
        covariance: A key of CORRELATION_FUNCTIONS.
        variance_fraction: The fraction of the variance that the leading terms should be able to keep.

    Attributes:
        kept_variances: (terms,): the fraction of the variance that the first 1, 2, ... terms keep.
    """

    def __init__(self, points: FloatArray, covariance: str, variance_fraction: float) -> None:
        self._points, self._correlate = points, CORRELATION_FUNCTIONS[covariance]
        rng = np.random.RandomState(0)  # Unlike a Generator, its stream is the same in every NumPy version.
        # In a large mesh these subsets differ, since a fit overstates the variance that it keeps in its own.
        candidates, sample, test_sample = (
            points[rng.permutation(len(points))[:MAX_SAMPLE_COUNT]] for _ in range(3)
        )
        for self._landmarks in _iterate_landmark_sets(candidates):
            matrix = self._compute_correlations(self._landmarks)
            factor = cholesky(matrix + JITTER * np.eye(len(matrix)), lower=True)
            features = solve_triangular(factor, self._compute_correlations(sample).T, lower=True)
            if 1 - np.vdot(features, features) / len(sample) <= MAX_MISSED_FRACTION * (1 - variance_fraction):
                break
        noise = rng.random_sample(len(sample))
        weighted = features * np.sqrt(1 + WEIGHT_PERTURBATION * noise)
        vectors = eigh(weighted @ weighted.T, driver="evd")[1][:, ::-1][:, :MAX_TERM_COUNT]
        vectors = vectors * np.where(features @ noise @ vectors < 0, -1, 1)
        self._weights = solve_triangular(factor, vectors, lower=True, trans="T")
        test_modes = self._compute_correlations(test_sample) @ self._weights
        self.kept_variances = np.cumsum(np.mean(np.square(test_modes), axis=0))

    def compute_modes(self, term_count: int) -> FloatArray:
        """Return the (N, m) modes. Their product with m standard normal coefficients is the field."""
        modes = np.empty((len(self._points), term_count))
        weights = np.ascontiguousarray(self._weights[:, :term_count])
        for chunk in iterate_chunks(len(modes), 8 * len(self._landmarks)):
            modes[chunk] = self._compute_correlations(self._points[chunk]) @ weights
        return modes

    def _compute_correlations(self, points: FloatArray) -> FloatArray:
        return self._correlate(cdist(points, self._landmarks))


def _iterate_landmark_sets(points: FloatArray) -> Iterator[FloatArray]:
    """Yield a farthest-point subset of `points` for each of LANDMARK_COUNTS, or all distinct points."""
    coordinates, distances = np.ascontiguousarray(points.T), np.full(len(points), np.inf)
    indices: list[int] = []
    for count in LANDMARK_COUNTS:
        while len(indices) < count and distances.max() > 0:
            indices.append(index := int(distances.argmax()))
            # Elementwise operations round alike on every machine, so ties in a regular grid break alike.
            distances = np.minimum(distances, np.square(coordinates - coordinates[:, [index]]).sum(axis=0))
        yield points[indices]
