"""Arrays in memory, behind a checkpoint's interface."""

from collections.abc import Collection, Mapping
from pathlib import Path

from tfthaw.dtypes import Array
from tfthaw.formats.ckpt.reader import Reader, StoredTensor


class MemoryReader(Reader):
    version = 0

    def __init__(self, arrays: Mapping[str, Array], files: list[Path]) -> None:
        self._arrays, self._files = dict(sorted(arrays.items())), files

    @property
    def keys(self) -> Collection[str]:
        return self._arrays.keys()

    @property
    def files(self) -> list[Path]:
        return self._files

    def info(self, key: str) -> StoredTensor:
        from tfthaw.formats.tensors import as_tensor  # listing a checkpoint needs no NumPy

        array, dtype = as_tensor(self._arrays[key])
        return StoredTensor(
            dtype.name, array.shape, array.nbytes if dtype.itemsize else sum(map(len, array.flat))
        )

    def read(self, key: str, verify: bool) -> Array:
        return self._arrays[key].copy()

    def view(self, key: str, verify: bool) -> Array:
        array = self._arrays[key]
        array = array.view() if array.flags.owndata else array.copy()  # its owner could change it
        array.flags.writeable = False
        return array

    def check(self, key: str) -> None:
        pass
