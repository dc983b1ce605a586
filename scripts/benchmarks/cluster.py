"""Asynchronous against batch mode, the CPU use of idle ranks, and the leader's cost per run."""

import argparse
import itertools
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from harness.command_line import print_header, print_row
from harness.problems import CONFIG_DIRECTORY, PROBLEMS, define_uniform
from harness.scoring import TestSet

from alwpr_cli.config import load_config
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.study.store import read_study
from alwpr_cli.workflows.training import open_fitted_study

# A shipped solver, slowed down to times that are log-uniform over a factor of 10 around a given mean.
SLEEPING_SOLVER = """
import math, os, random, time
from alwpr_cli.solvers.{name} import plugin

solve = plugin(**{options}).function

def model(**inputs):
    start_time = time.time()
    outputs = solve(**inputs)
    seconds = {mean} * math.log(10) / 9 * 10 ** random.Random(repr(inputs)).random()
    time.sleep(max(0, start_time + seconds - time.time()))
    with open("times", "a") as log:
        print(start_time, time.time(), file=log)
    return outputs
"""
MEAN_RUN_SECONDS = 2.0
TRIVIAL_SOLVER = "def model(x):\n    return abs(x[0] - 0.3) + x[0] * x[1] ** 2\n"
BLOCKING_SOLVER = "import time\ndef model(x):\n    open('started', 'w').close()\n    time.sleep(1000)\n"


@contextmanager
def create_project(solver_source: str, **config: Any) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "model.py").write_text(solver_source)
        full_config = {
            "inputs": {"x": define_uniform(0, 1, count=2)},
            "solver": {"python": "model.py:model"},
            **config,
        }
        (directory / "c.yaml").write_text(json.dumps(full_config))
        yield directory


def start_command(directory: Path, rank_count: int, *command: str) -> psutil.Popen:
    launcher = ["mpiexec", "-n", str(rank_count)] if rank_count else []
    with (directory / "log").open("w") as log:
        return psutil.Popen([*launcher, *command], cwd=directory, stdout=log, stderr=subprocess.STDOUT)


def wait_for_success(directory: Path, process: psutil.Popen) -> None:
    if process.wait():
        raise SystemExit((directory / "log").read_text())


def fit_sleeping_solver(
    name: str, seed: int, is_asynchronous: bool, arguments: argparse.Namespace
) -> tuple[float, FloatArray]:
    """Return the FVU, and the (runs, 2) start and end times of the runs."""
    shipped_config = load_config(CONFIG_DIRECTORY / f"{name}.yaml").to_json_data()
    # Batch mode is independent of timing, so its FVU can be measured without sleeping.
    mean = MEAN_RUN_SECONDS if is_asynchronous or arguments.time_batches else 0
    solver_source = SLEEPING_SOLVER.format(name=name, options=shipped_config["solver"]["options"], mean=mean)
    config = {
        "inputs": shipped_config["inputs"],
        "surrogate": {"method": arguments.method},
        "sampling": {"max_runs": arguments.runs},
        "execution": {"workers": arguments.workers, "asynchronous": is_asynchronous},
    }
    with create_project(solver_source, seed=seed, **config) as directory:
        wait_for_success(
            directory,
            start_command(directory, arguments.mpi * (arguments.workers + 1), "uqrun", "fit", "c.yaml"),
        )
        test_set = TestSet(PROBLEMS[name])
        fvu = test_set.compute_fvu(open_fitted_study(directory / "c.h5").model.predict(test_set.points).mean)
        return fvu, np.loadtxt(directory / "times")


def format_utilization(times: FloatArray, worker_count: int) -> str:
    """Format the worker utilization over the whole study, and without its ramp-up and ramp-down."""
    starts = np.sort(times[:, 0])
    windows = (starts[0], times.max()), (starts[worker_count - 1], starts[-1])
    utilizations = [
        np.diff(times.clip(first, last)).sum() / (worker_count * (last - first)) for first, last in windows
    ]
    return "{:.1%} ({:.1%})".format(*utilizations)


def benchmark_asynchronous(arguments: argparse.Namespace) -> None:
    print_header("Problem", "Seed", "Busy: batch", "asynchronous", "FVU: batch", "asynchronous", "Ratio")
    for name, seed in itertools.product(arguments.problems, range(arguments.seeds)):
        batch_fvu, batch_times = fit_sleeping_solver(name, seed, False, arguments)
        asynchronous_fvu, asynchronous_times = fit_sleeping_solver(name, seed, True, arguments)
        utilizations = (
            format_utilization(batch_times, arguments.workers) * arguments.time_batches,
            format_utilization(asynchronous_times, arguments.workers),
        )
        print_row(
            [
                name,
                seed,
                *utilizations,
                f"{batch_fvu:.2e}",
                f"{asynchronous_fvu:.2e}",
                f"{asynchronous_fvu / batch_fvu:.2f}",
            ]
        )


