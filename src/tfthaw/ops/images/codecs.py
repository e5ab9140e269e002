"""The ops that decode and encode images. The data decides the format, and the op only the rank."""

import struct
from dataclasses import fields
from functools import lru_cache
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.context import Context
from tfthaw.ops.images import jpeg, other_formats, png
from tfthaw.ops.registry import host_op

_SIGNATURES = {"JPEG": b"\xff\xd8\xff", "PNG": png.SIGNATURE, "GIF": b"GIF8", "BMP": b"BM", "WebP": b"RIFF"}
_JPEG_XL = b"\xff\x0a", b"\0\0\0\x0cJXL "
_JPEG_SETTINGS = [field.name for field in fields(jpeg.Settings)]
_COMMON = ("JPEG", "PNG", "GIF", "WebP")
_ACCEPTED = {
    **dict.fromkeys(("DecodeJpeg", "DecodePng", "DecodeGif", "DecodeWebP"), _COMMON),
    "DecodeAndCropJpeg": ("JPEG",),
    "DecodeBmp": ("BMP",),
    "DecodeImage": (*_COMMON, "BMP"),
}
_DAMAGE = (OSError, SyntaxError, EOFError, ValueError, LookupError, struct.error)  # what decoders raise


def _format(contents: Array, op: str) -> str:
    if contents.ndim:
        raise ExecutionError(f"it takes one string, not shape {list(contents.shape)}")
    data = contents.item()
    if data.startswith(_JPEG_XL):
        raise UnsupportedError("tfthaw does not decode JPEG XL")
    for name in _ACCEPTED[op]:
        if data.startswith(_SIGNATURES[name]):
            return name
    raise ExecutionError(f"its input is no {', '.join(_ACCEPTED[op])} image: it starts with {data[:8]!r}")


def _decoded_shape(
    *inputs: Value, channels: int = 3, expand_animations: bool = False, context: Context
) -> list[PartialShape]:
    settings = _jpeg_settings(context.attrs)
    if channels not in (0, 1, 3, 4) or settings.ratio not in (1, 2, 4, 8):
        raise ExecutionError("it needs 0, 1, 3 or 4 channels, and a ratio of 1, 2, 4 or 8")
    if settings.dct_method not in ("", "INTEGER_FAST", "INTEGER_ACCURATE"):
        raise ExecutionError(f"there is no dct_method {settings.dct_method!r}")
    if context.op == "DecodeWebP":
        return [[None] * 4]
    frames = [None] if context.op == "DecodeGif" else []
    return [None if expand_animations else [*frames, None, None, channels or None]]


def _jpeg_settings(attrs: dict[str, Any]) -> jpeg.Settings:
    return _settings_from(*map(attrs.get, _JPEG_SETTINGS))


@lru_cache(64)  # making them takes a tenth as long as decoding a small image
def _settings_from(*attrs: Any) -> jpeg.Settings:
    given = {name: value for name, value in zip(_JPEG_SETTINGS, attrs, strict=True) if value is not None}
    return jpeg.Settings(**{**given, "dct_method": given.get("dct_method", b"").decode(errors="replace")})


def _converted(image: Array, dtype: DType) -> Array:
    if image.dtype == dtype.numpy:
        return image
    if dtype is dtypes.uint16:
        return image.astype(np.uint16) << 8
    return image * np.float32(1 / np.iinfo(image.dtype).max)


@host_op(*_ACCEPTED, ignore=_JPEG_SETTINGS, shapes=_decoded_shape)
def decode(
    contents: Array,
    window: Array | None = None,
    *,
    channels: int = 3,
    dtype: DType = dtypes.uint8,
    expand_animations: bool = True,
    context: Context,
) -> Array:
    kind, data, settings = _format(contents, context.op), contents.item(), _jpeg_settings(context.attrs)
    if (kind == "WebP") != (context.op == "DecodeWebP") and context.op not in ("DecodeImage", "DecodeGif"):
        raise UnsupportedError(f"for a {kind} image, TensorFlow gives another rank than this op declares")
    if (kind == "GIF" and channels not in (0, 3)) or (kind == "WebP" and dtype is not dtypes.uint8):
        raise ExecutionError(f"a {kind} image cannot give {channels or 'its'} channels as {dtype}")
    try:
        if window is not None:
            image = jpeg.decode_window(data, window, channels, settings)
        elif kind == "JPEG":
            image = jpeg.decode(data, channels, settings)
        elif kind == "PNG":
            image = png.decode(data, channels, dtype is not dtypes.uint8)
        elif kind == "BMP":
            image = other_formats.decode_bmp(data, channels)
        elif kind == "GIF":
            image = other_formats.decode_gif(data, expand_animations)
        else:
            image = other_formats.decode_webp(data, channels, expand_animations)
    except ExecutionError:
        raise
    except _DAMAGE as error:
        raise ExecutionError(f"the {kind} data is damaged: {error}") from error
    return _converted(_in_rank(image, context.op, expand_animations), dtype)


def _in_rank(image: Array, op: str, expand_animations: bool) -> Array:
    if op in ("DecodeGif", "DecodeWebP"):
        return image.reshape(-1, *image.shape[-3:])
    if image.ndim == 3 or (op == "DecodeImage" and expand_animations):
        return image
    if len(image) > 1:
        raise ExecutionError(f"the image has {len(image)} frames, which takes DecodeGif or DecodeImage")
    return image.reshape(image.shape[1:])


@host_op("ExtractJpegShape", shapes=lambda contents: [[3]])
def jpeg_shape(contents: Array, *, output_type: DType) -> Array:
    return np.array(jpeg.shape(contents.item()), output_type.numpy)


def _one_string(*inputs: Value) -> list[PartialShape]:
    return [()]


@host_op("EncodeJpeg", shapes=_one_string)
def encode_jpeg(
    image: Array,
    *,
    format: str,
    quality: int,
    progressive: bool,
    optimize_size: bool,
    chroma_downsampling: bool,
    density_unit: str,
    x_density: int,
    y_density: int,
    xmp_metadata: bytes,
) -> Array:
    if format and image.shape[2:] != ((3,) if format == "rgb" else (1,)):
        raise ExecutionError(f"an image of shape {list(image.shape)} is not {format}")
    data = jpeg.encode(
        image,
        density_unit,
        quality=quality,
        progressive=progressive,
        optimize=optimize_size,
        subsampling="4:2:0" if chroma_downsampling else "4:4:4",
        dpi=(x_density, y_density),
        xmp=xmp_metadata,
    )
    return np.array(data, object)


@host_op("EncodeJpegVariableQuality", shapes=_one_string)
def encode_jpeg_at_quality(image: Array, quality: Array) -> Array:
    return np.array(jpeg.encode(image, quality=quality.item(), dpi=(300, 300)), object)


@host_op("EncodePng", shapes=lambda images: [images.dims[:-3]])
def encode_png(images: Array, *, compression: int) -> Array:
    encoded = [png.encode(images[index], compression) for index in np.ndindex(images.shape[:-3])]
    return np.array(encoded, object).reshape(images.shape[:-3])
