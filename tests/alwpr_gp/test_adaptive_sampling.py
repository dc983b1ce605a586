"""The whole method, through `FittedModel` and the accuracy goal."""

from dataclasses import replace

import h5py
import numpy as np
import pytest

from alwpr_cli.config import parse_config
from alwpr_cli.goals.accuracy import AccuracyGoal
from alwpr_cli.goals.candidates import sample_candidates
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.io.hdf5 import read_tree, write_tree
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.alwpr_gp import tree_builder
from alwpr_cli.surrogates.alwpr_gp.acquisition import balance_groups
from alwpr_cli.surrogates.alwpr_gp.ensemble import Ensemble
from alwpr_cli.surrogates.alwpr_gp.group_selection import MAX_GROUP_COUNT, select_groups
from alwpr_cli.surrogates.alwpr_gp.input_domain import InputDomain
from alwpr_cli.surrogates.alwpr_gp.local_gp import LocalGaussianProcess
from alwpr_cli.surrogates.alwpr_gp.surrogate import AlwprGp
from alwpr_cli.surrogates.alwpr_gp.tree import Leaf, list_leaves, route_points
from alwpr_cli.surrogates.model import FittedModel
from alwpr_cli.surrogates.protocol import Dataset


class Problem:
    """`function` maps (n, d) standard coordinates to (n,) or (n, M) values, and `gradient` to (n, d, M)."""

    def __init__(self, function, dimension, shapes=None, gradient=None, distribution=None):
        distribution = distribution or {"distribution": "uniform", "low": -1, "high": 1}
        config = parse_config(
            {"inputs": {"x": distribution | {"count": dimension}}, "solver": {"python": "m:f"}}
        )
        self.function, self.gradient, self.inputs = function, gradient, InputDistribution(config)
        self.surrogate = AlwprGp(self.inputs, OutputLayout(shapes or {"y": ()}), config.surrogate)

    def sample_points(self, count, seed=0):
        return self.inputs.sample(count, np.random.default_rng(seed))

    def create_dataset(self, points):
        values = self.function(points).reshape(len(points), -1)
        return Dataset(points, values, self.gradient and self.gradient(points))

    def fit_points(self, points):
        return FittedModel.fit(
            self.surrogate, self.create_dataset(points), np.random.default_rng(len(points))
        )

    def fit_sample(self, run_count, seed=0):
        return self.fit_points(self.sample_points(run_count, seed))

    def add_points(self, model, points):
        return model.add_runs(
            self.create_dataset(points), np.random.default_rng(len(model.data) + len(points))
        )

    def fit_adaptively(self, max_runs, model=None):
        model = model or self.fit_sample(AlwprGp.get_initial_size(self.inputs.dimension, max_runs))
        while (run_count := len(model.data)) < max_runs:
            batch_size = min(AlwprGp.get_batch_size(self.inputs.dimension, run_count), max_runs - run_count)
            model = self.add_points(model, propose_batch(model, batch_size))
        return model

    def compute_fvu(self, model):
        """Return the largest fraction of variance unexplained among the outputs."""
        expected, sum_by_output = (
            self.create_dataset(self.sample_points(2048, 99)),
            model.layout.sum_by_output,
        )
        errors = np.mean((model.predict(expected.points).mean - expected.values) ** 2, axis=0)
        return np.max(sum_by_output(errors) / sum_by_output(expected.values.var(axis=0)))


def propose_batch(model, batch_size):
    rng, no_points = np.random.default_rng(len(model.data)), model.data.points[:0]
    candidates = sample_candidates(model, no_points, batch_size, rng)
    return AccuracyGoal().propose_batch(model, candidates, batch_size, rng)


def get_leaves(model):
    return list_leaves(model.list_posteriors()[0].trees[0])


def evaluate_circular_front(x):
    return np.tanh(8 * (np.hypot(x[:, 0] - 0.9, x[:, 1] - 0.7) - 0.8)) + 0.2 * x[:, 0]


@pytest.fixture(scope="module")
def front():
    return Problem(evaluate_circular_front, 2)


@pytest.fixture(scope="module")
def front_model(front):
    return front.fit_adaptively(260)


