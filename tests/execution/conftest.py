import textwrap

import psutil
import pytest

from alwpr_cli.config import load_config
from alwpr_cli.core.runs import Task
from alwpr_cli.errors import UsageError
from alwpr_cli.execution.solvers import make_solver

DEFAULT_INPUTS = "inputs: {x: {distribution: uniform, low: 0, high: 9}}\n"


class SolverFactory:
    """Creates solvers from config texts in a temporary directory. The default input is x."""

    def __init__(self, cli):
        self.wait_until = cli.wait_until
        self.write_file, self.directory, self.runs_directory = (
            cli.write_file,
            cli.directory,
            cli.directory / "c.work" / "runs",
        )
        self.solvers = []

    def write_config(self, text):
        text = textwrap.dedent(text).strip()
        return self.write_file(
            "c.yaml", f"{text}\n{'' if 'inputs:' in text else DEFAULT_INPUTS}sampling: {{max_runs: 8}}\n"
        )

    def make_solver(self, text):
        self.solvers.append(make_solver(load_config(self.write_config(text)), self.runs_directory))
        return self.solvers[-1]

    def run_task(self, text, **arguments):
        return self.make_solver(text).run(Task(1, arguments or {"x": 2.0}))

    def get_config_error(self, text):
        with pytest.raises(UsageError) as caught:
            self.make_solver(text)
        return str(caught.value)

    def read_lines(self, name):
        path = self.directory / name
        return path.read_text().splitlines() if path.exists() else []

    def get_running_pids(self, name="pids"):
        """Return those of the pids in the file `name` that are still running."""
        pids = set(map(int, self.read_lines(name)))
        processes = psutil.process_iter(["status"])
        return [p.pid for p in processes if p.pid in pids and p.info["status"] != psutil.STATUS_ZOMBIE]


@pytest.fixture
def factory(cli):
    factory = SolverFactory(cli)
    yield factory
    for solver in factory.solvers:
        solver.close()
