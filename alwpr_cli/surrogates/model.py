"""The fitted model that goals, analyses and the report see: a model for each part of the outputs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pkgutil import resolve_name

import numpy as np

from alwpr_cli.config import Config
from alwpr_cli.core.arrays import BoolArray, FloatArray, IntArray, State
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.numerics.arithmetic import TINY
from alwpr_cli.numerics.random import RandomStream, create_rng
from alwpr_cli.numerics.threads import limit_blas_threads
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.bounds import Bounds, ColumnBounds, detect_bounds
from alwpr_cli.surrogates.failures import FailureModel
from alwpr_cli.surrogates.output_model import OutputModel
from alwpr_cli.surrogates.parts import Part, plan_parts
from alwpr_cli.surrogates.protocol import (
    MAX_COST_RUN_COUNT,
    CandidateSet,
    Dataset,
    Posterior,
    Prediction,
    Surrogate,
)
from alwpr_cli.surrogates.replicates import ReplicateTest, find_noisy_outputs, select_replicates

# Prequential predictions are kept for this many entries of each vector output, enough for a scatter plot.
MONITORED_ENTRY_COUNT = 16
# The variance of those entries is recorded each time the run count has grown by this ratio.
VARIANCE_HISTORY_GROWTH_RATIO = 1.2
# It is always computed on the same points, so that its changes are the surrogate's and not the sample's.
VARIANCE_HISTORY_POINT_COUNT = 256
# This share of a batch is divided equally among the parts, and the rest by their squared errors.
EQUAL_BATCH_SHARE = 0.5
# The operations per point and run of a latent process, with the variances that it needs as arguments.
LATENT_COST_PER_RUN = 200
# The operations per point to clip one column, or to add its noise.
COLUMN_COST = 50


def get_surrogate_class(config: Config) -> type[Surrogate]:
    """Import the class of the config's method."""
    return resolve_name(config.surrogate.implementation)