def test_ridge_function_selects_projection():
    problem = Problem(lambda x: np.sin(x @ [0.9, -0.6, 0.8, 0.4, -0.7]), 5)
    model = problem.fit_adaptively(50)
    assert get_leaves(model)[0].gp.spec.projection_count > 0
    assert problem.compute_fvu(model) < 1e-6


def test_negative_exponential_vector_selects_log_transform():
    rates = np.linspace([0.2, 0.5, 0.1, -0.3], [0.6, 0.1, -0.4, 0.2], 30).T
    problem = Problem(lambda x: -np.exp(x @ rates), 4, {"u": (30,)})
    model = problem.fit_adaptively(30)
    assert abs(get_leaves(model)[0].gp.spec.box_cox_exponent) < 0.05
    assert problem.compute_fvu(model) < 1e-8


def test_three_active_inputs_of_100_are_identified():
    problem = Problem(lambda x: np.sin(x[:, 17]) + x[:, 60] * x[:, 17] + 0.5 * x[:, 93], 100)
    assert problem.compute_fvu(problem.fit_sample(80)) < 1e-4


def test_noise_is_smoothed_without_splitting():
    problem = Problem(lambda x: np.sin(x[:, 0]) * x[:, 1] + 0.05 * np.sin(1e6 * x.sum(axis=1)), 2)
    model, points = problem.fit_adaptively(56), problem.sample_points(500, 1)
    errors = model.predict(points).mean[:, 0] - np.sin(points[:, 0]) * points[:, 1]
    assert np.mean(errors**2) < 0.05**2 / 2
    assert len(get_leaves(model)) == 1


def test_adaptive_design_has_lower_error_than_sobol_design(front, front_model):
    assert front.compute_fvu(front_model) < 0.3 * front.compute_fvu(front.fit_sample(260))


def test_each_leaf_is_reported_as_receptive_field(front_model):
    centers, _ = front_model.get_receptive_fields(0)
    assert len(centers) == len(get_leaves(front_model)) > 1


def test_leaf_weights_are_continuous_partition_of_unity(front_model):
    line = np.linspace([-1.7, -1.3], [1.7, 1.6], 200_000)
    weights = np.zeros((len(get_leaves(front_model)), len(line)))
    for index, (_, rows, leaf_weights) in enumerate(
        route_points(front_model.list_posteriors()[0].trees[0], line)
    ):
        weights[index, rows] = leaf_weights
    assert weights.sum(axis=0) == pytest.approx(1)
    assert 0 < np.abs(np.diff(weights)).max() < 0.01


def test_restored_tree_resumes_bit_identically(front, front_model, tmp_path):
    with h5py.File(tmp_path / "model.h5", "w", track_order=True) as file:
        write_tree(file, front_model.get_state())
        restored = FittedModel.from_state(front.surrogate, read_tree(file), front_model.data)
    assert [leaf.last_fit for leaf in get_leaves(restored)] == [
        leaf.last_fit for leaf in get_leaves(front_model)
    ]
    points = front_model.data.points + 0.01
    expected, actual = (front.fit_adaptively(292, model).predict(points) for model in (front_model, restored))
    assert np.array_equal(actual, expected)


def test_state_round_trip_preserves_leaves_of_different_structure(front, front_model):
    def extend_first_leaf(node):
        if isinstance(node, Leaf):
            spec = node.gp.spec.replace_projections(np.array([[0.6, 0.8], [0.8, -0.6]]))
            spec = replace(spec, trend_terms=np.array([[0, 0], [1, 2]]), log_origins=np.array([np.nan, -4.0]))
            members = [LocalGaussianProcess(spec, node.gp.data, node.gp.is_bounded), node.gp]
            return replace(node, ensemble=Ensemble(members, np.array([0.0, -1.0])))
        return replace(node, low=extend_first_leaf(node.low))

    posterior = replace(
        front_model.list_posteriors()[0], trees=[extend_first_leaf(front_model.list_posteriors()[0].trees[0])]
    )
    restored = front.surrogate.restore_posterior(posterior.get_state(), front_model.data)
    points = front.sample_points(256)
    assert np.array_equal(restored.predict(points), posterior.predict(points))


def test_batch_larger_than_dataset_has_distinct_points(front):
    assert len(np.unique(propose_batch(front.fit_sample(12), 600), axis=0)) == 600


