"""Colour spaces, adjustments and outlines."""

import numpy as np

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.indices import arange
from tfthaw.ops.common.operands import length, matched, require_min_rank, require_rank, widened
from tfthaw.ops.images.geometry import clamped, columns, last_axis_of, real, source_size
from tfthaw.ops.registry import op

# Yellow, blue, red, lime, purple, olive, maroon, navy, aqua and fuchsia, in halves of full intensity.
_OUTLINE_HALVES = ("220", "002", "200", "020", "101", "110", "100", "001", "022", "202")
_OUTLINE_COLOURS = np.array([[*map(int, halves), 2] for halves in _OUTLINE_HALVES], np.float32) / 2


def _planes(images: Value) -> list[Value]:
    """Each channel as one vector: ONNX Runtime is slow on a short last axis."""
    pixels = ox.reshape(last_axis_of(widened(images), 3, "images"), [-1, 3])
    return [ox.squeeze(row, 0) for row in ox.emit_many("Split", 3, ox.transpose(pixels, (1, 0)), [1, 1, 1])]


def _stacked(*planes: Value) -> Value:
    return ox.emit("Concat", *(ox.unsqueeze(plane, 0) for plane in planes), axis=0)


def _like(images: Value, planes: Value) -> Value:
    pixels = ox.transpose(ox.cast(planes, images.dtype), (1, 0))
    return ox.reshape(pixels, ox.shape_of(images))


def _hue_spread_value(images: Value) -> tuple[Value, Value, Value]:
    """The hue counts sixths of the circle. In each, the middle channel rises or falls in turn."""
    red, green, blue = _planes(images)
    least, value = ox.emit("Min", red, green, blue), ox.emit("Max", red, green, blue)
    middle = clamped(blue, ox.emit("Min", red, green), ox.emit("Max", red, green))
    spread = value - least
    rising = ox.where(spread > 0, (middle - least) / spread, 0)
    falling = 1 - rising
    more_green = ox.where(blue < red, 1 + falling, ox.where(blue > green, 3 + falling, 2 + rising))
    more_red = ox.where(blue <= green, rising, ox.where(blue > red, 4 + rising, 5 + falling))
    return ox.where(red < green, more_green, more_red), spread, value


def _saturation(spread: Value, value: Value) -> Value:
    return ox.where(value > 0, spread / value, 0)


def _pure_colour(hue: Value) -> Value:
    red = ox.emit("Max", 2 - hue, hue - 4)
    green, blue = ox.emit("Min", hue, 4 - hue), ox.emit("Min", hue - 2, 6 - hue)
    return clamped(_stacked(red, green, blue), 0, 1)


def _rgb(hue: Value, saturation: Value, value: Value) -> Value:
    return (1 - saturation + saturation * _pure_colour(hue)) * value


@op("RGBToHSV")
def rgb_to_hsv(images: Value) -> Value:
    hue, spread, value = _hue_spread_value(images)
    return _like(images, _stacked(hue / 6, _saturation(spread, value), value))


@op("HSVToRGB")
def hsv_to_rgb(images: Value) -> Value:
    hue, saturation, value = _planes(images)
    return _like(images, _rgb(hue * 6, saturation, value))


def _adjustable(images: Value, amount: Value) -> Value:
    require_min_rank(images, "images", 3)
    require_rank(amount, "amount", 0)
    return real(images)


@op("AdjustHue")
def adjust_hue(images: Value, delta: Value) -> Value:
    hue, spread, value = _hue_spread_value(_adjustable(images, delta))
    turned = hue + delta * 6
    colour = _pure_colour(turned - 6 * ox.emit("Floor", turned / 6))
    return _like(images, value - spread + spread * colour)


@op("AdjustSaturation")
def adjust_saturation(images: Value, scale: Value) -> Value:
    hue, spread, value = _hue_spread_value(_adjustable(images, scale))
    return _like(images, _rgb(hue, clamped(_saturation(spread, value) * scale, 0, 1), value))


def _mean_colour(images: Value) -> Value:
    """Adds one half of the pixels to the other until one is left, so that it rounds as TensorFlow does."""
    count, front = length(images, -3) * length(images, -2), ox.shape_of(images, 0, -3)

    def halve(x: Value) -> list[Value]:
        size = ox.size_of(x, -2)
        kept = (size + 1) / 2
        rest = ox.emit("Pad", ox.slice_axis(x, -2, kept), ox.vector(0, 2 * kept - size), None, [-2])
        return [ox.slice_axis(x, -2, 0, kept) + rest]

    pixels = ox.reshape(images, ox.vector(front, count, length(images, -1)))
    (total,) = ox.loop(lambda x: ox.size_of(x, -2) > 1, halve, [pixels])
    return ox.unsqueeze(ox.emit("ReduceSum", total, [-2]), -2) * (1 / real(count))


@op("AdjustContrast", "AdjustContrastv2")
def adjust_contrast(images: Value, factor: Value, *limits: Value) -> Value:
    x = _adjustable(images, factor)
    mean = _mean_colour(x)
    result = ox.with_shape((x - mean) * factor + mean, x.shape)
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
    has_colours = ox.equal(depth, 1) | ox.equal(depth, 3) | ox.equal(depth, 4)
    images = ox.checked(matched(images, boxes, (0, 0)), has_colours, "images need 1, 3 or 4 channels")
    palette = ox.cast(_palette(colours, depth), images.dtype)
    row, column = (
        ox.unsqueeze(arange(height), 1, 2),
        ox.unsqueeze(arange(width), 1),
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
