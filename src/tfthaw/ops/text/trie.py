"""The double-array tries of darts-clone, over bytes."""

from functools import cached_property

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import LimitError
from tfthaw.ops.common.grouping import ranges, splits_of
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

    def items(self, longest: int) -> list[tuple[Array, Array]] | None:
        """By length, a matrix with a key in each row, and their values. None if one is longer, or shared."""
        units = np.flatnonzero(self._labels[: self.dead_end] < 256)
        parents = units ^ self._labels[units]  # their bases
        units, counts = units[parents.argsort()], np.bincount(parents, minlength=len(self._bases))
        firsts, groups, room = splits_of(counts), list[tuple[Array, Array]](), self.dead_end
        nodes, keys = np.zeros(1, np.intp), np.empty((1, 0), np.uint8)
        for _ in range(longest + 1):
            bases = self._bases[nodes]
            if not (total := counts[bases].sum()):
                return groups
            if (room := room - total) < 0:
                break
            nodes = units[ranges(firsts[bases], counts[bases])]
            keys = np.column_stack([keys.repeat(counts[bases], 0), self._labels[nodes].astype(np.uint8)])
            if len(ended := np.flatnonzero(self.values[nodes] >= 0)):
                groups.append((keys[ended], self.values[nodes[ended]]))
        return None

    @cached_property
    def _is_opening(self) -> Array:
        """For two bytes, as a little-endian number: whether a key can start where they do."""
        labels = np.arange(256, dtype=np.uint8)
        firsts = self.children(np.zeros(256, np.intp), labels)
        return np.ravel(
            (self.values[firsts] >= 0) | (self.children(firsts, labels[:, None]) != self.dead_end)
        )

    def matches(self, data: bytes, splits: Array) -> tuple[Array, Array, Array]:
        """The start, end and value of each key within a row of `data`, shorter keys first."""
        text = np.frombuffer(data + b"\0", np.uint8)
        is_open = np.ones(len(text), bool)  # whether a key can go on there
        is_open[splits] = False
        ends = np.flatnonzero(self._is_opening.take(np.ndarray(len(data), "<u2", text, strides=1)))
        nodes, found = np.zeros_like(ends), [(ends[:0], ends[:0], self.values[:0])]
        length, steps_left = 0, MAX_STEPS_PER_BYTE * len(data) + MAX_KEY_BYTES**2
        while len(ends):
            steps_left -= len(ends)
            if length > MAX_KEY_BYTES or steps_left < 0:
                raise LimitError(
                    f"the model's pieces are longer than {MAX_KEY_BYTES:,} bytes, or overlap by more than "
                    f"{MAX_STEPS_PER_BYTE} on average"
                )
            labels, ends, length = text.take(ends), ends + 1, length + 1
            nodes = self._bases.take(nodes) ^ labels
            exists, values = self._labels.take(nodes) == labels, self.values.take(nodes)
            keys, going = (exists & (values >= 0)).nonzero()[0], (exists & is_open.take(ends)).nonzero()[0]
            found.append(((key_ends := ends.take(keys)) - length, key_ends, values.take(keys)))
            ends, nodes = ends.take(going), nodes.take(going)
        starts, ends, values = map(np.concatenate, zip(*found, strict=True))
        return starts, ends, values

    def ordered_matches(self, data: bytes, splits: Array) -> Array:
        """[3, keys]: the same in the order of starts, then ends."""
        found = np.array(self.matches(data, splits))
        return found[:, found[0].argsort(kind="stable")]
