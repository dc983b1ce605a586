"""MCMC steps per second of CPU time on one core: `bmars` and pyBASS on the same data.

`bmars` is capped at pyBASS's mean number of basis functions, and at its interaction degree of 3. At the cap a
birth is rejected at no cost, so `bmars` is credited with 3 steps for every 2 basis functions that it
evaluates. That is the ratio of pyBASS, a third of whose steps are deaths.
"""

import argparse
import contextlib
import time

import numpy as np
import pyBASS
from alwpr_cli.solvers.bivariate import evaluate_complicated
from harness.command_line import print_header, print_row
from threadpoolctl import threadpool_limits

from alwpr_cli.config.bmars import BmarsOptions
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.surrogates.bmars.chain import STEPS_PER_SWEEP, Chain
from alwpr_cli.surrogates.bmars.design_matrix import build_observations
from alwpr_cli.surrogates.bmars.moves import BIRTH_PROBABILITY, IMPOSSIBLE


def evaluate_friedman(x: FloatArray) -> float:
    return 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]


PROBLEMS = {"complicated": (2, lambda x: evaluate_complicated(*x)[0]), "Friedman": (10, evaluate_friedman)}


def time_pybass(points: FloatArray, values: FloatArray, step_count: int) -> tuple[float, int]:
    """Return the steps per second, and the mean number of basis functions."""
    np.random.seed(0)
    start_time = time.process_time()
    with contextlib.redirect_stdout(None):
        model = pyBASS.bass(points, values, nmcmc=step_count, nburn=0, thin=50, verbose=False)
    return step_count / (time.process_time() - start_time), round(model.samples.nbasis.mean())


def time_bmars(
    points: FloatArray, values: FloatArray, step_count: int, basis_count: int
) -> tuple[float, int]:
    """Return the steps per second after burn-in, and the mean number of basis functions."""
    observations = build_observations(points, (values - values.mean()) / values.std(), None)
    bounds = np.array([points.min(axis=0), points.max(axis=0)])
    chain = Chain(
        observations,
        bounds,
        BmarsOptions(max_bases=basis_count, max_interaction=3),
        None,
        np.random.default_rng(0),
    )
    chain.run_sweeps(np.ones(step_count // STEPS_PER_SWEEP))
    chain.outcome_counts[:] = 0
    start_time = time.process_time()
    samples = chain.sample_draws(5 * step_count, draw_count=8)
    seconds = time.process_time() - start_time
    evaluated_count = chain.outcome_counts.sum() * (1 - BIRTH_PROBABILITY) - chain.outcome_counts[IMPOSSIBLE]
    return 1.5 * evaluated_count / seconds, round(np.mean([len(draw.bases) - 1 for draw in samples]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, nargs="+", default=[225, 5000])
    parser.add_argument("--steps", type=int, default=10_000, help="pyBASS steps (default: 10000)")
    arguments = parser.parse_args()
    print_header(
        "Function", "Points", "pyBASS bases", "`bmars` bases", "pyBASS steps/s", "`bmars` steps/s", "Ratio"
    )
    for name, (dimension, function) in PROBLEMS.items():
        for point_count in arguments.points:
            points = np.random.default_rng(point_count).random((point_count, dimension))
            values = np.array([function(point) for point in points])
            with threadpool_limits(1):
                pybass_rate, basis_count = time_pybass(points, values, arguments.steps)
                bmars_rate, bmars_basis_count = time_bmars(points, values, arguments.steps, basis_count)
            cells = (
                name,
                f"{point_count:,}",
                basis_count,
                bmars_basis_count,
                f"{pybass_rate:,.0f}",
                f"{bmars_rate:,.0f}",
                f"{bmars_rate / pybass_rate:.0f}x",
            )
            print_row(cells)


if __name__ == "__main__":
    main()
