"""V1 checkpoints: tables that hold the values themselves. Each file of a sharded one lists its own slices."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Iterable
from functools import partial
from math import prod
from pathlib import Path
from typing import NamedTuple

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import FormatError
from tfthaw.formats import storage
from tfthaw.formats.ckpt import slices
from tfthaw.formats.ckpt.reader import Reader, StoredTensor
from tfthaw.formats.ckpt.table import Table
from tfthaw.formats.shapes import checked_shape
from tfthaw.formats.wire import Damage, parse
from tfthaw.proto import SavedTensorSlices, TensorSliceProto

_CACHED_BLOCK_SIZE = 2**20


class _File:
    def __init__(self, path: Path) -> None:
        storage.refuse_lfs_pointer(path)
        self.path = path
        self.table = Table(partial(storage.read_range, path), storage.file_size(path))
        self._recent: tuple[int, dict[bytes, bytes]] = -1, {}  # small tensors share a block

    def get(self, key: bytes) -> SavedTensorSlices | None:
        number = bisect_left(self.table.bounds, key)
        if number == len(self.table.bounds):
            return None
        recent, block = self._recent
        if recent != number:
            block = self.table.block(number)
            # A block ends with its one large value, if it has any; that is not worth keeping.
            self._recent = number, {k: v for k, v in block.items() if len(v) < _CACHED_BLOCK_SIZE}
        elif key not in block:
            block = self.table.block(number)
        return parse(SavedTensorSlices, block[key]) if key in block else None


class _Piece(NamedTuple):
    file: _File
    message: TensorSliceProto
    extents: slices.Extents


class _Tensor(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    pieces: list[_Piece]


class V1Reader(Reader):
    version = 1

    def __init__(self, paths: Iterable[Path]) -> None:
        self._files: list[_File] = []
        self._tensors: dict[str, _Tensor] = {}
        for path in paths:
            try:
                self._add(_File(path))
            except Damage as damage:
                raise damage.within(path) from None
        self._tensors = dict(sorted(self._tensors.items()))

    def _add(self, file: _File) -> None:
        self._files.append(file)
        try:
            listing = file.get(b"")
        except Damage:
            file.table.block(0)  # a block that is sound holds some other kind of table
            listing = None
        if listing is None or not listing.HasField("meta"):
            raise FormatError(
                f"{file.path} is not a V1 checkpoint. If it is a V2 index, end its name with .index."
            )
        for meta in listing.meta.tensor:
            dtype, shape = dtypes.from_number(meta.type), checked_shape(meta.shape)
            tensor = self._tensors.setdefault(meta.name, _Tensor(dtype, shape, []))
            if (tensor.dtype, tensor.shape) != (dtype, shape):
                raise Damage(f"it disagrees with another shard about the dtype or shape of {meta.name!r}")
            for piece in meta.slice:
                tensor.pieces.append(_Piece(file, piece, slices.to_extents(piece, shape)))

    @property
    def keys(self) -> Collection[str]:
        return self._tensors

    @property
    def files(self) -> list[Path]:
        return [file.path for file in self._files]

    def info(self, key: str) -> StoredTensor:
        dtype, shape, pieces = self._tensors[key]
        whole = len(pieces) == 1 and slices.slice_shape(pieces[0].extents) == shape
        extents = () if whole else tuple(piece.extents for piece in pieces)
        return StoredTensor(dtype.name, shape, dtype.itemsize * prod(shape), extents)

    def read(self, key: str, verify: bool) -> Array:
        """The checksums belong to the table, which always verifies them."""
        import numpy as np

        dtype, shape, pieces = self._tensors[key]
        file = self._files[0]
        try:
            if len({piece.extents for piece in pieces}) < len(pieces):
                raise Damage("a slice is listed twice")
            # The pieces come first, so that no memory is taken on the word of a shape alone.
            parts = []
            for file, message, extents in pieces:
                parts.append(_values(file.get(slices.slice_key(key, message)), dtype, extents))
            slices.check_tiling([piece.extents for piece in pieces], shape)
        except Damage as damage:
            raise damage.within(file.path, repr(key)) from None
        if len(parts) == 1:
            return parts[0]
        whole = np.empty(shape, dtype.numpy)
        for piece in reversed(pieces):
            whole[slices.slice_index(piece.extents)] = parts.pop()
        return whole


def _values(stored: SavedTensorSlices | None, dtype: DType, extents: slices.Extents) -> Array:
    from tfthaw.formats.tensors import listed_values

    if stored is None:
        raise Damage(f"the slice {list(extents)} is missing")
    shape = slices.slice_shape(extents)
    values = listed_values(stored.data.data, dtype)
    if len(values) != prod(shape) or min(shape, default=0) < 0:
        raise Damage(f"a slice of the shape {list(shape)} has {len(values):,} values")
    return values.reshape(shape)
