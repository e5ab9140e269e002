"""FarmHash's Fingerprint64, which has a formula for each range of lengths.

No library for it has wheels for every platform. As in `hashes`, each formula takes Python integers for one
string, or uint64 vectors for many. `read(offset)` gives the eight bytes from that offset on, as a word.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.runtime.hashes import MASK, Word

Read = Callable[[Word], Word]

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_SEED = 81
_BLOCK = 64  # bytes that one round takes of a long string
_WORTH_VECTORS = 24  # strings that share a formula
_STRINGS_AT_ONCE = 2**13  # so that the vectors stay in the cache
_FEW_STRINGS = 2**10
_MAX_REMEMBERED = 2**15

# In a small batch, Python's overhead is most of the work. Categories and words recur, so they are looked up.
_remembered: dict[bytes, int] = {}


def fingerprint(items: Sequence[bytes]) -> Array:
    if len(items) > _FEW_STRINGS:
        starts = range(0, len(items), _STRINGS_AT_ONCE)
        return np.concatenate([_of_many(items[start : start + _STRINGS_AT_ONCE]) for start in starts])
    with suppress(KeyError):
        return np.fromiter(map(_remembered.__getitem__, items), np.uint64, len(items))
    found = {item: _remembered.get(item) for item in items}
    new = [item for item, known in found.items() if known is None]
    hashes = map(_of_one, new) if len(new) < 2 * _WORTH_VECTORS else _of_many(new).tolist()
    if len(_remembered) > _MAX_REMEMBERED:
        _remembered.clear()
    for item, value in zip(new, hashes, strict=True):
        found[item] = value
        if len(item) <= _BLOCK:
            _remembered[item] = value
    return np.fromiter(map(found.__getitem__, items), np.uint64, len(items))


def _of_one(item: bytes) -> Word:
    formula = _FORMULAS[bisect_left(_LONGEST, len(item))]
    return formula(lambda offset: int.from_bytes(item[offset : offset + 8], "little"), len(item))


def _of_many(items: Sequence[bytes]) -> Array:
    lengths = np.fromiter(map(len, items), np.int64, len(items))
    text, starts = b"".join([*items, bytes(8)]), lengths.cumsum() - lengths
    words = np.ndarray(len(text) - 7, "<u8", text, strides=(1,))  # one starts at every byte
    # Long strings go together only if they take as many rounds.
    kinds = _FORMULA_BY_LENGTH.take(lengths, mode="clip") + np.maximum(lengths - 1, 0) // _BLOCK
    counts, hashes = np.bincount(kinds), np.empty(len(items), np.uint64)
    for kind in np.flatnonzero(counts >= _WORTH_VECTORS):
        group = np.flatnonzero(kinds == kind)
        formula = _FORMULAS[min(int(kind), len(_LONGEST))]
        hashes[group] = formula(_reader(words, starts[group]), lengths[group].view(np.uint64))
    others = np.flatnonzero((counts < _WORTH_VECTORS)[kinds]).tolist()
    hashes[others] = [_of_one(items[index]) for index in others]
    return hashes


def _reader(words: Array, starts: Array) -> Read:
    return lambda offset: words[starts + (offset if isinstance(offset, int) else offset.view(np.int64))]


def _turned(word: Word, bits: int) -> Word:
    """Rotated to the right. A Python integer keeps bits above the 64th, which no sum or product minds."""
    word = word & MASK
    return word >> bits | word << 64 - bits


def _mixed(word: Word) -> Word:
    word = word & MASK
    return word ^ word >> 47


def _merged(first: Word, second: Word, factor: Word) -> Word:
    return _mixed((second ^ _mixed((first ^ second) * factor)) * factor) * factor & MASK


def _up_to_3(read: Read, length: Word) -> Word:
    first, middle, last = read(0) & 0xFF, read(length >> 1) & 0xFF, read(length - 1) & 0xFF
    return _mixed((first + (middle << 8)) * _K2 ^ (length + (last << 2)) * _K0) * _K2 & MASK


def _up_to_7(read: Read, length: Word) -> Word:
    return _merged(length + ((read(0) & 0xFFFFFFFF) << 3), read(length - 4) & 0xFFFFFFFF, _K2 + 2 * length)


def _up_to_16(read: Read, length: Word) -> Word:
    factor, head, tail = _K2 + 2 * length, read(0) + _K2, read(length - 8)
    return _merged(_turned(tail, 37) * factor + head, (_turned(head, 25) + tail) * factor, factor)


def _folded(a: Word, b: Word, c: Word, d: Word, salt: Word) -> tuple[Word, Word]:
    return _turned(a + b, 43) + _turned(c, 30) + d, a + _turned(b + salt, 18) + c


def _up_to_32(read: Read, length: Word) -> Word:
    factor = _K2 + 2 * length
    ends = _folded(read(0) * _K1, read(8), read(length - 8) * factor, read(length - 16) * _K2, _K2)
    return _merged(*ends, factor)


def _up_to_64(read: Read, length: Word) -> Word:
    factor, head = _K2 + 2 * length, read(0) * _K2
    ends = _folded(head, read(8), read(length - 8) * factor, read(length - 16) * _K2, _K2)
    third, fourth = ends[0] + read(length - 32), _merged(*ends, factor) + read(length - 24)
    return _merged(*_folded(read(16) * factor, read(24), third * factor, fourth * factor, head), factor)


def _longer(read: Read, length: Word) -> Word:
    head = read(0)
    zero = head & 0
    y = zero + _SEED
    x, y = y * _K2 + head, y * _K1 + 113
    state = [x, y, _mixed(y * _K2 + 113) * _K2, zero, zero, zero, zero]
    for start in range(0, int(np.max(length)) - _BLOCK, _BLOCK):
        state = _round([read(start + offset) for offset in range(0, _BLOCK, 8)], _K1, 1, *state)
    x, y, z, v0, v1, w0, w1 = state
    factor, w0 = _K1 + 2 * (z & 0xFF), w0 + (length - 1) % _BLOCK
    last = [read(length - offset) for offset in range(_BLOCK, 0, -8)]
    x, y, z, v0, v1, w0, w1 = _round(last, factor, 9, x, y, z, v0 + w0, v1, v0 + 2 * w0, w1)
    return _merged(_merged(v0, w0, factor) + _mixed(y) * _K0 + z, _merged(v1, w1, factor) + x, factor)


def _round(words: list[Word], factor: Word, weight: int, *state: Word) -> list[Word]:
    x, y, z, v0, v1, w0, w1 = state
    x = (_turned(x + y + v0 + words[1], 37) * factor ^ w1 * weight) & MASK
    y = _turned(y + v1 + words[6], 42) * factor + v0 * weight + words[5] & MASK
    z = _turned(z + w0, 33) * factor & MASK
    return [z, y, x, *_absorbed(words[:4], v1 * factor, x + w0), *_absorbed(words[4:], z + w1, y + words[2])]


def _absorbed(words: list[Word], first: Word, second: Word) -> tuple[Word, Word]:
    first = first + words[0]
    total = first + words[1] + words[2]
    return total + words[3] & MASK, _turned(second + first + words[3], 21) + _turned(total, 44) + first & MASK


_LONGEST = (0, 3, 7, 16, 32, 64)  # that each formula takes
_FORMULAS = (lambda read, length: _K2, _up_to_3, _up_to_7, _up_to_16, _up_to_32, _up_to_64, _longer)
_FORMULA_BY_LENGTH = np.searchsorted(_LONGEST, np.arange(_BLOCK + 2))
