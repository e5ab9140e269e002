"""An image file as an input takes it: upright, with its channels, size and range of pixels."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from tfthaw.dtypes import Array, DType
from tfthaw.errors import FormatError, InputError
from tfthaw.formats.shapes import Shape
from tfthaw.media.files import Size

# Pillow has more, but some of its readers start other programs.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM", "AVIF")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_WHITE = 255
_IMAGENET_MEAN, _IMAGENET_DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_CAFFE_MEAN = np.array([103.939, 116.779, 123.68])  # blue first
_RANGES = "0..1, -1..1, 0..255 or any other range, or else torch or caffe for ImageNet's statistics"
# By EXIF orientation: whether rows and columns swap, and then their steps.
_TURNS = {
    2: (0, 1, -1),
    3: (0, -1, -1),
    4: (0, -1, 1),
    5: (1, 1, 1),
    6: (1, 1, -1),
    7: (1, -1, -1),
    8: (1, -1, 1),
}


class Pixels(NamedTuple):
    """From 0..255 to what a model was trained on."""

    scale: Array
    offset: Array
    is_bgr: bool = False


def parse_pixels(text: str) -> Pixels:
    if text == "torch":
        return Pixels(1 / (_WHITE * _IMAGENET_DEVIATION), -_IMAGENET_MEAN / _IMAGENET_DEVIATION)
    if text == "caffe":
        return Pixels(np.ones(3), -_CAFFE_MEAN, is_bgr=True)
    with suppress(ValueError):
        black, white = map(float, text.replace("\N{MINUS SIGN}", "-").split(".."))
        if black != white and math.isfinite(white - black) and "..." not in text:
            return Pixels(np.array((white - black) / _WHITE), np.array(black))
    raise InputError(f"--pixels {text} is not a range of pixels. Give {_RANGES}.")


class Layout(NamedTuple):
    """How an input holds one image."""

    has_batch_axis: bool
    height: int | None
    width: int | None
    channels: int | None
    axes: str  # hwc, chw, hw, or flat: one row, which has `width` values if the height is unknown


def layout_of(shape: Shape) -> Layout | None:
    match shape:
        case None:
            return Layout(True, None, None, None, "hwc")
        case (*batch, height, width, int(channels)) if channels in _MODES and len(batch) < 2:
            return Layout(bool(batch), height, width, channels, "hwc")
        case (_, 1 | 3 as channels, height, width):
            return Layout(True, height, width, channels, "chw")
        case (_, height, width, None):
            return Layout(True, height, width, None, "hwc")
        case (3, height, width):
            return Layout(False, height, width, 3, "chw")
        case (_, height, width):
            return Layout(True, height, width, 1, "hw")
        case (None | 1, int(size)):
            return Layout(True, None, size, 1, "flat")
    return None


def with_size(layout: Layout, size: Size, subject: str) -> Layout:
    """Fills in what the input leaves open."""
    height, width, channels = (*size, None)[:3]
    if layout.axes == "flat":
        channels = channels or (3 if 3 * (height or 0) * (width or 0) == layout.width else 1)
        fits = (height or 0) * (width or 0) * channels == layout.width
    else:
        pairs = zip((height, width, channels), (layout.height, layout.width, layout.channels), strict=True)
        fits = all(given == stated for given, stated in pairs if given and stated)
        height, width, channels = height or layout.height, width or layout.width, channels or layout.channels
    if (
        not fits
        or len(size) > 3
        or channels not in (None, *_MODES)
        or any(n is not None and n < 1 for n in size)
    ):
        raise InputError(f"{subject}, which --size {','.join(str(n or '?') for n in size)} does not fit.")
    return layout._replace(height=height, width=width, channels=channels)


class ImageReader:
    def __init__(self, subject: str, dtype: DType, layout: Layout, pixels: str | None) -> None:
        """`subject` is the input, for messages."""
        holds_bytes = dtype.name in ("uint8", "int32", "int64")
        if pixels is None and not holds_bytes:
            raise InputError(
                f"{subject}, and the model does not say which range of pixels it was trained on. "
                f"Give --pixels: {_RANGES}."
            )
        self._pixels, self._dtype, self._layout = parse_pixels(pixels or "0..255"), dtype, layout
        if self._pixels.scale.ndim and layout.channels not in (3, None):
            raise InputError(f"--pixels {pixels} is for three colours, but {subject}.")
        ends = np.array([[0], [_WHITE]]) * self._pixels.scale + self._pixels.offset
        if (
            dtype.is_integer
            and not np.iinfo(dtype.numpy).min <= ends.min() <= ends.max() <= np.iinfo(dtype.numpy).max
        ):
            raise InputError(f"--pixels {pixels} does not fit: {subject}.")

    def __call__(self, data: bytes) -> Array:
        _, height, width, channels, axes = self._layout
        channels = channels or 3
        with _opened(data) as image:
            if axes == "flat" and height is None:  # the image must already have the right size
                channels, size, width = 3 if 3 * image.width * image.height == width else 1, width, None
                if image.width * image.height * channels != size:
                    has = f"{image.width} by {image.height} pixels"
                    raise FormatError(f"its {has} are not the input's {size} values. Give --size")
            stored = _upright(image, data, channels)
        values = _resized(stored, height or stored.shape[0], width or stored.shape[1])
        scale, offset, is_bgr = self._pixels
        values = values[..., ::-1] if is_bgr else values
        values *= scale.astype(np.float32)
        values += offset.astype(np.float32)
        values = (np.rint(values) if self._dtype.is_integer else values).astype(self._dtype.numpy, copy=False)
        if axes == "chw":
            return values.transpose(2, 0, 1)
        return values[..., 0] if axes == "hw" else values.ravel() if axes == "flat" else values


def encoded_upright(data: bytes) -> bytes:
    """For a model that decodes files itself. TensorFlow ignores EXIF, and reads few formats."""
    with _opened(data) as image:
        is_jpeg = image.format in ("JPEG", "MPO")
        if image.getexif().get(ExifTags.Base.Orientation) not in _TURNS and image.format != "TIFF":
            return data
        turned, stream = ImageOps.exif_transpose(image), io.BytesIO()
        turned = turned.convert("RGB") if turned.mode == "CMYK" else turned
        turned.save(stream, "JPEG" if is_jpeg else "PNG", quality=100, subsampling=0)
        return stream.getvalue()


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    register_readers = Image.preinit if data.startswith((b"\xff\xd8", b"\x89PNG")) else Image.init
    register_readers()
    try:
        with Image.open(io.BytesIO(data), formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
            yield image
    except UnidentifiedImageError:
        raise FormatError("it is no JPEG, PNG, GIF, BMP, WebP, TIFF, PPM or AVIF image") from None
    except (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError) as error:
        raise FormatError(str(error).rstrip(".")) from None


def _upright(image: Image.Image, data: bytes, channels: int) -> Array:
    """Rows, columns and channels, from 0 to 255. Unless it has a channel, alpha is dropped."""
    pixels = _decoded(image, data, channels)
    # Pillow turns a TIFF image as it loads, and then drops the tag.
    swaps, down, across = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1), (0, 1, 1))
    return (pixels.swapaxes(0, 1) if swaps else pixels)[::down, ::across]


def _decoded(image: Image.Image, data: bytes, channels: int) -> Array:
    if image.format in ("JPEG", "MPO") and image.mode != "CMYK":
        with suppress(ValueError):  # Pillow passes over the harmless faults that cameras leave
            space = "GRAY" if channels == 1 else _MODES[channels]
            pixels: Array = simplejpeg.decode_jpeg(data, space, fastdct=True)  # as TensorFlow does
            return pixels
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        grey = np.asarray(image, np.float32) / (0xFFFF / _WHITE)
        return np.stack([grey, grey, grey, np.full_like(grey, _WHITE)][:channels], -1)
    if image.mode in ("I", "F"):
        raise FormatError("its pixels have 32 bits, and so no known range")
    colours = image.convert("RGBA") if image.mode == "P" else image
    return np.asarray(colours.convert(_MODES[channels])).reshape(image.height, image.width, channels)


def _resized(pixels: Array, height: int, width: int) -> Array:
    """As `tf.image.resize` does by default. Only the rows that count become floats."""
    if pixels.shape[:2] == (height, width):
        return pixels.astype(np.float32, order="C")
    channels = pixels.shape[2]
    above, below, down = _neighbours(pixels.shape[0], height)
    left, right, across = _neighbours(pixels.shape[1], width)
    upper, lower = (pixels[side].reshape(height, -1).astype(np.float32) for side in (above, below))
    rows = _mixed(upper, lower, down[:, None])
    lefts, rights = (
        rows.take((side[:, None] * channels + np.arange(channels)).ravel(), 1) for side in (left, right)
    )
    return _mixed(lefts, rights, across.repeat(channels)).reshape(height, width, channels)


def _neighbours(old: int, new: int) -> tuple[Array, Array, Array]:
    places = (np.arange(new, dtype=np.float32) + 0.5) * np.float32(old / new) - 0.5
    lower = np.floor(places)
    return (
        np.maximum(lower, 0).astype(np.intp),
        np.minimum(lower + 1, old - 1).astype(np.intp),
        places - lower,
    )


def _mixed(first: Array, second: Array, share: Array) -> Array:
    """It takes the place of `second`."""
    second -= first
    second *= share
    second += first
    return second
