"""Properties that every method, and every goal with every method, must have."""

import h5py
import numpy as np
import pytest
from numpy.random import default_rng

from alwpr_cli.config import parse_config
from alwpr_cli.config.methods import METHODS
from alwpr_cli.goals.accuracy import AccuracyGoal
from alwpr_cli.goals.candidates import sample_candidates
from alwpr_cli.goals.exceedance import ExceedanceGoal
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.io import hdf5
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.model import FittedModel, get_surrogate_class
from alwpr_cli.surrogates.paths import SamplePaths
from alwpr_cli.surrogates.protocol import Dataset
from alwpr_cli.surrogates.smooth import SmoothModel

LAYOUT = OutputLayout({"stress": (), "wave": (6,), "fixed": ()})
NO_POINTS = np.empty((0, 2))
SETTINGS = {
    "inputs": {"x": {"distribution": "uniform", "low": 0, "high": 1, "count": 2}},
    "outputs": ["stress"],
    "sampling": {"exceed": "stress>5.5"},
}
GOALS = {"accuracy": AccuracyGoal(), "exceedance": ExceedanceGoal(parse_config(SETTINGS))}


def run_solver(points, units=(1.0, 1.0)):
    a, b = points.T
    wave = np.sin(a[:, None] * np.linspace(0, 0.6, 6)) + 0.3 * b[:, None] * np.arange(6) / 6
    values = [units[0] * (5 + a + 0.2 * a * b), units[1] * wave, np.full(len(a), 0.1)]
    return Dataset(points, np.column_stack(values))


def propose_batch(model, batch_size, pending=NO_POINTS, failed=NO_POINTS, goal=GOALS["accuracy"]):
    rng = default_rng(0)
    return goal.propose_batch(
        model,
        sample_candidates(model.replace_failed_points(failed), pending, batch_size, rng),
        batch_size,
        rng,
    )


@pytest.fixture(params=METHODS)
def surrogate(request):
    config = parse_config({**SETTINGS, "surrogate": {"method": request.param}})
    return get_surrogate_class(config)(InputDistribution(config), LAYOUT, config.surrogate)


@pytest.mark.parametrize("units", [(1.0, 1.0), (1e8, 1e-9)])
def test_accuracy_is_independent_of_output_units(surrogate, units):
    model = FittedModel.fit(
        surrogate, run_solver(surrogate.inputs.sample(60, default_rng(0)), units), default_rng(0)
    )
    test_data = run_solver(surrogate.inputs.sample(256, default_rng(1)), units)
    mean, variance = model.predict(test_data.points)
    squared_errors = LAYOUT.sum_by_output(np.mean((mean - test_data.values) ** 2, axis=0))
    assert (squared_errors < 0.02 * LAYOUT.sum_by_output(test_data.values.var(axis=0)))[:2].all()
    assert (mean[:, -1] == 0.1).all() and (variance[:, -1] == 0).all()
    expected = model.list_posteriors()[0].predict(test_data.points).mean
    assert model.list_posteriors()[0].predict_mean(test_data.points) == pytest.approx(expected, abs=1e-6)
    assert model.cross_validate().shape == model.data.values.shape


def test_sample_paths_are_functions_with_predicted_spread(surrogate):
    rng = default_rng(0)
    data = run_solver(surrogate.inputs.sample(30, rng))
    model = SmoothModel.fit(surrogate, Dataset(data.points, data.values + np.abs(data.points[:, :1])), rng)
    paths, points = SamplePaths(model, 400, rng), surrogate.inputs.sample(64, rng)
    deviations = np.array([*paths(points).iterate_deviations()])
    assert np.array([*paths(points[:5]).iterate_deviations()]) == pytest.approx(deviations[:, :5], abs=1e-4)
    basis = model.basis.add_residual_mode()
    spread = np.array([basis.expand_differences(deviation) * basis.scale for deviation in deviations]).std(
        axis=0
    )
    assert 0.5 < np.median(spread[:, 0] / np.sqrt(model.predict(points).variance[:, 0])) < 2.5


def test_noise_is_separate_from_model_uncertainty(surrogate):
    rng, noise_std = default_rng(0), 0.2
    points = surrogate.inputs.sample(256, rng)
    surrogate = type(surrogate)(surrogate.inputs, OutputLayout({"y": ()}), surrogate.options)
    posterior = surrogate.fit(Dataset(points, points[:, :1] + noise_std * rng.normal(size=(256, 1))), rng)
    model_variance, total_variance = (
        np.median(posterior.basis.expand_variance(posterior.predict(points / 2, include_noise=flag).variance))
        for flag in (False, True)
    )
    assert model_variance < 0.5 * total_variance < noise_std**2


@pytest.mark.parametrize("rows", [[0, 1], [0, 0], [0, 1, 2, 3, 4, 5, 0, 1, 0, 0]])
def test_few_or_repeated_runs_give_finite_predictions(surrogate, rows):
    model = FittedModel.fit(
        surrogate, run_solver(surrogate.inputs.sample(8, default_rng(0))[rows]), default_rng(0)
    )
    mean, variance = model.predict(np.array([[0.0, 0.0], [40.0, -40.0]]))
    assert np.isfinite(mean).all() and np.isfinite(variance).all() and (variance >= 0).all()
    points, (low, high) = propose_batch(model, 5), model.inputs.bounds
    assert len(np.unique(points, axis=0)) == 5 and ((low <= points) & (points <= high)).all()


def test_model_is_immutable_and_restores_exactly(surrogate, tmp_path):
    points = surrogate.inputs.sample(40, default_rng(0))
    model = FittedModel.fit(surrogate, run_solver(points[:20]), default_rng(1))
    model = model.add_runs(run_solver(points[20:30]), default_rng(2))
    expected = model.predict(points + 0.01)
    with h5py.File(tmp_path / "state.h5", "w") as file:
        hdf5.write_tree(file, model.get_state())
        restored = FittedModel.from_state(surrogate, hdf5.read_tree(file), model.data)
    propose_batch(model, 3)
    first, second = (start.add_runs(run_solver(points[30:]), default_rng(3)) for start in (model, restored))
    assert np.array_equal(first.predict(points + 0.01), second.predict(points + 0.01))
    assert np.array_equal(propose_batch(first, 4), propose_batch(second, 4))
    assert np.array_equal(model.predict(points + 0.01), expected)


def test_batches_avoid_pending_runs_and_failure_region(surrogate):
    points = surrogate.inputs.sample(64, default_rng(0))
    model = FittedModel.fit(surrogate, run_solver(points[points[:, 0] < 0.8]), default_rng(0))
    failed = points[points[:, 0] >= 0.8]
    for goal in GOALS.values():
        first = propose_batch(model, 8, failed=failed, goal=goal)
        second = propose_batch(model, 8, first, failed, goal)
        assert first[:, 0].max() < 1.15
        assert len(np.unique(np.vstack([first, second]), axis=0)) == 16
