"""The bodies of predict, classify and regress requests, by TensorFlow Serving's rules."""

import binascii
from base64 import b64decode
from collections.abc import Collection, Mapping
from itertools import chain
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.formats.shapes import MAX_RANK
from tfthaw.formats.strings import object_array
from tfthaw.proto import Example, Feature, serving
from tfthaw.serve.endpoint import Arrays
from tfthaw.serve.inference import type_name
from tfthaw.serve.status import StatusError, invalid

_JSON_TYPES = {
    type(None): "Null",
    dict: "Object",
    list: "Array",
    str: "String",
    int: "Number",
    float: "Number",
}
_ACCEPTED: dict[str, set[type]] = {
    "float": {int, float},
    "int": {int},
    "uint": {int},
    "bool": {bool},
    "string": {str, dict},
}
_LISTS = {bool: "int64", int: "int64", float: "float", str: "bytes", dict: "bytes"}


def signature_name(request: Any) -> str:
    if not isinstance(request, dict):
        raise invalid("JSON Value is not object")
    name = request.get("signature_name", "")
    if not isinstance(name, str):
        raise invalid("JSON Value not formatted correctly. 'signature_name' key must be a string value.")
    return name


def predict_feeds(request: dict[str, Any], inputs: Mapping[str, DType], optional: Collection[str]) -> Arrays:
    if "instances" in request:
        if "inputs" in request:
            raise invalid(
                "Not formatted correctly expecting only one of 'inputs' or 'instances' keys to exist"
            )
        return _from_rows(request["instances"], inputs, optional)
    if "inputs" not in request:
        raise invalid("Missing 'inputs' or 'instances' key")
    columns = request["inputs"]
    if not _is_object(columns):
        return _only_input("inputs", columns, inputs)
    for key in inputs:
        if key not in columns and key not in optional:
            raise invalid(f"Missing named input: {key} in 'inputs' object.")
    return {key: to_tensor(columns[key], dtype) for key, dtype in inputs.items() if key in columns}


def _from_rows(rows: Any, inputs: Mapping[str, DType], optional: Collection[str]) -> Arrays:
    if not isinstance(rows, list | np.ndarray):
        raise invalid("Expecting 'instances' to be an list/array")
    if not len(rows):
        raise invalid("No values in 'instances' array")
    if isinstance(rows, np.ndarray) or not _is_object(rows[0]):
        return _only_input("instances", rows, inputs)
    keys = {key for key in inputs if key in rows[0] or key not in optional}
    for position, row in enumerate(rows):
        if not isinstance(row, dict):
            raise invalid(f"Expecting object but got list at item {position} of input list")
        if row.keys() != keys:
            extra = [f"does not have named input: {key}" for key in row if key not in inputs]
            problem = extra[0] if extra else f"keys must be equal to: {','.join(sorted(keys))}"
            raise invalid(
                f"Failed to process element: {position} of 'instances' list. JSON object: {problem}"
            )
    feeds = {}
    for key, dtype in inputs.items():
        try:
            if key in keys:
                feeds[key] = to_tensor([row[key] for row in rows], dtype)
        except StatusError as error:
            raise StatusError(
                error.code, f"Failed to process key: {key} of 'instances' list. Error: {error}"
            ) from None
    return feeds


def _only_input(form: str, value: Any, inputs: Mapping[str, DType]) -> Arrays:
    if len(inputs) != 1:
        expected = "an object" if form == "inputs" else "list of objects"
        raise invalid(
            f"{form} is a plain list, but expecting {expected} as "
            + (
                f"multiple input tensors required: {','.join(inputs)}"
                if inputs
                else "the signature has no inputs"
            )
        )
    ((key, dtype),) = inputs.items()
    return {key: to_tensor(value, dtype)}


def _is_base64(value: dict[str, Any]) -> bool:
    return len(value) == 1 and isinstance(value.get("b64"), str)


def _is_object(value: Any) -> bool:
    return isinstance(value, dict) and not _is_base64(value)


def to_tensor(value: Any, dtype: DType) -> Array:
    if dtype.kind not in _ACCEPTED:
        raise StatusError(serving.UNIMPLEMENTED, f"JSON cannot hold a {type_name(dtype)} tensor. Use gRPC.")
    if isinstance(value, np.ndarray):
        return _cast(value, dtype)
    shape: list[int] = []
    items = [value]
    while (kinds := set(map(type, items))) & {list, np.ndarray}:
        if (
            kinds == {np.ndarray}
            and len({item.shape for item in items}) == 1
            and len(shape) + items[0].ndim <= MAX_RANK
        ):
            return np.stack([_cast(item, dtype) for item in items]).reshape(*shape, *items[0].shape)
        items = [item.tolist() if isinstance(item, np.ndarray) else item for item in items]
        shape.append(_common_length(items, len(shape)))
        items = list(chain.from_iterable(items))
    if not kinds <= _ACCEPTED[dtype.kind]:
        raise _type_error(next(item for item in items if type(item) not in _ACCEPTED[dtype.kind]), dtype)
    if dtype is dtypes.string:
        return object_array([_bytes(item) for item in items]).reshape(shape)
    try:
        array = np.array(items, np.float64 if dtype.is_float else dtype.numpy)
    except OverflowError:
        raise _range_error(dtype) from None
    return _cast(array, dtype).reshape(shape)


