"""Runs that the other runs show to be bad: diverged or truncated. docs/outputs.md states the rules.

Shapes: n runs. Only the runs in `is_reference` are evidence, so that validation runs change no verdict.
"""

import numpy as np

from alwpr_cli.core.arrays import BoolArray, FloatArray

# The square of a larger magnitude overflows in sums over the runs.
MAX_MAGNITUDE = 1e150
# No smaller magnitude is a sentinel or diverged.
MIN_SUSPECT_MAGNITUDE = 999
# A run diverged if an empty gap of this many decades separates it from the smaller magnitudes,
GAP_DECADES = 6
# plus this multiple of the decades that those span. Log-spacings grow with the tail's index (Hill 1975).
GAP_PER_SPREAD = 2
# A few runs underestimate that spread, so with this many the multiple is doubled.
SMALL_SAMPLE_SIZE = 6
# An exact power of ten, from 10 ** GAP_DECADES up, is a typical penalty value and needs only this gap.
ROUND_GAP_DECADES = 3
# This gap always suffices. It is needed above a constant or a minority, which may be a floor or a regime.
MAX_GAP_DECADES = 25
# A value such as -9999 is hardly ever computed, so it is a sentinel at this multiple of all other values.
SENTINEL_RATIO = 3

# Tukey's fence for values that are "far out", in interquartile ranges.
FENCE_WIDTH = 3
# Within this fraction of the axis, an early end is rounding or one step fewer.
END_TOLERANCE = 0.01


def find_diverged(magnitudes: FloatArray, is_reference: BoolArray) -> BoolArray:
    """Return which runs diverged or hold a sentinel, given the (n,) largest `magnitudes` of one output.

    A heavy tail spreads over the decades, while a divergence leaves them empty. Magnitudes below 1 count
    as 1 in a gap, so that rounding noise around 0 does not make ordinary values look huge.
    """
    decades = np.log10(np.maximum(magnitudes, 1))
    is_all_nines = _is_all_nines(magnitudes)
    indices = np.flatnonzero(is_reference & ~is_all_nines)
    if not len(indices := indices[np.argsort(magnitudes[indices])]):
        return np.zeros(len(magnitudes), bool)
    sample, sample_decades = magnitudes[indices], decades[indices]
    # A relative tolerance of 2e-7 admits a power of ten in single precision.
    is_round = (np.abs(decades - decades.round()) < 1e-7) & (decades.round() >= GAP_DECADES)
    base_gaps = np.where(is_round, ROUND_GAP_DECADES, GAP_DECADES)

    # Entry i describes the bulk sample[: i + 1], from the lower quartile of its nonzero values to its top.
    ranks, zero_count = np.arange(len(sample)), np.count_nonzero(sample == 0)
    logarithms = np.log10(np.where(sample > 0, sample, 1))
    spreads = logarithms - logarithms[np.minimum(ranks, zero_count + (ranks - zero_count) // 4)]
    is_constant, is_minority = sample == sample[0], 2 * (ranks + 1) < len(sample)
    tail_gaps = np.where(
        is_constant | is_minority, np.inf, GAP_PER_SPREAD * spreads * (1 + SMALL_SAMPLE_SIZE / (ranks + 1))
    )
    max_gaps = np.where(is_constant & is_minority, np.inf, MAX_GAP_DECADES)

    required_gaps = np.minimum(base_gaps[indices[1:]] + tail_gaps[:-1], max_gaps[:-1])
    top = np.argmax(np.append(np.diff(sample_decades) > required_gaps, True))
    is_diverged = decades - sample_decades[top] > np.minimum(base_gaps + tail_gaps[top], max_gaps[top])
    return is_diverged | (is_all_nines & (magnitudes > SENTINEL_RATIO * sample[top]))


def _is_all_nines(magnitudes: FloatArray) -> BoolArray:
    """Return which of `magnitudes` have 3 to 10 significant digits, all 9, and are at least 999."""
    clipped = np.maximum(magnitudes, MIN_SUSPECT_MAGNITUDE - 1)
    digit_counts = -np.log10(np.maximum(1 - clipped / 10 ** np.ceil(np.log10(clipped)), 1e-11))
    return (np.abs(digit_counts - digit_counts.round()) < 1e-5) & (np.abs(digit_counts - 6.5) < 4)


def find_truncated(ranges: FloatArray, is_reference: BoolArray) -> BoolArray:
    """Return which runs cover far less of an axis than the others, given their (n, 2) lowest and highest.

    The remaining reference runs have a range in common.
    """
    if not is_reference.any():
        return np.zeros(len(ranges), bool)
    lower, median, upper = np.quantile(ranges[is_reference], [0.25, 0.5, 0.75], axis=0)
    margins = np.maximum(FENCE_WIDTH * (upper - lower), END_TOLERANCE * (median[1] - median[0]))
    starts, ends = ranges.T
    is_truncated = (starts > upper[0] + margins[0]) | (starts >= median[1]) | (ends < lower[1] - margins[1])
    return is_truncated | (ends <= starts[is_reference & ~is_truncated].max(initial=-np.inf))
