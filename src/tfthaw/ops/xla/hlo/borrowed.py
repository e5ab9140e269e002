"""Reaches the function of a TensorFlow op that means the same as one of XLA's."""

from typing import Any, cast

from tfthaw.graph.nodes import Node
from tfthaw.graph.op_signatures import standard_signature
from tfthaw.onnx.builder import current
from tfthaw.onnx.emitter import Value
from tfthaw.ops.context import Context, Scope
from tfthaw.ops.registry import find


def graph_op(name: str, *inputs: Value, **attrs: Any) -> list[Value]:
    """For ops that need no scope. `T` is the dtype of the first input."""
    signature, op = standard_signature(name), find(name)
    assert signature is not None and op is not None
    attrs = {**signature.defaults, "T": inputs[0].dtype, **attrs}
    node = Node(current().source.name, name, attrs=attrs, signature=signature)
    return op.lower(Context(node, cast("Scope", None)), inputs)
