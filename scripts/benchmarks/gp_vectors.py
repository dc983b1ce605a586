"""The default method's accuracy on a smooth vector beside a rough one of the same length, and alone.

It reports the RMS error over the standard deviation, as a geometric mean over seeds.
"""

import argparse
from collections.abc import Callable
from statistics import geometric_mean

import numpy as np
from harness import methods
from harness.command_line import print_header, print_row
from harness.problems import Problem, define_uniform
from harness.scoring import TestSet

from alwpr_cli.core.arrays import FloatArray

type VectorFunction = Callable[[FloatArray], FloatArray]

TIMES = np.linspace(0, 1, 50)
# By the rough vector's feature: the input count, the smooth vector and the rough vector.
CASES: dict[str, tuple[int, VectorFunction, VectorFunction]] = {
    "jump": (
        2,
        lambda x: np.exp(-TIMES * (1 + 0.5 * x[0])) * np.sin(4 * TIMES + x[1]),
        lambda x: np.sin(3 * TIMES + x[0]) * np.sign(x[0] ** 2 + x[1] - 0.3),
    ),
    "kink": (
        3,
        lambda x: np.sin(TIMES * (3 + x[0]) + x[1]) * (1 + 0.3 * x[2]),
        lambda x: np.abs(TIMES * x[2] + x[0] * x[1] - 0.2),
    ),
    "front": (
        5,
        lambda x: (
            np.cos(TIMES * (2 + 0.5 * x[0] + 0.3 * x[3]) + 0.6 * x[1]) / (2 + 0.5 * x[2] * TIMES + 0.3 * x[4])
        ),
        lambda x: np.tanh(30 * (TIMES - 0.5 - 0.2 * x[0] - 0.2 * x[1] * x[2])),
    ),
}


def measure_errors(
    dimension: int, options: argparse.Namespace, **functions: VectorFunction
) -> dict[str, float]:
    """Return the relative RMS error of each output in a study of all `functions`."""

    def solve(x: FloatArray) -> dict[str, FloatArray]:
        return {name: function(x) for name, function in functions.items()}

    distributions = {"x": define_uniform(-1, 1, count=dimension)}
    test_set, errors = TestSet(problem := Problem("vectors", (), lambda: (distributions, solve))), []
    for seed in range(options.seeds):
        fitted = methods.fit_problem(problem, "alwpr-gp", seed, [], max_runs=options.runs)
        squared_errors = np.mean(
            (methods.predict_test_set(fitted, test_set)[0] - test_set.values) ** 2, axis=0
        )
        errors.append(np.divide(*problem.layout.sum_by_output(np.array([squared_errors, test_set.variance]))))
    return dict(zip(functions, map(geometric_mean, np.sqrt(errors).T), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=80, help="the budget (default: 80)")
    parser.add_argument("--seeds", type=int, default=3, help="seeds per case (default: 3)")
    options = parser.parse_args()
    titles = [title for name in ("Smooth", "Rough") for title in (f"{name} alone", "Together / alone")]
    print_header("Rough feature", "Inputs", *titles)
    for feature, (dimension, smooth, rough) in CASES.items():
        together = measure_errors(dimension, options, smooth=smooth, rough=rough)
        alone = measure_errors(dimension, options, smooth=smooth) | measure_errors(
            dimension, options, rough=rough
        )
        cells = [
            cell
            for name, error in alone.items()
            for cell in (f"{error:.1e}", f"{together[name] / error:.2f}")
        ]
        print_row([feature, dimension, *cells])


if __name__ == "__main__":
    main()
