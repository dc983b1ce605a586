"""The uncertainty of an input distribution that is estimated from measurements, for every statistic.

Each sample path gets its own draw of the distribution, and is evaluated at the same quantiles of that draw.
So a statistic of the path is that of a possible solver under a possible distribution.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cached_property

import numpy as np

from alwpr_cli.analysis.integration import get_budget_fraction, scale_budgets
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.inputs.joint import InputDistribution, RowMap
from alwpr_cli.numerics.arithmetic import Z_95
from alwpr_cli.surrogates.column_selection import ColumnSelection
from alwpr_cli.surrogates.paths import PathValues
from alwpr_cli.surrogates.protocol import Prediction

# A set of paths is stratified over the size of the surrogate's error. Each path is the first of its own set,
# which has this many strata.
STRATUM_COUNT = 19
# Each path needs its own predictions, and the sample's error exceeds that of an integral by far. So
# statistics use at most this fraction of their usual sample sizes.
BUDGET_FRACTION = 0.25


class EstimatedInputSelection(ColumnSelection):
    """A `selection` of a model with the input distribution `model_inputs`, under estimated `inputs`."""

    def __init__(
        self, selection: ColumnSelection, model_inputs: InputDistribution, inputs: InputDistribution
    ) -> None:
        self._selection, self._model_inputs, self._inputs = selection, model_inputs, inputs
        self.basis = selection.basis

    def predict_mean(self, points: FloatArray) -> FloatArray:
        return self._selection.predict_mean(points)

    def predict_latent(self, points: FloatArray, include_extrapolation: bool) -> Prediction:
        """Add the change under other distributions to the variance, so that searches cover it."""
        mean, variance = self._selection.predict_latent(points, include_extrapolation)
        for row_maps in self._extreme_alternatives:
            moved = (move_points(self._model_inputs, points, row_map) for row_map in row_maps)
            changes = [self._selection.predict_latent(other, False).mean - mean for other in moved]
            variance = variance + np.square(changes).max(axis=0) / Z_95**2
        return Prediction(mean, variance)

    def draw_paths(self, points: FloatArray, path_count: int, rng: np.random.Generator) -> PathValues:
        seed = int(rng.integers(2**62))

        def draw_path(pair_index: int, side: int) -> FloatArray:
            moved = move_points(
                self._model_inputs, points, self._inputs.draw_alternative(2 * pair_index + side)
            )
            paths = self._selection.draw_paths(
                moved, STRATUM_COUNT, np.random.default_rng([seed, pair_index])
            )
            return next(paths.iterate_pairs())[side]

        def iterate_pairs() -> Iterator[tuple[FloatArray, FloatArray]]:
            return ((draw_path(index, 0), draw_path(index, 1)) for index in range(path_count))

        return PathValues(
            self._selection.draw_paths(points, STRATUM_COUNT, rng).mean, path_count, iterate_pairs
        )

    @cached_property
    def _extreme_alternatives(self) -> list[list[RowMap]]:
        return self._inputs.list_extreme_alternatives()


def limit_budgets(inputs: InputDistribution) -> AbstractContextManager[None]:
    """Return the context in which to compute statistics under `inputs`."""
    return scale_budgets(min(get_budget_fraction(), BUDGET_FRACTION if inputs.is_estimated else 1))


def move_points(model_inputs: InputDistribution, points: FloatArray, row_map: RowMap) -> FloatArray:
    """Apply `row_map` to `points` in the coordinates of `model_inputs`. Trailing noise scores stay."""
    dimension, moved = model_inputs.dimension, points.copy()
    rows = model_inputs.to_user_units(points[:, :dimension])
    with np.errstate(divide="ignore", invalid="ignore"):
        start, end = (model_inputs.to_standard_coordinates(values) for values in (rows, row_map(rows)))
    # A what-if distribution can reach values <= 0 in a column whose coordinate is a logarithm.
    moved[:, :dimension] += np.nan_to_num(end - start, posinf=0, neginf=0)
    return moved
