"""Atomic file writes: a crash or a full disk leaves either the old or the new content."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from alwpr_cli.errors import UqrunError

# No space left, quota exceeded, and file size limit exceeded.
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Some network and FUSE file systems cannot sync a directory, and an unreadable one cannot be opened.
DIRECTORY_SYNC_UNSUPPORTED_ERRNOS = (errno.EINVAL, errno.EBADF, errno.ENOTSUP, errno.ENOSYS, errno.EACCES)


def make_write_error(path: Path, error: OSError) -> UqrunError:
    """Return the error to show for an `error` that occurred while writing `path`."""
    is_disk_full = error.errno in DISK_FULL_ERRNOS
    remedy = (
        "The disk is full: free some space" if is_disk_full else "Check the directory and its permissions"
    )
    return UqrunError(f"cannot write {path}: {error.strerror}. {remedy}, then run the same command again.")


@contextmanager
def write_atomically(path: Path, mode: str = "wb", **options: Any) -> Iterator[IO[Any]]:
    """Yield a file, opened with `mode` and `options`, that replaces `path` once it is written and synced."""
    path = path.resolve()
    temporary_path = path.with_name(f".{path.name}.draft")
    try:
        try:
            with temporary_path.open(mode, **options) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
        _sync_directory(path.parent)
    except OSError as error:
        raise make_write_error(path, error) from None


def _sync_directory(directory: Path) -> None:
    try:
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in DIRECTORY_SYNC_UNSUPPORTED_ERRNOS:
            raise
