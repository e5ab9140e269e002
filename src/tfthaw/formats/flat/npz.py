"""NumPy's .npz format, one array at a time, and never with pickles."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import InputError, UnsupportedError
from tfthaw.formats import storage
from tfthaw.formats.ckpt.reader import LazyTensors, StoredTensor, Tensors
from tfthaw.formats.wire import Damage

MANIFEST = "__tfthaw__"
MAX_DEFLATE_RATIO = 1032  # the most that the algorithm can reach
MAX_PADDING_BYTES = 2**26
_BUFFER_BYTES = 2**16


def stored_dtype(source: Tensors, key: str) -> DType | None:
    """The dtype that holds a tensor's values exactly, if the format has one."""
    dtype = dtypes.from_name(source.info(key).dtype)
    if dtype is not dtypes.string:
        return dtypes.plain(dtype) or (dtype if dtype.itemsize else None)
    # NumPy pads its strings to one length with zero bytes, and so loses those that a string ends with.
    strings = source[key].ravel().tolist()
    lengths = list(map(len, strings))
    padding = max(lengths, default=0) * len(lengths) - sum(lengths)
    return None if padding > MAX_PADDING_BYTES or any(item.endswith(b"\0") for item in strings) else dtype


def write(stream: IO[bytes], tensors: Mapping[str, Array], manifest: str | None = None) -> None:
    with zipfile.ZipFile(stream, "w") as archive:

        def add(name: str, array: Array) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(
                    member, array.astype("S") if array.dtype == object else array, allow_pickle=False
                )

        for name in tensors:
            add(name, tensors[name])
        if manifest is not None:
            add(MANIFEST, np.frombuffer(manifest.encode(), np.uint8))


class _Ranges(io.RawIOBase):
    """A stream that keeps no file open. Opening the archive for each array would read its listing again."""

    def __init__(self, file: Path) -> None:
        self._file, self._size, self._position = file, storage.file_size(file), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("it points before its start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        count = max(0, min(len(buffer), self._size - self._position))
        if count:
            storage.read_into(self._file, self._position, memoryview(buffer)[:count])
        self._position += count
        return count


def read(file: Path) -> tuple[LazyTensors, str | None]:
    """The arrays, and the manifest if there is one."""
    with _reading(file):
        archive = zipfile.ZipFile(io.BufferedReader(_Ranges(file), _BUFFER_BYTES))
        members = {
            member.filename.removesuffix(".npy"): member
            for member in archive.infolist()
            if not member.is_dir()
        }
        if sum(member.file_size for member in members.values()) > MAX_DEFLATE_RATIO * storage.file_size(file):
            raise ValueError("it claims more data than it can hold")
        infos = {name: _info(file, archive, member) for name, member in members.items()}

    def read_array(name: str) -> Array:
        with _reading(file), archive.open(members[name]) as member:
            array: Array = npy.read_array(member, allow_pickle=False)
        return array

    manifest = read_array(MANIFEST).tobytes().decode() if infos.pop(MANIFEST, None) else None
    return LazyTensors(infos, read_array), manifest


def _info(file: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> StoredTensor:
    with archive.open(member) as stream:
        is_first_version = npy.read_magic(stream) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(
            stream
        )
        if dtype.hasobject:
            raise UnsupportedError(
                f"{member.filename!r} in {file} is a pickle, which could run code. Save plain arrays."
            )
        size = member.file_size - stream.tell()
    count: int = prod(shape)
    if size != count * dtype.itemsize or (count and not dtype.itemsize):
        raise ValueError(f"{member.filename!r} does not have the size that its shape needs")
    try:
        return StoredTensor(dtypes.from_numpy(dtype).name, shape, size)
    except InputError:
        raise UnsupportedError(
            f"{member.filename!r} in {file} is {dtype}, which TensorFlow lacks. Cast it first."
        ) from None


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (
        zipfile.BadZipFile,
        zlib.error,
        ValueError,
        EOFError,
        OSError,
        RuntimeError,
        SyntaxError,
        TokenError,
    ) as error:
        raise Damage(f"it is not a whole .npz file ({str(error)[:200]})").within(file) from None
