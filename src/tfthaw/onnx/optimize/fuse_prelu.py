"""Spells `where(x > 0, x, slope * x)` as arithmetic, which ONNX Runtime runs faster than Where or PRelu."""

import math
from functools import partial

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Block, Node, Value
from tfthaw.onnx.legalize.signed_zeros import signed_values
from tfthaw.onnx.matching import expect, made_by, scalar, with_constant
from tfthaw.onnx.passes import rewrite


def fuse_prelus(block: Block) -> None:
    rewrite(block, partial(_rule, signed_values(block)))


def _rule(signed: set[Value], node: Node) -> Value | None:
    if node.op_type != "Where" or node.kernel or node.outputs[0] in signed:
        return None
    condition, x, scaled = node.operands()
    tested, zero = expect(made_by(condition, "Greater", "GreaterOrEqual")).operands()
    factor, slope = expect(with_constant(made_by(scaled, "Mul")))
    expect(x.dtype.is_float and tested is x and factor is x and scalar(zero) == 0)
    expect(x.shape is not None and x.shape == scaled.shape == condition.shape)
    expect((abs(slopes := ox.static(slope)) < math.inf).all())
    if ((slopes <= 1) & (slopes != 0)).all():
        return ox.emit("Max", x, scaled)
    return ox.emit("Relu", x) + slope * ox.emit("Min", x, 0)
