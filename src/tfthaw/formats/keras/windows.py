"""A stretch of a file as a file of its own, such as a zip's member that is not compressed."""

from __future__ import annotations

import io
from typing import Any, NamedTuple

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import FormatError

MAX_GROWTH = 100  # of what a file holds, against its own size
FREE_BYTES = 2**26


def most_unpacked(size: int) -> int:
    return FREE_BYTES + MAX_GROWTH * size


class Place(NamedTuple):
    """Where an array's bytes lie, in one piece."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Window(io.RawIOBase):
    def __init__(self, stream: io.FileIO | io.BytesIO, start: int, size: int) -> None:
        self._stream, self._start, self.size, self._position = stream, start, size, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._stream.seek(self._start + self._position)
        count = self._stream.readinto(memoryview(buffer)[: max(self.size - self._position, 0)])
        self._position += count
        return count

    def array(self, place: Place) -> Array:
        array = np.empty(place.shape, place.dtype)
        self.seek(place.offset)
        rest = array.reshape(-1).view(np.uint8)
        while len(rest):
            if not (count := self.readinto(rest)):
                raise FormatError("it is cut short: a weight lies past its end. Copy it again")
            rest = rest[count:]
        return array
