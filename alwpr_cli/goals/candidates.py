"""The candidate points that a goal selects a batch from."""

import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.surrogates.model import FittedModel
from alwpr_cli.surrogates.protocol import CandidateSet

# The default number of candidates: dense in a few dimensions, and cheap beside a model update.
MIN_CANDIDATE_COUNT = 2048
# A large batch gets this many candidates per run.
CANDIDATES_PER_RUN = 16


def sample_candidates(
    model: FittedModel,
    pending: FloatArray,
    batch_size: int,
    rng: np.random.Generator,
    count: int | None = None,
) -> CandidateSet:
    """Sample `count` points of the input distribution, and drop those where a run would probably fail.

    `pending` is the (m, d) points of such runs. At least `batch_size` candidates remain.
    """
    count = count or max(MIN_CANDIDATE_COUNT, CANDIDATES_PER_RUN * batch_size)
    points = model.inputs.sample(max(count, batch_size), rng)
    is_feasible = model.failures.is_feasible(points)
    safest = np.argsort(~is_feasible, kind="stable")[: max(batch_size, is_feasible.sum())]
    return CandidateSet(points[np.sort(safest)], pending, model.failures.is_feasible)
