"""The three studies of Chen and Zabaras (2013), beside sparse grids, Monte Carlo and the default method.

Prints tables and redraws the plots in docs/benchmarks. Every curve is cached until --refresh names it.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from harness import methods
from harness.command_line import print_header, print_row
from harness.in_process import fit_stages
from harness.peers import PEERS
from harness.problems import CONFIG_DIRECTORY, PROBLEMS
from harness.scoring import CACHE_DIRECTORY, Scores, TestSet, get_median_score
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

from alwpr_cli.analysis.fitted import FittedStudy
from alwpr_cli.config import load_config

PLOT_DIRECTORY = CONFIG_DIRECTORY.parent / "docs" / "benchmarks"
LABELS = {
    "alwpr": "alwpr",
    "reduced": "alwpr, reduced basis",
    "fixed": "alwpr, Sobol runs only",
    "tasmanian": "adaptive sparse grid",
    "monte-carlo": "Monte Carlo",
    "default": "alwpr-gp (default)",
}
# The run counts at which each curve is scored. For `alwpr` they fall on batch boundaries, so that extending
# the study does not change its runs.
BUDGETS: dict[str, dict[str, tuple[int, ...]]] = {
    "kraichnan_orszag": dict.fromkeys(
        ("alwpr", "fixed", "tasmanian", "monte-carlo"), (102, 202, 402, 802, 2002)
    )
    | {"default": (102, 202, 402, 802)},
    "horn": dict.fromkeys(("alwpr", "fixed"), (100, 200, 300))
    | dict.fromkeys(("reduced", "tasmanian", "monte-carlo"), (100, 300, 1000))
    | {"default": (25, 50, 100)},
    "elliptic": dict.fromkeys(("alwpr", "tasmanian", "monte-carlo"), (1000, 1400, 2000))
    | {"reduced": (1000, 2000), "fixed": (1000, 2000), "default": (50, 100, 200)},
}
OVERRIDES = {"alwpr": [], "reduced": ["surrogate.basis=reduced", "surrogate.max_fields=2000"]}
DELTAS = (1e-5, 1e-7, 1e-9)
MONTE_CARLO_SEED_COUNT = 7

Curve = dict[int, Scores]


def score_study(test_set: TestSet, budgets: tuple[int, ...], overrides: list[str]) -> Scores:
    """Return the shipped config's scores at each budget, under keys such as `fvu@400`."""

    def score_stage(fitted: FittedStudy) -> Scores:
        updates = fitted.study.updates
        xi = np.array([update.diagnostics["xi"] for update in updates])
        run_counts = np.cumsum([len(update.runs) for update in updates])
        scores = (
            test_set.score_predictions(*methods.predict_test_set(fitted, test_set)) | updates[-1].diagnostics
        )
        scores |= {
            f"runs to {delta:g}": int(run_counts[xi <= delta][0]) for delta in DELTAS if xi.min() <= delta
        }
        if test_set.problem.name == "kraichnan_orszag" and len(updates) > 1:
            adaptive_rows = fitted.model.inputs.to_user_units(fitted.model.data.points[run_counts[0] :])
            scores["new runs within 0.1 of x1 = 0"] = float(np.mean(np.abs(adaptive_rows[:, 0]) < 0.1))
        return scores

    path = CONFIG_DIRECTORY / f"paper_{test_set.problem.name}.yaml"
    configs = [load_config(path, [*overrides, f"sampling.max_runs={run_count}"]) for run_count in budgets]
    stages = zip(budgets, fit_stages(configs, test_set.problem.solve, score_stage), strict=True)
    return {f"{name}@{run_count}": value for run_count, scores in stages for name, value in scores.items()}


