"""Termination of a worker's descendants, including those that left its process group or were orphaned."""

import os
import signal
import time
from collections.abc import Collection
from contextlib import suppress

import psutil

from alwpr_cli.execution.workers.worker import TOKEN_VARIABLE

# The time between TERM and KILL, for a solver to return its licence or stop its remote processes.
GRACE_SECONDS = 1.0


def terminate_processes(worker_tokens: Collection[str]) -> None:
    """Terminate the workers with `worker_tokens` and their descendants, except the caller and its parent."""
    target_processes = _find_processes(worker_tokens)
    _send_signal(target_processes, signal.SIGTERM)
    survivors = set(psutil.wait_procs(target_processes, GRACE_SECONDS)[1])
    # A process may fork between the search and the signal. One that is blocked in the kernel never exits.
    deadline = time.monotonic() + GRACE_SECONDS
    while target_processes and time.monotonic() < deadline:
        target_processes = _find_processes(worker_tokens) | set(filter(_is_running, survivors))
        _send_signal(target_processes, signal.SIGKILL)


def _send_signal(processes: Collection[psutil.Process], signal_number: int) -> None:
    # Parents come first, since a script would continue with its next step once its child has exited.
    for process in sorted(processes, key=lambda process: (process.create_time(), process.pid)):
        with suppress(psutil.Error):
            process.send_signal(signal_number)


def _find_processes(worker_tokens: Collection[str]) -> set[psutil.Process]:
    """Return the processes with one of `worker_tokens`, their descendants and their sessions' members."""
    pids: set[int] = set()
    parent_and_session_ids: dict[psutil.Process, tuple[int, int]] = {}
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            process.create_time()  # cached, so that it is available after the process has exited
            parent_and_session_ids[process] = (process.ppid(), os.getsid(pid))
            if process.environ().get(TOKEN_VARIABLE) in worker_tokens:
                pids.add(pid)
    while related := {p.pid for p, ids in parent_and_session_ids.items() if pids.intersection(ids)} - pids:
        pids |= related
    pids -= {os.getpid(), os.getppid()}
    return {process for process in parent_and_session_ids if process.pid in pids and _is_running(process)}


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
