"""A sample of the inputs for acquisition functions, which reaches farther into the tails."""

import numpy as np
from scipy.special import ndtri

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.numerics.selection import select_greedy_batch
from alwpr_cli.numerics.sobol import sample_sobol
from alwpr_cli.surrogates.protocol import CandidateSet

# Normal scores are clipped to this, since a solver is likely to fail at more extreme inputs.
MAX_NORMAL_SCORE = 5.0
# The proposal's std exceeds 1 by this over sqrt(d + 2), which bounds the variance of the importance weights.
PROPOSAL_WIDENING = 1.5
# Exploration selects from this many points, whose farthest have a probability of about 1e-5 beyond them.
MIN_EXPLORATION_SIZE = 128


def draw_importance_sample(
    inputs: InputDistribution, min_count: int, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Return (n, d) points that oversample the tails, where errors are large, and (n,) importance weights.

    n is the first power of two that is at least `min_count`.
    """
    std = 1 + PROPOSAL_WIDENING / np.sqrt(inputs.dimension + 2)
    uniforms = sample_sobol(1 << (min_count - 1).bit_length(), inputs.dimension, rng)
    scores = std * ndtri(np.clip(uniforms, 1e-12, None))
    log_weights = 0.5 * (std**-2 - 1) * np.vecdot(scores, scores) + inputs.dimension * np.log(std)
    return inputs.from_scores(np.clip(scores, -MAX_NORMAL_SCORE, MAX_NORMAL_SCORE)), np.exp(log_weights)


def explore_inputs(
    inputs: InputDistribution,
    run_points: FloatArray,
    candidates: CandidateSet,
    count: int,
    rng: np.random.Generator,
) -> FloatArray:
    """Return (count, d) points far from the (m, d) `run_points`, to find where a constant output changes."""
    points = draw_importance_sample(inputs, max(MIN_EXPLORATION_SIZE, 8 * count), rng)[0]
    if len(points := points[candidates.is_feasible(points)]) < count:
        points = candidates.points
    return points[select_greedy_batch(points, run_points, count)]
