"""The time and memory of every command with every method, by problem size. Run it on an idle machine."""

import argparse
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness.command_line import print_header, print_row
from harness.resource_usage import measure_command

from alwpr_cli.config.methods import METHODS


class ProblemSize(NamedTuple):
    input_count: int
    output_count: int
    run_count: int
    point_count: int  # prediction points


SIZES = {
    "small": ProblemSize(1, 1, 20, 100),
    "usual": ProblemSize(8, 100, 200, 10_000),
    "inputs": ProblemSize(100, 1, 400, 10_000),
    "outputs": ProblemSize(4, 100_000, 100, 100),
    "runs": ProblemSize(5, 1, 10_000, 10_000),
    "points": ProblemSize(5, 1, 200, 1_000_000),
}
# A damped response with a smoothed kink. No default was tuned on it.
SOLVER = """
import numpy as np

def compute_response(x):
    weights = 1 / np.arange(1, len(x) + 1)
    load, t = weights @ x, np.linspace(1, 0, {outputs}, endpoint=False)
    y = np.exp(-(1 + 0.5 * x[-1]) * t) * np.cos((2 + load) * t) + 0.2 * np.hypot(x[0] - 0.3, 0.05) * t
    return y if len(y) > 1 else y[0]
"""
CONFIG = """
inputs: {{x: {{distribution: triangular, low: -1, mode: 0, high: 1, count: {input_count}}}}}
solver: {{python: "model.py:compute_response"}}
surrogate: {{method: {method}}}
sampling: {{max_runs: {run_count}}}
"""
COMMANDS = {
    "fit": "fit c.yaml",
    "status": "status",
    "stats --moments": "stats --moments",
    "stats --sobol": "stats --sobol",
    "predict": "predict c.h5 points.csv -o predicted.h5",
    "export": "export -o runs.h5",
    "report": "report",
}


def write_project(directory: Path, size: ProblemSize, method: str) -> None:
    (directory / "model.py").write_text(SOLVER.format(outputs=size.output_count))
    (directory / "c.yaml").write_text(CONFIG.format(method=method, **size._asdict()))
    points = np.random.default_rng(0).triangular(-1, 0, 1, (size.point_count, size.input_count))
    header = ",".join(f"x{index + 1}" for index in range(size.input_count))
    np.savetxt(directory / "points.csv", points, "%.9g", ",", header=header, comments="")


def time_startup(directory: Path) -> None:
    write_project(directory, SIZES["small"], "alwpr-gp")
    print_header("Command", "Seconds")
    for label, command, expected_status in (
        ("--help", "--help", 0),
        ("a config error", "fit c.yaml --set sampling.max_run=3", 2),
        ("check", "check c.yaml", 0),
        ("solve, 100 points", "solve c.yaml points.csv -o solved.csv", 0),
    ):
        timings = [
            measure_command(directory, *command.split(), expected_status=expected_status)[0] for _ in range(5)
        ]
        print_row([label, f"{min(timings):.2f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="*", choices=SIZES, default=list(SIZES))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this new directory, and keep it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = options.keep or Path(temporary_directory)
        root.mkdir(exist_ok=True)
        time_startup(root)
        print_header("Inputs, outputs, runs, points", "Method", *COMMANDS, "Peak MB")
        for name in options.sizes:
            for method in options.methods:
                (directory := root / f"{name}-{method}").mkdir()
                write_project(directory, SIZES[name], method)
                seconds, peak_megabytes = zip(
                    *(measure_command(directory, *command.split()) for command in COMMANDS.values()),
                    strict=True,
                )
                size = " / ".join(f"{count:,}" for count in SIZES[name])
                print_row(
                    [
                        size,
                        f"`{method}`",
                        *(f"{duration:.2f}" for duration in seconds),
                        f"{max(peak_megabytes):.0f}",
                    ]
                )


if __name__ == "__main__":
    main()
