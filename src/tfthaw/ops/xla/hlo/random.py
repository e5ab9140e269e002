"""XLA's own source of random bits, which JAX's `rbg` keys use. Its default keys need only arithmetic."""

import math
from functools import partial

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import UnsupportedError
from tfthaw.formats.stablehlo.program import Tensor
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.indices import shape_hint
from tfthaw.ops.random.philox import Philox, join, split
from tfthaw.ops.xla.hlo.table import Site, custom_call, hlo


def _philox_bits(dtype: DType, state: Array, shape: Array) -> list[Array]:
    """The state is a key and a counter. One of two words takes the key for the counter's upper half."""
    key, low, high = [*state.tolist(), int(state[0])][:3]
    count, word = math.prod(shape.tolist()), np.dtype(np.uint64 if dtype.itemsize == 8 else np.uint32)
    blocks = -(-count * word.itemsize // 16)
    words = Philox(key, join(low, high))(np.arange(blocks)).view(word).reshape(-1)[:count]
    following = np.concatenate([state[:1], split(join(low, high) + blocks)])[: len(state)]
    return [following, words.astype(dtype.numpy).reshape(shape)]


def random_bits(algorithm: str, state: Value, shape: Value, dtype: DType) -> list[Value]:
    if algorithm not in ("DEFAULT", "PHILOX") or not dtype.is_integer or dtype in dtypes.NARROW:
        raise UnsupportedError(
            f"it draws {dtype} with XLA's algorithm {algorithm}; only Philox's integers are known"
        )
    if state.dtype is not dtypes.uint64 or state.dims not in ((2,), (3,)):
        raise UnsupportedError(f"the state of its random numbers is {state}, not two or three uint64")
    outputs = [(state.dtype, state.shape), (dtype, shape_hint(shape))]
    return ox.host(partial(_philox_bits, dtype), [state, shape], outputs, name="RngBitGenerator")


@hlo("rng_bit_generator")
@custom_call("stablehlo.dynamic_rng_bit_generator")
def rng_bit_generator(
    state: Value, shape: Value | None = None, *, rng_algorithm: str, site: Site
) -> list[Value]:
    _, bits = site.types(site.operation.results)
    if not isinstance(bits, Tensor):
        raise TypeError("it gives no tensor")
    return random_bits(
        rng_algorithm, state, ox.constant(bits.shape, dtypes.int64) if shape is None else shape, bits.dtype
    )
