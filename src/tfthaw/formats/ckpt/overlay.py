"""A checkpoint's tensors with changes laid over them, read only when they are asked for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import InputError, MissingKeyError
from tfthaw.formats.ckpt.reader import StoredTensor, Tensors
from tfthaw.formats.tensors import as_tensor


class Overlay(Mapping[str, Array]):
    """`kept` maps keys to the source's keys. `values` are new, and win over those."""

    def __init__(self, source: Tensors | None, kept: Mapping[str, str], values: Mapping[str, object]) -> None:
        self._source = source
        self.kept = kept
        self._values = {key: self._as_tensor(key, value) for key, value in values.items()}
        self._keys = dict.fromkeys(sorted({*kept, *values}))

    def _as_tensor(self, key: str, value: object) -> tuple[Array, DType]:
        inherits = key in self.kept and not hasattr(value, "dtype")
        try:
            return as_tensor(value, self._source_of(key).info(self.kept[key]).dtype if inherits else None)
        except InputError as error:
            raise InputError(f"Cannot set {key!r}: {error}") from None

    def __getitem__(self, key: str) -> Array:
        if key in self._values:
            return self._values[key][0]
        return self._source_of(key)[self.kept[key]]

    def info(self, key: str) -> StoredTensor:
        """A new value takes over the slices and the quantized dtype of the one it replaces, if they fit."""
        if key not in self._values:
            return self._source_of(key).info(self.kept[key])
        array, dtype = self._values[key]
        if key in self.kept:
            old = self._source_of(key).info(self.kept[key])
            same_dtype = dtypes.from_name(old.dtype).numpy == array.dtype
            if dtype.itemsize and same_dtype and old.shape == array.shape:
                return old
        size = sum(map(len, array.flat)) if dtype is dtypes.string else array.size * dtype.itemsize
        return StoredTensor(dtype.name, array.shape, size)

    def _source_of(self, key: str) -> Tensors:
        if self._source is None or key not in self.kept:
            raise MissingKeyError(f"There is no tensor {key!r}")
        return self._source

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return f"<Overlay: {len(self):,} tensors, {len(self._values):,} of them new>"
