"""The sampler compared with finite differences, dense linear algebra and its prior distribution."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from alwpr_cli.config.bmars import BmarsOptions
from alwpr_cli.surrogates.bmars import hinges, prior
from alwpr_cli.surrogates.bmars.chain import GRADIENT_WEIGHT, PRIOR_VARIANCE, PRIOR_VARIANCE_SCALE, Chain
from alwpr_cli.surrogates.bmars.design_matrix import build_observations, evaluate_trial_basis
from alwpr_cli.surrogates.bmars.draws import DrawSet, compute_split_r_hat
from alwpr_cli.surrogates.bmars.hinges import INPUT, KNOT, ORDER, SLOPE
from alwpr_cli.surrogates.bmars.regression import compute_log_bayes_factor

SEEDS = st.integers(0, 2**32)


def create_chain(seed, run_count=30, dimension=3, **options):
    """Create a chain for a noisy function, with half of its derivatives known."""
    rng = np.random.default_rng(seed)
    points = rng.random((run_count, dimension))
    values = np.sin(3 * points).sum(axis=1) + 0.05 * rng.standard_normal(run_count)
    gradients = 3 * np.cos(3 * points) + 0.2 * rng.standard_normal(points.shape)
    gradients[rng.random(points.shape) < 0.5] = np.nan
    bounds = np.outer([0.0, 1.0], np.ones(dimension))
    return Chain(build_observations(points, values, gradients), bounds, BmarsOptions(**options), None, rng)


def evaluate_formula(basis, points):
    """Evaluate Eq. 1 at (d, n) `points`."""
    ramps = np.maximum(0, basis[:, [SLOPE]] * (points[basis[:, INPUT].astype(int)] - basis[:, [KNOT]]))
    return np.prod(ramps ** basis[:, [ORDER]], axis=0)


def compute_finite_difference(basis, points, column):
    shift = 1e-7 * np.eye(len(points))[:, [column]]
    return (evaluate_formula(basis, points + shift) - evaluate_formula(basis, points - shift)) / 2e-7


def build_dense_regression(chain, slots):
    """Return the design matrix, the targets, their noise variances and the coefficients' prior variances."""
    observations, model = chain.data, chain.model

    def build_column(basis):
        derivatives = [
            compute_finite_difference(basis, observations.gradient_points, j)
            for j in range(len(observations.points))
        ]
        return np.r_[
            evaluate_formula(basis, observations.points), np.array(derivatives)[observations.is_known > 0]
        ]

    design = np.column_stack([build_column(basis) for basis in model.design.bases[slots]])
    noise = np.repeat(1 / model.precisions[:2], chain.totals.counts.astype(int))
    data = np.r_[observations.values, observations.gradients[observations.is_known > 0]]
    return design, data, noise, chain.scales[PRIOR_VARIANCE] / model.shrinkage[slots]


def compute_log_evidence(chain, slots):
    design, data, noise, prior_variances = build_dense_regression(chain, slots)
    covariance = np.diag(noise) + design * prior_variances @ design.T
    return -(np.linalg.slogdet(covariance)[1] + data @ np.linalg.solve(covariance, data)) / 2


@given(SEEDS)
def test_bases_match_eq_1_and_derivatives_match_finite_differences(seed):
    chain = create_chain(seed, dimension=5)
    points, basis, out = chain.data.points, np.empty((4, 4)), np.empty(30)
    prior.sample_basis(chain.prior, basis, chain.rng)
    hinges.evaluate_basis(basis, points, out)
    np.testing.assert_allclose(out, evaluate_formula(basis, points), rtol=1e-12)
    for h in range(hinges.count_hinges(basis)):
        hinges.differentiate_basis(basis, h, points, out)
        np.testing.assert_allclose(
            out, compute_finite_difference(basis, points, int(basis[h, INPUT])), atol=1e-6
        )


@given(SEEDS)
def test_incremental_bayes_factors_match_dense_marginal_likelihoods(seed):
    chain = create_chain(seed)
    chain.run_sweeps(np.ones(10))
    design, count = chain.model.design, chain.count
    slots, trial = list(design.slots[:count]), design.slots[count]
    prior.sample_basis(chain.prior, design.bases[trial], chain.rng)
    chain.model.shrinkage[trial] = 0.7
    evaluate_trial_basis(design, chain.data, count)
    position = 1 + seed % (count - 1)
    remaining_slots = slots[:position] + slots[position + 1 :]
    for removed, adds_trial, new_slots in [
        (0, True, [*slots, trial]),
        (position, False, remaining_slots),
        (position, True, [*remaining_slots, trial]),
    ]:
        expected = compute_log_evidence(chain, new_slots) - compute_log_evidence(chain, slots)
        assert compute_log_bayes_factor(chain.model, count, removed, adds_trial) == pytest.approx(
            expected, rel=1e-3, abs=1e-3
        )


