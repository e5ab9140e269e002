"""Parses a request's JSON. Lists of numbers become arrays, without a Python object for each number."""

import json
from math import prod
from typing import Any

import numpy as np
import simdjson

from tfthaw.dtypes import Array
from tfthaw.formats.shapes import MAX_RANK
from tfthaw.proto import serving
from tfthaw.serve.status import StatusError, invalid

MAX_OBJECTS = 2**22  # values in a request that cannot be read as arrays
_MAX_VISITS = 2**16
_NOT_PUNCTUATION = bytes(set(range(256)).difference(b'[]{},"'))


class _NoGainError(Exception):
    """The text is irregular, or has too few numbers to make arrays of them."""


def parse(body: bytes) -> Any:
    """What `json.loads` gives, but that a regular list of numbers may be an array of int64 or float64."""
    if not body:
        raise invalid("JSON Parse error: The document is empty")
    try:
        root = simdjson.Parser().parse(body)
    except (ValueError, RuntimeError):
        return _parse_leniently(body)
    if not isinstance(root, simdjson.Object):
        raise invalid("JSON Value is not object")
    # simdjson flattens nested lists without a look at their lengths. Those are right if the arrays that
    # come of it, written out, would have the same punctuation as the text.
    punctuation = body.translate(None, _NOT_PUNCTUATION)
    try:
        value, expected = _Converter(min(4 + len(punctuation) // 16, _MAX_VISITS)).convert(root)
        if expected == punctuation:
            return value
    except (_NoGainError, RecursionError):
        pass
    _check_count(punctuation)
    return root.as_dict()


def _parse_leniently(body: bytes) -> Any:
    """Unlike simdjson, this takes NaN, Infinity and long integers, and says where an error is."""
    _check_count(body)
    try:
        return json.loads(body.decode("utf-8-sig", "surrogateescape"))
    except json.JSONDecodeError as error:
        reason = "Invalid value." if error.msg == "Expecting value" else f"{error.msg.removesuffix(' at')}."
        raise invalid(f"JSON Parse error: {reason} at offset: {error.pos}") from None
    except RecursionError:
        raise invalid("JSON Parse error: The document is nested too deeply") from None
    except ValueError:
        raise invalid("JSON Parse error: Number too big") from None


def _check_count(text: bytes) -> None:
    if len(text) > MAX_OBJECTS and sum(map(text.count, (b",", b"[", b"{"))) > MAX_OBJECTS:
        raise StatusError(
            serving.INVALID_ARGUMENT,
            f"A request with more than {MAX_OBJECTS:,} values must be valid JSON, "
            "and hold them as regular lists of finite numbers.",
        )


class _Converter:
    def __init__(self, visits: int) -> None:
        self._visits_left = visits

    def convert(self, node: Any) -> tuple[Any, bytes]:
        """The node as Python values and arrays, and the punctuation that it should have."""
        self._visits_left -= 1
        if self._visits_left < 0:
            raise _NoGainError
        if isinstance(node, simdjson.Array):
            if (numbers := _numbers(node)) is not None:
                return numbers, _punctuation_of(numbers.shape)
            items = [self.convert(item) for item in node]
            return [value for value, _ in items], b"[%b]" % b",".join([marks for _, marks in items])
        if isinstance(node, simdjson.Object):
            members, parts = {}, []
            for key in node:
                members[key], marks = self.convert(node[key])
                parts.append(b'""' + marks)
            return members, b"{%b}" % b",".join(parts)
        if isinstance(node, str):
            return node, b'"%b"' % node.encode().translate(None, _NOT_PUNCTUATION)
        return node, b""


def _numbers(node: simdjson.Array) -> Array | None:
    """In the shape that the first list of each level suggests; None if no number comes first."""
    shape: list[int] = []
    first: Any = node
    while isinstance(first, simdjson.Array) and (size := len(first)):
        shape.append(size)
        first = first[0]
    if type(first) not in (int, float) or len(shape) > MAX_RANK:
        return None
    for code, dtype in _BUFFERS[type(first) is float :]:
        try:
            flat = np.frombuffer(node.as_buffer(of_type=code), dtype)
        except TypeError:
            continue
        except ValueError:  # an integer beyond int64
            break
        if flat.size == prod(shape):
            return flat.reshape(shape)
    raise _NoGainError


_BUFFERS: list[tuple[Any, Any]] = [("i", np.dtype(np.int64)), ("d", np.dtype(np.float64))]


def _punctuation_of(shape: tuple[int, ...]) -> bytes:
    marks = b""
    for size in reversed(shape):
        marks = b"[%b%b]" % ((marks + b",") * (size - 1), marks)
    return marks
