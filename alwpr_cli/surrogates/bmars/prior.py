"""The prior on the basis functions. It is also the proposal distribution, which simplifies the ratios.

The basis count is Poisson with a gamma-distributed rate. A basis samples its degree, then its inputs without
replacement, and then an order, a side and a knot for each hinge. The degrees, inputs and orders are
categorical, with unnormalised weights that `sample_weights` updates in place.
"""

from typing import NamedTuple

import numpy as np

from alwpr_cli.core.arrays import FloatArray, IntArray
from alwpr_cli.surrogates.bmars.hinges import INPUT, KNOT, ORDER, SLOPE, count_hinges, kernel

# A hinge's width is the distance from its knot to the bound where it is 1, over the input's range.
# Narrower hinges would rarely cover a run.
MIN_HINGE_WIDTH = 0.02
# Above 1 the knot is outside the range, so the hinge is a plain polynomial.
MAX_HINGE_WIDTH = 1.3
# The total Dirichlet concentration of the inputs. Less locks a chain onto the first inputs that it selects.
INPUT_CONCENTRATION = 10.0
# The concentration of each degree. With less, high degrees vanish, since few of their bases cover a run.
DEGREE_CONCENTRATION = 8.0
# The gamma prior on the Poisson rate has this shape,
COUNT_SHAPE = 8.0
# and this rate, for about 50 bases. The usual Gamma(10, 10) expects one, and takes exact data for noise.
COUNT_RATE = 0.15
# A gamma sample of small shape can underflow to 0, and the weights are divisors.
MIN_INPUT_WEIGHT = 1e-100


class BasisPrior(NamedTuple):
    bounds: FloatArray  # (2, d): the range of each input
    degree_weights: FloatArray  # (interaction limit,): of 1, 2, ... hinges
    input_weights: FloatArray  # (d,)
    order_weights: FloatArray  # (highest order,)
    work: FloatArray  # (2, d): scratch


@kernel
def compute_count_ratio(count: int) -> float:
    """Return p(count + 1) / p(count), with the Poisson rate integrated out."""
    return (count + COUNT_SHAPE) / ((count + 1) * (1 + COUNT_RATE))


@kernel
def _sum_weights(weights: FloatArray) -> float:
    total = 0.0
    for weight in weights:
        total += weight
    return total


@kernel
def uses_input(basis: FloatArray, hinge_count: int, input_index: int) -> bool:
    """Return whether one of the first `hinge_count` hinges is in input `input_index`."""
    is_used = False
    for h in range(hinge_count):
        is_used |= basis[h, INPUT] == input_index
    return is_used


@kernel
def sum_unused_weights(prior: BasisPrior, basis: FloatArray, hinge_count: int) -> float:
    """Return the total weight of the inputs that the first `hinge_count` hinges do not use."""
    total = 0.0
    for input_index in range(len(prior.input_weights)):
        total += 0.0 if uses_input(basis, hinge_count, input_index) else prior.input_weights[input_index]
    return total


@kernel
def _sample_categorical(weights: FloatArray, rng: np.random.Generator) -> int:
    remainder = rng.random() * _sum_weights(weights)
    for index in range(len(weights) - 1):
        remainder -= weights[index]
        if remainder < 0:
            return index
    return len(weights) - 1


@kernel
def set_hinge_width(prior: BasisPrior, hinge: FloatArray, is_rising: bool, width: float) -> None:
    """Set the knot and slope of `hinge`, so that it spans `width` times its input's range."""
    low, high = prior.bounds[0, int(hinge[INPUT])], prior.bounds[1, int(hinge[INPUT])]
    length = width * (high - low)
    hinge[KNOT] = high - length if is_rising else low + length
    hinge[SLOPE] = (1.0 if is_rising else -1.0) / length


@kernel
def get_hinge_width(prior: BasisPrior, hinge: FloatArray) -> float:
    input_index = int(hinge[INPUT])
    return 1 / (abs(hinge[SLOPE]) * (prior.bounds[1, input_index] - prior.bounds[0, input_index]))


@kernel
def sample_hinge_shape(prior: BasisPrior, hinge: FloatArray, rng: np.random.Generator) -> None:
    """Sample the order, side and knot of `hinge`."""
    hinge[ORDER] = 1 + _sample_categorical(prior.order_weights, rng)
    is_rising, width_range = rng.random() < 0.5, MAX_HINGE_WIDTH - MIN_HINGE_WIDTH
    set_hinge_width(prior, hinge, is_rising, MIN_HINGE_WIDTH + width_range * rng.random())


@kernel
def sample_hinge(prior: BasisPrior, basis: FloatArray, h: int, rng: np.random.Generator) -> None:
    """Sample hinge `h`, in an input that the previous hinges do not use."""
    remainder = rng.random() * sum_unused_weights(prior, basis, h)
    for input_index in range(len(prior.input_weights)):
        if remainder >= 0 and not uses_input(basis, h, input_index):
            basis[h, INPUT] = input_index
            remainder -= prior.input_weights[input_index]
    sample_hinge_shape(prior, basis[h], rng)


@kernel
def sample_basis(prior: BasisPrior, basis: FloatArray, rng: np.random.Generator) -> None:
    hinge_count = 1 + _sample_categorical(prior.degree_weights, rng)
    for h in range(len(basis)):
        for entry in range(4):
            basis[h, entry] = 0.0
        if h < hinge_count:
            sample_hinge(prior, basis, h, rng)


@kernel
def compute_structure_prior(prior: BasisPrior, basis: FloatArray) -> float:
    """Return the prior probability of a basis's degree and sequence of inputs, up to a constant."""
    probability = prior.degree_weights[count_hinges(basis) - 1]
    for h in range(count_hinges(basis)):
        probability *= prior.input_weights[int(basis[h, INPUT])] / sum_unused_weights(prior, basis, h)
    return probability


@kernel
def sample_weights(prior: BasisPrior, bases: FloatArray, slots: IntArray, rng: np.random.Generator) -> None:
    """Run a Gibbs step for the weights, which have gamma priors, given `bases[slots]`.

    Latent exponential waiting times make sampling without replacement conjugate (Caron and Doucet 2012).
    """
    counts, exposure = prior.work[0], prior.work[1]
    for input_index in range(len(counts)):
        counts[input_index], exposure[input_index] = min(1.0, INPUT_CONCENTRATION / len(counts)), 1.0
    for index in range(len(prior.degree_weights)):
        prior.degree_weights[index] = DEGREE_CONCENTRATION
    for index in range(len(prior.order_weights)):
        prior.order_weights[index] = 1.0
    for slot in slots:
        basis = bases[slot]
        prior.degree_weights[count_hinges(basis) - 1] += 1
        for h in range(count_hinges(basis)):
            prior.order_weights[int(basis[h, ORDER]) - 1] += 1
            counts[int(basis[h, INPUT])] += 1
            waiting_time = rng.standard_exponential() / sum_unused_weights(prior, basis, h)
            for input_index in range(len(counts)):
                exposure[input_index] += 0.0 if uses_input(basis, h, input_index) else waiting_time
    for weights in (prior.degree_weights, prior.order_weights):
        for index in range(len(weights)):
            weights[index] = rng.standard_gamma(weights[index])
    for input_index in range(len(counts)):
        weight = rng.standard_gamma(counts[input_index]) / exposure[input_index]
        prior.input_weights[input_index] = max(weight, MIN_INPUT_WEIGHT)
