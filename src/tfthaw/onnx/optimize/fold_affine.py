"""Moves padding, and a scale and shift for each channel, into the convolution next to them."""

from collections import Counter
from functools import partial

import numpy as np

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import current
from tfthaw.onnx.ir import Block, Node, Value
from tfthaw.onnx.matching import (
    constant_ints,
    expect,
    is_moderate,
    made_by,
    scalar,
    varies_along,
    with_constant,
)
from tfthaw.onnx.passes import rewrite, use_counts


def fold_into_convolutions(block: Block) -> None:
    convolutions = [node for node in block.nodes if node.op_type == "Conv"]
    changes = [with_constant(node) for node in block.nodes if convolutions and node.op_type in ("Mul", "Add")]
    current().evaluate([pair[1] for pair in changes if pair])  # in one session, not in one each
    rewrite(block, partial(_rule, use_counts(block)))


def _rule(uses: Counter[Value], node: Node) -> Value | None:
    if node.kernel or node.op_type not in ("Conv", "Mul", "Add"):
        return None
    expect(node.outputs[0].dtype is dtypes.float32)
    result = _with_padding(node) if node.op_type == "Conv" else _with_affine(node, uses)
    uses[result] = uses[node.outputs[0]]
    return result


def _with_padding(conv: Node) -> Value:
    pad = expect(made_by(conv.inputs[0], "Pad"))
    expect("pads" in conv.attrs and pad.attrs.get("mode", "constant") == "constant")
    x, amounts, fill, axes = [*pad.inputs, None, None][:4]
    pads = expect(constant_ints(amounts))
    expect(axes is None and (fill is None or scalar(fill) == 0) and min(pads) >= 0)
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    expect(not any(before[:2] + after[:2]))
    total = [own + more for own, more in zip(conv.attrs["pads"], before[2:] + after[2:], strict=True)]
    result = ox.emit("Conv", x, *conv.inputs[1:], **{**conv.attrs, "pads": total})
    return ox.with_shape(result, conv.outputs[0].shape)


def _with_affine(node: Node, uses: Counter[Value]) -> Value:
    result, change = expect(with_constant(node))
    conv = expect(made_by(result, "Conv"))
    expect(uses[result] == 1 and varies_along(change, 1, result) and is_moderate(change, node.op_type))
    x, weights, *bias = conv.operands()
    expect(all(value.is_constant for value in (weights, *bias)))
    current().source = conv.source
    by_channel = np.full(ox.static_size(weights, 0), ox.static(change).reshape(-1))
    if node.op_type == "Add":
        bias = [bias[0] + by_channel if bias else ox.constant(by_channel)]
    else:
        weights *= by_channel.reshape(-1, *[1] * (weights.rank - 1))
        bias = [b * by_channel for b in bias]
    return ox.with_shape(ox.emit("Conv", x, weights, *bias, **conv.attrs), result.shape)
