"""What the forms share. Each gives a host step for a node, or raises `NoMatchError`."""

from collections.abc import Callable
from typing import Any

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Dim, Node, Value
from tfthaw.runtime.parallel import SHORT_AXIS

Forms = dict[str, Callable[[Node], Value | list[Value]]]


def host_step(node: Node, kernel: Callable[..., Any], *inputs: Value | None) -> Value:
    (result,) = node.outputs
    return ox.host(kernel, inputs, [(result.dtype, result.shape)], name=node.op_type)[0]


def is_short(size: Dim) -> bool:
    return isinstance(size, int) and size <= SHORT_AXIS
