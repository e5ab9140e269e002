"""Reads the FlatBuffers in which the Fast tokenizers keep their models. Every offset is checked."""

import struct
from typing import Any

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, FormatError
from tfthaw.formats.strings import object_array
from tfthaw.ops.strings import rows


def damaged(reason: str) -> FormatError:
    return FormatError(f"the tokenizer's model is damaged: {reason}")


class Record:
    """A FlatBuffers table. Fields are named by their slots; a vector that is absent is empty."""

    def __init__(self, data: bytes, reference: int = 0) -> None:
        self._data = data
        self._start = self._follow(reference)
        self._slots = self._start - self._read("i", self._start)

    def number(self, slot: int, code: str, default: int = 0) -> Any:
        """`code` is that of `struct`."""
        place = self._place(slot)
        return default if place is None else self._read(code, place)

    def vector(self, slot: int, dtype: str) -> Array:
        start, count = self._extent(slot, np.dtype(dtype).itemsize)
        return np.frombuffer(self._data, dtype, count, start)

    def string(self, slot: int) -> bytes:
        return self.vector(slot, "u1").tobytes()

    def strings(self, slot: int) -> Array:
        first, count = self._extent(slot, 4)
        heads = first + 4 * np.arange(count) + self.vector(slot, "<u4")
        if heads.max(initial=0) + 4 > len(self._data):
            raise damaged("a string starts past its end")
        lengths = np.frombuffer(self._data, "u1")[heads[:, None] + np.arange(4)].view("<u4").ravel()
        if (heads + 4 + lengths).max(initial=0) > len(self._data) or lengths.sum() > 2 * len(self._data):
            raise damaged("its strings are longer than itself")
        spans = zip((heads + 4).tolist(), lengths.tolist(), strict=True)
        return object_array([self._data[start : start + length] for start, length in spans])

    def record(self, slot: int) -> "Record | None":
        place = self._place(slot)
        return None if place is None else Record(self._data, place)

    def _read(self, code: str, place: int) -> Any:
        if not 0 <= place <= len(self._data) - struct.calcsize(code):
            raise damaged(f"it refers to byte {place:,} of {len(self._data):,}")
        return struct.unpack_from(f"<{code}", self._data, place)[0]

    def _follow(self, place: int) -> int:
        return place + int(self._read("I", place))

    def _place(self, slot: int) -> int | None:
        entry = 4 + 2 * slot
        offset = self._read("H", self._slots + entry) if entry < self._read("H", self._slots) else 0
        return self._start + offset if offset else None

    def _extent(self, slot: int, item_size: int) -> tuple[int, int]:
        if (place := self._place(slot)) is None:
            return 0, 0
        head = self._follow(place)
        count = self._read("I", head)
        if head + 4 + count * item_size > len(self._data):
            raise damaged(f"a list of {count:,} items goes past its end")
        return head + 4, count


def pieces_for(vocabulary: Array, ids: Array) -> Array:
    if not len(vocabulary):
        raise ExecutionError("its model has no vocabulary; it was built without support_detokenization")
    if len(outside := ids[(ids < 0) | (ids >= len(vocabulary))]):
        raise ExecutionError(f"the id {outside[0]} is not among the {len(vocabulary):,} of the vocabulary")
    pieces: Array = vocabulary[ids.ravel()]
    rows.check_size(rows.sizes_of(pieces.tolist()).sum(), "the text")
    return pieces
