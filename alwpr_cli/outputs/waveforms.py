"""A run's output as a function of time, or of any other axis, on the solver's own steps."""

from dataclasses import dataclass

import numpy as np

from alwpr_cli.core.arrays import FloatArray

# A jump is spread over this fraction of the step before it: too short to show, but with a finite slope.
JUMP_WIDTH_FRACTION = 1e-6


@dataclass(frozen=True)
class Waveform:
    times: FloatArray  # (steps,), strictly ascending
    values: FloatArray  # (steps, ...)

    @classmethod
    def from_series(cls, times: FloatArray, values: FloatArray) -> Waveform:
        """Create a waveform from monotonic (steps,) `times`, and (steps, ...) `values`.

        A repeated time is a jump from the first of its values to the last, which holds at that time.
        """
        if times[0] > times[-1]:
            times, values = times[::-1], values[::-1]
        steps = np.diff(times)
        if steps.all():
            return cls(times, values)
        previous_steps, is_last = np.append(0, steps), np.append(steps > 0, True)
        before_jump = np.minimum(times - JUMP_WIDTH_FRACTION * previous_steps, np.nextafter(times, -np.inf))
        is_kept = is_last | (before_jump > np.append(np.inf, times[:-1]))
        return cls(np.where(is_last, times, before_jump)[is_kept], values[is_kept])

    def resample(self, grid: FloatArray) -> FloatArray:
        """Return the (size, ...) values at the (size,) times `grid`; NaN outside `times`.

        The monotone cubic (Fritsch and Butland 1984) follows the long steps of a high-order integrator far
        better than a line does, and stays between neighboring values at an edge, a floor or a cap.
        """
        if np.array_equal(grid, self.times):
            return self.values
        from scipy.interpolate import PchipInterpolator  # slow to import

        is_unknown = np.isnan(self.values)  # only in a derivative
        with np.errstate(over="ignore"):  # the reciprocal of a denormal slope, which gives a slope of 0
            cubic = PchipInterpolator(self.times, np.nan_to_num(self.values), extrapolate=False)
        return np.where(is_unknown.any(axis=0), np.nan, cubic(grid))


def find_axis_error(name: str, times: FloatArray) -> str:
    """Return why `times`, the values of the output `name`, cannot be an axis; or else ""."""
    steps = np.diff(times.ravel())
    if not steps.any():
        return f"the axis '{name}' has fewer than 2 distinct values"
    if steps.min() < 0 < steps.max():
        return f"the axis '{name}' both rises and falls"
    return ""
