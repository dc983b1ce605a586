"""The names and shapes of derivatives, in tables, configs and solver results."""

import math
import re
from collections.abc import Mapping

from alwpr_cli.errors import suggest_name

type Shape = tuple[int, ...]

_DERIVATIVE_PATTERN = re.compile(r"d\s*\(\s*(.+?)\s*\)\s*/\s*d\s*\(\s*(.+?)\s*\)")


class InvalidDerivativeError(ValueError):
    """A derivative has an unknown output, an unknown input or the wrong shape. The message is one line."""


def derivative_name(output: str, wrt: str) -> str:
    """Return a name such as `d(y)/d(R)`. `wrt` is an input column, or a whole vector input."""
    return f"d({output})/d({wrt})"


def parse_derivative(name: str) -> tuple[str, str] | None:
    """Return the output name and the input name in `d(y)/d(R)`, or None for any other name."""
    match = _DERIVATIVE_PATTERN.fullmatch(name)
    return (match[1], match[2]) if match else None


def validate_derivative(
    output_name: str,
    input_name: str,
    shape: Shape,
    output_shapes: Mapping[str, Shape],
    input_shapes: Mapping[str, Shape],
) -> Shape:
    """Return the shape in which a `Result` holds a derivative, or raise `InvalidDerivativeError`.

    Args:
        output_name: The output that is differentiated.
        input_name: The input column or whole vector input with respect to which it is differentiated.
        shape: The shape of the given values for one run. It may be flattened, but not transposed.
        output_shapes: The shape of each output, () or (size,).
        input_shapes: () for each input column, and (count,) for each vector input.
    """
    name = derivative_name(output_name, input_name)
    for kind, key, shapes in (("output", output_name, output_shapes), ("input", input_name, input_shapes)):
        if key not in shapes:
            raise InvalidDerivativeError(f"{name}: there is no {kind} '{key}'. {suggest_name(key, shapes)}")
    expected = output_shapes[output_name] + input_shapes[input_name]
    is_transposed = len(expected) == 2 and len(shape) > 1 and min(expected) > 1 and shape[-1] != expected[-1]
    if math.prod(shape) != math.prod(expected) or is_transposed:
        raise InvalidDerivativeError(f"{name} has shape {shape}, but should have {expected}")
    return expected
