"""WAV files, spectrograms and mel cepstra."""

import struct
from functools import lru_cache

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.common.operands import require_rank
from tfthaw.ops.registry import host_op, op
from tfthaw.ops.signal.fourier import transformed
from tfthaw.ops.strings.rows import check_size

FULL_SCALE = 2**15
LEAST_ENERGY = 1e-12  # of a mel band, before the logarithm
_CHUNK = struct.Struct("<4sI")
_FORMAT = struct.Struct(
    "<HHIIHH"
)  # coding, channels, frames and bytes a second, bytes a frame, bits a sample
_PCM = 1


def _wav_chunks(data: bytes) -> dict[bytes, memoryview]:
    if data[:4] != b"RIFF" or data[8:12] != b"WAVE":
        raise ExecutionError("its input is not a WAV file")
    chunks, offset = {}, 12
    while offset + _CHUNK.size <= len(data):
        name, size = _CHUNK.unpack_from(data, offset)
        offset += _CHUNK.size + size
        if name in (b"fmt ", b"data"):
            if name in chunks or offset > len(data):
                raise ExecutionError(f"the WAV file's {name.decode().strip()} chunk is repeated or cut short")
            chunks[name] = memoryview(data)[offset - size : offset]
    if len(chunks) < 2 or len(chunks[b"fmt "]) not in (16, 18):
        raise ExecutionError("the WAV file lacks its data, or a plain PCM header")
    return chunks


def _wav_shapes(contents: Value, *, desired_channels: int, desired_samples: int) -> list[PartialShape]:
    return [[None if size < 0 else size for size in (desired_samples, desired_channels)], ()]


