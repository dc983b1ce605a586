"""Reading of input points and of earlier runs, from files and from arrays."""

import logging
import re
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from alwpr_cli.config import Config
from alwpr_cli.config.distributions import get_value_names
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.core.derivatives import (
    InvalidDerivativeError,
    derivative_name,
    parse_derivative,
    validate_derivative,
)
from alwpr_cli.core.runs import Result
from alwpr_cli.errors import UsageError, suggest_name
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.io.column_names import ColumnIndex, format_output_name
from alwpr_cli.io.column_sources import ArraySource, ColumnSource, open_column_source
from alwpr_cli.io.text import FAILURE_KEYWORD, TableError
from alwpr_cli.workflows.waveform_tables import extract_values, group_rows

logger = logging.getLogger(__name__)

_PENDING_STATUSES = {"pending", "queued", "running"}
_FAILED_STATUS_PATTERN = re.compile(
    rf"{FAILURE_KEYWORD}|crash|time[d _-]*out|killed|cancel|invalid|(not|non|un)[ _-]?converged", re.I
)


def convert_points(points: Any, inputs: InputDistribution) -> FloatArray:
    """Return input rows of shape (n, columns), from such an array or from arrays by input name."""
    if names := _get_field_names(points):
        arrays = {name: points[name] for name in _get_input_names(inputs) if name in names}
        for name, distribution in inputs.distributions.items():
            if distribution.value_count and name in arrays:
                arrays[name] = _add_row_axis(arrays[name])
        arrays = _split_string_vectors(arrays, inputs)
    else:
        arrays = {"inputs": _add_row_axis(points)}
    return _read_input_rows(ArraySource(Path("points"), arrays, inputs.columns, inputs.categories), inputs)


def _split_string_vectors(arrays: dict[str, Any], inputs: InputDistribution) -> dict[str, Any]:
    """Return `arrays` with each (n, count) vector of strings replaced by its columns."""
    for name, span in inputs.slices.items():
        if inputs.distributions[name].categories and inputs.distributions[name].count and name in arrays:
            arrays |= zip(inputs.columns[span], np.atleast_2d(arrays.pop(name)).T, strict=False)
    return arrays


def _get_field_names(table: Any) -> list[Any]:
    """Return the keys of a mapping or data frame, or the field names of a structured array."""
    return list(
        table.keys()
        if hasattr(table, "keys")
        else getattr(getattr(table, "dtype", None), "names", None) or ()
    )


def _add_row_axis(values: Any) -> Any:
    """Turn one point into a sequence of one point."""
    try:
        return np.atleast_2d(values)
    except ValueError:  # ragged rows, which ArraySource reports
        return values


def _get_input_names(inputs: InputDistribution) -> list[str]:
    value_names = (get_value_names(name, entry) for name, entry in inputs.distributions.items())
    return list(dict.fromkeys(chain(inputs.slices, inputs.columns, *value_names)))


def read_points(path: Path, inputs: InputDistribution, for_surrogate: bool = True) -> FloatArray:
    """Read input rows of shape (n, columns). The column of a constant may be absent.

    With `for_surrogate`, a row must lie in the surrogate's domain; a solver takes any value.
    """
    source = open_column_source(path, inputs.columns, inputs.categories, _get_input_names(inputs))
    return _read_input_rows(source, inputs, for_surrogate)


