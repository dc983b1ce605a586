"""Reversible-jump moves: birth, death and change (Denison, Mallick and Smith 1998).

The probability of each move is constant. An impossible move, such as a death with no basis left, counts as
rejected, so the acceptance ratios need no special case at zero bases or at `max_bases`. Each change move
edits its basis in place, and returns the prior ratio times the proposal ratio.
"""

import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.surrogates.bmars.design_matrix import (
    VALUES,
    ResponseRows,
    evaluate_trial_basis,
    store_trial_basis,
)
from alwpr_cli.surrogates.bmars.hinges import INPUT, SLOPE, count_hinges, kernel
from alwpr_cli.surrogates.bmars.prior import (
    MAX_HINGE_WIDTH,
    MIN_HINGE_WIDTH,
    BasisPrior,
    compute_count_ratio,
    compute_structure_prior,
    get_hinge_width,
    sample_basis,
    sample_hinge,
    sample_hinge_shape,
    set_hinge_width,
    sum_unused_weights,
    uses_input,
)
from alwpr_cli.surrogates.bmars.regression import Regression, compute_log_bayes_factor, remove_factor_row

# Also the probability of a death. Both mix faster than change moves, which get the remaining probability.
BIRTH_PROBABILITY = 0.4
# A knot's shift is log-uniform from this fraction of the range, since exact data constrain knots tightly,
MIN_KNOT_SHIFT = 3e-3
# to this fraction, which lets a knot leave a local optimum.
MAX_KNOT_SHIFT = 0.5
# A basis, whose peak is 1, has a likelihood of 0 if its sum of squares over the runs is below this. No run
# would determine its coefficient, whose wide prior would then dominate the predictive variance.
MIN_SUPPORT = 0.03
IMPOSSIBLE, REJECTED, ACCEPTED = range(3)


@kernel
def _sample_index(limit: int, rng: np.random.Generator) -> int:
    return int(rng.random() * limit)


@kernel
def _swap_hinges(basis: FloatArray, first: int, second: int) -> None:
    for entry in range(4):
        basis[first, entry], basis[second, entry] = basis[second, entry], basis[first, entry]


@kernel
def _shift_knot(prior: BasisPrior, hinge: FloatArray, rng: np.random.Generator) -> float:
    max_shift = MIN_KNOT_SHIFT * (MAX_KNOT_SHIFT / MIN_KNOT_SHIFT) ** rng.random()
    width = get_hinge_width(prior, hinge) + max_shift * (2 * rng.random() - 1)
    set_hinge_width(prior, hinge, hinge[SLOPE] > 0, width)
    return 1.0 if MIN_HINGE_WIDTH <= width <= MAX_HINGE_WIDTH else 0.0


@kernel
def _switch_input(prior: BasisPrior, basis: FloatArray, hinge: FloatArray, rng: np.random.Generator) -> float:
    """Propose an input uniformly, so that one with a small prior weight can still be selected."""
    input_index = _sample_index(len(prior.input_weights), rng)
    if uses_input(basis, count_hinges(basis), input_index):
        return 0.0
    old_prior = compute_structure_prior(prior, basis)
    hinge[INPUT] = input_index
    sample_hinge_shape(prior, hinge, rng)
    return compute_structure_prior(prior, basis) / old_prior


@kernel
def _add_hinge(prior: BasisPrior, basis: FloatArray, rng: np.random.Generator) -> float:
    hinge_count = count_hinges(basis)
    if hinge_count == len(basis):
        return 0.0
    old_prior = compute_structure_prior(prior, basis)
    sample_hinge(prior, basis, hinge_count, rng)
    weight = prior.input_weights[int(basis[hinge_count, INPUT])]
    proposal = weight / sum_unused_weights(prior, basis, hinge_count)
    _swap_hinges(basis, _sample_index(hinge_count + 1, rng), hinge_count)
    return compute_structure_prior(prior, basis) / (old_prior * proposal)


@kernel
def _drop_hinge(prior: BasisPrior, basis: FloatArray, rng: np.random.Generator) -> float:
    last = count_hinges(basis) - 1
    if last == 0:
        return 0.0
    old_prior = compute_structure_prior(prior, basis)
    _swap_hinges(basis, _sample_index(last + 1, rng), last)
    reverse = prior.input_weights[int(basis[last, INPUT])] / sum_unused_weights(prior, basis, last)
    for entry in range(4):
        basis[last, entry] = 0.0
    return compute_structure_prior(prior, basis) * reverse / old_prior


@kernel
def _change_basis(
    prior: BasisPrior, original: FloatArray, basis: FloatArray, rng: np.random.Generator
) -> float:
    """Write a random modification of `original` to `basis`."""
    for h in range(len(basis)):
        for entry in range(4):
            basis[h, entry] = original[h, entry]
    uniform, hinge = rng.random(), basis[_sample_index(count_hinges(basis), rng)]
    if uniform < 0.15:
        return _add_hinge(prior, basis, rng)
    if uniform < 0.3:
        return _drop_hinge(prior, basis, rng)
    if uniform < 0.5:
        sample_hinge_shape(prior, hinge, rng)
        return 1.0
    if uniform < 0.7:
        return _switch_input(prior, basis, hinge, rng)
    return _shift_knot(prior, hinge, rng)


@kernel
def run_step(
    model: Regression, data: ResponseRows, prior: BasisPrior, count: int, rng: np.random.Generator
) -> tuple[int, int]:
    """Run one Metropolis-Hastings step. Return the new `count`, including the constant, and the outcome."""
    uniform, slot = rng.random(), model.design.slots[count]
    is_birth, is_death = uniform < BIRTH_PROBABILITY, uniform > 1 - BIRTH_PROBABILITY
    if count == (len(model.design.slots) - 1 if is_birth else 1):
        return count, IMPOSSIBLE
    removed = 0 if is_birth else 1 + _sample_index(count - 1, rng)
    if is_birth:
        sample_basis(prior, model.design.bases[slot], rng)
        model.shrinkage[slot] = rng.standard_exponential()
        ratio = compute_count_ratio(count - 1)
    elif is_death:
        ratio = 1 / compute_count_ratio(count - 2)
    else:
        old_slot = model.design.slots[removed]
        model.shrinkage[slot] = model.shrinkage[old_slot]
        ratio = _change_basis(prior, model.design.bases[old_slot], model.design.bases[slot], rng)
    if ratio == 0:
        return count, IMPOSSIBLE
    if not is_death:
        evaluate_trial_basis(model.design, data, count)
        if model.precisions[VALUES] > 0 and model.design.gram[VALUES, slot, slot] < MIN_SUPPORT:
            return count, REJECTED
    if not np.log(rng.random() / ratio) < compute_log_bayes_factor(model, count, removed, not is_death):
        return count, REJECTED
    if not is_death:
        store_trial_basis(model.design, count)
        count += 1
    if removed:
        remove_factor_row(model, count, removed)
    return count - (removed > 0), ACCEPTED
