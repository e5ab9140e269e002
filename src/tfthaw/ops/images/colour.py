"""Colour spaces, adjustments and outlines."""

import numpy as np

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.images.geometry import clamped, columns, length, real, source_size
from tfthaw.ops.operands import matched, require_min_rank, require_rank, widened
from tfthaw.ops.registry import op

# Yellow, blue, red, lime, purple, olive, maroon, navy, aqua and fuchsia, in halves of full intensity.
_OUTLINE_HALVES = ("220", "002", "200", "020", "101", "110", "100", "001", "022", "202")
_OUTLINE_COLOURS = np.array([[*map(int, halves), 2] for halves in _OUTLINE_HALVES], np.float32) / 2


def _hue_spread_value(images: Value) -> tuple[Value, Value, Value]:
    red, green, blue = columns(widened(images), 3, "images")
    value = ox.emit("Max", red, green, blue)
    spread = value - ox.emit("Min", red, green, blue)
    unit = 1 / spread * (1 / 6)
    others = ox.where(ox.equal(green, value), unit * (blue - red) + 2 / 6, unit * (red - green) + 4 / 6)
    hue = ox.where(spread > 0, ox.where(ox.equal(red, value), unit * (green - blue), others), 0)
    return ox.where(hue < 0, hue + 1, hue), spread, value


def _saturation(spread: Value, value: Value) -> Value:
    return ox.where(value > 0, spread / value, 0)


def _pure_colour(hue: Value) -> Value:
    sixths = hue * 6
    red, green, blue = (ox.emit("Abs", sixths - peak) for peak in (3, 2, 4))
    return clamped(ox.emit("Concat", red - 1, 2 - green, 2 - blue, axis=-1), 0, 1)


def _rgb(hue: Value, saturation: Value, value: Value) -> Value:
    return (1 - saturation + saturation * _pure_colour(hue)) * value


@op("RGBToHSV")
def rgb_to_hsv(images: Value) -> Value:
    hue, spread, value = _hue_spread_value(images)
    return ox.cast(ox.emit("Concat", hue, _saturation(spread, value), value, axis=-1), images.dtype)


@op("HSVToRGB")
def hsv_to_rgb(images: Value) -> Value:
    return ox.cast(_rgb(*columns(widened(images), 3, "images")), images.dtype)


def _adjustable(images: Value, amount: Value) -> Value:
    require_min_rank(images, "images", 3)
    require_rank(amount, "amount", 0)
    return real(images)


@op("AdjustHue")
def adjust_hue(images: Value, delta: Value) -> Value:
    hue, spread, value = _hue_spread_value(_adjustable(images, delta))
    turned = hue + delta
    return ox.cast(value - spread + spread * _pure_colour(turned - ox.emit("Floor", turned)), images.dtype)


@op("AdjustSaturation")
def adjust_saturation(images: Value, scale: Value) -> Value:
    hue, spread, value = _hue_spread_value(_adjustable(images, scale))
    return ox.cast(_rgb(hue, clamped(_saturation(spread, value) * scale, 0, 1), value), images.dtype)


@op("AdjustContrast", "AdjustContrastv2")
def adjust_contrast(images: Value, factor: Value, *limits: Value) -> Value:
    x = _adjustable(images, factor)
    mean = ox.emit("ReduceMean", x, [x.rank - 3, x.rank - 2])
    result = (x - mean) * factor + mean
    return clamped(result, *limits) if limits else ox.cast(result, images.dtype)


def _palette(colours: Value | None, depth: Value) -> Value:
    default = ox.where(ox.equal(depth, 1), ox.constant(1.0), _OUTLINE_COLOURS)
    if colours is None:
        return ox.slice_axis(default, 1, 0, depth)
    require_rank(colours, "colors", 2)
    colours = ox.checked(colours, length(colours, 1) >= depth, "its colors have too few channels")
    unless_given = ox.slice_axis(default, 0, 0, ox.where(length(colours, 0) > 0, 0, ox.constant(ox.END)))
    return ox.emit("Concat", *(ox.slice_axis(part, 1, 0, depth) for part in (colours, unless_given)), axis=0)


@op("DrawBoundingBoxes", "DrawBoundingBoxesV2")
def draw_bounding_boxes(images: Value, boxes: Value, colours: Value | None = None) -> Value:
    require_rank(boxes, "boxes", 3)
    (height, width), depth = source_size(images), length(images, 3)
    is_picture = ox.equal(depth, 1) | ox.equal(depth, 3) | ox.equal(depth, 4)
    images = ox.checked(matched(images, boxes, (0, 0)), is_picture, "images need 1, 3 or 4 channels")
    palette = ox.cast(_palette(colours, depth), images.dtype)
    row, column = (
        ox.unsqueeze(ox.emit("Range", 0, height, 1), 1, 2),
        ox.unsqueeze(ox.emit("Range", 0, width, 1), 1),
    )
    sides = zip(columns(boxes, 4, "boxes"), (height, width) * 2, strict=True)
    edges = [ox.cast(side * real(size - 1), dtypes.int64) for side, size in sides]

    def draw(position: Value, canvas: Value) -> list[Value]:
        top, left, bottom, right = (ox.unsqueeze(ox.emit("Gather", e, position, axis=1), 1, 2) for e in edges)
        within = ((row >= top) & (row <= bottom)) & ((column >= left) & (column <= right))
        on_edge = (ox.equal(row, top) | ox.equal(row, bottom)) | (
            ox.equal(column, left) | ox.equal(column, right)
        )
        colour = ox.emit("Gather", palette, ox.emit("Mod", position, ox.size_of(palette, 0)))
        return [ox.with_shape(ox.where(within & on_edge, colour, canvas), images.shape)]

    return ox.scan(length(boxes, 1), draw, [images])[0]
