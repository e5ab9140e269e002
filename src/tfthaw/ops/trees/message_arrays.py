"""Reads many small protobuf messages at once, with NumPy on their bytes.

A forest has millions of nodes, and visiting each in Python would take longer than all else in loading it.
"""

from typing import NamedTuple, Self

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.formats.wire import MAX_VARINT_SIZE
from tfthaw.ops.common.grouping import ranges, splits_of
from tfthaw.ops.trees.schemas import expect

MAX_FIELDS = 64  # in one message
PADDING = bytes(3 * MAX_VARINT_SIZE)  # after the data, since reads may run a little past the end

MESSAGES_AT_ONCE = 2**13  # so that their bytes stay in the cache from one field to the next
_SIZED = 2  # the wire type of a field that starts with its length
_FIXED_SIZES = np.array([0, 8, 0, -1, -1, 4, -1, -1])  # by wire type; negative for those that no file uses


def _varints(data: Array, positions: Array) -> tuple[Array, Array]:
    """The numbers at these positions, and the positions after them."""
    first = data.take(positions)
    values, after, longer = (first & 0x7F).astype(np.int64), positions + 1, np.flatnonzero(first >= 0x80)
    for shift in range(7, 7 * MAX_VARINT_SIZE, 7):
        if not longer.size:
            break
        byte = data.take(after[longer])
        values[longer] |= (byte & 0x7F).astype(np.int64) << shift
        after[longer] += 1
        longer = longer[byte >= 0x80]
    expect(not longer.size, "a number does not end")
    return values, after


class Spans(NamedTuple):
    """A stretch of `data` for each of many messages, or for a field of each. An absent one starts at 0."""

    data: Array
    starts: Array
    ends: Array

    @property
    def is_present(self) -> Array:
        return self.starts > 0

    def at(self, chosen: Array | slice) -> Self:
        if isinstance(chosen, np.ndarray):
            chosen = np.flatnonzero(chosen)  # NumPy is slow to apply an irregular mask
        return self._replace(starts=self.starts[chosen], ends=self.ends[chosen])

    def fields(self, *numbers: int) -> list[Self]:
        """The contents of these fields. A repeated one must be packed, as YDF's are."""
        slots = np.full(max(numbers) + 2, len(numbers))  # the last slot takes the other fields
        slots[list(numbers)] = np.arange(len(numbers))
        bounds = np.empty((2, len(numbers), len(self.starts)), np.int64)
        for first in range(0, len(self.starts), MESSAGES_AT_ONCE):
            part = slice(first, first + MESSAGES_AT_ONCE)
            bounds[..., part] = self.at(part)._bounds(slots, len(numbers))
        return [self._replace(starts=starts, ends=ends) for starts, ends in zip(*bounds, strict=True)]

    def _bounds(self, slots: Array, count: int) -> Array:
        """[2, count, messages]: where the field in each slot starts and ends."""
        starts, ends = bounds = np.zeros((2, count + 1, len(self.starts)), np.int64)
        owners, positions, limits = np.arange(len(self.starts)), self.starts, self.ends
        for _ in range(MAX_FIELDS + 1):
            if not (goes_on := positions < limits).all():
                expect(positions <= limits, "a field runs past the end of its node")
                kept = np.flatnonzero(goes_on)
                owners, positions, limits = owners[kept], positions[kept], limits[kept]
            if not owners.size:
                break
            tags, begins = _varints(self.data, positions)
            kinds = tags & 7
            sizes = _FIXED_SIZES.take(kinds)
            if not sizes.all():
                open_ended = np.flatnonzero(sizes == 0) if sizes.any() else slice(None)
                heads, is_sized = begins[open_ended], kinds[open_ended] == _SIZED
                values, after = _varints(self.data, heads)
                sizes[open_ended] = np.where(is_sized, values, after - heads)
                begins[open_ended] = np.where(is_sized, after, heads)
            expect(sizes.view(np.uint64) <= len(self.data), "a node cannot be decoded")
            places = slots.take(tags >> 3, mode="clip") * len(self.starts) + owners
            is_again = (starts.take(places) > 0) & (places < count * len(self.starts))
            expect(~is_again, "a node has a field twice")
            positions = begins + sizes
            starts.ravel()[places], ends.ravel()[places] = begins, positions
        expect(not owners.size, f"a node has more than {MAX_FIELDS} fields")
        return bounds[:, :count]

    def integers(self) -> Array:
        return np.where(self.is_present, _varints(self.data, self.starts)[0], 0)

    def floats(self, dtype: str = "<f4") -> Array:
        at_each_byte = np.ndarray(len(self.data) - 8, dtype, self.data, strides=1)
        return np.where(self.is_present, at_each_byte[self.starts], 0)

    def packed(self, dtype: str) -> tuple[Array, Array]:
        """All numbers of a fixed size, and how many each span holds."""
        counts, spare = np.divmod(self.ends - self.starts, np.dtype(dtype).itemsize)
        expect(spare == 0, "a list of numbers is cut short")
        return self.data.take(ranges(self.starts, self.ends - self.starts)).view(dtype), counts

    def packed_integers(self) -> tuple[Array, Array]:
        content, sizes = self.packed("u1")
        is_last, bounds = content < 0x80, splits_of(sizes)
        expect(is_last[bounds[1:][sizes > 0] - 1], "a number does not end")
        firsts = np.concatenate([[0], np.flatnonzero(is_last) + 1])[:-1]
        return _varints(content, firsts)[0], np.diff(splits_of(is_last)[bounds])
