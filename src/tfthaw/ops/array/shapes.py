"""Ops that read or change a tensor's shape, join or split tensors, or fill them."""

from tfthaw import dtypes
from tfthaw.dtypes import DType
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Dim, Value
from tfthaw.onnx.ir import ListNote
from tfthaw.ops.common.elementwise import conjugate
from tfthaw.ops.common.indices import (
    are_sizes,
    concat,
    elements,
    flat,
    known,
    not_negative,
    on_sizes,
    pick,
    require_shape,
)
from tfthaw.ops.common.operands import require_rank
from tfthaw.ops.registry import op


@op("Shape")
def shape(x: Value, *, out_type: DType) -> Value:
    return ox.cast(ox.shape_of(x), out_type)


@op("ShapeN")
def shape_n(values: list[Value], *, out_type: DType) -> list[Value]:
    return [shape(x, out_type=out_type) for x in values]


@op("Size")
def size(x: Value, *, out_type: DType) -> Value:
    return ox.cast(ox.emit("Size", x), out_type)


@op("Rank")
def rank(x: Value) -> Value:
    if x.shape is None:
        return size(ox.shape_of(x), out_type=dtypes.int32)
    return ox.constant(x.rank, dtypes.int32)


def _sizes(x: Value) -> Value:
    """An argument that lists sizes. A scalar stands for a vector of one."""
    if x.shape is not None and x.rank > 1:
        raise ExecutionError(f"its sizes must be a vector, but have rank {x.rank}")
    return flat(ox.as_int64(x))


def _may_be_zero(size: Dim | None) -> bool:
    return size == 0 or not isinstance(size, int)


@op("Reshape")
def reshape(x: Value, sizes: Value) -> Value:
    sizes = _sizes(sizes)
    new, empty_axes = [*(ox.contents(sizes) or ())], 2 if x.shape is None else sum(map(_may_be_zero, x.dims))
    if new.count(-1) != 1 or not any(map(_may_be_zero, new)) or empty_axes < (1 if 0 in new else 2):
        return ox.reshape(x, sizes)
    place, items = new.index(-1), elements(sizes)
    plain = None if 0 in (*new, *(x.shape or ())) else ox.reshape(x, sizes)
    found = None if plain is None else plain.dims[place]
    if plain is not None and isinstance(found, int):  # the open sizes cancel out
        return plain
    # Beside a size of 0, TensorFlow works out the -1 from the sizes on both sides that are not 0.
    has_zero = ox.equal(ox.emit("ReduceProd", sizes), 0)
    if found in (x.shape or ()):
        missing = ox.emit("Max", ox.size_of(x, x.dims.index(found)), ox.as_int64(has_zero))
    else:
        total = ox.emit("ReduceProd", ox.emit("Max", ox.shape_of(x), ox.as_int64(has_zero)))
        missing = total / ox.emit("ReduceProd", ox.emit("Max", sizes, 1))
    return ox.reshape(x, ox.vector(*items[:place], missing, *items[place + 1 :]))


@op("ExpandDims")
def expand_dims(x: Value, axis: Value) -> Value:
    return on_sizes(lambda x: ox.unsqueeze(x, ox.static_int(axis)), x)


@op("Squeeze")
def squeeze(x: Value, *, squeeze_dims: list[int]) -> Value:
    if squeeze_dims and x.shape is None:
        return ox.squeeze(x, *dict.fromkeys(squeeze_dims))
    if squeeze_dims:
        return ox.squeeze(x, *sorted({ox.normalize_axis(axis, x.rank) for axis in squeeze_dims}))
    if x.shape is None or any(isinstance(dim, str) for dim in x.shape):
        return ox.emit("Squeeze", x)
    return ox.squeeze(x, *(axis for axis, dim in enumerate(x.shape) if dim == 1))


