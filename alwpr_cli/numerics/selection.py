"""Selection of candidate points, shared by the acquisition functions."""

from collections.abc import Callable

import numpy as np

from alwpr_cli.core.arrays import FloatArray, IntArray
from alwpr_cli.numerics.neighbors import compute_squared_distances, find_nearest

# The smallest sampling weight, relative to the mean weight, so that every index has a chance.
MIN_RELATIVE_WEIGHT = 1e-9


def select_greedy_batch(
    candidates: FloatArray,
    run_points: FloatArray,
    batch_size: int,
    score: Callable[[FloatArray], FloatArray] = np.copy,
) -> IntArray:
    """Return `batch_size` distinct indices of (n, d) `candidates`, each of which maximises `score` in turn.

    `score` maps the (n,) squared distances to the nearest of the (m, d) `run_points` and of the selected
    candidates to a new array (n,). The default gives a maximin design.
    """
    squared_distances, selected = find_nearest(candidates, run_points)[1], np.empty(batch_size, np.int64)
    for position in range(batch_size):
        scores = score(squared_distances)
        scores[selected[:position]] = -np.inf
        selected[position] = best = np.argmax(scores)
        to_best = compute_squared_distances(candidates[best, None], candidates)[0]
        squared_distances = np.minimum(squared_distances, to_best)
    return selected


def select_covering_batch(
    points: FloatArray, weights: FloatArray, run_points: FloatArray, count: int
) -> FloatArray:
    """Return `count` of the points, assuming that each weight shrinks as its distance to the nearest run."""
    distances = np.sqrt(compute_squared_distances(points, points))
    weights_per_distance = weights / (np.sqrt(find_nearest(points, run_points)[1]) + 1e-9)

    def score_candidates(squared_distances: FloatArray) -> FloatArray:
        return np.maximum(np.sqrt(squared_distances) - distances, 0) @ weights_per_distance

    return points[select_greedy_batch(points, run_points, count, score_candidates)]


def subsample_indices(indices: IntArray, max_count: int) -> IntArray:
    """Return at most `max_count` of `indices`, in order. The golden-ratio sequence avoids aliasing."""
    if len(indices) <= max_count:
        return indices
    return indices[np.sort(np.argsort(np.arange(len(indices)) * (5**0.5 - 1) / 2 % 1)[:max_count])]


def sample_by_priority(
    weights: FloatArray, count: int, rng: np.random.Generator
) -> tuple[IntArray, FloatArray]:
    """Return `count` distinct indices of (n,) `weights`, and the inclusion probability of each.

    Priority sampling (Duffield, Lund and Thorup 2007).
    """
    if count >= len(weights):
        return np.arange(len(weights)), np.ones(len(weights))
    weights = weights + MIN_RELATIVE_WEIGHT * weights.mean() + np.finfo(float).tiny
    priorities = weights / (1 - rng.random(len(weights)))
    order = np.argsort(-priorities, kind="stable")
    return order[:count], np.minimum(1, weights[order[:count]] / priorities[order[count]])


def count_exploration_runs(run_count: int, batch_size: int, period: int) -> int:
    """Return how many of the next `batch_size` runs explore, if every `period`-th run of a study does."""
    return (run_count + batch_size) // period - run_count // period