@pytest.mark.parametrize("known_fraction", [1.0, 0.4])
def test_any_subset_of_derivatives_reduces_error(known_fraction):
    def evaluate_function(x):
        return np.sin(x[:, 0] * x[:, 1]) + np.cos(x[:, 2] + x[:, 0])

    def evaluate_gradient(x):
        cosine, sine = np.cos(x[:, 0] * x[:, 1]), np.sin(x[:, 2] + x[:, 0])
        gradients = np.column_stack([x[:, 1] * cosine - sine, x[:, 0] * cosine, -sine])
        is_known = np.random.default_rng(0).random(gradients.shape) < known_fraction
        return np.where(is_known, gradients, np.nan)[:, :, None]

    problems = (Problem(evaluate_function, 3, gradient=gradient) for gradient in (None, evaluate_gradient))
    baseline_fvu, gradient_fvu = (problem.compute_fvu(problem.fit_sample(24)) for problem in problems)
    assert gradient_fvu < 0.5 * baseline_fvu


def test_derivatives_affect_only_their_output():
    def evaluate_function(x):
        return np.column_stack([x[:, 1] ** 2, np.sin(2 * x[:, 0])])

    def evaluate_gradient(x):
        return np.stack([np.full_like(x, np.nan), np.cos(2 * x) * [2, 0]], axis=2)

    problems = [
        Problem(evaluate_function, 2, {"a": (), "b": ()}, gradient) for gradient in (None, evaluate_gradient)
    ]
    points = problems[0].sample_points(64, 1)
    baseline_errors, errors = (
        problem.fit_sample(7).predict(points).mean - evaluate_function(points) for problem in problems
    )
    assert np.array_equal(errors[:, 0], baseline_errors[:, 0])
    assert errors[:, 1].std() < 0.2 * baseline_errors[:, 1].std()


def test_scalars_beyond_group_limit_are_fitted():
    rates, shapes = np.linspace(0.2, 1.2, 20), {f"y{index}": () for index in range(20)}
    problem = Problem(lambda x: np.sin(x[:, :1] * rates + x[:, 1:] / 2) * 10.0 ** np.arange(20), 2, shapes)
    assert problem.compute_fvu(problem.fit_sample(50)) < 1e-5


@pytest.fixture
def small_leaf_limits(monkeypatch):
    monkeypatch.setattr(tree_builder, "MAX_LEAF_RUNS", 60)
    monkeypatch.setattr(tree_builder, "MAX_LEAF_ROWS", 90)


def test_leaves_respect_size_limits(small_leaf_limits):
    problem = Problem(lambda x: np.sin(x[:, 0]) + x[:, 1] * np.cos(x[:, 2] + x[:, 3]) + x[:, 4], 5)
    model = problem.fit_sample(200)
    assert problem.compute_fvu(model) < 3e-2
    assert all(len(leaf.run_indices) <= 60 and len(leaf.gp.data) <= 90 for leaf in get_leaves(model))


def test_unsplittable_duplicate_runs_are_cross_validated(small_leaf_limits, front):
    model = front.fit_points(np.zeros((200, 2)))
    assert model.cross_validate() == pytest.approx(model.data.values)


def test_update_handles_sign_change_and_formerly_constant_output():
    def evaluate_function(x):
        return np.column_stack([np.exp(x[:, 0]) - 0.3, np.maximum(x[:, 0], -1) * (x[:, 0] < -1)])

    problem, new_points = (
        Problem(evaluate_function, 1, {"a": (), "b": ()}),
        np.linspace(-1.7, -0.1, 12)[:, None],
    )
    model = problem.add_points(problem.fit_points(np.linspace(0, 1.7, 12)[:, None]), new_points)
    assert model.predict(new_points).mean == pytest.approx(evaluate_function(new_points), abs=0.2)


@pytest.mark.parametrize("seed", range(6))
def test_overfitted_trend_does_not_diverge_in_normal_tails(seed):
    def evaluate_function(x):
        return np.sin(0.7 * x[:, 0]) * np.cos(0.5 * x[:, 1]) + 0.3 * x[:, 2] * np.tanh(x[:, 3])

    problem = Problem(evaluate_function, 4, distribution={"distribution": "normal", "mean": 0, "std": 1})
    assert problem.compute_fvu(problem.fit_sample(100, seed)) < 3e-3


TIMES = np.linspace(0, 1, 8)


def evaluate_smooth(x):
    return np.sin(TIMES * (2 + x[:, :1]) + x[:, 1:])


