"""The common functions of `keras.ops` that move, pick or make elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfthaw.builder.tensors import Tensor
from tfthaw.formats.keras.layers import leaves
from tfthaw.keras.functions import common
from tfthaw.keras.functions.common import graph_of, keras_op
from tfthaw.keras.functions.promotion import alike
from tfthaw.keras.layers.images import resizing
from tfthaw.keras.shaping import Ints, axes_of, concat, expand, reshape, sizes, transpose, where

keras_op("Repeat")(common.repeat)


@keras_op("GetItem")
def get_item(x: Tensor, key: Any) -> Tensor:
    return x[tuple(key) if isinstance(key, list | tuple) else key]


@keras_op("Slice")
def sliced(x: Tensor, start_indices: Any, shape: Sequence[int | None]) -> Tensor:
    return x.op("Slice", start_indices, [-1 if size is None else size for size in shape])


@keras_op("Reshape", "Ravel")
def reshaped(x: Tensor, newshape: Any = -1) -> Tensor:
    return reshape(x, [-1 if size is None else size for size in leaves(newshape)])


@keras_op("Transpose")
def transposed(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    return transpose(x, *(range(x.rank)[::-1] if axes is None else [axis % x.rank for axis in axes]))


@keras_op("Swapaxes")
def swap_axes(x: Tensor, axis1: int, axis2: int) -> Tensor:
    return common.swap_axes(x, axis1, axis2)


@keras_op("Moveaxis")
def move_axis(x: Tensor, source: Ints, destination: Ints) -> Tensor:
    numbered = np.empty(range(x.rank))  # each axis is as long as its number
    return transpose(x, *np.moveaxis(numbered, source, destination).shape)


@keras_op("ExpandDims")
def expand_dims(x: Tensor, axis: Ints) -> Tensor:
    listed = leaves(axis)
    for place in sorted(item % (x.rank + len(listed)) for item in listed):
        x = expand(x, place)
    return x


@keras_op("BroadcastTo")
def broadcast_to(x: Tensor, shape: Sequence[int | None]) -> Tensor:
    lengths = [x.size(axis) if size is None else size for axis, size in enumerate(shape, -len(shape))]
    return x.op("BroadcastTo", lengths)


@keras_op("Concatenate")
def concatenate(xs: Sequence[Any], axis: int = 0) -> Tensor:
    return concat(alike(*xs), axis)


@keras_op("Stack")
def stack(x: Sequence[Any], axis: int = 0) -> Tensor:
    return graph_of(x).op("Pack", alike(*x), axis=axis)


@keras_op("Split")
def split(x: Tensor, indices_or_sections: Ints, axis: int = 0) -> list[Tensor]:
    cuts = indices_or_sections
    if isinstance(cuts, int):
        return common.split_into(x, cuts, axis)
    before = [slice(None)] * (axis % x.rank)
    return [x[(*before, slice(*ends))] for ends in zip([0, *cuts], [*cuts, None], strict=True)]


@keras_op("Flip")
def flip(x: Tensor, axis: Ints | None = None) -> Tensor:
    return x.op("ReverseV2", axes_of(x, range(x.rank) if axis is None else axis))


@keras_op("Sort")
def sort(x: Tensor, axis: int = -1) -> Tensor:
    return common.sort(x, axis)


@keras_op("Tile")
def tile(x: Tensor, repeats: Ints) -> Tensor:
    listed = leaves(repeats)
    x = x[(*[None] * (len(listed) - x.rank), ...)]
    return x.op("Tile", [1] * (x.rank - len(listed)) + listed)


@keras_op("Take")
def take(x: Any, indices: Any, axis: int | None = None) -> Tensor:
    source, places = (graph_of(x, indices).tensor(item) for item in (x, indices))
    if axis is None:
        source, axis = reshape(source, [-1]), 0
    places = places.cast("int32")
    return source.op("GatherV2", where(places < 0, places + source.size(axis), places), axis)


@keras_op("Pad")
def pad(x: Tensor, constant_values: Any = 0, *, pad_width: Any, mode: str = "constant") -> Tensor:
    return common.pad(x, np.broadcast_to(pad_width, (x.rank, 2)).astype(np.int32), mode, constant_values)


@keras_op("OneHot")
def one_hot(x: Tensor, num_classes: int, axis: int = -1, dtype: str = "float32") -> Tensor:
    on, off = (x.graph.constant(value, dtype) for value in (1, 0))
    return x.cast("int64").op("OneHot", num_classes, on, off, axis=axis)


@keras_op("FullLike")
def full_like(x: Tensor, fill_value: Any, dtype: str | None = None) -> Tensor:
    return common.filled(x.op("Shape"), fill_value, dtype or x.dtype)


def _above_diagonal(x: Tensor) -> Tensor:
    rows, columns = (x.graph.op("Range", 0, size, 1) for size in sizes(x)[-2:])
    return columns - rows[:, None]


@keras_op("Tril")
def lower_triangle(x: Tensor, k: int = 0) -> Tensor:
    return where(_above_diagonal(x) <= k, x, x.op("ZerosLike"))


@keras_op("Triu")
def upper_triangle(x: Tensor, k: int = 0) -> Tensor:
    return where(_above_diagonal(x) >= k, x, x.op("ZerosLike"))


@keras_op("Resize")
def resize(
    images: Tensor,
    size: Sequence[int],
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0,
    data_format: str | None = None,
) -> Tensor:
    fitting = (crop_to_aspect_ratio, pad_to_aspect_ratio, fill_mode, fill_value)
    images = images if images.dtype.is_float or interpolation == "nearest" else images.cast("float32")
    return resizing(images, size[0], size[1], interpolation, antialias, *fitting, data_format)