@op("Transpose")
def transpose(x: Value, perm: Value) -> Value:
    if (choice := perm.producer) is not None and choice.op_type == "Where" and not perm.is_constant:
        condition, *orders = choice.operands()  # how `tf.vectorized_map` multiplies matrices
        if condition.shape == () and all(order.is_constant for order in orders):
            first, second = orders
            return ox.branch(condition, lambda: [transpose(x, first)], lambda: [transpose(x, second)])[0]
    order = ox.static_ints(perm)
    axes = [ox.normalize_axis(axis, len(order)) for axis in order]
    if len(set(axes)) != len(axes) or (x.shape is not None and x.rank != len(axes)):
        raise ExecutionError(f"{order} is not a permutation of its input's axes")
    return ox.transpose(x, axes)


@op("ConjugateTranspose")
def conjugate_transpose(x: Value, perm: Value) -> Value:
    return transpose(conjugate(x), perm)


@op("Pack")
def pack(values: list[Value], *, axis: int) -> Value:
    return on_sizes(lambda *items: concat([ox.unsqueeze(x, axis) for x in items], axis), *values)


@op("Unpack")
def unpack(x: Value, *, num: int, axis: int) -> list[Value]:
    if x.shape is None or x.dims[ox.normalize_axis(axis, x.rank)] != num:
        found = ox.size_of(x, axis)
        x = ox.checked(x, ox.equal(found, num), f"axis {axis} has size {{}}, not {num}", found)
    return [on_sizes(lambda x, index=index: pick(x, index, axis), x) for index in range(num)]


@op("ConcatV2")
def concat_v2(values: list[Value], axis: Value) -> Value:
    return on_sizes(lambda *items: concat(items, ox.static_int(axis)), *values)


@op("Concat")
def concat_v1(axis: Value, values: list[Value]) -> Value:
    return concat_v2(values, axis)


@op("ParallelConcat", ignore=["shape"])
def parallel_concat(values: list[Value]) -> Value:
    return concat(values)


@op("ConcatOffset")
def concat_offset(axis: Value, shapes: list[Value]) -> list[Value]:
    length = ox.static_size(shapes[0], 0)
    along = ox.normalize_axis(ox.static_int(axis), length)
    mask = ox.constant([position == along for position in range(length)], shapes[0].dtype)
    offsets = [ox.constant([0] * length, mask.dtype)]
    for sizes in shapes:
        fits = ox.equal((sizes - shapes[0]) * (1 - mask), 0)
        ox.require(fits, "the shapes {} and {} cannot be joined", shapes[0], sizes)
        offsets.append(offsets[-1] + sizes * mask)
    return offsets[:-1]


def _split(x: Value, sizes: Value, axis: int, count: int) -> list[Value]:
    lengths = known(sizes)
    fixed = [length for length in lengths if isinstance(length, int)]
    if len(fixed) == count and sum(fixed) == x.dims[axis] and (count == 1 or are_sizes(x)):
        bounds = [sum(fixed[:position]) for position in range(count + 1)]
        return [x] if count == 1 else [ox.slice_axis(x, 0, *bounds[i : i + 2]) for i in range(count)]
    parts = ox.emit_many("Split", count, x, sizes, axis=axis)
    return [
        ox.with_shape(part, (*x.dims[:axis], length, *x.dims[axis + 1 :]))
        for part, length in zip(parts, lengths, strict=True)
    ]


