"""The surrogate at the measured values. Shapes: n samples, g experiments, N values of one output."""

from collections.abc import Sequence

import numpy as np

from alwpr_cli.analysis.derived_outputs import select_outputs
from alwpr_cli.core.arrays import FloatArray, IntArray
from alwpr_cli.outputs.measurements import MeasuredOutput
from alwpr_cli.surrogates.model import FittedModel
from alwpr_cli.surrogates.protocol import Prediction


class MeasurementPredictor:
    """Its methods take the (n, g, d) points of all experiments, and return one item per measured output."""

    def __init__(
        self, model: FittedModel, measured: Sequence[MeasuredOutput], row_experiments: IntArray
    ) -> None:
        """`row_experiments` has the experiment of each row of the table."""
        # Only the entries and experiments that `measured` needs are predicted.
        names = [item.list_entry_names() for item in measured]
        self._outputs = select_outputs(
            model, model.inputs, model.inputs.config.seed, np.unique(np.hstack(names)).tolist()
        )
        self._experiments = np.unique(row_experiments[np.hstack([item.rows for item in measured])])
        layout = self._outputs.layout
        # (2, N) each: the entries that a value is interpolated from, as indices of all experiments' columns.
        self._indices = [
            np.searchsorted(self._experiments, row_experiments[item.rows]) * layout.size
            + [[layout.slices[name].start for name in side] for side in sides]
            for item, sides in zip(measured, names, strict=True)
        ]
        self._fractions = [item.entries % 1 for item in measured]
        self.values_per_sample = len(self._experiments) * (layout.size + self._outputs.values_per_point)

    def predict_values(self, points: FloatArray) -> list[Prediction]:
        """Return the (n, N) means and variances."""
        mean, variance = self._outputs.predict_latent(self._select_points(points))
        if (bounds := self._outputs.bounds).is_bounded.any():
            std = np.sqrt(variance)
            variance = np.square(bounds.clip_values(mean + std) - bounds.clip_values(mean - std)) / 4
            mean = bounds.clip_values(mean)
        means, variances = (self._interpolate_values(array, len(points)) for array in (mean, variance))
        return [*map(Prediction, means, variances, strict=True)]

    def draw_errors(self, points: FloatArray, path_count: int) -> list[FloatArray]:
        """Return the (n, paths, N) differences between antithetic sample paths."""
        expand = self._outputs.path_basis.expand
        pairs = self._outputs.draw_paths(self._select_points(points), path_count).iterate_pairs()
        by_path = [
            self._interpolate_values(expand(first) - expand(second), len(points)) for first, second in pairs
        ]
        return [np.stack(errors, axis=1) for errors in zip(*by_path, strict=True)]

    def _select_points(self, points: FloatArray) -> FloatArray:
        return points[:, self._experiments].reshape(-1, points.shape[-1])

    def _interpolate_values(self, columns: FloatArray, sample_count: int) -> list[FloatArray]:
        columns = columns.reshape(sample_count, -1)
        return [
            (1 - fractions) * columns[:, first] + fractions * columns[:, second]
            if fractions.any()
            else columns[:, first]
            for (first, second), fractions in zip(self._indices, self._fractions, strict=True)
        ]
