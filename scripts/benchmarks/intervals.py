"""The coverage and width of the 95% intervals of `uqrun stats`, for each problem's most variable output."""

import argparse
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness.command_line import print_header, print_row
from harness.in_process import fit_function
from harness.problems import BEHAVIOUR_PROBLEMS, PROBLEMS, Problem, VectorizedSolver
from harness.reference_statistics import QUANTILE_LEVEL, get_reference

from alwpr_cli.analysis.fitted import FittedStudy
from alwpr_cli.analysis.statistics import StatisticsRequest, compute_statistics
from alwpr_cli.config import parse_config
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.study.checkpoint import write_checkpoint
from alwpr_cli.workflows.training import open_fitted_study

STATISTICS = ("mean", "std", "quantile", "probability", "sobol")
# A total index below this is that of an inactive input, which any interval from 0 covers.
MIN_SOBOL_INDEX = 1e-3


@dataclass(frozen=True)
class Case:
    problem: str
    run_count: int
    is_table: bool = False  # all runs in one batch, as with imported data

    @property
    def label(self) -> str:
        return self.problem + "-table" * self.is_table

    @property
    def definition(self) -> Problem:
        return (PROBLEMS | BEHAVIOUR_PROBLEMS)[self.problem]

    @property
    def group(self) -> str:
        return "tuning" if self.definition.group == "shipped" else self.definition.group


