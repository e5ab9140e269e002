"""Ops whose numbers follow from a seed, a key and counter, or a generator's variable."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.common.indices import element_count
from tfthaw.ops.common.operands import scalar
from tfthaw.ops.context import Context
from tfthaw.ops.random import philox
from tfthaw.ops.random.draws import sampled_shape, shape_from, to_shape
from tfthaw.ops.random.philox import Philox
from tfthaw.ops.registry import host_op, op, same_shape
from tfthaw.ops.state import variables

PHILOX, AUTOMATIC = 1, 3  # the algorithms that TensorFlow has on a CPU
STATE_SIZE = 3  # of a generator's variable: the counter's two words, then the key

_FROM_SEED: dict[str, Callable[..., Array]] = {
    "StatelessRandomUniform": philox.uniform,
    "StatelessRandomUniformInt": philox.integers,
    "StatelessRandomUniformFullInt": philox.full_integers,
    "StatelessRandomNormal": philox.normal,
    "StatelessTruncatedNormal": philox.truncated_normal,
}
_FROM_VARIABLE: dict[str, Callable[..., Array]] = {
    "StatefulUniform": philox.uniform,
    "StatefulUniformInt": philox.integers,
    "StatefulUniformFullInt": philox.full_integers,
    "StatefulStandardNormalV2": philox.normal,
    "StatefulTruncatedNormal": philox.truncated_normal,
}


def _fill(
    distribution: Callable[..., Array], bits: Philox, sizes: Array, dtype: DType, *bounds: Array
) -> Array:
    shape = to_shape(sizes)
    return distribution(bits, math.prod(shape), dtype, *bounds).reshape(shape)


def _generator(key: Array, counter: Array, algorithm: Array) -> Philox:
    if algorithm.item() not in (PHILOX, AUTOMATIC):
        raise ExecutionError(f"algorithm {algorithm} is not Philox, the only one for a CPU")
    if key.shape != (1,) or counter.ndim != 1 or counter.size < 2:
        raise ExecutionError("it needs a key of one number and a counter of two")
    return Philox(philox.join(key.item()), philox.join(*counter[:2].tolist()))


def _filled_shape(shape: Value, *others: Value) -> list[PartialShape]:
    return [shape_from(shape)]


@host_op(*_FROM_SEED, shapes=_filled_shape)
def from_seed(shape: Array, seed: Array, *bounds: Array, dtype: DType, context: Context) -> Array:
    return _fill(_FROM_SEED[context.op], Philox.from_seed(seed), shape, dtype, *bounds)


@host_op(*(f"{name}V2" for name in _FROM_SEED), shapes=_filled_shape)
def from_key(
    shape: Array, key: Array, counter: Array, algorithm: Array, *bounds: Array, dtype: DType, context: Context
) -> Array:
    distribution = _FROM_SEED[context.op.removesuffix("V2")]
    return _fill(distribution, _generator(key, counter, algorithm), shape, dtype, *bounds)


@op("StatelessRandomGetAlg")
def default_algorithm() -> Value:
    return ox.constant(PHILOX, dtypes.int32)


@op("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg")
def key_and_counter(seed: Value, *, context: Context) -> list[Value]:
    def kernel(array: Array) -> list[Array]:
        bits = Philox.from_seed(array)
        return [philox.split(bits.key)[:1], philox.split(bits.counter)]

    results = ox.host(kernel, [seed], [(dtypes.uint64, [1]), (dtypes.uint64, [2])], name=context.op)
    return [*results, default_algorithm()][: len(context.output_dtypes)]


@host_op("StatelessMultinomial", shapes=lambda logits, count, seed: [sampled_shape(logits, count)])
def multinomial(logits: Array, count: Array, seed: Array, *, output_dtype: DType) -> Array:
    return philox.categorical(Philox.from_seed(seed), logits, scalar(count, "num_samples"), output_dtype)


@host_op("StatelessShuffle", shapes=same_shape)
def shuffle(value: Array, key: Array, counter: Array, algorithm: Array) -> Array:
    return philox.shuffled(_generator(key, counter, algorithm), value)


def _stored_generator(state: Array, algorithm: Array) -> Philox:
    return _generator(state[2:STATE_SIZE], state[:2], algorithm)


def _skipped(state: Array, algorithm: Array, count: Array) -> Array:
    counter = _stored_generator(state, algorithm).counter + philox.join(
        count.item() * philox.RESERVED_PER_NUMBER
    )
    return np.concatenate([philox.split(counter).view(state.dtype), state[2:]])


def _advance(handle: Value, algorithm: Value, count: Value, context: Context) -> Value:
    """Move a generator's variable past `count` numbers, and return its state from before."""
    before: list[Value] = []

    def change(state: Value) -> Value:
        before.append(state)
        return ox.host(_skipped, [state, algorithm, count], [(state.dtype, state.shape)], name=context.op)[0]

    variables.update(handle, change, context)
    return before[0]


@op("RngReadAndSkip", "RngSkip")
def read_and_skip(handle: Value, algorithm: Value, count: Value, *, context: Context) -> Value | None:
    state = _advance(handle, algorithm, count, context)
    return ox.slice_axis(state, 0, 0, STATE_SIZE) if context.output_dtypes else None


def _fill_from_state(
    distribution: Callable[..., Array],
    dtype: DType,
    state: Array,
    algorithm: Array,
    sizes: Array,
    *bounds: Array,
) -> Array:
    return _fill(distribution, _stored_generator(state, algorithm), sizes, dtype, *bounds)


@op(*_FROM_VARIABLE)
def from_variable(
    handle: Value, algorithm: Value, shape: Value, *bounds: Value, dtype: DType, context: Context
) -> list[Value]:
    state = _advance(handle, algorithm, element_count(ox.as_int64(shape)), context)
    kernel = partial(_fill_from_state, _FROM_VARIABLE[context.op], dtype)
    return ox.host(kernel, [state, algorithm, shape, *bounds], [(dtype, shape_from(shape))], name=context.op)
