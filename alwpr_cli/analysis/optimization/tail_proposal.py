"""Importance sampling about the most probable failure points of a design, as in FORM.

Subset simulation finds such a proposal with far more evaluations, too many to repeat for each design.
Shapes: p starting points, q random scores.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri, softmax

from alwpr_cli.analysis.optimization.measures import MAX_PROBIT
from alwpr_cli.config.optimization import Measure
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.arithmetic import TINY
from alwpr_cli.numerics.neighbors import compute_squared_distances
from alwpr_cli.numerics.rare_events import DEFENSIVE_WEIGHT, ImportanceProposal

# Without centres, a proposal is wide enough for about this reliability index.
DEFAULT_RELIABILITY_INDEX = 4.0
# The search follows this many directions, so that it finds several failure modes.
START_COUNT = 8
# Two directions whose cosine exceeds this would lead to the same failure point.
MAX_START_COSINE = 0.8
# A centre needs to be right only to a fraction of a standard deviation, which takes this many iterations.
ITERATION_COUNT = 4
# Then it is projected on the limit state this often, which also reaches the corner of two joint conditions.
PROJECTION_COUNT = 2
# The full step oscillates on a curved limit state.
DAMPING = 0.7
# The finite difference in normal scores. It is long, so that it spans a surrogate's ripples.
DIFFERENCE_STEP = 0.25


class CenteredProposal(ImportanceProposal):
    """Unit normals at (p, q) `centers` with (p,) `shares`, and the two defensive components."""

    def __init__(self, centers: FloatArray, shares: FloatArray) -> None:
        count, dimension = centers.shape
        radius = shares @ np.linalg.norm(centers, axis=1) if count else DEFAULT_RELIABILITY_INDEX
        weights = np.append([DEFENSIVE_WEIGHT, 2 * DEFENSIVE_WEIGHT], (1 - 3 * DEFENSIVE_WEIGHT) * shares)
        self.weights = weights if count else np.array([DEFENSIVE_WEIGHT, 1 - DEFENSIVE_WEIGHT])
        self.means, self.stds = np.pad(centers, ((2, 0), (0, 0))), np.ones((2 + count, dimension))
        self.stds[1] = np.sqrt(1 + radius**2 / dimension)


def find_tail_proposal(
    measure: Measure,
    evaluate_scores: Callable[[FloatArray], FloatArray],
    scores: FloatArray,
    values: FloatArray,
) -> CenteredProposal:
    """Iterate as Rackwitz and Fiessler (1978) do, to where `measure` is determined.

    Args:
        measure: A probability or a quantile.
        evaluate_scores: Maps (n, q) scores to the (n,) values of its integrand.
        scores: (n, q), a wide sample whose first row is the origin.
        values: (n,), `evaluate_scores(scores)`.
    """
    is_quantile, dimension = measure.kind == "quantile", scores.shape[1]
    sign = 1 if (measure.level > 0.5 if is_quantile else values[0] <= 0) else -1
    centers = _select_starts(scores[1:], sign * (values[1:] - values[0]))
    stencil = DIFFERENCE_STEP * np.eye(1 + dimension, dimension, -1)
    for iteration in range(ITERATION_COUNT + PROJECTION_COUNT * (not is_quantile)):
        table = sign * evaluate_scores(np.concatenate(centers[:, None] + stencil)).reshape(len(centers), -1)
        gradients = (table[:, 1:] - table[:, :1]) / DIFFERENCE_STEP
        slopes = np.linalg.norm(gradients, axis=1)
        directions = gradients / (slopes[:, None] + TINY)
        gaps = is_quantile * table[:, 0].max() - table[:, 0]
        shortfalls = np.clip(gaps, -MAX_PROBIT * (slopes + TINY), MAX_PROBIT * (slopes + TINY)) / (
            slopes + TINY
        )
        distances = np.linalg.norm(centers, axis=1) + np.maximum(shortfalls, 0)
        if iteration < ITERATION_COUNT:
            radii = np.clip(np.vecdot(directions, centers) + shortfalls, 0, MAX_PROBIT)
            targets = directions * (abs(ndtri(measure.level)) if is_quantile else radii[:, None])
            centers = centers + DAMPING * (slopes[:, None] > 0) * (targets - centers)
        else:
            centers = centers + directions * np.maximum(shortfalls, 0)[:, None]
            centers /= np.maximum(np.linalg.norm(centers, axis=1, keepdims=True) / MAX_PROBIT, 1)
    # A mode's share is the root of its probability, however many of the centres have converged to it.
    multiplicities = np.exp(-compute_squared_distances(centers, centers) / 2).sum(axis=1)
    return CenteredProposal(centers, softmax(-(distances**2) / 4 - np.log(multiplicities)))


def _select_starts(scores: FloatArray, increases: FloatArray) -> FloatArray:
    """Return the (p, q) `scores` in distinct directions where the (n,) `increases` per radius are largest."""
    radii = np.linalg.norm(scores, axis=1)
    directions, selected = scores / radii[:, None], list[int]()
    remaining = np.argsort(-increases / radii, kind="stable")
    while len(remaining) and len(selected) < START_COUNT:
        selected.append(remaining[0])
        remaining = remaining[directions[remaining] @ directions[remaining[0]] < MAX_START_COSINE]
    return scores[selected]
