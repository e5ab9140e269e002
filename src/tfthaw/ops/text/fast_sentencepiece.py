"""The Fast form of SentencePiece. Its model is no SentencePiece proto, and its results differ in details."""

import re
from itertools import pairwise

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.formats.strings import object_array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.grouping import ranges, row_lengths, row_of_each, splits_of
from tfthaw.ops.context import Context
from tfthaw.ops.registry import op
from tfthaw.ops.strings import rows
from tfthaw.ops.text.batches import joined_rows, ragged, step
from tfthaw.ops.text.flatbuffer import Record, damaged, pieces_for
from tfthaw.ops.text.trie import Trie

MAX_REPLACEMENT_BYTES = 1024

_SPACES = re.compile(rb"[ \t\r\n][ \t\r\n]+")
_AS_SPACES, _SPACE_MARK = bytes.maketrans(b"\t\r\n", b"   "), "\u2581".encode()
_UNKNOWN = -1  # in place of a piece's number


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
        sources, numbers = (array.data for array in self._best_edges(data, splits))
        first, last = [self._begin_id] * add_bos.item(), [self._end_id] * add_eos.item()
        ends = (splits[1:] + np.arange(strings.size)).tolist()
        backwards = [last + self._ids_backwards(sources, numbers, end) + first for end in ends]
        return ragged(backwards if reverse.item() else [ids[::-1] for ids in backwards])

    def _normalized(self, texts: list[bytes]) -> list[bytes]:
        texts = self._replaced([b" " + text if text and self._adds_space else text for text in texts])
        if self._merges_spaces:
            texts = [_SPACES.sub(b" ", text).rstrip(b" \t\r\n") for text in texts]
        if self._marks_spaces:
            texts = [text.translate(_AS_SPACES).replace(b" ", _SPACE_MARK) for text in texts]
        return texts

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

    def _best_edges(self, data: bytes, splits: Array) -> tuple[Array, Array]:
        """For each node: where its best path comes from, or -1, and the number of that piece.

        A row has a node before each byte and one at its end. Sums are in float32, for all rows at once.
        """
        starts, ends, numbers = self._pieces.matches(data, splits)
        if numbers.max(initial=-1) >= len(self._scores):
            raise damaged("a piece has no score")
        every = np.arange(len(data) if self._unknown_id >= 0 else 0)  # any one byte can be unknown
        scores = np.append(np.full(len(every), self._unknown_score, np.float32), self._scores[numbers])
        numbers = np.append(np.full(len(every), _UNKNOWN), numbers)
        starts, ends, lengths = np.append(every, starts), np.append(every + 1, ends), np.diff(splits)
        columns = ranges(0, lengths).astype(np.min_scalar_type(lengths.max(initial=0)))[starts]
        order = np.argsort(columns, kind="stable")
        shifts = row_of_each(lengths)[starts[order]]
        starts, ends, numbers, scores = (
            starts[order] + shifts,
            ends[order] + shifts,
            numbers[order],
            scores[order],
        )
        totals = np.full(len(data) + len(lengths), -np.inf, np.float32)
        totals[splits[:-1] + np.arange(len(lengths))] = 0
        for low, high in pairwise(splits_of(np.bincount(columns)).tolist()):
            np.maximum.at(totals, ends[low:high], totals.take(starts[low:high]) + scores[low:high])
        best = np.flatnonzero(totals.take(starts) + scores == totals.take(ends))
        chosen = np.full(len(totals), len(starts))
        np.minimum.at(chosen, ends[best], best)  # of equal paths, the one that TensorFlow tries first
        chosen[totals == -np.inf] = len(starts)
        return np.append(starts, -1)[chosen], np.append(numbers, _UNKNOWN)[chosen]

    def _ids_backwards(self, sources: memoryview, numbers: memoryview, node: int) -> list[int]:
        ids, after = [], 0
        while sources[node] >= 0:
            number = numbers[node]
            if number not in (_UNKNOWN, self._unknown_id):
                ids.append(number + self._first_id)
            elif after != _UNKNOWN:  # unknown bytes in a row make one piece
                ids.append(self._unknown_id)
            node, after = sources[node], number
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
