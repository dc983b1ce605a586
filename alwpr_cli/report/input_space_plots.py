"""Figures of the runs in the input space, and of the receptive fields."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.report.blocks import Plot
from alwpr_cli.report.input_axes import InputAxis, select_axes
from alwpr_cli.report.plot_style import BLUE, GREEN, GREY, RED, abridge_text, add_legend, create_panels
from alwpr_cli.report.report_data import ReportData

# The color and the marker of each kind of run.
RUN_STYLES = {"data": (GREY, "D"), "start": (GREEN, "s"), "adaptive": (BLUE, "o"), "failed": (RED, "x")}


def plot_design(data: ReportData) -> Iterator[Plot]:
    """Plot the runs, and the receptive fields if the posterior has several."""
    name, inputs = next(iter(data.varying_names), ""), data.model.inputs
    design_names = [inputs.names[axis] for axis in inputs.design_axes]
    ranking = [*design_names, *(data.rank_inputs(name) if name else ()), *inputs.axes_by_name]
    if not (axes := select_axes(data, ranking, inputs)):
        return
    fields = None
    if name in data.model.layout.shapes and len(axes) == 2 and not any(axis.levels for axis in axes):
        fields = data.model.get_receptive_fields(
            data.model.layout.slices[name].start + data.select_entry(name)[1]
        )
    has_fields = fields is not None and len(fields[0]) > 1
    figure, panels = create_panels(1 + has_fields)
    _draw_runs(panels[0], data, axes)
    caption = "Projected on two influential inputs." * (len(set(inputs.names)) > 2)
    if fields and has_fields:
        _draw_receptive_fields(panels[1], data, axes, *fields)
        panels[1].set(xlim=panels[0].get_xlim(), ylim=panels[0].get_ylim())
        panels[1].set_title(abridge_text(f"{len(fields[0])} receptive fields of {name}"))
        caption += " An ellipse is one std of a receptive field, which is the region of one local model."
    for panel in panels:
        for axis_name, axis in zip("xy", axes, strict=False):
            axis.label_panel(panel, axis_name)
    yield Plot("runs", "Input points of the runs", caption.strip(), figure)


def _draw_runs(panel: Axes, data: ReportData, axes: Sequence[InputAxis]) -> None:
    study, markers = data.study, {}
    marker_size = np.clip(2000 / len(study.runs), 2, 14)
    for kind, (color, marker) in RUN_STYLES.items():
        origins = ("data", "given", "told") if kind == "data" else (kind,)
        done_runs = [run for run in study.select_runs("done") if run.origin in origins]
        if runs := study.select_runs("failed") if kind == "failed" else done_runs:
            x, *others = (axis.locate_rows(study.get_input_rows(runs)) for axis in axes)
            y = others[0] if others else [run.number for run in runs]
            markers[f"{kind} ({len(runs)})"] = panel.scatter(x, y, s=marker_size, color=color, marker=marker)
    panel.set_ylabel("run")
    for axis_name, axis in zip("xy", axes, strict=False):
        axis.label_panel(panel, axis_name)
    add_legend(
        panel, markers, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, handletextpad=0, borderpad=0
    )


def _draw_receptive_fields(
    panel: Axes, data: ReportData, axes: Sequence[InputAxis], centers: FloatArray, covariances: FloatArray
) -> None:
    inputs, columns, angles = data.model.inputs, [axis.column for axis in axes], np.linspace(0, 2 * np.pi, 49)
    indices = np.searchsorted(inputs.uncertain_columns, columns)
    eigenvalues, eigenvectors = np.linalg.eigh(covariances[:, indices][:, :, indices])
    offsets = (
        eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))[:, None, :] @ [np.cos(angles), np.sin(angles)]
    )
    points = np.zeros((len(centers) * len(angles), inputs.dimension))
    points[:, indices] = (centers[:, indices, None] + offsets).mT.reshape(-1, 2)
    ellipses = inputs.to_user_units(points)[:, columns].reshape(len(centers), -1, 2)
    panel.add_collection(LineCollection(list(ellipses), color=BLUE, linewidth=0.6, alpha=0.6))
