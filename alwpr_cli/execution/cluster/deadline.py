"""The time limit of a job, and the signals that announce its end. Imports no numerical library."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from alwpr_cli.errors import Interrupted
from alwpr_cli.execution.cluster.launcher import is_in_scheduler_job
from alwpr_cli.execution.signals import STOP_SIGNALS

# Names a file whose existence has the effect of SIGUSR1. srun would forward the signal itself to the
# solvers, and its default action terminates them.
STOP_FILE_VARIABLE = "UQRUN_STOP_FILE"
# Enough to terminate the solvers, write the checkpoint and requeue the job.
MAX_SHUTDOWN_MARGIN_SECONDS = 120
TIME_LIMIT_MESSAGE = "stopped ahead of the time limit. Run the same command again to resume."


def compute_shutdown_margin(time_limit: float) -> float:
    """Return the seconds to reserve for shutdown: at most a tenth of `time_limit`, in seconds."""
    return min(MAX_SHUTDOWN_MARGIN_SECONDS, time_limit / 10)


@dataclass
class Deadline:
    """The time at which this process must stop. The default never expires."""

    end_time: float = float("inf")  # on the monotonic clock
    received_signal: int = 0  # the latest signal that requested a stop, or 0
    stop_file: Path | None = None

    def has_time_for(self, seconds: float) -> bool:
        """Return whether no stop was requested, and work of duration `seconds` ends before `end_time`."""
        is_stop_requested = self.received_signal or (self.stop_file and self.stop_file.exists())
        return not is_stop_requested and time.monotonic() + seconds < self.end_time


@contextmanager
def monitor_deadline(enforce_time_limit: bool = True) -> Iterator[Deadline]:
    """Yield a deadline that records the stop signals and SIGUSR1.

    Args:
        enforce_time_limit: Send SIGTERM to the calling thread one shutdown margin before the job's limit.
    """
    deadline = Deadline()
    deadline.stop_file = Path(os.environ[STOP_FILE_VARIABLE]) if STOP_FILE_VARIABLE in os.environ else None
    handlers = {int(stop): handler for stop in STOP_SIGNALS if callable(handler := signal.getsignal(stop))}

    def record_signal(signal_number: int, frame: FrameType | None) -> None:
        deadline.received_signal = signal_number
        if signal_number in handlers:
            handlers[signal_number](signal_number, frame)

    for signal_number in (*handlers, signal.SIGUSR1):
        signal.signal(signal_number, record_signal)
    timer = None
    if enforce_time_limit and is_in_scheduler_job():
        from alwpr_cli.execution.cluster.slurm import query_remaining_seconds

        if (seconds := query_remaining_seconds()) is not None:
            seconds -= compute_shutdown_margin(seconds)
            deadline.end_time = time.monotonic() + seconds
            timer = threading.Timer(seconds, signal.pthread_kill, (threading.get_ident(), signal.SIGTERM))
            timer.start()
    try:
        yield deadline
    except Interrupted:
        if time.monotonic() >= deadline.end_time:
            raise Interrupted(TIME_LIMIT_MESSAGE) from None
        raise
    finally:
        if timer:
            timer.cancel()
