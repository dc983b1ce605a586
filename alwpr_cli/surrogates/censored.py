"""The model of a scalar with a floor or a cap, or with only two values.

A gate per bound decides whether a run is at that bound. A *magnitude* model of the other runs gives the
value otherwise, so the kink never enters a smooth model. Shapes: n points, g gates.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from alwpr_cli.core.arrays import BoolArray, FloatArray, IntArray, State
from alwpr_cli.numerics.arithmetic import TINY, Z_95
from alwpr_cli.numerics.random import RandomStream, create_rng
from alwpr_cli.numerics.selection import count_exploration_runs, sample_by_priority, select_covering_batch
from alwpr_cli.surrogates.bounds import Bounds
from alwpr_cli.surrogates.extrapolation import ValidatedRegion
from alwpr_cli.surrogates.gate import Gate
from alwpr_cli.surrogates.importance_sample import draw_importance_sample, explore_inputs
from alwpr_cli.surrogates.noisy import NoisyModel
from alwpr_cli.surrogates.output_model import ERROR_BOUND_RATIO, OutputModel, Residuals
from alwpr_cli.surrogates.paths import PathValues
from alwpr_cli.surrogates.prequential import RATIO_WINDOW
from alwpr_cli.surrogates.protocol import CandidateSet, Dataset, Posterior, Prediction, Surrogate
from alwpr_cli.surrogates.smooth import SmoothModel

# The magnitude is fitted to all runs until the dimension plus this many are off the bounds: enough for a
# plane and a test of it.
EXTRA_RUN_COUNT = 3
# A value off a bound lies at least this fraction of the runs' std inside it, so that > and >= differ.
MIN_RELATIVE_GAP = 1e-9
# Points over which the error is integrated, and from which the boundary's candidates are drawn.
SAMPLE_COUNT = 2**13
# A batch near the boundary is selected from this many candidates, or from four per run if that is more.
MIN_CANDIDATE_COUNT = 384
# One run in this many explores, since runs at a bound do not show where else the output may leave it.
EXPLORATION_PERIOD = 8

_COLUMN = np.zeros(1, np.int64)


@dataclass(frozen=True, eq=False)
class CensoredModel(OutputModel):
    surrogate: Surrogate
    data: Dataset
    bounds: Bounds
    magnitude: SmoothModel | NoisyModel | None  # None for a yes/no output
    gates: list[Gate]

    @classmethod
    def fit(
        cls, surrogate: Surrogate, data: Dataset, bounds: Bounds, is_noisy: bool, rng: np.random.Generator
    ) -> CensoredModel:
        magnitude_class, runs = NoisyModel if is_noisy else SmoothModel, _select_magnitude_runs(data, bounds)
        magnitude = None if bounds.is_binary else magnitude_class.fit(surrogate, runs, rng, True)
        return cls(surrogate, data, bounds, magnitude, [])._fit_gates()

    def add_runs(self, new_data: Dataset, rng: np.random.Generator) -> CensoredModel:
        data, magnitude = self.data.append_runs(new_data), self.magnitude
        runs = _select_magnitude_runs(data, self.bounds)
        if magnitude and len(magnitude.data) == len(self.data) and len(runs) < len(data):
            magnitude = magnitude.fit(self.surrogate, runs, rng, True)
        elif magnitude and len(runs) > len(magnitude.data):
            magnitude = magnitude.add_runs(runs.select_runs(np.arange(len(magnitude.data), len(runs))), rng)
        return replace(self, data=data, magnitude=magnitude)._fit_gates()

    @cached_property
    def gated_magnitude(self) -> SmoothModel | NoisyModel | None:
        """`magnitude` as the gates see it. Runs at a bound validate its side of that bound, not its value."""
        if isinstance(self.magnitude, SmoothModel):
            return replace(self.magnitude, validated_region=ValidatedRegion.from_runs(self.data.points))
        return self.magnitude

    @property
    def noise_dimension(self) -> int:
        """The gates share the last score, since a run is at one bound at most."""
        return (self.magnitude.noise_dimension if self.magnitude else 0) + self._has_noisy_gate

    @cached_property
    def errors(self) -> FloatArray:
        rng = create_rng(0, RandomStream.ERROR_INTEGRAL)
        points = self.surrogate.inputs.sample(SAMPLE_COUNT // 4, rng)
        noise = rng.standard_normal((len(points), self.noise_dimension))
        paths = self.draw_latent_paths(points, noise, _COLUMN, 16, rng).transform(self._clip_values)
        differences = [path - paths.mean for pair in paths.iterate_pairs() for path in pair]
        mse = np.mean(np.square(differences))
        return np.sqrt([mse / (paths.mean.var() + mse + TINY)])

    @property
    def error_bound(self) -> float:
        is_known = np.isfinite(self.magnitude.error_bound) if self.magnitude else True
        return (
            ERROR_BOUND_RATIO * self.errors[0]
            if is_known and len(self.data) > RATIO_WINDOW.min_count
            else np.inf
        )

    @property
    def error_evidence(self) -> str:
        return f"estimated from a classifier of {len(self.data)} runs"

    @property
    def residuals(self) -> Residuals:
        if self.magnitude and len(self.magnitude.data) < len(self.data):
            return self.magnitude.residuals
        return Residuals(self.data.points[:0], self.data.values[:0], self.data.values[:0])

    def list_posteriors(self) -> list[Posterior]:
        return self.magnitude.list_posteriors() if self.magnitude else []

    def predict(self, points: FloatArray, columns: slice | IntArray = slice(None)) -> Prediction:
        """Return the moments of the mixture of the bounds and the magnitude."""
        magnitude = self._predict_magnitude(points)
        mean, variance = np.clip(magnitude.mean, self.bounds.lower, self.bounds.upper), magnitude.variance
        for gate, margin in zip(self.gates, self._predict_margins(points, magnitude), strict=True):
            probability = ndtr(margin.mean / np.sqrt(margin.variance + gate.classifier.noise_std**2))
            mean = gate.limit_distances(mean, margin.mean)
            variance = np.where(margin.mean < 0, np.minimum(variance, gate.max_distance**2), variance)
            variance = probability * (variance + (1 - probability) * (mean - gate.bound) ** 2)
            mean = gate.bound + probability * (mean - gate.bound)
        return Prediction(mean[:, None][:, columns], variance[:, None][:, columns])

    def evaluate_latent(self, points: FloatArray, noise: FloatArray, columns: IntArray) -> FloatArray:
        if any(gate.uses_magnitude for gate in self.gates):
            values = (magnitude := self._predict_magnitude(points)).mean
        elif self.magnitude:
            magnitude, values = (
                None,
                self.magnitude.evaluate_latent(points, self._trim_noise(noise), _COLUMN)[:, 0],
            )
        else:
            magnitude, values = None, np.full(len(points), self.bounds.upper)
        margins = [
            gate.classifier.process.predict_mean(points) + gate.compute_offsets(magnitude)
            for gate in self.gates
        ]
        return self._combine_latent(values, margins, noise)[:, columns]

    def predict_latent(
        self, points: FloatArray, noise: FloatArray, columns: IntArray, include_extrapolation: bool
    ) -> Prediction:
        """The variance is that of a normal distribution with the same 95% interval."""
        values = magnitude = self._predict_magnitude(points)
        if self.magnitude and (self.magnitude.noise_dimension or not include_extrapolation):
            latent = self.magnitude.predict_latent(
                points, self._trim_noise(noise), _COLUMN, include_extrapolation
            )
            values = Prediction(latent.mean[:, 0], latent.variance[:, 0])
        margins = self._predict_margins(points, magnitude)
        central_margins = [margin.mean for margin in margins]
        mean, low, high = (
            self._combine_latent(
                self._limit_distances(values.mean + z_score * np.sqrt(values.variance), central_margins),
                [
                    m.mean + gate.sign * z_score * np.sqrt(m.variance)
                    for gate, m in zip(self.gates, margins, strict=True)
                ],
                noise,
            )[:, columns]
            for z_score in (0, -Z_95, Z_95)
        )
        return Prediction(mean, (np.maximum(mean - low, high - mean) / Z_95) ** 2)

    def draw_latent_paths(
        self,
        points: FloatArray,
        noise: FloatArray,
        columns: IntArray,
        path_count: int,
        rng: np.random.Generator,
    ) -> PathValues:
        magnitude = self._predict_magnitude(points)
        margins = np.array([margin.mean for margin in self._predict_margins(points, magnitude)])
        deviations = [gate.classifier.process.draw_deviations(path_count, rng)(points) for gate in self.gates]
        paths = PathValues.from_deviations(margins.T, np.stack(deviations, axis=-1))
        if self.magnitude:
            values = self.magnitude.draw_latent_paths(
                points, self._trim_noise(noise), _COLUMN, path_count, rng
            )
        else:
            values = PathValues.from_deviations(magnitude.mean[:, None], np.zeros(path_count))
        return PathValues.concatenate([values, paths]).transform(
            lambda path: self._combine_latent(
                self._limit_distances(path[:, 0], list(margins)), list(path.T[1:]), noise
            )[:, columns]
        )

    def cross_validate(self) -> FloatArray:
        points, magnitude = self.data.points, self._cross_validate_magnitude()
        margins = [
            gate.classifier.cross_validate(points) + gate.compute_offsets(magnitude) for gate in self.gates
        ]
        return self._clip_values(self._combine_latent(magnitude.mean, margins, np.zeros((len(points), 1))))

    def propose_batch(
        self, candidates: CandidateSet, batch_size: int, rng: np.random.Generator
    ) -> FloatArray:
        """Alternate between the boundary, by misclassification probability, and the method's own rule."""
        points, weights = draw_importance_sample(self.surrogate.inputs, SAMPLE_COUNT, rng)
        if np.sum(is_feasible := candidates.is_feasible(points)) < MIN_CANDIDATE_COUNT + batch_size:
            return candidates.points[:batch_size]
        points, weights = points[is_feasible], weights[is_feasible]
        margins = self._predict_margins(points, self._predict_magnitude(points))
        is_inside = np.all([margin.mean > 0 for margin in margins], axis=0)
        run_points = np.vstack([self.data.points, candidates.pending])
        count = count_exploration_runs(len(run_points), batch_size, EXPLORATION_PERIOD)
        batch = explore_inputs(self.surrogate.inputs, run_points, candidates, count, rng)
        count = (batch_size - len(batch) + len(run_points) % 2) // 2
        if (
            count
            and self.magnitude
            and len(self.magnitude.data) < len(self.data)
            and is_inside.sum() > 4 * count
        ):

            def is_informative(points: FloatArray) -> BoolArray:
                values = self.evaluate_latent(points, np.zeros((len(points), self.noise_dimension)), _COLUMN)
                return (values == self._clip_values(values))[:, 0] & candidates.is_feasible(points)

            inside = replace(
                candidates, points=points[is_inside][: len(candidates.points)], is_feasible=is_informative
            )
            batch = np.vstack([batch, self.magnitude.propose_batch(inside.add_pending(batch), count, rng)])
        masses = weights * sum(map(_compute_misclassification, self.gates, margins, strict=True)) + TINY
        rows, probabilities = sample_by_priority(masses, max(MIN_CANDIDATE_COUNT, 4 * batch_size), rng)
        boundary = select_covering_batch(
            points[rows],
            masses[rows] / probabilities,
            np.vstack([run_points, batch]),
            batch_size - len(batch),
        )
        return np.vstack([batch, boundary])

    def describe_behaviours(self) -> list[str]:
        (name,), sentences = (
            self.surrogate.layout.shapes,
            self.magnitude.describe_behaviours() if self.magnitude else [],
        )
        if self._has_noisy_gate and not sentences:
            return [
                f"{name} is noisy: the inputs set only the probability that it is {self.gates[0].bound:g}."
            ]
        return sentences

    def get_state(self) -> State:
        gates = {str(index): gate.get_state() for index, gate in enumerate(self.gates)}
        return {"gates": gates} | ({"magnitude": self.magnitude.get_state()} if self.magnitude else {})

    @classmethod
    def from_state(
        cls, surrogate: Surrogate, data: Dataset, bounds: Bounds, is_noisy: bool, state: State
    ) -> CensoredModel:
        magnitude_class, runs = NoisyModel if is_noisy else SmoothModel, _select_magnitude_runs(data, bounds)
        magnitude = (
            None if bounds.is_binary else magnitude_class.from_state(surrogate, runs, state["magnitude"])
        )
        pairs = zip(_list_sides(bounds), state["gates"].values(), strict=True)
        return cls(surrogate, data, bounds, magnitude, [Gate.from_state(*side, gate) for side, gate in pairs])

    @property
    def _has_noisy_gate(self) -> bool:
        return any(gate.classifier.is_noisy for gate in self.gates)

    @cached_property
    def _scale(self) -> float:
        return float(self.data.values.std())

    def _fit_gates(self) -> CensoredModel:
        # A model of noisy runs off the bound is biased near it, and one of all runs is bent by the kink.
        is_informative = isinstance(self.magnitude, SmoothModel) and len(self.magnitude.data) < len(self.data)
        magnitude = self._cross_validate_magnitude() if is_informative else None
        return replace(
            self, gates=[Gate.fit(*side, self.data, magnitude) for side in _list_sides(self.bounds)]
        )

    def _cross_validate_magnitude(self) -> Prediction:
        """Predict each run as a new one. A model that merely interpolates would seem to know its label."""
        mean, variance = prediction = self._predict_magnitude(self.data.points)
        if self.magnitude:
            rows = _is_off_bounds(self.data, self.bounds) | (len(self.magnitude.data) == len(self.data))
            mean[rows] = self.magnitude.cross_validate()[:, 0]
            # The errors of runs near a bound are often far smaller than those in a tail.
            variance[rows] += np.median((mean - self.data.values[:, 0])[rows] ** 2) / ndtri(0.75) ** 2
        return prediction

    def _trim_noise(self, noise: FloatArray) -> FloatArray:
        return noise[:, : noise.shape[1] - self._has_noisy_gate]

    def _clip_values(self, latent: FloatArray) -> FloatArray:
        return np.clip(latent, self.bounds.lower, self.bounds.upper)

    def _predict_magnitude(self, points: FloatArray) -> Prediction:
        """Return the (n,) mean and variance of a run off the bounds."""
        if self.gated_magnitude is None:
            return Prediction(np.full(len(points), self.bounds.upper), np.zeros(len(points)))
        return Prediction(*(moment[:, 0] for moment in self.gated_magnitude.predict(points)))

    def _predict_margins(self, points: FloatArray, magnitude: Prediction) -> list[Prediction]:
        """Return the (n,) margin of each gate, which is positive off its bound."""
        predictions = (gate.classifier.process.predict(points) for gate in self.gates)
        return [
            Prediction(mean + gate.compute_offsets(magnitude), variance)
            for gate, (mean, variance) in zip(self.gates, predictions, strict=True)
        ]

    def _limit_distances(self, magnitudes: FloatArray, margins: list[FloatArray]) -> FloatArray:
        for gate, margin in zip(self.gates, margins, strict=True):
            magnitudes = gate.limit_distances(magnitudes, margin)
        return magnitudes

    def _combine_latent(
        self, magnitudes: FloatArray, margins: list[FloatArray], noise: FloatArray
    ) -> FloatArray:
        """Return (n, 1) values that go past a bound as its margin falls: a limit state needs a slope."""
        gap = MIN_RELATIVE_GAP * self._scale
        values = np.clip(magnitudes, self.bounds.lower + gap, self.bounds.upper - gap)
        for gate, margin in zip(self.gates, margins, strict=True):
            if gate.classifier.is_noisy:
                margin = margin + gate.sign * gate.classifier.noise_std * noise[:, -1]
            excess = gate.sign * min(gate.discrepancy, self._scale) * margin
            values = np.where(
                margin > 0,
                self.bounds.upper + excess if self.bounds.is_binary else values,
                gate.bound + excess,
            )
        return values[:, None]


def _compute_misclassification(gate: Gate, margin: Prediction) -> FloatArray:
    """Return the (n,) squared probability of a wrong label, times the share of it that runs can reduce.

    Without the square, the dense centre of the inputs would take the runs from a boundary in their tail.
    """
    totals = margin.variance + gate.classifier.noise_std**2
    return ndtr(-np.abs(margin.mean) / np.sqrt(totals)) ** 2 * margin.variance / totals


def _list_sides(bounds: Bounds) -> list[tuple[float, int]]:
    """Return the bound and the sign of each gate."""
    sides = [(bounds.lower, 1), (bounds.upper, -1)][: 1 if bounds.is_binary else 2]
    return [side for side in sides if np.isfinite(side[0])]


def _is_off_bounds(data: Dataset, bounds: Bounds) -> BoolArray:
    return (bounds.lower < data.values[:, 0]) & (data.values[:, 0] < bounds.upper)


def _select_magnitude_runs(data: Dataset, bounds: Bounds) -> Dataset:
    rows = np.flatnonzero(_is_off_bounds(data, bounds))
    return data.select_runs(rows) if len(rows) >= data.points.shape[1] + EXTRA_RUN_COUNT else data
