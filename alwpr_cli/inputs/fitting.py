"""Parametric distributions fitted to measurements, and draws from the posterior of their parameters.

Each family has a location and a logarithmic scale as parameters, of the values or of their logarithms. With
a flat prior on those, credible intervals of a location-scale family are exact confidence intervals
(Severini, Mukerjee and Ghosh 2002).
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import optimize, stats
from scipy.special import expit, logit, softmax

from alwpr_cli.config.distributions import Fitted
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.inputs.marginals import Marginal, ParametricMarginal, find_scipy_family

# Fewer measurements leave the scale of a distribution uncertain by more than a factor of 4.
MIN_MEASUREMENT_COUNT = 5
# The Markov chains of the posterior, each of which gives one draw. Intervals use up to 238.
CHAIN_COUNT = 256
# The steps of each chain: about 20 autocorrelation times for two parameters.
STEP_COUNT = 150
# The posterior of a larger sample is scaled from that of this many of its quantiles, which bounds its cost.
MAX_POSTERIOR_SAMPLE_COUNT = 256
# The families that `auto` compares. It skips those whose support does not hold the measurements.
AUTO_FAMILIES = ("normal", "lognormal", "gumbel", "weibull", "gamma", "exponential", "uniform")
# Alternatives temper the families' probabilities with this power. Otherwise a small sample from a heavy tail
# too often looks like one from a light tail, and the interval of a small probability covers only 90%.
FAMILY_WEIGHT_EXPONENT = 0.5


@dataclass(frozen=True)
class Family:
    """A SciPy distribution with unconstrained parameters."""

    name: str
    scipy_family: Any
    # Maps the parameters to SciPy's positional arguments: the shapes, `loc` and `scale`.
    get_arguments: Callable[..., tuple[Any, ...]]
    start: FloatArray  # (k,): a first estimate of the parameters
    steps: FloatArray  # (k,): about their posterior std for one measurement
    # Whether the parameters are the ends of the support. The likelihood then has no smooth maximum.
    has_free_bounds: bool = False


def _create_family(name: str, sample: FloatArray, low: float | None, high: float | None) -> Family:
    is_logarithmic = name in ("lognormal", "weibull", "gamma", "exponential", "loguniform")
    left, right = 0.0 if low is None else low, 1.0 if high is None else high
    values = np.log(sample) if is_logarithmic else sample
    values = logit((sample - left) / (right - left)) if name == "beta" else values
    start, steps = np.array([values.mean(), np.log(values.std())]), np.array([values.std(), 1.0])
    # The unbiased estimates of the ends of a uniform distribution lie one mean spacing beyond the sample.
    half_width = np.ptp(values) * (len(values) + 1) / (len(values) - 1) / 2
    ends = np.array([(values.min() + values.max()) / 2, np.log(half_width)])
    exp = np.exp
    match name:
        case "normal":
            return Family(name, stats.norm, lambda a, b: (a, exp(b)), start, steps)
        case "gumbel":
            return Family(name, stats.gumbel_r, lambda a, b: (a, exp(b)), start, steps)
        case "lognormal":
            return Family(name, stats.lognorm, lambda a, b: (exp(b), 0, exp(a)), start, steps)
        case "weibull":
            return Family(name, stats.weibull_min, lambda a, b: (exp(-b), 0, exp(a)), start, steps)
        case "gamma":
            return Family(name, stats.gamma, lambda a, b: (exp(-2 * b), 0, exp(a + 2 * b)), start, steps)
        case "exponential":
            return Family(name, stats.expon, lambda a: (0, exp(a)), np.log([sample.mean()]), np.ones(1))
        case "uniform":
            return Family(name, stats.uniform, lambda a, b: (a - exp(b), 2 * exp(b)), ends, steps, True)
        case "loguniform":
            return Family(
                name, stats.loguniform, lambda a, b: (exp(a - exp(b)), exp(a + exp(b))), ends, steps, True
            )
        case "beta":
            return Family(
                name,
                stats.beta,
                lambda a, b: (exp(-2 * b) / expit(-a), exp(-2 * b) / expit(a), left, right - left),
                start,
                steps,
            )
        case "triangular":
            start, steps = np.append(ends, 0.5), np.append(steps, 0.3)
            return Family(name, stats.triang, lambda a, b, c: (c, a - exp(b), 2 * exp(b)), start, steps)
    family = find_scipy_family(name)
    *shapes, location, scale = family.fit(sample)
    start, steps = np.array([*shapes, location, np.log(scale)]), np.array([*np.ones(len(shapes)), scale, 1])
    return Family(name, family, lambda *values: (*values[:-1], exp(values[-1])), start, steps)


class FamilyFit:
    """The maximum likelihood fit of the family `name`, truncated to [low, high], to the (n,) `sample`."""

    @np.errstate(all="ignore")
    def __init__(self, name: str, sample: FloatArray, low: float | None, high: float | None) -> None:
        self.name, self._sample, self._bounds = name, sample, (low, high)
        self._family = family = _create_family(name, sample, low, high)
        self._marginals: dict[int, ParametricMarginal] = {}
        self.parameters = self._maximize_likelihood(sample)
        # Schwarz's approximation. The posterior of a bound narrows as 1 / n, and that of others as 1 / √n.
        penalty = len(family.start) * np.log(len(sample)) / (1 if family.has_free_bounds else 2)
        self.log_evidence = float(self._compute_log_likelihood(self.parameters, sample)) - penalty

    def create_marginal(self, parameters: FloatArray) -> ParametricMarginal:
        return ParametricMarginal(
            self._family.scipy_family(*self._family.get_arguments(*parameters)), *self._bounds
        )

    def get_posterior_marginal(self, index: int) -> ParametricMarginal:
        """Return the distribution of one of `posterior_draws`. Every statistic reuses it."""
        if index not in self._marginals:
            self._marginals[index] = self.create_marginal(self.posterior_draws[index])
        return self._marginals[index]

    @cached_property
    @np.errstate(all="ignore")
    def posterior_draws(self) -> FloatArray:
        """(CHAIN_COUNT, k): parameters from an ensemble of stretch moves (Goodman and Weare 2010)."""
        count = min(len(self._sample), MAX_POSTERIOR_SAMPLE_COUNT)
        sample = np.quantile(self._sample, (np.arange(count) + 0.5) / count, method="hazen")
        center, rng = self._maximize_likelihood(sample), np.random.default_rng(0)
        chains = center + self._family.steps / count * rng.standard_normal((CHAIN_COUNT, len(center)))
        log_densities = self._compute_log_likelihood(chains, sample)
        for step in range(2 * STEP_COUNT):
            moving = slice(step % 2, None, 2)
            partners = rng.choice(chains[1 - step % 2 :: 2], CHAIN_COUNT // 2)
            stretches = (1 + rng.random(len(partners))) ** 2 / 2
            proposed = partners + stretches[:, None] * (chains[moving] - partners)
            proposed_densities = self._compute_log_likelihood(proposed, sample)
            log_ratios = proposed_densities - log_densities[moving] + (len(center) - 1) * np.log(stretches)
            is_accepted = ~(np.log(rng.random(len(partners))) > log_ratios)  # A chain leaves a density of 0.
            chains[moving][is_accepted] = proposed[is_accepted]
            log_densities[moving][is_accepted] = proposed_densities[is_accepted]
        draws = (
            rng.choice(chains[np.isfinite(log_densities)], CHAIN_COUNT)
            if np.isinf(log_densities).any()
            else chains
        )
        return self.parameters + (draws - center) * np.sqrt(count / len(self._sample))

    def _maximize_likelihood(self, sample: FloatArray) -> FloatArray:
        start, steps = self._family.start, self._family.steps
        if self._family.has_free_bounds or not np.isfinite(self._compute_log_likelihood(start, sample)):
            return start
        result = optimize.minimize(
            lambda shift: -self._compute_log_likelihood(start + steps * shift, sample) / len(sample),
            np.zeros(len(start)),
            method="Nelder-Mead",
            options={"initial_simplex": np.eye(len(start) + 1, len(start), -1) / 4, "xatol": 1e-6},
        )
        return start + steps * result.x

    def _compute_log_likelihood(self, parameters: FloatArray, sample: FloatArray) -> FloatArray:
        """Return the (...) log likelihood of (..., k) `parameters`, which is -inf for invalid ones."""
        family, (low, high) = self._family.scipy_family, self._bounds
        arguments = self._family.get_arguments(*parameters.T[..., None])
        log_densities = family.logpdf(sample, *arguments)
        if (low, high) != (None, None):
            low, high = -np.inf if low is None else low, np.inf if high is None else high
            log_densities = log_densities - np.log(family.sf(low, *arguments) - family.sf(high, *arguments))
        total = log_densities.sum(axis=-1)
        return np.where(np.isfinite(total), total, -np.inf)


class FittedMarginal(ParametricMarginal):
    """The best fit of one or several families to the (n,) `sample`.

    Attributes:
        fits: The families that suit the sample, best first.
        probabilities: The posterior probability of each of `fits`.
    """

    def __init__(self, name: str, sample: FloatArray, low: float | None, high: float | None) -> None:
        if len(sample) < MIN_MEASUREMENT_COUNT or not np.ptp(sample):
            raise ValueError(
                f"a fit needs at least {MIN_MEASUREMENT_COUNT} measurements, not all equal, and the file has "
                f"{len(sample)}. Add measurements, or give the parameters instead of 'fit'."
            )
        extent = f"the measurements range from {sample.min():g} to {sample.max():g}"
        if (low is not None and sample.min() < low) or (high is not None and sample.max() > high):
            raise ValueError(f"{extent}, beyond low or high. Widen the bounds.")
        fits = (
            FamilyFit(family, sample, low, high) for family in (AUTO_FAMILIES if name == "auto" else [name])
        )
        self.fits = sorted(
            (fit for fit in fits if np.isfinite(fit.log_evidence)), key=lambda fit: -fit.log_evidence
        )
        if not self.fits:
            raise ValueError(f"{extent}, which a {name} distribution cannot hold. Use another, or 'auto'.")
        self.sample, self.probabilities = sample, softmax([fit.log_evidence for fit in self.fits])
        super().__init__(self.fits[0].create_marginal(self.fits[0].parameters).distribution, low, high)

    def draw_alternative(self, rng: np.random.Generator) -> Marginal:
        weights = self.probabilities**FAMILY_WEIGHT_EXPONENT
        fit = self.fits[rng.choice(len(self.fits), p=weights / weights.sum())]
        return fit.get_posterior_marginal(int(rng.integers(CHAIN_COUNT)))


def fit_marginal(distribution: Fitted, sample: FloatArray) -> FittedMarginal:
    """Fit `distribution` to the (n,) `sample`, or raise ValueError. Recent fits are cached."""
    return copy(_fit_cached(distribution.distribution, sample.tobytes(), distribution.low, distribution.high))


@lru_cache(maxsize=64)
def _fit_cached(name: str, sample: bytes, low: float | None, high: float | None) -> FittedMarginal:
    return FittedMarginal(name, np.frombuffer(sample), low, high)
