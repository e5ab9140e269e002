"""Reductions of the rows that share a segment id."""

import math
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.ir import CHECK
from tfthaw.onnx.matching import NoMatchError, expect, made_by
from tfthaw.onnx.shortcuts import with_shortcut
from tfthaw.ops.array.scatter import PLAIN_NUMBERS, UFUNCS, WIDE_ROW, scatter_in_order
from tfthaw.ops.common.elementwise import rounded_once
from tfthaw.ops.common.grouping import run_starts, runs_by_length
from tfthaw.ops.common.indices import merge_axes, not_negative, within
from tfthaw.ops.common.operands import dim_of, matched, require_min_rank, require_rank
from tfthaw.ops.common.row_sums import row_sums
from tfthaw.ops.context import Context
from tfthaw.ops.registry import op
from tfthaw.runtime.parallel import in_parallel_if_slow

_SCATTERS = {"Sum": "add", "Mean": "add", "SqrtN": "add", "Prod": "mul", "Max": "max", "Min": "min"}
_PLAIN = ("Sum", "Prod", "Max", "Min")
_WEIGHTED = ("Sum", "Mean", "SqrtN")
_LONG_SEGMENT = 2**13  # elements; to copy so many takes longer than a call


def _kind(context: Context) -> str:
    return next(kind for kind in _SCATTERS if kind in context.op.partition("Segment")[2][: len(kind)])


def _identity(kind: str, dtype: DType, is_finite: bool) -> Any:
    if kind not in ("Max", "Min"):
        return int(kind == "Prod")
    if dtype.is_integer:
        return np.iinfo(dtype.numpy).min if kind == "Max" else np.iinfo(dtype.numpy).max
    end = np.array(-math.inf if kind == "Max" else math.inf, dtype.numpy)
    return np.nextafter(end, np.zeros_like(end)) if is_finite else end


def _scattered(kind: str, data: Value, ids: Value, count: Value, is_finite: bool = False) -> Value:
    start = ox.full([count, ox.shape_of(data, ids.rank)], _identity(kind, data.dtype, is_finite), data.dtype)
    rows, data = merge_axes(ids, 0, ids.rank), merge_axes(data, 0, ids.rank)
    return scatter_in_order(start, rows, data, _SCATTERS[kind].title())


def _members(ids: Value, count: Value, dtype: DType, rank: int) -> Value:
    """The number of rows in each segment, shaped to broadcast against the result."""
    found = _scattered("Sum", ox.full(ox.shape_of(ids), 1, dtypes.int64), ids, count)
    return ox.unsqueeze(ox.cast(found, dtype), *range(1, rank))


def _divisors(kind: str, ids: Value, count: Value, like: Value) -> Value:
    members = _members(ids, count, dtypes.int64, like.rank)
    divisors = ox.cast(ox.emit("Max", members, 1), like.dtype)
    return ox.emit("Sqrt", divisors) if kind == "SqrtN" else divisors


def _given_count(num_segments: Value) -> Value:
    return not_negative(ox.as_int64(ox.reshape(num_segments, [])), "num_segments")


def _sorted_ids(segment_ids: Value, rows: Value) -> tuple[Value, Value]:
    """The ids, checked against the rows and for their order, and the number of segments that they name."""
    ids = matched(ox.as_int64(require_rank(segment_ids, "segment_ids", 1)), rows, (0, 0))
    earlier = ox.slice_axis(ox.emit("Concat", [0], ids, axis=0), 0, 0, -1)
    ids = ox.checked(ids, ids >= earlier, "its segment ids are not increasing from 0: {}", ids)
    return ids, ox.emit("Max", ox.emit("ReduceMax", ids, keepdims=0), -1) + 1


def _sorted_reduction(kind: str, data: Value, ids: Value, count: Value) -> Value:
    def compute(data: Value) -> Value:
        result = _scattered(kind, data, ids, count)
        if kind in ("Max", "Min"):
            return ox.where(_members(ids, count, dtypes.bool_, data.rank), result, 0)
        return result / _divisors(kind, ids, count, data) if kind in ("Mean", "SqrtN") else result

    return rounded_once(compute)(data)


def _sorted_on_host(kind: str, data: Array, ids: Array) -> Array:
    if len(ids) != len(data):
        raise ExecutionError(f"it has {len(ids)} segment ids for {len(data)} rows")
    starts = run_starts(ids)
    found = ids.take(starts)
    if (found[:1] < 0).any() or (found[1:] < found[:-1]).any():
        raise ExecutionError(f"its segment ids are not increasing from 0: {ids}")
    result = np.full((int(found.max(initial=-1)) + 1, *data.shape[1:]), kind == "Prod", data.dtype)
    combine, width = UFUNCS[_SCATTERS[kind].title()], data[:1].size

    def reduce_runs(places: Array) -> None:
        result[ids.take(places[0])] = combine.reduce(data.take(places, 0), 0, data.dtype)

    if width < WIDE_ROW:
        result[found] = combine.reduceat(data, starts, 0, data.dtype)
    elif data.size > len(starts) * _LONG_SEGMENT:
        for start, end in pairwise([*starts.tolist(), len(ids)]):
            combine.reduce(data[start:end], 0, data.dtype, result[ids[start]])
    else:
        in_parallel_if_slow(reduce_runs, runs_by_length(ids, width))
    if kind == "Mean":
        result[found] /= np.diff(starts, append=len(ids)).reshape(-1, *[1] * (data.ndim - 1))
    return result


