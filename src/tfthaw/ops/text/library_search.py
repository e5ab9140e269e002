"""Has the `sentencepiece` library search a Fast model's lattice, for the rows where it finds the same path.

Both add in float32 and keep the first of equal paths. But the library's unknown piece takes a character
where TensorFlow's takes a byte, so rows with one are searched again with stand-ins. The library also sets a
large total back to zero, so very long rows are left to `Lattice`.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Self

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import FormatError
from tfthaw.ops.common.grouping import ranges, splits_of
from tfthaw.ops.text.batches import ragged
from tfthaw.ops.text.lattice import Lattice
from tfthaw.ops.text.sentencepiece import Tokenizer

MAX_TOTAL = 2**16
_ASCII, _SHORT_ROW = bytes(range(128)), 1000
_LONGEST_PIECE = 120  # bytes; the lengths in its message then take one byte each
_UNKNOWN_PENALTY = 10  # the library's, below its lowest score
# The end of a ModelProto: the piece "<unk>" of type UNKNOWN, and a NormalizerSpec with all steps off.
_MODEL_END = b"\x0a\x09\x0a\x05<unk>\x18\x02" + b"\x1a\x06\x18\x00\x20\x00\x28\x00"


class LibrarySearch:
    def __init__(self, lattice: Lattice, groups: list[tuple[Array, Array]]) -> None:
        """Raises FormatError for a model that the library's trainer would not make."""
        numbers = np.concatenate([part for _, part in groups])
        scores = lattice.scores.take(numbers, mode="clip")
        self._lattice, self._unknown_score = lattice, scores.min() - np.float32(_UNKNOWN_PENALTY)
        # A node beside the best path is at most one piece's length of unknown bytes worse than one on it.
        self._room = MAX_TOTAL + float(self._unknown_score) * groups[-1][0].shape[1]
        spaced = (np.pad(keys, [(0, 0), (0, 1)], constant_values=ord(" ")).tobytes() for keys, _ in groups)
        is_usual = (
            numbers.max() < lattice.unknown and scores.max() <= 0 < self._room and all(map(_is_plain, spaced))
        )
        if not is_usual or lattice.unknown_score != self._unknown_score:
            raise FormatError("its pieces or scores are unusual")
        self._tokenizer = _load((keys, lattice.scores[part]) for keys, part in groups)
        self._numbers = np.append(numbers, lattice.unknown)
        short = (key.tobytes().decode() for keys, _ in groups if keys.shape[1] <= 4 for key in keys)
        self._characters = {piece for piece in short if len(piece) == 1}
        text = b"".join(keys.tobytes() for keys, _ in groups).decode().encode("utf-32-le")
        self._used = set(map(chr, np.flatnonzero(np.bincount(np.frombuffer(text, "<u4"))).tolist()))
        self._spare = min(set(_ASCII[1:].decode()) - self._used, default="")  # it is in no piece

    @classmethod
    def of(cls, lattice: Lattice) -> Self | None:
        groups = lattice.pieces.items(_LONGEST_PIECE)
        with suppress(FormatError):
            return cls(lattice, groups) if groups and _rounds_alike() else None
        return None

    def search(self, texts: list[bytes]) -> tuple[Array, Array]:
        """As `Lattice.search`, except that one piece may stand for several unknown bytes in a row."""
        numbers, splits = self._encode(texts)
        is_wrong, unknown_bytes = np.zeros(len(texts), bool), np.zeros(len(texts))
        unknown = np.flatnonzero(numbers == self._lattice.unknown)
        for row in set((splits.searchsorted(unknown, "right") - 1).tolist()):
            # An unknown ASCII character is one byte already, and a short row needs no exact count of them.
            others = texts[row].translate(None, _ASCII).decode(errors="surrogateescape")
            is_wrong[row] = len(texts[row]) > _SHORT_ROW or not self._characters.issuperset(others)
            unknown_bytes[row] = len(texts[row])
        if not _is_plain(b" ".join(texts)):
            is_wrong |= ~np.fromiter(map(_is_plain, texts), bool, len(texts))
        if len(rows := np.flatnonzero(is_wrong)):
            stand_ins, unknown_bytes[rows] = zip(
                *(self._with_stand_ins(texts[row]) for row in rows), strict=True
            )
            numbers, splits = _replaced(numbers, splits, rows, *self._encode(list(stand_ins)))
        totals = np.diff(np.append(0, self._lattice.scores.take(numbers).cumsum(dtype=np.float64))[splits])
        if len(rows := np.flatnonzero(totals + unknown_bytes * self._unknown_score < -self._room)):
            return _replaced(numbers, splits, rows, *self._lattice.search([texts[row] for row in rows]))
        return numbers, splits

    def _encode(self, texts: list[bytes]) -> tuple[Array, Array]:
        ids, splits = ragged(self._tokenizer.encode(texts))
        return self._numbers.take(ids), splits

    def _with_stand_ins(self, text: bytes) -> tuple[bytes, float]:
        """Gives each unknown byte a character of its own, and counts them. Infinity if that fails."""
        spare, characters = self._spare, text.decode(errors="surrogateescape")
        unknown = set(characters) - self._characters
        if not spare or not unknown.isdisjoint(self._used):
            return b"", np.inf
        sizes = {character: len(character.encode(errors="surrogateescape")) for character in unknown}
        characters = characters.translate({ord(character): spare * size for character, size in sizes.items()})
        return characters.encode(), characters.count(spare)


def _replaced(
    values: Array, splits: Array, rows: Array, new: Array, new_splits: Array
) -> tuple[Array, Array]:
    """A ragged tensor with other contents in some rows."""
    starts, counts = splits[:-1].copy(), np.diff(splits)
    starts[rows], counts[rows] = new_splits[:-1] + len(values), np.diff(new_splits)
    return np.append(values, new)[ranges(starts, counts)], splits_of(counts)


def _is_plain(text: bytes) -> bool:
    try:
        text.decode()
    except UnicodeDecodeError:
        return False
    return b"\0" not in text


def _load(groups: Iterable[tuple[Array, Array]]) -> Tokenizer:
    """From matrices with the bytes of a piece in each row, and their scores."""
    parts = []
    for keys, scores in groups:
        count, size = keys.shape
        head, tag = (
            np.full((count, len(row)), row, np.uint8) for row in ([0x0A, size + 7, 0x0A, size], [0x15])
        )
        parts.append(
            np.hstack([head, keys, tag, scores.astype("<f4")[:, np.newaxis].view(np.uint8)]).tobytes()
        )
    return Tokenizer(b"".join([*parts, _MODEL_END]))


@cache
def _rounds_alike() -> bool:
    """The library promises nothing about this, and its releases differ. In float32, the cuts of "xab" tie."""
    letters, pair = (
        np.frombuffer(b"xab", np.uint8)[:, np.newaxis],
        np.frombuffer(b"ab", np.uint8)[np.newaxis],
    )
    tokenizer = _load([(letters, np.array([-MAX_TOTAL, -1, -0.999])), (pair, np.array([-2.002]))])
    return bool(tokenizer.processor.Encode(b"xab") == [0, 3])
