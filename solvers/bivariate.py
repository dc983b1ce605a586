"""Five test functions on the unit square (Stripling and McClarren, 2011, Appendix).

Each returns its value and its derivatives by x1 and x2.
"""

from math import cos, exp, pi, sin

from alwpr_cli.solvers.options import validate_choice

from alwpr_cli.plugins import Plugin, derivative_name


def evaluate_simple(x1: float, x2: float) -> tuple[float, ...]:
    return _scale_values(10.391, (x1 - 0.4) * (x2 - 0.6) + 0.36, x2 - 0.6, x1 - 0.4)


def evaluate_radial(x1: float, x2: float) -> tuple[float, ...]:
    u, v = x1 - 0.5, x2 - 0.5
    squared_radius = u**2 + v**2
    slope = 1.5 - 4 * squared_radius
    return _scale_values(24.234, squared_radius * (0.75 - squared_radius), slope * u, slope * v)


def evaluate_harmonic(x1: float, x2: float) -> tuple[float, ...]:
    z = complex(x1 - 0.5, x2 - 0.5)  # the paper's quintic is the real part of z^5
    slope = 0.05 + 5 * z**4
    return _scale_values(42.659, 0.1 + (0.05 * z + z**5).real, slope.real, -slope.imag)


def evaluate_additive(x1: float, x2: float) -> tuple[float, ...]:
    f, df = _evaluate_chirp(x1 - 0.6, 3 * pi, growth=2, exponent=2 * x1 - 1)
    g, dg = _evaluate_chirp(x2 - 0.9, 4 * pi, growth=3, exponent=3 * (x2 - 0.5))
    return _scale_values(1.3356, 1.5 * (1 - x1) + f + g, df - 1.5, dg)


def evaluate_complicated(x1: float, x2: float) -> tuple[float, ...]:
    f, df = _evaluate_chirp(x1 - 0.6, 13, growth=1, exponent=x1)
    g, dg = exp(-x2) * sin(7 * x2), exp(-x2) * (7 * cos(7 * x2) - sin(7 * x2))
    return _scale_values(1.9, 1.35 + f * g, df * g, f * dg)


_EVALUATORS = evaluate_simple, evaluate_radial, evaluate_harmonic, evaluate_additive, evaluate_complicated
FUNCTIONS = {function.__name__.removeprefix("evaluate_"): function for function in _EVALUATORS}


def plugin(function: str = "complicated", gradients: bool = False) -> Plugin:
    """Create the solver with inputs x1 and x2 and output y, and with `gradients` its two derivatives."""
    validate_choice("function", function, FUNCTIONS)
    validate_choice("gradients", gradients, (True, False))
    names = ["y", derivative_name("y", "x1"), derivative_name("y", "x2")] if gradients else ["y"]

    def solve(x1: float, x2: float) -> dict[str, float]:
        return dict(zip(names, FUNCTIONS[function](x1, x2), strict=False))

    return Plugin(solve, {"x1": None, "x2": None})


def _evaluate_chirp(u: float, rate: float, growth: float, exponent: float) -> tuple[float, float]:
    """Return exp(exponent) sin(rate u²) and its derivative by u. `growth` is d(exponent)/du."""
    value = exp(exponent) * sin(rate * u**2)
    return value, growth * value + 2 * rate * u * exp(exponent) * cos(rate * u**2)


def _scale_values(factor: float, *values: float) -> tuple[float, ...]:
    return tuple(factor * value for value in values)
