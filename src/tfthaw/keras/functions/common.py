"""What the functions of `keras.ops` and of TensorFlow share."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tfthaw.builder.graph import Builder
from tfthaw.builder.tensors import Tensor
from tfthaw.errors import UnsupportedError
from tfthaw.formats.keras.layers import leaves
from tfthaw.keras.registry import F, layer
from tfthaw.keras.shaping import Ints, axes_of, product, reduced, reshape, sizes, transpose, where

Function = Callable[..., Any]


def keras_op(*names: str) -> Callable[[F], F]:
    """By the names of their classes. Their settings are their keywords."""
    return layer(*(f"ops.{name}" for name in names), casts=False)


def tensorflow_function(*names: str) -> Callable[[F], F]:
    """By their names without a module, such as `math.`. All arguments but the first come by keyword."""
    return layer(*(f"tf.{name}" for name in names), ignore=["name", "validate_indices"], casts=False)


def camel_case(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))


def graph_of(*arguments: Any) -> Builder:
    for item in leaves(arguments):
        if isinstance(item, Tensor):
            return item.graph
    raise UnsupportedError("the file gives it no tensor")


def filled(shape: Any, value: Any, dtype: Any) -> Tensor:
    graph = graph_of(shape, value)
    return graph.op("Fill", shape, graph.tensor(value, dtype).cast(dtype))


def reduce_over(op: str, x: Tensor, axis: Ints | None, keepdims: bool) -> Tensor:
    return reduced(op, x, range(x.rank) if axis is None else axis, keepdims)


def variance(x: Tensor, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    return reduce_over("Mean", (x - reduce_over("Mean", x, axis, True)).op("Square"), axis, keepdims)


def log_sum_exp(x: Tensor, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    most = reduce_over("Max", x, axis, True)
    most = where(most.op("IsFinite"), most, 0)
    y = reduce_over("Sum", (x - most).op("Exp"), axis, True).op("Log") + most
    return y if keepdims else squeezed(y, range(x.rank) if axis is None else axis)


def norm(x: Tensor, order: Any, axis: Ints | None, keepdims: bool) -> Tensor:
    """Of the elements on these axes, taken as one vector."""
    if order == 2:
        return reduce_over("Sum", x * x, axis, keepdims).op("Sqrt")
    if not isinstance(order, int | float) or order <= 0:
        raise UnsupportedError(f"the norm of order {order} is not supported")
    if order in (1, math.inf):
        return reduce_over("Sum" if order == 1 else "Max", abs(x), axis, keepdims)
    return reduce_over("Sum", abs(x) ** order, axis, keepdims) ** (1 / order)


def swap_axes(x: Tensor, first: int, second: int) -> Tensor:
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return x if order == sorted(order) else transpose(x, *order)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    return swap_axes(swap_axes(x, axis, -1).op("LogSoftmax"), axis, -1)


def sort(x: Tensor, axis: int, descends: bool = False) -> Tensor:
    ordered = swap_axes(x, axis, -1).op("TopKV2", x.size(axis))
    return swap_axes(ordered if descends else ordered.op("ReverseV2", [-1]), axis, -1)


def repeat(x: Tensor, repeats: Any, axis: int | None = None) -> Tensor:
    x, (place,) = (reshape(x, [-1]), [0]) if axis is None else (x, axes_of(x, axis))
    if isinstance(repeats, list | tuple) and len(repeats) > 1:
        return x.op("GatherV2", [n for n, count in enumerate(repeats) for _ in range(count)], place)
    (count,) = leaves(repeats)
    if isinstance(count, Tensor) and count.rank:
        raise UnsupportedError("a tensor with a count for each element is not supported")
    return x.op("GatherV2", x.graph.op("Range", 0, x.size(place) * count, 1) // count, place)


def tensor_dot(a: Tensor, b: Tensor, axes: Any) -> Tensor:
    given = (range(a.rank - axes, a.rank), range(axes)) if isinstance(axes, int) else map(leaves, axes)
    matrices, shape = [], []
    for x, listed in zip((a, b), given, strict=True):
        summed = [axis % x.rank for axis in listed]
        free = [axis for axis in range(x.rank) if axis not in summed]
        rows, columns = ([sizes(x)[axis] for axis in group] for group in (free, summed))
        matrices.append(reshape(transpose(x, *free, *summed), [product(rows), product(columns)]))
        shape += rows
    return reshape(a.graph.op("MatMul", *matrices, transpose_b=True), shape)


def split_into(x: Tensor, lengths: int | Sequence[int], axis: int) -> list[Tensor]:
    if isinstance(lengths, int):
        return x.graph.ops("Split", axis, x, num_split=lengths)
    return x.graph.ops("SplitV", x, list(lengths), axis, num_split=len(lengths))


@keras_op("Unstack")
@tensorflow_function("unstack")
def unstack(x: Tensor, num: int | None = None, axis: int = 0) -> list[Tensor]:
    return x.graph.ops("Unpack", x, num=num or x.dims[axis], axis=axis)


@keras_op("Squeeze")
@tensorflow_function("squeeze")
def squeezed(x: Tensor, axis: Ints | None = None) -> Tensor:
    return x.op("Squeeze", squeeze_dims=[] if axis is None else axes_of(x, axis))


@keras_op("Roll")
@tensorflow_function("roll")
def roll(x: Tensor, shift: Ints, axis: Ints | None = None) -> Tensor:
    if axis is None:
        return reshape(roll(reshape(x, [-1]), shift, 0), sizes(x))
    return x.op("Roll", leaves(shift) * (len(leaves(axis)) // len(leaves(shift))), leaves(axis))


@keras_op("TopK")
@tensorflow_function("top_k")
def top_k(x: Tensor, k: Any = 1, sorted: bool = True, is_stable: bool = True) -> list[Tensor]:
    """Among equal values, the first always comes first."""
    return x.graph.ops("TopKV2", x, k, sorted=sorted)


@keras_op("StopGradient", "Copy")
@tensorflow_function("stop_gradient", "identity")
def unchanged(x: Tensor) -> Tensor:
    return x.op("Identity")


@keras_op("Cast")
@tensorflow_function("cast")
def cast(x: Tensor, dtype: str) -> Tensor:
    return x.cast(dtype)


@keras_op("ConvertToTensor")
@tensorflow_function("convert_to_tensor")
def convert_to_tensor(x: Any, dtype: str | None = None, dtype_hint: str | None = None) -> Tensor:
    y = graph_of(x).tensor(x)
    return y.cast(dtype or y.dtype)


@keras_op("ZerosLike")
@tensorflow_function("zeros_like")
def zeros_like(x: Tensor, dtype: str | None = None, optimize: bool = True) -> Tensor:
    return filled(x.op("Shape"), 0, dtype or x.dtype)


@keras_op("OnesLike")
@tensorflow_function("ones_like")
def ones_like(x: Tensor, dtype: str | None = None, optimize: bool = True) -> Tensor:
    return filled(x.op("Shape"), 1, dtype or x.dtype)


@keras_op("LeakyRelu")
@tensorflow_function("leaky_relu")
def leaky_relu(x: Tensor, alpha: float | None = None, negative_slope: float = 0.2) -> Tensor:
    return x.op("LeakyRelu", alpha=negative_slope if alpha is None else alpha)


def pad(x: Tensor, widths: Any, mode: str, value: Any) -> Tensor:
    if mode.upper() == "CONSTANT":
        return x.op("PadV2", widths, value)
    return x.op("MirrorPad", widths, mode=mode.upper())
