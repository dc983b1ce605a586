"""The error estimate, on a stub surrogate whose true error is known."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from alwpr_cli.config import parse_config
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.basis import OutputBasis
from alwpr_cli.surrogates.protocol import Dataset, Prediction, Surrogate
from alwpr_cli.surrogates.smooth import SmoothModel

LAYOUT = OutputLayout({"y": (), "fixed": ()})
INPUTS = InputDistribution(
    parse_config({"inputs": {"x": {"distribution": "normal", "mean": 0, "std": 1}}, "outputs": ["y"]})
)
BASIS = OutputBasis(np.zeros(2), np.array([1.0, 0.0]), np.array([[1.0, 0.0]]), np.zeros(2))
NOISE_STD = 0.01


@dataclass
class IdentityPosterior:
    """Predicts y = x with a fixed variance."""

    variance: float
    held_out_predictions: np.ndarray
    basis = BASIS

    def predict_mean(self, points):
        return points

    def predict(self, points, include_noise=False):
        return Prediction(points, np.full_like(points, self.variance))

    def cross_validate(self):
        return self.held_out_predictions


class IdentitySurrogate(Surrogate):
    restore_posterior = propose_batch = None

    def fit(self, data, rng, warm_start=None):
        return IdentityPosterior(self.options, data.points)


class OverfittedSurrogate(IdentitySurrogate):
    """Its own cross-validation shows no error."""

    selects_model_form = True

    def fit(self, data, rng, warm_start=None):
        return IdentityPosterior(self.options, data.values[:, :1])


def sample_runs(count, rng, noise_std=NOISE_STD):
    points = INPUTS.sample(count, rng)
    return Dataset(points, BASIS.expand(points + noise_std * rng.normal(size=points.shape)))


def fit_batches(predicted_variance, batch_sizes, seed=0):
    rng = np.random.default_rng(seed)
    surrogate = IdentitySurrogate(INPUTS, LAYOUT, predicted_variance)
    model = SmoothModel.fit(surrogate, sample_runs(batch_sizes[0], rng), rng)
    for batch_size in batch_sizes[1:]:
        model = model.add_runs(sample_runs(batch_size, rng), rng)
    return model


@pytest.mark.parametrize("variance", [1e-6, 1e-4, 1e-2])
def test_prequential_errors_correct_variance(variance):
    assert 0.6e-4 < fit_batches(variance, [100] * 10).variance_scales[0] * variance < 1.6e-4


@pytest.mark.parametrize("variance", [1e-8, 1e-5, 1e-4])
def test_error_bound_holds_for_overconfident_surrogate(variance):
    models = [fit_batches(variance, [8] * 6, seed) for seed in range(10)]
    assert all(NOISE_STD / 1.5 < model.error_estimate.bound < 4 * NOISE_STD for model in models)
    assert np.median([model.errors[0] for model in models]) == pytest.approx(NOISE_STD, rel=0.3)
    assert models[0].errors[1] == 0


def test_single_batch_uses_cross_validation_and_has_no_bound():
    estimate = fit_batches(1e-8, [400]).error_estimate
    assert estimate.errors[0] == pytest.approx(NOISE_STD, rel=0.15) and estimate.bound == np.inf
    assert "cross-validation on 400 runs" in estimate.evidence


def test_error_bound_requires_sixteen_prequential_errors():
    assert fit_batches(1e-4, [30, 15]).error_estimate.bound == np.inf
    assert fit_batches(1e-4, [30, 15, 1]).error_estimate.bound < 4 * NOISE_STD


def test_sudden_drop_is_not_trusted_with_few_prequential_errors():
    model = fit_batches(1e-4, [8, 2])
    collapsed = replace(model, surrogate=replace(model.surrogate, options=1e-16))
    model = collapsed.add_runs(sample_runs(2, np.random.default_rng(1)), np.random.default_rng(1))
    assert model.predict(np.zeros((1, 1))).variance[0, 0] > (NOISE_STD / 10) ** 2


def test_outlier_raises_error_bound_but_not_variance_scale():
    model, rng = fit_batches(1e-4, [10] * 8), np.random.default_rng(1)
    updated = model.add_runs(sample_runs(1, rng, noise_std=30.0), rng)
    assert updated.error_estimate.bound > 0.2
    assert updated.variance_scales[0] < 1.5 * model.variance_scales[0]


def test_final_fit_is_validated_by_refits():
    rng = np.random.default_rng(0)
    model = SmoothModel.fit(
        OverfittedSurrogate(INPUTS, LAYOUT, 1e-8), sample_runs(200, rng), rng, is_final=True
    )
    assert model.errors[0] == pytest.approx(NOISE_STD, rel=0.2)
    assert 0.5e-4 < model.variance_scales[0] * 1e-8 < 2e-4
