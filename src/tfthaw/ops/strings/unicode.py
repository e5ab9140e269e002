"""Strings as Unicode text."""

import codecs
import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.formats.strings import object_array
from tfthaw.onnx.ir import PartialShape, Value, new_dim
from tfthaw.ops.common.grouping import row_lengths, splits_of
from tfthaw.ops.context import Context
from tfthaw.ops.registry import host_op, same_shape
from tfthaw.ops.strings import rows
from tfthaw.runtime.packed import SLACK, WORTH_JOINING, PackedStrings, Strings, takes_packed

SCRIPTS_FILE = Path(__file__).with_name("unicode_scripts.npy")  # from tools/generate_unicode_scripts.py
LAST_CODE_POINT = 0x10FFFF

# The encodings in which Python and ICU agree on every byte, by their names without punctuation.
_CODECS = {
    **{name.replace("-", ""): name for name in ("utf-8", "utf-16-be", "utf-16-le", "utf-32-be", "utf-32-le")},
    **dict.fromkeys(("latin1", "iso88591"), "latin-1"),
    **dict.fromkeys(("ascii", "usascii"), "ascii"),
}

# Bytes that are no character decode to a surrogate, which valid text never holds. It tells their number.
_BAD, _MARK_BAD = 0xD800, "tfthaw.mark"
codecs.register_error(_MARK_BAD, lambda error: (chr(_BAD + error.end - error.start), error.end))

# Capitals and small letters that were paired in Unicode 16, which older versions of Python do not know.
_NEW_CAPITALS = "\u1c89\ua7cb\ua7cc\ua7da\ua7dc" + "".join(map(chr, range(0x10D50, 0x10D66)))
_NEW_SMALLS = "\u1c8a\u0264\ua7cd\ua7db\u019b" + "".join(map(chr, range(0x10D70, 0x10D86)))
_NEW_LETTER = re.compile(f"[{_NEW_CAPITALS}{_NEW_SMALLS}]")
_NOT_IN_NEW_LETTERS = bytes({*range(256)} - {*(_NEW_CAPITALS + _NEW_SMALLS).encode()})


def codec_for(encoding: str) -> str:
    codec = _CODECS.get(re.sub(r"[\W_]", "", encoding.lower()))
    if codec is None:
        raise UnsupportedError(f"it reads the encoding {encoding!r}; only {', '.join(_CODECS.values())} work")
    return codec


def is_surrogate(codes: Array) -> Array:
    return codes & ~0x7FF == _BAD  # type: ignore[no-any-return]


def byte_counts(codes: Array, codec: str) -> Array:
    if codec == "utf-8":
        counts: Array | int = 1 + (codes > 0x7F).view(np.int8) + (codes > 0x7FF) + (codes > 0xFFFF)
    else:
        counts = np.where(codes > 0xFFFF, 4, 2) if "16" in codec else 4 if "32" in codec else 1
    return np.where(is_surrogate(codes), codes - _BAD, counts).astype(np.int64)


def code_points(strings: list[bytes], codec: str) -> tuple[Array, Array]:
    """Those of all strings, with a surrogate for each error, and how many each string has."""
    texts = [text.decode(codec, _MARK_BAD) for text in strings]
    return np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<i4"), rows.sizes_of(texts)


def _decode(
    strings: Array,
    codec: str,
    errors: str,
    replacement: int,
    replace_controls: bool,
    with_offsets: bool = False,
) -> list[Array]:
    """Row splits, code points, and if wanted the offset of each in its string."""
    if not 0 <= replacement <= LAST_CODE_POINT:
        raise ExecutionError("replacement_char out of unicode codepoint range")
    codes, lengths = code_points(rows.items(strings), codec)
    splits, offsets = splits_of(lengths), []
    if with_offsets:
        starts = splits_of(byte_counts(codes, codec))
        offsets = [starts[:-1] - starts[splits[:-1]].repeat(lengths)]
    is_bad = is_surrogate(codes)
    if errors == "strict" and is_bad.any():
        raise ExecutionError("Invalid formatting on input string")
    if replace_controls:
        is_bad |= codes < 0x20
    if errors == "ignore":
        return [splits_of(~is_bad)[splits], *(array[~is_bad] for array in (codes, *offsets))]
    return [splits, np.where(is_bad, np.int32(replacement), codes), *offsets]


