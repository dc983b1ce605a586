"""The names and shapes of a solver's outputs, and their columns in one concatenated row."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.core.columns import compute_column_slices
from alwpr_cli.core.derivatives import parse_derivative
from alwpr_cli.outputs.waveforms import Waveform


@dataclass(frozen=True, eq=False)
class OutputLayout:
    """Output names in order, each with its shape: () for a scalar and (size,) for a vector.

    A waveform, which is an output with `over`, is a vector of its values on a grid that all runs share.
    The output that `over` names is not in `shapes`.
    """

    shapes: Mapping[str, tuple[int, ...]]
    axes: Mapping[str, FloatArray] = field(default_factory=dict)  # each waveform's (size,) ascending grid
    axis_names: Mapping[str, str] = field(default_factory=dict)  # each waveform's `over`

    def __eq__(self, other: object) -> bool:
        """Compare the axes, the shapes and, unlike a dict, their order."""
        return (
            isinstance(other, OutputLayout)
            and list(self.shapes.items()) == list(other.shapes.items())
            and (self.axes.keys(), self.axis_names) == (other.axes.keys(), other.axis_names)
            and all(np.array_equal(axis, other.axes[name]) for name, axis in self.axes.items())
        )

    @cached_property
    def slices(self) -> dict[str, slice]:
        return compute_column_slices(self.shapes)

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {name: columns.stop - columns.start for name, columns in self.slices.items()}

    @property
    def size(self) -> int:
        """M, the length of a row."""
        return sum(self.sizes.values())

    def get_column_names(self, name: str) -> list[str]:
        """Return the table columns of one output: `fc`, or `u[0]`, `u[1]`, ..."""
        shape = self.shapes[name]
        return [f"{name}[{index}]" for index in range(shape[0])] if shape else [name]

    @property
    def grids(self) -> dict[str, FloatArray]:
        """The `axes`, by the name of the output that `over` names."""
        return {axis_name: self.axes[name] for name, axis_name in self.axis_names.items()}

    def get_waveform(self, values: Mapping[str, FloatArray], name: str) -> Waveform:
        """Return the waveform `name` on the solver's own steps, from the `values` of a successful run."""
        return Waveform.from_series(values[self.axis_names[name]], values[name])

    def resample(self, values: Mapping[str, FloatArray]) -> dict[str, FloatArray]:
        """Return a run's `values` with the waveforms and their derivatives on `axes`; NaN past its ends."""
        resampled = dict(values)
        for name in values if self.axes else ():
            if (output_name := (parse_derivative(name) or [name])[0]) in self.axes:
                waveform = Waveform.from_series(values[self.axis_names[output_name]], values[name])
                resampled[name] = waveform.resample(self.axes[output_name])
        return resampled

    def to_row(self, values: Mapping[str, FloatArray]) -> FloatArray:
        """Resample a run's `values`, and concatenate its outputs into one (M,) row."""
        values = self.resample(values)
        return np.concatenate([np.ravel(values[name]) for name in self.shapes])

    def split_rows(self, rows: FloatArray) -> dict[str, FloatArray]:
        """Split (n, M) `rows` into named arrays of shape (n,) or (n, size)."""
        return {
            name: rows[:, span if self.shapes[name] else span.start] for name, span in self.slices.items()
        }

    def sum_by_output(self, rows: FloatArray) -> FloatArray:
        """Sum (..., M) `rows` over the columns of each output, to (..., outputs)."""
        return np.add.reduceat(rows, [columns.start for columns in self.slices.values()], axis=-1)

    def broadcast_to_columns(self, values: ArrayLike) -> FloatArray:
        """Repeat (..., outputs) `values` for each column of their output, to (..., M)."""
        return np.repeat(np.asarray(values, float), list(self.sizes.values()), axis=-1)
