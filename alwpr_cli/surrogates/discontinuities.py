"""The error from the unknown location of a discontinuity.

A surrogate with a step fits every run, also in cross-validation, although the true step could lie anywhere
between two runs. Only an adaptive design tests that location.
"""

import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.neighbors import find_nearest
from alwpr_cli.surrogates.protocol import Posterior

# Chebyshev nodes per segment, enough for the last coefficients of a smooth function to vanish.
NODE_COUNT = 17


def estimate_discontinuity_variance(
    posterior: Posterior, points: FloatArray, run_points: FloatArray
) -> FloatArray:
    """Return the (n, r) squared error of the coefficients that a step may hide, at (n, d) `points`.

    A step shows in the last two Chebyshev coefficients along the segment from a point to its nearest run.
    """
    segments = run_points[find_nearest(points, run_points)[0]] - points
    chebyshev = np.zeros((2, len(points), posterior.basis.rank))
    for angle in np.pi * (np.arange(NODE_COUNT) + 0.5) / NODE_COUNT:
        weights = np.cos(angle * (NODE_COUNT - np.array([1, 2])))[:, None, None]
        chebyshev += 2 * weights * posterior.predict_mean(points + (1 + np.cos(angle)) / 2 * segments)
    return np.mean(chebyshev**2, axis=0)
