"""Splitting at whitespace, between scripts, by labels, and into bytes and bits."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.formats.strings import object_array
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.common.grouping import ranges, row_lengths, row_of_each, run_starts, splits_of
from tfthaw.ops.registry import host_op
from tfthaw.ops.strings import rows, unicode
from tfthaw.ops.text.batches import ragged_records, rows_of, vectors
from tfthaw.ops.text.characters import Characters, Kind, kinds_of, property_table

# The labelled splitters trust a character's first byte to tell its length.
_BY_FIRST_BYTE = re.compile(rb"(?s)[\0-\xbf]|[\xc0-\xdf].|[\xe0-\xef]..|[\xf0-\xff]...")


@host_op("TFText>WhitespaceTokenizeWithOffsetsV2", shapes=vectors)
def split_at_whitespace(strings: Array, bitmap: Array) -> tuple[Array, Array, Array, Array]:
    characters = Characters(rows.items(strings))
    members = np.unpackbits(np.frombuffer(rows.scalar(bitmap, "config") + b"\0", np.uint8), bitorder="little")
    is_space = members.view(bool).take(characters.codes, mode="clip") & ~characters.is_invalid
    firsts, lasts = characters.cut(is_space[1:] != is_space[:-1])
    is_word = ~is_space[firsts]
    firsts, lasts = firsts[is_word], lasts[is_word]
    # A word keeps all but the last byte of the space after it.
    offsets, ends_row = characters.offsets, np.isin(lasts, characters.splits)
    ends = np.where(ends_row, offsets[lasts], offsets.take(lasts + 1, mode="clip") - 1)
    words, splits, starts, ends = characters.tokens(offsets[firsts], ends)
    return object_array(words), splits, starts, ends


def _split_codes(codes: Array, splits: Array, is_cut: Array, is_kept: Array) -> tuple[Array, ...]:
    """A token is the kept code points between two cuts. `is_cut` starts at the second code point."""
    row_of_code, kept = row_of_each(row_lengths(splits, len(codes))), np.flatnonzero(is_kept)
    tokens = (splits_of(is_cut)[: len(codes)] + row_of_code)[kept]
    inner = np.append(run_starts(tokens), len(kept))
    firsts, lasts = kept[inner[:-1]], kept[inner[1:] - 1] + 1
    origins = splits[row_of_code[firsts]]
    return codes[kept], inner, firsts - origins, lasts - origins, np.searchsorted(firsts, splits)


@host_op("WhitespaceTokenizeWithOffsets", shapes=vectors)
def split_codes_at_whitespace(codes: Array, splits: Array) -> tuple[Array, ...]:
    is_space = kinds_of(codes.ravel()) & Kind.SPACE > 0
    return _split_codes(codes.ravel(), splits, is_space[1:], ~is_space)


@host_op("UnicodeScriptTokenizeWithOffsets", shapes=vectors)
def split_between_scripts(codes: Array, splits: Array, *, keep_whitespace: bool) -> tuple[Array, ...]:
    codes = codes.ravel()
    scripts, is_space = unicode.script(codes), kinds_of(codes) & Kind.SPACE > 0
    is_cut = (scripts[1:] != scripts[:-1]) | (is_space[1:] != is_space[:-1]) & keep_whitespace
    return _split_codes(codes, splits, is_cut, ~is_space | keep_whitespace)


def _labelled_tokens(
    text: bytes, is_cut: list[bool], cuts_at_spaces: bool
) -> Iterator[tuple[bytes, int, int]]:
    characters, kinds = _BY_FIRST_BYTE.findall(text), property_table("kinds").data
    if sum(map(len, characters)) != len(text):
        raise UnsupportedError("a string ends within a character, so TensorFlow would read past its end")
    if len(is_cut) < len(characters):
        raise ExecutionError(f"{len(is_cut)} labels are too few for a text of {len(characters)} characters")
    token, start, end, position = bytearray(), 0, 0, 0
    for character, cuts in zip(characters, is_cut, strict=False):
        if not kinds[ord(character.decode(errors="replace")[0])] & Kind.SPACE:
            if token and (cuts or (cuts_at_spaces and position > end)):
                yield bytes(token), start, end
                token.clear()
            start, end = start if token else position, position + len(character)
            token += character
        position += len(character)
    if token:
        yield bytes(token), start, end


def _split_by_labels(strings: Array, cuts: Iterable[list[bool]], cuts_at_spaces: bool) -> tuple[Array, ...]:
    found = (_labelled_tokens(*row, cuts_at_spaces) for row in zip(rows.items(strings), cuts, strict=True))
    (tokens, starts, ends), splits = ragged_records(found, object, np.int64, np.int64)
    return tokens, splits, starts, ends


@host_op("SplitMergeTokenizeWithOffsets", shapes=vectors)
def split_by_labels(
    strings: Array, labels: Array, splits: Array, *, force_split_at_break_character: bool
) -> tuple[Array, ...]:
    return _split_by_labels(
        strings, rows_of(labels == 0, splits, strings.size), force_split_at_break_character
    )


@host_op("TokenizerFromLogits", shapes=vectors)
def split_by_logits(strings: Array, logits: Array, cuts_at_spaces: Array) -> tuple[Array, ...]:
    if logits.ndim != 3 or logits.shape[::2] != (strings.size, 2):
        raise ExecutionError(f"expected logits of shape [{strings.size}, ?, 2], got {list(logits.shape)}")
    return _split_by_labels(strings, (logits[..., 0] > logits[..., 1]).tolist(), cuts_at_spaces.item())


@host_op("TFText>ByteSplitWithOffsets", shapes=vectors)
def split_into_bytes(strings: Array) -> tuple[Array, ...]:
    texts = rows.items(strings)
    lengths = rows.sizes_of(texts)
    starts = ranges(0, lengths)
    return np.frombuffer(b"".join(texts), np.uint8), splits_of(lengths), starts, starts + 1


@host_op("TFText>ByteSplitByOffsets", shapes=vectors)
def split_by_offsets(strings: Array, starts: Array, ends: Array, splits: Array) -> tuple[Array, Array]:
    lengths = row_lengths(splits, starts.size)
    if len(lengths) != strings.size or starts.shape != ends.shape:
        raise ExecutionError(f"expected a row of starts and ends for each of {strings.size} strings")
    texts, starts, ends = strings.ravel().repeat(lengths).tolist(), starts.ravel(), ends.ravel()
    if ((starts < 0) | (starts > ends) | (ends > rows.sizes_of(texts))).any():
        raise ExecutionError("the offsets must lie within their string, and none start after its end")
    spans = zip(texts, starts.tolist(), ends.tolist(), strict=True)
    return object_array([text[start:end] for text, start, end in spans]), splits


def _bits_shape(strings: Value, *, word_length: int, bits_per_char: int) -> list[PartialShape]:
    if min(word_length, bits_per_char) < 0:
        raise ExecutionError("word_length and bits_per_char cannot be negative")
    return [(None, word_length * bits_per_char)]


@host_op("TFText>Utf8Binarize", shapes=_bits_shape)
def to_bits(strings: Array, *, word_length: int, bits_per_char: int, replacement_char: int) -> Array:
    rows.check_size(4 * max(strings.size, 1) * max(word_length, 1) * max(bits_per_char, 1), "the bits")
    characters = Characters(rows.items(strings))
    codes = np.where(characters.is_invalid, np.int64(replacement_char).astype(np.int32), characters.codes)
    lengths = np.minimum(np.diff(characters.splits), word_length)
    words = np.zeros((strings.size, word_length), np.int32)
    words[np.arange(word_length) < lengths[:, None]] = codes[ranges(characters.splits[:-1], lengths)]
    bits: Array = words[..., None] >> np.arange(bits_per_char, dtype=np.int32).clip(0, 31) & 1
    return bits.reshape(strings.size, word_length * bits_per_char)
