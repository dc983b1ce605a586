"""The evaluation of a checked expression at n samples.

Every value has the shape (n, k), with k = 1 for a single number. A value that all samples share has n = 1.
"""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from alwpr_cli.config.expressions import Call, Name, Node, Number
from alwpr_cli.config.scope import UNARY_FUNCTIONS
from alwpr_cli.core.arrays import FloatArray

# The (n, k) values of each name.
type Variables = Mapping[str, FloatArray]

# `at` accepts a time this fraction of the duration outside the axis, since solvers round their end times.
AXIS_MARGIN = 1e-3


def evaluate_expression(root: Node, variables: Variables) -> FloatArray:
    """Return the (n, k) values of the `root` of an `Expression`. A condition is 1 or 0.

    A crossing that never occurs is +inf, and any other undefined value is NaN.
    """
    match root:
        case Number(value):
            return np.full((1, 1), value, float)
        case Name(name):
            return variables[name]
    assert isinstance(root, Call)
    return apply_function(root.function, *(evaluate_expression(node, variables) for node in root.arguments))


@np.errstate(all="ignore")
def apply_function(function: str, *arguments: FloatArray) -> FloatArray:
    """Apply the function or operator of a `Call` to the (n, k) values of its `arguments`."""
    return np.asarray(_FUNCTIONS[function](*arguments), float)


def _integrate_waveform(values: FloatArray, axis: FloatArray) -> FloatArray:
    """Apply the trapezoidal rule on the (1, k) `axis`."""
    steps = np.pad(np.diff(axis[0]), 1)
    return values @ (steps[:-1] + steps[1:])[:, None] / 2


def _compute_mean(values: FloatArray, axis: FloatArray | None = None) -> FloatArray:
    if axis is None or axis.size == 1:
        return values.mean(axis=1, keepdims=True)
    return _integrate_waveform(values, axis) / np.ptp(axis)


def _interpolate_waveform(values: FloatArray, times: FloatArray, axis: FloatArray) -> FloatArray:
    """Interpolate (n, k) `values` linearly at (n, 1) `times`."""
    grid, margin = axis[0], AXIS_MARGIN * np.ptp(axis)
    positions = np.interp(np.nan_to_num(times), grid, np.arange(len(grid)))
    before, after = (np.take_along_axis(values, f(positions).astype(int), 1) for f in (np.floor, np.ceil))
    is_inside = (grid[0] - margin <= times) & (times <= grid[-1] + margin)
    return np.where(is_inside, before + (after - before) * (positions % 1), np.nan)


def _find_first_crossing(values: FloatArray, level: FloatArray, axis: FloatArray) -> FloatArray:
    """Return the (n, 1) first times at which the linear interpolant of `values` equals `level`."""
    gaps, grid = values - level, axis[0]
    has_reached = gaps * np.sign(gaps[:, :1]) <= 0
    stops = has_reached.argmax(axis=1, keepdims=True)
    starts = np.maximum(stops - 1, 0)
    before, after = (np.take_along_axis(gaps, indices, 1) for indices in (starts, stops))
    times = grid[starts] + (grid[stops] - grid[starts]) * np.where(stops > 0, before / (before - after), 0)
    missing_times = np.where(np.isnan(gaps[:, :1]), np.nan, np.inf)
    return np.where(np.take_along_axis(has_reached, stops, 1), times, missing_times)


def _make_reduction(function: np.ufunc) -> Callable[..., Any]:
    """Return `function` over the entries of a single argument, or else entry by entry over the arguments."""
    return lambda first, *others: (
        reduce(function, others, first) if others else function.reduce(first, axis=1, keepdims=True)
    )


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in (*UNARY_FUNCTIONS, "atan2", "hypot", "pow", "where")},
    "+": np.add,
    "-": lambda first, second=None: -first if second is None else first - second,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.mod,
    "**": np.pow,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "not": np.logical_not,
    "[]": lambda values, index: values[:, [int(index.item())]],
    **dict.fromkeys(("max", "any", "or"), _make_reduction(np.maximum)),
    **dict.fromkeys(("min", "all", "and"), _make_reduction(np.minimum)),
    "sum": _make_reduction(np.add),
    "mean": _compute_mean,
    "integral": _integrate_waveform,
    "at": _interpolate_waveform,
    # Not for users: it restores the crossings that a direct model has as values at a cap.
    "uncensor": lambda times, cap: np.where(times >= cap, np.inf, times),
    "first_crossing": _find_first_crossing,
    "last_crossing": lambda *arguments: _find_first_crossing(*(array[:, ::-1] for array in arguments)),
}