def test_sampled_coefficients_follow_dense_posterior():
    chain = create_chain(1, max_bases=6)
    chain.run_sweeps(np.ones(20))
    design, data, noise, prior_variances = build_dense_regression(
        chain, chain.model.design.slots[: chain.count]
    )
    precision = design.T / noise @ design + np.diag(1 / prior_variances)
    means, samples = np.array([chain.get_draw().coefficients for _ in range(20_000)]).T
    np.testing.assert_allclose(means[:, 0], np.linalg.solve(precision, design.T @ (data / noise)), atol=1e-4)
    whitened = np.linalg.cholesky(precision).T @ (samples - means)
    np.testing.assert_allclose(np.cov(whitened), np.eye(chain.count), atol=0.04)


def sample_prior(count, sweep_count, **options):
    chain = create_chain(2, run_count=2, dimension=4, max_interaction=3, **options)
    chain.run_sweeps(np.zeros(200))
    return [chain.run_sweeps(np.zeros(sweep_count)) or chain.get_draw() for _ in range(count)]


COUNT_DISTRIBUTION = stats.nbinom(prior.COUNT_SHAPE, prior.COUNT_RATE / (1 + prior.COUNT_RATE))


def test_basis_count_follows_prior_without_likelihood():
    counts = np.array([len(draw.bases) - 1 for draw in sample_prior(300, 80)])
    assert counts.mean() == pytest.approx(COUNT_DISTRIBUTION.mean(), rel=0.08)
    assert counts.std() == pytest.approx(COUNT_DISTRIBUTION.std(), rel=0.15)


def test_chain_at_max_bases_recovers_prior_without_likelihood():
    draws = sample_prior(20_000, 1, max_bases=3)
    probabilities = COUNT_DISTRIBUTION.pmf(np.arange(4))
    counts = np.bincount([len(draw.bases) - 1 for draw in draws])
    assert stats.chisquare(counts, probabilities / probabilities.sum() * len(draws)).pvalue > 1e-3

    draws = [draw for draw in draws[::4] if len(draw.bases) > 1]
    bases = np.array([draw.bases[-1] for draw in draws])
    first_hinges, degrees = bases[:, 0], np.sum(bases[..., ORDER] > 0, axis=1)
    for labels, category_count in [
        (degrees, 3),
        (first_hinges[:, INPUT], 4),
        (first_hinges[:, ORDER], 3),
        (first_hinges[:, SLOPE] > 0, 2),
    ]:
        frequencies = np.unique(labels, return_counts=True)[1] / len(labels)
        np.testing.assert_allclose(frequencies, np.full(category_count, 1 / category_count), atol=0.025)
    for sample, expected in [
        (
            1 / np.abs(first_hinges[:, SLOPE]),
            stats.uniform(prior.MIN_HINGE_WIDTH, prior.MAX_HINGE_WIDTH - prior.MIN_HINGE_WIDTH),
        ),
        ([draw.shrinkage[-1] for draw in draws], stats.expon()),
        ([draw.scales[GRADIENT_WEIGHT] for draw in draws], stats.expon()),
        ([draw.scales[PRIOR_VARIANCE] for draw in draws], stats.invgamma(1, scale=PRIOR_VARIANCE_SCALE)),
    ]:
        assert stats.kstest(sample, expected.cdf).statistic < 0.04


def test_draw_set_predictions_match_individual_draws():
    chain = create_chain(3)
    draws, points = chain.sample_draws(2000, 5), chain.rng.random((3, 1100))
    draw_set = DrawSet.from_draws(draws, output_scale=2.0)
    expected = np.array(
        [2 * draw.coefficients.T @ [evaluate_formula(b, points) for b in draw.bases] for draw in draws]
    )
    assert len(draw_set.bases) < len(draw_set.terms)
    np.testing.assert_allclose(draw_set.predict_mean(points)[0], expected[:, 0].mean(axis=0), atol=1e-10)
    np.testing.assert_allclose(draw_set.predict_draws(points), expected[:, 1], atol=1e-10)


def test_r_hat_detects_offset_and_drifting_chains():
    samples = np.random.default_rng(0).standard_normal((4, 8, 500))
    assert compute_split_r_hat(samples) == pytest.approx(1, abs=0.02)
    assert compute_split_r_hat(samples + np.arange(4)[:, None, None]) > 1.4
    assert compute_split_r_hat(samples + np.arange(8)[:, None]) > 1.4
