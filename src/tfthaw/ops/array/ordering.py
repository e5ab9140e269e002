"""Ops that rank, search or tell elements apart."""

from functools import partial

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.onnx.shortcuts import with_shortcut
from tfthaw.ops.common.grouping import first_seen, row_keys
from tfthaw.ops.common.indices import (
    arange,
    flat,
    not_negative,
    pick,
    require_shape,
    size_hint,
    with_spare,
)
from tfthaw.ops.common.operands import matched, require_rank
from tfthaw.ops.common.searching import count_before
from tfthaw.ops.context import Context
from tfthaw.ops.registry import host_op, op
from tfthaw.runtime.parallel import parts_of

_FIRST_CLASSES = 64


def top(x: Value, k: Value, *, largest: bool = True, axis: int = -1) -> tuple[Value, Value]:
    """Sorted values and their int64 indices. Of equal ones, the earlier comes first."""
    if size_hint(k) == 0:  # which ONNX does not allow
        nothing = ox.slice_axis(x, axis, 0, 0)
        return nothing, ox.full(ox.shape_of(nothing), 0, dtypes.int64)
    values, indices = ox.emit_many("TopK", 2, x, ox.vector(k), axis=axis, largest=int(largest))
    if x.shape is not None:
        shape = [size_hint(k) if i == axis % x.rank else dim for i, dim in enumerate(x.shape)]
        ox.with_shape(values, shape)
        ox.with_shape(indices, values.shape)
    return values, indices


@op("TopK", "TopKV2", ignore=["sorted"])  # without `sorted`, any order will do
def top_k(x: Value, count: Value | None = None, *, k: int = 0, context: Context) -> tuple[Value, Value]:
    values, indices = top(x, ox.constant(k) if count is None else require_rank(count, "k", 0))
    return values, ox.cast(indices, context.output_dtypes[1])


@op("ApproxTopK", ignore=["recall_target", "reduction_input_size_override"])
def approx_top_k(
    x: Value, *, k: int, reduction_dimension: int, is_max_k: bool, aggregate_to_topk: bool
) -> tuple[Value, Value]:
    """On a CPU, TensorFlow's answer is exact too."""
    if not aggregate_to_topk:
        raise UnsupportedError("without aggregate_to_topk, the size of its result depends on the device")
    values, indices = top(x, ox.constant(k), largest=is_max_k, axis=reduction_dimension)
    return values, ox.cast(indices, dtypes.int32)


@op("NthElement")
def nth_element(x: Value, n: Value, *, reverse: bool) -> Value:
    values, _ = top(x, not_negative(require_rank(n, "n", 0), "n") + 1, largest=reverse)
    return pick(values, -1, -1)


@op("InTopK", "InTopKV2")
def in_top_k(predictions: Value, targets: Value, count: Value | None = None, *, k: int = 0) -> Value:
    classes = ox.size_of(require_rank(predictions, "predictions", 2), 1)
    targets = ox.as_int64(require_shape(targets, "targets", ox.shape_of(predictions, 0, 1)))
    is_class = (targets >= 0) & (targets < classes)
    places = ox.unsqueeze(ox.where(is_class, targets, classes), 1)
    own = ox.emit("GatherElements", with_spare(predictions, 1), places, axis=1)

    is_finite = ox.equal(ox.emit("ReduceSum", predictions * 0, [1], keepdims=0), 0)
    higher = ox.emit("ReduceSum", ox.cast(predictions > own, dtypes.int32), [1], keepdims=0)
    limit = ox.constant(k) if count is None else ox.as_int64(require_rank(count, "k", 0))
    result = is_class & is_finite & (ox.as_int64(higher) < limit)
    return with_shortcut(result, _in_top_k_on_host, predictions, targets, limit)


def _in_top_k_on_host(predictions: Array, targets: Array, limit: Array) -> Array:
    """A row is left as soon as enough classes have beaten its target."""
    rows = np.flatnonzero((targets >= 0) & (targets < predictions.shape[1]))
    own, result = predictions[rows, targets[rows]][:, None], np.zeros(len(targets), bool)

    def is_among(scores: Array, own: Array) -> Array:
        return np.asarray(np.bitwise_count(np.packbits(scores > own, 1)).sum(1, np.int64) < limit)

    def is_right(rows: Array, own: Array) -> Array:
        scores = predictions.take(rows, 0)
        return np.asarray(is_among(scores, own) & np.isfinite(scores).all(1))

    is_open = is_among(predictions[rows, :_FIRST_CLASSES], own)
    rows, own = rows[is_open], own[is_open]
    for part in parts_of(len(rows), predictions.shape[1]):
        result[rows[part]] = is_right(rows[part], own[part])
    return result