def _encode(codes: Array, splits: Array, encoding: str) -> Strings:
    text = codes.astype("<i4").tobytes().decode("utf-32-le", "replace")
    if len(splits) > 2 * WORTH_JOINING:
        codes = np.frombuffer(text.encode("utf-32-le"), "<i4")  # with the replacements
        bounds = splits_of(byte_counts(codes, encoding)).take(splits)
        return PackedStrings(text.encode(encoding) + SLACK, bounds[:-1], np.diff(bounds), (len(splits) - 1,))
    return object_array([text[start:end].encode(encoding) for start, end in pairwise(splits.tolist())])


def _decode_shapes(strings: Value, *, input_encoding: str, context: Context) -> list[PartialShape]:
    codec_for(input_encoding)
    return [(None,), *[(new_dim(),)] * (len(context.output_dtypes) - 1)]


@host_op("UnicodeDecode", "UnicodeDecodeWithOffsets", shapes=_decode_shapes)
def decode(
    strings: Array,
    *,
    input_encoding: str,
    errors: str,
    replacement_char: int,
    replace_control_characters: bool,
    context: Context,
) -> Sequence[Array]:
    codec, with_offsets = codec_for(input_encoding), context.op.endswith("Offsets")
    return _decode(strings, codec, errors, replacement_char, replace_control_characters, with_offsets)


@host_op("UnicodeEncode", shapes=lambda codes, splits: [(None,)])
def encode(
    codes: Array, splits: Array, *, errors: str, output_encoding: str, replacement_char: int
) -> Strings:
    row_lengths(splits, codes.size)
    is_bad = is_surrogate(codes) | (codes < 0) | (codes > LAST_CODE_POINT)
    if errors == "ignore":
        return _encode(codes[~is_bad], splits_of(~is_bad)[splits], codec_for(output_encoding))
    if errors == "strict" and is_bad.any():
        raise ExecutionError("Code point is out of range for Unicode, or is a surrogate.")
    return _encode(np.where(is_bad, replacement_char, codes), splits, codec_for(output_encoding))


def _transcode_shapes(strings: Value, *, input_encoding: str) -> list[PartialShape]:
    codec_for(input_encoding)
    return [strings.shape]


@host_op("UnicodeTranscode", shapes=_transcode_shapes)
def transcode(
    strings: Array,
    *,
    input_encoding: str,
    output_encoding: str,
    errors: str,
    replacement_char: int,
    replace_control_characters: bool,
) -> Strings:
    splits, codes = _decode(
        strings, codec_for(input_encoding), errors, replacement_char, replace_control_characters
    )
    return _encode(codes, splits, codec_for(output_encoding)).reshape(strings.shape)


@cache
def _scripts() -> Array:
    """By code point, and then the -1 of all other numbers."""
    starts, scripts = np.load(SCRIPTS_FILE)[:, 1:]
    table: Array = scripts.astype(np.int16).repeat(np.diff(starts, append=starts[-1] + 1))
    return table


@host_op("UnicodeScript", shapes=same_shape)
def script(codes: Array) -> Array:
    return np.asarray(_scripts().take(codes.view(np.uint32), mode="clip"), np.int32)


def _change_case(strings: Strings, encoding: str, name: str, new_letters: dict[int, int]) -> Strings:
    if encoding not in ("", "utf-8"):
        raise ExecutionError(f"only utf-8 or '' (no encoding) is supported, received {encoding!r}")
    in_ascii: Callable[[bytes], bytes] = getattr(bytes, name)
    in_unicode: Callable[[str], str] = getattr(str, name)

    def change(data: bytes) -> bytes:
        if not encoding or data.isascii():
            return in_ascii(data)
        text = in_unicode(data.decode(errors="replace"))
        has_new = _NEW_LETTER.search(data.translate(None, _NOT_IN_NEW_LETTERS).decode(errors="ignore"))
        return (text.translate(new_letters) if has_new else text).encode()

    if changed := rows.change_joined(change, strings):
        return changed
    texts = rows.items(strings)
    if encoding:  # TensorFlow hands ICU a C string
        return rows.shaped_like(strings, (change(text.partition(b"\0")[0]) for text in texts))
    return rows.shaped_like(strings, map(in_ascii, texts))


_TO_SMALL, _TO_CAPITAL = str.maketrans(_NEW_CAPITALS, _NEW_SMALLS), str.maketrans(_NEW_SMALLS, _NEW_CAPITALS)


@host_op("StringLower", shapes=same_shape)
@takes_packed
def lower(strings: Strings, *, encoding: str) -> Strings:
    return _change_case(strings, encoding, "lower", _TO_SMALL)


@host_op("StringUpper", shapes=same_shape)
@takes_packed
def upper(strings: Strings, *, encoding: str) -> Strings:
    return _change_case(strings, encoding, "upper", _TO_CAPITAL)
