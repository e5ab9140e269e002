"""Ops that count values into bins."""

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.onnx.shortcuts import with_shortcut
from tfthaw.ops.array.scatter import occurrences, scatter_rows
from tfthaw.ops.common.grouping import row_lengths, row_of_each
from tfthaw.ops.common.indices import (
    arange,
    dim_hint,
    element_count,
    flat,
    not_negative,
    pick,
    require_shape,
    size_hint,
)
from tfthaw.ops.common.operands import require_rank
from tfthaw.ops.context import Context
from tfthaw.ops.ragged.ragged_export import checked_splits, rows_and_columns
from tfthaw.ops.registry import host_op, op
from tfthaw.ops.sparse.layout import Sparse, check_bounds, check_sparse
from tfthaw.runtime.parallel import PART_ELEMENTS, in_parallel, parts_of

_BYTE_VALUES = 256
_NAN_IN_HISTOGRAM = "its values must not be NaN"


def _check_weights(weights: Array, values: Array) -> None:
    if weights.size and weights.shape != values.shape:
        raise ExecutionError(f"weights of shape {list(weights.shape)} do not fit {list(values.shape)}")


def _count(
    values: Array, size: Array, weights: Array, is_binary: bool, rows: Array | None = None, height: int = 1
) -> Array:
    """A matrix of counts. Values of `size` or more are left out."""
    if size.ndim or (width := size.item()) < 0:
        raise ExecutionError(f"size must be one number that is not negative, but is {size}")
    if weights.size not in (0, values.size):
        raise ExecutionError(f"weights of shape {list(weights.shape)} do not fit {list(values.shape)}")
    places, amounts = (values if rows is None else rows * width + values).ravel(), weights.ravel()
    unsigned = values.view(f"u{values.itemsize}")  # negative ones are huge
    if values.size and np.maximum.reduce(unsigned, None).item() >= width:
        if values.min() < 0:
            raise ExecutionError(f"its input must not be negative, but holds {values.min()}")
        is_counted = (values < width).ravel()
        places, amounts = places[is_counted], amounts[is_counted] if amounts.size else amounts
    is_sparse = len(places) < min(height * width // 4, 2**24)  # then casting the counts is most of the work
    is_long = PART_ELEMENTS < len(places) <= 2**24  # `bincount` would cast them, and find their range again
    if not (weights.size or is_binary or is_sparse or is_long):
        return np.bincount(places, minlength=height * width).reshape(height, width)
    counts = np.zeros(height * width, weights.dtype)
    if is_binary:
        counts[places] = 1
    else:
        np.add.at(counts, places, amounts if weights.size else weights.dtype.type(1))
    return counts.reshape(height, width)


def _count_in_onnx(
    values: Value, size: Value, weights: Value, is_binary: bool, rows: Value | int, shape: Value
) -> Value:
    bins, width = not_negative(ox.as_int64(values), "its input"), ox.as_int64(size)
    total = element_count(shape)
    places = flat(ox.where(bins < width, rows * width + bins, total))
    amounts = ox.full(ox.shape_of(places), 1, weights.dtype)
    if not is_binary and 0 not in weights.dims:  # ones stand in for weights that turn out to be empty
        given = ox.emit("Size", weights)
        fits = ox.equal(given, 0) | ox.equal(given, ox.emit("Size", values))
        weights = ox.checked(weights, fits, "its weights do not fit its input")
        amounts = ox.slice_axis(
            ox.emit("Concat", flat(weights), amounts, axis=0), 0, 0, ox.size_of(places, 0)
        )
    zeros = ox.full([total + 1], 0, weights.dtype)
    counts = scatter_rows(zeros, places, amounts, "Update" if is_binary else "Add")
    return ox.reshape(ox.slice_axis(counts, 0, 0, -1), shape)


def _flat_in_onnx(values: Value, size: Value, weights: Value) -> Value:
    return _count_in_onnx(values, size, weights, False, 0, ox.vector(size))


@host_op("Bincount", shapes=lambda values, size, weights: [[size_hint(size)]], export=_flat_in_onnx)
def bincount(values: Array, size: Array, weights: Array) -> Array:
    return _count(values, size, weights, False).reshape(-1)


def _dense_shapes(values: Value, size: Value, weights: Value) -> list[PartialShape]:
    return [None if values.shape is None else [*values.shape[:-1], size_hint(size)]]


def _dense_in_onnx(values: Value, size: Value, weights: Value, *, binary_output: bool) -> Value:
    if values.rank < 2:
        return _count_in_onnx(values, size, weights, binary_output, 0, ox.vector(size))
    height = ox.size_of(values, 0)
    rows = ox.unsqueeze(arange(height), 1)
    return _count_in_onnx(values, size, weights, binary_output, rows, ox.vector(height, size))


@host_op("DenseBincount", shapes=_dense_shapes, export=_dense_in_onnx)
def dense_bincount(values: Array, size: Array, weights: Array, *, binary_output: bool) -> Array:
    if values.ndim > 2:
        raise ExecutionError(f"its input must have rank 2 at most, not {values.ndim}")
    _check_weights(weights, values)
    if values.ndim < 2:
        return _count(values, size, weights, binary_output).reshape(-1)
    rows = np.arange(len(values))[:, None]
    return _count(values, size, weights, binary_output, rows, len(values))


def _sparse_shapes(
    indices: Value, values: Value, shape: Value, size: Value, weights: Value
) -> list[PartialShape]:
    rank = dim_hint(shape, 0)
    return [[None, size_hint(size)][-min(rank, 2) :] if isinstance(rank, int) else None]


def _sparse_in_onnx(
    indices: Value, values: Value, shape: Value, size: Value, weights: Value, *, binary_output: bool
) -> Value:
    values = ox.checked(values, (indices >= 0) & (indices < shape), "an index is out of bounds")
    if ox.static_size(shape, 0) == 1:
        return _count_in_onnx(values, size, weights, binary_output, 0, ox.vector(size))
    return _count_in_onnx(
        values, size, weights, binary_output, pick(indices, 0, 1), ox.vector(pick(shape, 0), size)
    )


@host_op("SparseBincount", shapes=_sparse_shapes, export=_sparse_in_onnx)
def sparse_bincount(
    indices: Array, values: Array, shape: Array, size: Array, weights: Array, *, binary_output: bool
) -> Array:
    check_sparse(indices, values, shape)
    check_bounds(indices, shape)
    if len(shape) == 1:
        return _count(values, size, weights, binary_output).reshape(-1)
    return _count(values, size, weights, binary_output, indices[:, 0], int(shape[0]))


def _ragged_in_onnx(
    splits: Value, values: Value, size: Value, weights: Value, *, binary_output: bool
) -> Value:
    rows, _ = rows_and_columns(checked_splits(splits, ox.emit("Size", values)))
    return _count_in_onnx(
        flat(values), size, weights, binary_output, rows, ox.vector(ox.size_of(splits, 0) - 1, size)
    )


@host_op(
    "RaggedBincount",
    shapes=lambda splits, values, size, weights: [[None, size_hint(size)]],
    export=_ragged_in_onnx,
)
def ragged_bincount(
    splits: Array, values: Array, size: Array, weights: Array, *, binary_output: bool
) -> Array:
    lengths = row_lengths(splits, values.size)
    return _count(values, size, weights, binary_output, row_of_each(lengths), len(lengths))


@op("HistogramFixedWidth")
def histogram(values: Value, value_range: Value, nbins: Value, *, dtype: DType) -> Value:
    value_range = require_shape(value_range, "value_range", 2)
    low, high = (ox.cast(pick(value_range, end), dtypes.float64) for end in (0, 1))
    count = ox.cast(require_rank(nbins, "nbins", 0), dtypes.float64)
    x = flat(values)
    low = ox.checked(low, (low < high) & (count > 0), "it cannot cut {} into {} bins", value_range, nbins)
    x, step = ox.checked(x, ox.equal(x, x), _NAN_IN_HISTOGRAM), high / count - low / count
    bins = (ox.emit("Max", ox.cast(x, dtypes.float64), low) - low) / step
    places = ox.as_int64(ox.emit("Min", bins, count - 1))
    counts = occurrences(places, nbins)
    if low.is_constant and step.is_constant and np.isfinite(ox.static(low)) and 0 < ox.static(step) < np.inf:
        is_few = 0 < ox.static_int(nbins) <= _BYTE_VALUES
        counts = with_shortcut(counts, _histogram_on_host, values, low, step, nbins) if is_few else counts
    return ox.cast(counts, dtype)


def _histogram_on_host(values: Array, low: Array, step: Array, nbins: Array) -> Array:
    """Counting is the slow part, so it counts pairs of bins, as numbers of two bytes."""
    flat = values.ravel()
    places = np.zeros(flat.size + flat.size % 2, np.uint8)

    def fill(part: slice) -> None:
        bins = flat[part].astype(np.float64)
        if np.isnan(flat[part].min(initial=0)):
            raise ExecutionError(_NAN_IN_HISTOGRAM)
        bins -= low
        bins /= step
        places[: flat.size][part] = bins.clip(0, nbins.item() - 1, out=bins)

    in_parallel(fill, parts_of(flat.size))
    pairs = np.zeros((_BYTE_VALUES, _BYTE_VALUES), np.int64)
    np.add.at(pairs.ravel(), places.view(np.uint16), 1)
    counts: Array = pairs.sum(0) + pairs.sum(1)
    counts[0] -= flat.size % 2
    return counts[: nbins.item()]


def _sparse_counts(
    rows: Array | None, height: int, values: Array, weights: Array, context: Context
) -> Sparse:
    """An entry for each value that occurs in a row, also if its weights add up to zero."""
    least, most = context.attrs["minlength"], context.attrs["maxlength"]
    _check_weights(weights, values)
    if values.min(initial=0) < 0:
        raise ExecutionError(f"its input must not be negative, but holds {values.min()}")
    bins = values.reshape(-1).astype(np.int64)
    is_counted = bins < most if most >= 0 else np.ones(len(bins), bool)
    pairs = np.stack([bins] if rows is None else [rows, bins], 1)[is_counted]
    indices, owners = np.unique(pairs, axis=0, return_inverse=True)
    counts = np.zeros(len(indices), weights.dtype)
    np.add.at(counts, owners.reshape(-1), weights.reshape(-1)[is_counted] if weights.size else 1)
    width = most if most >= 0 else max(bins.max(initial=0) + 1, least)
    shape = np.array([height, width][rows is None :], np.int64)
    return indices, np.ones_like(counts) if context.attrs["binary_output"] else counts, shape


def _count_shapes(first: Value, *others: Value, context: Context) -> list[PartialShape]:
    is_dense = context.op.startswith("Dense")
    rank = 2 if context.op.startswith("Ragged") else first.rank if is_dense else dim_hint(first, 1)
    return [[None, rank], [None], [rank]] if rank in (1, 2) else [[None, None], [None], [None]]


_COUNT_OPTIONS = ["minlength", "maxlength", "binary_output"]  # read from the context


@host_op("DenseCountSparseOutput", ignore=_COUNT_OPTIONS, shapes=_count_shapes)
def count_dense(values: Array, weights: Array, *, context: Context) -> Sparse:
    if values.ndim not in (1, 2):
        raise ExecutionError(f"its input must have rank 1 or 2, not {values.ndim}")
    rows = np.repeat(np.arange(len(values)), values.shape[1]) if values.ndim == 2 else None
    return _sparse_counts(rows, len(values), values, weights, context)


@host_op("SparseCountSparseOutput", ignore=_COUNT_OPTIONS, shapes=_count_shapes)
def count_sparse(indices: Array, values: Array, shape: Array, weights: Array, *, context: Context) -> Sparse:
    check_sparse(indices, values, shape)
    check_bounds(indices, shape)
    return _sparse_counts(indices[:, 0] if len(shape) > 1 else None, int(shape[0]), values, weights, context)


@host_op("RaggedCountSparseOutput", ignore=_COUNT_OPTIONS, shapes=_count_shapes)
def count_ragged(splits: Array, values: Array, weights: Array, *, context: Context) -> Sparse:
    lengths = row_lengths(splits, values.size)
    return _sparse_counts(row_of_each(lengths), len(lengths), values, weights, context)
