"""Mends the places where ONNX Runtime lacks a kernel, or computes something else than TensorFlow."""

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Block, Node, Value
from tfthaw.onnx.passes import rewrite

_NARROW = {
    "bfloat16": dtypes.float32,
    "float16": dtypes.float32,
    "int16": dtypes.int32,
    "uint16": dtypes.int32,
}


def _rule(node: Node) -> Value | list[Value] | None:
    if node.kernel or node.bodies or node.op_type == "Cast" or not node.inputs:
        return None
    own = node.outputs[0].dtype if node.op_type == "Where" else next(node.operands()).dtype
    wide = _NARROW.get(own.name) or (
        dtypes.int32 if node.op_type == "Where" and own is dtypes.bool_ else None
    )
    if wide is None:
        return None
    first = int(node.op_type == "Where")
    inputs = [
        ox.cast(v, wide) if v is not None and v.dtype is own and i >= first else v
        for i, v in enumerate(node.inputs)
    ]
    results = ox.emit_many(node.op_type, len(node.outputs), *inputs, **node.attrs)
    return [ox.cast(new, old.dtype) for new, old in zip(results, node.outputs, strict=True)]


def legalize(block: Block, exporting: bool = False) -> None:
    rewrite(block, _rule)
