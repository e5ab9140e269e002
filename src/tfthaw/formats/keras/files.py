"""Reads any of Keras's or TensorFlow.js's containers, whole, so that what is read is of one version."""

from __future__ import annotations

import io
import json
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfthaw.errors import FormatError, LimitError, TfthawError, UnsupportedError
from tfthaw.formats import storage
from tfthaw.formats.confinement import inside, is_hidden, refuse_foreign_link
from tfthaw.formats.keras.hdf5 import Steps, read_hdf5
from tfthaw.formats.keras.weights import StoredWeights
from tfthaw.formats.keras.windows import MAX_GROWTH, Window, most_unpacked
from tfthaw.formats.snapshot import Snapshot
from tfthaw.proto import MetaGraphDef

_NAME_LENGTH_OFFSET = 26  # in the header before a zip's member
_CHECKED_BYTES = 2**20
_CONFIG, _METADATA, _WEIGHTS, _ASSETS = "config.json", "metadata.json", "model.weights.h5", "assets/"


@dataclass
class KerasFile:
    container: str  # for people to read
    architecture: Any = None  # Keras's JSON
    version: str | None = None
    backend: str | None = None
    weights: StoredWeights | None = None
    graph: MetaGraphDef | None = None  # of a TensorFlow.js graph model
    files: list[Path] = field(default_factory=list)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except TfthawError as error:
        if str(path.parent) in str(error) or len(error.args) != 1:
            raise
        raise type(error)(f"{path}: {str(error).rstrip('.')}.") from error


@contextmanager
def parsing_json() -> Iterator[None]:
    """For code that walks a file's JSON. Where that is not shaped as Keras writes it, the walk goes wrong."""
    try:
        yield
    except RecursionError:
        raise LimitError("its JSON is nested deeper than any model's") from None
    except TfthawError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise FormatError(
            f"its JSON is not a model as Keras or TensorFlow.js writes one ({error!r})"
        ) from error


def read_keras_file(kind: str, path: Path, meanwhile: Steps = ()) -> KerasFile:
    """`meanwhile` is something to do while another process reads HDF5."""
    snapshot, files = Snapshot(path), [path]

    def read_beside(name: str) -> bytes:
        if (file := inside(path.parent, name)) is None or is_hidden(storage.path_names(name)):
            raise UnsupportedError(f"it asks for {name!r}, which is outside its folder")
        refuse_foreign_link(path, file)
        files.append(file)
        return snapshot.read(file)

    with naming(path), snapshot.reading():
        if kind == "json":
            found = _read_json(path, read_beside, meanwhile)
        else:
            size = storage.file_size(path)
            with _opened(path) as stream:
                found = (_read_hdf5 if kind == "hdf5" else _read_zip)(stream, size, meanwhile)
    found.files = files
    return found


def _opened(path: Path) -> io.FileIO | io.BytesIO:
    storage.read_range(path, 0, 1)  # says why a file cannot be read
    return io.FileIO(path) if storage.is_local(path) else io.BytesIO(storage.read_file(path))


def _decoded(data: bytes | str) -> Any:
    with parsing_json():
        document = json.loads(data)
        return json.loads(document) if isinstance(document, str) else document  # json.dump(model.to_json())


def _read_hdf5(stream: io.FileIO | io.BytesIO, size: int, meanwhile: Steps) -> KerasFile:
    notes, weights = read_hdf5(Window(stream, 0, size), meanwhile)
    architecture = _decoded(notes["model_config"]) if "model_config" in notes else None
    return KerasFile("Keras HDF5", architecture, notes.get("keras_version"), weights.backend, weights)


@contextmanager
def _unzipping() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, ValueError) as error:
        raise FormatError(f"this Keras archive is damaged or cut short ({error}). Copy it again") from error