def _read_input_rows(
    source: ColumnSource, inputs: InputDistribution, for_surrogate: bool = True
) -> FloatArray:
    values: dict[str, FloatArray] = {}
    for name, column_slice in inputs.slices.items():
        columns = inputs.columns[column_slice]
        if name in inputs.fields:
            if not source.find_name(columns[0]):
                values |= dict(zip(columns, _read_field_coefficients(source, name, inputs).T, strict=True))
        elif columns != [name] and source.find_name(name):
            vector = source.read_values(name)
            if vector[0].size == len(columns):
                values |= dict(zip(columns, vector.reshape(len(vector), -1).T, strict=True))
    for name in inputs.columns:
        if name not in values and (name in inputs.names or source.find_name(name)):
            labels = inputs.categories.get(name)
            values[name] = (
                _read_category_indices(source, name, labels) if labels else source.read_values(name)
            )
            if values[name][0].size > 1:
                raise TableError(source.path, None, f"'{name}' is a vector", "Give one number per row.")
    rows = np.tile(inputs.constants, (max(map(len, values.values()), default=1), 1))
    for column, name in enumerate(inputs.columns):
        if name not in values:
            continue
        if name not in inputs.names and for_surrogate:
            constant = inputs.constants[column]
            for row in np.flatnonzero(~np.isclose(values[name].ravel(), constant, rtol=1e-9, atol=0))[:1]:
                actual, expected = (
                    inputs.categories[name][int(value)] if name in inputs.categories else f"{value:g}"
                    for value in (values[name].flat[row], constant)
                )
                cause = f"{name} is {actual}, but the config holds it at {expected}"
                raise UsageError(
                    f"{source.format_location(row)}: {cause}. Give it a distribution, or remove the row."
                )
        rows[:, column] = values[name].ravel()
    for name, span in inputs.slices.items():
        for row, index in (
            np.argwhere(rows[:, span] % 1)[:1] if inputs.distributions[name].distribution == "integer" else ()
        ):
            cause = f"{inputs.columns[span][index]} must be a whole number, but is {rows[row, span][index]}"
            raise UsageError(f"{source.format_location(row)}: {cause}. Correct or remove the row.")
    if for_surrogate:
        for row, axis in np.argwhere((rows[:, inputs.uncertain_columns] <= 0) & inputs.scaler.logarithmic)[
            :1
        ]:
            cause = (
                f"{inputs.names[axis]} must be positive, but is {rows[row, inputs.uncertain_columns[axis]]:g}"
            )
            raise UsageError(f"{source.format_location(row)}: {cause}. Correct or remove the row.")
    return rows


def _read_field_coefficients(source: ColumnSource, name: str, inputs: InputDistribution) -> FloatArray:
    """Read the values of the field `name` at its points, and return their (n, terms) coefficients."""
    field, value_names = inputs.fields[name], get_value_names(name, inputs.distributions[name])
    values = np.column_stack([*map(source.read_values, [name] if source.find_name(name) else value_names)])
    if values.shape[1] != len(value_names):
        cause = f"'{name}' has {values.shape[1]} values per row, but the field has {len(value_names)} points"
        raise TableError(source.path, None, cause, "Give one value per point.")
    for row, index in np.argwhere(~field.is_in_support(values))[:1]:
        cause = f"{value_names[index]} is {values[row, index]:g}, which its distribution does not allow"
        raise UsageError(f"{source.format_location(row)}: {cause}. Correct or remove the row.")
    return field.project_values(values)


def _read_category_indices(source: ColumnSource, name: str, categories: list[str]) -> FloatArray:
    indices, labels = {label: index for index, label in enumerate(categories)}, source.read_labels(name)
    for row, label in enumerate(labels):
        if label not in indices:
            cause = f"{name} is '{label:.60}', which is none of its values"
            raise UsageError(f"{source.format_location(row)}: {cause}. {suggest_name(label, categories)}")
    return np.array([indices[label] for label in labels], float)


def read_runs(config: Config, inputs: InputDistribution) -> list[tuple[FloatArray, Result]]:
    """Read the runs of every table in `config.data`."""
    paths = [config.resolve_path(name, "data", index) for index, name in enumerate(config.data)]
    return [run for path in paths for run in read_results(path, config, inputs)]


