"""Responses and limit states over one or two inputs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D

from alwpr_cli.analysis.limit_states import LimitStateModel
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.config.problem import list_thresholds
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.arithmetic import Z_95
from alwpr_cli.report.blocks import Plot
from alwpr_cli.report.input_axes import InputAxis, select_axes
from alwpr_cli.report.plot_style import (
    BLUE,
    GREY,
    LINE_COLORS,
    RED,
    abridge_text,
    add_color_bar,
    add_legend,
    create_panels,
    draw_band,
)
from alwpr_cli.report.report_data import MAX_PLOTTED_OUTPUT_COUNT, Question, ReportData

# Grid points per input of a map; contours interpolate between them.
MAP_GRID_SIZE = 36
# Grid points of a curve, about two pixels apart.
CURVE_GRID_SIZE = 160
# Filled contours of a map.
CONTOUR_COUNT = 12
# The colors of limit states, which differ from those of a map.
LIMIT_COLORS = (RED, "#882255", "black", *LINE_COLORS[1:3])
# The light part of a color map, on which lines and markers remain visible.
MAP_COLORS = ListedColormap(colormaps["GnBu"](np.linspace(0, 0.7, 256)))


class InputSlice:
    """A grid over one or two input `axes`, with the other inputs at the (input columns,) row `anchor`."""

    def __init__(self, data: ReportData, axes: Sequence[InputAxis], anchor: FloatArray) -> None:
        self._data, self.axes = data, axes
        size = MAP_GRID_SIZE if len(axes) == 2 else CURVE_GRID_SIZE
        self.positions, values = zip(*(a.create_grid(size, anchor[a.column]) for a in axes), strict=True)
        self.shape, rows = (size,) * len(axes), np.tile(anchor, (size ** len(axes), 1))
        for axis, grid in zip(axes, np.meshgrid(*values), strict=True):
            rows[:, axis.column] = grid.ravel()
        self.points = data.model.inputs.to_standard_coordinates(rows)

    def draw_response(self, panel: Axes, name: str) -> None:
        """Draw the scalar or entry `name`, as a map or as a curve with its 95% band and its runs."""
        output, label = self._data.select_outputs(name), abridge_text(self._data.format_label(name))
        mean = output.basis.expand(output.predict_mean(self.points)).reshape(self.shape)
        if len(self.axes) == 2:
            add_color_bar(panel, panel.contourf(*self.positions, mean, CONTOUR_COUNT, cmap=MAP_COLORS))
            levels = [
                level for level in self._data.thresholds.get(name, ()) if mean.min() < level < mean.max()
            ]
            if levels:
                panel.contour(*self.positions, mean, levels, colors=RED, linestyles="solid")
            panel.set_title(label)
            return
        draw_band(panel, *self.positions, *_predict_interval(output, self.points))
        panel.plot(*self.positions, mean, color=BLUE)
        if len(set(self._data.model.inputs.names)) == 1:
            rows = self._data.model.inputs.to_user_units(self._data.model.data.points)
            panel.scatter(self.axes[0].locate_rows(rows), output.run_values, s=9, color=GREY, zorder=3)
        for level in self._data.thresholds.get(name, ()):
            panel.axhline(level, color=RED, linewidth=1.2)
        panel.set_ylabel(label)

    def label_panel(self, panel: Axes) -> None:
        for axis_name, axis, positions in zip("xy", self.axes, self.positions, strict=False):
            panel.set(**{f"{axis_name}lim": positions[[0, -1]]})
            axis.label_panel(panel, axis_name)


def _predict_interval(output: SelectedOutputs, points: FloatArray) -> FloatArray:
    """Return the (2, n) 95% interval of the scalar `output`. It stops at a floor or a cap."""
    mean, variance = output.predict_latent(points)
    bounds = np.vstack([mean - Z_95 * np.sqrt(variance), mean + Z_95 * np.sqrt(variance)])
    return output.bounds.clip_values(bounds).reshape(2, -1)


def _get_median_row(data: ReportData) -> FloatArray:
    outputs, inputs = data.context.outputs, data.model.inputs
    return inputs.to_user_units(
        outputs.transform_scores(np.zeros((1, outputs.dimension)))[:, : inputs.dimension]
    )[0]


def plot_responses(data: ReportData) -> Iterator[Plot]:
    """Plot each entry's prediction over its one or two most influential inputs."""
    inputs, anchor = data.context.outputs.inputs, _get_median_row(data)
    subjects = {_find_subject(data, question) for question in _list_mapped_questions(data)}
    names = [name for name in data.distributions if name not in subjects]  # `plot_limit_states` draws those.
    axes_by_name = {n: axes for n in names if (axes := select_axes(data, data.rank_inputs(n), inputs))}
    if not axes_by_name:
        return
    figure, panels = create_panels(len(axes_by_name))
    for panel, (name, axes) in zip(panels, axes_by_name.items(), strict=True):
        input_slice = InputSlice(data, axes, anchor)
        input_slice.draw_response(panel, name)
        input_slice.label_panel(panel)
    caption = "The surrogate's prediction."
    if len(set(inputs.names)) > len(axes):
        caption += " The inputs that are not on an axis are at their medians."
    caption += " Red lines are thresholds." * bool(data.thresholds.keys() & axes_by_name.keys())
    yield Plot("responses", "Responses", caption, figure)


