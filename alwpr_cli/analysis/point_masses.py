"""Values that an output takes with a positive probability: a floor, a cap, or discrete levels."""

from dataclasses import dataclass

import numpy as np

from alwpr_cli.core.arrays import BoolArray, FloatArray

# An output with more distinct values than this is easier to read as a density.
MAX_POINT_MASS_COUNT = 64
# Values that differ by less than this fraction of the output's range differ by rounding error.
RELATIVE_TOLERANCE = 1e-7
# A rarer repeated value of an otherwise continuous output is invisible in its density.
MIN_PROBABILITY = 1e-3
# The runs show a discrete output if a new run has a new value with at most this probability (Good 1953).
MAX_NEW_VALUE_PROBABILITY = 0.05


@dataclass(frozen=True)
class PointMasses:
    locations: FloatArray  # (j,), ascending
    is_discrete: bool  # they hold all the probability

    @classmethod
    def detect(cls, sorted_values: FloatArray, run_values: FloatArray) -> PointMasses:
        """Find the point masses of one column from a sample of its surrogate, and from its runs."""
        levels, run_counts = np.unique(run_values, return_counts=True)
        single_count = np.count_nonzero(run_counts == 1)
        # A floor and a cap alone do not make the few values between them discrete.
        is_repeated = len(levels) - single_count >= (3 if single_count else 2)
        is_complete = single_count <= MAX_NEW_VALUE_PROBABILITY * len(run_values)
        if is_repeated and is_complete and len(levels) <= min(MAX_POINT_MASS_COUNT, len(run_values) / 4):
            return cls(levels, True)
        tolerance = RELATIVE_TOLERANCE * (sorted_values[-1] - sorted_values[0])
        locations, counts = _count_ties(sorted_values, tolerance)
        if not (is_discrete := len(counts) <= MAX_POINT_MASS_COUNT and counts.min() > 1):
            locations, counts = _count_ties(sorted_values, 0.0)
            locations = locations[counts > max(1, MIN_PROBABILITY * len(sorted_values))]
            locations = locations[: 0 if len(locations) > MAX_POINT_MASS_COUNT else None]
        if len(levels):
            # The solver's own value is free of the surrogate's rounding error, such as 1e-17 for 0.
            nearest = levels[np.abs(locations[:, None] - levels).argmin(axis=1)]
            locations = np.unique(np.where(np.abs(nearest - locations) <= tolerance, nearest, locations))
        return cls(locations, bool(is_discrete))

    def assign_values(self, values: FloatArray) -> tuple[FloatArray, BoolArray]:
        """Return the (j,) fraction of (n,) `values` at each location, and which of them are at any.

        The surrogate of a discrete output may vary continuously, so its values count for the nearest one.
        """
        indices = np.searchsorted((self.locations[1:] + self.locations[:-1]) / 2, values)
        tolerance = np.inf if self.is_discrete else RELATIVE_TOLERANCE * np.ptp(values)
        is_assigned = np.abs(values - self.locations[indices]) <= tolerance
        return np.bincount(indices[is_assigned], minlength=len(self.locations)) / len(values), is_assigned


def _count_ties(sorted_values: FloatArray, tolerance: float) -> tuple[FloatArray, FloatArray]:
    """Return the first value and the size of each group of values that are within `tolerance`."""
    starts = np.flatnonzero(np.diff(sorted_values, prepend=-np.inf) > tolerance)
    return sorted_values[starts], np.diff(starts, append=len(sorted_values))
