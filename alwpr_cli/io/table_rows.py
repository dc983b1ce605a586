"""Separation of a table's rows from its other lines.

Each line below the header is a row, a comment, a line of units, a repeated page header or part of the
footer. Any other line is an error.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from alwpr_cli.io.table_layout import (
    BLANK_PATTERN,
    COMMENT_PATTERN,
    EXTREME_LABEL,
    NUMBER,
    SUMMARY_PATTERN,
    TOTAL_LABEL,
    WORD,
    classify_cells,
    infer_layout,
    is_unit_row,
    split_cells,
    split_names,
)
from alwpr_cli.io.text import COMMENT_MARKER, TableError, find_failure_keyword

_QUOTED_CELL_PATTERN = re.compile(r'"(?<![^,;\t\n]")[^"]*(?:""[^"]*)*"(?![^,;\t\n])')
_PLAIN_NUMBER_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|nan", re.ASCII)
_TOTAL_PATTERN = re.compile(rf"{TOTAL_LABEL}:?$", re.IGNORECASE)
_COMMENT_OR_TOTAL_PATTERN = re.compile(rf"{COMMENT_MARKER}|(?i:{_TOTAL_PATTERN.pattern})")
# A scale factor such as "1.0e+03 *", or a packing other than one point per row.
_UNSUPPORTED_DECLARATION_PATTERN = re.compile(r"^\s*[\d.]+e[-+]\d+ \*\s*$|=\s*(BLOCK|FE[A-Z]{4,})\b")
_FUSED_NUMBERS_PATTERN = re.compile(r"[-+\dEeDd]*(\.[-+\dEeDd]{3,}){2,}")
_COMMENT_REMEDY = "Correct the line, or start it with '# '."


class RowParser:
    """Finds the rows in the text of a table, or raises `TableError`. The arguments are those of `Table`.

    Attributes:
        layout: The delimiter and the header.
        skipped_indices: The lines of units, commented-out rows, summary rows and footer lines.
        summary_indices: Those that are summary rows, such as "Total". Both lists are filled by `rows`.
    """

    def __init__(self, path: Path | str, text: str, requested_names: Sequence[str]) -> None:
        self._path, self._lines = path, text.split("\n")
        if '"' in text and any(line.count('"') % 2 for line in self._lines):
            # A line break in a quoted cell becomes a carriage return, at which no line is split.
            self._lines = _QUOTED_CELL_PATTERN.sub(lambda cell: cell[0].replace("\n", "\r"), text).split("\n")
        if (layout := infer_layout(self._lines, requested_names)) is None:
            raise self._make_empty_table_error()
        self.layout, self._first_row_index = layout, next(iter(layout.sample_rows))
        self.skipped_indices: list[int] = []
        self.summary_indices: list[int] = []
        self.short_indices: list[int] = []  # the rows that `rows` has padded with empty cells
        self._validate_leading_lines()

    @cached_property
    def line_numbers(self) -> list[int]:
        """The line number in the file, from 1, of each line index."""
        return list(accumulate((1 + line.count("\r") for line in self._lines), initial=1))

    def make_error(self, line_index: int | None, cause: str, remedy: str) -> TableError:
        """Return an error at the line with this index, or for the whole file."""
        line_number = None if line_index is None else self.line_numbers[line_index]
        return TableError(self._path, line_number, cause, remedy)

    def load_records(self) -> NDArray[Any] | None:
        """Parse the rows at C speed into floats and strings, or return None unless every line is a row."""
        layout, lines = self.layout, self._lines[self._first_row_index :]
        sample = layout.sample_rows.values()
        if any(len(row) != layout.width for row in sample):
            return None
        is_numeric = [all(map(_PLAIN_NUMBER_PATTERN.fullmatch, cells)) for cells in zip(*sample, strict=True)]
        leading_lines = self._lines[layout.body_index : self._first_row_index]
        if not any(is_numeric) or not all(map(self._is_decoration, leading_lines)):
            return None
        dtype = np.dtype([("", float if flag else object) for flag in is_numeric])
        try:
            records = np.loadtxt(lines, dtype, None, layout.delimiter, quotechar='"', ndmin=1)
        except ValueError:
            return None
        # An unclosed quote would absorb the lines after it.
        if len(records) != len(lines) - lines.count(""):
            return None
        if SUMMARY_PATTERN.fullmatch(_get_label([str(cell).strip() for cell in records[-1]])):
            return None
        if is_numeric[0]:
            return records
        labels = map(str.strip, records["f0"])
        return (
            records
            if layout.has_row_labels and not any(map(_COMMENT_OR_TOTAL_PATTERN.match, labels))
            else None
        )

    @cached_property
    def rows(self) -> dict[int, list[str]]:
        """The `layout.width` cells of each row, by line index."""
        rows: dict[int, list[str]] = {}
        text_indices: list[int] = []  # the lines of text since the last row
        for index in range(self.layout.body_index, len(self._lines)):
            if BLANK_PATTERN.fullmatch(line := self._lines[index]):
                continue
            cells = split_cells(line, self.layout.delimiter)
            if COMMENT_PATTERN.match(line) and not self._has_numbered_label(cells):
                self._skip_comment(index)
            elif self._is_row(index, cells, bool(rows), bool(text_indices)):
                if text_indices:
                    self._skip_text(text_indices, is_between_rows=bool(rows))
                rows[index], text_indices = self._pad_cells(index, cells), []
            else:
                text_indices.append(index)
        self._skip_text(text_indices, is_between_rows=False)
        self.summary_indices = self._find_summary_rows(rows)
        self.skipped_indices = sorted(self.skipped_indices + self.summary_indices)
        for index in self.summary_indices:
            del rows[index]
        if not rows:
            raise self._make_empty_table_error()
        return rows

    def _make_empty_table_error(self) -> TableError:
        return self.make_error(None, "no rows of numbers", "Write a header, then one row per line.")

    def _make_line_error(self, index: int, cause: str, remedy: str = _COMMENT_REMEDY) -> TableError:
        return self.make_error(index, f"'{' '.join(self._lines[index].split()):.60}' {cause}", remedy)

    def _validate_leading_lines(self) -> None:
        """Refuse a whitespace-delimited table whose leading lines have two readings."""
        layout, start = self.layout, self._first_row_index
        if layout.delimiter:
            return
        if layout.conflicting_header_index is not None:
            raise self._make_line_error(layout.conflicting_header_index, "is one of two possible headers")
        for index in range(start + 1):
            if _UNSUPPORTED_DECLARATION_PATTERN.search(self._lines[index]):
                cause = "declares a scale factor or a block layout"
                raise self._make_line_error(index, cause, "Write one point per row, unscaled.")
        cells = layout.sample_rows[start]
        if not layout.names and any(map(_FUSED_NUMBERS_PATTERN.fullmatch, cells)):
            raise self._make_line_error(start, "has numbers with no space between them", "Widen the format.")
        # Two stacked comment headers describe nested records: a line with a row count, then numbered rows.
        comments = list(filter(COMMENT_PATTERN.match, self._lines[max(0, start - 2) : start]))
        if len(comments) == 2 and split_names(comments[0], None, layout.width) and "".join(cells).isdecimal():
            lines = enumerate(self._lines[start + 1 :], 1)
            row_count = len(list(takewhile(lambda item: item[1].split()[:1] == [str(item[0])], lines)))
            if row_count and cells[1:2] == [str(row_count)]:
                raise self._make_line_error(start, "may be a row, or the row count of the block below it")

    def _is_decoration(self, line: str) -> bool:
        """Return whether a line is empty, a rule, a comment that is no row, or a row of bracketed units."""
        cells = split_cells(line, self.layout.delimiter)
        if COMMENT_PATTERN.match(line):
            return len(cells) != self.layout.width or NUMBER not in classify_cells(cells)
        return bool(BLANK_PATTERN.fullmatch(line)) or is_unit_row(cells)

    def _has_numbered_label(self, cells: list[str]) -> bool:
        """Return whether a line starts with a label such as "#1", and is not a commented-out row."""
        columns = self.layout.requested_columns
        is_unused = bool(columns) and [0] not in columns
        return is_unused and len(cells) == self.layout.width and bool(re.fullmatch(r"#\d+", cells[0]))

    def _is_row(self, index: int, cells: list[str], follows_row: bool, follows_text: bool) -> bool:
        """Return whether a line is a row, possibly a damaged one, and not text."""
        layout = self.layout
        has_width = len(cells) == layout.width
        if has_width and _PLAIN_NUMBER_PATTERN.fullmatch(cells[0]):
            return cells != layout.names
        types = classify_cells(cells)
        if WORD not in types:
            return follows_row or not is_unit_row(cells)
        if self._is_header(index) or (follows_row and self._repeats_preamble(index)):
            return False
        is_delimited = layout.delimiter is not None and len(cells) > 1
        starts_like_row = types[0] != WORD or layout.has_row_labels
        if NUMBER in types and (is_delimited or has_width) and starts_like_row:
            return True
        if follows_row and follows_text:  # the rest of a footer or a page header
            return False
        if types[0] == NUMBER or (NUMBER in types and is_delimited and has_width):
            return True
        if BLANK_PATTERN.fullmatch(self._lines[index - 1]):
            return False
        if layout.has_row_labels:
            return NUMBER in types or (is_delimited and (follows_row or WORD not in types[1:]))
        return follows_row and has_width and (layout.width == 1 or (is_delimited and all(cells)))

    def _is_header(self, index: int) -> bool:
        header_index = self.layout.header_index
        return header_index is not None and self._lines[index].split() == self._lines[header_index].split()

    @cached_property
    def _preamble(self) -> set[str]:
        return set(map(_mask_numbers, self._lines[: self._first_row_index]))

    def _repeats_preamble(self, index: int) -> bool:
        return index > self._first_row_index and _mask_numbers(self._lines[index]) in self._preamble

    def _pad_cells(self, index: int, cells: list[str]) -> list[str]:
        width = self.layout.width
        if len(cells) == width:
            return cells
        # Some programs omit trailing empty cells, but only a header shows how many columns there are.
        if any(cells[width:]) or not self.layout.delimiter or (len(cells) < width and not self.layout.names):
            cause = f"the row has {len(cells)} cells, but the table has {width} columns"
            raise self.make_error(index, cause, "Check the delimiters, and write decimals with a point.")
        self.short_indices += [index] * any(self.layout.names[len(cells) :])
        return (cells + [""] * width)[:width]

    def _skip_comment(self, index: int) -> None:
        layout, line = self.layout, self._lines[index]
        names = split_names(line, layout.delimiter, layout.width)
        is_header = (
            len(names) == layout.width and names != layout.names and any(set(names) & set(layout.names))
        )
        if is_header and index > self._first_row_index and not self._repeats_preamble(index):
            raise self._make_line_error(index, "is the header of another table", "Write one table per file.")
        if not self._is_decoration(line):
            self.skipped_indices.append(index)

    def _skip_text(self, indices: list[int], is_between_rows: bool) -> None:
        """Skip consecutive lines of text. Between rows, they must repeat the header or the preamble."""
        new_indices = [index for index in indices if not self._repeats_preamble(index)]
        for index in new_indices:
            if find_failure_keyword(self._lines[index]):
                raise self._make_line_error(index, "reports a failure")
        if new_indices and is_between_rows and not any(map(self._is_header, indices)):
            raise self._make_line_error(new_indices[0], "is not a row, but rows follow it")
        self.skipped_indices += [
            index for index in new_indices if not self._is_decoration(self._lines[index])
        ]

    def _find_summary_rows(self, rows: dict[int, list[str]]) -> list[int]:
        """Return the line indices of the trailing rows that have a label such as "Total"."""
        has_row_labels = self.layout.has_row_labels

        def is_footer(index: int) -> bool:
            if SUMMARY_PATTERN.fullmatch(_get_label(rows[index])):
                return True
            # A word in a column of numbers belongs to the footer if no row follows it.
            return (
                not has_row_labels and rows[index][0][:1].isalpha() and classify_cells(rows[index])[0] == WORD
            )

        footer_indices = list(takewhile(is_footer, reversed(rows)))[::-1]
        data_indices = list(rows)[: len(rows) - len(footer_indices)]
        if len(data_indices) < 1 + has_row_labels:
            return []
        if footer_indices and not SUMMARY_PATTERN.fullmatch(_get_label(rows[footer_indices[0]])):
            raise self._make_line_error(footer_indices[0], "may be a row or a summary")
        for index in data_indices:
            if (_TOTAL_PATTERN if has_row_labels else SUMMARY_PATTERN).fullmatch(rows[index][0]):
                raise self._make_line_error(index, "is a summary, but rows follow it")

        def is_corner_case(cells: list[str]) -> bool:
            """Return whether a row labelled "min" or "max" has a value that no row above has."""
            values = [(column, cell) for column, cell in enumerate(cells) if column and cell]
            return bool(has_row_labels and re.fullmatch(EXTREME_LABEL, cells[0], re.IGNORECASE)) and any(
                all(rows[index][column] != cell for index in data_indices) for column, cell in values
            )

        return [index for index in footer_indices if not is_corner_case(rows[index])]


def _get_label(cells: list[str]) -> str:
    """Return the cell that says "Total", in any column, or else the first cell that is not empty."""
    return next(filter(_TOTAL_PATTERN.match, cells), None) or next(filter(None, cells), "")


def _mask_numbers(line: str) -> str:
    """Return a line without its spacing and free-standing numbers, such as a page number or a time."""
    return " ".join(re.sub(r"(?<![\w.])[-+]?[\d.]+(?:[eE][-+]?\d+)?", "0", line).split())
