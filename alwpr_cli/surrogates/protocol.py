"""The interface of a surrogate method: a stateless `Surrogate` that returns immutable `Posterior`s.

Shapes: n points, d standard coordinates, M output columns, r coefficients of the output basis.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from alwpr_cli.core.arrays import BoolArray, FloatArray, IntArray, State
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.numerics.neighbors import find_nearest
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.basis import OutputBasis

# The default cost model assumes that a prediction depends on at most this many runs,
MAX_COST_RUN_COUNT = 500
# in at most this many separate models.
MAX_COST_MODEL_COUNT = 8


@dataclass(frozen=True)
class Dataset:
    """Successful runs."""

    points: FloatArray  # (n, d)
    values: FloatArray  # (n, M), in the user's units
    gradients: FloatArray | None = None  # (n, d, M), by standard coordinate; NaN where unknown
    # Each run's values as the solver gave them, or none. Derived quantities use a waveform's own time steps.
    results: tuple[Mapping[str, FloatArray], ...] = ()
    # (n,): the relative noise variance of each run, with a mean of about 1. A method may ignore it.
    noise_weights: FloatArray | None = None

    def __len__(self) -> int:
        return len(self.points)

    def select_runs(self, indices: IntArray) -> Dataset:
        gradients = None if self.gradients is None else self.gradients[indices]
        return Dataset(self.points[indices], self.values[indices], gradients)

    def select_columns(self, columns: IntArray) -> Dataset:
        gradients = None if self.gradients is None else self.gradients[:, :, columns]
        return Dataset(self.points, self.values[:, columns], gradients)

    def append_runs(self, other: Dataset) -> Dataset:
        gradients = None
        if self.gradients is not None or other.gradients is not None:
            gradients = np.concatenate([self._get_dense_gradients(), other._get_dense_gradients()])
        return Dataset(
            np.vstack([self.points, other.points]),
            np.vstack([self.values, other.values]),
            gradients,
            self.results + other.results,
        )

    def _get_dense_gradients(self) -> FloatArray:
        shape = *self.points.shape, self.values.shape[1]
        return np.broadcast_to(np.nan, shape) if self.gradients is None else self.gradients


@dataclass(frozen=True)
class CandidateSet:
    """The points that a batch is selected from."""

    points: FloatArray  # (n, d): a sample of the input distribution, outside the region where runs fail
    pending: FloatArray  # (m, d): selected runs that the posterior is not conditioned on yet
    is_feasible: Callable[[FloatArray], BoolArray]  # whether other (n, d) points lie outside that region

    def add_pending(self, points: FloatArray) -> CandidateSet:
        """Return the candidates that remain once the (k, d) `points` are selected."""
        if not len(points):
            return self
        is_remaining = find_nearest(self.points, points)[1] > 0
        return replace(self, points=self.points[is_remaining], pending=np.vstack([self.pending, points]))


class Prediction(NamedTuple):
    mean: FloatArray
    variance: FloatArray


class Posterior(ABC):
    """A surrogate conditioned on a dataset. It is immutable, and safe to share between threads."""

    basis: OutputBasis

    @abstractmethod
    def predict_mean(self, points: FloatArray) -> FloatArray:
        """Return the (n, r) mean coefficients at (n, d) `points`."""

    @abstractmethod
    def predict(self, points: FloatArray, *, include_noise: bool = False) -> Prediction:
        """Return the (n, r) means and variances of the coefficients at (n, d) `points`.

        The variance is the uncertainty of the model. With `include_noise` it is that of a new run, which
        adds the scatter that the model leaves unexplained.
        """

    @abstractmethod
    def cross_validate(self) -> FloatArray:
        """Return the (run count, r) coefficients of each run, as predicted without that run."""

    @abstractmethod
    def get_state(self) -> State:
        """Return what `Surrogate.restore_posterior` needs besides the dataset."""

    def get_diagnostics(self) -> dict[str, float]:
        """Return a few named figures for the study's history, such as the number of receptive fields."""
        return {}

    def get_receptive_fields(self, column: int) -> tuple[FloatArray, FloatArray] | None:
        """Return the (k, d) centres and (k, d, d) covariances of an output column's local models, if any."""
        return None


def _call_locally(shards: Sequence[Any], method_name: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
    return [getattr(shard, method_name)(*values) for shard, values in zip(shards, arguments, strict=True)]


@dataclass(frozen=True)
class ShardPlacement:
    """How many independent shards a model's output columns form, and how they are called.

    `call(shards, method_name, arguments)` calls that method of each shard with its own tuple of arguments.
    Shards are immutable and can be pickled; a method that changes one returns a new shard.
    """

    count: int = 1
    call: Callable[[Sequence[Any], str, Sequence[tuple[Any, ...]]], list[Any]] = _call_locally


@dataclass(frozen=True)
class Surrogate[P: Posterior](ABC):
    """A method with its options. Results depend on the arguments alone, not on the clock or thread count."""

    inputs: InputDistribution
    layout: OutputLayout
    options: Any
    placement: ShardPlacement = ShardPlacement()

    # Raise this when `Posterior.get_state` changes: stored models of another version are refitted.
    state_version: ClassVar[int] = 1
    uses_gradients: ClassVar[bool] = False
    uses_shards: ClassVar[bool] = False
    # Whether `fit` selects the model's form from all runs, which makes `cross_validate` optimistic.
    selects_model_form: ClassVar[bool] = False
    # Whether `fit` interpolates exact runs, so that scatter about its mean is evidence of noise.
    estimates_noise: ClassVar[bool] = False

    @abstractmethod
    def fit(self, data: Dataset, rng: np.random.Generator, *, warm_start: P | None = None) -> P:
        """Return the posterior given `data`, at least two runs. `warm_start` knows a prefix of them."""

    @abstractmethod
    def restore_posterior(self, state: State, data: Dataset) -> P:
        """Return a posterior that equals the stored one bit for bit, also as a warm start."""

    @abstractmethod
    def propose_batch(
        self, posterior: P, candidates: CandidateSet, batch_size: int, rng: np.random.Generator
    ) -> FloatArray:
        """Return (batch_size, d) distinct points, by the method's acquisition function for accuracy."""

    def has_converged(self, posterior: P) -> bool:
        """Return whether the method's own stopping rule is met."""
        return False

    def estimate_prediction_cost(self, posterior: P, run_count: int) -> int:
        """Return a rough operation count per predicted point. Sample sizes follow it instead of the clock."""
        dimension, model_count = self.inputs.dimension, min(len(self.layout.shapes), MAX_COST_MODEL_COUNT)
        cost_per_run = model_count * (8 + dimension) + posterior.basis.rank
        return 100 * dimension + min(run_count, MAX_COST_RUN_COUNT) * cost_per_run

    @classmethod
    def get_initial_size(cls, dimension: int, max_runs: int) -> int:
        """Return the default size of the space-filling initial design."""
        return min(10 * dimension, max(max_runs // 3, 4))

    @classmethod
    def get_batch_size(cls, dimension: int, run_count: int) -> int:
        """Return the default size of the next batch. Geometric growth keeps the total cost near linear."""
        return max(2, run_count // 10)
