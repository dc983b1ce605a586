"""Writers of results as CSV, JSON or HDF5."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
import orjson

from alwpr_cli.core.arrays import FloatArray, State, iterate_chunks
from alwpr_cli.io.files import write_atomically

type FileFormat = Literal["csv", "json", "hdf5"]

_FORMATS_BY_SUFFIX: dict[str, FileFormat] = {".json": "json", ".h5": "hdf5", ".hdf5": "hdf5"}


def get_file_format(path: Path | None) -> FileFormat:
    """Return the format that the suffix of `path` selects. Stdout (None) and other suffixes are CSV."""
    return _FORMATS_BY_SUFFIX.get(path.suffix.lower(), "csv") if path else "csv"


@contextmanager
def _open_text_output(path: Path | None) -> Iterator[IO[str]]:
    if path is None:
        yield sys.stdout
    else:
        with write_atomically(path, "w", encoding="utf-8", newline="") as file:
            yield file


def write_json(path: Path | None, data: Any) -> None:
    """Write `data` to a file, or to stdout if `path` is None. Arrays become lists, and NaN becomes null."""
    with _open_text_output(path) as file:
        print(_format_json(data), file=file)


def _format_json(data: Any) -> str:
    return orjson.dumps(data, default=np.ndarray.tolist, option=orjson.OPT_SERIALIZE_NUMPY).decode()


def write_hdf5(path: Path, tree: State, **attributes: Any) -> None:
    """Write nested dicts as groups and datasets, with `attributes` on the root group."""
    from alwpr_cli.io import hdf5

    with hdf5.create_hdf5(path) as file:
        hdf5.write_tree(file, tree)
        file.attrs.update(attributes)


def write_csv(path: Path | None, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Write to a file or to stdout. Rows consist of `format_text_cell` and `format_number_rows` strings."""
    with _open_text_output(path) as file:
        print(",".join(map(format_text_cell, header)), file=file)
        file.writelines(",".join(row) + "\n" for row in rows)


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if re.match(r"'*[-+=@\t\r]", text) else text


def format_text_cell(text: str) -> str:
    """Quote and escape `text`, so that a spreadsheet reads it as text."""
    text = escape_formula(text)
    return '"{}"'.format(text.replace('"', '""')) if set(text) & set(',;"\t\r\n') else text


def format_number_rows(numbers: FloatArray) -> Iterator[str]:
    """Yield the comma-separated cells of each row of a matrix, empty for NaN."""
    # The JSON encoder is ten times as fast as the csv module.
    for chunk in iterate_chunks(*numbers.shape):
        yield from _format_json(np.ascontiguousarray(numbers[chunk]))[2:-2].replace("null", "").split("],[")
