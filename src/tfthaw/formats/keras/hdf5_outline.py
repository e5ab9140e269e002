"""What an HDF5 file holds, and where. Nothing in it makes the library open another file or load a filter."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import FormatError, LimitError, UnsupportedError
from tfthaw.formats.keras.weights import StoredWeights
from tfthaw.formats.keras.windows import Place, Window, most_unpacked

_OWN_FILTERS = (h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32)
_FOR_TRAINING = ("optimizer", "metrics", "_compile_", "compiled_", "_metrics")


def outline(window: Window) -> tuple[dict[str, str], StoredWeights]:
    """The weights that lie in one piece come as their `Place`."""
    try:
        with h5py.File(window, "r") as file:
            return _read(file, _Datasets(file, window.size))
    except (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError) as error:  # h5py's
        raise FormatError(f"its HDF5 data is damaged or cut short ({error}). Copy it again") from error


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
        self._file, self._size, self._allowed = file.id, size, most_unpacked(size)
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
            return Place(dataset.get_offset(), shape, dtype)
        array = np.empty(shape, dtype)
        dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, array)
        return array
