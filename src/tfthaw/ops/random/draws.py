"""Ops that give other numbers in each run. With fixed seeds, each load repeats the sequence."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError
from tfthaw.locks import new_lock
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Effect, PartialShape, Value
from tfthaw.ops.common.operands import require_rank, scalar
from tfthaw.ops.context import Context
from tfthaw.ops.random import philox
from tfthaw.ops.random.philox import RESERVED_PER_NUMBER, Bits, Philox
from tfthaw.ops.registry import op

SEEDS = ["seed", "seed2"]


class _Stream:
    """Hands out one stretch of a seeded node's bits after another."""

    def __init__(self, seed: int, seed2: int) -> None:
        self._key, self._counter = philox.join(seed), philox.join(0, seed2)
        self._lock = new_lock()

    def reserve(self, blocks: int) -> Bits:
        with self._lock:
            self._counter += blocks
            return Philox(self._key, self._counter - blocks)


def _stream(context: Context) -> Callable[[int], Bits]:
    seeds = [context.attrs[name] for name in SEEDS]
    if not any(seeds):
        return lambda blocks: philox.fresh_bits
    return context.scope.resources.shared(("random", context.resource_key), lambda: _Stream(*seeds)).reserve


def shape_from(sizes: Value) -> PartialShape:
    return ox.full(sizes, 0, dtypes.float32).shape


def to_shape(sizes: Array) -> tuple[int, ...]:
    if sizes.ndim != 1 or min(sizes.tolist(), default=0) < 0:
        raise ExecutionError(f"{sizes.tolist()} is not a shape")
    return tuple(sizes.tolist())


def sampled_shape(logits: Value, count: Value) -> PartialShape:
    return [require_rank(logits, "logits", 2).dims[0], ox.static_int(count) if count.is_constant else None]


def _draw(
    context: Context,
    kernel: Callable[..., Array],
    inputs: list[Value],
    shape: PartialShape,
    export: Callable[..., Value] | None = None,
) -> list[Value]:
    outputs = [(context.output_dtypes[0], shape)]
    # Without seeds, it does not matter how many numbers are drawn at a time.
    attrs = {"is_unseeded": context.op in _FILLS and not any(context.attrs[name] for name in SEEDS)}
    return ox.host(kernel, inputs, outputs, name=context.op, effect=Effect.READS, export=export, attrs=attrs)


def _onnx_draw(op_type: str, dtype: DType, shape: Value) -> Value:
    drawn = ox.emit(op_type, ox.full(shape, 0, dtype if dtype is dtypes.float64 else dtypes.float32))
    if op_type == "RandomUniformLike" and dtype.itemsize < 4:  # rounding must not reach 1
        steps = 2 ** philox.MANTISSA_BITS[dtype]
        drawn = ox.emit("Floor", drawn * steps) / steps
    return ox.cast(drawn, dtype)


def _onnx_integers(dtype: DType, shape: Value, low: Value, high: Value) -> Value:
    span = ox.cast(high, dtypes.float64) - ox.cast(low, dtypes.float64)
    offsets = _onnx_draw("RandomUniformLike", dtypes.float64, shape) * span
    return ox.emit("Min", ox.cast(ox.as_int64(offsets), dtype) + low, high - 1)


def _onnx_truncated(dtype: DType, shape: Value) -> Value:
    def is_outside(x: Value) -> Value:
        return ox.emit("Abs", x) >= philox.TRUNCATED_AT

    (result,) = ox.loop(
        lambda x: ox.emit("ReduceMax", ox.cast(is_outside(x), dtypes.uint8), keepdims=0) > 0,
        lambda x: [ox.where(is_outside(x), _onnx_draw("RandomNormalLike", dtype, shape), x)],
        [ox.full(shape, philox.TRUNCATED_AT, dtype)],
    )
    return result


_FILLS: dict[str, tuple[Callable[..., Array], Callable[..., Value]]] = {
    "RandomUniform": (philox.uniform, partial(_onnx_draw, "RandomUniformLike")),
    "RandomUniformInt": (philox.integers, _onnx_integers),
    "RandomStandardNormal": (philox.normal, partial(_onnx_draw, "RandomNormalLike")),
    "TruncatedNormal": (philox.truncated_normal, _onnx_truncated),
}


@op(*_FILLS, ignore=[*SEEDS, "dtype"])
def fill(shape: Value, *bounds: Value, context: Context) -> list[Value]:
    (distribution, export), reserve, (dtype,) = _FILLS[context.op], _stream(context), context.output_dtypes

    def kernel(sizes: Array, *limits: Array) -> Array:
        count = math.prod(dims := to_shape(sizes))
        return distribution(reserve(count * RESERVED_PER_NUMBER), count, dtype, *limits).reshape(dims)

    return _draw(context, kernel, [shape, *bounds], shape_from(shape), partial(export, dtype))