def _unique_on_host(axis: int, count: int, index: DType, x: Array) -> list[Array]:
    elements = x
    if x.ndim > 1:
        numbers = first_seen(x.reshape(-1))[1].reshape(x.shape)
        elements = row_keys(np.moveaxis(numbers, axis, 0).reshape(x.shape[axis], -1 if x.size else 0))
    firsts, numbers = first_seen(elements)
    results = [x.take(firsts, axis), numbers.astype(index.numpy, copy=False)]
    return [*results, np.bincount(numbers, minlength=len(firsts))] if count == 3 else results


def _unique_in_onnx(axis: int, count: int, index: DType, x: Value) -> list[Value]:
    def distinct(keys: Value, along: int | None = None) -> list[Value]:
        return ox.emit_many("Unique", 4, keys, sorted=0, axis=along)[1:]

    keys = ox.as_int64(x) if x.dtype.kind in ("int", "uint", "bool") else x
    if x.dtype.is_float:  # each NaN differs from everything, so its position stands for it
        is_nan = ox.emit("IsNaN", flat(x))
        keys = ox.where(is_nan, -1 - arange(ox.emit("Size", x)), distinct(ox.where(is_nan, 0, flat(x)))[1])
        keys = ox.reshape(keys, ox.shape_of(x))
    firsts, *numbers = distinct(keys, None if x.rank == 1 else axis)
    return [pick(x, firsts, axis), *(ox.cast(item, index) for item in numbers)][:count]


@op("Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2")
def unique(x: Value, axis: Value | None = None, *, out_idx: DType, context: Context) -> list[Value]:
    axes = [] if axis is None else ox.static_ints(axis)
    if len(axes) > 1 or (not axes and x.shape is not None and x.rank != 1):
        raise ExecutionError("it needs a vector, or else one axis")
    along = ox.normalize_axis(axes[0], x.rank) if axes else 0
    shape = [None if position == along else dim for position, dim in enumerate(x.dims)]
    outputs: list[tuple[DType, PartialShape]] = [
        (x.dtype, shape),
        (out_idx, [x.dims[along]]),
        (out_idx, [None]),
    ]
    del outputs[len(context.output_dtypes) :]
    kernel, export = (
        partial(form, along, len(outputs), out_idx) for form in (_unique_on_host, _unique_in_onnx)
    )
    return ox.host(kernel, [x], outputs, name="Unique", export=export)


def _list_diff_in_onnx(x: Value, y: Value, *, out_idx: DType) -> tuple[Value, Value]:
    matches = ox.emit("ReduceSum", ox.as_int64(ox.equal(ox.unsqueeze(x, 1), y)), [1], keepdims=0)
    kept = ox.reshape(ox.emit("NonZero", ox.equal(matches, 0)), [-1])
    return pick(x, kept), ox.cast(kept, out_idx)


@host_op("ListDiff", shapes=lambda x, y: [[None], [None]], export=_list_diff_in_onnx)
def list_diff(x: Array, y: Array) -> tuple[Array, Array]:
    if x.ndim != 1 or y.ndim != 1:
        raise ExecutionError("x and y must be vectors")
    firsts, numbers = first_seen(np.concatenate([y, x]))
    kept = np.flatnonzero(firsts[numbers[len(y) :]] >= len(y))
    return x[kept], kept


def _like_values(rows: Value, values: Value) -> list[PartialShape]:
    return [values.shape]


def _search_in_onnx(rows: Value, values: Value, *, out_type: DType, context: Context) -> Value:
    rows, values = ox.unsqueeze(matched(rows, values, (0, 0)), 1), ox.unsqueeze(values, 2)
    is_before = rows < values if context.op == "LowerBound" else ~(values < rows)
    return ox.emit("ReduceSum", ox.cast(is_before, out_type), [2], keepdims=0)


@host_op("LowerBound", "UpperBound", shapes=_like_values, export=_search_in_onnx)
def search_sorted(rows: Array, values: Array, *, context: Context) -> Array:
    if rows.ndim != 2 or values.ndim != 2 or len(rows) != len(values):
        raise ExecutionError(f"it needs two matrices of equal height, not {rows.shape} and {values.shape}")
    return count_before(rows, values, counts_equal=context.op == "UpperBound")
