"""ALWPR through the fitted-model interface, and through `uqrun fit`."""

import pickle

import numpy as np
import pytest
from alwpr_cli.solvers.kraichnan_orszag import plugin
from hypothesis import given
from hypothesis import strategies as st

import alwpr_cli
from alwpr_cli.config import parse_config
from alwpr_cli.errors import UsageError
from alwpr_cli.goals.accuracy import AccuracyGoal
from alwpr_cli.goals.candidates import sample_candidates
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.alwpr.surrogate import Alwpr
from alwpr_cli.surrogates.model import FittedModel
from alwpr_cli.surrogates.protocol import Dataset, ShardPlacement

parametrize_basis = pytest.mark.parametrize("basis", ["independent", "reduced"])
LOCAL_PLACEMENT = ShardPlacement()


def evaluate_waves(rows):
    """Return seven outputs, of which the first is constant."""
    return np.sin(np.outer(rows[:, 0] + rows[:, -1] ** 2, np.arange(7)))


class SamplingLoop:
    """Adaptive sampling of `function`, whose inputs follow `distribution`, or else are uniform."""

    def __init__(
        self,
        function=evaluate_waves,
        half_widths=(1, 1),
        placement=LOCAL_PLACEMENT,
        distribution=None,
        **options,
    ):
        distributions = {
            f"x{index}": distribution or {"distribution": "uniform", "low": -half_width, "high": half_width}
            for index, half_width in enumerate(half_widths)
        }
        surrogate = {"method": "alwpr", **options}
        config = parse_config({"inputs": distributions, "solver": {"python": "a:f"}, "surrogate": surrogate})
        self.inputs, self.function, self.model = InputDistribution(config), function, None
        self.test_points = self.inputs.sample(2048, np.random.default_rng(99))
        self.test_values = self.evaluate_points(self.test_points)
        layout = OutputLayout({"y": (self.test_values.shape[1],)})
        self.surrogate = Alwpr(self.inputs, layout, config.surrogate, placement)

    def evaluate_points(self, points):
        return self.function(self.inputs.to_user_units(points))

    def add_runs(self, points):
        data, rng = Dataset(points, self.evaluate_points(points)), np.random.default_rng(len(points))
        self.model = (
            self.model.add_runs(data, rng) if self.model else FittedModel.fit(self.surrogate, data, rng)
        )
        return self

    def run_batches(self, *batch_sizes):
        for batch_size in batch_sizes:
            if self.model is None:
                self.add_runs(self.inputs.sample(batch_size, np.random.default_rng(0)))
                continue
            rng, no_points = np.random.default_rng(len(self.model.data)), self.test_points[:0]
            candidates = sample_candidates(self.model, no_points, batch_size, rng)
            self.add_runs(AccuracyGoal().propose_batch(self.model, candidates, batch_size, rng))
        return self

    def predict_test_points(self):
        return self.model.predict(self.test_points)

    def compute_fvu(self):
        squared_error = np.mean((self.predict_test_points().mean - self.test_values) ** 2)
        return squared_error / self.test_values.var(axis=0).mean()


def test_kraichnan_orszag_runs_concentrate_at_discontinuity_and_outperform_monte_carlo():
    solve = plugin().function
    loop = SamplingLoop(
        lambda rows: np.array([np.ravel([*solve(x1=a, x2=b).values()])[4::5] for a, b in rows])
    )
    early_fvu = loop.run_batches(50, *[10] * 10).compute_fvu()
    assert loop.run_batches(*[25] * 10).compute_fvu() < min(1.2e-2, early_fvu / 2)
    assert np.mean(np.abs(loop.inputs.to_user_units(loop.model.data.points[50:])[:, 0]) < 0.1) > 0.3

    expected = loop.test_values.var(axis=0)
    samples = loop.test_values[np.random.default_rng(0).integers(len(loop.test_values), size=(21, 400))]
    monte_carlo_error = np.median(np.linalg.norm(samples.var(axis=1, ddof=1) - expected, axis=1))
    assert np.linalg.norm(loop.predict_test_points().mean.var(axis=0) - expected) < monte_carlo_error


