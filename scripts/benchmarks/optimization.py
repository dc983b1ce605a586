"""Design optimisation, checked on the true functions, against Dakota and BoTorch."""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from harness.command_line import print_header, print_row
from harness.design_peers import DAKOTA_SEARCHES, run_botorch, run_dakota
from harness.design_problems import DETERMINISTIC_PROBLEMS, RANDOM_PROBLEMS, DesignProblem
from harness.in_process import fit_function
from harness.scoring import CACHE_DIRECTORY, load_or_measure

from alwpr_cli.analysis.statistics import StatisticsRequest, compute_statistics
from alwpr_cli.config import parse_config

PROBLEMS = RANDOM_PROBLEMS | DETERMINISTIC_PROBLEMS
# A design counts as safe if no true probability exceeds its limit by more than this factor.
SAFE_PROBABILITY_RATIO = 1.05


def measure_once(name: str, key: list[object], measure: Callable[[], Any]) -> Any:
    """Cache a measurement on the problem `name`, until that problem's settings change."""
    return load_or_measure(CACHE_DIRECTORY / "design", [name, PROBLEMS[name].build_settings(), *key], measure)


def run_study(problem: DesignProblem, seed: int) -> dict[str, Any]:
    """Fit one study, and return the true statistics of the design that `stats --optimum` reports."""
    start_time = time.process_time()
    config = parse_config(
        problem.build_settings() | {"sampling": {"max_runs": problem.run_count}, "seed": seed}
    )
    fitted = fit_function(config, problem.evaluate)
    optimum = compute_statistics(fitted, StatisticsRequest(optimum=True))["optimum"]
    seconds = time.process_time() - start_time
    objective, constraints = problem.compute_true_statistics(np.array([*optimum["design"].values()]))
    # A study that does not show its own design to be feasible has failed, even if that design is safe.
    worst_constraint = max(constraints, default=0.0) if optimum["feasible"] else np.inf
    return {"objective": objective, "worst_constraint": worst_constraint, "seconds": seconds}


def describe_dakota(name: str, true_optimum: float) -> list[str]:
    """Return a cell per search: solver calls, the objective's error, and the worst probability ratio."""
    problem, cells = PROBLEMS[name], []
    for search in DAKOTA_SEARCHES if problem.limits else ():
        if result := measure_once(name, [search], lambda search=search: run_dakota(problem, search)):
            objective, ratios = problem.compute_true_statistics(np.array(result["design"]))
            cells.append(f"{result['calls']:,} ({objective / true_optimum - 1:+.1%}, {max(ratios):.2f}x)")
        else:
            cells.append("aborts")
    return cells or [""] * len(DAKOTA_SEARCHES)


def describe_random_problem(name: str, true_optimum: float, studies: list[dict[str, Any]]) -> list[object]:
    problem = PROBLEMS[name]
    errors = np.array([abs(study["objective"] / true_optimum - 1) for study in studies])
    ratios = np.array([study["worst_constraint"] for study in studies])
    return [
        f"{len(problem.bounds)} + {len(problem.random_inputs)}",
        problem.run_count,
        f"{np.median(errors):.2%}",
        f"{errors.max():.2%}",
        f"{np.sum(ratios <= SAFE_PROBABILITY_RATIO)} of {len(studies)}" if problem.limits else "",
        f"{ratios.max():.3f}x" if problem.limits else "",
        *describe_dakota(name, true_optimum),
    ]


def describe_deterministic_problem(
    name: str, true_optimum: float, studies: list[dict[str, Any]]
) -> list[object]:
    problem = PROBLEMS[name]
    regrets = [
        np.inf if study["worst_constraint"] > 0 else study["objective"] - true_optimum for study in studies
    ]
    histories = [
        measure_once(
            name,
            ["botorch", problem.run_count, seed],
            lambda seed=seed: run_botorch(problem, 2 * problem.run_count, seed),
        )
        for seed in range(len(studies))
    ]
    peer_regrets = np.median(histories, axis=0)[[problem.run_count - 1, -1]] - true_optimum
    medians = (f"{regret:.1e}" for regret in (np.median(regrets), *peer_regrets))
    return [
        len(problem.bounds),
        problem.run_count,
        f"{np.isfinite(regrets).sum()} of {len(studies)}",
        *medians,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS), help=", ".join(PROBLEMS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--runs", type=int, help="uqrun's budget (default: each problem's own)")
    options = parser.parse_args()
    if options.runs:
        PROBLEMS.update(
            {name: replace(problem, run_count=options.runs) for name, problem in PROBLEMS.items()}
        )
    random_titles = "Median error", "Worst", "Safe", "Worst P / limit", "Dakota", "Dakota AMV+"
    deterministic_titles = "Feasible", "Regret", "BoTorch", "BoTorch, twice the runs"
    for group, describe_problem, titles in (
        (RANDOM_PROBLEMS, describe_random_problem, random_titles),
        (DETERMINISTIC_PROBLEMS, describe_deterministic_problem, deterministic_titles),
    ):
        if names := [name for name in options.problems if name in group]:
            print_header("Problem", "Inputs", "Runs", *titles, "CPU time, s")
        for name in names:
            true_optimum = measure_once(name, ["optimum"], PROBLEMS[name].find_true_optimum)
            studies = [run_study(PROBLEMS[name], seed) for seed in range(options.seeds)]
            seconds = np.median([study["seconds"] for study in studies])
            print_row([name, *describe_problem(name, true_optimum, studies), f"{seconds:.0f}"])


if __name__ == "__main__":
    main()
