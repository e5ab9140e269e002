"""The bodies of replies, in TensorFlow Serving's forms."""

from base64 import b64encode
from collections.abc import Callable
from typing import Any

import numpy as np
import orjson
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from tfthaw.dtypes import Array
from tfthaw.serve.endpoint import Arrays
from tfthaw.serve.status import invalid

Spell = Callable[[Any], Any]

_FLOAT32 = np.dtype(np.float32)


def predictions(outputs: Arrays) -> bytes:
    """One item for each row."""
    if len(outputs) == 1 and (only := next(iter(outputs.items())))[1].ndim:
        column = _writable(*only)
        return _dump(lambda spell: {"predictions": spell(column)})
    counts = {key: array.shape[:1] for key, array in outputs.items()}
    first = next(iter(counts.values()), None)
    for key, count in counts.items():
        if not count:
            raise invalid(f"Tensor name: {key} has no shape information")
        if first and count != first:
            raise invalid(f"Tensor name: {key} has inconsistent batch size: {count[0]} expecting: {first[0]}")
    columns = {key: _writable(key, array) for key, array in outputs.items()}
    rows = list(zip(*columns.values(), strict=True))
    return _dump(
        lambda spell: {"predictions": [dict(zip(columns, map(spell, row), strict=True)) for row in rows]}
    )


def columns(outputs: Arrays) -> bytes:
    named = {key: _writable(key, array) for key, array in outputs.items()}
    if len(named) == 1:
        (only,) = named.values()
        return _dump(lambda spell: {"outputs": spell(only)})
    return _dump(lambda spell: {"outputs": {key: spell(value) for key, value in named.items()}})


def regressions(values: Array) -> bytes:
    return _dump(lambda spell: {"results": spell(np.ascontiguousarray(values))})


def classifications(classes: tuple[Array, Array]) -> bytes:
    rows = list(zip(_writable("classes", classes[0]), classes[1], strict=True))
    return _dump(
        lambda spell: {
            "results": [list(zip(labels, map(spell, scores), strict=True)) for labels, scores in rows]
        }
    )


def message_fields(message: Message) -> dict[str, Any]:
    return MessageToDict(message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True)


def document(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def _writable(key: str, array: Array) -> Any:
    """An array or scalar of a type that orjson writes, or lists of strings."""
    if array.dtype is _FLOAT32 and array.ndim and array.flags.c_contiguous:
        return array
    kind = array.dtype.kind
    if kind == "O" and all(isinstance(item, bytes) for item in array.flat[:1]):
        spelled = np.empty(array.shape, object)
        spelled.reshape(-1)[:] = list(map(_base64 if key.endswith("_bytes") else _text, array.flat))
        return spelled.tolist()
    if kind in "Oc":
        raise invalid(f"Failed to write JSON value for tensor: {key}. JSON cannot hold its type; use gRPC.")
    if array.dtype.isbuiltin != 1 or array.dtype == np.float16:
        array = array.astype(np.int8 if "int" in array.dtype.name else np.float32)
    array = array.view(array.dtype.str)  # ONNX Runtime's int64 is C's long long, whose scalars orjson rejects
    return np.ascontiguousarray(array) if array.ndim else array[()]


def _base64(data: bytes) -> dict[str, str]:
    return {"b64": b64encode(data).decode()}


def _text(data: bytes) -> str | dict[str, str]:
    try:
        return data.decode()
    except UnicodeDecodeError:  # as a string it would make the whole reply invalid
        return _base64(data)


def _dump(reply: Callable[[Spell], Any]) -> bytes:
    """orjson writes null for NaN and the infinities. Only a reply that has one pays for spelling them."""
    text = orjson.dumps(reply(lambda value: value), option=orjson.OPT_SERIALIZE_NUMPY)
    return orjson.dumps(reply(_spelled), option=orjson.OPT_SERIALIZE_NUMPY) if b"null" in text else text


def _spelled(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.floating) or value.dtype.kind != "f":
        return value
    numbers = np.ravel(value)
    names = [
        b"NaN" if number != number else b"Infinity" if number > 0 else b"-Infinity"
        for number in numbers[~np.isfinite(numbers)].tolist()
    ]
    template = orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).replace(b"null", b"%b")
    return orjson.Fragment(template % tuple(names))
