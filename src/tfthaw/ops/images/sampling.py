"""Ops that read images at coordinates which their other inputs give."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Effect, PartialShape, Value
from tfthaw.onnx.functions import round_half_away
from tfthaw.onnx.shortcuts import with_shortcut
from tfthaw.ops.common.indices import arange
from tfthaw.ops.common.operands import length, matched, require_min_rank, require_rank
from tfthaw.ops.context import Context
from tfthaw.ops.images.geometry import (
    clamped,
    columns,
    counting,
    real,
    source_size,
    target_size,
    with_size,
)
from tfthaw.ops.registry import host_op, op
from tfthaw.runtime.parallel import in_parallel, parts_of

Operand = TypeVar("Operand", Value, Array)


def _is_within(spots: Value, size: Value) -> Value:
    return (spots >= 0) & (spots <= real(size - 1))


def _crop_spots(start: Value, end: Value, old: Value, new: Value) -> Value:
    last = real(old - 1)
    spread = start * last + counting(new) * ((end - start) * last / real(new - 1))
    return ox.where(new > 1, spread, 0.5 * (start + end) * last)


def crop_taps(
    boxes: Value, box_indices: Value, images: Sequence[Value], target: tuple[Value, Value], method: str
) -> tuple[Value, list[tuple[Value, Value]], list[tuple[Value, Value]]]:
    """The offsets of each box's image, and of the rows and columns that it reads, with their shares.

    `images` has their number, height and width. What lies outside gets an offset past the last pixel.
    """
    require_rank(boxes, "boxes", 2)
    require_rank(box_indices, "box indices", 1)
    batch, height, width = images
    which = ox.as_int64(matched(box_indices, boxes, (0, 0)))
    which = ox.checked(which, (which >= 0) & (which < batch), "a box index is outside the batch")
    boxes = ox.checked(boxes, ox.emit("Abs", boxes) < np.inf, "a box is not finite")
    top, left, bottom, right = columns(boxes, 4, "boxes")
    y = ox.unsqueeze(_crop_spots(top, bottom, height, target[0]), 2)
    x = ox.unsqueeze(_crop_spots(left, right, width, target[1]), 1)
    count = batch * height * width
    rows, cols = _neighbours(y, height, width, count, method), _neighbours(x, width, 1, count, method)
    return ox.unsqueeze(which * (height * width), 1, 2), rows, cols


@op("CropAndResize")
def crop_and_resize(
    images: Value, boxes: Value, box_indices: Value, size: Value, *, method: str, extrapolation_value: float
) -> Value:
    (height, width), target = source_size(images), target_size(size)
    first_pixels, rows, cols = crop_taps(
        boxes, box_indices, (length(images, 0), height, width), target, method
    )

    # Whatever lies outside reads one more pixel, which holds the extrapolation value.
    count, depth = length(images, 0) * height * width, length(images, 3)
    flat = ox.reshape(real(images), [count, depth])
    flat = ox.emit("Pad", flat, [0, 0, 1, 0], extrapolation_value)

    def read(row: Value, column: Value) -> Value:
        return ox.emit("Gather", flat, ox.emit("Min", first_pixels + row + column, count))

    if method == "nearest":
        return with_size(read(rows[0][0], cols[0][0]), boxes, target, images)

    # Columns and channels share an axis, which makes it long enough to vectorise.
    def merged(value: Value) -> Value:
        return ox.reshape(value, ox.vector(ox.shape_of(value, 0, 2), target[1] * depth))

    (left, _), (right, right_share) = cols
    across = merged(ox.expand(ox.unsqueeze(right_share, 3), [depth]))
    upper, lower = (_between(merged(read(row, left)), merged(read(row, right)), across) for row, _ in rows)
    result = ox.reshape(_between(upper, lower, rows[1][1]), [length(boxes, 0), *target, depth])
    if math.isinf(extrapolation_value):  # between two infinities lies NaN
        result = ox.where(ox.unsqueeze(rows[0][0] + left >= count, 3), extrapolation_value, result)
    offsets = [first_pixels + row for row, _ in rows]
    kernel = partial(_crops_on_host, extrapolation_value)
    result = with_shortcut(result, kernel, images, *offsets, rows[1][1], left, right, right_share)
    return with_size(result, boxes, target, images)


def _between(near: Operand, far: Operand, share: Operand) -> Operand:
    """It overwrites an array `far`."""
    far -= near
    far *= share
    far += near
    return far


def _crops_on_host(filler: float, images: Array, *taps: Array) -> Array:
    """A few boxes at a time, so that their pixels stay in the cache."""
    depth = images.shape[3]
    pixels = images.reshape(math.prod(images.shape[:3]), depth)
    crops = np.empty((*(taps[0] + taps[3]).shape, depth), np.float32)

    def crop(boxes: slice) -> None:
        top, bottom, down, left, right, right_share = (tap[boxes] for tap in taps)
        places, across = np.array([[left], [right]]) + np.array([top, bottom]), right_share.repeat(depth, 2)
        corners = pixels.take(places, 0, mode="clip").astype(np.float32, copy=False)
        near, far = corners.reshape(*corners.shape[:4], across.shape[2])
        upper, lower = _between(near, far, across)
        crops[boxes] = _between(upper, lower, down).reshape(corners.shape[2:])
        crops[boxes][places[0, 0] >= len(pixels)] = filler

    in_parallel(crop, parts_of(len(crops), crops[:1].size / 2))
    return crops


def _neighbours(
    spots: Value, size: Value, stride: Value | int, outside: Value, method: str
) -> list[tuple[Value, Value]]:
    """The offsets of the pixels around each spot along one axis, with their shares."""
    inside = _is_within(spots, size)
    spots = ox.where(inside, spots, 0)
    low = round_half_away(spots) if method == "nearest" else ox.emit("Floor", spots)
    pairs = [(low, 1 - (spots - low)), (ox.emit("Ceil", spots), spots - low)]
    return [(ox.where(inside, ox.as_int64(whole) * stride, outside), share) for whole, share in pairs]


def _folded(spots: Value, size: Value, fill_mode: str) -> Value:
    """Bring coordinates back into the image."""

    def times(x: Value, period: Value) -> Value:
        return real(ox.as_int64(ox.emit("Abs", x) / period))

    if fill_mode == "CONSTANT":
        return spots
    full, last = real(size), real(size - 1)
    below = above = spots
    if fill_mode == "REFLECT":
        period = 2 * full
        below, above = spots + period * times(spots, period), spots - period * times(spots, period)
        below = ox.where(below < -full, below + period, -below - 1)
        above = ox.where(above >= full, period - above - 1, above)
    elif fill_mode == "WRAP":
        laps = times(spots, ox.emit("Max", last, 1))
        below, above = spots + full * (laps + 1), spots - full * laps
    return clamped(ox.where(spots < 0, below, ox.where(spots > last, above, spots)), 0, last)


@op("ImageProjectiveTransform")
def projective_transform_in_place(images: Value, transforms: Value, *, interpolation: str) -> Value:
    """Of tf.contrib."""
    size = ox.shape_of(images, 1, 3)
    return projective_transform(images, transforms, size, interpolation=interpolation, fill_mode="CONSTANT")


@op("Resampler", "Addons>Resampler")
def resample(images: Value, warp: Value) -> Value:
    """Of tf.contrib and Addons: bilinear samples at (x, y), with zeros around the image."""
    require_min_rank(warp, "warp", 2)
    height, width = source_size(images)
    x, y = (real(ox.squeeze(part, -1)) for part in columns(matched(warp, images, (0, 0)), 2, "warp"))
    framed = ox.emit("Pad", images, [0, 1, 1, 0] * 2)
    pixels = ox.reshape(framed, [length(images, 0) * (height + 2) * (width + 2), length(images, 3)])
    which = ox.unsqueeze(arange(length(images, 0)), *range(1, warp.rank - 1))
    inside = (x > -1) & (y > -1) & (x < real(width)) & (y < real(height))
    left, top = (ox.emit("Floor", ox.where(inside, spots, 0)) for spots in (x, y))
    corner = (which * (height + 2) + ox.as_int64(top) + 1) * (width + 2) + ox.as_int64(left) + 1
    terms = [
        ox.cast(ox.unsqueeze(across * down, -1), images.dtype)
        * ox.emit("Gather", pixels, corner + row * (width + 2) + column)
        for row, down in enumerate((top + 1 - y, y - top))
        for column, across in enumerate((left + 1 - x, x - left))
    ]
    return ox.where(ox.unsqueeze(inside, -1), ox.emit("Sum", *terms), 0)


@op("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def projective_transform(
    images: Value,
    transforms: Value,
    size: Value,
    fill_value: Value | None = None,
    *,
    interpolation: str,
    fill_mode: str,
) -> Value:
    if interpolation not in ("NEAREST", "BILINEAR") or fill_mode not in (
        "REFLECT",
        "WRAP",
        "CONSTANT",
        "NEAREST",
    ):
        raise ExecutionError(f"there is no interpolation {interpolation!r} with fill mode {fill_mode!r}")
    require_rank(transforms, "transforms", 2)
    (height, width), target, count = source_size(images), target_size(size), length(transforms, 0)
    fits = ox.equal(count, 1) | ox.equal(count, length(images, 0))
    transforms = ox.checked(transforms, fits, "it needs one transform, or one for each image")
    t = columns(ox.unsqueeze(transforms, 1), 8, "transforms")
    row, column = ox.unsqueeze(counting(target[0]), 1), counting(target[1])
    projection = t[6] * column + t[7] * row + 1
    x = _folded((t[0] * column + t[1] * row + t[2]) / projection, width, fill_mode)
    y = _folded((t[3] * column + t[4] * row + t[5]) / projection, height, fill_mode)
    which = ox.unsqueeze(arange(length(images, 0)), 1, 2)
    pixel_count = length(images, 0) * height * width
    fill = ox.zero(images.dtype) if fill_value is None else ox.cast(fill_value, images.dtype)
    flat = ox.emit("Pad", ox.reshape(images, [pixel_count, length(images, 3)]), [0, 0, 1, 0], fill)

    def read(rows: Value, cols: Value) -> Value:
        inside = _is_within(rows, height) & _is_within(cols, width)
        rows, cols = (ox.as_int64(ox.where(inside, spots, 0)) for spots in (rows, cols))
        return ox.emit("Gather", flat, ox.where(inside, (which * height + rows) * width + cols, pixel_count))

    def blend(near: Value, far: Value, spots: Value) -> Value:
        spots = ox.unsqueeze(spots, 3)
        whole = ox.emit("Floor", spots)
        return (whole + 1 - spots) * real(near) + (spots - whole) * real(far)

    if interpolation == "NEAREST":
        result = read(round_half_away(y), round_half_away(x))
    else:
        top, left = ox.emit("Floor", y), ox.emit("Floor", x)
        upper, lower = (blend(read(rows, left), read(rows, left + 1), x) for rows in (top, top + 1))
        result = ox.cast(blend(upper, lower, y), images.dtype)
    result = ox.where(ox.unsqueeze(ox.equal(projection, 0), 3), fill, result)
    return with_size(result, images, target, images)


def _glimpse_shape(images: Value, size: Value, offsets: Value) -> list[PartialShape]:
    require_rank(images, "images", 4)
    sizes = ox.static_ints(size) if size.is_constant else [None, None]
    return [[images.dims[0], *sizes, images.dims[3]]]


def _noise(kind: str, image: Array, shape: tuple[int, ...]) -> Array:
    generator = np.random.default_rng()
    if kind == "uniform":
        return generator.uniform(image.min(), image.max(), shape)
    if kind == "gaussian":
        drawn = generator.normal(image.mean((0, 1)), image.std((0, 1)), shape)
        return np.clip(drawn, image.min((0, 1)), image.max((0, 1)))
    return np.zeros(shape)


@host_op("ExtractGlimpse", "ExtractGlimpseV2", shapes=_glimpse_shape, effect=Effect.READS)
def extract_glimpse(
    images: Array,
    size: Array,
    offsets: Array,
    *,
    centered: bool,
    normalized: bool,
    uniform_noise: bool,
    noise: str,
    context: Context,
) -> Array:
    if size.shape != (2,) or offsets.shape != (len(images), 2):
        raise ExecutionError("it needs a size of two numbers, and two offsets for each image")
    if uniform_noise and noise not in ("", "uniform"):
        raise ExecutionError("uniform_noise and noise contradict each other")
    kind = noise or ("uniform" if uniform_noise else "gaussian")
    extent = np.array(images.shape[1:3])
    spots = offsets * extent.astype(np.float32) if normalized else offsets
    is_of_middle = context.op == "ExtractGlimpse" or (normalized and centered)
    if centered:
        spots = (spots / 2 if is_of_middle else spots) + extent.astype(np.float32) / 2
    corners = (spots - size.astype(np.float32) / 2 if is_of_middle else spots).astype(np.int64)
    glimpses = np.empty((len(images), *size, images.shape[3]), dtypes.float32.numpy)
    for glimpse, image, corner in zip(glimpses, images, corners, strict=True):
        start, end = np.clip(corner, 0, extent), np.clip(corner + size, 0, extent)
        if (end - start != size).any():
            glimpse[...] = _noise(kind, image, glimpse.shape)
        if (end > start).all():
            glimpse[*map(slice, start - corner, end - corner)] = image[*map(slice, start, end)]
    return glimpses
