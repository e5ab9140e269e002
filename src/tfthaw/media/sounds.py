"""A WAV file as an input takes it: with its channels, rate and length."""

from __future__ import annotations

import io
import math
import struct
import wave
from typing import NamedTuple

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import FormatError
from tfthaw.formats.shapes import Shape

MAX_RATE = 2**20
MAX_UPSAMPLING = 64
FULL_SCALE = 2**15
_CHUNK, _FORMAT = struct.Struct("<4sI"), struct.Struct("<HHIIHH")
_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_OPEN_SIZES = (0, 0x7FFFFFFF, 0xFFFFFFFF)  # of the data, from a program that wrote to a pipe


class Sound(NamedTuple):
    samples: Array  # frames by channels, from -1 to 1
    rate: int


class Layout(NamedTuple):
    """How an input holds one sound."""

    has_batch_axis: bool
    frames: int | None
    channels: int
    axes: str  # t, tc or ct


def layout_of(shape: Shape) -> Layout | None:
    match shape:
        case None:
            return Layout(False, None, 1, "t")
        case (frames,):
            return Layout(False, frames, 1, "t")
        case (*batch, frames, 1 | 2 as channels) if len(batch) < 2:
            return Layout(bool(batch), frames, channels, "tc")
        case (_, frames):
            return Layout(True, frames, 1, "t")
        case (_, 1 | 2 as channels, frames):
            return Layout(True, frames, channels, "ct")
    return None


def decoded(data: bytes) -> Sound:
    """Python's `wave` reads neither floats nor, before 3.12, the header that most 24-bit files have."""
    chunks, offset = dict[bytes, bytes](), 12
    while (
        data[:4] + data[8:12] == b"RIFFWAVE" and offset + _CHUNK.size <= len(data) and b"data" not in chunks
    ):
        name, size = _CHUNK.unpack_from(data, offset)
        offset += _CHUNK.size
        size = len(data) - offset if name == b"data" and size in _OPEN_SIZES else size
        if offset + size > len(data):
            raise FormatError("it is cut short")
        chunks[name] = data[offset : offset + size]
        offset += size + size % 2
    if b"data" not in chunks or len(header := chunks.get(b"fmt ", b"")) < _FORMAT.size:
        raise FormatError("it is no WAV file")
    coding, channels, rate, _, _, bits = _FORMAT.unpack_from(header)
    coding = int.from_bytes(header[24:26], "little") if coding == _EXTENSIBLE else coding
    if bits not in {_PCM: (8, 16, 24, 32), _FLOAT: (32, 64)}.get(coding, ()):
        raise FormatError(f"it has the coding {coding} with {bits} bits. Save it as plain PCM")
    if (
        not channels
        or not 0 < rate <= MAX_RATE
        or not (frames := len(chunks[b"data"]) // (channels * bits // 8))
    ):
        raise FormatError("it holds no sound")
    if coding == _FLOAT:
        samples = np.frombuffer(chunks[b"data"], f"<f{bits // 8}", frames * channels)
    else:
        octets = np.frombuffer(chunks[b"data"], np.uint8, frames * channels * bits // 8).reshape(
            -1, bits // 8
        )
        widened = np.pad(octets ^ 0x80 if bits == 8 else octets, ((0, 0), (4 - bits // 8, 0)))
        samples = widened.view("<i4") / np.float32(2**31)
    return Sound(samples.astype(np.float32).reshape(frames, channels), rate)


def resampled(sound: Sound, rate: int) -> Sound:
    """By the Fourier transform, which lets nothing above the new rate's limit fold back."""
    if sound.rate == rate:
        return sound
    if rate > MAX_UPSAMPLING * sound.rate:
        raise FormatError(f"its rate of {sound.rate:,} Hz is too far below {rate:,} Hz")
    frames, common = len(sound.samples), math.gcd(sound.rate, rate)
    # Silence follows, so that the end does not leak into the start. A power of two keeps it quick.
    periods = 1 << math.ceil((frames + sound.rate // 10) * common / sound.rate).bit_length()
    spectrum = np.fft.rfft(sound.samples, periods * sound.rate // common, axis=0)
    samples = np.fft.irfft(spectrum, periods * rate // common, axis=0) * np.float32(rate / sound.rate)
    return Sound(samples[: max(1, round(frames * rate / sound.rate))], rate)


def with_channels(samples: Array, channels: int) -> Array:
    return samples if samples.shape[1] == channels else samples.mean(1, keepdims=True).repeat(channels, 1)


def in_16_bits(samples: Array) -> Array:
    scaled: Array = np.rint(samples * FULL_SCALE)
    return scaled.clip(-FULL_SCALE, FULL_SCALE - 1).astype("<i2")


def encoded(sound: Sound) -> bytes:
    """In the one form that TensorFlow reads."""
    stream = io.BytesIO()
    with wave.open(stream, "wb") as file:
        file.setparams((sound.samples.shape[1], 2, sound.rate, 0, "NONE", ""))
        file.writeframes(in_16_bits(sound.samples).tobytes())
    return stream.getvalue()
