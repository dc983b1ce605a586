"""The default method's time and memory. Run it on an idle machine."""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import methods, peers
from harness.problems import CONFIG_DIRECTORY, PROBLEMS, Problem
from harness.resource_usage import measure_command

from alwpr_cli.config.methods import METHODS
from alwpr_cli.core.arrays import FloatArray

KRAICHNAN_ORSZAG = PROBLEMS["kraichnan_orszag"]
WIDE_SOLVER = """
import numpy as np

def compute_field(x):
    t = np.linspace(0, 1, {outputs})
    return np.exp(-((t - 0.5 - 0.2 * x[0]) / (0.1 + 0.03 * x[1])) ** 2) + x[2] * np.sin((6 + x[3]) * t)
"""
WIDE_CONFIG = """
inputs: {x: {distribution: uniform, low: -1, high: 1, count: 4}}
solver: {python: "wide.py:compute_field"}
"""


def measure_wall_time(function: Callable[[], Any], repeat_count: int = 1) -> float:
    """Return the shortest wall time of `function`."""
    times = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        times.append(time.perf_counter() - start_time)
    return min(times)


def measure_fit_command(config: Path, run_count: int, method: str) -> tuple[float, float]:
    """Return the wall time of `uqrun fit` in seconds, and its largest peak RSS in MB."""
    overrides = ["--set", f"sampling.max_runs={run_count}", "--set", f"surrogate.method={method}"]
    with tempfile.TemporaryDirectory() as directory:
        return measure_command(directory, "fit", config, *overrides)


def benchmark_study(scale: float, method: str) -> None:
    """Time an 800-run Kraichnan-Orszag study, and one scikit-learn Matérn fit to as many runs."""
    run_count = round(800 * scale)
    uqrun_seconds, _ = measure_fit_command(CONFIG_DIRECTORY / "kraichnan_orszag.yaml", run_count, method)
    print(f"uqrun fit, {run_count} runs of kraichnan_orszag: {uqrun_seconds:.2f} s")
    points, values = peers.sample_design(KRAICHNAN_ORSZAG, run_count, seed=0)
    for label, targets in (
        ("its 300 outputs", values),
        ("10 principal components", peers.compute_principal_scores(values)),
    ):
        model = peers.create_sklearn_model(2, smoothness=2.5, length_scale=0.5).set_params(
            normalize_y=targets is values
        )
        peer_seconds = measure_wall_time(partial(model.fit, points, targets))
        ratio = uqrun_seconds / peer_seconds
        print(f"  one scikit-learn fit to {label}: {peer_seconds:.2f} s; uqrun takes {ratio:.2f} of that")


def benchmark_scaling(scale: float, method: str) -> None:
    """Time 1,000 and 10,000 runs, on a discontinuous problem and on a smooth one."""
    run_count = round(1000 * scale)
    for name in "kraichnan_orszag", "shielding":
        small_seconds, large_seconds = (
            measure_wall_time(partial(methods.fit_problem, PROBLEMS[name], method, 0, [], max_runs=size))
            for size in (run_count, 10 * run_count)
        )
        print(
            f"{name}: {run_count} runs {small_seconds:.2f} s, {10 * run_count} runs {large_seconds:.2f} s: "
            f"{large_seconds / small_seconds:.1f}x"
        )


def benchmark_memory(scale: float, method: str) -> None:
    """Measure the peak memory of 200 runs with 100,000 outputs."""
    outputs = round(100_000 * scale)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "wide.py").write_text(WIDE_SOLVER.format(outputs=outputs))
        (config := Path(directory, "wide.yaml")).write_text(WIDE_CONFIG)
        elapsed, peak = measure_fit_command(config, 200, method)
    print(f"uqrun fit, 200 runs with {outputs:,} outputs: {peak:.0f} MB at the peak, {elapsed:.1f} s")


def benchmark_prediction(scale: float, method: str) -> None:
    """Time the mean and variance at 20,000 points, and compare with scikit-learn and SMT."""
    for name, full_run_count in ("kraichnan_orszag", 400), ("shielding", 224):
        problem, run_count = PROBLEMS[name], round(full_run_count * scale)
        test_points = problem.inputs.sample(round(20_000 * scale), np.random.default_rng(1))
        print(f"{name}, {run_count} runs: microseconds a point for mean and variance")
        for tool, predict in _build_predictors(problem, run_count, method).items():
            seconds = measure_wall_time(partial(predict, test_points), repeat_count=3)
            print(f"  {tool}: {1e6 * seconds / len(test_points):.2f}")


def _build_predictors(
    problem: Problem, run_count: int, method: str
) -> dict[str, Callable[[FloatArray], Any]]:
    points, values = peers.sample_design(problem, run_count, seed=0)
    sklearn_model = peers.fit_sklearn_model(points, values)
    basis = peers.build_output_basis(problem, values, peers.MAX_SMT_COMPONENT_COUNT)
    smt_models = peers.fit_smt_models(points, basis.project(values))
    return {
        "uqrun": methods.fit_problem(problem, method, 0, [], max_runs=run_count).model.predict,
        "scikit-learn": partial(sklearn_model.predict, return_std=True),
        "smt": partial(peers.predict_smt, smt_models, basis),
    }


CASES = {
    case.__name__.removeprefix("benchmark_"): case
    for case in (benchmark_study, benchmark_scaling, benchmark_memory, benchmark_prediction)
}


def main() -> None:
    listing = " ".join(f"{name}: {case.__doc__}" for name, case in CASES.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=listing)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on each problem size")
    parser.add_argument("--method", choices=METHODS, default="alwpr-gp")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the peers warn whenever a hyperparameter reaches a bound
    methods.fit_problem(
        KRAICHNAN_ORSZAG, options.method, 0, [], max_runs=150
    )  # compiles the kernels before anything is timed
    for name in options.only:
        CASES[name](options.scale, options.method)


if __name__ == "__main__":
    main()
