"""The default method: adaptive local Gaussian processes, with a design that minimises integrated variance."""

from collections.abc import Iterator
from functools import cached_property
from itertools import compress, pairwise

import numpy as np

from alwpr_cli.core.arrays import FloatArray, IntArray, State
from alwpr_cli.numerics.selection import count_exploration_runs, sample_by_priority, select_greedy_batch
from alwpr_cli.surrogates.alwpr_gp.acquisition import balance_groups, select_by_variance_reduction
from alwpr_cli.surrogates.alwpr_gp.group_selection import is_selection_due, select_groups
from alwpr_cli.surrogates.alwpr_gp.input_domain import InputDomain
from alwpr_cli.surrogates.alwpr_gp.output_groups import (
    build_grouped_basis,
    create_group_observations,
)
from alwpr_cli.surrogates.alwpr_gp.posterior import AlwprGpPosterior
from alwpr_cli.surrogates.alwpr_gp.tail_probes import list_tail_probes
from alwpr_cli.surrogates.alwpr_gp.tree import list_leaves
from alwpr_cli.surrogates.alwpr_gp.tree_builder import STRUCTURE_SEARCH_GROWTH_RATIO, TreeBuilder
from alwpr_cli.surrogates.alwpr_gp.tree_state import restore_tree
from alwpr_cli.surrogates.basis import OutputBasis
from alwpr_cli.surrogates.importance_sample import draw_importance_sample
from alwpr_cli.surrogates.protocol import CandidateSet, Dataset, Surrogate

# The basis may truncate this fraction of the median squared leave-one-out error, which then dominates.
TRUNCATION_FRACTION = 1e-4
# One run in this many is a maximin point regardless of the posterior, to find features that it has missed.
EXPLORATION_PERIOD = 16
# Until every tail has a run, one run in this many probes one, also of an input that appears inactive.
PROBE_PERIOD = 4
# A batch is selected from at least this many candidates, whose joint covariance is still cheap,
MIN_SHORTLIST_SIZE = 384
# and from at least this many per run, so that a large batch has a choice.
SHORTLIST_SIZE_PER_RUN = 4
# Those candidates come from a sample with at least this many points per leaf, so that every leaf has some,
SAMPLE_SIZE_PER_LEAF = 128
# and this many per existing run, so that it resolves the gaps between runs,
SAMPLE_SIZE_PER_RUN = 20
# up to this size, which bounds the cost in a large study.
MAX_SAMPLE_SIZE_FOR_RUNS = 16384


