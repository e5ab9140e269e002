"""Ops on ragged tensors, which are flat values with a vector of row splits for each ragged axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.common.grouping import ranges, row_lengths, run_starts, splits_of
from tfthaw.ops.common.indices import dim_hint, shape_hint, size_hint
from tfthaw.ops.common.operands import row_count, scalar
from tfthaw.ops.context import Context
from tfthaw.ops.ragged import ragged_export
from tfthaw.ops.registry import host_op
from tfthaw.ops.sparse.layout import Sparse
from tfthaw.ops.sparse.rearranging import fill_rows
from tfthaw.ops.strings.rows import check_size


def _nested_lengths(nested: Sequence[Array], values: Array) -> list[Array]:
    totals = [*(row_count(splits, "row splits") - 1 for splits in nested[1:]), row_count(values, "values")]
    return list(map(row_lengths, nested, totals))


def _uniform_splits(shape: Sequence[int]) -> list[Array]:
    """The splits of each axis but the first."""
    return [np.arange(math.prod(shape[:axis]) + 1) * shape[axis] for axis in range(1, len(shape))]


def _flat_shape(values: Value) -> PartialShape:
    return values.shape and [None, *values.shape[1:]]


def _float_ranges(starts: Array, deltas: Array, lengths: Array) -> Array:
    """TensorFlow adds the delta again and again, and so rounds at each step."""
    values, splits = np.repeat(deltas, lengths), splits_of(lengths)
    by_length = np.argsort(lengths)
    for rows in np.split(by_length, run_starts(lengths[by_length]))[1:]:
        places = splits[rows, None] + np.arange(lengths[rows[0]])
        values[places[:, :1]] = starts[rows, None]
        values[places] = np.add.accumulate(values[places], 1)
    return values


@host_op("RaggedRange", shapes=lambda *bounds: [[None], [None]], export=ragged_export.ragged_range)
def ragged_range(*bounds: Array, context: Context) -> tuple[Array, Array]:
    shapes = {bound.shape for bound in bounds} - {()}
    if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
        raise ExecutionError("starts, limits and deltas must be scalars, or vectors of one length")
    starts, limits, deltas = np.broadcast_arrays(*map(np.atleast_1d, bounds))
    if not deltas.all():
        raise ExecutionError("a delta must not be 0")
    is_integer = starts.dtype.kind == "i"
    steps = (
        -((starts.astype(np.int64) - limits) // deltas) if is_integer else np.ceil((limits - starts) / deltas)
    )
    steps = np.where(np.where(deltas > 0, limits < starts, limits > starts), 0, steps)
    if not (steps >= 0).all() or steps.sum(dtype=np.float64) >= np.iinfo(context.output_dtypes[0].numpy).max:
        raise ExecutionError("its ranges have too many elements")
    lengths = steps.astype(np.int64)
    check_size(lengths.sum(dtype=np.float64) * 8, "its ranges")
    if not is_integer:
        return splits_of(lengths), _float_ranges(starts, deltas, lengths)
    if (deltas == 1).all():
        return splits_of(lengths), ranges(starts, lengths)
    return splits_of(lengths), np.repeat(starts, lengths) + ranges(0, lengths) * np.repeat(deltas, lengths)


def _gathered(nested: list[Value], values: Value, indices: Value, *, context: Context) -> list[PartialShape]:
    return [*([None] for _ in context.output_dtypes[1:]), _flat_shape(values)]


def _require_below(indices: Array, limit: int) -> None:
    if indices.size and not 0 <= indices.min() <= indices.max() < limit:
        raise ExecutionError(f"indices must lie in [0, {limit}), but they are {indices}")


@host_op("RaggedGather", shapes=_gathered, export=ragged_export.gather)
def ragged_gather(nested: list[Array], values: Array, indices: Array) -> list[Array]:
    if not values.ndim or any(splits.ndim != 1 for splits in nested):
        raise ExecutionError("its row splits must be vectors, and its values no scalar")
    chosen, found = indices.reshape(-1), _uniform_splits(indices.shape)
    for splits in nested:
        _require_below(chosen, len(splits) - 1)
        starts = splits.take(chosen)
        lengths = splits[1:].take(chosen) - starts
        if min(starts.min(initial=0), lengths.min(initial=0)) < 0:
            raise ExecutionError(f"the row splits {splits} must rise, and not be negative")
        found.append(splits_of(lengths))
        chosen = ranges(starts, lengths)
    _require_below(chosen, len(values))
    return [*found[not indices.ndim :], values.take(chosen, 0)]


def _sparse_shapes(nested: list[Value], values: Value) -> list[PartialShape]:
    rank = None if values.shape is None else len(nested) + values.rank
    return [[None, rank], [None], [rank]]


@host_op("RaggedTensorToSparse", shapes=_sparse_shapes, export=ragged_export.to_sparse)
def ragged_to_sparse(nested: list[Array], values: Array) -> Sparse:
    levels = _nested_lengths(nested, values)
    shape = [len(levels[0]), *(lengths.max(initial=0) for lengths in levels), *values.shape[1:]]
    columns = [np.arange(len(levels[0]))]
    for lengths in levels + [np.diff(splits) for splits in _uniform_splits(values.shape)]:
        columns = [*(np.repeat(column, lengths) for column in columns), ranges(0, lengths)]
    return np.column_stack(columns), values.reshape(-1), np.array(shape, np.int64)


def _dense_shapes(
    shape: Value, values: Value, default: Value, partitions: list[Value], *, row_partition_types: list[bytes]
) -> list[PartialShape]:
    if values.shape is None:
        return [None]
    is_counted = row_partition_types[:1] == [b"FIRST_DIM_SIZE"]
    outer = len(partitions) + 1 - is_counted
    sizes = list(((shape_hint(shape) if shape.shape else None) or [None] * outer)[:outer])
    if is_counted and shape.is_constant and sizes[0] is None:
        sizes[0] = size_hint(partitions[0])
    return [[*sizes, *values.shape[1:]]]


def _runs(kind: bytes, partition: Array, places: Array) -> tuple[Array, Array]:
    """The place of each row that a partition has values for, and their number."""
    if kind == b"ROW_SPLITS":
        lengths = row_lengths(partition)
        if len(lengths) == len(places):
            return places, lengths
    elif kind == b"VALUE_ROWIDS" and partition.ndim == 1:
        starts = run_starts(partition)
        rows = partition.take(starts)
        if not len(rows) or 0 <= rows.min() <= rows.max() < len(places):
            bounds = np.concatenate([starts, [len(partition)]])
            return places.take(rows), bounds[1:] - starts
    raise ExecutionError(f"the {kind.decode()} {partition} do not fit {len(places)} rows")


@host_op("RaggedTensorToTensor", shapes=_dense_shapes, export=ragged_export.to_tensor)
def ragged_to_tensor(
    shape: Array, values: Array, default: Array, partitions: list[Array], *, row_partition_types: list[bytes]
) -> Array:
    levels = list(zip(row_partition_types, partitions, strict=True))
    if levels[0][0] == b"FIRST_DIM_SIZE":
        height = scalar(levels.pop(0)[1], "first size")
    else:
        height = row_count(partitions[0], "row splits") - 1
    if not levels or not values.ndim or shape.ndim > 1:
        raise ExecutionError("it needs a partition, values that are no scalar, and a vector as the shape")
    inner = values.shape[1:]
    wanted = shape.tolist() if shape.ndim else [-1] * (len(levels) + values.ndim)
    fits = all(size in (-1, found) for size, found in zip(wanted[::-1], inner[::-1], strict=False))
    if len(wanted) != len(levels) + values.ndim or not fits or default.ndim > len(inner):
        raise ExecutionError(
            f"values of shape {list(values.shape)} do not fit the shape {wanted} or the default"
        )
    sizes, places = [height if wanted[0] < 0 else wanted[0]], np.arange(height)
    is_cut = sizes[0] < height
    places[sizes[0] :] = -1  # what is cut off has a negative place
    for kind, partition in levels:
        starts, lengths = _runs(kind, partition, places)
        longest, width = int(lengths.max(initial=0)), wanted[len(sizes)]
        sizes.append(longest if width < 0 else width)
        places = ranges(starts * sizes[-1], lengths)
        if is_cut := is_cut or sizes[-1] < longest:
            places[(ranges(0, lengths) >= sizes[-1]) | np.repeat(starts < 0, lengths)] = -1
    if len(values) < len(places):
        raise ExecutionError(f"its rows need {len(places)} values, but there are {len(values)}")
    dense = np.empty((math.prod(sizes) + is_cut, *inner), values.dtype)  # the spare row takes what is cut off
    dense[...] = default
    dense[places] = values[: len(places)]
    return dense[: math.prod(sizes)].reshape(*sizes, *inner)


def _filled(rows: Value, values: Value, height: Value, default: Value) -> list[PartialShape]:
    return [[None], [None], [size_hint(height)], [dim_hint(values, 0)]]


@host_op("RaggedFillEmptyRows", shapes=_filled, export=ragged_export.fill_empty_rows)
def ragged_fill_empty_rows(rows: Array, values: Array, height: Array, default: Array) -> list[Array]:
    if rows.ndim != 1 or rows.shape != values.shape:
        raise ExecutionError("value_rowids and values must be vectors of one length")
    indices, *others = fill_rows(rows[:, None], values, scalar(height, "nrows"), default)
    return [indices[:, 0], *others]


@dataclass(frozen=True, slots=True)
class Ragged:
    """A ragged tensor inside a variant."""

    nested: Sequence[Array]
    values: Array

    def row(self, number: int) -> "Ragged":
        start, end = self.nested[0][number : number + 2]
        inner = []
        for splits in self.nested[1:]:
            inner.append(splits[start : end + 1] - splits[start])
            start, end = splits[start], splits[end]
        return Ragged(inner, self.values[start:end])


def _variant_shapes(nested: list[Value], values: Value, *, batched_input: bool) -> list[PartialShape]:
    return [[None] if batched_input else []]


@host_op("RaggedTensorToVariant", shapes=_variant_shapes)
def ragged_to_variant(nested: list[Array], values: Array, *, batched_input: bool) -> Array:
    whole = Ragged(nested, values)
    if not batched_input:
        return np.array(whole, object)
    if not nested:
        return np.array([Ragged((), values[row, ...]) for row in range(row_count(values, "values"))], object)
    return np.array([whole.row(row) for row in range(len(_nested_lengths(nested, values)[0]))], object)


def _decoded(encoded: Value, *, output_ragged_rank: int) -> list[PartialShape]:
    return [*([None] for _ in range(output_ragged_rank)), None]


@host_op("RaggedTensorFromVariant", shapes=_decoded)
def ragged_from_variant(
    encoded: Array, *, input_ragged_rank: int, output_ragged_rank: int, context: Context
) -> list[Array]:
    items, dtype = encoded.reshape(-1).tolist(), context.output_dtypes[-1]
    rank = max(output_ragged_rank - encoded.ndim, 0) if input_ragged_rank < 0 else input_ragged_rank
    if not all(
        isinstance(i, Ragged) and len(i.nested) == rank and i.values.dtype == dtype.numpy for i in items
    ):
        raise ExecutionError(f"its input does not hold ragged tensors of {dtype} and ragged rank {rank}")
    if not encoded.ndim:
        return [*items[0].nested, items[0].values]
    if not output_ragged_rank and items:
        return [np.stack([item.values for item in items]).reshape(*encoded.shape, *items[0].values.shape)]
    heights = [len(item.nested[0]) - 1 if rank else len(item.values) for item in items]
    found = (
        [*_uniform_splits(encoded.shape), splits_of(np.array(heights, np.int64))]
        if output_ragged_rank
        else []
    )
    for level in range(rank):
        found.append(
            splits_of(
                np.concatenate([np.empty(0, np.int64), *(np.diff(item.nested[level]) for item in items)])
            )
        )
    return [*found, np.concatenate([item.values for item in items]) if items else np.empty(0, dtype.numpy)]
