"""Joining, and n-grams."""

from collections.abc import Iterable
from functools import reduce

from tfthaw import dtypes
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.indices import concat, flat, pick
from tfthaw.ops.ragged.ragged_export import checked_splits, lengths_of, rows_and_columns, splits_from

MAX_NGRAM_TOKENS = 1024  # of all widths together, since each takes nodes of its own


def concatenated(parts: Iterable[Value], separator: bytes) -> Value:
    def join(left: Value, right: Value) -> Value:
        if separator:
            left = ox.emit("StringConcat", left, ox.constant(separator))
        return ox.emit("StringConcat", left, right)

    return reduce(join, parts)


def ngrams(
    data: Value,
    splits: Value,
    *,
    separator: bytes,
    ngram_widths: list[int],
    left_pad: bytes,
    right_pad: bytes,
    pad_width: int,
    preserve_short_sequences: bool,
) -> list[Value]:
    if min(ngram_widths, default=0) <= 0:
        raise ExecutionError("ngram_widths must contain positive values")
    pads = [width - 1 if pad_width < 0 else min(pad_width, width - 1) for width in ngram_widths]
    shortest = min(
        width - 2 * pad for width, pad in zip(ngram_widths, pads, strict=True)
    )  # row with an n-gram
    kept = range(
        1, shortest if preserve_short_sequences else 0
    )  # a shorter row is one n-gram, with its padding
    if sum(ngram_widths) + len(kept) * (shortest + 2 * pad_width) > MAX_NGRAM_TOKENS:
        raise UnsupportedError(f"its n-grams have more than {MAX_NGRAM_TOKENS:,} tokens in all")
    data = flat(data)
    size = ox.size_of(data, 0)
    bounds = checked_splits(splits, size)
    lengths, tokens = (
        lengths_of(bounds),
        concat([data, *(flat(ox.constant(pad)) for pad in (left_pad, right_pad))]),
    )
    groups = [
        (width, pad, ox.emit("Max", lengths + (2 * pad - width + 1), 0) * ox.emit("Min", size, 1))
        for width, pad in zip(ngram_widths, pads, strict=True)
    ]
    groups += [(length + 2 * pad_width, pad_width, ox.as_int64(ox.equal(lengths, length))) for length in kept]

    result_splits = splits_from(reduce(Value.__add__, (counts for _, _, counts in groups)))
    result = ox.full([pick(result_splits, -1)], b"", dtypes.string)
    filled = ox.slice_axis(result_splits, 0, 0, -1)
    for width, pad, counts in groups:
        rows, columns = rows_and_columns(splits_from(counts))
        starts, ends = pick(bounds, rows), pick(bounds, rows + 1)
        places = [starts + columns + offset for offset in range(-pad, width - pad)]
        if pad:
            places = [ox.where(at < starts, -2, ox.where(at < ends, at, -1)) for at in places]
        grams = concatenated((pick(tokens, at) for at in places), separator)
        result, filled = (
            ox.emit("ScatterElements", result, pick(filled, rows) + columns, grams),
            filled + counts,
        )
    return [result, ox.cast(result_splits, splits.dtype)]
