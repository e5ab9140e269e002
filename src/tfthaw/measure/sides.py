"""What can stand on a side of a comparison: a function, an ONNX file, or recorded outputs."""

from __future__ import annotations

import base64
import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tfthaw import dtypes
from tfthaw.compile.calling.function import Function, assemble
from tfthaw.compile.calling.state import state_kept
from tfthaw.compile.entry import tensor_names
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, FormatError, InputError, NotFoundError, UnsupportedError
from tfthaw.formats import storage
from tfthaw.measure.calls import Arrays, flat_outputs
from tfthaw.runtime import sessions
from tfthaw.runtime.segment import reason_for

RECORDED_SUFFIXES = (".npz", ".npy", ".json")
_MODEL_KEYS = {"modelTopology", "class_name", "weightsManifest"}  # of Keras's and TensorFlow.js's JSON
_ONNX_NAMES = {"float": "float32", "double": "float64"}


class Side(Protocol):
    label: str
    inputs: list[str]

    def run(self, feeds: Arrays) -> Arrays: ...


class FunctionSide:
    def __init__(self, function: Function) -> None:
        self.function, self.inputs = function, tensor_names(function.inputs)
        self.label = str(function.origin.compiler.model.path)

    def run(self, feeds: Arrays) -> Arrays:
        function = self.function
        with state_kept(function):
            outputs = function._for_trials()(assemble(function.inputs, [feeds[name] for name in self.inputs]))
        return flat_outputs(function, outputs)


class OnnxSide:
    """In ONNX Runtime with its default settings, as the file's users would run it."""

    def __init__(self, path: Path) -> None:
        self.label = str(path)
        if not storage.is_file(path):
            raise NotFoundError(f"There is no file at {path}. Check the path.")
        storage.refuse_lfs_pointer(path)
        try:
            self._session = sessions.plain_session(
                str(path) if storage.is_local(path) else storage.read_file(path)
            )
        except Exception as error:  # ONNX Runtime's errors have no base class of their own
            raise FormatError(f"ONNX Runtime cannot load {path}: {reason_for(error)}") from None
        self.inputs = [value.name for value in self._session.get_inputs()]
        self.types = {value.name: self._type(value) for value in self._session.get_inputs()}

    def _type(self, value: Any) -> tuple[dtypes.DType, list[int | None] | None]:
        kind, _, name = value.type.removeprefix("optional(").rstrip(")").partition("(")
        if kind != "tensor":
            raise UnsupportedError(f"{self.label} takes {value.name!r} as {value.type}, which is no tensor.")
        sizes = [size if isinstance(size, int) else None for size in value.shape]
        return dtypes.from_name(_ONNX_NAMES.get(name, name)), None if "optional" in value.type else sizes

    def run(self, feeds: Arrays) -> Arrays:
        names = [
            value.name for value in self._session.get_outputs() if not value.name.startswith("new_state/")
        ]
        try:
            given = {name: _strings(array, bytes.decode) for name, array in feeds.items()}
            results = sessions.run_interruptibly(self._session, names, given)
        except (*sessions.ERRORS, UnicodeDecodeError) as error:
            raise ExecutionError(f"{self.label} rejects the inputs: {reason_for(error)}") from None
        return {
            name: _strings(np.asarray(array), _encoded) for name, array in zip(names, results, strict=True)
        }


def _strings(array: Array, convert: Any) -> Array:
    if array.dtype.kind not in "OSU":
        return array
    return np.asarray(np.frompyfunc(convert, 1, 1)(array.astype(object)), object)


def _encoded(item: Any) -> Any:
    if isinstance(item, Mapping) and isinstance(item.get("b64"), str):
        return base64.b64decode(item["b64"])
    return item.encode(errors="surrogateescape") if isinstance(item, str) else item


class Recorded:
    """Arrays by name. They may include the inputs that gave them."""

    def __init__(self, label: str, values: Mapping[str, Any]) -> None:
        self.label, self.inputs = label, list[str]()
        try:
            self.arrays = {name: _strings(np.asarray(part), _encoded) for name, part in _parts(values, "")}
        except ValueError as error:
            raise InputError(f"{label} holds something that is no array: {error}") from None

    @classmethod
    def read(cls, path: Path) -> Recorded | None:
        """None if the file is a model's JSON."""
        data = storage.read_file(path)
        try:
            if path.suffix.lower() != ".json":
                loaded = np.load(io.BytesIO(data), allow_pickle=False)
                return cls(str(path), {"output": loaded} if isinstance(loaded, np.ndarray) else dict(loaded))
            value = json.loads(data)
        except (ValueError, EOFError, RecursionError, zipfile.BadZipFile) as error:
            raise FormatError(f"{path} cannot be read: {str(error).rstrip('.')}.") from None
        if isinstance(value, str) or (isinstance(value, dict) and _MODEL_KEYS & value.keys()):
            return None
        return cls(str(path), _from_reply(value))

    def run(self, feeds: Arrays) -> Arrays:
        return self.arrays


def _from_reply(value: Any) -> Mapping[str, Any]:
    """TensorFlow Serving puts outputs under "outputs", or a row at a time under "predictions"."""
    if not isinstance(value, dict):
        return {"output": value}
    if value.keys() == {"outputs"} and isinstance(value["outputs"], dict):
        return value["outputs"]
    rows = value["predictions"] if value.keys() == {"predictions"} else None
    if isinstance(rows, list) and rows and all(isinstance(row, dict) and "b64" not in row for row in rows):
        return {key: [row.get(key) for row in rows] for key in rows[0]}
    return value


def _parts(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        value = value._asdict() if hasattr(value, "_asdict") else value
        if key == "nested_row_splits":
            yield from ((f"{prefix}row_splits_{level}", splits) for level, splits in enumerate(value))
        elif isinstance(value, Mapping) and "b64" not in value:
            yield from _parts(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value
