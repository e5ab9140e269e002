"""A flat file of named arrays, read as the checkpoint that it came from.

What such a file cannot hold as an array goes into a manifest inside it, from which the way back restores the
checkpoint: the keys behind readable names, copies, exact dtypes, the object graph, strings and variants.
"""

from __future__ import annotations

import json
from base64 import b64decode
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import FormatError
from tfthaw.formats import storage
from tfthaw.formats.ckpt.reader import OBJECT_GRAPH_KEY, LazyTensors, Reader, StoredTensor
from tfthaw.formats.flat import npz, safetensors
from tfthaw.formats.tensors import as_tensor, to_array
from tfthaw.formats.wire import Damage, parse
from tfthaw.proto import TensorProto
from tfthaw.wording import quoted

FORMATS = {".safetensors": safetensors, ".npz": npz}


@dataclass
class Manifest:
    keys: dict[str, str] = field(default_factory=dict)  # by name, where they differ
    dtypes: dict[str, str] = field(default_factory=dict)  # by key, where the file has another
    tensors: dict[str, str] = field(default_factory=dict)  # by key, TensorProtos in base64
    #: From version 2 on: by key, the key of an array with the same content. Version 1 ends before it.
    copies: dict[str, str] = field(default_factory=dict)


class FlatReader(Reader):
    version = 0

    def __init__(self, file: Path) -> None:
        storage.refuse_lfs_pointer(file)
        self._file = file
        self._tensors = _as_checkpoint(file)

    @property
    def keys(self) -> Collection[str]:
        return self._tensors

    @property
    def files(self) -> list[Path]:
        return [self._file]

    def info(self, key: str) -> StoredTensor:
        return self._tensors.info(key)

    def read(self, key: str, verify: bool) -> Array:
        """An .npz file's checksums are always verified. A .safetensors file has none."""
        return self._tensors[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return FlatReader, (self._file,)


def _as_checkpoint(file: Path) -> LazyTensors:
    try:
        arrays, text = FORMATS[file.suffix.lower()].read(file)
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
    absent = [name for name in manifest.keys if name not in arrays]
    if OBJECT_GRAPH_KEY in extra and absent:
        raise FormatError(
            f"{file} has lost {quoted(absent)}, which its object graph needs. Put them back, or remove its "
            "tfthaw metadata."
        )
    names = {key: names[twin] for key, twin in manifest.copies.items() if twin in names} | names
    infos = {key: arrays.info(name) for key, name in names.items()}
    infos |= {key: infos[key]._replace(dtype=dtype) for key, dtype in manifest.dtypes.items() if key in infos}
    for key, tensor in extra.items():
        infos[key] = StoredTensor(dtypes.from_number(tensor.dtype).name, values[key].shape, tensor.ByteSize())

    def read(key: str) -> Array:
        if key in values:
            return values[key].copy()
        return as_tensor(arrays[names[key]], manifest.dtypes.get(key))[0]

    return LazyTensors(dict(sorted(infos.items())), read)


def _parse_manifest(text: str | None) -> Manifest:
    try:
        fields = json.loads(text or "{}")
        manifest = Manifest(**fields)
        if all(isinstance(value, str) for table in fields.values() for value in table.values()):
            return manifest
    except (TypeError, AttributeError, RecursionError):
        pass
    raise Damage("its tfthaw metadata is not what tfthaw writes")