def _read_zip(stream: io.FileIO | io.BytesIO, size: int, meanwhile: Steps) -> KerasFile:
    with _unzipping():
        archive = zipfile.ZipFile(stream)
    members = {item.filename.replace("\\", "/"): item for item in archive.infolist() if not item.is_dir()}
    tops = [name.removesuffix(_CONFIG) for name in members if name.rpartition("/")[2] == _CONFIG]
    if not tops:
        raise FormatError("it is a zip, but no Keras archive: it lacks config.json")
    if sum(item.file_size for item in members.values()) > most_unpacked(size):
        raise LimitError(f"it unpacks to more than {MAX_GROWTH} times its size, which no model does")
    top = min(tops, key=len)
    members = {name.removeprefix(top): item for name, item in members.items() if name.startswith(top)}
    read = _unzipping()(lambda name: archive.read(members[name]))

    @_unzipping()
    def check_sum() -> None:
        own = stream.name if isinstance(stream, io.FileIO) else io.BytesIO(stream.getvalue())  # to seek in
        with zipfile.ZipFile(own) as again, again.open(members[_WEIGHTS]) as member:
            while member.read(_CHECKED_BYTES):
                pass

    weights = None
    if (stored := members.get(_WEIGHTS)) and stored.compress_type == zipfile.ZIP_STORED:  # read in place
        with _unzipping():
            archive.open(stored)  # checks its header
            stream.seek(stored.header_offset + _NAME_LENGTH_OFFSET)
            start = sum(struct.unpack("<2H", stream.read(4))) + stream.tell()  # after its name and its notes
        _, weights = read_hdf5(Window(stream, start, stored.file_size), meanwhile, check_sum)
    return _archive("Keras archive", list(members), read, meanwhile, weights)


def _archive(
    container: str,
    names: list[str],
    read: Callable[[str], bytes],
    meanwhile: Steps,
    weights: StoredWeights | None = None,
) -> KerasFile:
    if _WEIGHTS not in names:
        raise FormatError(f"it lacks {_WEIGHTS}. Copy it again, or save the model with Keras's defaults")
    if weights is None:
        _, weights = read_hdf5(Window(io.BytesIO(data := read(_WEIGHTS)), 0, len(data)), meanwhile)
    weights.assets = {name.removeprefix(_ASSETS): read(name) for name in names if name.startswith(_ASSETS)}
    with parsing_json():
        version = _decoded(read(_METADATA)).get("keras_version") if _METADATA in names else None
    return KerasFile(container, _decoded(read(_CONFIG)), version, None, weights)


def _read_json(path: Path, read_beside: Callable[[str], bytes], meanwhile: Steps) -> KerasFile:
    document = _decoded(storage.read_file(path))
    if path.name == _CONFIG and storage.is_file(path.parent / _WEIGHTS):
        names = [name for name in (_CONFIG, _METADATA, _WEIGHTS) if storage.is_file(path.parent / name)]
        return _archive("Keras folder", names + _asset_names(path.parent), read_beside, meanwhile)
    with parsing_json():
        topology = document.get("modelTopology") or document
        found = KerasFile(
            "Keras architecture",
            topology.get("model_config", topology),
            topology.get("keras_version"),
            topology.get("backend"),
        )
        if "weightsManifest" in document:
            from tfthaw.formats.keras import tfjs

            found.container = "TensorFlow.js layers"
            found.weights = StoredWeights(tfjs.read_weights(document["weightsManifest"], read_beside))
            if "node" in topology:
                return KerasFile(
                    "TensorFlow.js graph",
                    weights=found.weights,
                    graph=tfjs.read_graph(document, found.weights.arrays),
                )
    return found


def _asset_names(folder: Path) -> list[str]:
    names, waiting = [], [_ASSETS]
    for prefix in waiting:
        for name in storage.list_names(folder / prefix):
            is_link = storage.is_local(folder) and (folder / prefix / name).is_symlink()
            if storage.is_file(folder / prefix / name):
                names.append(prefix + name)
            elif not is_link:
                waiting.append(f"{prefix}{name}/")
    return names
