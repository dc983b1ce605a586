"""The worker's request handler for a Python function or a plugin."""

import faulthandler
import importlib
import inspect
import os
import pickle
import sys
import traceback
from base64 import b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from alwpr_cli.core.runs import SEED_NAME
from alwpr_cli.errors import suggest_name
from alwpr_cli.execution.digests import compute_module_digest
from alwpr_cli.execution.workers.worker import Outcome, SolverLoadError
from alwpr_cli.plugins import Plugin

ENTRY_POINT_GROUP = "uqrun.solvers"


class _InvalidReturnValueError(Exception):
    """The function returned something other than real numbers."""


def create_handler(
    config_directory: Path,
    search_path: list[str],
    input_names: list[str] | None = None,
    reference: str = "",
    pickled_function: bytes = b"",
    plugin_name: str = "",
    plugin_options: Mapping[str, Any] | None = None,
) -> tuple[Callable[..., Outcome], dict[str, Any]]:
    """Load the plugin `plugin_name`, `pickled_function`, or the function named by `reference`.

    A function must accept `input_names` as keywords. If that is None, it is an output reader and must accept
    one path. `search_path` is the driver's `sys.path`.
    """
    os.chdir(config_directory)
    sys.path[:] = search_path
    description: dict[str, Any] = {}
    try:
        if plugin_name:
            plugin = _load_plugin(plugin_name, plugin_options or {})
            function = plugin.function
            description = {"inputs": dict(plugin.inputs), "coordinates": dict(plugin.coordinates)}
        elif pickled_function:
            function = pickle.loads(pickled_function)
        else:
            function, module = _load_function(reference, config_directory)
            description = {"sources": _compute_source_digests(module, config_directory)}
    except SolverLoadError:
        raise
    except BaseException as error:
        message = f"loading it raised {_format_exception(error)}\n{_format_traceback(error)}"
        raise SolverLoadError(message.strip()) from None
    description["takes_seed"] = takes_seed = _takes_seed(function)
    if input_names is not None:
        _validate_keywords(function, [*input_names, SEED_NAME] if takes_seed else input_names, "input")
    elif not plugin_name:
        _validate_reader_signature(function)
    return partial(_call_function, function), description


def _load_plugin(name: str, options: Mapping[str, Any]) -> Plugin:
    from importlib.metadata import entry_points

    plugins = entry_points(group=ENTRY_POINT_GROUP)
    if name not in plugins.names:
        raise SolverLoadError(f"no plugin '{name}' is installed. {suggest_name(name, sorted(plugins.names))}")
    factory = plugins[name].load()
    try:
        _validate_keywords(factory, list(options), "option")
        plugin = factory(**options)
    except (SolverLoadError, ValueError, TypeError) as error:
        raise SolverLoadError(str(error), "options") from None
    if not isinstance(plugin, Plugin):
        raise SolverLoadError(f"the entry point '{name}' must return an alwpr_cli.plugins.Plugin.")
    return plugin


def _load_function(reference: str, config_directory: Path) -> tuple[Callable[..., Any], ModuleType]:
    module_name, _, function_name = reference.rpartition(":")
    if module_name.endswith(".py"):
        module = _import_file(config_directory / Path(module_name).expanduser())
    else:
        sys.path.insert(0, str(config_directory))
        module = importlib.import_module(module_name)
    target: Any = module
    for attribute in function_name.split("."):
        if not hasattr(target, attribute):
            functions = [name for name, value in vars(module).items() if callable(value)]
            remedy = suggest_name(attribute, functions) if functions else "Define it."
            raise SolverLoadError(f"{module_name} has no function '{function_name}'. {remedy}")
        target = getattr(target, attribute)
    if not callable(target):
        raise SolverLoadError(f"'{function_name}' in {module_name} is not callable. Name a function.")
    return target, module


