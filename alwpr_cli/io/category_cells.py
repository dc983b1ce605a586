"""Encoding of a text table's categories as numbers, so that its layout is inferred as if it had none.

Otherwise a table of only strings would have no rows, and a category such as "max" would be a summary.
"""

from collections.abc import Mapping, Sequence

from alwpr_cli.io.column_names import ColumnIndex
from alwpr_cli.io.table_layout import (
    BLANK_PATTERN,
    COMMENT_PATTERN,
    DELIMITERS,
    MAX_SAMPLE_LINE_COUNT,
    NUMBER,
    SUMMARY_PATTERN,
    classify_cells,
    split_cells,
    split_names,
)
from alwpr_cli.io.writers import escape_formula

# The code of the first category. No user writes such a number by mistake in a column of strings.
FIRST_CODE = 7_300_000


class CategoryCodes:
    """Replaces the cells of the columns in `categories`, which lists each column's strings by its name."""

    def __init__(self, categories: Mapping[str, Sequence[str]]) -> None:
        self._names = list(categories)
        self._labels: dict[str, str] = {}  # by code
        self._codes: dict[str, str] = {}  # by cell
        for labels in categories.values():
            for label in labels:
                self._add_label(label)

    def encode_text(self, text: str) -> str:
        """Return the table `text` with a code for each category below the header."""
        lines = text.split("\n") if self._names else []
        for index, line in enumerate(lines[:MAX_SAMPLE_LINE_COUNT]):
            for delimiter in DELIMITERS:
                if delimiter and delimiter not in line:
                    continue
                names = split_names(line, delimiter, len(line.lstrip("#% ").split()))
                column_index = ColumnIndex(names, self._names)
                if columns := [i for name in self._names for i in column_index.find_columns(name)]:
                    rows = [
                        self._encode_line(row, delimiter, columns, len(names)) for row in lines[index + 1 :]
                    ]
                    if rows != lines[index + 1 :]:
                        return "\n".join(lines[: index + 1] + rows)
        return text

    def decode_cell(self, cell: str) -> str:
        return self._labels.get(cell, cell)

    def _add_label(self, label: str) -> None:
        if label not in self._codes:
            self._labels[code := str(FIRST_CODE + len(self._labels))] = label
            self._codes[label] = self._codes[escape_formula(label)] = code

    def _encode_line(self, line: str, delimiter: str | None, columns: list[int], width: int) -> str:
        cells = split_cells(line, "\0" if width == 1 else delimiter)
        is_comment = COMMENT_PATTERN.match(line) or BLANK_PATTERN.fullmatch(line)
        has_values = NUMBER in classify_cells(cells) or len(columns) == width
        if len(cells) == width and has_values and not is_comment and not SUMMARY_PATTERN.fullmatch(cells[0]):
            # A misspelled category gets a code too, so that its row is not skipped as a footer.
            for index in columns:
                self._add_label(cells[index])
        codes = {i: self._codes[cells[i]] for i in columns if i < len(cells) and cells[i] in self._codes}
        if not codes or line.count('"') % 2 or (delimiter is None and len(cells) != width):
            return line
        separator = delimiter or " "
        cells = ['"{}"'.format(c.replace('"', '""')) if separator in c or '"' in c else c for c in cells]
        return separator.join(codes.get(index, cell) for index, cell in enumerate(cells))
