"""The selection of the outputs that share a tree, from the runs.

Each tree costs a fit and a prediction, but its outputs share their kernels, which the roughest one dictates.
"""

import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.neighbors import compute_squared_distances, find_nearest
from alwpr_cli.numerics.selection import select_greedy_batch, subsample_indices
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.alwpr_gp.input_domain import InputDomain
from alwpr_cli.surrogates.alwpr_gp.local_gp import LocalGaussianProcess
from alwpr_cli.surrogates.alwpr_gp.output_groups import (
    MIN_TRUNCATION,
    OutputGroup,
    build_grouped_basis,
    create_group_observations,
)
from alwpr_cli.surrogates.alwpr_gp.structure_moves import ALL_MOVES
from alwpr_cli.surrogates.alwpr_gp.structure_search import StructureSearch
from alwpr_cli.surrogates.alwpr_gp.tree_builder import MAX_FIT_ROWS, MAX_FIT_RUNS
from alwpr_cli.surrogates.basis import build_scaled_basis
from alwpr_cli.surrogates.protocol import Dataset

# Each group costs a complete fit, so more outputs than this are clustered.
MAX_GROUP_COUNT = 12
# A vector gets a separate tree if sharing multiplies its leave-one-out MSE by more than this. A separate fit
# is more optimistic about that error, so ratios up to 3 occur between vectors that gain nothing from one.
MAX_SHARING_ERROR_RATIO = 4.0
# The selection costs a fit per vector, so it is repeated only when the runs have grown by this ratio,
SELECTION_GROWTH_RATIO = 2
# and it is final once it has used this many runs,
MIN_FINAL_RUN_COUNT = 96
# or this many per input.
FINAL_RUNS_PER_INPUT = 10
# Outputs are clustered by their errors under this many kernels, enough to vary which inputs are relevant.
REFERENCE_KERNEL_COUNT = 16
# The nugget of those kernels, which keeps their matrices well conditioned.
REFERENCE_NOISE_VARIANCE = 1e-8
# This exceeds any distance between log errors, so outputs of different kinds are the last to share a cluster.
KIND_DISTANCE = 1e3


def is_selection_due(run_count: int, selection_run_count: int, dimension: int) -> bool:
    """Return whether to repeat, at `run_count` runs, a selection that was made at `selection_run_count`."""
    is_final = selection_run_count >= _get_final_run_count(dimension)
    return not is_final and run_count >= SELECTION_GROWTH_RATIO * selection_run_count


def select_groups(data: Dataset, layout: OutputLayout, domain: InputDomain) -> list[OutputGroup]:
    """Partition the outputs into at most MAX_GROUP_COUNT groups, in the order of `layout` within each."""
    run_indices = subsample_indices(np.arange(len(data)), _get_final_run_count(data.points.shape[1]))
    data, names = data.select_runs(run_indices), list(layout.shapes)
    clusters = _cluster_outputs(data, layout) if len(names) > MAX_GROUP_COUNT else [(name,) for name in names]
    # Vectors of one size probably share a mesh, and so their features. Other outputs are not worth the test.
    candidates: dict[int | OutputGroup, list[OutputGroup]] = {}
    for cluster in clusters:
        size, *other_sizes = {layout.sizes[name] for name in cluster}
        candidates.setdefault(size if size > 1 and not other_sizes else cluster, []).append(cluster)
    return [group for each in candidates.values() for group in _merge_groups(each, data, layout, domain)]


def _get_final_run_count(dimension: int) -> int:
    return min(max(MIN_FINAL_RUN_COUNT, FINAL_RUNS_PER_INPUT * dimension), MAX_FIT_RUNS)


def _merge_groups(
    groups: list[OutputGroup], data: Dataset, layout: OutputLayout, domain: InputDomain
) -> list[OutputGroup]:
    """Merge those of `groups` that one process for them all predicts nearly as well as separate ones do."""
    if len(groups) == 1:
        return groups
    names = tuple(name for name in layout.shapes if any(name in group for group in groups))
    shared_errors, separate_groups = _cross_validate_group(names, data, layout, domain), []
    for group in groups:
        errors = _cross_validate_group(group, data, layout, domain)
        if any(shared_errors[name] > MAX_SHARING_ERROR_RATIO * errors[name] for name in group):
            separate_groups.append(group)
    shared_group = tuple(name for name in names if not any(name in group for group in separate_groups))
    return [*separate_groups, shared_group] if shared_group else separate_groups


def _cross_validate_group(
    group: OutputGroup, data: Dataset, layout: OutputLayout, domain: InputDomain
) -> dict[str, float]:
    """Fit one process to `group`, and return its outputs' leave-one-out MSEs over their variances."""
    basis, _ = build_grouped_basis(data.values, layout, [group], np.zeros(1))
    observations = create_group_observations(data, basis, slice(None), basis.project(data.values))
    observations = observations.select_runs(np.arange(len(data)), MAX_FIT_ROWS)
    spec = StructureSearch(observations, domain, None).run(ALL_MOVES)
    gp = LocalGaussianProcess(spec, observations, domain.is_bounded)
    residuals = gp.loo_predictions - observations.values
    errors = layout.sum_by_output(basis.sum_products(residuals, residuals)) / len(data) + MIN_TRUNCATION
    return dict(zip(layout.shapes, errors.tolist(), strict=True))


def _cluster_outputs(data: Dataset, layout: OutputLayout) -> list[OutputGroup]:
    """Cluster the outputs that the same kernels suit, by farthest-first traversal (Gonzalez 1985)."""
    kinds = [np.array([size > 1 for size in layout.sizes.values()])]
    if data.gradients is not None:  # A group uses only the derivatives that all its outputs have.
        kinds.append(layout.sum_by_output(np.isfinite(data.gradients).any(axis=(0, 1)).astype(float)) > 0)
    features = np.column_stack([_compute_reference_errors(data, layout), KIND_DISTANCE * np.array(kinds).T])
    centers = features[[0, *select_greedy_batch(features, features[:1], MAX_GROUP_COUNT - 1)]]
    clusters: dict[int, list[str]] = {}
    for name, label in zip(layout.shapes, find_nearest(features, centers)[0].tolist(), strict=True):
        clusters.setdefault(label, []).append(name)
    return list(map(tuple, clusters.values()))


def _compute_reference_errors(data: Dataset, layout: OutputLayout) -> FloatArray:
    """Return the (outputs, REFERENCE_KERNEL_COUNT) log leave-one-out errors under fixed Gaussian kernels."""
    values, dimension = build_scaled_basis(data.values, layout).project(data.values), data.points.shape[1]
    # In standard coordinates, these length scales range from nearly linear to barely resolved.
    relevances = 10 ** np.random.default_rng(0).uniform(-1.5, 0, (REFERENCE_KERNEL_COUNT, dimension))
    errors = []
    for relevance in relevances / np.sqrt(dimension):
        gram = np.exp(-compute_squared_distances(data.points * relevance, data.points * relevance))
        precision = np.linalg.inv(gram + REFERENCE_NOISE_VARIANCE * np.eye(len(data)))
        residuals = (precision / precision.diagonal()[:, None]) @ values  # Dubrule 1983
        errors.append(layout.sum_by_output(np.sum(residuals**2, axis=0)))
    return np.log(np.array(errors).T / len(data) + MIN_TRUNCATION)
