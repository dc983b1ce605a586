"""The goal `optimize`: runs near the best design, and there near its active limit states.

Shapes: k designs, a design axes, d model axes, 1 + c criteria with the objective first.
"""

from functools import lru_cache

import numpy as np
from scipy.special import log_ndtr, ndtr

from alwpr_cli.analysis.optimization.design_model import DesignModel, Proposals
from alwpr_cli.analysis.optimization.measures import MAX_MAGNITUDE, compute_influences
from alwpr_cli.analysis.optimization.search import MIN_BLOCK_SIZE, DesignSearch
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.config import Config
from alwpr_cli.config.optimization import bind_optimization, list_random_inputs
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.goals.protocol import Goal, Progress
from alwpr_cli.numerics.arithmetic import TINY, Z_95
from alwpr_cli.numerics.neighbors import find_nearest
from alwpr_cli.numerics.selection import count_exploration_runs, select_covering_batch, select_greedy_batch
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.model import FittedModel
from alwpr_cli.surrogates.paths import PathValues
from alwpr_cli.surrogates.protocol import CandidateSet

# With random inputs, one run in this many is at the predicted optimum.
EXPLOITATION_PERIOD = 2
# Without them, one run per batch is, unless it is alone and this period gives it to expected improvement.
IMPROVEMENT_PERIOD = 3
# So the search then converges by one step per batch, and batches are smaller by this factor.
BATCH_SIZE_DIVISOR = 4
# One run in this many looks for another failure mode of that design, in a direction that has no runs.
EXPLORATION_PERIOD = 8
# Its distance from the origin in normal scores, which is that of a probability of 3e-5.
EXPLORATION_RADIUS = 4.0
# A solver is likely to fail at inputs beyond this normal score, and a probability of 1e-9 needs no more.
MAX_RADIUS = 6.5
# Each stage of the search for the largest expected improvement evaluates paths at about this many points,
POOL_POINT_BUDGET = 2**13
# for at most this many designs.
MAX_POOL_SIZE = 2**10
# The later stages perturb this many of the best designs.
PARENT_COUNT = 8
# The range of a perturbation's length in standard coordinates.
PERTURBATION_RANGE = (0.01, 2.0)
# Pairs of paths, which give a criterion's std to about 25%, and to 12% where they are cheap.
PATH_COUNTS = {True: 8, False: 32}
# Below this fraction of the objective's scale, an expected improvement is negligible, and a run fills space.
MIN_IMPROVEMENT = 1e-7
# The improvement counts with this power of 1 - 2 P(failed run), so a risk of 25% costs a factor of 256.
FAILURE_EXPONENT = 8
# A run this close to another in standard coordinates would add nothing.
MIN_RUN_DISTANCE = 1e-4
# A constraint within this fraction of its scale of the limit counts as active, however well it is known.
ACTIVE_MARGIN = 0.05
# The candidates for the random inputs of a run, over all measures.
POINT_CANDIDATE_COUNT = 512


