"""Spells `where(x > 0, x, slope * x)` as arithmetic, which ONNX Runtime runs faster than Where or PRelu."""

import math
from functools import partial

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Block, Node, Value
from tfthaw.onnx.legalize.signed_zeros import signed_values
from tfthaw.onnx.matching import made_by, scalar, with_constant
from tfthaw.onnx.passes import rewrite


def fuse_prelus(block: Block) -> None:
    rewrite(block, partial(_rule, signed_values(block)))


def _rule(signed: set[Value], node: Node) -> Value | None:
    if node.op_type != "Where" or node.kernel or node.outputs[0] in signed:
        return None
    condition, x, scaled = node.operands()
    test = made_by(condition, "Greater", "GreaterOrEqual")
    product = with_constant(made_by(scaled, "Mul"))
    if test is None or product is None or not x.dtype.is_float:
        return None
    keeps_shape = x.shape is not None and x.shape == scaled.shape == condition.shape
    if not (keeps_shape and test.inputs[0] is x and product[0] is x and scalar(test.inputs[1]) == 0):
        return None
    slopes = ox.static(product[1])
    if not (abs(slopes) < math.inf).all():
        return None
    if ((slopes <= 1) & (slopes != 0)).all():
        return ox.emit("Max", x, scaled)
    return ox.emit("Relu", x) + product[1] * ox.emit("Min", x, 0)
