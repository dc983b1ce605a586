"""Fingerprints of functions that are passed to the Python API as objects."""

import copyreg
import dis
import inspect
import os
import random
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np

from alwpr_cli.execution.digests import compute_digest

# The fingerprint key of `compute_state_digest` starts with this. Release 0.1.0 did not store that digest.
STATE_PREFIX = "the state of "


def describe_code(value: Any, visited: set[Callable[..., Any]]) -> str:
    """Return a function's source, with the plain data and the same-module functions that it refers to.

    Studies store a digest of this text, so it must not change.
    """
    if isinstance(value, partial):
        return describe_code([value.func, value.args, value.keywords], visited)
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else value
        return str([describe_code(item, visited) for item in items])
    if isinstance(value, np.ndarray):
        return compute_digest(value.tobytes())
    if not inspect.isfunction(value) or value in visited:
        return repr(value) if isinstance(value, int | float | str) else type(value).__name__
    visited.add(value)
    source = repr([value.__code__.co_code, value.__code__.co_names])
    with suppress(OSError):
        source = inspect.getsource(value)
    variables = inspect.getclosurevars(value)
    references = {
        name: other
        for name, other in sorted({**variables.globals, **variables.nonlocals}.items())
        if not inspect.isfunction(other) or other.__module__ == value.__module__
    }
    return source + describe_code([references, value.__defaults__, value.__code__.co_consts], visited)


def compute_state_digest(function: Callable[..., Any]) -> str:
    """Return a digest of all the objects, and all the user's code, that are reachable from `function`.

    Unlike a digest of its pickle, this does not depend on the process, on line numbers or on library code.
    """
    digests: dict[int, tuple[str, Any]] = {}  # Each value is retained, so that its id is not reused.

    def digest_value(value: Any) -> str:
        if isinstance(value, np.generic):
            value = value.item() if value.dtype.char not in "gG" else str(value)
        if type(value) in (type(None), bool, int, float, complex, str, bytes):
            return repr(value)
        if id(value) not in digests:
            digests[id(value)] = "cycle", value
            parts = [digest_value(part) for part in _list_components(value)]
            text = repr(sorted(parts) if isinstance(value, set | frozenset) else parts)
            digests[id(value)] = compute_digest(text.encode()), value
        return digests[id(value)][0]

    return digest_value(function)


def _list_components(value: Any) -> Iterable[Any]:
    """Return the values that determine the behaviour of `value`."""
    if type(value) in (list, tuple, set, frozenset):
        return list(value)
    if type(value) is dict:
        return list(value.items())
    if isinstance(value, np.ndarray):
        return [value.shape, value.tolist() if value.dtype.hasobject else compute_digest(value.tobytes())]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, PurePath):  # The project's directory may move.
        return [os.path.relpath(value)]
    if inspect.ismodule(value):
        return [value.__name__]
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        return []  # An unseeded generator differs in every process.
    if inspect.isclass(value) or inspect.isroutine(value):
        if inspect.ismethod(value):
            return [value.__func__, value.__self__]
        # A library's decorator, such as functools.cache, can wrap the user's function.
        wrapped = [getattr(value, name, None) for name in ("__wrapped__", "func")]
        if inspect.isfunction(value) and not _is_library_file(value.__code__.co_filename):
            return _list_function_components(value)
        if inspect.isclass(value) and not _is_library_module(value.__module__):
            # The other special attributes hold line numbers, annotations and caches.
            attributes = {
                name: member
                for name, member in vars(value).items()
                if not name.startswith(("__", "_abc_"))
                or (inspect.isfunction(member) and "annotate" not in name)
            }
            return [value.__name__, value.__bases__, attributes]
        return [getattr(value, "__name__", ""), *(wrapped if not inspect.isclass(value) else ())]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if inspect.isfunction(wrapped_function := inspect.getattr_static(value, "__wrapped__", None)):
        return [wrapped_function]  # The pickle of a Numba function holds a random identifier.
    with suppress(Exception):
        reduced = copyreg.dispatch_table.get(type(value), lambda _: value.__reduce_ex__(4))(value)
        if not isinstance(reduced, str):
            return [type(value), *reduced[1:3], *(list(items or ()) for items in reduced[3:5])]
    return [type(value).__name__]


def _list_function_components(function: types.FunctionType) -> list[Any]:
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    instructions = (instruction for code in codes for instruction in dis.get_instructions(code))
    names = sorted({each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
    components = [function.__code__, function.__defaults__, function.__kwdefaults__, vars(function)]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # an unassigned variable
            components.append(cell.cell_contents)
    return components + [function.__globals__.get(name) for name in names]


def _is_library_module(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None)
    return _is_library_file(file) if file else name != "__main__" and name in sys.modules


def _is_library_file(path: str) -> bool:
    return "-packages/" in path or path.startswith((sysconfig.get_path("stdlib"), "<frozen"))
