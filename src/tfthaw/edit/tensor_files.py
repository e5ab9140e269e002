"""Checkpoints to and from flat files of named arrays: .safetensors and .npz.

What such a file cannot hold as an array goes into a manifest inside it, from which the way back restores the
checkpoint: the keys behind readable names, exact dtypes, the object graph, strings and variants.
"""

from __future__ import annotations

import json
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO
from urllib.parse import quote

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.edit import npz, safetensors
from tfthaw.edit.report import Report, quoted
from tfthaw.edit.tensors import LazyTensors, Tensors
from tfthaw.errors import FormatError, UnsupportedError
from tfthaw.formats import atomic, storage
from tfthaw.formats.ckpt.objects import ATTRIBUTES, SLOT, VARIABLE_VALUE
from tfthaw.formats.ckpt.reader import OBJECT_GRAPH_KEY, Progress, StoredTensor
from tfthaw.formats.ckpt.slices import encode_key
from tfthaw.formats.tensors import as_tensor, from_array, to_array
from tfthaw.formats.wire import Damage, parse
from tfthaw.proto import TensorProto

FORMATS = {".safetensors": safetensors, ".npz": npz}
MAX_MANIFEST_TENSOR_BYTES = 2**26  # as base64, this still fits the 100 MB header of a .safetensors file


@dataclass
class _Manifest:
    keys: dict[str, str] = field(default_factory=dict)  # by name, where they differ
    dtypes: dict[str, str] = field(default_factory=dict)  # by key, where the file has another
    tensors: dict[str, str] = field(default_factory=dict)  # by key, TensorProtos in base64


def write_tensor_file(
    source: Tensors, target: Path, report: Report, *, overwrite: bool, progress: Progress | None
) -> None:
    kind, manifest = FORMATS[target.suffix.lower()], _Manifest()
    stored: dict[str, DType | None] = {key: kind.stored_dtype(source, key) for key in source}
    held = {key: dtype for key, dtype in stored.items() if dtype is not None and key != OBJECT_GRAPH_KEY}
    aside = [key for key in stored if key not in held]
    if sum(source.info(key).nbytes for key in aside) > MAX_MANIFEST_TENSOR_BYTES:
        raise UnsupportedError(
            f"A {target.suffix} file cannot hold {quoted(aside)}, and they are too large for its metadata. "
            "Remove them first, with `tfthaw edit --drop`."
        )
    for key in aside:
        tensor = from_array(source[key], source.info(key).dtype)
        manifest.tensors[key] = b64encode(tensor.SerializeToString()).decode()
    keys = _readable_names(held)
    manifest.keys = {name: key for name, key in keys.items() if name != key}
    manifest.dtypes = {key: old for key, new in held.items() if (old := source.info(key).dtype) != new.name}
    done = 0

    def read(name: str) -> Array:
        nonlocal done
        done += 1
        if progress:
            progress(done, len(keys))
        return source[keys[name]].astype(held[keys[name]].numpy, copy=False)

    infos = {name: source.info(key)._replace(dtype=held[key].name) for name, key in keys.items()}
    with atomic.new_file(target, overwrite=overwrite) as staged, staged.open("wb") as stream:
        kind.write(
            stream,
            LazyTensors(infos, read),
            None if manifest == _Manifest() else json.dumps(asdict(manifest)),
        )
    report.changes.append(f"wrote {len(keys):,} tensors")
    if manifest.keys:
        name, key = next(iter(manifest.keys.items()))
        report.changes.append(f"gave {len(manifest.keys):,} keys readable names, such as {name} for {key}")
    way_back = "`tfthaw convert` restores it on the way back to a checkpoint."
    report.notes += [
        f"{key} is {old}, stored as {held[key]}. {way_back}" for key, old in manifest.dtypes.items()
    ]
    report.notes += [
        f"{key} ({source.info(key).dtype}) is kept in the file's metadata, not as an array. {way_back}"
        for key in aside
    ]


@contextmanager
def open_tensor_file(file: Path) -> Iterator[LazyTensors]:
    """The file's arrays, as the tensors of the checkpoint that they came from, if they did."""
    storage.refuse_lfs_pointer(file)
    try:
        stream = file.open("rb")
    except OSError as error:
        raise storage.read_error(file, error) from error
    with stream:
        yield _as_checkpoint(file, stream)


def _as_checkpoint(file: Path, stream: IO[bytes]) -> LazyTensors:
    try:
        arrays, text = npz.read(file, stream) if file.suffix.lower() == ".npz" else safetensors.read(file)
        manifest = _parse_manifest(text)
        extra = {key: parse(TensorProto, b64decode(data)) for key, data in manifest.tensors.items()}
        values = {key: to_array(tensor) for key, tensor in extra.items()}
    except ValueError as error:
        raise Damage(str(error)[:200]).within(file) from None
    except Damage as damage:
        raise damage.within(file) from None
    names = {manifest.keys.get(name, name): name for name in arrays}
    if len(names) < len(arrays) or not extra.keys().isdisjoint(names):
        raise FormatError(f"{file} has two tensors for one key. Rename one, or remove its tfthaw metadata.")
    if OBJECT_GRAPH_KEY in extra and (absent := [name for name in manifest.keys if name not in arrays]):
        raise FormatError(
            f"{file} has lost {quoted(absent)}, which its object graph needs. Put them back, or remove its "
            "tfthaw metadata."
        )
    infos = {key: arrays.info(name) for key, name in names.items()}
    infos |= {key: infos[key]._replace(dtype=dtype) for key, dtype in manifest.dtypes.items() if key in infos}
    for key, tensor in extra.items():
        infos[key] = StoredTensor(dtypes.from_number(tensor.dtype).name, values[key].shape, tensor.ByteSize())

    def read(key: str) -> Array:
        if key in values:
            return values[key]
        return as_tensor(arrays[names[key]], manifest.dtypes.get(key))[0]

    return LazyTensors(dict(sorted(infos.items())), read)


def _parse_manifest(text: str | None) -> _Manifest:
    try:
        fields = json.loads(text or "{}")
        manifest = _Manifest(**fields)
        if all(isinstance(value, str) for table in fields.values() for value in table.values()):
            return manifest
    except (TypeError, AttributeError, RecursionError):
        pass
    raise Damage("its tfthaw metadata is not what tfthaw writes")


def _readable_names(keys: Iterable[str]) -> dict[str, str]:
    """Keys by name. Two keys that would get one name keep their own spelling."""
    names = {key: _safe(_shortened(key)) for key in keys}
    for spelling in (_safe, _quoted):
        uses = Counter(names.values())
        names = {key: name if uses[name] == 1 else spelling(key) for key, name in names.items()}
    if len(set(names.values())) < len(names):
        names = {key: _quoted(key) for key in names}
    return {name: key for key, name in names.items()}


def _shortened(key: str) -> str:
    path, is_attribute, attribute = key.rpartition(ATTRIBUTES)
    if not is_attribute:
        return key
    path = path.replace(SLOT, "/")
    return path if attribute == VARIABLE_VALUE and path else f"{path}/{attribute}".removeprefix("/")


def _safe(name: str) -> str:
    """An .npz file is a zip archive, so no name may be a path that leaves the folder it is unpacked in."""
    is_path_trick = {"", ".", ".."} & set(name.split("/")) or "\\" in name or name[1:2] == ":"
    is_reserved = name in (npz.MANIFEST, safetensors.METADATA)
    return _quoted(name) if is_path_trick or is_reserved or not name.isprintable() else name


def _quoted(name: str) -> str:
    return quote(encode_key(name), safe="").replace(".", "%2E").replace("_", "%5F")
