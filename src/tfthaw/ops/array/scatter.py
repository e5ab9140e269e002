"""Ops that write elements at given indices, into a copy of a tensor or into a variable."""

import re
from functools import partial

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.array.shapes import broadcast_to, empty
from tfthaw.ops.array.slicing import MASKS, strided_slice
from tfthaw.ops.common.indices import (
    arange,
    concat,
    element_count,
    flat,
    ignores_bad_indices,
    merge_axes,
    not_negative,
    pick,
    require_shape,
    row_numbers,
    row_numbers_or_spare,
    with_spare,
    within,
)
from tfthaw.ops.common.operands import require_rank
from tfthaw.ops.context import Context
from tfthaw.ops.registry import op
from tfthaw.ops.state.variables import LOCKING, update

_ND_KINDS = ("Update", "Add", "Sub", "Min", "Max")
_KINDS = (*_ND_KINDS, "Mul", "Div")


def _kind(context: Context) -> str:
    """How an update is combined with what is there: the last word of the op's name."""
    return str(re.findall("[A-Z][a-z]+", context.op)[-1])


def _combine_on_host(kind: str, x: Array, rows: Array, updates: Array) -> Array:
    if kind == "Div" and x.dtype.kind in "iu":  # it rounds towards zero
        if not updates.all():
            raise ExecutionError("updates must not contain 0")
        signs, sizes = np.sign(x), np.abs(x).view(f"u{x.itemsize}")
        np.multiply.at(signs, rows, np.sign(updates))
        np.floor_divide.at(sizes, rows, np.abs(updates).view(sizes.dtype))
        return np.asarray(signs * sizes.view(x.dtype))
    result = x.copy()
    (np.divide if kind == "Div" else np.add).at(result, rows, updates)
    return result


def scatter_rows(x: Value, rows: Value, updates: Value, kind: str = "Update") -> Value:
    """Combine `updates[i]` with `x[rows[i]]`, in order. `rows` is an int64 vector, none of it negative."""
    if kind == "Div" or (kind == "Add" and x.dtype is dtypes.string):
        return ox.host(partial(_combine_on_host, kind), [x, rows, updates], [(x.dtype, x.shape)])[0]
    if kind == "Sub":
        kind, updates = "Add", 0 - updates
    if x.dtype.is_float and kind in ("Min", "Max"):  # TensorFlow keeps what is there if either is NaN
        updates = ox.where(ox.emit("IsNaN", updates), np.inf if kind == "Min" else -np.inf, updates)
        return ox.where(ox.emit("IsNaN", x), x, scatter_in_order(x, rows, updates, kind))
    return scatter_in_order(x, rows, updates, kind)


def scatter_in_order(x: Value, rows: Value, updates: Value, kind: str) -> Value:
    """ONNX's ScatterND of rows, which is safe for repeated ones. A NaN wins over any number."""
    reduction = None if kind == "Update" else kind.lower()
    is_distinct = rows.shape == (1,) or (rows.is_constant and len(np.unique(ox.static(rows))) == rows.dims[0])
    if (
        x.rank > 1 and is_distinct
    ):  # ScatterND moves whole rows, on several threads that race for repeated ones
        return ox.emit("ScatterND", x, ox.unsqueeze(rows, 1), updates, reduction=reduction)
    if x.rank == 1:
        return ox.emit("ScatterElements", x, rows, updates, reduction=reduction)
    height = ox.size_of(x, 0)
    if kind == "Update":  # settle where each row comes from, and then move it whole
        origins = scatter_in_order(arange(height), rows, arange(ox.size_of(rows, 0)) + height, kind)
        return ox.with_shape(pick(concat([x, updates]), origins), x.shape)
    width = element_count(ox.shape_of(x, 1))
    places = ox.unsqueeze(ox.emit("Min", rows, height) * width, 1) + arange(width)  # Min stops an overflow
    return ox.reshape(scatter_in_order(flat(x), flat(places), flat(updates), kind), ox.shape_of(x))


def occurrences(numbers: Value, limit: Value) -> Value:
    """How often each number below `limit` is in an int64 vector."""
    ones = ox.full(ox.shape_of(numbers), 1, dtypes.int64)
    return scatter_rows(ox.full([limit], 0, dtypes.int64), numbers, ones, "Add")


def _scatter_slices(x: Value, indices: Value, updates: Value, kind: str) -> Value:
    """`indices` has any shape, and counts along the first axis."""
    shape = ox.vector(ox.shape_of(indices), ox.shape_of(x, 1))
    updates = require_shape(updates, "updates", shape) if updates.rank else ox.expand(updates, shape)
    rows = not_negative(flat(ox.as_int64(indices)), "indices")
    return scatter_rows(x, rows, merge_axes(updates, 0, indices.rank), kind)


