"""Reads examples that hold only floats of fixed shape. These lie like the rows of a table."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.formats.wire import pack_varint
from tfthaw.ops.parsing.columns import Column, FeatureSpec


def _head(tag: int, inner: bytes, payload: int) -> bytes:
    """The start of a field that holds `inner`, and then that many more bytes."""
    return bytes([tag]) + pack_varint(len(inner) + payload) + inner


class FloatReader:
    def __init__(self, specs: Sequence[FeatureSpec]) -> None:
        self._sizes = [spec.size or 0 for spec in specs]
        self._heads = []  # what stands before each feature's numbers
        for spec, size in zip(specs, self._sizes, strict=True):
            feature = _head(0x12, _head(0x0A, b"", 4 * size), 4 * size)
            entry = _head(0x0A, spec.key, 0) + _head(0x12, feature, 4 * size)
            self._heads.append(_head(0x0A, entry, 4 * size))
        entries = sum(map(len, self._heads)) + 4 * sum(self._sizes)
        self._start = _head(0x0A, b"", entries)
        self._length = len(self._start) + entries
        self._layout = lru_cache(8)(self._layout_for)

    def read(self, records: list[bytes]) -> list[Column] | None:
        """None unless each record has just these features, in the order of the first."""
        if not records or len(records[0]) != self._length or len(set(map(len, records))) > 1:
            return None
        found = [*map(records[0].find, self._heads)]
        places, expected, starts = self._layout(*sorted(range(len(found)), key=found.__getitem__))
        table = np.ndarray((len(records), self._length), np.uint8, data := b"".join(records))
        if table.take(places, 1).tobytes() != expected * len(records):
            return None
        return [
            Column(np.ndarray((len(records), size), "<f4", data, start, (self._length, 4)).flatten(), size)
            for start, size in zip(starts, self._sizes, strict=True)
        ]

    def _layout_for(self, *order: int) -> tuple[Array, bytes, list[int]]:
        """Where the bytes lie that are not numbers, those bytes, and where each feature's numbers start."""
        end, starts = len(self._start), [0] * len(order)
        places = [*range(end)]
        for feature in order:
            starts[feature] = end + len(self._heads[feature])
            places += range(end, starts[feature])
            end = starts[feature] + 4 * self._sizes[feature]
        return np.array(places), b"".join([self._start, *(self._heads[feature] for feature in order)]), starts
