"""Solver calls that survive a kill of the driver.

Each call has a record, a file of JSON lines: a header, then the outcome, which the worker writes. The driver
locks the record and passes the open descriptor to the worker. The lock is therefore held exactly while the
call runs, on any host, and a later driver can distinguish running, finished and killed calls.
"""

import errno
import fcntl
import json
import os
import resource
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from alwpr_cli.config import Config
from alwpr_cli.core.runs import Task
from alwpr_cli.errors import UqrunError
from alwpr_cli.execution.dependencies import find_changed_dependencies
from alwpr_cli.execution.digests import compute_digest
from alwpr_cli.execution.environment import ENVIRONMENT_PREFIX
from alwpr_cli.execution.function_objects import STATE_PREFIX
from alwpr_cli.execution.worker_slots import hold_worker_slot
from alwpr_cli.execution.workers.pool import WorkerPool, terminate_workers
from alwpr_cli.execution.workers.worker import Outcome, make_timeout_outcome, write_all
from alwpr_cli.io.files import DISK_FULL_ERRNOS

# How often the record of a call that a killed driver left running is read.
POLL_INTERVAL_SECONDS = 0.05

# Earlier releases wrote records with this entry, and with the worker's token under this key.
_RELEASED_ENTRY = {"released": True}
_TOKEN_KEY = "mark"

_DISK_FULL_ENTRY = {"disk_full": True}


def format_call_name(task: Task) -> str:
    """Return `000012` for run 12, and `000012-retry1` for its next attempt."""
    return f"{task.number:06d}-retry{task.attempt}" if task.attempt else f"{task.number:06d}"


