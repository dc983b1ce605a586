"""The Gaussian likelihood of the measurements, with the surrogate's uncertainty integrated out.

The surrogate models the outputs and not the likelihood, and its covariance is added to that of the noise and
of the model discrepancy (Kennedy and O'Hagan 2001).
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import eye_array

from alwpr_cli.analysis.calibration.error_model import ErrorModel
from alwpr_cli.analysis.calibration.experiments import Experiments
from alwpr_cli.analysis.calibration.predictor import MeasurementPredictor
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.core.arrays import FloatArray, iterate_chunks
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.numerics.arithmetic import TINY
from alwpr_cli.outputs.measurements import Measurements, locate_measurements
from alwpr_cli.surrogates.model import FittedModel

# The skeleton of an output's values is found from this many samples of the prior,
PILOT_SAMPLE_COUNT = 128
# and from this many runs.
PILOT_RUN_COUNT = 64
# The correlation of the surrogate's errors between the measured values is averaged over this many samples
PATH_SAMPLE_COUNT = 8
# and this many sample paths, which gives each variance to about 10%.
PATH_COUNT = 32


class Misfit(NamedTuple):
    """The comparison of n samples with g experiments, along k directions in which errors are independent.

    Variances and squares are relative to the variance of noise and discrepancy.
    """

    squares: FloatArray  # (n, k), of the residuals
    surrogate_variances: FloatArray  # (n, k)
    log_determinants: FloatArray  # (n,), of the covariance of noise and discrepancy
    experiment_variances: FloatArray  # (n, g): each experiment's part of the sum of `surrogate_variances`

    def compute_log_likelihood(self, exponent: float = 1.0, variance_factor: float = 1.0) -> FloatArray:
        """Return the (n,) log likelihood up to a constant, with the surrogate's variance times a factor.

        An `exponent` below 1 tempers the other errors alone. A power of the whole likelihood would favor the
        wide regions where the surrogate knows nothing, and annealing would then miss a narrow mode.
        """
        ratios = exponent * variance_factor * self.surrogate_variances
        terms = exponent * self.squares / (1 + ratios) + np.log1p(ratios)
        return -(terms.sum(axis=1) + exponent * self.log_determinants) / 2

    def compute_surrogate_error(self, weights: FloatArray | None = None) -> float:
        """Return the RMS norm of the surrogate's error, relative to the other errors, over weighted samples.

        In a linear model, this bounds the shift that the error causes in any posterior mean, in stds.
        """
        return float(np.sqrt(np.average(self.surrogate_variances.sum(axis=1), weights=weights)))


class Likelihood:
    """A function of `dimension` standard normal scores: those of `experiments`, then the inferred stds'."""

    def __init__(self, model: FittedModel, prior: InputDistribution, measurements: Measurements) -> None:
        measured = locate_measurements(measurements, model.inputs.config, model.layout)
        outputs = SelectedOutputs(model, prior, prior.config.seed)
        self.experiments = experiments = Experiments(outputs, measurements)
        self._full_predictor = predictor = MeasurementPredictor(model, measured, experiments.row_indices)
        # The latest runs show the outputs near the posterior, which samples of the prior may all miss.
        points = np.vstack(
            [
                experiments.compute_points(outputs.sample_scores(PILOT_SAMPLE_COUNT, experiments.dimension)),
                experiments.apply_conditions(model.data.points[-PILOT_RUN_COUNT:, None]),
            ]
        )
        self.error_models = [
            ErrorModel(item, experiments.known_coordinates[experiments.row_indices[item.rows]], pilot, errors)
            for item, pilot, errors in zip(
                measured,
                predictor.predict_values(points),
                predictor.draw_errors(points[:PATH_SAMPLE_COUNT], PATH_COUNT),
                strict=True,
            )
        ]
        skeletons = [errors.measured.select_values(errors.indices) for errors in self.error_models]
        self._predictor = MeasurementPredictor(model, skeletons, experiments.row_indices)
        # (q, g) each: whether each value of a skeleton belongs to each experiment.
        self._memberships = [
            eye_array(experiments.count, format="csr")[experiments.row_indices[item.rows]]
            for item in skeletons
        ]
        self.value_count = sum(len(item.values) for item in measured)
        self.scale_names = [name for errors in self.error_models for name in errors.scale_names]
        self.dimension = experiments.dimension + len(self.scale_names)

    def __call__(self, scores: FloatArray) -> Callable[[float], FloatArray]:
        """Return the tempered log likelihood of (n, dimension) `scores`, as the samplers take it."""
        return self.compute_misfit(scores).compute_log_likelihood

    def compute_misfit(self, scores: FloatArray) -> Misfit:
        """Compare (n, dimension) `scores` with the measurements."""
        size = self._predictor.values_per_sample + self.experiments.known_coordinates.size
        parts = [self._compute_misfit(scores[chunk]) for chunk in iterate_chunks(len(scores), size)]
        return Misfit(*map(np.concatenate, zip(*parts, strict=True)))

    def compute_scales(self, scores: FloatArray) -> FloatArray:
        """Map (n, dimension) `scores` to the (n, len(scale_names)) inferred stds."""
        return np.hstack([errors.compute_scales(own) for errors, own in self._pair_scores(scores)])

    def simulate_measurements(self, scores: FloatArray, rng: np.random.Generator) -> list[FloatArray]:
        """Return (n, N) draws of the measured values of each of `error_models`, one at each of `scores`."""
        predictions = self._full_predictor.predict_values(self.experiments.compute_points(scores))
        return [
            rng.normal(mean, np.sqrt(variance + errors.compute_variances(own)))
            for (errors, own), (mean, variance) in zip(self._pair_scores(scores), predictions, strict=True)
        ]

    def _pair_scores(self, scores: FloatArray) -> Iterator[tuple[ErrorModel, FloatArray]]:
        """Yield each of `error_models` with its own columns of `scores`."""
        stops = np.cumsum([len(errors.scale_names) for errors in self.error_models])
        columns = np.split(scores[:, self.experiments.dimension :], stops[:-1], axis=1)
        return zip(self.error_models, columns, strict=True)

    def _compute_misfit(self, scores: FloatArray) -> Misfit:
        predictions, parts = self._predictor.predict_values(self.experiments.compute_points(scores)), []
        for (errors, own), (mean, variance), members in zip(
            self._pair_scores(scores), predictions, self._memberships, strict=True
        ):
            total = (by_value := variance * errors.variance_weights).sum(axis=1)
            terms = errors.whiten_residuals(mean, total, own)
            parts.append((*terms, by_value @ members * (terms[1].sum(axis=1) / (total + TINY))[:, None]))
        squares, variances, log_determinants, shares = zip(*parts, strict=True)
        return Misfit(
            np.hstack(squares), np.hstack(variances), np.sum(log_determinants, 0), np.sum(shares, 0)
        )
