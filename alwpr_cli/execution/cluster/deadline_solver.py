"""Prevents the end of a job from wasting runs, or from being recorded as their failure."""

import statistics
import time
from collections import deque

from alwpr_cli.core.runs import Result, Task
from alwpr_cli.errors import Interrupted
from alwpr_cli.execution.cluster.deadline import TIME_LIMIT_MESSAGE, Deadline
from alwpr_cli.execution.cluster.launcher import is_in_scheduler_job
from alwpr_cli.execution.cluster.remote import SolverProxy
from alwpr_cli.execution.protocol import Solver

# A scheduler signals all processes of a job at once, so a solver's failure can precede the signal by this.
SIGNAL_GRACE_SECONDS = 0.5
# Enough successful runs for a stable median, and few enough to follow a drift in their duration.
DURATION_WINDOW_SIZE = 32


class DeadlineAwareSolver(SolverProxy):
    """Rejects a run that would probably miss the deadline, and discards a failure caused by a stop signal."""

    def __init__(self, solver: Solver, deadline: Deadline) -> None:
        super().__init__(solver)
        self._deadline = deadline
        self._durations: deque[float] = deque(maxlen=DURATION_WINDOW_SIZE)

    def run(self, task: Task) -> Result:
        # With no duration measured yet, the estimate is 0, so that every job attempts a run.
        if not self._deadline.has_time_for(statistics.median(self._durations.copy() or [0.0])):
            raise Interrupted(TIME_LIMIT_MESSAGE)
        result = self.solver.run(task)
        if not result.failure:
            self._durations.append(result.seconds)
        elif is_in_scheduler_job():
            time.sleep(SIGNAL_GRACE_SECONDS)
            if self._deadline.received_signal:
                self.release(task, result)
                raise Interrupted(TIME_LIMIT_MESSAGE)
        return result