def _common_length(items: list[Any], level: int) -> int:
    if level == MAX_RANK:
        raise invalid(f"Lists are nested more than {MAX_RANK} deep.")
    for item in items:
        if type(item) is not list:
            raise invalid(f"JSON Value: {_brief(item)} found at incorrect level: {level + 1}, beside lists.")
        if len(item) != len(items[0]):
            raise invalid(
                f"Encountered list at unexpected size: {len(item)} at level: {level} "
                f"expected size: {len(items[0])}"
            )
    return len(items[0])


@np.errstate(over="ignore")  # a float that is too large becomes infinite, as in C++
def _cast(array: Array, dtype: DType) -> Array:
    if array.dtype == dtype.numpy:
        return array
    if dtype.is_float:
        return array.astype(dtype.numpy)
    if not dtype.is_integer or array.dtype.kind == "f":
        fractions = array[array % 1 != 0]
        raise _type_error((fractions if fractions.size else array).flat[0].item(), dtype)
    cast = array.astype(dtype.numpy)
    if (cast != array).any():
        raise _range_error(dtype)
    return cast


def _bytes(item: str | dict[str, Any]) -> bytes:
    try:
        if isinstance(item, str):
            return item.encode(errors="surrogateescape")  # bytes that are not UTF-8 pass as they came
        if not _is_base64(item):
            raise invalid(f"JSON Value: {_brief(item)} not formatted correctly for base64 data")
        # Clients also send lines, the URL-safe alphabet, and no padding.
        digits = item["b64"].encode("ascii").translate(None, b" \t\r\n").rstrip(b"=")
        return b64decode(digits + b"=" * (-len(digits) % 4), b"-_", validate=True)
    except (binascii.Error, UnicodeError):
        raise invalid(
            "Unable to base64 decode" if isinstance(item, dict) else "Invalid surrogate in string"
        ) from None


def _brief(value: Any) -> str:
    if isinstance(value, dict | list | np.ndarray):
        return "{...}" if isinstance(value, dict) else "[...]"
    return (
        f'"{value[:100]}"'
        if isinstance(value, str)
        else {None: "null"}.get(value) or str(value).lower()[:100]
    )


def _type_error(value: Any, dtype: DType) -> StatusError:
    kind = _JSON_TYPES.get(type(value), value)
    return invalid(f"JSON Value: {_brief(value)} Type: {kind} is not of expected type: {type_name(dtype)}")


def _range_error(dtype: DType) -> StatusError:
    return invalid(
        f"JSON Value: a number is out of range, and so is not of expected type: {type_name(dtype)}"
    )


def example_input(request: dict[str, Any]) -> serving.Input:
    if "examples" not in request:
        raise invalid("When method is classify or regress, key 'examples' is expected and was not found")
    examples = request["examples"]
    if not isinstance(examples, list | np.ndarray):
        raise invalid("Expecting 'examples' value to be an list/array")
    if not len(examples):
        raise invalid("'examples' value is an empty array")
    given = serving.Input()
    if "context" in request:
        _fill_example(given.example_list_with_context.context, request["context"])
    holder = given.example_list_with_context if "context" in request else given.example_list
    for features in examples:
        _fill_example(holder.examples.add(), features)
    return given


def _fill_example(example: Example, features: Any) -> None:
    if not isinstance(features, dict):
        raise invalid(f"Example must be JSON object but got {_brief(features)}")
    for name, content in features.items():
        values = content.tolist() if isinstance(content, np.ndarray) else content
        try:
            _fill_feature(
                example.features.feature[name], name, values if isinstance(values, list) else [values]
            )
        except ValueError:
            raise invalid(
                f"Feature: {name} has a number beyond int64, or a name that is not UTF-8."
            ) from None


def _fill_feature(feature: Feature, name: str, values: list[Any]) -> None:
    """The spelling of the values chooses the list: 1 is an integer, and 1.0 a float."""
    kinds = {_LISTS.get(kind) for kind in map(type, values)}
    if None in kinds:
        kind = next(_JSON_TYPES.get(type(value), "Array") for value in values if type(value) not in _LISTS)
        raise invalid(f"Feature: {name} has element with unexpected JSON type: {kind}")
    if kinds == {"bytes"}:
        feature.bytes_list.value.extend(map(_bytes, values))
    elif kinds == {"int64"}:
        feature.int64_list.value.extend(map(int, values))
    elif kinds and "bytes" not in kinds:  # JavaScript writes 1.0 as 1, also among fractions
        feature.float_list.value.extend(values)
    elif kinds:
        raise invalid(f"Unexpected element type in feature: {name} expecting type: {_LISTS[type(values[0])]}")
