"""Solvers that are Python functions or plugins. The user's code runs only in worker processes."""

import json
import sys
from base64 import b64decode
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from alwpr_cli.config import Config
from alwpr_cli.config.solver import FunctionObject, PluginSection, PythonSection, SolverSection
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.core.derivatives import parse_derivative
from alwpr_cli.core.runs import SEED_NAME, Result, Task
from alwpr_cli.errors import suggest_name
from alwpr_cli.execution.dependencies import make_tracking_scope
from alwpr_cli.execution.digests import compute_digest
from alwpr_cli.execution.environment import build_solver_environment, compute_environment_fingerprint
from alwpr_cli.execution.function_objects import STATE_PREFIX, compute_state_digest, describe_code
from alwpr_cli.execution.protocol import Solver
from alwpr_cli.execution.seeds import SEED_FINGERPRINT, compute_run_seed
from alwpr_cli.execution.values import (
    InvalidOutputError,
    make_failed_result,
    validate_outputs,
)
from alwpr_cli.execution.workers.calls import DurableCallStore
from alwpr_cli.execution.workers.pool import WorkerPool
from alwpr_cli.execution.workers.worker import Outcome
from alwpr_cli.plugins import Coordinates


def _start_pool(config: Config, keys: tuple[str, ...], **options: Any) -> tuple[WorkerPool, dict[str, Any]]:
    """Return a pool for the code that `config` names at `keys`, and its first worker's description."""
    assert config.solver
    options["config_directory"] = config.source.directory.absolute()
    options["search_path"] = [str(Path(entry).absolute()) for entry in sys.path]
    environment = build_solver_environment(config.solver.cores)
    if keys[0] == "solver":
        environment |= config.solver.environment
    pool = WorkerPool(
        "alwpr_cli.execution.workers.worker_python", options, environment, config.solver.environment
    )
    description = pool.describe_solver()
    if "failure" in description:
        pool.close()
        message = f"while loading it, {description['failure']}.\n{description.get('details', '')}"
        raise config.make_error(message.strip(), *keys)
    if "load_error" in description:
        pool.close()
        raise config.make_error(description["load_error"], *keys[:-1], description["key"] or keys[-1])
    takes_seed = description["takes_seed"] and keys[0] == "solver" and SEED_NAME not in config.inputs
    description["fingerprint"] = description.get("sources", {}) | (SEED_FINGERPRINT if takes_seed else {})
    return pool, description


def decode_returned_values(outcome: Outcome) -> dict[str, FloatArray]:
    """Return the function's return values by name. A bare number or array has the name ""."""
    if "failure" in outcome:
        raise InvalidOutputError(outcome["failure"])
    return {
        name: np.frombuffer(b64decode(data), "<f8").reshape(shape).copy()
        for name, (shape, data) in outcome["values"].items()
    }


class PythonSolver(Solver):
    def __init__(
        self,
        config: Config,
        section: SolverSection,
        runs_directory: Path,
        pool: WorkerPool,
        fingerprint: dict[str, str],
        coordinates: Mapping[str, Coordinates],
    ) -> None:
        self._expected_outputs = list(config.outputs or ())
        self._input_shapes = config.input_shapes
        self._coordinates = coordinates
        self._fingerprint = fingerprint | compute_environment_fingerprint(section.environment)
        self._secrets, self._study_seed = section.environment, config.seed
        self._calls = DurableCallStore(pool, runs_directory, self._fingerprint, config)

    def run(self, task: Task) -> Result:
        keywords = dict(task.arguments)
        if SEED_NAME in self._fingerprint:
            keywords[SEED_NAME] = compute_run_seed(self._study_seed, task.number)
        outcome = self._calls.execute_call(task, lambda: {"keywords": keywords})
        try:
            values = self._select_outputs(decode_returned_values(outcome))
            result = Result(validate_outputs(values, self._input_shapes), seconds=outcome["seconds"])
        except InvalidOutputError as error:
            self._calls.raise_if_disk_full(task, str(error))
            result = make_failed_result(
                str(error), outcome.get("details", ""), outcome["seconds"], self._secrets
            )
        result.dependencies.update(outcome.get("dependencies", {}))
        return result

    def release(self, task: Task, result: Result) -> None:
        self._calls.delete_record(task)

    def close(self) -> None:
        self._calls.close()

    def get_fingerprint(self) -> dict[str, str]:
        names = self._expected_outputs
        return self._fingerprint | ({"outputs": ", ".join(names)} if names else {})

    def get_coordinates(self) -> Mapping[str, Coordinates]:
        return self._coordinates

    def _select_outputs(self, values: dict[str, FloatArray]) -> dict[str, FloatArray]:
        """Apply the config's list of `outputs`: it names a bare result or its entries, or filters a dict."""
        expected = self._expected_outputs
        if list(values) == [""]:
            if len(expected) < 2:
                return {expected[0] if expected else "y": values[""]}
            if (shape := values[""].shape)[:1] != (len(expected),):
                raise InvalidOutputError(f"the function returned shape {shape} for {len(expected)} outputs")
            return {name: values[""][index, ...] for index, name in enumerate(expected)}
        for name in expected:
            if name not in values:
                raise InvalidOutputError(f"the function returned no '{name}'. {suggest_name(name, values)}")
        derivatives = [name for name in values if (pair := parse_derivative(name)) and pair[0] in expected]
        return {name: values[name] for name in (*expected, *derivatives)} if expected else values


