"""The Philox 4x32-10 generator, and the ways in which TensorFlow turns its bits into numbers.

Philox gives a block of four 32-bit words for each value of a counter, so any blocks can be computed at once.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError
from tfthaw.ops.common.grouping import stable_order
from tfthaw.ops.common.searching import count_before
from tfthaw.runtime.parallel import by_rows, in_parallel, parts_of

Bits = Callable[[Array], Array]  # from the positions of blocks to their words, shaped [positions, 4]

RESERVED_PER_NUMBER = 256  # how far a stream moves on for each number that it gives
TRUNCATED_AT = 2
_MULTIPLIERS = np.array([[0xD2511F53], [0xCD9E8D57]], np.uint64)
_KEY_STEPS = np.arange(10, dtype=np.uint32)[:, None, None] * np.array([[0x9E3779B9], [0xBB67AE85]], np.uint32)
_SCRAMBLING_KEY = 0x02461E29_3EC8F720
_HALF, _LOW_HALF = np.array(32, np.uint64), np.array(2**32 - 1, np.uint64)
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
        """`even` holds words 0 and 2, widened for their products. The low halves of `odd` are 1 and 3."""
        (low, high), count = split(self.counter), len(positions)
        even, odd, products = np.empty((3, 2, count), np.uint64)
        np.add(positions, low, odd[0], dtype=np.uint64, casting="unsafe")
        np.add(odd[0] < low, high, odd[1])
        np.bitwise_and(odd, _LOW_HALF, even)
        odd >>= _HALF
        for key in (_KEY_STEPS + split(self.key).view(np.uint32)[:2, None]).astype(np.uint64):
            np.multiply(even, _MULTIPLIERS, products[::-1])
            np.right_shift(products, _HALF, even)
            even ^= odd
            even ^= key
            even &= _LOW_HALF
            odd, products = products, odd
        odd <<= _HALF
        pairs = np.empty((count, 2), np.uint64)
        np.bitwise_or(even, odd, pairs.T)
        return pairs.view(np.uint32)


_CHEAPER_THAN_SEEDING = 256  # blocks


def fresh_bits(positions: Array) -> Array:
    """Bits that the operating system seeds on each call, so that neither threads nor forks share them."""
    if len(positions) <= _CHEAPER_THAN_SEEDING:
        return np.frombuffer(bytearray(os.urandom(16 * len(positions))), np.uint32).reshape(-1, 4)
    return np.random.SFC64().random_raw((len(positions), 2)).view(np.uint32)


def _in_parts(draw: Callable[[Array], Array], count: int, dtype: DType) -> Array:
    """`draw` makes a row of numbers from each position of a block. The cores share them."""
    group = 4 // _width(dtype)
    result = np.empty((-(-count // group), group), dtype.numpy)

    def fill(part: slice) -> None:
        result[part] = draw(np.arange(*part.indices(len(result))))

    in_parallel(fill, parts_of(len(result), 2))
    return result.reshape(-1)[:count]


def _width(dtype: DType) -> int:
    """The words that one number takes."""
    return 2 if dtype.itemsize == 8 else 1


def _fractions(words: Array, dtype: DType) -> Array:
    if dtype is dtypes.float64:
        words = words[..., 0::2].astype(np.uint64) << 32 | words[..., 1::2]
    scale = 2 ** MANTISSA_BITS[dtype]
    whole = (words & (scale - 1)).view(f"i{words.itemsize}")
    fractions: Array = whole.astype(np.float64 if dtype is dtypes.float64 else np.float32)
    fractions *= 1 / scale
    return fractions


def uniform(bits: Bits, count: int, dtype: DType) -> Array:
    return _in_parts(lambda positions: _fractions(bits(positions), dtype), count, dtype)


def full_integers(bits: Bits, count: int, dtype: DType) -> Array:
    return _in_parts(lambda positions: bits(positions).view(dtype.numpy), count, dtype)


def integers(bits: Bits, count: int, dtype: DType, low: Array, high: Array) -> Array:
    if low.ndim or high.ndim:
        raise ExecutionError("its minval and maxval must be scalars")
    if not count:
        return np.empty(0, dtype.numpy)
    if low >= high:
        raise ExecutionError(f"it needs minval < maxval, but {low} >= {high}")
    span = int(high) - int(low)

    def draw(positions: Array) -> Array:
        offsets = bits(positions).view(f"u{dtype.itemsize}")
        return np.asarray((offsets - offsets // span * span).view(dtype.numpy) + low)  # `%` is much slower

    return _in_parts(draw, count, dtype)


def _box_muller(words: Array, dtype: DType) -> Array:
    fractions = _fractions(words, dtypes.float64 if dtype is dtypes.float64 else dtypes.float32)
    radii = np.sqrt(-2 * np.log(np.maximum(fractions[:, 0::2], 1e-7)))
    angles = (np.float64(2 * np.pi) * fractions[:, 1::2]).astype(fractions.dtype)
    fractions[:, 0::2], fractions[:, 1::2] = np.sin(angles) * radii, np.cos(angles) * radii
    return fractions


def normal(bits: Bits, count: int, dtype: DType) -> Array:
    return _in_parts(lambda positions: _box_muller(bits(positions), dtype), count, dtype)


def truncated_normal(bits: Bits, count: int, dtype: DType) -> Array:
    return _in_parts(partial(_truncated_groups, bits, dtype), count, dtype)


def _truncated_groups(bits: Bits, dtype: DType, positions: Array) -> Array:
    """Each group of numbers draws from its own stretch of the stream until it is full."""
    group = 4 // _width(dtype)
    starts = positions * (group * RESERVED_PER_NUMBER // 4)
    result = _box_muller(bits(starts), dtype)
    pending = np.flatnonzero(np.bincount(np.flatnonzero(np.abs(result) >= TRUNCATED_AT) // group))
    drawn, filled, attempt = result.take(pending, 0), np.zeros(len(pending), np.intp), 0
    while pending.size:
        for numbers in drawn.T:
            rows = np.flatnonzero((np.abs(numbers) < TRUNCATED_AT) & (filled < group))
            result.put(pending[rows] * group + filled[rows], numbers[rows])
            filled[rows] += 1
        pending, filled, attempt = pending[filled < group], filled[filled < group], attempt + 1
        drawn = _box_muller(bits(starts[pending] + attempt), dtype) if pending.size else drawn
    return result


def shuffled(bits: Bits, value: Array) -> Array:
    if value.size <= 1 or len(value) <= 1:
        return value
    count = len(value)
    if bits is fresh_bits and count > _CHEAPER_THAN_SEEDING:
        return value.take(np.random.default_rng().permutation(count), 0)
    steps = np.append(full_integers(bits, count - 1, dtypes.uint32) % np.arange(count, 1, -1), 0)
    return value.take(_after_swaps(np.arange(count) + steps), 0)


def _after_swaps(targets: Array) -> Array:
    """What is at each place once each in turn is swapped with its target, which never lies before it.

    A swap fetches what the last swap with that target has left there: what was then at that swap's place.
    """
    order = stable_order(targets, len(targets))
    repeats = np.flatnonzero(np.diff(targets.take(order)) == 0)
    origins, moved = np.arange(len(targets)), np.flatnonzero(targets != np.arange(len(targets)))
    origins[targets.take(moved)] = 0
    np.maximum.at(origins, targets.take(moved), moved)
    while not np.array_equal(farther := origins.take(origins), origins):
        origins = farther
    result = targets.copy()
    result[order.take(repeats + 1)] = origins.take(order.take(repeats))
    return result


def categorical(bits: Bits, logits: Array, count: int, dtype: DType) -> Array:
    """With several threads TensorFlow splits large batches, and its numbers change. These are for one."""
    if logits.ndim != 2 or count < 0 or not logits.shape[1]:
        raise ExecutionError(f"it cannot draw {count} samples from logits of shape {list(logits.shape)}")
    shares = uniform(bits, len(logits) * count, dtypes.float64).reshape(len(logits), count)
    return by_rows(_classes_at, logits, shares).astype(dtype.numpy)


def _classes_at(logits: Array, shares: Array) -> Array:
    """Only finite logits have a chance."""
    totals = logits.astype(np.float64)
    totals[~np.isfinite(totals)] = -np.inf
    totals -= totals.max(1, keepdims=True, initial=np.finfo(np.float64).min)
    totals = np.exp(totals, totals).cumsum(1)
    return count_before(totals, shares * totals[:, -1:], counts_equal=True)
