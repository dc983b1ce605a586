"""Mutual exclusion of the writers of a study.

The lock is `flock` on .NAME.h5.lock, which the kernel releases when its owner is killed. Where the file
system has no `flock`, it is the directory .NAME.h5.lockdir, with one file that is named after the owner.
"""

import fcntl
import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from alwpr_cli.errors import UqrunError
from alwpr_cli.io.files import make_write_error

# `is_study_locked` holds the lock briefly, and a killed writer takes some time to exit.
LOCK_TIMEOUT_SECONDS = 1.0
POLL_INTERVAL_SECONDS = 0.05


class _LockHeldError(Exception):
    """Another process holds the lock. The message names the owner and the remedy."""


@contextmanager
def lock_study(study: Path) -> Iterator[None]:
    """Hold the write lock of the study at `study`, or raise `UqrunError` if another process holds it."""
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
    while True:
        with ExitStack() as cleanup:
            try:
                _acquire_lock(_get_lock_path(study), cleanup)
            except _LockHeldError as error:
                if time.monotonic() > deadline:
                    raise UqrunError(f"{study} is in use by {error}") from None
            except OSError as error:
                raise make_write_error(study, error) from None
            else:
                yield
                return
        time.sleep(POLL_INTERVAL_SECONDS)


def is_study_locked(study: Path) -> bool:
    """Return whether a process holds the write lock of the study at `study`."""
    path = _get_lock_path(study)
    with suppress(OSError), path.open() as file:
        if _try_flock(file, fcntl.LOCK_SH) is False:
            return True
    return any(_may_be_running(file.name) for file in _get_lock_directory(path).glob("*"))


def _get_lock_path(study: Path) -> Path:
    study = study.resolve()
    return study.with_name(f".{study.name}.lock")


def _get_lock_directory(lock_path: Path) -> Path:
    return lock_path.with_suffix(".lockdir")


def _try_flock(file: IO[str], operation: int) -> bool | None:
    """Return whether the lock was acquired, or None if the file system has no `flock`."""
    try:
        fcntl.flock(file, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # ENOSYS on Lustre, ENOLCK on NFS without lockd, 524 on Cray DVS
        return None
    return True


def _acquire_lock(path: Path, cleanup: ExitStack) -> None:
    """Acquire the lock with the lock file `path`, and register its release with `cleanup`.

    Hosts may differ in their support of `flock`, so each kind of lock is taken before the other is checked.
    """
    owner = f"process {os.getpid()} on {socket.gethostname()}"
    directory = _get_lock_directory(path)
    file = cleanup.enter_context(path.open("a+"))
    is_acquired = _try_flock(file, fcntl.LOCK_EX)
    if is_acquired is None:
        _create_lock_directory(directory, owner, cleanup)
        file.seek(0)
        _require_exited(file.read(), path)
    else:
        if is_acquired:
            file.truncate(0)
            os.write(file.fileno(), owner.encode())
            try:
                _remove_stale_lock_directory(directory)
            except _LockHeldError:
                file.truncate(0)
                raise
        # The previous owner unlinks the file, and a lock on an unlinked file excludes no one.
        if not is_acquired or not os.fstat(file.fileno()).st_nlink:
            file.seek(0)
            raise _LockHeldError(f"another uqrun ({file.read() or 'starting'}). Wait for it, or stop it.")
    cleanup.callback(path.unlink, missing_ok=True)


def _create_lock_directory(directory: Path, owner: str, cleanup: ExitStack) -> None:
    """Create `directory` with a file named `owner`, atomically: a rename onto a non-empty directory fails."""
    _remove_stale_lock_directory(directory)
    temporary_directory = directory.with_name(f"{directory.name}.{os.urandom(8).hex()}")
    temporary_directory.mkdir()
    cleanup.callback(_remove_owner_file, temporary_directory / owner)
    (temporary_directory / owner).touch()
    try:
        temporary_directory.rename(directory)
    except OSError as error:
        raise _LockHeldError(f"another uqrun ({directory}: {error.strerror}). Wait for it.") from None
    cleanup.callback(_remove_owner_file, directory / owner)


def _remove_stale_lock_directory(directory: Path) -> None:
    for file in directory.glob("*"):
        _require_exited(file.name, directory)
        _remove_owner_file(file)


def _remove_owner_file(file: Path) -> None:
    """Remove `file`, and its directory unless that already belongs to a new owner."""
    file.unlink(missing_ok=True)
    with suppress(OSError):
        file.parent.rmdir()


def _require_exited(owner: str, path: Path) -> None:
    if _may_be_running(owner):
        raise _LockHeldError(
            f"another uqrun ({owner}). Wait for it, or stop it. If that process has exited, delete {path}: "
            "without flock, only its host can detect that."
        )


def _may_be_running(owner: str) -> bool:
    """Return whether `owner` names a live process on this host, or any process on another host."""
    if not (match := re.search(r"process (\d+) on ([^)]*)", owner)):
        return False
    import psutil

    try:
        is_remote = match[2] != socket.gethostname()
        return is_remote or psutil.Process(int(match[1])).status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)
