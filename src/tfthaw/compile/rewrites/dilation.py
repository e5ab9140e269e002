"""Makes one Conv of the SpaceToBatchND, convolution and BatchToSpaceND that TensorFlow dilates with."""

from tfthaw.graph import nodes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.ir import Batched, Node
from tfthaw.onnx.matching import constant_ints, expect, made_by
from tfthaw.ops.array.padding import pad_amounts, padded
from tfthaw.ops.common.indices import pick

_MOST_STEPS = 6
Axes = list[int | None]  # for each axis of a value: the axis of the source that it stands for


def _axes_after(node: Node, axes: Axes) -> Axes:
    if node.op_type == "Transpose":
        return [axes[axis] for axis in node.attrs["perm"]]
    if node.op_type == "Conv":
        return axes
    rank = node.outputs[0].rank
    listed = {axis % max(rank, len(axes)) for axis in constant_ints(node.inputs[-1]) or ()}
    if node.op_type == "Squeeze":
        return [origin for axis, origin in enumerate(axes) if axis not in listed]
    origins = iter(axes)
    return [None if axis in listed else next(origins) for axis in range(rank)]


def _steps_from_batching(x: Value) -> tuple[Batched, list[Node]]:
    steps: list[Node] = []
    while not isinstance(x.note, Batched):
        node = expect(made_by(x, "Transpose", "Squeeze", "Unsqueeze", "Conv"))
        expect(x.shape is not None and len(steps) <= _MOST_STEPS)
        expect(all(value is not None and value.is_constant for value in node.inputs[1:]))
        steps.insert(0, node)
        x = next(node.operands())
    return x.note, steps


def _is_plain(conv: Node) -> bool:
    attrs = conv.attrs
    is_unpadded = attrs.get("auto_pad", "VALID") in ("VALID", "NOTSET") and not any(attrs.get("pads", ()))
    return is_unpadded and {*attrs.get("strides", ()), *attrs.get("dilations", ())} <= {1}


def dilated_convolution(x: Value, *others: Value, node: nodes.Node, **_: object) -> Value:
    """For the BatchToSpaceND of `x`."""
    batched, steps = _steps_from_batching(x)
    block = constant_ints(others[0]) if node.op == "BatchToSpaceND" else [node.attrs["block_size"]] * 2
    expect(block == batched.block)
    crops = pad_amounts(others[-1], len(batched.block))
    axes: list[Axes] = [list(range(batched.source.rank))]
    for step in steps:
        axes.append(_axes_after(step, axes[-1]))
    convs = [(step, seen) for step, seen in zip(steps, axes, strict=False) if step.op_type == "Conv"]
    expect(len(convs) == 1 and axes[-1] == axes[0])
    ((conv, seen),) = convs
    expect(_is_plain(conv) and seen[0] == 0 and seen[1] not in range(1, len(batched.block) + 1))
    result = batched.source
    for step in steps:
        if step is conv:
            result = _convolve(result, conv, seen[2:], batched.block, batched.amounts - crops)
        else:
            result = ox.emit(step.op_type, result, *step.inputs[1:], **step.attrs)
    return result


def _convolve(x: Value, conv: Node, spatial: Axes, block: list[int], amounts: Value) -> Value:
    """Cropping the result is the same as padding the input less."""
    count = len(block)
    places = [axis - 1 if axis is not None and axis <= count else None for axis in spatial]
    befores, afters = ([0 if p is None else pick(amounts, side + p) for p in places] for side in (0, count))
    pads = constant_ints(ox.vector(*befores, *afters))
    if pads is None or min(pads) < 0:
        x, pads = padded(x, ox.vector(0, 0, *befores, 0, 0, *afters)), None
    dilations = [1 if place is None else block[place] for place in places]
    result = ox.emit(
        "Conv", x, *conv.inputs[1:], **{**conv.attrs, "auto_pad": None, "pads": pads, "dilations": dilations}
    )
    kept = [
        dim if place is None else None for dim, place in zip(conv.outputs[0].dims[2:], places, strict=True)
    ]
    return ox.with_shape(result, [x.dims[0], conv.outputs[0].dims[1], *kept])
