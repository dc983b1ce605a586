"""The interface of a sampling goal. A goal works with every surrogate, through `FittedModel`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.model import FittedModel
from alwpr_cli.surrogates.protocol import CandidateSet


@dataclass(frozen=True)
class Progress:
    error: float  # compared with `sampling.tolerance`; infinite while it is unknown
    diagnostics: dict[str, float] = field(default_factory=dict)  # for the study's history


class Goal(ABC):
    """Results depend on the arguments alone, so that a resumed study repeats them."""

    @abstractmethod
    def propose_batch(
        self, model: FittedModel, candidates: CandidateSet, batch_size: int, rng: np.random.Generator
    ) -> FloatArray:
        """Return (batch_size, d) distinct points to run next, in standard coordinates."""

    @abstractmethod
    def assess_progress(self, model: FittedModel) -> Progress:
        """Return how far `model` is from meeting the goal."""

    def estimate_progress(self, model: FittedModel) -> Progress:
        """Like `assess_progress`, but it may be coarse and quick while the tolerance is clearly not met."""
        return self.assess_progress(model)

    def adjust_batch_size(self, batch_size: int) -> int:
        """Return the default size of a batch, given the `batch_size` that suits the method."""
        return batch_size

    def validate_outputs(self, layout: OutputLayout) -> None:  # noqa: B027
        """Raise UsageError if the goal refers to an output that `layout` does not have."""
