"""The Fast form of SentencePiece. Its model is no SentencePiece proto, and its results differ in details."""

import re

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.formats.strings import object_array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.grouping import row_lengths
from tfthaw.ops.context import Context
from tfthaw.ops.registry import op
from tfthaw.ops.strings import rows
from tfthaw.ops.text.batches import joined, joined_rows, step
from tfthaw.ops.text.flatbuffer import Record, damaged, pieces_for
from tfthaw.ops.text.lattice import Lattice
from tfthaw.ops.text.library_search import LibrarySearch
from tfthaw.ops.text.trie import Trie

MAX_REPLACEMENT_BYTES = 1024

_SPACES = re.compile(rb"[ \t\r\n][ \t\r\n]+")
_AS_SPACES, _SPACE_MARK = bytes.maketrans(b"\t\r\n", b"   "), "\u2581".encode()


def _record(model: bytes) -> Record:
    record = Record(model)
    if version := record.number(0, "b"):
        raise UnsupportedError(f"its model is of version {version}")
    return record


class Tokenizer:
    def __init__(self, model: bytes) -> None:
        record = _record(model)
        self._begin_id, self._end_id = record.number(1, "i"), record.number(2, "i")
        self._unknown_id, self._first_id = record.number(3, "i", -1), record.number(5, "i")
        pieces, scores = Trie.within(record, 6), record.vector(7, "<f4")
        self._lattice = Lattice(pieces, scores, record.number(4, "f") if self._unknown_id >= 0 else None)
        self._search = (LibrarySearch.of(self._lattice) or self._lattice).search
        self._merges_spaces, self._adds_space, self._marks_spaces = (
            record.number(n, "?") for n in (8, 9, 10)
        )
        self._prefixes, self._replacements = Trie.within(record, 11), record.string(12)

    def tokenize(self, strings: Array, add_bos: Array, add_eos: Array, reverse: Array) -> tuple[Array, Array]:
        ids, splits = self._ids(*self._search(self._normalized(rows.items(strings))))
        for is_wanted, mark, side in (
            (add_bos, self._begin_id, np.s_[:-1]),
            (add_eos, self._end_id, np.s_[1:]),
        ):
            if is_wanted.item():
                ids, splits = np.insert(ids, splits[side], mark), splits + np.arange(len(splits))
        if reverse.item():
            ids = ids[(splits[:-1] + splits[1:] - 1).repeat(np.diff(splits)) - np.arange(len(ids))]
        return ids, splits

    def _ids(self, numbers: Array, splits: Array) -> tuple[Array, Array]:
        is_unknown_byte = np.append(numbers == self._lattice.unknown, False)
        is_unknown = is_unknown_byte[:-1] | (numbers == self._unknown_id)
        ids = np.where(is_unknown, self._unknown_id, numbers.astype(np.int64) + self._first_id)
        is_unknown_byte[splits] = False
        merged = np.flatnonzero(is_unknown & is_unknown_byte[1:])  # unknown bytes in a row make one piece
        return np.delete(ids, merged), splits - merged.searchsorted(splits)

    def _normalized(self, texts: list[bytes]) -> list[bytes]:
        texts = self._replaced([b" " + text if text and self._adds_space else text for text in texts])
        if self._marks_spaces:
            texts = [text.translate(_AS_SPACES) for text in texts]
        if self._merges_spaces:
            if not self._marks_spaces or b"  " in b"\0".join(texts):
                texts = [_SPACES.sub(b" ", text) for text in texts]
            texts = [text.rstrip(b" \t\r\n") for text in texts]
        return [text.replace(b" ", _SPACE_MARK) for text in texts] if self._marks_spaces else texts

    def _replaced(self, texts: list[bytes]) -> list[bytes]:
        """From the left, each longest prefix becomes its replacement."""
        data, splits = joined(texts)
        starts, ends, places = self._prefixes.ordered_matches(data, splits)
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