@host_op("DecodeWav", shapes=_wav_shapes)
def decode_wav(contents: Array, *, desired_channels: int, desired_samples: int) -> list[Array]:
    chunks = _wav_chunks(contents.item())
    coding, channels, rate, byte_rate, frame_size, bits = _FORMAT.unpack_from(chunks[b"fmt "])
    if not channels or (coding, bits, frame_size, byte_rate) != (_PCM, 16, 2 * channels, 2 * channels * rate):
        raise ExecutionError(
            f"it reads only 16-bit PCM, and the WAV file has coding {coding} with {bits} bits"
        )
    data = chunks[b"data"]
    samples = np.frombuffer(data, "<i2", len(data) // frame_size * channels).reshape(-1, channels)
    if desired_channels not in (-1, channels):
        samples = samples[:, np.minimum(np.arange(desired_channels), channels - 1)]
    audio = np.zeros((len(samples) if desired_samples < 0 else desired_samples, samples.shape[1]), np.float32)
    np.multiply(samples[: len(audio)], np.float32(1 / FULL_SCALE), out=audio[: len(samples)])
    return [audio, np.array(rate, np.uint32).view(np.int32)]


@host_op("EncodeWav", shapes=lambda audio, rate: [()])
def encode_wav(audio: Array, rate: Array) -> Array:
    if audio.ndim != 2 or not 0 < audio.shape[1] < 2**15 or rate.item() <= 0:
        raise ExecutionError(f"it cannot encode audio of shape {list(audio.shape)} at the rate {rate}")
    scaled, channels = audio.astype(np.float64) * FULL_SCALE, audio.shape[1]
    data = np.clip(scaled + np.copysign(0.5, scaled), -FULL_SCALE, FULL_SCALE - 1).astype("<i2").tobytes()
    header = _FORMAT.pack(_PCM, channels, rate.item(), 2 * channels * rate.item() % 2**32, 2 * channels, 16)
    body = b"WAVE" + _CHUNK.pack(b"fmt ", len(header)) + header + _CHUNK.pack(b"data", len(data)) + data
    return np.array(_CHUNK.pack(b"RIFF", len(body)) + body, object)


@op("AudioSpectrogram")
def spectrogram(audio: Value, *, window_size: int, stride: int, magnitude_squared: bool) -> list[Value]:
    require_rank(audio, "input", 2)
    if window_size < 2 or stride < 1:
        raise ExecutionError("it needs a window of 2 samples or more, and a positive stride")
    period = 1 << (window_size - 1).bit_length()
    bins = period // 2 + 1

    def kernel(samples: Array) -> Array:
        if len(samples) < window_size:
            return np.zeros((samples.shape[1], 0, bins), np.float32)
        frames = np.lib.stride_tricks.sliding_window_view(samples.T, window_size, 1)[:, ::stride]
        spectrum = np.fft.rfft(frames * _hann(window_size), period)
        power: Array = (np.square(spectrum.real) + np.square(spectrum.imag)).astype(np.float32, order="C")
        return power if magnitude_squared else np.sqrt(power)

    def export(samples: Value) -> Value:
        check_size(64 * period, "the tables for its window")
        starts = ox.emit("Range", 0, ox.size_of(samples, 0) - (window_size - 1), stride)
        places = ox.unsqueeze(starts, 1) + np.arange(window_size)
        frames = ox.emit("Gather", ox.transpose(samples, (1, 0)), places, axis=1) * _hann(window_size)
        real, imag = transformed(frames, None, ox.constant(period), ox.constant(bins))
        power = real * real + imag * imag
        return power if magnitude_squared else ox.emit("Sqrt", power)

    count, channels = audio.dims
    frame_count = max((count - window_size) // stride + 1, 0) if isinstance(count, int) else None
    outputs = [(dtypes.float32, [channels, frame_count, bins])]
    return ox.host(kernel, [audio], outputs, name="AudioSpectrogram", export=export)


@lru_cache(maxsize=8)
def _hann(size: int) -> Array:
    return np.hanning(size + 1)[:-1]


def _mel(hertz: Array | float) -> Array:
    return np.asarray(1127 * np.log1p(hertz / 700))


@lru_cache(maxsize=8)
def _mel_bands(bins: int, rate: int, bands: int, lowest: float, highest: float) -> tuple[slice, Array]:
    """The bins that count, and each one's share in each triangular band."""
    if bins < 2 or rate <= 0 or not 0 <= lowest < highest:
        raise ExecutionError(f"it cannot make mel bands from {bins} bins at the rate {rate}")
    per_bin = rate / 2 / (bins - 1)
    first, last = int(1.5 + lowest / per_bin), int(highest / per_bin)
    if last >= bins:
        raise ExecutionError(f"its upper limit of {highest} Hz is above half the sample rate of {rate}")
    spacing = (_mel(highest) - _mel(lowest)) / (bands + 1)
    places = (_mel(np.arange(first, last + 1) * per_bin) - _mel(lowest)) / spacing
    return slice(first, last + 1), np.maximum(1 - np.abs(places[:, None] - np.arange(1, bands + 1)), 0)


@lru_cache(maxsize=8)
def _cosines(bands: int, count: int) -> Array:
    return np.asarray(
        np.sqrt(2 / bands) * np.cos(np.outer(np.arange(bands) + 0.5, np.arange(count)) * np.pi / bands)
    )


@op("Mfcc")
def mfcc(
    power: Value,
    sample_rate: Value,
    *,
    upper_frequency_limit: float,
    lower_frequency_limit: float,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> list[Value]:
    require_rank(power, "spectrogram", 3)
    bands, count = filterbank_channel_count, dct_coefficient_count
    if not 0 < count <= bands:
        raise ExecutionError(f"it cannot make {count} coefficients from {bands} bands")
    layout = bands, lower_frequency_limit, upper_frequency_limit

    def kernel(x: Array, rate: Array) -> Array:
        used, shares = _mel_bands(x.shape[2], rate.item(), *layout)
        energies = np.maximum(np.sqrt(x[..., used], dtype=np.float64) @ shares, LEAST_ENERGY)
        return np.asarray(np.log(energies) @ _cosines(bands, count), np.float32)

    def export(x: Value, rate: Value) -> Value:
        used, shares = _mel_bands(ox.static_size(x, 2), ox.static_int(rate), *layout)
        energies = ox.emit("Sqrt", ox.slice_axis(x, 2, used.start, used.stop)) @ shares
        return ox.emit("Log", ox.emit("Max", energies, LEAST_ENERGY)) @ _cosines(bands, count)

    outputs = [(dtypes.float32, [*power.dims[:2], count])]
    return ox.host(kernel, [power, sample_rate], outputs, name="Mfcc", export=export)
