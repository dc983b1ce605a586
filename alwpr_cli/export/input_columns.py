"""The input columns of an exported table, with integers as such and categories as text."""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from alwpr_cli.config.distributions import get_value_names
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.inputs.joint import convert_values
from alwpr_cli.io.writers import format_number_rows, format_text_cell


def split_input_columns(
    inputs: InputDistribution, rows: FloatArray, with_fields: bool = False
) -> dict[str, Any]:
    """Return the (n,) floats, ints or strings of each input column of (n, columns) `rows`, by its name.

    With `with_fields`, the values of each random field at its points follow.
    """
    columns: dict[str, Any] = {}
    for name, span in inputs.slices.items():
        columns |= zip(
            inputs.columns[span], convert_values(rows[:, span], inputs.distributions[name]).T, strict=True
        )
    for name, values in compute_field_values(inputs, rows).items() if with_fields else ():
        columns |= zip(get_value_names(name, inputs.distributions[name]), values.T, strict=True)
    return columns


def compute_field_values(inputs: InputDistribution, rows: FloatArray) -> dict[str, FloatArray]:
    """Return the (n, points) values of each random field in (n, columns) `rows`, by input name."""
    return {name: field.compute_values(rows[:, inputs.slices[name]]) for name, field in inputs.fields.items()}


def format_input_cells(columns: dict[str, Any]) -> Iterator[str]:
    """Yield the comma-separated cells of each row of `columns`, a result of `split_input_columns`."""
    blocks: list[Iterator[str]] = []
    for kind, arrays in groupby(columns.values(), lambda values: values.dtype.kind):
        block = np.column_stack(list(arrays))
        texts = (",".join(map(format_text_cell, cells)) for cells in block)
        blocks.append(texts if kind == "U" else format_number_rows(block))
    return map(",".join, zip(*blocks, strict=True))


def get_hdf5_attributes(inputs: InputDistribution) -> dict[str, Any]:
    """Return the attributes that describe the matrix `inputs` of an HDF5 table."""
    categories = {"categories": json.dumps(inputs.categories)} if inputs.categories else {}
    return {"columns": inputs.columns, **categories}
