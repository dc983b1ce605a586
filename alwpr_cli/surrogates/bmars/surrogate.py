"""Gradient-enhanced Bayesian MARS (Stripling and McClarren 2011)."""

from dataclasses import replace

import numpy as np

from alwpr_cli.config.bmars import BmarsOptions
from alwpr_cli.core.arrays import FloatArray, State
from alwpr_cli.numerics.arithmetic import TINY
from alwpr_cli.numerics.neighbors import compute_squared_distances
from alwpr_cli.numerics.selection import select_greedy_batch
from alwpr_cli.surrogates.basis import OutputBasis
from alwpr_cli.surrogates.bmars.draws import decode_draw_sets
from alwpr_cli.surrogates.bmars.output_basis import build_output_basis, match_modes
from alwpr_cli.surrogates.bmars.posterior import BmarsPosterior, Starts
from alwpr_cli.surrogates.protocol import CandidateSet, Dataset, Surrogate

# A warm start takes this multiple of the new runs' fraction of `steps`: it is already near the posterior.
WARM_START_STEP_RATIO = 3.0
# Candidates that are evaluated for each selected run, as in greedy k-means++ (Arthur and Vassilvitskii 2007).
TRIAL_COUNT = 16


class Bmars(Surrogate[BmarsPosterior]):
    options: BmarsOptions
    uses_gradients = True

    def fit(
        self, data: Dataset, rng: np.random.Generator, *, warm_start: BmarsPosterior | None = None
    ) -> BmarsPosterior:
        options, basis = self.options, build_output_basis(data.values, self.layout, self.options.max_modes)
        starts: Starts = [[None] * options.chains] * basis.rank
        step_fraction = 1.0
        if warm_start:
            last_draws = range(options.draws - 1, options.chains * options.draws, options.draws)
            starts = [
                list(map(warm_start.draw_sets[mode].get_draw, last_draws))
                for mode in match_modes(warm_start.basis, basis)
            ]
            step_fraction = min(1.0, WARM_START_STEP_RATIO * (1 - len(warm_start.data) / len(data)))
        seed, is_used = int(rng.integers(2**63)), np.full(len(data), True)
        prior = BmarsPosterior(basis, data, self.inputs, options, len(self.layout.shapes), seed)
        return replace(prior, draw_sets=prior.run_chains(is_used, starts, step_fraction, stream=0))

    def restore_posterior(self, state: State, data: Dataset) -> BmarsPosterior:
        basis, seed = OutputBasis.from_state(state["basis"]), int(state["seed"])
        draw_sets, output_count = decode_draw_sets(state["draws"]), len(self.layout.shapes)
        return BmarsPosterior(basis, data, self.inputs, self.options, output_count, seed, draw_sets)

    def propose_batch(
        self, posterior: BmarsPosterior, candidates: CandidateSet, batch_size: int, rng: np.random.Generator
    ) -> FloatArray:
        """Greedily lower the candidates' sum of std times squared distance to the nearest run.

        A few dozen draws cannot estimate the covariance between two points, so distance replaces it.
        """
        variances = posterior.predict(candidates.points, include_noise=True).variance.sum(axis=1)
        stds = np.sqrt(variances) if variances.any() else np.ones(len(variances))
        # Distance counts for more along the inputs that many hinges use.
        dimension, draw_sets = self.inputs.dimension, posterior.draw_sets
        scales = np.sqrt(1 + sum(s.count_hinges_by_input(dimension) * s.output_scale**2 for s in draw_sets))
        points = candidates.points * scales
        run_points = np.vstack([posterior.data.points, candidates.pending]) * scales

        def score_trials(squared_distances: FloatArray) -> FloatArray:
            weights = stds * squared_distances + TINY
            scores = np.full(len(points), np.finfo(float).min)
            trials = rng.choice(len(points), TRIAL_COUNT, p=weights / weights.sum())
            trial_distances = compute_squared_distances(points[trials], points)
            scores[trials] = -np.minimum(squared_distances, trial_distances) @ stds
            return scores

        return candidates.points[select_greedy_batch(points, run_points, batch_size, score_trials)]
