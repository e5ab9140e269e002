"""What many ops share: sizes, checks on ranks and sizes, and layouts."""

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError
from tfthaw.formats.shapes import Shape
from tfthaw.graph.variables import fits
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Dim, Value

Size = int | Value


def require_rank(x: Value, name: str, *ranks: int) -> Value:
    if x.rank not in ranks:
        raise ExecutionError(f"its {name} must have rank {' or '.join(map(str, ranks))}, not {x.rank}")
    return x


def require_min_rank(x: Value, name: str, rank: int) -> None:
    if x.rank < rank:
        raise ExecutionError(f"its {name} must have rank {rank} or more, not {x.rank}")


def scalar(array: Array, name: str) -> Any:
    """For a host step: the Python number, string or object in an input that must have just one."""
    if array.size != 1:
        raise ExecutionError(f"its {name} must be a scalar, but has the shape {list(array.shape)}")
    return array.item()


def row_count(array: Array, name: str) -> int:
    if not array.ndim:
        raise ExecutionError(f"its {name} must not be a scalar")
    return len(array)


def require_fit(arrays: Sequence[Array], declared: Sequence[tuple[DType, Shape]], name: str) -> None:
    """For a host step that hands arrays on to ops which were compiled for these dtypes and shapes."""
    if len(arrays) != len(declared):
        raise ExecutionError(f"{name} has {len(arrays)} parts, not {len(declared)}")
    for array, (dtype, shape) in zip(arrays, declared, strict=True):
        if array.dtype != dtype.numpy or not fits(array.shape, shape):
            wanted = "[...]" if shape is None else list(shape)
            raise ExecutionError(f"{name} holds {array.dtype}{list(array.shape)}, not {dtype}{wanted}")


def size(x: Value, axis: int) -> Size:
    """A number if it is known, and otherwise a scalar."""
    dim = x.dims[ox.normalize_axis(axis, x.rank)]
    return dim if isinstance(dim, int) else ox.size_of(x, axis)


def length(x: Value, axis: int) -> Value:
    """A scalar, which is a constant if the size is known."""
    found = size(x, axis)
    return found if isinstance(found, Value) else ox.constant(found)


def sizes(x: Value) -> list[Size]:
    return [size(x, axis) for axis in range(x.rank)]


def at_least_zero(length: Size) -> Size:
    return max(length, 0) if isinstance(length, int) else ox.emit("Max", length, 0)


def product(lengths: Sequence[Size]) -> Size:
    return reduce(operator.mul, lengths) if lengths else 1


def agreeing(x: Value, pairs: Iterable[tuple[Size, Size]], message: str, *details: Value) -> Value:
    """`x`, checked that the sizes of each pair are equal. That is free where it is certain."""
    doubtful = [(a, b) for a, b in pairs if dim_of(a) is None or dim_of(a) != dim_of(b)]
    if not doubtful:
        return x
    if any(isinstance(a, int) and isinstance(b, int) for a, b in doubtful):
        raise ExecutionError(message.format(*(list(ox.contents(detail) or ()) for detail in details)))
    sides = (ox.vector(*side) for side in zip(*doubtful, strict=True))
    return ox.checked(x, ox.equal(*sides), message, *details)


def dim_of(length: Size) -> Dim | None:
    return length if isinstance(length, int) else (ox.contents(length) or (None,))[0]


def matched(x: Value, other: Value, *axes: tuple[int, int]) -> Value:
    """`x`, checked to be as long as `other` in each pair of axes, where ONNX would broadcast."""
    pairs = [(size(x, a), size(other, b)) for a, b in axes if x.dims[a] != other.dims[b]]
    if not pairs:
        return x
    return agreeing(x, pairs, "inputs of shapes {} and {} do not fit", ox.shape_of(x), ox.shape_of(other))


def same_shaped(x: Value, other: Value) -> Value:
    require_rank(x, "input", other.rank)
    return matched(x, other, *((axis, axis) for axis in range(x.rank)))


def is_channels_first(data_format: str) -> bool:
    return data_format.startswith("NC") or data_format == "CHANNELS_FIRST"


def channel_axis(x: Value, data_format: str) -> int:
    return 1 if is_channels_first(data_format) else x.rank - 1


def along(vector: Value, x: Value, axis: int) -> Value:
    """A vector with one number for each index of an axis of `x`, shaped to broadcast against it."""
    require_rank(vector, "parameter", 1)
    return ox.unsqueeze(matched(vector, x, (0, axis)), *range(1, x.rank - axis))


def move_axis(x: Value, source: int, target: int) -> Value:
    order = list(range(x.rank))
    order.insert(target % x.rank, order.pop(source))
    return ox.transpose(x, order)


def swap_last(x: Value) -> Value:
    return move_axis(x, -1, -2)


def reduced(op_type: str, x: Value, axes: Sequence[int], keepdims: bool = False) -> Value:
    return ox.emit(op_type, x, list(axes), keepdims=int(keepdims)) if axes else x


def widened(x: Value) -> Value:
    """Half-precision floats as float32, so that a chain of ops rounds once."""
    return ox.cast(x, dtypes.float32) if x.dtype.is_float and x.dtype.itemsize < 4 else x
