"""A solver that is a model on a UM-Bridge server."""

import json
import logging
import math
import re
import time
from typing import Any

import numpy as np
from pydantic import NonNegativeInt, TypeAdapter, ValidationError

from alwpr_cli.config import Config
from alwpr_cli.config.solver import CREDENTIALS_VARIABLE, UmbridgeSection
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.core.columns import compute_column_slices
from alwpr_cli.core.derivatives import derivative_name
from alwpr_cli.core.runs import Result, Task
from alwpr_cli.core.secrets import REDACTED, redact_secrets
from alwpr_cli.errors import Interrupted, UqrunError, suggest_name
from alwpr_cli.execution.declared_outputs import format_layout, get_declared_layout, split_values
from alwpr_cli.execution.messages import sanitize_message
from alwpr_cli.execution.protocol import Solver
from alwpr_cli.execution.umbridge.client import (
    ConnectionLostError,
    RequestTimeoutError,
    ServerUnavailableError,
    UmbridgeClient,
)
from alwpr_cli.execution.umbridge.jacobian import JacobianPlan
from alwpr_cli.execution.values import (
    MAX_VALUE_COUNT,
    InvalidOutputError,
    make_failed_result,
    validate_outputs,
)
from alwpr_cli.outputs.layout import OutputLayout

logger = logging.getLogger(__name__)

PROTOCOL_VERSION = 1.0
# For requests that evaluate nothing. A load balancer may first have to start a server in a batch job.
METADATA_TIMEOUT_SECONDS = 300.0
# A derivative request can cost as much as a run, so more than this many per run need `gradients: true`.
MAX_DEFAULT_DERIVATIVE_REQUESTS = 10

_URL_CREDENTIALS_PATTERN = re.compile(rf"umbridge\W+https?://(?!{REDACTED}@)[^/\s]*@", re.IGNORECASE)
_VERSION, _NAMES, _SUPPORT = TypeAdapter(float), TypeAdapter(list[str]), TypeAdapter(dict[str, Any])
_SIZES = TypeAdapter(list[NonNegativeInt])
# The C++ server writes NaN as null.
_VECTOR, _VECTORS = TypeAdapter(list[float | None]), TypeAdapter(list[list[float | None]])


