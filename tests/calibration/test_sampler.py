import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from alwpr_cli.numerics.mcmc import anneal_particles, diagnose_draws, run_chains
from alwpr_cli.numerics.mixture import fit_mixture


def sample_posterior(log_likelihood, dimension, seed=0):
    def temper_likelihood(scores):
        values = log_likelihood(scores)
        return lambda exponent: exponent * values

    rng = np.random.default_rng(seed)
    return run_chains(temper_likelihood, anneal_particles(temper_likelihood, dimension, 1024, rng), rng)


def test_distant_modes_of_different_widths_get_their_weights():
    modes = [(0.8, [1.5, 0, 0], 0.01), (0.2, [-1, 1, 0], 0.02)]

    def compute_log_likelihood(scores):
        terms = [np.log(w) + multivariate_normal(mean, std**2).logpdf(scores) for w, mean, std in modes]
        return np.logaddexp(*terms)

    masses = [w * multivariate_normal(mean, 1 + std**2).pdf([0, 0, 0]) for w, mean, std in modes]
    chains = sample_posterior(compute_log_likelihood, 3)
    assert chains.has_converged
    assert np.mean(chains.samples[:, 0] > 0) == pytest.approx(masses[0] / sum(masses), abs=0.025)


def test_thin_curved_ridge_matches_quadrature():
    chains = sample_posterior(lambda z: -0.5 * ((z[:, 1] - z[:, 0] ** 2 + 1) / 0.05) ** 2, 2)
    x = np.linspace(-4, 4, 2001)
    weights = np.exp(-0.5 * (x**2 + (x**2 - 1) ** 2 / (1 + 0.05**2)))
    assert chains.samples[:, 0].var() == pytest.approx(np.average(x**2, weights=weights), rel=0.05)


def test_samples_depend_on_the_generator_alone():
    np.random.seed(1)
    first = sample_posterior(lambda z: -np.vecdot(z, z), 1)
    assert np.random.rand() == np.random.RandomState(1).rand()
    assert np.array_equal(first.draws, sample_posterior(lambda z: -np.vecdot(z, z), 1).draws)


def test_diagnostics_detect_stuck_chains_and_measure_autocorrelation():
    draws = np.random.default_rng(0).standard_normal((512, 32, 1))
    sample_size, r_hat = diagnose_draws(np.repeat(draws, 4, axis=1))
    assert sample_size == pytest.approx(draws.size, rel=0.2) and r_hat < 1.05
    assert diagnose_draws(draws + 3 * (np.arange(512) < 50)[:, None, None])[1] > 1.2


@settings(max_examples=10)
@given(st.integers(1, 4), st.integers(1, 200), st.integers(0, 99))
def test_mixture_has_the_sample_mean_even_with_repeated_points(dimension, distinct_count, seed):
    rng = np.random.default_rng(seed)
    points = rng.choice(rng.exponential(size=(distinct_count, dimension)), 400)
    mixture = fit_mixture(points, rng)
    assert np.isfinite(mixture.evaluate_density(points)[0]).all()
    assert mixture.weights @ mixture.means == pytest.approx(points.mean(axis=0), abs=0.1)
