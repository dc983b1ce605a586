"""Reading and validation of the table `calibrate.measurements`."""

from collections.abc import Iterable

import numpy as np

from alwpr_cli.analysis.calibration.roles import assign_roles
from alwpr_cli.config import Config
from alwpr_cli.config.calibration import get_std, split_column_name
from alwpr_cli.core.arrays import BoolArray, FloatArray
from alwpr_cli.errors import suggest_name
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.io.column_names import ColumnIndex, format_output_name, remove_unit
from alwpr_cli.io.table import Table, read_table
from alwpr_cli.io.text import TableError
from alwpr_cli.outputs.measurements import Measurements, get_output_name

# The correlations between this many values take hundreds of megabytes to estimate.
MAX_VALUE_COUNT = 100_000
# Each sample of the posterior may take one prediction per experiment, which for this many adds up to minutes.
MAX_EXPERIMENT_COUNT = 1000


def read_measurements(config: Config, inputs: InputDistribution) -> Measurements | None:
    """Read the config's measurements, if it has any. Check all that does not depend on a run's outputs."""
    if config.calibrate is None:
        return None
    path = config.resolve_path(config.calibrate.measurements, "calibrate", "measurements")
    output_names = _list_output_names(config)
    table = read_table(path, [*config.columns, *output_names])
    if not table.names:
        raise TableError(path, 1, "there is no header", "Name each column after an input or an output.")
    for line_number in sorted({*table.short_line_numbers} - {*table.skipped_line_numbers})[:1]:
        cause = "the row has fewer cells than the header, so it is unclear which values are missing"
        raise TableError(path, line_number, cause, "Keep an empty cell for each value that was not measured.")
    names = list(columns := _resolve_names(table, config, output_names))
    values = np.column_stack(
        [_read_column(table, columns[name], inputs.categories.get(name)) for name in names]
    )
    measurements = Measurements(names, values)
    _validate_conditions(table, measurements, inputs)
    is_measured = _validate_outputs(table, measurements, config)
    measurements = Measurements(names, values[is_measured.any(axis=1)])
    experiment_count = len(assign_roles(inputs, measurements).conditions)
    for count, limit, noun in (
        (is_measured.sum(), MAX_VALUE_COUNT, "measured values"),
        (experiment_count, MAX_EXPERIMENT_COUNT, "distinct experiments"),
    ):
        if count > limit:
            raise TableError(path, None, f"{count:,} {noun} are past the limit of {limit:,}", "Use fewer.")
    return measurements


def _read_column(table: Table, index: int, categories: list[str] | None) -> FloatArray:
    """Return a column's numbers, or the indices of its strings in `categories`. An empty cell gives NaN."""
    if not categories:
        return table.read_column(table.names[index], allow_missing=True)
    cells, indices = table.read_cells(index), {"": np.nan} | {label: i for i, label in enumerate(categories)}
    for row, cell in enumerate(cells):
        if cell not in indices:
            cause = f"{table.names[index]} is '{cell:.60}', which is none of its values"
            raise TableError(table.path, table.get_line_number(row), cause, suggest_name(cell, categories))
    return np.array([indices[cell] for cell in cells], float)


def _list_output_names(config: Config) -> list[str]:
    """Return the column names of the outputs that the config declares, or else gives a noise for."""
    assert config.calibrate
    noise = config.calibrate.noise
    names = [*(config.outputs or map(get_output_name, noise if isinstance(noise, dict) else ()))]
    names = [*names, *(config.derived or ())] if names else []
    return [format_output_name(name, config.columns) for name in dict.fromkeys(names)]


def _resolve_names(table: Table, config: Config, output_names: list[str]) -> dict[str, int]:
    """Return the index of each column of `table`, by the input column or the output's entry that it names."""
    valid_names, columns = [*config.columns, *output_names], dict[str, int]()
    valid_index = ColumnIndex(valid_names)
    for column, header in enumerate(table.names):
        if not header and not (column and any(table.read_cells(column))):
            continue  # the index of a data frame, or a spreadsheet's empty column
        stem, entry = split_column_name(header if header in valid_names else remove_unit(header))
        matches = valid_index.find_columns(stem)
        if len(matches) != 1 and output_names:
            source = "'outputs'" if config.outputs else "'calibrate.noise'"
            cause = f"the column '{header}' is neither an input nor an output in {source}"
            raise TableError(
                table.path, None, cause, f"Rename or remove it. {suggest_name(stem, valid_names)}"
            )
        stem = valid_names[matches[0]] if len(matches) == 1 else stem
        name = stem if entry is None else f"{stem}[{entry}]"
        if columns.setdefault(name, column) != column:
            cause = f"columns {columns[name] + 1} and {column + 1} are both '{name}'"
            raise TableError(table.path, None, cause, "Put a repeated measurement in a row of its own.")
    return columns


