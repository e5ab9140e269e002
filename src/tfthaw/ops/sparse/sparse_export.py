"""The ONNX forms of ops on sparse tensors, for exported files."""

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.array.ordering import top
from tfthaw.ops.array.scatter import occurrences, scatter_rows
from tfthaw.ops.common.indices import (
    arange,
    concat,
    coordinates,
    element_count,
    flat,
    pick,
    row_numbers,
    within,
)


def _columns(columns: list[Value]) -> Value:
    return concat([ox.unsqueeze(column, 1) for column in columns], 1)


def _sorting_order(keys: Value) -> Value:
    return top(keys, ox.size_of(keys, 0), largest=False)[1]


def to_dense(indices: Value, shape: Value, values: Value, default: Value, *, validate_indices: bool) -> Value:
    sizes = ox.as_int64(shape)
    indices = within(ox.as_int64(indices), sizes)
    places = row_numbers(indices, sizes) if indices.rank == 2 else flat(indices)
    if validate_indices:
        rise = ox.slice_axis(places, 0, 0, -1) < ox.slice_axis(places, 0, 1)
        places = ox.checked(places, rise, "its indices are repeated or out of order")
    if not values.rank:
        values = ox.expand(values, ox.shape_of(places))
    return ox.reshape(scatter_rows(ox.expand(default, [element_count(sizes)]), places, values), sizes)


def reshape(indices: Value, old: Value, wanted: Value) -> tuple[Value, Value]:
    rest = element_count(old) / ox.emit("Max", -element_count(wanted), 1)
    sizes = ox.where(wanted < 0, rest, wanted)
    sizes = ox.checked(sizes, ox.equal(element_count(sizes), element_count(old)), "the sizes do not fit")
    return _columns(coordinates(row_numbers(indices, old), sizes)), sizes


def fill_rows(rows: Value, values: Value, height: Value, default: Value) -> tuple[Value, ...]:
    """The empty rows and the order that sorts their entries in; then the ops' last three outputs."""
    rows = within(rows, height)
    is_empty = ox.equal(occurrences(rows, height), 0)
    empty = flat(ox.emit("NonZero", is_empty))
    order = _sorting_order(concat([rows, empty]))
    filled = pick(concat([values, ox.expand(default, ox.shape_of(empty))]), order)
    moved_to = scatter_rows(order, order, arange(ox.size_of(order, 0)))
    return empty, order, filled, is_empty, ox.slice_axis(moved_to, 0, 0, ox.size_of(rows, 0))


def fill_empty_rows(indices: Value, values: Value, shape: Value, default: Value) -> list[Value]:
    empty, order, *others = fill_rows(pick(indices, 0, 1), values, pick(shape, 0), default)
    added = ox.unsqueeze(empty, 1) * ox.as_int64(ox.equal(arange(ox.size_of(shape, 0)), 0))
    return [pick(concat([indices, added]), order), *others]


def reorder(indices: Value, values: Value, shape: Value) -> tuple[Value, Value]:
    def by_columns() -> list[Value]:
        order = arange(ox.size_of(indices, 0))
        for axis in reversed(range(ox.static_size(indices, 1))):
            order = pick(order, _sorting_order(pick(pick(indices, axis, 1), order)))
        return [order]

    fits_int64 = element_count(ox.cast(shape, dtypes.float64)) < 2.0**62
    (order,) = ox.branch(fits_int64, lambda: [_sorting_order(row_numbers(indices, shape))], by_columns)
    return pick(indices, order), pick(values, order)


def join(indices: list[Value], values: list[Value], shapes: list[Value], *, concat_dim: int) -> list[Value]:
    rank = ox.static_size(shapes[0], 0)
    along = ox.constant([int(axis == concat_dim % rank) for axis in range(rank)])
    moved, offset = [], along * 0
    for part, shape in zip(indices, shapes, strict=True):
        moved.append(part + offset)
        offset = offset + shape * along
    shape = offset + shapes[0] * (1 - along)
    return [*reorder(concat(moved), concat(values), shape), shape]


def cut(indices: Value, values: Value, shape: Value, start: Value, size: Value) -> list[Value]:
    is_outside = (indices < start) | (indices - start >= size)
    faults = ox.emit("ReduceSum", ox.as_int64(is_outside), [1], keepdims=0)
    kept = flat(ox.emit("NonZero", ox.equal(faults, 0)))
    sizes = ox.emit("Max", ox.emit("Min", shape - start, size), 0)
    return [pick(indices, kept) - start, pick(values, kept), sizes]
