"""Bayesian calibration: accuracy against long MCMC and PyVBMC, and the coverage of credible intervals.

An error is that of the worst parameter: in its mean, over the posterior std, or in its std, relative.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import in_process
from harness.command_line import print_header, print_row
from harness.inverse_problems import INVERSE_PROBLEMS, InverseProblem
from harness.reference_posteriors import get_measurements, run_pyvbmc, run_reference_mcmc
from harness.scoring import CACHE_DIRECTORY, load_or_measure

from alwpr_cli.analysis.calibration.likelihood import Likelihood
from alwpr_cli.analysis.fitted import FittedStudy
from alwpr_cli.analysis.statistics import StatisticsRequest, compute_statistics
from alwpr_cli.config import Config, parse_config
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.mcmc import anneal_particles
from alwpr_cli.workflows.measurements import read_measurements

BUDGETS = (30, 60)
# Errors below this are within the Monte Carlo error of the worst parameter, so they count as equal.
ERROR_FLOOR = 0.05
COVERAGE_PROBLEM = "oscillator"
# So few runs that the surrogate's error still matters, which is what the coverage must test.
COVERAGE_BUDGET = 24
COVERAGE_BATCH_SIZE = 4
# The intervals come from this many annealed particles, at a fifth of the cost of the chains of `stats`.
COVERAGE_PARTICLE_COUNT = 512


def create_config(
    problem: InverseProblem, values: FloatArray, path: Path, seed: int, **sampling: int
) -> Config:
    """Write the (experiments, m) measured `values` to `path`, and return a config that calibrates to them."""
    header = ",".join([*problem.conditions, *(f"y[{index}]" for index in range(values.shape[1]))])
    np.savetxt(
        path,
        np.column_stack([*problem.conditions.values(), values]),
        delimiter=",",
        header=header,
        comments="",
    )
    return parse_config(
        {
            "inputs": problem.get_inputs_section(),
            "solver": {"python": "inline:solver"},
            "calibrate": {"measurements": str(path), "noise": problem.noise},
            "sampling": sampling,
            "seed": seed,
        }
    )


def compute_posterior(fitted: FittedStudy) -> dict[str, Any]:
    start = time.process_time()
    results = compute_statistics(fitted, StatisticsRequest(posterior=True))
    summaries = results["posterior"].values()
    return {
        **{key: [summary[key] for summary in summaries] for key in ("mean", "std")},
        "seconds": time.process_time() - start,
    }


def compute_errors(posterior: dict[str, Any], reference: dict[str, Any]) -> FloatArray:
    """Return the worst error of a mean and that of a std."""
    differences = [np.subtract(posterior[key], reference[key]) for key in ("mean", "std")]
    return np.max(np.abs(differences) / reference["std"], axis=1)


def format_errors(errors: FloatArray) -> str:
    return f"{errors[0]:.2f}, {errors[1]:.0%}"


def compare_accuracy(names: Sequence[str], options: argparse.Namespace, path: Path) -> None:
    budget_titles = (f"{budget} runs" for budget in BUDGETS)
    print_header(
        "Problem", "Parameters", *budget_titles, "PyVBMC", "Its runs", "Runs to match", "`stats` (s)"
    )
    ratios = []
    for name in names:
        problem = INVERSE_PROBLEMS[name]
        load = partial(load_cached_result, options.cache, name)
        reference, peer = (
            load("mcmc", partial(run_reference_mcmc, problem)),
            load("pyvbmc", partial(run_pyvbmc, problem, 0)),
        )
        by_seed = [
            in_process.fit_stages(
                [create_config(problem, get_measurements(problem), path, seed, max_runs=n) for n in BUDGETS],
                problem.solver,
                compute_posterior,
            )
            for seed in range(options.seeds)
        ]
        errors = np.array([[compute_errors(stage, reference) for stage in stages] for stages in by_seed])
        medians, peer_errors = np.median(errors, axis=0), compute_errors(peer, reference)
        is_worse = medians.max(axis=1) > max(peer_errors.max(), ERROR_FLOOR)
        runs = min((n for index, n in enumerate(BUDGETS) if not is_worse[index:].any()), default=np.inf)
        ratios.append(runs / peer["runs"])
        seconds = np.median([stages[-1]["seconds"] for stages in by_seed])
        cells = [*map(format_errors, [*medians, peer_errors]), peer["runs"], runs, f"{seconds:.1f}"]
        cells[len(BUDGETS) - 1] += f" ({format_errors(errors[:, -1].max(axis=0))})"
        print_row([name, len(problem.priors), *cells])
    print(f"\nRuns to match PyVBMC over its runs, in the median: {np.median(ratios):.2f}")


def load_cached_result(directory: Path, name: str, method: str, measure: Callable[[], Any]) -> Any:
    return load_or_measure(
        directory / "calibration", [method, name, astuple(INVERSE_PROBLEMS[name])[1:]], measure
    )


def measure_coverage(options: argparse.Namespace, path: Path) -> None:
    """Draw each data set's true parameters from the prior, so that exact intervals cover 95% of the time."""
    problem = INVERSE_PROBLEMS[COVERAGE_PROBLEM]
    print_header("Runs", *problem.priors, "All", "Median surrogate error")
    for label, size_key, size, data_sets_per_fit in (
        ("adaptive", "batch", COVERAGE_BATCH_SIZE, 1),
        ("space-filling", "initial", COVERAGE_BUDGET, 10),
    ):
        is_covered, surrogate_errors = [], []
        for seed in range(options.data_sets):
            scores = (rng := np.random.default_rng([1, seed])).standard_normal(len(problem.priors))
            values = problem.simulate_measurements(scores, rng)
            config = create_config(problem, values, path, seed, max_runs=COVERAGE_BUDGET, **{size_key: size})
            if seed % data_sets_per_fit == 0:
                model = in_process.fit_function(config, problem.solver).model
            likelihood = Likelihood(model, model.inputs, read_measurements(config, model.inputs))
            particles = anneal_particles(likelihood, len(scores), COVERAGE_PARTICLE_COUNT, rng)
            low, high = np.quantile(particles, [0.025, 0.975], axis=0)
            is_covered.append((low <= scores) & (scores <= high))
            surrogate_errors.append(likelihood.compute_misfit(particles).compute_surrogate_error())
        coverages = (f"{coverage:.0%}" for coverage in (*np.mean(is_covered, axis=0), np.mean(is_covered)))
        print_row([f"{COVERAGE_BUDGET} {label}", *coverages, f"{np.median(surrogate_errors):.2g}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=[*INVERSE_PROBLEMS, "coverage"], help="default: all")
    parser.add_argument("--seeds", type=int, default=2, help="seeds per problem (default: 2)")
    parser.add_argument("--data-sets", type=int, default=100, help="for the coverage (default: 100)")
    parser.add_argument("--cache", type=Path, default=CACHE_DIRECTORY, help=f"default: {CACHE_DIRECTORY}")
    options = parser.parse_args()
    cases = options.cases or [*INVERSE_PROBLEMS, "coverage"]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "measurements.csv"
        if names := [case for case in cases if case != "coverage"]:
            compare_accuracy(names, options, path)
        if "coverage" in cases:
            measure_coverage(options, path)


if __name__ == "__main__":
    main()
