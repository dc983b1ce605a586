"""Runs far out in the tails of each input, where a regime that no other run shows may begin."""

import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.inputs import InputDistribution

# A probe leaves a probability of 3e-5 beyond it, below that of most failure modes of interest.
PROBE_SCORE = 4.0
# A tail needs no probe once any run has reached this normal score.
EXPLORED_SCORE = 3.5


def list_tail_probes(inputs: InputDistribution, run_points: FloatArray) -> FloatArray:
    """Return a (k, d) point for each unbounded tail that none of the (n, d) `run_points` has reached.

    The other inputs are at their conditional medians. The design reaches the ends of a bounded input anyway.
    """
    limits = inputs.from_copula(np.outer([-EXPLORED_SCORE, EXPLORED_SCORE], np.ones(inputs.dimension)))
    is_unexplored = np.array([run_points.min(axis=0) > limits[0], run_points.max(axis=0) < limits[1]])
    sides, axes = np.nonzero(is_unexplored & np.isinf(inputs.bounds))
    return inputs.from_copula(PROBE_SCORE * (2 * sides - 1)[:, None] * inputs.correlation[axes])
