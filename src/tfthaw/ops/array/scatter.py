"""Ops that write elements at given indices, into a copy of a tensor or into a variable."""

import math
import re
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.shortcuts import with_shortcut
from tfthaw.ops.array.shapes import broadcast_to, empty
from tfthaw.ops.array.slicing import MASKS, Subscript, strided_slice
from tfthaw.ops.common.grouping import runs_by_length, stable_order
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
from tfthaw.ops.common.operands import require_min_rank, require_rank
from tfthaw.ops.context import Context
from tfthaw.ops.registry import op
from tfthaw.ops.state.variables import LOCKING, read_to_change, update_in_place
from tfthaw.runtime.parallel import PART_ELEMENTS, in_parallel, in_parallel_if_slow, parts_of

PLAIN_NUMBERS = (dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64)
WIDE_ROW = 8  # from here on, sorting the rows costs less than finding each element
_NO_PERMUTATION = "{} is not a permutation"
_ND_KINDS = ("Update", "Add", "Sub", "Min", "Max")
_KINDS = (*_ND_KINDS, "Mul", "Div")
UFUNCS: dict[str, np.ufunc] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Min": np.minimum,
    "Max": np.maximum,
}


def _kind(context: Context) -> str:
    """How an update is combined with what is there: the last word of the op's name."""
    return str(re.findall("[A-Z][a-z]+", context.op)[-1])


def _check_rows(x: Array, rows: Array) -> None:
    if rows.size and rows.max() >= len(x):
        raise ExecutionError(f"index {rows.max()} is not in [0, {len(x)})")


def _accumulate(combine: np.ufunc, x: Array, rows: Array, updates: Array) -> None:
    """`combine.at(x, rows, updates)`, which is quick only for vectors."""
    width = math.prod(x.shape[1:])
    if width < WIDE_ROW or updates.size < PART_ELEMENTS or x.dtype.kind not in "iuf" or x.itemsize < 4:
        places = rows if width == 1 else (rows[:, None] * width + np.arange(width)).ravel()
        combine.at(x.reshape(-1), places, updates.ravel())
        return
    rows = np.where(rows < 0, rows + len(x), rows)
    order = stable_order(rows, len(x))

    def combine_runs(places: Array) -> None:
        sources = order.take(places)
        targets, terms = rows.take(sources[0]), updates.take(sources, 0)
        combine(x.take(targets, 0), terms[0], out=terms[0])
        x[targets] = combine.reduce(terms, 0, x.dtype, initial=None)

    in_parallel_if_slow(combine_runs, runs_by_length(rows.take(order), width))


def _accumulated(kind: str, x: Array, rows: Array, updates: Array) -> Array:
    """`scatter_in_order` in NumPy."""
    _check_rows(x, rows)
    _accumulate(UFUNCS[kind], result := x.copy(), rows, updates)
    return result


def _combine_in_place(kind: str, x: Array, rows: Array, updates: Array) -> None:
    """`scatter_rows` in NumPy, for a contiguous `x`. It touches no other row."""
    _check_rows(x, rows)
    if kind == "Update":
        x[rows] = updates
    elif kind == "Div" and x.dtype.kind in "iu":  # it rounds towards zero
        if not updates.all():
            raise ExecutionError("updates must not contain 0")
        touched, places = np.unique(rows, return_inverse=True)
        signs, sizes = np.sign(x[touched]), np.abs(x[touched]).view(f"u{x.itemsize}")
        np.multiply.at(signs, places, np.sign(updates))
        np.floor_divide.at(sizes, places, np.abs(updates).view(sizes.dtype))
        x[touched] = signs * sizes.view(x.dtype)
    else:
        if kind in ("Min", "Max") and (is_nan := updates != updates).any():
            updates = np.where(is_nan, x[rows], updates)
        _accumulate(UFUNCS[kind], x, rows, updates)


def _combine_on_host(kind: str, x: Array, rows: Array, updates: Array) -> Array:
    _combine_in_place(kind, result := x.copy(), rows, updates)
    return result


