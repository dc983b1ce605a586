"""The Markov chain of one scalar function: reversible-jump steps, with Gibbs steps for the variances."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from alwpr_cli.config.bmars import BmarsOptions
from alwpr_cli.core.arrays import FloatArray, IntArray
from alwpr_cli.surrogates.bmars.design_matrix import (
    DERIVATIVES,
    VALUES,
    ResponseRows,
    allocate_design,
    compute_squared_error,
    evaluate_trial_basis,
    store_trial_basis,
)
from alwpr_cli.surrogates.bmars.hinges import kernel, rescale_bases
from alwpr_cli.surrogates.bmars.moves import run_step
from alwpr_cli.surrogates.bmars.prior import BasisPrior, sample_weights
from alwpr_cli.surrogates.bmars.regression import (
    COEFFICIENTS,
    Regression,
    allocate_regression,
    append_factor_row,
    solve_coefficients,
)

# Indices of `scales`. PRIOR_VARIANCE is shared by the coefficients.
NOISE_VARIANCE, GRADIENT_WEIGHT, PRIOR_VARIANCE = range(3)
# Reversible-jump steps between two Gibbs steps, each of which needs a new Cholesky factorisation.
STEPS_PER_SWEEP = 100
# With more basis functions than this, some Gibbs steps are skipped, or factorisation would dominate the cost.
GIBBS_BASIS_COUNT = 50
# Added to each row's squared error: exact data would drive the noise below what sums of squares resolve.
NOISE_FLOOR = 1e-10
# The scale of the coefficient variance's inverse gamma prior. It exceeds 1 because hinges overlap.
PRIOR_VARIANCE_SCALE = 3.0
# A cold start tempers the likelihood to the weight of this many rows. Fewer would waste the burn-in.
TEMPERED_ROW_COUNT = 200
# Python handles no signal during a kernel call, so each call is limited to this many sweeps.
SWEEPS_PER_CALL = 10


class DataTotals(NamedTuple):
    counts: FloatArray  # (2,): the numbers of values and of derivatives
    squares: FloatArray  # (2,): their sums of squares
    samples_weight: bool


@kernel
def _compute_cholesky(model: Regression, count: int, scales: FloatArray, power: float) -> None:
    """Compute the Cholesky factor from scratch, for `scales` and the likelihood raised to `power`."""
    model.precisions[VALUES] = power / scales[NOISE_VARIANCE]
    model.precisions[DERIVATIVES] = power * scales[GRADIENT_WEIGHT] / scales[NOISE_VARIANCE]
    model.precisions[COEFFICIENTS] = 1 / scales[PRIOR_VARIANCE]
    for position in range(count):
        append_factor_row(model, position)


@kernel
def _sample_noise(
    model: Regression,
    beta: FloatArray,
    totals: DataTotals,
    scales: FloatArray,
    power: float,
    rng: np.random.Generator,
) -> None:
    """Sample the weight of a derivative row, whose prior is Exp(1), and then the noise variance.

    `beta` holds the (K,) coefficients.
    """
    value_count, derivative_count, squares = totals.counts[VALUES], totals.counts[DERIVATIVES], totals.squares
    error = compute_squared_error(model.design, VALUES, squares[VALUES], beta) + NOISE_FLOOR * value_count
    if derivative_count:
        derivative_error = compute_squared_error(model.design, DERIVATIVES, squares[DERIVATIVES], beta)
        derivative_error += NOISE_FLOOR * derivative_count
        if totals.samples_weight:
            rate = 1 + power * derivative_error / (2 * scales[NOISE_VARIANCE])
            scales[GRADIENT_WEIGHT] = rng.standard_gamma(1 + power * derivative_count / 2) / rate
        error += scales[GRADIENT_WEIGHT] * derivative_error
    shape = 1 + power * (value_count + derivative_count) / 2
    scales[NOISE_VARIANCE] = (NOISE_FLOOR + power * error / 2) / rng.standard_gamma(shape)


@kernel
def _sample_prior_variance(
    model: Regression, beta: FloatArray, scales: FloatArray, rng: np.random.Generator
) -> None:
    """Sample each coefficient's shrinkage, and then their shared prior variance.

    The shrinkage has an Exp(1) prior, so a coefficient follows Student's t with 2 degrees of freedom.
    """
    sum_of_squares = 0.0
    for k in range(len(beta)):
        slot = model.design.slots[k]
        if k:
            rate = 1 + beta[k] ** 2 / (2 * scales[PRIOR_VARIANCE])
            model.shrinkage[slot] = rng.standard_gamma(1.5) / rate
        sum_of_squares += model.shrinkage[slot] * beta[k] ** 2
    shape = 1 + len(beta) / 2
    scales[PRIOR_VARIANCE] = (PRIOR_VARIANCE_SCALE + sum_of_squares / 2) / rng.standard_gamma(shape)


@kernel
def _run_sweeps(
    model: Regression,
    data: ResponseRows,
    prior: BasisPrior,
    totals: DataTotals,
    count: int,
    scales: FloatArray,
    powers: FloatArray,
    outcome_counts: IntArray,
    rng: np.random.Generator,
) -> int:
    """Run one sweep at each of the likelihood `powers`, and return the new basis count."""
    for power in powers:
        if rng.random() * count < GIBBS_BASIS_COUNT:
            beta = model.work[:count]
            for k in range(count):
                beta[k] = rng.standard_normal()
            solve_coefficients(model, beta)
            _sample_noise(model, beta, totals, scales, power, rng)
            _sample_prior_variance(model, beta, scales, rng)
            sample_weights(prior, model.design.bases, model.design.slots[1:count], rng)
            _compute_cholesky(model, count, scales, power)
        for _ in range(STEPS_PER_SWEEP):
            count, outcome = run_step(model, data, prior, count, rng)
            outcome_counts[outcome] += 1
    return count


@dataclass(frozen=True)
class Draw:
    """One spline model of K basis functions from the posterior. A chain can restart from it."""

    bases: FloatArray  # (K, interaction limit, 4), the constant first
    coefficients: FloatArray  # (K, 2): the conditional mean given the bases, and a sample
    shrinkage: FloatArray  # (K,)
    scales: FloatArray  # (3,)


class Chain:
    """The observations in `data` have about unit variance. The (2, d) `bounds` contain all points."""

    def __init__(
        self,
        data: ResponseRows,
        bounds: FloatArray,
        options: BmarsOptions,
        start: Draw | None,
        rng: np.random.Generator,
    ) -> None:
        dimension = len(data.points)
        interaction = min(options.max_interaction, dimension)
        self.data, self.rng, self.is_cold_start = data, rng, start is None
        weights = np.ones(interaction), np.ones(dimension), np.ones(options.max_order)
        self.prior = BasisPrior(bounds, *weights, np.empty_like(bounds))
        self.totals = DataTotals(
            np.array([len(data.values), data.is_known.sum()]),
            np.array([np.sum(data.values**2), np.sum(data.gradients**2)]),
            options.gradient_weight is None,
        )
        self.model = allocate_regression(allocate_design(data, options.max_bases + 2, interaction))
        self.count, self.scales = 1, np.array([1.0, options.gradient_weight or 1.0, 1.0])
        if start:
            self.count, self.scales = len(start.bases), start.scales.copy()
            self.model.design.bases[: self.count] = rescale_bases(start.bases, bounds)
            self.model.shrinkage[: self.count] = start.shrinkage
        self.outcome_counts = np.zeros(3, np.int64)  # impossible, rejected and accepted steps
        for position in range(self.count):
            evaluate_trial_basis(self.model.design, data, position)
            store_trial_basis(self.model.design, position)
        _compute_cholesky(self.model, self.count, self.scales, 1.0)

    def sample_draws(self, step_count: int, draw_count: int) -> list[Draw]:
        """Run about `step_count` steps, half of them burn-in, and return evenly spaced draws."""
        thinning = max(1, round(step_count / (2 * STEPS_PER_SWEEP * draw_count)))
        initial_power = min(1.0, TEMPERED_ROW_COUNT / self.totals.counts.sum()) if self.is_cold_start else 1.0
        powers = np.geomspace(initial_power, initial_power**-0.5, thinning * draw_count)
        self.run_sweeps(np.minimum(powers, 1.0))
        samples = []
        for _ in range(draw_count):
            self.run_sweeps(np.ones(thinning))
            samples.append(self.get_draw())
        return samples

    def run_sweeps(self, powers: FloatArray) -> None:
        """Run one sweep at each of the likelihood `powers`: 1 samples the posterior, and 0 the prior."""
        state = self.model, self.data, self.prior, self.totals
        for start in range(0, len(powers), SWEEPS_PER_CALL):
            chunk = powers[start : start + SWEEPS_PER_CALL]
            self.count = _run_sweeps(*state, self.count, self.scales, chunk, self.outcome_counts, self.rng)

    def get_draw(self) -> Draw:
        """Return the current basis functions, with newly sampled coefficients."""
        coefficients = np.stack([np.zeros(self.count), self.rng.standard_normal(self.count)])
        for normals in coefficients:
            solve_coefficients(self.model, normals)
        design, slots = self.model.design, self.model.design.slots[: self.count]
        return Draw(design.bases[slots], coefficients.T, self.model.shrinkage[slots], self.scales.copy())
