"""The names of outputs and of their entries, such as `u[12]`."""

import re
from collections.abc import Mapping

from alwpr_cli.core.columns import compute_column_slices
from alwpr_cli.errors import UsageError, suggest_name

_ENTRY_PATTERN = re.compile(r"(.+)\[ *(\d{1,9}) *\]")


def split_entry(entry_name: str, shapes: Mapping[str, tuple[int, ...]]) -> tuple[str, int | None]:
    """Split `y` or `u[12]` into an output name of `shapes` and an optional index."""
    match = None if entry_name in shapes else _ENTRY_PATTERN.fullmatch(entry_name)
    name, index = (match[1].strip(), int(match[2])) if match else (entry_name, None)
    if name not in shapes:
        raise UsageError(f"there is no output '{name}'. {suggest_name(name, shapes)}")
    if index is not None and not shapes[name]:
        raise UsageError(f"'{name}' is a single number. Remove [{index}].")
    if index is not None and index >= shapes[name][0]:
        raise UsageError(
            f"there is no '{entry_name}'. Its entries are {name}[0] to {name}[{shapes[name][0] - 1}]."
        )
    return name, index


def locate_columns(entry_name: str, shapes: Mapping[str, tuple[int, ...]]) -> range:
    """Return the column indices of `y` or `u[12]` in a row of all the outputs in `shapes`."""
    name, index = split_entry(entry_name, shapes)
    columns = compute_column_slices(shapes)[name]
    indices = range(columns.start, columns.stop)
    return indices if index is None else indices[index : index + 1]
