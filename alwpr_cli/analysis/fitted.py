"""A study together with its fitted model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from alwpr_cli.config.problem import bind_problem
from alwpr_cli.config.scope import Expression
from alwpr_cli.core.arrays import FloatArray, iterate_chunks
from alwpr_cli.errors import UsageError
from alwpr_cli.outputs.derived import append_quantities
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.study.state import Run, StudyState
from alwpr_cli.surrogates.model import FittedModel

# The means and standard deviations of this many values take 4 GB, and their file as much again.
MAX_PREDICTED_VALUE_COUNT = 250_000_000


@dataclass(frozen=True)
class FittedStudy:
    study: StudyState
    model: FittedModel

    @property
    def layout(self) -> OutputLayout:
        """The outputs of `predict`, with the axes, in the solver's order; then the derived quantities."""
        layout, raw_layout = self.model.layout, self.study.raw_layout
        shapes = {**layout.shapes, **{name: grid.shape for name, grid in layout.grids.items()}}
        names = [name for name in (raw_layout.shapes if raw_layout else ()) if name in shapes]
        shapes |= self._derived_layout.shapes
        return OutputLayout({name: shapes[name] for name in (*names, *shapes)})

    def predict(self, rows: FloatArray) -> dict[str, dict[str, FloatArray]]:
        """Return each output's "mean" and "std", (n,) or (n, size), at (n, input columns) `rows`.

        The mean of a waveform's axis is the grid, and its std is 0.
        """
        inputs, layout = self.model.inputs, self.model.layout
        if len(rows) * layout.size > MAX_PREDICTED_VALUE_COUNT:
            raise UsageError(
                f"{len(rows):,} points of {layout.size:,} values each are past the limit of "
                f"{MAX_PREDICTED_VALUE_COUNT:,} values. Split the points, or write CSV."
            )
        mean, std = np.empty((2, len(rows), layout.size))
        for chunk in iterate_chunks(len(rows), layout.size + inputs.dimension):
            mean[chunk], variance = self.model.predict(inputs.to_standard_coordinates(rows[chunk]))
            np.sqrt(variance, out=std[chunk])
        means, stds = layout.split_rows(mean), layout.split_rows(std)
        for name, grid in layout.grids.items():
            means[name], stds[name] = np.tile(grid, (len(rows), 1)), np.zeros((len(rows), len(grid)))
        if self._quantities:
            from alwpr_cli.analysis.derived_predictions import predict_quantities  # slow to import

            derived = predict_quantities(
                self.model, [entry.root for entry in self._quantities.values()], rows
            )
            for table, values in zip((means, stds), derived, strict=True):
                table |= self._derived_layout.split_rows(values)
        return {name: {"mean": means[name], "std": stds[name]} for name in self.layout.shapes}

    @cached_property
    def _quantities(self) -> dict[str, Expression]:
        return bind_problem(self.study.config, self.model.layout.shapes).scope.definitions

    @property
    def _derived_layout(self) -> OutputLayout:
        return append_quantities(OutputLayout({}), self._quantities)

    def get_points(self, runs: list[Run]) -> FloatArray:
        """Return the (n, d) standard coordinates of `runs`."""
        return self.model.inputs.to_standard_coordinates(self.study.get_input_rows(runs))
