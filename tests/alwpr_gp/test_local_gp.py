"""The components of a local Gaussian process, against closed forms and independent computations."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import rosen, rosen_der
from scipy.spatial.distance import cdist
from scipy.special import gamma, kv

from alwpr_cli.numerics import kernels
from alwpr_cli.numerics.bfgs import minimize_bfgs
from alwpr_cli.surrogates.alwpr_gp.hyperparameter_fit import NegativeLogPosterior
from alwpr_cli.surrogates.alwpr_gp.kernel_spec import KernelSpec
from alwpr_cli.surrogates.alwpr_gp.local_gp import LocalGaussianProcess
from alwpr_cli.surrogates.alwpr_gp.observations import Observations, PivotOutputs
from alwpr_cli.surrogates.alwpr_gp.term_selection import select_terms
from alwpr_cli.surrogates.alwpr_gp.trend import compute_trend_matrix, evaluate_polynomials

IS_BOUNDED = np.ones(3, dtype=bool)
SEEDS = st.integers(0, 1000)


def create_observations(rng, run_count=20, has_derivatives=False):
    points = rng.uniform(-1.7, 1.7, (run_count, 3))
    rates = np.array([[0.5, -0.2], [0.3, 0.4], [-0.2, 0.1]])
    values, gradients = np.exp(points @ rates), None
    if has_derivatives:
        gradients = np.where(rng.random((run_count, 3, 1)) < 0.4, values[:, None] * rates, np.nan)
    return Observations.create(points, values, gradients, PivotOutputs(np.zeros(2), np.eye(2), np.eye(2)))


def create_default_spec(data, log_noise=-5.0):
    return KernelSpec.create_default(data).replace_hyperparameter("log_noise_variance", log_noise)


def create_full_spec(data, rng, is_anova=True, log_noise=-5.0):
    """Return a spec that uses every kind of hyperparameter, a logarithmic axis and a trend."""
    spec = (
        create_default_spec(data, log_noise)
        .replace_projections(rng.normal(size=(1, 3)))
        .replace_hyperparameter("exp_warp_rate", rng.normal(0, 0.2, 3), True)
        .replace_asinh_warps(np.array([True, False, False, True]), rng.normal(0, 0.5, 4), rng.random(4))
        .replace_hyperparameter("anova_logit", rng.normal(size=4) * is_anova, is_anova)
        .replace_hyperparameter("box_cox_exponent", 0.4, True)
    )
    return replace(
        spec, log_origins=np.array([np.nan, -4.0, np.nan]), trend_terms=np.array([[0, 0, 0], [1, 0, 2]])
    )


def minimize_rosenbrock(incumbent_value):
    start = np.array([-1.2, 1.0])
    return minimize_bfgs(lambda x: (rosen(x), rosen_der(x)), start, np.ones(2), 1e-12, incumbent_value)


@pytest.mark.parametrize(
    "smoothness, order",
    [
        (kernels.MATERN_32, 1.5),
        (kernels.MATERN_52, 2.5),
        (kernels.MATERN_92, 4.5),
        (kernels.GAUSSIAN, np.inf),
    ],
)
def test_correlation_matches_matern_formula(smoothness, order):
    left, right = np.random.default_rng(0).normal(size=(2, 3, 37))
    distances = cdist(left.T, right.T)
    expected = np.exp(-(distances**2) / 2)
    if order < np.inf:
        scaled = np.sqrt(2 * order) * distances
        expected = 2 ** (1 - order) / gamma(order) * scaled**order * kv(order, scaled)
    actual = kernels.compute_correlation(left, right, np.ones(1), smoothness)
    assert actual == pytest.approx(expected, rel=1e-12)


@given(SEEDS, st.integers(0, kernels.GAUSSIAN), st.booleans(), st.booleans())
def test_objective_gradient_matches_finite_differences(seed, smoothness, is_anova, has_derivatives):
    rng = np.random.default_rng(seed)
    data = create_observations(rng, has_derivatives=has_derivatives)
    spec = replace(create_full_spec(data, rng, is_anova), smoothness=smoothness)
    objective, start = NegativeLogPosterior(spec, data, IS_BOUNDED), spec.theta[spec.is_active]
    steps = 1e-4 * np.eye(len(start))
    expected = [(objective(start + step)[0] - objective(start - step)[0]) / 2e-4 for step in steps]
    assert objective(start)[1] == pytest.approx(expected, rel=1e-3, abs=2e-3)


def test_posterior_matches_gp_with_diffuse_constant_prior():
    rng = np.random.default_rng(1)
    data, test_points = create_observations(rng), rng.normal(size=(9, 3))
    gp = LocalGaussianProcess(create_default_spec(data), data, IS_BOUNDED)
    features = gp.spec.compute_features(np.vstack([data.points, test_points])).T
    prior = np.exp(-cdist(features, features, "sqeuclidean") / 2) + 1e6
    weights = np.linalg.solve(prior[:20, :20] + gp.noise_variance * np.eye(20), prior[:20, 20:])
    expected_covariance = prior[20:, 20:] - prior[20:, :20] @ weights
    assert gp.predict_mean(test_points) == pytest.approx(weights.T @ data.values, abs=1e-5)
    assert gp.predict_covariance(test_points) == pytest.approx(expected_covariance, abs=1e-5)


@pytest.mark.parametrize("has_derivatives", [False, True])
def test_loo_predictions_match_conditioning_without_each_run(has_derivatives):
    rng = np.random.default_rng(2)
    data = create_observations(rng, has_derivatives=has_derivatives)
    spec, indices = create_full_spec(data, rng, log_noise=-14.0), np.arange(len(data))
    predictions = LocalGaussianProcess(spec, data, IS_BOUNDED).loo_predictions
    for index in indices:
        gp = LocalGaussianProcess(spec, data.select_runs(np.delete(indices, index), 99), IS_BOUNDED)
        assert predictions[[index]] == pytest.approx(gp.predict_mean(data.points[[index]]), rel=1e-3)


def test_mean_interpolates_derivatives():
    rng = np.random.default_rng(3)
    data = create_observations(rng, run_count=10, has_derivatives=True)
    gp = LocalGaussianProcess(create_full_spec(data, rng, log_noise=-30.0), data, IS_BOUNDED)
    centers, steps = data.points[data.derivative_runs], 1e-4 * np.eye(3)[data.derivative_axes]
    derivatives = (gp.predict_mean(centers + steps) - gp.predict_mean(centers - steps)) / 2e-4
    assert derivatives == pytest.approx(data.derivatives, rel=2e-3)


@given(SEEDS)
def test_restandardization_preserves_feature_differences(seed):
    rng = np.random.default_rng(seed)
    data = create_observations(rng, run_count=40)
    parent, subset = (
        create_full_spec(data, rng),
        data.select_runs(np.flatnonzero(data.points[:, 0] > -0.5), 0),
    )
    child = parent.restandardize_on(subset)
    expected = np.diff(parent.compute_features(subset.points))
    assert np.diff(child.compute_features(subset.points)) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("is_bounded", [True, False])
def test_polynomials_are_orthonormal(is_bounded):
    quadrature = np.polynomial.legendre.leggauss if is_bounded else np.polynomial.hermite_e.hermegauss
    nodes, weights = quadrature(12)
    table = evaluate_polynomials(nodes[None] * (3**0.5 if is_bounded else 1), np.array([is_bounded]), 8)[:, 0]
    assert (table * weights) @ table.T / weights.sum() == pytest.approx(np.eye(9), abs=1e-10)


def test_term_selection_recovers_sparse_polynomial():
    terms = np.array([[0, 0, 0], [1, 0, 0], [0, 3, 0], [1, 0, 2], [1, 1, 2], [0, 5, 0]])
    points = np.random.default_rng(4).uniform(-1.7, 1.7, (3, 50))
    coefficients = np.array([[1.0], [2], [-1], [0.5], [0.1], [0.01]])
    values = compute_trend_matrix(points, IS_BOUNDED, terms) @ coefficients
    assert sorted(select_terms(points, IS_BOUNDED, values, terms[:1]).tolist()) == sorted(terms.tolist())


def test_bfgs_converges():
    minimizer, _ = minimize_rosenbrock(incumbent_value=np.inf)
    assert minimizer == pytest.approx([1, 1], abs=1e-4)


def test_bfgs_stops_early_above_incumbent():
    _, value = minimize_rosenbrock(incumbent_value=-100.0)
    assert value > 0.1


def test_signed_box_cox_extrapolates_below_zero():
    points = np.linspace([-1.0, 0, 0], [1, 0, 0], 12)
    data = Observations.create(
        points, 1.2 + points[:, :1], None, PivotOutputs(np.zeros(1), np.eye(1), np.eye(1))
    )
    spec = create_default_spec(data, log_noise=-25.0).replace_hyperparameter("box_cox_exponent", 1.0, True)
    mean = LocalGaussianProcess(spec, data, IS_BOUNDED).predict_mean(np.array([[-1.4, 0, 0]]))
    assert mean == pytest.approx(-0.2, abs=0.01)