class OptimizationGoal(Goal):
    """Selects designs by constrained expected improvement, and their random inputs by influence."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._get_search = lru_cache(maxsize=1)(self._create_search)

    def validate_outputs(self, layout: OutputLayout) -> None:
        bind_optimization(self._config, layout.shapes)

    def adjust_batch_size(self, batch_size: int) -> int:
        return batch_size if list_random_inputs(self._config) else max(1, batch_size // BATCH_SIZE_DIVISOR)

    def assess_progress(self, model: FittedModel) -> Progress:
        """The error is how far the best possible objective may lie from the reported one, relative to it."""
        if self._config.sampling.tolerance is None or not np.isfinite(model.error_bound):
            return Progress(np.inf)  # The cautious search is too slow to repeat for the history alone.
        search = self._get_search(model)
        if not (best := search.recommendation).is_feasible:
            return Progress(np.inf)
        pool = _DesignPool(search, np.random.default_rng(self._config.seed))
        lower = pool.means - Z_95 * pool.stds
        possible = lower[np.all(lower[:, 1:] <= 0, axis=1), 0].min(initial=best.criteria.low[0])
        criteria = best.criteria._replace(low=np.append(possible, best.criteria.low[1:]))
        value, low, high = search.model.to_user_scale(criteria).select_entries(0)
        magnitude = min(value, 1 - value) if search.model.criteria[0].is_probability else abs(value)
        error = float(max(value - low, high - value) / (magnitude + TINY))
        return Progress(error, {"objective": float(value), "objective_error": error})

    def propose_batch(
        self, model: FittedModel, candidates: CandidateSet, batch_size: int, rng: np.random.Generator
    ) -> FloatArray:
        search = self._get_search(model)
        batch, pool, optimum = _Batch(search, candidates), _DesignPool(search, rng), search.local_optima[0]
        run_count = len(batch.run_points)
        if search.model.is_random:
            exploration_count = count_exploration_runs(run_count, batch_size, EXPLORATION_PERIOD)
            exploration_count *= bool(search.model.tail_indices)
            batch.explore_directions(optimum.design, exploration_count, rng)
            count = count_exploration_runs(run_count, batch_size, EXPLOITATION_PERIOD) - exploration_count
            # The reported design lies on the cautious side of the optimum, so half of these runs do too.
            if cautious_count := int(count + rng.integers(2)) // 2:
                batch.refine_design(*_find_cautious_design(search, pool), cautious_count)
            batch.refine_design(optimum.design, optimum.proposals, count - cautious_count)
        elif batch_size > count_exploration_runs(run_count, batch_size, IMPROVEMENT_PERIOD):
            batch.refine_design(optimum.design, {}, 1)
        while (
            len(batch.points) < batch_size
            and (design := pool.select_design(batch.unfitted_points)) is not None
        ):
            batch.refine_design(design, search.model.find_proposals(design), 1)
        fill_indices = select_greedy_batch(
            candidates.points, batch.run_points, batch_size - len(batch.points)
        )
        return np.vstack([batch.points, candidates.points[fill_indices]])

    def _create_search(self, model: FittedModel) -> DesignSearch:
        outputs = SelectedOutputs(model, model.inputs, self._config.seed)
        return DesignSearch(DesignModel(outputs, bind_optimization(self._config, model.layout.shapes)))


def _find_cautious_design(search: DesignSearch, pool: _DesignPool) -> tuple[FloatArray, Proposals]:
    """Return an estimate of the design that `stats` reports, and its proposals."""
    outputs, optimum = search.model.outputs, search.local_optima[0]
    if not (inputs := outputs.inputs.include_estimation_error()).is_estimated:
        return search.tighten_optimum(Z_95 * pool.stds[0, 1:]), optimum.proposals
    # The error of a measured input can move that design far, and no run reduces it.
    model = DesignModel(SelectedOutputs(outputs.model, inputs, outputs.seed), search.model.optimization)
    value, _, high = model.assess_design(optimum.design, optimum.proposals)
    design = search.tighten_optimum((high - value)[1:])
    return design, search.model.find_proposals(design)


class _Batch:
    """The (n, d) `points` that were selected so far."""

    def __init__(self, search: DesignSearch, candidates: CandidateSet) -> None:
        self._search, self._model, self._candidates = search, search.model, candidates
        self.points = candidates.points[:0]

    @property
    def unfitted_points(self) -> FloatArray:
        return np.vstack([self._candidates.pending, self.points])

    @property
    def run_points(self) -> FloatArray:
        return np.vstack([self._model.outputs.model.data.points, self.unfitted_points])

    def explore_directions(self, design: FloatArray, count: int, rng: np.random.Generator) -> None:
        """Add up to `count` runs of `design` in the tails of the random inputs."""
        directions = rng.standard_normal((max(POINT_CANDIDATE_COUNT, count), len(self._model.random_axes)))
        scores = directions * (EXPLORATION_RADIUS / np.linalg.norm(directions, axis=1, keepdims=True))
        self._add_covering_points(design, self._model.transform_scores(scores), np.ones(len(scores)), count)

    def refine_design(self, design: FloatArray, proposals: Proposals, count: int) -> None:
        """Add up to `count` runs of `design`, where the surrogate's error matters most for the criteria."""
        model = self._model
        if count <= 0:
            return
        size = max(MIN_BLOCK_SIZE, 2 * count, POINT_CANDIDATE_COUNT // (1 + len(proposals)))
        sample = model.create_sample(proposals, size)
        paths = model.draw_paths(design[None], sample, PATH_COUNTS[True])
        integrands = paths.transform(lambda values: model.get_integrands(values, sample)[:, 0])
        shares = self._compute_shares(paths.transform(lambda values: model.estimate_measures(values, sample)))
        masses = np.zeros_like(sample.weights)
        for measure, block, share, values, errors in zip(
            model.measures,
            sample.block_indices,
            shares,
            integrands.mean,
            _estimate_stds(integrands),
            strict=True,
        ):
            influences = np.nan_to_num(compute_influences(measure, values, sample.weights[block], errors))
            masses[block] += share * influences / (influences.sum() + TINY)
        masses = masses.ravel() / (masses.sum() + TINY) + 1e-9 / masses.size
        is_near = np.linalg.norm(np.concatenate(sample.scores), axis=1) <= MAX_RADIUS + np.sqrt(
            len(model.random_axes)
        )
        self._add_covering_points(design, np.concatenate(sample.points)[is_near], masses[is_near], count)

    def _compute_shares(self, measures: PathValues) -> FloatArray:
        """Return the (m,) effect of each measure's error on the objective and the active constraints."""
        model, scales = self._model, self._search.scales[:-1]
        criteria = model.combine_measures(measures.mean)
        changes = np.abs(
            model.combine_measures(measures.mean + np.diag(_estimate_stds(measures)[0])) - criteria
        )
        activities = ndtr(-np.abs(criteria[0]) / (np.linalg.norm(changes, axis=0) + ACTIVE_MARGIN * scales))
        activities[0] = 0.5
        return changes @ (activities / scales)

    def _add_covering_points(
        self, design: FloatArray, points: FloatArray, masses: FloatArray, count: int
    ) -> None:
        points = self._model.space.combine_points(design[None], points[:, : self.points.shape[1]])
        is_new = find_nearest(points, self.run_points)[1] > MIN_RUN_DISTANCE**2
        if (rows := np.flatnonzero(is_new & self._candidates.is_feasible(points))).size and count > 0:
            selected = select_covering_batch(
                points[rows], masses[rows], self.run_points, min(count, len(rows))
            )
            self.points = np.vstack([self.points, selected])


class _DesignPool:
    """Candidate `designs`, (k, a), with the (k, 1 + c) `means` and `stds` of their criteria."""

    def __init__(self, search: DesignSearch, rng: np.random.Generator) -> None:
        model, space, optima = search.model, search.model.space, search.local_optima
        self._search, self._sample = search, model.create_sample(optima[0].proposals, 2 * MIN_BLOCK_SIZE)
        self._run_designs = model.outputs.model.data.points[:, space.axes]
        count = int(np.clip(POOL_POINT_BUDGET // self._sample.weights.size, PARENT_COUNT, MAX_POOL_SIZE))
        self.designs = np.empty((0, len(space.axes)))
        self.means, self.stds = np.empty((2, 0, len(model.criteria)))
        self._log_weights = np.empty(0)  # for the chance that a run succeeds; -inf once a design is selected
        parents = np.array([optimum.design for optimum in optima])
        self._add_designs(np.vstack([parents, space.sample_designs(count, rng)]))
        # The incumbent is the predicted optimum, so only the surrogate's error can give an improvement.
        self._incumbent = self.means[0, 0] if np.all(optima[0].criteria[1:] <= 0) else None
        for _ in range(2):
            radii = np.geomspace(*PERTURBATION_RANGE, count)
            best = self.designs[np.argsort(-self._score_designs(self.stds), kind="stable")[:PARENT_COUNT]]
            self._add_designs(
                space.perturb_designs(
                    np.resize(np.vstack([parents, best]), (count, len(space.axes))), radii, rng
                )
            )

    def select_design(self, unfitted_points: FloatArray) -> FloatArray | None:
        """Return the design of the largest expected improvement, or None if that is negligible.

        Each std shrinks as the distance to the nearest run does, with the (n, d) `unfitted_points`.
        """
        new_designs = np.vstack([self._run_designs, unfitted_points[:, self._search.model.space.axes]])
        before, after = (
            find_nearest(self.designs, runs)[1] + MIN_RUN_DISTANCE**2
            for runs in (self._run_designs, new_designs)
        )
        scores = self._score_designs(self.stds * np.sqrt(after / before)[:, None])
        if scores[index := np.argmax(scores)] < np.log(MIN_IMPROVEMENT):
            return None
        self._log_weights[index] = -np.inf
        return self.designs[index]

    def _add_designs(self, designs: FloatArray) -> None:
        model, sample, designs = (
            self._search.model,
            self._sample,
            np.array([*dict.fromkeys(map(tuple, designs))]),
        )
        paths = model.draw_paths(designs, sample, PATH_COUNTS[model.is_random])
        criteria = paths.transform(
            lambda values: model.combine_measures(model.estimate_measures(values, sample))
        )
        self.designs, self.means = np.vstack([self.designs, designs]), np.vstack([self.means, criteria.mean])
        self.stds = np.vstack([self.stds, _estimate_stds(criteria)])
        # Where runs may fail, the std stands for unknown outputs, and promises no improvement.
        weights = np.maximum(1 - 2 * model.estimate_failure(designs, sample), TINY)
        self._log_weights = np.append(self._log_weights, FAILURE_EXPONENT * np.log(weights))

    def _score_designs(self, stds: FloatArray) -> FloatArray:
        """Return the (k,) log of the expected improvement over the objective's scale, if feasible.

        While no design appears feasible, it is the log of the probability of feasibility.
        """
        scales = self._search.scales[:-1]
        stds = stds + 1e-12 * scales
        scores = self._log_weights + log_ndtr(np.clip(-self.means[:, 1:] / stds[:, 1:], -1e6, 1e6)).sum(
            axis=1
        )
        if self._incumbent is None:
            return scores
        # An apparent improvement of the mean is an error of this sample, whose proposals suit the optimum.
        is_better = np.all(self.means[:, 1:] <= 0, axis=1) & (self.means[:, 0] < self._incumbent)
        gains = np.where(is_better & self._search.model.is_random, 0, self._incumbent - self.means[:, 0])
        z_scores = np.clip(gains / stds[:, 0], -30, None)
        improvements = stds[:, 0] * (
            z_scores * ndtr(z_scores) + np.exp(-(z_scores**2) / 2) / np.sqrt(2 * np.pi)
        )
        return np.where(
            np.abs(self.means[:, 0]) < MAX_MAGNITUDE,
            scores + np.log(improvements / scales[0] + TINY),
            -np.inf,
        )


def _estimate_stds(paths: PathValues) -> FloatArray:
    """Return each value's std from its mean absolute deviation, which no extreme path dominates."""
    deviations = sum(np.abs(first - second) for first, second in paths.iterate_pairs())
    return np.sqrt(np.pi / 8) * deviations / len(paths)
