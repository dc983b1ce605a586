"""Constants and element-wise operations that several analyses share."""

import numpy as np

from alwpr_cli.core.arrays import FloatArray

# The half-width of a normal 95% interval, in standard deviations.
Z_95 = 1.96
# Added to a divisor or to a logarithm's argument that may be exactly 0.
TINY = 1e-300


def divide_safely(numerator: FloatArray, denominator: FloatArray, default: float = 1.0) -> FloatArray:
    """Return numerator / denominator, and `default` where the denominator is not positive."""
    return np.divide(numerator, denominator, out=np.full_like(numerator, default), where=denominator > 0)
