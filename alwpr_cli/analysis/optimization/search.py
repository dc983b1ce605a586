"""The search for the best design of a surrogate: screening, local optimisation and a cautious final choice.

Shapes: k designs, a design axes, 1 + c criteria.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.analysis.integration import floor_to_power_of_two
from alwpr_cli.analysis.optimization.design_model import DesignModel, Proposals, RandomSample
from alwpr_cli.analysis.optimization.local_search import LocalSearch, rank_designs
from alwpr_cli.analysis.optimization.measures import MAX_MAGNITUDE
from alwpr_cli.core.arrays import BoolArray, FloatArray
from alwpr_cli.numerics.neighbors import compute_squared_distances
from alwpr_cli.numerics.random import RandomStream, create_rng

# Points per block during a search: an error of the gradient costs the objective only its square.
MAX_BLOCK_SIZE = 128
# With many probabilities, all blocks together have about this many points,
POINT_BUDGET = 512
# but each has at least this many.
MIN_BLOCK_SIZE = 32
# The screening evaluates about this many points, in a tenth of a second per output,
SCREENING_POINT_BUDGET = 2**15
# for at most this many designs.
MAX_SCREENED_COUNT = 2**11
# Starting points are the local minima among this many of the best screened designs.
SHORTLIST_SIZE = 256
# They are ranked by objective plus this multiple of the violations, so a small feasible region gets a start.
START_PENALTY = 2.0
# Local searches per surrogate, plus one per string of a catalogue. They are cheaper without random inputs.
START_COUNTS = {True: 3, False: 6}
# Their tolerance in standard coordinates. With random inputs, the sampling error is far larger.
TOLERANCES = {True: 1e-4, False: 1e-8}
# Designs closer than this in standard coordinates share a local optimum, and proposals.
SAME_DESIGN_DISTANCE = 0.1
# A constraint is active if it is violated this far from the design; without a range, at the next entry.
ACTIVE_DISTANCE = 0.02
# The probability of a failed run that a design may have, above that of the safest design: for a new run,
MAX_EXPLORED_FAILURE = 0.25
# and for the reported design.
MAX_REPORTED_FAILURE = 0.01
# Corrections of the smoothed constraints. Two usually suffice, and later ones add a growing margin.
MAX_CORRECTION_COUNT = 8


@dataclass(frozen=True)
class LocalOptimum:
    design: FloatArray  # (a,)
    proposals: Proposals
    criteria: FloatArray  # (2 + c,), as from `DesignSearch.evaluate_designs`


@dataclass(frozen=True)
class AssessedDesign:
    design: FloatArray  # (a,)
    criteria: Estimate  # (1 + c,)
    failure_margin: float  # positive if the solver is too likely to fail
    is_active: BoolArray  # (c,)

    @property
    def is_feasible(self) -> bool:
        """Whether each constraint holds over its whole interval."""
        return bool(np.all(self.criteria.high[1:] <= 0) and self.failure_margin <= 0)


class DesignSearch:
    """Its results depend on `model` alone. The runs' designs serve as warm starts."""

    def __init__(self, model: DesignModel) -> None:
        self.model, self._space, self._fitted = model, model.space, model.outputs.model
        self._block_size = floor_to_power_of_two(
            POINT_BUDGET / (1 + len(model.tail_indices)), MIN_BLOCK_SIZE, MAX_BLOCK_SIZE
        )
        sample = model.create_sample(model.wide_proposals, MAX_BLOCK_SIZE // 2)
        count = min(MAX_SCREENED_COUNT, SCREENING_POINT_BUDGET // sample.weights.size)
        self.designs = np.empty((1, 0))  # (k, a): the screened designs
        if len(self._space.axes):
            designs = self._space.sample_designs(count, self._create_rng())
            self.designs = np.unique(np.vstack([designs, self._list_run_designs(count // 2)]), axis=0)
        self._min_failure = model.estimate_failure(self.designs, sample).min()
        self.criteria = self.evaluate_designs(self.designs, sample)  # (k, 2 + c)
        defined = np.where(np.abs(self.criteria) < MAX_MAGNITUDE, self.criteria, 0)
        deviations = np.abs(defined - np.median(defined, axis=0))
        scales = np.maximum(np.median(deviations, axis=0), deviations.mean(axis=0) / len(deviations) ** 0.5)
        self.scales = np.where(scales > 0, scales, 1)  # (2 + c,): how much each criterion varies

    def evaluate_designs(
        self, designs: FloatArray, sample: RandomSample, max_failure: float = MAX_EXPLORED_FAILURE
    ) -> FloatArray:
        """Return the (k, 2 + c) criteria of (k, a) `designs`. The last one limits failed runs."""
        limit = min(self._min_failure + max(max_failure, self._min_failure), 0.5)
        failures = np.clip(self.model.estimate_failure(designs, sample), 1e-12, 1 - 1e-12)
        return np.column_stack([self.model.evaluate_designs(designs, sample), ndtri(failures) - ndtri(limit)])

    @cached_property
    def local_optima(self) -> list[LocalOptimum]:
        """The distinct local optima of the surrogate's mean, best first."""
        optima: list[LocalOptimum] = []
        for design in self._select_starts():
            for _ in range(2):  # The second search has the proposals of the first one's result.
                proposals, start = self.model.find_proposals(design), design
                sample = self.model.create_sample(proposals, self._block_size)
                design = self._search_locally(start, sample)
                is_known = any(_are_close(design, optimum.design) for optimum in optima)
                if is_known or not proposals or _are_close(design, start):
                    break
            if not (is_known and proposals):
                optima.append(LocalOptimum(design, proposals, self.evaluate_designs(design[None], sample)[0]))
        ranked = [optima[i] for i in rank_designs(np.array([o.criteria for o in optima]), self.scales)]
        return [
            o for i, o in enumerate(ranked) if not any(_are_close(o.design, b.design) for b in ranked[:i])
        ]

    @cached_property
    def recommendation(self) -> AssessedDesign:
        """The best design whose constraints hold over their intervals; if there is none, the nearest."""
        assessed: list[AssessedDesign] = []
        for optimum in self.local_optima:
            best = min((a.criteria.high[0] for a in assessed if a.is_feasible), default=np.inf)
            if not assessed or (optimum.criteria[0] < best and np.all(optimum.criteria[1:] <= 0)):
                assessed += self._correct_design(optimum.design)
        # The surrogate is most certain at the runs, which matters if it is poor elsewhere.
        if not (self.model.is_random and any(a.is_feasible for a in assessed)) and len(self._space.axes):
            assessed += [self._assess_design(design)[0] for design in self._select_best_runs()]
        # The objective counts with half of its interval, which is about one standard deviation.
        table = [[(a.criteria.value[0] + a.criteria.high[0]) / 2, *a.criteria.high[1:]] for a in assessed]
        ranked = [assessed[index] for index in rank_designs(np.array(table), self.scales[:-1])]
        return min(ranked, key=lambda candidate: max(candidate.failure_margin, 0))

    def tighten_optimum(self, margins: FloatArray) -> FloatArray:
        """Return the design near the best local optimum whose constraints hold with (c,) `margins`."""
        optimum = self.local_optima[0]
        sample = self.model.create_sample(optimum.proposals, self._block_size)
        return self._search_locally(optimum.design, sample, np.pad(margins, 1))

    def _correct_design(self, design: FloatArray) -> list[AssessedDesign]:
        """Optimise with each smoothed constraint shifted to the end of its interval, until the two agree."""
        assessed, margins = list[AssessedDesign](), np.zeros(len(self.scales))
        for iteration in range(MAX_CORRECTION_COUNT):
            candidate, sample, offsets = self._assess_design(design)
            assessed.append(candidate)
            if iteration > 1:
                margins[1:-1] = 2 * margins[1:-1] + np.maximum(candidate.criteria.high[1:], 0)
            if iteration > 1 and candidate.is_feasible:
                break
            # A tenth of the interval covers the change of the offset over a short step.
            widths = np.append(candidate.criteria.high - candidate.criteria.value, 0)
            design = self._search_locally(
                design, sample, offsets + margins + widths / 10, MAX_REPORTED_FAILURE
            )
            if np.array_equal(design, candidate.design):
                break
        return assessed

    def _assess_design(self, design: FloatArray) -> tuple[AssessedDesign, RandomSample, FloatArray]:
        """Also return a sample for a search near `design`, and the (2 + c,) offsets of its criteria."""
        model, identity = self.model, np.eye(len(design))
        proposals = model.find_proposals(design)
        estimate, sample = (
            model.assess_design(design, proposals),
            model.create_sample(proposals, 2 * self._block_size),
        )
        steps = identity[self._space.is_continuous] if self._space.is_continuous.any() else identity
        designs = np.vstack(
            [design, self._space.step_designs(design, np.vstack([steps, -steps]), ACTIVE_DISTANCE)]
        )
        criteria = self.evaluate_designs(designs, sample, MAX_REPORTED_FAILURE)
        offsets = np.append(estimate.high - criteria[0, :-1], 0)
        is_allowed = self._fitted.failures.is_feasible(
            self._space.combine_points(design[None], sample.points[0])[:, : self._fitted.inputs.dimension]
        )
        failure_margin = criteria[0, -1] if is_allowed.mean() > 0.5 else np.inf
        is_active = np.any((criteria + offsets)[:, 1:-1] > 0, axis=0)
        return AssessedDesign(design, estimate, failure_margin, is_active), sample, offsets

    def _search_locally(
        self,
        start: FloatArray,
        sample: RandomSample,
        offsets: FloatArray | float = 0.0,
        max_failure: float = MAX_EXPLORED_FAILURE,
    ) -> FloatArray:
        def evaluate_designs(designs: FloatArray) -> FloatArray:
            return self.evaluate_designs(designs, sample, max_failure) + offsets

        tolerance = TOLERANCES[self.model.is_random]
        return LocalSearch(
            self._space, evaluate_designs, self.scales, tolerance, self._create_rng()
        ).find_optimum(start)

    def _select_starts(self) -> FloatArray:
        """Return the best screened design, and those that are better than all their nearest neighbours."""
        relative = self.criteria / self.scales
        merits = relative[:, 0] + START_PENALTY * np.maximum(relative[:, 1:], 0).sum(axis=1)
        shortlist = np.argsort(merits, kind="stable")[:SHORTLIST_SIZE]
        distances = compute_squared_distances(self.designs[shortlist], self.designs)
        neighbors = np.argsort(distances, axis=1, kind="stable")[:, : 5 + 2 * len(self._space.axes)]
        minima = shortlist[merits[shortlist] <= merits[neighbors].min(axis=1)]
        starts = [self.designs[rank_designs(self.criteria, self.scales)[0]]]
        for design in self.designs[minima]:
            starts += [design] * (not any(_are_close(design, start) for start in starts))
        return np.array(starts[: START_COUNTS[self.model.is_random] + np.sum(~self._space.is_numeric)])

    def _select_best_runs(self) -> FloatArray:
        """Return the runs' designs at the ranks 1, 2, 4 and so on, so that later ones have some margin."""
        designs = self._list_run_designs(SHORTLIST_SIZE)
        sample = self.model.create_sample(self.local_optima[0].proposals, MIN_BLOCK_SIZE)
        criteria = self.evaluate_designs(designs, sample, MAX_REPORTED_FAILURE)
        ranks = 2 ** np.arange(len(designs).bit_length()) - 1
        return designs[rank_designs(criteria, self.scales)[ranks[:: 1 + 2 * self.model.is_random]]]

    def _list_run_designs(self, max_count: int) -> FloatArray:
        """Return the distinct designs of the latest runs, moved into the design space."""
        designs = self._fitted.data.points[-max_count:, self._space.axes]
        return np.unique(self._space.round_designs(designs), axis=0)

    def _create_rng(self) -> np.random.Generator:
        return create_rng(self.model.outputs.seed, RandomStream.OPTIMIZATION, len(self._fitted.data))


def _are_close(first: FloatArray, second: FloatArray) -> bool:
    return bool(np.linalg.norm(first - second) < SAME_DESIGN_DISTANCE)
