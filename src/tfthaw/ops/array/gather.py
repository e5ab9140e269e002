"""Ops that read elements by their indices, and those that make indices."""

import math

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.shortcuts import with_shortcut
from tfthaw.ops.common.grouping import unravel
from tfthaw.ops.common.indices import (
    arange,
    are_sizes,
    as_index,
    concat,
    coordinates,
    element_count,
    follows_host,
    ignores_bad_indices,
    merge_axes,
    not_negative,
    on_sizes,
    pick,
    require_shape,
    row_numbers_or_spare,
    size_hint,
    with_spare,
    within,
)
from tfthaw.ops.common.operands import require_rank
from tfthaw.ops.context import Context
from tfthaw.ops.registry import op
from tfthaw.ops.state.variables import read
from tfthaw.runtime.parallel import by_rows

_WIDE_SLICE = 16  # elements. From here on, copying a slice takes longer than finding it.
_MOST_CLASSES_IN_TABLE = 256  # copying rows of a table is the fastest way to one-hot vectors


def _gather(params: Value, indices: Value, axis: int, batch_dims: int) -> Value:
    indices = not_negative(as_index(indices), "indices")  # ONNX itself fails on one that is too large
    if not batch_dims and are_sizes(indices):
        return on_sizes(lambda x: pick(x, indices, axis), params)
    if not batch_dims:
        return pick(params, indices, axis)
    batch = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    axis = ox.normalize_axis(axis, params.rank)
    if not 0 <= batch <= min(axis, indices.rank):
        raise ExecutionError(f"batch_dims={batch_dims} does not fit axis {axis} and its indices")
    if not batch:
        return pick(params, indices, axis)
    inner = indices.rank - batch
    indices = require_shape(indices, "indices", ox.shape_of(params, 0, batch), ox.shape_of(indices, batch))
    moved = ox.transpose(params, [*range(batch), axis, *range(batch, axis), *range(axis + 1, params.rank)])
    found = ox.emit("GatherND", moved, ox.unsqueeze(ox.as_int64(indices), -1), batch_dims=batch)
    ox.with_shape(found, (*indices.dims, *moved.dims[batch + 1 :]))
    between = range(batch + inner, axis + inner)
    order = [*range(batch), *between, *range(batch, batch + inner), *range(axis + inner, found.rank)]
    return ox.transpose(found, order)


@op("Gather", "GatherV2", ignore=["validate_indices"])
def gather(params: Value, indices: Value, axis: Value | None = None, *, batch_dims: int = 0) -> Value:
    return _gather(params, indices, 0 if axis is None else ox.static_int(axis), batch_dims)


@op("ResourceGather", ignore=["validate_indices"])
def resource_gather(handle: Value, indices: Value, *, batch_dims: int, context: Context) -> Value:
    axis = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    return _gather(read(handle, context), indices, axis, axis)


@op("GatherNd")
def gather_nd(params: Value, indices: Value, *, bad_indices_policy: str = "") -> Value:
    depth, given, indices = ox.static_size(indices, -1), indices, ox.as_int64(indices)
    if depth > params.rank or not params.rank:
        raise ExecutionError(f"indices of length {depth} do not fit an input of rank {params.rank}")
    if not depth:
        return ox.expand(params, ox.vector(ox.shape_of(indices, 0, -1), ox.shape_of(params)))
    if ignores_bad_indices(bad_indices_policy):
        rows = row_numbers_or_spare(indices, ox.shape_of(params, 0, depth))
        return pick(with_spare(merge_axes(params, 0, depth), 0), rows)
    found = ox.emit("GatherND", params, not_negative(indices, "indices"))
    ox.with_shape(found, (*indices.dims[:-1], *params.dims[depth:]))
    width = integers(params.dims[depth:])
    is_narrow = width is not None and math.prod(width) < _WIDE_SLICE and indices.rank > 1
    return with_shortcut(found, _gathered_on_host, params, given) if is_narrow else found


def _gathered_on_host(params: Array, indices: Array) -> Array:
    sizes, inner = params.shape[: indices.shape[-1]], params.shape[indices.shape[-1] :]
    table = params.reshape(math.prod(sizes), *inner)

    def look_up(indices: Array) -> Array:
        rows = np.zeros(len(indices), np.int64)
        for column, size in zip(indices.T, sizes, strict=True):
            places = column.astype(np.int64)
            if len(places) and places.view(np.uint64).max() >= size:  # negative ones are huge
                raise ExecutionError(
                    f"index {places[(places < 0) | (places >= size)][0]} is not in [0, {size})"
                )
            rows *= size
            rows += places
        return table.take(rows, 0)

    return by_rows(look_up, indices.reshape(-1, len(sizes))).reshape(indices.shape[:-1] + inner)


