"""TensorFlow's string hashes. Each takes a tensor of strings and gives a uint64 vector."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from struct import unpack_from
from typing import Any

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.runtime.packed import PackedStrings, Strings, in_parts

MASK = 2**64 - 1
_MIXER = 0xC6A4A7935BD1E995
_MURMUR_SEED = 0xDECAFCAFFE
_SIP_STATE = np.frombuffer(b"somepseudorandomlygeneratedbytes", ">u8").tolist()
_WORTH_VECTORS = 24  # strings of one length in words

# A Python integer, or a uint64 vector with an element for each string, in NumPy or in an exported file.
Word = Any
Step = Callable[[Sequence[Word], Word], Sequence[Word]]  # from a state and a word to the next state
Fold = Callable[[Step, Sequence[Word]], Sequence[Word]]  # takes a state through the string's whole words
Formula = Callable[[Fold, Word, Word], Word]  # also takes the bytes that are left over, and the length


def low(word: Word) -> Word:
    """Its low 64 bits, which are all that a vector has."""
    return word & MASK if type(word) is int else word


def fingerprint_pair(first: Array, second: Array) -> Array:
    """FingerprintCat64: one fingerprint from two."""

    def mix(word: Array) -> Array:
        mixed: Array = (word ^ word >> 47) * _MIXER
        return mixed

    result = mix((first ^ _MIXER ^ mix(second * _MIXER)) * _MIXER)
    return result ^ result >> 47  # type: ignore[no-any-return]


def murmur(strings: Strings) -> Array:
    """Hash64, which is MurmurHash64A with a fixed seed."""
    return _by_words(murmur_formula, strings)


def siphash(strings: Strings, key: Sequence[int]) -> Array:
    """SipHash-2-4."""
    return _by_words(partial(sip_formula, key), strings)


def _by_words(formula: Formula, strings: Strings) -> Array:
    def function(words: Iterable[Word], rest: Word, length: Word) -> Word:
        return formula(lambda step, state: reduce(step, words, state), rest, length)

    def of_one(item: bytes) -> Word:
        whole = len(item) // 8
        return function(
            unpack_from(f"<{whole}Q", item), int.from_bytes(item[8 * whole :], "little"), len(item)
        )

    def of_many(packed: PackedStrings) -> Array:
        counts, hashes = packed.lengths >> 3, np.empty(packed.size, np.uint64)
        order = np.argsort(counts.astype(np.min_scalar_type(counts.max())), kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(counts[order])) + 1):
            chosen, whole = packed[group], 8 * counts.item(group[0])
            if len(group) < _WORTH_VECTORS:
                hashes[group] = [*map(of_one, chosen.tolist())]
                continue
            words = (packed.words(chosen.starts + offset, 8)[0] for offset in range(0, whole, 8))
            rest = packed.spans(chosen.starts + whole, chosen.lengths - whole).padded(8).ravel()
            hashes[group] = function(words, rest, chosen.lengths.view(np.uint64))
        return hashes

    if strings.size < _WORTH_VECTORS:
        return np.array([*map(of_one, strings.ravel().tolist())], np.uint64)
    return in_parts(of_many, strings)


def _murmur_step(state: Sequence[Word], word: Word) -> Sequence[Word]:
    word = word * _MIXER & MASK
    return ((state[0] ^ (word ^ word >> 47) * _MIXER & MASK) * _MIXER & MASK,)


def murmur_formula(fold: Fold, rest: Word, length: Word) -> Word:
    (state,) = fold(_murmur_step, [_MURMUR_SEED ^ length * _MIXER & MASK])
    has_rest = (length & 7) + 7 >> 3
    state = (state ^ rest) * (1 + has_rest * (_MIXER - 1)) & MASK
    state = (state ^ state >> 47) * _MIXER & MASK
    return state ^ state >> 47


def _sip_step(state: Sequence[Word], word: Word) -> Sequence[Word]:
    a, b, c, d = state
    a, b, c, d = _sip_rounds(2, a, b, c, d ^ word)
    return a ^ word, b, c, d


def sip_formula(key: Sequence[int], fold: Fold, rest: Word, length: Word) -> Word:
    state = [start ^ part & MASK for start, part in zip(_SIP_STATE, [*key, *key], strict=True)]
    a, b, c, d = _sip_step(fold(_sip_step, state), rest | length << 56 & MASK)
    a, b, c, d = _sip_rounds(4, a, b, c ^ 0xFF, d)
    return a ^ b ^ c ^ d


def _sip_rounds(count: int, a: Word, b: Word, c: Word, d: Word) -> tuple[Word, Word, Word, Word]:
    for b_bits, d_bits in ((13, 16), (17, 21)) * count:  # half a round, after which a and c swap roles
        a, c = low(a + b), low(c + d)
        b, d = _rotate(b, b_bits), _rotate(d, d_bits)
        b ^= a
        d ^= c
        a, c = c, _rotate(a, 32)
    return a, b, c, d


def _rotate(word: Word, bits: int) -> Word:
    rotated = low(word << bits)
    rotated |= word >> 64 - bits
    return rotated
