"""Short forms for what many layers add to the graph."""

import math
from collections.abc import Sequence
from typing import Any

from tfthaw.builder.tensors import Tensor
from tfthaw.errors import InputError

Ints = int | Sequence[int]
Size = int | Tensor


def for_each_axis(given: Ints, rank: int) -> list[int]:
    values = [given] * rank if isinstance(given, int) else list(given)
    if len(values) != rank:
        raise InputError(f"it has the setting {given} for an input with {rank} axes of space")
    return values


def axes_of(x: Tensor, axis: Ints) -> list[int]:
    """In order, and counted from the first."""
    listed = [axis] if isinstance(axis, int) else axis
    if not all(-x.rank <= item < x.rank for item in listed):
        raise InputError(f"its input {x!r} has no axis {axis}")
    return sorted(item % x.rank for item in listed)


def sizes(x: Tensor) -> list[Size]:
    return [x.size(axis) for axis in range(x.rank)]


def product(factors: Sequence[Size]) -> Size:
    return math.prod(factors)


def reshape(x: Tensor, shape: Sequence[Any]) -> Tensor:
    return x.op("Reshape", list(shape))


def transpose(x: Tensor, *order: int) -> Tensor:
    return x.op("Transpose", list(order))


def expand(x: Tensor, axis: int) -> Tensor:
    return x.op("ExpandDims", axis)


def squeeze(x: Tensor, axis: int) -> Tensor:
    return x.op("Squeeze", squeeze_dims=[axis])


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else parts[0].graph.op("ConcatV2", list(parts), axis)


def split(x: Tensor, count: int, axis: int) -> list[Tensor]:
    return x.graph.ops("Split", axis, x, num_split=count)


def where(condition: Tensor, if_true: Any, if_false: Any) -> Tensor:
    return condition.op("SelectV2", if_true, if_false)


def reduced(op: str, x: Tensor, axes: Ints, keepdims: bool = False) -> Tensor:
    return x.op(op, axes if isinstance(axes, int) else list(axes), keep_dims=bool(keepdims))


def zeros(like: Tensor, shape: Sequence[Size]) -> Tensor:
    return like.graph.op("Fill", list(shape), like.graph.constant(0, like.dtype))


def along(weight: Tensor, x: Tensor, axes: Sequence[int]) -> Tensor:
    """A weight with a value for each place on these axes of `x`, shaped to broadcast with it."""
    shape = [x.size(axis) if axis in axes else 1 for axis in range(min(axes, default=x.rank), x.rank)]
    fits = weight.shape == tuple(size if isinstance(size, int) else 0 for size in shape)
    return weight if fits else reshape(weight, shape)


def channels_last(x: Tensor, first: int = 1) -> Tensor:
    return transpose(x, *range(first), *range(first + 1, x.rank), first) if x.rank > first + 1 else x


def channels_first(x: Tensor, first: int = 1) -> Tensor:
    return transpose(x, *range(first), x.rank - 1, *range(first, x.rank - 1)) if x.rank > first + 1 else x


def with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return y
    return y.op("BiasAdd", bias) if bias.rank == 1 and y.rank > 1 and bias.dims == y.dims[-1:] else y + bias


def require_size(weight: Tensor, axis: int, size: int | None) -> None:
    """Weights from another file may fit together, and still not be this architecture's."""
    if size is not None and weight.dims[axis] != size:
        raise InputError(
            f"its settings ask for a size of {size}, but its weight has the shape {list(weight.dims)}"
        )
