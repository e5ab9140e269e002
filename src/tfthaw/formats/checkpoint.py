"""A checkpoint of any release, as a read-only mapping from keys to arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import InputError, MissingKeyError, TfthawError, UnsupportedError
from tfthaw.formats.ckpt.bundle import BundleReader
from tfthaw.formats.ckpt.in_memory import MemoryReader
from tfthaw.formats.ckpt.objects import ObjectGraph
from tfthaw.formats.ckpt.reader import OBJECT_GRAPH_KEY, Progress, Reader, StoredTensor
from tfthaw.formats.paths.contents import Given, identify
from tfthaw.formats.paths.kinds import KERAS_KINDS
from tfthaw.formats.snapshot import Snapshot
from tfthaw.wording import counted

if TYPE_CHECKING:
    from tfthaw.formats.ckpt.iterators import IteratorState
    from tfthaw.formats.ckpt.overlay import Overlay

T = TypeVar("T")

__all__ = ["OBJECT_GRAPH_KEY", "Checkpoint", "StoredTensor", "load_checkpoint"]


def load_checkpoint(path: Given, *, verify: bool = True, mmap: bool = False) -> Checkpoint:
    """Open a checkpoint. This reads its index; each tensor is read when it is asked for.

    `path` is a prefix, any of the checkpoint's files, a folder, a SavedModel or a .meta file, local or a URL.
    A .safetensors or .npz file opens too.
    With `verify=False`, a V2 tensor that fails its checksum is returned as it is. With `mmap=True`, tensors
    are read-only and point into the mapped files, which must then stay as they are.
    """
    kind, prefix, files = identify(path).weights
    if kind in KERAS_KINDS:
        from tfthaw.formats.keras.checkpoints import keras_reader

        return Checkpoint(prefix, keras_reader(kind, prefix))
    reader: Reader | None = BundleReader(files[0]) if kind == "v2" else None
    if reader and verify:  # the index has each tensor's checksum, so it already stands for one version
        return Checkpoint(prefix, reader, verify, mmap)
    snapshot = Snapshot(files[0])
    snapshot.add(reader.files if reader else files)
    with snapshot.reading():
        return Checkpoint(prefix, _open(kind, files), verify, mmap, snapshot)


def _open(kind: str, files: Sequence[Path]) -> Reader:
    if kind == "v2":
        return BundleReader(files[0])
    if kind == "flat":
        from tfthaw.formats.flat.reader import FlatReader

        return FlatReader(files[0])
    from tfthaw.formats.ckpt.v1 import V1Reader

    return V1Reader(files)


class Checkpoint(Mapping[str, Array]):
    """Tensors by key, in key order. It keeps no file open, and can be pickled and shared by threads."""

    def __init__(
        self,
        prefix: Path,
        reader: Reader,
        verify: bool = True,
        mmap: bool = False,
        snapshot: Snapshot | None = None,
    ) -> None:
        self.prefix = prefix
        self.is_mapped = mmap
        """Whether it was opened with `mmap=True`."""
        self._reader = reader
        self._keys = reader.keys
        self._verify = verify
        self._snapshot = snapshot

    @property
    def version(self) -> int:
        """1 for the single-table format, 2 for an index with data files, 0 for .safetensors or .npz."""
        return self._reader.version

    @property
    def is_in_memory(self) -> bool:
        """Whether it holds all its tensors, as that of a Keras file or of a built model does."""
        return isinstance(self._reader, MemoryReader)

    @property
    def files(self) -> list[Path]:
        """The files that it is read from, the index first."""
        return self._reader.files

    def __getitem__(self, key: str) -> Array:
        if key not in self._keys:
            raise self._missing(key)
        return self._read(self._reader.view if self.is_mapped else self._reader.read, key, self._verify)

    def view(self, key: str) -> Array:
        """As `checkpoint[key]`, but always read-only."""
        array = self._reader.view(key, self._verify) if self.is_in_memory and key in self else self[key]
        array.flags.writeable = False
        return array

    def borrow(self, key: str, buffer: Array) -> Array:
        """As `checkpoint[key]`, but the result may lie in `buffer`, which must have room for it."""
        if isinstance(self._reader, BundleReader) and key in self:
            return self._read(self._reader.read, key, self._verify, buffer)
        return self[key]

    def _read(self, read: Callable[..., T], *arguments: object) -> T:
        if self._snapshot is None:
            return read(*arguments)
        with self._snapshot.reading():
            return read(*arguments)

    def check(self, keys: Iterable[str]) -> None:
        """Raise if any of these tensors is damaged. For a job that does not need their values."""
        for key in keys:
            with suppress(UnsupportedError):
                self._read(self._reader.check, key)

    def read_string(self, key: str) -> bytes:
        """A tensor that is one string. Listing the objects goes through here, so that NumPy is not loaded."""
        if self.info(key)[:2] != ("string", ()):
            raise InputError(f"{key!r} is not a single string. Read it with checkpoint[key].")
        data = self._reader.single_string(key) if isinstance(self._reader, BundleReader) else None
        return self[key].item() if data is None else data

    def info(self, key: str) -> StoredTensor:
        """A tensor's dtype, shape, size and slices. This reads no data."""
        if key not in self._keys:
            raise self._missing(key)
        return self._reader.info(key)

    @cached_property
    def objects(self) -> ObjectGraph | None:
        """The object graph, or None for a checkpoint that goes by variable names."""
        return ObjectGraph(self) if OBJECT_GRAPH_KEY in self else None

    @cached_property
    def iterators(self) -> Mapping[str, IteratorState]:
        """The saved tf.data positions, by key."""
        from tfthaw.formats.ckpt.iterators import read_iterators

        return read_iterators(self)

    def updated(self, *changes: Mapping[str, object] | IteratorState) -> Overlay:
        """These tensors with some replaced or added, as a lazy mapping to give to `save_checkpoint`.

        A Python number or list takes the dtype of the tensor that it replaces.
        """
        from tfthaw.formats.ckpt.iterators import IteratorState
        from tfthaw.formats.ckpt.overlay import Overlay

        values: dict[str, object] = {}
        for change in changes:
            values.update(change.tensors() if isinstance(change, IteratorState) else change)
        return Overlay(self, {key: key for key in self}, values)

    def problems(self, progress: Progress | None = None) -> list[str]:
        """Read everything, and return a message for each fault. `progress` gets tensors done and in all."""
        found: list[str] = []

        @contextmanager
        def noted() -> Iterator[None]:
            try:
                yield
            except TfthawError as error:
                found.append(str(error))

        for done, key in enumerate(self, 1):
            with noted():
                self._read(self._reader.read, key, True)
            if progress:
                progress(done, len(self))
        found += self._reader.file_problems()
        with noted():
            found += self.objects.problems() if self.objects else ()
        with noted():
            self.iterators  # noqa: B018  # decoding them is the check
        return list(dict.fromkeys(found))

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    # Mapping would compare by reading every tensor, and then fail on the arrays.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return Checkpoint, (self.prefix, self._reader, self._verify, self.is_mapped, self._snapshot)

    def __repr__(self) -> str:
        version = f"V{self.version}, " if self.version else ""
        return f"<Checkpoint {str(self.prefix)!r}: {version}{counted(len(self), 'tensor')}>"

    # The methods of TensorFlow's CheckpointReader.

    def get_tensor(self, key: str | bytes) -> Any:
        """As `checkpoint[key]`, but a scalar comes as a NumPy number or as `bytes`."""
        array = self[key.decode() if isinstance(key, bytes) else key]
        return array if array.ndim else array[()]

    def has_tensor(self, key: str | bytes) -> bool:
        """As `key in checkpoint`."""
        return (key.decode() if isinstance(key, bytes) else key) in self

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        """Each key's shape. This reads no data."""
        return {key: list(self.info(key).shape) for key in self}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        """Each key's dtype. This reads no data."""
        return {key: dtypes.from_name(self.info(key).dtype) for key in self}

    def _missing(self, key: object) -> MissingKeyError:
        return MissingKeyError(f"{self.prefix} has no tensor {key!r}. `tfthaw show` lists its keys.")