def evaluate_rough(x):
    return np.cos(TIMES + x[:, :1]) * np.sign(x[:, :1] ** 2 + x[:, 1:] - 0.8)


def create_vector_problem(**functions):
    def evaluate_function(x):
        return np.hstack([function(x) for function in functions.values()])

    return Problem(evaluate_function, 2, dict.fromkeys(functions, TIMES.shape))


def select_problem_groups(problem, run_count):
    data = problem.create_dataset(problem.sample_points(run_count))
    return select_groups(data, problem.surrogate.layout, InputDomain(problem.inputs))


def fit_posterior(problem, run_count, warm_start=None):
    data = problem.create_dataset(problem.sample_points(64)[:run_count])
    return problem.surrogate.fit(data, np.random.default_rng(0), warm_start=warm_start), data


def test_smooth_vector_is_as_accurate_beside_rough_vector_as_alone():
    problems = (
        create_vector_problem(smooth=evaluate_smooth),
        create_vector_problem(rough=evaluate_rough, smooth=evaluate_smooth),
    )
    points, errors = problems[0].sample_points(1024, 1), []
    for problem in problems:
        mean = problem.fit_adaptively(30).predict(points).mean[:, -len(TIMES) :]
        errors.append(np.linalg.norm(mean - evaluate_smooth(points)))
    assert errors[1] < 2 * errors[0]


def test_vectors_with_same_features_share_tree():
    problem = create_vector_problem(
        rough=evaluate_rough, smooth=evaluate_smooth, shifted=lambda x: evaluate_rough(x) + TIMES
    )
    assert select_problem_groups(problem, 40) == [("smooth",), ("rough", "shifted")]


def test_groups_are_selected_again_and_restored_exactly():
    def evaluate_late_jump(x):
        return evaluate_smooth(x) + (x[:, :1] > threshold)

    problem = create_vector_problem(rough=evaluate_late_jump, smooth=evaluate_smooth)
    threshold = problem.sample_points(64)[:6, 0].max()
    initial, data = fit_posterior(problem, 6)
    assert initial.groups == [("rough", "smooth")]
    restored = problem.surrogate.restore_posterior(initial.get_state(), data)
    assert (restored.groups, restored.grouping_run_count) == (initial.groups, 6)

    updated, data = fit_posterior(problem, 40, restored)
    assert updated.groups == [("smooth",), ("rough",)]
    restored = problem.surrogate.restore_posterior(updated.get_state(), data)
    assert restored.groups == updated.groups
    assert np.array_equal(restored.predict(data.points + 0.1), updated.predict(data.points + 0.1))


def test_outputs_beyond_group_limit_are_clustered_by_similarity():
    rates = np.linspace(0.5, 1, 15)

    def evaluate_function(x):
        smooth = np.sin(x[:, :1] * rates + x[:, 1:])
        return np.hstack([smooth, smooth + np.sign(x[:, :1]), np.ones_like(smooth), evaluate_smooth(x)])

    shapes = {f"{kind}_{index}": () for kind in ("smooth", "rough", "constant") for index in range(15)}
    groups = select_problem_groups(Problem(evaluate_function, 2, shapes | {"vector": TIMES.shape}), 60)
    assert len(groups) <= MAX_GROUP_COUNT
    assert sorted(name for group in groups for name in group) == sorted([*shapes, "vector"])
    assert all(len({name.split("_")[0] for name in group}) == 1 for group in groups)


def test_accurate_group_keeps_share_of_acquisition_unless_exact():
    inaccurate, accurate, exact = balance_groups(np.array([[2e-2, 1e-11, 1e-18]]))[0]
    assert accurate / inaccurate == pytest.approx(1 / 4, rel=1e-3)
    assert exact / inaccurate < 1e-3


def test_batches_of_32_are_nearly_as_accurate_as_default_batches_on_smooth_function():
    problem = Problem(lambda x: np.sin(2 * x[:, 0] * x[:, 1]) + np.cos(2 * x[:, 0] + x[:, 1] ** 2), 2)
    model = initial = problem.fit_sample(12)
    for _ in range(2):
        model = problem.add_points(model, propose_batch(model, 32))
    assert problem.compute_fvu(model) < 1.5 * problem.compute_fvu(problem.fit_adaptively(76, initial))
