"""The values that `tfthaw run` takes and gives, as files."""

import io
import json
import os
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import InputError, NotFoundError
from tfthaw.formats import atomic, storage
from tfthaw.formats.flat import npz

Wanted = Mapping[str, tuple[DType | None, tuple[int | None, ...] | None]]

_UNREADABLE = (ValueError, EOFError, RecursionError, zipfile.BadZipFile)


def read_inputs(arguments: Sequence[str], wanted: Wanted) -> dict[str, Any]:
    """Each argument is NAME=FILE or NAME=JSON. Without a name, it holds the only input, or all by name."""
    feeds: dict[str, Any] = {}
    for argument in arguments:
        name, source = _split(argument, wanted)
        key = name or (next(iter(wanted)) if len(wanted) == 1 else "")
        value = _read(source, *wanted.get(key, wanted.get(f"{key}:0", (None, None))))
        if name or (key and not isinstance(value, dict)):
            value = {key: value}
        if not isinstance(value, dict):
            raise InputError(
                f"Say which input {source} is for, as NAME={source}. The inputs: {', '.join(wanted)}"
            )
        for repeated in feeds.keys() & value.keys():
            raise InputError(f"The input {repeated!r} is given twice.")
        feeds.update(value)
    return feeds


def _split(argument: str, wanted: Wanted) -> tuple[str, str]:
    name, equals, source = argument.partition("=")
    is_named = equals and (name in wanted or not (os.path.exists(argument) or argument[:1] in '[{"'))
    return (name, source) if is_named else ("", argument)


def _read(source: str, dtype: DType | None, shape: tuple[int | None, ...] | None) -> Any:
    if not os.path.exists(source):
        try:
            return json.loads(source)
        except _UNREADABLE:
            if not source or "://" not in source:
                raise NotFoundError(
                    f"{source!r} is neither a file nor a JSON value such as [[1, 2]] or '\"text\"'."
                ) from None
    path = storage.as_path(source)
    data, suffix = storage.read_file(path), path.suffix.lower()
    try:
        if suffix in (".npy", ".npz"):
            loaded = np.load(io.BytesIO(data), allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        if suffix == ".json":
            return json.loads(data)
        if dtype is dtypes.string:  # an image, a sound or a document is one string
            return np.full((1,) * len(shape or ()), np.array(data, object))
        if suffix == ".csv":
            return _read_rows(data, dtype, shape)
    except _UNREADABLE as error:
        advice = " A .csv here holds only numbers and commas; `tfthaw predict` reads other tables."
        raise InputError(
            f"{path} cannot be read: {str(error).rstrip('.')}.{advice * (suffix == '.csv')}"
        ) from error
    raise InputError(f"{path} is not a kind of file that holds numbers. Use .npy, .npz, .json or .csv.")


def _read_rows(data: bytes, dtype: DType | None, shape: tuple[int | None, ...] | None) -> Array:
    lines = [line for line in data.decode("utf-8-sig").splitlines() if line.strip()]
    kind = np.int64 if dtype is not None and dtype.is_integer else np.float64
    axes: Literal[1, 2] = 1 if shape and len(shape) == 1 else 2
    with warnings.catch_warnings(action="ignore"):  # of a file without rows, which the shape check reports
        rows: Array = np.loadtxt(lines, kind, comments=None, delimiter=",", quotechar='"', ndmin=axes)
    return rows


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
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return [value.real, value.imag] if isinstance(value, complex) else repr(value)


def write_outputs(results: Mapping[str, Any], target: storage.PathLike, *, overwrite: bool) -> None:
    suffix = storage.as_path(target).suffix.lower()
    if suffix not in (".json", ".npz"):
        raise InputError(f"{target} must end in .json or .npz.")
    with atomic.new_file(target, overwrite=overwrite) as staged:
        if suffix == ".json":
            staged.write_text(json.dumps({key: plain(value) for key, value in results.items()}))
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
    if isinstance(value, np.ndarray) and all(
        isinstance(s, bytes) and not s.endswith(b"\0") for s in value.flat
    ):
        return value.astype(bytes)
    raise InputError(f"An .npz file cannot hold the output {key!r}. Write .json, or use Python.")
