"""Inference of a text table's delimiter, header and first row from its leading lines."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, takewhile

from alwpr_cli.io.column_names import UNIT_PATTERN, ColumnIndex
from alwpr_cli.io.numerals import MISSING_VALUES, NUMERAL_PATTERN
from alwpr_cli.io.text import COMMENT_MARKER

# In order of preference, since a comma may be a decimal mark. None stands for runs of whitespace.
DELIMITERS = ("\t", ";", "|", ",", None)
# Enough rows to outweigh the numbers in a preamble.
SAMPLE_ROW_COUNT = 50
# Bounds the search in a log that precedes a table, and in a table that is mostly text.
MAX_SAMPLE_LINE_COUNT = 2000
# Bounds the time spent on very wide rows.
MAX_SAMPLE_DIGIT_COUNT = 50_000

# The type of a cell is one character, so that the types of a line are a string.
NUMBER, WORD, MISSING = "n", "w", "-"

COMMENT_PATTERN = re.compile(rf"\s*{COMMENT_MARKER}")
# An empty row, or a horizontal rule.
BLANK_PATTERN = re.compile(r"[\s,;|\"\x1a]*|[\s|:+]*[-=_]{3}[-=_\s|:+]*|\s*\*{30,}\s*")
TOTAL_LABEL = r"(?:grand |sub-?)?(?:totals?|totale|totaal|sum|summe|somme|suma|somma|gesamt\w*)"
EXTREME_LABEL = r"(?:min|max)(?:imum)?"
SUMMARY_PATTERN = re.compile(
    rf"(?:{TOTAL_LABEL}|{EXTREME_LABEL}|mean|average|avg|median|mittelwert|moyenne|count|variance"
    r"|std|st(?:d|andard)?[. ]*dev\w*)[.:]?(?: ?\(.*\))?",
    re.IGNORECASE,
)

_SPREADSHEET_ERROR_PATTERN = re.compile(r"#[A-Z/0]+[!?]|#+")
_TOKEN_PATTERN = re.compile(r'"[^"]*"(?!\S)|#[\sa-z].*|\S+')
# The brackets of a vector, but not those of a label such as "[1]" or of an accountant's "(1.5)".
_VECTOR_ENTRY_PATTERN = re.compile(r"[(\[]+([^()\[\]]*)|([^()\[\]]*)[)\]]+")
# In a fixed-width format, a sign can take the only space between two numbers.
_FUSED_SIGN_PATTERN = re.compile(r"(?<=\d)(?=[-+]\d*\.\d)")
# The keyword before a list of names, as in 'VARIABLES = "X" "Y"'.
_LIST_KEYWORD_PATTERN = re.compile(r'^\s*\w+\s*=(?=[\s"])')
# The ways to read the names of a whitespace-delimited table.
_NAME_PATTERNS = (
    re.compile(r"""["']([^"']*)["']"""),
    re.compile(r"(\S+(?: ?\([^()]*\)| ?\[[^\[\]]*\])?)(?!\S)"),
    re.compile(r"(\S+(?: \S+)*)"),
    re.compile(r"(\S+)"),
    re.compile(r"([^,\s](?:[^,]*[^,\s])?)"),
)


@dataclass(frozen=True)
class TableLayout:
    """The structure of a table. Indices count the lines of the text from 0."""

    delimiter: str | None
    names: list[str]  # empty without a header
    width: int
    header_index: int | None
    conflicting_header_index: int | None  # another line that has a requested name in another column
    body_index: int  # the first line that must be accounted for: a row, or a line of units
    sample_rows: dict[int, list[str]]  # the cells of the leading rows, by line index
    has_row_labels: bool  # whether the first column is text
    requested_columns: list[list[int]]  # the matching columns of each requested name that has any


@dataclass(frozen=True)
class _Header:
    index: int
    names: list[str]
    columns: dict[str, list[int]]  # the columns that match each requested name
    rank: tuple[int, bool, bool, bool]  # matches; names for all columns; no comment; no numbers


def split_cells(line: str, delimiter: str | None) -> list[str]:
    """Return the unquoted, stripped cells of a line."""
    if delimiter is None:
        return [cell for token in _TOKEN_PATTERN.findall(line) for cell in _split_token(token)]
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:  # a line break in an unquoted cell, which another delimiter explains
        return [line]


def _split_token(token: str) -> list[str]:
    if re.match(r"#[\sa-z]", token):  # a trailing comment
        return []
    if match := _VECTOR_ENTRY_PATTERN.fullmatch(token):
        entry = match[1] or match[2]
        if not entry or NUMERAL_PATTERN.fullmatch(entry):
            return [entry] if entry else []
    parts = _FUSED_SIGN_PATTERN.split(token)
    return parts if len(parts) > 1 and all(map(NUMERAL_PATTERN.fullmatch, parts)) else [token.strip('"')]


@lru_cache(maxsize=1024)
def _classify_cell(cell: str) -> str:
    if NUMERAL_PATTERN.fullmatch(cell) or _SPREADSHEET_ERROR_PATTERN.fullmatch(cell):
        return NUMBER
    return MISSING if cell.lower() in MISSING_VALUES else WORD


def classify_cells(cells: Sequence[str]) -> str:
    """Return NUMBER, WORD or MISSING for each cell."""
    types = "".join(map(_classify_cell, cells))
    is_banner = types.startswith(NUMBER + WORD) and cells[0].startswith("*")
    return WORD * len(types) if is_banner else types


def is_unit_row(cells: Sequence[str]) -> bool:
    """Return whether each cell is a unit in brackets, a dash or empty."""
    return all(UNIT_PATTERN.fullmatch(cell) or cell in ("", "-") for cell in cells)


def split_names(line: str, delimiter: str | None, width: int) -> list[str]:
    """Return the column names in a header line. Without a delimiter, return `width` names or none."""
    if COMMENT_PATTERN.match(line):
        line = line.lstrip().lstrip("#%!/$@")
    line = _LIST_KEYWORD_PATTERN.sub("", line)
    if delimiter:
        # An apostrophe keeps a spreadsheet from evaluating a name such as "-dP".
        return [re.sub(r"^'(?='*[-+=@])", "", name) for name in split_cells(line, delimiter)]
    for text in (re.sub(r"^\s*\w+:\s", "", line), line):
        for pattern in _NAME_PATTERNS:
            if len(names := pattern.findall(text)) == width:
                return [name.strip('", ') for name in names]
    return []


def infer_layout(lines: Sequence[str], requested_names: Sequence[str]) -> TableLayout | None:
    """Return the layout that best explains the leading lines, or None if they have no row of numbers.

    Args:
        lines: All lines of the text.
        requested_names: The names that will be looked up. They tell the header from titles and units.
    """
    sample = dict(_sample_lines(lines))
    for index in list(sample):
        if index in sample and _LIST_KEYWORD_PATTERN.match(sample[index]):
            # A list of quoted names may continue with one name per line.
            next_index = index + 1
            while re.fullmatch(r'\s*"[^"]*",?\s*', sample.get(next_index, "")):
                sample[index] += f" {sample.pop(next_index)}"
                next_index += 1
    text = "\n".join(line for line in sample.values() if not COMMENT_PATTERN.match(line))
    delimiters = [delimiter for delimiter in DELIMITERS if delimiter is None or delimiter in text]
    layouts = (_infer_delimited_layout(sample, delimiter, requested_names) for delimiter in delimiters)
    return _select_layout(list(filter(None, layouts)))


def _count_digits(text: str) -> int:
    return sum(map(text.count, "0123456789"))


def _sample_lines(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    line_count = row_count = total_digit_count = 0
    for index, line in enumerate(lines):
        if BLANK_PATTERN.fullmatch(line):
            continue
        yield index, line
        if not COMMENT_PATTERN.match(line):
            line_count += 1
            if 3 * (digit_count := _count_digits(line)) > len("".join(line.split())):
                row_count, total_digit_count = row_count + 1, total_digit_count + digit_count
        is_large = row_count > 2 and total_digit_count > MAX_SAMPLE_DIGIT_COUNT
        if is_large or row_count == SAMPLE_ROW_COUNT or line_count == MAX_SAMPLE_LINE_COUNT:
            return


def _select_layout(layouts: list[TableLayout]) -> TableLayout | None:
    """Return the layout of the delimiter that fits best, or the first of those that fit equally well."""
    cells = [[cell for row in layout.sample_rows.values() for cell in row] for layout in layouts]
    digit_counts = [
        sum(_count_digits(cell) for cell in row if _classify_cell(cell) == NUMBER) for row in cells
    ]

    def rank_layout(index: int) -> tuple[int, ...]:
        layout, digit_count = layouts[index], digit_counts[index]
        match_count = len(layout.requested_columns)
        is_numeric = digit_count == max(digit_counts) and WORD not in classify_cells(cells[index])
        is_numeric &= not any(cell.endswith(",") for cell in cells[index])
        has_header = bool(layout.names) and not any(next(iter(layout.sample_rows.values()))[layout.width :])
        # A header with the delimiter in it is stronger evidence than one with the right number of words.
        header_rank = has_header * (2 if layout.delimiter else 1)
        return match_count, header_rank if match_count else 0, is_numeric, header_rank, digit_count

    return layouts[max(range(len(layouts)), key=rank_layout)] if layouts else None


def _infer_delimited_layout(
    sample: dict[int, str], delimiter: str | None, requested_names: Sequence[str]
) -> TableLayout | None:
    rows = {
        index: split_cells(line, delimiter)
        for index, line in sample.items()
        if not COMMENT_PATTERN.match(line) or re.match(r"#\d", line)
    }
    types = {index: classify_cells(cells) for index, cells in rows.items()}
    indices_by_type: dict[str, list[int]] = defaultdict(list)
    for index, cell_types in types.items():
        if NUMBER in cell_types and (delimiter is None or len(cell_types) > 1):
            indices_by_type[cell_types].append(index)
    if not indices_by_type:
        return None

    # In a log, the table starts below the first mention of one of its columns.
    mention = re.compile(rf"(?<!\w){re.escape(requested_names[0] if requested_names else '')}(?!\w)", re.I)
    mention_index = next((i for i, line in sample.items() if requested_names and mention.search(line)), -1)

    def compute_weight(cell_types: str) -> tuple[bool, float]:
        indices = indices_by_type[cell_types]
        row_count = sum(not SUMMARY_PATTERN.fullmatch(rows[index][0]) for index in indices)
        return indices[-1] > mention_index, row_count * cell_types.count(NUMBER) ** 2 / len(cell_types)

    row_types = max(indices_by_type, key=compute_weight)
    typical_index, width = indices_by_type[row_types][0], len(row_types)
    first_numeric_column = row_types.index(NUMBER)
    # A line that starts like a row is data even if it is damaged, so that it is reported.
    leading_indices = [
        index
        for index, cell_types in types.items()
        if index <= typical_index
        and (cell_types[first_numeric_column:].startswith(NUMBER) or set(cell_types) == {NUMBER, MISSING})
        and (len(cell_types) == width or cell_types.count(NUMBER) > cell_types.count(WORD))
    ]
    first_row_index = next(index for index in leading_indices if len(types[index]) >= min(2, width))

    # A header that lacks every requested name must not hide rows above it.
    candidates: dict[int, _Header] = {}
    for index, line in takewhile(lambda item: item[0] < typical_index, sample.items()):
        names = _fit_names(line, sample[typical_index], delimiter, width)
        column_index = ColumnIndex(names)
        columns = {name: match for name in requested_names if (match := column_index.find_columns(name))}
        name_types = classify_cells(names).replace(MISSING, "")
        has_enough_names = WORD in name_types and len(name_types) >= row_types[1:].count(NUMBER)
        if columns or (index < first_row_index and has_enough_names):
            is_complete = len(names) >= len(row_types.rstrip(MISSING)) and not is_unit_row(names)
            rank = len(columns), is_complete, index in rows, NUMBER not in name_types
            candidates[index] = _Header(index, names, columns, rank)
    header, conflicting_index = _select_header(list(candidates.values()), delimiter, width)
    names = header.names if header else []
    if width == 1 and "," in "".join(names or ",") and re.fullmatch(r'[^"]*,[^"]*', sample[typical_index]):
        return None  # Only a header of one name shows that the comma in "1,5" is a decimal mark.

    body_index = header.index + 1 if header else leading_indices[0]
    # A lone number above a line of text, such as a count or an identifier, is part of the preamble.
    for index, next_index in pairwise(types):
        if (
            body_index <= index < next_index < first_row_index
            and types[index] == NUMBER
            and types[next_index][:1] == WORD
        ):
            body_index = next_index + 1
    sample_rows = {
        index: rows[index]
        for index, cell_types in types.items()
        if index >= body_index
        and NUMBER in cell_types
        and (len(cell_types) > 1 if delimiter else len(cell_types) == width)
        and (delimiter or cell_types[0] != WORD or row_types[0] == WORD)
        and (index == typical_index or not SUMMARY_PATTERN.fullmatch(rows[index][0]))
    }
    label_types = [types[index][0] for index in sample_rows]
    return TableLayout(
        delimiter=delimiter,
        names=names,
        width=len(names) or width,
        header_index=header.index if header else None,
        conflicting_header_index=conflicting_index,
        body_index=body_index,
        sample_rows=sample_rows,
        has_row_labels=label_types.count(WORD) > label_types.count(NUMBER),
        requested_columns=list(header.columns.values()) if header else [],
    )


def _select_header(
    candidates: list[_Header], delimiter: str | None, width: int
) -> tuple[_Header | None, int | None]:
    """Return the best candidate, and the line index of an equally good one that contradicts it."""
    if not candidates:
        return None, None
    best_rank = max(candidate.rank for candidate in candidates)
    best = [candidate for candidate in candidates if candidate.rank == best_rank]
    if not best_rank[2]:
        return best[-1], None  # Of several comments, the last describes the rows.
    # Units follow the names. A title precedes them, but seldom has a cell for each delimited column.
    header = next((other for other in best if delimiter and all(other.names[1:width])), best[-1])
    return header, next((other.index for other in best if other.columns != header.columns), None)


def _fit_names(line: str, row: str, delimiter: str | None, width: int) -> list[str]:
    """Return the names that `line` gives to the `width` columns of `row`, or none if it is no header."""
    names = split_names(line, delimiter, width)
    if len(names) < width and not COMMENT_PATTERN.match(line):
        # R and pandas write row labels with no header cell: quoted, or to the left of the first name.
        is_quoted = line.startswith('"') and row.startswith('"') and not row.rstrip().endswith('"')
        label = re.match(r"\S+", row)
        is_indented = delimiter is None and label is not None and line[: label.end() + 1].isspace()
        if (is_quoted or is_indented) and len(short := split_names(line, delimiter, width - 1)) == width - 1:
            return ["", *short]
    return names if delimiter is None or len(names) > 1 else []
