"""Emits the steps that TensorList and TensorArray ops share, and follows what is known of each list."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx import list_steps as steps
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.ir import ListNote, Sizes
from tfthaw.onnx.list_steps import note_of, rows_that_fit, take_rows
from tfthaw.onnx.optimize.loop_counts import known_size
from tfthaw.ops.common.operands import row_count, scalar
from tfthaw.ops.context import stored_as
from tfthaw.ops.lists.list_values import TensorList, sizes_from


def unpack(array: Array, dtype: DType | None = None) -> TensorList:
    items = array.item()
    if not isinstance(items, TensorList):
        raise ExecutionError("its input is not a list of tensors")
    if dtype is not None and items.dtype is not stored_as(dtype):
        raise ExecutionError(f"the list holds {items.dtype}, not {dtype}")
    return items


def hint_from(sizes: tuple[int | None, ...] | None) -> Value:
    return ox.constant(
        -1 if sizes is None else [-1 if size is None else size for size in sizes], dtypes.int64
    )


def list_step(
    name: str, kernel: Callable[..., TensorList], inputs: list[Value | None], note: ListNote, **attrs: Any
) -> Value:
    (result,) = ox.host(kernel, inputs, [(dtypes.variant, ())], name=name, attrs=attrs)
    result.note = note
    return result


def new(dtype: DType, hint: Value, count: Value, capacity: Value | None = None, **rules: Any) -> Value:
    def kernel(hint: Array, count: Array, capacity: Array) -> TensorList:
        return TensorList(stored_as(dtype), sizes_from(hint), count.item(), capacity.item(), **rules)

    inputs: list[Value | None] = [hint, count, ox.constant(-1) if capacity is None else capacity]
    note = ListNote(hint, count if count.shape == () else None, is_unset=True)
    return list_step(steps.NEW, kernel, inputs, note, dtype=stored_as(dtype), **rules)


def length(items: Value) -> Value:
    if (known := note_of(items).length) is not None:
        return ox.cast(known, dtypes.int32)
    return ox.host(lambda items: unpack(items).length, [items], [(dtypes.int32, ())], name=steps.LENGTH)[0]


def _after_writing(items: Value, sizes: Sizes, grows: bool) -> ListNote:
    note = note_of(items)
    count = None if grows else note.length
    return replace(note, length=count, is_unset=False, sizes=note.sizes_with(sizes), rows=None)


def set_item(items: Value, index: Value | None, item: Value, *, grows: bool) -> Value:
    """Without an index, the item is appended."""
    dtype = item.dtype

    def kernel(items: Array, index: Array | None, item: Array) -> TensorList:
        if index is None:
            return unpack(items, dtype).appended(item)
        return unpack(items, dtype).written([(scalar(index, "index"), item)], grows)

    note = _after_writing(items, item.shape, grows)
    return list_step(steps.SET, kernel, [items, index, item], note, grows=grows)


def _is_range(indices: Value, ends_right: Callable[[Value], bool]) -> bool:
    """Whether `indices` is certain to be 0, 1, ... up to an end that `ends_right` accepts."""
    if indices.is_constant:
        array = ox.static(indices)
        return np.array_equal(array, np.arange(array.size)) and ends_right(ox.constant(array.size))
    node = indices.producer
    while node is not None and node.op_type in ("Cast", "Check"):
        passed_on = node.inputs[node.op_type == "Check"]
        node = None if passed_on is None else passed_on.producer
    if node is None or node.op_type != "Range":
        return False
    start, end, step = node.operands()
    return (known_size(start), known_size(step)) == (0, 1) and ends_right(end)


def scatter(items: Value, indices: Value | None, tensor: Value, *, grows: bool) -> Value:
    """Without indices, row i becomes element i."""
    dtype, before = tensor.dtype, note_of(items)

    def kernel(items: Array, indices: Array | None, tensor: Array) -> TensorList:
        count = row_count(tensor, "tensor")
        if indices is not None and indices.shape != (count,):
            raise ExecutionError(f"it has indices of shape {list(indices.shape)} for {count} rows")
        positions = range(count) if indices is None else indices.tolist()
        return unpack(items, dtype).written(((i, tensor[row, ...]) for row, i in enumerate(positions)), grows)

    note = _after_writing(items, tensor.shape and tensor.shape[1:], grows)
    if tensor.shape:
        count = tensor.shape[0]
        if indices is not None and _is_range(indices, lambda end: known_size(end) == count):
            indices = None
        reserved = None if before.length is None else known_size(before.length)
        is_filled = indices is None and before.is_unset and (reserved == count or (grows and reserved == 0))
        if is_filled and before.hint is not None:
            note = replace(note, length=ox.size_of(tensor, 0), rows=rows_that_fit(tensor, before.hint))
    return list_step(steps.SCATTER, kernel, [items, indices, tensor], note, grows=grows)


def _element_sizes(items: Value, hint: Value) -> Sizes:
    note = note_of(items)
    hints = [ox.contents(h) for h in (note.hint, hint) if h is not None and h.shape and len(h.shape) == 1]
    known = [sizes for sizes in (note.sizes, *hints) if sizes is not None]
    if not known or len({len(sizes) for sizes in known}) > 1:
        return None
    options = ([size for size in sizes if size not in (None, -1)] for sizes in zip(*known, strict=True))
    return tuple(min(sizes, key=lambda size: isinstance(size, str), default=None) for sizes in options)


def get_item(items: Value, index: Value, hint: Value, dtype: DType) -> Value:
    rows = note_of(items).rows
    if rows is not None and rows.dtype is stored_as(dtype) and index.shape == ():
        return take_rows(rows, index)

    def kernel(items: Array, index: Array, hint: Array) -> Array:
        return unpack(items, dtype).get(scalar(index, "index"), sizes_from(hint))

    output = stored_as(dtype), _element_sizes(items, hint)
    return ox.host(kernel, [items, index, hint], [output], name=steps.GET)[0]


def gather(items: Value, indices: Value | None, hint: Value, dtype: DType) -> Value:
    """Without indices, all elements are stacked."""
    note = note_of(items)
    count = None if note.length is None else known_size(note.length)

    def is_length(end: Value) -> bool:
        if end.producer is not None and end.producer.op_type == steps.LENGTH:
            return end.producer.inputs[0] is items
        return end is note.length or (count is not None and known_size(end) == count)

    if indices is not None and _is_range(indices, is_length):
        indices = None
    if note.rows is not None and note.rows.dtype is stored_as(dtype):
        rows = rows_that_fit(note.rows, hint)
        return rows if indices is None else take_rows(rows, ox.reshape(indices, [-1]))

    def kernel(items: Array, indices: Array | None, hint: Array) -> Array:
        positions = None if indices is None else indices.reshape(-1).tolist()
        return unpack(items, dtype).gather(positions, sizes_from(hint))

    if indices is not None:
        count = indices.shape[0] if indices.shape and len(indices.shape) == 1 else None
    sizes = _element_sizes(items, hint)
    output = stored_as(dtype), None if sizes is None else (count, *sizes)
    return ox.host(kernel, [items, indices, hint], [output], name=steps.GATHER)[0]


def split(items: Value, tensor: Value, lengths: Value, *, grows: bool) -> Value:
    dtype = tensor.dtype

    def kernel(items: Array, tensor: Array, lengths: Array) -> TensorList:
        if row_count(tensor, "tensor") != lengths.sum() or lengths.ndim != 1 or (lengths < 0).any():
            raise ExecutionError(f"the lengths {lengths.tolist()} do not add up to {len(tensor)} rows")
        before = unpack(items, dtype)
        if before.length > len(lengths):
            raise ExecutionError(f"it has {len(lengths)} lengths for {before.length} elements")
        return before.written(enumerate(np.split(tensor, np.cumsum(lengths))[:-1]), grows)

    note = _after_writing(items, tensor.shape and (None, *tensor.shape[1:]), grows)
    return list_step(steps.SPLIT, kernel, [items, tensor, lengths], note)


def concat(items: Value, hint: Value, first_sizes: Value, dtype: DType) -> list[Value]:
    def kernel(items: Array, hint: Array, first_sizes: Array) -> tuple[Array, Array]:
        row_count(first_sizes, "leading_dims")
        return unpack(items, dtype).concat(sizes_from(hint), first_sizes.tolist())

    sizes = _element_sizes(items, hint)
    outputs = [(stored_as(dtype), (None, *sizes[1:]) if sizes else None), (dtypes.int64, (None,))]
    return ox.host(kernel, [items, hint, first_sizes], outputs, name=steps.CONCAT)


def resize(items: Value, count: Value) -> Value:
    note = replace(note_of(items), length=None, rows=None)
    return list_step(steps.RESIZE, lambda items, n: unpack(items).resized(n.item()), [items, count], note)


def zeros_like(items: Value) -> Value:
    note = replace(note_of(items), rows=None)
    return list_step("ListZeros", lambda items: unpack(items).zeroed(), [items], note)
