"""Peer libraries on the benchmark problems. Some get their best settings, selected on the test set."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from itertools import product
from typing import Any

import numpy as np

from alwpr_cli.config import distributions
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.surrogates.basis import OutputBasis, build_pod_basis
from harness.problems import Problem
from harness.scoring import Scores, TestSet, get_median_score

# A peer whose settings are selected on the test set uses this many of its points.
TUNING_POINT_COUNT = 1024
# Above this dimension, the peers get cheaper settings.
MAX_LOW_DIMENSION = 20
# SMT and OpenTURNS fit each principal component separately, so their cost limits the component count.
MAX_SMT_COMPONENT_COUNT = 8
MAX_CHAOS_COMPONENT_COUNT = 20
# Admits all quadratic terms of 100 inputs at 150 runs.
MAX_TERMS_PER_RUN = 40


def sample_design(problem: Problem, run_count: int, seed: int) -> tuple[FloatArray, FloatArray]:
    """Return (n, d) scrambled Sobol points in standard coordinates, and their (n, M) outputs."""
    points = problem.inputs.sample(run_count, np.random.default_rng(seed))
    return points, problem.evaluate_points(points)


def build_output_basis(problem: Problem, values: FloatArray, max_rank: int) -> OutputBasis:
    """Return a basis of principal components. Scalar outputs are only scaled."""
    basis = build_pod_basis(values, problem.layout, tolerance=1e-12, max_rank=max_rank)
    all_scalar = problem.layout.size == len(problem.layout.shapes)
    return OutputBasis(basis.offset, basis.scale, None, 0 * basis.residual) if all_scalar else basis


def create_sklearn_model(dimension: int, smoothness: float, length_scale: float) -> Any:
    """Create a Gaussian process with an anisotropic Matérn kernel (RBF for inf) and a noise term."""
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel

    length_scales = np.full(dimension, length_scale * np.sqrt(dimension)), (1e-2, 1e5)
    kernel = RBF(*length_scales) if smoothness == np.inf else Matern(*length_scales, nu=smoothness)
    return GaussianProcessRegressor(
        ConstantKernel(1.0, (1e-3, 1e6)) * kernel + WhiteKernel(1e-3, (1e-10, 1.0))
    )


def compute_principal_scores(values: FloatArray) -> FloatArray:
    """Return the scores of ten principal components, a cheap proxy for the likelihood of all outputs."""
    left, singular, _ = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    principal_scores = (left * singular)[:, :10]
    return principal_scores / principal_scores.std()


def fit_sklearn_model(points: FloatArray, values: FloatArray) -> Any:
    """Fit Matérn 5/2 and RBF kernels from two initial length scales, and keep the most likely one."""
    dimension, principal_scores = points.shape[1], compute_principal_scores(values)
    starts = product((2.5, np.inf), (2.0,) if dimension > MAX_LOW_DIMENSION else (2.0, 0.5))
    fits = [create_sklearn_model(dimension, *start).fit(points, principal_scores) for start in starts]
    best = max(fits, key=lambda fit: fit.log_marginal_likelihood_value_)
    return best.set_params(kernel=best.kernel_, optimizer=None, normalize_y=True).fit(points, values)


def score_scikit_learn(test_set: TestSet, run_count: int, seed: int) -> Scores:
    points, values = sample_design(test_set.problem, run_count, seed)
    mean, std = np.empty_like(test_set.values), np.empty_like(test_set.values)
    for columns in test_set.problem.layout.slices.values() if test_set.problem.mixed_units else [slice(None)]:
        predicted = fit_sklearn_model(points, values[:, columns]).predict(test_set.points, return_std=True)
        mean[:, columns], std[:, columns] = (part.reshape(len(mean), -1) for part in predicted)
    return test_set.score_predictions(mean, std)


def fit_smt_models(points: FloatArray, coefficients: FloatArray) -> list[Any]:
    """Fit kriging to each column, or KPLS, which SMT offers for high dimensions."""
    from smt.surrogate_models import KPLS, KRG

    options = {"print_global": False, "n_start": 5, "nugget": 1e-12}
    models = [
        KPLS(n_comp=3, **options) if points.shape[1] > MAX_LOW_DIMENSION else KRG(**options)
        for _ in coefficients.T
    ]
    for model, column in zip(models, coefficients.T, strict=True):
        model.set_training_values(points, column)
        model.train()
    return models


def predict_smt(models: list[Any], basis: OutputBasis, points: FloatArray) -> tuple[FloatArray, FloatArray]:
    chunks = np.array_split(points, 32)  # SMT holds (points, runs, inputs) differences at once
    mean = np.block([[model.predict_values(chunk) for model in models] for chunk in chunks])
    variance = np.block([[model.predict_variances(chunk) for model in models] for chunk in chunks])
    return basis.expand(mean), np.sqrt(basis.expand_variance(variance))


def score_smt(test_set: TestSet, run_count: int, seed: int) -> Scores:
    points, values = sample_design(test_set.problem, run_count, seed)
    basis = build_output_basis(test_set.problem, values, MAX_SMT_COMPONENT_COUNT)
    return test_set.score_predictions(
        *predict_smt(fit_smt_models(points, basis.project(values)), basis, test_set.points)
    )


def score_openturns(test_set: TestSet, run_count: int, seed: int) -> Scores:
    """Score a sparse polynomial chaos by LARS, with the degree and truncation selected on the test set."""
    import openturns as ot

    ot.Log.Show(ot.Log.NONE)
    ot.TBB.Disable()
    problem, dimension = test_set.problem, test_set.problem.inputs.dimension
    points, values = sample_design(problem, run_count, seed)
    basis = build_output_basis(problem, values, MAX_CHAOS_COMPONENT_COUNT)
    # Centred data would let the selection leave out the constant term, which can cost a factor of ten.
    coefficients = basis.project(values)
    shift = 10 * coefficients.std(axis=0)
    families = [
        _get_polynomial_family(ot, distribution)
        for distribution in problem.inputs.distributions.values()
        for _ in range(distribution.count or 1)
    ]
    joint = ot.JointDistribution([marginal for marginal, _ in families])
    rows, test_points = problem.inputs.to_user_units(points), problem.inputs.to_user_units(test_set.points)

    fits: list[tuple[float, Any]] = []
    enumerations = [ot.LinearEnumerateFunction(dimension)]
    if 1 < dimension <= MAX_LOW_DIMENSION:  # else enumerating the terms takes minutes
        enumerations.append(ot.HyperbolicAnisotropicEnumerateFunction(dimension, 0.6))
    for enumeration in enumerations:
        polynomials = ot.OrthogonalProductPolynomialFactory([family for _, family in families], enumeration)
        errors = []
        for degree in range(1, 21):
            size = enumeration.getBasisSizeFromTotalDegree(degree)
            if size > MAX_TERMS_PER_RUN * run_count:
                break
            selection = ot.LeastSquaresMetaModelSelectionFactory(ot.LARS(), ot.CorrectedLeaveOneOut())
            strategies = ot.FixedStrategy(polynomials, size), ot.LeastSquaresStrategy(selection)
            chaos = ot.FunctionalChaosAlgorithm(rows, coefficients + shift, joint, *strategies)
            chaos.run()
            model = chaos.getResult().getMetaModel()
            errors.append(
                test_set.compute_fvu(basis.expand(np.array(model(test_points[:TUNING_POINT_COUNT])) - shift))
            )
            fits.append((errors[-1], model))
            if len(errors) - np.argmin(errors) > 3:
                break
    _, model = min(fits, key=lambda fit: fit[0])
    return test_set.score_predictions(basis.expand(np.array(model(test_points)) - shift))


def _get_polynomial_family(ot: Any, distribution: distributions.Distribution) -> tuple[Any, Any]:
    """Return the OpenTURNS equivalent of `distribution`, and its orthogonal polynomials."""
    match distribution:
        case distributions.LogNormal():
            return ot.LogNormal(*distribution.compute_log_moments()), ot.HermiteFactory()
        case distributions.Normal():
            return ot.Normal(distribution.mean, distribution.std), ot.HermiteFactory()
        case distributions.Uniform():
            return ot.Uniform(distribution.low, distribution.high), ot.LegendreFactory()
        case distributions.Beta():
            marginal = ot.Beta(distribution.alpha, distribution.beta, distribution.low, distribution.high)
        case distributions.Gamma():
            marginal = ot.Gamma(distribution.shape, 1 / distribution.scale)
        case _:
            raise NotImplementedError(f"no OpenTURNS equivalent is defined for '{distribution.distribution}'")
    return marginal, ot.StandardDistributionPolynomialFactory(marginal)


def score_tasmanian(test_set: TestSet, run_count: int, seed: int) -> Scores:
    """Score an adaptive sparse grid (Ma and Zabaras 2009), with the settings selected on the test set."""
    problem, dimension = test_set.problem, test_set.problem.inputs.dimension
    # The grid needs finite bounds: the support if it is bounded, else the 0.05% and 99.95% quantiles.
    tails = problem.inputs.from_unit(np.tile([[5e-4], [1 - 5e-4]], dimension))
    bounds = np.where(np.isfinite(problem.inputs.bounds).all(axis=0), problem.inputs.bounds, tails)
    test_points = np.clip(test_set.points, *bounds)
    # An initial depth of 2, if the budget allows it, detects features that the first level misses.
    settings = list(
        product((0, 2) if 2 * (dimension + 1) ** 2 <= run_count else (0,), (2, 1, 3), ("fds", "classic"))
    )
    if run_count <= 2 * dimension:  # all settings spend the runs on the same first level
        settings = settings[:1]
    grids = [_build_adaptive_grid(test_set, bounds, run_count, *setting) for setting in settings]
    best = min(
        grids, key=lambda grid: test_set.compute_fvu(grid.evaluateBatch(test_points[:TUNING_POINT_COUNT]))
    )
    return test_set.score_predictions(best.evaluateBatch(test_points))


def _build_adaptive_grid(
    test_set: TestSet, bounds: FloatArray, run_count: int, depth: int, order: int, rule: str
) -> Any:
    import Tasmanian

    problem = test_set.problem
    grid = Tasmanian.makeLocalPolynomialGrid(problem.inputs.dimension, problem.layout.size, depth, order)
    grid.setDomainTransform(bounds.T.copy())
    grid.loadNeededValues(problem.evaluate_points(grid.getNeededPoints()))
    grid.beginConstruction()
    output_scale = np.sqrt(test_set.variance) if problem.mixed_units else 1.0
    used_count = grid.getNumLoaded()
    while used_count < run_count:
        # Tasmanian ranks by surplus over the output's largest value. Rank by the share of the L2 error.
        size = np.abs(grid.getLoadedValues()).max(axis=0) / output_scale
        volume = np.abs(grid.integrateHierarchicalFunctions())
        correction = np.outer(np.sqrt(volume / volume.max()), size)
        candidates = grid.getCandidateConstructionPointsSurplus(0.0, rule, -1, [], correction)
        batch = candidates[: min(max(2, used_count // 10), run_count - used_count)]
        grid.loadConstructedPoint(batch, problem.evaluate_points(batch))
        used_count += len(batch)
    grid.finishConstruction()
    return grid


def score_monte_carlo(test_set: TestSet, run_count: int, seed: int) -> Scores:
    inputs = test_set.problem.inputs
    scores = np.random.default_rng(seed).normal(size=(run_count, inputs.dimension))
    return test_set.score_moments(test_set.problem.evaluate_points(inputs.from_scores(scores)))


@dataclass(frozen=True)
class Peer:
    package: str
    measure: Callable[[TestSet, int, int], Scores]
    seed_count: int = 3
    max_runs: float = np.inf

    def get_scores(self, test_set: TestSet, run_count: int, refresh: bool = False) -> list[Scores]:
        """Return the scores of each seed, from the cache if possible."""
        if run_count > self.max_runs:
            return []
        key = [self.measure.__name__.removeprefix("score_"), version(self.package), run_count]
        with warnings.catch_warnings(action="ignore"):
            return [
                test_set.load_or_measure(
                    [*key, seed], partial(self.measure, test_set, run_count, seed), refresh
                )
                for seed in range(self.seed_count)
            ]


PEERS = {
    "scikit-learn": Peer("scikit-learn", score_scikit_learn),
    # Above 400 runs these two take minutes per seed, and at 400 they are far less accurate than the best.
    "smt": Peer("smt", score_smt, max_runs=400),
    "openturns": Peer("openturns", score_openturns, max_runs=400),
    "tasmanian": Peer("Tasmanian", score_tasmanian, seed_count=1),  # deterministic
    "monte-carlo": Peer("numpy", score_monte_carlo, seed_count=15),
}
SURROGATE_PEERS = [name for name in PEERS if name != "monte-carlo"]


def get_best_peer_fvu(scores: dict[str, list[Scores]]) -> float:
    """Return the lowest of the peers' median FVUs."""
    return float(np.nanmin([get_median_score(scores[name], "fvu") for name in SURROGATE_PEERS]))