class AlwprGp(Surrogate[AlwprGpPosterior]):
    state_version = 4
    uses_gradients = selects_model_form = estimates_noise = True

    def fit(
        self, data: Dataset, rng: np.random.Generator, *, warm_start: AlwprGpPosterior | None = None
    ) -> AlwprGpPosterior:
        old_trees = dict(zip(warm_start.groups, warm_start.trees, strict=True)) if warm_start else {}
        test_count = warm_start.merge_test_run_count if warm_start else 0
        groups, grouping_count = list(old_trees), warm_start.grouping_run_count if warm_start else 0
        if is_selection_due(len(data), grouping_count, self.inputs.dimension):
            groups, grouping_count = select_groups(data, self.layout, self._domain), len(data)
        tolerances = np.zeros(len(groups))
        for index, group in enumerate(groups):
            if group in old_trees:
                errors = np.concatenate([leaf.loo_squared_errors for leaf in list_leaves(old_trees[group])])
                tolerances[index] = TRUNCATION_FRACTION * np.median(errors)
        basis, offsets = build_grouped_basis(data.values, self.layout, groups, tolerances)
        tests_merge = len(data) >= STRUCTURE_SEARCH_GROWTH_RATIO * test_count
        pairs = zip(self._create_builders(data, basis, offsets), groups, strict=True)
        trees = [builder.build_tree(old_trees.get(group), tests_merge) for builder, group in pairs]
        test_count = len(data) if tests_merge else test_count
        return AlwprGpPosterior(
            basis, self.layout, data.points, groups, trees, offsets, test_count, grouping_count
        )

    def restore_posterior(self, state: State, data: Dataset) -> AlwprGpPosterior:
        basis, offsets = OutputBasis.from_state(state["basis"]), state["offsets"]
        pairs = zip(self._create_builders(data, basis, offsets), state["trees"].values(), strict=True)
        trees = [restore_tree(tree, builder) for builder, tree in pairs]
        groups = [
            tuple(compress(self.layout.shapes, state["group_indices"] == index))
            for index in range(len(trees))
        ]
        run_counts = int(state["merge_test"]), int(state["grouping_run_count"])
        return AlwprGpPosterior(basis, self.layout, data.points, groups, trees, offsets, *run_counts)

    def propose_batch(
        self, posterior: AlwprGpPosterior, candidates: CandidateSet, batch_size: int, rng: np.random.Generator
    ) -> FloatArray:
        run_points = np.vstack([posterior.points, candidates.pending])
        probes = list_tail_probes(self.inputs, run_points)
        probes = probes[candidates.is_feasible(probes)][
            : count_exploration_runs(len(run_points), batch_size, PROBE_PERIOD)
        ]
        exploration_count = max(
            len(probes), count_exploration_runs(len(run_points), batch_size, EXPLORATION_PERIOD)
        )
        exploration_points = candidates.points[: max(64, SHORTLIST_SIZE_PER_RUN * exploration_count)]
        maximin_indices = select_greedy_batch(exploration_points, run_points, exploration_count - len(probes))
        exploration_points = np.vstack([probes, exploration_points[maximin_indices]])

        sample_size = max(
            2 * len(candidates.points),
            SAMPLE_SIZE_PER_LEAF * posterior.max_leaf_count,
            min(SAMPLE_SIZE_PER_RUN * len(run_points), MAX_SAMPLE_SIZE_FOR_RUNS),
        )
        points, weights = draw_importance_sample(self.inputs, sample_size, rng)
        is_feasible = candidates.is_feasible(points)
        points, weights = points[is_feasible], weights[is_feasible]
        if len(points) < SHORTLIST_SIZE_PER_RUN * batch_size:  # The solver fails almost everywhere.
            points, weights = candidates.points, np.ones(len(candidates.points))
        variances = posterior.predict(points, include_noise=True).variance
        contributions = weights[:, None] * np.add.reduceat(variances, posterior.group_offsets[:-1], axis=1)
        contributions = balance_groups(contributions)
        shortlist_size = max(MIN_SHORTLIST_SIZE, SHORTLIST_SIZE_PER_RUN * batch_size)
        rows, probabilities = sample_by_priority(contributions.sum(axis=1), shortlist_size, rng)

        planned = np.vstack([candidates.pending, exploration_points])
        points = np.vstack([planned, points[rows]])
        contributions = np.pad(contributions[rows] / probabilities[:, None], ((len(planned), 0), (0, 0)))
        selected = select_by_variance_reduction(
            posterior.trees, points, contributions, len(planned), batch_size - exploration_count
        )
        return np.vstack([points[selected], exploration_points])

    def estimate_prediction_cost(self, posterior: AlwprGpPosterior, run_count: int) -> int:
        # An ANOVA kernel has an exponential per input, which at least doubles a member's cost.
        ensembles = [list_leaves(tree)[0].ensemble for tree in posterior.trees]
        factors = [sum(1 + member.spec.is_anova for member in ensemble.members) for ensemble in ensembles]
        return int(np.mean(factors) * super().estimate_prediction_cost(posterior, run_count))

    @classmethod
    def get_initial_size(cls, dimension: int, max_runs: int) -> int:
        return min(2 * dimension + 8, max(2 * max_runs // 5, 4))

    @classmethod
    def get_batch_size(cls, dimension: int, run_count: int) -> int:
        return max(2, run_count // 8)

    @cached_property
    def _domain(self) -> InputDomain:
        return InputDomain(self.inputs)

    def _create_builders(self, data: Dataset, basis: OutputBasis, offsets: IntArray) -> Iterator[TreeBuilder]:
        coefficients = basis.project(data.values)
        for start, stop in pairwise(offsets):
            observations = create_group_observations(data, basis, slice(start, stop), coefficients)
            yield TreeBuilder(observations, self._domain)
