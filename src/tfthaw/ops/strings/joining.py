"""Making one string of several."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import chain, dropwhile, pairwise, repeat
from operator import not_
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.formats.strings import object_array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.common.grouping import ranges, row_lengths, splits_of, stable_order
from tfthaw.ops.registry import host_op
from tfthaw.ops.strings import rows
from tfthaw.ops.strings.export import joins
from tfthaw.runtime.packed import SLACK, PackedStrings, Strings, packed, takes_packed

_FEW_TOKENS = 256  # Python joins their n-grams sooner than NumPy


def _join_shapes(parts: list[Value]) -> list[PartialShape]:
    shapes = [part.shape for part in parts]
    return [next(filter(None, shapes), None if None in shapes else ())]


def _export_join(parts: list[Value], *, separator: bytes) -> Value:
    return joins.concatenated(parts, separator) if parts else ox.constant(b"")


@host_op("StringJoin", shapes=_join_shapes, export=_export_join)
def join(parts: list[Array], *, separator: bytes) -> Array:
    widest = next((part for part in parts if part.ndim), None)
    if widest is None:
        return np.array(separator.join(part.item() for part in parts), object)
    if any(part.ndim and part.shape != widest.shape for part in parts):
        raise ExecutionError(f"Input shapes do not match: {[list(part.shape) for part in parts]}")
    columns = [rows.items(part) if part.ndim else repeat(part.item()) for part in parts]
    return rows.shaped_like(widest, map(separator.join, zip(*columns, strict=False)))


def _split_axes(listed: Sequence[int], rank: int) -> tuple[list[int], list[int]]:
    """The axes that stay, and those that are joined, the one that changes fastest last."""
    joined = [ox.normalize_axis(axis, rank) for axis in reversed(listed)]
    if len(set(joined)) < len(joined):
        raise ExecutionError(f"Duplicate reduction dimension in {list(listed)}")
    return [axis for axis in range(rank) if axis not in joined], joined


def _reduced_shapes(x: Value, axes: Value, *, keep_dims: bool) -> list[PartialShape]:
    if x.shape is None or not axes.is_constant:
        return [None]
    kept, _ = _split_axes(ox.static_ints(axes), x.rank)
    return [[dim if axis in kept else 1 for axis, dim in enumerate(x.dims) if keep_dims or axis in kept]]


def _export_reduce_join(x: Value, axes: Value, *, keep_dims: bool, separator: bytes) -> Value:
    listed = [ox.normalize_axis(axis, x.rank) for axis in ox.static_ints(axes)]
    if len(listed) > 1:
        kept, joined = _split_axes(listed, x.rank)
        x = ox.transpose(x, kept + joined)
        count = ox.emit("ReduceProd", ox.shape_of(x, len(kept)))
        x = ox.reshape(x, ox.vector(ox.shape_of(x, 0, len(kept)) if kept else [], count))
    if listed:
        x = _join_axis(x, listed[0] if len(listed) == 1 else x.rank - 1, separator)
    return ox.unsqueeze(x, *listed) if keep_dims else x


def _join_axis(x: Value, axis: int, separator: bytes) -> Value:
    def append(step: Value, text: Value) -> list[Value]:
        if separator:
            text = ox.emit("StringConcat", text, ox.where(step > 0, ox.constant(separator), ox.constant(b"")))
        return [step + 1, ox.emit("StringConcat", text, ox.emit("Gather", x, step, axis=axis))]

    sizes = [ox.size_of(x, other) for other in range(x.rank) if other != axis]
    count, start = ox.size_of(x, axis), [ox.constant(0), ox.full(sizes, b"", dtypes.string)]
    return ox.loop(lambda step, text: step < count, append, start)[1]


@host_op("ReduceJoin", shapes=_reduced_shapes, export=_export_reduce_join)
def reduce_join(x: Array, axes: Array, *, keep_dims: bool, separator: bytes) -> Array:
    kept, joined = _split_axes(axes.ravel().tolist(), x.ndim)
    shape = [size if axis in kept else 1 for axis, size in enumerate(x.shape) if keep_dims or axis in kept]
    count, width = math.prod(shape), math.prod(x.shape[axis] for axis in joined)
    if not width:
        return np.full(shape, np.array(b"", object))
    groups = zip(*[iter(rows.items(x.transpose(kept + joined)))] * (width if count else 1), strict=True)
    return np.fromiter(map(separator.join, groups), object, count).reshape(shape)


def _segment_shapes(x: Value, ids: Value, count: Value) -> list[PartialShape]:
    if x.shape is None or ids.shape is None:
        return [None]
    return [(ox.static_int(count) if count.is_constant else None, *x.dims[ids.rank :])]


@host_op("UnsortedSegmentJoin", shapes=_segment_shapes)
def segment_join(x: Array, ids: Array, num_segments: Array, *, separator: bytes) -> Array:
    count, inner = int(num_segments.item()), x.shape[ids.ndim :]
    if x.shape[: ids.ndim] != ids.shape:
        raise ExecutionError(
            f"its input, of shape {list(x.shape)}, must start with the shape {list(ids.shape)}"
        )
    if count < 0 or (ids.size and not 0 <= ids.min() <= ids.max() < count):
        raise ExecutionError(f"segment_ids must be at least 0 and less than num_segments, which is {count}")
    rows.check_size(8 * count * max(1, math.prod(inner)), "the segments")
    ordered = x.reshape(ids.size, math.prod(inner))[stable_order(ids.ravel(), count)]
    splits = splits_of(np.bincount(ids.ravel(), minlength=count)).tolist()
    result = np.empty((count, ordered.shape[1]), object)
    for position, column in enumerate(ordered.T.tolist()):
        # TensorFlow puts no separator after the empty strings that a segment starts with.
        segments = (dropwhile(not_, column[start:end]) for start, end in pairwise(splits))
        result[:, position] = np.fromiter(map(separator.join, segments), object, count)
    return result.reshape(count, *inner)


@host_op("StringNGrams", shapes=lambda data, splits: [(None,), splits.shape], export=joins.ngrams)
@takes_packed
def ngrams(
    data: Strings,
    splits: Array,
    *,
    separator: bytes,
    ngram_widths: list[int],
    left_pad: bytes,
    right_pad: bytes,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[Strings, Array]:
    """Each n-gram is a stretch of one text, in which all tokens and their padding are joined."""
    if min(ngram_widths, default=1) <= 0:
        raise ExecutionError("ngram_widths must contain positive values")
    lengths = row_lengths(splits, data.size) if splits.size else splits
    if not data.size or not splits.size:
        return np.full(data.shape, np.array(b"", object)), np.zeros_like(splits)
    if len(lengths) == 1 and not pad_width and 0 < max(ngram_widths, default=0) <= data.size <= _FEW_TOKENS:
        items = rows.items(data)
        runs = (zip(*[items[start:] for start in range(width)], strict=False) for width in ngram_widths)
        joined = object_array([*map(separator.join, chain.from_iterable(runs))])
        return joined, np.array([0, len(joined)])
    # For each width: how much padding it takes on each side, and how many n-grams each row has.
    kinds: list[tuple[Any, int, Array]] = []
    for width in ngram_widths:
        pad = width - 1 if pad_width < 0 else min(pad_width, width - 1)
        counts = np.maximum(lengths + (2 * pad - width + 1), 0)
        rows.check_size(8 * width * np.add.reduce(counts).item(), "the n-grams")
        kinds.append((width, pad, counts))
    totals = reduce(np.add, [counts for _, _, counts in kinds] or [np.zeros_like(lengths)])
    if preserve_short_sequences and (is_short := (totals == 0) & (lengths > 0)).any():
        if pad_width < 0:
            raise ExecutionError("Pad width should be >= 0 when preserve_short_sequences is True")
        kinds.append((lengths[is_short] + 2 * pad_width, pad_width, is_short.astype(np.int64)))
        totals = totals + is_short
    margin = max((pad for _, pad, counts in kinds if pad and counts.any()), default=0)
    tokens, firsts = _padded_rows(packed(data), splits.astype(np.int64), margin, left_pad, right_pad)
    rows.check_size(len(separator) * tokens.size, "the separators")
    text, bounds = tokens.concatenated(separator), splits_of(tokens.lengths + len(separator))
    result_splits = splits_of(totals)
    spans = []
    for width, pad, counts in kinds:
        first = ranges(firsts - pad, counts)
        spans.append((bounds.take(first), bounds.take(first + width)))
    if len(spans) == 1:
        starts, ends = spans[0]
    else:
        (starts, ends), filled = np.empty((2, result_splits[-1]), np.int64), result_splits[:-1]
        for span, (_, _, counts) in zip(spans, kinds, strict=True):
            places, filled = ranges(filled, counts), filled + counts
            starts[places], ends[places] = span
    grams = PackedStrings(text.tobytes() + SLACK, starts, ends - starts - len(separator), starts.shape)
    return grams, result_splits


def _padded_rows(
    tokens: PackedStrings, splits: Array, count: int, left: bytes, right: bytes
) -> tuple[PackedStrings, Array]:
    """The tokens with `count` pads on each side of each row, and where each row's own tokens start."""
    if not count:
        return tokens, splits[:-1]
    height = len(splits) - 1
    rows.check_size((32.0 + len(left + right)) * count * height, "the padding")
    places = np.stack([splits[:-1], splits[1:]], 1).repeat(count)
    pads = [[len(tokens.data), len(tokens.data) + len(left)], [len(left), len(right)]]
    starts, lengths = (
        np.insert(part, places, np.tile(np.repeat(pair, count), height))
        for part, pair in zip((tokens.starts, tokens.lengths), pads, strict=True)
    )
    padded = PackedStrings(tokens.data + left + right + SLACK, starts, lengths, starts.shape)
    return padded, splits[:-1] + count * (2 * np.arange(height) + 1)
