"""The Philox 4x32-10 generator, and the ways in which TensorFlow turns its bits into numbers.

Philox gives a block of four 32-bit words for each value of a counter, so any blocks can be computed at once.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError

Bits = Callable[[Array], Array]  # from the positions of blocks to their words, shaped [positions, 4]

RESERVED_PER_NUMBER = 256  # how far a stream moves on for each number that it gives
TRUNCATED_AT = 2
_MULTIPLIERS = np.array([[0xD2511F53], [0xCD9E8D57]], np.uint64)
_KEY_STEPS = np.arange(10, dtype=np.uint32)[:, None, None] * np.array([[0x9E3779B9], [0xBB67AE85]], np.uint32)
_SCRAMBLING_KEY = 0x02461E29_3EC8F720
_CHUNK = 8192  # blocks that fit the cache
MANTISSA_BITS = {dtypes.float16: 10, dtypes.bfloat16: 7, dtypes.float32: 23, dtypes.float64: 52}


def join(*words: int) -> int:
    """64-bit words of either sign, the lowest first, as one number."""
    return sum((word % 2**64) << (64 * position) for position, word in enumerate(words))


def split(number: int) -> Array:
    return np.array([number % 2**64, (number >> 64) % 2**64], np.uint64)


@dataclass(frozen=True)
class Philox:
    key: int
    counter: int

    @classmethod
    def from_seed(cls, seed: Array) -> "Philox":
        """The generator of a stateless op."""
        if seed.shape != (2,):
            raise ExecutionError(f"its seed must have shape [2], not {list(seed.shape)}")
        mixed = cls(_SCRAMBLING_KEY, join(*seed.tolist()))(np.arange(1))
        key, counter = mixed.view(np.uint64)[0].tolist()
        return cls(key, counter << 64)

    def __call__(self, positions: Array) -> Array:
        start = split(self.counter)
        counters = np.empty((len(positions), 2), np.uint64)
        counters[:, 0] = positions.astype(np.uint64) + start[0]
        counters[:, 1] = (counters[:, 0] < start[0]) + start[1]
        words = counters.view(np.uint32)
        keys = _KEY_STEPS + split(self.key).view(np.uint32)[:2, None]
        for first in range(0, len(words), _CHUNK):
            chunk = words[first : first + _CHUNK].T
            even, odd = chunk[0::2], chunk[1::2]
            for key in keys:
                halves = np.multiply(even, _MULTIPLIERS, order="C")[::-1].view(np.uint32)
                even, odd = halves[:, 1::2] ^ odd ^ key, halves[:, 0::2]
            chunk[0::2], chunk[1::2] = even, odd
        return words


_CHEAPER_THAN_SEEDING = 256  # blocks


def fresh_bits(positions: Array) -> Array:
    """Bits that the operating system seeds on each call, so that neither threads nor forks share them."""
    if len(positions) <= _CHEAPER_THAN_SEEDING:
        return np.frombuffer(bytearray(os.urandom(16 * len(positions))), np.uint32).reshape(-1, 4)
    return np.random.SFC64().random_raw((len(positions), 2)).view(np.uint32)


def _words(bits: Bits, count: int) -> Array:
    return bits(np.arange(-(-count // 4))).reshape(-1)[:count]


def _width(dtype: DType) -> int:
    """The words that one number takes."""
    return 2 if dtype.itemsize == 8 else 1


def _fractions(words: Array, dtype: DType) -> Array:
    if dtype is dtypes.float64:
        words = words[..., 0::2].astype(np.uint64) << 32 | words[..., 1::2]
    scale = 2 ** MANTISSA_BITS[dtype]
    fractions: Array = (words & (scale - 1)).astype(np.float64 if dtype is dtypes.float64 else np.float32)
    return np.asarray(fractions / scale, dtype.numpy)


def uniform(bits: Bits, count: int, dtype: DType) -> Array:
    return _fractions(_words(bits, count * _width(dtype)), dtype)


def full_integers(bits: Bits, count: int, dtype: DType) -> Array:
    return _words(bits, count * _width(dtype)).view(dtype.numpy)


def integers(bits: Bits, count: int, dtype: DType, low: Array, high: Array) -> Array:
    if low.ndim or high.ndim:
        raise ExecutionError("its minval and maxval must be scalars")
    if not count:
        return np.empty(0, dtype.numpy)
    if low >= high:
        raise ExecutionError(f"it needs minval < maxval, but {low} >= {high}")
    offsets = full_integers(bits, count, dtype).view(f"u{dtype.itemsize}") % (int(high) - int(low))
    result: Array = offsets.view(dtype.numpy) + low
    return result


def _box_muller(words: Array, dtype: DType) -> Array:
    fractions = _fractions(words, dtypes.float64 if dtype is dtypes.float64 else dtypes.float32)
    radii = np.sqrt(-2 * np.log(np.maximum(fractions[:, 0::2], 1e-7)))
    angles = (np.float64(2 * np.pi) * fractions[:, 1::2]).astype(fractions.dtype)
    fractions[:, 0::2], fractions[:, 1::2] = np.sin(angles) * radii, np.cos(angles) * radii
    return fractions


def normal(bits: Bits, count: int, dtype: DType) -> Array:
    words = bits(np.arange(-(-count * _width(dtype) // 4)))
    return _box_muller(words, dtype).reshape(-1)[:count].astype(dtype.numpy, copy=False)


def truncated_normal(bits: Bits, count: int, dtype: DType) -> Array:
    """Each group of numbers draws from its own stretch of the stream until it is full."""
    group = 4 // _width(dtype)
    result = np.empty((-(-count // group), group), dtype.numpy)
    pending, filled, attempt = np.arange(len(result)), np.zeros(len(result), np.intp), 0
    while pending.size:
        drawn = _box_muller(bits(pending * (group * RESERVED_PER_NUMBER // 4) + attempt), dtype)
        accepted = np.abs(drawn) < TRUNCATED_AT
        ends = filled[:, None] + accepted.cumsum(1)
        rows, columns = np.nonzero(accepted & (ends <= group))
        result[pending[rows], ends[rows, columns] - 1] = drawn[rows, columns]
        short = ends[:, -1] < group
        pending, filled, attempt = pending[short], ends[short, -1], attempt + 1
    return result.reshape(-1)[:count]


def shuffled(bits: Bits, value: Array) -> Array:
    if value.size <= 1 or len(value) <= 1:
        return value
    count = len(value)
    order = list(range(count))
    for position, step in enumerate((_words(bits, count - 1) % np.arange(count, 1, -1)).tolist()):
        order[position], order[position + step] = order[position + step], order[position]
    return value[order]


def categorical(bits: Bits, logits: Array, count: int, dtype: DType) -> Array:
    """With several threads TensorFlow splits large batches, and its numbers change. These are for one."""
    if logits.ndim != 2 or count < 0 or not logits.shape[1]:
        raise ExecutionError(f"it cannot draw {count} samples from logits of shape {list(logits.shape)}")
    wide = logits.astype(np.float64)
    finite = np.isfinite(wide)
    largest = wide.max(1, keepdims=True, where=finite, initial=-np.inf)
    totals = np.exp(wide - largest, where=finite, out=np.zeros_like(wide)).cumsum(1)
    targets = uniform(bits, len(wide) * count, dtypes.float64).reshape(len(wide), count) * totals[:, -1:]
    classes = logits.shape[1]
    found = np.zeros(targets.shape, np.intp)
    for power in reversed(range(classes.bit_length())):  # a binary search in all rows at once
        further = np.minimum(found + 2**power, classes)
        found = np.where(np.take_along_axis(totals, further - 1, 1) <= targets, further, found)
    return found.astype(dtype.numpy)
