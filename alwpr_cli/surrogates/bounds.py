"""Floors, caps and yes/no outputs, detected from values that several runs share exactly."""

from typing import NamedTuple

import numpy as np

from alwpr_cli.core.arrays import BoolArray, FloatArray, IntArray
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.protocol import Dataset

# Two runs can agree by symmetry or by rounding, so a bound takes this many, or one fewer if it is 0.
MIN_RUN_COUNT = 3
# In a rounded or integer output, a bound has this many times as many runs as each of the nearest values,
MIN_TIE_RATIO = 2
# which are this many.
NEIGHBOR_VALUE_COUNT = 5
# Runs whose standard coordinates agree to this many decimals are repeats, and count once.
REPEAT_DECIMALS = 2


class Bounds(NamedTuple):
    """The floor and the cap of one output, infinite if it has none."""

    lower: float = -np.inf
    upper: float = np.inf
    is_binary: bool = False  # whether it takes only these two values

    def describe(self, name: str) -> list[str]:
        if self.is_binary:
            return [f"{name} is a yes/no output: it is either {self.lower:g} or {self.upper:g}."]
        sides = {"floor": self.lower, "cap": self.upper}
        return [f"{name} has a {side} at {bound:g}." for side, bound in sides.items() if np.isfinite(bound)]


class ColumnBounds(NamedTuple):
    lower: FloatArray  # (M,)
    upper: FloatArray  # (M,)
    is_binary: BoolArray  # (M,)

    @classmethod
    def create(cls, bounds: dict[str, Bounds], values: FloatArray, layout: OutputLayout) -> ColumnBounds:
        """Apply the `bounds` of each output to those of its columns that vary in the (n, M) `values`."""
        table = layout.broadcast_to_columns(
            np.transpose([bounds.get(name, Bounds()) for name in layout.shapes])
        )
        table[:, np.ptp(values, axis=0) == 0] = np.array(Bounds())[:, None]
        return cls(table[0], table[1], table[2].astype(bool))

    @property
    def is_bounded(self) -> BoolArray:
        return np.isfinite(self.lower) | np.isfinite(self.upper)

    def select_columns(self, columns: IntArray) -> ColumnBounds:
        return ColumnBounds(self.lower[columns], self.upper[columns], self.is_binary[columns])

    def clip_values(self, latent: FloatArray) -> FloatArray:
        """Map (n, M) `latent` values to values that the outputs can take."""
        values = np.clip(latent, self.lower, self.upper)
        if (binary := self.is_binary).any():
            lower, upper = self.lower[binary], self.upper[binary]
            values[:, binary] = np.where(latent[:, binary] > (lower + upper) / 2, upper, lower)
        return values


def detect_bounds(data: Dataset, layout: OutputLayout) -> dict[str, Bounds]:
    """Return the bounds of each output that has any. The entries of a vector share theirs."""
    rows, bounds = np.unique(data.points.round(REPEAT_DECIMALS), axis=0, return_index=True)[1], {}
    for name, columns in layout.slices.items():
        values = data.values[:, columns]
        if not (values := values[:, np.ptp(values, axis=0) > 0]).size or len(rows) <= MIN_RUN_COUNT:
            continue
        lower, upper = float(values.min()), float(values.max())
        counts = np.sum(values == lower), np.sum(values == upper)
        # One run at another value is more probably the first of a continuum, unless it is a usual flag.
        if sum(counts) == values.size and (min(counts) > 1 or upper == 1):
            bounds[name] = Bounds(lower, upper, True)
            continue
        has_floor, has_cap = _is_floor(values[rows], lower), _is_floor(-values[rows], -upper)
        if has_floor or has_cap:
            bounds[name] = Bounds(lower if has_floor else -np.inf, upper if has_cap else np.inf)
    return bounds


def _is_floor(values: FloatArray, minimum: float) -> bool:
    """Return whether a column of the (n, m) `values` has a point mass at their `minimum`."""
    counts = np.sum(values == minimum, axis=0)
    if counts.max() < MIN_RUN_COUNT - (minimum == 0):
        return False
    tie_counts = np.unique_counts(np.sort(values[:, counts.argmax()])).counts[1:]
    # The largest value may be a cap.
    return bool(counts.max() >= MIN_TIE_RATIO * tie_counts[:-1][:NEIGHBOR_VALUE_COUNT].max(initial=1))
