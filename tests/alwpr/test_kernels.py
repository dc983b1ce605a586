"""Each compiled ALWPR kernel, compared with the paper's formula in NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alwpr_cli.surrogates.alwpr import receptive_fields as rf
from alwpr_cli.surrogates.alwpr.metric_learning import (
    MetricProblem,
    compute_cost_and_gradient,
    optimize_metric,
)
from alwpr_cli.surrogates.alwpr.pls import fit_pls
from alwpr_cli.surrogates.alwpr.prediction import BACKGROUND_WEIGHT, MIN_TOTAL_WEIGHT
from alwpr_cli.surrogates.alwpr.receptive_fields import FieldSettings, ReceptiveFields
from alwpr_cli.surrogates.alwpr.refinement import create_initial_fields, refine_fields
from alwpr_cli.surrogates.alwpr.shard import Shard

SEEDS = st.integers(0, 10_000)


def create_settings(dimension):
    return FieldSettings(-2 * np.log(0.2), -2 * np.log(0.3), 1e-12, 4 * (dimension + 1))


def sample_runs(seed, dimension, count):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(dimension, count)) * rng.uniform(0.5, 2, (dimension, 1))
    return points, np.sin(points[0]) + rng.normal(size=dimension) @ points, rng.uniform(0.2, 1, count)


def compute_loo_error(design, values, weights):
    """Return Eq. A.1, from one regression per held-out run."""
    root, errors = np.sqrt(weights), []
    design = np.column_stack([np.ones(len(values)), design])
    for run in range(len(values)):
        training_mask = np.arange(len(values)) != run
        beta = np.linalg.lstsq((design * root[:, None])[training_mask], (values * root)[training_mask])[0]
        errors.append(values[run] - design[run] @ beta)
    return np.average(np.square(errors), weights=weights)


def compute_distances(fields, points):
    """Return the (S, n) squared Mahalanobis distances of Eq. 2.9."""
    offsets = points[None] - fields.vectors[:, None, rf.CENTRE]
    return np.sum((offsets @ fields.factors.mT) ** 2, axis=2)


def fit_shard(seed, dimension):
    points, values, _ = sample_runs(seed, dimension, 160)
    shard, points, values = Shard(create_settings(dimension), []), points.T.copy(), values[None]
    shard = shard.change_basis(values[:, :100].copy(), points[:100], 0.7 * dimension**0.5, 1000)
    shard = shard.add_runs(values, np.ones((1, 60), dtype=bool), points, 1000)
    return shard, points, values


@given(SEEDS, st.integers(1, 8))
def test_pls_matches_section_2_1_2(seed, dimension):
    points, values, weights = sample_runs(seed, dimension, 40)
    fit = fit_pls(points, values, weights)
    x = points.T - np.average(points.T, axis=0, weights=weights)
    y = values - np.average(values, weights=weights)
    for _ in fit.directions:
        z = x @ (x.T @ (weights * y))
        y = y - z * (z @ (weights * y)) / (z @ (weights * z))
        x = x - np.outer(z, x.T @ (weights * z)) / (z @ (weights * z))
    assert fit.intercept + (points.T - fit.mean) @ fit.slope == pytest.approx(values - y, abs=1e-8)
    assert fit.loo_error == pytest.approx(compute_loo_error(points.T @ fit.directions.T, values, weights))


def test_pls_adds_directions_only_while_loo_error_decreases():
    points, _, weights = sample_runs(0, 8, 400)
    noise = np.random.default_rng(1).normal(size=400)
    assert len(fit_pls(points, noise, weights).directions) == 2
    assert fit_pls(points, np.arange(8.0) @ points, weights).slope == pytest.approx(np.arange(8), abs=1e-8)


@pytest.mark.parametrize(("dimension", "is_full"), [(1, True), (2, True), (5, True), (5, False)])
def test_metric_gradient_matches_finite_differences_of_eq_2_13(dimension, is_full):
    points, values, _ = sample_runs(dimension, dimension, 40)
    is_free = np.triu(np.ones((dimension, dimension))) if is_full else np.eye(dimension)
    factor = is_free * np.random.default_rng(0).uniform(0.1, 0.6, is_free.shape)
    widening, penalty = 1.5, 0.05

    def compute_weights(factor):
        return np.exp(-np.sum((factor @ points) ** 2, axis=0) / (2 * widening))

    scores = points.T @ fit_pls(points, values, compute_weights(factor)).directions.T

    def compute_cost(change):
        new_factor = factor + change @ factor
        size = np.sum((new_factor.T @ new_factor) ** 2)
        return compute_loo_error(scores, values, compute_weights(new_factor)) + penalty / dimension * size

    expected = np.zeros_like(factor)
    for entry in zip(*np.nonzero(is_free), strict=True):
        step = np.zeros_like(factor)
        step[entry] = 1e-5
        expected[entry] = (compute_cost(step) - compute_cost(-step)) / 2e-5
    value, gradient = compute_cost_and_gradient(
        factor, MetricProblem(points, values, widening, penalty, is_full)
    )
    assert value == pytest.approx(compute_cost(0 * factor))
    assert gradient == pytest.approx(expected, rel=1e-5, abs=1e-9)


def test_metric_learning_narrows_field_across_ridge():
    points = np.random.default_rng(0).uniform(-2, 2, (2, 300))
    factor = optimize_metric(
        np.eye(2), MetricProblem(points, (points[0] + points[1]) ** 2, 1.0, 0.0, True), False
    )
    assert np.linalg.norm(factor @ [1, 1]) > 1.5 * np.linalg.norm(factor @ [1, -1])
    assert np.linalg.det(factor) == pytest.approx(1)


def test_initial_fields_cover_all_runs_without_redundant_centres():
    points, fields = sample_runs(0, 2, 200)[0], ReceptiveFields.create_empty(201, 2)
    field_count = create_initial_fields(fields, points, 0.5, create_settings(2))
    fields = ReceptiveFields(fields.vectors[1:field_count], fields.scalars[1:field_count])
    assert np.exp(-compute_distances(fields, points.T) / 2).max(axis=0).min() >= 0.2
    assert np.triu(np.exp(-compute_distances(fields, fields.vectors[:, rf.CENTRE]) / 2), 1).max() < 0.2


@pytest.mark.parametrize(
    ("run", "exceeds_epsilon", "radii"),
    [(1.0, False, [1, 1]), (1.0, True, [0.5, 1, 0.5]), (8.0, False, [1, 1, 2.5]), (0.0, True, [1, 1])],
)
def test_new_run_shrinks_and_creates_fields_by_eqs_2_21_and_2_22(run, exceeds_epsilon, radii):
    fields, is_stale = ReceptiveFields.create_empty(4, 1), np.zeros(4, dtype=bool)
    field_count = create_initial_fields(fields, np.array([[0.0, 3.0]]), 1.0, create_settings(1))
    field_count = refine_fields(
        fields, is_stale, field_count, np.array([[run]]), np.array([exceeds_epsilon]), create_settings(1)
    )
    assert 1 / fields.factors[1:field_count, 0, 0] == pytest.approx(radii)


@given(SEEDS, st.integers(1, 10), st.booleans())
def test_prediction_matches_eqs_2_11_and_2_17(seed, dimension, include_noise):
    shard, _, _ = fit_shard(seed, dimension)
    fields, points = shard.columns[0], 2 * np.random.default_rng(seed).normal(size=(300, dimension))
    vectors, scalars = fields
    distances = compute_distances(fields, points)
    weights = np.exp(-distances / 2) * (distances < rf.CUTOFF)
    weights[0] = BACKGROUND_WEIGHT
    offsets = points[None] - vectors[:, None, rf.INPUT_MEAN]
    local_means = scalars[:, rf.INTERCEPT, None] + np.einsum("snd,sd->sn", offsets, vectors[:, rf.SLOPE])
    scores = offsets @ vectors[:, rf.FACTOR + dimension :].mT
    leverage = np.sum(scores**2 * (np.arange(dimension) < scalars[:, rf.RANK, None, None]), axis=2)
    local_variance = scalars[:, rf.LOO_ERROR, None] * (include_noise + weights * leverage)
    total = weights.sum(axis=0)
    mean = np.sum(weights * local_means, axis=0) / total
    variance = (
        np.sum(weights * ((mean - local_means) ** 2 + local_variance), axis=0)
        / total
        / np.maximum(total, MIN_TOTAL_WEIGHT)
    )
    np.testing.assert_allclose(shard.predict(points, True, include_noise)[0], [mean, variance], 1e-6, 1e-8)


def test_cross_validation_matches_refitting_without_each_run():
    shard, points, values = fit_shard(0, 2)
    fields, values = shard.columns[0], values[0]
    distances, design = compute_distances(fields, points), np.column_stack([np.ones(len(points)), points])
    fit_weights = np.exp(-distances / (2 * fields.scalars[:, rf.WIDENING, None]))
    roots = np.sqrt(fit_weights * (distances <= fields.scalars[:, rf.MEMBER_LIMIT, None] * (1 + 1e-12)))[1:]
    for run in range(0, len(points), 20):
        held_out_roots = roots * (np.arange(len(points)) != run)
        local_means = [
            design[run] @ np.linalg.lstsq(design * root[:, None], values * root)[0] for root in held_out_roots
        ]
        expected = np.average(local_means, weights=np.exp(-distances[1:, run] / 2))
        assert shard.cross_validate(values[None], points)[0, run] == pytest.approx(expected, abs=1e-4)
