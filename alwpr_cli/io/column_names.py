"""Matching of requested names to the column names of a table."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

UNIT_PATTERN = re.compile(r"\s*(\[[^\]]*\]|\([^)]*\))$")
# The brackets that end "u[3]" or "d(y)/d(x)" hold no unit.
_INDEX_OR_DERIVATIVE_PATTERN = re.compile(r"\[\d+\]$|/\s*d\s*\([^)]*\)$")


def format_output_name(name: str, reserved_names: Iterable[str]) -> str:
    """Return the name of an output in a table: `output:x` if `x` is reserved, as for an input."""
    return f"output:{name}" if name in reserved_names else name


def remove_unit(name: str) -> str:
    """Return a column's `name` without a trailing unit, as in "R (ohm)"."""
    return name if _INDEX_OR_DERIVATIVE_PATTERN.search(name) else UNIT_PATTERN.sub("", name)


def _normalize_name(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).split())


class ColumnIndex:
    """Finds columns by name: exactly, else in any letter case, else ignoring the column's unit.

    Args:
        names: The name of each column.
        requested_names: The names that will be looked up. No column matches two of them.
    """

    def __init__(self, names: Sequence[str], requested_names: Iterable[str] = ()) -> None:
        self._columns: dict[tuple[int, str], list[int]] = defaultdict(list)
        for column, name in enumerate(names):
            for key in self._make_keys(name, remove_unit(name)):
                self._columns[key].append(column)
        self._claims: dict[int, dict[str, int]] = defaultdict(dict)
        for name in requested_names:
            for rank, columns in self._list_matches(name)[:1]:
                for column in columns:
                    self._claims[column][name] = rank

    def find_columns(self, name: str) -> list[int]:
        """Return the indices of the best matches, except those that another name matches as well."""
        for rank, columns in self._list_matches(name):
            if unclaimed := [
                column
                for column in columns
                if all(other == name or rank < claim for other, claim in self._claims[column].items())
            ]:
                return unclaimed
        return []

    def _list_matches(self, name: str) -> list[tuple[int, list[int]]]:
        return [(key[0], self._columns[key]) for key in self._make_keys(name, name) if key in self._columns]

    @staticmethod
    def _make_keys(name: str, stem: str) -> Iterable[tuple[int, str]]:
        normalized, stem = _normalize_name(name), _normalize_name(stem)
        return enumerate((name, normalized, normalized.casefold(), stem, stem.casefold()))
