"""A SIMD type for Numba kernels: LANE_COUNT doubles with element-wise +, - and *.

Numba vectorises only innermost loops, through memory. With this type, a block of points stays in vector
registers across the loops over inputs and fields. LLVM maps it to the vector units of the machine.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

# Large enough to hide the latency of a multiplication, and small enough that a block's bounding box lies
# outside most fields.
LANE_COUNT = 32
_IR_VECTOR = ir.VectorType(ir.DoubleType(), LANE_COUNT)
# Callers omit the typing context, which Numba's type annotations do not express.
_intrinsic: Any = intrinsic


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType("lanes")
register_model(_VectorType)(lambda manager, fe_type: models.PrimitiveModel(manager, fe_type, _IR_VECTOR))


def _to_vectors(builder: Any, values: Any) -> list[Any]:
    """Return `values` as LLVM vectors. A scalar is broadcast to all lanes."""
    undefined, zero_mask = _IR_VECTOR(ir.Undefined), ir.VectorType(ir.IntType(32), LANE_COUNT)(None)

    def broadcast_value(value: Any) -> Any:
        first_lane = builder.insert_element(undefined, value, ir.IntType(32)(0))
        return builder.shuffle_vector(first_lane, undefined, zero_mask)

    return [value if value.type == _IR_VECTOR else broadcast_value(value) for value in values]


def _get_types(*numba_types: Any) -> list[Any]:
    return [_VECTOR if numba_type == _VECTOR else types.float64 for numba_type in numba_types]


@_intrinsic
def broadcast_scalar(_typing: Any, value: Any) -> Any:
    return _VECTOR(types.float64), lambda _c, builder, _t, values: _to_vectors(builder, values)[0]


@_intrinsic
def load_row(_typing: Any, array: Any, row: Any) -> Any:
    """Load row `row` of a C-contiguous (..., LANE_COUNT) array, with its leading axes flattened."""

    def generate_code(context: Any, builder: Any, _types: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        address = builder.gep(data, [builder.mul(values[1], values[1].type(LANE_COUNT))])
        return builder.load(builder.bitcast(address, _IR_VECTOR.as_pointer()), align=8)

    return (_VECTOR(array, types.intp), generate_code) if array.layout == "C" else None


@_intrinsic
def get_lane(_typing: Any, vector: Any, index: Any) -> Any:
    return types.float64(_VECTOR, types.intp), lambda _c, builder, _t, args: builder.extract_element(*args)


@_intrinsic
def select_if_less(_typing: Any, value: Any, limit: Any, selected: Any) -> Any:
    """Return, in each lane, `selected` if `value` < `limit`, and else 0."""

    def generate_code(_context: Any, builder: Any, _types: Any, values: Any) -> Any:
        left, right, selected_vector = _to_vectors(builder, values)
        return builder.select(builder.fcmp_ordered("<", left, right), selected_vector, _IR_VECTOR(None))

    return _VECTOR(*_get_types(value, limit, selected)), generate_code


def _overload_operator(operation: Any, instruction: str) -> None:
    def generate_code(_context: Any, builder: Any, _types: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*_to_vectors(builder, values), flags=["contract"])

    apply = _intrinsic(lambda _typing, left, right: (_VECTOR(*_get_types(left, right)), generate_code))
    overload(operation)(
        lambda left, right: (lambda left, right: apply(left, right)) if _VECTOR in (left, right) else None
    )


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
