"""Keeps a study from running a point twice, which discrete inputs would make likely."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.core.runs import SEED_NAME
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.numerics.selection import select_greedy_batch
from alwpr_cli.study.state import StudyState

# A repeated point is replaced with one of at least this many candidates, enough to fill space.
MIN_CANDIDATE_COUNT = 2048
# With this many candidates per known or requested point, most are new.
CANDIDATES_PER_POINT = 4


def avoids_repeats(study: StudyState, inputs: InputDistribution) -> bool:
    """Return whether points can repeat by chance, and would add nothing since the solver takes no seed."""
    return len(inputs.discrete_axes) > 0 and SEED_NAME not in study.solver


def remove_repeated_rows(rows: FloatArray, known_rows: FloatArray) -> FloatArray:
    """Return the first occurrence of each of (n, columns) `rows` that is not among `known_rows`."""
    first_indices = np.unique(np.vstack([known_rows, rows]), axis=0, return_index=True)[1] - len(known_rows)
    return rows[np.sort(first_indices[first_indices >= 0])]


def count_new_combinations(inputs: InputDistribution, known_rows: FloatArray) -> float:
    """Count the possible rows besides (m, columns) `known_rows`; infinite if an input is continuous."""
    if (levels := _list_levels(inputs)) is None:
        return math.inf
    rows = np.unique(known_rows, axis=0)
    is_possible = (inputs.to_rounded_user_units(inputs.to_standard_coordinates(rows)) == rows).all(axis=1)
    return math.prod(map(len, levels.values())) - int(is_possible.sum())


def replace_repeated_rows(
    inputs: InputDistribution, rows: FloatArray, known_rows: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Replace the (n, columns) `rows` that repeat another, or one of `known_rows`, with space-filling ones.

    The result has fewer rows only if all combinations of the inputs are used up.
    """
    distinct = remove_repeated_rows(rows, known_rows)
    if not (missing_count := len(rows) - len(distinct)):
        return rows
    known_rows = np.vstack([known_rows, distinct])
    count = max(MIN_CANDIDATE_COUNT, CANDIDATES_PER_POINT * (len(known_rows) + missing_count))
    candidates = remove_repeated_rows(inputs.to_rounded_user_units(inputs.sample(count, rng)), known_rows)
    if len(candidates) < missing_count and (levels := _list_levels(inputs)):
        combinations = _sample_combinations(list(levels.values()), count, rng)
        candidates = np.tile(inputs.constants, (len(combinations), 1))
        candidates[:, list(levels)] = combinations
        candidates = remove_repeated_rows(candidates, known_rows)
    points, known_points = map(inputs.to_standard_coordinates, (candidates, known_rows))
    selected = select_greedy_batch(points, known_points, min(missing_count, len(points)))
    return np.vstack([distinct, candidates[selected]])


def _list_levels(inputs: InputDistribution) -> dict[int, Sequence[float]] | None:
    """Return the possible values of each uncertain column, by its index; None if any is continuous."""
    if len(inputs.discrete_axes) < inputs.dimension:
        return None
    return {int(c): levels or () for c, levels in zip(inputs.uncertain_columns, inputs.levels, strict=True)}


def _sample_combinations(levels: list[Sequence[float]], count: int, rng: np.random.Generator) -> FloatArray:
    """Return `count` equally probable combinations of `levels`, or all if there are no more than that."""
    if math.prod(map(len, levels)) <= count:
        return np.array(list(product(*levels)), float)
    return np.array(
        [[values[i] for i in rng.integers(len(values), size=count)] for values in levels], float
    ).T
