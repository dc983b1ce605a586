"""The `outputs` of a solver that returns its values by position: a Dakota driver or a UM-Bridge model."""

from alwpr_cli.config import Config
from alwpr_cli.config.solver import READER_KEYS
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.core.derivatives import Shape, parse_derivative
from alwpr_cli.execution.values import MAX_VALUE_COUNT
from alwpr_cli.outputs.layout import OutputLayout


def get_declared_layout(config: Config) -> OutputLayout:
    """Return the outputs of `config` in order, with the shape (size,) if they have a `size`, and else ()."""
    shapes: dict[str, Shape] = {}
    for index, name in enumerate(config.outputs or ()):
        output = config.outputs[name] if isinstance(config.outputs, dict) else None
        keys = ("outputs", name if output else index)
        if parse_derivative(name):
            raise config.make_error("remove this, and set 'solver.gradients: true'.", *keys)
        if name in shapes:
            raise config.make_error(f"'{name}' is listed twice. Give each output its own name.", *keys)
        for key in READER_KEYS:
            if getattr(output, key, None) is not None:
                raise config.make_error("this solver returns its outputs in order. Remove this.", *keys, key)
        shapes[name] = (output.size,) if output and output.size else ()
    layout = OutputLayout(shapes)
    if layout.size > MAX_VALUE_COUNT:
        raise config.make_error(
            f"{layout.size:,} values are past the limit of {MAX_VALUE_COUNT:,}.", "outputs"
        )
    return layout


def format_layout(layout: OutputLayout) -> str:
    """Return a text such as "f, v (3)" for a scalar and a vector of size 3."""
    return ", ".join(f"{name} ({shape[0]})" if shape else name for name, shape in layout.shapes.items())


def split_values(layout: OutputLayout, values: FloatArray) -> dict[str, FloatArray]:
    """Split (M, ...) `values` into an array per output: (...) for a scalar, and (size, ...) for a vector."""
    return {
        name: values[layout.slices[name]].reshape(shape + values.shape[1:])
        for name, shape in layout.shapes.items()
    }


def require_output_files(config: Config) -> None:
    """Raise UsageError if an output has no source, which only a solver with positional outputs permits."""
    for name, output in config.outputs.items() if isinstance(config.outputs, dict) else ():
        if output.file is None and output.python is None:
            message = "the key 'file' is missing. Name a file of the run directory, or stdout."
            raise config.make_error(message, "outputs", name)
