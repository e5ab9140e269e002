"""Reads Keras's HDF5 files. Nothing in one makes the library open another file or load a filter."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import h5py
import numpy as np

from tfthaw import dtypes
from tfthaw.contained import CAN_CONTAIN, Allowance, contained
from tfthaw.dtypes import Array
from tfthaw.errors import FormatError, LimitError, UnsupportedError
from tfthaw.formats.keras.weights import StoredWeights
from tfthaw.formats.tensors import as_tensor

MAX_GROWTH = 100  # of what a file holds, against its own size
FREE_BYTES = 2**26
FREE_SECONDS, BYTES_PER_SECOND = 2, 2**20  # of processor time

_OWN_FILTERS = (h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32)
_FOR_TRAINING = ("optimizer", "metrics", "_compile_", "compiled_", "_metrics")


class _Place(NamedTuple):
    """Where a dataset's bytes lie, in one piece."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


def read_hdf5(stream: BinaryIO, size: int) -> tuple[dict[str, str], StoredWeights]:
    """The file's notes, such as `model_config`, and the model's weights. An optimizer's are left out.

    Some damage makes the HDF5 library crash or loop for ever, so it works in a child process.
    """

    def outline() -> tuple[dict[str, str], StoredWeights]:
        try:
            with h5py.File(stream, "r") as file:
                return _read(file, _Datasets(file, size))
        except (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError) as error:  # h5py's
            raise _damaged(error) from error

    allowance = Allowance(FREE_SECONDS + size / BYTES_PER_SECOND, 4 * FREE_BYTES + MAX_GROWTH * size)
    doing = "its HDF5 data is damaged: reading it"
    notes, weights = contained(outline, allowance, os.times(), doing) if CAN_CONTAIN else outline()
    weights.arrays = {key: _values(found, stream) for key, found in weights.arrays.items()}
    return notes, weights


def _damaged(cause: object) -> FormatError:
    return FormatError(f"its HDF5 data is damaged or cut short ({cause}). Copy it again")


def _values(found: _Place | Array, stream: BinaryIO) -> Array:
    array = np.empty(found.shape, found.dtype) if isinstance(found, _Place) else found
    if isinstance(found, _Place):
        stream.seek(found.offset)
        rest = array.reshape(-1).view(np.uint8)
        while len(rest):
            if not (count := stream.readinto(rest)):  # type: ignore[attr-defined]
                raise _damaged("a weight lies past its end")
            rest = rest[count:]
    array, _ = as_tensor(
        array.view(dtypes.bfloat16.numpy) if array.dtype == "V2" else array
    )  # as h5py stores it
    array.flags.writeable = False
    return array


def _read(file: h5py.File, datasets: _Datasets) -> tuple[dict[str, str], StoredWeights]:
    top = "model_weights/" if "model_weights" in datasets.paths else ""
    group = file[top or "/"]
    notes = {
        key: _text(holder.attrs[key])
        for holder in (group, file)
        for key in ("model_config", "keras_version", "backend")
        if key in holder.attrs
    }
    if "nb_layers" in group.attrs:
        raise FormatError("it is from Keras 0.3 or earlier. Load it in Keras 1.0, and save it again")
    if "layer_names" not in group.attrs and "layer_names0" not in group.attrs:
        found = {path: datasets.read(path) for path in datasets.paths if not path.startswith(_FOR_TRAINING)}
        return notes, StoredWeights(
            {path.replace("\\", "/"): x for path, x in found.items() if x is not None}
        )
    arrays: dict[str, Array] = {}
    listed: dict[str, list[str]] = {}
    has_tensor_names = False
    for layer in _names(group, "layer_names"):
        listed[layer] = []
        for name in _names(group[layer], "weight_names"):
            if (array := datasets.read(f"{top}{layer}/{name}")) is None:
                raise FormatError(f"it lacks the weight {name!r} of the layer {layer!r}. Copy it again")
            key = name.removesuffix(":0")
            key = f"{layer}/{key}" if key in arrays or ("/" not in key and not key.startswith(layer)) else key
            arrays[key] = array
            listed[layer].append(key)
            has_tensor_names |= name.endswith(":0")
    # Keras 1 names no backend. Only TensorFlow's variables have names that end so.
    is_keras_1 = notes.get("keras_version", "1").startswith("1") and bool(arrays)
    backend = notes.get("backend") or ("theano" if is_keras_1 and not has_tensor_names else None)
    return notes, StoredWeights(arrays, listed, backend=backend)


def _text(value: Any) -> str:
    return (
        value if isinstance(value, bytes) else str(value).encode()
    ).decode()  # h5py lets any bytes through


def _names(group: h5py.Group, key: str) -> Iterator[str]:
    """A list that is too long for one attribute is spread over several, with numbers."""
    attrs = group.attrs
    keys = (
        [key]
        if key in attrs
        else itertools.takewhile(attrs.__contains__, (f"{key}{n}" for n in itertools.count()))
    )
    return (_text(name) for part in keys for name in attrs[part])


class _Datasets:
    def __init__(self, file: h5py.File, size: int) -> None:
        self._file, self._size, self._allowed = file.id, size, FREE_BYTES + MAX_GROWTH * size
        links: dict[bytes, int] = {}
        file.id.links.visit(lambda name, info: links.update({name: info.type}), info=True)
        for name, kind in links.items():
            if kind != h5py.h5l.TYPE_HARD:
                raise UnsupportedError(f"{name.decode()!r} is a link, which could lead outside the file")
        self.paths = dict.fromkeys(name.decode() for name in links)

    def read(self, path: str) -> Any:
        """Its place or its values. None for a group, or for nothing."""
        path = "/".join(filter(None, path.split("/")))
        dataset = h5py.h5o.open(self._file, path.encode()) if path in self.paths else None
        if not isinstance(dataset, h5py.h5d.DatasetID):
            return None
        layout = dataset.get_create_plist()
        if layout.get_external_count() or layout.get_layout() == h5py.h5d.VIRTUAL:
            raise UnsupportedError(f"{path!r} has its values in another file, which is never opened")
        if any(layout.get_filter(n)[0] not in _OWN_FILTERS for n in range(layout.get_nfilters())):
            raise UnsupportedError(f"{path!r} is compressed with a plugin, which is never loaded")
        shape, dtype = dataset.shape, dataset.dtype
        self._allowed -= int(np.prod(shape, dtype=object)) * dtype.itemsize
        if self._allowed < 0:
            raise LimitError(
                f"{path!r} claims the shape {list(shape)}, which is out of proportion to the file"
            )
        if 0 not in shape and not dataset.get_storage_size():
            raise FormatError(f"{path!r} was never written. Save the model again")
        is_plain = dtype.kind in "fiu" and dataset.get_type() == h5py.h5t.py_create(dtype)
        if is_plain and dataset.get_offset() is not None and dataset.get_offset() < self._size:
            return _Place(dataset.get_offset(), shape, dtype)
        array = np.empty(shape, dtype)
        dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, array)
        return array
