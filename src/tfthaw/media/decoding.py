"""From an image's or a sound's bytes to what one input of a function takes."""

from __future__ import annotations

import base64
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfthaw import dtypes
from tfthaw.compile.calling.feeds import describe
from tfthaw.compile.calling.function import Function
from tfthaw.dtypes import Array
from tfthaw.errors import FormatError, InputError, TfthawError
from tfthaw.formats import storage
from tfthaw.graph.signatures import TensorSpec
from tfthaw.media import sounds
from tfthaw.media.files import Expected, Kind, MediaWarning
from tfthaw.onnx.ir import walk
from tfthaw.wording import counted, quoted

_DECODING_OPS = {
    "image": [f"Decode{name}" for name in ("Image", "Jpeg", "AndCropJpeg", "Png", "Gif", "Bmp", "WebP")],
    "sound": ["DecodeWav"],
}
_ENCODED = TensorSpec(dtypes.string, (None,), "dense", ())  # as a feature holds a file


class Decoded(NamedTuple):
    value: Array  # without a batch axis
    is_cut: bool = False


class Decoder:
    """It pickles, and threads may share it."""

    def __init__(
        self,
        function: Function,
        key: str,
        kind: Kind,
        files: Sequence[Path],
        expected: Expected,
    ) -> None:
        """`key` is an input or a feature. Without a `rate`, all sounds must have that of the first."""
        pixels, rate, size = expected
        spec = function.inputs[key] if key in function.inputs and key not in function.features else _ENCODED
        self.key, self._kind, self._dtype = key, kind, spec.dtype
        self.is_encoded = spec.dtype is dtypes.string
        self.has_batch_axis, self._rank = bool(spec.shape), len(spec.shape or ())
        self._rate, self._resamples = rate, rate is not None
        self._takes_base64 = self.is_encoded and "DecodeBase64" in ops_of(function)
        self._passes_bytes = self.is_encoded and not decodes_itself(function, kind)
        self._read_image: Callable[[bytes], Array] | None = None
        self._layout: sounds.Layout | None = None
        subject = f"The input {key!r} is {describe(spec)}"
        if rate is not None and not 0 < rate <= sounds.MAX_RATE:
            raise InputError(f"--rate must be from 1 to {sounds.MAX_RATE:,} Hz, not {rate}.")
        if self.is_encoded and (pixels or size):
            raise InputError(f"{subject}, so the model decodes files itself. Leave out --pixels and --size.")
        if not can_take(spec, kind):
            raise InputError(f"{subject}, which cannot hold {'an image' if kind == 'image' else 'a sound'}.")
        if kind == "image" and not self.is_encoded:
            from tfthaw.media import images

            layout = images.layout_of(spec.shape)
            assert layout is not None and spec.dtype is not None
            layout = images.with_size(layout, size, subject) if size else layout
            self._read_image = images.ImageReader(subject, spec.dtype, layout, pixels)
            self.has_batch_axis = layout.has_batch_axis
        elif not self.is_encoded and (found := sounds.layout_of(spec.shape)):
            self._layout, self.has_batch_axis = found, found.has_batch_axis
        if kind == "sound" and rate is None and not self._passes_bytes and (first := _first_rate(files)):
            self._rate = first
            note = f"Sound is fed at its own {first:,} Hz. If the model expects another rate, give --rate."
            warnings.warn(note, MediaWarning, stacklevel=1)

    def __call__(self, data: bytes, file: object) -> Decoded:
        """A `FormatError` says that this `file` cannot be read."""
        if self._passes_bytes:
            return self._string(data)
        try:
            if not data or storage.is_lfs_pointer(data):
                raise FormatError("it is a Git LFS pointer" if data else "it is empty")
            if self._read_image:
                return Decoded(self._read_image(data))
            return self._sound(data, file) if self._kind == "sound" else self._string(_upright(data))
        except FormatError as error:
            raise FormatError(f"{file} cannot be read: {error}.") from None

    def _string(self, data: bytes) -> Decoded:
        value = np.array(base64.urlsafe_b64encode(data) if self._takes_base64 else data, object)
        return Decoded(value.reshape((1,) * (self._rank - 1)))

    def _sound(self, data: bytes, file: object) -> Decoded:
        sound = sounds.decoded(data)
        if sound.rate != self._rate and not self._resamples:
            raise InputError(
                f"{file} has {sound.rate:,} Hz, but the first sound {self._rate or 0:,} Hz. Give the model's "
                "rate with --rate, and all are resampled."
            )
        sound = sounds.resampled(sound, self._rate or sound.rate)
        if self._layout is None:
            return self._string(sounds.encoded(sound))
        _, frames, channels, axes = self._layout
        samples = sounds.with_channels(sound.samples[:frames], channels)
        samples = np.pad(samples, ((0, (frames or len(samples)) - len(samples)), (0, 0)))
        samples = sounds.in_16_bits(samples) if self._dtype is dtypes.int16 else samples
        value = samples[:, 0] if axes == "t" else samples.T if axes == "ct" else samples
        return Decoded(value, len(samples) < len(sound.samples))


def _upright(data: bytes) -> bytes:
    from tfthaw.media.images import encoded_upright

    return encoded_upright(data)


def _first_rate(files: Sequence[Path]) -> int | None:
    for file in files:
        with suppress(TfthawError):  # it is named when its turn comes
            return sounds.decoded(storage.read_file(file)).rate
    return None


def decodes_itself(function: Function, kind: Kind) -> bool:
    return not ops_of(function).isdisjoint(_DECODING_OPS[kind])


def ops_of(function: Function) -> set[str]:
    return {node.source.op for node in walk(function.origin.lowered.block.nodes)}


def can_take(spec: TensorSpec, kind: Kind) -> bool:
    if spec.kind != "dense" or spec.dtype is None or spec.dtype is dtypes.string:
        return spec.kind == "dense" and spec.dtype is dtypes.string
    if kind == "sound":
        return (spec.dtype.is_float or spec.dtype is dtypes.int16) and sounds.layout_of(
            spec.shape
        ) is not None
    from tfthaw.media.images import layout_of

    return (spec.dtype.is_float or spec.dtype.is_integer) and layout_of(spec.shape) is not None


def warn_of_cut_sounds(names: Sequence[str]) -> None:
    if names:
        note = f"The model heard only the start of {counted(len(names), 'longer sound')}: {quoted(names)}."
        warnings.warn(note, MediaWarning, stacklevel=1)
