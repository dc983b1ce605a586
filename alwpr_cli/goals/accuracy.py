"""The default goal: a small RMS error under the input distribution, for every output."""

import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.goals.protocol import Goal, Progress
from alwpr_cli.surrogates.model import FittedModel
from alwpr_cli.surrogates.protocol import CandidateSet


class AccuracyGoal(Goal):
    """Each method has its own acquisition function for this goal, as published."""

    def propose_batch(
        self, model: FittedModel, candidates: CandidateSet, batch_size: int, rng: np.random.Generator
    ) -> FloatArray:
        return model.propose_batch(candidates, batch_size, rng)

    def assess_progress(self, model: FittedModel) -> Progress:
        return Progress(model.error_bound)
