"""Fourier transforms. They run on NumPy's FFT; an exported file computes real and imaginary parts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Dim, Value
from tfthaw.onnx.export.complex_parts import Parts, joined, parts
from tfthaw.onnx.legalize.kernels import MAX_BASIS_LENGTH
from tfthaw.ops.common.operands import length, move_axis, require_min_rank
from tfthaw.ops.context import Context
from tfthaw.ops.registry import op
from tfthaw.runtime.large import LARGE_INPUT
from tfthaw.runtime.parallel import in_parallel, parts_of

_KINDS = ("FFT", "IFFT", "RFFT", "IRFFT")
_RANKS = {"": 1, "2D": 2, "3D": 3}


def _by_basis(real: Value, imag: Value | None, period: int, count: int, inverse: bool) -> Parts:
    turns = np.outer(np.arange(ox.static_size(real, -1)), np.arange(count)) % period / period
    basis = np.exp(2j * np.pi * turns) / period if inverse else np.exp(-2j * np.pi * turns)
    # Rounding leaves exact zeros, whose noise would otherwise decide the sign of an angle.
    cosines, sines = (
        ox.constant(np.where(abs(x) < 1e-14, 0, x), real.dtype) for x in (basis.real, basis.imag)
    )
    if imag is None:
        return real @ cosines, real @ sines
    return real @ cosines - imag @ sines, real @ sines + imag @ cosines


def transformed(real: Value, imag: Value | None, period: Value, count: Value, inverse: bool = False) -> Parts:
    """The first `count` terms of the transform of the last axis, with zeros added up to `period`."""
    if period.is_constant and isinstance(real.dims[-1], int) and ox.static_int(period) <= MAX_BASIS_LENGTH:
        return _by_basis(real, imag, ox.static_int(period), ox.static_int(count), inverse)
    given = [ox.unsqueeze(part, -1) for part in (real, imag) if part is not None]
    signal = ox.reshape(ox.emit("Concat", *given, axis=-1), [-1, length(real, -1), len(given)])
    signal = ox.emit("Pad", signal, ox.vector([0] * 4, period - length(real, -1), 0))
    terms = ox.slice_axis(ox.emit("DFT", signal, inverse=int(inverse)), 1, 0, count)
    shape = ox.vector(ox.shape_of(real, 0, -1), count)
    first, second = (ox.reshape(ox.emit("Gather", terms, part, axis=2), shape) for part in (0, 1))
    if imag is None:  # the first and the middle term are real, and noise would decide the sign of their angle
        second = ox.where(ox.equal(ox.emit("Mod", 2 * ox.emit("Range", 0, count, 1), period), 0), 0, second)
    second.shape = first.shape
    return first, second


@dataclass(frozen=True)
class _Transform:
    kind: str
    axes: Sequence[int]
    dtype: DType

    def sizes(self, lengths: Sequence[int], is_spectrum: bool) -> list[int]:
        """The spectrum of a real signal is symmetric, so half of its last axis is left out."""
        is_halved = is_spectrum and "R" in self.kind and lengths[-1]
        return [*lengths[:-1], lengths[-1] // 2 + 1 if is_halved else lengths[-1]]

    def __call__(self, x: Array, given: Array | None = None) -> Array:
        lengths = [x.shape[axis] for axis in self.axes] if given is None else given.tolist()
        if np.shape(lengths) != (len(self.axes),) or min(lengths) < 0:
            raise ExecutionError(f"its fft_length must be {len(self.axes)} sizes, not {lengths}")
        is_inverse = self.kind.startswith("I")
        for axis, needed in zip(self.axes, self.sizes(lengths, is_inverse), strict=True):
            if 0 < x.shape[axis] < needed:
                raise ExecutionError(f"axis {axis} has {x.shape[axis]} elements, but it needs {needed}")
        if not x.size or not all(lengths):
            return np.zeros(self.shape(x.shape, lengths), self.dtype.numpy)

        signals = x.reshape(-1, *x.shape[-len(lengths) :])
        found = np.empty((len(signals), *self.sizes(lengths, not is_inverse)), self.dtype.numpy)
        in_single = x.size >= LARGE_INPUT and self.dtype is dtypes.complex64 and not is_inverse

        def fill(part: slice) -> None:
            self._transform(signals[part], lengths, in_single, found[part])

        in_parallel(fill, parts_of(len(signals), max(signals[0].size, found[0].size)))
        return found.reshape(*x.shape[: -len(lengths)], *found.shape[1:])

    def _transform(self, signals: Array, lengths: list[int], in_single: bool, out: Array) -> None:
        """Only a scaled transform runs in float32, as TensorFlow's do. In float64 it takes twice as long."""
        norm = "forward" if in_single else None
        if len(lengths) == 1:
            getattr(np.fft, self.kind.lower())(signals, lengths[0], norm=norm, out=out)
        else:
            out[...] = getattr(np.fft, f"{self.kind.lower()}n")(
                signals, lengths, range(-len(lengths), 0), norm
            )
        if in_single:
            np.multiply(out.view(np.float32), math.prod(lengths), out.view(np.float32))

    def shape(self, dims: Sequence[Dim], lengths: Sequence[int] | None) -> list[Dim | None]:
        sizes = (
            [None] * len(self.axes) if lengths is None else self.sizes(lengths, not self.kind.startswith("I"))
        )
        changed: dict[int, Dim | None] = dict(zip(self.axes, sizes, strict=True))
        return [changed.get(axis, dim) for axis, dim in enumerate(dims)]

    def export(self, x: Value, given: Value | None = None) -> Value:
        real, imag = parts(x) if x.dtype.is_complex else (x, None)
        steps = list(enumerate(self.axes))
        for position, axis in steps[:: -1 if self.kind == "RFFT" else 1]:
            period = length(real, axis) if given is None else ox.emit("Gather", ox.as_int64(given), position)
            real, imag = move_axis(real, axis, -1), None if imag is None else move_axis(imag, axis, -1)
            real, imag = self._export_last_axis(
                real, imag, period, "R" in self.kind and axis == self.axes[-1]
            )
            real, imag = move_axis(real, -1, axis), move_axis(imag, -1, axis)
        assert imag is not None
        imag.shape = real.shape
        return real if self.kind == "IRFFT" else joined(real, imag)

    def _export_last_axis(self, real: Value, imag: Value | None, period: Value, is_halved: bool) -> Parts:
        is_inverse = self.kind.startswith("I")
        bins = period / 2 + 1 if is_halved else period

        def read(part: Value) -> Value:
            count = bins if is_inverse else period
            part = ox.slice_axis(part, -1, 0, count)
            ox.with_shape(part, [*part.dims[:-1], ox.static_int(count) if count.is_constant else None])
            if not (is_inverse and is_halved):
                return part
            index = ox.emit("Range", 0, bins, 1)
            has_mirror = (index > 0) & (index * 2 < period)
            return part * (ox.cast(has_mirror, part.dtype) + 1)

        count = period if is_inverse else bins
        return transformed(read(real), None if imag is None else read(imag), period, count, is_inverse)


