"""The data files of a V2 checkpoint: index entries in, checked arrays out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from math import prod
from mmap import mmap
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tfthaw import dtypes
from tfthaw.cores import usable_cores
from tfthaw.dtypes import Array, DType
from tfthaw.errors import FormatError, NotFoundError, TfthawError, UnsupportedError
from tfthaw.formats import storage
from tfthaw.formats.ckpt import elements, slices
from tfthaw.formats.ckpt.bundle import Entry, shard_path
from tfthaw.formats.tensors import raw_bytes
from tfthaw.formats.wire import Damage, crc32c, masked
from tfthaw.proto import BundleHeaderProto
from tfthaw.threads import side_by_side

# Entries may share bytes, so the slices of a small file could add up to a huge tensor.
MAX_SHARED_BYTES = 2**22

_SMALL_SIZE, _WINDOW_SIZE, _KEPT_WINDOWS = 2**13, 2**16, 16
_HUGE_PAGE_SIZE = 2**21
_BYTES_PER_THREAD = 2**21
_MAX_THREADS = 4
_REMOTE_REQUEST_SIZE = 2**26


class Shards:
    def __init__(self, index: Path, header: BundleHeaderProto, variants: Callable[[], list[Entry]]) -> None:
        self._index = index
        self._count = header.num_shards
        self._big_endian = header.endianness == BundleHeaderProto.BIG
        self._variants = variants
        self._files: dict[int, tuple[Path, int]] = {}
        self._mappings: WeakValueDictionary[int, mmap] = WeakValueDictionary()
        self._windows: dict[tuple[int, int], bytes] = {}
        self._miscounts: list[tuple[Entry, int]] | None = None
        self._shifted: dict[str, int] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_mappings": None, "_windows": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _mappings=WeakValueDictionary())

    def read(self, key: str, entry: Entry, verify: bool, into: Array | None = None) -> Array:
        """An array with memory of its own. If `into` is given, numbers are read straight into its start."""
        path, _ = self._file(entry.shard)
        try:
            try:
                return self._decode(entry, into, verify=True)
            except Damage:
                if shift := self._shift(entry):
                    self._shifted[key] = shift
                elif verify:
                    raise
                return self._decode(entry._replace(offset=entry.offset - shift), into, verify)
        except Damage as damage:
            raise damage.within(path, repr(key)) from None

    def assemble(
        self, key: str, entry: Entry, pieces: list[tuple[slices.Extents, Entry]], verify: bool
    ) -> Array:
        """A partitioned variable, put back together."""
        available = sum(self._file(shard)[1] for shard in {piece.shard for _, piece in pieces})
        least_size = prod(entry.shape) * (entry.dtype.itemsize or 1)
        claimed = max(least_size, sum(abs(piece.size) for _, piece in pieces))
        if claimed > available + MAX_SHARED_BYTES:
            raise Damage(f"it claims {claimed:,} bytes, but its data files have only {available:,}")
        slices.check_tiling([extents for extents, _ in pieces], entry.shape)
        whole = np.empty(entry.shape, entry.dtype.numpy)
        for extents, piece in pieces:
            part = whole[slices.slice_index(extents)]
            if entry.dtype.itemsize and part.flags.c_contiguous:
                self.read(key, piece, verify, part)
            else:
                part[...] = self.read(key, piece, verify)
        return whole

    def map(self, entry: Entry) -> Array | None:
        """A view into the mapped shard, or None if the tensor needs `read`, be it to say what is wrong."""
        itemsize, end = entry.dtype.itemsize, entry.offset + entry.size
        if entry.slices or self._big_endian or not 0 < entry.size == itemsize * prod(entry.shape):
            return None
        if entry.offset < 0 or entry.offset % itemsize:  # kernels may assume aligned elements
            return None
        mapping = self._mappings.get(entry.shard)
        if mapping is None:
            try:
                mapping = storage.map_file(self._file(entry.shard)[0])
            except TfthawError:
                return None
            if mapping is None:
                return None
            self._mappings[entry.shard] = mapping
        if end > min(
            len(mapping), mapping.size()
        ):  # touching a page that the file has lost kills the process
            return None
        data = memoryview(mapping)[entry.offset : end]
        if masked(crc32c(data)) != entry.checksum:
            return None
        return np.frombuffer(data, entry.dtype.numpy).reshape(entry.shape)

    def is_sound(self, entry: Entry) -> bool:
        """Checks a large tensor without holding it. False if it needs `read`, be it to say what is wrong."""
        if entry.slices or not _BYTES_PER_THREAD < entry.size == entry.dtype.itemsize * prod(entry.shape):
            return False
        crc, buffer = 0, memoryview(bytearray(_BYTES_PER_THREAD))
        with suppress(TfthawError):
            for start in range(0, entry.size, len(buffer)):
                part = buffer[: entry.size - start]
                storage.read_into(self._file(entry.shard)[0], entry.offset + start, part)
                crc = crc32c(part, crc)
            return masked(crc) == entry.checksum
        return False

    def problems(self) -> Iterator[str]:
        """Missing files, even those that hold no tensor, and faults that `read` got around."""
        for shard in range(self._count):
            try:
                self._file(shard)
            except TfthawError as error:
                yield str(error)
        for key, shift in self._shifted.items():
            yield (
                f"{self._index}: the offset of {key!r} is {shift} bytes too large, a bug of TensorFlow 1.5. "
                "No TensorFlow can read it, but tfthaw can: `tfthaw convert` writes a sound copy."
            )

    def _file(self, shard: int) -> tuple[Path, int]:
        """A shard's path and size."""
        if shard not in self._files:
            if not 0 <= shard < self._count:
                raise Damage(f"it points to data file {shard}, of {self._count}")
            path = shard_path(self._index, shard, self._count)
            try:
                size = storage.file_size(path)
            except NotFoundError:
                raise NotFoundError(
                    f"The shard {path} is missing. A checkpoint needs its .data files beside its .index file."
                ) from None
            if storage.is_local(path):
                storage.refuse_lfs_pointer(path)
            self._files[shard] = path, size
        return self._files[shard]

    def _decode(self, entry: Entry, into: Array | None, verify: bool) -> Array:
        dtype, shape, shard, offset, size, checksum, _ = entry
        path, file_size = self._files[shard]
        if offset < 0 or size < 0:
            raise Damage("its place in the file is negative")
        if dtype is dtypes.variant:
            array, crc, _ = self._read_variants(entry)
        elif offset + size > file_size:
            storage.refuse_lfs_pointer(path)
            raise Damage(f"the file is cut short, at {file_size:,} of at least {offset + size:,} bytes")
        elif dtype.itemsize:
            if size != dtype.itemsize * prod(shape):
                raise Damage(f"{dtype}{list(shape)} cannot take {size:,} bytes")
            array = _allocate(shape, dtype, size) if into is None else np.ndarray(shape, dtype.numpy, into)
            if 0 < size <= _SMALL_SIZE and (data := self._near(shard, offset, size)):
                raw_bytes(array)[:], crc = data, crc32c(data)
            else:
                is_reused = into is not None and into.nbytes > size  # so it has no page faults to share
                crc = _fill(path, offset, raw_bytes(array), is_alone=is_reused)
            if self._big_endian:
                array.reshape(-1).view(f"u{dtype.itemsize // (1 + dtype.is_complex)}").byteswap(inplace=True)
        elif dtype is dtypes.string:
            array, crc = elements.decode_strings(
                storage.read_range(path, offset, size), prod(shape), self._big_endian
            )
        else:
            raise UnsupportedError(
                f"{path} holds a {dtype}, which has a value only inside a running TensorFlow"
            )
        if verify and masked(crc) != checksum:
            storage.refuse_lfs_pointer(path)
            raise Damage("its bytes fail their checksum")
        return array if dtype.itemsize else array.reshape(shape)

    def _near(self, shard: int, offset: int, size: int) -> bytes | None:
        """A small tensor's bytes, from a local read that takes in its neighbours. Opening costs the most."""
        place = shard, offset // _WINDOW_SIZE
        if (window := self._windows.get(place)) is None:
            path = self._files[shard][0]
            if not storage.is_local(path):
                return None
            if len(self._windows) >= _KEPT_WINDOWS:
                self._windows.clear()
            window = storage.read_range(path, place[1] * _WINDOW_SIZE, _WINDOW_SIZE + _SMALL_SIZE)
            self._windows[place] = window
        start = offset % _WINDOW_SIZE
        return window[start : start + size] if start + size <= len(window) else None

    def _read_variants(self, entry: Entry) -> tuple[Array, int, int]:
        if self._big_endian:
            raise UnsupportedError(f"{self._index} is big-endian, and variants have no such form")
        path, file_size = self._file(entry.shard)
        size = min(entry.size, file_size - entry.offset)
        data = storage.read_range(path, entry.offset, size) if size > 0 <= entry.offset else b""
        return elements.decode_variants(data, prod(entry.shape), entry.size)

    def _shift(self, entry: Entry) -> int:
        """By how much TensorFlow 1.5 overstated the entry's offset: by as much as the variants before it."""
        if self._miscounts is None:
            miscounts: list[tuple[Entry, int]] = []
            shifts: dict[int, int] = {}
            with suppress(FormatError, NotFoundError):  # then the caller's own error stands
                for variant in sorted(self._variants(), key=lambda variant: variant.offset):
                    shift = shifts.get(variant.shard, 0)
                    _, _, excess = self._read_variants(variant._replace(offset=variant.offset - shift))
                    if not excess:
                        break
                    shifts[variant.shard] = shift + excess
                    miscounts.append((variant, excess))
            self._miscounts = miscounts
        return sum(
            excess
            for variant, excess in self._miscounts
            if variant.shard == entry.shard and variant.offset < entry.offset
        )


