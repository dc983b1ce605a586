"""Rare events of a cheap function of independent standard normal variables.

Subset simulation (Au and Beck 2001) locates the failure regions, and importance sampling measures them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from alwpr_cli.core.arrays import FloatArray

# Maps (n, d) normal scores to (n,) values that are positive where the event occurs.
type LimitState = Callable[[FloatArray], FloatArray]

# Markov chains per level: a region that holds 1% of the probability keeps several.
CHAIN_COUNT = 512
# States per chain, and so the ratio of the probabilities of two consecutive levels.
CHAIN_LENGTH = 8
# The search ends at this probability, since no input distribution is known farther into its tails.
MIN_PROBABILITY = 1e-12
# The acceptance rate at which the chains mix best (Papaioannou et al. 2015).
TARGET_ACCEPTANCE_RATE = 0.44
# Mixture components per region, enough to follow a curved or polygonal boundary.
CLUSTER_COUNT = 16
# The weight of the input distribution, and of a wider one, in case a region was missed (Hesterberg 1995).
DEFENSIVE_WEIGHT = 0.1


@dataclass(frozen=True)
class Region:
    particles: FloatArray  # (n, d): standard normal scores, conditioned on the region
    probability: float  # a rough estimate
    is_found: bool = True  # False if the search ended on a plateau, and `probability` is an upper bound


def run_subset_simulation(
    limit_state: LimitState,
    dimension: int,
    rng: np.random.Generator,
    min_probability: float = MIN_PROBABILITY,
    threshold: float = 0.0,
) -> Region:
    """Return the region where `limit_state` exceeds `threshold`, or the level set of `min_probability`."""
    scores = rng.standard_normal((CHAIN_COUNT * CHAIN_LENGTH, dimension))
    values, probability, step_size, level = limit_state(scores), 1.0, 0.6, -np.inf
    while np.count_nonzero(values > threshold) < CHAIN_COUNT:
        seeds = np.argsort(-values, kind="stable")[:CHAIN_COUNT]
        if values[seeds[-1]] <= level:  # The limit state has a plateau.
            if not len(above := seeds[values[seeds] > level]):
                # By the rule of three, at most this much lies above it.
                return Region(scores[seeds], probability * 3 / len(values), is_found=False)
            seeds = above[np.arange(CHAIN_COUNT) * len(above) // CHAIN_COUNT]
        level = values[seeds[-1]]
        probability *= float(np.mean(values >= level))
        if probability <= min_probability:
            return Region(scores[seeds], probability)
        chain = [(scores[seeds], values[seeds])]
        for _ in range(CHAIN_LENGTH - 1):
            current, current_values = chain[-1]
            proposed = np.sqrt(1 - step_size**2) * current + step_size * rng.standard_normal(current.shape)
            proposed_values = limit_state(proposed)
            accepted = proposed_values >= level
            next_values = np.where(accepted, proposed_values, current_values)
            chain.append((np.where(accepted[:, None], proposed, current), next_values))
            step_size = min(1.0, step_size * np.exp(accepted.mean() - TARGET_ACCEPTANCE_RATE))
        scores, values = (np.concatenate(states) for states in zip(*chain, strict=True))
    return Region(scores[values > threshold], probability * float(np.mean(values > threshold)))


class ImportanceProposal:
    """A mixture of normal distributions with diagonal covariances that covers the given regions."""

    def __init__(self, regions: Sequence[Region], rng: np.random.Generator) -> None:
        dimension = regions[0].particles.shape[1]
        ones, reliability_index = np.ones(dimension), ndtri(min(0.5, *(r.probability for r in regions)))
        wide_std = ones * np.sqrt(1 + reliability_index**2 / dimension)
        components = [(DEFENSIVE_WEIGHT, 0 * ones, ones), (DEFENSIVE_WEIGHT, 0 * ones, wide_std)]
        for region in regions:
            region_mean = region.particles.mean(axis=0)
            for cluster in _cluster_particles(region.particles, rng):
                weight = (0.5 - DEFENSIVE_WEIGHT) * len(cluster) / len(region.particles) / len(regions)
                # Along inactive inputs, a cluster's offset and spread are sampling noise that accumulates.
                mean, std = cluster.mean(axis=0), cluster.std(axis=0)
                mean = np.where(np.abs(mean - region_mean) > 0.5, mean, region_mean)
                components += [(weight, mean, ones), (weight, mean, np.where(std < 0.5, 2 * std + 1e-6, 1))]
        self.weights, self.means, self.stds = map(np.array, zip(*components, strict=True))

    def transform_normals(self, normals: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Map (n, 1 + d) standard normals to (n, d) mixture samples and their (n,) likelihood ratios."""
        components = np.searchsorted(np.cumsum(self.weights)[:-1], ndtr(normals[:, 0]))
        scores = self.means[components] + self.stds[components] * normals[:, 1:]
        precisions = self.stds**-2.0
        constants = np.log(self.weights) - (np.log(self.stds) + self.means**2 * precisions / 2).sum(axis=1)
        coefficients = np.column_stack([(1 - precisions) / 2, self.means * precisions, constants])
        log_ratios = np.column_stack([scores**2, scores, np.ones(len(scores))]) @ coefficients.T
        # The first term is DEFENSIVE_WEIGHT, so the sum needs no shift, and far smaller terms do not count.
        return scores, 1 / np.exp(np.clip(log_ratios, -50, 700, out=log_ratios)).sum(axis=1)


class RareEventSampler:
    """Locates the rarer of an event and its complement.

    `bounds` maps (n, d) scores to the (n, 3) predicted limit state, and its lower and upper bound.
    """

    def __init__(self, bounds: LimitState, dimension: int, rng: np.random.Generator) -> None:
        self._bounds, self._dimension, self._rng = bounds, dimension, rng
        self.is_complement = bool(
            np.mean(bounds(rng.standard_normal((CHAIN_COUNT, dimension)))[:, 0] > 0) > 0.5
        )

    @cached_property
    def regions(self) -> tuple[Region, Region]:
        """Where the rarer one is predicted, and where it is possible."""
        bounds, dimension, rng, sign = (
            self._bounds,
            self._dimension,
            self._rng,
            -1 if self.is_complement else 1,
        )
        predicted = run_subset_simulation(lambda scores: sign * bounds(scores)[:, 0], dimension, rng)
        return predicted, run_subset_simulation(lambda z: (sign * bounds(z)).max(axis=1), dimension, rng)


def _cluster_particles(particles: FloatArray, rng: np.random.Generator) -> list[FloatArray]:
    # Unlike kmeans2, kmeans drops an empty cluster without a warning. Repeated chain states produce them.
    from scipy.cluster.vq import kmeans, vq

    centroids = kmeans(
        particles, particles[rng.choice(len(particles), CLUSTER_COUNT, replace=False)], thresh=0.01
    )[0]
    labels = vq(particles, centroids)[0]
    return [particles[labels == label] for label in np.unique(labels)]