@op("ResourceGatherNd")
def resource_gather_nd(handle: Value, indices: Value, *, context: Context) -> Value:
    return gather_nd(read(handle, context), indices)


@op("OneHot")
def one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int) -> Value:
    """ONNX's own OneHot wraps negative indices, and is slower."""
    for value, name in ((depth, "depth"), (on, "on_value"), (off, "off_value")):
        require_rank(value, name, 0)
    classes = arange(not_negative(ox.as_int64(depth), "depth"))
    ox.with_shape(classes, [size_hint(depth)])
    if axis != -1:
        if not 0 <= axis <= indices.rank:
            raise ExecutionError(f"axis {axis} is out of range for indices of rank {indices.rank}")
        classes = ox.unsqueeze(classes, *range(1, indices.rank - axis + 1))

    elif depth.is_constant and (count := ox.static_int(depth)) <= _MOST_CLASSES_IN_TABLE:
        table = ox.where(ox.equal(ox.unsqueeze(arange(count + 1), 1), classes), on, off)
        return pick(table, ox.emit("Clip", ox.as_int64(indices), -1, count))  # both ends mean the last row
    is_on = ox.equal(ox.unsqueeze(ox.as_int64(indices), axis), classes)
    is_real = on.dtype.kind in ("float", "int", "uint", "bool")
    if is_real and on.is_constant and off.is_constant and ox.static(on) == 1 and ox.static(off) == 0:
        return ox.cast(is_on, on.dtype)
    return ox.where(is_on, on, off)


def _where_in_onnx(condition: Value) -> Value:
    return ox.transpose(ox.emit("NonZero", condition), [1, 0])


def _where_on_host(condition: Array) -> Array:
    return unravel(np.flatnonzero(condition), condition.shape)


@op("Where")
def where(condition: Value) -> Value:
    if condition.dtype is not dtypes.bool_:
        condition = ~ox.equal(condition, ox.zero(condition.dtype))
    if not condition.rank:
        raise ExecutionError("its input must not be a scalar")
    if follows_host(condition):  # as in feature columns: NumPy is several times faster, and at hand
        outputs = [(dtypes.int64, [None, condition.rank])]
        return ox.host(_where_on_host, [condition], outputs, name="Where", export=_where_in_onnx)[0]
    return with_shortcut(_where_in_onnx(condition), _where_on_host, condition)


@op("DynamicPartition")
def dynamic_partition(data: Value, partitions: Value, *, num_partitions: int) -> list[Value]:
    partitions = require_shape(partitions, "partitions", ox.shape_of(data, 0, partitions.rank))
    rows = merge_axes(data, 0, partitions.rank)
    owners = within(merge_axes(partitions, 0, partitions.rank), ox.constant(num_partitions, dtypes.int32))

    def chosen(flags: Value) -> Value:
        kept = ox.with_shape(ox.emit("Compress", rows, flags, axis=0), (None, *rows.dims[1:]))
        return kept if rows.rank > 1 else with_shortcut(kept, np.compress, flags, rows)

    return [chosen(ox.equal(owners, part)) for part in range(num_partitions)]


@op("UnravelIndex")
def unravel_index(indices: Value, dims: Value) -> Value:
    sizes = ox.as_int64(require_rank(dims, "dims", 1))
    if indices.rank > 1:
        raise ExecutionError(f"indices must be a scalar or a vector, but have rank {indices.rank}")
    numbers = within(ox.as_int64(indices), element_count(not_negative(sizes, "dims")))
    return ox.cast(concat([ox.unsqueeze(item, 0) for item in coordinates(numbers, sizes)]), indices.dtype)


def _positions(letters: str, within_letters: str) -> list[int]:
    if sorted(letters) != sorted(within_letters) or len(set(letters)) != len(letters):
        raise ExecutionError(f"the formats {letters!r} and {within_letters!r} do not name the same axes")
    return [within_letters.index(letter) for letter in letters]


@op("DataFormatDimMap")
def data_format_dim_map(x: Value, *, src_format: str, dst_format: str) -> Value:
    return pick(ox.constant(_positions(src_format, dst_format), x.dtype), x)


@op("DataFormatVecPermute")
def data_format_vec_permute(x: Value, *, src_format: str, dst_format: str) -> Value:
    if ox.static_size(x, 0) == len(src_format) - 2:  # the spatial axes alone
        src_format, dst_format = (text.replace("N", "").replace("C", "") for text in (src_format, dst_format))
    wanted = [len(src_format), 2][: max(x.rank, 1)]
    return pick(require_shape(x, "x", *wanted), _positions(dst_format, src_format))
