"""The measurements of a calibration, and their positions in the solver's outputs."""

from dataclasses import dataclass, replace

import numpy as np

from alwpr_cli.config import Config
from alwpr_cli.config.calibration import INFER, get_std, split_column_name
from alwpr_cli.config.events import locate_columns
from alwpr_cli.config.problem import bind_problem
from alwpr_cli.core.arrays import FloatArray, IntArray
from alwpr_cli.errors import UsageError
from alwpr_cli.outputs.derived import append_quantities
from alwpr_cli.outputs.layout import OutputLayout

# A measured time may lie this fraction of a waveform's duration outside it, which allows for rounding.
TIME_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class Measurements:
    """A validated table. Its columns are input columns, entries of outputs, and the times of waveforms."""

    names: list[str]
    values: FloatArray  # (rows, columns), NaN where nothing was measured

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Measurements)
            and self.names == other.names
            and np.array_equal(self.values, other.values, equal_nan=True)
        )

    def get_columns(self, names: list[str]) -> FloatArray:
        """Return the (rows, len(names)) values, which are NaN for a name that the table lacks."""
        indices = {name: index for index, name in enumerate(self.names)}
        padded = np.pad(self.values, ((0, 0), (0, 1)), constant_values=np.nan)
        return padded[:, [indices.get(name, -1) for name in names]]

    def group_output_columns(self, config: Config) -> dict[str, list[str]]:
        """Return the names of the table's columns for each measured output."""
        conditions, axes, groups = (
            set(config.columns),
            set(config.axis_names.values()),
            dict[str, list[str]](),
        )
        for name in self.names:
            if name not in conditions and (output_name := get_output_name(name)) not in axes:
                groups.setdefault(output_name, []).append(name)
        return groups

    def get_times(self, config: Config, names: list[str]) -> FloatArray | None:
        """Return the (rows, len(names)) times of a waveform's columns; None if the table has no times."""
        axis = config.axis_names.get(get_output_name(names[0]))
        if axis is None or axis not in map(get_output_name, self.names):
            return None
        indices = [split_column_name(name)[1] for name in names]
        return self.get_columns([axis if index is None else f"{axis}[{index}]" for index in indices])


def get_output_name(column_name: str) -> str:
    """Return "u" for `u[12]`, and for `output:u`, which is the column of an output named like an input."""
    return split_column_name(column_name.removeprefix("output:"))[0]


@dataclass(frozen=True)
class MeasuredOutput:
    """The N measured values of one output."""

    name: str
    is_vector: bool
    rows: IntArray  # (N,), of the table
    values: FloatArray  # (N,)
    positions: FloatArray  # (N,): the time in a waveform, and the index in any other output
    entries: FloatArray  # (N,): the index in the output, which is fractional between a waveform's times
    noise: FloatArray | None  # (N,) standard deviations; None if one for all values is inferred
    discrepancy: FloatArray | None  # likewise; zeros if the solver is taken to be exact

    def select_values(self, indices: IntArray) -> MeasuredOutput:
        arrays = {name: value[indices] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **arrays)  # type: ignore[arg-type]

    def list_entry_names(self) -> list[list[str]]:
        """Return the names of the N entries at or before the values, and of those at or after them."""
        sides = np.array([np.floor(self.entries), np.ceil(self.entries)], int).tolist()
        return [
            [f"{self.name}[{index}]" if self.is_vector else self.name for index in side] for side in sides
        ]


def locate_measurements(
    measurements: Measurements, config: Config, layout: OutputLayout
) -> list[MeasuredOutput]:
    """Match the table's columns to `layout` and the derived quantities. Raise UsageError on a mismatch."""
    assert config.calibrate
    layout, outputs = append_quantities(layout, bind_problem(config, layout.shapes).scope.definitions), []
    for name, columns in measurements.group_output_columns(config).items():
        table = measurements.get_columns(columns)
        rows, indices = np.nonzero(~np.isnan(table))
        names, values = [column.removeprefix("output:") for column in columns], table[rows, indices]
        try:
            if (times := measurements.get_times(config, columns)) is None:
                positions = entries = _locate_entries(names, layout)[indices]
            else:
                entries = _locate_times(name, positions := times[rows, indices], layout)
        except UsageError as error:
            message = f"{config.calibrate.measurements} does not fit the solver's outputs: {error}"
            raise config.make_error(message, "calibrate", "measurements") from None
        noise, discrepancy = (
            _resolve_stds([get_std(stds, column) for column in names], indices, values)
            for stds in (config.calibrate.noise, config.calibrate.discrepancy)
        )
        if len(values):
            outputs.append(
                MeasuredOutput(
                    name, bool(layout.shapes[name]), rows, values, positions, entries, noise, discrepancy
                )
            )
    return outputs


def _locate_entries(names: list[str], layout: OutputLayout) -> FloatArray:
    """Return the index of each of one output's columns `names`."""
    name, indices = get_output_name(names[0]), [split_column_name(column)[1] or 0 for column in names]
    locate_columns(names[np.argmax(indices)], layout.shapes)
    size = layout.sizes[name]
    if name in layout.axes and len(names) != size:
        raise UsageError(
            f"it has {len(names)} values of the waveform '{name}' per row, and the solver has {size}. "
            "Add the measured times as columns."
        )
    if name in names and size > 1:
        raise UsageError(f"'{name}' has {size} entries. Name the columns {name}[0] to {name}[{size - 1}].")
    return np.array(indices, float)


def _locate_times(name: str, times: FloatArray, layout: OutputLayout) -> FloatArray:
    """Return the fractional indices of (N,) `times` in the grid of the waveform `name`."""
    locate_columns(name, layout.shapes)
    grid = layout.axes[name]
    for time in times[np.abs(times - np.clip(times, grid[0], grid[-1])) > TIME_TOLERANCE * np.ptp(grid)][:1]:
        raise UsageError(
            f"'{name}' was measured at {time:g}, and the runs cover {grid[0]:g} to {grid[-1]:g}. "
            "Remove that value, or extend the simulation."
        )
    return np.interp(times, grid, np.arange(len(grid)))


def _resolve_stds(
    settings: list[float | str | None], indices: IntArray, values: FloatArray
) -> FloatArray | None:
    """Return the (N,) stds of `values`, whose columns `indices` have these `settings`; None for INFER."""
    if INFER in settings:
        return None
    numbers = np.array([float(str(setting or 0).removesuffix("%")) for setting in settings])[indices]
    is_relative = np.array([isinstance(setting, str) for setting in settings])[indices]
    return np.where(is_relative, numbers / 100 * np.abs(values), numbers)
