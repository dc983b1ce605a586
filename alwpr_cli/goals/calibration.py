"""The goal `calibrate`: a surrogate whose error no longer matters to the posterior of the inputs."""

from functools import lru_cache, partial

import numpy as np
from scipy.special import softmax

from alwpr_cli.analysis.calibration.likelihood import Likelihood, Misfit
from alwpr_cli.config import Config
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.goals.protocol import Goal, Progress
from alwpr_cli.numerics.mcmc import anneal_particles
from alwpr_cli.numerics.neighbors import find_nearest
from alwpr_cli.numerics.random import RandomStream, create_rng
from alwpr_cli.numerics.selection import (
    count_exploration_runs,
    sample_by_priority,
    select_covering_batch,
    select_greedy_batch,
)
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.outputs.measurements import Measurements, locate_measurements
from alwpr_cli.surrogates.model import FittedModel
from alwpr_cli.surrogates.protocol import CandidateSet

# The samples of each update. They need only show where the posterior lies.
PARTICLE_COUNT = 512
# They follow the likelihood to this power, so that the runs surround the posterior instead of its center,
LIKELIHOOD_EXPONENT = 0.5
# with the surrogate's variance times this, so that a mode is not dismissed on a prediction that is too sure.
VARIANCE_FACTOR = 4.0
# One run in this many fills the largest gap in the prior, where the surrogate may have missed a mode.
EXPLORATION_PERIOD = 8
# A batch is selected from this many candidates, or from four per run if that is more.
MIN_CANDIDATE_COUNT = 512
# Distances are measured in the candidates' covariance plus this share of the prior's. With much less, the
# runs neglect some experiments; with much more, they crowd the center of the posterior.
MIN_VARIANCE = 0.1


class CalibrationGoal(Goal):
    """Selects runs that cover a widened posterior, weighted by the information that each would give."""

    def __init__(self, config: Config, measurements: Measurements) -> None:
        self._config, self._measurements = config, measurements
        self._get_particles = lru_cache(maxsize=1)(self._sample_particles)

    def validate_outputs(self, layout: OutputLayout) -> None:
        locate_measurements(self._measurements, self._config, layout)

    def assess_progress(self, model: FittedModel) -> Progress:
        """The error is `surrogate_error` of `stats --posterior`, by importance sampling of particles."""
        _, misfit = self._get_particles(model)
        widened = misfit.compute_log_likelihood(LIKELIHOOD_EXPONENT, VARIANCE_FACTOR)
        error = misfit.compute_surrogate_error(softmax(misfit.compute_log_likelihood() - widened))
        # The surrogate's variance rests on its scale, which needs enough prequential errors.
        return Progress(error if np.isfinite(model.error_bound) else np.inf, {"surrogate_error": error})

    def propose_batch(
        self, model: FittedModel, candidates: CandidateSet, batch_size: int, rng: np.random.Generator
    ) -> FloatArray:
        points, misfit = self._get_particles(model)
        run_points = np.vstack([model.data.points, candidates.pending])
        points, weights = np.concatenate(points), np.log1p(misfit.experiment_variances).ravel()
        indices, probabilities = sample_by_priority(weights, max(MIN_CANDIDATE_COUNT, 4 * batch_size), rng)
        points, inverse = np.unique(points[indices], axis=0, return_inverse=True)
        weights = np.bincount(inverse, weights[indices] / probabilities)
        is_usable = candidates.is_feasible(points) & (find_nearest(points, run_points)[1] > 0)
        points, weights = points[is_usable], weights[is_usable]
        count = batch_size - count_exploration_runs(len(run_points), batch_size, EXPLORATION_PERIOD)
        batch = _cover_points(points, weights, run_points, min(count, len(points)))
        gaps = select_greedy_batch(candidates.points, np.vstack([run_points, batch]), batch_size - len(batch))
        return np.vstack([batch, candidates.points[gaps]])

    def _sample_particles(self, model: FittedModel) -> tuple[FloatArray, Misfit]:
        """Return the (particles, experiments, d) points of the widened posterior, and their misfit."""
        likelihood = Likelihood(model, model.inputs, self._measurements)
        particles = anneal_particles(
            lambda scores: partial(
                likelihood.compute_misfit(scores).compute_log_likelihood, variance_factor=VARIANCE_FACTOR
            ),
            likelihood.dimension,
            PARTICLE_COUNT,
            create_rng(self._config.seed, RandomStream.CALIBRATION, len(model.data)),
            LIKELIHOOD_EXPONENT,
        )
        return likelihood.experiments.compute_points(particles), likelihood.compute_misfit(particles)


def _cover_points(points: FloatArray, weights: FloatArray, run_points: FloatArray, count: int) -> FloatArray:
    """Select `count` of (n, d) `points` to cover them, by a regularized Mahalanobis distance."""
    if not count:
        return points[:0]
    deviations = points - points.mean(axis=0)
    factor = np.linalg.cholesky(
        deviations.T @ deviations / len(points) + MIN_VARIANCE * np.eye(points.shape[1])
    )
    whitened, whitened_runs = (np.linalg.solve(factor, array.T).T for array in (points, run_points))
    return points[find_nearest(select_covering_batch(whitened, weights, whitened_runs, count), whitened)[0]]
