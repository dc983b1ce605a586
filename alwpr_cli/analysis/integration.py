"""Randomized quasi-Monte Carlo (QMC) integration over independent standard normal scores."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from scipy.stats import qmc

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.inputs.marginals import to_normal_scores
from alwpr_cli.numerics.random import create_rng
from alwpr_cli.numerics.threads import map_in_threads

# Independent scramblings of the Sobol sequence; their standard error measures the integration error.
REPLICATE_COUNT = 8
# The 95% half-width in standard errors. Student's 2.36 for the replicates would cover only 90%, since an
# integral over unbounded inputs has skewed errors.
T_95 = 3.0
# With SciPy's default of 30, every replicate has the same bias of 5e-10, which their spread cannot show.
SOBOL_BIT_COUNT = 40
# Refinement stops at this ratio of integration error to surrogate error, which widens an interval by 5%.
TARGET_ERROR_RATIO = 1 / 3
# The operations, as counted by `FittedModel.prediction_cost`, that one integral may take: a few seconds.
OPERATION_BUDGET = 2**32
# A block of points and its predictions fit the processor's cache at about this many values.
BLOCK_VALUE_COUNT = 2**18

_budget_fraction = ContextVar("budget_fraction", default=1.0)


@contextmanager
def scale_budgets(fraction: float) -> Iterator[None]:
    """Within this block, plan samples of at most `fraction` of their usual size. Intervals stay valid."""
    with _budget_fraction.set(fraction):
        yield


def get_budget_fraction() -> float:
    return _budget_fraction.get()


def floor_to_power_of_two(count: float, min_count: int, max_count: int) -> int:
    """Return the largest power of two that does not exceed `count`, clipped to [min_count, max_count]."""
    return 1 << (int(min(max(count, min_count), max_count)).bit_length() - 1)


def compute_max_sample_count(cost_per_point: float, min_count: int, max_count: int) -> int:
    """Return the points per replicate that OPERATION_BUDGET allows, clipped to [min_count, max_count]."""
    count = min(OPERATION_BUDGET / cost_per_point / REPLICATE_COUNT, max_count)
    return floor_to_power_of_two(get_budget_fraction() * count, min_count, max_count)


def compute_qmc_half_width(replicate_values: FloatArray) -> FloatArray:
    """Return the 95% half-width of the mean of (REPLICATE_COUNT, ...) `replicate_values`."""
    return T_95 * replicate_values.std(axis=0, ddof=1) / np.sqrt(REPLICATE_COUNT)


class QmcSampler:
    """REPLICATE_COUNT scrambled Sobol sequences of normal scores. Sample counts are powers of two."""

    def __init__(self, dimension: int, values_per_point: int, seed: int, stream: str) -> None:
        rngs = [create_rng(seed, stream, replicate) for replicate in range(REPLICATE_COUNT)]
        self._engines = [qmc.Sobol(dimension, bits=SOBOL_BIT_COUNT, rng=rng) for rng in rngs]
        self._block_size = floor_to_power_of_two(BLOCK_VALUE_COUNT / values_per_point, 16, 2**13)
        self.sample_count = 0  # per replicate, in the latest result of `refine_means`

    def iterate_blocks(self, replicate: int, count: int) -> Iterator[FloatArray]:
        """Yield the next `count` points of one sequence, in blocks of shape (n, dimension)."""
        for _ in range(max(1, count // self._block_size)):
            yield to_normal_scores(self._engines[replicate].random(min(count, self._block_size)))

    def evaluate_function(self, function: Callable[[FloatArray], FloatArray], count: int) -> FloatArray:
        """Return the (REPLICATE_COUNT, count, ...) values of `function`, which maps a block to (n, ...)."""

        def evaluate_replicate(replicate: int) -> FloatArray:
            return np.concatenate([*map(function, self.iterate_blocks(replicate, count))])

        return np.array(map_in_threads(evaluate_replicate, range(REPLICATE_COUNT)))

    def refine_means(
        self, sum_block: Callable[[FloatArray], FloatArray], initial_count: int, max_count: int
    ) -> Iterator[FloatArray]:
        """Yield (REPLICATE_COUNT, ...) means, doubling the sample count from `initial_count` to `max_count`.

        `sum_block` returns the sum of the integrand over a block of scores.
        """

        def sum_new_points(replicate: int) -> FloatArray | int:
            return sum(map(sum_block, self.iterate_blocks(replicate, self.sample_count or initial_count)))

        total = np.zeros(())
        while self.sample_count < max(initial_count, max_count):
            total = total + np.array(map_in_threads(sum_new_points, range(REPLICATE_COUNT)))
            self.sample_count = 2 * self.sample_count or initial_count
            yield total / self.sample_count
