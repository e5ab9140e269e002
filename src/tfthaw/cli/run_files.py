"""The values that `tfthaw run` takes and gives, as files."""

import io
import json
import os
import re
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tfthaw import dtypes
from tfthaw.compile.calling.function import Function
from tfthaw.dtypes import Array
from tfthaw.errors import InputError, MissingExtraError, NotFoundError
from tfthaw.formats import atomic, storage
from tfthaw.formats.flat import npz
from tfthaw.graph.signatures import TensorSpec

_UNREADABLE = (ValueError, EOFError, RecursionError, zipfile.BadZipFile)
_TABLE_NAME = re.compile(r"\.(csv|tsv|jsonl|ndjson|parquet|tfrecords?)(\.\w+)?$|\.json\.\w+$", re.IGNORECASE)


@dataclass(frozen=True)
class InputReader:
    """With the options for tables, as `predict` has them."""

    function: Function
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    encoding: str = "utf-8"
    decimal_comma: bool = False
    empty_rows: Literal["skip", "score"] | None = None

    def feeds(self, arguments: Sequence[str]) -> dict[str, Any]:
        """Each argument is NAME=FILE or NAME=JSON. Without a name, it holds all the other inputs."""
        inputs, feeds = self.function.inputs, dict[str, Any]()
        for name, source in sorted(map(self._split, arguments), key=lambda pair: not pair[0]):
            keys = [name] if name else [key for key in inputs if key not in feeds] or list(inputs)
            values = self._read(source, keys, is_named=bool(name))
            for repeated in feeds.keys() & values.keys():
                raise InputError(f"The input {repeated!r} is given twice.")
            feeds |= values
        return feeds

    def samples(self, arguments: Sequence[str]) -> list[dict[str, Any]]:
        """Arguments for different inputs make one call. Otherwise each does, or each file in a folder."""
        pairs = [*map(self._split, arguments)]
        if len({name for name, _ in pairs}) > 1:
            return [self.feeds(arguments)]
        files = [
            (name, str(file))
            for name, source in pairs
            for file in (sorted(Path(source).glob("[!.]*")) if os.path.isdir(source) else [source])
        ]
        return [
            self._read(file, [name] if name else [*self.function.inputs], bool(name)) for name, file in files
        ]

    def _split(self, argument: str) -> tuple[str, str]:
        inputs = self.function.inputs
        name, equals, source = argument.partition("=")
        name = f"{name}:0" if name not in inputs and f"{name}:0" in inputs else name
        is_whole = os.path.exists(argument) or argument[:1] in '[{"' or "://" in name
        if not equals or (is_whole and name not in inputs):
            return "", argument
        if name not in inputs:
            raise InputError(f"The model has no input {name!r}. The inputs: {', '.join(inputs)}")
        return name, source

    def _read(self, source: str, keys: list[str], is_named: bool) -> dict[str, Any]:
        is_for_one = is_named or len(self.function.inputs) == 1
        try:
            value = self._value(source, self.function.inputs[keys[0]] if is_for_one else None)
        except _IsTable:
            return self._table(storage.as_path(source), keys)
        if isinstance(value, dict) and not is_named:
            return value
        if not is_for_one:
            inputs = ", ".join(self.function.inputs)
            raise InputError(f"Say which input {source} is for, as NAME={source}. The inputs: {inputs}")
        return {keys[0]: value}

    def _value(self, source: str, spec: TensorSpec | None) -> Any:
        if not os.path.exists(source):
            with suppress(*_UNREADABLE):
                return json.loads(source)
            if "://" not in source:
                raise NotFoundError(
                    f"{source!r} is neither a file nor a JSON value such as [[1, 2]] or '\"text\"'."
                )
        path = storage.as_path(source)
        suffix = path.suffix.lower()
        if _TABLE_NAME.search(path.name):
            if suffix == ".csv" and spec and not (self.columns or self.decimal_comma):
                with suppress(ValueError):
                    return _bare_numbers(storage.read_file(path), spec)
            raise _IsTable
        data = storage.read_file(path)
        try:
            if suffix in (".npy", ".npz"):
                loaded = np.load(io.BytesIO(data), allow_pickle=False)
                return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
            if suffix == ".json":
                return json.loads(data)
        except _UNREADABLE as error:
            if getattr(error, "msg", "") == "Extra data":  # JSON Lines
                raise _IsTable from None
            raise InputError(f"{path} cannot be read: {str(error).rstrip('.')}.") from error
        if spec and spec.dtype is dtypes.string:  # an image, a sound or a document is one string
            return np.full((1,) * len(spec.shape or ()), np.array(data, object))
        raise InputError(f"{path} is not a kind of file that holds numbers. Use .npy, .npz, .json or .csv.")

    def _table(self, path: Path, keys: list[str]) -> dict[str, Any]:
        if not find_spec("pyarrow"):
            raise MissingExtraError("table", f"{path} holds more than numbers and commas. Reading it")
        from tfthaw.tables.one_batch import read_batch
        from tfthaw.tables.scoring import Options
        from tfthaw.tables.sources import find_sources

        source, *others = find_sources([path], self.encoding)
        if others:
            raise InputError(f"{path} holds several tables. Name one, or use `tfthaw predict`.")
        options = Options(self.columns, decimal_comma=self.decimal_comma, empty_rows=self.empty_rows)
        return read_batch(self.function, keys, source, options)


def with_samples(function: Function, feeds: dict[str, Any]) -> dict[str, Any]:
    """The given inputs, and made-up ones with as many rows for the others."""
    given = {key for name in feeds for key in (name, f"{name}:0")}
    if feeds and (given >= function.inputs.keys() or len(function.inputs) == 1):
        return feeds
    rows = [
        len(value) for value in feeds.values() if isinstance(value, list) or getattr(value, "shape", None)
    ]
    made_up = function.sample_inputs(max([1, *rows[:1]]))
    return {key: value for key, value in made_up.items() if key not in given} | feeds


class _IsTable(Exception):
    """The file has columns, and not one value."""


def _bare_numbers(data: bytes, spec: TensorSpec) -> Array:
    """An array as `numpy.savetxt` writes it, which the base install can read. ValueError for all else."""
    if spec.kind != "dense" or spec.dtype in (None, dtypes.string):
        raise ValueError
    kind = np.int64 if spec.dtype and spec.dtype.is_integer else np.float64
    axes: Literal[1, 2] = 1 if spec.shape and len(spec.shape) == 1 else 2
    lines = [line for line in data.decode("utf-8-sig").splitlines() if line.strip()]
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