class DurableCallStore:
    """The calls of one solver, with their records in `runs_directory`."""

    def __init__(
        self, pool: WorkerPool, runs_directory: Path, fingerprint: Mapping[str, str], config: Config
    ) -> None:
        section, self._config_directory = config.solver, config.source.directory
        assert section
        self._pool, self._runs_directory, self._timeout = pool, runs_directory, section.timeout
        self._records_directory = f"{runs_directory}/.calls"
        # Release 0.1.0 computed this digest from the plain values of the environment, and without the state.
        legacy = {key: value for key, value in fingerprint.items() if not key.startswith(STATE_PREFIX)}
        legacy |= {ENVIRONMENT_PREFIX + name: value for name, value in section.environment.items()}
        self._solver_digests = [
            compute_digest(json.dumps(entries, sort_keys=True).encode()) for entries in (fingerprint, legacy)
        ]
        self._disk_full_retries: set[str] = set()  # the names of calls that are repeated after such a report
        self._adopted_tokens: set[str] = set()  # of the earlier drivers' workers that are being awaited

    def execute_call(self, task: Task, prepare_request: Callable[[], dict[str, Any]]) -> Outcome:
        """Return the outcome of `task`. `prepare_request` is called unless an earlier call can be adopted."""
        self._pool.raise_if_closed()
        arguments_digest = _compute_arguments_digest(task, sorted(task.arguments))
        header = {"arguments": arguments_digest, "solver": self._solver_digests[0]}
        try:
            record = self._open_record(task)
            try:
                if not _try_lock(record) or os.fstat(record).st_size:
                    if outcome := self._adopt_call(task, record):
                        return outcome
                    # A new file, since leftover processes of the old call may hold the old one open.
                    self.delete_record(task)
                    record, old_record = self._open_record(task), record
                    os.close(old_record)
                    _try_lock(record)
                request = {**prepare_request(), "timeout": self._timeout}
                with hold_worker_slot(), self._pool.acquire_worker() as worker:
                    _append_entry(record, {**header, _TOKEN_KEY: worker.token, "started": time.time()})
                    outcome = worker.send_request(request, self._timeout, record)
            finally:
                os.close(record)
            if "errno" in outcome:
                raise OSError(outcome["errno"], os.strerror(outcome["errno"]))
        except OSError as error:
            is_disk_full = error.errno in DISK_FULL_ERRNOS
            raise self._make_io_error(task, error.strerror or str(error), is_disk_full) from None
        return outcome

    def raise_if_disk_full(self, task: Task, message: str) -> None:
        """Raise UqrunError if a failed call's `message` reports a full disk, so that it stays pending.

        The report may concern any disk, so it cannot be verified. If the repeated call reports it again, it
        counts as a failure, so that no message blocks a study permanently.
        """
        causes = [os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT)]
        if resource.getrlimit(resource.RLIMIT_FSIZE)[0] != resource.RLIM_INFINITY:
            causes += [os.strerror(errno.EFBIG), "SIGXFSZ"]
        for cause in () if format_call_name(task) in self._disk_full_retries else causes:
            if cause in message:
                self.delete_record(task)
                with suppress(OSError), Path(self._get_record_path(task)).open("w") as record:
                    print(json.dumps(_DISK_FULL_ENTRY), file=record)
                raise self._make_io_error(task, cause, is_disk_full=True)

    def read_outcome(self, task: Task) -> Outcome | None:
        """Return the outcome of a finished call, even a released one, or None if there is none."""
        match self._read_entries(task):
            case [header, outcome, *_] if outcome != _RELEASED_ENTRY:
                return outcome if _has_arguments(header, task) else None
        return None

    def mark_released(self, task: Task) -> None:
        """Keep the record of `task` for `read_outcome`, but prevent its adoption."""
        with suppress(OSError):
            record = os.open(self._get_record_path(task), os.O_WRONLY | os.O_APPEND)
            try:
                _append_entry(record, _RELEASED_ENTRY)
            finally:
                os.close(record)

    def delete_record(self, task: Task) -> None:
        Path(self._get_record_path(task)).unlink(missing_ok=True)

    def close(self) -> None:
        adopted_tokens = self._adopted_tokens.copy()
        self._pool.close()
        if adopted_tokens:
            terminate_workers(*adopted_tokens)

    def _adopt_call(self, task: Task, record: int) -> Outcome | None:
        """Wait for an earlier driver's call and return its outcome, or None if a new call is needed."""
        entries = self._read_entries(task)
        if _DISK_FULL_ENTRY in entries:
            self._disk_full_retries.add(format_call_name(task))
        if not entries or _RELEASED_ENTRY in entries or _DISK_FULL_ENTRY in entries:
            return None
        header, outcome = entries[0], None
        if header["solver"] in self._solver_digests and _has_arguments(header, task):
            self._adopted_tokens.add(header[_TOKEN_KEY])
            outcome = self._wait_for_outcome(task, record, header["started"])
            self._adopted_tokens.discard(header[_TOKEN_KEY])
        if len(self._read_entries(task)) < 2:
            terminate_workers(header[_TOKEN_KEY])
        dependencies = outcome.get("dependencies", {}) if outcome else {}
        return None if find_changed_dependencies(dependencies, self._config_directory) else outcome

    def _wait_for_outcome(self, task: Task, record: int, start_time: float) -> Outcome | None:
        while True:
            self._pool.raise_if_closed()
            is_abandoned = _try_lock(record)
            if outcomes := self._read_entries(task)[1:]:
                return outcomes[0]
            if is_abandoned:
                return None
            self._pool.closed.wait(POLL_INTERVAL_SECONDS)
            if self._timeout and time.time() > start_time + self._timeout:
                return (self._read_entries(task)[1:] or [make_timeout_outcome(self._timeout)])[0]

    def _get_record_path(self, task: Task) -> str:
        return f"{self._records_directory}/{format_call_name(task)}"

    def _open_record(self, task: Task) -> int:
        try:
            return os.open(self._get_record_path(task), os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError:
            Path(self._records_directory).mkdir(parents=True, exist_ok=True)
            return os.open(self._get_record_path(task), os.O_RDWR | os.O_CREAT, 0o666)

    def _read_entries(self, task: Task) -> list[dict[str, Any]]:
        """Return the record's lines up to the first that a kill or a full disk truncated."""
        entries = []
        with suppress(FileNotFoundError, ValueError):
            for line in Path(self._get_record_path(task)).read_bytes().split(b"\n")[:-1]:
                entries.append(json.loads(line))
        return entries

    def _make_io_error(self, task: Task, cause: str, is_disk_full: bool) -> UqrunError:
        if is_disk_full:
            cause = f"the disk is full ({cause})"
        return UqrunError(
            f"cannot complete run {task.number} in {self._runs_directory}: {cause}. "
            "The run remains pending; remove the cause and repeat the command to resume."
        )


def _compute_arguments_digest(task: Task, names: list[str]) -> str:
    arrays = (np.asarray(task.arguments[name]) for name in names)
    values = (repr(a.tolist()).encode() if a.dtype.kind == "U" else a.astype(float).tobytes() for a in arrays)
    return compute_digest(" ".join(names).encode() + b"".join(values))


def _has_arguments(header: Mapping[str, Any], task: Task) -> bool:
    """Return whether `header` has the arguments of `task`: sorted, or in the config's order as in 0.1.0."""
    orders = (sorted(task.arguments), list(task.arguments))
    return any(header.get("arguments") == _compute_arguments_digest(task, names) for names in orders)


def _append_entry(record: int, entry: Mapping[str, Any]) -> None:
    write_all(record, json.dumps(entry).encode() + b"\n")


def _try_lock(record: int) -> bool:
    """Lock `record` without blocking. Without flock support this succeeds, so running calls are repeated."""
    try:
        fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
