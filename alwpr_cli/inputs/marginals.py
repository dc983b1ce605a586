"""The marginal distribution of one input column, as a map from a standard normal score."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats
from scipy.interpolate import CubicSpline
from scipy.special import log_ndtr, ndtr, ndtri

from alwpr_cli.config import distributions
from alwpr_cli.core.arrays import FloatArray, IntArray
from alwpr_cli.errors import suggest_name

# A normal score beyond this has a probability below the rounding error of 1.
MAX_SCORE = 8.0
# These invert their CDF in closed form. The others iterate, at microseconds a value, so they are tabulated.
CLOSED_FORM = {"uniform", "loguniform", "norm", "lognorm", "triang", "weibull_min", "gumbel_r", "expon"}
# A cubic spline in the normal score gives beta and gamma quantiles to about 1e-10 with this many knots.
# SciPy's NumericalInverseHermite interpolates in the probability, which is inaccurate in the far tails.
SPLINE_KNOT_COUNT = 2049
# The tail beyond the measurements is tabulated at this many normal scores, about 0.2 apart.
TAIL_KNOT_COUNT = 32
# The extremes of this many alternative distributions bracket 95% of all, on average.
ENVELOPE_DRAW_COUNT = 39
# They are tabulated at this many normal scores, a quarter apart.
ENVELOPE_KNOT_COUNT = 65
# Empirical quantiles get a slope of this fraction of their range, so that a value determines its score even
# where they are flat: beyond the extreme measurements, and at ties.
EMPIRICAL_SLOPE_FRACTION = 1e-7


def to_normal_scores(unit: FloatArray) -> FloatArray:
    """Map the probabilities `unit` to normal scores within ±MAX_SCORE."""
    return np.clip(ndtri(unit), -MAX_SCORE, MAX_SCORE)


class Marginal(ABC):
    low: float
    high: float

    @abstractmethod
    def from_scores(self, scores: FloatArray) -> FloatArray:
        """Return the quantiles F⁻¹(Φ(scores)), elementwise."""

    @abstractmethod
    def to_scores(self, values: FloatArray) -> FloatArray:
        """Return Φ⁻¹(F(values)) within ±MAX_SCORE, elementwise."""

    @abstractmethod
    def compute_log_density(self, values: FloatArray) -> FloatArray:
        """Return the log density at `values`, which is -inf outside [low, high].

        For a discrete input, return the log probability of the nearest level.
        """

    def draw_alternative(self, rng: np.random.Generator) -> Marginal:
        """Draw a distribution that the measurements could have come from. Without any, return this one."""
        return self

    @cached_property
    def envelopes(self) -> list[Marginal]:
        """Two distributions whose quantiles bracket about 95% of those of `draw_alternative`."""
        scores, rng = np.linspace(-MAX_SCORE, MAX_SCORE, ENVELOPE_KNOT_COUNT), np.random.default_rng(0)
        quantiles = [self.draw_alternative(rng).from_scores(scores) for _ in range(ENVELOPE_DRAW_COUNT)]
        return [TabulatedMarginal(scores, values) for values in np.sort(quantiles, axis=0)[[0, -1]]]

    def round_values(self, values: FloatArray) -> FloatArray:
        """Return the nearest possible value, elementwise."""
        return np.clip(values, self.low, self.high)


class ParametricMarginal(Marginal):
    """A frozen SciPy distribution, truncated to [low, high]."""

    def __init__(self, distribution: Any, low: float | None = None, high: float | None = None) -> None:
        self.distribution = distribution
        support_low, support_high = distribution.support()
        if np.isnan(support_low):
            raise ValueError("SciPy rejects these parameters. See its documentation.")
        self.low = float(support_low if low is None else max(low, support_low))
        self.high = float(support_high if high is None else min(high, support_high))
        self.lower_tail, self.upper_tail = distribution.cdf(self.low), distribution.sf(self.high)
        # Subtract the two small tail probabilities, not two numbers near 1.
        self.mass = (
            distribution.sf(self.low) - self.upper_tail
            if self.lower_tail > 0.5
            else distribution.cdf(self.high) - self.lower_tail
        )
        if not self.mass > 0:
            raise ValueError("there is no probability between low and high. Widen the range.")

    def from_scores(self, scores: FloatArray) -> FloatArray:
        return np.clip(self._quantile_function(np.clip(scores, -MAX_SCORE, MAX_SCORE)), self.low, self.high)

    def _compute_quantiles(self, scores: FloatArray) -> FloatArray:
        left = self.lower_tail + self.mass * ndtr(scores)
        upper = left > 0.5
        values = np.empty_like(left)
        values[~upper] = self.distribution.ppf(left[~upper])
        values[upper] = self.distribution.isf(self.upper_tail + self.mass * ndtr(-scores[upper]))
        return values

    @cached_property
    def _quantile_function(self) -> Callable[[FloatArray], FloatArray]:
        """The fastest accurate map from normal scores to quantiles."""
        if self.distribution.dist.name == "norm" and self.lower_tail == self.upper_tail == 0:
            mean, std = float(self.distribution.mean()), float(self.distribution.std())
            return lambda scores: mean + std * scores
        if self.distribution.dist.name in CLOSED_FORM:
            return self._compute_quantiles
        scores = np.linspace(-MAX_SCORE, MAX_SCORE, SPLINE_KNOT_COUNT)
        values = self._compute_quantiles(scores)
        finite = np.isfinite(values)
        return CubicSpline(scores[finite], values[finite])

    def to_scores(self, values: FloatArray) -> FloatArray:
        left = np.clip((self.distribution.cdf(values) - self.lower_tail) / self.mass, 0, 1)
        right = np.clip((self.distribution.sf(values) - self.upper_tail) / self.mass, 0, 1)
        return np.where(left < right, to_normal_scores(left), -to_normal_scores(right))

    def compute_log_density(self, values: FloatArray) -> FloatArray:
        inside = (values >= self.low) & (values <= self.high)
        return np.where(inside, self.distribution.logpdf(values) - np.log(self.mass), -np.inf)


class EmpiricalMarginal(Marginal):
    """An empirical distribution. Linear interpolation of the quantiles preserves the sample mean."""

    def __init__(self, sample: FloatArray) -> None:
        self.sample = np.sort(sample)
        self.levels = (np.arange(len(sample)) + 0.5) / len(sample)
        self.low, self.high = float(self.sample[0]), float(self.sample[-1])
        if self.low == self.high:
            raise ValueError("all values of the column are equal. Use 'distribution: constant'.")

    def from_scores(self, scores: FloatArray) -> FloatArray:
        values = np.interp(ndtr(scores), self.levels, self.sample)
        ramp = np.interp(scores, [-MAX_SCORE, MAX_SCORE], [self.low, self.high])
        return values + EMPIRICAL_SLOPE_FRACTION * (ramp - values)

    def to_scores(self, values: FloatArray) -> FloatArray:
        return np.interp(values, *self._score_table)

    @cached_property
    def _score_table(self) -> tuple[FloatArray, FloatArray]:
        scores = np.union1d(np.linspace(-MAX_SCORE, MAX_SCORE, SPLINE_KNOT_COUNT), ndtri(self.levels))
        return self.from_scores(scores), scores

    def compute_log_density(self, values: FloatArray) -> FloatArray:
        """Estimate the density by a central difference of the empirical CDF."""
        width = (self.high - self.low) / np.sqrt(len(self.sample))
        left, right = (np.interp(values + side * width, self.sample, self.levels, 0, 1) for side in (-1, 1))
        density = np.maximum(right - left, 0.5 / len(self.sample)) / (2 * width)
        return np.where((values >= self.low) & (values <= self.high), np.log(density), -np.inf)

    def draw_alternative(self, rng: np.random.Generator) -> Marginal:
        """Give the sorted measurements the probabilities of sorted uniform numbers, and add two tails.

        The first is exact for any continuous distribution (Hill 1968). Each tail is exponential, with a scale
        from its posterior given the outermost √n measurements. A positive sample stays positive.
        """
        sample, count = self.sample, len(self.sample)
        cumulative = np.cumsum(rng.exponential(size=count + 1))
        scores = ndtri(cumulative[:-1] / cumulative[-1])
        tail_count = min(count - 1, math.ceil(math.sqrt(count)))

        def extend_tail(values: FloatArray, last_score: float) -> tuple[FloatArray, FloatArray]:
            scale = np.sum(values[-tail_count:] - values[-tail_count - 1]) / rng.gamma(tail_count)
            tail_scores = np.linspace(last_score, MAX_SCORE, TAIL_KNOT_COUNT)[1:]
            return tail_scores, values[-1] + scale * (log_ndtr(-last_score) - log_ndtr(-tail_scores))

        upper_scores, upper = extend_tail(sample, scores[-1])
        lower_scores, lower = extend_tail(-(np.log(sample) if self.low > 0 else sample)[::-1], -scores[0])
        lower = np.exp(-lower) if self.low > 0 else -lower
        return TabulatedMarginal(
            np.concatenate([-lower_scores[::-1], scores, upper_scores]),
            np.concatenate([lower[::-1], sample, upper]),
        )


class TabulatedMarginal(Marginal):
    """The distribution whose quantiles are linear between `values` at ascending normal `scores`."""

    def __init__(self, scores: FloatArray, values: FloatArray) -> None:
        self._scores, self._values = scores, values
        self.low, self.high = float(values[0]), float(values[-1])

    def from_scores(self, scores: FloatArray) -> FloatArray:
        return np.interp(scores, self._scores, self._values)

    def to_scores(self, values: FloatArray) -> FloatArray:
        return np.interp(values, self._values, self._scores)

    @np.errstate(divide="ignore")
    def compute_log_density(self, values: FloatArray) -> FloatArray:
        slopes = np.pad(np.diff(self._scores) / np.diff(self._values), 1)
        return stats.norm.logpdf(self.to_scores(values)) + np.log(
            slopes[np.searchsorted(self._values, values)]
        )


class IntegerMarginal(Marginal):
    """Equally probable whole numbers, which may be too many to list."""

    def __init__(self, levels: range) -> None:
        self.low, self.high, self._count = float(levels[0]), float(levels[-1]), len(levels)

    def from_scores(self, scores: FloatArray) -> FloatArray:
        return np.minimum(self.low + np.floor(ndtr(scores) * self._count), self.high)

    def to_scores(self, values: FloatArray) -> FloatArray:
        return to_normal_scores((self.round_values(values) - self.low + 0.5) / self._count)

    def compute_log_density(self, values: FloatArray) -> FloatArray:
        return np.full(values.shape, -np.log(self._count))

    def round_values(self, values: FloatArray) -> FloatArray:
        return np.clip(np.rint(values), self.low, self.high) + 0.0


class ChoiceMarginal(Marginal):
    """A finite list of ascending levels. A value's score is that of the middle of its probability."""

    def __init__(self, weights_by_level: Mapping[float, float]) -> None:
        self._levels, weights = np.array(list(weights_by_level.items()), float).T
        self.low, self.high = float(self._levels[0]), float(self._levels[-1])
        self._probabilities = (relative := weights / weights.max()) / relative.sum()
        self._cumulative = np.cumsum(self._probabilities)

    def from_scores(self, scores: FloatArray) -> FloatArray:
        return self._levels[np.searchsorted(self._cumulative[:-1], ndtr(scores))]

    def to_scores(self, values: FloatArray) -> FloatArray:
        return to_normal_scores(self._cumulative - self._probabilities / 2)[self._find_nearest(values)]

    def compute_log_density(self, values: FloatArray) -> FloatArray:
        return np.log(self._probabilities)[self._find_nearest(values)]

    def round_values(self, values: FloatArray) -> FloatArray:
        return self._levels[self._find_nearest(values)]

    def _find_nearest(self, values: FloatArray) -> IntArray:
        return np.searchsorted((self._levels[1:] + self._levels[:-1]) / 2, values)


