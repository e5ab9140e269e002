"""Lets an op offer a NumPy kernel for large tensors, beside the formula that small ones and files use."""

from collections.abc import Callable

from tfthaw.dtypes import Array
from tfthaw.onnx.builder import add_node, current
from tfthaw.onnx.ir import Node, Value

SHORTCUT = "Shortcut"  # inputs: the formula's result, then the kernel's. Legalising keeps the formula.


def with_shortcut(result: Value, kernel: Callable[..., Array], *inputs: Value) -> Value:
    """`kernel` must give the same result from `inputs`, and reject what the formula rejects."""
    if result.is_constant:
        return result
    output = Value(result.dtype, result.shape)
    add_node(Node(SHORTCUT, [result, *inputs], [output], current().source, {"kernel": kernel}))
    return output
