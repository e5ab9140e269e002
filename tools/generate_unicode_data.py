"""Records what the text ops need of Unicode, from the ICU inside tensorflow-text. Needs that, on Linux."""

import ctypes
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow_text

from tfthaw.ops.text.characters import DATA_FILE, Kind
from tfthaw.ops.text.normal_forms import CASE_FOLD, SYLLABLES, Boundary

ICU = ctypes.CDLL(Path(tensorflow_text.__file__).parent / "core/pybinds/libpybinds_library_common.so")
ICU_VERSION = 77
CODES = range(0x110000)

# Numbers from ICU's uchar.h.
DASH, HYPHEN, WHITE_SPACE, LINE_BREAK, SENTENCE_BREAK = 4, 14, 31, 0x1008, 0x1013
CLOSE_PUNCTUATION, OPEN_PUNCTUATION, QUOTATION, CLOSE_PARENTHESIS = 8, 20, 23, 36
A_TERM, S_TERM = 1, 9
IDEOGRAPHS = [(0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x2A6DF), (0x2A700, 0x2CEAF)]
IDEOGRAPHS += [(0x2F800, 0x2FA1F)]


def icu(name, result=ctypes.c_int32):
    function = getattr(ICU, f"{name}_{ICU_VERSION}")
    function.restype = result
    return function


def of_all(function):
    return np.array(list(map(function, CODES)))


def normalizer(name):
    return ctypes.c_void_p(icu(f"unorm2_get{name}Instance", ctypes.c_void_p)(ctypes.byref(ctypes.c_int())))


def as_ranges(values):
    starts = np.flatnonzero(np.diff(values, prepend=-1))
    return np.stack([starts, values[starts]]).astype(np.int32)


def as_entries(entries):
    return np.frombuffer("\0".join(entries).encode(), np.uint8)


def kinds():
    def values(number):
        read = icu("u_getIntPropertyValue")
        return of_all(lambda code: read(code, number))

    def among(characters):
        return np.isin(CODES, list(map(ord, characters)))

    line_break, is_punctuation = values(LINE_BREAK), of_all(icu("u_ispunct", ctypes.c_bool))
    is_close_paren = np.isin(line_break, [CLOSE_PUNCTUATION, CLOSE_PARENTHESIS]) | among(">\ufd3f")
    ideographs = "".join(chr(code) for first, last in IDEOGRAPHS for code in range(first, last + 1))
    members = {
        Kind.SPACE: values(WHITE_SPACE) > 0,
        Kind.OWN_WORD: is_punctuation | among("$+<=>^`|~" + ideographs),
        Kind.TERMINAL: np.isin(values(SENTENCE_BREAK), [A_TERM, S_TERM])
        | among("\u037e\u055c\u055e\u17d4\u2026"),
        Kind.ELLIPSIS: among("\u2026"),
        Kind.OPEN_PAREN: (line_break == OPEN_PUNCTUATION) | among("<\ufd3e"),
        Kind.CLOSE_PAREN: is_close_paren,
        Kind.CLOSING: is_close_paren | (line_break == QUOTATION) | among("]`\uff02\uff07"),
        Kind.PUNCTUATION: is_punctuation | (values(DASH) + values(HYPHEN) > 0) | among("`<>~\u166d"),
    }
    return sum(kind * is_member for kind, is_member in members.items())


def decompositions(name, function="unorm2_getDecomposition"):
    form, read, room = normalizer(name), icu(function), ctypes.create_string_buffer(128)
    for code in CODES:
        length = read(form, code, room, 64, ctypes.byref(ctypes.c_int()))
        if length >= 0 and code not in SYLLABLES:
            yield chr(code) + room.raw[: 2 * length].decode("utf-16-le")


def compositions():
    compose = partial(icu("unorm2_composePair"), normalizer("NFC"))
    entries = decompositions("NFC", "unorm2_getRawDecomposition")
    return [entry for entry in entries if len(entry) == 3 and compose(*map(ord, entry[1:])) == ord(entry[0])]


def boundaries(name):
    def has(side):
        return of_all(partial(icu(f"unorm2_hasBoundary{side}", ctypes.c_bool), normalizer(name)))

    return Boundary.BEFORE * has("Before") + Boundary.AFTER * has("After")


FORMS = {"NFC": "NFC", "NFD": "NFD", "NFKC": "NFKC", "NFKD": "NFKD", CASE_FOLD: "NFKCCasefold"}
np.savez_compressed(
    DATA_FILE,
    kinds=as_ranges(kinds()),
    combining_classes=as_ranges(of_all(icu("u_getCombiningClass", ctypes.c_uint8))),
    compositions=as_entries(compositions()),
    **{f"{form}_boundaries": as_ranges(boundaries(name)) for form, name in FORMS.items()},
    **{f"{form}_mappings": as_entries(decompositions(FORMS[form])) for form in ("NFD", "NFKD", CASE_FOLD)},
)
