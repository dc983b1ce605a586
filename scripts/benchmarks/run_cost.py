"""The cost per run of a trivial script through `uqrun solve`, beside a bare subprocess.run loop."""

import argparse
import csv
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from harness.command_line import print_header, print_row

SCRIPT = '#!/bin/sh\nread x < input.txt\necho "$x" > output.txt\n'
CONFIG = """\
inputs: {x: {distribution: uniform, low: 0, high: 1}}
solver: {command: %s, templates: [input.txt]}
outputs: {y: {file: output.txt}}
"""


def run_subprocess_loop(directory: Path, points: list[float]) -> list[float]:
    """Run the script with the files that uqrun creates for each run: input, output, stdout and stderr."""
    values = []
    for number, x in enumerate(points):
        run_directory = directory / f"{number:06d}"
        run_directory.mkdir()
        (run_directory / "input.txt").write_text(f"{x}\n")
        with (run_directory / "stdout").open("wb") as stdout, (run_directory / "stderr").open("wb") as stderr:
            subprocess.run(
                [directory / "solver.sh"], cwd=run_directory, stdout=stdout, stderr=stderr, check=True
            )
        values.append(float((run_directory / "output.txt").read_text()))
    return values


def run_uqrun_solve(directory: Path, points: list[float]) -> list[float]:
    (directory / "input.txt").write_text("{{ x }}\n")
    (directory / "config.yaml").write_text(CONFIG % (directory / "solver.sh"))
    (directory / "points.csv").write_text("x\n" + "\n".join(map(str, points)))
    command = ["uqrun", "solve", "config.yaml", "points.csv", "-o", "values.csv"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    with (directory / "values.csv").open() as stream:
        return [float(row["y"]) for row in csv.DictReader(stream)]


def get_cpu_seconds() -> float:
    return sum(
        sum(resource.getrusage(target)[:2]) for target in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )


def time_loop(
    loop: Callable[[Path, list[float]], list[float]], run_count: int, clock: Callable[[], float], root: str
) -> float:
    points = [round((number + 0.5) / run_count, 9) for number in range(run_count)]
    directory = Path(tempfile.mkdtemp(dir=root))
    (directory / "solver.sh").write_text(SCRIPT)
    (directory / "solver.sh").chmod(0o755)
    start_time = clock()
    values = loop(directory, points)
    seconds = clock() - start_time
    if values != points:
        raise SystemExit(f"{loop.__name__} returned wrong values")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[1000, 20000])
    parser.add_argument("--repeats", type=int, default=3, help="the median of this many is shown")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, for a loaded machine")
    options = parser.parse_args()
    clock = get_cpu_seconds if options.cpu else time.perf_counter

    print_header(
        "Runs",
        "Bare loop, ms a run",
        "uqrun, ms a run",
        "Ratio",
        "uqrun's start-up, s",
        "Ratio with start-up",
    )
    with tempfile.TemporaryDirectory() as root:
        for run_count in options.runs:
            cases = [(run_uqrun_solve, 1), (run_subprocess_loop, run_count), (run_uqrun_solve, run_count)]
            timings = [[time_loop(*case, clock, root) for case in cases] for _ in range(options.repeats)]
            startup_seconds, bare_seconds, uqrun_seconds = map(statistics.median, zip(*timings, strict=True))
            figures = (
                1e3 * bare_seconds / run_count,
                1e3 * (uqrun_seconds - startup_seconds) / run_count,
                (uqrun_seconds - startup_seconds) / bare_seconds,
                startup_seconds,
                uqrun_seconds / bare_seconds,
            )
            print_row([f"{run_count:,}", *(f"{figure:.2f}" for figure in figures)])


if __name__ == "__main__":
    main()
