"""Pooling, and the other ops that look at each window of an image."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import DType
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.functions import is_moderate
from tfthaw.onnx.legalize.kernels import WINDOW_DTYPES
from tfthaw.ops.common.indices import arange, pick
from tfthaw.ops.common.operands import (
    is_channels_first,
    matched,
    product,
    reduced,
    require_rank,
    size,
    sizes,
    widened,
)
from tfthaw.ops.nn.windows import Window, spatial, window
from tfthaw.ops.registry import op

Ints = Sequence[int]
MAX_UNTRIMMED_TAPS = 2**16
_FEW_TAPS = 49


def pooling_window(
    x: Value, ksize: Ints, strides: Ints, padding: str, data_format: str = "NHWC", **more: Ints
) -> Window:
    require_rank(x, "input", len(ksize))
    return window(spatial(ksize, "ksize", x.rank - 2, data_format), strides, padding, data_format, **more)


def _trimmed(shape: Window, x: Value) -> Window:
    """Pooling ignores padding, but would still visit all of it. Twice the image covers it from anywhere."""
    if math.prod(slide.taps for slide in shape.slides) <= MAX_UNTRIMMED_TAPS:
        return shape
    slides = []
    for axis, slide in enumerate(shape.slides, 1 + shape.channels_first):
        if slide.fixed_pads is None:
            slide = slide._replace(taps=min(slide.taps, 2 * ox.static_size(x, axis) + 1))
        elif any(slide.fixed_pads):
            raise UnsupportedError(f"its window is padded and has more than {MAX_UNTRIMMED_TAPS:,} elements")
        slides.append(slide)
    return replace(shape, slides=tuple(slides))


def _lowest(dtype: DType) -> Any:
    if dtype.is_integer:
        return np.iinfo(dtype.numpy).min
    return np.nextafter(np.array(-np.inf, dtype.numpy), np.array(0, dtype.numpy))


def _natively(op_type: str, x: Value, shape: Window) -> Value | None:
    attributes = shape.attributes(op_type, x)
    if attributes is None or shape.has_empty_output(x) or x.dtype not in WINDOW_DTYPES:
        return None
    first = shape.to_first(x)
    return shape.from_first(shape.with_kept_sizes(ox.emit(op_type, first, **attributes), first))


@op("MaxPool", "MaxPool3D")
def max_pool(
    x: Value, *, ksize: Ints, strides: Ints, padding: str, data_format: str, explicit_paddings: Ints = ()
) -> Value:
    if x.rank == len(ksize) == 4 and not is_channels_first(data_format) and ksize[3] != 1:
        return _max_over_channels(x, ksize, strides)
    shape = _trimmed(
        pooling_window(x, ksize, strides, padding, data_format, explicit_paddings=explicit_paddings), x
    )
    if any(max(slide.fixed_pads or (0,)) >= slide.taps for slide in shape.slides):
        raise ExecutionError("its padding must be smaller than its window")
    lowest = _lowest(x.dtype)
    if x.dtype is dtypes.float32 and (result := _natively("MaxPool", x, shape)) is not None:
        return result  # legalisation sees to NaN
    if x.dtype.is_float:
        x = ox.where(x > lowest, x, lowest)  # TensorFlow passes over NaN
    if (result := _natively("MaxPool", x, shape)) is not None:
        return result
    return shape.from_last(reduced("ReduceMax", shape.patches(x, lowest), shape.tap_axes))


def _max_over_channels(x: Value, ksize: Ints, strides: Ints) -> Value:
    depth, channels = ksize[3], ox.static_size(x, 3)
    if tuple(ksize[:3]) != (1, 1, 1) or tuple(strides) != tuple(ksize) or depth < 1 or channels % depth:
        raise ExecutionError("a window over the channels must divide them, equal the strides, and be 1 by 1")
    return reduced("ReduceMax", ox.reshape(x, [*sizes(x)[:3], channels // depth, depth]), [4])


@op("MaxPoolV2")
def max_pool_v2(x: Value, ksize: Value, strides: Value, *, padding: str, data_format: str) -> Value:
    taps, steps = ox.static_ints(ksize), ox.static_ints(strides)
    return max_pool(x, ksize=taps, strides=steps, padding=padding, data_format=data_format)


def first_maxima(x: Value, numbers: Value, shape: Window) -> Value:
    """For each window, the lowest of the `numbers` at which `x` is largest. The channels come last."""
    places = shape.patches(numbers, ox.END)
    patches = shape.patches(x, -np.inf if x.dtype.is_float else _lowest(x.dtype))
    if x.dtype.is_float:  # a NaN wins only as the first of its window
        is_first = ox.equal(places, reduced("ReduceMin", places, shape.tap_axes, keepdims=True))
        is_nan = ox.emit("IsNaN", patches)
        ranked = ox.where(is_nan, ox.where(is_first, ox.constant(np.inf, x.dtype), -np.inf), patches)
    else:
        ranked = patches
    is_best = ox.equal(ranked, reduced("ReduceMax", ranked, shape.tap_axes, keepdims=True))
    return reduced("ReduceMin", ox.where(is_best, places, ox.END), shape.tap_axes)


@op("MaxPoolWithArgmax")
def max_pool_with_argmax(
    x: Value, *, ksize: Ints, strides: Ints, padding: str, Targmax: DType, include_batch_in_index: bool
) -> list[Value]:
    shape = _trimmed(pooling_window(x, ksize, strides, padding), x)
    counted = sizes(x) if include_batch_in_index else [1, *sizes(x)[1:]]
    total = product(counted)
    best = first_maxima(x, ox.reshape(arange(total), counted), shape)
    rows = [1 if include_batch_in_index else size(x, 0)]
    indices = ox.reshape(best, [*rows, product(sizes(best)[0 if include_batch_in_index else 1 :])])
    values = ox.emit("GatherElements", ox.reshape(x, [*rows, total]), indices, axis=1)
    return [ox.reshape(values, sizes(best)), ox.cast(best, Targmax)]


@op("AvgPool", "AvgPool3D")
def avg_pool(x: Value, *, ksize: Ints, strides: Ints, padding: str, data_format: str) -> Value:
    shape = _trimmed(pooling_window(x, ksize, strides, padding, data_format), x)
    result = _natively("AveragePool", x, shape)
    if result is not None:
        return result
    wide = widened(x)
    image = [length for _, length in shape.lengths(x)]
    ones = ox.full([1, 1, *image] if shape.channels_first else [1, *image, 1], 1, wide.dtype)
    total, count = (reduced("ReduceSum", shape.patches(part), shape.tap_axes) for part in (wide, ones))
    return ox.cast(shape.from_last(total / count), x.dtype)


@op("ExtractImagePatches", "ExtractVolumePatches")
def extract_patches(x: Value, *, ksizes: Ints, strides: Ints, padding: str, rates: Ints = ()) -> Value:
    shape = pooling_window(x, ksizes, strides, padding, dilations=rates)
    patches = shape.patches(x)
    return ox.reshape(patches, [*sizes(patches)[: 1 + shape.rank], size(x, -1) * math.prod(ksizes)])


@op("Dilation2D")
def dilation(x: Value, filters: Value, *, strides: Ints, rates: Ints, padding: str) -> Value:
    require_rank(x, "input", 4)
    require_rank(filters, "filter", 3)
    shape = window(ox.static_shape(filters)[:2], strides, padding, dilations=rates)
    x, lowest = matched(x, filters, (3, 2)), ox.constant(_lowest(x.dtype), x.dtype)

    def by_patches() -> list[Value]:
        sums = shape.patches(x) + filters
        is_inside = shape.patches(ox.full([1, *sizes(x)[1:3], 1], 1, dtypes.int32)) > 0
        return [reduced("ReduceMax", ox.where(is_inside & (sums > lowest), sums, lowest), shape.tap_axes)]

    def by_taps() -> list[Value]:
        padded, result, steps = shape.padded(x, -np.inf), lowest, [slide.stride for slide in shape.slides]
        for tap in np.ndindex(ox.static_shape(filters)[:2]):
            starts = ox.constant(
                [place * slide.dilation for place, slide in zip(tap, shape.slides, strict=True)]
            )
            moved = ox.emit("Slice", padded, starts, starts + (counts - 1) * steps + 1, [1, 2], steps)
            result = ox.emit("Max", result, moved + pick(pick(filters, tap[0]), tap[1]))
        return [result]

    if x.dtype is not dtypes.float32 or math.prod(slide.taps for slide in shape.slides) > _FEW_TAPS:
        return by_patches()[0]
    counts = ox.vector(*(slide.steps(length) for slide, length in shape.lengths(x)))
    is_plain = is_moderate(x) & is_moderate(filters) & (ox.emit("ReduceMin", counts, keepdims=0) > 0)
    return ox.branch(is_plain, by_taps, by_patches)[0]