def _onnx_categorical(dtype: DType, logits: Value, count: Value) -> Value:
    wide = ox.cast(logits, dtypes.float32)
    return ox.emit("Multinomial", wide, sample_size=ox.static_int(count), dtype=dtype)


@op("Multinomial", ignore=SEEDS)
def multinomial(logits: Value, count: Value, *, output_dtype: DType, context: Context) -> list[Value]:
    reserve = _stream(context)

    def kernel(rows: Array, samples: Array) -> Array:
        drawn = scalar(samples, "num_samples")
        bits = reserve(len(rows) * -(-drawn // 4) * 4 * 2 * RESERVED_PER_NUMBER)
        return philox.categorical(bits, rows, drawn, output_dtype)

    export = partial(_onnx_categorical, output_dtype)
    return _draw(context, kernel, [logits, count], sampled_shape(logits, count), export)


def _onnx_shuffle(value: Value) -> Value:
    if not value.rank:
        return value
    count = ox.shape_of(value, 0, 1)
    _, order = ox.emit_many("TopK", 2, _onnx_draw("RandomUniformLike", dtypes.float64, count), count)
    return ox.emit("Gather", value, order)


@op("RandomShuffle", ignore=SEEDS)
def shuffle(value: Value, *, context: Context) -> list[Value]:
    reserve = _stream(context)

    def kernel(rows: Array) -> Array:
        return philox.shuffled(reserve((len(rows) + 2) // 4), rows) if rows.size > 1 else rows

    return _draw(context, kernel, [value], value.shape, _onnx_shuffle)


Generator: TypeAlias = "np.random.Generator"  # in quotes, since np.random is slow to load


def _gamma(generator: Generator, shape: tuple[int, ...], alpha: Array) -> Array:
    return generator.standard_gamma(np.where(alpha > 0, alpha, np.nan), shape + alpha.shape)


def _poisson(generator: Generator, shape: tuple[int, ...], rate: Array) -> Array:
    return generator.poisson(np.maximum(rate, 0), shape + rate.shape)


def _between(generator: Generator, shape: tuple[int, ...], *parameters: Array) -> Array:
    """A normal distribution between bounds, by rejection from whichever proposal suits the bounds."""
    columns = [np.broadcast_to(p.reshape(-1, *[1] * (len(shape) - 1)), shape).reshape(-1) for p in parameters]
    mean, deviation, least, most = columns
    low, high = (least - mean) / deviation, (most - mean) / deviation
    if not ((deviation > 0) & (low < high)).all():
        raise ExecutionError("it needs stddev > 0 and minval < maxval")
    sign = np.where(high <= 0, -1, 1)
    lows, highs = np.minimum(sign * low, sign * high), np.maximum(sign * low, sign * high)
    result, pending = np.empty(mean.size), np.arange(mean.size)
    while pending.size:
        low, high = lows[pending], highs[pending]
        spot, threshold = generator.random((2, pending.size))
        rate = (low + np.hypot(low, 2)) / 2
        in_tail, is_narrow = low >= 0, high - low < 2
        with np.errstate(all="ignore"):  # of the proposals that are not chosen
            tail = low - np.log1p(spot * np.expm1(rate * (low - high))) / rate
            middle = np.where(is_narrow, low + spot * (high - low), generator.standard_normal(pending.size))
            chance = np.exp(-(np.where(in_tail, tail - rate, middle * is_narrow) ** 2) / 2)
        result[pending] = drawn = np.where(in_tail, tail, middle)
        pending = pending[(drawn < low) | (drawn > high) | (threshold > chance)]
    values: Array = np.clip(mean + deviation * sign * result, least, most)
    return values.reshape(shape)


_BY_PARAMETERS: dict[str, Callable[..., Array]] = {
    "RandomGamma": _gamma,
    "RandomPoisson": _poisson,
    "RandomPoissonV2": _poisson,
    "ParameterizedTruncatedNormal": _between,
}


@op(*_BY_PARAMETERS, ignore=[*SEEDS, "dtype"])
def with_parameters(shape: Value, *parameters: Value, context: Context) -> list[Value]:
    distribution, reserve, (dtype,) = _BY_PARAMETERS[context.op], _stream(context), context.output_dtypes

    def kernel(sizes: Array, *arrays: Array) -> Array:
        generator = np.random.default_rng(reserve(1)(np.arange(1))[0])
        drawn = distribution(generator, to_shape(sizes), *(array.astype(np.float64) for array in arrays))
        return np.asarray(drawn).astype(dtype.numpy)

    sizes = shape if distribution is _between else ox.vector(shape, ox.shape_of(parameters[0]))
    return _draw(context, kernel, [shape, *parameters], shape_from(sizes))
