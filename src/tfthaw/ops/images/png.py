"""PNG. Pillow unpacks the samples; channels and depths are converted as libpng does for TensorFlow."""

import struct
import zlib
from collections import defaultdict

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.ops.images.pixels import require_plausible, unpacked, with_alpha

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">IIBBBBB")  # width, height, depth, colour type, compression, filter, interlace
_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_MODES = {_GREY: "P", _RGB: "RGB", _PALETTE: "P", _GREY_ALPHA: "LA", _RGBA: "RGBA"}
_LUMA = np.array([9797, 19234, 3737], np.uint32)  # in 15 bits
_SRGB_GAMMA = 0.45455
_CHUNK_BYTES = 8192


def _chunks(data: bytes) -> dict[bytes, bytes]:
    found, offset = defaultdict(list), len(SIGNATURE)
    while b"IEND" not in found:
        end = offset + 8 + int.from_bytes(data[offset : offset + 4])
        if end + 4 > len(data):
            raise ExecutionError("the PNG data is cut short")
        name = data[offset + 4 : offset + 8]
        if zlib.crc32(data[offset + 4 : end]) == int.from_bytes(data[end : end + 4]):
            found[name].append(data[offset + 8 : end])
        elif not name[:1].islower():  # the others are optional
            raise ExecutionError("the PNG data fails its checksum")
        offset = end + 4
    if b"IHDR" not in found or b"IDAT" not in found:
        raise ExecutionError("the PNG data has no header or no pixels")
    return {name: b"".join(pieces) if name == b"IDAT" else pieces[0] for name, pieces in found.items()}


def _samples(stream: bytes, width: int, height: int, depth: int, kind: int, interlace: int) -> Array:
    def read(mode: str, layout: str) -> Array:
        return unpacked(mode, width, height, stream, "zip", layout, interlace)

    mode = _MODES[kind]
    if depth <= 8:
        return read(mode, mode if depth == 8 else f"{mode};{depth}")
    if kind in (_GREY, _GREY_ALPHA):  # Pillow holds bytes, so each takes a channel of its own
        mode = "LA" if kind == _GREY else "RGBA"
        return read(mode, mode).view(">u2").astype(np.uint16)
    return np.asarray(read(mode, f"{mode};16B").astype(np.uint16) << 8 | read(mode, f"{mode};16L"))


def _grey(colours: Array, chunks: dict[bytes, bytes]) -> Array:
    gamma = _SRGB_GAMMA if b"sRGB" in chunks else int.from_bytes(chunks.get(b"gAMA", b"")) / 1e5 or 1
    is_linear, is_deep = abs(gamma - 1) <= 0.05, colours.dtype == np.uint16
    if b"cICP" in chunks or (is_deep and not is_linear):
        raise UnsupportedError(
            "tfthaw cannot match TensorFlow's grey for this PNG's gamma; ask for 3 channels"
        )
    if is_linear:
        grey = (colours @ _LUMA + is_deep * 2**14) >> 15
    else:
        to_light, from_light = (
            np.uint32(255 * np.linspace(0, 1, 256) ** g + 0.5) for g in (1 / gamma, gamma)
        )
        mixed = np.take(from_light, (np.take(to_light, colours) @ _LUMA + 2**14) >> 15)
        grey = np.where(colours.min(-1) == colours.max(-1), colours[..., 0], mixed)
    return np.asarray(grey[..., None], colours.dtype)


