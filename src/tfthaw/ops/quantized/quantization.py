"""Fake and real quantisation. The order of the arithmetic is TensorFlow's, since it decides the ties."""

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import DType
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.functions import round_half_away
from tfthaw.ops.common.operands import along, reduced
from tfthaw.ops.context import Context
from tfthaw.ops.registry import op


def _floor(x: Value) -> Value:
    return ox.emit("Floor", x)


def _round(x: Value, mode: str = "HALF_AWAY_FROM_ZERO") -> Value:
    if mode == "HALF_UP":
        return _floor(x + 0.5)
    return ox.emit("Round", x) if mode == "HALF_TO_EVEN" else round_half_away(x)


def _clamp(x: Value, low: Value | float, high: Value | float) -> Value:
    return ox.emit("Max", ox.emit("Min", x, high), low)


def _bounds(x: Value, low: Value, high: Value, axis: int) -> tuple[Value, Value]:
    """One range for the tensor, or one for each index of an axis."""
    if axis == -1:
        return ox.reshape(low, []), ox.reshape(high, [])
    if not 0 <= axis < x.rank:
        raise ExecutionError(f"axis {axis} is out of range for rank {x.rank}")
    return along(low, x, axis), along(high, x, axis)


def _ordered(low: Value, high: Value) -> Value:
    return ox.checked(low, ~(low > high), "its minimum {} is above its maximum {}", low, high)


@op("FakeQuantWithMinMaxArgs")
def fake_quant_args(
    x: Value, *, min: float, max: float, num_bits: int, narrow_range: bool, context: Context
) -> Value:
    if not min < max:
        raise ExecutionError(f"its minimum {min} is not below its maximum {max}")
    bounds = ox.constant(min, x.dtype), ox.constant(max, x.dtype)
    return fake_quant(x, *bounds, num_bits=num_bits, narrow_range=narrow_range, context=context)


@op("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(
    x: Value, low: Value, high: Value, *, num_bits: int, narrow_range: bool, context: Context
) -> Value:
    if not 2 <= num_bits <= 16:
        raise ExecutionError(f"its num_bits must be from 2 to 16, not {num_bits}")
    low, high = _bounds(x, low, high, x.rank - 1 if context.op.endswith("PerChannel") else -1)
    first, last = int(narrow_range), 2**num_bits - 1
    is_unset = ox.equal(low, 0) & ox.equal(high, 0)
    width = ox.where(is_unset, 1, high - low)
    step, inverse = width / (last - first), (last - first) / width
    zero_point = _round(_clamp(first - low / step, first, last))
    low, high = (first - zero_point) * step, (last - zero_point) * step
    shifted = _clamp(x, low, high) - low
    levels = shifted / step if context.op == "FakeQuantWithMinMaxVars" else shifted * inverse
    return _floor(levels - _floor(-low * inverse + 0.5) + 0.5) * ox.where(is_unset, 0, step)


def _scale_to_fit(level: int, bound: Value) -> Value:
    """The factor that takes `bound` to `level`, if they have the same sign."""
    return ox.where(bound * float(level) > 0, float(level) / bound, np.finfo(bound.dtype.numpy).max)


@op("QuantizeAndDequantize")
def quantize_and_dequantize_v1(
    x: Value, *, signed_input: bool, num_bits: int, range_given: bool, input_min: float, input_max: float
) -> Value:
    bounds = ox.constant(input_min, x.dtype), ox.constant(input_max, x.dtype)
    return quantize_and_dequantize(
        x, *bounds, signed_input=signed_input, num_bits=num_bits, range_given=range_given
    )


