"""The eight-bit ops that TF1's `quantize_nodes` transform and `quantize_graph` tool wrote.

A tensor comes with the floats that its lowest and highest level stand for. Which steps use float32, float64
or fixed point follows TensorFlow's kernels, since it decides the levels.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.array.shapes import concat_v1, reshape
from tfthaw.ops.common.indices import pick
from tfthaw.ops.common.operands import along, reduced, require_min_rank, require_rank
from tfthaw.ops.context import Context
from tfthaw.ops.linalg.matmul import matmul
from tfthaw.ops.nn import convolution, pooling
from tfthaw.ops.nn.pooling import Ints
from tfthaw.ops.quantized.float_scale import Scale
from tfthaw.ops.registry import op

_BYTE, _WIDE = dtypes.uint8, dtypes.int32
_FIXED_POINT = 16  # bits
_BIAS_HEADROOM, _SUM_HEADROOM = 2**17, 2**14
_NORM_REACH = 2**20


def _require(context: Context, result: DType, source: DType, *inputs: Value) -> None:
    if context.output_dtypes[0] is not result or any(x.dtype is not source for x in inputs):
        raise UnsupportedError(f"it is implemented only from q{source} to q{result}")


def _from_ranges(kernel: Callable[..., Any], ends: list[Value], *outputs: tuple[DType, Any]) -> list[Value]:
    """A host step on a few numbers. `kernel` takes them as float32 scalars."""
    return ox.host(lambda *arrays: kernel(*(np.float32(a.item()) for a in arrays)), ends, outputs)


_END = dtypes.float32, ()


def _product_parts(a: Value, b: Value, ends: list[Value], wide: DType) -> list[Value]:
    """Both factors less their zero levels, and the range of their product."""

    def kernel(*ends: np.float32) -> list[Any]:
        first, second = map(Scale, ends[::2], ends[1::2])
        step = (first.width / np.float32(255)) * (second.width / np.float32(255))
        return [first.level(0), second.level(0), step * np.float32(-(2**31)), step * np.float32(2**31)]

    zero_a, zero_b, *span = _from_ranges(kernel, ends, (wide, ()), (wide, ()), _END, _END)
    return [ox.cast(a, wide) - zero_a, ox.cast(b, wide) - zero_b, *span]


def _wrapped(sums: Value) -> Value:
    """Sums of products are exact in float64, which multiplies far faster than integers do."""
    return ox.cast(ox.as_int64(sums), _WIDE)


@op("QuantizedMatMul", ignore=["Tactivation"])
def quantized_matmul(
    a: Value, b: Value, *ends: Value, transpose_a: bool, transpose_b: bool, context: Context
) -> list[Value]:
    _require(context, _WIDE, _BYTE, a, b)
    a, b, *span = _product_parts(a, b, [*ends], dtypes.float64)
    return [_wrapped(matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)), *span]


@op("QuantizedConv2D")
def quantized_conv(
    x: Value, filters: Value, *ends: Value, strides: Ints, padding: str, context: Context
) -> list[Value]:
    _require(context, _WIDE, _BYTE, x, filters)
    x, filters, *span = _product_parts(x, filters, [*ends], dtypes.float64)
    return [_wrapped(convolution.conv(x, filters, strides=strides, padding=padding)), *span]


@op("QuantizedMul")
def quantized_mul(x: Value, y: Value, *ends: Value, context: Context) -> list[Value]:
    _require(context, _WIDE, _BYTE, x, y)
    x, y, *span = _product_parts(x, y, [*ends], _WIDE)
    return [x * y, *span]


def _looked_up(table: Value, x: Value) -> Value:
    return pick(table, ox.cast(x, dtypes.int32))


def _sum(x: Value, y: Value, ends: list[Value], headroom: int, widen: Callable[..., Any]) -> list[Value]:
    """`widen` gives two tables: what each level of an operand is in the range of the sum."""

    def kernel(*ends: np.float32) -> list[Any]:
        reach = max(map(abs, ends)) * np.float32(headroom)
        return [*widen(*map(Scale, ends[::2], ends[1::2]), Scale(-reach, reach, _WIDE)), -reach, reach]

    first, second, *span = _from_ranges(kernel, ends, (_WIDE, [256]), (_WIDE, [256]), _END, _END)
    return [_looked_up(first, x) + _looked_up(second, y), *span]


@op("QuantizedBiasAdd")
def quantized_bias_add(x: Value, bias: Value, *ends: Value, context: Context) -> list[Value]:
    def widen(first: Scale, second: Scale, total: Scale) -> list[Array]:
        tables = [total.levels_in_float32(scale.values_in_float32()) for scale in (first, second)]
        return [tables[0], tables[1] - total.clamped_level(0)]

    _require(context, _WIDE, _BYTE, x, bias)
    require_min_rank(x, "input", 2)
    return _sum(x, along(bias, x, x.rank - 1), [*ends], _BIAS_HEADROOM, widen)


@op("QuantizedAdd")
def quantized_add(x: Value, y: Value, *ends: Value, context: Context) -> list[Value]:
    def by_steps(scale: Scale, total: Scale) -> Array:
        start, following = total.level(scale.value(np.arange(2)))
        return np.asarray(start + np.arange(256) * (following - start))

    def widen(first: Scale, second: Scale, total: Scale) -> list[Array]:
        tables = [by_steps(scale, total) for scale in (first, second)]
        if scalar is not None:
            tables[scalar] = total.clamped_level((first, second)[scalar].value(np.arange(256)))
        return tables

    _require(context, _WIDE, _BYTE, x, y)
    scalar = next((side for side, value in enumerate((x, y)) if set(value.dims) <= {1}), None)
    return _sum(x, y, [*ends], _SUM_HEADROOM, widen)


@op("QuantizedBatchNormWithGlobalNormalization")
def quantized_batch_norm(
    *inputs: Value, variance_epsilon: float, scale_after_normalization: bool, context: Context
) -> list[Value]:
    """The inputs come in threes: x, the mean, the variance, the offset and the scale, each with its range."""
    total = Scale(np.float32(-_NORM_REACH), np.float32(_NORM_REACH), _WIDE)

    def kernel(*arrays: Array) -> Array:
        x, mean, variance, beta, gamma = (
            Scale(np.float32(low.item()), np.float32(high.item())).value(levels)
            for levels, low, high in zip(arrays[::3], arrays[1::3], arrays[2::3], strict=True)
        )
        factor = (
            1 / np.sqrt(variance + np.float32(variance_epsilon)) * (gamma if scale_after_normalization else 1)
        )
        product = (total.clamped_level(x) * total.clamped_level(factor)).astype(np.int32)
        return np.trunc(product / total.level(1)).astype(np.int32) + total.clamped_level(beta - mean * factor)

    _require(context, _WIDE, _BYTE, *inputs[::3])
    require_rank(inputs[0], "input", 4)
    return [*ox.host(kernel, inputs, [(_WIDE, inputs[0].shape)]), *map(ox.constant, total[:2])]


def _used_range(x: Value, low: Value, high: Value) -> list[Value]:
    def kernel(least: Array, most: Array, low: Array, high: Array) -> list[Any]:
        scale = Scale(np.float32(low.item()), np.float32(high.item()), _WIDE)
        return [min(scale.value(least), 0), scale.value(most)]

    extremes = [ox.emit(name, x, keepdims=0) for name in ("ReduceMin", "ReduceMax")]
    return ox.host(kernel, [*extremes, low, high], [_END, _END])


@op("RequantizationRange")
def requantization_range(x: Value, low: Value, high: Value, *, context: Context) -> list[Value]:
    _require(context, dtypes.float32, _WIDE, x)
    return _used_range(x, low, high)


def _narrowed(x: Array, *ends: Array) -> Array:
    low, high, new_low, new_high = (np.float32(end.item()) for end in ends)
    if not new_low <= 0 or new_high < new_low:
        raise ExecutionError(f"it cannot requantize to the range from {new_low} to {new_high}")
    width, one = float(new_high - new_low), 1 << _FIXED_POINT
    factor = offset = 0
    if width:
        factor = int(255.0 * one * float(high - low) / width)
        centre = (low + high) / np.float32(2) * np.float32(255 / width)
        offset = int(centre * one) - int(one * (float(new_low) * 255) / width)
    levels = ((x * np.int64(factor) >> 32) + (offset + one // 2)) >> _FIXED_POINT
    return np.asarray(np.clip(levels, 0, 255), np.uint8)


@op("Requantize", "QuantizeDownAndShrinkRange")
def requantize(x: Value, low: Value, high: Value, *wanted: Value, context: Context) -> list[Value]:
    _require(context, _BYTE, _WIDE, x)
    span = [ox.reshape(end, []) for end in wanted] or _used_range(x, low, high)
    return [*ox.host(_narrowed, [x, low, high, *span], [(_BYTE, x.shape)]), *span]


def _kept(low: Value, high: Value) -> list[Value]:
    return [ox.reshape(end, []) for end in (low, high)]


@op("QuantizedRelu", "QuantizedRelu6")
def quantized_relu(x: Value, low: Value, high: Value, *, context: Context) -> list[Value]:
    def limits(low: np.float32, high: np.float32) -> list[Any]:
        scale = Scale(low, high)
        return [scale.clamped_level(0), scale.clamped_level(6) if context.op.endswith("6") else 255]

    _require(context, _BYTE, _BYTE, x)
    return [
        ox.emit("Clip", x, *_from_ranges(limits, [low, high], (_BYTE, ()), (_BYTE, ()))),
        *_kept(low, high),
    ]


@op("QuantizedMaxPool", "QuantizedAvgPool")
def quantized_pool(
    x: Value, low: Value, high: Value, *, ksize: Ints, strides: Ints, padding: str, context: Context
) -> list[Value]:
    _require(context, _BYTE, _BYTE, x)
    wide = ox.cast(x, dtypes.float32)
    if "Max" in context.op:
        result = pooling.max_pool(wide, ksize=ksize, strides=strides, padding=padding, data_format="NHWC")
    else:  # the mean is rounded down
        shape = pooling.pooling_window(x, ksize, strides, padding)
        parts = wide, ox.full(ox.vector(1, ox.shape_of(x, 1, 3), 1), 1, wide.dtype)
        total, count = (ox.as_int64(reduced("ReduceSum", shape.patches(p), shape.tap_axes)) for p in parts)
        result = total / count
    return [ox.cast(result, _BYTE), *_kept(low, high)]


@op("QuantizedReshape")
def quantized_reshape(x: Value, sizes: Value, low: Value, high: Value) -> list[Value]:
    return [reshape(x, sizes), *_kept(low, high)]


@op("QuantizedConcat")
def quantized_concat(
    axis: Value, parts: list[Value], lows: list[Value], highs: list[Value], *, context: Context
) -> list[Value]:
    def kernel(*ends: np.float32) -> list[Any]:
        scales = list(map(Scale, ends[: len(parts)], ends[len(parts) :]))
        total = Scale(min(np.float32(0), *(s.low for s in scales)), max(s.high for s in scales))
        tables = [
            np.arange(256) if scale == total else total.levels_in_float32(scale.values_in_float32())
            for scale in scales
        ]
        return [*tables, total.low, total.high]

    _require(context, _BYTE, _BYTE, *parts)
    *tables, low, high = _from_ranges(kernel, lows + highs, *[(_BYTE, [256])] * len(parts), _END, _END)
    return [concat_v1(axis, list(map(_looked_up, tables, parts))), low, high]
