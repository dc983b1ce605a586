"""The program of an array job. Queued batch scripts contain this module's name, so it must not change."""

import json
import os
import signal
import sys
from contextlib import closing
from pathlib import Path

from alwpr_cli.errors import Interrupted, UqrunError
from alwpr_cli.execution.cluster.deadline import Deadline, monitor_deadline
from alwpr_cli.execution.cluster.deadline_solver import DeadlineAwareSolver
from alwpr_cli.execution.cluster.job_files import RESULT_SUFFIX, SOLVER_ENVIRONMENT_VARIABLE, JobFiles
from alwpr_cli.execution.cluster.remote import make_verified_solver


def execute_request(files: JobFiles, array_name: str, deadline: Deadline) -> None:
    """Run the requested task and write its result, unless it is done or a later array has taken it over."""
    request = files.read_request(json.loads(os.environ.pop(SOLVER_ENVIRONMENT_VARIABLE, "{}")))
    if not request or request.slot.array_name != array_name or files.get_path(RESULT_SUFFIX).exists():
        return
    solver = make_verified_solver(request.config, files.stem.parents[1], request.solver_digest)
    with closing(solver):
        files.write_start_marker()
        files.write_result(DeadlineAwareSolver(solver, deadline).run(request.task))


def _raise_interrupted(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise Interrupted("the job was stopped before its run finished.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, _raise_interrupted)
    try:
        # The job writes no checkpoint, so it needs no shutdown margin.
        with monitor_deadline(enforce_time_limit=False) as deadline:
            directory, array_name, stem = sys.argv[1:]
            execute_request(JobFiles(Path(directory, stem)), array_name, deadline)
    except UqrunError as error:
        sys.exit(f"uqrun: {error}")