class UmbridgeSolver(Solver):
    """The input columns fill the model's input vectors in order, and its output vectors fill the outputs."""

    def __init__(self, config: Config, section: UmbridgeSection) -> None:
        self._config, self._section, self._input_shapes = config, section, config.input_shapes
        # A study stores the config's text, from which it can remove only the credentials that are in use.
        if _URL_CREDENTIALS_PATTERN.search(redact_secrets(config.source.text, section.environment.values())):
            message = "the file has a URL with unused or very short credentials. Remove them from it."
            raise config.make_error(message, "solver")
        declared_layout = get_declared_layout(config)
        self._client = UmbridgeClient(section.umbridge, section.environment.get(CREDENTIALS_VARIABLE, ""))
        self._interruption = ""  # set once the server is unavailable, so that queued runs do not wait for it
        try:
            self._header = {"name": self._select_model(), "config": section.config}
            support = self._query_model("ModelInfo", "support", _SUPPORT)
            self._input_sizes = self._query_model("InputSizes", "inputSizes", _SIZES)
            self._output_sizes = self._query_model("OutputSizes", "outputSizes", _SIZES)
        except (ServerUnavailableError, InvalidOutputError) as error:
            raise UqrunError(f"{self._describe_error(error)}. Check the server and 'solver'.") from None
        if not support.get("Evaluate"):
            raise config.make_error("the model does not support Evaluate. Use another.", "solver", "model")
        sizes = {name: entry.value_count or 1 for name, entry in config.inputs.items()}
        if sum(self._input_sizes) != sum(sizes.values()):
            raise config.make_error(
                f"the model takes {sum(self._input_sizes)} values, in vectors of sizes {self._input_sizes}, "
                f"but there are {sum(sizes.values())} input columns. Define one per value, in that order.",
                "inputs",
            )
        for name in (name for name, entry in config.inputs.items() if entry.categories):
            raise config.make_error(
                "UM-Bridge passes only numbers, not strings. Use numbers.", "inputs", name
            )
        self._layout = _match_outputs(config, declared_layout, self._output_sizes)
        slices = compute_column_slices({name: (size,) for name, size in sizes.items()})
        self._uncertain_slices = {
            name: slices[name] for name, entry in config.inputs.items() if entry.fixed_value is None
        }
        self._derivative_plan = self._select_derivative_plan(support)

    def run(self, task: Task) -> Result:
        if self._interruption:
            raise Interrupted(self._interruption)
        start_time, timeout = time.monotonic(), self._section.timeout
        deadline = start_time + (timeout or math.inf)
        row = np.hstack([task.arguments[name] for name in self._config.inputs])
        vectors = [vector.tolist() for vector in np.split(row, np.cumsum(self._input_sizes[:-1], dtype=int))]
        message = self._header | {"input": vectors}
        try:
            values = validate_outputs(self._evaluate_model(message, deadline), self._input_shapes)
        except ServerUnavailableError as error:
            self._interruption = (
                f"{self._describe_error(error)}. Run {task.number} stays pending. "
                "Repeat the command when the server is available."
            )
            raise Interrupted(self._interruption) from None
        except InvalidOutputError as error:
            failure, details = str(error), f"Model: '{self._header['name']}' at {self._section.umbridge}"
            if isinstance(error, RequestTimeoutError):
                failure = f"timed out after {timeout:g} s"
                details += (
                    "\nThe server continues this call, and waiting for it counts towards later timeouts."
                )
            return make_failed_result(failure, details, time.monotonic() - start_time, self._client.secrets)
        try:
            values |= self._compute_derivatives(message, deadline)
        except (ServerUnavailableError, InvalidOutputError) as error:
            logger.warning(
                "Run %d is kept without derivatives: %s.", task.number, self._describe_error(error)
            )
        return Result(validate_outputs(values, self._input_shapes), seconds=time.monotonic() - start_time)

    def release(self, task: Task, result: Result) -> None:
        """Do nothing: the protocol has no call ids, so there is nothing that a later driver could adopt."""

    def close(self) -> None:
        self._client.close()

    def get_fingerprint(self) -> dict[str, str]:
        settings = self._section.config.items()
        return {
            "solver.umbridge": self._section.umbridge,
            "solver.model": str(self._header["name"]),
            **{f"solver.config.{key}": json.dumps(value, sort_keys=True) for key, value in settings},
            "the model's input sizes": str(self._input_sizes),
            "the model's output sizes": str(self._output_sizes),
            "order of the inputs": ", ".join(self._config.columns),
            "outputs": format_layout(self._layout),
        }

    def _describe_error(self, error: Exception) -> str:
        cause = sanitize_message(str(error), self._client.secrets).rstrip(".")
        return f"the UM-Bridge server {self._section.umbridge}: {cause}"

    def _get_server_info(self) -> dict[str, Any]:
        return self._client.send_request("Info", None, time.monotonic() + METADATA_TIMEOUT_SECONDS)

    def _select_model(self) -> str:
        info, name = self._get_server_info(), self._section.model
        if (version := _get_field(info, "protocolVersion", _VERSION)) != PROTOCOL_VERSION:
            raise InvalidOutputError(f"its protocol version is {version}, not {PROTOCOL_VERSION}")
        names = _get_field(info, "models", _NAMES)
        if name in names or (name is None and len(names) == 1):
            return name or names[0]
        problem = f"the server has no model '{name}'" if name else f"the server has {len(names)} models"
        message = sanitize_message(f"{problem}. {suggest_name(name or '', names)}", {})
        raise self._config.make_error(message, "solver", "model")

    def _query_model[Value](self, operation: str, key: str, adapter: TypeAdapter[Value]) -> Value:
        message = {"name": self._header["name"]} if operation == "ModelInfo" else self._header
        response = self._client.send_request(operation, message, time.monotonic() + METADATA_TIMEOUT_SECONDS)
        return _get_field(response, key, adapter)

    def _evaluate_model(self, message: dict[str, Any], deadline: float) -> dict[str, FloatArray]:
        try:
            response = self._client.send_request("Evaluate", message, deadline)
        except ConnectionLostError as error:
            # Only a server that is still available can have dropped this request because of its input.
            try:
                self._get_server_info()
            except ServerUnavailableError, InvalidOutputError:
                raise error from None
            raise InvalidOutputError(str(error)) from None
        vectors = _get_field(response, "output", _VECTORS)
        if (sizes := list(map(len, vectors))) != self._output_sizes:
            raise InvalidOutputError(f"the output vectors have sizes {sizes}, not {self._output_sizes}")
        return split_values(self._layout, np.concatenate([np.array(vector, float) for vector in vectors]))

    def _select_derivative_plan(self, support: dict[str, Any]) -> JacobianPlan | None:
        """Return the supported plan with the fewest requests, or None if no derivatives are requested."""
        plans = [
            JacobianPlan(operation, self._input_sizes, self._output_sizes, self._uncertain_slices.values())
            for operation in ("Gradient", "ApplyJacobian")
            if support.get(operation) and self._section.gradients is not False
        ]
        plan = min(plans, key=lambda plan: plan.request_count, default=None)
        if self._section.gradients and not plan:
            message = "the model supports neither Gradient nor ApplyJacobian. Remove this key."
            raise self._config.make_error(message, "solver", "gradients")
        if plan and not self._section.gradients and plan.request_count > MAX_DEFAULT_DERIVATIVE_REQUESTS:
            message = "The model's derivatives take %d requests per run. To use them, set solver.gradients."
            logger.info(message, plan.request_count)
            return None
        return plan

    def _compute_derivatives(self, message: dict[str, Any], deadline: float) -> dict[str, FloatArray]:
        if not (plan := self._derivative_plan):
            return {}
        jacobian = np.full((self._layout.size, sum(self._input_sizes)), np.nan)
        for fields, entries in plan.iterate_requests(jacobian):
            response = self._client.send_request(plan.operation, message | fields, deadline)
            if len(vector := _get_field(response, "output", _VECTOR)) != len(entries):
                raise InvalidOutputError(f"{plan.operation} gave {len(vector)} values, not {len(entries)}")
            entries[:] = np.array(vector, float)
        return {
            derivative_name(output_name, input_name): derivatives[..., columns]
            for output_name, derivatives in split_values(self._layout, jacobian).items()
            for input_name, columns in self._uncertain_slices.items()
        }