def _colours_and_alpha(
    samples: Array, chunks: dict[bytes, bytes], depth: int, kind: int
) -> tuple[Array, Array | int]:
    top, clear = 2**depth - 1, chunks.get(b"tRNS")
    if kind in (_GREY_ALPHA, _RGBA):
        return samples[..., :-1], samples[..., -1:]
    if kind == _PALETTE:
        palette = np.frombuffer(chunks[b"PLTE"].ljust(768, b"\0"), np.uint8).reshape(-1, 3)
        opacities = np.frombuffer((clear or b"").ljust(256, b"\xff"), np.uint8)
        return palette.take(samples[..., 0], 0), opacities.take(samples) if clear else top
    colours = samples * (255 // top) if depth < 8 else samples
    if not clear:
        return colours, top  # for depths under 8, TensorFlow's alpha is then not quite opaque
    return colours, (samples != np.frombuffer(clear, ">u2") & top).any(-1, keepdims=True) * max(top, 255)


def decode(data: bytes, channels: int, wide: bool) -> Array:
    chunks = _chunks(data)
    width, height, depth, kind, _, _, interlace = _HEADER.unpack(chunks[b"IHDR"])
    require_plausible(width * height, data)
    image = _samples(chunks[b"IDAT"], width, height, depth, kind, interlace)
    channels = channels or (3 + (b"tRNS" in chunks) if kind == _PALETTE else image.shape[2])
    if channels != image.shape[2] or kind == _PALETTE or depth < 8:
        image, alpha = _colours_and_alpha(image, chunks, depth, kind)
        if (image.shape[2] == 3) != (channels >= 3):
            image = image.repeat(3, 2) if channels >= 3 else _grey(image, chunks)
        image = image if channels % 2 else with_alpha(image, alpha)
    if wide == (depth == 16):
        return image
    return image.astype(np.uint16) * 257 if wide else (image >> 8).astype(np.uint8)


def _filtered(rows: Array, step: int) -> Array:
    """Each row behind the number of its filter: the one that leaves the least sum, as libpng chooses."""
    padded = np.pad(rows.astype(np.int16), ((1, 0), (step, 0)))
    left, above, corner = padded[1:, :-step], padded[:-1, step:], padded[:-1, :-step]
    to_left, to_above, to_corner = abs(above - corner), abs(left - corner), abs(left + above - 2 * corner)
    paeth = np.where(
        (to_left <= to_above) & (to_left <= to_corner), left, np.where(to_above <= to_corner, above, corner)
    )
    options = np.stack(
        [(rows - guess).astype(np.uint8) for guess in (0, left, above, (left + above) // 2, paeth)]
    )
    costs = np.minimum(options, -options).sum(2, dtype=np.float64)
    if len(rows) == 1:
        costs[2:] = np.inf
    if rows.shape[1] == step:
        costs[[1, 3, 4]] = np.inf
    best = costs.argmin(0)
    return np.column_stack([best.astype(np.uint8), options[best, np.arange(len(rows))]])


def _chunk(name: bytes, body: bytes) -> bytes:
    return len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4)


def encode(image: Array, compression: int) -> bytes:
    height, width, channels = image.shape
    if not image.size or channels > 4:
        raise ExecutionError(f"it cannot encode an image of shape {list(image.shape)}")
    rows = image.astype(image.dtype.newbyteorder(">"), order="C").view(np.uint8).reshape(height, -1)
    lines = _filtered(rows, channels * image.itemsize).tobytes()
    # libpng compresses with the least window that covers the data, and declares the least that covers itself.
    window = min(max((len(lines) + 261).bit_length(), 9), 15)
    compressor = zlib.compressobj(compression, zlib.DEFLATED, window, 9, zlib.Z_FILTERED)
    stream = compressor.compress(lines) + compressor.flush()
    start = (min(max((len(lines) - 1).bit_length(), 8), 15) - 8) << 12 | zlib.DEFLATED << 8 | stream[1] & 0xE0
    stream = (start + 31 - start % 31).to_bytes(2) + stream[2:]
    kind = (_GREY, _GREY_ALPHA, _RGB, _RGBA)[channels - 1]
    header = _chunk(b"IHDR", _HEADER.pack(width, height, 8 * image.itemsize, kind, 0, 0, 0))
    pieces = [_chunk(b"IDAT", stream[at : at + _CHUNK_BYTES]) for at in range(0, len(stream), _CHUNK_BYTES)]
    return b"".join([SIGNATURE, header, *pieces, _chunk(b"IEND", b"")])
