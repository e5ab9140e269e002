"""The phrase tokenizer, whose vocabulary holds runs of whole words."""

import random
import re
from collections import defaultdict
from itertools import pairwise

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.formats.strings import object_array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Effect, Value
from tfthaw.ops.context import Context
from tfthaw.ops.registry import op
from tfthaw.ops.text.batches import joined, ragged_records, rows_of, step
from tfthaw.ops.text.flatbuffer import Record, pieces_for
from tfthaw.ops.text.splitting import split_at_whitespace
from tfthaw.ops.text.trie import Trie

_ENDING = re.compile(rb"('(?:[dmst]|ll|re|ve)|[.,!?])\Z")


class Tokenizer:
    def __init__(self, model: bytes) -> None:
        record = Record(model)
        self._unknown = record.string(1), record.number(2, "i")
        self._vocabulary, self._whitespace = record.strings(4), record.string(6)
        self._phrases, self._splits_endings = Trie.within(record, 5), record.number(7, "?")
        self.stop_chance = record.number(0, "i") / 100  # at each phrase, before a longer one is looked for

    def tokenize(self, strings: Array) -> tuple[Array, ...]:
        words, splits, _, _ = split_at_whitespace(strings, np.array(self._whitespace, object))
        if self._splits_endings:
            words = object_array([_ENDING.sub(rb" \1", word) for word in words])
        texts = list(map(b" ".join, rows_of(words, splits)))
        data, splits = joined(texts)
        phrases = defaultdict(list)
        for start, end, number in self._phrases.ordered_matches(data, splits).T.tolist():
            phrases[start].append((end, number))
        found = (self._split(data, phrases, start, end) for start, end in pairwise(splits.tolist()))
        columns, splits = ragged_records(found, object, np.int64)
        return *columns, splits

    def _split(
        self, data: bytes, phrases: dict[int, list[tuple[int, int]]], start: int, limit: int
    ) -> list[tuple[bytes, int]]:
        found = []
        while start < limit:
            piece, stop = self._unknown, data.find(b" ", start, limit)
            for end, number in phrases[start]:
                if end == limit or data[end] == ord(" "):
                    piece, stop = (data[start:end], number), end
                    if self.stop_chance and random.random() < self.stop_chance:
                        break
            found.append(piece)
            start = limit if stop < 0 else stop + 1
        return found

    def detokenize(self, ids: Array, splits: Array) -> Array:
        return object_array(list(map(self._joined, rows_of(pieces_for(self._vocabulary, ids), splits))))

    def _joined(self, phrases: list[bytes]) -> bytes:
        if not self._splits_endings:
            return b" ".join(phrases)
        text = bytearray()
        for phrase in phrases:
            text += b" " + phrase if text and not _ENDING.fullmatch(phrase) else phrase
        return bytes(text)


@op("PhraseTokenize")
def tokenize(strings: Value, model: Value, *, context: Context) -> list[Value]:
    tokenizer = Tokenizer(ox.static(model).tobytes())
    effect = Effect.READS if 0 < tokenizer.stop_chance < 1 else Effect.NONE
    return step(context, tokenizer.tokenize, strings, effect=effect)


@op("TFText>PhraseDetokenize")
def detokenize(ids: Value, splits: Value, model: Value, *, context: Context) -> list[Value]:
    return step(context, Tokenizer(ox.static(model).tobytes()).detokenize, ids, splits)
