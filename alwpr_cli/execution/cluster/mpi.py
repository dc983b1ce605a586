"""Remote procedure calls over MPI: rank 0, the leader, calls functions on the other ranks, the followers.

On each rank, one thread makes all MPI calls. It polls and sleeps, since a blocking receive busy-waits.
"""

import atexit
import os
import queue
import signal
import sys
import threading
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any, NoReturn

from alwpr_cli.errors import UqrunError
from alwpr_cli.execution.cluster.heartbeat import HEARTBEAT_MESSAGE, HeartbeatMonitor
from alwpr_cli.execution.cluster.launcher import LaunchInfo
from alwpr_cli.execution.cluster.mpi_library import initialize_mpi
from alwpr_cli.execution.signals import STOP_SIGNALS

# The poll interval as a fraction of the time since the last message, which bounds the relative latency.
POLL_BACKOFF_FRACTION = 0.125
# About the resolution of a sleep.
MIN_POLL_INTERVAL_SECONDS = 1e-4
# At this interval an idle rank uses about 1% of a core.
MAX_POLL_INTERVAL_SECONDS = 0.01
# For the final barrier. Terminating a solver takes up to 4 s of it.
SHUTDOWN_TIMEOUT_SECONDS = 15.0

_STOP_MESSAGE = "stop"


class Rank:
    """The message loop that the leader and the followers share."""

    def __init__(self, launch: LaunchInfo) -> None:
        self._mpi, self._communicator = initialize_mpi(launch)
        self.rank_count: int = self._communicator.size
        self._send_queue: queue.Queue[tuple[int, Any]] = queue.Queue()
        # mpiexec terminates the job when a rank dies. srun does so only with --kill-on-bad-exit.
        self._heartbeat = HeartbeatMonitor(self._communicator) if launch.is_srun else None
        self._last_message_time = time.monotonic()

    def _poll_messages(self) -> tuple[int, Any] | None:
        """Return (source rank, message) if one has arrived. Otherwise send a queued message, or sleep."""
        status = self._mpi.Status()
        # Some libraries only make progress in the first probe, and report the message in the second.
        if incoming := self._communicator.improbe(status=status) or self._communicator.improbe(status=status):
            message = incoming.recv()
            if self._heartbeat and message == HEARTBEAT_MESSAGE:
                self._heartbeat.record_heartbeat()
                return None
            self._last_message_time = time.monotonic()
            return status.source, message
        if self._heartbeat:
            self._heartbeat.check_predecessor()
        interval = POLL_BACKOFF_FRACTION * (time.monotonic() - self._last_message_time)
        interval = min(max(interval, MIN_POLL_INTERVAL_SECONDS), MAX_POLL_INTERVAL_SECONDS)
        try:
            rank, message = self._send_queue.get(timeout=interval)
        except queue.Empty:
            return None
        self._communicator.send(message, rank)
        self._last_message_time = time.monotonic()
        return None

    def _wait_for_shutdown(self) -> None:
        """Wait at a barrier, and discard incoming messages, since a rank may be blocked in a send."""
        barrier, end_time = self._communicator.Ibarrier(), time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
        while not barrier.Test():
            if incoming := self._communicator.improbe():
                incoming.recv()
            elif time.monotonic() > end_time:
                raise UqrunError(f"a rank did not shut down within {SHUTDOWN_TIMEOUT_SECONDS:g} s.")
            else:
                time.sleep(MAX_POLL_INTERVAL_SECONDS / 2)

    def _abort_job(self, error: BaseException) -> NoReturn:
        cause = error if isinstance(error, UqrunError) else traceback.format_exc()
        print(f"uqrun: error: on rank {self._communicator.rank}: {cause}", file=sys.stderr, flush=True)
        self._communicator.Abort(1)
        os._exit(1)


class Leader(Rank):
    """Rank 0. The followers shut down when its process exits."""

    def __init__(self, launch: LaunchInfo) -> None:
        super().__init__(launch)
        self.unassigned_ranks = list(range(1, self.rank_count))
        self._pending_calls: defaultdict[int, deque[Future[Any]]] = defaultdict(deque)
        self._is_stopping = False
        self._thread = threading.Thread(target=self._run_message_loop, name="uqrun-mpi", daemon=True)
        self._thread.start()
        atexit.register(self._shut_down)

    def submit_call(self, rank: int, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Call `function(follower, *arguments)` on `rank`. Only one thread at a time may use a given rank."""
        future: Future[Any] = Future()
        self._pending_calls[rank].append(future)
        self._send_queue.put((rank, (function, arguments)))
        return future

    def _run_message_loop(self) -> None:
        try:
            while not self._is_stopping:
                if received := self._poll_messages():
                    rank, (value, error) = received
                    future = self._pending_calls[rank].popleft()
                    if error:
                        future.set_exception(error)
                    else:
                        future.set_result(value)
            for rank in range(1, self.rank_count):
                self._communicator.send(_STOP_MESSAGE, rank)
            self._wait_for_shutdown()
        except BaseException as error:
            self._abort_job(error)

    def _shut_down(self) -> None:
        sys.stdout.flush()
        self._is_stopping = True
        self._thread.join(2 * SHUTDOWN_TIMEOUT_SECONDS)
        if self._thread.is_alive():  # It is blocked in a send to a dead rank.
            os._exit(1)
        self._mpi.Finalize()


class Follower(Rank):
    """Any other rank. It prints nothing and exits with 0, so that the job's exit status is the leader's."""

    def __init__(self, launch: LaunchInfo) -> None:
        self._is_signaled = False
        # The leader may need this rank's models for the checkpoint, so a signal only closes its solver.
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, lambda *_: setattr(self, "_is_signaled", True))
        super().__init__(launch)
        self.persistent_state: Any = None  # kept between calls: a solver or a shard
        self.exit_stack = ExitStack()  # closed at a stop signal, or at shutdown

    def serve_calls(self) -> None:
        """Execute the leader's calls, one at a time, until it sends the stop message."""
        calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._run_call_loop, args=(calls,), name="uqrun-rank", daemon=True).start()
        try:
            with self.exit_stack:
                while (received := self._poll_messages()) != (0, _STOP_MESSAGE):
                    if received:
                        calls.put(received[1])
                    if self._is_signaled:
                        self.exit_stack.close()
            self._wait_for_shutdown()
        except BaseException as error:
            self._abort_job(error)
        # When the leader exits with 75, srun sends SIGTERM, and a rank killed by it would mask that status.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        self._mpi.Finalize()

    def _run_call_loop(self, calls: queue.SimpleQueue[Any]) -> None:
        while True:
            self._send_queue.put((0, self._execute_call(*calls.get())))

    def _execute_call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, Any]:
        """Return (value, None), or (None, error)."""
        try:
            return function(self, *arguments), None
        except UqrunError as error:
            return None, error
        except BaseException:
            return None, UqrunError(f"on rank {self._communicator.rank}: {traceback.format_exc().strip()}")
