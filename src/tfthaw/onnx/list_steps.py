"""The host steps that TensorList and TensorArray ops are lowered to, and what is known of a list.

A list is a variant scalar. A `hint` is an element shape as TensorFlow passes it: a vector with -1 for
unknown sizes, or the scalar -1 for an unknown rank.
"""

from __future__ import annotations

from typing import Final

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Dim, ListNote, Value

NEW = "ListNew"  # hint, length, capacity or -1; attrs: dtype, and writes_once for a TensorArray
SET = "ListSet"  # list, index or None to append, item; attrs: grows
GET = "ListGet"  # list, index, hint
SCATTER = "ListScatter"  # list, indices or None for 0, 1, ..., tensor; attrs: grows
GATHER = "ListGather"  # list, indices or None for all, hint
SPLIT = "ListSplit"  # list, tensor, lengths
CONCAT = "ListConcat"  # list, hint, first sizes of unset elements; gives the tensor and the lengths
RESIZE = "ListResize"  # list, length
LENGTH = "ListLength"  # list

UNKNOWN: Final = ListNote()


def note_of(items: Value) -> ListNote:
    return items.note if isinstance(items.note, ListNote) else UNKNOWN


def is_flow(value: Value) -> bool:
    """Whether the value is a TensorArray's list, which to TensorFlow is the float 0."""
    return note_of(value).origin is not None


def take_rows(rows: Value, indices: Value) -> Value:
    """Gather rejects an index that is too large by itself, but would wrap a negative one."""
    return ox.checked(ox.emit("Gather", rows, indices), indices >= 0, "index {} is out of range", indices)


def may_fit(sizes: tuple[Dim, ...], hint: Value) -> bool | None:
    """Whether elements of these sizes fit a hint, or None if only a run can tell."""
    if hint.shape == ():
        return True
    if (wanted := ox.contents(hint)) is None:
        return None
    if len(wanted) != len(sizes):
        return False
    differing = [(size, want) for size, want in zip(sizes, wanted, strict=True) if want not in (-1, size)]
    if any(isinstance(size, int) and isinstance(want, int) for size, want in differing):
        return False
    return None if differing else True


def rows_that_fit(rows: Value, hint: Value) -> Value:
    if fits := may_fit(rows.dims[1:], hint):
        return rows
    sizes, wanted = ox.shape_of(rows, 1), ox.as_int64(hint)
    holds = ox.constant(False) if fits is False else ox.equal(wanted, sizes) | (wanted < 0)
    return ox.checked(rows, holds, "the element shapes {} and {} are incompatible", wanted, sizes)
