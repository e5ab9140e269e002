"""V2 checkpoints ("tensor bundles"): an index that locates each tensor in one of the data files.

This module reads the index, without NumPy. `shards` reads the data.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import FormatError, TfthawError, UnsupportedError
from tfthaw.formats import storage
from tfthaw.formats.ckpt import slices
from tfthaw.formats.ckpt.reader import StoredTensor
from tfthaw.formats.ckpt.table import Table, build_table
from tfthaw.formats.shapes import checked_shape
from tfthaw.formats.snapshot import changed
from tfthaw.formats.wire import Damage, crc32c, masked, parse, read_varint
from tfthaw.proto import BundleEntryProto, BundleHeaderProto, TensorSliceProto

if TYPE_CHECKING:
    from tfthaw.formats.ckpt.shards import Shards

FORMAT_VERSION = 1
HEADER_KEY = b""
MAX_SHARDS = 99_999  # what five digits can number


def index_path(prefix: Path) -> Path:
    return storage.with_ending(prefix, ".index")


def shard_path(index: Path, number: int, count: int) -> Path:
    return index.parent / f"{index.name.removesuffix('.index')}.data-{number:05}-of-{count:05}"


def with_shard_count(index: bytes, count: int) -> bytes:
    """The same index, for data files that are named after another count."""
    entries = _table_items(index)
    header = BundleHeaderProto.FromString(entries[HEADER_KEY])
    header.num_shards = count
    return build_table({**entries, HEADER_KEY: header.SerializeToString()}.items())


def _table_items(data: bytes) -> dict[bytes, bytes]:
    return Table(lambda offset, size: data[offset : offset + size], len(data)).items()


class Entry(NamedTuple):
    """One entry of the index. It has either bytes in a shard, or slices, which are entries of their own."""

    dtype: DType
    shape: tuple[int, ...]
    shard: int
    offset: int
    size: int
    checksum: int
    slices: list[TensorSliceProto]


class BundleReader:
    version = 2

    def __init__(self, index: Path) -> None:
        self._index = index
        data = storage.read_file(self._index)
        self._index_crc = crc32c(data)
        try:
            stored = _table_items(data)
            self._header = self._parse_header(stored.pop(HEADER_KEY, None))
        except Damage as damage:
            raise damage.within(self._index) from None
        # Entries stay encoded until they are asked for.
        self._entries: dict[str, bytes] = {}
        self._decoded: dict[str, Entry] = {}
        self._slice_entries: dict[bytes, bytes] = {}
        for key, value in stored.items():
            if key.startswith(slices.SLICE_KEY_START):
                self._slice_entries[key] = value
            else:
                self._entries[slices.decode_key(key)] = value

    def _parse_header(self, data: bytes | None) -> BundleHeaderProto:
        if data is None:
            raise Damage("it has no header")
        header = parse(BundleHeaderProto, data)
        if not 0 <= header.num_shards <= MAX_SHARDS or header.endianness not in (0, 1):
            raise Damage("its header is not that of a checkpoint index")
        if header.version.min_consumer > FORMAT_VERSION:
            raise UnsupportedError(f"{self._index} is in a newer format than tfthaw knows. Upgrade tfthaw.")
        return header

    @property
    def keys(self) -> Collection[str]:
        return self._entries

    @property
    def shard_count(self) -> int:
        return self._header.num_shards

    @property
    def files(self) -> list[Path]:
        count = self.shard_count
        return [self._index, *(shard_path(self._index, number, count) for number in range(count))]

    def info(self, key: str) -> StoredTensor:
        entry = self._named(key)
        if not entry.slices:
            return StoredTensor(entry.dtype.name, entry.shape, entry.size)
        pieces = self._pieces(key, entry)
        size = sum(piece.size for _, piece in pieces)
        return StoredTensor(entry.dtype.name, entry.shape, size, tuple(extents for extents, _ in pieces))

    def read(self, key: str, verify: bool, buffer: Array | None = None) -> Array:
        entry = self._named(key)
        try:
            if entry.slices:
                return self._shards.assemble(key, entry, self._pieces(key, entry), verify)
            return self._shards.read(key, entry, verify, buffer)
        except Damage as damage:
            raise damage.within(self._index, repr(key)) from None
        except TfthawError:
            self._check_not_replaced()
            raise

    def view(self, key: str, verify: bool) -> Array:
        array = self._shards.map(self._named(key))
        if array is None:
            array = self.read(key, verify)
            array.flags.writeable = False
        return array

    def check(self, key: str) -> None:
        if not self._shards.is_sound(self._named(key)):
            self.read(key, True)

    def single_string(self, key: str) -> bytes | None:
        """A scalar string, read without NumPy. None if it needs `read`, be it to say what is wrong."""
        entry = self._named(key)
        path = shard_path(self._index, entry.shard, self._header.num_shards)
        with suppress(TfthawError, OverflowError):
            if 0 <= entry.offset <= entry.offset + entry.size <= storage.file_size(path):
                data = storage.read_range(path, entry.offset, entry.size)
                length, start = read_varint(data, 0)
                crc = crc32c(data[start:], crc32c(length.to_bytes(4, "little")))
                if masked(crc) == entry.checksum and start + 4 + length == len(data) and not entry.slices:
                    return data[start + 4 :]
        return None

    def file_problems(self) -> Iterator[str]:
        return self._shards.problems()

    @cached_property
    def _shards(self) -> Shards:
        from tfthaw.formats.ckpt.shards import Shards

        return Shards(self._index, self._header, partial(_variants, self._index, self._entries))

    def _named(self, key: str) -> Entry:
        if (entry := self._decoded.get(key)) is None:
            entry = self._decoded[key] = _entry(self._index, key, self._entries[key])
        return entry

    def _pieces(self, key: str, entry: Entry) -> list[tuple[slices.Extents, Entry]]:
        pieces: dict[slices.Extents, Entry] = {}
        try:
            for message in entry.slices:
                extents = slices.to_extents(message, entry.shape)
                if extents in pieces:
                    raise Damage(f"the slice {list(extents)} is listed twice")
                data = self._slice_entries.get(slices.slice_key(key, message))
                if data is None:
                    raise Damage(f"the slice {list(extents)} is missing")
                piece = _entry(self._index, key, data)
                if (piece.dtype, piece.shape) != (entry.dtype, slices.slice_shape(extents)):
                    raise Damage(f"the slice {list(extents)} is stored as {piece.dtype}{list(piece.shape)}")
                pieces[extents] = piece
        except Damage as damage:
            raise damage.within(self._index, repr(key)) from None
        return list(pieces.items())

    def _check_not_replaced(self) -> None:
        if storage.is_file(self._index) and crc32c(storage.read_file(self._index)) != self._index_crc:
            raise changed(self._index) from None


def _entry(index: Path, key: str, data: bytes) -> Entry:
    try:
        message = parse(BundleEntryProto, data)
        return Entry(
            dtypes.from_number(message.dtype),
            checked_shape(message.shape),
            message.shard_id,
            message.offset,
            message.size,
            message.crc32c,
            message.slices[:],
        )
    except FormatError as error:
        raise Damage(error).within(index, repr(key)) from None


def _variants(index: Path, stored: dict[str, bytes]) -> list[Entry]:
    entries = (_entry(index, key, data) for key, data in stored.items())
    return [entry for entry in entries if entry.dtype is dtypes.variant]
