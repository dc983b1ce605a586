"""Readers of a command's output files. Anything but unambiguous, finite numbers is an InvalidOutputError."""

# Paths are plain strings, since pathlib would be a measurable part of a fast run.
# ruff: noqa: PTH116, PTH122, PTH123

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import yaml

from alwpr_cli.config.solver import DEFAULT_ENCODING, OutputSection
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.errors import Interrupted, suggest_name
from alwpr_cli.execution.command.numeric_text import extract_all_numbers, extract_matched_numbers, parse_value
from alwpr_cli.execution.values import InvalidOutputError
from alwpr_cli.io.table import Table
from alwpr_cli.io.text import TableError, decode_text, format_decode_error

# A larger log or field would not fit in memory once it is split into tokens.
MAX_TEXT_BYTES = 1_000_000_000

_YAML_SUFFIXES = (".yaml", ".yml")
_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")
_NUMPY_SUFFIXES = (".npy", ".npz")
_KEY_SEGMENT_PATTERN = re.compile(r"[^./\[\]]+")


def read_text(path: str, encoding: str, errors: str = "strict") -> str:
    """Return the text of a solver's file, which must not be blank."""
    with open(path, "rb", buffering=0) as stream:
        if os.fstat(stream.fileno()).st_size > MAX_TEXT_BYTES:
            raise InvalidOutputError(f"the limit for text is {MAX_TEXT_BYTES // 10**9} GB; use HDF5 or npy")
        try:
            text = decode_text(stream.readall(), encoding, errors)
        except UnicodeDecodeError as error:
            raise InvalidOutputError(f"{format_decode_error(error)}; set solver.encoding") from None
    if not text or text.isspace():
        raise InvalidOutputError("the file is empty")
    return text


def read_output_file(
    path: str,
    output: OutputSection,
    encoding: str = DEFAULT_ENCODING,
    allow_nan: bool = False,
    column_names: Sequence[str] = (),
) -> FloatArray:
    """Return the numbers that `output` selects from a file.

    Args:
        path: The file.
        output: The reader and its settings.
        encoding: The encoding of a text file.
        allow_nan: Whether a value may be NaN, as a derivative may.
        column_names: The columns that other outputs read from the same file.
    """
    suffix = os.path.splitext(path)[1].lower()
    if output.column is not None:
        return _read_column(path, read_text(path, encoding), output.column, column_names, allow_nan)
    if output.regex is not None:
        # The streams are logs, to which any library may write in any encoding.
        errors = "replace" if output.file in ("stdout", "stderr") else "strict"
        try:
            numbers = extract_matched_numbers(
                read_text(path, encoding, errors), output.regex, output.match, allow_nan
            )
        except InvalidOutputError:
            read_text(path, encoding)  # An invalid byte is the likelier cause.
            raise
    elif output.key or suffix in (".json", *_YAML_SUFFIXES, *_HDF5_SUFFIXES, *_NUMPY_SUFFIXES):
        with _open_tree(path, suffix, encoding) as tree:
            return _convert_node(_resolve_key(tree, output.key or ""), allow_nan)
    else:
        numbers = extract_all_numbers(read_text(path, encoding), allow_nan)
    return np.array(numbers[0] if len(numbers) == 1 and output.match != "all" else numbers)


def _read_column(
    path: str, text: str, column: str | int, column_names: Sequence[str], allow_nan: bool
) -> FloatArray:
    try:
        table = Table(path, text, [*column_names, column] if isinstance(column, str) else column_names)
        if table.has_row_labels and table.summary_line_numbers:
            cause = "this labelled row may be a value or a summary; read the file by regex"
            raise TableError(path, table.summary_line_numbers[0], cause)
        return table.read_column(column, allow_nan)
    except TableError as error:
        # A remedy for one line is to edit it, which does not apply to a file that a solver writes.
        message = f"line {error.line}: {error.cause}" if error.line else f"{error.cause}. {error.remedy}"
        raise InvalidOutputError(message) from None


@contextmanager
def _open_tree(path: str, suffix: str, encoding: str) -> Iterator[Any]:
    """Yield the root of an HDF5, NumPy, YAML or JSON file. Reading a node can fail, too."""
    if not os.stat(path).st_size:
        raise InvalidOutputError("the file is empty")
    try:
        if suffix in _HDF5_SUFFIXES:
            import h5py

            with h5py.File(path, "r", locking=False) as file:
                yield file
        elif suffix in _NUMPY_SUFFIXES:
            with open(path, "rb") as stream:
                yield np.load(stream, allow_pickle=False)
        elif suffix in _YAML_SUFFIXES:
            # Scalars stay strings, since YAML 1.1 reads 1e-7 as a string and 010 as eight.
            yield yaml.load(read_text(path, encoding), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        else:
            yield json.loads(read_text(path, encoding))
    except InvalidOutputError, Interrupted, MemoryError:
        raise
    except Exception as error:  # Each library has its own exceptions for a damaged file.
        detail = " ".join(str(error).split())
        raise InvalidOutputError(f"the file is damaged or of another format ({detail:.120})") from None


def _resolve_key(node: Any, key: str) -> Any:
    """Return the node at `stress.max`, `stress/max` or `steps[-1].t`. A name may contain the separators."""
    while segment := _KEY_SEGMENT_PATTERN.search(key):
        if isinstance(node, Mapping):
            if key in node:
                return node[key]
            if segment[0] not in node:
                raise InvalidOutputError(f"no key '{segment[0]}'. {suggest_name(segment[0], map(str, node))}")
            node = node[segment[0]]
        else:
            try:
                node = (() if isinstance(node, str) else node)[int(segment[0])]
            except IndexError, TypeError, ValueError:
                raise InvalidOutputError(f"no entry '{segment[0]}'") from None
        key = key[segment.end() :].lstrip("./]")
    return node


def _convert_node(node: Any, allow_nan: bool) -> FloatArray:
    if isinstance(node, Mapping):
        if len(node) != 1:
            keys = ", ".join(map(str, node))
            raise InvalidOutputError(f"this holds several values; set 'key' to one of: {keys:.200}")
        return _convert_node(next(iter(node.values())), allow_nan)
    array = np.asarray(node)
    if array.dtype.kind in "iuf":
        return array.astype(float)
    tokens = ("nan" if item is None and allow_nan else str(item) for item in array.ravel().tolist())
    return np.array([parse_value(token, allow_nan) for token in tokens]).reshape(array.shape)
