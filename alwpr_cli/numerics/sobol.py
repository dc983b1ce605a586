"""Scrambled Sobol points."""

import numpy as np

from alwpr_cli.core.arrays import FloatArray


def sample_sobol(count: int, dimension: int, rng: np.random.Generator) -> FloatArray:
    """(count, dimension): the start of a scrambled sequence in the unit cube."""
    from scipy.stats import qmc  # half a second to import, which `predict` need not pay

    return qmc.Sobol(dimension, rng=rng).random_base2(max(count - 1, 0).bit_length())[:count]
