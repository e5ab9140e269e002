"""Sets of tensors that are read or computed one at a time, so that they need not fit in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Protocol

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.formats import storage
from tfthaw.formats.ckpt.reader import Progress, StoredTensor
from tfthaw.formats.ckpt.state import STATE_FILE
from tfthaw.formats.ckpt.writer import save_checkpoint

CHUNK_ELEMENTS = 2**20  # what to compute on at once, to keep temporary arrays small


class Tensors(Protocol):
    """A checkpoint, or anything else that can describe its tensors without reading them."""

    def info(self, key: str) -> StoredTensor: ...

    def __getitem__(self, key: str) -> Array: ...

    def __iter__(self) -> Iterator[str]: ...


class LazyTensors(Mapping[str, Array]):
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


def describe(tensors: Tensors) -> dict[str, StoredTensor]:
    return {key: tensors.info(key) for key in tensors}


def total_size(tensors: Tensors) -> int:
    return sum(tensors.info(key).nbytes for key in tensors)


def read_through(tensors: Tensors, progress: Progress | None) -> None:
    """Read every tensor, for the errors that this brings up."""
    keys = list(tensors)
    for done, key in enumerate(keys, 1):
        tensors[key]
        if progress:
            progress(done, len(keys))


def write_checkpoint(
    prefix: Path, tensors: Mapping[str, object], *, overwrite: bool, progress: Progress | None
) -> None:
    """A state file that is already there stays as it is: training must not resume from a derived copy."""
    state_file = prefix.name != STATE_FILE and not storage.is_file(prefix.parent / STATE_FILE)
    save_checkpoint(prefix, tensors, overwrite=overwrite, state_file=state_file, progress=progress)


def plain_dtype(dtype: DType) -> DType | None:
    """For a quantized or narrow dtype, the ordinary one that holds all its values."""
    if dtype in dtypes.QUANTIZED:
        return dtypes.from_name(dtype.storage)
    if dtype in dtypes.NARROW or dtype is dtypes.bfloat16:
        return dtypes.float32 if dtype.is_float else dtypes.from_name(f"{dtype.kind}8")
    return None
