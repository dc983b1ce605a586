"""Tables 1 and 2 of Stripling and McClarren (2011), regenerated from `data:` tables with gradient columns.

Each fit writes a table of runs and a config, fits a study as `uqrun fit` does, and predicts with it.
"""

import argparse
import csv
import tempfile
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from alwpr_cli.solvers import bivariate, shielding
from harness.command_line import print_header, print_row
from harness.problems import CONFIG_DIRECTORY

from alwpr_cli.config.loading import load_config
from alwpr_cli.core.arrays import BoolArray, FloatArray
from alwpr_cli.execution.cluster.job import JobContext
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.workflows.fit import fit_study
from alwpr_cli.workflows.observer import Observer
from alwpr_cli.workflows.training import open_fitted_study

# The paper's testing FVU, without and with gradients, for I = 5, 10 and 15.
TABLE_1 = {
    "simple": [(7.769e-3, 1.110e-3), (6.877e-4, 2.769e-4), (2.814e-4, 1.313e-4)],
    "radial": [(3.907e-1, 4.855e-3), (1.565e-3, 2.255e-4), (7.237e-4, 8.192e-5)],
    "harmonic": [(9.821e-1, 1.176e-1), (8.407e-2, 3.221e-3), (3.594e-3, 5.553e-4)],
    "additive": [(3.432e-1, 4.009e-2), (1.297e-2, 3.696e-3), (3.577e-3, 8.133e-4)],
    "complicated": [(8.594e-1, 6.884e-1), (5.322e-1, 2.266e-1), (1.677e-1, 8.653e-3)],
}
TABLE_2 = {28: (0.476, 0.302), 56: (0.373, 0.240)}


class TableProblem:
    """A shipped problem and its test rows. `solver` returns the output, and then its derivatives."""

    def __init__(self, config: str, solver: Callable[..., dict[str, float]], test_rows: FloatArray) -> None:
        self.inputs = yaml.safe_load((CONFIG_DIRECTORY / config).read_text())["inputs"]
        self.solver, self.test_rows = solver, test_rows
        self.names = list(solver(*test_rows[0]))
        self.test_values = self.evaluate_rows(test_rows)[:, 0]

    def evaluate_rows(self, rows: FloatArray) -> FloatArray:
        return np.array([list(self.solver(*row).values()) for row in rows])

    def compute_fvu(
        self, rows: FloatArray, is_known: BoolArray, seed: int, arguments: argparse.Namespace
    ) -> tuple[float, float]:
        """Return the training and test FVU, given the derivatives where `is_known`, (runs, inputs)."""
        results = self.evaluate_rows(rows)
        results[:, 1:] *= 1 + arguments.gradient_noise * np.random.default_rng(seed).standard_normal(
            rows.shape
        )
        cells = np.hstack([rows, results]).astype(object)
        cells[:, -rows.shape[1] :][~is_known] = ""
        config = {"inputs": self.inputs, "data": "runs.csv", "outputs": self.names[:1], "seed": seed}
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            with (directory / "runs.csv").open("w", newline="") as file:
                csv.writer(file).writerows([[*self.inputs, *self.names], *cells])
            text = yaml.safe_dump({**config, "surrogate": {"method": "bmars"}}, sort_keys=False)
            (directory / "study.yaml").write_text(text)
            fit_study(
                load_config(directory / "study.yaml", arguments.set),
                directory / "study.h5",
                JobContext(),
                Observer(),
            )
            fitted = open_fitted_study(directory / "study.h5")
        training, testing = (
            np.mean((fitted.predict(evaluation_rows)[self.names[0]]["mean"] - expected) ** 2) / expected.var()
            for evaluation_rows, expected in [(rows, results[:, 0]), (self.test_rows, self.test_values)]
        )
        return training, testing


def build_grid(side_count: int) -> FloatArray:
    return np.array(list(product(np.linspace(0, 1, side_count), repeat=2)))


def print_cells(*cells: Any) -> None:
    print_row(f"{cell:.3g}" if isinstance(cell, float) else cell for cell in cells)


def print_table_1(repeat_count: int, arguments: argparse.Namespace) -> None:
    print_header("Function", "I", "Training", "with gradients", "Testing", "paper", "with gradients", "paper")
    ratios = []
    for name, published in TABLE_1.items():
        problem = TableProblem(
            "bivariate.yaml", bivariate.plugin(name, gradients=True).function, build_grid(100)
        )
        for side_count, paper_fvus in zip((5, 10, 15), published, strict=True):
            masks = [np.full((side_count**2, 2), is_known) for is_known in (False, True)]
            fvus = [
                [problem.compute_fvu(build_grid(side_count), mask, seed, arguments) for mask in masks]
                for seed in range(repeat_count)
            ]
            training, testing = np.mean(fvus, axis=0).T
            ratios += list(testing / paper_fvus)
            print_cells(
                name,
                side_count,
                *(
                    f"{value:.1e}"
                    for value in (*training, testing[0], paper_fvus[0], testing[1], paper_fvus[1])
                ),
            )
    print(f"\nAt or below the paper in {np.sum(np.array(ratios) <= 1)} of {len(ratios)} testing cells.")
    print(f"Geometric mean of the ratio to the paper: {np.exp(np.mean(np.log(ratios))):.2g}\n")


def print_table_2(repeat_count: int, arguments: argparse.Namespace) -> None:
    inputs = InputDistribution(load_config(CONFIG_DIRECTORY / "shielding.yaml"))

    def sample_rows(count: int, rng: np.random.Generator) -> FloatArray:
        return inputs.to_user_units(inputs.from_scores(rng.standard_normal((count, inputs.dimension))))

    test_rows = sample_rows(100_000, np.random.default_rng(0))
    problem = TableProblem("shielding.yaml", shielding.plugin(gradients=True).function, test_rows)
    print_header("Runs", "No derivatives", "paper", "Seven derivatives", "paper", "All derivatives")
    for run_count, paper_fvus in TABLE_2.items():
        fvus = []
        for seed in range(repeat_count):
            rng = np.random.default_rng([run_count, seed])
            rows = sample_rows(run_count, rng)
            seven_mask = np.arange(run_count)[:, None] == rng.integers(run_count, size=inputs.dimension)
            masks = np.zeros_like(seven_mask), seven_mask, np.ones_like(seven_mask)
            fvus.append([problem.compute_fvu(rows, mask, seed, arguments)[1] for mask in masks])
        without_gradients, seven_gradients, all_gradients = np.mean(fvus, axis=0)
        print_cells(
            run_count, without_gradients, paper_fvus[0], seven_gradients, paper_fvus[1], all_gradients
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", type=int, choices=(1, 2), help="default: both")
    parser.add_argument("--repeats", type=int, help="default: the paper's 5 for Table 1 and 10 for Table 2")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="as in uqrun fit")
    parser.add_argument(
        "--gradient-noise", type=float, default=0.0, help="relative noise added to derivatives"
    )
    arguments = parser.parse_args()
    if arguments.table != 2:
        print_table_1(arguments.repeats or 5, arguments)
    if arguments.table != 1:
        print_table_2(arguments.repeats or 10, arguments)


if __name__ == "__main__":
    main()
