"""Validation of the values that a solver returns."""

import math
from collections.abc import Mapping

import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.core.derivatives import (
    InvalidDerivativeError,
    Shape,
    derivative_name,
    parse_derivative,
    validate_derivative,
)
from alwpr_cli.core.runs import Result
from alwpr_cli.execution.messages import sanitize_message

# Twenty times the largest benchmarked output. 200 such runs take over 3 GB, and a fit makes several copies.
MAX_VALUE_COUNT = 2_000_000


class InvalidOutputError(Exception):
    """Fails the current run. The message is the cause, in one line."""


def make_failed_result(failure: str, details: str, seconds: float, secrets: Mapping[str, str]) -> Result:
    """Return a failed Result whose texts have no terminal escapes and none of the values of `secrets`."""
    return Result({}, sanitize_message(failure, secrets), sanitize_message(details, secrets), seconds)


def validate_outputs(
    values: Mapping[str, FloatArray], input_shapes: Mapping[str, Shape]
) -> dict[str, FloatArray]:
    """Return `values` in the shapes of `Result.values`, or raise InvalidOutputError.

    Args:
        values: Outputs and derivatives by name, with any number of axes.
        input_shapes: `Config.input_shapes`.
    """
    outputs = {name: value for name, value in values.items() if not parse_derivative(name)}
    if not outputs:
        raise InvalidOutputError("the solver gave no output")
    if (size := sum(value.size for value in outputs.values())) > MAX_VALUE_COUNT:
        raise InvalidOutputError(
            f"{size:,} values are past the limit of {MAX_VALUE_COUNT:,} per run; return fewer"
        )
    for name, value in outputs.items():
        if not value.size:
            raise InvalidOutputError(f"output '{name}' is empty")
        if not (np.isfinite(value).all() if value.ndim else math.isfinite(value)):
            index = int(np.argmin(np.isfinite(value)))
            kind = "NaN" if np.isnan(value.flat[index]) else "infinite"
            location = f" at entry {index}" if value.ndim else ""
            raise InvalidOutputError(f"output '{name}' is {kind}{location}")
        outputs[name] = value.ravel() if value.ndim > 1 else value
    output_shapes = {name: value.shape for name, value in outputs.items()}
    for name, value in values.items():
        if names := parse_derivative(name):
            try:
                shape = validate_derivative(*names, value.shape, output_shapes, input_shapes)
            except InvalidDerivativeError as error:
                raise InvalidOutputError(str(error)) from None
            outputs[derivative_name(*names)] = np.where(np.isfinite(value), value, np.nan).reshape(shape)
    return outputs
