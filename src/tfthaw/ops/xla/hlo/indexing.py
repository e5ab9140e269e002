"""Reads and writes at indices that the run decides.

A slice that sticks out is moved until it fits. Only a scatter skips it instead.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.array.scatter import scatter_in_order
from tfthaw.ops.common.indices import arange, concat, elements, flat, merge_axes, pick, with_spare
from tfthaw.ops.common.operands import Size, dim_of, product, size, sizes
from tfthaw.ops.xla.hlo.broadcasts import as_shape
from tfthaw.ops.xla.hlo.formulas import Formula, combiner
from tfthaw.ops.xla.hlo.moves import is_whole
from tfthaw.ops.xla.hlo.reductions import promoted
from tfthaw.ops.xla.hlo.table import Body, Site, hlo

Ints = Sequence[int]
Sizes = Sequence[Size]


def _as_index(x: Value) -> Value:
    return ox.as_int64(ox.emit("Min", x, ox.END) if x.dtype is dtypes.uint64 else x)


def _clamped(start: Value, x: Value, axis: int, length: Size) -> Value:
    return ox.emit("Clip", _as_index(start), 0, size(x, axis) - length)


def slice_at(x: Value, starts: Sequence[Value], lengths: Sizes) -> Value:
    for axis, start, length in zip(range(x.rank), starts, lengths, strict=True):
        if not is_whole(x, axis, length):
            first = ox.vector(_clamped(start, x, axis, length))
            dims = [*x.dims[:axis], dim_of(length), *x.dims[axis + 1 :]]
            is_row = dims[axis] == 1
            x = (
                pick(x, first, axis)
                if is_row
                else ox.with_shape(ox.slice_axis(x, axis, first, first + length), dims)
            )
    return x


@hlo("dynamic_slice")
def dynamic_slice(x: Value, *starts: Value, slice_sizes: Ints) -> Value:
    return slice_at(x, starts, slice_sizes)


@hlo("dynamic_update_slice")
def update_at(x: Value, update: Value, *starts: Value) -> Value:
    """Joins what lies before and behind the update, one axis at a time."""
    if not len(starts) == update.rank == x.rank:
        raise ValueError(f"it has {len(starts)} indices for {x} and {update}")
    axis = next((axis for axis in range(x.rank) if x.dims[axis] != update.dims[axis]), None)
    if axis is None:
        return update
    first = ox.vector(_clamped(starts[axis], x, axis, size(update, axis)))
    end = first + size(update, axis)
    if x.dims[axis + 1 :] != update.dims[axis + 1 :]:
        slab = ox.slice_axis(x, axis, first, end)
        slab.shape = (*update.dims[: axis + 1], *x.dims[axis + 1 :])
        update = update_at(slab, update, *starts)
    parts = [ox.slice_axis(x, axis, 0, first), update, ox.slice_axis(x, axis, end)]
    return ox.with_shape(concat(parts, axis), x.shape)


class Layout(NamedTuple):
    """How the indices of a gather or scatter lead to windows of the operand."""

    window_axes: Ints  # where the windows' axes are in the result, or in the updates
    collapsed: Ints  # axes of the operand that the windows lack
    indexed: Ints  # the axis of the operand for each number of an index
    index_axis: int  # along which the numbers of one index lie
    operand_batch: Ints = ()
    indices_batch: Ints = ()

    def kept(self, rank: int) -> list[int]:
        return [axis for axis in range(rank) if axis not in (*self.collapsed, *self.operand_batch)]

    def batch(self, indices: Value) -> list[Size]:
        return [size(indices, axis) for axis in range(indices.rank) if axis != self.index_axis]

    def starts(self, indices: Value) -> dict[int, Value]:
        """For axes of the operand. Each broadcasts to the batch."""
        if self.index_axis == indices.rank:
            columns = [indices]
        elif len(self.indexed) == 1:
            columns = [ox.squeeze(indices, self.index_axis)]
        else:
            columns = [pick(indices, position, self.index_axis) for position in range(len(self.indexed))]
        found = dict(zip(self.indexed, map(_as_index, columns), strict=True))
        for axis, other in zip(self.operand_batch, self.indices_batch, strict=True):
            later = sum(position != self.index_axis for position in range(other + 1, indices.rank))
            found[axis] = ox.unsqueeze(arange(size(indices, other)), *range(1, 1 + later))
        return found

    def labels(self, batch_rank: int, operand_rank: int) -> list[int]:
        """For each axis of the result or updates: the operand's axis, or the batch's as a negative one."""
        windows = dict(zip(self.window_axes, self.kept(operand_rank), strict=True))
        batch = iter(range(-batch_rank, 0))
        return [
            windows[axis] if axis in windows else next(batch, 0) for axis in range(batch_rank + len(windows))
        ]


def _rows(
    x: Value, addressed: Ints, starts: Mapping[int, Value], lengths: Mapping[int, Size], batch: Sizes
) -> Value:
    """Positions in the `addressed` axes, merged. Their shape is the batch, then each of `lengths`."""
    rows = ox.constant(0)
    for axis in addressed:
        place = ox.unsqueeze(starts[axis], *range(-len(lengths), 0)) if axis in starts else ox.constant(0)
        if axis in lengths:
            place += ox.unsqueeze(arange(lengths[axis]), *range(1, len(lengths) - list(lengths).index(axis)))
        rows = place if axis == addressed[0] else rows * size(x, axis) + place
    return ox.expand(rows, [*batch, *lengths.values()])


def _arranged(x: Value, labels: Ints, wanted: Ints) -> Value:
    return ox.transpose(x, [labels.index(label) for label in wanted])


def gather(x: Value, indices: Value, lengths: Sizes, layout: Layout) -> Value:
    kept, batch = layout.kept(x.rank), layout.batch(indices)
    whole = [axis for axis in kept if is_whole(x, axis, lengths[axis])]
    addressed = [axis for axis in range(x.rank) if axis not in whole]
    partial = {axis: lengths[axis] for axis in kept if axis not in whole}
    starts = {
        axis: _clamped(start, x, axis, lengths[axis] if axis in kept else 1)
        for axis, start in layout.starts(indices).items()
    }
    first = addressed[0] if addressed else 0
    table = merge_axes(
        ox.transpose(x, [*whole[:first], *addressed, *whole[first:]]), first, first + len(addressed)
    )
    result = pick(table, _rows(x, addressed, starts, partial, batch), first)
    labels = [*whole[:first], *range(-len(batch), 0), *partial, *whole[first:]]
    return _arranged(result, labels, layout.labels(len(batch), x.rank))


@hlo("gather", "dynamic_gather")
def gather_op(
    x: Value,
    indices: Value,
    lengths: Value | None = None,
    *,
    offset_dims: Ints,
    collapsed_slice_dims: Ints,
    start_index_map: Ints,
    index_vector_dim: int,
    slice_sizes: Ints = (),
    operand_batching_dims: Ints = (),
    start_indices_batching_dims: Ints = (),
) -> Value:
    batches = operand_batching_dims, start_indices_batching_dims
    layout = Layout(offset_dims, collapsed_slice_dims, start_index_map, index_vector_dim, *batches)
    return gather(x, indices, slice_sizes if lengths is None else elements(as_shape(lengths)), layout)


def combine_rows(
    tables: Sequence[Value], rows: Value, updates: Sequence[Value], formula: Formula, is_unique: bool
) -> list[Value]:
    """Row `rows[i]` of each table becomes the formula of itself and of row i of the updates, in order."""
    if formula.kind:
        return [scatter_in_order(tables[0], rows, updates[0], formula.kind)]
    if len(tables) == 1 and tables[0].dtype is not dtypes.bool_ and formula.equals(lambda x, y: [x - y]):
        return [scatter_in_order(tables[0], rows, -updates[0], "Add")]

    def at_once(tables: Sequence[Value], rows: Value, updates: Sequence[Value]) -> list[Value]:
        new = formula(*(pick(table, rows) for table in tables), *updates)
        changed = [
            scatter_in_order(table, rows, part, "Update") for table, part in zip(tables, new, strict=True)
        ]
        return [ox.with_shape(table, tables[0].shape) for table in changed]

    def step(position: Value, *current: Value) -> list[Value]:
        one = ox.vector(position)
        return at_once(current, pick(rows, one), [pick(update, one) for update in updates])

    return at_once(tables, rows, updates) if is_unique else ox.scan(ox.size_of(rows, 0), step, tables)


def scatter(
    operands: Sequence[Value],
    indices: Value,
    updates: Sequence[Value],
    layout: Layout,
    body: Body,
    is_unique: bool,
) -> list[Value]:
    x, batch = operands[0], layout.batch(indices)
    lengths = {a: size(updates[0], b) for a, b in zip(layout.kept(x.rank), layout.window_axes, strict=True)}
    whole = [axis for axis, length in lengths.items() if is_whole(x, axis, length)]
    addressed = [axis for axis in range(x.rank) if axis not in whole]
    partial = {axis: length for axis, length in lengths.items() if axis not in whole}
    starts, count = layout.starts(indices), product([size(x, axis) for axis in addressed])
    rows = _rows(x, addressed, starts, partial, batch)
    for axis in layout.indexed:  # what does not fit goes to a spare row
        fits = (starts[axis] >= 0) & (starts[axis] <= size(x, axis) - lengths.get(axis, 1))
        rows = ox.where(ox.unsqueeze(fits, *range(-len(partial), 0)), rows, count)
    order, labels = [*addressed, *whole], layout.labels(len(batch), x.rank)
    tables = [with_spare(merge_axes(ox.transpose(v, order), 0, len(addressed)), 0) for v in operands]
    parts = [_arranged(v, labels, [*range(-len(batch), 0), *partial, *whole]) for v in updates]
    parts = [merge_axes(v, 0, len(batch) + len(partial)) for v in parts]
    results = combine_rows(tables, flat(rows), parts, combiner(body, operands), is_unique)
    shape = [sizes(x)[axis] for axis in order]
    return [
        _arranged(ox.reshape(ox.slice_axis(v, 0, 0, count), shape), order, range(x.rank)) for v in results
    ]


@hlo("scatter")
def scatter_op(
    *inputs: Value,
    update_window_dims: Ints,
    inserted_window_dims: Ints,
    scatter_dims_to_operand_dims: Ints,
    index_vector_dim: int,
    unique_indices: bool,
    input_batching_dims: Ints = (),
    scatter_indices_batching_dims: Ints = (),
    site: Site,
) -> list[Value]:
    count, batches = len(inputs) // 2, (input_batching_dims, scatter_indices_batching_dims)
    layout = Layout(
        update_window_dims, inserted_window_dims, scatter_dims_to_operand_dims, index_vector_dim, *batches
    )
    values = promoted([*inputs[:count], *inputs[count + 1 :]], site)
    return scatter(values[:count], inputs[count], values[count:], layout, site.bodies[0], unique_indices)
