"""Estimators of a `Measure` that are smooth in the design, as a gradient-based search needs.

A probability is held as its probit, which is nearly linear in the design from 1e-9 to 1 - 1e-9.
Shapes: k designs, n samples of the random inputs.
"""

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from alwpr_cli.config.optimization import Measure
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.arithmetic import TINY

# A quantile is averaged over levels whose probits have this standard deviation.
QUANTILE_BANDWIDTH = 0.25
# A probability beyond this probit counts as 0 or 1. The search sees only the logarithm of the excess.
MAX_PROBIT = 7.0
# An infinite value, such as the time of a crossing that never occurs, is replaced with this.
MAX_MAGNITUDE = 1e100


def estimate_measure(
    measure: Measure, values: FloatArray, weights: FloatArray, smoothing: float
) -> FloatArray:
    """Return the (k,) estimates of `measure`.

    Args:
        measure: The statistic.
        values: (k, n), its integrand. A limit state is in units of its bandwidth.
        weights: (n,), the probability that each sample represents. They are equal for a mean or a std.
        smoothing: A factor on the bandwidths. Near 0, the estimate is unbiased but has steps.
    """
    if measure.kind == "mean":  # This form is exact for an expression of the design alone.
        return values[:, 0] + np.mean(values - values[:, :1], axis=1)
    if measure.kind == "std":
        return values.std(axis=1)
    if measure.kind == "quantile":
        return _estimate_quantile(values, weights, measure.level, smoothing * QUANTILE_BANDWIDTH)
    return _estimate_probit(values / smoothing, weights)


def compute_influences(
    measure: Measure, values: FloatArray, weights: FloatArray, errors: FloatArray
) -> FloatArray:
    """Return how much the (n,) `errors` of the (n,) integrand `values` add to the error of `measure`."""
    if not measure.is_tail:
        return errors * (np.abs(values - values.mean()) if measure.kind == "std" else 1)
    bandwidth = 1.0
    if measure.kind == "quantile":
        values = values - _estimate_quantile(values[None], weights, measure.level, QUANTILE_BANDWIDTH)
        bandwidth = QUANTILE_BANDWIDTH * float(np.median(np.abs(values))) + 1 / MAX_MAGNITUDE
    widths = np.hypot(bandwidth, errors)
    return weights * errors / widths * np.exp(-(np.minimum(np.abs(values / widths), 30) ** 2) / 2)


def to_probit(probabilities: FloatArray) -> FloatArray:
    return ndtri(np.clip(probabilities, TINY, 1 - np.finfo(float).epsneg))


def to_probability(probits: FloatArray) -> FloatArray:
    return np.where(np.abs(probits) < MAX_PROBIT, ndtr(probits), probits > 0)


def _estimate_probit(margins: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the probit of the rarer side of (k, n) limit states, which are in units of the bandwidth."""
    signs = np.where((margins > 0) @ weights <= weights.sum() / 2, 1, -1)
    log_terms = log_ndtr(signs[:, None] * margins) + np.log(weights)
    largest = log_terms.max(axis=1)
    log_sums = largest + np.log(np.exp(log_terms - largest[:, None]).sum(axis=1))
    probits = signs * ndtri_exp(np.minimum(log_sums, -1e-9))
    clipped = np.clip(probits, -MAX_PROBIT, MAX_PROBIT)
    return clipped + np.sign(probits) * np.log1p(np.abs(probits - clipped))


def _estimate_quantile(values: FloatArray, weights: FloatArray, level: float, bandwidth: float) -> FloatArray:
    """Return a mean of the order statistics, weighted by a kernel on the probit of their levels."""
    sign = -1 if level > 0.5 else 1  # The weights are summed from the nearer tail.
    order = np.argsort(sign * values, axis=1)
    cumulative = ndtr((to_probit(np.cumsum(weights[order], axis=1)) - sign * ndtri(level)) / bandwidth)
    cumulative[:, -1] = 1
    return np.vecdot(np.diff(cumulative, prepend=0), np.take_along_axis(values, order, 1))
