"""Spectrograms of sound."""

from collections.abc import Sequence

import numpy as np

from tfthaw.builder.tensors import Tensor
from tfthaw.dtypes import Array
from tfthaw.errors import UnsupportedError
from tfthaw.keras.context import Context
from tfthaw.keras.layers.convolution import convolve
from tfthaw.keras.registry import layer
from tfthaw.keras.shaping import channels_first, concat, reshape, sizes, transpose

_EPSILON = 1e-7
_COSINE_WEIGHTS = {"hann": 0.5, "hamming": 0.46}


def _window(given: str | Sequence[float], length: int, frame: int) -> Array:
    """In the middle of a frame. As in tf.signal, one of odd length is not periodic."""
    if isinstance(given, str):
        period, weight = max(length - length % 2, 1), _COSINE_WEIGHTS[given]
        values = 1 - weight - weight * np.cos(2 * np.pi * np.arange(length) / period)
    else:
        values = np.asarray(given)
    before = (frame - length) // 2
    return np.pad(values, (before, frame - length - before))


def _mel_filters(bins: int, count: int, rate: float, lowest: float, highest: float) -> Array:
    """[bins, count]: triangles that are equally spaced in mels. The constant part counts for none."""

    def mels(hertz: Array | float) -> Array:
        return np.asarray(1127 * np.log1p(np.divide(hertz, 700)))

    places = mels(np.linspace(0, rate / 2, bins))[1:, None]
    edges = np.linspace(mels(lowest), mels(highest), count + 2)
    rising = (places - edges[:-2]) / (edges[1:-1] - edges[:-2])
    falling = (edges[2:] - places) / (edges[2:] - edges[1:-1])
    return np.pad(np.minimum(rising, falling).clip(0), ((1, 0), (0, 0)))


@layer("MelSpectrogram", casts_integers=True, is_precise=True)
def mel_spectrogram(
    x: Tensor,
    *,
    fft_length: int,
    sequence_stride: int,
    sequence_length: int,
    window: str | Sequence[float] | None,
    sampling_rate: float,
    num_mel_bins: int,
    min_freq: float,
    max_freq: float,
    power_to_db: bool,
    top_db: float,
    mag_exp: float,
    min_power: float,
    ref_power: float,
) -> Tensor:
    x = x.op("MirrorPad", [*[[0, 0]] * (x.rank - 1), [fft_length // 2] * 2], mode="REFLECT")
    starts = x.graph.op("Range", 0, x.size(-1) - fft_length + 1, sequence_stride)
    frames = x.op("GatherV2", starts[:, None] + x.graph.op("Range", 0, fft_length, 1), x.rank - 1)
    if window is not None:
        frames = frames * _window(window, sequence_length, fft_length).astype(x.dtype.numpy)
    spectrum = frames.op("RFFT", [fft_length], Tcomplex=f"complex{16 * x.dtype.itemsize}")
    filters = _mel_filters(fft_length // 2 + 1, num_mel_bins, sampling_rate, min_freq, max_freq)
    y = spectrum.op("ComplexAbs", Tout=x.dtype) ** mag_exp @ filters.astype(x.dtype.numpy)
    if power_to_db:
        y = (y.op("Maximum", min_power) / max(abs(ref_power), min_power)).op("Log") * (10 / np.log(10))
        y = y.op("Maximum", y.op("Max", list(range(y.rank))) - top_db)  # of the whole batch
    return transpose(y, *range(y.rank - 2), y.rank - 1, y.rank - 2)


def _by_mode(mode: str, real: Tensor, imaginary: Tensor) -> Tensor:
    if mode == "angle":
        return imaginary.op("Atan2", real)
    if mode == "stft":
        return concat([real, imaginary], -1)
    power = real * real + imaginary * imaginary
    if mode == "psd":  # each frequency but the first and last stands for its negative too
        return power + power[..., 1:-1].op("Pad", [[0, 0], [0, 0], [1, 1]])
    if mode not in ("magnitude", "log"):
        raise UnsupportedError(f"its mode={mode!r} is not supported")
    magnitude = power.op("Maximum", _EPSILON).op("Sqrt")
    return magnitude if mode == "magnitude" else magnitude.op("Log")


@layer("STFTSpectrogram", ignore=["fft_length", "window", "periodic", "scaling"])  # all in its kernels
def short_time_fourier(
    x: Tensor,
    *,
    mode: str,
    frame_length: int,
    frame_step: int | None = None,
    padding: str = "valid",
    expand_dims: bool = False,
    data_format: str | None = None,
    real_kernel: Tensor | None = None,
    imag_kernel: Tensor | None = None,
    context: Context,
) -> Tensor:
    is_first = data_format == "channels_first"
    x = x if is_first else channels_first(x)
    batch, channels, length = sizes(x)
    rows, step = reshape(x, [batch * channels, length, 1]), frame_step or frame_length // 2
    kernels = [kernel for kernel in (real_kernel, imag_kernel) if kernel is not None]
    parts = [convolve(rows, kernel, step, padding, 1, context) for kernel in kernels]
    y = parts[0] if len(parts) == 1 else _by_mode(mode, *parts)
    _, steps, bins = sizes(y)
    y = reshape(y, [batch, channels, steps, bins])
    if expand_dims:
        return y if is_first else transpose(y, 0, 2, 3, 1)
    if is_first:
        return reshape(transpose(y, 0, 1, 3, 2), [batch, channels * bins, steps])
    return reshape(transpose(y, 0, 2, 1, 3), [batch, steps, channels * bins])
