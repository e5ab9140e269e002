"""WordPiece with a lookup table as its vocabulary."""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import repeat

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.formats.strings import object_array
from tfthaw.onnx.emitter import Effect, Value
from tfthaw.ops.common.grouping import first_seen, ranges, splits_of
from tfthaw.ops.context import Context, resolve
from tfthaw.ops.registry import op
from tfthaw.ops.text.batches import step
from tfthaw.ops.text.characters import character_bounds
from tfthaw.runtime import repeats
from tfthaw.runtime.lookup_tables import Table
from tfthaw.runtime.packed import PackedStrings
from tfthaw.runtime.string_index import StringIndex

_WORTH_AN_INDEX = 512  # candidates


class _Pieces:
    """The keys of a vocabulary that start with `mark`, by the rest of their text."""

    def __init__(self, keys: list[bytes], mark: bytes, max_characters: int) -> None:
        size = len(mark)
        self._rows = {b"": -1} | {key[size:]: row for row, key in enumerate(keys) if key.startswith(mark)}
        longest = max(1, *map(len, self._rows))
        self.mark, self.reach = mark, min(longest, max_characters) if max_characters > 0 else longest

    @cached_property
    def _index(self) -> StringIndex:
        return StringIndex(self._rows)

    def find(self, texts: PackedStrings) -> Array:
        """The row of each, or -1."""
        if texts.size >= _WORTH_AN_INDEX:
            return self._index(texts)
        return np.fromiter(map(self._rows.get, texts.tolist(), repeat(-1)), np.intp, texts.size)


@dataclass(frozen=True)
class _Rules:
    suffix_mark: bytes
    max_word_bytes: int
    max_piece_characters: int
    unknown: bytes | None
    splits_unknown: bool


class _Tokenizer:
    """Each round takes the longest piece from the rest of every word."""

    def __init__(self, rules: _Rules, table: Table) -> None:
        keys, values = table.entries()
        self._rules, self._keys = rules, keys[values != -1]
        self._openings, self._endings = (
            _Pieces(self._keys.tolist(), mark, rules.max_piece_characters)
            for mark in (b"", rules.suffix_mark)
        )
        self._keys = np.append(self._keys, object_array([rules.unknown or b""]))  # for the row -1

    def tokenize(self, strings: Array) -> tuple[Array, Array, Array, Array]:
        """The pieces, their row splits, starts and ends."""
        firsts, places = first_seen(strings)
        words = PackedStrings.of(strings[firsts])
        owners, found, starts, ends = self._cut(words)
        texts, rules = self._keys[found], self._rules
        for n in (found < 0).nonzero()[0].tolist():
            is_whole, word = words.lengths[owners[n]] > rules.max_word_bytes, strings[firsts[owners[n]]]
            text = word[starts[n] : ends[n]] if rules.unknown is None else rules.unknown
            texts[n] = rules.suffix_mark + text if starts[n] else text
            if is_whole:
                ends[n] = len(text)  # sic: not the word's length
        counts = np.bincount(owners, minlength=words.size)
        chosen = ranges(splits_of(counts)[places], lengths := counts[places])
        return repeats.repeated(texts, chosen), splits_of(lengths), starts[chosen], ends[chosen]

    def _cut(self, words: PackedStrings) -> Array:
        """[4, pieces], in order: the word, the vocabulary's row or -1, and the start and end in the word."""
        bounds = _character_bounds(words)
        lasts = bounds.searchsorted(words.starts + words.lengths)
        is_unknown = words.lengths > self._rules.max_word_bytes
        owners = (~is_unknown & (words.lengths > 0)).nonzero()[0]
        firsts, pieces, found = bounds.searchsorted(words.starts[owners]), self._openings, []
        while len(owners):
            counts, starts = np.minimum(lasts[owners] - firsts, pieces.reach), bounds[firsts]
            splits, lows = splits_of(counts), starts.repeat(counts)
            tried = np.arange(splits[-1])
            candidates = tried + (firsts + 1 - splits[:-1]).repeat(counts)
            rows = pieces.find(words.spans(lows, bounds[candidates] - lows))
            best = np.maximum(np.maximum.reduceat(tried * (rows >= 0), splits[:-1]), splits[:-1])
            firsts, rows, pieces = candidates[best], rows[best], self._endings
            found.append((owners, rows, starts, bounds[firsts]))
            if not self._rules.splits_unknown:
                is_unknown[owners] = rows < 0
            goes_on = (firsts < lasts[owners]) & ~is_unknown[owners]
            owners, firsts = owners[goes_on], firsts[goes_on]
        whole = is_unknown.nonzero()[0]
        found.append(
            (whole, np.full(len(whole), -1), words.starts[whole], (words.starts + words.lengths)[whole])
        )
        table: Array = np.concatenate(found, 1)
        is_kept = ~is_unknown[table[0]]
        is_kept[len(is_kept) - len(whole) :] = True
        kept: Array = table.take(is_kept.nonzero()[0][table[2][is_kept].argsort(kind="stable")], 1)
        kept[2:] -= words.starts[kept[0]]
        return kept


def _character_bounds(words: PackedStrings) -> Array:
    """Where in the buffer each character starts, and each word ends."""
    is_bound = np.ones(len(words.data), bool)
    if not words.data.isascii():
        beyond_ascii = (np.frombuffer(words.data, np.uint8) >= 0x80).nonzero()[0]
        for row in np.unique(words.starts.searchsorted(beyond_ascii, "right") - 1).tolist():
            start, end = words.starts.item(row), words.starts.item(row) + words.lengths.item(row)
            is_bound[start:end] = False
            is_bound[start:][character_bounds(words.data[start:end])] = True
    return is_bound.nonzero()[0]


@op("WordpieceTokenizeWithOffsets")
def tokenize(
    words: Value,
    handle: Value,
    *,
    suffix_indicator: bytes,
    max_bytes_per_word: int,
    max_chars_per_token: int,
    use_unknown_token: bool,
    unknown_token: bytes,
    split_unknown_characters: bool,
    output_row_partition_type: str,
    context: Context,
) -> list[Value]:
    table = resolve(handle, Table)
    if (table.key_dtype, table.value_dtype) != (dtypes.string, dtypes.int64) or table.value_shape:
        raise ExecutionError(f"its vocabulary must map strings to int64, but is {table!r}")
    unknown = unknown_token if use_unknown_token else None
    rules = _Rules(
        suffix_indicator, max_bytes_per_word, max_chars_per_token, unknown, split_unknown_characters
    )
    for_final_table = cache(_Tokenizer)

    def kernel(strings: Array) -> tuple[Array, ...]:
        tokenizer = (for_final_table if table.is_final else _Tokenizer)(rules, table)
        pieces, splits, *offsets = tokenizer.tokenize(strings.ravel())
        return pieces, splits if output_row_partition_type == "row_splits" else np.diff(splits), *offsets

    return step(context, kernel, words, effect=Effect.NONE if table.is_final else Effect.READS)
