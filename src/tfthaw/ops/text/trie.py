"""The double-array tries of darts-clone, over bytes."""

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import LimitError
from tfthaw.ops.text.flatbuffer import Record

MAX_KEY_BYTES = 4096
MAX_STEPS_PER_BYTE = 256  # on average, in a search for all the keys in a text

_LABEL, _HAS_VALUE, _VALUE = 0x800000FF, 0x100, 0x7FFFFFFF


class Trie:
    """A node is a position in the array, from the root at 0 to `dead_end`. Damage can make cycles."""

    def __init__(self, units: Array) -> None:
        self.dead_end = len(units)
        # A node's children lie in the block of 256 that holds its base. A spare block takes stray bases.
        spare = (len(units) // 256 + 1) * 256
        padded = np.full(spare + 256, _LABEL, np.uint32)
        padded[: len(units)] = units
        bases = np.arange(len(padded), dtype=np.uint32) ^ (padded >> 10) << ((padded & 0x200) >> 6)
        bases[len(units) :] = spare
        self._bases, self._labels = np.minimum(bases, spare).astype(np.intp), padded & _LABEL
        self.values = np.where(padded & _HAS_VALUE, (padded.take(self._bases) & _VALUE).view(np.int32), -1)

    @classmethod
    def within(cls, record: Record, slot: int) -> "Trie":
        """The trie that has a table of its own in this slot."""
        inner = record.record(slot)
        return cls(inner.vector(0, "<u4") if inner else np.empty(0))

    def children(self, nodes: Array, labels: Array) -> Array:
        places = self._bases.take(nodes) ^ labels
        return np.where(self._labels.take(places) == labels, places, self.dead_end)

    def value_of(self, key: bytes) -> int:
        """-1 if it has none."""
        node = np.zeros(1, np.intp)
        for label in np.frombuffer(key, np.uint8):
            node = self.children(node, label)
        return int(self.values[node[0]])

    def matches(self, data: bytes, splits: Array) -> tuple[Array, Array, Array]:
        """The start, end and value of each key within a row of `data`, in the order of starts, then ends."""
        values, text = self.values, np.frombuffer(data, np.uint8)
        is_open = np.ones(len(text) + 1, bool)  # whether a key can go on there
        is_open[splits] = False
        starts, nodes = np.arange(len(text)), np.zeros(len(text), np.intp)
        found = [(starts[:0], starts[:0], values[:0])]
        length, steps_left = 0, MAX_STEPS_PER_BYTE * len(text) + MAX_KEY_BYTES**2
        while len(starts):
            steps_left -= len(starts)
            if length > MAX_KEY_BYTES or steps_left < 0:
                raise LimitError(
                    f"the model's pieces are longer than {MAX_KEY_BYTES:,} bytes, or overlap by more than "
                    f"{MAX_STEPS_PER_BYTE} on average"
                )
            nodes, length = self.children(nodes, text[starts + length]), length + 1
            is_key = values[nodes] >= 0
            found.append((starts[is_key], starts[is_key] + length, values[nodes[is_key]]))
            goes_on = is_open[starts + length] & (nodes != self.dead_end)
            starts, nodes = starts[goes_on], nodes[goes_on]
        starts, ends, ids = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(starts, kind="stable")
        return starts[order], ends[order], ids[order]
