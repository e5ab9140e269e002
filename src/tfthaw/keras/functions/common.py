"""What the functions of `keras.ops` and of TensorFlow share."""

from collections.abc import Callable, Sequence
from typing import Any

from tfthaw.builder.graph import Builder
from tfthaw.builder.tensors import Tensor
from tfthaw.formats.keras.layers import leaves
from tfthaw.keras.shaping import Ints, axes_of, reduced

Function = Callable[..., Any]


def graph_of(*arguments: Any) -> Builder:
    return next(item.graph for item in leaves(arguments) if isinstance(item, Tensor))


def reduce_over(op: str, x: Tensor, axis: Ints | None, keepdims: bool) -> Tensor:
    return reduced(op, x, range(x.rank) if axis is None else axis, keepdims)


def variance(x: Tensor, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    return reduce_over("Mean", (x - reduce_over("Mean", x, axis, True)).op("Square"), axis, keepdims)


def split_into(x: Tensor, sizes: int | Sequence[int], axis: int) -> list[Tensor]:
    if isinstance(sizes, int):
        return x.graph.ops("Split", axis, x, num_split=sizes)
    return x.graph.ops("SplitV", x, list(sizes), axis, num_split=len(sizes))


def unstack(x: Tensor, num: int | None = None, axis: int = 0) -> list[Tensor]:
    return x.graph.ops("Unpack", x, num=num or x.dims[axis], axis=axis)


def squeezed(x: Tensor, axis: Ints | None = None) -> Tensor:
    return x.op("Squeeze", squeeze_dims=[] if axis is None else axes_of(x, axis))
