"""One QMC sample of all selected outputs, which quantiles, densities and probabilities share."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from alwpr_cli.analysis import integration
from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.analysis.integration import REPLICATE_COUNT
from alwpr_cli.analysis.intervals import estimate_interval, plan_paths
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.core.arrays import FloatArray, iterate_chunks
from alwpr_cli.numerics.random import RandomStream
from alwpr_cli.numerics.threads import map_in_threads
from alwpr_cli.surrogates.basis import OutputBasis
from alwpr_cli.surrogates.paths import PathValues

# Points per replicate at least, which resolves the 1% quantile.
MIN_SAMPLE_COUNT = 2**8
# Points per replicate at most; rarer events use importance sampling.
MAX_SAMPLE_COUNT = 2**15
# Limits the sample's memory.
MAX_COEFFICIENT_COUNT = 2**22
# Limits the time to expand and sort every column.
MAX_EXPANDED_VALUE_COUNT = 2**26
# Points of the sample paths, which puts a few hundred beyond a 95% quantile.
MAX_PATH_POINT_COUNT = 2**13

# Maps the (m, n) values of a chunk of the columns at n points, and that chunk, to a statistic (..., m).
type ChunkStatistic = Callable[[FloatArray, slice], ArrayLike]


class OutputSample:
    """Predictions at `size` points, replicate by replicate. They are stored in the reduced basis."""

    def __init__(self, outputs: SelectedOutputs) -> None:
        self._outputs = outputs
        max_size = min(
            MAX_COEFFICIENT_COUNT / outputs.basis.rank, MAX_EXPANDED_VALUE_COUNT / outputs.layout.size
        )
        max_count = integration.compute_max_sample_count(
            outputs.prediction_cost, MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT
        )
        count = integration.floor_to_power_of_two(max_size / REPLICATE_COUNT, MIN_SAMPLE_COUNT, max_count)
        sampler = integration.QmcSampler(
            outputs.dimension, outputs.values_per_point, outputs.seed, RandomStream.OUTPUT_SAMPLE
        )
        means = sampler.evaluate_function(
            lambda scores: outputs.predict_mean(outputs.transform_scores(scores)), count
        )
        self.size = REPLICATE_COUNT * count
        self._means = means.reshape(self.size, -1)

    def evaluate_statistic(self, statistic: ChunkStatistic) -> FloatArray:
        """Return the (..., M) `statistic` of this sample."""
        return _map_chunks(statistic, self._outputs.basis, self._means)

    def estimate_changes(self, statistic: ChunkStatistic) -> Estimate:
        """Return the (..., M) interval of the change of `statistic` over the sample paths."""
        return estimate_interval(
            lambda path: _map_chunks(statistic, self._outputs.path_basis, path), self._paths
        )

    @cached_property
    def _paths(self) -> PathValues:
        outputs = self._outputs
        path_count, point_count = plan_paths(outputs.layout.size, MAX_PATH_POINT_COUNT)
        return outputs.draw_paths(outputs.transform_scores(outputs.sample_scores(point_count)), path_count)


def split_replicates(values: FloatArray) -> FloatArray:
    """Reshape the (m, n) values of an `OutputSample` to (REPLICATE_COUNT, m, n / REPLICATE_COUNT)."""
    return values.reshape(len(values), REPLICATE_COUNT, -1).swapaxes(0, 1)


def _map_chunks(statistic: ChunkStatistic, basis: OutputBasis, coefficients: FloatArray) -> FloatArray:
    def evaluate_chunk(chunk: slice) -> ArrayLike:
        return statistic(np.ascontiguousarray(basis.expand(coefficients, chunk).T), chunk)

    # Each thread holds several arrays of a chunk's size at once.
    return np.concatenate(
        map_in_threads(evaluate_chunk, iterate_chunks(len(basis.scale), 8 * len(coefficients))), axis=-1
    )
