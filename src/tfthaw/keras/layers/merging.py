"""Layers that make one tensor of several. Keras 3 lost their masks until 3.4, and then joined them anew."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from string import ascii_lowercase

from tfthaw.builder.tensors import Tensor
from tfthaw.errors import InputError
from tfthaw.formats.keras.layers import leaves
from tfthaw.keras.context import Context
from tfthaw.keras.layers.normalization import unit_length
from tfthaw.keras.registry import layer
from tfthaw.keras.shaping import Ints, concat, expand, for_each_axis, reduced, where

Masks = Sequence[Tensor | None]

_OPS = {
    "Add": "AddV2",
    "Average": "AddV2",
    "Subtract": "Sub",
    "Multiply": "Mul",
    "Maximum": "Maximum",
    "Minimum": "Minimum",
}


def _alike(inputs: Sequence[Tensor], context: Context) -> list[Tensor]:
    """An integer beside a float becomes a float."""
    has_floats = any(x.dtype.is_float for x in inputs)
    return [x.cast(context.dtype) if has_floats and context.dtype else x for x in inputs]


def _masks(given: Masks | None, context: Context) -> Masks:
    is_lost = context.generation == 3 and context.writer.is_before(3, 4)
    return [] if given is None or is_lost else leaves(given)


def _with_rank(x: Tensor, rank: int) -> Tensor:
    """New axes come after the batch."""
    return x[(slice(None), *[None] * (rank - x.rank))] if x.rank < rank else x


@layer(*_OPS)
def elementwise(inputs: Sequence[Tensor], *, mask: Masks | None, context: Context) -> Tensor:
    kind, parts = context.layer.kind, _alike(leaves(inputs), context)
    masks = _masks(mask, context) or [None]
    present = [item for item in masks if item is not None]
    rank = max(x.rank for x in parts)
    parts = [_with_rank(x, rank) for x in parts]

    def combine(a: Tensor, b: Tensor) -> Tensor:
        return a.op(_OPS[kind], b)

    if context.generation < 3:
        y, merged = reduce(combine, parts), reduce(operator.and_, present) if present else None
    else:
        merged = reduce(operator.or_, present) if len(present) == len(masks) else None
        skips = present and kind in ("Multiply", "Maximum", "Minimum")
        y = _without_masked(parts, masks, combine, kind, merged) if skips else reduce(combine, parts)
    return context.masked(y / len(parts) if kind == "Average" else y, merged)


def _without_masked(
    parts: list[Tensor],
    masks: Masks,
    combine: Callable[[Tensor, Tensor], Tensor],
    kind: str,
    merged: Tensor | None,
) -> Tensor:
    flags = [None if mask is None else expand(mask, -1) for mask in masks]
    if kind == "Multiply":
        y = reduce(
            combine, [x if on is None else where(on, x, 1) for x, on in zip(parts, flags, strict=True)]
        )
        return y if merged is None else where(expand(merged, -1), y, 0)
    y, has_value = parts[0], flags[0]
    for x, on in zip(parts[1:], flags[1:], strict=True):
        x = x if on is None else where(on, x, y)
        y = combine(y if has_value is None else where(has_value, y, x), x)
        has_value = None if on is None or has_value is None else on | has_value
    return y


@layer("Concatenate")
def concatenate(inputs: Sequence[Tensor], *, axis: int = -1, mask: Masks | None, context: Context) -> Tensor:
    parts = _alike(leaves(inputs), context)
    if not (masks := _masks(mask, context)):
        return concat(parts, axis)

    def for_each_element(x: Tensor, given: Tensor | None) -> Tensor:
        flags = (
            x.graph.constant(True) if given is None else expand(given, -1) if given.rank < x.rank else given
        )
        return flags.op("BroadcastTo", x.op("Shape"))

    joined = concat([for_each_element(*pair) for pair in zip(parts, masks, strict=True)], axis)
    return context.masked(
        concat(parts, axis), reduced("Any" if context.generation == 3 else "All", joined, -1)
    )


def _batch_dot(x: Tensor, y: Tensor, axes: Ints) -> Tensor:
    first, second = (axis % z.rank for axis, z in zip(for_each_axis(axes, 2), (x, y), strict=True))
    if not first or not second:
        raise InputError("it cannot sum over the batch")
    left, right = list(ascii_lowercase[: x.rank]), ["a", *ascii_lowercase[x.rank : x.rank + y.rank - 1]]
    summed = right[second] = left[first]
    kept = "".join(left + right[1:]).replace(summed, "")
    product = x.graph.op("Einsum", [x, y], equation=f"{''.join(left)},{''.join(right)}->{kept}")
    return expand(product, 1) if product.rank == 1 else product


@layer("Dot")
def dot(inputs: Sequence[Tensor], *, axes: Ints, normalize: bool = False, context: Context) -> Tensor:
    x, y = _alike(inputs, context)
    if normalize:
        least = 1e-14 if context.generation == 3 else 1e-12
        x, y = (unit_length(z, axis, least) for z, axis in zip((x, y), for_each_axis(axes, 2), strict=True))
    return _batch_dot(x, y, axes)


@layer("MergeByCosine")
def cosine(inputs: Sequence[Tensor], *, axes: Ints) -> Tensor:
    x, y = inputs
    lengths = (_batch_dot(x, x, axes) * _batch_dot(y, y, axes)).op("Sqrt")
    return expand(_batch_dot(x, y, axes) / lengths.op("Maximum", 1e-7), 1)
