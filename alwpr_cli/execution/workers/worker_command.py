"""The worker's request handler for a command: it spawns it, enforces the timeout and reports the status."""

import os
import shlex
import shutil
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from alwpr_cli.execution.workers.worker import (
    JOB_TERMINATION_SIGNALS,
    STOP_SIGNAL_DELAY_SECONDS,
    TOKEN_VARIABLE,
    Outcome,
    make_timeout_outcome,
)

STREAM_FILE_NAMES = ("stdout", "stderr")
# A shell reports a child that signal N killed as this exit status plus N.
SHELL_SIGNAL_OFFSET = 128

_SHELL_METACHARACTERS = frozenset("|&;<>()$`\\*?[]{}#~!\n")
_REDIRECTIONS = [
    (os.POSIX_SPAWN_OPEN, descriptor, name, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    for descriptor, name in enumerate(STREAM_FILE_NAMES, 1)
]
_INHERITED_ENVIRONMENT = dict(os.environb)


def create_handler() -> tuple[Callable[..., Outcome], dict[str, Any]]:
    signal.signal(signal.SIGALRM, _raise_timeout)
    return _run_command, {}


def _raise_timeout(*_: object) -> None:
    raise TimeoutError


def _run_command(
    command: str, directory: str, environment: Mapping[str, str], timeout: float | None
) -> Outcome:
    variables = {os.fsencode(name): os.fsencode(value) for name, value in environment.items()}
    try:
        os.chdir(directory)
        pid = _spawn_command(command, _INHERITED_ENVIRONMENT | variables | {b"PWD": os.fsencode(directory)})
    except OSError as error:
        return {"errno": error.errno}
    start_time = time.monotonic()
    try:
        signal.setitimer(signal.ITIMER_REAL, timeout or 0)
        # The child stays unreaped, so that its pid cannot be reused by another process group.
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        signal.setitimer(signal.ITIMER_REAL, 0)
    except TimeoutError:
        from alwpr_cli.execution.workers.processes import terminate_processes

        terminate_processes([os.environ[TOKEN_VARIABLE]])
        with suppress(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)
        return make_timeout_outcome(timeout or 0)
    seconds = time.monotonic() - start_time
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)  # the command's background processes
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if -status in JOB_TERMINATION_SIGNALS or status - SHELL_SIGNAL_OFFSET in JOB_TERMINATION_SIGNALS:
        # If the whole job is being stopped, this worker is killed next, and must not record a failure.
        time.sleep(STOP_SIGNAL_DELAY_SECONDS)
    return {"status": status, "seconds": seconds}


def _spawn_command(command: str, environment: Mapping[bytes, bytes]) -> int:
    def spawn_process(*arguments: str) -> int:
        return os.posix_spawnp(
            arguments[0],
            arguments,
            environment,
            file_actions=_REDIRECTIONS,
            setpgroup=0,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )

    # Starting a shell takes as long as a small solver. If the direct spawn fails, the shell reports why.
    if _SHELL_METACHARACTERS.isdisjoint(command) and environment[b"PATH"] == _INHERITED_ENVIRONMENT[b"PATH"]:
        with suppress(OSError, ValueError):
            return spawn_process(*_split_command(command))
    # With -e and pipefail, `solver; post` and `solver | tee log` do not hide the solver's failure.
    if "|" in command and _find_bash():
        return spawn_process("bash", "-e", "-o", "pipefail", "-c", command)
    return spawn_process("/bin/sh", "-e", "-c", command)


@lru_cache(1)
def _split_command(command: str) -> list[str]:
    return shlex.split(command) if "'" in command or '"' in command else command.split()


@lru_cache(1)
def _find_bash() -> str | None:
    return shutil.which("bash")
