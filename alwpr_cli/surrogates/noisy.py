"""The model of the outputs of a stochastic solver: a method's posterior of the mean response, and noise.

Shapes: n points, r runs, d standard coordinates, k noise scores, m columns.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from alwpr_cli.core.arrays import FloatArray, IntArray, State
from alwpr_cli.numerics.arithmetic import TINY, divide_safely
from alwpr_cli.numerics.random import RandomStream, create_rng
from alwpr_cli.surrogates.latent_process import LatentProcess, Sites, get_prior_hyperparameters
from alwpr_cli.surrogates.noise import NoiseDistribution, pool_runs
from alwpr_cli.surrogates.output_model import ERROR_BOUND_RATIO, OutputModel, Residuals
from alwpr_cli.surrogates.paths import PathValues
from alwpr_cli.surrogates.protocol import CandidateSet, Dataset, Posterior, Prediction, Surrogate

# The noise of all columns is correlated through at most this many principal components.
MAX_NOISE_DIMENSION = 32
# No run counts as having less than this fraction of the mean noise variance, whose estimate is rough.
MIN_NOISE_WEIGHT = 0.01
# Points over which the error and the noise's share of the variance are integrated.
INTEGRATION_POINT_COUNT = 1024


@dataclass(frozen=True, eq=False)
class NoisyOutput:
    """The noise of one output, and the uncertainty of its mean response.

    Under noise that uncertainty is correlated over many runs. A plain Gaussian process of one series, the
    output's projection on `direction`, gives its variance and its correlation for every method.
    """

    direction: FloatArray  # (m,): series = values @ direction - center, with a variance of 1 over the runs
    center: float
    noise: NoiseDistribution
    error: LatentProcess
    error_stds: FloatArray  # (m,): the factor from the deviations of `error` to those of each column

    @classmethod
    def fit(cls, points: FloatArray, values: FloatArray, residuals: Residuals) -> NoisyOutput:
        """Fit one output's (r, m) `values` and `residuals` at (r, d) `points`."""
        means = values - residuals.fitted
        deviations = values - values.mean(axis=0)
        direction = deviations.T @ deviations[:, deviations.var(axis=0).argmax()]
        direction /= np.std(values @ direction) + TINY
        center = float(values.mean(axis=0) @ direction)
        noise = NoiseDistribution.fit(features := np.c_[points, means @ direction - center], residuals.noise)
        relative_variances = noise.predict_relative_variance(features)
        series_variance = np.mean((residuals.noise @ direction) ** 2 / relative_variances) + 1e-12
        pooled, series, counts = pool_runs(points, values @ direction - center)
        sites = Sites(series, series_variance * pool_runs(points, relative_variances)[1] / counts)
        error = LatentProcess(pooled, sites, get_prior_hyperparameters(points.shape[1])).fit_hyperparameters()
        # Where the method fits worse than that process, its held-out errors exceed the noise by more.
        excess = np.mean(residuals.held_out**2 - residuals.noise**2, axis=0)
        ratios = np.maximum(noise.column_stds**2 / series_variance, excess / error.cavity.variance.mean())
        return cls(direction, center, noise, error, np.sqrt(ratios))

    def get_features(self, points: FloatArray, means: FloatArray) -> FloatArray:
        """Return the (n, d + 1) arguments of the noise variance, given the (n, m) `means` at `points`."""
        return np.clip(np.c_[points, means @ self.direction - self.center], *self.noise.feature_range)

    def predict_noise_stds(self, points: FloatArray, means: FloatArray) -> FloatArray:
        variances = self.noise.predict_relative_variance(self.get_features(points, means))
        return np.outer(np.sqrt(variances), self.noise.column_stds)

    def predict_error_variances(self, points: FloatArray) -> FloatArray:
        return np.outer(self.error.predict(points).variance, self.error_stds**2)

    def get_state(self) -> State:
        arrays = {"direction": self.direction, "center": self.center, "stds": self.error_stds}
        return {"noise": self.noise.get_state(), "error": self.error.get_state(), **arrays}

    @classmethod
    def from_state(cls, state: State) -> NoisyOutput:
        noise, error = NoiseDistribution.from_state(state["noise"]), LatentProcess.from_state(state["error"])
        return cls(state["direction"], float(state["center"]), noise, error, state["stds"])


