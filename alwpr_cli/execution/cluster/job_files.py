"""The JSON files through which the driver and the array job of one run communicate."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from alwpr_cli.config import Config, parse_config
from alwpr_cli.config.document import ConfigSource
from alwpr_cli.core.runs import Result, Task
from alwpr_cli.errors import UqrunError
from alwpr_cli.execution.cluster.scheduler import ArraySlot
from alwpr_cli.execution.digests import compute_digest
from alwpr_cli.execution.workers.calls import format_call_name
from alwpr_cli.io.files import write_atomically

REQUEST_SUFFIX = ".order"
STARTED_SUFFIX = ".started"
RESULT_SUFFIX = ".result"
# Requests of uqrun 0.1.0 have no version.
REQUEST_VERSION = 2
# Holds `solver.environment` as JSON. Its values may be license keys, so requests hold only the names.
SOLVER_ENVIRONMENT_VARIABLE = "UQRUN_SOLVER_ENVIRONMENT"


@dataclass(frozen=True)
class JobRequest:
    """All that a job needs to execute one task."""

    task: Task
    config: Config
    solver_digest: str
    slot: ArraySlot


@dataclass(frozen=True)
class JobFiles:
    """The files of one run: the driver's request, a marker that the solver started, and the result."""

    stem: Path

    @classmethod
    def for_task(cls, directory: Path, task: Task, solver_digest: str) -> Self:
        """Return the files in `directory` whose name is unique to this task and this solver."""
        digest = compute_digest(json.dumps([_encode_arrays(task.arguments), solver_digest]).encode())
        return cls(directory / f"{format_call_name(task)}-{digest}")

    def get_path(self, suffix: str) -> Path:
        """Return the path of the file with one of this module's suffixes."""
        return self.stem.with_suffix(suffix)

    def write_request(self, request: JobRequest) -> None:
        """Write the request, and delete the start marker of any earlier job."""
        self.get_path(STARTED_SUFFIX).unlink(missing_ok=True)
        task, source = request.task, request.config.source
        settings = request.config.to_json_data()
        content = {
            "version": REQUEST_VERSION,
            "environment_names": list(settings["solver"].pop("environment")),
            "array": request.slot.array_name,
            "index": request.slot.array_index,
            "task": {
                "number": task.number,
                "arguments": _encode_arrays(task.arguments),
                "attempt": task.attempt,
            },
            "solver": request.solver_digest,
            "config": settings,
            "file": str(source.directory / source.path.name),
        }
        self._write_json(REQUEST_SUFFIX, content)

    def read_request(self, solver_environment: Mapping[str, str]) -> JobRequest | None:
        """Return the request with `solver_environment` restored in its config, or None if there is none."""
        if not (content := self._read_json(REQUEST_SUFFIX)):
            return None
        if missing_names := set(content.get("environment_names", ())) - solver_environment.keys():
            raise UqrunError(
                f"the job did not receive solver.environment.{min(missing_names)}. "
                f"Let the scheduler export {SOLVER_ENVIRONMENT_VARIABLE} to the job."
            )
        content["config"]["solver"]["environment"] = dict(solver_environment)
        path, task = Path(content["file"]), content["task"]
        arguments = {
            name: np.array(value) if isinstance(value, list) else value
            for name, value in task["arguments"].items()
        }
        return JobRequest(
            Task(task["number"], arguments, task["attempt"]),
            parse_config(content["config"], source=ConfigSource(path, path.parent)),
            content["solver"],
            ArraySlot(content["array"], content["index"]),
        )

    def read_slot(self) -> ArraySlot | None:
        """Return the slot in the request, or None if there is no request."""
        content = self._read_json(REQUEST_SUFFIX)
        return ArraySlot(content["array"], content["index"]) if content else None

    def has_legacy_request(self, task: Task, config: Config) -> bool:
        """Return whether uqrun 0.1.0 wrote the request, for this task and for these outputs.

        That version's solver digest cannot be recomputed. The resumed study has verified the solver.
        """
        if "version" in self._read_json(REQUEST_SUFFIX) or not (request := self.read_request({})):
            return False
        has_same_outputs = request.config.to_json_data().get("outputs") == config.to_json_data().get(
            "outputs"
        )
        return has_same_outputs and _encode_arrays(request.task.arguments) == _encode_arrays(task.arguments)

    def write_start_marker(self) -> None:
        """Record that the solver is about to start."""
        self._write_json(STARTED_SUFFIX, {})

    def write_result(self, result: Result) -> None:
        """Write every field of `result`."""
        content = {
            "values": _encode_arrays(result.values),
            "failure": result.failure,
            "details": result.details,
            "seconds": result.seconds,
            "dependencies": result.dependencies,
        }
        self._write_json(RESULT_SUFFIX, content)

    def read_result(self) -> Result:
        """Return the result, which must exist."""
        content = self._read_json(RESULT_SUFFIX)
        return Result(
            values={name: np.array(value, float) for name, value in content["values"].items()},
            failure=content["failure"],
            details=content["details"],
            seconds=content["seconds"],
            dependencies=content.get("dependencies", {}),  # Version 0.1.0 wrote none.
        )

    def delete_request(self) -> None:
        """Delete the request, so that a job that starts later does nothing."""
        self.get_path(REQUEST_SUFFIX).unlink(missing_ok=True)

    def delete_all(self) -> None:
        """Delete the files that exist."""
        for suffix in (REQUEST_SUFFIX, STARTED_SUFFIX, RESULT_SUFFIX):
            self.get_path(suffix).unlink(missing_ok=True)

    def _read_json(self, suffix: str) -> dict[str, Any]:
        with suppress(FileNotFoundError):
            return dict(json.loads(self.get_path(suffix).read_bytes()))
        return {}

    def _write_json(self, suffix: str, content: Mapping[str, Any]) -> None:
        with write_atomically(self.get_path(suffix), "w") as file:
            json.dump(content, file)


def _encode_arrays(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {name: np.asarray(value).tolist() for name, value in arrays.items()}
