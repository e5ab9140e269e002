"""TensorShapeProto to tuples, and back. This needs no NumPy."""

from __future__ import annotations

from collections.abc import Iterable
from math import prod

from tfthaw.errors import LimitError
from tfthaw.formats.wire import Damage
from tfthaw.proto import TensorShapeProto

MAX_RANK = 64  # NumPy's own
MAX_ELEMENTS = 2**58  # with 16 bytes each, NumPy can still count the bytes

Shape = tuple[int | None, ...] | None  # None stands for an unknown size, or an unknown rank


def to_shape(shape: TensorShapeProto) -> Shape:
    """None stands for an unknown size, or for the whole shape if the rank is unknown."""
    if shape.unknown_rank:
        return None
    return tuple([None if dim.size < 0 else dim.size for dim in shape.dim])


def from_shape(shape: Iterable[int | None] | None) -> TensorShapeProto:
    message = TensorShapeProto(unknown_rank=shape is None)
    for size in () if shape is None else shape:
        message.dim.add(size=-1 if size is None else size)
    return message


def checked_shape(message: TensorShapeProto) -> tuple[int, ...]:
    """The shape of a stored tensor: fully known, and one that an array can have."""
    shape = tuple([dim.size for dim in message.dim[:]])
    if len(shape) > MAX_RANK:
        raise LimitError(f"A tensor claims {len(shape):,} axes; the limit is {MAX_RANK}")
    if shape and min(shape) < 0:
        raise Damage(f"a tensor has the shape {list(shape)}")
    if prod(filter(None, shape)) > MAX_ELEMENTS:
        raise LimitError(f"A tensor claims the shape {list(shape)}, which no memory could hold")
    return shape
