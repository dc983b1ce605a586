"""The driver's side of the worker processes: start-up, requests and termination."""

import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.connection import Pipe
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import IO, Any

from alwpr_cli.errors import Interrupted, UqrunError
from alwpr_cli.execution.messages import sanitize_message
from alwpr_cli.execution.workers.worker import (
    JOB_TERMINATION_SIGNALS,
    STOP_SIGNAL_DELAY_SECONDS,
    TOKEN_VARIABLE,
    Outcome,
    make_timeout_outcome,
)

# How often a busy worker is checked for liveness: its children can keep the connection open after it exits.
POLL_INTERVAL_MILLISECONDS = 200
# A worker enforces the timeout itself. This much later, it is considered hung.
TIMEOUT_MARGIN_SECONDS = 5.0
# Time for an idle worker to run the exit handlers of the user's code.
EXIT_TIMEOUT_SECONDS = 1.0
# Time for a supervisor to terminate the descendants of its worker, including those that ignore TERM.
CLEANUP_TIMEOUT_SECONDS = 3.0
# Enough of a failed run's output to hold a traceback.
TAIL_BYTE_COUNT = 4000
TAIL_LINE_COUNT = 20

# The appended path finds this package where it is not installed.
_WORKER_PROGRAM = (
    f"import sys; sys.path.append({str(Path(__file__).parents[3])!r}); "
    "from alwpr_cli.execution.workers.worker import main; main()"
)


def read_tail(stream: IO[bytes]) -> str:
    """Return the last lines of the seekable `stream`."""
    offset = stream.seek(max(0, stream.seek(0, os.SEEK_END) - TAIL_BYTE_COUNT))
    lines = stream.read().decode(errors="replace").rstrip().splitlines()
    # A truncated first line may start inside an escape sequence or a secret, which would go unrecognized.
    return "\n".join(lines[bool(offset) and len(lines) > 1 :][-TAIL_LINE_COUNT:])


def format_exit_status(status: int) -> str:
    """Return a phrase such as "exited with status 3". A negative `status` is a signal number."""
    if status >= 0:
        return f"exited with status {status}"
    names = {member.value: member.name for member in signal.Signals}
    return f"was killed by signal {names.get(-status, -status)}"


def terminate_workers(*worker_tokens: str) -> None:
    """Terminate the workers with `worker_tokens`, and their descendants."""
    from alwpr_cli.execution.workers.processes import terminate_processes  # imports psutil, which is slow

    terminate_processes(worker_tokens)


class Worker:
    """One worker process. Its stdout and stderr go to an unnamed file, which outlives a killed driver."""

    def __init__(
        self, environment: Mapping[str, str], secrets: Mapping[str, str], pool_closed: threading.Event
    ) -> None:
        self.token = os.urandom(12).hex()
        self.is_busy = False
        self._secrets, self._pool_closed = secrets, pool_closed
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._connection, child_connection = Pipe()
        with child_connection:
            descriptor = child_connection.fileno()
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-X", "faulthandler", "-c", _WORKER_PROGRAM, str(descriptor)],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env={**environment, TOKEN_VARIABLE: self.token},
                pass_fds=[descriptor],
                start_new_session=True,
            )
        self._poller = select.poll()
        self._poller.register(self._connection, select.POLLIN)

    def send_request(self, request: Any, timeout: float | None = None, record: int | None = None) -> Outcome:
        """Send `request` and return the reply. A crash or a hang is a failure, and terminates the worker.

        `record` is the descriptor of a call record, to which the worker appends the reply.
        """
        if self._log.seek(0, os.SEEK_END):
            self._log.truncate(self._log.seek(0))
        start_time, self.is_busy = time.monotonic(), True
        try:
            self._connection.send((request, record is not None))
            if record is not None:
                send_handle(self._connection, record, self.process.pid)
            while not self._poller.poll(POLL_INTERVAL_MILLISECONDS):
                is_hung = timeout and time.monotonic() - start_time > timeout + TIMEOUT_MARGIN_SECONDS
                if is_hung or self.process.poll() is not None:
                    raise EOFError
            reply: Outcome = self._connection.recv()
            self.is_busy = False
        except EOFError, OSError:
            reply = self._handle_worker_exit(time.monotonic() - start_time, timeout)
        if "failure" in reply and (output := sanitize_message(read_tail(self._log), self._secrets)):
            reply["details"] = f"{reply.get('details', '')}\nIt printed:\n{output}".strip()
        return reply

    def _handle_worker_exit(self, seconds: float, timeout: float | None) -> Outcome:
        _wait_for_exit([self], CLEANUP_TIMEOUT_SECONDS)
        terminate_workers(self.token)
        status = self.process.wait()
        is_timed_out = timeout is not None and seconds >= timeout
        is_stopped = -status in JOB_TERMINATION_SIGNALS and not is_timed_out
        if self._pool_closed.wait(STOP_SIGNAL_DELAY_SECONDS if is_stopped else 0):
            raise Interrupted("the run was stopped.")
        if timeout and is_timed_out:
            return make_timeout_outcome(timeout)
        failure = f"the Python process {format_exit_status(status)}"
        return {"failure": failure, "seconds": seconds, "worker_exited": True}

    def close(self) -> None:
        """Close the connection, which makes an idle worker exit."""
        self._connection.close()
        self._log.close()


