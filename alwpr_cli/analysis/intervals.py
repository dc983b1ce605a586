"""The 95% interval of any statistic, from its values on sample paths of the surrogate."""

from collections.abc import Callable

import numpy as np

from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.analysis.integration import floor_to_power_of_two, get_budget_fraction
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.surrogates.paths import PathValues

# Paths come in antithetic pairs. The k-th largest value of 20 k - 1 pairs is exceeded by 5% of all pairs.
PAIRS_PER_RANK = 20
# With this k the interval's width is known to about 10%.
MAX_RANK = 6
# A smaller fraction of the budget than this has fewer paths, as well as fewer points.
MIN_FULL_RANK_FRACTION = 0.25
# The values that one statistic may evaluate over all paths and points, which take about a second.
PATH_VALUE_BUDGET = 2**25
# With fewer points, sampling noise in a path's statistic would dominate the interval.
MIN_POINT_COUNT = 128


def plan_paths(values_per_point: int, max_point_count: int) -> tuple[int, int]:
    """Return the numbers of pairs of paths and of points that the budget allows. Few points err wide."""
    budget = get_budget_fraction() * PATH_VALUE_BUDGET / values_per_point / (2 * PAIRS_PER_RANK)
    point_count = floor_to_power_of_two(
        min(budget, get_budget_fraction() * max_point_count), MIN_POINT_COUNT, max_point_count
    )
    max_rank = MAX_RANK * min(1, get_budget_fraction() / MIN_FULL_RANK_FRACTION)
    return int(np.clip(budget // point_count, 1, max_rank)) * PAIRS_PER_RANK - 1, point_count


def estimate_interval(statistic: Callable[[FloatArray], FloatArray], paths: PathValues) -> Estimate:
    """Return the 95% interval of the change of `statistic` from the posterior mean to a sample path.

    `statistic` maps the (n, r) coefficients of one function at the paths' points to an array. The changes use
    common points, so far fewer suffice than for the statistic itself. The returned value is 0: add an
    accurate estimate with `Estimate.shift_by`.

    Each side is also at least as long as the part of the change that is odd in the deviation. A path is
    rougher than the mean, which shifts spreads one way, but the true error need not be independent of it.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        reference = statistic(paths.mean)
        # Only the k longest changes on each side are kept, since a statistic can be a large array.
        longest = np.zeros(((len(paths) + 1) // PAIRS_PER_RANK, 2, *np.shape(reference)))
        for pair in paths.iterate_pairs():
            first, second = (statistic(path) - reference for path in pair)
            lengths = np.fmax([-np.fmin(first, second), np.fmax(first, second)], np.abs(first - second) / 2)
            for kept in longest:
                kept[:], lengths = np.fmax(kept, lengths), np.minimum(kept, lengths)
    return Estimate(np.zeros(np.shape(reference)), -longest[-1, 0], longest[-1, 1])
