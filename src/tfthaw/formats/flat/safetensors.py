"""The .safetensors format, one tensor at a time. Its own library holds all of them in memory to write."""

from __future__ import annotations

import json
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import LimitError, UnsupportedError
from tfthaw.formats import storage
from tfthaw.formats.ckpt.reader import LazyTensors, StoredTensor, Tensors
from tfthaw.formats.shapes import checked_shape, from_shape
from tfthaw.formats.tensors import raw_bytes
from tfthaw.formats.wire import Damage

METADATA = "__metadata__"
MAX_HEADER_BYTES = 100_000_000  # the format's own limit

_MANIFEST = "tfthaw"
_CODES = {
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bool": "BOOL",
    "bfloat16": "BF16",
    "float8_e5m2": "F8_E5M2",
    "float8_e4m3fn": "F8_E4M3",
    "complex64": "C64",
}
_NAMES = {code: name for name, code in _CODES.items()}


def stored_dtype(source: Tensors, key: str) -> DType | None:
    """The dtype that holds a tensor's values exactly, if the format has one."""
    dtype = dtypes.from_name(source.info(key).dtype)
    return dtype if dtype.name in _CODES else dtypes.plain(dtype)


def write(stream: IO[bytes], tensors: LazyTensors, manifest: str | None) -> None:
    sizes = {name: dtypes.from_name(tensors.info(name).dtype).itemsize for name in tensors}
    names = sorted(sizes, key=lambda name: -sizes[name])  # the widest first, so that all are aligned
    header: dict[str, object] = {} if manifest is None else {METADATA: {_MANIFEST: manifest}}
    end = 0
    for name in names:
        info = tensors.info(name)
        start, end = end, end + info.size * sizes[name]
        header[name] = {"dtype": _CODES[info.dtype], "shape": info.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER_BYTES:
        raise LimitError("The names and metadata are over the 100 MB that .safetensors allows. Use .npz.")
    stream.write(len(text).to_bytes(8, "little") + text)
    for name in names:
        stream.write(raw_bytes(tensors[name]))


def read(file: Path) -> tuple[LazyTensors, str | None]:
    """The tensors, and the manifest if there is one."""
    size, header_size = storage.file_size(file), int.from_bytes(storage.read_range(file, 0, 8), "little")
    if header_size > min(size - 8, MAX_HEADER_BYTES):
        raise Damage("it does not start with a .safetensors header")
    try:
        header = json.loads(storage.read_range(file, 8, header_size))
        manifest = (header.pop(METADATA, None) or {}).get(_MANIFEST)
        infos = {name: _info(name, entry) for name, entry in header.items()}
        spans = {
            name: (int(entry["data_offsets"][0]), int(entry["data_offsets"][1]))
            for name, entry in header.items()
        }
    except (TypeError, AttributeError, LookupError, OverflowError, RecursionError):
        raise Damage("its header does not describe tensors") from None
    end = 8 + header_size
    for name in sorted(spans, key=spans.__getitem__):
        if spans[name] != (start := end - 8 - header_size, start + infos[name].nbytes):
            raise Damage(f"the offsets of {name!r} do not fit its shape and its neighbours")
        end += infos[name].nbytes
    if end != size:
        raise Damage(f"its tensors end at byte {end:,}, and the file at {size:,}")

    def read_tensor(name: str) -> Array:
        data = np.empty(infos[name].nbytes, np.uint8)
        storage.read_into(file, 8 + header_size + spans[name][0], data.data)
        return data.view(dtypes.from_name(infos[name].dtype).numpy).reshape(infos[name].shape)

    return LazyTensors(infos, read_tensor), manifest


def _info(name: str, entry: Any) -> StoredTensor:
    if entry["dtype"] not in _NAMES:
        raise UnsupportedError(f"{name!r} is {entry['dtype']!r}, which TensorFlow lacks. Cast it first.")
    dtype, shape = dtypes.from_name(_NAMES[entry["dtype"]]), checked_shape(from_shape(list(entry["shape"])))
    return StoredTensor(dtype.name, shape, prod(shape) * dtype.itemsize)