def create_marginal(distribution: distributions.Distribution, samples: FloatArray | None = None) -> Marginal:
    """Create the marginal of a config entry, given the `samples` of its file. Raise ValueError if invalid."""
    match distribution := distribution.sampled:
        case distributions.Integer():
            return IntegerMarginal(distribution.levels)
        case distributions.Choice():
            return ChoiceMarginal(distribution.weights_by_level)
        case distributions.Fitted() if samples is not None:
            from alwpr_cli.inputs.fitting import fit_marginal

            return fit_marginal(distribution, samples)
        case distributions.BoundedDistribution(low=low, high=high):
            return ParametricMarginal(_create_scipy_distribution(distribution), low, high)
    assert samples is not None
    return EmpiricalMarginal(samples)


def _create_scipy_distribution(distribution: distributions.BoundedDistribution) -> Any:
    match distribution:
        case distributions.Uniform():
            return stats.uniform(distribution.low, distribution.high - distribution.low)
        case distributions.LogUniform():
            return stats.loguniform(distribution.low, distribution.high)
        case distributions.Normal():
            return stats.norm(distribution.mean, distribution.std)
        case distributions.LogNormal():
            mu, sigma = distribution.compute_log_moments()
            return stats.lognorm(sigma, scale=np.exp(mu))
        case distributions.Beta(alpha=alpha, beta=beta, low=low, high=high):
            return stats.beta(alpha, beta, low, high - low)
        case distributions.Gamma():
            return stats.gamma(distribution.shape, scale=distribution.scale)
        case distributions.Triangular(low=low, mode=mode, high=high):
            return stats.triang((mode - low) / (high - low), low, high - low)
        case distributions.Weibull():
            return stats.weibull_min(distribution.shape, scale=distribution.scale)
        case distributions.Gumbel():
            return stats.gumbel_r(distribution.location, distribution.scale)
        case distributions.Exponential():
            return stats.expon(scale=1 / distribution.rate)
    return _create_named_distribution(distribution.distribution, distribution.model_extra or {})


def find_scipy_family(name: str) -> Any:
    """Return the continuous distribution that `name`, such as `scipy.t`, denotes, or raise ValueError."""
    name = name.removeprefix("scipy.").removeprefix("stats.")
    families = {key: value for key, value in vars(stats).items() if isinstance(value, stats.rv_continuous)}
    if name not in families:
        raise ValueError(f"SciPy has no continuous distribution '{name}'. {suggest_name(name, families)}")
    return families[name]


def _create_named_distribution(name: str, parameters: dict[str, float]) -> Any:
    family = find_scipy_family(name)
    shapes = (family.shapes or "").replace(",", " ").split()
    valid_keys = [*shapes, "loc", "scale"]
    for key in parameters:
        if key not in valid_keys:
            raise ValueError(f"unknown key '{key}'. {suggest_name(key, valid_keys)}")
    if missing := [shape for shape in shapes if shape not in parameters]:
        raise ValueError(f"the key '{missing[0]}' is missing. Add it.")
    return family(**parameters)
