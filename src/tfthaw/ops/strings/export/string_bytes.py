"""Reads the bytes of strings with ONNX operators, none of which does that.

StringSplit shows where one given byte occurs. So the strings are split at each byte in turn, until only empty
pieces are left. The delimiters between those pieces, in order, are the bytes.
"""

import string

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.indices import arange, concat, flat, pick
from tfthaw.ops.ragged.ragged_export import lengths_of, longest, rows_and_columns

# The usual bytes come first, so that the loop ends early.
_USUAL = (
    f" {string.ascii_lowercase}{string.digits}{string.ascii_uppercase}{string.punctuation}\n\t\r".encode()
)
_ORDER = bytes(dict.fromkeys(_USUAL + bytes(range(0x80, 0x100)) + bytes(range(0x80))))
_START = -1  # in place of the byte before a string's first piece


def bytes_of(strings: Value) -> tuple[Value, Value]:
    """For a vector: all its bytes, and row splits, in int64."""

    def has_bytes(turn: Value, pieces: Value, marks: Value) -> Value:
        return ox.size_of(ox.emit("NonZero", ~ox.equal(pieces, ox.constant(b""))), 1) > 0

    def split(turn: Value, pieces: Value, marks: Value) -> list[Value]:
        """`marks` has the byte before each piece."""
        padded, counts = _split_at(turn, pieces, 0, len(_ORDER))
        padded = concat([padded, ox.unsqueeze(pieces, 1)], 1)  # ONNX gives no piece for an empty string
        columns = arange(ox.size_of(padded, 1))
        is_piece = flat(columns < ox.unsqueeze(ox.emit("Max", counts, 1), 1))
        marks = ox.where(columns > 0, pick(ox.constant(list(_ORDER)), turn), ox.unsqueeze(marks, 1))
        return [turn + 1, *(ox.emit("Compress", part, is_piece) for part in (padded, marks))]

    starts = ox.full(ox.shape_of(strings), _START, dtypes.int64)
    _, _, marks = ox.loop(has_bytes, split, [ox.constant(0), strings, starts])
    bounds = ox.vector(ox.emit("NonZero", ox.equal(marks, _START)), ox.size_of(marks, 0))
    return ox.emit("Compress", marks, marks > _START), bounds - arange(ox.size_of(bounds, 0))


def _split_at(turn: Value, pieces: Value, low: int, high: int) -> list[Value]:
    """The delimiter is an attribute, so each has a node of its own, in a tree of branches."""
    if high - low == 1:
        return ox.emit_many("StringSplit", 2, pieces, delimiter=_ORDER[low:high])
    middle = (low + high) // 2
    return ox.branch(
        turn < middle,
        lambda: _split_at(turn, pieces, low, middle),
        lambda: _split_at(turn, pieces, middle, high),
    )


def split_into_bytes(strings: Value) -> list[Value]:
    """A sparse matrix with a string for each byte."""
    data, splits = bytes_of(strings)
    singles = {"keys_int64s": list(range(256)), "values_strings": [bytes([byte]) for byte in range(256)]}
    indices = concat([ox.unsqueeze(part, 1) for part in rows_and_columns(splits)], 1)
    shape = ox.vector(ox.size_of(strings, 0), longest(lengths_of(splits)))
    return [indices, ox.emit("LabelEncoder", data, **singles), shape]