def _reject_cells(table: Table, is_invalid: BoolArray, causes: Iterable[str], remedy: str) -> None:
    """Raise TableError at the first of the (rows, columns) `is_invalid` cells. Each column has a cause."""
    for row, column in np.argwhere(is_invalid)[:1]:
        raise TableError(table.path, table.get_line_number(row), list(causes)[column], remedy)


def _validate_conditions(table: Table, measurements: Measurements, inputs: InputDistribution) -> None:
    rows, (low, high) = measurements.get_columns(inputs.columns), np.array([inputs.constants] * 2)
    low[inputs.uncertain_columns], high[inputs.uncertain_columns] = np.transpose(
        [(m.low, m.high) for m in inputs.marginals]
    )
    is_outside = ~np.isclose(rows, np.clip(rows, low, high), rtol=1e-9, atol=0)
    for axis, column in enumerate(inputs.uncertain_columns):
        is_outside[:, column] |= inputs.scaler.logarithmic[axis] & (rows[:, column] <= 0)
        if inputs.levels[axis] is not None:
            is_outside[:, column] |= rows[:, column] != inputs.marginals[axis].round_values(
                np.nan_to_num(rows[:, column])
            )
    for row, column in np.argwhere(is_outside & ~np.isnan(rows))[:1]:
        name = inputs.columns[column]
        cause = f"{name} is {rows[row, column]:g}, which is not a possible value of that input"
        remedy = f"Correct it, or give {name} a distribution that covers every experiment."
        raise TableError(table.path, table.get_line_number(row), cause, remedy)


def _validate_outputs(table: Table, measurements: Measurements, config: Config) -> BoolArray:
    """Check the measured outputs against their times and the config. Return which cells are filled."""
    assert config.calibrate
    groups = measurements.group_output_columns(config)
    columns = [column for names in groups.values() for column in names]
    values = measurements.get_columns(columns)
    if np.isnan(values).all():
        remedy = "Add a row per experiment, and a column per measured output."
        raise TableError(table.path, None, "no row has a measured value of an output", remedy)
    for name, names in groups.items():
        if name in names and len(names) > 1:
            raise TableError(
                table.path, None, f"'{name}' is a column with and without an index", "Use one form."
            )
        size = section.size if (section := config.output_sections.get(name)) and not section.over else None
        if size and (last := max(split_column_name(column)[1] or 0 for column in names)) >= size:
            cause = f"there is a column {name}[{last}], and '{name}' has the size {size}"
            raise TableError(table.path, None, cause, "Number its entries from 0.")
        if (times := measurements.get_times(config, names)) is not None:
            remedy = f"Give it in a column '{config.axis_names[name]}' with the same index."
            is_timeless = np.isnan(times) & ~np.isnan(measurements.get_columns(names))
            _reject_cells(table, is_timeless, (f"'{column}' has no time" for column in names), remedy)
    names = [column.removeprefix("output:") for column in columns]
    noises = [get_std(config.calibrate.noise, name) for name in names]
    if None in noises:
        message = f"'{names[noises.index(None)]}' was measured, and has no noise. Add its std, or 'infer'."
        raise config.make_error(message, "calibrate", "noise")
    is_exact = (values == 0) & [str(noise).endswith("%") for noise in noises]
    causes = (f"'{name}' is 0, so a noise in percent would make it exact" for name in names)
    _reject_cells(table, is_exact, causes, "Give calibrate.noise in the output's units.")
    for key in ("noise", "discrepancy"):
        stds = getattr(config.calibrate, key)
        valid_names = {*names, *groups, *(config.outputs or ()), *(config.derived or ())}
        for name in stds if isinstance(stds, dict) and (config.outputs or key == "discrepancy") else ():
            if name not in valid_names:
                message = f"'{name}' is not a measured output. {suggest_name(name, groups)}"
                raise config.make_error(message, "calibrate", key, name)
    return ~np.isnan(values)
