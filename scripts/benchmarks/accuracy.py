"""Accuracy against the number of solver runs, compared with peer libraries.

It reports the fraction of variance unexplained (FVU) on a test set, the coverage of the 95% interval, and the
errors in the mean and variance, as medians over seeds. The scores of the peers are cached.
"""

import argparse
from dataclasses import dataclass
from functools import partial
from statistics import geometric_mean

import numpy as np
from harness import methods
from harness.command_line import create_problem_parser, print_header, print_row
from harness.peers import PEERS, SURROGATE_PEERS, get_best_peer_fvu
from harness.problems import GROUPS, Problem, select_problems
from harness.scoring import Scores, TestSet, get_median_score

from alwpr_cli.config.methods import METHODS

ACCEPTABLE_COVERAGE_RANGE = (0.90, 0.99)


@dataclass(frozen=True)
class Case:
    """One problem at one budget: the scores of each tool, one entry per seed."""

    problem: Problem
    run_count: int
    scores: dict[str, list[Scores]]

    def __str__(self) -> str:
        return f"{self.problem.name}, {self.run_count}"

    def get_peer_ratio(self, method: str) -> float:
        """Return the ratio of the method's FVU to that of the best peer."""
        return get_median_score(self.scores[method], "fvu") / get_best_peer_fvu(self.scores)

    def get_seed_ratio(self, method: str) -> float:
        """Return the ratio of the worst seed's FVU to the median."""
        return max(seed["fvu"] for seed in self.scores[method]) / get_median_score(self.scores[method], "fvu")

    def format_score(self, tool: str, score_name: str, format_spec: str = ".1e") -> str:
        value = get_median_score(self.scores[tool], score_name)
        return "" if np.isnan(value) else format(value, format_spec)


def measure_case(test_set: TestSet, run_count: int, options: argparse.Namespace) -> Case:
    scores = {
        name: peer.get_scores(test_set, run_count, name in options.refresh) for name, peer in PEERS.items()
    }
    for method in options.methods:
        scores[method] = [
            test_set.load_or_measure(
                [method, options.set, run_count, seed],
                partial(methods.score_method, test_set, method, run_count, seed, options.set),
                refresh=not options.reuse,
            )
            for seed in range(options.seeds)
        ]
    return Case(test_set.problem, run_count, scores)


def measure_and_print_cases(options: argparse.Namespace) -> list[Case]:
    """Measure every case, and print its row as soon as it is complete."""
    method_titles = [
        title
        for method in options.methods
        for title in (method, "/ best peer", "worst seed", "coverage", "CPU s")
    ]
    print_header("FVU", "Inputs", "Runs", *SURROGATE_PEERS, *method_titles)
    cases = []
    for problem in select_problems(options.problems):
        test_set = TestSet(problem, options.cache)
        for run_count in options.runs or problem.budgets:
            cases.append(case := measure_case(test_set, run_count, options))
            name = f"{problem.name} ({problem.kind})" if problem.kind else problem.name
            cells = [
                name,
                problem.inputs.dimension,
                run_count,
                *(case.format_score(peer, "fvu") for peer in SURROGATE_PEERS),
            ]
            for method in options.methods:
                cells += [
                    case.format_score(method, "fvu"),
                    f"{case.get_peer_ratio(method):.2g}",
                    f"{case.get_seed_ratio(method):.1f}x",
                ]
                cells += [
                    case.format_score(method, "coverage", ".1%"),
                    case.format_score(method, "seconds", ".1f"),
                ]
            print_row(cells)
    return cases


def print_scores(cases: list[Case], title: str, score_name: str, format_spec: str = ".1e") -> None:
    tools = [tool for tool in cases[0].scores if any(case.format_score(tool, score_name) for case in cases)]
    print_header(title, *tools)
    for case in cases:
        print_row([case, *(case.format_score(tool, score_name, format_spec) for tool in tools)])


def print_summary(cases: list[Case], method: str) -> None:
    low, high = ACCEPTABLE_COVERAGE_RANGE
    titles = "Geometric mean / best peer", "Worst / best peer", "Worst seed / median"
    print_header(method, "Cases", *titles, f"Coverage outside {low:.0%} to {high:.0%}")
    groups = {group: [case for case in cases if case.problem.group == group] for group in GROUPS}
    groups["tuning and held-out"] = (
        groups["tuning"] and groups["held-out"] and groups["tuning"] + groups["held-out"]
    )
    for group, members in groups.items():
        if not members:
            continue
        worst_case = max(members, key=lambda case: case.get_peer_ratio(method))
        most_variable_case = max(members, key=lambda case: case.get_seed_ratio(method))
        miscalibrated = [
            f"{case}: {case.format_score(method, 'coverage', '.1%')}"
            for case in members
            if not low <= get_median_score(case.scores[method], "coverage") <= high
        ]
        print_row(
            [
                group,
                len(members),
                f"{geometric_mean(case.get_peer_ratio(method) for case in members):.2g}",
                f"{worst_case.get_peer_ratio(method):.2g} ({worst_case})",
                f"{most_variable_case.get_seed_ratio(method):.1f} ({most_variable_case})",
                "; ".join(miscalibrated) or "none",
            ]
        )


def main() -> None:
    parser = create_problem_parser(__doc__, seed_count=5)
    parser.add_argument(
        "--methods",
        nargs="*",
        choices=METHODS,
        default=["alwpr-gp"],
        help="default: alwpr-gp; none: only the peers",
    )
    parser.add_argument("--runs", nargs="+", type=int, help="budgets (default: those of each problem)")
    parser.add_argument("--details", action="store_true", help="add each tool's coverage and moment errors")
    parser.add_argument("--reuse", action="store_true", help="use cached scores for uqrun's methods too")
    parser.add_argument("--refresh", nargs="+", choices=PEERS, default=[], help="run these peers again")
    options = parser.parse_args()

    cases = measure_and_print_cases(options)
    if options.details:
        print_scores(cases, "Coverage of ± 1.96 std", "coverage", ".1%")
        print_scores(cases, "Error in the mean / std", "mean")
        print_scores(cases, "Relative error in the variance", "variance")
    for method in options.methods:
        print_summary(cases, method)


if __name__ == "__main__":
    main()
