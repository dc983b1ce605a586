"""The Bayesian MARS posterior: Markov chain draws of a spline model for each basis coefficient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import batched, product

import numpy as np

from alwpr_cli.config.bmars import BmarsOptions
from alwpr_cli.core.arrays import BoolArray, FloatArray, State, iterate_chunks
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.numerics.threads import map_in_threads
from alwpr_cli.surrogates.basis import OutputBasis
from alwpr_cli.surrogates.bmars.chain import GRADIENT_WEIGHT, Chain, Draw
from alwpr_cli.surrogates.bmars.design_matrix import build_observations
from alwpr_cli.surrogates.bmars.draws import DrawSet, compute_split_r_hat, encode_draw_sets
from alwpr_cli.surrogates.bmars.output_basis import reduce_gradients
from alwpr_cli.surrogates.protocol import Dataset, Posterior, Prediction

# Knots cover each input out to this normal score, which leaves 1 in 10,000 on each side,
KNOT_RANGE_SCORE = 3.7
# but at most this many standard deviations, so that a heavy tail does not take all knots.
MAX_KNOT_COORDINATE = 8.0
# No update and no minor mode gets less than this fraction of `steps`, which a chain needs to move at all.
MIN_STEP_FRACTION = 0.1
# Cross-validation starts new chains on each fold, since a warm start would remember the held-out runs.
FOLD_COUNT = 5
# It needs only the mean, so it uses few chains,
FOLD_CHAIN_COUNT = 2
# with this fraction of `steps`.
FOLD_STEP_FRACTION = 0.3
# Points of the input distribution at which the chains are compared.
DIAGNOSTIC_POINT_COUNT = 256
# Array elements per predicted point, roughly. It gives chunks of about 8,000 points.
ELEMENTS_PER_POINT = 256

type Starts = Sequence[Sequence[Draw | None]]  # (r, chains): the first state of each chain


@dataclass(frozen=True, eq=False)
class BmarsPosterior(Posterior):
    basis: OutputBasis
    data: Dataset
    inputs: InputDistribution
    options: BmarsOptions
    output_count: int
    seed: int
    draw_sets: list[DrawSet] = field(default_factory=list)  # one per coefficient

    def predict_mean(self, points: FloatArray) -> FloatArray:
        return _tabulate_moments(DrawSet.predict_mean, 1, self.draw_sets, points)[0]

    def predict(self, points: FloatArray, *, include_noise: bool = False) -> Prediction:
        mean, variance = _tabulate_moments(DrawSet.predict_moments, 2, self.draw_sets, points)
        return Prediction(mean, variance + [include_noise * draws.noise_variance for draws in self.draw_sets])

    def cross_validate(self) -> FloatArray:
        return self._held_out_predictions

    def get_state(self) -> State:
        return {"basis": self.basis.get_state(), "draws": encode_draw_sets(self.draw_sets), "seed": self.seed}

    def get_diagnostics(self) -> dict[str, float]:
        points = self.inputs.sample(DIAGNOSTIC_POINT_COUNT, np.random.default_rng(self.seed))
        shape = self.options.chains, self.options.draws, len(points)
        samples = np.dstack([draws.predict_draws(points.T).reshape(shape) for draws in self.draw_sets])
        between_chain_variance = samples.mean(axis=1).var(axis=0, ddof=1).sum() / len(points)
        diagnostics = {
            "bases": np.mean([draws.sizes.mean() - 1 for draws in self.draw_sets]),
            "r_hat": compute_split_r_hat(samples),
            "chain_error": np.sqrt(between_chain_variance / (self.options.chains * self.output_count)),
            "noise": np.sqrt(sum(draws.noise_variance for draws in self.draw_sets) / self.output_count),
        }
        if self._gradients is not None and np.isfinite(self._gradients).any():
            modes = np.flatnonzero(np.isfinite(self._gradients).any(axis=(0, 1)))
            weights = [self.draw_sets[mode].scales[:, GRADIENT_WEIGHT] for mode in modes]
            diagnostics["gradient_weight"] = np.median(weights)
        return {name: float(value) for name, value in diagnostics.items()}

    def run_chains(
        self, is_used: BoolArray, starts: Starts, step_fraction: float, stream: int
    ) -> list[DrawSet]:
        """Sample each coefficient given the runs where `is_used`, for `step_fraction` of the steps."""
        points, coefficients = self.data.points, self.basis.project(self.data.values)
        # The range of the knots only grows, so the knots of a warm start stay valid.
        limits = self.inputs.compute_axis_limits(KNOT_RANGE_SCORE)
        quantiles = np.clip(limits, -MAX_KNOT_COORDINATE, MAX_KNOT_COORDINATE)
        covered = np.vstack([quantiles, points])
        bounds, stds = np.array([covered.min(axis=0), covered.max(axis=0)]), coefficients.std(axis=0)

        def run_chain(task: tuple[int, int]) -> list[Draw]:
            mode, chain = task
            scale = stds[mode] or 1.0
            gradients = None if self._gradients is None else self._gradients[is_used, :, mode] / scale
            observations = build_observations(points[is_used], coefficients[is_used, mode] / scale, gradients)
            # Each output has a variance of 1, so a mode of small variance needs fewer steps.
            steps = round(self.options.steps * max(step_fraction * np.sqrt(stds[mode]), MIN_STEP_FRACTION))
            rng = np.random.default_rng([self.seed, stream, mode, chain])
            sampler = Chain(observations, bounds, self.options, starts[mode][chain], rng)
            return sampler.sample_draws(steps, self.options.draws)

        chains = map_in_threads(run_chain, product(range(len(stds)), range(len(starts[0]))))
        chains_by_mode = batched(chains, len(starts[0]), strict=True)
        return [
            DrawSet.from_draws([draw for chain in mode_chains for draw in chain], std)
            for mode_chains, std in zip(chains_by_mode, stds.tolist(), strict=True)
        ]

    @cached_property
    def _gradients(self) -> FloatArray | None:
        return None if self.data.gradients is None else reduce_gradients(self.basis, self.data.gradients)

    @cached_property
    def _held_out_predictions(self) -> FloatArray:
        folds = np.random.default_rng(self.seed).permutation(len(self.data)) % FOLD_COUNT
        starts = [[None] * FOLD_CHAIN_COUNT] * self.basis.rank
        predictions = np.empty((len(folds), self.basis.rank))
        for fold in range(folds.max() + 1):
            draw_sets = self.run_chains(folds != fold, starts, FOLD_STEP_FRACTION, stream=1 + fold)
            points = self.data.points[folds == fold]
            predictions[folds == fold] = _tabulate_moments(DrawSet.predict_mean, 1, draw_sets, points)[0]
        return predictions


def _tabulate_moments(
    evaluate: Callable[[DrawSet, FloatArray], FloatArray],
    moment_count: int,
    draw_sets: list[DrawSet],
    points: FloatArray,
) -> FloatArray:
    """Return the (moment_count, n, r) values of `evaluate` for each draw set at (n, d) `points`."""
    moments = np.empty((moment_count, len(points), len(draw_sets)))

    def fill_chunk(chunk: slice) -> None:
        coordinates = np.ascontiguousarray(points[chunk].T)
        for mode, draws in enumerate(draw_sets):
            moments[:, chunk, mode] = evaluate(draws, coordinates)

    map_in_threads(fill_chunk, iterate_chunks(len(points), ELEMENTS_PER_POINT))
    return moments
