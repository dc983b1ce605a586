"""The default method's accuracy with large batches, as on a cluster, against that with default batches.

It reports the fraction of variance unexplained (FVU) as a geometric mean over seeds.
"""

from dataclasses import replace
from functools import partial
from statistics import geometric_mean

from harness import methods
from harness.command_line import create_problem_parser, print_header, print_row
from harness.problems import select_problems
from harness.scoring import TestSet

# A resolved discontinuity leaves its error in a narrow gap, which a smaller test set can miss altogether.
SCALAR_TEST_POINT_COUNT = 32768


def main() -> None:
    parser = create_problem_parser(__doc__, seed_count=3)
    parser.add_argument("--runs", type=int, default=160, help="the budget (default: 160)")
    parser.add_argument("--batch", type=int, default=32, help="the large batch size (default: 32)")
    parser.add_argument("--reuse", action="store_true", help="use cached scores")
    options = parser.parse_args()

    def measure_fvus(test_set: TestSet, overrides: list[str]) -> list[float]:
        return [
            test_set.load_or_measure(
                ["alwpr-gp", overrides, options.runs, seed],
                partial(methods.score_method, test_set, "alwpr-gp", options.runs, seed, overrides),
                refresh=not options.reuse,
            )["fvu"]
            for seed in range(options.seeds)
        ]

    print_header("FVU", "Default batches", f"Batches of {options.batch}", "Ratio", "Largest / smallest seed")
    ratios = {}
    for problem in select_problems(options.problems):
        if problem.layout.size == 1:
            problem = replace(problem, test_point_count=SCALAR_TEST_POINT_COUNT)
        test_set = TestSet(problem, options.cache)
        default_fvus = measure_fvus(test_set, options.set)
        large_fvus = measure_fvus(test_set, [*options.set, f"sampling.batch={options.batch}"])
        default_fvu, large_fvu = geometric_mean(default_fvus), geometric_mean(large_fvus)
        ratios[problem.name] = ratio = large_fvu / default_fvu
        scatter = max(max(fvus) / min(fvus) for fvus in (default_fvus, large_fvus))
        print_row([problem.name, f"{default_fvu:.1e}", f"{large_fvu:.1e}", f"{ratio:.2g}", f"{scatter:.2g}"])
    worst_name = max(ratios, key=ratios.__getitem__)
    print(f"\nGeometric mean: {geometric_mean(ratios.values()):.2g}.", end=" ")
    print(f"Worst: {ratios[worst_name]:.2g} ({worst_name}).")


if __name__ == "__main__":
    main()
