"""The time of `method: alwpr`: predictions on one core, and whole studies through `uqrun fit`."""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
from harness import methods
from harness.command_line import print_header, print_row
from harness.problems import CONFIG_DIRECTORY, PROBLEMS

ALWPR_OVERRIDE = "surrogate.method=alwpr"
STUDIES = {
    "example": ("kraichnan_orszag.yaml", ALWPR_OVERRIDE),
    "long": ("kraichnan_orszag.yaml", ALWPR_OVERRIDE, "sampling.max_runs=2000"),
    "elliptic": ("paper_elliptic.yaml", "sampling.max_runs=1200"),
    "paper": ("paper_kraichnan_orszag.yaml",),
}
PREDICTION_CASES = (("kraichnan_orszag", 20), ("kraichnan_orszag", 400), ("shielding", 224), ("elliptic", 60))
PREDICTION_POINT_COUNT = 8192


def time_predictions() -> None:
    print_header("Problem", "Inputs", "Runs", "Fields per output", "CPU ns per (point, output, field)")
    for name, run_count in PREDICTION_CASES:
        fitted = methods.fit_problem(PROBLEMS[name], "alwpr", 0, [], max_runs=run_count)
        posterior, points = (
            fitted.model.list_posteriors()[0],
            fitted.model.inputs.sample(PREDICTION_POINT_COUNT, np.random.default_rng(0)),
        )
        field_count, seconds = posterior.get_diagnostics()["fields"], []
        for _ in range(3):
            start_time = time.process_time()
            posterior.predict(points)
            seconds.append(time.process_time() - start_time)
        nanoseconds = 1e9 * min(seconds) / (PREDICTION_POINT_COUNT * field_count)
        print_row(
            [
                name,
                points.shape[1],
                run_count,
                round(field_count / posterior.basis.rank),
                f"{nanoseconds:.2g}",
            ]
        )


def time_study(name: str) -> None:
    config, *overrides = STUDIES[name]
    command = [
        "uqrun",
        "fit",
        str(CONFIG_DIRECTORY / config),
        *(f"--set={override}" for override in overrides),
    ]
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+") as log:
        start_time = time.perf_counter()
        process = subprocess.Popen(command, cwd=directory, stderr=log, stdout=log)
        _, status, usage = os.wait4(process.pid, 0)
        wall_seconds = time.perf_counter() - start_time
        if status:
            log.seek(0)
            sys.exit(log.read())
    cpu_seconds = usage.ru_utime + usage.ru_stime
    print_row(
        [
            name,
            " ".join(STUDIES[name]),
            f"{wall_seconds:.0f}",
            f"{cpu_seconds:.0f}",
            f"{usage.ru_maxrss / 1024:.0f}",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    case_names = ["prediction", *STUDIES]
    parser.add_argument("--only", nargs="+", choices=case_names, default=case_names, help="default: all")
    selected = parser.parse_args().only
    print_header("Study", "Config", "Wall s", "CPU s", "Peak MB")
    for name in STUDIES:
        if name in selected:
            time_study(name)
    # This runs last, because a child process inherits its parent's peak RSS.
    if "prediction" in selected:
        time_predictions()


if __name__ == "__main__":
    main()
