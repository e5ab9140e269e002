"""The bodies of TensorFlow Serving's REST requests, as the inputs of a call."""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tfthaw.errors import InputError

if TYPE_CHECKING:
    from tfthaw.compile.calling.function import Function


def from_body(body: Mapping[str, Any], function: Function) -> dict[str, Any]:
    forms = [form for form in ("instances", "inputs", "examples") if form in body]
    if len(forms) != 1:
        raise InputError("A request has one of 'instances', 'inputs' and 'examples'.")
    try:
        value, context = _with_bytes(body[forms[0]]), _with_bytes(body.get("context", {}))
    except ValueError:
        raise InputError("A 'b64' value in the request is not Base64.") from None
    rows = (
        value if isinstance(value, list) and value and all(isinstance(row, dict) for row in value) else None
    )
    if forms == ["inputs"] and isinstance(value, dict):
        return value
    if forms == ["instances"] and rows:
        for number, row in enumerate(rows):
            if row.keys() != rows[0].keys():
                raise InputError(f"Instance {number} of the request has other keys than the first.")
        return {key: [row[key] for row in rows] for key in rows[0]}
    keys = list(function.features if forms == ["examples"] else function.inputs)
    if forms == ["examples"] and not (len(keys) == 1 and rows and isinstance(context, dict)):
        raise InputError("'examples' must be a list of objects, for a signature that parses tf.Example.")
    if len(keys) != 1:
        raise InputError(f"The request must name its values. The inputs: {', '.join(keys) or 'none'}")
    return {keys[0]: [context | row for row in rows] if rows else value}


def _with_bytes(value: Any) -> Any:
    if isinstance(value, list):  # a list that starts with a number has no objects
        return value if value and isinstance(value[0], int | float) else list(map(_with_bytes, value))
    if not isinstance(value, dict):
        return value
    if value.keys() == {"b64"} and isinstance(value["b64"], str):
        digits = "".join(value["b64"].split()).rstrip("=")
        return b64decode(digits + "=" * (-len(digits) % 4), b"-_", validate=True)
    return {key: _with_bytes(item) for key, item in value.items()}
