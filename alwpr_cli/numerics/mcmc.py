"""Sampling of a posterior whose prior is standard normal, with emcee (Foreman-Mackey et al. 2013).

emcee's walkers do not find or cross between distant modes by themselves. So they start from the prior, and
the likelihood is introduced in stages (sequential Monte Carlo; Del Moral, Doucet and Jasra 2006). They also
get a move that proposes from a Gaussian mixture, which jumps between modes and along curved ridges.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.arithmetic import TINY
from alwpr_cli.numerics.mixture import GaussianMixture, fit_mixture

if TYPE_CHECKING:
    from emcee import EnsembleSampler

# Maps (n, d) scores to a function of an exponent, which returns their (n,) finite log likelihoods. Those are
# constant at the exponent 0, and the true ones at 1.
type TemperedLikelihood = Callable[[FloatArray], Callable[[float], FloatArray]]

# Each stage keeps this fraction of the particles' effective sample size.
STAGE_SAMPLE_FRACTION = 0.4
# A stage ends once no coordinate has more than this correlation with its start,
MAX_STAGE_CORRELATION = 0.4
# or after this many steps.
MAX_STAGE_STEP_COUNT = 25
# Enough stages for a posterior that is a million times narrower than the prior in ten directions.
MAX_STAGE_COUNT = 100
# The share of the steps that use differential evolution, which works even where the mixture fits badly.
DIFFERENTIAL_EVOLUTION_WEIGHT = 0.15
# The share of the mixture's proposals that are independent of the walker's position.
INDEPENDENT_FRACTION = 0.7
# The others move a log-uniform fraction of a component's width, down to this one.
MIN_STEP_SIZE = 0.05
# The proposal has wide components of this total weight, so that no walker sticks in a tail.
WIDE_COMPONENT_WEIGHT = 0.1
WIDE_COMPONENT_RATIO = 2.0
# With this many chains, a call of the likelihood is worth its overhead.
CHAIN_COUNT = 128
# The mixture is fitted again after a warm-up of this many steps, and is fixed from then on.
WARM_UP_STEP_COUNT = 40
# Convergence is checked each time the chains have grown by this many steps. As many draws are kept per chain.
BLOCK_STEP_COUNT = 128
# Bounds the time of a posterior that does not converge.
MAX_BLOCK_COUNT = 12
# With this effective sample size, a mean is known to 0.016 std and a std to 1%.
TARGET_SAMPLE_SIZE = 4000
# Chains that disagree by more than this have not converged (Gelman et al. 2013, section 11.4).
MAX_R_HAT = 1.05


@dataclass(frozen=True)
class Chains:
    draws: FloatArray  # (chains, draws per chain, d)
    log_densities: FloatArray  # (chains, draws per chain), up to a constant
    effective_sample_size: float  # of the worst coordinate
    r_hat: float  # the split potential scale reduction of the worst coordinate

    @property
    def samples(self) -> FloatArray:
        """(n, d): the draws, chain by chain."""
        return self.draws.reshape(-1, self.draws.shape[-1])

    @property
    def has_converged(self) -> bool:
        return self.r_hat <= MAX_R_HAT


def anneal_particles(
    likelihood: TemperedLikelihood,
    dimension: int,
    count: int,
    rng: np.random.Generator,
    final_exponent: float = 1.0,
) -> FloatArray:
    """Return (count, dimension) approximate samples of the posterior at `final_exponent`."""
    particles, exponent, stage_count = rng.standard_normal((count, dimension)), 0.0, 0
    while exponent < final_exponent:
        get_values, stage_count = likelihood(particles), stage_count + 1
        previous = get_values(exponent)
        is_last = stage_count == MAX_STAGE_COUNT
        exponent = final_exponent if is_last else _find_next_exponent(get_values, exponent, final_exponent)
        values = get_values(exponent)
        positions = (rng.random() + np.arange(count)) / count  # systematic resampling
        indices = np.searchsorted(np.cumsum(softmax(values - previous))[:-1], positions)
        particles = _move_particles(likelihood, exponent, particles[indices], values[indices], rng)
    return particles


def run_chains(likelihood: TemperedLikelihood, particles: FloatArray, rng: np.random.Generator) -> Chains:
    """Start chains at some of the (n, d) `particles`, and run them until they converge or reach the limit."""
    start = rng.choice(particles, CHAIN_COUNT, replace=False)
    sampler = _create_sampler(likelihood, 1.0, fit_mixture(particles, rng), CHAIN_COUNT, rng)
    state = sampler.run_mcmc(start, WARM_UP_STEP_COUNT, skip_initial_state_check=True)
    mixture = fit_mixture(np.vstack([particles, sampler.get_chain(flat=True, thin=2)]), rng)
    sampler = _create_sampler(likelihood, 1.0, mixture, CHAIN_COUNT, rng)
    for block_count in range(1, MAX_BLOCK_COUNT + 1):
        state = sampler.run_mcmc(state, BLOCK_STEP_COUNT, skip_initial_state_check=True)
        draws, log_densities = (
            get(thin=block_count).swapaxes(0, 1).copy() for get in (sampler.get_chain, sampler.get_log_prob)
        )
        chains = Chains(draws, log_densities, *diagnose_draws(draws))
        if chains.has_converged and chains.effective_sample_size >= TARGET_SAMPLE_SIZE:
            break
    return chains


def diagnose_draws(draws: FloatArray) -> tuple[float, float]:
    """Return the effective sample size and the split R-hat of (chains, even length, d) `draws`.

    Both are the worst over the coordinates and their distances from the median (Vehtari et al. 2021). With
    many chains, the scatter of their means gives the sample size directly.
    """
    values = np.concatenate([draws, np.abs(draws - np.median(draws, axis=(0, 1)))], axis=-1)
    halves = values.reshape(2 * len(draws), -1, values.shape[-1])
    total = values.var(axis=(0, 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hat = np.sqrt(total / halves.var(axis=1, ddof=1).mean(axis=0)).max()
        sample_size = min(
            len(draws) * (total / values.mean(axis=1).var(axis=0, ddof=1)).min(), draws[..., 0].size
        )
    return float(sample_size), float(r_hat)


def _find_next_exponent(get_values: Callable[[float], FloatArray], exponent: float, final: float) -> float:
    """Return the exponent up to `final` at which the particles keep STAGE_SAMPLE_FRACTION of their weight."""
    previous, log_max_step = get_values(exponent), np.log(final - exponent)

    def compute_excess(log_step: float) -> float:
        weights = softmax(get_values(exponent + np.exp(log_step)) - previous)
        return 1 / (weights @ weights) - STAGE_SAMPLE_FRACTION * len(weights)

    if compute_excess(log_max_step) >= 0:
        return final
    return exponent + float(np.exp(brentq(compute_excess, np.log(TINY), log_max_step, xtol=0.05)))


def _move_particles(
    likelihood: TemperedLikelihood,
    exponent: float,
    particles: FloatArray,
    values: FloatArray,
    rng: np.random.Generator,
) -> FloatArray:
    """Decorrelate (n, d) `particles`, whose log likelihoods are `values`, and return them."""
    from emcee import State

    sampler = _create_sampler(likelihood, exponent, fit_mixture(particles, rng), len(particles), rng)
    start = State(particles, log_prob=values + compute_log_prior(particles))
    before = np.column_stack([particles, start.log_prob])
    before -= before.mean(axis=0)
    for state in sampler.sample(start, iterations=MAX_STAGE_STEP_COUNT, skip_initial_state_check=True):
        after = np.column_stack([state.coords, state.log_prob])
        covariances = np.mean(before * after, axis=0)
        if np.all(covariances <= MAX_STAGE_CORRELATION * before.std(axis=0) * after.std(axis=0)):
            break
    return state.coords


def compute_log_prior(scores: FloatArray) -> FloatArray:
    """Return the (n,) standard normal log density of (n, d) `scores`, up to a constant."""
    return -0.5 * np.vecdot(scores, scores)


def _create_sampler(
    likelihood: TemperedLikelihood,
    exponent: float,
    mixture: GaussianMixture,
    walker_count: int,
    rng: np.random.Generator,
) -> EnsembleSampler:
    import emcee  # Every command that opens a study imports this module, and few of them sample.

    proposal = mixture.add_wide_components(WIDE_COMPONENT_WEIGHT, WIDE_COMPONENT_RATIO)
    sampler = emcee.EnsembleSampler(
        walker_count,
        mixture.means.shape[1],
        lambda scores: likelihood(scores)(exponent) + compute_log_prior(scores),
        moves=[
            (emcee.moves.MHMove(partial(_propose_moves, proposal)), 1 - DIFFERENTIAL_EVOLUTION_WEIGHT),
            (emcee.moves.DEMove(live_dangerously=True), DIFFERENTIAL_EVOLUTION_WEIGHT),
        ],
        vectorize=True,
    )
    sampler.random_state = np.random.RandomState(rng.integers(2**32)).get_state()
    return sampler


def _propose_moves(
    mixture: GaussianMixture, points: FloatArray, random: np.random.RandomState
) -> tuple[FloatArray, FloatArray]:
    """Return (n, d) proposals and their (n,) log Hastings ratios.

    A Crank-Nicolson step (Cotter et al. 2013) within a component that is drawn by its responsibility is
    reversible with respect to `mixture`. So is an independent draw.
    """
    log_densities, responsibilities = mixture.evaluate_density(points)
    is_independent = random.rand(len(points)) < INDEPENDENT_FRACTION
    cumulative = np.cumsum(np.where(is_independent, mixture.weights[:, None], responsibilities), axis=0)
    components = np.sum(cumulative[:-1] < random.rand(len(points)), axis=0)
    steps = np.where(is_independent, 1.0, MIN_STEP_SIZE ** random.rand(len(points)))[:, None]
    proposals = mixture.transform_normals(components, steps * random.randn(*points.shape))
    proposals += np.sqrt(1 - steps**2) * (points - mixture.means[components])
    return proposals, log_densities - mixture.evaluate_density(proposals)[0]
