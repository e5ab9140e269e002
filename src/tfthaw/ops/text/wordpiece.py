"""WordPiece with a lookup table as its vocabulary."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx.emitter import Effect, Value
from tfthaw.ops.context import Context, resolve
from tfthaw.ops.registry import op
from tfthaw.ops.text.batches import Memo, pieces_of_words, step
from tfthaw.ops.text.characters import character_bounds
from tfthaw.runtime.lookup_tables import Table

Piece = tuple[bytes, int, int]  # with its start and end in the word
_Pieces = tuple[set[bytes], int, bytes]  # without their mark; the most characters to try; and the mark


@dataclass(frozen=True)
class _Rules:
    suffix_mark: bytes
    max_word_bytes: int
    max_piece_characters: int
    unknown: bytes | None
    splits_unknown: bool

    def split(self, openings: _Pieces, endings: _Pieces, word: bytes) -> Sequence[Piece]:
        unknown = word if self.unknown is None else self.unknown
        if len(word) > self.max_word_bytes:
            return ((unknown, 0, len(unknown)),)  # sic: not the word's length
        bounds, pieces = character_bounds(word), []
        first, count, (known, reach, mark) = 0, len(bounds) - 1, openings
        while first < count:
            start, last = bounds[first], count if count <= first + reach else first + reach
            for end in bounds[last:first:-1]:
                if (piece := word[start:end]) in known:
                    break
                last -= 1
            else:
                if not self.splits_unknown:
                    return ((unknown, 0, len(word)),)
                last, end = first + 1, bounds[first + 1]
                piece = word[start:end] if self.unknown is None else self.unknown
            pieces.append((mark + piece, start, end))
            first, (known, reach, mark) = last, endings
        return tuple(pieces)

    def for_table(self, table: Table) -> Callable[[bytes], Sequence[Piece]]:
        keys, values = table.entries()
        openings, mark = set(keys[values != -1].tolist()), self.suffix_mark
        endings = {key[len(mark) :] for key in openings if key.startswith(mark)}
        return Memo(partial(self.split, self._pieces(openings, b""), self._pieces(endings, mark))).__getitem__

    def _pieces(self, known: set[bytes], mark: bytes) -> _Pieces:
        longest = max(map(len, known), default=0)
        return (
            known,
            min(longest, self.max_piece_characters) if self.max_piece_characters > 0 else longest,
            mark,
        )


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
    for_final_table = cache(rules.for_table)

    def kernel(strings: Array) -> tuple[Array, ...]:
        split = (for_final_table if table.is_final else rules.for_table)(table)
        pieces, offsets, splits = pieces_of_words(split, strings.ravel(), 2)
        return pieces, splits if output_row_partition_type == "row_splits" else np.diff(splits), *offsets

    return step(context, kernel, words, effect=Effect.NONE if table.is_final else Effect.READS)
