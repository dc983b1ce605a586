"""Prequential errors: those on runs that were predicted before the surrogate was fitted to them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from alwpr_cli.core.arrays import FloatArray, State
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.protocol import Prediction


class Window(NamedTuple):
    """The most recent runs: a fraction of all runs, within limits."""

    fraction: float
    min_count: int
    max_count: int

    def get_slice(self, run_count: int) -> slice:
        return slice(-int(np.clip(self.fraction * run_count, self.min_count, self.max_count)), None)


# The ratio of squared error to predicted variance changes slowly, so it is averaged over many runs.
RATIO_WINDOW = Window(0.4, 16, 400)
# The errors themselves fall quickly, so they are averaged over few.
ERROR_WINDOW = Window(0.15, 10, 150)
# Ratios are kept for this many evenly spaced entries of each output, which bounds memory for long vectors.
RATIO_ENTRY_COUNT = 23


@dataclass(frozen=True)
class PrequentialErrors:
    """The errors of the k most recent predictions, for each named output."""

    squared_errors: FloatArray  # (k, outputs)
    predicted_variances: FloatArray  # (k, outputs), before scaling
    ratios: FloatArray  # (k, outputs, RATIO_ENTRY_COUNT): of the two, by entry; NaN for a constant

    @classmethod
    def create_empty(cls, layout: OutputLayout) -> PrequentialErrors:
        shape = 0, len(layout.shapes)
        return cls(np.empty(shape), np.empty(shape), np.empty((*shape, RATIO_ENTRY_COUNT)))

    def __len__(self) -> int:
        return len(self.squared_errors)

    def append_runs(
        self, layout: OutputLayout, values: FloatArray, prediction: Prediction
    ) -> PrequentialErrors:
        """Return a copy with the errors of an unscaled `prediction` of (n, M) `values`."""
        positions = (np.arange(RATIO_ENTRY_COUNT) + 0.5) / RATIO_ENTRY_COUNT
        starts = np.array([columns.start for columns in layout.slices.values()])
        entries = np.outer(list(layout.sizes.values()), positions).astype(int) + starts[:, None]
        squared_errors, variances = (values - prediction.mean) ** 2, prediction.variance[:, entries]
        pairs = (
            (self.squared_errors, layout.sum_by_output(squared_errors)),
            (self.predicted_variances, layout.sum_by_output(prediction.variance)),
            (self.ratios, squared_errors[:, entries] / np.where(variances > 0, variances, np.nan)),
        )
        return PrequentialErrors(*(np.concatenate(pair)[-RATIO_WINDOW.max_count :] for pair in pairs))

    def get_state(self) -> State:
        return {"errors": self.squared_errors, "variances": self.predicted_variances, "ratios": self.ratios}

    @classmethod
    def from_state(cls, state: State) -> PrequentialErrors:
        return cls(state["errors"], state["variances"], state["ratios"])
