"""The objective and the constraints as functions of the design, with common random numbers.

Criteria are on the search scale: the objective is minimised, a constraint holds where it is at most 0, and a
probability is a probit. Shapes: k designs, a design axes, d model axes, b blocks of n samples, m measures of
K expressions, and 1 + c criteria with the objective first.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.analysis.expression_model import ExpressionModel
from alwpr_cli.analysis.integration import REPLICATE_COUNT, compute_qmc_half_width, floor_to_power_of_two
from alwpr_cli.analysis.intervals import PAIRS_PER_RANK, estimate_interval
from alwpr_cli.analysis.optimization.design_space import DesignSpace
from alwpr_cli.analysis.optimization.integrands import Integrands
from alwpr_cli.analysis.optimization.measures import (
    MAX_MAGNITUDE,
    MAX_PROBIT,
    estimate_measure,
    to_probability,
    to_probit,
)
from alwpr_cli.analysis.optimization.tail_proposal import CenteredProposal, find_tail_proposal
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.config.expressions import Name
from alwpr_cli.config.optimization import Optimization
from alwpr_cli.core.arrays import FloatArray, IntArray
from alwpr_cli.outputs.expressions import evaluate_expression
from alwpr_cli.surrogates.paths import PathValues

# The wide sample from which the search for the failure points starts.
START_SAMPLE_SIZE = 256
# Points per block of a final estimate, which gives a probability to about 1% in a few dimensions,
MAX_FINAL_BLOCK_SIZE = 2**14
# unless all blocks together would have more than this many,
FINAL_POINT_BUDGET = 2**16
# but this many at least.
MIN_FINAL_BLOCK_SIZE = 2**12
# Points per block of the sample paths, whose smoothed changes need fewer than the estimate itself.
MAX_PATH_BLOCK_SIZE = 2**10
# Pairs of paths for a final interval, whose width is then known to about 15%.
MAX_PATH_COUNT = 3 * PAIRS_PER_RANK - 1
# The smoothing of a final estimate, which leaves no bias.
FINAL_SMOOTHING = 1e-3
# The smoothing of its changes on paths, which follow the surrogate's error to a few percent.
PATH_SMOOTHING = 0.5

# The proposal of each probability and quantile, by its index in `Optimization.measures`.
type Proposals = Mapping[int, CenteredProposal]


@dataclass(frozen=True)
class RandomSample:
    """Samples of the random inputs. The first block follows their distribution, and the others proposals."""

    scores: FloatArray  # (b, n, random axes)
    points: FloatArray  # (b, n, d). The design axes are arbitrary.
    weights: FloatArray  # (b, n): the probability that each point represents
    block_indices: IntArray  # (m,): the block of each measure

    def select_points(self, span: slice) -> RandomSample:
        """Return the `span` of each block, as a sample of its own."""
        weights = self.weights[:, span] * self.weights.size / self.weights[:, span].size
        return RandomSample(self.scores[:, span], self.points[:, span], weights, self.block_indices)


class DesignModel:
    def __init__(self, outputs: SelectedOutputs, optimization: Optimization) -> None:
        self.outputs, self.optimization, self.space = outputs, optimization, DesignSpace(outputs)
        self.measures, self.criteria = (
            optimization.measures,
            [optimization.objective, *optimization.constraints],
        )
        self.random_axes = np.setdiff1d(np.arange(outputs.dimension), outputs.inputs.design_axes)  # of scores
        self.is_random = len(self.random_axes) > 0
        self.tail_indices = [
            i for i, measure in enumerate(self.measures) if measure.is_tail and self.is_random
        ]
        self._integrands = Integrands(self.measures)
        self._expressions = ExpressionModel(outputs, self._integrands.roots)
        # (1 + c,) each. The objective's limit is 0 on the search scale.
        self.limits = np.array(
            [evaluate_expression(c.limit, {}).item() if c.limit else 0 for c in self.criteria]
        )
        self._signs = np.array([criterion.sign for criterion in self.criteria])
        self._is_probability = np.array([criterion.is_probability for criterion in self.criteria])
        self._origins = np.where(self._is_probability, to_probit(self.limits), self.limits)
        self._origins[0] = 0

    @cached_property
    def wide_proposals(self) -> Proposals:
        """One proposal for all measures, which suits every design roughly."""
        centers = np.empty((0, max(1, len(self.random_axes))))
        return dict.fromkeys(self.tail_indices, CenteredProposal(centers, np.empty(0)))

    def find_proposals(self, design: FloatArray) -> Proposals:
        """Return the proposals that suit `design` and the designs near it."""
        if not self.tail_indices:
            return {}

        def predict_values(scores: FloatArray) -> FloatArray:
            return self._predict_values(design[None], self.transform_scores(scores))[None]

        def find_proposal(index: int) -> CenteredProposal:
            def get_integrand(values: FloatArray) -> FloatArray:
                return self._integrands.evaluate_integrand(index, values, plain_values)[0]

            measure, integrand = self.measures[index], get_integrand(wide_values)
            return find_tail_proposal(
                measure, lambda s: get_integrand(predict_values(s)), wide_scores, integrand
            )

        normals = self._normals[:START_SAMPLE_SIZE]
        wide_scores = self.wide_proposals[self.tail_indices[0]].transform_normals(normals)[0]
        wide_scores = np.pad(wide_scores, ((1, 0), (0, 0)))
        wide_values, plain_values = map(predict_values, (wide_scores, normals[: len(normals) // 4, 1:]))
        return {index: find_proposal(index) for index in self.tail_indices}

    def transform_scores(self, scores: FloatArray) -> FloatArray:
        """Map (n, random axes) normal `scores` to (n, d) points."""
        all_scores = np.zeros((len(scores), self.outputs.dimension))
        all_scores[:, self.random_axes] = scores
        return self.outputs.transform_scores(all_scores)

    def create_sample(self, proposals: Proposals, block_size: int) -> RandomSample:
        """Return `block_size` points per distinct proposal; one point if no input is random."""
        normals, distinct = (
            self._normals[: block_size if self.is_random else 1],
            [*dict.fromkeys(proposals.values())],
        )
        blocks = [(normals[:, 1:], np.ones(len(normals))), *(p.transform_normals(normals) for p in distinct)]
        scores, ratios = map(np.array, zip(*blocks, strict=True))
        points = self.transform_scores(np.concatenate(scores)).reshape(*ratios.shape, -1)
        indices = [
            1 + distinct.index(proposals[i]) if i in proposals else 0 for i in range(len(self.measures))
        ]
        return RandomSample(scores, points, ratios / len(normals), np.array(indices))

    def evaluate_designs(self, designs: FloatArray, sample: RandomSample) -> FloatArray:
        """Return the (k, 1 + c) criteria of (k, a) `designs`, on the surrogate's mean."""
        values = self._predict_values(designs, np.concatenate(sample.points))
        return self.combine_measures(self.estimate_measures(values, sample))

    def draw_paths(self, designs: FloatArray, sample: RandomSample, path_count: int) -> PathValues:
        """Return paths of the (k * b * n, K) expressions."""
        points = self.space.combine_points(designs, np.concatenate(sample.points))
        return self._expressions.draw_paths(points, path_count).transform(_limit_magnitude)

    def get_integrands(self, values: FloatArray, sample: RandomSample) -> FloatArray:
        """Map the (k * b * n, K) `values` of the expressions to each measure's integrand, (m, k, n)."""
        values = values.reshape(-1, *sample.weights.shape, values.shape[-1])
        pairs = enumerate(sample.block_indices)
        return np.array(
            [self._integrands.evaluate_integrand(i, values[:, b], values[:, 0]) for i, b in pairs]
        )

    def estimate_measures(
        self, values: FloatArray, sample: RandomSample, smoothing: float = 1.0
    ) -> FloatArray:
        """Map the (k * b * n, K) `values` of the expressions to the (k, m) measures."""
        triples = zip(
            self.measures,
            self.get_integrands(values, sample),
            sample.weights[sample.block_indices],
            strict=True,
        )
        return np.column_stack([estimate_measure(*triple, smoothing) for triple in triples])

    def combine_measures(self, measures: FloatArray) -> FloatArray:
        """Map (k, m) `measures` to (k, 1 + c) criteria. An undefined one is as bad as possible."""
        variables = {
            str(index): ndtr(column) if measure.kind == "probability" else column
            for index, (measure, column) in enumerate(zip(self.measures, measures.T[:, :, None], strict=True))
        }
        quantities = np.hstack([evaluate_expression(c.quantity, variables) for c in self.criteria])
        for index in np.flatnonzero(self._is_probability).tolist():
            node, sums = self.criteria[index].quantity, quantities[:, index]
            quantities[:, index] = measures[:, int(node.name)] if isinstance(node, Name) else to_probit(sums)
        return np.nan_to_num(_limit_magnitude(self._signs * (quantities - self._origins)), nan=MAX_MAGNITUDE)

    def to_user_scale(self, criteria: Estimate) -> Estimate:
        """Map the (1 + c,) `criteria` to the objective and the constrained quantities."""
        quantities = np.where(
            np.abs(criteria) < MAX_MAGNITUDE, criteria * self._signs + self._origins, np.nan
        )
        value, *ends = np.where(self._is_probability, to_probability(quantities), quantities)
        return Estimate(value, *np.sort(ends, axis=0))

    def estimate_failure(self, designs: FloatArray, sample: RandomSample) -> FloatArray:
        """Return the (k,) probability that a run of each of (k, a) `designs` lies where the solver fails."""
        points = self.space.combine_points(designs, sample.points[0])
        return self.outputs.predict_failure(points).reshape(len(designs), -1).mean(axis=1)

    def assess_design(self, design: FloatArray, proposals: Proposals) -> Estimate:
        """Return the (1 + c,) criteria of `design` from a large sample, with their 95% intervals."""
        block_count = 1 + len(proposals)
        size = floor_to_power_of_two(
            FINAL_POINT_BUDGET / block_count, MIN_FINAL_BLOCK_SIZE, MAX_FINAL_BLOCK_SIZE
        )
        sample = self.create_sample(proposals, size)
        values = self._predict_values(design[None], np.concatenate(sample.points))
        measures = self.clip_probits(self.estimate_measures(values, sample, FINAL_SMOOTHING))

        path_count, path_size = self._expressions.plan_paths(MAX_PATH_BLOCK_SIZE, block_count)
        path_sample = sample.select_points(slice(path_size))
        paths = self.draw_paths(design[None], path_sample, min(path_count, MAX_PATH_COUNT)).transform(
            lambda path: self.clip_probits(self.estimate_measures(path, path_sample, PATH_SMOOTHING))
        )
        changes = estimate_interval(
            lambda path: self.combine_measures(path - paths.mean + measures)[0], paths
        )
        estimate = changes.shift_by(self.combine_measures(measures)[0])
        if not self.is_random:
            return estimate
        blocks, step, replicates = values.reshape(block_count, size, -1), size // REPLICATE_COUNT, []
        for span in (slice(start, start + step) for start in range(0, size, step)):
            replicates.append(
                self.estimate_measures(blocks[:, span], sample.select_points(span), FINAL_SMOOTHING)
            )
        return estimate.add_independent_error(
            compute_qmc_half_width(self.combine_measures(self.clip_probits(np.vstack(replicates))))
        )

    def clip_probits(self, measures: FloatArray) -> FloatArray:
        """Return (k, m) `measures` with all negligible probabilities equal, so that their changes are 0."""
        is_probit = [measure.kind == "probability" for measure in self.measures]
        return np.where(is_probit, np.clip(measures, -MAX_PROBIT, MAX_PROBIT), measures)

    @cached_property
    def _normals(self) -> FloatArray:
        """The common random numbers: a score that selects a proposal's component, and one per random axis."""
        return self.outputs.sample_scores(MAX_FINAL_BLOCK_SIZE, 1 + len(self.random_axes))

    def _predict_values(self, designs: FloatArray, points: FloatArray) -> FloatArray:
        return _limit_magnitude(self._expressions.predict_mean(self.space.combine_points(designs, points)))


def _limit_magnitude(values: FloatArray) -> FloatArray:
    return np.clip(values, -MAX_MAGNITUDE, MAX_MAGNITUDE)
