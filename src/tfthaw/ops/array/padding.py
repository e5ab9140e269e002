"""Padding, reversal and rotation."""

from collections.abc import Sequence

import numpy as np

from tfthaw import dtypes
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import END, Value
from tfthaw.onnx.shortcuts import with_shortcut
from tfthaw.ops.common.indices import (
    concat,
    flat,
    known,
    not_negative,
    on_sizes,
    pick,
    require_shape,
)
from tfthaw.ops.common.operands import require_rank
from tfthaw.ops.registry import op


def _rows(matrix: Value) -> list[Value]:
    """The rows of a matrix. Where it was stacked from them, what is known of each is kept."""
    node = matrix.producer
    if node is not None and not matrix.is_constant:
        parts = list(node.operands())
        if node.op_type == "Concat" and node.attrs["axis"] == 0:
            return [row for part in parts for row in _rows(part)]
        if node.op_type == "Unsqueeze" and ox.contents(parts[1]) == (0,):
            return parts[:1]
    if matrix.is_constant:
        return [ox.constant(row) for row in ox.static(matrix)]
    return [pick(matrix, row) for row in range(ox.static_size(matrix, 0))]


def pad_amounts(paddings: Value, count: int) -> Value:
    """TensorFlow's matrix of `count` pairs as ONNX's vector: all befores, then all afters."""
    paddings = require_shape(paddings, "paddings", count, 2)
    if paddings.is_constant:
        return not_negative(ox.constant(ox.static(paddings).T.reshape(-1), dtypes.int64), "paddings")
    pairs = concat([ox.as_int64(row) for row in _rows(paddings)])
    return not_negative(pick(pairs, [*range(0, 2 * count, 2), *range(1, 2 * count, 2)]), "paddings")


def padded(x: Value, amounts: Value, item: Value | None = None, mode: str | None = None) -> Value:
    """ONNX's Pad, which keeps the sizes of the axes that are not padded."""
    counts = known(amounts)
    is_kept = [counts[axis] == 0 == counts[x.rank + axis] for axis in range(x.rank)]
    if all(is_kept):
        return x
    result = ox.emit("Pad", x, amounts, *([] if item is None else [item]), mode=mode)
    return ox.with_shape(result, [dim if kept else None for dim, kept in zip(x.dims, is_kept, strict=True)])


@op("Pad", "PadV2")
def pad(x: Value, paddings: Value, item: Value | None = None) -> Value:
    if item is not None:
        require_rank(item, "constant_values", 0)
    return padded(x, pad_amounts(paddings, x.rank), item) if x.rank else x


@op("MirrorPad")
def mirror_pad(x: Value, paddings: Value, *, mode: str) -> Value:
    if not x.rank:
        return x
    amounts = pad_amounts(paddings, x.rank)
    counts = known(amounts)
    if mode == "REFLECT":  # Pad checks the amounts
        return padded(x, amounts, mode="reflect")
    if all(count in (0, 1) for count in counts):
        return padded(x, amounts, mode="edge")
    for axis in range(x.rank):
        if counts[axis] == 0 == counts[x.rank + axis]:
            continue
        before, after, size = pick(amounts, axis), pick(amounts, x.rank + axis), ox.size_of(x, axis)
        fits = (before <= size) & (after <= size)
        x = ox.checked(x, fits, "paddings {} and {} exceed the size {}", before, after, size)
        head, tail = ox.slice_axis(x, axis, 0, before), ox.slice_axis(x, axis, size - after)
        x = concat([_flip(head, [axis]), x, _flip(tail, [axis])], axis)
    return x


def _flip(x: Value, axes: Sequence[int]) -> Value:
    axes = [axis for axis in axes if x.dims[axis] != 1]
    if not axes:
        return x
    backwards = [-1] * len(axes)
    return ox.with_shape(ox.emit("Slice", x, backwards, [-END] * len(axes), axes, backwards), x.shape)


@op("ReverseV2")
def reverse(x: Value, axis: Value) -> Value:
    axes = [ox.normalize_axis(item, x.rank) for item in ox.static_ints(axis)] if x.rank else []
    if len(set(axes)) != len(axes):
        raise ExecutionError(f"it names an axis twice in {ox.static_ints(axis)}")
    if axes == [0] and (items := ox.contents(x)):
        return on_sizes(lambda sizes: pick(sizes, list(range(len(items)))[::-1]), x)
    return _flip(x, axes)


@op("Reverse")
def reverse_by_flags(x: Value, flags: Value) -> Value:
    if not x.rank:
        return x
    chosen = ox.static_ints(require_shape(flags, "dims", x.rank))
    return _flip(x, [axis for axis, is_chosen in enumerate(chosen) if is_chosen])


@op("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, seq_dim: int, batch_dim: int) -> Value:
    if seq_dim == batch_dim or not (0 <= seq_dim < x.rank and 0 <= batch_dim < x.rank):
        raise ExecutionError(f"seq_dim={seq_dim} and batch_dim={batch_dim} do not fit rank {x.rank}")
    leading = sorted((seq_dim, batch_dim))
    order = [*leading, *(axis for axis in range(x.rank) if axis not in leading)]
    axes = {"batch_axis": order.index(batch_dim), "time_axis": order.index(seq_dim)}
    result = ox.emit("ReverseSequence", ox.transpose(x, order), ox.as_int64(lengths), **axes)
    return ox.transpose(result, [order.index(axis) for axis in range(x.rank)])


@op("Roll")
def roll(x: Value, shift: Value, axis: Value) -> Value:
    shifts = flat(ox.as_int64(require_shape(shift, "shift", ox.shape_of(axis))))
    given, shape, axes = x, x.dims, ox.static_ints(axis)
    for position, item in enumerate(axes):
        along = ox.normalize_axis(item, x.rank)
        size = ox.size_of(x, along)
        cut = size - ox.emit("Mod", pick(shifts, position), ox.emit("Max", size, 1))
        x = concat([ox.slice_axis(x, along, cut), ox.slice_axis(x, along, 0, cut)], along)
        ox.with_shape(x, shape)
    if not axes or ox.contents(x):
        return x
    return with_shortcut(x, lambda x, shifts: np.roll(x, shifts.tolist(), axes), given, shifts)
