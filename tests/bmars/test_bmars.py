"""Bayesian MARS through the fitted-model interface, and through `uqrun fit`."""

import numpy as np
import pytest
from alwpr_cli.solvers import shielding
from hypothesis import given
from hypothesis import strategies as st
from numpy.random import default_rng

import alwpr_cli
from alwpr_cli.config.loading import parse_config
from alwpr_cli.goals.accuracy import AccuracyGoal
from alwpr_cli.goals.candidates import sample_candidates
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.bmars import posterior
from alwpr_cli.surrogates.bmars.surrogate import Bmars
from alwpr_cli.surrogates.model import FittedModel
from alwpr_cli.surrogates.protocol import Dataset


def create_surrogate(dimension=2, shapes=None, distribution=None, **options):
    distribution = distribution or {"distribution": "uniform", "low": 0, "high": 1}
    config = parse_config(
        {
            "inputs": {"x": {**distribution, "count": dimension}},
            "data": "unused.csv",
            "outputs": ["y"],
            "surrogate": {"method": "bmars", "steps": 10_000, **options},
        }
    )
    return Bmars(InputDistribution(config), OutputLayout(shapes or {"y": ()}), config.surrogate)


def evaluate_wave(points):
    return np.sin(1.5 * points[:, :1]) * np.exp(0.4 * points[:, 1:2])


def evaluate_mixed_units(points):
    """Return a scalar of order 1e9, and a vector of order 1e-9 whose first entry is constant."""
    field = np.sin(np.outer(points[:, 0] + 0.3 * points[:, 1], np.linspace(0, 1, 20)))
    return np.hstack([1e9 * evaluate_wave(points), 1e-9 * field])


MIXED_SHAPES = {"big": (), "field": (20,)}


def compute_gradients(function, points):
    shifts = 1e-6 * np.eye(points.shape[1])
    return np.stack([(function(points + h) - function(points - h)) / 2e-6 for h in shifts], axis=1)


def fit_model(surrogate, function, run_count, transform_gradients=None):
    """Fit `run_count` runs. With `transform_gradients`, also fit its result on the exact gradients."""
    points = surrogate.inputs.sample(run_count, default_rng(0))
    gradients = transform_gradients and transform_gradients(compute_gradients(function, points))
    return FittedModel.fit(surrogate, Dataset(points, function(points), gradients), default_rng(1))


def propose_batch(model, batch_size, pending, seed):
    generator = default_rng(seed)
    candidates = sample_candidates(model, pending, batch_size, generator)
    return AccuracyGoal().propose_batch(model, candidates, batch_size, generator)


def compute_fvu(model, function):
    """Return the fraction of variance unexplained of each named output."""
    points = model.inputs.sample(1024, default_rng(2))
    expected = function(points)
    squared_errors = np.mean((model.predict(points).mean - expected) ** 2, axis=0)
    return model.layout.sum_by_output(squared_errors) / model.layout.sum_by_output(expected.var(axis=0))


def test_full_and_partial_gradients_reduce_error():
    def drop_half(gradients):
        return np.where(default_rng(3).random(gradients.shape) < 0.5, gradients, np.nan)

    fvu_without, fvu_partial, fvu_full = (
        compute_fvu(fit_model(create_surrogate(), evaluate_wave, 14, transform_gradients), evaluate_wave)
        for transform_gradients in (None, drop_half, np.copy)
    )
    assert fvu_full < fvu_partial < fvu_without / 2
    assert fvu_full < fvu_without / 5


def test_learned_gradient_weight_discounts_noisy_gradients():
    def add_noise(gradients):
        return gradients + 0.5 * default_rng(3).standard_normal(gradients.shape)

    learned, fixed = (
        fit_model(create_surrogate(gradient_weight=weight), evaluate_wave, 60, add_noise)
        for weight in (None, 1)
    )
    assert learned.get_diagnostics()["gradient_weight"] < 1e-3
    assert fixed.get_diagnostics()["gradient_weight"] == 1
    assert compute_fvu(learned, evaluate_wave) < compute_fvu(fixed, evaluate_wave) / 5


def test_noise_level_is_estimated_without_overfitting():
    model = fit_model(
        create_surrogate(),
        lambda points: evaluate_wave(points) + 0.1 * default_rng(3).standard_normal((300, 1)),
        300,
    )
    diagnostics = model.get_diagnostics()
    assert diagnostics["noise"] * model.data.values.std() == pytest.approx(0.1, rel=0.15)
    assert diagnostics["r_hat"] < 1.2
    assert compute_fvu(model, evaluate_wave) < 3e-3


def test_vector_and_scalar_outputs_of_different_scales_are_fitted():
    model = fit_model(create_surrogate(shapes=MIXED_SHAPES), evaluate_mixed_units, 60)
    assert model.list_posteriors()[0].basis.rank < 10
    assert np.all(compute_fvu(model, evaluate_mixed_units) < 1e-3)