@dataclass(frozen=True, eq=False)
class NoisyModel(OutputModel):
    surrogate: Surrogate
    data: Dataset  # with the noise weights that `posterior` was fitted with
    posterior: Posterior
    outputs: list[NoisyOutput]
    loadings: FloatArray  # (k, M): columns of unit length, which map the scores to those of each column

    @classmethod
    def fit(
        cls, surrogate: Surrogate, data: Dataset, rng: np.random.Generator, is_final: bool = False
    ) -> NoisyModel:
        """Fit with equal noise, and then again with the noise that this fit has found."""
        model = cls._condition(surrogate, replace(data, noise_weights=np.ones(len(data))), rng, None)
        return cls._condition(surrogate, model._weight_runs(data), rng, None)

    def add_runs(self, new_data: Dataset, rng: np.random.Generator) -> NoisyModel:
        return self._condition(
            self.surrogate, self._weight_runs(self.data.append_runs(new_data)), rng, self.posterior
        )

    @classmethod
    def _condition(
        cls, surrogate: Surrogate, data: Dataset, rng: np.random.Generator, warm_start: Posterior | None
    ) -> NoisyModel:
        posterior = surrogate.fit(data, rng, warm_start=warm_start)
        points, fitted, held_out = residuals = Residuals.compute(posterior, data)
        outputs = [
            NoisyOutput.fit(
                points, data.values[:, span], Residuals(points, fitted[:, span], held_out[:, span])
            )
            for span in surrogate.layout.slices.values()
        ]
        model = cls(surrogate, data, posterior, outputs, np.empty(0))
        scores = divide_safely(residuals.noise, model._predict_noise_stds(points, data.values - fitted), 0.0)
        _, singular_values, vectors = np.linalg.svd(scores, full_matrices=False)
        loadings = (singular_values[:, None] * vectors)[:MAX_NOISE_DIMENSION]
        return replace(model, loadings=loadings / (np.linalg.norm(loadings, axis=0) + TINY))

    @property
    def noise_dimension(self) -> int:
        return len(self.loadings)

    @property
    def errors(self) -> FloatArray:
        return np.sqrt(self._variance_shares[0])

    @property
    def error_bound(self) -> float:
        return ERROR_BOUND_RATIO * float(self.errors.max())

    @property
    def error_evidence(self) -> str:
        return f"of the mean response, estimated from the scatter of {len(self.data)} runs"

    @property
    def residuals(self) -> Residuals:
        return Residuals.compute(self.posterior, self.data)

    def list_posteriors(self) -> list[Posterior]:
        return [self.posterior]

    def predict(self, points: FloatArray, columns: slice | IntArray = slice(None)) -> Prediction:
        means = self._predict_means(points)
        variances = self._predict_noise_stds(points, means) ** 2 + self._predict_error_variances(points)
        return Prediction(means[:, columns], variances[:, columns])

    def evaluate_latent(self, points: FloatArray, noise: FloatArray, columns: IntArray) -> FloatArray:
        means, scores = self._predict_means(points), noise @ self.loadings
        for output, span in self._pair_outputs():
            stds = output.predict_noise_stds(points, means[:, span])
            means[:, span] += stds * output.noise.transform_scores(scores[:, span])
        return means[:, columns]

    def predict_latent(
        self, points: FloatArray, noise: FloatArray, columns: IntArray, include_extrapolation: bool
    ) -> Prediction:
        return Prediction(
            self.evaluate_latent(points, noise, columns), self._predict_error_variances(points)[:, columns]
        )

    def draw_latent_paths(
        self,
        points: FloatArray,
        noise: FloatArray,
        columns: IntArray,
        path_count: int,
        rng: np.random.Generator,
    ) -> PathValues:
        means, scores, paths, drawn = self._predict_means(points), noise @ self.loadings, [], []
        for (output, span), stream in zip(self._pair_outputs(), rng.spawn(len(self.outputs)), strict=True):
            if len(selected := np.unique(columns[(span.start <= columns) & (columns < span.stop)])):
                arguments = points, means[:, span], scores[:, selected], selected - span.start
                paths.append(self._draw_output_paths(output, *arguments, path_count, stream))
                drawn.append(selected)
        order = np.searchsorted(np.concatenate(drawn), columns)
        return PathValues.concatenate(paths).transform(lambda path: path[:, order])

    def cross_validate(self) -> FloatArray:
        return self.posterior.basis.expand(self.posterior.cross_validate())

    def propose_batch(
        self, candidates: CandidateSet, batch_size: int, rng: np.random.Generator
    ) -> FloatArray:
        """Alternate between the method's rule and the input distribution, where the noise must be known."""
        count = (batch_size + (len(self.data) + len(candidates.pending)) % 2) // 2
        sample = candidates.points[: batch_size - count]
        if not count:
            return sample
        candidates = candidates.add_pending(sample)
        return np.vstack([sample, self.surrogate.propose_batch(self.posterior, candidates, count, rng)])

    def describe_behaviours(self) -> list[str]:
        return [
            f"{name} is noisy: about {100 * share:.2g}% of its variance does not come from the inputs."
            for name, share in zip(self.surrogate.layout.shapes, self._variance_shares[1], strict=True)
        ]

    def get_state(self) -> State:
        outputs = {str(index): output.get_state() for index, output in enumerate(self.outputs)}
        arrays = {"weights": self.data.noise_weights, "loadings": self.loadings}
        return {"posterior": self.posterior.get_state(), "outputs": outputs, **arrays}

    @classmethod
    def from_state(cls, surrogate: Surrogate, data: Dataset, state: State) -> NoisyModel:
        data, outputs = replace(data, noise_weights=state["weights"]), state["outputs"].values()
        posterior = surrogate.restore_posterior(state["posterior"], data)
        return cls(surrogate, data, posterior, [*map(NoisyOutput.from_state, outputs)], state["loadings"])

    @cached_property
    def _variance_shares(self) -> FloatArray:
        """(2, outputs): the mean squared error and the noise variance, over the output's variance."""
        points = self.surrogate.inputs.sample(
            INTEGRATION_POINT_COUNT, create_rng(0, RandomStream.ERROR_INTEGRAL)
        )
        means, layout = self._predict_means(points), self.surrogate.layout
        parts = self._predict_error_variances(points), self._predict_noise_stds(points, means) ** 2
        sums = layout.sum_by_output(np.mean(parts, axis=1))
        return divide_safely(sums, layout.sum_by_output(means.var(axis=0)) + sums[1], 0.0)

    def _pair_outputs(self) -> Iterator[tuple[NoisyOutput, slice]]:
        return zip(self.outputs, self.surrogate.layout.slices.values(), strict=True)

    def _predict_means(self, points: FloatArray) -> FloatArray:
        return self.posterior.basis.expand(self.posterior.predict_mean(points))

    def _predict_noise_stds(self, points: FloatArray, means: FloatArray) -> FloatArray:
        return np.hstack(
            [output.predict_noise_stds(points, means[:, span]) for output, span in self._pair_outputs()]
        )

    def _predict_error_variances(self, points: FloatArray) -> FloatArray:
        return np.hstack([output.predict_error_variances(points) for output in self.outputs])

    def _weight_runs(self, data: Dataset) -> Dataset:
        """Return `data` with this model's noise at each run, as a geometric mean over the outputs."""
        variances = self._predict_noise_stds(data.points, self._predict_means(data.points)) ** 2
        logs = np.log(self.surrogate.layout.sum_by_output(variances) + TINY)
        weights = np.exp(np.mean(logs - logs.mean(axis=0), axis=1))
        return replace(data, noise_weights=np.maximum(weights / weights.mean(), MIN_NOISE_WEIGHT))

    def _draw_output_paths(
        self,
        output: NoisyOutput,
        points: FloatArray,
        means: FloatArray,
        scores: FloatArray,
        columns: IntArray,
        path_count: int,
        rng: np.random.Generator,
    ) -> PathValues:
        """Return paths that vary the mean response, the noise's variance and its shape.

        On the scale of normal scores, the Hermite coefficient j of the error of a sample's quantile function
        has the variance 1 / ((j + 1) r), whatever the distribution. Those below j = 2 are varied apart.
        """
        errors = output.error.draw_deviations(path_count, rng)(points)
        logs = output.noise.log_variance.draw_deviations(path_count, rng)(output.get_features(points, means))
        skews, tails = rng.standard_normal((2, path_count)) / np.sqrt(len(self.data) * np.array([[3], [4]]))
        quadratic, cubic = (scores**2 - 1) / np.sqrt(2), (scores**3 - 3 * scores) / np.sqrt(6)
        stds, means = output.predict_noise_stds(points, means)[:, columns], means[:, columns]

        def evaluate_path(path: int, sign: int) -> FloatArray:
            noise = output.noise.transform_scores(
                scores + sign * (skews[path] * quadratic + tails[path] * cubic)
            )
            noise *= stds * np.exp(sign * logs[path, :, None] / 2)
            return means + np.outer(sign * errors[path], output.error_stds[columns]) + noise

        return PathValues(
            evaluate_path(0, 0),
            path_count,
            lambda: ((evaluate_path(path, 1), evaluate_path(path, -1)) for path in range(path_count)),
        )
