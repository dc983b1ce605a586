"""Runs a command under the time limit and the MPI launcher of a cluster job."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

from alwpr_cli.errors import UsageError
from alwpr_cli.execution.cluster.deadline import monitor_deadline
from alwpr_cli.execution.cluster.job import JobContext
from alwpr_cli.execution.cluster.launcher import detect_launch


@contextmanager
def enter_job() -> Iterator[JobContext]:
    """Yield the job's context on rank 0, or without a launcher. Other ranks serve rank 0 and then exit."""
    launch = detect_launch()
    with monitor_deadline(enforce_time_limit=launch is None or launch.rank == 0) as deadline:
        if launch is None:
            yield JobContext(deadline)
            return
        from alwpr_cli.execution.cluster.mpi import Follower, Leader

        try:
            rank = Follower(launch) if launch.rank else Leader(launch)
        except UsageError:
            # Hosts may differ, so each reports once. Without a size, rank 0 cannot detect a mismatch.
            if launch.is_first_on_host or (launch.size is None and launch.rank == 1):
                raise
            raise typer.Exit from None
        if isinstance(rank, Follower):
            rank.serve_calls()
            raise typer.Exit
        yield JobContext(deadline, rank if rank.rank_count > 1 else None)
