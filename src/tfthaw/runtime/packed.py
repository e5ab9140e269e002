"""Many strings in one buffer, where NumPy can work on all of them at once."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from tfthaw.dtypes import Array

SLACK = 8  # zero bytes after the last string, so that a word can be read from anywhere in it
_SHORT = 48  # bytes; up to this mean length, finding the separators is quicker than asking for each length


class PackedStrings(NamedTuple):
    data: bytes
    starts: Array
    lengths: Array

    @classmethod
    def of(cls, items: Sequence[bytes]) -> Self:
        """A zero byte follows each string."""
        data = b"\0".join([*items, bytes(SLACK)])
        if len(data) < _SHORT * len(items):
            ends = (np.frombuffer(data, np.uint8, len(data) - SLACK) == 0).nonzero()[0]
            if len(ends) == len(items):
                starts = np.zeros(len(ends), np.int64)
                np.add(ends[:-1], 1, out=starts[1:])
                return cls(data, starts, ends - starts)
        lengths = np.fromiter(map(len, items), np.int64, len(items))
        return cls(data, (lengths + 1).cumsum() - lengths - 1, lengths)

    def words(self, positions: Array, width: int, code: str = "Q") -> Array:
        """The `width` bytes from each position on, as a uint64 vector for each number of that struct code."""
        windows = np.ndarray(len(self.data) - width + 1, f"V{width}", self.data, strides=1)
        columns = windows[positions].view(f"<{code}").reshape(len(positions), -1).T
        return np.ascontiguousarray(columns, np.uint64)
