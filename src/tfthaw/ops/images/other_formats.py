"""GIF, BMP and WebP."""

import io
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.ops.images.pixels import require_plausible, unpacked, with_alpha

_GIF_IMAGE, _GIF_EXTENSION, _GIF_END, _GIF_CONTROL = b",!;\xf9"
_GIF_FRAME = struct.Struct("<HHHHB")
_BMP_HEADER = struct.Struct("<10xi4xii2xh")  # where the pixels start, width, height, bits a pixel


class _Frame(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    is_interlaced: bool
    palette: bytes
    transparent: int
    stream: bytes  # the size of a code, and then the blocks


def _gif_palette(data: bytes, start: int, flags: int) -> bytes:
    return data[start : start + (6 << (flags & 7))] if flags & 0x80 else b""


def _after_blocks(data: bytes, offset: int) -> int:
    while data[offset]:
        offset += 1 + data[offset]
    return offset + 1


def _gif_frames(data: bytes) -> Iterator[_Frame]:
    common = _gif_palette(data, 13, data[10])
    offset, transparent = 13 + len(common), -1
    while data[offset] != _GIF_END:
        if data[offset] == _GIF_EXTENSION:
            if data[offset + 1] == _GIF_CONTROL and data[offset + 3] & 1:
                transparent = data[offset + 6]
            offset = _after_blocks(data, offset + 2)
        elif data[offset] == _GIF_IMAGE:
            left, top, width, height, flags = _GIF_FRAME.unpack_from(data, offset + 1)
            own = _gif_palette(data, offset + 10, flags)
            start = offset + 10 + len(own)
            offset = _after_blocks(data, start + 1)
            yield _Frame(
                left, top, width, height, bool(flags & 0x40), own or common, transparent, data[start:offset]
            )
            transparent = -1
        else:
            raise ExecutionError("the GIF data holds a block of no known kind")


def decode_gif(data: bytes, all_frames: bool) -> Array:
    """TensorFlow paints each frame over the one before, whatever its disposal method."""
    frames = list(_gif_frames(data))[: None if all_frames else 1]
    height, width = max(frame.height for frame in frames), max(frame.width for frame in frames)
    require_plausible(len(frames) * height * width, data)
    result = np.zeros((len(frames), height, width, 3), np.uint8)
    for position, frame in enumerate(frames):
        arguments = frame.stream[0], frame.is_interlaced
        indices = unpacked("P", frame.width, frame.height, frame.stream[1:], "gif", *arguments)
        result[position] = result[max(position - 1, 0)]
        area = result[position, frame.top : frame.top + frame.height, frame.left : frame.left + frame.width]
        indices = indices[: area.shape[0], : area.shape[1]]
        colours = np.frombuffer(frame.palette, np.uint8).reshape(-1, 3).take(indices[..., 0], 0)
        np.copyto(area, colours, where=indices != frame.transparent)
    return result


def decode_bmp(data: bytes, channels: int) -> Array:
    """TensorFlow reads the bytes as they lie, so an 8-bit file gives its palette's indices."""
    start, width, height, bits = _BMP_HEADER.unpack_from(data)
    stored = bits // 8
    stride = (stored * width + 3) // 4 * 4
    if channels == 1 or stored not in (1, 3, 4):
        raise ExecutionError(f"a BMP of {bits} bits cannot give {channels or stored} channels")
    if width <= 0 or not height or start < 0 or start + stride * abs(height) != len(data):
        raise ExecutionError(f"the BMP data does not have the length of {width} by {abs(height)} pixels")
    rows = np.frombuffer(data, np.uint8, offset=start).reshape(-1, stride)[:: -1 if height > 0 else 1]
    image = rows[:, : stored * width].reshape(-1, width, stored)
    channels = channels or stored
    colours = image.take([0] * min(channels, 3) if stored == 1 else [2, 1, 0], 2)
    return with_alpha(colours, image[..., 3:] if stored == 4 else 255) if channels == 4 else colours


def decode_webp(data: bytes, channels: int, all_frames: bool) -> Array:
    from PIL import ImageSequence, WebPImagePlugin

    is_extended = data[12:16] == b"VP8X"
    is_animated = is_extended and bool(data[20] & 2)
    if is_extended:  # the library allocates the canvas as it opens the file
        require_plausible(
            (int.from_bytes(data[24:27], "little") + 1) * (int.from_bytes(data[27:30], "little") + 1), data
        )
    with WebPImagePlugin.WebPImageFile(io.BytesIO(data)) as file:
        count = file.n_frames if all_frames else 1
        require_plausible(count * file.width * file.height, data)
        if channels not in (0, len(file.mode)):
            raise ExecutionError(f"the WebP image has {len(file.mode)} channels, not {channels}")
        frames = zip(range(count), ImageSequence.Iterator(file), strict=False)
        return np.stack([np.asarray(frame.convert("RGBA") if is_animated else frame) for _, frame in frames])
