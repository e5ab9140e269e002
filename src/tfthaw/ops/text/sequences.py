"""Ops on rows of tokens: trimming, n-grams and ROUGE-L."""

from collections import defaultdict
from collections.abc import Hashable
from itertools import starmap

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.common.grouping import ranges, row_lengths, splits_of
from tfthaw.ops.registry import host_op
from tfthaw.ops.text.batches import ragged, rows_of, vectors


def _kept_lengths(budget: Array, values: list[Array], splits: list[Array]) -> tuple[Array, Array]:
    """Row lengths by segment, before and after the segments of each row take one item in turn."""
    if len({each.shape for each in splits}) > 1 or any(each.ndim != 1 for each in values):
        raise ExecutionError("all segments must be vectors with the same number of rows")
    lengths = np.stack(list(map(row_lengths, splits, map(len, values))))
    room, ordered = max(budget.item(), 0), np.sort(lengths, axis=0)
    shorter, sharers = ordered.cumsum(axis=0) - ordered, np.arange(len(lengths), 0, -1)[:, None]
    whole_turns = ((room - shorter) // sharers).max(axis=0)
    kept, has_more = np.minimum(lengths, whole_turns), lengths > whole_turns
    return lengths, kept + (has_more & (has_more.cumsum(axis=0) <= room - kept.sum(axis=0)))


@host_op("TFText>RoundRobinTrim", shapes=vectors)
def trim(budget: Array, values: list[Array], splits: list[Array]) -> tuple[list[Array], list[Array]]:
    _, kept = _kept_lengths(budget, values, splits)
    segments = zip(values, splits, kept, strict=True)
    return [items[ranges(starts[:-1], counts)] for items, starts, counts in segments], [*map(splits_of, kept)]


@host_op("TFText>RoundRobinGenerateMasks", shapes=vectors)
def trimming_masks(budget: Array, values: list[Array], splits: list[Array]) -> list[Array]:
    segments = zip(*_kept_lengths(budget, values, splits), strict=True)
    return [ranges(0, lengths) < kept.repeat(lengths) for lengths, kept in segments]


def _ngram_shapes(tokens: Value, splits: list[Value], *, axis: int, width: int) -> list[PartialShape]:
    if axis != -1 or width < 1:
        raise ExecutionError(f"the axis must be -1 and the width positive, not {axis} and {width}")
    if splits:
        return [(None,), *(each.shape for each in splits)]
    return [None if tokens.shape is None else (*tokens.shape[:-1], None)]


@host_op("TFText>NgramsStringJoin", shapes=_ngram_shapes, ignore=["axis"])
def ngrams(tokens: Array, splits: list[Array], *, width: int, string_separator: bytes) -> list[Array]:
    if not tokens.ndim:
        raise ExecutionError("the tokens cannot be a scalar")
    inner = splits[-1] if splits else np.arange(np.prod(tokens.shape[:-1], dtype=int) + 1) * tokens.shape[-1]
    join = string_separator.join
    grams = [
        [join(row[i : i + width]) for i in range(len(row) - width + 1)] for row in rows_of(tokens, inner)
    ]
    values, inner = ragged(grams, object)
    if splits:
        return [values, *splits[:-1], inner]
    return [values.reshape(*tokens.shape[:-1], max(tokens.shape[-1] - width + 1, 0))]


def _longest_common_subsequence(first: list[Hashable], second: list[Hashable]) -> int:
    """With a bit for each item of `first`, which is cleared where the usual table's row rises."""
    places: dict[Hashable, int] = defaultdict(int)
    for place, item in enumerate(first):
        places[item] |= 1 << place
    row = every = (1 << len(first)) - 1
    for item in second:
        matches = row & places[item]
        row = (row + matches | row - matches) & every
    return len(first) - row.bit_count()


@host_op("RougeL", shapes=vectors)
def rouge_l(
    guesses: Array, guess_splits: Array, references: Array, reference_splits: Array, alpha: Array
) -> tuple[Array, Array, Array]:
    if not alpha <= 1:
        raise ExecutionError(f"alpha must be at most 1, but is {alpha}")
    guessed = rows_of(guesses, guess_splits)
    pairs = zip(guessed, rows_of(references, reference_splits, len(guessed)), strict=True)
    common = np.fromiter(starmap(_longest_common_subsequence, pairs), np.float64)
    precision, recall = (common / (np.diff(splits) + 1e-12) for splits in (guess_splits, reference_splits))
    if alpha < 0:  # as tensor2tensor weighs them
        alpha = 1 / (1 + (precision / (recall + 1e-12)) ** 2)
    f_measure = precision * recall / np.where(common > 0, alpha * recall + (1 - alpha) * precision, 1)
    return f_measure, precision, recall
