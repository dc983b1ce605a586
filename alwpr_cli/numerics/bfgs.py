"""BFGS with early termination of a start that is unlikely to improve on the incumbent.

SciPy's BFGS has no such rule, and its overhead exceeds the cost of a small process's likelihood.
"""

from collections.abc import Callable

import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.arithmetic import TINY

# Improvement is measured over this many iterations, since a single one may stall.
PROGRESS_WINDOW = 4
# That improvement is extrapolated over this many windows, a generous bound on what remains.
MAX_PROJECTED_WINDOWS = 16.0
# No variable changes by more of its scale in one iteration, which keeps the objective finite.
MAX_SCALED_STEP = 2.0
# Few iterations suffice, since the next model update resumes from the result.
MAX_ITERATIONS = 60


def minimize_bfgs(
    objective: Callable[[FloatArray], tuple[float, FloatArray]],
    start: FloatArray,
    scales: FloatArray,
    min_improvement: float,
    incumbent_value: float = np.inf,
) -> tuple[FloatArray, float]:
    """Return the (k,) minimiser and its value (Nocedal and Wright 2006, Eq. 6.17, with Armijo backtracking).

    `objective` returns a value, which may be infinite, and a (k,) gradient. `scales` (k,) are typical step
    sizes. The iteration stops when a window improves the value by less than `min_improvement`, or when
    MAX_PROJECTED_WINDOWS such windows would not reach `incumbent_value`.
    """
    point, (value, gradient) = start, objective(start)
    inverse_hessian, history = np.diag(scales**2), [value]
    for iteration in range(MAX_ITERATIONS if np.isfinite(value) else 0):
        step = -inverse_hessian @ gradient
        step *= min(1.0, (MAX_SCALED_STEP if iteration else 0.5) / float(np.abs(step / scales).max() + TINY))
        for _ in range(6):
            slope = step @ gradient
            new_value, new_gradient = objective(point + step)
            if new_value <= value + 1e-4 * slope:
                break
            excess = new_value - value - slope
            step *= max(0.1, float(-0.5 * slope / excess)) if np.isfinite(new_value) else 0.2
        else:
            break
        gradient_change = new_gradient - gradient
        if (curvature := step @ gradient_change) > 1e-10:
            if iteration == 0:
                inverse_hessian *= min(1.0, float(4 * curvature / np.sum((scales * gradient_change) ** 2)))
            image = inverse_hessian @ gradient_change / curvature
            half_update = np.outer(step, 0.5 * (1 + gradient_change @ image) / curvature * step - image)
            inverse_hessian += half_update + half_update.T
        else:
            inverse_hessian *= 2.0
        point, value, gradient = point + step, new_value, new_gradient
        history.append(value)
        if iteration >= PROGRESS_WINDOW:
            improvement = history[-1 - PROGRESS_WINDOW] - value
            is_dominated = value - MAX_PROJECTED_WINDOWS * improvement > incumbent_value
            if improvement < min_improvement or (iteration >= 2 * PROGRESS_WINDOW and is_dominated):
                break
    return point, value