def measure_curve(test_set: TestSet, name: str, refresh: bool) -> Curve:
    budgets = BUDGETS[test_set.problem.name][name]

    def load_study_curve(budgets: tuple[int, ...], overrides: list[str]) -> Curve:
        key: list[object] = [f"paper-{name}", budgets, overrides]
        flat_scores = test_set.load_or_measure(
            key, partial(score_study, test_set, budgets, overrides), refresh
        )
        return {
            run_count: {
                key.split("@")[0]: value
                for key, value in flat_scores.items()
                if key.endswith(f"@{run_count}")
            }
            for run_count in budgets
        }

    def score_budget(run_count: int) -> Scores:
        if name == "fixed":
            return load_study_curve((run_count,), [f"sampling.initial={run_count}"])[run_count]
        if name == "default":
            measure = partial(methods.score_method, test_set, "alwpr-gp", run_count, 0, [])
            return test_set.load_or_measure(["paper-default", run_count], measure, refresh)
        peer = replace(PEERS[name], seed_count=min(PEERS[name].seed_count, MONTE_CARLO_SEED_COUNT))
        seed_scores = peer.get_scores(test_set, run_count, refresh)
        return {score: get_median_score(seed_scores, score) for score in seed_scores[0]}

    return (
        load_study_curve(budgets, OVERRIDES[name])
        if name in OVERRIDES
        else {budget: score_budget(budget) for budget in budgets}
    )


def print_table(problem: str, curves: dict[str, Curve]) -> None:
    columns = ("fvu", "mean", "variance", "coverage", "xi")
    print_header(problem, "Runs", "FVU", "Error in mean", "Error in variance", "95% coverage", "xi")
    for name, points in curves.items():
        for run_count, scores in points.items():
            cells = [
                format(scores[column], ".2f" if column == "coverage" else ".1e") if column in scores else ""
                for column in columns
            ]
            print_row([LABELS[name], run_count, *cells])
    for name in [name for name in OVERRIDES if name in curves]:
        run_count, last = max(curves[name].items())
        diagnostics = ", ".join(f"{key}: {value:g}" for key, value in last.items() if key not in columns)
        print(f"\n{LABELS[name]} at {run_count} runs: {diagnostics}")


def plot_curves(problem: str, curves: dict[str, Curve]) -> None:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    titles = {"variance": "Relative error in the variance", "fvu": "FVU", "xi": "xi"}
    panels = figure.subplots(1, 3)
    for axes, (score, title) in zip(panels, titles.items(), strict=True):
        for name, points in curves.items():
            if plotted := {
                run_count: scores[score] for run_count, scores in points.items() if score in scores
            }:
                index = list(LABELS).index(name)
                style = {"color": f"C{index}", "marker": "osv^xD"[index], "label": LABELS[name]}
                axes.loglog(list(plotted), list(plotted.values()), **style)
        axes.set(title=title, xlabel="Solver runs")
        low, high = axes.get_xlim()
        axes.set_xticks(
            [run_count for run_count in (25, 50, 100, 200, 500, 1000, 2000) if low <= run_count <= high]
        )
        axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
        axes.grid(alpha=0.3)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(PLOT_DIRECTORY / f"paper_{problem}.png", dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", nargs="+", choices=BUDGETS, default=BUDGETS, help="default: all")
    parser.add_argument("--curves", nargs="+", choices=LABELS, default=LABELS, help="default: all")
    parser.add_argument("--refresh", nargs="+", choices=LABELS, default=[], help="curves to measure again")
    parser.add_argument(
        "--cache", type=Path, default=CACHE_DIRECTORY, metavar="DIR", help=f"default: {CACHE_DIRECTORY}"
    )
    arguments = parser.parse_args()
    for problem in arguments.problems:
        test_set = TestSet(PROBLEMS[problem], arguments.cache)
        names = [name for name in arguments.curves if name in BUDGETS[problem]]
        curves = {name: measure_curve(test_set, name, name in arguments.refresh) for name in names}
        print_table(problem, curves)
        plot_curves(problem, curves)


if __name__ == "__main__":
    main()
