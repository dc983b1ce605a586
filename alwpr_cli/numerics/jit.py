"""Numba compilation with an on-disk cache wherever one can be written."""

import inspect
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba


@cache
def _compute_source_checksum(directory: Path) -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(directory.glob("*.py"))))


def compile_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator like `numba.njit(nogil=True, cache=True, **options)`.

    Numba raises RuntimeError if neither the package directory nor the user's cache directory is
    writable. The kernel is then compiled in memory, once per process.

    The cache key includes a checksum of the kernel's sibling modules, which define its argument types.
    Numba unpickles those types before it checks whether an entry is stale, so after an upgrade in place
    it would fail on a class that no longer exists.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        function.__qualname__ += f"_{_compute_source_checksum(Path(inspect.getfile(function)).parent):x}"
        kernel: Any = numba.njit(nogil=True, **options)(function)
        with suppress(RuntimeError):
            kernel.enable_caching()
        return kernel

    return decorate
