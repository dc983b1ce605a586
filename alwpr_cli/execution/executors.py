"""Selects the executor for a config."""

from pathlib import Path

from alwpr_cli.config import Config
from alwpr_cli.config.execution import Slurm
from alwpr_cli.execution.cluster.deadline_solver import DeadlineAwareSolver
from alwpr_cli.execution.cluster.job import JobContext
from alwpr_cli.execution.cluster.job_array import JobArrayExecutor
from alwpr_cli.execution.cluster.mpi_solver import MpiSolver
from alwpr_cli.execution.cluster.slurm import SlurmScheduler
from alwpr_cli.execution.local import LocalExecutor
from alwpr_cli.execution.protocol import Executor, Solver


def make_executor(config: Config, solver: Solver, runs_directory: Path, job: JobContext) -> Executor:
    """Return an executor that runs `solver` in array jobs, on the MPI ranks of `job`, or in local workers."""
    cores = config.solver.cores if config.solver else 1
    if config.solver and config.execution.job_arrays:
        if not isinstance(getattr(config.solver, "python", ""), str):
            message = "a job cannot be sent a function object. Name it as 'file.py:function'."
            raise config.make_error(message, "solver", "python")
        directory = runs_directory / ".jobs"
        scheduler = SlurmScheduler(config.slurm or Slurm(), cores, directory)
        return JobArrayExecutor(config, solver, scheduler, directory, job.deadline)
    worker_count = config.execution.get_worker_count(cores)
    if config.solver and job.leader:
        solver, worker_count = (
            MpiSolver(solver, job.leader, config, runs_directory),
            len(job.leader.unassigned_ranks),
        )
    return LocalExecutor(DeadlineAwareSolver(solver, job.deadline), worker_count)
