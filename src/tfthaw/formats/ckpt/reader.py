"""What the readers of the checkpoint formats have in common."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from math import prod
from pathlib import Path
from typing import NamedTuple, Protocol, TypeAlias

from tfthaw.dtypes import Array
from tfthaw.formats.ckpt.slices import Extents

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"

#: Called with the number of tensors that are done, and their total.
Progress: TypeAlias = Callable[[int, int], object]


class StoredTensor(NamedTuple):
    """What a checkpoint's index says about a tensor."""

    dtype: str
    shape: tuple[int, ...]
    #: The bytes that its values take. A V1 index does not say for strings, which count as 0 there.
    nbytes: int
    #: For a partitioned variable, the start and length on each axis of each stored piece.
    slices: tuple[Extents, ...] = ()

    @property
    def size(self) -> int:
        """The number of elements."""
        return prod(self.shape)


class Reader(Protocol):
    version: int

    @property
    def keys(self) -> Collection[str]: ...

    @property
    def files(self) -> list[Path]: ...

    def info(self, key: str) -> StoredTensor: ...

    def read(self, key: str, verify: bool) -> Array: ...

    def view(self, key: str, verify: bool) -> Array:
        array = self.read(key, verify)
        array.flags.writeable = False
        return array

    def check(self, key: str) -> None:
        self.read(key, True)

    def file_problems(self) -> Iterator[str]:
        """Faults that reading each tensor would not bring up."""
        return iter(())


class Tensors(Protocol):
    """A checkpoint, or anything else that can describe its tensors without reading them."""

    def info(self, key: str) -> StoredTensor: ...

    def __getitem__(self, key: str) -> Array: ...

    def __iter__(self) -> Iterator[str]: ...


class StoredTensors(Tensors, Collection[str], Protocol):
    """A checkpoint, as its object graph and its iterators see it."""

    prefix: Path

    def read_string(self, key: str) -> bytes: ...


class LazyTensors(Mapping[str, Array]):
    """Tensors that are read or computed one at a time, so that they need not fit in memory."""

    def __init__(self, infos: Mapping[str, StoredTensor], read: Callable[[str], Array]) -> None:
        self._infos = infos
        self._read = read

    def info(self, key: str) -> StoredTensor:
        return self._infos[key]

    def __getitem__(self, key: str) -> Array:
        return self._read(key)

    def __contains__(self, key: object) -> bool:
        return key in self._infos

    def __iter__(self) -> Iterator[str]:
        return iter(self._infos)

    def __len__(self) -> int:
        return len(self._infos)
