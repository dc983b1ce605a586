"""A builder of float64 ONNX graphs, with tensors that have NumPy's operators."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from alwpr_cli.errors import UsageError

# Older versions than the library's, so that a runtime from 2024 loads the file.
OPSET_VERSION = 21
IR_VERSION = 10
# A protobuf message holds at most 2 GiB. The remainder is for the nodes.
MAX_CONSTANT_BYTE_COUNT = 2_000_000_000

type Operand = Tensor | ArrayLike


def _create_operator(operator: str, is_reflected: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    def apply_operator(tensor: Tensor, other: Operand) -> Tensor:
        return tensor.graph.add_node(operator, *((other, tensor) if is_reflected else (tensor, other)))

    return apply_operator


class Tensor:
    """A value in a `Graph`. A constant operand keeps its type: write 1.0 for a float64 tensor, not 1."""

    __array_ufunc__ = None  # makes `array + tensor` call `__radd__`

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name = graph, name

    __add__, __radd__ = _create_operator("Add"), _create_operator("Add", True)
    __sub__, __rsub__ = _create_operator("Sub"), _create_operator("Sub", True)
    __mul__, __rmul__ = _create_operator("Mul"), _create_operator("Mul", True)
    __truediv__, __rtruediv__ = _create_operator("Div"), _create_operator("Div", True)
    __matmul__ = _create_operator("MatMul")
    clip_below, clip_above = _create_operator("Max"), _create_operator("Min")

    def apply(self, operator: str, *operands: Operand, **attributes: Any) -> Tensor:
        """Return the result of the ONNX `operator` on this tensor and `operands`."""
        return self.graph.add_node(operator, self, *operands, **attributes)

    def square(self) -> Tensor:
        return self * self

    def select_columns(self, indices: ArrayLike) -> Tensor:
        return self.apply("Gather", np.asarray(indices, np.int64), axis=1)

    def slice_columns(self, start: int, stop: int) -> Tensor:
        return self.apply("Slice", [start], [stop], [1])

    def append_columns(self, *others: Tensor) -> Tensor:
        return self.apply("Concat", *others, axis=1)

    def sum_columns(self) -> Tensor:
        """Return the (n, 1) sums of an (n, k) tensor."""
        return self.apply("ReduceSum", [1])

    def replace_where(self, mask: Operand, replacement: Tensor) -> Tensor:
        return self.graph.add_node("Where", mask, replacement, self)


class Graph:
    """A graph with one input, of shape (points, `column_count`)."""

    def __init__(self, input_name: str, column_count: int) -> None:
        opsets = [helper.make_opsetid("", OPSET_VERSION)]
        self._model = helper.make_model(
            helper.make_graph([], "surrogate", [_declare_tensor(input_name, ["points", column_count])], []),
            ir_version=IR_VERSION,
            opset_imports=opsets,
        )
        self._scope = self._model.graph  # the graph or loop body that receives new nodes
        self._names = (f"uqrun:{index}" for index in count())
        self._scalars: dict[tuple[str, int], str] = {}
        self._constant_byte_count = 0
        self.input = Tensor(self, input_name)
        self._runtime_true = self.input.apply("Size").apply("GreaterOrEqual", 0)

    def add_node(self, operator: str, *operands: Operand, **attributes: Any) -> Tensor:
        """Append a node of the ONNX `operator`, and return its only output."""
        names = [item.name if isinstance(item, Tensor) else self._add_constant(item) for item in operands]
        output = Tensor(self, next(self._names))
        self._scope.node.append(helper.make_node(operator, names, [output.name], **attributes))
        return output

    def map_chunks(
        self, function: Callable[[Tensor], Tensor], rows: Tensor, max_chunk_size: int, column_count: int
    ) -> Tensor:
        """Apply the row-wise `function` to (n, k) `rows` in a loop, for an (n, `column_count`) result.

        The loop bounds the memory of intermediate tensors to that of `max_chunk_size` rows.
        """
        row_count = rows.apply("Shape", end=1)
        # Scan needs chunks of equal size and at least one of them, so the rows are padded.
        chunk_count = row_count / max_chunk_size + 1
        chunk_size = ((row_count + chunk_count - 1) / chunk_count).clip_below(1)
        padding = self.add_node("Concat", [0, 0], chunk_count * chunk_size - row_count, [0], axis=0)
        shape = self.add_node("Concat", chunk_count, chunk_size, [-1], axis=0)
        chunks = rows.apply("Pad", padding).apply("Reshape", shape)

        chunk, outer_scope = Tensor(self, next(self._names)), self._scope
        body = self._scope = helper.make_graph([], "chunk", [_declare_tensor(chunk.name, [None, None])], [])
        body.output.append(_declare_tensor(function(chunk).name, [None, column_count]))
        self._scope = outer_scope
        results = chunks.apply("Scan", body=body, num_scan_inputs=1)
        return results.apply("Reshape", [-1, column_count]).apply("Slice", [0], row_count)

    def add_output(self, name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
        """Declare the (n, size) `tensor` as an output of shape (n, *`shape`)."""
        tensor = tensor if shape else tensor.apply("Squeeze", [1])
        self._model.graph.node.append(helper.make_node("Identity", [tensor.name], [name]))
        self._model.graph.output.append(_declare_tensor(name, ["points", *shape]))

    def get_model(self) -> onnx.ModelProto:
        return self._model

    def _add_constant(self, value: ArrayLike) -> str:
        array = np.asarray(value)
        if array.size > 1 or array.dtype != np.float64:
            return self._add_initializer(array)
        # ONNX Runtime's optimiser rounds a constant with one element to float32, to fuse it into a MatMul
        # or to drop it as 0 or 1. It cannot do so with a value that formally depends on the input.
        if (key := (array.item().hex(), array.ndim)) not in self._scalars:
            name, self._scalars[key] = self._add_initializer(array), next(self._names)
            node = helper.make_node("Where", [self._runtime_true.name, name, name], [self._scalars[key]])
            self._model.graph.node.append(node)
        return self._scalars[key]

    def _add_initializer(self, array: np.ndarray) -> str:
        self._constant_byte_count += array.nbytes
        if self._constant_byte_count > MAX_CONSTANT_BYTE_COUNT:
            raise UsageError(
                f"this surrogate is past the {MAX_CONSTANT_BYTE_COUNT / 1e9:g} GB limit of an ONNX file. Fit "
                "fewer outputs or runs in a study of their own, or share this one with 'uqrun serve'."
            )
        name = next(self._names)
        self._model.graph.initializer.add().CopyFrom(numpy_helper.from_array(array, name))
        return name


def _declare_tensor(name: str, shape: Sequence[str | int | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.DOUBLE, shape)
