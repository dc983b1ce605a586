import logging
import os
import shutil
import subprocess
import tempfile
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from alwpr_cli.config import load_config
from alwpr_cli.execution.cluster import job_array
from alwpr_cli.execution.cluster.job import JobContext
from alwpr_cli.execution.executors import make_executor
from alwpr_cli.execution.solvers import make_solver
from alwpr_cli.study.store import read_study

SANDBOX_SCRIPT = Path(__file__).parents[2] / "scripts" / "slurm_sandbox"
# Only reached when a test fails, so it is long enough for a loaded machine.
WAIT_TIMEOUT_SECONDS = 120

CONFIG = """
inputs:
  a: {distribution: uniform, low: 0, high: 1}
  w: {distribution: normal, mean: 0, std: 1, count: 2}
solver: {python: "model.py:model"}
surrogate: {method: alwpr}
sampling: {max_runs: 10, initial: 6, batch: 4}
"""
# A supervisor process lies between the solver and its rank.
# The seed enters an output, so a comparison with the serial study covers it.
# From its third call on, the solver blocks while the file `block` exists.
MODEL = r"""
import math, os, psutil, time
from pathlib import Path

def model(a, w, seed):
    with open("calls", "a") as calls:
        print(a, os.getpid(), psutil.Process().parent().ppid(), file=calls)
        calls.flush()
        is_blocked = Path("calls").read_text()[: calls.tell()].count("\n") > 2
    while is_blocked and Path("block").exists():
        time.sleep(0.05)
    time.sleep(float(os.environ.get("MODEL_SECONDS", 0)))
    return {"y": math.sin(3 * a) + a * w[0], "v": [a, w[1] ** 2, a * w[1] + 1e-15 * seed]}
"""


