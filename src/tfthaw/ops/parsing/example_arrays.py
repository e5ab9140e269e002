"""Reads many serialized examples at once, with NumPy on their bytes.

It knows only the encoding that protobuf libraries write. Anything else, errors included, is left to
`example_messages`.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.formats.wire import Damage, read_varint
from tfthaw.ops.common.grouping import splits_of
from tfthaw.ops.parsing.columns import ABSENT, Column, FeatureSpec
from tfthaw.ops.strings import rows
from tfthaw.runtime.packed import MAX_WIDTH, SLACK, PackedStrings

_FIRST, _SECOND, _THIRD = 0x0A, 0x12, 0x1A  # the tags of fields that start with their length
_TWO = np.array(2)  # NumPy would convert a plain number in each call
_LIST_TAGS = {dtypes.string: _FIRST, dtypes.float32: _SECOND, dtypes.int64: _THIRD}
_MULTIPLIERS = np.array([pow(0x9E3779B97F4A7C15, 1 + n, 2**64) for n in range(MAX_WIDTH // 8)], np.uint64)
_WORTH_A_STEP = 40  # messages; Python reads a field of fewer sooner than NumPy
_VARINT_BYTES = 2**15  # at once, so that the numbers stay in the cache
_PAYLOADS = np.array([int.from_bytes(b"\x7f" * min(width, 8)) for width in range(11)], np.uint64)
_GAPS = np.array(
    [[1, 0xFF00FF00FF00FF00], [2, 0xFFFF0000FFFF0000], [4, 0xFFFFFFFF00000000]], np.uint64
).tolist()

Groups = list[tuple[DType, int, int]]  # the range of rows that have each dtype


class Irregular(Exception):
    """The records need the general reader."""


def _expect(condition: Array | bool) -> None:
    if not (condition if isinstance(condition, bool) else np.count_nonzero(condition) == condition.size):
        raise Irregular


class _Buffer:
    """Records, end to end. Positions come in vectors, and each step handles all of them."""

    def __init__(self, records: list[bytes]) -> None:
        sizes = rows.sizes_of(records)
        self.ends = sizes.cumsum()
        self.starts = self.ends - sizes
        self.packed = PackedStrings(b"".join([*records, SLACK]), self.starts, sizes, sizes.shape)
        self.bytes = np.frombuffer(self.packed.data, np.uint8)
        self._after_tag = self.bytes[1:]

    def field(self, tag: int, positions: Array) -> tuple[Array, Array]:
        """Where the contents of the fields at these positions start and end."""
        if self.bytes.take(positions).tobytes() != tag.to_bytes() * len(positions):
            raise Irregular
        first = self._after_tag.take(positions)
        starts = positions + _TWO
        if first.tobytes().isascii():
            return starts, starts + first.astype(np.int64)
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

    def repeated(self, positions: Array, limits: Array) -> tuple[Array, Array, Array]:
        """The fields of these messages, each message's in order: whose they are, their starts and ends."""
        owners, steps = np.arange(len(positions)), []
        while True:
            goes_on = positions < limits
            if np.count_nonzero(goes_on) < len(owners):
                _expect(positions <= limits)
                owners, positions, limits = owners[goes_on], positions[goes_on], limits[goes_on]
            if len(owners) < _WORTH_A_STEP:
                break
            starts, positions = self.field(_FIRST, positions)
            steps.append((owners, starts, positions))
        if owners.size or not steps:
            steps.append(self._one_by_one(owners, positions, limits))
        return steps[0] if len(steps) == 1 else tuple(map(np.concatenate, zip(*steps, strict=True)))  # type: ignore[return-value]

    def _one_by_one(self, owners: Array, positions: Array, limits: Array) -> tuple[Array, Array, Array]:
        data, counts = self.packed.data, [0]
        bounds: list[int] = []
        with suppress(Damage):
            for position, limit in zip(positions.tolist(), limits.tolist(), strict=True):
                while position < limit and data[position] == _FIRST:
                    size, start = data[position + 1], position + 2
                    if size >= 0x80:
                        size, start = read_varint(data, position + 1)
                    position = start + size
                    bounds += start, position
                _expect(position == limit)
                counts.append(len(bounds) // 2)
        _expect(len(counts) > len(owners))
        ends, found = np.array(counts), np.array(bounds, np.int64)
        return owners.repeat(ends[1:] - ends[:-1]), found[::2], found[1::2]

    def elements(self, starts: Array, ends: Array) -> tuple[Array, Array, Array]:
        """The starts and ends of the fields of these messages, in order, and how many each has."""
        owners, field_starts, field_ends = self.repeated(starts, ends)
        if np.count_nonzero(owners[1:] < owners[:-1]):
            order = owners.argsort(kind="stable")
            field_starts, field_ends = field_starts.take(order), field_ends.take(order)
        return field_starts, field_ends, np.bincount(owners, minlength=len(starts))

    def sequence_parts(self) -> list[tuple[Array, Array]]:
        """The starts and ends of the contexts, and those of the feature lists, in SequenceExamples."""
        parts, positions = [], self.starts
        for tag in (_FIRST, _SECOND):
            has_it = (positions < self.ends) & (self.bytes.take(positions) == tag)
            starts, positions = positions.copy(), positions.copy()
            starts[has_it], positions[has_it] = self.field(tag, positions[has_it])
            _expect(positions <= self.ends)
            parts.append((starts, positions))
        _expect(positions == self.ends)
        return parts


def _bytes_lists(buffer: _Buffer, starts: Array, ends: Array) -> tuple[Array, Array]:
    starts, ends, counts = buffer.elements(starts, ends)
    return np.asarray(buffer.packed.spans(starts, ends - starts)), counts


def _float_lists(buffer: _Buffer, starts: Array, ends: Array) -> tuple[Array, Array]:
    starts = buffer.only_field(_FIRST, starts, ends)
    sizes = ends - starts
    _expect(sizes & 3 == 0)
    if len(sizes) and (size := sizes.item(0)) and not np.count_nonzero(sizes != size):
        data = buffer.packed.data
        values = np.ndarray(len(data) - size, f"V{size}", data, strides=1)[starts]
    else:
        values = buffer.packed.spans(starts, sizes).concatenated()
    return values.view("<f4"), sizes >> 2


def _int64_lists(buffer: _Buffer, starts: Array, ends: Array) -> tuple[Array, Array]:
    starts = buffer.only_field(_FIRST, starts, ends)
    _expect(buffer.bytes.take(ends - 1).tobytes().isascii())
    sizes = ends - starts
    bounds, joined = splits_of(sizes), buffer.packed.spans(starts, sizes).concatenated()
    if len(joined) <= _VARINT_BYTES:
        return _varints(joined, bounds, sizes)
    cuts = dict.fromkeys(bounds.searchsorted(np.arange(0, len(joined), _VARINT_BYTES)).tolist())
    parts = [
        _varints(
            joined[bounds[first] : bounds[last]], bounds[first : last + 1] - bounds[first], sizes[first:last]
        )
        for first, last in pairwise([*cuts, len(sizes)])
    ]
    values, counts = map(np.concatenate, zip(*parts, strict=True))
    return values, counts


def _varints(joined: Array, bounds: Array, sizes: Array) -> tuple[Array, Array]:
    """The numbers in these bytes, and how many lie between each two bounds."""
    data = joined.tobytes()
    if data.isascii():
        return joined.astype(np.int64), sizes
    is_first = np.empty(len(data) + 1, bool)
    is_first[0] = True
    np.less(joined, 0x80, out=is_first[1:])
    firsts = is_first.nonzero()[0]
    before = firsts.searchsorted(bounds)
    firsts, widths = firsts[:-1], firsts[1:] - firsts[:-1]
    _expect((widest := np.maximum.reduce(widths).item()) <= 10)
    windows = np.ndarray(len(data), "V8", data + bytes(8), strides=1)
    values = windows[firsts].view("<u8")
    values &= _PAYLOADS.take(widths)
    for gap, upper in _GAPS[: (widest - 1).bit_length()]:  # groups of 7 bits become 14, 28 and 56
        high = values & upper
        values ^= high
        high >>= gap
        values |= high
    if widest > 8:
        longer = (widths > 8).nonzero()[0]
        rest = windows[firsts[longer] + 8].view("<u8") & _PAYLOADS.take(widths[longer] - 8)
        values[longer] |= (rest & 0x7F) << 56 | rest >> 8 << 63
    return values.view(np.int64), before[1:] - before[:-1]


_LIST_READERS = {dtypes.string: _bytes_lists, dtypes.float32: _float_lists, dtypes.int64: _int64_lists}


def _features(buffer: _Buffer, dtype: DType, starts: Array, ends: Array) -> tuple[Array, Array]:
    """The values of these Feature messages, and how many each has. An empty message counts as absent."""
    is_present = starts < ends
    if np.count_nonzero(is_present) == len(starts):
        return _LIST_READERS[dtype](buffer, buffer.only_field(_LIST_TAGS[dtype], starts, ends), ends)
    lengths, present = np.full(len(starts), ABSENT), is_present.nonzero()[0]
    values, lengths[present] = _features(buffer, dtype, starts.take(present), ends.take(present))
    return values, lengths


class ArrayReader:
    """Reads certain features."""

    def __init__(self, specs: Sequence[FeatureSpec], is_sequence: bool) -> None:
        self._is_sequence = is_sequence
        self._maps = [
            _Map({position: spec for position, spec in enumerate(specs) if spec.in_sequence == in_sequence})
            for in_sequence in (False, True)[: 1 + is_sequence]
        ]

    def read(self, records: list[bytes]) -> list[Column]:
        buffer = _Buffer(records)
        if self._is_sequence:
            parts = buffer.sequence_parts()
        else:
            parts = [(buffer.only_field(_FIRST, buffer.starts, buffer.ends), buffer.ends)]
        columns: dict[int, Column] = {}
        for wanted, part, read in zip(self._maps, parts, (_columns, _list_columns), strict=False):
            found = read(buffer, wanted.groups, *wanted.locate(buffer, *part))
            columns.update(zip(wanted.positions, found, strict=True))
        return [columns[position] for position in range(len(columns))]


class _Map:
    """Finds the entries with certain names, in the maps of features or of feature lists."""

    def __init__(self, specs: dict[int, FeatureSpec]) -> None:
        self.groups: Groups = []
        self.positions: list[int] = []  # of the spec that each row stands for
        for dtype in _LIST_TAGS:
            if chosen := [position for position, spec in specs.items() if spec.dtype is dtype]:
                self.groups.append((dtype, len(self.positions), len(self.positions) + len(chosen)))
                self.positions += chosen
        keys = [specs[position].key for position in self.positions]
        longest = max(map(len, keys), default=0)
        self._is_able = longest < MAX_WIDTH
        self._width = min(longest // 8 * 8 + 8, MAX_WIDTH)
        self._words = np.array(keys, f"S{self._width}").view("<u8").reshape(-1, self._width // 8)
        self._sizes = rows.sizes_of(keys)
        hashes = self._hashes(self._words)
        self._order = np.argsort(hashes)
        self._sorted_hashes = hashes[self._order]

    def _hashes(self, words: Array) -> Array:
        return words @ _MULTIPLIERS[: self._width // 8]

    def locate(self, buffer: _Buffer, starts: Array, ends: Array) -> tuple[Array, Array]:
        """For each name, a row of where its last value in each map starts and ends; 0 if there is none."""
        _expect(self._is_able)
        count = len(starts)
        owners, starts, ends = buffer.repeated(starts, ends)
        key_starts, key_ends = buffer.field(_FIRST, starts)
        _expect(key_ends < ends)
        starts, value_ends = buffer.field(_SECOND, key_ends)
        _expect(value_ends == ends)
        found_starts, found_ends = np.zeros((2, len(self._sizes) * count), np.int64)
        if self.groups:
            names, numbers = self._names(buffer.packed.spans(key_starts, key_ends - key_starts))
            places = names * count + owners[numbers]
            found_starts[places], found_ends[places] = starts[numbers], ends[numbers]
        return found_starts.reshape(-1, count), found_ends.reshape(-1, count)

    def _names(self, keys: PackedStrings) -> tuple[Array, Array | slice]:
        """The number of each wanted key's name, and which keys those are."""
        words, sizes = keys.padded(self._width), keys.lengths
        hashes = self._hashes(words)
        places = self._sorted_hashes[:-1].searchsorted(hashes)
        is_wanted = self._sorted_hashes.take(places) == hashes
        numbers: Array | slice = slice(None)
        if np.count_nonzero(is_wanted) < keys.size:
            numbers = is_wanted.nonzero()[0]
            places, words, sizes = (part.take(numbers, 0) for part in (places, words, sizes))
        names = self._order.take(places)
        _expect(self._words.take(names, 0) == words)
        _expect(self._sizes.take(names) == sizes)
        return names, numbers


def _columns(buffer: _Buffer, groups: Groups, starts: Array, ends: Array) -> Iterator[Column]:
    for dtype, first, last in groups:
        values, lengths = _features(buffer, dtype, starts[first:last].ravel(), ends[first:last].ravel())
        lengths = lengths.reshape(last - first, -1)
        if len(values) == lengths.size and not np.count_nonzero(lengths != 1):
            yield from (Column(row, 1) for row in values.reshape(lengths.shape))
            continue
        bounds = splits_of(np.maximum(lengths, 0).sum(axis=1)).tolist()
        extremes = zip(lengths.min(axis=1).tolist(), lengths.max(axis=1).tolist(), strict=True)
        for (start, end), row, (least, most) in zip(pairwise(bounds), lengths, extremes, strict=True):
            yield Column(values[start:end], least if least == most else row)


def _list_columns(buffer: _Buffer, groups: Groups, starts: Array, ends: Array) -> Iterator[Column]:
    step_starts, step_ends, counts = buffer.elements(starts.ravel(), ends.ravel())
    counts = counts.reshape(starts.shape)
    steps, bounds = np.where(ends > 0, counts, ABSENT), splits_of(counts.sum(axis=1)).tolist()
    for dtype, first, last in groups:
        chosen = slice(bounds[first], bounds[last])
        values, lengths = _features(buffer, dtype, step_starts[chosen], step_ends[chosen])
        for row in range(first, last):
            own = lengths[bounds[row] - chosen.start : bounds[row + 1] - chosen.start]
            is_single = np.count_nonzero(own == 1) == len(own)
            size = len(own) if is_single else np.maximum(own, 0).sum()
            yield Column(values[:size], 1 if is_single else own, steps[row])
            values = values[size:]
