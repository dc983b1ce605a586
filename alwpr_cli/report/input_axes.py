"""An input as the axis of a figure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.report.plot_style import MAX_TICK_LABEL_LENGTH, abridge_text, set_log_scale
from alwpr_cli.report.report_data import ReportData

# An axis extends to this normal score, which leaves out a probability of 0.001 on each side.
MAX_PLOTTED_SCORE = 3.1
# A number with more possible values than this is drawn as continuous.
MAX_LEVEL_COUNT = 12


@dataclass(frozen=True)
class InputAxis:
    """A continuous input's position is its value. A discrete one's is the index of its level."""

    column: int  # in a row of inputs
    label: str
    limits: tuple[float, float]  # values, in the user's units
    is_logarithmic: bool
    levels: Sequence[float] | None
    level_labels: Sequence[str]

    @classmethod
    def create(cls, data: ReportData, name: str) -> InputAxis:
        """Return the axis of the uncertain input column `name`."""
        inputs, axis = data.model.inputs, data.model.inputs.names.index(name)
        column, levels, categories = (
            inputs.columns.index(name),
            inputs.levels[axis],
            inputs.categories.get(name),
        )
        if levels is not None and not categories and len(levels) > MAX_LEVEL_COUNT:
            levels = None
        labels = [categories[int(level)] if categories else f"{level:g}" for level in levels or ()]
        source = data.context.outputs.inputs if name in data.context.outputs.inputs.names else inputs
        low, high = source.to_user_units(source.compute_axis_limits(MAX_PLOTTED_SCORE))[:, column]
        is_logarithmic = bool(inputs.scaler.logarithmic[axis]) and low > 0
        return cls(column, abridge_text(data.format_label(name)), (low, high), is_logarithmic, levels, labels)

    def create_grid(self, size: int, included_value: float) -> tuple[FloatArray, FloatArray]:
        """Return `size` positions and their values. They extend past `included_value`."""
        if self.levels:
            positions = (np.arange(size) + 0.5) / size * len(self.levels) - 0.5
            return positions, np.array(self.levels)[positions.round().astype(int)]
        to_uniform, from_uniform = (np.log, np.exp) if self.is_logarithmic else (np.positive, np.positive)
        low, high, included = to_uniform([*self.limits, included_value])
        margin = 0.1 * (high - low)
        low, high = (
            included - margin if included < low else low,
            included + margin if included > high else high,
        )
        values = from_uniform(np.linspace(low, high, size))
        return values, values

    def locate_rows(self, rows: FloatArray) -> FloatArray:
        """Return the (n,) positions of (n, input columns) `rows`."""
        values = rows[:, self.column]
        return np.abs(values[:, None] - self.levels).argmin(axis=1).astype(float) if self.levels else values

    def label_panel(self, panel: Axes, axis_name: str) -> None:
        """Make this the axis "x" or "y" of `panel`, whose limits must be final."""
        axis = panel.xaxis if axis_name == "x" else panel.yaxis
        axis.set_label_text(self.label)
        if self.levels:
            labels = [abridge_text(label, MAX_TICK_LABEL_LENGTH) for label in self.level_labels]
            is_crowded = axis_name == "x" and len(labels) * max(map(len, labels)) > 2 * MAX_TICK_LABEL_LENGTH
            axis.set_ticks(range(len(labels)), labels, rotation=90 * is_crowded)
        elif self.is_logarithmic:
            set_log_scale(panel, axis_name)


def select_axes(data: ReportData, ranking: Iterable[str], inputs: InputDistribution) -> list[InputAxis]:
    """Return the axes of the first two names in `ranking` that are single uncertain columns of `inputs`."""
    candidates = [name for name in inputs.names if name in inputs.axes_by_name]  # This omits a field's terms.
    names = [name for name in dict.fromkeys([*ranking] or candidates) if name in candidates][:2]
    return [InputAxis.create(data, name) for name in sorted(names, key=candidates.index)]
