"""Export of a study's runs as a table that `data:` reads back."""

from pathlib import Path

import numpy as np

from alwpr_cli.core.arrays import FloatArray, stack_padded
from alwpr_cli.core.derivatives import parse_derivative
from alwpr_cli.export.input_columns import (
    compute_field_values,
    format_input_cells,
    get_hdf5_attributes,
    split_input_columns,
)
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.io.column_names import format_output_name
from alwpr_cli.io.writers import (
    format_number_rows,
    format_text_cell,
    get_file_format,
    write_csv,
    write_hdf5,
    write_json,
)
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.study.derived_values import compute_derived_values
from alwpr_cli.study.state import Run, StudyState


def write_runs(path: Path | None, study: StudyState, runs: list[Run]) -> None:
    """Write the inputs, outputs, derivatives and status of `runs`. Only a successful run has outputs."""
    inputs = InputDistribution(study.config, study.samples)
    rows, values = study.get_input_rows(runs), collect_values(study, runs)
    columns = split_input_columns(inputs, rows, with_fields=True)
    input_names = {*columns, *study.config.inputs}
    statuses, failures = list(map(study.get_status, runs)), list(map(study.describe_failure, runs))
    annotations = {
        f"run_{name}" if name in input_names or name in values else name: cells
        for name, cells in (("status", statuses), ("failure", failures))
    }
    match get_file_format(path):
        case "json":
            write_json(path, {"inputs": columns, "outputs": values, "status": statuses, "failure": failures})
        case "hdf5" if path:
            groups = {
                format_output_name(name, ["inputs"]): {"value": array if array.ndim > 1 else array[:, None]}
                for name, array in values.items()
            }
            write_hdf5(
                path,
                {**annotations, **compute_field_values(inputs, rows), **groups, "inputs": rows},
                **get_hdf5_attributes(inputs),
            )
        case _:
            layout = OutputLayout(
                {format_output_name(name, input_names): array.shape[1:] for name, array in values.items()}
            )
            output_columns = [column for name in layout.shapes for column in layout.get_column_names(name)]
            numbers = [format_number_rows(np.column_stack(list(values.values())))] if values else []
            texts = statuses, map(format_text_cell, failures)
            lines = zip(format_input_cells(columns), *numbers, *texts, strict=True)
            write_csv(path, [*columns, *output_columns, *annotations], lines)


def collect_values(study: StudyState, runs: list[Run]) -> dict[str, FloatArray]:
    """Return an array (runs,) or (runs, size) for each output, derived quantity and derivative.

    A waveform is on the solver's own steps, padded with NaN to the longest.
    """
    shapes = study.raw_layout.shapes if study.raw_layout else {}
    run_values = [run.result.values if run.result and not study.get_failure(run) else {} for run in runs]

    def stack_values(name: str, shape: tuple[int, ...]) -> FloatArray:
        vectors = [values[name].ravel() if name in values else np.empty(0) for values in run_values]
        return stack_padded(vectors, shape[0]) if shape else stack_padded(vectors, 1)[:, 0]

    derivative_shapes = {
        name: value.shape
        for values in run_values
        for name, value in values.items()
        if name not in shapes and (parse_derivative(name) or [""])[0] in shapes
    }
    outputs = {name: stack_values(name, shape) for name, shape in shapes.items()}
    derivatives = {name: stack_values(name, shape) for name, shape in derivative_shapes.items()}
    return outputs | compute_derived_values(study, runs) | derivatives
