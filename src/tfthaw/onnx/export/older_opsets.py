"""Spells out the ops that an older opset lacks. ONNX's version converter adapts the others."""

import math
from collections.abc import Callable

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Block, Node, Value
from tfthaw.onnx.passes import rewrite


def spell_out_newer_ops(block: Block, opset: int) -> None:
    def rule(node: Node) -> Value | None:
        since, formula = _FORMULAS.get(node.op_type, (0, None))
        return formula(*node.inputs, **node.attrs) if formula and opset < since and not node.kernel else None

    rewrite(block, rule)


def _gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        return 0.5 * x * (1 + ox.emit("Tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
    return 0.5 * x * (1 + ox.emit("Erf", x / math.sqrt(2)))


def _layer_normalization(
    x: Value, scale: Value, bias: Value | None = None, *, axis: int, epsilon: float
) -> Value:
    axes = list(range(axis % x.rank, x.rank))
    centred = x - ox.emit("ReduceMean", x, axes)
    scaled = centred / ox.emit("Sqrt", ox.emit("ReduceMean", centred * centred, axes) + epsilon) * scale
    return scaled if bias is None else scaled + bias


_FORMULAS: dict[str, tuple[int, Callable[..., Value] | None]] = {
    "Gelu": (20, _gelu),
    "LayerNormalization": (17, _layer_normalization),
}
