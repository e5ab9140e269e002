"""Hash tables in NumPy arrays, for looking up many strings or integers at once."""

import os
from collections.abc import Mapping
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.runtime.packed import PackedStrings

_MAX_WIDTH = 48  # bytes
_SHARE_INDEXED = 0.98  # of the keys; wider rows for the longest few would slow every lookup


class _Level(NamedTuple):
    """Each slot has one key. Those that lost theirs to an earlier key are on the next level."""

    factor: int
    shift: int
    slots: Array  # the number of a key, and its complement if the slot had several

    def places(self, words: Array) -> Array:
        hashes = words[:, 0] * self.factor
        for column in words.T[1:]:
            hashes ^= hashes >> 32
            hashes ^= column
            hashes *= self.factor
        hashes >>= self.shift
        return hashes.view(np.int64)


class WordIndex:
    """Each key is a row of uint64 words. It gives the key's number in `rows`, or -1."""

    def __init__(self, words: Array, rows: Array, indexed: Array) -> None:
        self._words, self._rows = words, rows
        self._levels: list[_Level] = []
        waiting = indexed[::-1]  # vocabularies list common words first
        while waiting.size or not self._levels:
            bits = len(waiting).bit_length() + 2
            # With a factor drawn by chance, no vocabulary can be made to collide level after level.
            level = _Level(int.from_bytes(os.urandom(8)) | 1, 64 - bits, np.zeros(2**bits, np.int32))
            places = level.places(self._words.take(waiting, 0))
            level.slots[places] = waiting
            has_lost = level.slots.take(places) != waiting
            level.slots[places[has_lost]] = ~level.slots.take(places[has_lost])
            self._levels.append(level)
            waiting = waiting[has_lost]

    def find(self, words: Array, depth: int = 0) -> Array:
        level = self._levels[depth]
        slots = level.slots.take(level.places(words))
        numbers = (slots ^ slots >> 31).astype(np.intp)
        differences = self._words.take(numbers, 0)
        differences ^= words
        is_other = differences[:, 0] != 0
        for column in differences.T[1:]:
            is_other |= column != 0
        rows: Array = self._rows.take(numbers)
        rows |= -is_other.view(np.int8)
        if (unsure := (is_other & (slots < 0)).nonzero()[0]).size:
            rows[unsure] = self.find(words.take(unsure, 0), depth + 1)
        return rows


class StringIndex:
    """Does what `rows.get(key, -1)` does. The dict must stay as it is."""

    def __init__(self, rows: Mapping[Any, int]) -> None:
        keys, self._dict = PackedStrings.of(rows), rows
        self._longest = int(keys.lengths.max())
        usual = np.sort(keys.lengths)[int(_SHARE_INDEXED * keys.size)]
        self._width = min(int(usual) // 8 * 8 + 8, _MAX_WIDTH)
        short = np.flatnonzero(keys.lengths < self._width)
        self._index = WordIndex(self._words_of(keys), np.fromiter(rows.values(), np.intp, len(rows)), short)

    def _words_of(self, strings: PackedStrings) -> Array:
        """The last byte is the length. Strings that leave no room for it are not told apart."""
        words = strings.padded(self._width)
        words.view(np.uint8)[:, -1] = np.minimum(strings.lengths, self._width)
        return words

    def __call__(self, strings: PackedStrings) -> Array:
        rows = self._index.find(self._words_of(strings))
        if (long := (strings.lengths >= self._width).nonzero()[0]).size:
            rows[long] = -1
            long = long[strings.lengths[long] <= self._longest]
            rows[long] = np.fromiter(map(self._dict.get, strings[long].tolist(), repeat(-1)), np.intp)
        return rows
