"""Derived quantities of runs, and the columns that the names in expressions stand for."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from alwpr_cli.config import Config
from alwpr_cli.config.events import locate_columns
from alwpr_cli.config.expressions import Call, Node, Number, iterate_nodes, list_names
from alwpr_cli.config.scope import Expression
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.errors import UsageError
from alwpr_cli.outputs.expressions import evaluate_expression
from alwpr_cli.outputs.layout import OutputLayout


class VariableColumns:
    """Sorts the names of checked expressions into outputs, axes and inputs, and locates their columns."""

    def __init__(self, names: Iterable[str], config: Config, layout: OutputLayout) -> None:
        grids, names = layout.grids, list(names)
        self.outputs = _locate_names(names, layout.shapes)  # slices of a row of all outputs
        self.axes = {
            name: grid[None, columns]
            for axis_name, grid in grids.items()
            for name, columns in _locate_names(names, {axis_name: grid.shape}).items()
        }
        names = [name for name in names if name not in self.outputs and name not in self.axes]
        input_shapes = {
            name: (entry.column_count,) if entry.count or entry.field else ()
            for name, entry in config.inputs.items()
        }
        self.inputs = _locate_names(names, dict.fromkeys(config.columns, ())) | _locate_names(
            names, input_shapes
        )

    def split_rows(self, input_rows: FloatArray, output_rows: FloatArray) -> dict[str, FloatArray]:
        """Return the variables of (n, input columns) `input_rows` and (n, M) `output_rows`."""
        return self.split_inputs(input_rows) | {name: output_rows[:, s] for name, s in self.outputs.items()}

    def split_inputs(self, input_rows: FloatArray) -> dict[str, FloatArray]:
        """Return the variables that are no outputs, for (n, input columns) `input_rows`."""
        return self.axes | {name: input_rows[:, columns] for name, columns in self.inputs.items()}


def append_quantities(layout: OutputLayout, quantities: Mapping[str, Expression]) -> OutputLayout:
    """Return `layout` followed by the derived `quantities`. A derived waveform keeps an axis of `layout`."""
    types, grids = {name: expression.type for name, expression in quantities.items()}, layout.grids
    axis_names = {name: value_type.axis for name, value_type in types.items() if value_type.axis in grids}
    return OutputLayout(
        {**layout.shapes, **{name: value_type.shape or () for name, value_type in types.items()}},
        {**layout.axes, **{name: grids[axis_name] for name, axis_name in axis_names.items()}},
        {**layout.axis_names, **axis_names},
    )


def evaluate_runs(
    root: Node,
    config: Config,
    layout: OutputLayout,
    input_rows: FloatArray,
    output_rows: FloatArray,
    results: Sequence[Mapping[str, FloatArray]],
) -> FloatArray:
    """Return the (n, k) values of the tree `root` for n successful runs, whose values are `results`.

    A single number is computed on each run's own time steps, which can be finer and end later than the grid.
    """
    variables = VariableColumns(list_names(root), config, layout).split_rows(input_rows, output_rows)
    values = evaluate_expression(root, variables)
    values = np.array(np.broadcast_to(values, (len(input_rows), values.shape[1])))
    sources = {axis: name for name, axis in layout.axis_names.items()} | {name: name for name in layout.axes}
    waveform_names = variables.keys() & sources
    if values.shape[1] > 1 or not waveform_names or _depends_on_grid(root, variables, waveform_names):
        return values
    for row, result in enumerate(results):
        run_variables = {name: array[[min(row, len(array) - 1)]] for name, array in variables.items()}
        for name in waveform_names:
            waveform = layout.get_waveform(result, sources[name])
            run_variables[name] = (waveform.values if name in layout.axes else waveform.times)[None]
        values[row] = evaluate_expression(root, run_variables)[0]
    return values


def _depends_on_grid(root: Node, variables: Mapping[str, FloatArray], waveform_names: set[str]) -> bool:
    """Return whether `root` sums or indexes the entries of a waveform, or pairs them with a plain vector."""
    for node in iterate_nodes(root):
        match node:
            case Call("[]", (_, Number(index))) if index != -1:
                return True
            case Call("sum", (operand,)) if waveform_names.intersection(list_names(operand)):
                return True
    sizes = {variables[name].shape[1] for name in waveform_names}
    return any(array.shape[1] in sizes for name, array in variables.items() if name not in waveform_names)


def _locate_names(names: Iterable[str], shapes: Mapping[str, tuple[int, ...]]) -> dict[str, slice]:
    """Return the columns of those `names` that are in `shapes`, or are entries of them."""
    slices = {}
    for name in names:
        with suppress(UsageError):
            columns = locate_columns(name, shapes)
            slices[name] = slice(columns.start, columns.stop)
    return slices