def benchmark_idle(arguments: argparse.Namespace) -> None:
    """Measure the CPU use while one rank waits for its solver, and all others for a message."""
    with create_project(BLOCKING_SOLVER, sampling={"max_runs": 1}) as directory:
        job = start_command(directory, arguments.ranks, "uqrun", "fit", "c.yaml")
        while job.poll() is None and not (directory / "started").exists():
            time.sleep(0.1)
        time.sleep(5)
        rank_processes = [
            process for process in job.children(recursive=True) if "c.yaml" in process.cmdline()
        ]
        ranks = sorted(rank_processes, key=lambda process: int(process.environ()["PMI_RANK"]))
        for rank in ranks:
            rank.cpu_percent()
        time.sleep(arguments.seconds)
        utilizations = [rank.cpu_percent() for rank in ranks]
        ranks[0].terminate()
        job.wait()
    print_header("Leader", "Other ranks, mean", "Other ranks, maximum")
    print_row(
        f"{utilization:.1f}%"
        for utilization in (utilizations[0], np.mean(utilizations[1:]), max(utilizations[1:]))
    )


def measure_leader_cpu_time(directory: Path, *command: str) -> float:
    """Return the CPU time of all threads of rank 0, from the end of its imports to its exit."""
    program = (
        "import atexit, os, time\n"
        "from alwpr_cli.cli import main\n"
        "if os.environ['PMI_RANK'] == '0':\n"
        "    import alwpr_cli.workflows.fit\n"
        "    start_time = time.process_time()\n"
        "    atexit.register(lambda: open('seconds', 'w').write(str(time.process_time() - start_time)))\n"
        "main()"
    )
    wait_for_success(directory, start_command(directory, 3, "python", "-c", program, *command))
    return float((directory / "seconds").read_text())


def benchmark_leader(arguments: argparse.Namespace) -> None:
    """Measure the leader's marginal cost per run, from the difference between a long and a short study."""
    print_header("Command", "CPU ms per run", "Workers fed, per second that a run takes")
    for method in ("", "alwpr", "alwpr-gp"):
        seconds, run_counts = [], (arguments.runs // 10, arguments.runs)
        for run_count in run_counts:
            config = {"sampling": {"max_runs": run_count}, "surrogate": {"method": method or "alwpr"}}
            with create_project(TRIVIAL_SOLVER, **config) as directory:
                points = np.random.default_rng(0).random((run_count, 2))
                np.savetxt(directory / "points.csv", points, delimiter=",", header="x1,x2", comments="")
                command = ["fit", "c.yaml"] if method else ["solve", "c.yaml", "points.csv", "-o", "out.csv"]
                seconds.append(measure_leader_cpu_time(directory, *command))
                assert not method or len(read_study(directory / "c.h5").runs) == run_count
        seconds_per_run = (seconds[1] - seconds[0]) / (run_counts[1] - run_counts[0])
        print_row(
            [
                f"fit, {method}" if method else "solve",
                f"{1e3 * seconds_per_run:.2f}",
                round(1 / seconds_per_run),
            ]
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    subparser = commands.add_parser("asynchronous", help="worker use and FVU with a sleeping solver")
    subparser.add_argument("problems", nargs="*", default=["kraichnan_orszag", "shielding", "bivariate"])
    subparser.add_argument("--runs", type=int, default=960)
    subparser.add_argument("--workers", type=int, default=32)
    subparser.add_argument("--seeds", type=int, default=1)
    subparser.add_argument("--method", default="alwpr-gp")
    subparser.add_argument(
        "--time-batches", action="store_true", help="also measure the utilization in batch mode"
    )
    subparser.add_argument("--mpi", action="store_true", help="ranks instead of local workers")
    subparser.set_defaults(measure=benchmark_asynchronous)
    subparser = commands.add_parser("idle", help="CPU use of waiting ranks")
    subparser.add_argument("--ranks", type=int, default=4)
    subparser.add_argument("--seconds", type=float, default=20)
    subparser.set_defaults(measure=benchmark_idle)
    subparser = commands.add_parser("leader", help="CPU time of rank 0 per run")
    subparser.add_argument("--runs", type=int, default=2000)
    subparser.set_defaults(measure=benchmark_leader)
    arguments = parser.parse_args()
    arguments.measure(arguments)


if __name__ == "__main__":
    main()
