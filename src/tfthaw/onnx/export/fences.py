"""Keeps ONNX Runtime's default optimisers off the parts of a file that they would get wrong.

A fence is a Reshape of a value to its own shape. It copies nothing, and no pattern reaches across it.
"""

from collections.abc import Iterator

import numpy as np

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import add_node, current
from tfthaw.onnx.ir import Block, Node, Value, walk
from tfthaw.onnx.legalize.signed_zeros import signed_values
from tfthaw.onnx.matching import is_moderate, made_by, scalar, with_constant
from tfthaw.onnx.passes import rewrite

_SEEN_THROUGH = ("Cast", "Transpose", "Identity")  # the optimisers move or drop these
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


def fence_off_misfires(block: Block) -> None:
    fenced = {value for node in walk(block.nodes) for value in _misread_values(node)}
    signed = signed_values(block)

    def rule(node: Node) -> list[Value] | None:
        results = _emptied(node) if node.op_type == "Expand" else _not_neutral(node, signed)
        if fenced.isdisjoint(node.outputs):
            return results
        results = results or add_node(node).outputs
        return [_fence(result) for result in results]

    rewrite(block, rule)


def _fence(x: Value) -> Value:
    node = Node("Reshape", [x, ox.shape_of(x)], [Value(x.dtype, x.shape)], current().source, {"allowzero": 1})
    return add_node(node).outputs[0]


def _origin(value: Value | None, *op_types: str) -> Node | None:
    while node := made_by(value, *_SEEN_THROUGH):
        value = node.inputs[0]
    return made_by(value, *op_types)


def _misread_values(node: Node) -> Iterator[Value]:
    """The values on the way to the node that an optimiser would fuse with it."""
    match node.op_type:
        case "Sqrt" if total := _origin(node.inputs[0], "Add"):
            # The layer norm fusions check neither the order of operands nor the exponent.
            if any(_origin(term, "ReduceMean") for term in total.inputs):
                yield from node.outputs
        case "Gather" if numbers := _origin(node.inputs[1], "Range"):
            yield from numbers.outputs  # as a Slice, a limit of -1 would count from the end
        case "MatMul":
            for scaling in (_origin(factor, "Mul", "Div") for factor in node.inputs):
                if scaling and any(scalar(value) is not None for value in scaling.inputs):
                    yield from scaling.outputs  # the product of the unscaled factors may overflow
        case "Add" | "Mul" | "Div" if operands := with_constant(node):
            product = _origin(operands[0], "Conv", "MatMul")
            if product and not is_moderate(operands[1], node.op_type):
                yield from product.outputs
    if node.op_type == "Mul":
        for quotient in (_origin(factor, "Div") for factor in node.inputs):
            if quotient and np.float32(scalar(quotient.inputs[0]) or 0) == 1:
                yield from quotient.outputs  # 1 / x * y would become y / x


def _emptied(expand: Node) -> list[Value] | None:
    """ONNX Runtime drops an Expand that makes no axis longer, also if it takes one from 1 to 0."""
    x, target = expand.operands()
    sizes = ox.contents(target) or ()
    if not (axes := [axis for axis, size in enumerate(sizes, -len(sizes)) if size == 0]):
        return None
    grown = ox.expand(x, ox.where(ox.constant([size == 0 for size in sizes]), 1, target))
    return [ox.emit("Slice", grown, [0] * len(axes), [0] * len(axes), axes)]


def _not_neutral(node: Node, signed: set[Value]) -> list[Value] | None:
    """ONNX Runtime drops arithmetic with a number that is neutral once rounded to float32, or but for -0."""
    operands = with_constant(node) if node.op_type in _NEUTRAL else None
    if operands is None or not operands[0].dtype.is_float or (number := scalar(operands[1])) is None:
        return None
    (x, constant), neutral = operands, _NEUTRAL[node.op_type]
    if abs(number - neutral) > 1e-7 or (node.op_type in ("Sub", "Div") and node.inputs[0] is constant):
        return None
    if number == neutral and (neutral or node.outputs[0] not in signed):
        return None
    opposite = ox.constant(-ox.static(constant), constant.dtype)
    if neutral:
        return [-ox.emit(node.op_type, x, opposite)]
    return [ox.emit("Sum", x, constant if node.op_type == "Add" else opposite)]
