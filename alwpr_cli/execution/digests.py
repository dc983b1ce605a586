"""Digests of data and files. Their values are stored in studies, so the algorithms must not change."""

import hashlib
import os
import stat
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

# 64 bits make an accidental collision negligible, and keep a list of changes readable.
DIGEST_LENGTH = 16
# The digest of a file that does not exist or cannot be read.
MISSING = "(missing)"


def compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:DIGEST_LENGTH]


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:DIGEST_LENGTH]


def compute_module_digest(path: Path) -> str:
    """Return the digest of a Python source file, without its comments and formatting."""
    import ast

    return compute_digest(ast.unparse(ast.parse(path.read_bytes())).encode())


class FileSignature(NamedTuple):
    """The metadata that changes whenever a file is written or replaced."""

    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int


def get_file_signature(path: str) -> FileSignature | None:
    """Return the signature of the regular file at `path`, or None if there is none."""
    with suppress(OSError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):  # noqa: PTH116
            return FileSignature(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return None


def compute_dependency_digest(path: str) -> str:
    """Return the digest of a file that a solver reads, or MISSING. An unchanged file is read only once."""
    with suppress(OSError):
        if signature := get_file_signature(path):
            return _compute_cached_digest(path, signature)
    return MISSING


@cache
def _compute_cached_digest(path: str, signature: FileSignature) -> str:
    if path.endswith(".py"):
        # A command's script may be written for another version of Python.
        with suppress(SyntaxError, ValueError, RecursionError):
            return compute_module_digest(Path(path))
    return compute_file_digest(Path(path))
