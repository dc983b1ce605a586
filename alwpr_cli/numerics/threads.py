"""Threads for compiled kernels and BLAS calls, which release the interpreter lock."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController

# Past this count, the interpreter lock and memory bandwidth limit the surrogates.
MAX_THREAD_COUNT = 16
_THREAD_NAME_PREFIX = "uqrun-compute"


@cache
def get_thread_count() -> int:
    """Return the number of cores that this process may use, or OMP_NUM_THREADS if that is smaller."""
    core_count, requested = os.process_cpu_count() or 1, os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(core_count, MAX_THREAD_COUNT, int(requested) if requested.isdigit() else core_count))


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(get_thread_count(), _THREAD_NAME_PREFIX)


def map_in_threads[Item, Value](function: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """Apply `function` to the items on all cores, keeping their order. A nested call runs serially."""
    items = list(items)
    is_nested = threading.current_thread().name.startswith(_THREAD_NAME_PREFIX)
    if is_nested or min(len(items), get_thread_count()) < 2:
        return [function(item) for item in items]
    return list(_get_thread_pool().map(function, items))


@cache
def _get_blas_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # The controller sees only libraries that are already loaded.

    return ThreadpoolController()


def limit_blas_threads() -> AbstractContextManager[object]:
    """Run BLAS on one thread. Its rounding depends on the thread count, which adaptive designs amplify."""
    return _get_blas_controller().limit(limits=1, user_api="blas")
