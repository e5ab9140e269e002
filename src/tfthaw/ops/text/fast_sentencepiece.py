"""The Fast form of SentencePiece. Its model is no SentencePiece proto, and its results differ in details."""

import re
from array import array
from itertools import pairwise
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.formats.strings import object_array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.grouping import row_lengths, splits_of
from tfthaw.ops.context import Context
from tfthaw.ops.registry import op
from tfthaw.ops.strings import rows
from tfthaw.ops.text.batches import joined_rows, ragged, step
from tfthaw.ops.text.flatbuffer import Record, damaged, pieces_for
from tfthaw.ops.text.trie import Trie

MAX_REPLACEMENT_BYTES = 1024

_SPACE, _SPACES = re.compile(rb"[ \t\r\n]"), re.compile(rb"[ \t\r\n]{2,}")
_UNKNOWN, _UNREACHED = -1, -2  # in place of a piece's number


def _record(model: bytes) -> Record:
    record = Record(model)
    if version := record.number(0, "b"):
        raise UnsupportedError(f"its model is of version {version}")
    return record


def _joined(texts: list[bytes]) -> tuple[bytes, Array]:
    return b"".join(texts), splits_of(rows.sizes_of(texts))


class Tokenizer:
    def __init__(self, model: bytes) -> None:
        record = _record(model)
        self._begin_id, self._end_id = record.number(1, "i"), record.number(2, "i")
        self._unknown_id, self._unknown_score = record.number(3, "i", -1), record.number(4, "f")
        self._first_id = record.number(5, "i")
        self._pieces, self._scores = Trie.within(record, 6), record.vector(7, "<f4")
        self._merges_spaces, self._adds_space, self._marks_spaces = (
            record.number(n, "?") for n in (8, 9, 10)
        )
        self._prefixes, self._replacements = Trie.within(record, 11), record.string(12)

    def tokenize(self, strings: Array, add_bos: Array, add_eos: Array, reverse: Array) -> tuple[Array, Array]:
        data, splits = _joined(self._normalized(rows.items(strings)))
        starts, ends, numbers = self._pieces.matches(data, splits)
        if numbers.max(initial=-1) >= len(self._scores):
            raise damaged("a piece has no score")
        edges = [starts, ends, numbers, self._scores[numbers]]
        if self._unknown_id >= 0:  # any one byte can be unknown, which is tried first
            every = np.arange(len(data))
            unknown: list[Any] = [every, every + 1, _UNKNOWN, self._unknown_score]
            places = np.searchsorted(starts, every)
            edges = [np.insert(column, places, more) for column, more in zip(edges, unknown, strict=True)]
        found = []
        first, last = [self._begin_id] * add_bos.item(), [self._end_id] * add_eos.item()
        cuts = pairwise(np.searchsorted(edges[0], splits).tolist())
        for (origin, limit), (low, high) in zip(pairwise(splits.tolist()), cuts, strict=True):
            starts, ends, numbers, scores = (column[low:high] for column in edges)
            ids = last + self._best_backwards(limit - origin, starts - origin, ends - origin, numbers, scores)
            found.append(ids + first if reverse else first + ids[::-1])
        return ragged(found)

    def _normalized(self, texts: list[bytes]) -> list[bytes]:
        texts = self._replaced([b" " + text if text and self._adds_space else text for text in texts])
        if self._merges_spaces:
            texts = [_SPACES.sub(b" ", text).rstrip(b" \t\r\n") for text in texts]
        return [_SPACE.sub("\u2581".encode(), text) for text in texts] if self._marks_spaces else texts

    def _replaced(self, texts: list[bytes]) -> list[bytes]:
        """From the left, each longest prefix becomes its replacement."""
        data, splits = _joined(texts)
        starts, ends, places = self._prefixes.matches(data, splits)
        is_longest = np.diff(starts, append=len(data)) > 0
        starts, ends, places = starts[is_longest], ends[is_longest], places[is_longest]
        cuts = np.searchsorted(starts, splits)
        for row in np.flatnonzero(np.diff(cuts)).tolist():
            parts: list[bytes] = []
            position, within = splits[row], slice(cuts[row], cuts[row + 1])
            for start, end, place in zip(*(a[within].tolist() for a in (starts, ends, places)), strict=True):
                if start >= position:
                    limit = self._replacements.find(0, place, place + MAX_REPLACEMENT_BYTES + 1)
                    if limit < 0:
                        raise damaged(f"a replacement is missing or over {MAX_REPLACEMENT_BYTES:,} bytes")
                    parts += data[position:start], self._replacements[place:limit]
                    position = end
            texts[row] = b"".join([*parts, data[position : splits[row + 1]]])
        return texts

    def _best_backwards(self, length: int, *edges: Array) -> list[int]:
        """The ids on the path of the highest score, summed in float32. The first of equal paths wins."""
        totals = array("f", bytes(4 * (length + 1)))
        chosen, sources = [_UNREACHED] * (length + 1), [0] * (length + 1)
        chosen[0] = _UNKNOWN
        for start, end, number, score in zip(*(column.tolist() for column in edges), strict=True):
            total, best = totals[start] + score, totals[end]
            if (total > best or chosen[end] == _UNREACHED) and chosen[start] != _UNREACHED:
                totals[end] = total
                if totals[end] > best or chosen[end] == _UNREACHED:
                    chosen[end], sources[end] = number, start
        ids: list[int] = []
        end, after = length * (chosen[length] != _UNREACHED), 0
        while end:
            number = chosen[end]
            if number not in (_UNKNOWN, self._unknown_id):
                ids.append(number + self._first_id)
            elif after != _UNKNOWN:  # unknown bytes in a row make one piece
                ids.append(self._unknown_id)
            end, after = sources[end], number
        return ids


@op("TFText>FastSentencepieceTokenize")
def tokenize(
    model: Value, strings: Value, nbest_size: Value, alpha: Value, *options: Value, context: Context
) -> list[Value]:
    if context.output_dtypes[0] is dtypes.string:
        raise ExecutionError("it gives only ids")
    return step(context, Tokenizer(ox.static(model).tobytes()).tokenize, strings, *options)


class Detokenizer:
    def __init__(self, model: bytes) -> None:
        record = _record(model)
        self._first_id, self._drops_space = record.number(1, "i"), record.number(5, "?")
        self._vocabulary = object_array([piece.partition(b"\0")[0] for piece in record.strings(2)])

    def detokenize(self, ids: Array, splits: Array) -> Array:
        pieces = pieces_for(self._vocabulary, ids.astype(np.int64) - self._first_id)
        if self._drops_space:
            firsts = splits[:-1][row_lengths(splits, ids.size) > 0]
            pieces[firsts] = object_array([piece.removeprefix(b" ") for piece in pieces[firsts]])
        return joined_rows(pieces, splits)


@op("TFText>FastSentencepieceDetokenize")
def detokenize(model: Value, ids: Value, splits: Value, *, context: Context) -> list[Value]:
    return step(context, Detokenizer(ox.static(model).tobytes()).detokenize, ids, splits)