def test_smaller_delta_converges_to_smaller_error():
    loop, errors = SamplingLoop().run_batches(20), []
    for delta in (1e-4, 1e-5, 1e-6):
        surrogate = SamplingLoop(delta=delta).surrogate
        while not surrogate.has_converged(loop.model.list_posteriors()[0]):
            loop.run_batches(len(loop.model.data) // 5)
        assert loop.model.get_diagnostics()["xi"] <= delta
        errors.append(loop.compute_fvu())
    assert errors[0] > 1.5 * errors[1] > 1.5**2 * errors[2]


def test_linear_output_is_fitted_exactly_without_new_fields():
    loop = SamplingLoop(lambda rows: rows @ [[1.0], [-2.0], [0.5]], (1, 1, 1), epsilon=1e-3).run_batches(200)
    field_count = loop.model.get_diagnostics()["fields"]
    assert loop.add_runs(loop.model.data.points[:20] * 0.999).compute_fvu() < 1e-20
    assert loop.model.get_diagnostics()["fields"] == field_count


@parametrize_basis
def test_restored_model_continues_bit_identically(basis):
    original, restored = SamplingLoop(basis=basis).run_batches(30, 10, 3), SamplingLoop(basis=basis)
    restored.model = FittedModel.from_state(
        restored.surrogate, original.model.get_state(), original.model.data
    )
    for loop in (original, restored):
        loop.run_batches(2, 20, 2)
    np.testing.assert_equal(restored.model.get_state(), original.model.get_state())
    np.testing.assert_equal(restored.predict_test_points(), original.predict_test_points())


@parametrize_basis
@pytest.mark.parametrize("shard_count", [2, 3, 9])
def test_results_are_independent_of_shard_count(basis, shard_count):
    observed_counts = set()

    def call_pickled_shards(shards, method_name, arguments):
        observed_counts.add(len(shards))
        shards, arguments = pickle.loads(pickle.dumps((shards, arguments)))
        return pickle.loads(pickle.dumps(LOCAL_PLACEMENT.call(shards, method_name, arguments)))

    expected, sharded = (
        SamplingLoop(placement=placement, basis=basis).run_batches(4, 26, 3, 10).model
        for placement in (LOCAL_PLACEMENT, ShardPlacement(shard_count, call_pickled_shards))
    )
    assert observed_counts == {shard_count}
    np.testing.assert_equal(sharded.get_state(), expected.get_state())
    np.testing.assert_equal(sharded.cross_validate(), expected.cross_validate())


def test_prediction_is_independent_of_other_points():
    loop = SamplingLoop().run_batches(30, 100)
    posterior, points = loop.model.list_posteriors()[0], loop.inputs.sample(9000, np.random.default_rng(0))
    expected = np.array(posterior.predict(points))
    np.testing.assert_equal(np.array(posterior.predict(points[::700])), expected[:, ::700])
    np.testing.assert_equal(posterior.predict_mean(points), expected[0])


@parametrize_basis
def test_results_are_invariant_to_units(basis):
    unscaled = SamplingLoop(basis=basis).run_batches(30, 10, 10)
    scaled = SamplingLoop(lambda rows: 1e-12 * evaluate_waves(rows / [1e8, 1e-9]), (1e8, 1e-9), basis=basis)
    mean, variance = scaled.run_batches(30, 10, 10).predict_test_points()
    assert scaled.model.data.points == pytest.approx(unscaled.model.data.points)
    np.testing.assert_allclose([mean * 1e12, variance * 1e24], unscaled.predict_test_points(), 1e-5, 1e-9)


@parametrize_basis
@given(st.integers(1, 6), st.lists(st.integers(0, 5), min_size=2, max_size=40), st.booleans())
def test_duplicate_runs_and_constant_outputs_give_finite_predictions(basis, dimension, indices, is_constant):
    function = (lambda rows: np.full((len(rows), 7), 0.1)) if is_constant else evaluate_waves
    loop = SamplingLoop(function, [1] * dimension, basis=basis)
    loop.add_runs(loop.test_points[indices]).add_runs(loop.test_points[indices]).run_batches(5)
    mean, variance = loop.predict_test_points()
    assert len(np.unique(loop.model.data.points[-5:], axis=0)) == 5
    assert np.isfinite(loop.model.cross_validate()).all()
    assert np.isfinite(mean).all() and np.isfinite(variance).all() and variance.min() >= 0
    assert not is_constant or np.all(mean == 0.1)


@parametrize_basis
def test_sampling_converges_from_two_initial_runs(basis):
    loop = SamplingLoop(basis=basis).run_batches(2)
    assert loop.predict_test_points().variance[:, 1:].min() > 0
    assert loop.run_batches(2, 4, 8, 16, 32, 64, 64).compute_fvu() < 0.1


@parametrize_basis
def test_initially_constant_output_is_fitted_once_it_varies(basis):
    loop = SamplingLoop(lambda rows: np.column_stack([rows[:, 0], np.maximum(rows[:, 1], 0)]), basis=basis)
    points = loop.test_points
    loop.add_runs(points[points[:, 1] < 0][:100]).add_runs(points[points[:, 1] > 0][:20])
    assert loop.compute_fvu() < 0.02


def test_extrapolation_follows_linear_trend_with_large_variance():
    loop = SamplingLoop(lambda rows: rows[:, :1] + 0.1 * np.sin(5 * rows[:, 1:])).run_batches(200)
    mean, variance = loop.model.predict(np.array([[100 * 3**0.5, 0]]))
    assert mean.item() == pytest.approx(100, rel=0.05)
    assert variance.item() > 20 * np.median(loop.predict_test_points().variance)


def test_batch_maximises_eq_2_19_with_pending_and_selected_points_as_runs():
    normal = {"distribution": "normal", "mean": 0, "std": 0.5}
    loop, rng = SamplingLoop(distribution=normal, gamma=0.5).run_batches(30), np.random.default_rng(0)
    model, pending = loop.model, loop.test_points[:5]
    candidates = sample_candidates(model, pending, 6, rng, count=200)
    variance = model.list_posteriors()[0].predict(candidates.points, include_noise=True).variance.sum(axis=1)
    density, run_points = (
        np.exp(loop.inputs.compute_log_density(candidates.points)),
        [*model.data.points, *pending],
    )
    for point in AccuracyGoal().propose_batch(model, candidates, 6, rng):
        eta = 1 - np.exp(-0.5 * np.sum((candidates.points[:, None] - run_points) ** 2, axis=2).min(axis=1))
        np.testing.assert_equal(point, candidates.points[np.argmax(variance * density * eta)])
        run_points.append(point)


def test_field_count_is_limited_by_max_fields():
    posterior = SamplingLoop(max_fields=12).run_batches(30, 30).model.list_posteriors()[0]
    centres, covariances = posterior.get_receptive_fields(6)
    assert centres.shape == (12, 2) and np.linalg.eigvalsh(covariances).min() > 0


def test_w_e_that_would_widen_fields_is_rejected():
    with pytest.raises(UsageError, match="widen"):
        SamplingLoop(w_e=0.1)


def test_paper_config_stops_at_delta_and_resumes_to_identical_runs(cli, configs, tmp_path):
    config, delta = configs / "paper_kraichnan_orszag.yaml", "surrogate.delta=5e-4"
    assert (
        "stopping rule"
        in cli.run_command("fit", config, "--study", tmp_path / "full.h5", "--set", delta).stdout
    )
    alwpr_cli.fit(config, tmp_path / "resumed.h5", overrides=[delta, "sampling.max_runs=58"], quiet=True)
    resumed = alwpr_cli.fit(config, tmp_path / "resumed.h5", overrides=[delta], quiet=True).runs()
    assert len(resumed["x1"]) > 58
    np.testing.assert_equal(resumed, alwpr_cli.open_study(tmp_path / "full.h5").runs())
