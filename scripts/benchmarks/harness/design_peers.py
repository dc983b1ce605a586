"""Other optimisers on the design problems: BoTorch without random inputs, and Dakota with them."""

import os
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import norm

from harness.design_problems import DesignProblem

# Dakota's searches for the most probable point: on the solver itself, and on a linearisation (AMV+).
DAKOTA_SEARCHES = ("no_approx", "x_taylor_mpp")
DAKOTA_INPUT = """
environment method_pointer 'outer'
method id_method 'outer' model_pointer 'nested' conmin_mfd output silent
model id_model 'nested' nested sub_method_pointer 'inner' variables_pointer 'design' responses_pointer 'goal'
  primary_response_mapping {objective_row}
  secondary_response_mapping {constraint_rows}
variables id_variables 'design' {design_variables}
responses id_responses 'goal' objective_functions 1 nonlinear_inequality_constraints {constraint_count}
  numerical_gradients no_hessians
method id_method 'inner' model_pointer 'solver' local_reliability mpp_search {search} output silent
  distribution complementary num_reliability_levels 0 {level_counts} reliability_levels {levels}
model id_model 'solver' single variables_pointer 'all' responses_pointer 'outputs'
variables id_variables 'all' {design_variables}
  {random_variables}
interface python analysis_drivers 'solver'
responses id_responses 'outputs' response_functions {output_count} numerical_gradients no_hessians
"""


def run_botorch(problem: DesignProblem, run_count: int, seed: int) -> list[float]:
    """Return the best feasible objective after each run of SingleTaskGP with log expected improvement."""
    import torch
    from botorch.acquisition.analytic import (
        LogConstrainedExpectedImprovement,
        LogExpectedImprovement,
        LogProbabilityOfFeasibility,
    )
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from gpytorch.mlls import ExactMarginalLogLikelihood

    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    (low, high), dimension = np.transpose([*problem.bounds.values()]), len(problem.bounds)
    constraints = dict.fromkeys(range(1, 1 + len(problem.limits)), (None, 0.0))
    points = torch.quasirandom.SobolEngine(dimension, scramble=True, seed=seed).draw(max(5, 2 * dimension))
    points, unit_cube = points.double(), torch.tensor([[0.0] * dimension, [1.0] * dimension]).double()
    while True:
        rows = [problem.compute_true_statistics(low + point * (high - low)) for point in points.numpy()]
        values = torch.tensor([[-objective, *margins] for objective, margins in rows], dtype=torch.double)
        best = torch.where((values[:, 1:] <= 0).all(dim=1), values[:, 0], -torch.inf).cummax(0).values
        if len(points) == run_count:
            return (-best).tolist()
        model = SingleTaskGP(points, values)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        if not constraints:
            acquisition = LogExpectedImprovement(model, best[-1])
        elif best[-1].isinf():
            acquisition = LogProbabilityOfFeasibility(model, constraints)
        else:
            acquisition = LogConstrainedExpectedImprovement(model, best[-1], 0, constraints)
        candidate, _ = optimize_acqf(acquisition, unit_cube, q=1, num_restarts=10, raw_samples=512)
        points = torch.cat([points, candidate])


def run_dakota(problem: DesignProblem, search: str) -> dict[str, Any] | None:
    """Return the final design and the distinct solver calls of a nested study, or None if Dakota aborts."""
    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1) as pool:
        try:
            return pool.submit(_run_dakota_study, problem, search, directory).result()
        except BrokenProcessPool, RuntimeError:
            return None


def _run_dakota_study(problem: DesignProblem, search: str, directory: str) -> dict[str, Any]:
    from dakota.environment import get_variable_values, study

    os.chdir(directory)
    with Path("dakota.log").open("w") as log:
        os.dup2(log.fileno(), 1)
    points = set()

    def evaluate_point(request: dict[str, Any]) -> dict[str, Any]:
        points.add(tuple(request["cv"]))
        outputs = problem.evaluate(**dict(zip(request["cv_labels"], request["cv"], strict=True)))
        return {"fns": [float(outputs[name]) for name in ["f", *problem.limits]]}

    environment = study(callbacks={"solver": evaluate_point}, input_string=_format_input(problem, search))
    environment.execute()
    return {"design": get_variable_values(environment), "calls": len(points)}


def _format_input(problem: DesignProblem, search: str) -> str:
    """Use the performance measure approach: each g at its target reliability index must not exceed 0."""

    def join_values(values: Any) -> str:
        return " ".join(map(repr, np.ravel(values).tolist()))

    (low, high), count = np.transpose([*problem.bounds.values()]), len(problem.limits)
    random_variables, names = "", []
    for family in ("normal", "lognormal"):
        if entries := {k: v for k, v in problem.random_inputs.items() if v["distribution"] == family}:
            means, stds = ([entry[key] for entry in entries.values()] for key in ("mean", "std"))
            random_variables += f"{family}_uncertain {len(entries)} descriptors {join_values([*entries])} "
            random_variables += f"means {join_values(means)} std_deviations {join_values(stds)} "
            names += entries
    correlations = np.eye(len(names))
    for first, second, rank in problem.correlations:
        i, j = names.index(first), names.index(second)
        correlations[i, j] = correlations[j, i] = 2 * np.sin(np.pi * rank / 6)
    # The statistics are the mean and std of f, and then the mean, std and response level of each g.
    mapping = np.eye(2 + 3 * count)
    return DAKOTA_INPUT.format(
        objective_row=join_values(mapping[0]),
        constraint_rows=join_values(mapping[4::3]),
        design_variables=f"continuous_design {len(low)} descriptors {join_values([*problem.bounds])} "
        f"lower_bounds {join_values(low)} upper_bounds {join_values(high)} "
        f"initial_point {join_values((low + high) / 2)}",
        random_variables=f"{random_variables} uncertain_correlation_matrix {join_values(correlations)}",
        constraint_count=count,
        output_count=1 + count,
        search=search,
        level_counts=join_values([1] * count),
        levels=join_values(norm.isf([*problem.limits.values()])),
    )