@dataclass(frozen=True, eq=False)
class FittedModel:
    """Shapes: n points, d standard coordinates, M output columns, m `monitored_columns`."""

    surrogate: Surrogate
    data: Dataset
    failed_points: FloatArray  # (failed run count, d)
    bounds: dict[str, Bounds]
    parts: dict[Part, OutputModel]
    # (2, run count, m): each run's mean and std as predicted before it ran; NaN for the first batch.
    prequential_predictions: FloatArray
    variance_history: FloatArray  # (k, 1 + m): run counts, and `estimate_monitored_variance` at each

    @classmethod
    def fit(
        cls, surrogate: Surrogate, data: Dataset, rng: np.random.Generator, *, is_final: bool = False
    ) -> FittedModel:
        """Fit the first model of a study. If it `is_final`, its error is worth a slower, safer estimate."""
        count = len(_select_columns(surrogate.layout))
        predictions, history = np.full((2, len(data), count), np.nan), np.empty((0, 1 + count))
        with limit_blas_threads():
            return cls(surrogate, data, data.points[:0], {}, {}, predictions, history)._fit_parts(
                rng, is_final
            )

    def add_runs(self, new_data: Dataset, rng: np.random.Generator) -> FittedModel:
        """Return the model given `new_data` too. A part whose behaviour changes is fitted from scratch."""
        mean, variance = self.predict(new_data.points, self.monitored_columns)
        predictions = np.concatenate([self.prequential_predictions, [mean, np.sqrt(variance)]], axis=1)
        model = replace(self, data=self.data.append_runs(new_data), prequential_predictions=predictions)
        with limit_blas_threads():
            return model._fit_parts(rng, True)

    def replace_failed_points(self, points: FloatArray) -> FittedModel:
        """Return the model given the (k, d) `points` of all failed runs."""
        return self if np.array_equal(points, self.failed_points) else replace(self, failed_points=points)

    @property
    def inputs(self) -> InputDistribution:
        return self.surrogate.inputs

    @property
    def layout(self) -> OutputLayout:
        return self.surrogate.layout

    @cached_property
    def failures(self) -> FailureModel:
        with limit_blas_threads():
            return FailureModel.fit(self.data.points, self.failed_points)

    @cached_property
    def column_bounds(self) -> ColumnBounds:
        return ColumnBounds.create(self.bounds, self.data.values, self.layout)

    @property
    def noise_dimension(self) -> int:
        """The number of standard normal scores that determine the noise of one run."""
        return sum(model.noise_dimension for model in self.parts.values())

    @property
    def prediction_cost(self) -> int:
        """A rough operation count per predicted point."""
        run_count, cost = len(self.data), 0
        for part, model in self.parts.items():
            cost += sum(
                model.surrogate.estimate_prediction_cost(p, run_count) for p in model.list_posteriors()
            )
            if part.is_noisy or part.bounds:
                cost += LATENT_COST_PER_RUN * len(part.names) * min(run_count, MAX_COST_RUN_COUNT)
        # Clipping and noise need every column at every point.
        return cost + COLUMN_COST * self.layout.size * bool(self.bounds or self.noise_dimension)

    @property
    def errors_by_output(self) -> dict[str, float]:
        """The estimated RMS error of each output's mean response, divided by the output's std."""
        errors = {
            name: error
            for part, model in self.parts.items()
            for name, error in zip(part.names, model.errors.tolist(), strict=True)
        }
        return {name: errors[name] for name in self.layout.shapes}

    @property
    def error_bound(self) -> float:
        """An upper bound on the worst output's error; infinite while it is unknown."""
        return max(model.error_bound for model in self.parts.values())

    @property
    def error_evidence(self) -> str:
        """How the worst output's error was estimated, as a phrase for users."""
        return max(self.parts.values(), key=lambda model: model.errors.max()).error_evidence

    @property
    def has_converged(self) -> bool:
        """Whether the method's own stopping rule is met. It applies to smooth, exact outputs alone."""
        return all(
            not (part.is_noisy or part.bounds)
            and all(map(model.surrogate.has_converged, model.list_posteriors()))
            for part, model in self.parts.items()
        )

    @cached_property
    def monitored_columns(self) -> IntArray:
        """(m,): the output columns that `prequential_predictions` and `variance_history` cover."""
        return _select_columns(self.layout)

    def iterate_parts(self, columns: IntArray) -> Iterator[tuple[OutputModel, BoolArray, IntArray, slice]]:
        """Yield each model with any of `columns`, their mask, their indices in it, and its noise scores."""
        start = 0
        for part, model in self.parts.items():
            own, scores = part.get_columns(self.layout), slice(start, start := start + model.noise_dimension)
            if (mask := np.isin(columns, own)).any():
                yield model, mask, np.searchsorted(own, columns[mask]), scores

    def predict(self, points: FloatArray, columns: slice | IntArray = slice(None)) -> Prediction:
        """Return the means and variances of new runs' `columns` at (n, d) `points`, in the user's units."""
        with limit_blas_threads():
            if len(self.parts) == 1:
                mean, variance = next(iter(self.parts.values())).predict(points, columns)
            else:
                indices = np.arange(self.layout.size)[columns]
                mean, variance = np.empty((2, len(points), len(indices)))
                for model, mask, own, _ in self.iterate_parts(indices):
                    mean[:, mask], variance[:, mask] = model.predict(points, own)
        if self.bounds:
            np.clip(mean, self.column_bounds.lower[columns], self.column_bounds.upper[columns], out=mean)
        return Prediction(mean, variance)

    def cross_validate(self) -> FloatArray:
        """Return the (run count, M) values of each run, as predicted without that run."""
        values = np.empty_like(self.data.values)
        for part, model in self.parts.items():
            values[:, part.get_columns(self.layout)] = model.cross_validate()
        return self.column_bounds.clip_values(values)

    def propose_batch(
        self, candidates: CandidateSet, batch_size: int, rng: np.random.Generator
    ) -> FloatArray:
        """Return (batch_size, d) distinct points for accuracy, from each part's acquisition function."""
        models, batch = list(self.parts.values()), candidates.points[:0]
        squares = np.array([model.errors.max() ** 2 + TINY for model in models])
        shares = EQUAL_BATCH_SHARE / len(models) + (1 - EQUAL_BATCH_SHARE) * squares / squares.sum()
        # Systematic rounding gives each part its share on average, however small the batch.
        stops = (batch_size * np.cumsum(shares[:-1]) + rng.random(min(1, len(models) - 1))).astype(int)
        for model, stop in zip(models, [*stops, batch_size], strict=True):
            if stop > len(batch):
                batch = np.vstack(
                    [batch, model.propose_batch(candidates.add_pending(batch), stop - len(batch), rng)]
                )
        return batch

    def propose_replicates(self, pending: FloatArray, expects_noise: bool) -> FloatArray:
        """Return a few points that test for noise, if the runs suggest it or the caller `expects_noise`."""
        test = ReplicateTest.run(self.data, self.layout)
        # Noise that was inferred from scatter alone is confirmed or disproved too.
        expects_noise |= any(part.is_noisy for part in self.parts)
        with limit_blas_threads():
            return select_replicates(
                test, list(self.parts.values()), pending, self.failed_points, expects_noise
            )

    def describe_behaviours(self) -> list[str]:
        """Return a sentence for each way in which the solver is not one smooth, exact function."""
        sentences = [sentence for name, bounds in self.bounds.items() for sentence in bounds.describe(name)]
        sentences += [sentence for model in self.parts.values() for sentence in model.describe_behaviours()]
        if (
            any(part.is_noisy for part in self.parts)
            and not ReplicateTest.run(self.data, self.layout).pair_count
        ):
            sentences.append("No run was repeated, so that noise may be detail that the runs do not resolve.")
        return sentences + self.failures.describe(self.inputs)

    def list_posteriors(self) -> list[Posterior]:
        """Return the method's posterior for each part that has one."""
        return [posterior for model in self.parts.values() for posterior in model.list_posteriors()]

    def get_diagnostics(self) -> dict[str, float]:
        """Return the method's named figures, summed over the parts."""
        totals: dict[str, float] = {}
        for posterior in self.list_posteriors():
            totals |= {
                name: totals.get(name, 0) + value for name, value in posterior.get_diagnostics().items()
            }
        return totals

    def get_receptive_fields(self, column: int) -> tuple[FloatArray, FloatArray] | None:
        """Return the (k, d) centres and (k, d, d) covariances of an output column's local models, if any."""
        model, _, (own,), _ = next(self.iterate_parts(np.array([column])))
        return next((posterior.get_receptive_fields(own) for posterior in model.list_posteriors()), None)

    def estimate_monitored_variance(self) -> FloatArray:
        """Return a rough (m,) variance of the monitored columns under the input distribution."""
        rng, columns = create_rng(0, RandomStream.VARIANCE_HISTORY), self.monitored_columns
        points = self.inputs.sample(VARIANCE_HISTORY_POINT_COUNT, rng)
        return self.evaluate_runs(
            points, rng.standard_normal((len(points), self.noise_dimension)), columns
        ).var(axis=0)

    def evaluate_runs(self, points: FloatArray, noise: FloatArray, columns: IntArray) -> FloatArray:
        """Return the most plausible `columns` of runs at (n, d) `points` with these `noise` scores."""
        values = np.empty((len(points), len(columns)))
        for model, mask, own, scores in self.iterate_parts(columns):
            values[:, mask] = model.evaluate_latent(points, noise[:, scores], own)
        return self.column_bounds.select_columns(columns).clip_values(values)

    def get_state(self) -> State:
        noisy_names = {name for part in self.parts if part.is_noisy for name in part.names}
        return {
            "noisy": np.array([name in noisy_names for name in self.layout.shapes], dtype=int),
            "parts": {str(index): model.get_state() for index, model in enumerate(self.parts.values())},
            "predictions": self.prequential_predictions,
            "variances": self.variance_history,
        }

    @classmethod
    def from_state(cls, surrogate: Surrogate, state: State, data: Dataset) -> FittedModel:
        bounds = detect_bounds(data, layout := surrogate.layout)
        parts = plan_parts(layout, bounds, list(compress(layout.shapes, state["noisy"])))
        with limit_blas_threads():
            pairs = zip(parts, state["parts"].values(), strict=True)
            models = {part: part.restore_model(surrogate, data, part_state) for part, part_state in pairs}
        return cls(surrogate, data, data.points[:0], bounds, models, state["predictions"], state["variances"])

    def _fit_parts(self, rng: np.random.Generator, is_final: bool) -> FittedModel:
        """Detect each output's behaviour in `data`, and bring the models of the parts up to date with it."""
        data, layout, models = self.data, self.layout, dict(self.parts)
        bounds, test = detect_bounds(data, layout), ReplicateTest.run(data, layout)
        noisy_names = set(compress(layout.shapes, test.is_noisy))
        if not test.is_conclusive:
            noisy_names |= {name for part in self.parts if part.is_noisy for name in part.names}

        def update_models() -> dict[Part, OutputModel]:
            for part in (parts := plan_parts(layout, bounds, noisy_names)):
                if part not in models:
                    models[part] = part.fit_model(self.surrogate, data, rng, is_final)
                elif (run_count := len(models[part].data)) < len(data):
                    new_data = part.select_data(data.select_runs(np.arange(run_count, len(data))), layout)
                    models[part] = models[part].add_runs(new_data, rng)
            return {part: models[part] for part in parts}

        if not test.is_conclusive and self.surrogate.estimates_noise:
            for part, model in update_models().items():
                noisy_names.update(() if part.is_noisy else find_noisy_outputs(model))
        return replace(self, bounds=bounds, parts=update_models())._record_variance()

    def _record_variance(self) -> FittedModel:
        history, run_count = self.variance_history, len(self.data)
        if len(history) and run_count < VARIANCE_HISTORY_GROWTH_RATIO * history[-1, 0]:
            return self
        return replace(
            self, variance_history=np.vstack([history, [run_count, *self.estimate_monitored_variance()]])
        )


def _select_columns(layout: OutputLayout) -> IntArray:
    entries = [
        np.linspace(span.start, span.stop - 1, MONITORED_ENTRY_COUNT) for span in layout.slices.values()
    ]
    return np.unique(np.concatenate(entries).round().astype(int))
