"""FarmHash's Fingerprint64, which has a formula for each range of lengths.

No library for it has wheels for every platform. As in `hashes`, each formula takes Python integers for one
string, or uint64 vectors for many: the length, and then some words from each end of the string.
"""

from collections.abc import Callable, Sequence
from struct import Struct
from typing import NamedTuple

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.runtime.hashes import MASK, Word, low
from tfthaw.runtime.packed import PackedStrings, Strings, in_parts

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
BLOCK = 64  # bytes that one round takes of a long string
_BLOCK_WORDS = Struct("<8Q")
_WORTH_VECTORS = 12  # strings that share a formula
_WORTH_PACKING = 40  # strings
_FEW_STRINGS = 2**9
_MAX_REMEMBERED = 2**15

# In a small batch, Python's overhead is most of the work. Categories and words recur, so they are looked up.
_remembered: dict[bytes, int] = {}


def fingerprint(strings: Strings) -> Array:
    if strings.size > _FEW_STRINGS:
        return in_parts(_of_many, strings)
    items = strings.ravel().tolist()
    try:
        return np.fromiter(map(_remembered.__getitem__, items), np.uint64, len(items))
    except KeyError:
        pass
    if len(_remembered) > _MAX_REMEMBERED:
        _remembered.clear()
    if len(items) < _WORTH_PACKING:
        return np.array([_remembered.get(item) or _of_new(item) for item in items], np.uint64)
    hashes = _of_many(packed := PackedStrings.of(items))
    if packed.lengths.max() <= BLOCK:
        _remembered.update(zip(items, hashes.tolist(), strict=True))
    return hashes


def _of_new(item: bytes) -> Word:
    hashed = _of_one(item)
    if len(item) <= BLOCK:
        _remembered[item] = hashed
    return hashed


