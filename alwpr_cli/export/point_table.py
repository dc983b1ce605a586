"""Input points as a table."""

import csv
from contextlib import suppress
from pathlib import Path

import orjson

from alwpr_cli.config import Config
from alwpr_cli.config.distributions import get_value_names
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.errors import UsageError
from alwpr_cli.export.input_columns import (
    compute_field_values,
    format_input_cells,
    get_hdf5_attributes,
    split_input_columns,
)
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.io import hdf5
from alwpr_cli.io.writers import get_file_format, write_csv, write_hdf5, write_json


def require_no_results(path: Path | None, config: Config) -> None:
    """Raise UsageError if the file at `path` holds anything but the inputs of `config`, such as results."""
    if path is None or not path.exists():
        return
    with suppress(OSError, ValueError, TypeError, csv.Error, UsageError):
        if _has_only_inputs(path, config):
            return
    raise UsageError(
        f"{path} is not overwritten, since it holds more than the input columns. "
        "Pass its results to 'uqrun tell', and choose another name or delete it."
    )


def _has_only_inputs(path: Path, config: Config) -> bool:
    fields = {name: entry for name, entry in config.inputs.items() if entry.field}
    columns = set(config.columns).union(*(get_value_names(name, entry) for name, entry in fields.items()))
    match get_file_format(path):
        case "json":
            tree = orjson.loads(path.read_bytes())
            return list(tree) == ["inputs"] and set(tree["inputs"]) <= columns
        case "hdf5":
            with hdf5.open_hdf5(path, "an HDF5 table") as file:
                shape = getattr(file.get("inputs"), "shape", ())
                return set(file) == {"inputs", *fields} and shape[1:] == (len(config.columns),)
        case _:
            with path.open(encoding="utf-8-sig", newline="") as stream:
                header = next(rows := csv.reader(stream), [])
                return set(header) <= columns and all(len(row) <= len(header) for row in rows)


def write_points(path: Path | None, inputs: InputDistribution, rows: FloatArray) -> None:
    """Write (n, columns) `rows` in the format that the suffix of `path` names, or as CSV to stdout."""
    columns = split_input_columns(inputs, rows, with_fields=True)
    match get_file_format(path):
        case "json":
            write_json(path, {"inputs": columns})
        case "hdf5" if path:
            write_hdf5(
                path, {"inputs": rows, **compute_field_values(inputs, rows)}, **get_hdf5_attributes(inputs)
            )
        case _:
            write_csv(path, list(columns), ([line] for line in format_input_cells(columns)))