@op(*(f"Segment{kind}" for kind in (*_PLAIN, "Mean")))
def segment_reduction(data: Value, segment_ids: Value, *, context: Context) -> Value:
    require_min_rank(data, "data", 1)
    kind = _kind(context)
    result = _sorted_reduction(kind, data, *_sorted_ids(segment_ids, data))
    if data.dtype not in PLAIN_NUMBERS or (kind == "Mean" and data.dtype.is_integer):
        return result
    return with_shortcut(result, partial(_sorted_on_host, kind), data, segment_ids)


@op(*(f"UnsortedSegment{kind}" for kind in _PLAIN), *(f"Segment{kind}V2" for kind in _PLAIN))
def unsorted_segment_reduction(
    data: Value, segment_ids: Value, num_segments: Value, *, context: Context
) -> Value:
    require_min_rank(data, "data", segment_ids.rank)
    count = _given_count(num_segments)
    ids = matched(ox.as_int64(segment_ids), data, *((axis, axis) for axis in range(segment_ids.rank)))
    ids = ox.checked(ids, ids < count, "its segment ids {} must be less than {}", ids, count)
    # Rows with a negative id go to a spare last segment, which is dropped.
    result = _scattered(_kind(context), data, ox.emit("Max", ids, -1), count + 1, is_finite=True)
    return ox.with_shape(ox.slice_axis(result, 0, 0, -1), [dim_of(count), *data.dims[ids.rank :]])


def _row_numbers(indices: Value, limit: Value, what: str = "indices") -> Value:
    return within(ox.as_int64(require_rank(indices, what, 1)), limit, what)


def _before_unique(data: Value, indices: Value) -> tuple[Value, Value]:
    """`embedding_lookup_sparse` gathers the rows of the distinct ids first. The table serves as well."""
    with suppress(NoMatchError):
        gather, unique = expect(made_by(data, "Gather")), expect(indices.producer)
        expect(gather.source.op in ("Gather", "GatherV2", "ResourceGather") and not gather.attrs.get("axis"))
        table, distinct = gather.operands()
        check = expect(distinct.producer)  # that none is negative, which `_row_numbers` sees to
        expect(check.op_type == CHECK and check.source is gather.source and unique.op_type == "Unique")
        (ids,) = unique.operands()
        expect(unique.outputs == [check.inputs[1], indices] and ids.rank == 1)
        expect(table.dtype in (dtypes.float32, dtypes.float64))  # a narrower one would be widened whole
        return table, ids
    return data, indices


@op(
    *(f"SparseSegment{kind}{suffix}" for kind in _WEIGHTED for suffix in ("", "WithNumSegments")),
    ignore=["sparse_gradient"],
)
def sparse_segment_reduction(
    data: Value, indices: Value, segment_ids: Value, num_segments: Value | None = None, *, context: Context
) -> Value:
    require_min_rank(data, "data", 1)
    data, indices = _before_unique(data, indices)
    picks = _row_numbers(indices, ox.size_of(data, 0))
    ids, count = _sorted_ids(segment_ids, picks)
    if num_segments is not None:
        needed, count = count, _given_count(num_segments)
        ids = ox.checked(ids, needed <= count, "its segment ids must be less than {}", count)

    return rounded_once(lambda data: row_sums(data, picks, ids, count, kind=_kind(context)))(data)


@op(*(f"SparseSegment{kind}Grad" for kind in _WEIGHTED))
def sparse_segment_gradient(
    gradients: Value, indices: Value, segment_ids: Value, row_count: Value, *, context: Context
) -> Value:
    require_min_rank(gradients, "gradients", 1)
    count, row_count = ox.size_of(gradients, 0), _given_count(row_count)
    ids = _row_numbers(require_rank(segment_ids, "segment_ids", 1), count, "segment_ids")
    ids = matched(ids, require_rank(indices, "indices", 1), (0, 0))

    def spread(gradients: Value) -> Value:
        if _kind(context) != "Sum":
            gradients = gradients / _divisors(_kind(context), ids, count, gradients)
        return _scattered(
            "Sum", ox.emit("Gather", gradients, ids), _row_numbers(indices, row_count), row_count
        )

    return rounded_once(spread)(gradients)
