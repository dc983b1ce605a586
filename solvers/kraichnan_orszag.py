"""The Kraichnan-Orszag three-mode system (Chen and Zabaras, 2013, Section 3.1)."""

from collections.abc import Callable

import numpy as np
from alwpr_cli.solvers.options import validate_choice

from alwpr_cli.numerics.jit import compile_kernel
from alwpr_cli.plugins import Coordinates, Plugin

TIME_STEP = 0.01
STEPS_PER_RECORD = 10
RECORD_COUNT = 100

# The state at t = 0 in the three cases of the literature, by number of inputs.
INITIAL_CONDITIONS: dict[int, Callable[..., tuple[float, float, float]]] = {
    1: lambda x1: (1.0, 0.1 * x1, 0.0),
    2: lambda x1, x2: (1.0, 0.1 * x1, x2),
    3: lambda x1, x2, x3: (x1, x2, x3),
}


def plugin(dimensions: int = 2) -> Plugin:
    """Create the solver with inputs x1 to x`dimensions`, and outputs y1, y2, y3 at t = 0.1, 0.2, ..., 10."""
    validate_choice("dimensions", dimensions, INITIAL_CONDITIONS)
    inputs = dict.fromkeys(f"x{i + 1}" for i in range(dimensions))
    outputs = ("y1", "y2", "y3")

    def solve(**x: float) -> dict[str, np.ndarray]:
        history = np.empty((3, RECORD_COUNT))
        y1, y2, y3 = map(float, INITIAL_CONDITIONS[dimensions](**x))
        _integrate_system(y1, y2, y3, history)
        return dict(zip(outputs, history, strict=True))

    times = TIME_STEP * STEPS_PER_RECORD * np.arange(1, RECORD_COUNT + 1, dtype=np.float64)
    return Plugin(solve, inputs, dict.fromkeys(outputs, Coordinates(times[:, None], "t")))


@compile_kernel()
def _compute_rates(y1: float, y2: float, y3: float) -> tuple[float, float, float]:
    """Return the right-hand side of Eq. 3.1."""
    return y1 * y3, -y2 * y3, y2 * y2 - y1 * y1


@compile_kernel()
def _integrate_system(y1: float, y2: float, y3: float, history: np.ndarray) -> None:
    """Fill the (3, records) `history` by the classical Runge-Kutta method."""
    h = TIME_STEP
    for record in range(history.shape[1]):
        for _ in range(STEPS_PER_RECORD):
            a1, a2, a3 = _compute_rates(y1, y2, y3)
            b1, b2, b3 = _compute_rates(y1 + h / 2 * a1, y2 + h / 2 * a2, y3 + h / 2 * a3)
            c1, c2, c3 = _compute_rates(y1 + h / 2 * b1, y2 + h / 2 * b2, y3 + h / 2 * b3)
            d1, d2, d3 = _compute_rates(y1 + h * c1, y2 + h * c2, y3 + h * c3)
            y1 += h / 6 * (a1 + 2 * b1 + 2 * c1 + d1)
            y2 += h / 6 * (a2 + 2 * b2 + 2 * c2 + d2)
            y3 += h / 6 * (a3 + 2 * b3 + 2 * c3 + d3)
        history[0, record], history[1, record], history[2, record] = y1, y2, y3
