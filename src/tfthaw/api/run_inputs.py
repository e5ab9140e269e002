"""The inputs of `tfthaw run`, from files and from JSON."""

from __future__ import annotations

import io
import json
import os
import re
import warnings
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tfthaw import dtypes
from tfthaw.compile.calling.function import Function
from tfthaw.dtypes import Array
from tfthaw.errors import InputError, MissingExtraError, NotFoundError
from tfthaw.formats import storage
from tfthaw.graph.signatures import TensorSpec

if TYPE_CHECKING:
    from tfthaw.media.batches import Files

_UNREADABLE = (ValueError, EOFError, RecursionError, zipfile.BadZipFile)
_ARRAY_SUFFIXES = (".npy", ".npz", ".json")
_BODY_KEYS = {"signature_name", "instances", "inputs", "examples", "context"}
_TABLE_NAME = re.compile(r"\.(csv|tsv|jsonl|ndjson|parquet|tfrecords?)(\.\w+)?$|\.json\.\w+$", re.IGNORECASE)


@dataclass(frozen=True)
class InputReader:
    """With the options for tables, as `predict` has them."""

    function: Function
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    encoding: str = "utf-8"
    decimal_comma: bool = False
    empty_rows: Literal["skip", "score"] | None = None
    pixels: str | None = None
    rate: int | None = None
    size: Sequence[int | None] | None = None

    def feeds(self, arguments: Sequence[str]) -> dict[str, Any]:
        """For one call."""
        return self._together(self.values(arguments))

    def values(self, arguments: Sequence[str]) -> dict[str, Any]:
        """Each argument is NAME=FILE or NAME=JSON. Without a name, it holds all the other inputs."""
        inputs, feeds = self.function.inputs, dict[str, Any]()
        for name, source in sorted(map(self._split, arguments), key=lambda pair: not pair[0]):
            keys = [name] if name else [key for key in inputs if key not in feeds] or list(inputs)
            for key, value in self._read(source, keys, is_named=bool(name)).items():
                if isinstance(value, _Media) and isinstance(feeds.get(key), _Media):
                    feeds[key] += value
                elif feeds.setdefault(key, value) is not value:
                    raise InputError(f"The input {key!r} is given twice.")
        return feeds

    def by_name(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Of the inputs by name, or of a TensorFlow Serving request. An input may be called `inputs` too."""
        own, given = self.function.inputs, values.get("inputs")
        # Where both readings are possible they agree, but that a dict may also hold columns of features.
        is_plain = list(own) == ["inputs"] and isinstance(given, list | dict) and not self.function.features
        if values and values.keys() <= _BODY_KEYS and (values.keys() - own.keys() or is_plain):
            from tfthaw.api.serving_bodies import from_body

            return from_body(values, self.function)
        return dict(values)

    def calls(self, values: dict[str, Any]) -> tuple[Files | None, Iterable[dict[str, Any]]]:
        """Images or sounds that are the only input get a call each, so that they need not be alike."""
        key = next((key for key, value in values.items() if isinstance(value, _Media)), None)
        if key is None:
            return None, [values]
        files = self._files(key, values[key])
        if len(values) > 1 or (
            ((self.function.inputs[key].shape or [None])[0] or 1) > 1 and files.has_batch_axis
        ):
            return files, [self._together(values | {key: files.together()})]
        return files, ({key: value} for value in files.one_by_one())

    def _together(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {k: self._files(k, v).together() if isinstance(v, _Media) else v for k, v in values.items()}

    def _files(self, key: str, paths: _Media) -> Files:
        from tfthaw.media.batches import Files
        from tfthaw.media.files import Expected

        if key in self.function.features:
            raise InputError(f"The input {key!r} takes tf.Example records. Use `tfthaw predict` for files.")
        return Files(self.function, key, paths, Expected(self.pixels, self.rate, self.size))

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
            self._together(self._read(file, [name] if name else [*self.function.inputs], bool(name)))
            for name, file in files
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
        is_for_one = is_named or len(keys) == 1
        try:
            value = self._value(source, self.function.inputs[keys[0]] if is_for_one else None)
        except _IsTable:
            return self._table(storage.as_path(source), keys)
        if isinstance(value, dict) and not is_named:
            return self.by_name(value)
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
                    return _bare_numbers(storage.read_file(path).decode("utf-8-sig").splitlines(), spec, ",")
            raise _IsTable
        if suffix not in _ARRAY_SUFFIXES:
            from tfthaw.media import files

            if (not storage.is_file(path) and storage.list_names(path)) or files.file_kind(path):
                return _Media([path])
            if suffix in files.TEXT_SUFFIXES and spec and spec.shape != ():
                return self._rows(files.read_lines(path, self.encoding), path, spec)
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
        if spec and spec.dtype is dtypes.string:  # a document is one string
            return np.full((1,) * len(spec.shape or ()), np.array(data, object))
        raise InputError(f"{path} is no image, sound, or file of numbers such as .npy, .npz, .json or .csv.")

    def _rows(self, lines: list[str], path: Path, spec: TensorSpec) -> Any:
        """Of a text with a row on each line. Empty lines are treated as in a table."""
        filled = [line for line in lines if line.strip()]
        if spec.dtype is not dtypes.string:
            if not filled:
                raise InputError(f"{path} is empty. Give a row of numbers on each line.")
            try:
                return _bare_numbers([line.replace(",", " ") for line in filled], spec, None)
            except ValueError as error:
                raise InputError(f"{path} must have a row of numbers on each line: {error}") from None
        if self.empty_rows is None and lines[: len(filled)] != filled:
            number = next(number for number, line in enumerate(lines, 1) if not line.strip())
            raise InputError(f"{path}, line {number} is empty. Add --empty-rows skip or --empty-rows score.")
        rows = lines if self.empty_rows == "score" else filled
        return np.array(rows, object).reshape(-1, *(1,) * (len(spec.shape or (None,)) - 1))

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


class _Media(list[Path]):
    """Images, sounds or folders of them, which are decoded once all are known."""


class _IsTable(Exception):
    """The file has columns, and not one value."""


def _bare_numbers(lines: list[str], spec: TensorSpec, delimiter: str | None) -> Array:
    """An array as `numpy.savetxt` writes it, which the base install can read. ValueError for all else."""
    if spec.kind != "dense" or spec.dtype in (None, dtypes.string):
        raise ValueError
    kind = np.int64 if spec.dtype and spec.dtype.is_integer else np.float64
    axes: Literal[1, 2] = 1 if spec.shape and len(spec.shape) == 1 else 2
    lines = [line for line in lines if line.strip()]
    with warnings.catch_warnings(action="ignore"):  # of a file without rows, which the shape check reports
        rows: Array = np.loadtxt(lines, kind, comments=None, delimiter=delimiter, quotechar='"', ndmin=axes)
    return rows
