"""The Gaussian process and the classifier behind floors, noise and failure regions."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from alwpr_cli.surrogates.classifier import Classifier
from alwpr_cli.surrogates.latent_process import LatentProcess, Sites, get_prior_hyperparameters


def compute_prior_covariance(points, hyperparameters):
    scaled, (constant, linear, radial) = points * np.exp(hyperparameters[3:]), np.exp(2 * hyperparameters[:3])
    distances = np.sqrt(5) * cdist(scaled, scaled)
    return (
        constant
        + linear * scaled @ scaled.T
        + radial * (1 + distances + distances**2 / 3) * np.exp(-distances)
    )


def create_process(rng):
    points, sites = rng.normal(size=(12, 3)), Sites(rng.normal(size=12), rng.uniform(0.01, 1, 12))
    return LatentProcess(points, sites, get_prior_hyperparameters(3) + rng.normal(0, 0.5, 6))


@given(seed=st.integers(0, 2**32))
def test_gradient_matches_finite_differences(seed):
    process = create_process(np.random.default_rng(seed))
    forward, backward = (
        np.array(
            [replace(process, hyperparameters=process.hyperparameters + step).log_evidence for step in steps]
        )
        for steps in (1e-5 * np.eye(6), -1e-5 * np.eye(6))
    )
    assert process._compute_gradient() == pytest.approx((backward - forward) / 2e-5, rel=1e-4, abs=1e-5)


def test_draws_have_the_posterior_covariance():
    rng = np.random.default_rng(0)
    process, queries = create_process(rng), rng.normal(size=(4, 3))
    prior = compute_prior_covariance(np.vstack([process.points, queries]), process.hyperparameters)
    gain = np.linalg.solve(prior[:12, :12] + np.diag(process.sites.variances), prior[:12, 12:]).T
    covariance = prior[12:, 12:] - gain @ prior[:12, 12:]
    assert np.array(process.predict(queries)) == pytest.approx(
        np.array([gain @ process.sites.means, covariance.diagonal()])
    )
    assert np.cov(process.draw_deviations(4000, rng)(queries).T) == pytest.approx(
        covariance, abs=0.1 * covariance.max()
    )


@pytest.mark.parametrize(("noise_std", "flip_rate"), [(1e-4, 0), (0.5, 0), (1e-4, 0.1)])
def test_evidence_matches_sampling_from_the_prior(noise_std, flip_rate):
    rng = np.random.default_rng(0)
    points, offsets = rng.normal(size=(7, 2)), rng.normal(0, 0.3, 7)
    labels = points[:, 0] > 0
    latent = rng.multivariate_normal(
        offsets, compute_prior_covariance(points, get_prior_hyperparameters(2)), 200_000
    )
    draws = (latent + noise_std * rng.normal(size=latent.shape) > 0) | (rng.random(latent.shape) < flip_rate)
    classifier = Classifier.create(points, labels, offsets, noise_std, flip_rate)
    assert classifier.log_evidence == pytest.approx(np.log(np.all(draws == labels, axis=1).mean()), abs=0.1)