def load_function(
    config: Config, keys: tuple[str, ...], reference: str, **options: Any
) -> tuple[WorkerPool, dict[str, str]]:
    """Return a worker pool for a function, and the fingerprint of its code.

    Args:
        config: The config that names the function.
        keys: The key path of `reference` in `config`, for error messages.
        reference: "file.py:function", "package.module:function" or a FunctionObject.
        options: Further arguments of `worker_python.create_handler`.
    """
    if not isinstance(reference, FunctionObject):
        if (module_name := reference.rpartition(":")[0]).endswith(".py"):
            config.resolve_path(module_name, *keys)
        pool, description = _start_pool(config, keys, reference=reference, **options)
        return pool, {".".join(keys): reference.rpartition("/")[2], **description["fingerprint"]}

    import cloudpickle

    try:
        pickled_function = cloudpickle.dumps(reference.function)
    except Exception as error:
        remedy = "Put it in a file, and name it as 'file.py:function'."
        raise config.make_error(f"it cannot be pickled for a worker ({error}). {remedy}", *keys) from None
    fingerprint = {
        ".".join(keys): str(reference),
        f"the code of {reference}": compute_digest(describe_code(reference.function, set()).encode()),
        f"{STATE_PREFIX}{reference}": compute_state_digest(reference.function),
    }
    pool, description = _start_pool(config, keys, pickled_function=pickled_function, **options)
    return pool, fingerprint | description["fingerprint"]


def make_function_solver(config: Config, section: PythonSection, runs_directory: Path) -> Solver:
    file = config.source.directory / Path(section.python.rpartition(":")[0]).expanduser()
    scope = make_tracking_scope(config, runs_directory, [file.parent] if file.suffix == ".py" else [])
    pool, fingerprint = load_function(
        config, ("solver", "python"), section.python, input_names=list(config.inputs), tracking_scope=scope
    )
    return PythonSolver(config, section, runs_directory, pool, fingerprint, {})


def make_plugin_solver(config: Config, section: PluginSection, runs_directory: Path) -> Solver:
    scope = make_tracking_scope(config, runs_directory)
    pool, description = _start_pool(
        config,
        ("solver", "plugin"),
        plugin_name=section.plugin,
        plugin_options=section.options,
        tracking_scope=scope,
    )
    if (counts := description["inputs"]) != {
        name: entry.value_count for name, entry in config.inputs.items()
    }:
        pool.close()
        names = [name + (f" (count: {count})" if count else "") for name, count in counts.items()]
        raise config.make_error(
            f"the plugin '{section.plugin}' takes {', '.join(names)}. Define exactly these.", "inputs"
        )
    fingerprint = {"solver.plugin": section.plugin, **description["fingerprint"]} | {
        f"solver.options.{name}": json.dumps(value, default=str) for name, value in section.options.items()
    }
    return PythonSolver(config, section, runs_directory, pool, fingerprint, description["coordinates"])
