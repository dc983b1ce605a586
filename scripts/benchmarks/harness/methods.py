"""uqrun's surrogate methods on a benchmark problem."""

import time
from typing import Any

import numpy as np

from alwpr_cli.analysis.fitted import FittedStudy
from alwpr_cli.config import parse_config
from alwpr_cli.core.arrays import FloatArray
from harness.in_process import UpdateCallback, fit_function
from harness.problems import Problem
from harness.scoring import Scores, TestSet


def fit_problem(
    problem: Problem,
    method: str,
    seed: int,
    overrides: list[str],
    on_update: UpdateCallback | None = None,
    **sampling: Any,
) -> FittedStudy:
    """Fit `problem` with `method`. `overrides` have the syntax of `uqrun fit --set`."""
    config = {
        "inputs": problem.distributions,
        "solver": {"python": "problems:solve"},
        "surrogate": {"method": method},
        "sampling": sampling,
        "seed": seed,
    }
    return fit_function(parse_config(config, overrides), problem.solve, on_update)


def predict_test_set(fitted: FittedStudy, test_set: TestSet) -> tuple[FloatArray, FloatArray]:
    """Return the (n, M) means and standard deviations at the test points, as `uqrun predict` does."""
    outputs = fitted.predict(test_set.problem.inputs.to_user_units(test_set.points))
    mean, std = (
        np.column_stack([outputs[name][moment] for name in test_set.problem.layout.shapes])
        for moment in ("mean", "std")
    )
    return mean, std


def score_method(test_set: TestSet, method: str, run_count: int, seed: int, overrides: list[str]) -> Scores:
    start_time = time.process_time()
    fitted = fit_problem(test_set.problem, method, seed, overrides, max_runs=run_count)
    return {
        "seconds": time.process_time() - start_time,
        **test_set.score_predictions(*predict_test_set(fitted, test_set)),
    }
