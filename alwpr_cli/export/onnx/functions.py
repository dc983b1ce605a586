"""The numerical functions that ONNX lacks in float64, built from those that it has."""

import numpy as np
from numpy.polynomial.chebyshev import Chebyshev, cheb2poly
from scipy.linalg import solve_triangular
from scipy.special import erfcx

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.export.onnx.graph import Tensor

# Only diagonal blocks of this size are inverted, which about halves the file and limits rounding error.
SUBSTITUTION_BLOCK_SIZE = 64
# The Chebyshev series of the normal distribution function is then accurate to 1e-12.
ERFC_DEGREE = 22


def compute_expm1(x: Tensor) -> Tensor:
    """Return exp(x) - 1 without cancellation near 0."""
    return (0.5 * x).apply("Tanh") * (x.apply("Exp") + 1.0)


def compute_log1p(x: Tensor) -> Tensor:
    """Return log(1 + x), with a first-order correction for the rounding error of the sum."""
    rounded = 1.0 + x
    return rounded.apply("Log") + (x - (rounded - 1.0)) / rounded


def compute_arcsinh(x: Tensor) -> Tensor:
    squares = x.square()
    return x.apply("Sign") * compute_log1p(x.apply("Abs") + squares / (1.0 + (1.0 + squares).apply("Sqrt")))


def compute_normal_cdf(z: Tensor) -> Tensor:
    """Return Φ(z), to a small relative error in the lower tail.

    With t = 2 / (2 + x), the logarithm of exp(x²) erfc(x) / t is a smooth function of t in [0, 1].
    """
    series = Chebyshev.interpolate(lambda t: np.log(erfcx(2 / t - 2) / t), ERFC_DEGREE, domain=[0, 1])
    x = z.apply("Abs") / np.sqrt(2)
    t = 2.0 / (2.0 + x)
    argument, (polynomial, *coefficients) = 2.0 * t - 1.0, cheb2poly(series.coef)[::-1]
    for coefficient in coefficients:
        polynomial = argument * polynomial + coefficient
    tail = 0.5 * t * (polynomial - x.square()).apply("Exp")
    return (1.0 - tail).replace_where(z.apply("Less", 0.0), tail)


def compute_squared_differences(points: Tensor, references: FloatArray) -> Tensor:
    """Return the (D, n, m) squared differences between (n, D) `points` and (D, m) `references`."""
    return (points.apply("Transpose").apply("Unsqueeze", [2]) - references[:, None]).square()


def compute_squared_distances(points: Tensor, references: FloatArray) -> Tensor:
    """Return the (n, m) squared distances between (n, D) `points` and (D, m) `references`."""
    return compute_squared_differences(points, references).apply("ReduceSum", [0], keepdims=0)


def divide_by_triangular(rows: Tensor, upper: FloatArray) -> Tensor:
    """Return X with X @ `upper` = `rows`, by block forward substitution. Shapes are (n, m) and (m, m)."""
    blocks: list[Tensor] = []
    for start in range(0, len(upper), SUBSTITUTION_BLOCK_SIZE):
        span = slice(start, start + SUBSTITUTION_BLOCK_SIZE)
        residual = rows.slice_columns(span.start, span.stop)
        if blocks:
            residual -= Tensor.append_columns(*blocks) @ upper[:start, span]
        diagonal = upper[span, span]
        inverse = solve_triangular(diagonal, np.eye(len(diagonal)))
        # The kriging variance cancels to rounding error, so it needs a step of iterative refinement.
        estimate = residual @ inverse
        blocks.append(estimate + (residual - estimate @ diagonal) @ inverse)
    return Tensor.append_columns(*blocks)
