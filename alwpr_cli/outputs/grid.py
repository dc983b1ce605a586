"""The grid on which the waveforms of all runs are compared."""

from collections.abc import Sequence

import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.outputs.waveforms import Waveform

# The grid starts with this many quantiles of the solver's steps: enough for a smooth plot.
INITIAL_POINT_COUNT = 129
# It is refined until straight lines between its points miss no step by this fraction of the output's range,
TOLERANCE = 1e-3
# but to no more points than this multiple of a typical run's, which bounds the cost of noise or moving edges,
MAX_POINTS_PER_STEP = 2
# or than this many, if that is more.
MIN_POINT_LIMIT = 1000
# A grid is replaced only for this error, since that refits the surrogate.
REPLACEMENT_TOLERANCE = 1e-2


def build_grid(outputs: Sequence[Sequence[Waveform]], start: float, end: float) -> FloatArray:
    """Return the ascending grid from `start` to `end`, which every waveform must cover.

    Its other points are steps of the solver, so it is logarithmic if those are. Steps that all runs share
    are used as they are.

    Args:
        outputs: For each output over one axis, its waveform in each of the same runs.
        start: The first time.
        end: The last time.
    """
    steps = [wave.times[(start < wave.times) & (wave.times < end)] for wave in outputs[0]]
    if all(np.array_equal(times, steps[0]) for times in steps):
        return np.concatenate([[start], steps[0], [end]])
    quantiles = np.quantile(np.concatenate(steps), np.linspace(0, 1, INITIAL_POINT_COUNT), method="nearest")
    grid = np.union1d(quantiles, [start, end])
    point_limit = max(MIN_POINT_LIMIT, MAX_POINTS_PER_STEP * int(np.median([*map(len, steps)])))
    while len(grid) < point_limit:
        # Split each interval at its worst step (Douglas and Peucker 1973), the worst intervals first.
        times, errors = _find_unresolved_steps(outputs, grid, TOLERANCE)
        if not len(times):
            break
        times = times[np.argsort(-errors, kind="stable")]
        worst_indices = np.sort(np.unique(np.searchsorted(grid, times), return_index=True)[1])
        grid = np.union1d(grid, times[worst_indices[: point_limit - len(grid)]])
    return grid


def is_too_coarse(grid: FloatArray, outputs: Sequence[Sequence[Waveform]]) -> bool:
    """Return whether `grid` misses a visible feature of `outputs`, which are as in `build_grid`."""
    return len(_find_unresolved_steps(outputs, grid, REPLACEMENT_TOLERANCE)[0]) > 0


def _find_unresolved_steps(
    outputs: Sequence[Sequence[Waveform]], grid: FloatArray, tolerance: float
) -> tuple[FloatArray, FloatArray]:
    """Return the times and relative errors of the steps that lines between points of `grid` miss."""
    unresolved_times, relative_errors = [np.empty(0)], [np.empty(0)]
    for waves in outputs:
        value_range = max(wave.values.max() for wave in waves) - min(wave.values.min() for wave in waves)
        for wave in waves if value_range else ():
            lines = np.interp(wave.times, grid, wave.resample(grid), left=np.nan, right=np.nan)
            errors = np.abs(lines - wave.values) / value_range
            is_unresolved = (errors > tolerance) & ~np.isin(wave.times, grid)
            unresolved_times.append(wave.times[is_unresolved])
            relative_errors.append(errors[is_unresolved])
    return np.concatenate(unresolved_times), np.concatenate(relative_errors)
