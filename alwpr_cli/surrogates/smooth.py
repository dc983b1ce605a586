"""The model of outputs that are smooth and exact: a method's posterior, with a calibrated error."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from alwpr_cli.core.arrays import FloatArray, IntArray, State
from alwpr_cli.surrogates.basis import OutputBasis
from alwpr_cli.surrogates.error_estimate import ErrorEstimate, estimate_error, predict_outputs
from alwpr_cli.surrogates.extrapolation import ValidatedRegion
from alwpr_cli.surrogates.importance_sample import explore_inputs
from alwpr_cli.surrogates.output_model import OutputModel, Residuals
from alwpr_cli.surrogates.paths import PathValues, SamplePaths
from alwpr_cli.surrogates.prequential import PrequentialErrors
from alwpr_cli.surrogates.protocol import CandidateSet, Dataset, Posterior, Prediction, Surrogate


@dataclass(frozen=True, eq=False)
class SmoothModel(OutputModel):
    surrogate: Surrogate
    data: Dataset
    posterior: Posterior
    validated_region: ValidatedRegion
    error_estimate: ErrorEstimate
    prequential_errors: PrequentialErrors

    @classmethod
    def fit(
        cls, surrogate: Surrogate, data: Dataset, rng: np.random.Generator, is_final: bool = False
    ) -> SmoothModel:
        """Fit a first model. If it `is_final`, its error is worth a slower, safer estimate."""
        errors = PrequentialErrors.create_empty(surrogate.layout)
        posterior, region = surrogate.fit(data, rng), ValidatedRegion.from_runs(data.points)
        estimate = estimate_error(surrogate, posterior, data, region, errors, rng, is_final=is_final)
        return cls(surrogate, data, posterior, region, estimate, errors)

    def add_runs(self, new_data: Dataset, rng: np.random.Generator) -> SmoothModel:
        """Return the model given `new_data` too. This model's errors on those runs calibrate the new one."""
        surrogate, data = self.surrogate, self.data.append_runs(new_data)
        prediction = predict_outputs(self.posterior, new_data.points)
        errors = self.prequential_errors.append_runs(surrogate.layout, new_data.values, prediction)
        posterior = surrogate.fit(data, rng, warm_start=self.posterior)
        region = ValidatedRegion.from_runs(data.points)
        estimate = estimate_error(
            surrogate, posterior, data, region, errors, rng, previous=self.error_estimate
        )
        return SmoothModel(surrogate, data, posterior, region, estimate, errors)

    @property
    def basis(self) -> OutputBasis:
        return self.posterior.basis

    @property
    def errors(self) -> FloatArray:
        return self.error_estimate.errors

    @property
    def error_bound(self) -> float:
        return self.error_estimate.bound

    @property
    def error_evidence(self) -> str:
        return self.error_estimate.evidence

    @cached_property
    def variance_scales(self) -> FloatArray:
        """(M,): the calibration factors on the posterior's variance."""
        return self.surrogate.layout.broadcast_to_columns(self.error_estimate.variance_scales)

    @property
    def residuals(self) -> Residuals:
        return Residuals.compute(self.posterior, self.data)

    def list_posteriors(self) -> list[Posterior]:
        return [self.posterior]

    def predict(
        self, points: FloatArray, columns: slice | IntArray = slice(None), include_extrapolation: bool = True
    ) -> Prediction:
        """Without `include_extrapolation`, the variance holds only in the validated region."""
        mean, variance = self.posterior.predict(points, include_noise=True)
        variance = self.basis.expand_variance(variance, columns) * self.variance_scales[columns]
        if include_extrapolation:
            extrapolation = self.validated_region.locate_points(points)[1]
            rows, prior = np.flatnonzero(extrapolation), self.error_estimate.coefficient_variances[None]
            variance[rows] += extrapolation[rows, None] * self.basis.expand_variance(prior, columns)
        return Prediction(self.basis.expand(mean, columns), variance)

    def evaluate_latent(self, points: FloatArray, noise: FloatArray, columns: IntArray) -> FloatArray:
        return self.basis.expand(self.posterior.predict_mean(points), columns)

    def predict_latent(
        self, points: FloatArray, noise: FloatArray, columns: IntArray, include_extrapolation: bool
    ) -> Prediction:
        return self.predict(points, columns, include_extrapolation)

    def draw_coefficient_paths(
        self, points: FloatArray, columns: IntArray, path_count: int, rng: np.random.Generator
    ) -> PathValues:
        """Return sample paths as coefficients of `basis.select_columns(columns).add_residual_mode()`."""
        paths = SamplePaths(self, path_count, rng)(points)
        return (paths.select_coefficients(columns) if self.basis.modes is None else paths).to_pairs()

    def draw_latent_paths(
        self,
        points: FloatArray,
        noise: FloatArray,
        columns: IntArray,
        path_count: int,
        rng: np.random.Generator,
    ) -> PathValues:
        basis = self.basis.add_residual_mode().select_columns(columns)
        return self.draw_coefficient_paths(points, columns, path_count, rng).transform(basis.expand)

    def cross_validate(self) -> FloatArray:
        return self.basis.expand(self.posterior.cross_validate())

    def propose_batch(
        self, candidates: CandidateSet, batch_size: int, rng: np.random.Generator
    ) -> FloatArray:
        if not self.basis.scale.any():
            run_points = np.vstack([self.data.points, candidates.pending])
            return explore_inputs(self.surrogate.inputs, run_points, candidates, batch_size, rng)
        return self.surrogate.propose_batch(self.posterior, candidates, batch_size, rng)

    def get_state(self) -> State:
        return {
            "posterior": self.posterior.get_state(),
            "error": self.error_estimate.get_state(),
            "prequential": self.prequential_errors.get_state(),
        }

    @classmethod
    def from_state(cls, surrogate: Surrogate, data: Dataset, state: State) -> SmoothModel:
        return cls(
            surrogate,
            data,
            surrogate.restore_posterior(state["posterior"], data),
            ValidatedRegion.from_runs(data.points),
            ErrorEstimate.from_state(state["error"]),
            PrequentialErrors.from_state(state["prequential"]),
        )
