"""FastBertNormalize, which replaces each character by what its model says."""

import re
from functools import partial

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.grouping import ranges, splits_of
from tfthaw.ops.context import Context
from tfthaw.ops.registry import op
from tfthaw.ops.strings import rows
from tfthaw.ops.text.batches import Memo, step
from tfthaw.ops.text.characters import Characters
from tfthaw.ops.text.flatbuffer import Record, damaged
from tfthaw.ops.text.normal_forms import ESCAPE
from tfthaw.ops.text.trie import Trie

_IS_REPLACED, _LENGTH_BITS = 1 << 30, 6
_NOT_ASCII = re.compile(rb"[\x80-\xff][\x80-\xff]*")  # `re` finds this spelling sooner than one with +


class Normalizer:
    def __init__(self, model: bytes) -> None:
        record = Record(model)
        self._trie = Trie(record.vector(1, "<u4"))
        self._value_of_nul, self._pool = record.number(2, "i"), record.string(3)
        self._replacements = Memo(self._replacement)
        self._characters, self._runs = Memo(self._normalized), Memo(self._translated)
        in_ascii = [self._translated(bytes([code])) for code in range(128)]
        is_simple = all(len(text) == 1 and text.isascii() for text in in_ascii)
        self._ascii_table = b"".join(in_ascii) + bytes(range(128, 256)) if is_simple else None

    def _replacement(self, code: int) -> bytes | None:
        value = self._trie.value_of(chr(code).encode(errors="surrogatepass")) if code else self._value_of_nul
        if value < _IS_REPLACED or 0xD800 <= code < 0xE000:
            return None
        start, length = divmod(value - _IS_REPLACED, 1 << _LENGTH_BITS)
        if length and start + length > len(self._pool):
            raise damaged(f"the replacement of U+{code:04X} is missing")
        return self._pool[start : start + length]

    def _normalized(self, code: int) -> str:
        replacement = self._replacements[code]
        return chr(code) if replacement is None else replacement.decode(errors=ESCAPE)

    def _translated(self, text: bytes) -> bytes:
        return text.decode(errors=ESCAPE).translate(self._characters).encode(errors=ESCAPE)

    def _normalize_text(self, text: bytes) -> bytes:
        if self._ascii_table is None:
            return self._translated(text)
        text = text.translate(self._ascii_table)
        return text if text.isascii() else _NOT_ASCII.sub(lambda run: self._runs[run[0]], text)

    def normalize(self, strings: Array, with_offsets: bool) -> tuple[Array, ...]:
        texts = rows.items(strings)
        no_offsets = np.empty(0, np.int64), np.zeros(len(texts) + 1, np.int64)
        offsets = self._offsets(Characters(texts)) if with_offsets else no_offsets
        return rows.shaped_like(strings, map(self._normalize_text, texts)), *offsets

    def _offsets(self, characters: Characters) -> tuple[Array, Array]:
        """Where each byte of the result came from, and last in each row the source's length."""
        distinct, places = np.unique(characters.codes, return_inverse=True)
        replacements = map(self._replacements.__getitem__, distinct.tolist())
        lengths = np.array([-1 if text is None else len(text) for text in replacements], np.int64)[places]
        is_kept = lengths < 0
        lengths[is_kept] = np.diff(characters.offsets)[is_kept]
        starts, splits = characters.offsets[:-1], splits_of(lengths)[characters.splits]
        offsets = np.where(is_kept.repeat(lengths), ranges(starts, lengths), starts.repeat(lengths))
        offsets -= characters.byte_splits[:-1].repeat(np.diff(splits))
        return np.insert(offsets, splits[1:], np.diff(characters.byte_splits)), splits + np.arange(
            len(splits)
        )


@op("FastBertNormalize")
def normalize(strings: Value, model: Value, *, get_offsets: bool, context: Context) -> list[Value]:
    kernel = partial(Normalizer(ox.static(model).tobytes()).normalize, with_offsets=get_offsets)
    return step(context, kernel, strings, shapes=[strings.shape, (None,), (None,)])
