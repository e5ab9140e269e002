"""Tensors as the text that `tf.strings.format` and `tf.print` make of them."""

import re
from typing import Any

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.registry import host_op

_SPECIAL = re.compile(rb"[\x00-\x1f\x7f\"'\\]")
_NAMED = {b"\n": rb"\n", b"\r": rb"\r", b"\t": rb"\t", b'"': rb"\"", b"'": rb"\'", b"\\": rb"\\"}


def _element(array: Array) -> bytes:
    item: Any = array.item()
    if isinstance(item, bytes):
        return b'"%s"' % _SPECIAL.sub(lambda match: _NAMED.get(match[0]) or b"\\%03o" % ord(match[0]), item)
    if isinstance(item, int):
        return b"%d" % item
    kind, digits = (np.float64, (15, 17)) if array.dtype == np.float64 else (np.float32, (6, 9))
    short, exact = (b"%.*g" % (count, item) for count in digits)
    return short if kind(float(short)) == item else exact


def _summary(array: Array, at_ends: int, depth: int = 1) -> bytes:
    if not array.ndim:
        return _element(array) if at_ends else b"..."
    if array.dtype == bool and not at_ends:
        return b""
    gap = b" " if array.ndim == 1 else b"\n" * (array.ndim - 1) + b" " * depth
    count = len(array)
    head, tail = (
        [_summary(array[index, ...], at_ends, depth + 1) for index in indices]
        for indices in (range(min(at_ends, count)), range(max(at_ends, count - at_ends), count))
    )
    rest = [b"..."] * (count > 2 * at_ends) + tail
    return b"[%s%s]" % (gap.join(head), b"".join(gap + part for part in rest))


def _formatted_shapes(inputs: list[Value]) -> list[PartialShape]:
    for x in inputs:
        if x.dtype.is_complex or x.dtype.kind == "opaque":
            raise UnsupportedError(f"TensorFlow has no text for {x.dtype} values")
    return [()]


@host_op("StringFormat", shapes=_formatted_shapes)
def string_format(inputs: list[Array], *, template: bytes, placeholder: bytes, summarize: int) -> bytes:
    first, *pieces = template.split(placeholder)
    if len(pieces) != len(inputs):
        raise ExecutionError(f"its template has {len(pieces)} placeholders for {len(inputs)} inputs")
    texts = (_summary(x, x.size if summarize < 0 else min(summarize, x.size)) for x in inputs)
    return first + b"".join(text + piece for text, piece in zip(texts, pieces, strict=True))
