"""The parts that MPI ranks and array jobs share to run the driver's solver in another process."""

import json
from pathlib import Path

from alwpr_cli.config import Config
from alwpr_cli.core.runs import Result, Task
from alwpr_cli.errors import UqrunError
from alwpr_cli.execution.digests import compute_digest
from alwpr_cli.execution.protocol import Solver
from alwpr_cli.execution.solvers import make_solver


class SolverProxy(Solver):
    """Delegates to another solver. A subclass implements `run`."""

    def __init__(self, solver: Solver) -> None:
        self.solver = solver

    def release(self, task: Task, result: Result) -> None:
        self.solver.release(task, result)

    def close(self) -> None:
        self.solver.close()

    def get_fingerprint(self) -> dict[str, str]:
        return self.solver.get_fingerprint()


def compute_solver_digest(solver: Solver) -> str:
    """Return a digest of the solver's fingerprint and of its output readers' fingerprint."""
    fingerprints = [solver.get_fingerprint(), solver.get_reader_fingerprint()]
    return compute_digest(json.dumps(fingerprints, sort_keys=True).encode())


def make_verified_solver(config: Config, runs_directory: Path, expected_digest: str) -> Solver:
    """Return the config's solver. Raise UqrunError unless its digest is the driver's, `expected_digest`."""
    solver = make_solver(config, runs_directory)
    if compute_solver_digest(solver) != expected_digest:
        solver.close()
        raise UqrunError(
            "a worker's copy of the solver's files differs from the driver's. "
            "Keep them on a shared file system, and unchanged while uqrun runs."
        )
    return solver
