"""The reader of text tables, as spreadsheets, scripts and solvers write them."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.errors import suggest_name
from alwpr_cli.io.category_cells import CategoryCodes
from alwpr_cli.io.column_names import ColumnIndex
from alwpr_cli.io.numerals import MISSING_VALUES, infer_decimal_marks, parse_localized_number
from alwpr_cli.io.table_rows import RowParser
from alwpr_cli.io.text import TableError, decode_text, format_decode_error

logger = logging.getLogger(__name__)

# A million points of 100 inputs, at full precision, take about 2 GB.
MAX_TABLE_BYTES = 4_000_000_000


def read_table(path: Path, requested_names: Sequence[str] = (), codes: CategoryCodes | None = None) -> Table:
    """Read a user's UTF-8 table, and log the lines below its header that are not rows.

    Args:
        path: The file.
        requested_names: The column names that will be looked up; see `Table`.
        codes: Replaces the strings of categorical columns with numbers.
    """
    remedy = "Save the table as 'CSV UTF-8'."
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise TableError(
                path, None, f"the limit for a table is {MAX_TABLE_BYTES // 10**9} GB", "Split it."
            )
        text = decode_text(path.read_bytes())
    except OSError as error:
        raise TableError(path, None, str(error.strerror), "Check the path.") from None
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise TableError(path, line_number, format_decode_error(error), remedy) from None
    if "\0" in text[:4096]:
        raise TableError(path, None, "the file has NUL bytes, so its encoding is not UTF-8", remedy)
    table = Table(path, codes.encode_text(text) if codes else text, requested_names)
    if skipped := table.skipped_line_numbers:
        listed = ", ".join(map(str, skipped[:10])) + (", ..." if skipped[10:] else "")
        logger.warning("%s: skipped as units, a comment, a summary or a footer: line %s.", path, listed)
    return table


class Table:
    """A parsed text table. Every method raises `TableError` for what is invalid or ambiguous.

    Args:
        path: The file, for error messages.
        text: Its content, with LF line ends.
        requested_names: The column names that will be looked up. They identify the header among several
            lines of text, and no column is matched to two of them.

    Attributes:
        names: The column names; empty without a header.
        width: The number of columns.
        has_row_labels: Whether the first column is text.
        skipped_line_numbers: The lines of units, commented-out rows, summary rows and footer lines.
        summary_line_numbers: Those that are summary rows, such as "Total".
        short_line_numbers: The rows that end before the last named column. Their other cells are empty.
    """

    def __init__(self, path: Path | str, text: str, requested_names: Sequence[str] = ()) -> None:
        self.path, self._parser = path, RowParser(path, text, requested_names)
        self._layout = layout = self._parser.layout
        self.names, self.width, self.has_row_labels = layout.names, layout.width, layout.has_row_labels
        self._column_index = ColumnIndex(self.names, requested_names)
        self._records = self._parser.load_records()
        self.row_count = len(self._parser.rows if self._records is None else self._records)
        self.skipped_line_numbers = [self._parser.line_numbers[i] for i in self._parser.skipped_indices]
        self.summary_line_numbers = [self._parser.line_numbers[i] for i in self._parser.summary_indices]
        self.short_line_numbers = [self._parser.line_numbers[i] for i in self._parser.short_indices]

    def find_column(self, name: str) -> int | None:
        """Return the index of the column that matches `name`, or None."""
        columns = self._column_index.find_columns(name)
        if len(columns) > 1:
            cause = f"columns {columns[0] + 1} and {columns[1] + 1} are both called '{name}'"
            raise self._parser.make_error(self._layout.header_index, cause, "Rename one.")
        return columns[0] if columns else None

    def make_missing_column_error(self, name: str) -> TableError:
        """Return the error for a name that matches no column."""
        remedy = (
            f"No header line has a name for each of the {self.width} columns. "
            "If commas are the delimiter, write decimals with a point."
        )
        if self.names:
            # A column that differs only in letter case belongs to another requested name.
            remedy = suggest_name(
                name, (other for other in self.names if other.casefold() != name.casefold())
            )
        return self._parser.make_error(None, f"no column '{name}'", remedy)

    def get_line_number(self, row: int) -> int:
        """Return the line number, from 1, of the row with index `row`."""
        return self._parser.line_numbers[self._row_indices[row]]

    def read_cells(self, index: int) -> list[str]:
        """Return the text of each cell of the column with this index."""
        if self._records is not None and self._records.dtype[index].hasobject:
            return [cell.strip(' \t"') for cell in self._records[f"f{index}"]]
        return [cells[index] for cells in self._parser.rows.values()]

    def read_column(self, column: str | int, allow_missing: bool = False) -> FloatArray:
        """Return the finite numbers of a column, of shape (row_count,).

        Args:
            column: A name, or a number from 1.
            allow_missing: Whether an empty cell or a NaN gives NaN instead of an error.
        """
        index = column - 1 if isinstance(column, int) else self.find_column(column)
        if index is None:
            raise self.make_missing_column_error(str(column))
        if not 0 <= index < self.width:
            raise self._parser.make_error(None, f"no column {column}", f"The columns are 1 to {self.width}.")
        if self._has_decimal_points:
            with suppress(ValueError):
                values = self._convert_plain_numbers(index)
                if not (np.isinf(values) if allow_missing else ~np.isfinite(values)).any():
                    return values
        cells = [row[index] for row in self._parser.rows.values()]
        decimal_marks = self._infer_decimal_marks(cells)
        values = np.full(len(cells), np.nan)
        for row, cell in enumerate(cells):
            try:
                if not (allow_missing and cell.lower() in MISSING_VALUES):
                    values[row] = parse_localized_number(cell, decimal_marks)
            except ValueError as error:
                cause, remedy = f"column '{column}': {error}", "Write a plain number, such as 1234.5."
                raise self._parser.make_error(self._row_indices[row], cause, remedy) from None
        return values

    def _convert_plain_numbers(self, index: int) -> FloatArray:
        if self._records is not None and not self._records.dtype[index].hasobject:
            return self._records[f"f{index}"].copy()
        cells = self.read_cells(index)
        if "_" in "".join(cells):
            raise ValueError("float() would accept '1_0'")
        return np.array([float(cell or "nan") for cell in cells])

    @cached_property
    def _has_decimal_points(self) -> bool:
        """Whether the delimiter or the leading rows rule out that "1.234" has a thousands separator."""
        rows = self._layout.sample_rows.values()
        marks = infer_decimal_marks(cell for row in rows for cell in row)
        return marks == {"."} or (not marks and self._layout.delimiter in (",", None))

    @cached_property
    def _table_decimal_marks(self) -> set[str]:
        return infer_decimal_marks(cell for row in self._parser.rows.values() for cell in row)

    def _infer_decimal_marks(self, cells: list[str]) -> set[str]:
        """Return the decimal marks of a column, or else of the table, or else of its delimiter."""
        text, delimiter = "\n".join(cells), self._layout.delimiter
        if marks := infer_decimal_marks(cells) or self._table_decimal_marks:
            return marks
        # Semicolons are the delimiter where the comma is the decimal mark. A format with three decimals
        # would write "950.000" and not "950".
        has_integers = delimiter not in (",", None) and re.search(r"(?m)^-?\d{3}$", text)
        return set() if "," in text or delimiter == ";" or has_integers else {"."}

    @cached_property
    def _row_indices(self) -> list[int]:
        return list(self._parser.rows)
