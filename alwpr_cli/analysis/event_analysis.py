"""The probability of an event, by importance sampling of the outputs' joint sample paths."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betaincinv

from alwpr_cli.analysis import integration
from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.analysis.expression_model import ExpressionModel, split_columns
from alwpr_cli.analysis.integration import QmcSampler, compute_qmc_half_width
from alwpr_cli.analysis.intervals import estimate_interval
from alwpr_cli.analysis.limit_states import LimitStateModel, match_threshold, split_condition
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.config.expressions import (
    COMPARISONS,
    Call,
    Name,
    Node,
    Number,
    iterate_nodes,
    list_names,
    replace_nodes,
)
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.random import RandomStream, create_rng
from alwpr_cli.numerics.rare_events import (
    MIN_PROBABILITY,
    ImportanceProposal,
    RareEventSampler,
    Region,
    run_subset_simulation,
)
from alwpr_cli.surrogates.paths import PathValues

# Points per replicate at the start, which gives a probability to a few percent.
INITIAL_SAMPLE_COUNT = 2**10
# Points per replicate at most, which only a nearly exact surrogate reaches.
MAX_SAMPLE_COUNT = 2**15
# Points of the sample paths. Only those near the limit state count, so they are more than for a moment.
MAX_PATH_POINT_COUNT = 2**13
# A probability is read to two digits, so refinement stops here even for an exact surrogate.
RELATIVE_TOLERANCE = 5e-3
# A failure mode this much less probable than another gets no part of the proposal.
MIN_RELATIVE_MODE_PROBABILITY = 1e-3
# The region where runs fail lies between the contours of this probability and of its complement.
FAILURE_CONTOUR_PROBABILITY = 0.05

# Maps (n, d) points to (c n, d): c copies, one after the other, each changed in its own way.
type PointCopies = Callable[[FloatArray], FloatArray]


@dataclass(frozen=True, eq=False)
class EventAnalysis:
    """The event that the tree `root` of one condition holds, under the inputs of `outputs`."""

    outputs: SelectedOutputs
    root: Node
    # Whether a failed run counts as the event. Otherwise it is unknown whether it does.
    counts_failed_runs: bool = False
    # The analyses of events whose union this is, if the caller has them already.
    parts: Sequence[EventAnalysis] = ()

    @cached_property
    def limit_state(self) -> LimitStateModel:
        return LimitStateModel(self.outputs, self.root)

    @cached_property
    def modes(self) -> list[EventAnalysis]:
        """The failure modes: the events that `or` joins. Each is searched alone, so that none is missed."""
        if self.parts:
            return [mode for part in self.parts for mode in part.modes]
        roots = list(split_condition(self.root, "or"))
        return [EventAnalysis(self.outputs, root) for root in roots] if roots[1:] else [self]

    @cached_property
    def sampler(self) -> RareEventSampler:
        def evaluate_bounds(scores: FloatArray) -> FloatArray:
            return self.limit_state.evaluate_bounds(self.outputs.transform_scores(scores))

        return RareEventSampler(evaluate_bounds, self.outputs.dimension, self._rng)

    @cached_property
    def proposal(self) -> ImportanceProposal:
        """It covers where the rarer of the event and its complement may occur, and where runs fail."""
        groups = zip(*(mode.sampler.regions for mode in self._searched_modes), strict=True)
        regions = [region for group in groups for region in _drop_negligible_regions(group)]
        if self._has_failure_region and not self.sampler.is_complement:
            regions.append(self._find_failure_region())
        return ImportanceProposal(regions, self._rng)

    @cached_property
    def probability(self) -> Estimate:
        return self._estimate_probability(MAX_SAMPLE_COUNT)

    @cached_property
    def coarse_probability(self) -> Estimate:
        """An estimate to a few percent, with a wider interval, at a fraction of the cost."""
        return self._estimate_probability(INITIAL_SAMPLE_COUNT)

    def _estimate_probability(self, max_sample_count: int) -> Estimate:
        """Return the probability, from at most `max_sample_count` points per replicate."""
        estimate = self._integrate_indicator(max_sample_count)
        if estimate.value in (0, 1) and (root := self._move_unreachable_thresholds()) != self.root:
            _, low, high = EventAnalysis(self.outputs, root)._integrate_indicator(max_sample_count)
            estimate = Estimate(
                estimate.value, np.minimum(estimate.low, low), np.maximum(estimate.high, high)
            )
        return self.add_scattered_failures(estimate)

    def draw_rare_probabilities(
        self, copy_points: PointCopies, copy_count: int, max_count: int
    ) -> PathValues:
        """Return `_sum_rare_weights` on each sample path, from at most `max_count` points."""
        outputs, model = self.outputs, self.limit_state.model
        path_count, point_count = model.plan_paths(max_count, copy_count)
        scores, weights = self.proposal.transform_normals(
            outputs.sample_scores(point_count, outputs.dimension + 1)
        )
        points = copy_points(outputs.transform_scores(scores))
        failure = self._predict_failure(points)
        return model.draw_paths(points, path_count).transform(
            lambda occurs: self._sum_rare_weights(weights / point_count, occurs, failure)
        )

    def refine_rare_probabilities(
        self, copy_points: PointCopies, copy_count: int, max_count: int
    ) -> Iterator[FloatArray]:
        """Yield `_sum_rare_weights` on the mean for each replicate, doubling its points up to `max_count`."""
        outputs, model, proposal = self.outputs, self.limit_state.model, self.proposal

        def sum_block(normals: FloatArray) -> FloatArray:
            scores, weights = proposal.transform_normals(normals)
            points = copy_points(outputs.transform_scores(scores))
            return self._sum_rare_weights(weights, model.predict_mean(points), self._predict_failure(points))

        values_per_point = copy_count * (outputs.dimension + sum(s.basis.rank for s in model.sources))
        sampler = QmcSampler(outputs.dimension + 1, values_per_point, outputs.seed, RandomStream.EXCEEDANCE)
        cost = copy_count * model.prediction_cost
        max_count = integration.compute_max_sample_count(cost, INITIAL_SAMPLE_COUNT, max_count)
        return sampler.refine_means(sum_block, INITIAL_SAMPLE_COUNT, max_count)

    def convert_rare_probability(self, estimate: Estimate) -> Estimate:
        """Return the probability of the event, given that of the rarer of it and its complement."""
        return (estimate.subtract_from(1) if self.sampler.is_complement else estimate).clip_to_range(0, 1)

    def add_scattered_failures(self, estimate: Estimate) -> Estimate:
        """Return the probability of the event or of a failed run that does not depend on the inputs."""
        rate = self.scattered_failure_rate
        value = 1 - (1 - estimate.value) * (1 - rate.value) if rate.value else estimate.value
        low, high = (
            np.hypot(
                (bound - estimate.value) * (1 - rate.value), (rate_bound - rate.value) * (1 - estimate.value)
            )
            for bound, rate_bound in zip(estimate[1:], rate[1:], strict=True)
        )
        return Estimate(value, value - low, value + high).clip_to_range(0, 1) if rate.value else estimate

    @cached_property
    def scattered_failure_rate(self) -> Estimate:
        """The rate that counts as the event, with the interval of Clopper and Pearson (1934)."""
        model = self.outputs.model
        if not (self.counts_failed_runs and (rate := model.failures.background_rate)):
            return Estimate(*np.zeros(3))
        success_count = len(model.data)
        failure_count = success_count * rate / (1 - rate)
        low = betaincinv(failure_count, success_count + 1, 0.025)
        return Estimate(*np.array([rate, low, betaincinv(failure_count + 1, success_count, 0.975)]))

    @property
    def _has_failure_region(self) -> bool:
        return self.outputs.model.failures.region is not None

    @property
    def _searched_modes(self) -> list[EventAnalysis]:
        return [self] if self.sampler.is_complement else self.modes

    def _get_search_bound(self) -> float:
        """Return the probability below which the search may have missed the rare event."""
        return MIN_PROBABILITY if self.limit_state.is_constant else self.sampler.regions[1].probability

    @cached_property
    def _rng(self) -> np.random.Generator:
        """The generator of the search, and then of the proposal."""
        return create_rng(self.outputs.seed, RandomStream.EXCEEDANCE)

    def _find_failure_region(self) -> Region:
        def predict_failure(scores: FloatArray) -> FloatArray:
            return self.outputs.predict_failure(self.outputs.transform_scores(scores))

        return run_subset_simulation(
            predict_failure,
            self.outputs.dimension,
            create_rng(self.outputs.seed, RandomStream.EXCEEDANCE, 1),
            threshold=FAILURE_CONTOUR_PROBABILITY,
        )

    def _predict_failure(self, points: FloatArray) -> FloatArray | None:
        return self.outputs.predict_failure(points) if self._has_failure_region else None

    def _sum_rare_weights(
        self, weights: FloatArray, occurs: FloatArray, failure: FloatArray | None
    ) -> FloatArray:
        """Return the (scenarios, c) sums of (n,) `weights` over the rarer of the event and its complement.

        `occurs` is the (c n, 1) indicator of the event, and `failure` the (c n,) probability of no result.
        The first scenario is the estimate. With `failure`, the others count the fewest and the most runs.
        """
        scenarios = occurs.T
        if failure is not None:
            may_fail, must_fail = (
                failure > FAILURE_CONTOUR_PROBABILITY,
                failure > 1 - FAILURE_CONTOUR_PROBABILITY,
            )
            [event] = scenarios
            fewest = np.maximum(event, must_fail) if self.counts_failed_runs else event * ~may_fail
            likeliest = np.maximum(event, failure) if self.counts_failed_runs else event
            scenarios = np.array([likeliest, fewest, np.maximum(event, may_fail)])
        rare = 1 - scenarios if self.sampler.is_complement else scenarios
        return rare.reshape(len(rare), -1, len(weights)) @ weights

    def _integrate_indicator(self, max_sample_count: int) -> Estimate:
        paths = self.draw_rare_probabilities(np.asarray, 1, min(MAX_PATH_POINT_COUNT, max_sample_count))
        changes = estimate_probability_changes(paths)
        target = integration.TARGET_ERROR_RATIO * (changes.high - changes.low) / 2
        for means in self.refine_rare_probabilities(np.asarray, 1, max_sample_count):
            value, qmc_half_width = means.mean(axis=0), compute_qmc_half_width(means)
            if (qmc_half_width <= np.maximum(RELATIVE_TOLERANCE * value, target))[value == value.max()].all():
                break
        # The stopping rule favors half-widths that are small by chance, so the tolerance is their floor.
        half_width = np.maximum(qmc_half_width, RELATIVE_TOLERANCE * value)
        estimate = merge_scenarios(changes.shift_by(value).add_independent_error(half_width))
        value, low, high = (array[0] for array in estimate)
        high += self._get_constant_output_bound()
        high = high or max(mode._get_search_bound() for mode in self._searched_modes)
        return self.convert_rare_probability(Estimate(*np.array([value, low, high])))

    def _get_constant_output_bound(self) -> float:
        """Return the probability that a comparison changes although its outputs were equal in all runs."""
        model = self.limit_state.model
        bounds = {
            name: bound.min()
            for source in model.sources
            for name, bound in split_columns(source, source.zero_count_upper_bound[None]).items()
        }
        comparisons = (
            n for n in iterate_nodes(*model.roots) if isinstance(n, Call) and n.function in COMPARISONS
        )
        return max(
            min((bounds[n] for n in list_names(node) if n in bounds), default=0) for node in comparisons
        )

    def _move_unreachable_thresholds(self) -> Node:
        """Return `root` with each threshold that lies beyond zero from all runs moved to the closest run.

        A surrogate may assume that an output with one sign in all runs has it everywhere. If it never reaches
        such a threshold, the event is merely rarer than passing the closest run.
        """

        def move_threshold(node: Node) -> Node | None:
            if not (threshold := match_threshold(node)) or threshold.comparison in ("==", "!="):
                return None
            model = ExpressionModel(self.outputs, [Name(threshold.name)])
            for source in model.sources:
                values = source.run_values[:, source.basis.scale > 0]
                closest = float(values.flat[np.abs(values).argmin()]) if values.size else 0.0
                if (values * closest > 0).all() and closest and threshold.value * closest <= 0:
                    return Call(threshold.comparison, (Name(threshold.name), Number(closest)))
            return None

        return replace_nodes(self.root, move_threshold)


def estimate_probability_changes(paths: PathValues) -> Estimate:
    """Return the interval of the change of each probability in `paths` from its value on their mean."""
    # The square root makes the changes of a small probability more nearly symmetric.
    roots = estimate_interval(np.sqrt, paths).shift_by(np.sqrt(paths.mean))
    return Estimate(*np.square(roots.clip_to_range(0))).shift_by(-np.square(roots.value))


def merge_scenarios(estimate: Estimate) -> Estimate:
    """Return the first value of the (scenarios, ...) in `estimate`, with an interval over the others."""
    if len(estimate.value) == 1:
        return estimate.select_entries(0)
    value, (_, low, high) = estimate.value[0], estimate.select_entries(slice(1, None))
    return Estimate(value, np.minimum(value, low.min(axis=0)), np.maximum(value, high.max(axis=0)))


def _drop_negligible_regions(regions: Sequence[Region]) -> list[Region]:
    found = [region for region in regions if region.is_found] or regions
    min_probability = MIN_RELATIVE_MODE_PROBABILITY * max(region.probability for region in found)
    return [region for region in found if region.probability >= min_probability]
