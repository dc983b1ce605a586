"""Where the solver fails: in a region of the input space, at random, or both."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, xlogy

from alwpr_cli.core.arrays import BoolArray, FloatArray
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.numerics.neighbors import find_nearest
from alwpr_cli.numerics.random import RandomStream, create_rng
from alwpr_cli.surrogates.classifier import Classifier, select_fitted_runs

# A region must explain the failures better than chance by this many nats, since its shape is fitted.
MIN_LOG_BAYES_FACTOR = 0.5
# Runs avoid it only at this many. Until then they test it, or a chance cluster would never be disproved.
CONFIRMED_LOG_BAYES_FACTOR = 2.5
# No run is proposed this much closer to a failed run than to a successful one, since it would fail again.
MIN_DISTANCE_RATIO = 0.3
# Enough points to measure the region's probability to a fraction of a percentage point.
PROBABILITY_POINT_COUNT = 2048


@dataclass(frozen=True, eq=False)
class FailureModel:
    successful: FloatArray  # (n, d) points
    failed: FloatArray  # (m, d) points
    region: Classifier | None  # None if the failures do not depend on the inputs
    is_confirmed: bool = False

    @classmethod
    def fit(cls, successful: FloatArray, failed: FloatArray) -> FailureModel:
        if not len(failed):
            return cls(successful, failed, None)
        points = np.vstack([successful, failed])
        labels, offsets = np.arange(len(points)) >= len(successful), np.zeros(len(points))
        rows = select_fitted_runs(labels)
        counts = np.bincount(labels[rows])
        region = Classifier.create(
            points[rows], labels[rows], offsets[rows], flip_rate=counts[1] / len(rows) / 8
        )
        region = region.fit_hyperparameters()
        log_bayes_factor = region.log_evidence - xlogy(counts, counts / len(rows)).sum()
        if log_bayes_factor < MIN_LOG_BAYES_FACTOR:
            return cls(successful, failed, None)
        return cls(
            successful,
            failed,
            region.extend_runs(points, labels, offsets),
            log_bayes_factor > CONFIRMED_LOG_BAYES_FACTOR,
        )

    @property
    def background_rate(self) -> float:
        """The probability that a run outside the region fails."""
        scattered_count = np.sum(self.predict_probability(self.failed) < 0.5)
        return float(scattered_count / (scattered_count + len(self.successful)))

    def predict_probability(self, points: FloatArray) -> FloatArray:
        """Return the (n,) probability that each of (n, d) `points` lies in the region."""
        if self.region is None:
            return np.zeros(len(points))
        mean, variance = self.region.process.predict(points)
        return ndtr(mean / np.sqrt(variance))

    def describe(self, inputs: InputDistribution) -> list[str]:
        if not len(self.failed):
            return []
        if self.region is None:
            return ["The failed runs do not appear to depend on the inputs, so they widen no interval."]
        points = inputs.sample(PROBABILITY_POINT_COUNT, create_rng(0, RandomStream.ERROR_INTEGRAL))
        return [
            f"Runs fail in a region that holds about {100 * self.predict_probability(points).mean():.2g}% of "
            "the input distribution. Every interval allows for the unknown outputs there."
        ]

    def is_feasible(self, points: FloatArray) -> BoolArray:
        """Return whether a run at each of (n, d) `points` would probably succeed."""
        if not (len(self.failed) and len(points)):
            return np.ones(len(points), bool)
        to_failed, to_successful = (find_nearest(points, runs)[1] for runs in (self.failed, self.successful))
        is_feasible = to_failed > MIN_DISTANCE_RATIO**2 * to_successful
        return is_feasible & (self.predict_probability(points) < 0.5) if self.is_confirmed else is_feasible
