"""Sorted tables of byte keys and values: the container of `.index` files and of V1 checkpoints.

A file is data blocks, an empty metaindex block, an index block that locates the data blocks, and a footer.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable
from os.path import commonprefix

from tfthaw.errors import LimitError
from tfthaw.formats.wire import Damage, crc32c, masked, pack_varint, read_varint, unsnappy

MAGIC = bytes.fromhex("57fb808b247547db")
FOOTER_SIZE = 48

# Keys borrow their start from the key before, so a small block could spell out enormous ones.
# TensorFlow starts afresh every 16 keys, which keeps real files far below this.
MAX_KEY_GROWTH = 64  # times the stored size
_SPARE_KEY_BYTES = 2**25

_TRAILER = struct.Struct("<BI")  # compression, checksum
_RAW, _SNAPPY = 0, 1
_BLOCK_SIZE = 2**18
_RESTART_INTERVAL = 16

Handle = tuple[int, int]  # a block's offset and size


class Table:
    """A table of `size` bytes, read block by block through `read(offset, size)`."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read = read
        self._blocks_end = size - FOOTER_SIZE
        footer = read(self._blocks_end, FOOTER_SIZE) if size >= FOOTER_SIZE else b""
        if not footer.endswith(MAGIC):
            raise Damage("it does not end as a checkpoint file does, so it may be cut short")
        metaindex, position = _read_handle(footer, 0)
        index, _ = _read_handle(footer, position)
        if footer != _footer(metaindex, index):  # no checksum covers it
            raise Damage("its footer has stray bits")
        self._entries(metaindex, _SPARE_KEY_BYTES)
        blocks = self._entries(index, _SPARE_KEY_BYTES)
        #: For each block, a key that is at least its last and below the next block's first.
        self.bounds = list(blocks)
        self._handles = [_read_handle(value, 0)[0] for value in blocks.values()]
        end = 0
        for offset, length in self._handles:
            if offset < end:
                raise Damage("its blocks overlap")
            end = offset + length + _TRAILER.size

    def block(self, number: int) -> dict[bytes, bytes]:
        entries = self._entries(self._handles[number], _SPARE_KEY_BYTES // len(self._handles))
        if entries and (
            next(reversed(entries)) > self.bounds[number]
            or (number and next(iter(entries)) <= self.bounds[number - 1])
        ):
            raise Damage("its keys are out of order")
        return entries

    def items(self) -> dict[bytes, bytes]:
        entries: dict[bytes, bytes] = {}
        for number in range(len(self.bounds)):
            entries.update(self.block(number))
        return entries

    def _entries(self, handle: Handle, spare_key_bytes: int) -> dict[bytes, bytes]:
        offset, size = handle
        stored_size = size + _TRAILER.size
        stored = self._read(offset, stored_size) if offset + stored_size <= self._blocks_end else b""
        if len(stored) != stored_size:
            raise Damage("a block lies past its end")
        compression, checksum = _TRAILER.unpack_from(stored, size)
        if masked(crc32c(memoryview(stored)[: size + 1])) != checksum:
            raise Damage(f"the block at byte {offset:,} fails its checksum")
        if compression == _SNAPPY:
            stored = unsnappy(memoryview(stored)[:size])
            size = len(stored)
        elif compression != _RAW:
            raise Damage(f"a block has the unknown compression {compression}")
        return _parse_block(stored, size, MAX_KEY_GROWTH * stored_size + spare_key_bytes)


def _read_handle(data: bytes, position: int) -> tuple[Handle, int]:
    offset, position = read_varint(data, position)
    size, position = read_varint(data, position)
    return (offset, size), position


def _parse_block(block: bytes, size: int, key_bytes_left: int) -> dict[bytes, bytes]:
    end = size - 4 - 4 * int.from_bytes(block[max(size - 4, 0) : size], "little")
    entries: dict[bytes, bytes] = {}
    key = b""
    position = 0
    while position < end:
        shared, unshared, length = block[position : position + 3]
        if (shared | unshared | length) < 0x80:
            position += 3
        else:
            shared, position = read_varint(block, position)
            unshared, position = read_varint(block, position)
            length, position = read_varint(block, position)
        start = position + unshared
        previous, key = key, key[:shared] + block[position:start]
        if shared > len(previous) or (key <= previous and entries):
            raise Damage("its keys are out of order")
        key_bytes_left -= shared
        if key_bytes_left < 0:
            raise LimitError(f"A checkpoint's keys are over {MAX_KEY_GROWTH} times the size of its file")
        position = start + length
        entries[key] = block[start:position]
    if position != end:
        raise Damage("a block's entries do not fit in it")
    return entries


def build_table(entries: Iterable[tuple[bytes, bytes]]) -> bytes:
    """The file for the entries, whose keys must differ."""
    file = bytearray()
    index: list[tuple[bytes, bytes]] = []
    pending: list[tuple[bytes, bytes]] = []
    size = 0
    ordered = sorted(entries)
    for number, (key, value) in enumerate(ordered, 1):
        pending.append((key, value))
        size += len(key) + len(value)
        if size >= _BLOCK_SIZE or number == len(ordered):
            index.append((key, _pack_handle(_append_block(file, pending, _RESTART_INTERVAL))))
            pending, size = [], 0
    metaindex = _append_block(file, [], 1)
    footer = _footer(metaindex, _append_block(file, index, 1))
    return bytes(file + footer)


def _append_block(file: bytearray, entries: list[tuple[bytes, bytes]], interval: int) -> Handle:
    offset = len(file)
    restarts = []
    for first in range(0, len(entries), interval):
        restarts.append(len(file) - offset)
        run = entries[first : first + interval]
        # One prefix for the whole run saves nearly as much as one for each key, at a fraction of the work.
        common = len(commonprefix([run[0][0], run[-1][0]]))  # noqa: RUF071  # these are not paths
        shared = 0
        for key, value in run:
            sizes = (shared, len(key) - shared, len(value))
            file += bytes(sizes) if max(sizes) < 0x80 else b"".join(map(pack_varint, sizes))
            file += key[shared:]
            file += value
            shared = common
    restarts = restarts or [0]
    file += struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))
    size = len(file) - offset
    file += _TRAILER.pack(_RAW, masked(crc32c(file[offset:] + bytes([_RAW]))))
    return offset, size


def _pack_handle(handle: Handle) -> bytes:
    return b"".join(map(pack_varint, handle))


def _footer(metaindex: Handle, index: Handle) -> bytes:
    return (_pack_handle(metaindex) + _pack_handle(index)).ljust(FOOTER_SIZE - len(MAGIC), b"\0") + MAGIC