def scatter_rows(x: Value, rows: Value, updates: Value, kind: str = "Update") -> Value:
    """Combine `updates[i]` with `x[rows[i]]`, in order. `rows` is an int64 vector, none of it negative."""
    if kind == "Div" or (kind == "Add" and x.dtype is dtypes.string):
        return ox.host(partial(_combine_on_host, kind), [x, rows, updates], [(x.dtype, x.shape)])[0]
    if kind == "Sub":
        kind, updates = "Add", 0 - updates
    if x.dtype.is_float and kind in ("Min", "Max"):  # TensorFlow keeps what is there if either is NaN
        numbers = ox.where(ox.emit("IsNaN", updates), np.inf if kind == "Min" else -np.inf, updates)
        result = ox.where(ox.emit("IsNaN", x), x, _scatter_in_onnx(x, rows, numbers, kind))
        is_plain = x.dtype in PLAIN_NUMBERS
        return (
            with_shortcut(result, partial(_combine_on_host, kind), x, rows, updates) if is_plain else result
        )
    return scatter_in_order(x, rows, updates, kind)


def scatter_in_order(x: Value, rows: Value, updates: Value, kind: str) -> Value:
    """ONNX's ScatterND of rows, which is safe for repeated ones. A NaN wins over any number."""
    result = _scatter_in_onnx(x, rows, updates, kind)
    if kind == "Update" or x.dtype not in PLAIN_NUMBERS:
        return result
    return with_shortcut(result, partial(_accumulated, kind), x, rows, updates)


def _scatter_in_onnx(x: Value, rows: Value, updates: Value, kind: str) -> Value:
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
    return ox.reshape(_scatter_in_onnx(flat(x), flat(places), flat(updates), kind), ox.shape_of(x))


def occurrences(numbers: Value, limit: Value) -> Value:
    """How often each number below `limit` is in an int64 vector."""
    ones = ox.full(ox.shape_of(numbers), 1, dtypes.int64)
    counts = scatter_rows(ox.full([limit], 0, dtypes.int64), numbers, ones, "Add")
    return with_shortcut(counts, _counted, numbers, limit)


def _counted(numbers: Array, limit: Array) -> Array:
    counts = np.zeros(limit.item(), np.int64)
    _check_rows(counts, numbers)
    np.add.at(counts, numbers, 1)
    return counts


def _slices_as_rows(x: Value, indices: Value, updates: Value) -> tuple[Value, Value]:
    """The arguments for `scatter_rows`. `indices` has any shape, and counts along the first axis."""
    require_min_rank(x, "input", 1)
    shape = ox.vector(ox.shape_of(indices), ox.shape_of(x, 1))
    updates = require_shape(updates, "updates", shape) if updates.rank else ox.expand(updates, shape)
    return not_negative(flat(ox.as_int64(indices)), "indices"), merge_axes(updates, 0, indices.rank)


@dataclass(frozen=True)
class _NdScatter:
    """Scatters into a tensor whose first `depth` axes count as one. A bad index may lead to a spare row."""

    kind: str
    depth: int
    has_spare: bool

    @classmethod
    def parse(
        cls, x: Value, indices: Value, updates: Value, kind: str, policy: str
    ) -> tuple["_NdScatter", Value, Value]:
        indices = ox.as_int64(indices)
        if indices.rank < 2:
            raise ExecutionError(f"indices must have rank 2 or more, not {indices.rank}")
        depth, outer = ox.static_size(indices, -1), indices.rank - 1
        if depth > x.rank or not x.rank:
            raise ExecutionError(f"indices of length {depth} do not fit an input of rank {x.rank}")
        shape = ox.vector(ox.shape_of(indices, 0, outer), ox.shape_of(x, depth))
        updates = merge_axes(require_shape(updates, "updates", shape), 0, outer)
        indices, sizes = merge_axes(indices, 0, outer), ox.shape_of(x, 0, depth)
        if ignores_bad_indices(policy):
            return cls(kind, depth, True), row_numbers_or_spare(indices, sizes), updates
        return cls(kind, depth, False), row_numbers(within(indices, sizes), sizes), updates

    def into_copy(self, x: Value, rows: Value, updates: Value) -> Value:
        table = merge_axes(x, 0, self.depth)
        table = scatter_rows(with_spare(table, 0) if self.has_spare else table, rows, updates, self.kind)
        return ox.reshape(ox.slice_axis(table, 0, 0, -1) if self.has_spare else table, ox.shape_of(x))

    def in_place(self, x: Array, rows: Array, updates: Array) -> None:
        table = x.reshape(math.prod(x.shape[: self.depth]), *x.shape[self.depth :])
        kept = rows < len(table) if self.has_spare else slice(None)
        _combine_in_place(self.kind, table, rows[kept], updates[kept])


