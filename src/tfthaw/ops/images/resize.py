"""Resizing. The smoother kinds take weighted sums of a few rows, and then of a few columns."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tfthaw import dtypes
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.functions import is_moderate, round_half_away
from tfthaw.ops.common.indices import pick
from tfthaw.ops.common.operands import length
from tfthaw.ops.images.geometry import (
    clamped,
    columns,
    counting,
    real,
    source_size,
    target_size,
    with_size,
)
from tfthaw.ops.nn import convolution
from tfthaw.ops.nn.fused import pad_and_conv
from tfthaw.ops.registry import op

Taps = tuple[Value, Value]  # for each output row, the rows that it reads and their weights
Sampler = Callable[[int, Value, Value], Taps]  # from an axis, and its old and new size
Line = Callable[[Value, int, Value], Value]  # resizes one axis
Filter = Callable[[Value], Value]

CUBIC_STEPS = 1024  # TensorFlow reads its bicubic weights from a table
COLOUR_CHANNELS = 4  # up to this many, a tensor is a picture and no feature map
_NEARBY_STEPS = 8
_TO_FIRST, _TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def _alignment(align_corners: bool, half_pixel_centers: bool) -> str:
    if align_corners and half_pixel_centers:
        raise ExecutionError("align_corners and half_pixel_centers exclude each other")
    return "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"


def _step(source: Value, target: Value, align_corners: bool, half_pixel_centers: bool = False) -> Value:
    """The distance between output pixels, in input pixels."""
    if _alignment(align_corners, half_pixel_centers) != "align_corners":
        return real(source) / real(target)
    shortening = ox.as_int64((source > 1) & (target > 1))
    return real(source - shortening) / real(target - shortening)


def _whole_factors(source: Sequence[Value], target: Sequence[Value]) -> list[int] | None:
    if not all(size.is_constant for size in (*source, *target)):
        return None
    pairs = [
        divmod(ox.static_int(new), ox.static_int(old) or 1) for old, new in zip(source, target, strict=True)
    ]
    return None if any(rest for _, rest in pairs) else [factor for factor, _ in pairs]


def _is_map(images: Value) -> bool:
    """Whether it has many channels, and may come from a convolution, which would have them first."""
    if isinstance(channels := images.dims[3], int) and channels <= COLOUR_CHANNELS:
        return False
    values = {images}
    for _ in range(_NEARBY_STEPS):
        nodes = {value.producer for value in values if value.producer and not value.is_constant}
        if any(node.op_type == "Transpose" for node in nodes):
            return True
        values = {value for node in nodes for value in node.operands()}
    return bool(values)


def _onnx_resize(images: Value, target: tuple[Value, Value], line: Line | None = None, **attrs: str) -> Value:
    """Feature maps go channels first, like convolutions. A picture is not worth transposing.

    Resize spreads NaN and infinities in another way than TensorFlow, so for those `line` does each axis.
    """
    is_picture = not _is_map(images)
    x, first = (images, 1) if is_picture else (ox.transpose(images, _TO_FIRST), 2)
    if factors := _whole_factors(source_size(images), target):
        result = ox.emit("Resize", x, None, np.array([*[1] * first, *factors, 1][:4], np.float32), **attrs)
    else:
        sizes = ox.vector(ox.shape_of(x, 0, first), *target, *[ox.shape_of(x, 3)][:is_picture])
        result = ox.emit("Resize", x, None, None, sizes, **attrs)
    if line:
        is_copy = ox.equal(length(x, first), target[0]) & ox.equal(length(x, first + 1), target[1])
        is_right = is_copy | is_moderate(x if factors else result)
        result = ox.usually(is_right, result, lambda: line(line(x, first + 1, target[1]), first, target[0]))
    shape = [*x.dims[:first], *(ox.static_int(n) if n.is_constant else None for n in target), x.dims[3]]
    ox.with_shape(result, shape[:4])
    return result if is_picture else ox.transpose(result, _TO_LAST)


@op("ResizeBilinear")
def bilinear(images: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool = False) -> Value:
    target, mode = target_size(size), _alignment(align_corners, half_pixel_centers)
    if _whole_factors(source_size(images), target) == [1, 1]:
        return real(images)

    def line(x: Value, axis: int, new: Value) -> Value:
        old = length(x, axis)
        centres = ox.squeeze(source_centres(old, new, align_corners, half_pixel_centers), 1)
        below, above = (ox.emit(way, centres) for way in ("Floor", "Ceil"))
        near, far = (pick(x, clamped(ox.as_int64(spots), 0, old - 1), axis) for spots in (below, above))
        return near + (far - near) * ox.unsqueeze(centres - below, *range(1, 4 - axis))

    careful = None if images.dtype.is_integer else line
    return _onnx_resize(real(images), target, careful, mode="linear", coordinate_transformation_mode=mode)


@op("FusedResizeAndPadConv2D")
def resize_pad_and_conv(
    x: Value,
    size: Value,
    paddings: Value,
    filters: Value,
    *,
    resize_align_corners: bool,
    mode: str,
    strides: convolution.Ints,
    padding: str,
) -> Value:
    resized = ox.cast(bilinear(x, size, align_corners=resize_align_corners), x.dtype)
    return pad_and_conv(resized, paddings, filters, mode=mode, strides=strides, padding=padding)


def nearest_rows(old: Value, new: Value, align_corners: bool, half_pixel_centers: bool) -> Value:
    centres = counting(new) + 0.5 if half_pixel_centers else counting(new)
    spots = centres * _step(old, new, align_corners, half_pixel_centers)
    return ox.emit("Min", ox.as_int64(round_half_away(spots) if align_corners else spots), old - 1)


@op("ResizeNearestNeighbor")
def nearest(images: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool) -> Value:
    """ONNX's Resize divides where TensorFlow multiplies, so it serves only where pixels simply repeat."""
    source, target = source_size(images), target_size(size)
    picks = [
        nearest_rows(old, new, align_corners, half_pixel_centers)
        for old, new in zip(source, target, strict=True)
    ]
    is_lone_map = not _is_map(images) and images.dims[3] not in range(COLOUR_CHANNELS + 1)
    factors = _whole_factors(source, target) if images.dtype is dtypes.float32 and not is_lone_map else None
    if factors and all(
        np.array_equal(indices := ox.static(pick), np.arange(len(indices)) // factor)
        for pick, factor in zip(picks, factors, strict=True)
    ):
        return _onnx_resize(
            images, target, mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"
        )
    rows = ox.emit("Gather", images, picks[0], axis=1)
    return with_size(ox.emit("Gather", rows, picks[1], axis=2), images, target, images)


def _resampled(images: Value, size: Value, taps: Sampler) -> Value:
    target, x = target_size(size), images
    for axis, (old, new) in enumerate(zip(source_size(images), target, strict=True)):
        spots, weights = taps(axis, old, new)
        rows = real(ox.emit("Gather", x, clamped(ox.as_int64(spots), 0, old - 1), axis=1))
        flat = ox.reshape(rows, ox.vector(ox.shape_of(rows, 0, 3), ox.size_of(x, 2) * ox.size_of(x, 3)))
        sums = ox.reshape(
            ox.unsqueeze(weights, 1) @ flat, ox.vector(ox.size_of(x, 0), new, ox.shape_of(x, 2))
        )
        x = ox.transpose(sums, _TO_FIRST if axis else _TO_LAST)  # to swap two axes would be far slower
    return with_size(x, images, target, images)


def _column(count: Value) -> Value:
    return ox.unsqueeze(counting(count), 1)


def _ending_at(last: Value, spots: Value, weights: Value) -> Taps:
    """Taps past the last row share its weight. With a weight of 0 they would turn an infinity into NaN."""
    is_end = real(spots >= last)
    share = ox.emit("ReduceSum", weights * is_end, [1]) / ox.emit("ReduceSum", is_end, [1])
    return ox.emit("Min", spots, last), ox.where(spots >= last, share, weights)


def _normalized(weights: Value) -> Value:
    total = ox.emit("ReduceSum", weights, [1])
    return ox.where(ox.emit("Abs", total) >= 1000 * np.finfo(np.float32).tiny, weights / total, 0)


def _cubic(inner: Sequence[float], outer: Sequence[float], x: Value) -> Value:
    near, far = (((c[0] * x + c[1]) * x + c[2]) * x + c[3] for c in (inner, outer))
    return ox.where(x < 1, near, ox.where(x < 2, far, 0))


def _keys(a: float, x: Value) -> Value:
    return _cubic((a + 2, -(a + 3), 0, 1), (a, -5 * a, 8 * a, -4 * a), x)


def source_centres(old: Value, new: Value, align_corners: bool, half_pixel_centers: bool) -> Value:
    """Where each output row lies among the input's rows, as a column."""
    step = _step(old, new, align_corners, half_pixel_centers)
    return (_column(new) + 0.5) * step - 0.5 if half_pixel_centers else _column(new) * step


@op("ResizeBicubic")
def bicubic(images: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool) -> Value:
    return _resampled(images, size, bicubic_sampler(align_corners, half_pixel_centers))


def bicubic_sampler(align_corners: bool, half_pixel_centers: bool) -> Sampler:
    def taps(axis: int, old: Value, new: Value) -> Taps:
        centres, offsets = source_centres(old, new, align_corners, half_pixel_centers), np.arange(-1, 3)
        whole = ox.emit("Floor", centres)
        distances = ox.emit("Abs", ox.emit("Round", (centres - whole) * CUBIC_STEPS) / CUBIC_STEPS - offsets)
        spots = whole + offsets
        if not half_pixel_centers:
            return spots, _keys(-0.75, distances)
        return spots, _normalized(ox.where((spots >= 0) & (spots < real(old)), _keys(-0.5, distances), 0))

    return taps


@op("ResizeArea")
def area(images: Value, size: Value, *, align_corners: bool) -> Value:
    def taps(axis: int, old: Value, new: Value) -> Taps:
        step = _step(old, new, align_corners)
        start, end = _column(new) * step, (_column(new) + 1) * step
        spots = ox.emit("Floor", start) + counting(ox.as_int64(ox.emit("Ceil", step)) + 1)
        overlaps = ox.emit("Relu", ox.emit("Min", spots + 1, end) - ox.emit("Max", spots, start))
        return _ending_at(ox.emit("Ceil", end) - 1, spots, overlaps / step)

    return _resampled(images, size, taps)


def _lanczos(radius: float, x: Value) -> Value:
    angle = math.pi * x
    wave = radius * ox.emit("Sin", angle) * ox.emit("Sin", angle / radius) / (angle * angle)
    return ox.where(x > radius, 0, ox.where(x <= 1e-3, 1, wave))


_FILTERS: dict[str, tuple[float, Filter]] = {
    **{f"lanczos{radius}": (radius, partial(_lanczos, radius)) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda x: ox.where(x < 1.5, ox.emit("Exp", -2 * x * x), 0)),
    "box": (1, lambda x: (ox.emit("Sign", 0.5 - x) + 1) / 2),
    "triangle": (1, lambda x: ox.emit("Relu", 1 - x)),
    "keyscubic": (2, partial(_keys, -0.5)),
    "mitchellcubic": (2, partial(_cubic, (7 / 6, -2, 0, 8 / 9), (-7 / 18, 2, -10 / 3, 16 / 9))),
}


@op("ScaleAndTranslate")
def scale_and_translate(
    images: Value, size: Value, scale: Value, translation: Value, *, kernel_type: str, antialias: bool
) -> Value:
    return _resampled(images, size, kernel_sampler(scale, translation, kernel_type, antialias))


def kernel_sampler(scale: Value, translation: Value, kernel_type: str, antialias: bool) -> Sampler:
    if kernel_type.lower() not in _FILTERS:
        raise ExecutionError(f"there is no kernel of type {kernel_type!r}")
    radius, weigh = _FILTERS[kernel_type.lower()]
    scales = columns(ox.checked(scale, scale > 0, "its scale must be positive, not {}", scale), 2, "scale")
    shifts = columns(translation, 2, "translation")

    def taps(axis: int, old: Value, new: Value) -> Taps:
        step = 1 / ox.squeeze(scales[axis], 0)
        widening = ox.emit("Max", step, 1) if antialias else ox.constant(1.0)
        reach, centres = radius * widening, (_column(new) + 0.5) * step - step * shifts[axis]
        is_inside = (centres >= 0) & (centres <= real(old))
        first = clamped(ox.emit("Ceil", centres - reach - 0.5), 0, real(old - 1)) * real(is_inside)
        last = clamped(ox.emit("Floor", centres + reach - 0.5), 0, real(old - 1))
        spots = first + counting(ox.as_int64(ox.emit("Min", 2 * ox.emit("Ceil", reach) + 1, real(old))))
        weights = weigh(ox.emit("Abs", (spots + 0.5 - centres) * (1 / widening)))
        return _ending_at(
            real(old - 1), spots, _normalized(ox.where((spots <= last) & is_inside, weights, 0))
        )

    return taps
