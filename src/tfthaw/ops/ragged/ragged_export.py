"""The ONNX forms of ops on ragged tensors, for exported files."""

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.array.scatter import occurrences, scatter_rows
from tfthaw.ops.common.indices import arange, concat, element_count, flat, not_negative, pick
from tfthaw.ops.context import Context
from tfthaw.ops.sparse import sparse_export


def lengths_of(splits: Value) -> Value:
    return ox.slice_axis(splits, 0, 1) - ox.slice_axis(splits, 0, 0, -1)


def checked_splits(splits: Value, total: Value | None = None) -> Value:
    """They must rise from 0 to the number of values."""
    splits = ox.as_int64(splits)
    ends = ox.vector(0, pick(splits, -1) if total is None else total)
    splits = ox.checked(splits, lengths_of(splits) >= 0, "the row splits must rise")
    return ox.checked(splits, ox.equal(pick(splits, [0, -1]), ends), "the row splits do not fit the values")


def splits_from(lengths: Value) -> Value:
    return ox.emit("CumSum", ox.vector(0, lengths), 0)


def rows_and_columns(splits: Value) -> tuple[Value, Value]:
    """Where each value lies."""
    total = pick(splits, -1)
    row_ends = occurrences(ox.slice_axis(splits, 0, 1), total + 1)
    rows = ox.emit("CumSum", ox.slice_axis(row_ends, 0, 0, -1), 0)
    return rows, arange(total) - pick(splits, rows)


def longest(lengths: Value) -> Value:
    return ox.emit("ReduceMax", ox.vector(lengths, 0), keepdims=0)


def ragged_range(starts: Value, limits: Value, deltas: Value, *, context: Context) -> tuple[Value, Value]:
    span, deltas = flat(limits - starts), ox.checked(deltas, ~ox.equal(deltas, 0), "a delta must not be 0")
    if span.dtype.is_integer:
        steps = (span + deltas - ox.emit("Sign", deltas)) / deltas
    else:
        steps = ox.emit("Ceil", span / deltas)
    splits = splits_from(ox.emit("Max", ox.as_int64(steps), 0))
    rows, columns = rows_and_columns(splits)
    starts, deltas = (pick(ox.expand(item, ox.shape_of(steps)), rows) for item in (starts, deltas))
    return ox.cast(splits, context.output_dtypes[0]), starts + ox.cast(columns, span.dtype) * deltas


def gather(nested: list[Value], values: Value, indices: Value) -> list[Value]:
    sizes = ox.shape_of(indices)
    found = [
        arange(element_count(ox.shape_of(indices, 0, axis)) + 1) * pick(sizes, axis)
        for axis in range(1, indices.rank)
    ]
    chosen = not_negative(flat(ox.as_int64(indices)), "indices")
    for splits in map(ox.as_int64, nested):
        found.append(splits_from(not_negative(pick(lengths_of(splits), chosen), "row lengths")))
        rows, columns = rows_and_columns(found[-1])
        chosen = pick(not_negative(pick(splits, chosen), "row splits"), rows) + columns
    return [*(ox.cast(splits, nested[0].dtype) for splits in found[not indices.rank :]), pick(values, chosen)]


def to_sparse(nested: list[Value], values: Value) -> list[Value]:
    indices = ox.unsqueeze(arange(ox.size_of(nested[0], 0) - 1), 1)
    sizes = [ox.size_of(indices, 0)]
    uniform = [
        arange(element_count(ox.shape_of(values, 0, axis)) + 1) * ox.size_of(values, axis)
        for axis in range(1, values.rank)
    ]
    totals = [*(ox.size_of(splits, 0) - 1 for splits in nested[1:]), ox.size_of(values, 0)]
    for splits in [*map(checked_splits, nested, totals), *uniform]:
        rows, columns = rows_and_columns(splits)
        indices = concat([pick(indices, rows), ox.unsqueeze(columns, 1)], 1)
    sizes += [longest(lengths_of(ox.as_int64(splits))) for splits in nested]
    return [indices, flat(values), ox.vector(*sizes, ox.shape_of(values, 1))]


def to_tensor(
    shape: Value, values: Value, default: Value, partitions: list[Value], *, row_partition_types: list[bytes]
) -> Value:
    def size(axis: int, found: Value) -> Value:
        if not shape.rank:
            return found
        given = pick(ox.as_int64(shape), axis)
        return given if given.is_constant and ox.static_int(given) >= 0 else ox.where(given < 0, found, given)

    levels = list(zip(row_partition_types, map(ox.as_int64, partitions), strict=True))
    is_counted = levels[0][0] == b"FIRST_DIM_SIZE"
    height = levels.pop(0)[1] if is_counted else ox.size_of(partitions[0], 0) - 1
    sizes, places = [size(0, height)], arange(height)
    is_kept = places < sizes[0]
    for kind, partition in levels:
        if kind == b"ROW_SPLITS":
            splits = checked_splits(partition)
        else:
            splits = splits_from(occurrences(not_negative(partition, "row ids"), ox.size_of(places, 0)))
        rows, columns = rows_and_columns(splits)
        sizes.append(size(len(sizes), longest(lengths_of(splits))))
        places, is_kept = (
            pick(places, rows) * sizes[-1] + columns,
            pick(is_kept, rows) & (columns < sizes[-1]),
        )
    total, inner = element_count(ox.vector(*sizes)), ox.shape_of(values, 1)
    dense = scatter_rows(
        ox.expand(default, ox.vector(total + 1, inner)), ox.where(is_kept, places, total), values
    )
    return ox.reshape(ox.slice_axis(dense, 0, 0, -1), ox.vector(*sizes, inner))


def fill_empty_rows(rows: Value, values: Value, height: Value, default: Value) -> list[Value]:
    empty, order, *others = sparse_export.fill_rows(rows, values, height, default)
    return [pick(concat([rows, empty]), order), *others]