# Half of each usual budget, so that the surrogate's error dominates that of the reference.
CASES = [
    *(
        Case(name, max(20, problem.budgets[0] // 2))
        for name, problem in PROBLEMS.items()
        if problem.group != "shipped"
    ),
    Case("kraichnan_orszag", 60),
    Case("elliptic", 30),
    Case("shielding", 40),
    Case("bivariate", 30),
    *(
        Case(name, 40, True)
        for name in ("borehole", "piston", "ishigami", "four_branch", "curved_jump", "shielding")
    ),
    *(Case(name, problem.budgets[0]) for name, problem in BEHAVIOUR_PROBLEMS.items()),
    *(
        Case(name, BEHAVIOUR_PROBLEMS[name].budgets[0], True)
        for name in ("floor", "fracture", "uneven_noise")
    ),
]


def get_case_reference(case: Case) -> dict:
    is_vectorized = isinstance(case.definition.build_definition()[1], VectorizedSolver)
    slow_point_counts = {"elliptic": 2**12, "storm_sewer": 2**11}
    return get_reference(case.problem, 2**18 if is_vectorized else slow_point_counts.get(case.problem, 2**15))


def fit_case(case: Case, method: str, seed: int, directory: Path) -> FittedStudy:
    """Fit the case, unless `directory` holds its study already."""
    path, problem = directory / f"{case.label}-{method}-{seed}.h5", case.definition
    if path.exists():
        return open_fitted_study(path)
    sampling = {"max_runs": case.run_count, "initial": case.run_count if case.is_table else None}
    settings = {"inputs": problem.distributions, "solver": {"plugin": case.problem}, "sampling": sampling}
    fitted = fit_function(
        parse_config(settings | {"surrogate": {"method": method}, "seed": seed}), problem.run_solver
    )
    write_checkpoint(path, fitted.study)
    return fitted


def estimate_statistics(fitted: FittedStudy, reference: dict) -> dict[str, FloatArray]:
    """Return each statistic as (k, 3) rows of estimate, lower bound and upper bound."""
    column, event = reference["column"], f"{reference['column']}>{reference['threshold']!r}"
    request = StatisticsRequest(
        True, bool(reference["sobol"]), [QUANTILE_LEVEL], exceed=[event], outputs=[column]
    )
    results = compute_statistics(fitted, request)["outputs"][column]
    tables = {key: np.array([[results[key], *results[f"{key}_interval"]]]) for key in ("mean", "std")}
    for name, entry in fitted.study.config.inputs.items():
        if entry.count:  # The reference has indices for the entries of a vector only.
            results.get("sobol_total", {}).pop(name, None)
    for name, key in ("quantile", "quantiles"), ("probability", "exceed"), ("sobol", "sobol_total"):
        if key in results:
            tables[name] = np.array(
                [[value, *results[f"{key}_interval"][label]] for label, value in results[key].items()]
            )
    return tables


def score_statistic(tables: FloatArray, replicates: FloatArray) -> tuple[float, float]:
    """Return the coverage of (seeds, k, 3) estimates, and their median half-width over the RMS error.

    Both are NaN if the standard error of the (replicates, k) reference exceeds a quarter of that RMS error.
    """
    expected, reference_error = (
        replicates.mean(axis=0),
        replicates.std(axis=0, ddof=1) / len(replicates) ** 0.5,
    )
    if len(expected) > 1:  # Sobol indices
        expected = np.minimum(expected, 1)
    value, low, high = np.moveaxis(tables, -1, 0)
    errors = np.sqrt(np.mean((value - expected) ** 2, axis=0))
    is_scored = (errors > 4 * reference_error) & ((expected > MIN_SOBOL_INDEX) | (len(expected) == 1))
    if not is_scored.any():
        return np.nan, np.nan
    is_covered = (low <= expected) & (expected <= high)
    return is_covered[:, is_scored].mean(), np.median((high - low)[:, is_scored] / 2 / errors[is_scored])


def format_scores(coverage: float, width: float) -> str:
    return "" if np.isnan(coverage) else f"{coverage:.0%}, {width:.1f}"


def format_errors(estimates: list[dict[str, FloatArray]], reference: dict, name: str) -> str:
    errors = np.abs([estimate[name][0, 0] / np.mean(reference[name]) - 1 for estimate in estimates])
    return f"{np.median(errors):.1%}, {errors.max():.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases",
        nargs="*",
        help=f"tuning, held-out, behaviours, held-out-behaviours, {', '.join(case.label for case in CASES)}",
    )
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--method", default="alwpr-gp")
    parser.add_argument(
        "--studies", type=Path, help="a directory that keeps the fitted studies between calls"
    )
    options = parser.parse_args()
    print("Each cell is the coverage, and the median half-width over the RMS error.")
    print("The last two columns are the median and the largest relative error.")
    print_header("Problem", "Runs", *STATISTICS, "Error of std", "Error of probability")
    scores: dict[str, list[FloatArray]] = {}
    seconds = np.zeros(2)
    with tempfile.TemporaryDirectory() as temporary:
        for case in (
            case for case in CASES if not options.cases or {case.label, case.group} & {*options.cases}
        ):
            reference, estimates = get_case_reference(case), []
            for seed in range(options.seeds):
                times = [time.process_time()]
                fitted = fit_case(case, options.method, seed, options.studies or Path(temporary))
                times.append(time.process_time())
                estimates.append(estimate_statistics(fitted, reference))
                seconds += np.diff([*times, time.process_time()])
            row = np.full((len(STATISTICS), 2), np.nan)
            for index, name in enumerate(STATISTICS):
                if reference[name]:
                    row[index] = score_statistic(
                        np.array([e[name] for e in estimates]), np.array(reference[name])
                    )
            scores.setdefault(case.group, []).append(row)
            errors = [format_errors(estimates, reference, name) for name in ("std", "probability")]
            print_row([case.label, case.run_count, *(format_scores(*cell) for cell in row), *errors])
    for group, rows in scores.items():
        coverages, widths = np.moveaxis(np.array(rows), -1, 0)
        with warnings.catch_warnings(action="ignore"):  # A statistic may have no scored case.
            means, medians = np.nanmean(coverages, axis=0), np.nanmedian(widths, axis=0)
        cells = map(format_scores, means, medians, strict=True)
        print_row([f"**{group}**", "", *cells, "", ""])
    print("\nCPU seconds: {:.0f} to fit, {:.0f} for the statistics.".format(*seconds))


if __name__ == "__main__":
    main()