def _list_mapped_questions(data: ReportData) -> list[Question]:
    """An event that never occurs, or always, has no limit state to draw."""
    return [question for question in data.questions if 0 < question.probability < 1][
        :MAX_PLOTTED_OUTPUT_COUNT
    ]


def _find_subject(data: ReportData, question: Question) -> str | None:
    """Return the scalar or entry that `question` is about, if there is just one."""
    names = {name for name, _ in list_thresholds(question.event, data.problem.scope)}
    return (
        names.pop() if len(names) == 1 and names <= data.distributions.keys() - {*data.vector_names} else None
    )


def plot_limit_states(data: ReportData) -> Iterator[Plot]:
    """Plot where each event occurs, over its two leading inputs and through its most probable point."""
    slices = []
    for question in _list_mapped_questions(data):
        point, ranking = _locate_failure_point(data, question)
        if axes := select_axes(data, ranking, data.context.outputs.inputs):
            slices.append(
                (question, InputSlice(data, axes, _get_median_row(data) if point is None else point), point)
            )
    if not slices:
        return
    figure, panels = create_panels(len(slices))
    run_rows = data.study.get_input_rows(data.study.select_runs("done"))
    for panel, (question, input_slice, point) in zip(panels, slices, strict=True):
        if subject := _find_subject(data, question):
            input_slice.draw_response(panel, subject)
        _draw_limit_states(panel, data, input_slice, question)
        if len(input_slice.axes) == 2:
            size = np.clip(1000 / len(run_rows), 0.5, 6)
            x, y = (axis.locate_rows(run_rows) for axis in input_slice.axes)
            panel.scatter(
                x,
                y,
                s=size,
                color="black",
                alpha=0.6,
                linewidths=0,
            )
            if point is not None:
                position = (axis.locate_rows(point[None]) for axis in input_slice.axes)
                panel.plot(
                    *position, "*", color="white", markeredgecolor="black", markersize=12, clip_on=False
                )
        elif not subject:
            panel.set_yticks([])
        panel.set_title(abridge_text(question.event.text))
        input_slice.label_panel(panel)
    caption = "The event occurs in the hatched region."
    if len(input_slice.axes) == 2:
        caption += " Dashed lines bound the position of its edge at 95%, and dots are the runs."
    if any(point is not None and len(input_slice.axes) == 2 for _, input_slice, point in slices):
        caption += " The star is the most probable failure point"
        is_projected = len(set(data.context.outputs.inputs.names)) > 2
        caption += "; the other inputs are fixed at it, and the runs are projected." if is_projected else "."
    yield Plot("limit-states", "Limit states", caption, figure)


def _draw_limit_states(panel: Axes, data: ReportData, input_slice: InputSlice, question: Question) -> None:
    lines = {}
    for index, (label, event) in enumerate(question.parts.items()):
        color = LIMIT_COLORS[index % len(LIMIT_COLORS)]
        bounds = LimitStateModel(data.context.outputs, event.root).evaluate_bounds(input_slice.points)
        # A limit state has units of its spread, so this keeps its zeros, but not a step of 1e200.
        margins = np.clip(np.nan_to_num(bounds), -10, 10).T.reshape(3, *input_slice.shape)
        if (margins[0] <= 0).all():
            continue
        lines[label] = Line2D([], [], color=color)
        style: dict[str, Any] = {
            "hatchcolor": color,
            "facecolor": "none",
            "linewidth": 0,
            "hatch": "//",
            "hatch_linewidth": 0.4,
        }
        if len(input_slice.axes) == 1:
            transform = panel.get_xaxis_transform()
            panel.fill_between(
                input_slice.positions[0], 0, 1, where=margins[0] > 0, transform=transform, **style
            )
            continue
        panel.contourf(*input_slice.positions, margins[0], [0, 11], colors="none", hatches=["//"]).set(
            **style
        )
        for margin, line_style, width in zip(
            margins, ("solid", "dashed", "dashed"), (1.5, 0.8, 0.8), strict=True
        ):
            if margin.min() < 0 < margin.max():
                panel.contour(
                    *input_slice.positions, margin, [0], colors=color, linestyles=line_style, linewidths=width
                )
    if len(question.parts) > 1 and lines:
        add_legend(panel, lines, loc="upper center", bbox_to_anchor=(0.5, -0.24), ncols=2, borderpad=0)


def _locate_failure_point(data: ReportData, question: Question) -> tuple[FloatArray | None, list[str]]:
    """Return the row of the most probable failure point, if any, and the inputs that matter most there."""
    results, inputs = data.statistics.get("tolerances", {}).get(question.key, {}), data.context.outputs.inputs
    if not np.isfinite(results.get("reliability_index", np.nan)):
        return None, [*data.rank_inputs(data.plotted_names[0])] if data.plotted_names else []
    row = _get_median_row(data)
    for name, value in results["failure_point"].items():
        if name in inputs.fields:
            value = inputs.fields[name].project_values(value[None])[0]
        elif categories := inputs.distributions[name].categories:
            value = [categories.index(entry) for entry in np.ravel(value)]
        row[inputs.slices[name]] = value
    scores = np.abs(inputs.to_copula(inputs.to_standard_coordinates(row[None]))[0])
    return row, [inputs.names[axis] for axis in np.argsort(-scores, kind="stable")]
