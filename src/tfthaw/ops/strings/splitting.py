"""Cutting strings into pieces, and measuring them."""

import re
from collections.abc import Sequence
from functools import cache

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.formats.strings import object_array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.common.grouping import ranges
from tfthaw.ops.common.indices import arange
from tfthaw.ops.registry import host_op, same_shape
from tfthaw.ops.strings import rows
from tfthaw.ops.strings.export import string_bytes
from tfthaw.runtime.packed import WORTH_PACKING, PackedStrings, Strings, packed, takes_packed

_WORTH_ARRAYS = 2**11  # bytes of text
_WHITESPACE = b" \t\n\v\f\r"
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_CHARACTER = re.compile(rb".[\x80-\xbf]*", re.DOTALL)  # as TensorFlow steps through UTF-8, valid or not


@cache
def _single_bytes() -> Array:
    return object_array([bytes([byte]) for byte in range(256)])


def _few_texts(strings: Strings) -> list[bytes] | None:
    """The strings of a vector, if Python would split them sooner than NumPy."""
    if strings.ndim != 1:
        raise ExecutionError(f"input must be a vector, got shape: {list(strings.shape)}")
    if strings.size > _WORTH_ARRAYS // 32:
        return None
    return texts if sum(map(len, texts := rows.items(strings))) < _WORTH_ARRAYS else None


def _export_pieces(
    strings: Value, separator: bytes, *, least: int = 0, skip_empty: bool = False
) -> list[Value]:
    """ONNX gives no piece for an empty string; `least` says how many TensorFlow gives."""
    padded, counts = ox.emit_many("StringSplit", 2, strings, delimiter=separator.decode())
    if least:
        counts = ox.emit("Max", counts, least)
        blank = ox.full([ox.size_of(strings, 0), 1], b"", dtypes.string)
        padded = ox.emit("Concat", padded, blank, axis=1)
    if skip_empty:
        is_piece = ~ox.equal(padded, ox.constant(b""))
    else:
        is_piece = arange(ox.size_of(padded, 1)) < ox.unsqueeze(counts, 1)
    places = ox.transpose(ox.emit("NonZero", is_piece), [1, 0])
    columns = ox.emit("GatherND", ox.emit("CumSum", ox.as_int64(is_piece), 1, exclusive=1), places)
    indices = ox.emit("Concat", ox.slice_axis(places, 1, 0, 1), ox.unsqueeze(columns, 1), axis=1)
    widest = ox.emit("ReduceMax", ox.vector(columns + 1, 0))
    return [indices, ox.emit("GatherND", padded, places), ox.vector(ox.size_of(strings, 0), widest)]


def _export_split(strings: Value, delimiters: Value, *, skip_empty: bool) -> list[Value]:
    delimiter = ox.static(delimiters).item()
    if not delimiter:
        return string_bytes.split_into_bytes(strings)
    if len(delimiter) != 1 or not delimiter.isascii():
        raise UnsupportedError("ONNX splits only at one ASCII delimiter")
    return _export_pieces(strings, delimiter, skip_empty=skip_empty)


@host_op("StringSplit", shapes=rows.sparse_shapes, export=_export_split)
@takes_packed
def split_at_bytes(strings: Strings, delimiters: Array, *, skip_empty: bool) -> Sequence[Strings]:
    texts, marks = _few_texts(strings), rows.scalar(delimiters, "delimiter")
    if not marks and texts is not None:
        pieces = _single_bytes().take(np.frombuffer(b"".join(texts), np.uint8))
        return rows.as_sparse(pieces, rows.sizes_of(texts))
    if not marks:
        whole = packed(strings)
        starts = ranges(whole.starts, whole.lengths)
        return rows.as_sparse(whole.spans(starts, np.ones_like(starts)), whole.lengths)
    if len(marks) > 1 or texts is None:
        return _split_all(strings, marks, skip_empty=skip_empty, skip_blank=True)
    if skip_empty:
        return rows.as_sparse(*rows.flattened([*filter(None, text.split(marks))] for text in texts))
    return rows.as_sparse(*rows.flattened(text.split(marks) if text else [] for text in texts))


def _split_all(strings: Strings, marks: bytes, *, skip_empty: bool, skip_blank: bool) -> Sequence[Strings]:
    """Split at any of the bytes `marks`. With `skip_blank`, b"" has no piece."""
    whole = packed(strings)
    pieces, splits = whole.split_at(marks)
    if skip_empty or skip_blank:
        is_dropped = pieces.lengths == 0 if skip_empty else (whole.lengths == 0).repeat(np.diff(splits))
        if (dropped := is_dropped.nonzero()[0]).size:
            pieces, splits = pieces[~is_dropped], splits - dropped.searchsorted(splits)
    return rows.as_sparse(pieces, splits[1:] - splits[:-1])


