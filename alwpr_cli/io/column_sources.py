"""One interface to the named columns of text tables, HDF5 files, JSON files and arrays."""

import re
import shlex
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from alwpr_cli.core.arrays import FloatArray, stack_padded
from alwpr_cli.errors import UsageError, suggest_name
from alwpr_cli.io.category_cells import CategoryCodes
from alwpr_cli.io.column_names import ColumnIndex, format_output_name
from alwpr_cli.io.table import read_table
from alwpr_cli.io.text import TableError
from alwpr_cli.io.writers import get_file_format

# The strings of each categorical input column, by its name.
type Categories = Mapping[str, Sequence[str]]


class ColumnSource(ABC):
    """Named scalars or vectors, one per row. `names` lists a vector once."""

    path: Path
    names: list[str]

    @abstractmethod
    def find_name(self, name: str) -> str | None:
        """Return the entry of `names` that matches `name`, or None."""

    @abstractmethod
    def read_values(self, name: str, allow_missing: bool = False) -> FloatArray:
        """Return finite values of shape (rows,) or (rows, size). With `allow_missing`, they may be NaN."""

    @abstractmethod
    def read_labels(self, name: str) -> list[str]:
        """Return the text in each row of a column."""

    @abstractmethod
    def format_location(self, row: int) -> str:
        """Return the file and position of the row with index `row`, for a message."""


class TextSource(ColumnSource):
    """A text table, in which a vector is the columns `u[0]`, `u[1]`, ... or `u[1]`, `u[2]`, ..."""

    def __init__(self, path: Path, requested_names: Sequence[str], categories: Categories) -> None:
        self._codes = CategoryCodes(categories)
        self.path, self._table = path, read_table(path, requested_names, self._codes)
        # The entry index (None for a scalar) and the column index of each column of a name.
        self._entries: dict[str, list[tuple[int | None, int]]] = defaultdict(list)
        requested = set(requested_names)
        for column, name in enumerate(self._table.names):
            match = name not in requested and re.fullmatch(r"(.+?)\s*\[(\d+)\](\s*[\[(].*[\])])?", name)
            if name:
                self._entries[match[1] if match else name].append((int(match[2]) if match else None, column))
        self.names = list(self._entries)
        self._name_index = ColumnIndex(self.names, requested_names)

    def find_name(self, name: str) -> str | None:
        matches = [self.names[index] for index in self._name_index.find_columns(name)]
        if len(matches) > 1:
            cause = f"columns '{matches[0]}' and '{matches[1]}' both match '{name}'"
            raise TableError(self.path, None, cause, "Rename one.")
        return matches[0] if matches else None

    def read_values(self, name: str, allow_missing: bool = False) -> FloatArray:
        if (match := self.find_name(name)) is None:
            raise self._table.make_missing_column_error(name)
        if any(entry is None for entry, _ in self._entries[match]):
            return self._table.read_column(match, allow_missing)
        entries = sorted((entry or 0, column) for entry, column in self._entries[match])
        for expected, (entry, _) in enumerate(entries, min(entries[0][0], 1)):
            if entry != expected:
                cause = (
                    f"no column '{match}[{expected}]'"
                    if entry > expected
                    else f"two columns '{match}[{entry}]'"
                )
                raise TableError(self.path, None, cause, "Number the entries of a vector consecutively.")
        return np.column_stack(
            [self._table.read_column(self._table.names[i], allow_missing) for _, i in entries]
        )

    def read_labels(self, name: str) -> list[str]:
        if (match := self.find_name(name)) is None:
            raise self._table.make_missing_column_error(name)
        return list(map(self._codes.decode_cell, self._table.read_cells(self._entries[match][0][1])))

    def format_location(self, row: int) -> str:
        return f"{self.path}:{self._table.get_line_number(row)}"