@op("Split")
def split(axis: Value, x: Value, *, num_split: int) -> list[Value]:
    along = ox.normalize_axis(ox.static_int(axis), x.rank)
    total = x.dims[along]
    if isinstance(total, str):  # ONNX fails unless the sizes add up
        sizes = ox.expand(ox.size_of(x, along) / num_split, [num_split])
    elif total % num_split:
        raise ExecutionError(f"{num_split} does not evenly divide the size {total} of axis {along}")
    else:
        sizes = ox.constant([total // num_split] * num_split)
    return _split(x, sizes, along, num_split)


@op("SplitV")
def split_v(x: Value, sizes: Value, axis: Value, *, num_split: int) -> list[Value]:
    along = ox.normalize_axis(ox.static_int(axis), x.rank)
    sizes = require_shape(ox.as_int64(sizes), "size_splits", num_split)
    total = ox.size_of(x, along)
    if sizes.is_constant and (lengths := ox.static_ints(sizes)).count(-1) == 1:
        rest = total - (sum(lengths) + 1)
        sizes = ox.vector(*(rest if length == -1 else length for length in lengths))
    elif not (sizes.is_constant or are_sizes(sizes)) or -1 in known(sizes):
        is_rest = ox.equal(sizes, -1)
        others = ox.emit("ReduceSum", sizes, keepdims=0) + 1
        sizes = ox.where(is_rest, total - others, sizes)
        is_clear = ox.emit("ReduceSum", ox.as_int64(is_rest), keepdims=0) <= 1
        sizes = ox.checked(sizes, is_clear, "only one of size_splits may be -1")
    return _split(x, not_negative(sizes, "size_splits"), along, num_split)


@op("Fill")
def fill(sizes: Value, item: Value) -> Value:
    return ox.expand(item if item.shape == () else ox.reshape(item, []), not_negative(_sizes(sizes), "sizes"))


@op("Empty", ignore=["init"])
def empty(sizes: Value, *, dtype: DType) -> Value:
    return fill(sizes, ox.zero(dtype))


@op("ZerosLike")
def zeros_like(x: Value) -> Value:
    if isinstance(x.note, ListNote):
        from tfthaw.ops.lists import list_access

        return list_access.zeros_like(x)
    if x.dtype.kind == "opaque":
        raise UnsupportedError(f"its input is a {x.dtype}, which only training fills with zeros")
    return ox.expand(ox.zero(x.dtype), ox.shape_of(x))


@op("OnesLike")
def ones_like(x: Value) -> Value:
    return ox.full(ox.shape_of(x), 1, x.dtype)


def _times(a: Dim, b: Dim | None) -> Dim | None:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    return a if b == 1 else b if a == 1 else None


@op("Tile")
def tile(x: Value, multiples: Value) -> Value:
    multiples = require_shape(ox.as_int64(multiples), "multiples", x.rank)
    counts = known(multiples)
    if all(count == 1 for count in counts):
        return x
    multiples = not_negative(multiples, "multiples")
    is_broadcast = all(1 in pair for pair in zip(x.dims, counts, strict=True))
    result = ox.emit("Expand" if is_broadcast else "Tile", x, multiples)
    return ox.with_shape(result, list(map(_times, x.dims, counts)))


@op("BroadcastTo")
def broadcast_to(x: Value, sizes: Value) -> Value:
    sizes = not_negative(_sizes(sizes), "sizes")
    result, wanted = ox.expand(x, sizes), known(sizes)
    require_rank(result, "result", len(wanted))
    if all(have in (1, want) for have, want in zip(x.dims[::-1], wanted[::-1], strict=False)):
        return result
    # ONNX also broadcasts the other way.
    fits = ox.equal(ox.shape_of(x), 1) | ox.equal(ox.shape_of(x), ox.slice_axis(sizes, 0, -x.rank))
    return ox.checked(result, fits, "it cannot broadcast shape {} to {}", ox.shape_of(x), sizes)


@op("BroadcastArgs")
def broadcast_args(first: Value, second: Value) -> Value:
    lengths = [ox.size_of(require_rank(sizes, "shape", 1), 0) for sizes in (first, second)]
    a, b = (
        concat([ox.full([ox.emit("Max", other - own, 0)], 1, sizes.dtype), sizes])
        for sizes, own, other in zip((first, second), lengths, lengths[::-1], strict=True)
    )
    fits = ox.equal(a, 1) | ox.equal(b, 1) | ox.equal(a, b)
    return ox.checked(ox.where(ox.equal(a, 1), b, a), fits, "incompatible shapes: {} and {}", first, second)
