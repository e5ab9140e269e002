"""XLA spells out each broadcast, and drops the axes that it reduces. ONNX needs neither.

Elementwise ops therefore reach behind an Expand or a Squeeze. Those that nothing else uses are dropped.
"""

from collections.abc import Callable, Sequence

from tfthaw.formats.shapes import MAX_RANK
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import add_node, current
from tfthaw.onnx.emitter import Dim, Value
from tfthaw.onnx.ir import Node, named_shape, new_dim
from tfthaw.ops.common.indices import known


def _made_by(x: Value, op_type: str) -> tuple[Value, Value] | None:
    """The two inputs of the node, also for a constant."""
    node = x.producer
    if node is None or node.op_type != op_type or len(node.inputs) != 2:
        return None
    inner, other = node.operands()
    return None if inner.shape is None else (inner, other)


def compact(x: Value) -> Value:
    """What `x` is a broadcast of."""
    return (_made_by(x, "Expand") or (x,))[0]


def as_shape(vector: Value) -> Value:
    """As int64, with a name for each size that the program has computed, such as `batch * length`."""
    node, items = vector.producer, ox.contents(vector)
    if items and None in items and not vector.is_constant and node is not None:
        parts = list(node.operands()) if node.op_type == "Concat" else [vector]
        if len(parts) == len(items):
            for part in parts:
                part.contents = named_shape(ox.contents(part))
            vector.contents = tuple(item for part in parts for item in part.contents or (new_dim(),))
    return ox.as_int64(vector)


def expanded(x: Value, shape: Value, dims: Sequence[Dim | None] | None = None) -> Value:
    """`x` broadcast to an int64 `shape`, which XLA guarantees to cover it."""
    result = Value(x.dtype, named_shape(known(shape) if dims is None else dims))
    if any(isinstance(dim, int) and dim < 0 for dim in result.dims) or x.rank > result.rank:
        raise ValueError(f"it cannot broadcast {x} to {result}")
    if x.shape == result.shape:
        return x
    return add_node(Node("Expand", [x, shape], [result], current().source)).outputs[0]


def transposed(x: Value, order: Sequence[int]) -> Value:
    """Axes that were squeezed out keep their places, so that a transpose back cancels this one."""
    squeeze = _made_by(x, "Squeeze")
    if squeeze is None or squeeze[1].array is None or x.is_constant:
        return ox.transpose(x, order)
    inner, units = squeeze[0], [axis % squeeze[0].rank for axis in ox.static_ints(squeeze[1])]
    others = [axis for axis in range(inner.rank) if axis not in units]
    sources = dict(zip(others, (others[axis] for axis in order), strict=True))
    return ox.squeeze(ox.transpose(inner, [sources.get(axis, axis) for axis in range(inner.rank)]), *units)


def _unsqueezed(x: Value, axes: Sequence[int]) -> Value:
    squeeze = _made_by(x, "Squeeze")
    if squeeze and squeeze[1].array is not None and squeeze[1].array.tolist() == list(axes):
        return squeeze[0]
    return ox.unsqueeze(x, *axes)


def broadcast(x: Value, axes: Sequence[int], shape: Value) -> Value:
    """Axis i of `x` becomes axis `axes[i]` of the result."""
    rank = ox.static_size(shape, 0)
    if len(axes) != x.rank or rank > MAX_RANK or not all(0 <= axis < rank for axis in axes):
        raise ValueError(f"it has the axes {axes} for {x}")
    x = compact(x)
    if x.array is not None:  # such as a bias, which fusions know without leading axes
        x = ox.squeeze(x, *range(next((i for i, dim in enumerate(x.dims) if dim != 1), x.rank)))
    axes = axes[len(axes) - x.rank :]
    if list(axes) != sorted(axes):
        x = transposed(x, sorted(range(x.rank), key=axes.__getitem__))
    first = min(axes, default=rank)
    return expanded(_unsqueezed(x, [axis - first for axis in range(first, rank) if axis not in axes]), shape)


def _on_kept_axes(formula: Callable[..., Value], operands: Sequence[Value]) -> Value:
    squeezes = {x: _made_by(x, "Squeeze") for x in operands if x.rank}
    found = {x: pair for x, pair in squeezes.items() if pair and pair[1].array is not None}
    kinds = {(inner.rank, *ox.static_ints(axes)) for inner, axes in found.values()}
    if len(kinds) != 1 or len(found) < len(squeezes):
        return formula(*operands)
    return ox.squeeze(formula(*(found[x][0] if x in found else x for x in operands)), *kinds.pop()[1:])


def elementwise(formula: Callable[..., Value], *operands: Value) -> Value:
    """The operands have one shape, though their sizes may have other names, or are scalars."""
    rank = max(x.rank for x in operands)
    result = _on_kept_axes(formula, [compact(x) for x in operands])
    expands = {x: _made_by(x, "Expand") for x in operands if x.rank == rank}
    if whole := [x for x, pair in expands.items() if pair is None]:
        return ox.with_shape(result, whole[0].shape)
    x, pair = next(iter(expands.items()))
    assert pair is not None
    return expanded(result, pair[1], x.dims)