class ArraySource(ColumnSource):
    """One array per name.

    An entry `inputs` of `arrays` holds all of `input_columns` in that order, with indices of `categories`.
    """

    def __init__(
        self,
        path: Path,
        arrays: Mapping[str, Any],
        input_columns: list[str],
        categories: Categories,
        outputs: Mapping[str, Any] | None = None,
    ) -> None:
        self.path, self._arrays = path, dict(arrays)
        self._row_count: int | None = None
        if "inputs" in arrays and ("inputs" not in input_columns or np.ndim(arrays["inputs"]) == 2):
            rows = self._convert_array("inputs")
            if rows.ndim != 2 or rows.shape[1] != len(input_columns):
                cause = f"the inputs have the shape {rows.shape}"
                raise TableError(path, None, cause, f"Give the shape (n, {len(input_columns)}).")
            del self._arrays["inputs"]
            self._arrays |= dict(zip(input_columns, rows.T, strict=True))
            for name in categories.keys() & input_columns:
                labels = dict(enumerate(categories[name]))
                self._arrays[name] = [labels.get(index, f"{index:g}") for index in self._arrays[name]]
        self._arrays |= outputs or {}
        self.names = list(self._arrays)

    def find_name(self, name: str) -> str | None:
        return name if name in self._arrays else None

    def read_values(self, name: str, allow_missing: bool = False) -> FloatArray:
        self._require_name(name)
        array = self._convert_array(name, allow_ragged=allow_missing)
        if not array.size:
            raise TableError(self.path, None, f"'{name}' is empty", "Give it a row for each point.")
        self._validate_row_count(name, len(array))
        array = array.reshape(len(array), -1)
        for row, entry in np.argwhere(np.isinf(array) if allow_missing else ~np.isfinite(array))[:1]:
            cause = f"'{name}' is {array[row, entry]}, which is not finite"
            raise UsageError(f"{self.format_location(row)}: {cause}. Correct or remove the row.")
        return array[:, 0] if array.shape[1] == 1 else array

    def read_labels(self, name: str) -> list[str]:
        self._require_name(name)
        labels = np.atleast_1d(self._arrays[name]).astype(str)
        self._validate_row_count(name, len(labels))
        return list(map(str, labels))

    def format_location(self, row: int) -> str:
        return f"{self.path}, row {row + 1}"

    def _require_name(self, name: str) -> None:
        if name not in self._arrays:
            raise TableError(self.path, None, f"there is no '{name}'", suggest_name(name, self.names))

    def _convert_array(self, name: str, allow_ragged: bool = False) -> FloatArray:
        values = self._arrays[name]
        try:
            if allow_ragged and (isinstance(values, list | tuple) or np.asarray(values).dtype == object):
                values = stack_padded([*map(np.ravel, values)])
            array = np.atleast_1d(values)
            if array.dtype.kind in "cmMV":
                raise TypeError(f"its type is {array.dtype}")
            return np.ma.filled(array.astype(float), np.nan)
        except (TypeError, ValueError) as error:
            raise TableError(self.path, None, f"'{name}' is not an array of real numbers ({error})") from None

    def _validate_row_count(self, name: str, row_count: int) -> None:
        self._row_count = self._row_count or row_count
        if row_count != self._row_count:
            cause = f"'{name}' has {row_count} rows, and the others have {self._row_count}"
            raise TableError(self.path, None, cause, "Give each a row for each point.")


def open_column_source(
    path: Path,
    input_columns: list[str],
    categories: Categories,
    input_names: Sequence[str],
    other_names: Sequence[str] = (),
) -> ColumnSource:
    """Open a text, HDF5 or JSON table, by the suffix of `path`.

    Args:
        path: The file.
        input_columns: The columns of an `inputs` dataset that does not name them.
        categories: The strings that a categorical column can have.
        input_names: The names of all input columns and vector inputs.
        other_names: The other names that will be looked up.
    """
    match get_file_format(path):
        case "hdf5":
            from alwpr_cli.io import hdf5

            with hdf5.open_hdf5(path, "an HDF5 table") as file:
                if "format" in file.attrs and "runs" in file:
                    command = f"uqrun export {shlex.quote(str(path))} -o runs.h5"
                    raise UsageError(f"{path} is a study. Make a table of it with: {command}")
                arrays, input_columns = hdf5.read_tree(file), list(file.attrs.get("columns", input_columns))
                categories = {**categories, **orjson.loads(file.attrs.get("categories", "{}"))}
            groups = {name: arrays.pop(name) for name in list(arrays) if isinstance(arrays[name], dict)}
            outputs = {
                name.removeprefix("output:"): group["value"]
                for name, group in groups.items()
                if "value" in group
            }
            if "inputs" not in arrays:
                arrays, outputs = arrays | outputs, {}
        case "json":
            try:
                arrays = {**orjson.loads(path.read_bytes())}
                outputs = {**arrays.pop("outputs", {})}
                if isinstance(arrays.get("inputs"), dict):
                    arrays = arrays.pop("inputs") | (
                        {"run_status": arrays["status"]} if "status" in arrays else {}
                    )
            except (OSError, TypeError, ValueError) as error:
                raise TableError(path, None, f"not a JSON table ({error})", "Check the path.") from None
        case _:
            return TextSource(path, [*input_names, *other_names], categories)
    outputs = {format_output_name(name, input_names): values for name, values in outputs.items()}
    return ArraySource(path, arrays, input_columns, categories, outputs)