def _import_file(path: Path) -> ModuleType:
    """Import `path` without cached bytecode, which misses an edit of equal length within the same second."""
    sys.path.insert(0, str(path.parent))
    module = ModuleType(f"uqrun_{path.stem}" if path.stem in sys.modules else path.stem)
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _compute_source_digests(main_module: ModuleType, config_directory: Path) -> dict[str, str]:
    """Return the digests of `main_module`, and of the imported modules beside it or beside the config."""
    digests = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or not file.endswith(".py"):
            continue
        relative_path = f"{name.replace('.', '/')}{'/__init__' * file.endswith('/__init__.py')}.py"
        is_local = file in (f"{config_directory}/{relative_path}", f"{sys.path[0]}/{relative_path}")
        if module is main_module or (is_local and not name.startswith("alwpr_cli")):
            digests[relative_path] = compute_module_digest(Path(file))
    return digests


def _takes_seed(function: Callable[..., Any]) -> bool:
    """Return whether `function` names the seed as a keyword argument, which no `partial` has bound."""
    try:
        parameter = inspect.signature(function).parameters[SEED_NAME]
    except ValueError, KeyError:
        return False
    is_bound = isinstance(function, partial) and SEED_NAME in function.keywords
    return parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY) and not is_bound


def _validate_keywords(function: Callable[..., Any], keywords: list[str], noun: str) -> None:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # A compiled function may have no signature.
        return
    accepted = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    if not any(p.kind == p.VAR_KEYWORD for p in parameters):
        for name in keywords:
            if name not in accepted:
                unused = [other for other in accepted if other not in keywords]
                remedy = suggest_name(name, unused) if unused else f"Remove the {noun}, or add the argument."
                raise SolverLoadError(f"the {noun} '{name}' is no keyword argument of the function. {remedy}")
    for p in parameters:
        is_required = p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        if is_required and p.name not in keywords:
            raise SolverLoadError(f"the function needs the argument '{p.name}'. Add an {noun} of that name.")


def _validate_reader_signature(function: Callable[..., Any]) -> None:
    try:
        with suppress(ValueError):
            inspect.signature(function).bind("path")
    except TypeError:
        raise SolverLoadError("a reader takes one argument, a path. Change its signature.") from None


def _call_function(
    function: Callable[..., Any],
    timeout: float | None,
    keywords: Mapping[str, Any] | None = None,
    positional: tuple[Any, ...] = (),
    directory: str = "",
) -> Outcome:
    previous_directory = Path.cwd()
    if timeout:
        # This needs no interpreter lock, so it also ends a hang in compiled code, and prints the stack.
        faulthandler.dump_traceback_later(timeout, exit=True, file=2)
    try:
        os.chdir(directory or previous_directory)
        returned = function(*positional, **keywords or {})
        values = returned if isinstance(returned, Mapping) else {"": returned}
        return {"values": {str(name): _encode_array(name, value) for name, value in values.items()}}
    except _InvalidReturnValueError as error:
        return {"failure": str(error)}
    except BaseException as error:
        summary = _format_exception(error)
        return {"failure": summary, "details": f"{_format_traceback(error)}\n{summary}".strip()}
    finally:
        faulthandler.cancel_dump_traceback_later()
        os.chdir(previous_directory)


def _encode_array(name: str, value: Any) -> tuple[tuple[int, ...], str]:
    """Return the shape of `value`, and its entries as little-endian doubles in Base64."""
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biufO" or value is None:
            raise TypeError
        array = array.astype("<f8")
    except TypeError, ValueError:
        subject = f"the value of '{name}'" if name else "the return value"
        raise _InvalidReturnValueError(
            f"{subject} is neither a real number nor an array of them: the function returned {value!r}"
        ) from None
    if hasattr(value, "filled"):
        array[np.ma.getmaskarray(value)] = np.nan
    return array.shape, b64encode(array.tobytes()).decode()


def _format_exception(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def _format_traceback(error: BaseException) -> str:
    """Return the innermost frames of the traceback that belong to the user's code."""
    frames = traceback.extract_tb(error.__traceback__)
    user_frames = [f for f in frames if f.filename != __file__ and "importlib" not in f.filename]
    return "".join(traceback.format_list(user_frames[-10:])).rstrip()
