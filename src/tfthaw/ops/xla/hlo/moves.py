"""Ops that make or rearrange tensors."""

from collections.abc import Sequence

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.formats.stablehlo.program import Tensor
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.indices import arange, concat, elements
from tfthaw.ops.common.operands import Size, at_least_zero, dim_of, size, sizes
from tfthaw.ops.xla.hlo.broadcasts import as_shape, broadcast, expanded, transposed
from tfthaw.ops.xla.hlo.table import custom_call, hlo

Ints = Sequence[int]


def is_number(length: Size, number: int) -> bool:
    return isinstance(length, int) and length == number


def is_whole(x: Value, axis: int, length: Size) -> bool:
    """Whether `length` is known to be the size of the axis."""
    return dim_of(length) == x.dims[axis]


def _declared_shape(result: Tensor) -> Value:
    return ox.constant(result.shape, dtypes.int64)


@hlo("constant")
def constant(*, value: Array) -> Value:
    if value.size > 1 and not any(value.strides):
        return expanded(ox.constant(value[(0,) * value.ndim]), ox.vector(*value.shape))
    return ox.constant(value)


@custom_call("AllocateBuffer")
def allocate(*, result: Tensor, result_shapes: Sequence[Value]) -> Value:
    """Its elements may be anything."""
    return expanded(
        ox.zero(result.dtype), as_shape(result_shapes[0]) if result_shapes else _declared_shape(result)
    )


def counting(shape: Value, axis: int, dtype: DType) -> Value:
    length = elements(shape)[axis]
    return broadcast(ox.cast(ox.with_shape(arange(length), [dim_of(length)]), dtype), [axis], shape)


@hlo("iota", "dynamic_iota")
def iota(shape: Value | None = None, *, iota_dimension: int, result: Tensor) -> Value:
    return counting(
        _declared_shape(result) if shape is None else as_shape(shape), iota_dimension, result.dtype
    )


@hlo("broadcast_in_dim", "dynamic_broadcast_in_dim")
def broadcast_in_dim(
    x: Value, shape: Value | None = None, *, broadcast_dimensions: Ints, result: Tensor
) -> Value:
    return broadcast(x, broadcast_dimensions, _declared_shape(result) if shape is None else as_shape(shape))


@hlo("broadcast")
def add_leading_axes(x: Value, *, broadcast_sizes: Ints) -> Value:
    return expanded(x, ox.vector(*broadcast_sizes, *sizes(x)))


@hlo("reshape", "dynamic_reshape")
def reshape(x: Value, shape: Value | None = None, *, result: Tensor) -> Value:
    return ox.reshape(x, _declared_shape(result) if shape is None else as_shape(shape))


@hlo("get_dimension_size")
def dimension_size(x: Value, *, dimension: int) -> Value:
    length = size(x, dimension)
    return ox.constant(length, dtypes.int32) if isinstance(length, int) else ox.cast(length, dtypes.int32)


@hlo("transpose")
def transpose(x: Value, *, permutation: Ints) -> Value:
    return transposed(x, permutation)


@hlo("concatenate")
def concatenate(*parts: Value, dimension: int) -> Value:
    return concat([part for part in parts if part.dims[dimension] != 0] or parts, dimension)


@hlo("reverse")
def reverse(x: Value, *, dimensions: Ints) -> Value:
    if not (count := len(dimensions)):
        return x
    backward = ox.emit("Slice", x, [-1] * count, [-ox.END] * count, list(dimensions), [-1] * count)
    return ox.with_shape(backward, x.shape)


def sliced(x: Value, starts: Sequence[Size], ends: Sequence[Size], strides: Sequence[Size]) -> Value:
    bounds = list(zip(range(x.rank), starts, ends, strides, strict=True))
    cuts = [
        (a, i, j, k)
        for a, i, j, k in bounds
        if not (is_number(i, 0) and is_number(k, 1) and is_whole(x, a, j))
    ]
    if not cuts:
        return x
    axes, starts, ends, strides = zip(*cuts, strict=True)
    result = ox.emit("Slice", x, ox.vector(*starts), ox.vector(*ends), list(axes), ox.vector(*strides))
    # A slice never sticks out, so one from the start has its end for a size.
    known = {
        axis: dim_of(end) for axis, start, end, stride in cuts if is_number(start, 0) and is_number(stride, 1)
    }
    return ox.with_shape(result, [known.get(axis) for axis in range(x.rank)])


@hlo("slice")
def slice_(x: Value, *, start_indices: Ints, limit_indices: Ints, strides: Ints) -> Value:
    return sliced(x, start_indices, limit_indices, strides)


@hlo("real_dynamic_slice")
def real_dynamic_slice(x: Value, starts: Value, limits: Value, strides: Value) -> Value:
    """JAX writes this for any slice whose sizes are not fixed, and clamps the starts itself."""
    return sliced(x, elements(starts), elements(limits), elements(strides))


def _with_gaps(x: Value, fill: Value, axis: int, gap: Size) -> Value:
    """With a gap behind each element, also the last."""
    lengths = sizes(x)
    lengths[axis] = lengths[axis] * (gap + 1)
    return ox.reshape(ox.emit("Pad", ox.unsqueeze(x, axis + 1), ox.vector(0, gap), fill, [axis + 1]), lengths)


def padded(
    x: Value, fill: Value, low: Sequence[Size], high: Sequence[Size], gaps: Sequence[Size] = ()
) -> Value:
    """Negative padding cuts."""
    high = list(high)
    for axis, gap in enumerate(gaps):
        if not is_number(gap, 0):
            length = size(x, axis)
            high[axis] -= gap * (min(length, 1) if isinstance(length, int) else ox.emit("Min", length, 1))
            x = _with_gaps(x, fill, axis, gap)
    edges = [
        (a, i, j)
        for a, i, j in zip(range(x.rank), low, high, strict=True)
        if not (is_number(i, 0) and is_number(j, 0))
    ]
    added = [at_least_zero(amount) for amount in (*low, *high)]
    if not all(is_number(amount, 0) for amount in added):
        changed = {axis for axis, _, _ in edges}
        kept = [None if axis in changed else dim for axis, dim in enumerate(x.dims)]
        x = ox.with_shape(ox.emit("Pad", x, ox.vector(*added), fill), kept)
    for axis, before, after in edges:
        start, cut = at_least_zero(-before), at_least_zero(-after)
        if not (is_number(start, 0) and is_number(cut, 0)):
            x = ox.slice_axis(x, axis, start, size(x, axis) - cut)
    return x


@hlo("pad")
def pad(
    x: Value, fill: Value, *, edge_padding_low: Ints, edge_padding_high: Ints, interior_padding: Ints
) -> Value:
    return padded(x, fill, edge_padding_low, edge_padding_high, interior_padding)


@hlo("dynamic_pad")
def dynamic_pad(x: Value, fill: Value, low: Value, high: Value, gaps: Value) -> Value:
    return padded(x, fill, elements(low), elements(high), elements(gaps))


def pairs(padding: Value) -> list[Size]:
    """The elements of a matrix of paddings, row by row. JAX joins it from rows."""
    node = padding.producer
    if not padding.is_constant and node is not None and node.op_type == "Concat" and not node.attrs["axis"]:
        return [amount for rows in node.operands() for amount in pairs(rows)]
    if not padding.is_constant and node is not None and node.op_type == "Reshape":
        padding = next(node.operands())
    return elements(ox.reshape(padding, [-1]))
