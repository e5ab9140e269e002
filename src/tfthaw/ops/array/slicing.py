"""Slices and strided slices."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import END, Value
from tfthaw.onnx.helpers import Index
from tfthaw.onnx.legalize.kernels import LONGEST_SLICE
from tfthaw.ops.common.indices import elements, known, on_sizes, pick
from tfthaw.ops.common.operands import dim_of, require_rank
from tfthaw.ops.context import Context
from tfthaw.ops.registry import op
from tfthaw.structs import struct

MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")  # read together
_BEFORE_START = -END  # as the end of a slice that runs backwards


@op("Slice")
def slice_(x: Value, begin: Value, size: Value) -> Value:
    starts, sizes = known(require_rank(begin, "begin", 1)), known(require_rank(size, "size", 1))
    if not len(starts) == len(sizes) == x.rank:
        raise ExecutionError(f"begin and size must have one element for each of the {x.rank} axes")
    axes = [axis for axis, dim in enumerate(x.dims) if starts[axis] != 0 or sizes[axis] not in (-1, dim)]
    if not axes:
        return x
    start, count, limit = (pick(ox.as_int64(vector), axes) for vector in (begin, size, ox.shape_of(x)))
    if all(sizes[axis] == -1 for axis in axes):
        end = limit
    elif all(sizes[axis] not in (-1, None) for axis in axes):
        end = start + count
    else:
        end = ox.where(ox.equal(count, -1), limit, start + count)
    fits = (start >= 0) & (start <= end) & (end <= limit)
    message = "a slice at {} of size {} does not fit the shape {}"
    x = ox.checked(x, fits, message, begin, size, ox.shape_of(x))
    result = on_sizes(lambda x: ox.emit("Slice", x, start, end, axes), x)
    return ox.with_shape(result, [None if isinstance(dim, int) and dim < 0 else dim for dim in sizes])


@struct
class Subscript:
    """What the arguments of a strided slice mean for each axis of its input."""

    picks: dict[int, Index] = field(default_factory=dict)
    ranges: dict[int, tuple[Index | None, Index | None, Index]] = field(default_factory=dict)
    new_axes: list[int] = field(default_factory=list)  # as axes of the result

    @classmethod
    def parse(cls, rank: int, bounds: Sequence[Value], masks: Sequence[int]) -> "Subscript":
        begins, ends, steps = (elements(require_rank(vector, "bound", 1)) for vector in bounds)
        if not len(begins) == len(ends) == len(steps):
            raise ExecutionError("begin, end and strides differ in length")
        no_begin, no_end, ellipsis, new, shrunk = (
            {position for position in range(len(steps)) if mask >> position & 1} for mask in masks
        )
        skipped = rank - len(steps) + len(new | ellipsis)
        if skipped < 0 or len(ellipsis) > 1:
            raise ExecutionError(f"it has too many indices or ellipses for an input of rank {rank}")
        self, axis = cls(), 0
        for position, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
            if position in ellipsis:
                axis += skipped
                continue
            if position in new:
                self.new_axes.append(axis - len(self.picks) + len(self.new_axes))
                continue
            if isinstance(step, int) and (step == 0 or (step < 0 and position in shrunk)):
                raise ExecutionError(f"strides[{position}] cannot be {step}")
            first, last = None if position in no_begin else begin, None if position in no_end else end
            if position in shrunk:
                self.picks[axis] = begin
            elif first not in (None, 0) or last is not None or step != 1:
                self.ranges[axis] = first, last, step
            axis += 1
        return self

    def view(self, x: Array) -> Array:
        """The part of an array, for a subscript that was parsed from constants."""
        index: list[Any] = [slice(*self.ranges.get(axis, (None,))) for axis in range(x.ndim)]
        for axis, position in self.picks.items():
            if not -x.shape[axis] <= position < x.shape[axis]:
                raise ExecutionError(
                    f"index {position} is out of range for axis {axis} of size {x.shape[axis]}"
                )
            index[axis] = position
        return np.expand_dims(x[*index, ...], self.new_axes)

    def apply(self, x: Value) -> Value:
        ranges = {
            axis - sum(other < axis for other in self.picks): _onnx_range(x, axis, *bounds)
            for axis, bounds in self.ranges.items()
            if not _is_whole(x, axis, *bounds)
        }
        for axis in sorted(self.picks, reverse=True):
            index, size = self.picks[axis], x.dims[axis]
            if isinstance(index, int) and isinstance(size, int) and not -size <= index < size:
                raise ExecutionError(f"slice index {index} of dimension {axis} is out of bounds")
            x = pick(x, self.picks[axis], axis)  # it wraps and fails as TensorFlow does
        if ranges:
            starts, ends, steps = zip(*ranges.values(), strict=True)
            strided = [ox.vector(*steps)] if any(step != 1 for step in steps) else []
            sizes = {axis: x.dims[axis] for axis, r in ranges.items() if r == (-1, _BEFORE_START, -1)}
            x = ox.emit("Slice", x, ox.vector(*starts), ox.vector(*ends), list(ranges), *strided)
            ox.with_shape(x, [sizes.get(axis) for axis in range(x.rank)])
        return ox.unsqueeze(x, *self.new_axes)


def _is_whole(x: Value, axis: int, begin: Index | None, end: Index | None, step: Index) -> bool:
    return begin in (None, 0) and step == 1 and end is not None and dim_of(end) == x.dims[axis]


def _onnx_range(
    x: Value, axis: int, begin: Index | None, end: Index | None, step: Index
) -> tuple[Index, Index, Index]:
    if isinstance(step, int) and step > 0:
        return 0 if begin is None else begin, END if end is None else end, step
    last: Index = _BEFORE_START
    if end is not None:
        last = min(end, LONGEST_SLICE) if isinstance(end, int) else ox.emit("Min", end, LONGEST_SLICE)
    if isinstance(begin, Value) or (begin is not None and begin < -1):
        # Going backwards from before the first element gives nothing, where ONNX would give that element.
        dim = x.dims[axis]
        if isinstance(begin, int) and isinstance(dim, int):
            last = 0 if begin + dim < 0 else last
        else:
            last = ox.where(ox.size_of(x, axis) + begin < 0, ox.constant(0), last)
    first = -1 if begin is None else begin
    if isinstance(step, int):
        return first, last, step
    ahead = _onnx_range(x, axis, begin, end, 1)
    return ox.where(step > 0, ahead[0], first), ox.where(step > 0, ahead[1], last), step


@op("StridedSlice", ignore=MASKS)
def strided_slice(x: Value, *bounds: Value, context: Context) -> Value:
    masks = [context.attrs[name] for name in MASKS]
    return on_sizes(Subscript.parse(x.rank, bounds, masks).apply, x)