def _wait_for_exit(workers: Iterable[Worker], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    for worker in workers:
        with suppress(subprocess.TimeoutExpired):
            worker.process.wait(max(0, deadline - time.monotonic()))


class WorkerPool:
    """As many workers as there are concurrent calls.

    Each calls `create_handler(**options)` of the module `module_name`, which returns the function that
    handles a request, and a description of the loaded solver. With the option `tracking_scope`, replies
    include `dependencies`. `secrets` is `solver.environment`, whose values are redacted from replies.
    """

    def __init__(
        self,
        module_name: str,
        options: Mapping[str, Any],
        environment: Mapping[str, str],
        secrets: Mapping[str, str],
    ) -> None:
        self.closed = threading.Event()
        self._init_message = (module_name, options, secrets)
        self._secrets = secrets
        self._environment = dict(environment)
        self._lock = threading.Lock()
        self._idle_workers: list[Worker] = []
        self._workers: set[Worker] = set()
        self._source_digests: dict[str, str] | None = None

    def describe_solver(self) -> dict[str, Any]:
        """Start the first worker and return its description, or else its `load_error` or `failure`."""
        try:
            worker, description = self._start_worker()
        except BaseException:
            self.close()
            raise
        self._idle_workers.append(worker)
        self._source_digests = description.get("sources")
        return description

    @contextmanager
    def acquire_worker(self) -> Iterator[Worker]:
        """Yield an idle worker for exclusive use."""
        worker = self._get_idle_worker()
        try:
            yield worker
        finally:
            with self._lock:
                if worker.is_busy or self.closed.is_set():
                    worker.close()  # If Ctrl-C interrupted it, it stays in `_workers` to be terminated.
                else:
                    self._idle_workers.append(worker)

    def raise_if_closed(self) -> None:
        if self.closed.is_set():
            raise Interrupted("the run was stopped.")

    def close(self) -> None:
        with self._lock:
            self.closed.set()
            idle_workers, workers = self._idle_workers, self._workers
            self._idle_workers, self._workers = [], set()
        for worker in workers.difference(idle_workers):
            worker.process.terminate()  # before its solver, whose termination it would record as a failure
        for worker in idle_workers:
            worker.close()
        _wait_for_exit(workers, EXIT_TIMEOUT_SECONDS)
        if workers:
            terminate_workers(*(worker.token for worker in workers))
        _wait_for_exit(workers, EXIT_TIMEOUT_SECONDS)

    def _get_idle_worker(self) -> Worker:
        with self._lock:
            self.raise_if_closed()
            while self._idle_workers:
                if (worker := self._idle_workers.pop()).process.poll() is None:
                    return worker
                worker.close()
        worker, description = self._start_worker()
        if cause := description.get("failure") or description.get("load_error"):
            raise UqrunError(f"could not start the solver: {cause}\n{description.get('details', '')}".strip())
        if description.get("sources") != self._source_digests:
            raise UqrunError("the solver's code changed while uqrun ran. Restore it, or start a new study.")
        return worker

    def _start_worker(self) -> tuple[Worker, dict[str, Any]]:
        with self._lock:
            self.raise_if_closed()
            try:
                worker = Worker(self._environment, self._secrets, self.closed)
            except OSError as error:
                raise UqrunError(f"could not start a process for the solver: {error}.") from None
            self._workers -= {other for other in self._workers if other.is_busy and other.process.returncode}
            self._workers.add(worker)
        return worker, worker.send_request(self._init_message)