def _of_one(item: bytes) -> Word:
    length = len(item)
    if length <= BLOCK:
        _, formula, width, words = _RULE_BY_LENGTH[length]
        return formula(length, *words.unpack(item[:width] + item[-width:]))
    state = first_state(int.from_bytes(item[:8], "little"))
    for block in _BLOCK_WORDS.iter_unpack(item[: (length - 1) // BLOCK * BLOCK]):
        state = next_state(block, state)
    return finished(length, _BLOCK_WORDS.unpack(item[-BLOCK:]), *state)


def _of_many(packed: PackedStrings) -> Array:
    hashes = np.empty(packed.size, np.uint64)
    kinds = _KIND_BY_LENGTH.take(packed.lengths, mode="clip")
    for kind in filter(kinds.tobytes().__contains__, range(len(RULES) + 1)):
        group = (kinds == kind).nonzero()[0]
        if kind == len(RULES):  # the longest go one by one, as they would be nearly alone in the last rounds
            group = group[np.argsort(-packed.lengths[group])]
            alone = np.count_nonzero(packed.lengths[group] > 2 * packed.lengths[group[:_WORTH_VECTORS][-1]])
            hashes[group[:alone]] = [*map(_of_one, packed[group[:alone]].tolist())]
            group = group[alone:]
        if len(group) < _WORTH_VECTORS:
            hashes[group] = [*map(_of_one, packed[group].tolist())]
            continue
        starts, lengths = packed.starts.take(group), packed.lengths.take(group)
        if kind == len(RULES):
            hashes[group] = _of_long(packed, starts, lengths)
        else:
            _, formula, width, words = RULES[kind]
            ends = (packed.words(at, width, words.format[-1]) for at in (starts, starts + lengths - width))
            hashes[group] = formula(lengths.view(np.uint64), *(word for end in ends for word in end))
    return hashes


def _of_long(packed: PackedStrings, starts: Array, lengths: Array) -> Array:
    """The longest string comes first, so that each round takes the strings up to some place."""
    state = np.array(np.broadcast_arrays(*map(np.uint64, first_state(packed.words(starts, 8)[0]))))
    offsets = np.arange(0, lengths[0] - BLOCK, BLOCK)
    for offset, count in zip(offsets, np.searchsorted(-lengths, -offsets - BLOCK), strict=True):
        block = packed.words(starts[:count] + offset, BLOCK)
        state[:, :count] = next_state(block, state[:, :count])
    last = packed.words(starts + lengths - BLOCK, BLOCK)
    return finished(lengths.view(np.uint64), last, *state)  # type: ignore[no-any-return]


def _turned(word: Word, bits: int) -> Word:
    """Rotated to the right. A Python integer keeps bits above the 64th, which no sum or product minds."""
    if type(word) is int:
        word &= MASK
    turned = word >> bits
    turned |= word << 64 - bits
    return turned


def _mixed(word: Word) -> Word:
    if type(word) is int:
        word &= MASK
    mixed = word >> 47
    mixed ^= word
    return mixed


def _merged(first: Word, second: Word, factor: Word) -> Word:
    return low(_mixed((second ^ _mixed((first ^ second) * factor)) * factor) * factor)


def _up_to_3(length: Word, first: Word, middle: Word, *others: Word) -> Word:
    last = others[-1] if others else middle
    return low(_mixed((first + (middle << 8)) * _K2 ^ (length + (last << 2)) * _K0) * _K2)


def _up_to_7(length: Word, head: Word, tail: Word) -> Word:
    return _merged(length + (head << 3), tail, length + length + _K2)


def _up_to_16(length: Word, head: Word, tail: Word) -> Word:
    factor, head = length + length + _K2, head + _K2
    return _merged(_turned(tail, 37) * factor + head, (_turned(head, 25) + tail) * factor, factor)


def _folded(a: Word, b: Word, c: Word, d: Word, salt: Word) -> tuple[Word, Word]:
    return _turned(a + b, 43) + _turned(c, 30) + d, a + _turned(b + salt, 18) + c


def _up_to_32(length: Word, *words: Word) -> Word:
    factor = length + length + _K2
    return _merged(*_folded(words[0] * _K1, words[1], words[3] * factor, words[2] * _K2, _K2), factor)


def _up_to_64(length: Word, *words: Word) -> Word:
    factor, head = length + length + _K2, words[0] * _K2
    ends = _folded(head, words[1], words[7] * factor, words[6] * _K2, _K2)
    third, fourth = ends[0] + words[4], _merged(*ends, factor) + words[5]
    return _merged(*_folded(words[2] * factor, words[3], third * factor, fourth * factor, head), factor)


def first_state(head: Word) -> Sequence[Word]:
    """Of a string that is longer than a block."""
    seed = 81
    y = seed * _K1 + 113 & MASK
    return head + (seed * _K2 & MASK), y, _mixed(y * _K2 + 113) * _K2 & MASK, 0, 0, 0, 0


def next_state(block: Word, state: Word) -> Sequence[Word]:
    return _round(block, _K1, 1, *state)


def _round(words: Word, factor: Word, weight: int, *state: Word) -> Sequence[Word]:
    x, y, z, v0, v1, w0, w1 = state
    x = low(_turned(x + y + v0 + words[1], 37) * factor ^ (w1 if weight == 1 else w1 * weight))
    y = low(_turned(y + v1 + words[6], 42) * factor + (v0 if weight == 1 else v0 * weight) + words[5])
    z = low(_turned(z + w0, 33) * factor)
    return z, y, x, *_absorbed(words[:4], v1 * factor, x + w0), *_absorbed(words[4:], z + w1, y + words[2])


def _absorbed(words: Word, first: Word, second: Word) -> tuple[Word, Word]:
    first = first + words[0]
    total = first + words[1] + words[2]
    return low(total + words[3]), low(_turned(second + first + words[3], 21) + _turned(total, 44) + first)


def finished(length: Word, last: Word, *state: Word) -> Word:
    x, y, z, v0, v1, w0, w1 = state
    factor, w0 = _K1 + 2 * (z & 0xFF), w0 + (length - 1 & BLOCK - 1)
    x, y, z, v0, v1, w0, w1 = _round(last, factor, 9, x, y, z, v0 + w0, v1, v0 + 2 * w0, w1)
    return _merged(_merged(v0, w0, factor) + _mixed(y) * _K0 + z, _merged(v1, w1, factor) + x, factor)


class _Rule(NamedTuple):
    longest: int
    formula: Callable[..., Word]
    width: int  # the bytes that it takes from each end
    words: Struct


RULES = [
    _Rule(0, lambda *_: _K2, 1, Struct("<0B")),
    _Rule(1, _up_to_3, 1, Struct("<2B")),
    _Rule(3, _up_to_3, 2, Struct("<4B")),
    _Rule(7, _up_to_7, 4, Struct("<2I")),
    _Rule(16, _up_to_16, 8, Struct("<2Q")),
    _Rule(32, _up_to_32, 16, Struct("<4Q")),
    _Rule(64, _up_to_64, 32, Struct("<8Q")),
]
_KIND_BY_LENGTH = np.searchsorted([rule.longest for rule in RULES], np.arange(BLOCK + 2)).astype(np.uint8)
_RULE_BY_LENGTH = [RULES[kind] for kind in _KIND_BY_LENGTH[:-1]]
