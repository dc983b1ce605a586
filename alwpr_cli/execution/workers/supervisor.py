"""The parent of a worker on Linux: a subreaper, which adopts the orphans among the worker's descendants.

A daemon that a solver starts with a new session and environment can then still be found and terminated.
"""

import ctypes
import faulthandler
import os
import resource
import signal
from contextlib import suppress

# From <linux/prctl.h>.
PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36


def fork_supervised_worker(connection_descriptor: int, worker_token: str) -> None:
    """Fork, and return in the child. The parent forwards signals, and exits with the child's exit status."""
    prctl = ctypes.CDLL(None).prctl
    prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    if not (worker_pid := os.fork()):
        prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        return
    os.close(connection_descriptor)

    def forward_signal(signal_number: int, _: object) -> None:
        with suppress(ProcessLookupError):
            os.kill(worker_pid, signal_number)

    for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(signal_number, forward_signal)
    pid = 0
    while pid != worker_pid:
        pid, wait_status = os.wait()
    with suppress(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)  # raises if no descendant is left, which saves importing psutil
        from alwpr_cli.execution.workers.processes import terminate_processes

        terminate_processes([worker_token])
    if (status := os.waitstatus_to_exitcode(wait_status)) < 0:
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)
