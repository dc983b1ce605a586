"""The ONNX model of a fitted study: the graph of `FittedStudy.predict`, and its metadata."""

import json
from collections import Counter
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx

from alwpr_cli.analysis.fitted import FittedStudy
from alwpr_cli.errors import UsageError
from alwpr_cli.export.onnx.graph import Graph, Tensor
from alwpr_cli.export.onnx.output_models import clip_tensor, predict_outputs
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.surrogates.model import FittedModel

INPUT_NAME = "inputs"
STD_SUFFIX = "_std"


def build_model(fitted: FittedStudy) -> onnx.ModelProto:
    """Return the model of a study of the default method, or raise UsageError if ONNX cannot hold it."""
    model, names = fitted.model, list(fitted.layout.shapes)
    name, count = Counter([INPUT_NAME, *names, *(name + STD_SUFFIX for name in names)]).most_common(1)[0]
    if count > 1:
        raise UsageError(
            f"the output '{name}' has the name of another tensor of the ONNX model, which has "
            f"'{INPUT_NAME}' and NAME{STD_SUFFIX} for each output. Rename that output, and fit again."
        )
    graph = Graph(INPUT_NAME, len(model.inputs.columns))
    _add_outputs(graph, model)
    result = graph.get_model()
    result.producer_name, result.producer_version = "uqrun", version("alwpr-cli")
    metadata = {"inputs": _describe_inputs(fitted), "outputs": _describe_outputs(fitted)}
    onnx.helper.set_model_props(result, {key: json.dumps(value) for key, value in metadata.items()})
    return result


def _add_outputs(graph: Graph, model: FittedModel) -> None:
    """Restate `FittedModel.predict`."""
    points, bounds = _to_standard_coordinates(model.inputs, graph.input), model.column_bounds
    outputs = {
        name: moments for part in model.parts.values() for name, moments in predict_outputs(part, points)
    }
    for name, shape in model.layout.shapes.items():
        (mean, variance), span = outputs[name], model.layout.slices[name]
        graph.add_output(name, clip_tensor(mean, bounds.lower[span], bounds.upper[span]), shape)
        graph.add_output(name + STD_SUFFIX, variance.apply("Sqrt"), shape)
    for name, grid in model.layout.grids.items():
        graph.add_output(name, graph.input.select_columns([0]) * 0.0 + grid, grid.shape)


def _to_standard_coordinates(inputs: InputDistribution, rows: Tensor) -> Tensor:
    values, scaler = rows.select_columns(inputs.uncertain_columns), inputs.scaler
    if (is_indicator := ~np.isnan(inputs.indicated_levels)).any():
        distances = (values - np.nan_to_num(inputs.indicated_levels)).square()
        values = values.replace_where(is_indicator, (1.0 - distances).clip_below(0.0))
    return (values.replace_where(scaler.logarithmic, values.apply("Log")) - scaler.center) / scaler.scale


def _describe_inputs(fitted: FittedStudy) -> list[dict[str, Any]]:
    """Return the name, the unit, the support and the range of the runs of each input column."""
    inputs = fitted.model.inputs
    support = np.tile(inputs.constants, (2, 1))
    support[:, inputs.uncertain_columns] = inputs.scaler.support
    run_ranges = inputs.to_user_units(np.quantile(fitted.model.data.points, [0, 1], axis=0))
    for column, levels in zip(inputs.uncertain_columns, inputs.levels, strict=True):
        if levels and inputs.columns[column] in inputs.categories:
            support[:, column] = run_ranges[:, column] = levels[0], levels[-1]
    return [
        {
            "name": inputs.columns[column],
            "unit": fitted.study.config.inputs[name].unit,
            "range": [bound if np.isfinite(bound) else None for bound in support[:, column].tolist()],
            "run_range": run_ranges[:, column].tolist(),
            **({"categories": labels} if (labels := inputs.distributions[name].categories) else {}),
        }
        for name, span in inputs.slices.items()
        for column in range(span.start, span.stop)
    ]


def _describe_outputs(fitted: FittedStudy) -> list[dict[str, Any]]:
    sections, axis_names = fitted.study.config.output_sections, fitted.model.layout.axis_names
    return [
        {
            "name": name,
            "unit": sections[name].unit if name in sections else None,
            **({"over": axis_names[name]} if name in axis_names else {}),
        }
        for name in fitted.layout.shapes
    ]
