"""Writing V2 checkpoints, one tensor at a time."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import lru_cache
from itertools import product
from numbers import Integral
from pathlib import Path
from typing import Any, TypeAlias

from tfthaw import dtypes as types
from tfthaw.dtypes import Array, DType
from tfthaw.errors import InputError, LimitError, TfthawError, WriteError
from tfthaw.formats import atomic, storage
from tfthaw.formats.ckpt import bundle, elements, slices, state
from tfthaw.formats.ckpt.reader import Progress, StoredTensor
from tfthaw.formats.ckpt.table import build_table
from tfthaw.formats.tensors import as_tensor, from_shape, raw_bytes
from tfthaw.formats.wire import Bytes, Damage, crc32c, masked
from tfthaw.proto import BundleEntryProto, BundleHeaderProto, CheckpointState

#: The number of parts along each axis, or the start and length on each axis of each part.
Partition: TypeAlias = Sequence[int] | Sequence[Sequence[tuple[int, int]]]

_BUFFER_SIZE = 2**18
_WRITEBACK_SIZE = 2**23


def save_checkpoint(
    prefix: storage.PathLike,
    mapping: Mapping[str, Any],
    *,
    overwrite: bool = False,
    dtypes: Mapping[str, str] | None = None,
    partitions: Mapping[str, Partition] | None = None,
    max_shard_size: int | None = None,
    state_file: bool = True,
    progress: Progress | None = None,
) -> Path:
    """Write a V2 checkpoint, holding one tensor at a time, and return its prefix.

    `dtypes` names the dtype of a key whose array cannot tell, such as "qint8". `partitions` stores keys in
    slices. A mapping with an `info` method, as a `Checkpoint` has, supplies both for its own tensors.
    No shard is larger than `max_shard_size` bytes, unless it holds a single tensor or slice.
    `state_file` records this as the latest checkpoint in its folder's `checkpoint` file.
    """
    path = storage.as_path(prefix)
    if isinstance(prefix, str) and prefix.endswith(("/", os.sep)):
        raise InputError(f"{prefix} is a folder. Give a prefix for the files, such as {path / 'model.ckpt'}.")
    dtypes, partitions = dtypes or {}, partitions or {}
    keys = _checked_keys(mapping, [*dtypes, *partitions])
    if max_shard_size is not None and max_shard_size <= 0:
        raise InputError(f"max_shard_size must be a positive number of bytes, not {max_shard_size}")
    info = getattr(mapping, "info", None)
    info = info if isinstance(mapping, Mapping) and callable(info) else None  # a DataFrame has one too
    with ExitStack() as steps:  # they finish in reverse, so the state file never names what is not there
        if state_file:
            file = path.parent / state.STATE_FILE
            text = state.state_with_latest(_earlier_state(file), path.name, time.time())
            steps.enter_context(atomic.new_file(file, overwrite=True)).write_bytes(text)
        staged = steps.enter_context(atomic.new_checkpoint(path, overwrite=overwrite))
        writer = steps.enter_context(closing(_BundleWriter(staged, max_shard_size)))
        for done, key in enumerate(keys, 1):
            writer.add(
                key, *_prepare(key, mapping[key], info and info(key), dtypes.get(key), partitions.get(key))
            )
            if progress:
                progress(done, len(keys))
        writer.finish()
    return path


def _checked_keys(mapping: Mapping[str, Any], mentioned: list[str]) -> list[str]:
    if not hasattr(mapping, "keys"):
        raise InputError(f"Expected a mapping from keys to arrays, not a {type(mapping).__name__}")
    keys = list(mapping.keys())
    for key in keys:
        if not isinstance(key, str) or not key or key[0] == "\0":
            raise InputError(
                f"{key!r} cannot be a key. Use text that is not empty and does not start with NUL."
            )
    if mentioned and (unknown := set(mentioned).difference(keys)):
        raise InputError(
            f"dtypes or partitions names {min(unknown)!r}, which is not among the tensors. Check the key."
        )
    return keys


def _earlier_state(file: Path) -> CheckpointState:
    if not (os.path.exists(file) if storage.is_local(file) else storage.is_file(file)):
        return CheckpointState()
    try:
        return state.read_state(file)
    except TfthawError:
        raise WriteError(
            f"{file} is in the way: it is not a state file. Move it, or pass state_file=False."
        ) from None


def _prepare(
    key: str, value: object, known: StoredTensor | None, dtype_name: str | None, partition: Partition | None
) -> tuple[Array, DType, Sequence[slices.Extents]]:
    try:
        if isinstance(value, dict):
            raise InputError("It is nested data. Turn that into tensors with tfthaw.ObjectGraphBuilder")
        array, dtype = as_tensor(value, dtype_name)
        if known and not dtype_name and (array.size == 0 or dtype.itemsize):
            stored = types.from_name(known.dtype)
            dtype = stored if stored.numpy == array.dtype else dtype
        if partition is not None:
            return array, dtype, _extents(partition, array.shape)
        return array, dtype, getattr(known, "slices", ()) if known and known.shape == array.shape else ()
    except (InputError, Damage) as error:
        raise InputError(f"Cannot save {key!r}: {error}") from None


def _extents(partition: Sequence[Any], shape: tuple[int, ...]) -> list[slices.Extents]:
    if not all(isinstance(parts, Integral) for parts in partition):
        pieces = [tuple((int(start), int(length)) for start, length in piece) for piece in partition]
        slices.check_tiling(pieces, shape)
        return list(dict.fromkeys(pieces))
    if len(partition) != len(shape) or any(
        not 1 <= n <= max(size, 1) for n, size in zip(partition, shape, strict=True)
    ):
        raise InputError(f"the shape {list(shape)} cannot be cut into {list(partition)} parts")
    axes = []
    for parts, size in zip(partition, shape, strict=True):
        length, longer = divmod(size, int(parts))  # as in TensorFlow, the first parts take the remainder
        axes.append([(part * length + min(part, longer), length + (part < longer)) for part in range(parts)])
    return list(product(*axes)) if shape else []


@lru_cache(maxsize=1024)
def _entry_start(dtype: DType, shape: tuple[int, ...]) -> bytes:
    """Encoded messages can be joined, so tensors of one dtype and shape share this part of their entry."""
    return BundleEntryProto(dtype=dtype.number, shape=from_shape(shape)).SerializeToString()


class _BundleWriter:
    def __init__(self, prefix: Path, max_shard_size: int | None) -> None:
        self._index = bundle.index_path(prefix)
        self._max_shard_size = max_shard_size
        self._entries: dict[bytes, bytes] = {}
        self._place = BundleEntryProto()
        self._shard = self._size = self._sent = 0
        self._file = self._unfinished(0).open("wb", _BUFFER_SIZE)

    def add(self, key: str, array: Array, dtype: DType, pieces: Sequence[slices.Extents]) -> None:
        if not pieces:
            self._entries[slices.encode_key(key)] = self._store(array, dtype)
            return
        listing = BundleEntryProto(slices=map(slices.from_extents, pieces))
        for extents, message in zip(pieces, listing.slices, strict=True):
            self._entries[slices.slice_key(key, message)] = self._store(
                array[slices.slice_index(extents)], dtype
            )
        self._entries[slices.encode_key(key)] = _entry_start(dtype, array.shape) + listing.SerializeToString()

    def finish(self) -> None:
        self.close()
        count = self._shard + 1
        for number in range(count):
            os.rename(self._unfinished(number), bundle.shard_path(self._index, number, count))
        header = BundleHeaderProto(num_shards=count, version={"producer": bundle.FORMAT_VERSION})
        self._entries[bundle.HEADER_KEY] = header.SerializeToString()
        self._index.write_bytes(build_table(self._entries.items()))

    def close(self) -> None:
        self._file.close()

    def _store(self, array: Array, dtype: DType) -> bytes:
        """Append the values, and return their entry."""
        chunks: Sequence[Bytes]
        if dtype.itemsize:
            chunks = (data := raw_bytes(array),)
            crc, size = crc32c(data), len(data)
        else:
            chunks, crc = (elements.encode_strings if dtype is types.string else elements.encode_variants)(
                array
            )
            size = sum(map(len, chunks))
        if self._max_shard_size and self._size and size and self._size + size > self._max_shard_size:
            self._next_shard()
        place = self._place
        place.offset, place.size, place.crc32c = self._size, size, masked(crc)
        for chunk in chunks:
            self._write(chunk)
        return _entry_start(dtype, array.shape) + place.SerializeToString()

    def _write(self, data: Bytes) -> None:
        while len(data) > _WRITEBACK_SIZE:
            view = memoryview(data)
            self._write(view[:_WRITEBACK_SIZE])
            data = view[_WRITEBACK_SIZE:]
        self._size += self._file.write(data)
        if self._size - self._sent >= _WRITEBACK_SIZE:
            # This advice starts the disk on new bytes, which leaves the final sync little to wait for,
            # and frees the cache of those that it has stored.
            with suppress(AttributeError, OSError):
                os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._sent = self._size

    def _next_shard(self) -> None:
        self.close()
        shard = self._shard + 1
        if shard + 1 >= bundle.MAX_SHARDS:  # replacing a checkpoint needs one to spare
            raise LimitError(f"That makes over {shard:,} shards. Raise max_shard_size.")
        self._shard = self._place.shard_id = shard
        self._size = self._sent = 0
        self._file = self._unfinished(shard).open("wb", _BUFFER_SIZE)

    def _unfinished(self, shard: int) -> Path:
        return storage.with_ending(self._index, f".{shard}")
