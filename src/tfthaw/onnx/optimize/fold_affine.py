"""Moves padding, and a scale and shift for each channel, into the convolution next to them."""

from collections import Counter
from functools import partial

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import current
from tfthaw.onnx.ir import Block, Node, Value
from tfthaw.onnx.matching import constant_ints, is_moderate, made_by, scalar, varies_along, with_constant
from tfthaw.onnx.passes import rewrite, use_counts


def fold_into_convolutions(block: Block) -> None:
    convolutions = [node for node in block.nodes if node.op_type == "Conv"]
    changes = [with_constant(node) for node in block.nodes if convolutions and node.op_type in ("Mul", "Add")]
    current().evaluate([pair[1] for pair in changes if pair])  # in one session, not in one each
    rewrite(block, partial(_rule, use_counts(block)))


def _rule(uses: Counter[Value], node: Node) -> Value | None:
    if (
        node.kernel
        or node.op_type not in ("Conv", "Mul", "Add")
        or node.outputs[0].dtype is not dtypes.float32
    ):
        return None
    result = _with_padding(node) if node.op_type == "Conv" else _with_affine(node, uses)
    if result is not None:
        uses[result] = uses[node.outputs[0]]
    return result


def _with_padding(conv: Node) -> Value | None:
    pad = made_by(conv.inputs[0], "Pad")
    if pad is None or "pads" not in conv.attrs or pad.attrs.get("mode", "constant") != "constant":
        return None
    x, amounts, fill, axes = [*pad.inputs, None, None][:4]
    pads = constant_ints(amounts)
    if pads is None or axes is not None or (fill is not None and scalar(fill) != 0) or min(pads) < 0:
        return None
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    if any(before[:2] + after[:2]):
        return None
    total = [own + more for own, more in zip(conv.attrs["pads"], before[2:] + after[2:], strict=True)]
    return ox.with_shape(
        ox.emit("Conv", x, *conv.inputs[1:], **{**conv.attrs, "pads": total}), conv.outputs[0].shape
    )


def _with_affine(node: Node, uses: Counter[Value]) -> Value | None:
    if (operands := with_constant(node)) is None:
        return None
    result, change = operands
    conv = made_by(result, "Conv")
    if conv is None or uses[result] != 1 or not varies_along(change, 1, result) or not is_moderate(change):
        return None
    x, weights, bias = [*conv.inputs, None][:3]
    if weights is None or not weights.is_constant or (bias is not None and not bias.is_constant):
        return None
    current().source = conv.source
    change = ox.expand(ox.reshape(change, [-1]), ox.shape_of(weights, 0, 1))
    if node.op_type == "Add":
        bias = change if bias is None else bias + change
    else:
        weights = weights * ox.unsqueeze(change, *range(1, weights.rank))
        bias = None if bias is None else bias * change
    return ox.with_shape(ox.emit("Conv", x, weights, *[bias][: bias is not None], **conv.attrs), result.shape)
