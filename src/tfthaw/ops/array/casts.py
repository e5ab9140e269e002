"""Conversions between dtypes, by value and by bits."""

import math
from functools import partial, reduce

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.functions import absolute, has_sign_bit, log
from tfthaw.ops.common.elementwise import unsigned
from tfthaw.ops.context import stored_as
from tfthaw.ops.registry import op

_FRACTION_BITS = {dtypes.float16: 10, dtypes.bfloat16: 7, dtypes.float32: 23, dtypes.float64: 52}
# Between other common dtypes, TensorFlow rounds whatever `Truncate` says.
_TRUNCATING = {
    (dtypes.float64, dtypes.float32),
    (dtypes.float64, dtypes.float16),
    (dtypes.float32, dtypes.float16),
    (dtypes.float32, dtypes.bfloat16),
}


@op("Cast")
def cast(x: Value, *, DstT: DType, Truncate: bool) -> Value:
    target = stored_as(DstT)
    if (x.dtype is dtypes.string) != (target is dtypes.string):
        raise ExecutionError(f"a cast from {x.dtype} to {target} is not possible")
    if Truncate and (x.dtype, target) in _TRUNCATING:
        bits = _reinterpreted(x, unsigned(x.dtype))
        kept = 2 ** (8 * x.dtype.itemsize) - 2 ** (_FRACTION_BITS[x.dtype] - _FRACTION_BITS[target])
        x = ox.where(ox.emit("IsNaN", x), x, _reinterpreted(ox.emit("BitwiseAnd", bits, kept), x.dtype))
    elif Truncate and x.dtype is not target and _truncates_rare_dtype(x.dtype, target):
        raise UnsupportedError(f"a truncating cast from {x.dtype} to {target} is not supported")
    return ox.cast(x, target)


def _truncates_rare_dtype(source: DType, target: DType) -> bool:
    is_rare = source.is_complex or target.is_complex or target in dtypes.NARROW
    precisions = [dtype.itemsize // (1 + dtype.is_complex) for dtype in (source, target)]
    return is_rare and {source.kind, target.kind} <= {"float", "complex"} and precisions[1] < precisions[0]


@op("Bitcast")
def bitcast(x: Value, *, type: DType) -> Value:
    target = stored_as(type)
    if not (x.dtype.itemsize and target.itemsize):
        raise ExecutionError(f"a bitcast from {x.dtype} to {target} is not possible")
    if (parts := target.itemsize // x.dtype.itemsize) > 1:
        message = f"its input needs a last axis of size {parts} to become {target}"
        if not x.rank:
            raise ExecutionError(message)
        x = ox.checked(x, ox.equal(ox.size_of(x, -1), parts), message)
    return _reinterpreted(x, target)


def _reinterpreted(x: Value, target: DType) -> Value:
    own, wanted = x.dtype.itemsize, target.itemsize
    if x.dtype is target or (own == wanted and x.dtype.is_integer and target.is_integer):
        return ox.cast(x, target)
    shape = x.shape if own == wanted else (*x.dims, own // wanted) if own > wanted else x.dims[:-1]

    def view(array: Array) -> Array:
        sizes = (*array.shape, own // wanted) if own > wanted else array.shape[: -1 if own < wanted else None]
        return np.ascontiguousarray(array).reshape(-1).view(target.numpy).reshape(sizes)

    return ox.host(view, [x], [(target, shape)], name="Bitcast", export=partial(_by_arithmetic, target))[0]


def _by_arithmetic(target: DType, x: Value) -> Value:
    """ONNX has no bitcast. Arithmetic cannot tell one NaN from another, so each becomes the usual one."""
    for dtype in (x.dtype, target):
        if not (dtype.is_integer or dtype in _FRACTION_BITS):
            raise UnsupportedError(f"ONNX cannot reach the bits of {dtype}")
    bits = ox.cast(_encoded(x) if x.dtype.is_float else x, unsigned(x.dtype))
    narrow, wide = sorted((unsigned(x.dtype), unsigned(target)), key=lambda dtype: dtype.itemsize)
    shifts = [*range(0, 8 * wide.itemsize, 8 * narrow.itemsize)]
    if x.dtype.itemsize > target.itemsize:
        bits = ox.cast(ox.emit("BitShift", ox.unsqueeze(bits, -1), shifts, direction="RIGHT"), narrow)
    elif x.dtype.itemsize < target.itemsize:
        placed = ox.emit("BitShift", ox.cast(bits, wide), shifts, direction="LEFT")
        parts = [ox.emit("Gather", placed, index, axis=-1) for index in range(len(shifts))]
        bits = reduce(partial(ox.emit, "BitwiseOr"), parts)
    return _decoded(ox.as_int64(bits), target) if target.is_float else ox.cast(bits, target)


def _layout(dtype: DType) -> tuple[int, int, int]:
    """The weight of the exponent's lowest bit, the exponent's bias, and the sign bit as an int64."""
    width, fraction = 8 * dtype.itemsize, _FRACTION_BITS[dtype]
    return 2**fraction, 2 ** (width - fraction - 2) - 1, -(2**63) if width == 64 else 2 ** (width - 1)


def _power_of_two(exponent: Value) -> Value:
    return ox.emit("Pow", ox.constant(2, dtypes.float64), exponent)


def _encoded(x: Value) -> Value:
    """The bits of a float, as int64."""
    unit, bias, sign = _layout(x.dtype)
    x = ox.cast(x, dtypes.float64)
    size = absolute(x)
    exponent = ox.emit("Clip", ox.emit("Round", log(size) / math.log(2)), 1 - bias, bias)
    exponent = ox.emit("Max", ox.where(size < _power_of_two(exponent), exponent - 1, exponent), 1 - bias)
    # The leading 1 of a normal number carries into the exponent.
    finite = ox.as_int64(exponent + (bias - 1)) * unit + ox.as_int64(size / _power_of_two(exponent) * unit)
    special = (2 * bias + 1) * unit + ox.as_int64(ox.emit("IsNaN", x)) * (unit // 2)
    return ox.where(size < math.inf, finite, special) + ox.as_int64(has_sign_bit(x)) * sign


def _decoded(bits: Value, dtype: DType) -> Value:
    unit, bias, sign = _layout(dtype)
    rest = ox.emit("BitwiseAnd", bits, ~sign)
    exponent, fraction = (ox.cast(part, dtypes.float64) for part in (rest / unit, ox.emit("Mod", rest, unit)))
    leading = ox.cast(exponent > 0, dtypes.float64)
    finite = (leading + fraction / unit) * _power_of_two(exponent - leading + (1 - bias))
    size = ox.where((exponent > 2 * bias) & (fraction > 0), math.nan, finite)
    size = ox.where((exponent > 2 * bias) & ox.equal(fraction, 0), math.inf, size)
    return ox.cast(size * ox.where(ox.equal(bits, rest), ox.constant(1, dtypes.float64), -1), dtype)