def _allocate(shape: tuple[int, ...], dtype: DType, size: int) -> Array:
    """An array to read into. Page faults cost more than the read, so a large one starts on a huge page."""
    if size < _HUGE_PAGE_SIZE:
        return np.empty(shape, dtype.numpy)
    memory = np.empty(size + _HUGE_PAGE_SIZE, np.uint8)  # the part that is never touched takes no memory
    return np.ndarray(shape, dtype.numpy, memory, -memory.ctypes.data % _HUGE_PAGE_SIZE)


def _fill(path: Path, offset: int, buffer: memoryview, is_alone: bool) -> int:
    """Read into the buffer and return its CRC. Copying is the slow part, so threads share it."""
    size = len(buffer)
    if is_alone or size < 2 * _BYTES_PER_THREAD:
        storage.read_into(path, offset, buffer)
        return crc32c(buffer)
    threads = min(_MAX_THREADS, usable_cores(), size // _BYTES_PER_THREAD)
    step = -(-size // threads) if storage.is_local(path) else _REMOTE_REQUEST_SIZE

    def read_share(first: int) -> None:
        for start in range(first * step, size, threads * step):
            storage.read_into(path, offset + start, buffer[start : start + step])

    side_by_side(*(partial(read_share, first) for first in range(threads)))
    return crc32c(buffer)