class ClusterProject:
    """A directory with a small config, c.yaml, whose solver logs its calls."""

    def __init__(self, cli, directory):
        self.cli, self.directory, self._processes = cli, directory, []
        cli.write_file("model.py", MODEL)
        self.write_config("")

    def write_config(self, extra_sections):
        self.cli.write_file("c.yaml", CONFIG + extra_sections)

    def start_process(self, *command, **environment):
        process = subprocess.Popen(
            [str(argument) for argument in command],
            cwd=self.directory,
            env={**os.environ, **environment},
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self._processes.append(process)
        return process

    def wait_for_exit(self, process, status=0):
        """Return stdout and stderr, merged. A `status` of None accepts any nonzero exit status."""
        output = process.communicate(timeout=WAIT_TIMEOUT_SECONDS)[0]
        assert process.returncode != 0 if status is None else process.returncode == status, output
        return output

    def run(self, *command, status=0, **environment):
        return self.wait_for_exit(self.start_process(*command, **environment), status)

    def wait_until(self, condition):
        self.cli.wait_until(condition, self.read_logs)

    def read_logs(self):
        return "".join(log.read_text() for log in self.directory.glob("*.out"))

    def block_solver(self):
        self.cli.write_file("block", "")

    def unblock_solver(self):
        (self.directory / "block").unlink(missing_ok=True)

    def read_calls(self):
        """Return (input a, solver pid, pid of its rank or driver) of each call so far."""
        log = self.directory / "calls"
        lines = log.read_text().splitlines() if log.exists() else []
        return [(float(a), int(pid), int(parent)) for a, pid, parent in map(str.split, lines)]

    def get_repeated_inputs(self):
        return {a for a, count in Counter(call[0] for call in self.read_calls()).items() if count > 1}

    def has_live_solvers(self):
        for _, pid, _ in self.read_calls():
            with suppress(psutil.NoSuchProcess):
                if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    return True
        return False

    def load_study(self, name="c.h5"):
        return read_study(self.directory / name)

    def get_finished_inputs(self):
        return {run.row[0] for run in self.load_study().select_runs("done")}

    def wait_until_blocked(self, worker_count):
        """Wait until two runs are recorded and every worker is blocked in a further call."""
        self.wait_until(
            lambda: len(self.read_calls()) == 2 + worker_count and len(self.get_finished_inputs()) == 2
        )

    def assert_same_runs(self, serial_project):
        study, expected = self.load_study(), serial_project.load_study()
        assert study.count_by_status() == {"done": 10, "failed": 0, "pending": 0}
        np.testing.assert_array_equal(
            study.get_input_rows(study.runs), expected.get_input_rows(expected.runs)
        )
        np.testing.assert_array_equal(
            study.get_output_rows(study.runs), expected.get_output_rows(expected.runs)
        )

    def assert_same_statistics(self, serial_project):
        actual = self.cli.run_json_command("stats", "c.h5", "--moments")["outputs"]
        for name, expected in serial_project.statistics.items():
            for moment in ("mean", "variance"):
                np.testing.assert_allclose(actual[name][moment], expected[moment], rtol=1e-12)

    def close(self):
        self.unblock_solver()
        for process in self._processes:
            process.terminate()
            process.communicate(timeout=WAIT_TIMEOUT_SECONDS)


@pytest.fixture
def project(cli, tmp_path):
    project = ClusterProject(cli, tmp_path)
    yield project
    project.close()


@pytest.fixture
def start_executor(project, monkeypatch, caplog):
    """Return a function that starts a job array executor for c.yaml in this process, with short intervals."""
    caplog.set_level(logging.INFO, "alwpr_cli")
    monkeypatch.setattr(job_array, "POLL_INTERVAL_SECONDS", 0.01)
    for name in ("MIN_QUERY_INTERVAL_SECONDS", "MAX_QUERY_INTERVAL_SECONDS", "RESULT_GRACE_SECONDS"):
        monkeypatch.setattr(job_array, name, 0.1)

    def start_executor(*overrides, solver=None):
        config = load_config(project.directory / "c.yaml", ["execution.job_arrays=true", *overrides])
        directory = project.directory / "runs"
        solver = solver or stack.enter_context(closing(make_solver(config, directory)))
        return stack.enter_context(closing(make_executor(config, solver, directory, JobContext())))

    with ExitStack() as stack:
        yield start_executor


_serial_project_cache = []


@pytest.fixture
def serial_project(cli, tmp_path_factory):
    """Return the reference project, fitted once with one worker."""
    if not _serial_project_cache:
        directory = tmp_path_factory.mktemp("serial")
        reference = ClusterProject(type(cli)(directory), directory)
        reference.cli.run_command("fit", "c.yaml")
        reference.statistics = reference.cli.run_json_command("stats", "--moments")["outputs"]
        _serial_project_cache.append(reference)
    return _serial_project_cache[0]


@pytest.fixture(scope="session")
def sandbox():
    search_path = f"{os.environ['PATH']}:/usr/sbin"
    if not all(
        shutil.which(program, path=search_path) for program in ("munged", "slurmctld", "slurmd", "sbatch")
    ):
        pytest.skip("needs the Debian packages slurm-wlm and munge")
    if os.geteuid():
        pytest.skip("a private Slurm needs root")
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as directory:
        subprocess.run(
            [SANDBOX_SCRIPT, "start", directory, "MaxArraySize=8"], check=True, stdout=subprocess.DEVNULL
        )
        yield Path(directory) / "slurm.conf"
        subprocess.run([SANDBOX_SCRIPT, "stop", directory], check=True)


class SlurmClient:
    def __call__(self, *command):
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def list_job_ids(self):
        return self("squeue", "--noheader", "--array", "--format=%i").split()


@pytest.fixture
def slurm(sandbox, monkeypatch):
    """Return a client that runs Slurm's commands against the sandbox."""
    monkeypatch.setenv("SLURM_CONF", str(sandbox))
    slurm = SlurmClient()
    yield slurm
    slurm("scancel", "--partition=main")
