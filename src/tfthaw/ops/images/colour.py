"""Colour spaces, adjustments and outlines."""

import numpy as np

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.indices import arange
from tfthaw.ops.common.operands import length, matched, require_min_rank, require_rank, widened
from tfthaw.ops.images.geometry import clamped, columns, real, source_size
from tfthaw.ops.registry import op

# Yellow, blue, red, lime, purple, olive, maroon, navy, aqua and fuchsia, in halves of full intensity.
_OUTLINE_HALVES = ("220", "002", "200", "020", "101", "110", "100", "001", "022", "202")
_OUTLINE_COLOURS = np.array([[*map(int, halves), 2] for halves in _OUTLINE_HALVES], np.float32) / 2


def _planes(images: Value) -> list[Value]:
    """Each channel as one vector, since an axis of 3 is too short to vectorise."""
    return [ox.reshape(column, [-1]) for column in columns(widened(images), 3, "images")]


def _like(images: Value, *planes: Value) -> Value:
    pixels = ox.emit("Concat", *(ox.unsqueeze(ox.cast(plane, images.dtype), 1) for plane in planes), axis=1)
    return ox.reshape(pixels, ox.shape_of(images))


def _larger(x: Value, y: Value) -> Value:
    """As C++'s `max`, which keeps `x` if either is NaN."""
    return ox.where(x < y, y, x)


def _smaller(x: Value, y: Value) -> Value:
    return ox.where(y < x, y, x)


def _hue_and_saturation(planes: list[Value], least: Value, value: Value) -> tuple[Value, Value]:
    (red, green, blue), spread = planes, value - least
    sixth = 1 / (6 * spread)
    not_red = ox.where(ox.equal(green, value), sixth * (blue - red) + 2 / 6, sixth * (red - green) + 4 / 6)
    hue = ox.where(spread <= 0, 0, ox.where(ox.equal(red, value), sixth * (green - blue), not_red))
    return hue + ox.cast(hue < 0, hue.dtype), ox.where(value > 0, spread / value, 0)


def _pure_colour(hue: Value) -> list[Value]:
    red = ox.emit("Max", 2 - hue, hue - 4)
    green, blue = ox.emit("Min", hue, 4 - hue), ox.emit("Min", hue - 2, 6 - hue)
    return [clamped(plane, 0, 1) for plane in (red, green, blue)]


@op("RGBToHSV")
def rgb_to_hsv(images: Value) -> Value:
    red, green, blue = planes = _planes(images)
    least, value = _smaller(blue, _smaller(green, red)), _larger(blue, _larger(green, red))
    hue, saturation = _hue_and_saturation(planes, least, value)
    return _like(images, ox.where(value - least > 0, hue, 0), saturation, value)


@op("HSVToRGB")
def hsv_to_rgb(images: Value) -> Value:
    hue, saturation, value = _planes(images)
    grey = 1 - saturation
    return _like(images, *((grey + saturation * pure) * value for pure in _pure_colour(hue * 6)))


def _adjustable(images: Value, amount: Value) -> Value:
    require_min_rank(images, "images", 3)
    require_rank(amount, "amount", 0)
    return real(images)


@op("AdjustHue")
def adjust_hue(images: Value, delta: Value) -> Value:
    """The hue counts sixths of the circle. In each, the middle channel rises or falls in turn."""
    red, green, blue = _planes(_adjustable(images, delta))
    low, high = ox.where(red < green, red, green), _larger(red, green)
    least, most = _smaller(low, blue), ox.where(blue < low, high, _larger(high, blue))
    middle = ox.where(blue < low, low, ox.where(blue > high, high, blue))
    rising = (middle - least) / (most - least)
    falling = 1 - rising
    more_green = ox.where(blue < red, 1 + falling, ox.where(blue > green, 3 + falling, 2 + rising))
    more_red = ox.where(blue < green, rising, ox.where(blue > red, 4 + rising, 5 + falling))
    turned = ox.where(ox.equal(most, least), 0, ox.where(red < green, more_green, more_red)) + delta * 6
    hue = turned - 6 * ox.emit("Floor", turned / 6)
    share = 1 - ox.emit("Abs", hue - 2 * ox.emit("Floor", hue / 2) - 1)
    between, below = least + share * (most - least), {end: hue < end for end in range(1, 6)}
    return _like(
        images,
        ox.where(below[1] | ~below[5], most, ox.where(below[2] | ~below[4], between, least)),
        ox.where(~below[1] & below[3], most, ox.where(below[4], between, least)),
        ox.where(~below[3] & below[5], most, ox.where(below[2], least, between)),
    )


@op("AdjustSaturation")
def adjust_saturation(images: Value, scale: Value) -> Value:
    red, green, blue = planes = _planes(_adjustable(images, scale))
    value = _larger(red, _larger(green, blue))
    hue, saturation = _hue_and_saturation(planes, _smaller(red, _smaller(green, blue)), value)
    spread = ox.where(saturation * scale > 0, ox.emit("Min", saturation * scale, 1), 0) * value
    shares = [ox.where(hue * 6 < 6, pure * spread, 0) for pure in _pure_colour(hue * 6)]
    return _like(images, *(share + (value - spread) for share in shares))


def _mean_colour(images: Value) -> Value:
    """Adds one half of the pixels to the other until one is left, so that it rounds as TensorFlow does."""
    count, front = length(images, -3) * length(images, -2), ox.shape_of(images, 0, -3)

    def halve(x: Value) -> list[Value]:
        size = ox.size_of(x, -2)
        kept = (size + 1) / 2
        rest = ox.emit("Pad", ox.slice_axis(x, -2, kept), ox.vector(0, 2 * kept - size), None, [-2])
        return [ox.slice_axis(x, -2, 0, kept) + rest]

    pixels = ox.reshape(images, ox.vector(front, count, length(images, -1)))
    known = ox.static_int(count) if count.is_constant else 1
    while known > 1 and not known % 2:  # these halves need no padding
        known //= 2
        halves = ox.reshape(pixels, ox.vector(front, 2, known, length(images, -1)))
        pixels = ox.emit("ReduceSum", halves, [-3], keepdims=0)
    (total,) = ox.loop(lambda x: ox.size_of(x, -2) > 1, halve, [pixels])
    return ox.unsqueeze(ox.emit("ReduceSum", total, [-2]), -2) * (1 / real(count))


@op("AdjustContrast", "AdjustContrastv2")
def adjust_contrast(images: Value, factor: Value, *limits: Value) -> Value:
    x = _adjustable(images, factor)
    mean = _mean_colour(x)
    rows = ox.with_shape(ox.expand(mean, ox.shape_of(x, -2)), [*x.dims[:-3], 1, *x.dims[-2:]])  # to vectorise
    result = ox.with_shape((x - rows) * factor + rows, x.shape)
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
