"""A value with its 95% interval, and its form in the results: the keys `X` and `X_interval`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from alwpr_cli.core.arrays import BoolArray, FloatArray


class Estimate(NamedTuple):
    """Three arrays of one shape, or three scalars."""

    value: FloatArray
    low: FloatArray
    high: FloatArray

    @classmethod
    def from_results(cls, results: Mapping[str, Any], key: str, label: str | None = None) -> Estimate:
        """Read one output's statistic `key`, at `label` if it is given by input, level or event."""
        value, interval = results[key], results[f"{key}_interval"]
        return cls(value, *interval) if label is None else cls(value[label], *interval[label])

    def select_entries(self, index: int | slice) -> Estimate:
        """Index the first axis. A scalar counts as one entry."""
        return Estimate(*(np.atleast_1d(array)[index] for array in self))

    def clip_to_range(self, minimum: float | FloatArray, maximum: float | FloatArray = np.inf) -> Estimate:
        return Estimate(*np.clip(self, minimum, maximum))

    def shift_by(self, offset: FloatArray) -> Estimate:
        return Estimate(self.value + offset, self.low + offset, self.high + offset)

    def open_where(self, is_open: BoolArray) -> Estimate:
        """Make the interval infinite where `is_open`."""
        return Estimate(
            self.value, np.where(is_open, -np.inf, self.low), np.where(is_open, np.inf, self.high)
        )

    def subtract_from(self, minuend: float) -> Estimate:
        return Estimate(minuend - self.value, minuend - self.high, minuend - self.low)

    def add_independent_error(self, half_width: FloatArray) -> Estimate:
        """Add `half_width` to each side of the interval in quadrature."""
        value, low, high = self
        return Estimate(
            value, value - np.hypot(low - value, half_width), value + np.hypot(high - value, half_width)
        )


# The estimates of each statistic: one, or one per label, such as an input's name or a quantile's level.
type EstimateTable = Mapping[str, Estimate | Mapping[str, Estimate]]


def serialize_estimates(table: EstimateTable) -> dict[str, Any]:
    """Return `table` with each key `X` split into its values, `X`, and its [low, high], `X_interval`."""
    results: dict[str, Any] = {}
    for key, entry in table.items():
        if isinstance(entry, Estimate):
            results |= {key: entry.value, f"{key}_interval": np.array([entry.low, entry.high])}
        else:
            results[key] = {label: estimate.value for label, estimate in entry.items()}
            results[f"{key}_interval"] = {label: np.array([e.low, e.high]) for label, e in entry.items()}
    return results
