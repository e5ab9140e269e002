"""Runs an op in a wider dtype that has a kernel, where the result is the same."""

from collections.abc import Sequence

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import DType, float32, float64, int16, int32, int64, uint8, uint64
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.infer.inference import schema
from tfthaw.onnx.ir import Node, Value
from tfthaw.onnx.legalize.kernels import has_kernel, main_dtype, only_moves

_WIDER: dict[DType, tuple[DType, ...]] = {
    **dict.fromkeys((dtypes.float16, dtypes.bfloat16), (float32,)),
    float32: (float64,),
    dtypes.bool_: (uint8, int32, int64, float32),
    **dict.fromkeys((dtypes.int8, uint8, int16, dtypes.uint16), (int32, int64, float32)),
    **dict.fromkeys((int32, dtypes.uint32), (int64, float64)),
    uint64: (int64,),
}
# These never compute a new number, so a float that holds their integers serves too.
_SELECTING = frozenset({"MaxPool", "Relu"})
_ORDERING = frozenset({"ArgMax", "ArgMin", "ReduceMax", "ReduceMin", "TopK"})
# These give the same bits for uint64 as for int64.
_BLIND_TO_SIGN = frozenset(
    {"Neg", "CumSum", "Einsum", "ReduceSum", "ReduceSumSquare", "ReduceProd", "NonZero"}
)


def _is_exact(node: Node, own: DType, wide: DType) -> bool:
    if only_moves(node) or own.is_float:
        return True
    if own is uint64:
        return node.op_type in _BLIND_TO_SIGN | _ORDERING
    return not wide.is_float or node.op_type in _SELECTING


def widened(node: Node, pooled: frozenset[DType]) -> Sequence[Value] | None:
    own = main_dtype(node)
    if own in dtypes.NARROW:
        return _in_dtype(node, own, float32 if own.is_float else int32)
    for wide in _WIDER.get(own, ()):
        if has_kernel(node, pooled, wide) and _is_exact(node, own, wide):
            return _in_dtype(node, own, wide)
    return None


def _in_dtype(node: Node, own: DType, wide: DType) -> list[Value]:
    formals = schema(node.op_type)
    variable = formals.input(node.op_type == "Where").type_variable
    # Flipping the top bit puts unsigned numbers in signed order.
    flips = own is uint64 and node.op_type in _ORDERING

    def flipped(value: Value) -> Value:
        return ox.emit("BitwiseXor", value, -(2**63)) if flips else value

    def widen(position: int, value: Value | None) -> Value | None:
        is_data = own.is_float or formals.input(position).type_variable == variable
        return (
            flipped(ox.cast(value, wide)) if value is not None and value.dtype is own and is_data else value
        )

    def narrow(new: Value, old: Value) -> Value:
        if old.dtype is int16 and node.op_type in ("ReduceMax", "ReduceMin"):  # of nothing: the dtype's limit
            new = ox.emit("Clip", new, np.iinfo(np.int16).min, np.iinfo(np.int16).max)
        return ox.cast(flipped(new) if old.dtype is own else new, old.dtype)

    inputs = [widen(position, value) for position, value in enumerate(node.inputs)]
    attrs = {name: wide if item is own else item for name, item in node.attrs.items()}
    results = ox.emit_many(node.op_type, len(node.outputs), *inputs, **attrs)
    return [narrow(new, old) for new, old in zip(results, node.outputs, strict=True)]
