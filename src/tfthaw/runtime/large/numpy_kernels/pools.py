"""Pooling with the channels last.

With no convolution beside it, to move the channels to the front and back takes longer than to pool.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.ir import Node, Value
from tfthaw.onnx.legalize.slow_kernels import CHANNEL_BLOCK
from tfthaw.onnx.matching import expect, made_by
from tfthaw.runtime.parallel import SHORT_AXIS, in_parallel, parts_of

_FEW_TAPS, _SHORT_WINDOW = 49, 7
_LOWEST = np.finfo(np.float32).min


class _Slide(NamedTuple):
    steps: int
    taps: int
    stride: int
    before: int  # of padding


def lone_pool(to_last: Node, pool: Node) -> tuple[Callable[[Array], Array], Value]:
    """A kernel for a pooling and the transpositions around it, and its input."""
    to_first, attrs = expect(made_by(pool.inputs[0], "Transpose")), pool.attrs
    expect(attrs.keys() == {"kernel_shape", "strides", "pads"})
    (x,), taps, is_max = to_first.operands(), attrs["kernel_shape"], pool.op_type == "MaxPool"
    expect(to_first.attrs["perm"] == (0, x.rank - 1, *range(1, x.rank - 1)))
    expect(to_last.attrs["perm"] == (0, *range(2, x.rank), 1) and x.dtype is dtypes.float32)
    shape, (*lengths, channels) = (expect(integers(y.dims[1:])) for y in (to_last.outputs[0], x))
    slides = [*map(_Slide, shape, taps, attrs["strides"], attrs["pads"])]
    expect(math.prod(taps) <= _FEW_TAPS)
    expect(all((slide.steps - 1) * slide.stride < n for slide, n in zip(slides, lengths, strict=True)))
    if not is_max:
        is_blocked = len(taps) == 2 and not channels % CHANNEL_BLOCK  # which beats many passes
        expect(not is_blocked or (min(taps) == 1 and max(taps) <= _SHORT_WINDOW))
        counts = (_along(np.add, s, 0, np.ones(n, np.float32)) for s, n in zip(slides, lengths, strict=True))
        divisors = reduce(np.multiply.outer, [*counts, np.ones(channels, np.float32)])

    def fill(images: Array, out: Array) -> None:
        _combine_windows(np.fmax if is_max else np.add, slides, images, out)
        if not is_max:
            out /= divisors
        elif not out.min(initial=0) >= _LOWEST:  # TensorFlow starts from there, and passes over NaN
            np.fmax(out, _LOWEST, out)

    def kernel(x: Array) -> Array:
        result = np.empty((len(x), *shape), x.dtype)
        parts = parts_of(len(x), x[:1].size / 8)  # its calls are so quick that only large parts share well
        in_parallel(lambda part: fill(x[part], result[part]), parts)
        return result

    return kernel, x


def _combine_windows(combine: np.ufunc, slides: list[_Slide], x: Array, out: Array) -> None:
    """Axis by axis. Few channels take the last one by one, or NumPy would start a loop at each pixel."""
    for axis, slide in enumerate(slides[:-1], 1):
        x = _along(combine, slide, axis, x)
    for channels in range(x.shape[-1]) if x.shape[-1] <= SHORT_AXIS else [slice(None)]:
        out[..., channels] = _along(combine, slides[-1], len(slides), x[..., channels])


def _along(combine: np.ufunc, slide: _Slide, axis: int, x: Array) -> Array:
    (steps, taps, stride, before), rows = slide, x.swapaxes(0, axis)
    found = whole = rows[::stride][:steps]
    for offset in filter(None, range(-before, taps - before)):
        first = max(-(offset // stride), 0)  # of the windows in which this tap is no padding
        source = rows[first * stride + offset :: stride][: max(steps - first, 0)]
        if found is whole and len(source) == steps:
            found = combine(found, source)
            continue
        found = whole.copy("K") if found is whole else found
        target = found[first : first + len(source)]
        combine(target, source, out=target)
    return found.swapaxes(0, axis)
