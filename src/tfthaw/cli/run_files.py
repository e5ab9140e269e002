"""The results of `tfthaw run`, as JSON and as files."""

import json
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import InputError
from tfthaw.formats import atomic, storage
from tfthaw.formats.flat import npz


def plain(value: Any) -> Any:
    """A result as JSON holds it. Bytes that are not UTF-8 are spelled as escapes."""
    if hasattr(value, "_asdict"):
        return {key: plain(part) for key, part in value._asdict().items()}
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "fV":  # the shortest decimals that give the same number back
            value = value.astype(np.float32) if value.itemsize < 4 else value
            return value.astype(str).astype(np.float64).tolist()
        return value.tolist() if value.dtype.kind in "biu" else plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return [value.real, value.imag] if isinstance(value, complex) else repr(value)


def as_json(results: Mapping[str, Any]) -> str:
    return json.dumps({key: plain(value) for key, value in results.items()})


def table_lines(columns: Mapping[str, Array]) -> list[str]:
    cells = [
        [key, *(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in plain(column))]
        for key, column in columns.items()
    ]
    widths = [max(map(len, column)) for column in cells]
    padded = [[cell.ljust(width) for cell in column] for column, width in zip(cells, widths, strict=True)]
    return ["  ".join(row).rstrip() for row in zip_longest(*padded, fillvalue="")]


def write_outputs(results: Mapping[str, Any], target: storage.PathLike, *, overwrite: bool) -> None:
    suffix = storage.as_path(target).suffix.lower()
    if suffix not in (".json", ".npz"):
        raise InputError(f"{target} must end in .json or .npz.")
    with atomic.new_file(target, overwrite=overwrite) as staged:
        if suffix == ".json":
            staged.write_text(as_json(results))
            return
        with staged.open("wb") as stream:
            npz.write(stream, {_member_name(key): _storable(key, value) for key, value in results.items()})


def _member_name(key: str) -> str:
    if key.startswith(("/", "\\")) or ".." in key.replace("\\", "/").split("/"):
        raise InputError(f"The output {key!r} would be a path that leads out of the archive. Write .json.")
    return key


def _storable(key: str, value: Any) -> Array:
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.astype(np.float32) if value.dtype.kind == "V" else value
    if isinstance(value, np.ndarray) and value.size and isinstance(value.flat[0], str):  # the files' names
        return value.astype(str)
    if isinstance(value, np.ndarray) and all(
        isinstance(s, bytes) and not s.endswith(b"\0") for s in value.flat
    ):
        return value.astype(bytes)
    raise InputError(f"An .npz file cannot hold the output {key!r}. Write .json, or use Python.")