def _emit(kind: str, axes: Sequence[int], x: Value, lengths: Value | None, context: Context) -> list[Value]:
    transform = _Transform(kind, axes, context.output_dtypes[0])
    if lengths is None:
        return ox.host(transform, [x], [(x.dtype, x.shape)], name=context.op, export=transform.export)
    known = ox.static_ints(lengths) if lengths.is_constant and lengths.shape == (len(axes),) else None
    outputs = [(transform.dtype, transform.shape(x.dims, known))]
    return ox.host(transform, [x, lengths], outputs, name=context.op, export=transform.export)


@op(*(kind + suffix for kind in _KINDS for suffix in _RANKS))
def along_last_axes(x: Value, lengths: Value | None = None, *, context: Context) -> list[Value]:
    start, _, suffix = context.op.partition("FFT")
    require_min_rank(x, "input", _RANKS[suffix])
    return _emit(
        f"{start.removeprefix('Batch')}FFT", range(x.rank - _RANKS[suffix], x.rank), x, lengths, context
    )


op(*(f"Batch{kind}{suffix}" for kind in _KINDS[:2] for suffix in _RANKS))(along_last_axes)


@op(*(f"{kind}ND" for kind in _KINDS))
def along_axes(x: Value, lengths: Value, axes: Value, *, context: Context) -> list[Value]:
    listed = [ox.normalize_axis(axis, x.rank) for axis in ox.static_ints(axes)]
    if not listed or listed != list(range(x.rank - len(listed), x.rank)):
        raise ExecutionError(f"its axes must be the last ones, in order, not {listed}")
    kind = context.op.removesuffix("ND")
    if "R" not in kind:
        sizes = ox.shape_of(x, listed[0])
        x = ox.checked(x, ox.equal(ox.as_int64(lengths), sizes), "its fft_length must be {}", sizes)
    return _emit(kind, listed, x, lengths if "R" in kind else None, context)
