"""Between spans of text and a tag for each token: Begin, Outside, Inside, Single or End."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.formats.strings import object_array
from tfthaw.ops.registry import host_op
from tfthaw.ops.text.batches import ragged_records, rows_of, vectors

Span = tuple[int, int, bytes]


def _records(columns: tuple[Array, ...], splits: tuple[Array, ...]) -> list[list[Any]]:
    """Rows of tuples, from ragged tensors of one shape."""
    if not all(np.array_equal(each, splits[0]) for each in splits):
        raise ExecutionError("the offsets and their tags or types must have rows of the same lengths")
    return [list(zip(*row, strict=True)) for row in zip(*map(rows_of, columns, splits), strict=True)]


def _tags(tokens: list[tuple[int, int]], spans: list[Span], is_strict: bool) -> Iterator[bytes]:
    waiting = spans[::-1]
    for start, end in tokens:
        tag = b"O"
        while waiting and end > waiting[-1][0]:
            first, last, kind = waiting[-1]
            if start < last and end <= last and not (start > first and end == last):
                if (start, end) == (first, last):
                    tag = b"S-" + waiting.pop()[2]
                elif start >= first or not is_strict:
                    tag = (b"I-" if start > first else b"B-") + kind
                break
            waiting.pop()
            if first <= start < last and is_strict and end != last:
                break
            if start < last:
                tag = (b"E-" if start >= first else b"B-") + kind
        yield tag


@host_op("TFText>OffsetsToBoiseTags", shapes=vectors)
def offsets_to_tags(*inputs: Array) -> Array:
    tokens, spans = _records(inputs[:2], inputs[5:7]), _records(inputs[2:5], inputs[7:10])
    if len(tokens) != len(spans):
        raise ExecutionError(f"there are {len(tokens)} rows of tokens, but {len(spans)} of spans")
    return object_array(
        [tag for row in zip(tokens, spans, strict=True) for tag in _tags(*row, inputs[10].item())]
    )


def _spans(tokens: list[Span]) -> Iterator[Span]:
    opened: Span | None = None
    for start, end, tag in tokens:
        first, kind = opened[0] if opened else start, tag[2:].partition(b"\0")[0]
        if tag.startswith((b"B-", b"I-")):
            opened = first, end, kind
        elif tag.startswith((b"E-", b"S-")):
            yield first, end, kind
            opened = None
        elif opened and tag.startswith(b"O"):
            yield opened
            opened = None
        elif opened:
            opened = first, end, opened[2]
    if opened:
        yield opened


@host_op("TFText>BoiseTagsToOffsets", shapes=vectors)
def tags_to_offsets(*inputs: Array) -> tuple[Array, ...]:
    columns, splits = ragged_records(
        map(_spans, _records(inputs[:3], inputs[3:])), np.int32, np.int32, object
    )
    return *columns, splits
