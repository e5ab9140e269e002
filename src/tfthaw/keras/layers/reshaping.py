"""Layers that move, repeat, cut off or pad elements."""

from collections.abc import Sequence
from typing import Any

from tfthaw.builder.tensors import Tensor
from tfthaw.keras.context import Context
from tfthaw.keras.registry import layer
from tfthaw.keras.resizing import resize
from tfthaw.keras.shaping import Ints, Size, expand, for_each_axis, product, reshape, sizes, transpose


def _each_row_as(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """Where a row's size is known to fit, a -1 spares the nodes that read the batch size."""
    old, new = product([size or 0 for size in x.dims[1:]]), product(shape)
    return reshape(x, [-1 if isinstance(new, int) and old == new > 0 else x.size(0), *shape])


@layer("Flatten", channels_last=True)
def flatten(x: Tensor) -> Tensor:
    return _each_row_as(x, [product(sizes(x)[1:])])


@layer("Reshape")
def reshape_layer(x: Tensor, *, target_shape: Sequence[int]) -> Tensor:
    rest = product(sizes(x)[1:]) // product([size for size in target_shape if size >= 0] or [1])
    return _each_row_as(x, [rest if size < 0 else size for size in target_shape])


@layer("Permute")
def permute(x: Tensor, *, dims: Sequence[int]) -> Tensor:
    return transpose(x, 0, *dims)


@layer("RepeatVector")
def repeat_vector(x: Tensor, *, n: int) -> Tensor:
    return expand(x, 1).op("Tile", [1, n, 1])


def _for_each_side(given: Any, rank: int) -> list[list[int]]:
    """One number for all sides, or one for each axis, or a pair for each. A sequence has just the pair."""
    if rank == 1 and not isinstance(given, int) and len(given) == 2:
        given = [given]
    return [for_each_axis(item, 2) for item in for_each_axis(given, rank)]


@layer("ZeroPadding{N}D", channels_last=True)
def zero_padding(x: Tensor, *, padding: Any) -> Tensor:
    return x.op("Pad", [[0, 0], *_for_each_side(padding, x.rank - 2), [0, 0]])


@layer("Cropping{N}D", channels_last=True)
def cropping_layer(x: Tensor, *, cropping: Any) -> Tensor:
    kept = (slice(before, -after or None) for before, after in _for_each_side(cropping, x.rank - 2))
    return x[(slice(None), *kept)]


@layer("UpSampling{N}D", channels_last=True)
def up_sampling(x: Tensor, *, size: Ints, interpolation: str = "nearest", context: Context) -> Tensor:
    factors = for_each_axis(size, x.rank - 2)
    lengths = [length * factor for length, factor in zip(sizes(x)[1:-1], factors, strict=True)]
    if x.rank == 4:
        if interpolation == "bilinear" and not context.writer.is_in_tensorflow:  # pixels' corners are aligned
            return x.op("ResizeBilinear", lengths).cast(x.dtype)
        return resize(x, lengths, interpolation).cast(x.dtype)
    for axis, (factor, length) in enumerate(zip(factors, lengths, strict=True), 1):
        copies = expand(x, axis + 1).op(
            "Tile", [factor if other == axis + 1 else 1 for other in range(x.rank + 1)]
        )
        x = reshape(copies, [*sizes(x)[:axis], length, *sizes(x)[axis + 1 :]])
    return x
