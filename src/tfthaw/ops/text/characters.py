"""A batch of strings as characters, and the Unicode properties that TensorFlow Text takes from ICU."""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from itertools import accumulate
from pathlib import Path

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.ops.common.grouping import splits_of
from tfthaw.ops.strings import rows, unicode

DATA_FILE = Path(__file__).with_name("unicode_data.npz")  # from tools/generate_unicode_data.py

_CHARACTER = re.compile(  # or as much of one as is valid, or a stray byte
    rb"(?s)(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf]{0,2}"
    rb"|(?:\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef][\x80-\xbf]|[\xc2-\xdf])[\x80-\xbf]?|."
)


class Kind(IntEnum):
    """Bits that describe a character."""

    SPACE = 1
    OWN_WORD = 2  # for WordPiece: punctuation and CJK ideographs
    TERMINAL = 4  # may end a sentence
    ELLIPSIS = 8
    OPEN_PAREN = 16
    CLOSE_PAREN = 32
    CLOSING = 64  # closing brackets and quotation marks
    PUNCTUATION = 128


def stored(name: str) -> Array:
    with np.load(DATA_FILE) as file:
        array: Array = file[name]
    return array


@cache
def property_table(name: str) -> Array:
    """A byte for each code point."""
    starts, values = stored(name)
    table: Array = values.astype(np.uint8).repeat(np.diff(starts, append=unicode.LAST_CODE_POINT + 1))
    return table


def kinds_of(codes: Array) -> Array:
    return property_table("kinds").take(codes, mode="clip")  # the first and last code point are of no kind


class Characters:
    """Strings, joined and read as UTF-8. Each run of bytes that ICU cannot read counts as one surrogate."""

    def __init__(self, texts: list[bytes]) -> None:
        self.data = b"".join(texts)
        self.byte_splits = splits_of(rows.sizes_of(texts))
        if self.data.isascii():
            self.codes: Array = np.frombuffer(self.data, np.uint8)
            self.splits, self.offsets = self.byte_splits, np.arange(len(self.data) + 1)
        else:
            self.codes, lengths = unicode.code_points(texts, "utf-8")
            self.splits = splits_of(lengths)
            self.offsets = splits_of(unicode.byte_counts(self.codes, "utf-8"))

    @property
    def is_invalid(self) -> Array:
        return unicode.is_surrogate(self.codes.astype(np.int32, copy=False))

    def cut(self, is_cut: Array) -> tuple[Array, Array]:
        """The first character of each part, and the one after its last.

        Parts begin with each string, and at each character but the very first for which `is_cut` holds.
        """
        is_bound = np.ones(len(self.codes) + 1, bool)
        is_bound[1:-1] = is_cut
        is_bound[self.splits] = True
        bounds = np.flatnonzero(is_bound)
        return bounds[:-1], bounds[1:]

    def tokens(self, starts: Array, ends: Array) -> tuple[list[bytes], Array, Array, Array]:
        """For rising ranges of `data`: their bytes, row splits, and offsets within their strings."""
        data, splits = self.data, np.searchsorted(starts, self.byte_splits)
        origins = self.byte_splits[:-1].repeat(splits[1:] - splits[:-1])
        tokens = [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
        return tokens, splits, starts - origins, ends - origins


def character_bounds(text: bytes) -> Sequence[int]:
    """Where each character of one short string starts, and where the last ends."""
    if text.isascii():
        return range(len(text) + 1)
    return [0, *accumulate(map(len, _CHARACTER.findall(text)))]
