"""The runs in a table with waveforms: a padded row for each run, or a row for each step of each run."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.core.derivatives import parse_derivative


def group_rows(
    row_indices: Iterable[int],
    inputs: FloatArray,
    arrays: Mapping[str, FloatArray],
    axis_names: Mapping[str, str],
) -> list[list[int]]:
    """Return the row indices of each run. If every axis is one column, rows with equal `inputs` are one run.

    Args:
        row_indices: The rows to group.
        inputs: The table's (rows, columns) inputs.
        arrays: Its outputs, (rows,) or (rows, size).
        axis_names: The `over` of each waveform.
    """
    if {arrays[axis].ndim for axis in axis_names.values() if axis in arrays} != {1}:
        return [[index] for index in row_indices]
    groups = defaultdict(list)
    for index in row_indices:
        groups[inputs[index].tobytes()].append(index)
    return list(groups.values())


def extract_values(
    arrays: Mapping[str, FloatArray], indices: list[int], axis_names: Mapping[str, str]
) -> dict[str, FloatArray]:
    """Return one run's outputs and derivatives from the rows `indices` of `arrays`; NaN for empty cells."""
    if not axis_names:
        return {name: array[indices[0], ...] for name, array in arrays.items()}
    values = {}
    for name, array in arrays.items():
        output_name = (parse_derivative(name) or [name])[0]
        if output_name in axis_names or output_name in axis_names.values():
            is_empty = np.isnan(arrays[output_name][indices].ravel())
            step_count = len(is_empty) - np.argmin(is_empty[::-1])  # without the padding
            steps = array[indices].reshape(len(is_empty), -1)[:step_count]
            values[name] = steps[:, 0] if steps.shape[1] == 1 else steps
        else:  # given in every row of the run, or in one
            filled = (index for index in reversed(indices) if not np.isnan(array[index]).all())
            values[name] = array[next(filled, indices[0]), ...]
    return values
