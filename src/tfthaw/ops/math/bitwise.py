"""Ops on the bits of integers."""

from functools import partial

import numpy as np

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.shortcuts import with_shortcut
from tfthaw.ops.common.elementwise import onnx_op, register, unsigned

_and, _xor = partial(ox.emit, "BitwiseAnd"), partial(ox.emit, "BitwiseXor")


def _shift(x: Value, places: Value, direction: str) -> Value:
    """TensorFlow clamps the distance to the width. ONNX shifts unsigned integers only."""
    bits = unsigned(x.dtype)
    places = ox.cast(ox.emit("Clip", places, 0, 8 * bits.itemsize - 1), bits)
    return ox.cast(ox.emit("BitShift", ox.cast(x, bits), places, direction=direction), x.dtype)


def right_shift(x: Value, places: Value) -> Value:
    """A negative number is inverted before and after, so that ones come in."""
    if x.dtype.kind == "uint":
        return _shift(x, places, "RIGHT")
    inversion = -ox.cast(x < 0, x.dtype)
    result = _xor(_shift(_xor(x, inversion), places, "RIGHT"), inversion)
    return with_shortcut(result, lambda x, places: x >> places.clip(0, 8 * x.itemsize - 1), x, places)


def population_count(x: Value) -> Value:
    """Adds the counts of neighbouring fields, which double in width each time."""
    counts, width = ox.cast(x, unsigned(x.dtype)), 8 * x.dtype.itemsize
    for field in (2**n for n in range(width.bit_length() - 1)):
        mask = (2**width - 1) // (2**field + 1)
        counts = _and(counts, mask) + _and(ox.emit("BitShift", counts, field, direction="RIGHT"), mask)
    return with_shortcut(
        ox.cast(counts, dtypes.uint8), lambda x: np.bitwise_count(x.view(f"u{x.itemsize}")), x
    )


register(
    {
        **{name: onnx_op(name) for name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor")},
        "Invert": onnx_op("BitwiseNot"),
        "LeftShift": lambda x, places: _shift(x, places, "LEFT"),
        "RightShift": right_shift,
        "PopulationCount": population_count,
    }
)