@op("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(
    x: Value,
    low: Value,
    high: Value,
    bits: Value | None = None,
    *,
    signed_input: bool,
    range_given: bool,
    num_bits: int = 0,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    if x.dtype.itemsize < 4:
        raise UnsupportedError(f"in {x.dtype} the levels depend on how TensorFlow's kernel rounds each step")
    num_bits = num_bits if bits is None else ox.static_int(bits)
    if not 0 < num_bits < 63 - signed_input:
        raise ExecutionError(f"its num_bits is out of range: {num_bits}")
    if range_given:
        low, high = _bounds(x, low, high, axis)
        low = _ordered(low, high)
    else:
        others = [other for other in range(x.rank) if other != axis]
        low, high = (reduced(name, x, others, keepdims=True) for name in ("ReduceMin", "ReduceMax"))
    first = narrow_range - 2 ** (num_bits - 1) if signed_input else 0
    last = 2 ** (num_bits - signed_input) - 1
    from_low, from_high = _scale_to_fit(first, low), _scale_to_fit(last, high)
    low_decides = from_low < from_high
    step = ox.where(low_decides, low / float(first), high / float(last))
    if range_given:
        x = _clamp(
            x,
            ox.where(low_decides, low, step * float(first)),
            ox.where(low_decides, step * float(last), high),
        )
    return _round(x * ox.where(low_decides, from_low, from_high), round_mode) * step


def _levels(dtype: DType) -> tuple[int, int]:
    limits = np.iinfo(dtype.numpy)
    return int(limits.min), int(limits.max)


def _in_double(numerator: Value | int, denominator: Value | int) -> Value:
    top, bottom = (
        ox.cast(part, dtypes.float64) if isinstance(part, Value) else ox.constant(part, dtypes.float64)
        for part in (numerator, denominator)
    )
    return ox.cast(top / bottom, dtypes.float32)


@op("QuantizeV2")
def quantize(
    x: Value,
    low: Value,
    high: Value,
    *,
    mode: str,
    round_mode: str,
    narrow_range: bool,
    axis: int,
    ensure_minimum_range: float,
    context: Context,
) -> list[Value]:
    dtype = context.output_dtypes[0]
    first, last = _levels(dtype)
    low, high = _bounds(x, low, high, axis)
    margin = ox.emit("Max", ox.emit("Abs", low), ox.emit("Abs", high), 1) * ensure_minimum_range
    low = ox.emit("Min", _ordered(low, high), 0)
    high = ox.emit("Max", high, low + margin, 0)
    if mode == "SCALED":
        first += narrow_range
        scale = ox.emit("Min", _scale_to_fit(first, low), _scale_to_fit(last, high))
        low, high = float(first) / scale, float(last) / scale
        levels = _round(_clamp(x, low, high) * scale, round_mode)
    elif mode == "MIN_FIRST":
        scale = _in_double(last - first, high - low)
        levels = _round(x * scale) - (_round(low * scale) - float(first))
    else:
        shifted = (_clamp(x, low, high) - low) * _in_double(last - first, high - low)
        levels = _round(shifted + float(first)) if first else _floor(shifted + 0.5)
    highest = min(last, int(np.nextafter(np.float32(2**31), np.float32(0))))
    ranges = (ox.reshape(bound, [] if axis == -1 else [-1]) for bound in (low, high))
    return [ox.cast(_clamp(levels, float(first), float(highest)), dtype), *ranges]


@op("Dequantize")
def dequantize(
    x: Value, low: Value, high: Value, *, mode: str, narrow_range: bool, axis: int, dtype: DType
) -> Value:
    first, last = _levels(x.dtype)
    low, high = _bounds(x, low, high, axis)
    levels = ox.cast(x, dtypes.float32)
    if mode == "SCALED":
        first += narrow_range
        step = high / float(last)
        result = levels * (ox.emit("Max", low / float(first), step) if first else step)
    elif mode == "MIN_FIRST":
        step = _in_double(high - low, last - first)
        start = ox.where(ox.equal(low, high), low, _round(low / step) * step)
        result = (start - float(first) * step) + levels * step
    else:
        result = (levels - float(first)) * ((high - low) / float(last - first)) + low
    return ox.cast(result, dtype)
