"""The interface of a model of outputs that behave alike: smooth and exact, noisy, or censored.

Shapes: n points, d standard coordinates, k noise scores, M output columns, m selected ones.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np

from alwpr_cli.core.arrays import FloatArray, IntArray, State
from alwpr_cli.surrogates.paths import PathValues
from alwpr_cli.surrogates.protocol import CandidateSet, Dataset, Posterior, Prediction, Surrogate

# Where an error is estimated by a model instead of from prequential errors, its bound is this multiple of it.
ERROR_BOUND_RATIO = 1.5


class Residuals(NamedTuple):
    """The differences of r runs from a posterior."""

    points: FloatArray  # (r, d)
    fitted: FloatArray  # (r, M), from the mean given all runs
    held_out: FloatArray  # (r, M), from the mean given the other runs

    @classmethod
    def compute(cls, posterior: Posterior, data: Dataset) -> Residuals:
        means = posterior.predict_mean(data.points), posterior.cross_validate()
        return cls(data.points, *(data.values - posterior.basis.expand(mean) for mean in means))

    @property
    def noise(self) -> FloatArray:
        """(r, M): their geometric mean, whose variance is that of the noise for a Gaussian process.

        With the leverage h, the variance of `held_out` is σ² / (1 - h), and `fitted` is 1 - h times it.
        """
        return np.sign(self.held_out) * np.sqrt(np.abs(self.fitted * self.held_out))


class OutputModel(ABC):
    """It is immutable. Its *latent* values continue past a floor or a cap, to which `Bounds` clips them."""

    surrogate: Surrogate  # whose layout has this model's outputs
    data: Dataset

    @property
    def noise_dimension(self) -> int:
        """k, the number of standard normal scores that determine the noise of one run."""
        return 0

    @property
    @abstractmethod
    def errors(self) -> FloatArray:
        """(outputs,): the estimated RMS error of the mean response, divided by the output's std."""

    @property
    @abstractmethod
    def error_bound(self) -> float:
        """An upper bound on `errors`; infinite while it is unknown."""

    @property
    @abstractmethod
    def error_evidence(self) -> str:
        """How `errors` was estimated, as a phrase for users."""

    @property
    @abstractmethod
    def residuals(self) -> Residuals:
        """Those of the method's posterior."""

    @abstractmethod
    def list_posteriors(self) -> list[Posterior]:
        """Return the method's posterior, if this model has one."""

    @abstractmethod
    def add_runs(self, new_data: Dataset, rng: np.random.Generator) -> Self:
        """Return the model given `new_data` too."""

    @abstractmethod
    def predict(self, points: FloatArray, columns: slice | IntArray = slice(None)) -> Prediction:
        """Return the (n, m) means and variances of new runs at (n, d) `points`, in the user's units."""

    @abstractmethod
    def evaluate_latent(self, points: FloatArray, noise: FloatArray, columns: IntArray) -> FloatArray:
        """Return the (n, m) most plausible latent values of runs with the (n, k) scores `noise`."""

    @abstractmethod
    def predict_latent(
        self, points: FloatArray, noise: FloatArray, columns: IntArray, include_extrapolation: bool
    ) -> Prediction:
        """Return `evaluate_latent` and its variance, which is the model's uncertainty."""

    @abstractmethod
    def draw_latent_paths(
        self,
        points: FloatArray,
        noise: FloatArray,
        columns: IntArray,
        path_count: int,
        rng: np.random.Generator,
    ) -> PathValues:
        """Return sample paths about `evaluate_latent`. They depend on `rng`, but not on `columns`."""

    @abstractmethod
    def cross_validate(self) -> FloatArray:
        """Return the (run count, M) values of each run, as predicted without that run."""

    @abstractmethod
    def propose_batch(
        self, candidates: CandidateSet, batch_size: int, rng: np.random.Generator
    ) -> FloatArray:
        """Return (batch_size, d) distinct points that lower `errors`."""

    @abstractmethod
    def get_state(self) -> State:
        """Return what the class's `from_state` needs besides the surrogate and the runs."""

    def describe_behaviours(self) -> list[str]:
        """Return a sentence for each behaviour that this model has found in its outputs."""
        return []
