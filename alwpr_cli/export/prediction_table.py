"""Export of a surrogate's predictions as a table."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from alwpr_cli.core.arrays import FloatArray, iterate_chunks
from alwpr_cli.export.input_columns import format_input_cells, split_input_columns
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.io.writers import format_number_rows, get_file_format, write_csv, write_hdf5, write_json
from alwpr_cli.outputs.layout import OutputLayout

# Maps input rows (n, columns) to each output's "mean" and "std", of shape (n,) or (n, size).
type Predictor = Callable[[FloatArray], dict[str, dict[str, FloatArray]]]


def write_predictions(
    path: Path | None, inputs: InputDistribution, rows: FloatArray, layout: OutputLayout, predict: Predictor
) -> None:
    """Write the mean and std at input `rows` (n, columns). CSV is predicted and written in chunks."""
    match get_file_format(path):
        case "json":
            write_json(path, {"inputs": split_input_columns(inputs, rows), "outputs": predict(rows)})
        case "hdf5" if path:
            tree = {
                name: {statistic: array.reshape(len(rows), -1) for statistic, array in arrays.items()}
                for name, arrays in predict(rows).items()
            }
            write_hdf5(path, tree)
        case _:
            statistics = OutputLayout(
                {
                    f"{name}_{statistic}": shape
                    for name, shape in layout.shapes.items()
                    for statistic in ("mean", "std")
                }
            )
            header = [
                *inputs.columns,
                *(column for name in statistics.shapes for column in statistics.get_column_names(name)),
            ]
            write_csv(path, header, _format_rows(inputs, rows, len(header), predict))


def _format_rows(
    inputs: InputDistribution, rows: FloatArray, column_count: int, predict: Predictor
) -> Iterator[tuple[str, str]]:
    for chunk in iterate_chunks(len(rows), column_count):
        arrays = [array for output in predict(rows[chunk]).values() for array in output.values()]
        cells = format_input_cells(split_input_columns(inputs, rows[chunk]))
        yield from zip(cells, format_number_rows(np.column_stack(arrays)), strict=True)
