"""Kills `uqrun fit` with SIGKILL at random moments, and checks that no finished run is lost or repeated.

The solver keeps a ledger of the inputs that it has finished. A study is fitted, killed and started again
until it is complete; it must then hold exactly the ledger's runs. It must also open after every kill.
"""

import argparse
import itertools
import random
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import h5py

from alwpr_cli.study.store import read_study

RUN_COUNT = 40
CONFIG = """\
inputs:
  a: {distribution: uniform, low: 0, high: 1}
  b: {distribution: uniform, low: 0, high: 1}
sampling: {max_runs: %d}
execution: {workers: 2}
"""
SOLVERS = {
    "command": """\
solver:
  command: sleep 0.03; echo {{ a * b }} > y; echo {{ a }} {{ b }} >> {{ config_folder }}/ledger
outputs: {y: {file: y}}
""",
    "python": "solver: {python: 'model.py:f'}\n",
}
MODEL = """\
import time
def f(a, b):
    time.sleep(0.03)
    with open("ledger", "a") as ledger:
        ledger.write(f"{a} {b}\\n")
    return a * b
"""
# The other kills come while runs are in progress, when results can be lost.
STARTUP_KILL_PROBABILITY = 0.25
MAX_KILL_DELAY_SECONDS = 0.15


def fit_and_kill(directory: Path, rng: random.Random | None) -> bool:
    """Return whether `uqrun fit` was killed before it finished. Without `rng` it is not killed."""
    ledger = directory / "ledger"
    size = ledger.stat().st_size
    with subprocess.Popen(
        ["uqrun", "fit", "study.yaml"], cwd=directory, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL
    ) as process:
        if rng:
            if rng.random() < STARTUP_KILL_PROBABILITY:
                time.sleep(rng.uniform(0, 1.5))
            else:
                while ledger.stat().st_size == size and process.poll() is None:
                    time.sleep(0.005)
                time.sleep(rng.uniform(0, MAX_KILL_DELAY_SECONDS))
            process.kill()
        stderr_text = process.communicate()[1].decode()
    if process.returncode > 0:
        raise SystemExit(f"uqrun fit exited with status {process.returncode}:\n{stderr_text}")
    return process.returncode < 0


def run_study(directory: Path, solver: str, kill_count: int, rng: random.Random) -> Counter[str]:
    (directory / "study.yaml").write_text(
        CONFIG % RUN_COUNT + SOLVERS[solver] + f"seed: {rng.randrange(10**6)}\n"
    )
    (directory / "model.py").write_text(MODEL)
    (directory / "ledger").touch()
    path, counts = directory / "study.h5", Counter(studies=1)
    while fit_and_kill(directory, rng if counts["kills"] < kill_count else None):
        counts["kills"] += 1
        if path.exists():
            h5py.File(path).close()
            read_study(path)

    ledger = Counter(
        tuple(map(float, line.split())) for line in (directory / "ledger").read_text().splitlines()
    )
    study = read_study(path)
    stored = {tuple(run.row): run.result.values["y"] for run in study.select_runs("done") if run.result}
    counts["runs"] = len(stored)
    counts["lost"] = len(ledger.keys() - stored.keys())
    counts["repeated"] = ledger.total() - len(ledger)
    counts["wrong"] = RUN_COUNT - sum(
        abs(y - a * b) < 1e-12 and (a, b) in ledger for (a, b), y in stored.items()
    )
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--solvers", nargs="+", choices=SOLVERS, default=list(SOLVERS))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, totals = random.Random(options.seed), Counter[str]()
    for solver in itertools.cycle(options.solvers):
        if totals["kills"] >= options.kills:
            break
        with tempfile.TemporaryDirectory() as directory:
            totals.update(run_study(Path(directory), solver, options.kills - totals["kills"], rng))
    print(
        ", ".join(
            f"{name}: {totals[name]}" for name in ("kills", "studies", "runs", "lost", "repeated", "wrong")
        )
    )
    raise SystemExit(bool(totals["lost"] or totals["repeated"] or totals["wrong"]))


if __name__ == "__main__":
    main()
