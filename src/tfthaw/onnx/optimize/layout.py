"""Keeps images with their channels first between convolutions.

Each convolution and pooling comes between two transposes. The one behind it is moved past every node that
can work in either layout, until it meets and cancels the one in front of the next.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Block, Node, Value
from tfthaw.onnx.matching import constant_ints, expect, made_by, with_constant
from tfthaw.onnx.passes import rewrite, use_counts
from tfthaw.onnx.simplify import moves_no_data

MAX_HOISTED = 8
ELEMENTWISE = frozenset(
    {"Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Pow", "PRelu", "Where", "Clip", "Cast"}
    | {"Relu", "LeakyRelu", "Elu", "Selu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Softplus", "Gelu"}
    | {"Abs", "Neg", "Exp", "Log", "Sqrt", "Reciprocal", "Erf", "Floor", "Ceil", "Round", "Sign"}
    | {"Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "IsNaN", "Not", "And", "Or"}
)
REDUCTIONS = frozenset({"ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"})


def sink_transposes(block: Block) -> None:
    rewrite(block, partial(_rule, use_counts(block)))


def _to_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def _to_first(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


def _channels_first(value: Value | None) -> Value | None:
    """The value before its channels were moved to the end, if they just were."""
    node = made_by(value, "Transpose")
    if node is None or len(perm := node.attrs["perm"]) < 3 or perm != _to_last(len(perm)):
        return None
    return node.inputs[0] if node.inputs[0] is not None and node.inputs[0].shape is not None else None


def _rule(uses: Counter[Value], node: Node) -> Value | Sequence[Value] | None:
    if node.kernel or not node.outputs or node.outputs[0].is_constant:
        return None
    if node.op_type == "Transpose":
        return _merged_transpose(node, uses)
    origins = [_channels_first(value) for value in node.inputs]
    origin = next((value for value in origins if value is not None), None)
    if origin is None:
        return None
    if node.op_type in ELEMENTWISE or node.op_type == "Concat":
        return _on_all_inputs(node, origins, origin.rank)
    return None if origins[0] is None else _on_first_input(node, origin)


def _merged_transpose(node: Node, uses: Counter[Value]) -> Value | None:
    (x,), perm = node.operands(), node.attrs["perm"]
    if made_by(x, "Transpose"):
        return ox.transpose(x, perm)
    if len(perm) > 2 and perm == _to_first(len(perm)) and (early := _transposed_early(x, uses)) is not None:
        return early
    # Squeeze-and-excitation reshapes a mean to [batch, 1, 1, channels], only to transpose it back.
    if (reshaping := made_by(x, "Reshape", "Unsqueeze")) and moves_no_data(x, perm):
        source = next(reshaping.operands())
        pooled = next(squeeze.operands()) if (squeeze := made_by(source, "Squeeze")) else source
        if pooled.shape == node.outputs[0].shape:
            return pooled
    return None


def _transposed_early(x: Value, uses: Counter[Value], steps: int = MAX_HOISTED) -> Value | None:
    """`x` with its channels first, by transposing before it is scaled and padded.

    Padding can then join a convolution, and scaling need not broadcast over an axis of three colours.
    """
    node = made_by(x, "Pad", "Add", "Sub", "Mul", "Div")
    operands = with_constant(node) if node and node.op_type != "Pad" else None
    if node is None or not steps or uses[x] != 1 or (node.op_type != "Pad" and operands is None):
        return None
    source = operands[0] if operands else next(node.operands())
    if source.shape is None or x.shape is None or source.rank != x.rank:
        return None
    if (first := _transposed_early(source, uses, steps - 1)) is None:
        first = ox.transpose(source, _to_first(x.rank))
    if node.op_type == "Pad":
        return _padded(node, first)
    return ox.emit(node.op_type, *(first if v is source else _transposed(v, x.rank) for v in node.operands()))


def _on_all_inputs(node: Node, origins: list[Value | None], rank: int) -> Value:
    others = [v for v, origin in zip(node.inputs, origins, strict=True) if v is not None and origin is None]
    expect(all(origin is None or origin.rank == rank for origin in origins))
    expect(all(_is_cheap_to_transpose(value, rank) for value in others))
    attrs = {"axis": _to_last(rank)[node.attrs["axis"]]} if node.op_type == "Concat" else node.attrs
    inputs = [
        origin if origin is not None or value is None else _transposed(value, rank)
        for value, origin in zip(node.inputs, origins, strict=True)
    ]
    return ox.transpose(ox.emit(node.op_type, *inputs, **attrs), _to_last(rank))


def _is_cheap_to_transpose(value: Value, rank: int) -> bool:
    if value.shape is None or value.rank > rank:
        return False
    return value.is_constant or all(size == 1 for size in value.shape[max(value.rank - rank + 1, 0) : -1])


def _transposed(value: Value, rank: int) -> Value:
    if all(size == 1 for size in value.dims):
        return value
    if value.rank == 1 and value.is_constant:
        return ox.reshape(value, [-1, *[1] * (rank - 2)])
    return ox.transpose(ox.unsqueeze(value, *range(rank - value.rank)), _to_first(rank))


def _on_first_input(node: Node, x: Value) -> Value | Sequence[Value] | None:
    op_type, inputs, rank = node.op_type, [*node.inputs, None, None, None], x.rank
    last = _to_last(rank)
    if op_type == "Shape":
        return ox.emit("Gather", ox.shape_of(x), last[node.attrs.get("start", 0) : node.attrs.get("end")])
    if op_type == "Pad" and (padded := _padded(node, x)) is not None:
        return ox.transpose(padded, last)
    if op_type == "Slice" and (axes := constant_ints(inputs[3])):
        moved = [last[axis] for axis in axes]
        return ox.transpose(ox.emit("Slice", x, *node.inputs[1:3], ox.vector(moved), *node.inputs[4:]), last)
    if op_type == "Split":
        attrs = {**node.attrs, "axis": last[node.attrs.get("axis", 0)]}
        return [
            ox.transpose(part, last)
            for part in ox.emit_many("Split", len(node.outputs), x, *node.inputs[1:], **attrs)
        ]
    if op_type in REDUCTIONS and (axes := constant_ints(inputs[1])):
        return _reduction(node, x, sorted({last[axis] for axis in axes}))
    return None


def _padded(pad: Node, x: Value) -> Value | None:
    """What a Pad node does with the channels last, done to `x`, which has them first."""
    if len(pad.inputs) > 3 or not (pads := constant_ints(pad.inputs[1])):
        return None
    moved = [pads[side + axis] for side in (0, x.rank) for axis in _to_first(x.rank)]
    return ox.emit("Pad", x, moved, *pad.inputs[2:], **pad.attrs)


def _reduction(node: Node, x: Value, axes: list[int]) -> Value:
    rank, keeps_axes = x.rank, node.attrs.get("keepdims", 1)
    is_spatial = axes == list(range(2, rank))
    expect(keeps_axes or is_spatial or 1 in axes)
    # Unlike ReduceMean, this works in the blocked layout that ONNX Runtime gives to convolutions.
    if node.op_type == "ReduceMean" and is_spatial and _has_pixels(x):
        result = ox.emit("GlobalAveragePool", x)
    else:
        result = ox.emit(node.op_type, x, axes, keepdims=1)
    return ox.transpose(result, _to_last(rank)) if keeps_axes else ox.squeeze(result, *axes)


def _has_pixels(x: Value) -> bool:
    return x.dtype.name == "float32" and all(isinstance(size, int) and size > 0 for size in x.dims[1:])