def test_vector_gradients_reduce_error_when_other_gradients_are_unknown():
    def drop_scalar_gradients(gradients):
        gradients[..., 0] = np.nan
        return gradients

    fvu_without, fvu_with = (
        compute_fvu(
            fit_model(create_surrogate(shapes=MIXED_SHAPES), evaluate_mixed_units, 10, transform_gradients),
            evaluate_mixed_units,
        )
        for transform_gradients in (None, drop_scalar_gradients)
    )
    assert fvu_with[1] < fvu_without[1] / 4


def test_two_active_inputs_are_identified_among_100():
    assert (
        compute_fvu(fit_model(create_surrogate(100, steps=50_000), evaluate_wave, 200), evaluate_wave) < 1e-2
    )


def test_predictive_variance_bounds_small_error():
    model = fit_model(create_surrogate(10, steps=40_000), evaluate_wave, 200)
    variance = (
        model.list_posteriors()[0]
        .predict(model.inputs.sample(1024, default_rng(2)), include_noise=True)
        .variance.mean()
    )
    assert compute_fvu(model, evaluate_wave) < variance < 30 * compute_fvu(model, evaluate_wave) < 1e-3


def test_cross_validation_estimates_test_error():
    model = fit_model(
        create_surrogate(4, steps=50_000), lambda points: evaluate_wave(points) * points[:, 2:3], 60
    )
    held_out = model.cross_validate()
    estimated_fvu = np.mean((held_out - model.data.values) ** 2) / model.data.values.var()
    assert (
        0.5 < estimated_fvu / compute_fvu(model, lambda points: evaluate_wave(points) * points[:, 2:3]) < 30
    )


def test_tail_predictions_are_bounded():
    model = fit_model(
        create_surrogate(distribution={"distribution": "normal", "mean": 0, "std": 1}),
        lambda z: z[:, :1] + z[:, 1:],
        40,
    )
    mean, variance = model.predict(np.array([[1.0, 0.0], [4.0, 0.0], [1e6, -1e6]]))
    assert mean[1, 0] == pytest.approx(4, abs=min(1, 3 * np.sqrt(variance[1, 0])))
    assert np.all(np.abs(mean) < 100)
    assert np.all(np.diff(variance[:, 0]) > 0)


def add_batch(model, seed):
    points = propose_batch(model, 5, model.data.points[:0], seed)
    return model.add_runs(
        Dataset(points, evaluate_mixed_units(points), compute_gradients(evaluate_mixed_units, points)),
        default_rng(seed),
    )


def test_restored_model_continues_bit_identically_on_one_thread(monkeypatch):
    def collect_results(model):
        current = model.predict(model.data.points), model.cross_validate()
        return current, model.get_diagnostics(), add_batch(model, 6).get_state()

    original = add_batch(
        fit_model(create_surrogate(shapes=MIXED_SHAPES, steps=2000), evaluate_mixed_units, 12, np.copy), 5
    )
    expected = collect_results(original)
    monkeypatch.setattr(posterior, "map_in_threads", lambda function, items: [*map(function, items)])
    restored = FittedModel.from_state(original.surrogate, original.get_state(), original.data)
    np.testing.assert_equal(collect_results(restored), expected)


@given(st.integers(1, 5), st.integers(2, 6), st.booleans(), st.booleans(), st.booleans(), st.booleans())
def test_few_duplicate_or_constant_runs_give_finite_predictions(
    dimension, run_count, is_repeated, is_constant, is_vector, has_gradients
):
    surrogate = create_surrogate(dimension, {"y": (3,) if is_vector else ()}, steps=1000)
    points, shape = surrogate.inputs.sample(run_count, default_rng(0)), (run_count, surrogate.layout.size)
    if is_repeated:
        points[:] = points[0]
    values = 7.0 + (not is_constant) * default_rng(1).random(shape)
    gradients = np.zeros((run_count, dimension, surrogate.layout.size)) if has_gradients else None
    model = FittedModel.fit(surrogate, Dataset(points, values, gradients), default_rng(2))
    batch = propose_batch(model, 6, points[:1], seed=3)
    mean, variance = model.predict(batch)
    assert len(np.unique(batch, axis=0)) == 6
    assert np.isfinite([mean, variance]).all()
    assert np.isfinite(model.cross_validate()).all()
    assert np.isfinite(list(model.get_diagnostics().values())).all()
    assert np.all(mean == 7) == is_constant


def test_batch_avoids_pending_runs():
    model = fit_model(create_surrogate(), evaluate_wave, 8)
    pending = model.inputs.sample(400, default_rng(4))
    batch = propose_batch(model, 8, pending[pending[:, 0] < 0], seed=5)
    assert np.all(batch[:, 0] > 0)


def test_shipped_config_fits_shielding_problem_with_gradients(cli, configs, tmp_path):
    path, rows = (
        tmp_path / "study.h5",
        [[0.5, 0.5, 0.5, 0.5, 0.5, 5, 0.5], [0.2, 0.8, 0.7, 0.9, 0.3, 4.8, 0.6]],
    )
    study = alwpr_cli.fit(
        configs / "shielding_bmars.yaml", path, overrides=["surrogate.steps=10000"], quiet=True
    )
    expected = [shielding.plugin().function(*row)["current"] for row in rows]
    assert study.predict(rows)["current"]["mean"] == pytest.approx(expected, rel=0.02)
    assert "r_hat" in cli.run_command("status", path).stdout
