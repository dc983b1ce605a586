"""A surrogate as a model of the UM-Bridge protocol 1.0, independent of the HTTP transport."""

import logging
import reprlib
import threading
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import numpy as np

from alwpr_cli.analysis.fitted import FittedStudy
from alwpr_cli.core.arrays import FloatArray

logger = logging.getLogger(__name__)

type Message = dict[str, Any]

PROTOCOL_VERSION = 1.0
DERIVATIVE_OPERATIONS = ("Gradient", "ApplyJacobian", "ApplyHessian")
# The relative difference that `uqrun predict` also accepts between a constant and a point's value for it.
CONSTANT_TOLERANCE = 1e-9


class ProtocolError(Exception):
    """An error response. `error_type` is one of the protocol's, such as InvalidInput."""

    def __init__(
        self, message: str, error_type: str = "InvalidInput", status: HTTPStatus = HTTPStatus.BAD_REQUEST
    ) -> None:
        super().__init__(message)
        self.status, self.response = status, {"error": {"type": error_type, "message": message}}


class SurrogateModel:
    """Has one input vector, of all input columns, and one output vector per output. Thread-safe."""

    def __init__(self, fitted: FittedStudy, name: str) -> None:
        self.name, self.inputs, self.layout = name, fitted.model.inputs, fitted.layout
        self._predict = fitted.predict
        self._lock = threading.Lock()  # A prediction sets the BLAS thread count of the whole process.
        self._extrapolated_columns: set[str] = set()
        self.operations: dict[str, Callable[[Message], Message]] = {
            "ModelInfo": lambda _: {
                "support": {"Evaluate": True, **dict.fromkeys(DERIVATIVE_OPERATIONS, False)}
            },
            "InputSizes": lambda _: {"inputSizes": [len(self.inputs.columns)]},
            "OutputSizes": lambda request: {
                "outputSizes": list(self.layout.sizes.values()) * len(_get_statistics(request))
            },
            "Evaluate": self._evaluate_point,
            **dict.fromkeys(DERIVATIVE_OPERATIONS, _reject_derivative),
        }

    def get_info(self) -> Message:
        return {"protocolVersion": PROTOCOL_VERSION, "models": [self.name]}

    def handle_request(self, operation: str, request: Any) -> Message:
        """Return the response to the parsed `request` for one of `operations`, or raise ProtocolError."""
        if not isinstance(request, dict) or "name" not in request:
            raise ProtocolError(f"The request must be a JSON object with the 'name' {self.name!r}.")
        if request["name"] != self.name:
            message = f"There is no model {reprlib.repr(request['name'])}. This server has {self.name!r}."
            raise ProtocolError(message, "ModelNotFound")
        return self.operations[operation](request)

    def _evaluate_point(self, request: Message) -> Message:
        statistics, rows = _get_statistics(request), self._parse_input(request.get("input"))
        with self._lock, np.errstate(all="ignore"):
            prediction = self._predict(rows)
            outside_columns = self.inputs.count_outside_support(rows).keys()
            for column in outside_columns - self._extrapolated_columns:
                logger.warning("A request has %s outside its range; such predictions extrapolate.", column)
                self._extrapolated_columns.add(column)
        vectors = [output[statistic].ravel() for statistic in statistics for output in prediction.values()]
        if not all(np.isfinite(vector).all() for vector in vectors):
            names = ", ".join(sorted(outside_columns)) or "the input"
            raise ProtocolError(f"The prediction is not finite: {names} is too far outside its range.")
        return {"output": vectors}

    def _parse_input(self, vectors: Any) -> FloatArray:
        """Return the `input` of a request as a (1, input columns) array."""
        columns = self.inputs.columns
        match vectors:
            case [list(values)] if len(values) == len(columns):
                pass
            case _:
                raise ProtocolError(
                    f"'input' must be a list of one vector with the {len(columns)} values "
                    f"{reprlib.repr(columns)}, not {reprlib.repr(vectors)}."
                )
        for column, value, constant in zip(columns, values, self.inputs.constants.tolist(), strict=True):
            if type(value) not in (int, float):
                raise ProtocolError(f"{column} must be a number, not {reprlib.repr(value)}.")
            if (labels := self.inputs.categories.get(column)) and value not in range(len(labels)):
                raise ProtocolError(f"{column} must be an index of {labels}, from 0, not {value}.")
            if abs(value - constant) > CONSTANT_TOLERANCE * abs(constant):  # false for NaN: not a constant
                raise ProtocolError(f"{column} is {value}, but the study holds it constant at {constant}.")
        return np.array([values], float)


def _get_statistics(request: Message) -> tuple[str, ...]:
    """Return the keys of `FittedStudy.predict` that the `config` of `request` selects."""
    config = request.get("config") or {}
    # An ignored key, such as the original model's mesh level, would give a wrong result without notice.
    if config not in ({}, {"std": True}, {"std": False}):
        raise ProtocolError(f"'config' must be empty or {{\"std\": true}}, not {reprlib.repr(config)}.")
    return ("mean", "std") if config.get("std") else ("mean",)


def _reject_derivative(_request: Message) -> Message:
    raise ProtocolError("This model supports Evaluate only, and no derivatives.", "UnsupportedFeature")
