"""TensorFlow's string hashes. Each takes a sequence of strings and gives a uint64 vector."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tfthaw.dtypes import Array

MASK = 2**64 - 1
_MIXER = 0xC6A4A7935BD1E995
_MURMUR_SEED = 0xDECAFCAFFE
_SIP_STATE = np.frombuffer(b"somepseudorandomlygeneratedbytes", ">u8").tolist()
_WORTH_VECTORS = 24  # strings of one length in words

# A Python integer, or a uint64 vector with an element for each string. The same code serves both.
Word = Any


def fingerprint_pair(first: Array, second: Array) -> Array:
    """FingerprintCat64: one fingerprint from two."""

    def mix(word: Array) -> Array:
        mixed: Array = (word ^ word >> 47) * _MIXER
        return mixed

    result = mix((first ^ _MIXER ^ mix(second * _MIXER)) * _MIXER)
    return result ^ result >> 47  # type: ignore[no-any-return]


def murmur(items: Sequence[bytes]) -> Array:
    """Hash64, which is MurmurHash64A with a fixed seed."""
    return _by_words(_murmur, items)


def siphash(items: Sequence[bytes], key: Sequence[int]) -> Array:
    """SipHash-2-4."""
    return _by_words(partial(_siphash, key[0] & MASK, key[1] & MASK), items)


def _by_words(function: Callable[[Iterable[Word], Word, Word], Word], items: Sequence[bytes]) -> Array:
    """Call `function` with the whole 8-byte words, the bytes left over, and the length."""
    lengths = np.fromiter(map(len, items), np.uint64, len(items))
    counts = lengths // 8
    order = np.argsort(counts, kind="stable")
    hashes = np.empty(len(items), np.uint64)
    for group in np.split(order, np.flatnonzero(np.diff(counts[order])) + 1) if items else ():
        width = int(counts[group[0]]) + 1
        padded = np.array([items[index] for index in group.tolist()], f"S{8 * width}")
        words = padded.view("<u8").reshape(-1, width)
        if len(group) >= _WORTH_VECTORS:
            hashes[group] = function(words.T[:-1], words[:, -1], lengths[group])
        else:
            rows = zip(words.tolist(), lengths[group].tolist(), strict=True)
            hashes[group] = [function(row[:-1], row[-1], length) for row, length in rows]
    return hashes


def _murmur(words: Iterable[Word], rest: Word, length: Word) -> Word:
    state = _MURMUR_SEED ^ length * _MIXER & MASK
    for word in words:
        word = word * _MIXER & MASK
        state = (state ^ (word ^ word >> 47) * _MIXER & MASK) * _MIXER & MASK
    has_rest = (length % 8 + 7) // 8
    state = (state ^ rest) * (1 + has_rest * (_MIXER - 1)) & MASK
    state = (state ^ state >> 47) * _MIXER & MASK
    return state ^ state >> 47


def _siphash(key0: int, key1: int, words: Iterable[Word], rest: Word, length: Word) -> Word:
    a, b, c, d = (start ^ key for start, key in zip(_SIP_STATE, (key0, key1, key0, key1), strict=True))
    for word in (*words, rest | length << 56 & MASK):
        a, b, c, d = _sip_rounds(2, a, b, c, d ^ word)
        a = a ^ word
    a, b, c, d = _sip_rounds(4, a, b, c ^ 0xFF, d)
    return a ^ b ^ c ^ d


def _sip_rounds(count: int, a: Word, b: Word, c: Word, d: Word) -> tuple[Word, Word, Word, Word]:
    for b_bits, d_bits in ((13, 16), (17, 21)) * count:  # half a round, after which a and c swap roles
        a, c = a + b & MASK, c + d & MASK
        b, d = _rotate(b, b_bits) ^ a, _rotate(d, d_bits) ^ c
        a, c = c, _rotate(a, 32)
    return a, b, c, d


def _rotate(word: Word, bits: int) -> Word:
    return word << bits & MASK | word >> 64 - bits
