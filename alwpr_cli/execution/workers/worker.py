"""The main program of a worker: a process in a new session that executes one solver call at a time.

It outlives a killed driver just long enough to finish its call and write the outcome to the call record.
Every worker pays for this module's imports at start-up, so they are few.
"""

import importlib
import json
import os
import signal
import sys
import time
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any

from alwpr_cli.execution.messages import sanitize_message
from alwpr_cli.execution.workers.supervisor import fork_supervised_worker
from alwpr_cli.execution.workers.tracker import DependencyTracker

# A call's result as JSON: `seconds` and `dependencies`, and `status`, `values`, `failure` or `details`.
type Outcome = dict[str, Any]

# The environment variable with a random token that identifies a worker and its descendants.
TOKEN_VARIABLE = "UQRUN_WORKER"
# The signals by which a scheduler or a user stops a whole job.
JOB_TERMINATION_SIGNALS = (signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1)
# The solver may receive such a signal this long before uqrun does.
STOP_SIGNAL_DELAY_SECONDS = 1.0
# Makes the outcome need a new disk block, so a full disk that truncated the solver's output rejects it too.
_RECORD_PADDING = b" " * 4096
# An exception's message can have any length. These hold a few lines of text, and a traceback.
MAX_FAILURE_LENGTH = 320
MAX_DETAILS_LENGTH = 8000


class SolverLoadError(Exception):
    """A config error that a worker detects while loading its solver. `key` is the sibling key at fault."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def make_timeout_outcome(timeout: float) -> Outcome:
    return {"failure": f"timed out after {timeout:g} s", "seconds": timeout}


def _serve_requests(connection: Connection) -> None:
    (module_name, options, secrets), _ = connection.recv()
    scope = options.pop("tracking_scope", None)
    module, tracker = importlib.import_module(module_name), scope and DependencyTracker(scope)
    if tracker:
        sys.addaudithook(tracker.handle_audit_event)
    try:
        handle_request, description = module.create_handler(**options)
    except SolverLoadError as error:
        connection.send({"load_error": sanitize_message(str(error), secrets), "key": error.key})
        return
    connection.send(description)
    while True:
        request, has_record = connection.recv()
        if has_record:
            record = recv_handle(connection)
            os.set_inheritable(record, False)
        if tracker:
            tracker.start_call()
        start_time = time.monotonic()
        outcome = handle_request(**request)
        outcome.setdefault("seconds", time.monotonic() - start_time)
        if tracker:
            outcome["dependencies"] = tracker.finish_call()
        if "failure" in outcome:
            # Redaction comes first, since it would miss a truncated value.
            failure, details = (
                sanitize_message(outcome.get(key, ""), secrets) for key in ("failure", "details")
            )
            outcome["failure"] = " ".join(failure.split())[:MAX_FAILURE_LENGTH]
            outcome["details"] = details[:MAX_DETAILS_LENGTH]
        if has_record:
            try:
                if "errno" not in outcome:
                    write_all(record, _RECORD_PADDING + json.dumps(outcome).encode() + b"\n")
            except OSError as error:
                outcome = {"errno": error.errno}
            os.close(record)
        connection.send(outcome)


def main() -> None:
    # A scheduler's time limit warning is for the driver. Unlike SIG_IGN, a handler is not inherited.
    signal.signal(signal.SIGUSR1, lambda *_: None)
    descriptor = int(sys.argv.pop())
    os.set_inheritable(descriptor, False)
    if sys.platform == "linux":
        fork_supervised_worker(descriptor, os.environ[TOKEN_VARIABLE])
    with Connection(descriptor) as connection:
        try:
            _serve_requests(connection)
        except EOFError, ConnectionError:
            return
