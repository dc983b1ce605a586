"""The benefit of full gradients to the default method on the shielding problem.

It is compared with SMT's gradient-enhanced kriging (GEKPLS), whose settings are selected on the test set. The
figures are medians of the FVU over seeds.
"""

import argparse
import warnings
from contextlib import suppress
from itertools import product

import numpy as np
from alwpr_cli.solvers import shielding
from harness import methods, peers
from harness.in_process import fit_function
from harness.problems import PROBLEMS
from harness.scoring import TestSet

from alwpr_cli.config import parse_config
from alwpr_cli.plugins import derivative_name

PROBLEM = PROBLEMS["shielding"]


def score_default_method(test_set: TestSet, run_count: int, seed: int, gradients: bool) -> float:
    sampling = {"max_runs": run_count}
    config = {
        "inputs": PROBLEM.distributions,
        "solver": {"python": "unused:f"},
        "sampling": sampling,
        "seed": seed,
    }
    fitted = fit_function(parse_config(config), shielding.plugin(gradients).function)
    return test_set.compute_fvu(methods.predict_test_set(fitted, test_set)[0])


def score_gekpls(test_set: TestSet, run_count: int, seed: int) -> float:
    from smt.surrogate_models import GEKPLS

    inputs, solve = PROBLEM.inputs, shielding.plugin(gradients=True).function
    points, values = peers.sample_design(PROBLEM, run_count, seed)
    results = [solve(**inputs.get_solver_arguments(row)) for row in inputs.to_user_units(points)]
    gradients_by_run = np.array(
        [[run[derivative_name("current", name)] for name in inputs.names] for run in results]
    )
    bounds, errors = np.column_stack([test_set.points.min(axis=0), test_set.points.max(axis=0)]), []
    for component_count, extra_point_count, step in product((2, 4), (2, 7), (1e-2, 1e-4)):
        options = {
            "n_comp": component_count,
            "extra_points": extra_point_count,
            "delta_x": step,
            "n_start": 2,
        }
        model = GEKPLS(xlimits=bounds, print_global=False, **options)
        model.set_training_values(points, values)
        for axis, column in enumerate((gradients_by_run * inputs.compute_jacobian_diagonal(points)).T):
            model.set_training_derivatives(points, column, axis)
        with suppress(np.linalg.LinAlgError):
            model.train()
            errors.append(
                test_set.compute_fvu(model.predict_values(test_set.points[: peers.TUNING_POINT_COUNT]))
            )
    return min(errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=28)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # SMT warns whenever a hyperparameter reaches a bound
    test_set, seeds = TestSet(PROBLEM), range(options.seeds)
    for label, gradients in ("without", False), ("with", True):
        median_fvu = np.median(
            [score_default_method(test_set, options.runs, seed, gradients) for seed in seeds]
        )
        print(f"alwpr-gp {label} gradients: {median_fvu:.1e}", flush=True)
    print(f"SMT GEKPLS: {np.median([score_gekpls(test_set, options.runs, seed) for seed in seeds]):.1e}")


if __name__ == "__main__":
    main()
