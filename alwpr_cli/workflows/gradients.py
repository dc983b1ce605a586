"""The derivatives that a solver returns, as arrays."""

from collections.abc import Mapping

import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.core.derivatives import parse_derivative
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.study.state import Run


def has_gradients(run: Run) -> bool:
    return run.result is not None and any(map(parse_derivative, run.result.values))


def assemble_gradient(
    values: Mapping[str, FloatArray], row: FloatArray, inputs: InputDistribution, layout: OutputLayout
) -> FloatArray:
    """Return the (d, M) derivatives among the `values` of a run at `row`, by column; NaN where unknown."""
    rows = {name: slice(index, index + 1) for index, name in enumerate(inputs.columns)} | inputs.slices
    gradient = np.full((len(inputs.columns), layout.size), np.nan)
    for name, value in values.items():
        output_name, input_name = parse_derivative(name) or ("", "")
        if output_name in layout.slices:
            derivatives = value.reshape(layout.sizes[output_name], -1).T
            if field := inputs.fields.get(input_name):
                derivatives = field.project_gradient(row[rows[input_name]], derivatives)
            gradient[rows[input_name], layout.slices[output_name]] = derivatives
    gradient[[column in inputs.categories for column in inputs.columns]] = np.nan
    return gradient[inputs.uncertain_columns]