def scatter_nd(x: Value, indices: Value, updates: Value, kind: str, bad_indices_policy: str = "") -> Value:
    scatter, rows, updates = _NdScatter.parse(x, indices, updates, kind, bad_indices_policy)
    return scatter.into_copy(x, rows, updates)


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
    x = read_to_change(handle, context)
    scatter, *inputs = _NdScatter.parse(x, indices, updates, _kind(context), bad_indices_policy)
    return update_in_place(handle, scatter.in_place, inputs, context, scatter.into_copy)


@op(*(f"{prefix}Scatter{kind}" for prefix in ("", "Resource") for kind in _KINDS), ignore=LOCKING)
def variable_scatter(handle: Value, indices: Value, updates: Value, *, context: Context) -> Value | None:
    inputs, kind = _slices_as_rows(read_to_change(handle, context), indices, updates), _kind(context)
    kernel, export = partial(_combine_in_place, kind), partial(scatter_rows, kind=kind)
    return update_in_place(handle, kernel, inputs, context, export)


@op("InplaceUpdate", "InplaceAdd", "InplaceSub")
def inplace(x: Value, rows: Value, updates: Value, *, context: Context) -> Value:
    wrapped = ox.emit("Mod", ox.as_int64(require_rank(rows, "i", 1)), ox.emit("Max", ox.size_of(x, 0), 1))
    return scatter_rows(x, *_slices_as_rows(x, wrapped, require_rank(updates, "v", x.rank)), _kind(context))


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
    masks = [context.attrs[name] for name in MASKS]

    def kernel(x: Array, *arrays: Array) -> None:
        *bounds, new = arrays
        part = Subscript.parse(x.ndim, [ox.constant(bound, dtypes.int64) for bound in bounds], masks).view(x)
        sizes = zip_longest(new.shape[::-1], part.shape[::-1], fillvalue=1)
        if any(given not in (1, wanted) for given, wanted in sizes):
            raise ExecutionError(f"it cannot broadcast shape {list(new.shape)} to {list(part.shape)}")
        part[...] = new

    return update_in_place(handle, kernel, arguments, context, partial(strided_update, context=context))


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
    origins = scatter_rows(ox.full([count], -1, dtypes.int64), rows, arange(ox.size_of(rows, 0)))
    return pick(concat([*parts, ox.expand(ox.zero(data[0].dtype), ox.vector(1, inner))]), origins)


@op("InvertPermutation")
def invert_permutation(x: Value) -> Value:
    places = not_negative(ox.as_int64(require_rank(x, "x", 1)), "x")
    inverse = scatter_rows(ox.full(ox.shape_of(x), -1, dtypes.int64), places, arange(ox.size_of(x, 0)))
    result = ox.cast(ox.checked(inverse, inverse >= 0, _NO_PERMUTATION, x), x.dtype)
    return with_shortcut(result, _inverted, x)


def _inverted(x: Array) -> Array:
    inverse = np.full_like(x, -1)

    def fill(part: slice) -> None:
        inverse[x[part].astype(np.intp)] = np.arange(*part.indices(len(x)), dtype=x.dtype)

    if x.min(initial=0) >= 0 and x.max(initial=-1) < len(x):
        in_parallel(fill, parts_of(len(x)))
    if inverse.min(initial=0) < 0:
        raise ExecutionError(_NO_PERMUTATION.format(x))
    return inverse