def scatter_nd(x: Value, indices: Value, updates: Value, kind: str, bad_indices_policy: str = "") -> Value:
    indices = ox.as_int64(indices)
    if indices.rank < 2:
        raise ExecutionError(f"indices must have rank 2 or more, not {indices.rank}")
    depth, outer = ox.static_size(indices, -1), indices.rank - 1
    if depth > x.rank or not x.rank:
        raise ExecutionError(f"indices of length {depth} do not fit an input of rank {x.rank}")
    shape = ox.vector(ox.shape_of(indices, 0, outer), ox.shape_of(x, depth))
    updates = merge_axes(require_shape(updates, "updates", shape), 0, outer)
    indices, sizes, table = merge_axes(indices, 0, outer), ox.shape_of(x, 0, depth), merge_axes(x, 0, depth)
    if ignores_bad_indices(bad_indices_policy):
        table = scatter_rows(with_spare(table, 0), row_numbers_or_spare(indices, sizes), updates, kind)
        table = ox.slice_axis(table, 0, 0, -1)
    else:
        table = scatter_rows(table, row_numbers(within(indices, sizes), sizes), updates, kind)
    return ox.reshape(table, ox.shape_of(x))


@op("ScatterNd")
def scatter_into_zeros(indices: Value, updates: Value, sizes: Value, *, bad_indices_policy: str) -> Value:
    zeros = empty(require_rank(sizes, "shape", 1), dtype=updates.dtype)
    return scatter_nd(zeros, indices, updates, "Add", bad_indices_policy)


@op("ScatterNdNonAliasingAdd", *(f"TensorScatter{kind}" for kind in _ND_KINDS))
def tensor_scatter(
    x: Value, indices: Value, updates: Value, *, bad_indices_policy: str, context: Context
) -> Value:
    return scatter_nd(x, indices, updates, _kind(context), bad_indices_policy)


@op(*(f"{prefix}ScatterNd{kind}" for prefix in ("", "Resource") for kind in _ND_KINDS), ignore=LOCKING)
def variable_scatter_nd(
    handle: Value, indices: Value, updates: Value, *, bad_indices_policy: str, context: Context
) -> Value | None:
    kind = _kind(context)
    return update(handle, lambda x: scatter_nd(x, indices, updates, kind, bad_indices_policy), context)


@op(*(f"{prefix}Scatter{kind}" for prefix in ("", "Resource") for kind in _KINDS), ignore=LOCKING)
def variable_scatter(handle: Value, indices: Value, updates: Value, *, context: Context) -> Value | None:
    return update(handle, lambda x: _scatter_slices(x, indices, updates, _kind(context)), context)


@op("InplaceUpdate", "InplaceAdd", "InplaceSub")
def inplace(x: Value, rows: Value, updates: Value, *, context: Context) -> Value:
    wrapped = ox.emit("Mod", ox.as_int64(require_rank(rows, "i", 1)), ox.emit("Max", ox.size_of(x, 0), 1))
    return _scatter_slices(x, wrapped, require_rank(updates, "v", x.rank), _kind(context))


@op("TensorStridedSliceUpdate", ignore=MASKS)
def strided_update(
    x: Value, begin: Value, end: Value, strides: Value, new: Value, *, context: Context
) -> Value:
    shape = ox.shape_of(x)
    places = strided_slice(
        ox.reshape(arange(ox.emit("Size", x)), shape), begin, end, strides, context=context
    )
    extra = range(max(new.rank - places.rank, 0))
    new = broadcast_to(ox.squeeze(new, *extra), ox.shape_of(places))
    return ox.reshape(scatter_rows(flat(x), flat(places), flat(new)), shape)


@op("StridedSliceAssign", "ResourceStridedSliceAssign", ignore=MASKS)
def strided_assign(handle: Value, *arguments: Value, context: Context) -> Value | None:
    return update(handle, lambda x: strided_update(x, *arguments, context=context), context)


@op("StridedSliceGrad", ignore=MASKS)
def strided_slice_grad(sizes: Value, *arguments: Value, context: Context) -> Value:
    return strided_update(empty(sizes, dtype=arguments[-1].dtype), *arguments, context=context)


@op("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(indices: list[Value], data: list[Value]) -> Value:
    inner = ox.shape_of(data[0], indices[0].rank)
    parts = [
        merge_axes(require_shape(part, "data", ox.shape_of(places), inner), 0, places.rank)
        for places, part in zip(indices, data, strict=True)
    ]
    rows = not_negative(concat([flat(ox.as_int64(places)) for places in indices]), "indices")
    count = ox.emit("ReduceMax", ox.vector(rows, -1), keepdims=0) + 1
    return scatter_rows(ox.expand(ox.zero(data[0].dtype), ox.vector(count, inner)), rows, concat(parts))


@op("InvertPermutation")
def invert_permutation(x: Value) -> Value:
    places = not_negative(ox.as_int64(require_rank(x, "x", 1)), "x")
    inverse = scatter_rows(ox.full(ox.shape_of(x), -1, dtypes.int64), places, arange(ox.size_of(x, 0)))
    return ox.cast(ox.checked(inverse, inverse >= 0, "{} is not a permutation", x), x.dtype)