def _export_split_v2(strings: Value, separator: Value, *, maxsplit: int) -> list[Value]:
    text = ox.static(separator).item()
    if not text or maxsplit >= 0:
        raise UnsupportedError("ONNX's StringSplit splits differently at whitespace, and with maxsplit")
    return _export_pieces(strings, text, least=1)


@host_op("StringSplitV2", shapes=rows.sparse_shapes, export=_export_split_v2)
@takes_packed
def split(strings: Strings, separator: Array, *, maxsplit: int) -> Sequence[Strings]:
    texts, mark = _few_texts(strings), rows.scalar(separator, "sep") or None
    if maxsplit == 0:
        return rows.as_sparse(strings, np.ones(strings.size, np.int64))
    if maxsplit < 0 and texts is None and (mark is None or len(mark) == 1):
        return _split_all(strings, mark or _WHITESPACE, skip_empty=mark is None, skip_blank=False)
    pieces = (text.split(mark, maxsplit) for text in texts or rows.items(strings))
    if mark is None and maxsplit > 0:  # TensorFlow adds what is left after the last split, even nothing
        pieces = ([*row, b""] if len(row) == maxsplit else row for row in pieces)
    return rows.as_sparse(*rows.flattened(pieces))


def _substring_shapes(strings: Value, positions: Value, lengths: Value) -> list[PartialShape]:
    if positions.shape == () or strings.shape is None or positions.shape is None:
        return [strings.shape if positions.shape == () else None]
    return [strings.shape if strings.shape == positions.shape else [None] * max(strings.rank, positions.rank)]


@host_op("Substr", shapes=_substring_shapes)
@takes_packed
def substring(strings: Strings, positions: Array, lengths: Array, *, unit: str) -> Strings:
    if positions.shape != lengths.shape:
        raise ExecutionError(
            f"pos and len differ in shape: {list(positions.shape)} and {list(lengths.shape)}"
        )

    def cut(text: bytes, position: int, length: int) -> bytes:
        characters = _CHARACTER.findall(text) if unit != "BYTE" and not text.isascii() else None
        size = len(text if characters is None else characters)
        if not -size <= position <= size or (position < 0 and length < 0 and unit != "BYTE"):
            raise ExecutionError(f"pos {position} out of range for string {text[:60]!r}")
        start = position + size if position < 0 else position
        end = start + length if length >= 0 else size if unit == "BYTE" else start
        return text[start:end] if characters is None else b"".join(characters[start:end])

    if strings.size >= WORTH_PACKING and positions.shape in ((), strings.shape):
        whole, starts, wanted = packed(strings), positions.ravel(), lengths.ravel()
        starts = np.where(starts < 0, starts + whole.lengths, starts)
        left = whole.lengths - starts
        is_by_byte = unit == "BYTE" or (wanted.min() >= 0 and whole.data.isascii())
        if is_by_byte and min(starts.min(), left.min()) >= 0:
            kept = np.where(wanted < 0, left, np.minimum(wanted, left))
            return whole.spans(whole.starts + starts, kept).reshape(strings.shape)
    arrays = np.broadcast_arrays(np.asarray(strings), positions, lengths)
    return rows.shaped_like(arrays[0], map(cut, *(array.ravel().tolist() for array in arrays)))


@host_op("StringLength", shapes=same_shape)
@takes_packed
def length(strings: Strings, *, unit: str) -> Array:
    if unit != "BYTE":
        strings = rows.change_joined(_first_bytes, strings) or rows.shaped_like(
            strings, map(_first_bytes, rows.items(strings))
        )
    if isinstance(strings, PackedStrings):
        return strings.lengths.reshape(strings.shape)
    texts = rows.items(strings)
    try:  # twice as quick, for lengths below 256
        return np.frombuffer(bytearray(map(len, texts)), np.uint8).reshape(strings.shape)
    except ValueError:
        return rows.shaped_like(strings, map(len, texts), np.int32)


def _first_bytes(text: bytes) -> bytes:
    return text.translate(None, _CONTINUATION_BYTES)


@host_op("StringStrip", shapes=same_shape)
def strip(strings: Array) -> Array:
    return rows.shaped_like(strings, map(bytes.strip, rows.items(strings)))
