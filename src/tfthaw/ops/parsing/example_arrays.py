"""Reads many serialized examples at once, with NumPy on their bytes.

It knows only the encoding that protobuf libraries write. Anything else, errors included, is left to
`example_messages`.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.formats.strings import object_array
from tfthaw.ops.common.grouping import ranges, splits_of
from tfthaw.ops.parsing.columns import ABSENT, Column, FeatureSpec
from tfthaw.ops.strings import rows

_FIRST, _SECOND, _THIRD = 0x0A, 0x12, 0x1A  # the tags of fields that start with their length
_LIST_TAGS = {dtypes.string: _FIRST, dtypes.float32: _SECOND, dtypes.int64: _THIRD}
_SHORT = 128  # bytes; names, and the strings that are cut out together, are at most this long
_MASKS = np.tri(_SHORT + 1, _SHORT, -1, np.uint8) * np.uint8(0xFF)  # row n keeps the first n bytes
_MULTIPLIERS = np.array([pow(0x9E3779B97F4A7C15, 1 + n, 2**64) for n in range(_SHORT // 8)], np.uint64)


class Irregular(Exception):
    """The records need the general reader."""


def _expect(condition: Array | bool) -> None:
    if not (condition if isinstance(condition, bool) else np.count_nonzero(condition) == condition.size):
        raise Irregular


class _Buffer:
    """Records, end to end. Positions come in vectors, and each step handles all of them."""

    def __init__(self, records: list[bytes]) -> None:
        self.data = b"".join([*records, bytes(2 * _SHORT)])  # reads may run a little past the end
        self.bytes = np.frombuffer(self.data, np.uint8)
        self._after_tag = self.bytes[1:]

    def windows(self, dtype: str) -> Array:
        """The value that starts at each byte."""
        return np.ndarray(len(self.data) - _SHORT, dtype, self.data, strides=1)

    def field(self, tag: int, positions: Array) -> tuple[Array, Array]:
        """Where the contents of the fields at these positions start and end."""
        _expect(self.bytes.take(positions) == tag)
        first = self._after_tag.take(positions)
        starts = positions + 2
        if first.tobytes().isascii():
            return starts, starts + first
        sizes, longer = (first & 0x7F).astype(np.int64), np.flatnonzero(first >= 0x80)
        for shift in (7, 14, 21, 28):
            byte = self.bytes.take(starts[longer])
            sizes[longer] |= (byte & 0x7F).astype(np.int64) << shift
            starts[longer] += 1
            longer = longer[byte >= 0x80]
            if not longer.size:
                return starts, starts + sizes
        raise Irregular

    def only_field(self, tag: int, starts: Array, ends: Array) -> Array:
        """Where the contents start, in messages that hold one field or nothing."""
        is_filled = starts < ends
        if np.count_nonzero(is_filled) < len(starts):
            starts = starts.copy()
            starts[is_filled] = self.only_field(tag, starts[is_filled], ends[is_filled])
            return starts
        inner_starts, inner_ends = self.field(tag, starts)
        _expect(inner_ends == ends)
        return inner_starts

    def repeated(self, positions: Array, limits: Array) -> Iterator[tuple[Array, Array, Array]]:
        """The first field of every message, then the second, ...: whose it is, its start and its end."""
        owners = np.arange(len(positions))
        credit = 64.0  # a step costs as much as reading some fields one by one
        while True:
            goes_on = positions < limits
            if np.count_nonzero(goes_on) < len(owners):
                _expect(positions <= limits)
                owners, positions, limits = owners[goes_on], positions[goes_on], limits[goes_on]
            if not owners.size:
                return
            credit += len(owners) / 16 - 1
            _expect(credit > 0)
            starts, positions = self.field(_FIRST, positions)
            yield owners, starts, positions

    def padded(self, starts: Array, sizes: Array, width: int) -> Array:
        """A row of 8-byte words for each string, filled up with zeros."""
        words = self.windows(f"V{width}")[starts].view("<u8").reshape(-1, width // 8)
        words &= np.ascontiguousarray(_MASKS[: width + 1, :width]).view("<u8").take(sizes, 0, mode="clip")
        return words

    def slices(self, starts: Array, ends: Array) -> list[bytes]:
        data = self.data
        return [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]

    def strings(self, starts: Array, ends: Array) -> Array:
        sizes = ends - starts
        width = min(int(sizes.max(initial=0)) // 8 * 8 + 8, _SHORT)
        strings = self.padded(starts, sizes, width).view(f"S{width}").ravel().astype(object)
        # NumPy drops the zero bytes that a string ends with.
        others = np.flatnonzero((sizes > width) | (self.bytes.take(ends - 1) == 0) & (sizes > 0))
        strings[others] = object_array(self.slices(starts[others], ends[others]))
        return strings

    def joined(self, starts: Array, sizes: Array) -> Array:
        if sizes.sum() > 32 * len(sizes):
            return np.frombuffer(b"".join(self.slices(starts, starts + sizes)), np.uint8)
        return self.bytes.take(ranges(starts, sizes))


def _bytes_lists(buffer: _Buffer, starts: Array, ends: Array) -> tuple[Array, Array]:
    steps = list(buffer.repeated(starts, ends))
    counts = np.zeros(len(starts), np.int64)
    for owners, _, _ in steps:
        counts[owners] += 1
    if len(steps) == 1:
        return buffer.strings(*steps[0][1:]), counts
    splits = splits_of(counts)
    starts, ends = np.empty((2, splits[-1]), np.int64)
    for step, (owners, step_starts, step_ends) in enumerate(steps):
        places = splits[owners] + step
        starts[places], ends[places] = step_starts, step_ends
    return buffer.strings(starts, ends), counts


def _float_lists(buffer: _Buffer, starts: Array, ends: Array) -> tuple[Array, Array]:
    starts = buffer.only_field(_FIRST, starts, ends)
    sizes = ends - starts
    _expect(sizes & 3 == 0)
    if sizes.max(initial=0) <= 4:
        return buffer.windows("<f4")[starts[sizes > 0]], sizes >> 2
    return buffer.joined(starts, sizes).view("<f4"), sizes >> 2


def _int64_lists(buffer: _Buffer, starts: Array, ends: Array) -> tuple[Array, Array]:
    starts = buffer.only_field(_FIRST, starts, ends)
    sizes = ends - starts
    packed = buffer.joined(starts, sizes)
    is_last = packed < 0x80
    if is_last.all():
        return packed.astype(np.int64), sizes
    _expect(buffer.bytes.take(ends - 1) < 0x80)
    lasts = np.flatnonzero(is_last)
    widths = np.diff(lasts, prepend=-1)
    _expect(widths <= 10)
    values, longer = packed.take(lasts).astype(np.int64), np.flatnonzero(widths > 1)
    for back in range(1, widths.max()):
        values[longer] = values[longer] << 7 | packed.take(lasts[longer] - back) & 0x7F
        longer = longer[widths[longer] > back + 1]
    return values, np.diff(splits_of(is_last)[splits_of(sizes)])


_LIST_READERS = {dtypes.string: _bytes_lists, dtypes.float32: _float_lists, dtypes.int64: _int64_lists}


class ArrayReader:
    """Reads certain features."""

    def __init__(self, specs: dict[bytes, FeatureSpec]) -> None:
        self._keys = list(specs)
        self._by_dtype: dict[DType, list[int]] = {}
        for position, spec in enumerate(specs.values()):
            self._by_dtype.setdefault(spec.dtype, []).append(position)
        longest = max(map(len, self._keys), default=_SHORT)
        self._is_able = longest < _SHORT
        self._width = min(longest // 8 * 8 + 8, _SHORT)
        self._words = np.array(self._keys, f"S{self._width}").view("<u8").reshape(-1, self._width // 8)
        self._sizes = rows.sizes_of(self._keys)
        hashes = self._hashes(self._words)
        self._order = np.argsort(hashes)
        self._sorted_hashes = hashes[self._order]

    def _hashes(self, words: Array) -> Array:
        return words @ _MULTIPLIERS[: self._width // 8]

    def read(self, records: list[bytes]) -> list[Column]:
        _expect(self._is_able)
        buffer = _Buffer(records)
        bounds = splits_of(rows.sizes_of(records))
        steps = list(buffer.repeated(buffer.only_field(_FIRST, bounds[:-1], bounds[1:]), bounds[1:]))
        _expect(bool(steps))
        owners, starts, ends = map(np.concatenate, zip(*steps, strict=True))
        key_starts, key_ends = buffer.field(_FIRST, starts)
        _expect(key_ends < ends)
        starts, value_ends = buffer.field(_SECOND, key_ends)
        _expect(value_ends == ends)
        entries = self._entries(buffer, key_starts, key_ends - key_starts, owners, len(records))
        columns: dict[int, Column] = {}
        for dtype, positions in self._by_dtype.items():
            chosen = entries[positions].ravel()
            is_present = (chosen >= 0) & (starts[chosen] < ends[chosen])
            chosen = chosen[is_present]
            list_ends = ends[chosen]
            list_starts = buffer.only_field(_LIST_TAGS[dtype], starts[chosen], list_ends)
            values, counts = _LIST_READERS[dtype](buffer, list_starts, list_ends)
            lengths = np.full(len(is_present), ABSENT)
            lengths[is_present] = counts
            columns.update(zip(positions, _split(values, lengths.reshape(len(positions), -1)), strict=True))
        return [columns[position] for position in range(len(columns))]

    def _entries(self, buffer: _Buffer, starts: Array, sizes: Array, owners: Array, count: int) -> Array:
        """For each feature and example, the number of the last entry with that name, or -1."""
        words = buffer.padded(starts, sizes, self._width)
        hashes = self._hashes(words)
        places = self._sorted_hashes[:-1].searchsorted(hashes)
        is_wanted = self._sorted_hashes.take(places) == hashes
        numbers = np.arange(len(starts))
        if not is_wanted.all():
            numbers = numbers[is_wanted]
            places, words, sizes, owners = (part.take(numbers, 0) for part in (places, words, sizes, owners))
        features = self._order.take(places)
        _expect(self._words.take(features, 0) == words)
        _expect(self._sizes.take(features) == sizes)
        entries = np.full(len(self._keys) * count, -1)
        entries[features * count + owners] = numbers
        return entries.reshape(-1, count)


def _split(values: Array, lengths: Array) -> Iterator[Column]:
    bounds = splits_of(np.maximum(lengths, 0).sum(axis=1)).tolist()
    extremes = zip(lengths.min(axis=1).tolist(), lengths.max(axis=1).tolist(), strict=True)
    for (start, end), row, (least, most) in zip(pairwise(bounds), lengths, extremes, strict=True):
        yield Column(values[start:end], least if least == most else row)