def _get_field[Value](response: dict[str, Any], key: str, adapter: TypeAdapter[Value]) -> Value:
    try:
        return adapter.validate_python(response.get(key), strict=True)
    except ValidationError:
        raise InvalidOutputError(f"the response has no valid '{key}': {json.dumps(response):.100}") from None


def _match_outputs(config: Config, declared: OutputLayout, sizes: list[int]) -> OutputLayout:
    """Return the layout of the model's concatenated output vectors, which have `sizes`.

    The `declared` outputs name one vector each if they can, and otherwise consecutive entries.
    """
    if not 0 < sum(sizes) <= MAX_VALUE_COUNT:
        message = f"the model returns {sum(sizes):,} values, but a run needs 1 to {MAX_VALUE_COUNT:,}."
        raise config.make_error(message, "solver", "model")
    default_names = ["y"] if len(sizes) == 1 else [f"y{index + 1}" for index in range(len(sizes))]
    shapes = declared.shapes or dict.fromkeys(default_names, ())
    if len(shapes) == len(sizes):
        pairs = list(zip(shapes.items(), sizes, strict=True))
        if all(shape in ((), (size,)) for (_, shape), size in pairs):
            return OutputLayout(
                {name: shape if size == 1 else (size,) for (name, shape), size in pairs if size}
            )
    if declared.size != sum(sizes):
        raise config.make_error(
            f"the model returns {sum(sizes)} values, in vectors of sizes {sizes}, but these outputs take "
            f"{declared.size}. Name each vector, or divide all values, as in {{f: {{}}, v: {{size: 3}}}}.",
            "outputs",
        )
    return declared