def read_results(
    source: Path | Mapping[str, ArrayLike], config: Config, inputs: InputDistribution
) -> list[tuple[FloatArray, Result]]:
    """Read the input row, of shape (columns,), and the result of each run in a table.

    `source` is a text, HDF5 or JSON file, or a dict or data frame with one array per name.
    A row with an empty or NaN output, or whose `status` reports a failure, is a failed run.
    A row whose `status` is `pending` is omitted.
    """
    input_names = _get_input_names(inputs)
    column_names = {
        name: format_output_name(name, input_names)
        for name in config.outputs or ()
        if not parse_derivative(name)
    }
    if isinstance(source, Path):
        table = open_column_source(
            source, inputs.columns, inputs.categories, input_names, list(column_names.values())
        )
    else:
        arrays = {str(name): source[name] for name in _get_field_names(source)}
        table = ArraySource(
            Path("results"), _split_string_vectors(arrays, inputs), inputs.columns, inputs.categories
        )
    rows = _read_input_rows(table, inputs)
    used_names = {table.find_name(name) for name in (*input_names, *column_names.values())}
    status_name, failure_name = (_find_annotation(table, name, used_names) for name in ("status", "failure"))
    statuses = table.read_labels(status_name) if status_name else [""] * len(rows)
    failed_statuses = set(filter(_FAILED_STATUS_PATTERN.match, set(statuses)))
    row_indices = [index for index, status in enumerate(statuses) if status.lower() not in _PENDING_STATUSES]

    # The export of a study in which no run succeeded has no output columns.
    has_outputs = any(statuses[index] not in failed_statuses for index in row_indices)
    outputs = {
        name: table.read_values(column_name, allow_missing=True)
        for name, column_name in column_names.items()
        if has_outputs or table.find_name(column_name)
    }
    if has_outputs and not config.outputs:
        outputs = _infer_outputs(table, used_names | {status_name, failure_name})
        outputs = {name: array for name, array in outputs.items() if name not in (config.derived or ())}
    _reject_total_row(table, np.column_stack([rows[:, inputs.uncertain_columns], *outputs.values()]))
    derivatives = _read_derivatives(table, outputs, config)

    runs = []
    axis_names, table_values = config.axis_names, outputs | derivatives
    for indices in group_rows(row_indices, rows, outputs, axis_names):
        index = next((index for index in indices if statuses[index] in failed_statuses), indices[0])
        cells = extract_values(table_values, indices, axis_names)
        values = {name: cells[name] for name in outputs if not np.isnan(cells[name]).any()}
        failure = ""
        if len(values) < len(outputs) and (config.outputs or not values):
            failure = f"no value for '{next(name for name in outputs if name not in values)}' in the data"
        elif statuses[index] in failed_statuses:
            failure = f"the status is {statuses[index][:40]!r} in the data"
        values |= {name: cells[name] for name in derivatives if not np.isnan(cells[name]).all()}
        result = Result(failure=failure, details=table.format_location(index)) if failure else Result(values)
        runs.append((rows[index], result))
    return runs


def _reject_total_row(table: ColumnSource, values: FloatArray) -> None:
    """Refuse a last row of `values` (rows, columns) that is the sum of the others, whatever its label."""
    # With fewer rows, as in 1, 2, 3, a sum is a likely coincidence. A spreadsheet rounds its totals.
    if len(values) > 3 and values[-1].all() and np.allclose(values[-1], np.nansum(values[:-1], 0), 1e-3, 0):
        location = table.format_location(len(values) - 1)
        raise UsageError(
            f"{location}: this row is the sum of the rows above. Remove it, or move it up if it is a run."
        )


def _find_annotation(table: ColumnSource, name: str, used_names: set[str | None]) -> str | None:
    """Return the `status` or `failure` column. `export` adds `run_` if an input or output has that name."""
    matches = (table.find_name(f"run_{name}"), table.find_name(name))
    return next((match for match in matches if match and match not in used_names), None)


def _infer_outputs(table: ColumnSource, used_names: set[str | None]) -> dict[str, FloatArray]:
    """Read every other numeric column, since a Python solver names its outputs only when it runs."""
    outputs, errors = {}, []
    for name in table.names:
        if name not in used_names and not parse_derivative(name):
            try:
                outputs[name.removeprefix("output:")] = table.read_values(name, allow_missing=True)
            except UsageError as error:
                errors.append(error)
    if not outputs:
        raise (
            errors[0]
            if errors
            else TableError(table.path, None, "only inputs", "Add a column for each output.")
        )
    for skipped in errors:
        logger.warning("A column is not read as an output. %s", skipped)
    return outputs


def _read_derivatives(
    table: ColumnSource, outputs: dict[str, FloatArray], config: Config
) -> dict[str, FloatArray]:
    output_shapes = {name: array.shape[1:] for name, array in outputs.items()}
    input_shapes = config.input_shapes
    derivatives = {}
    for name in table.names:
        if (pair := parse_derivative(name)) and (output_name := _match_name(pair[0], outputs)) in outputs:
            input_name, array = (
                _match_name(pair[1], input_shapes),
                table.read_values(name, allow_missing=True),
            )
            try:
                validate_derivative(output_name, input_name, array.shape[1:], output_shapes, input_shapes)
            except InvalidDerivativeError as error:
                raise UsageError(f"{table.path}: {error}") from None
            derivatives[derivative_name(output_name, input_name)] = array
    return derivatives


def _match_name(name: str, valid_names: Iterable[str]) -> str:
    """Return the one valid name that `name` matches, in any letter case, or else `name`."""
    matches = ColumnIndex(names := list(valid_names)).find_columns(name)
    return names[matches[0]] if len(matches) == 1 else name
