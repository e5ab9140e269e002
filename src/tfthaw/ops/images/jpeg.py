"""JPEG, through libjpeg-turbo with TensorFlow's settings."""

import io
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.ops.images.pixels import require_plausible

_START_OF_SCAN, _END = b"\xff\xda", b"\xff\xd9"
_JFIF, _ADOBE = 0xE0, 0xEE
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_STORED_AS_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
_DENSITY_UNIT_AT = 13
_CHROMA_TO_RGB = np.round(np.array([[0, -0.34414, 1.772], [1.402, -0.71414, 0]]) * 2**16).astype(np.int32)


@dataclass(frozen=True)
class Settings:
    ratio: int = 1
    fancy_upscaling: bool = True
    try_recover_truncated: bool = False
    acceptable_fraction: float = 1
    dct_method: str = ""


class _File:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.segments: list[tuple[int, int, int]] = []  # the marker, start and end of those before the pixels
        start, last = data.find(b"\xff", 2), len(data) - 3
        while 0 <= start < last and (marker := data[start + 1]) != _START_OF_SCAN[1]:
            end = start + 1
            if marker not in (0, 0xFF):
                end += 1 + (data[start + 2] << 8) + data[start + 3]
                self.segments.append((marker, start, end))
            start = data.find(b"\xff", end)
        self.frame = next((data[at + 5 : end] for marker, at, end in self.segments if marker in _FRAMES), b"")
        if not data.startswith(b"\xff\xd8") or len(self.frame) < 8:
            raise ExecutionError("the data has no JPEG header")
        self.shape = int.from_bytes(self.frame[:2]), int.from_bytes(self.frame[2:4]), self.frame[4]
        self.end_of_header = self.segments[-1][2]

    def tidied(self, without: Collection[int] = ()) -> bytes:
        """Without stray bytes between the segments, which only the library's header check minds."""
        data = self.data
        kept = [data[start:end] for marker, start, end in self.segments if marker not in without]
        return b"".join([data[:2], *kept, data[data.index(_START_OF_SCAN, self.end_of_header) :]])


def shape(data: bytes) -> tuple[int, int, int]:
    return _File(data).shape


def _decompressed(file: _File, colorspace: str, settings: Settings) -> Array:
    import simplejpeg

    options: dict[str, Any] = {
        "fastdct": settings.dct_method != "INTEGER_ACCURATE",
        "fastupsample": not settings.fancy_upscaling,
    }
    if settings.ratio != 1:
        height, width, _ = file.shape
        if max(height, width) < 8:  # the library picks the ratio by the size, which then is ambiguous
            raise UnsupportedError("tfthaw does not scale a JPEG of under 8 pixels a side while decoding it")
        options.update(min_height=-(-height // settings.ratio), min_width=-(-width // settings.ratio))
    if file.data.rfind(_END, file.end_of_header) < 0:
        if settings.try_recover_truncated or settings.acceptable_fraction < 1:
            raise UnsupportedError("tfthaw cannot fill in a JPEG that is cut short as TensorFlow does")
        raise ExecutionError("the JPEG data is cut short")
    return np.asarray(simplejpeg.decode_jpeg(file.tidied(), colorspace, strict=False, **options))


def decode(data: bytes, channels: int, settings: Settings) -> Array:
    height, width, stored = (file := _File(data)).shape
    require_plausible(height * width, data)
    channels = channels or min(stored, 3)
    if channels not in (1, 3) or (stored, channels) == (4, 1):
        raise ExecutionError(f"a JPEG of {stored} channels cannot give {channels}")
    if stored != 4:
        return _decompressed(file, "GRAY" if channels == 1 else "RGB", settings)
    inks = _decompressed(file, "CMYK", settings)
    if not any(marker == _ADOBE and data.startswith(b"Adobe", at + 4) for marker, at, _ in file.segments):
        inks = 255 - inks
    return (inks[..., :3].astype(np.uint16) * inks[..., 3:] // 255).astype(np.uint8)


def _bare_planes(data: bytes, settings: Settings) -> Array:
    """Luma and chroma as they are stored, by telling the decoder that they need no conversion."""
    relabelled = data[:2] + _STORED_AS_RGB + _File(data).tidied((_JFIF, _ADOBE))[2:]
    return _decompressed(_File(relabelled), "RGB", replace(settings, fancy_upscaling=False))


def _edge_column(planes: Array, is_halved: bool, is_right: bool) -> Array:
    """The colours of a column that has no neighbour to blend its chroma with."""
    chroma = planes[:, 1:].astype(np.int32)
    if is_halved:
        rows = np.arange(len(chroma))
        others = np.clip(rows + np.where(rows % 2, 1, -1), 0, len(chroma) - 1)
        chroma = (4 * (3 * chroma + chroma[others]) + 8 - is_right) >> 4
    return np.asarray(np.clip(planes[:, :1] + (((chroma - 128) @ _CHROMA_TO_RGB + 2**15) >> 16), 0, 255))


def decode_window(data: bytes, window: Array, channels: int, settings: Settings) -> Array:
    """TensorFlow decodes the window's blocks alone, so it blends no chroma across their sides."""
    image = decode(data, channels, settings)
    top, left, height, width = window.tolist()
    bottom, right = top + height, left + width
    if not (0 <= top < bottom <= image.shape[0] and 0 <= left < right <= image.shape[1]):
        raise ExecutionError(f"the window {window.tolist()} is not within the image of {image.shape[:2]}")
    sampling = _File(data).frame[6::3]
    is_blended = settings.fancy_upscaling and image.shape[2] == 3 and len({s >> 4 for s in sampling}) > 1
    is_plain = sampling in (b"\x22\x11\x11", b"\x21\x11\x11")
    if (
        is_blended
        and not (settings.ratio > 1 and is_plain and sampling[0] == 0x22)
        and width < image.shape[1]
    ):
        if not is_plain or settings.ratio > 1 or left % 16 + width <= 4:
            raise UnsupportedError("tfthaw cannot match TensorFlow at the edges of this window of this JPEG")
        edges = [left] * (left % 16 == 0) + [right - 1] * (right % 2 == 0)
        planes = _bare_planes(data, settings) if edges else image
        for column in edges:
            image[:, column] = _edge_column(planes[:, column], sampling[0] == 0x22, column % 2 == 1)
    return image[top:bottom, left:right].copy()


def encode(image: Array, unit: str = "in", **options: Any) -> bytes:
    from PIL import Image

    if (
        image.ndim != 3
        or image.shape[2] not in (1, 3)
        or not image.size
        or not 0 <= options["quality"] <= 100
    ):
        raise ExecutionError(f"it cannot encode shape {list(image.shape)} at quality {options['quality']}")
    if image.shape[2] == 1:
        image, options = image[..., 0], {**options, "subsampling": -1}
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", **options)
    file.getbuffer()[_DENSITY_UNIT_AT] = 1 if unit == "in" else 2
    return file.getvalue()
