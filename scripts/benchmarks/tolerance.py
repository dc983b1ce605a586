"""The reliability of `sampling.tolerance`: the true error of the worst output over the tolerance.

The default tolerance is the best peer's error at the problem's first budget.
"""

import argparse
from typing import Any

import numpy as np
from harness import methods
from harness.command_line import create_problem_parser, print_header, print_row
from harness.peers import PEERS, SURROGATE_PEERS, get_best_peer_fvu
from harness.problems import select_problems
from harness.scoring import TestSet

from alwpr_cli.analysis.fitted import FittedStudy
from alwpr_cli.config.methods import METHODS

# The budget is this multiple of the first one, so that the tolerance is reached before it.
BUDGET_FACTOR = 4


def measure_stop(
    test_set: TestSet, options: argparse.Namespace, seed: int, sampling: dict[str, Any]
) -> tuple[int, float, float] | None:
    """Return the run count at the stop, its ratio to the fewest, and the true error over the tolerance.

    The fewest is the run count at the first update that truly meets the tolerance, or else at the stop.
    Return None if the study does not stop on its tolerance.
    """
    error_ratios: dict[int, float] = {}

    def record_error(fitted: FittedStudy) -> None:
        fvu = test_set.compute_fvu(methods.predict_test_set(fitted, test_set)[0], per_output=True)
        error_ratios[fitted.study.call_count] = fvu**0.5 / sampling["tolerance"]

    study = methods.fit_problem(
        test_set.problem, options.method, seed, options.set, record_error, **sampling
    ).study
    if study.stop != "tolerance":
        return None
    fewest = min((count for count, ratio in error_ratios.items() if ratio <= 1), default=study.call_count)
    return study.call_count, study.call_count / fewest, error_ratios[study.call_count]


def main() -> None:
    parser = create_problem_parser(__doc__, seed_count=10)
    parser.add_argument("--method", choices=METHODS, default="alwpr-gp")
    parser.add_argument("--tolerance", type=float, help="one tolerance for all problems")
    parser.add_argument("--max-runs", type=int, help=f"default: {BUDGET_FACTOR} times the first budget")
    options = parser.parse_args()

    titles = (
        "Stopped on tolerance",
        "Median runs",
        "Runs / fewest",
        "Median error / tolerance",
        "Worst",
        "True stops",
    )
    print_header("Problem", "Tolerance", *titles)
    for problem in select_problems(options.problems):
        test_set, budget = TestSet(problem, options.cache), problem.budgets[0]
        tolerance = (
            options.tolerance
            or get_best_peer_fvu({name: PEERS[name].get_scores(test_set, budget) for name in SURROGATE_PEERS})
            ** 0.5
        )
        sampling = {"tolerance": tolerance, "max_runs": options.max_runs or BUDGET_FACTOR * budget}
        stops = [
            stop for seed in range(options.seeds) if (stop := measure_stop(test_set, options, seed, sampling))
        ]
        cells = [""] * 5
        if stops:
            run_counts, run_ratios, error_ratios = np.transpose(stops)
            cells = [
                f"{np.median(run_counts):.0f}",
                f"{np.median(run_ratios):.1f}",
                f"{np.median(error_ratios):.2f}",
                f"{error_ratios.max():.2f}",
                f"{np.sum(error_ratios <= 1)} of {len(stops)}",
            ]
        print_row([problem.name, f"{tolerance:.1e}", f"{len(stops)} of {options.seeds}", *cells])


if __name__ == "__main__":
    main()
