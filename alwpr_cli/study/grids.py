"""The grid of each axis of a study's waveforms, and when it is replaced."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from alwpr_cli.config import Config
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.outputs.grid import build_grid, is_too_coarse
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.outputs.waveforms import Waveform

# The grid resolves this many evenly spaced runs, which bounds its cost in a large study.
MAX_RESOLVED_RUN_COUNT = 64

type RunValues = Mapping[str, FloatArray]


def select_grids(
    config: Config,
    raw_layout: OutputLayout,
    runs: Sequence[RunValues],
    previous: Mapping[str, FloatArray],
    fitted_count: int,
) -> dict[str, FloatArray]:
    """Return the grid of each axis, over the range that all `runs` cover. No waveform is extrapolated.

    A new grid refits the surrogate. So a `previous` grid is kept unless that range changed, which a random
    sequence of n runs does about log(n) times, or it is too coarse when the run count reaches a power of 2.

    Args:
        config: The study's config.
        raw_layout: Its outputs before resampling.
        runs: The values of each successful run, in order.
        previous: The current grids, by axis name.
        fitted_count: The number of runs that the surrogate has.
    """
    axis_names, grids = config.axis_names, {}
    names = [name for name in axis_names if name in raw_layout.shapes and runs]
    sample = runs[:: math.ceil(len(runs) / MAX_RESOLVED_RUN_COUNT) or 1]
    has_doubled = len(runs).bit_length() > fitted_count.bit_length()
    for axis in dict.fromkeys(axis_names[name] for name in names):
        lows, highs = get_ranges(runs, axis).T
        start, end = config.output_sections[axis].span or (-math.inf, math.inf)
        start, end = max(start, lows.max()), min(end, highs.min())
        grid = previous.get(axis)
        if grid is not None and (grid[0], grid[-1]) != (start, end):
            grid = None
        if grid is None or has_doubled:
            outputs = [
                [Waveform.from_series(values[axis], values[name]) for values in sample]
                for name in names
                if axis_names[name] == axis
            ]
            if grid is None or is_too_coarse(grid, outputs):
                grid = build_grid(outputs, start, end)
        grids[axis] = grid
    return grids


def apply_grids(
    config: Config, raw_layout: OutputLayout, grids: Mapping[str, FloatArray]
) -> OutputLayout | None:
    """Return `raw_layout` without the axes and with each waveform on its grid; None if one has no grid."""
    axis_names = {name: axis for name, axis in config.axis_names.items() if name in raw_layout.shapes}
    if not grids.keys() >= set(axis_names.values()):
        return None
    axes = {name: grids[axis] for name, axis in axis_names.items()}
    shapes = {
        name: axes[name].shape if name in axes else shape
        for name, shape in raw_layout.shapes.items()
        if name not in config.axis_names.values()
    }
    return OutputLayout(shapes, axes, axis_names) if shapes else None


def get_ranges(runs: Sequence[RunValues], axis: str) -> FloatArray:
    """Return the (runs, 2) lowest and highest values of the monotonic output `axis`."""
    return np.sort([(values[axis][0], values[axis][-1]) for values in runs])
