"""Regular expressions, on the library that TensorFlow uses for them: RE2."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from operator import methodcaller
from typing import Any

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.registry import host_op, same_shape
from tfthaw.ops.strings import rows

# A pattern that matches one ASCII character, or a run of them. Text is mostly cleaned with such patterns.
_ATOM = rb"(?:\\[!-/:-@\[-`{-~dswnrt]|[^\\\]\x80-\xff])"
_ONE_CLASS = re.compile(
    rb"(\[(?!\^)(?:(?!\[:)%s)+\]|\[\[:[a-z]+:\]\]|(?![.^$|()*+?\[])%s)(\+?)" % (_ATOM, _ATOM)
)
_ESCAPE = re.compile(rb"\\(.?)", re.DOTALL)
_CHARACTER = re.compile(  # how far RE2 steps after an empty match
    rb"[\xc2-\xdf][\x80-\xbf]|(?!\xe0[\x80-\x9f])[\xe0-\xef][\x80-\xbf]{2}"
    rb"|(?!\xf0[\x80-\x8f]|\xf4[\x90-\xbf])[\xf0-\xf4][\x80-\xbf]{3}|.?",
    re.DOTALL,
)


@lru_cache(maxsize=64)
def compiled(pattern: bytes) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ExecutionError(f"Invalid pattern: {pattern[:200]!r}, error: {reason}") from None


def _export_full_match(strings: Value, given: Value | None = None, *, pattern: bytes = b"") -> Value:
    pattern = pattern if given is None else ox.static(given).item()
    compiled(pattern)
    return ox.emit("RegexFullMatch", strings, pattern=pattern.decode())


@host_op("RegexFullMatch", "StaticRegexFullMatch", shapes=same_shape, export=_export_full_match)
def full_match(strings: Array, given: Array | None = None, *, pattern: bytes = b"") -> Array:
    regex = compiled(pattern if given is None else rows.scalar(given, "Pattern"))
    return _once_each(lambda text: regex.fullmatch(text) is not None, strings, np.bool_)


@host_op("RegexReplace", "StaticRegexReplace", shapes=same_shape)
def replace(
    strings: Array, *given: Array, pattern: bytes = b"", rewrite: bytes = b"", replace_global: bool
) -> Array:
    if given:
        pattern, rewrite = rows.scalar(given[0], "Pattern"), rows.scalar(given[1], "Rewrite")
    return _replacer(pattern, rewrite, replace_global)(strings)


def _once_each(function: Callable[[bytes], object], strings: Array, dtype: type = object) -> Array:
    """A call into RE2 takes many times longer than a lookup, and real columns repeat themselves."""
    texts = rows.items(strings)
    results = {text: function(text) for text in set(texts)}
    return rows.shaped_like(strings, map(results.__getitem__, texts), dtype)


@lru_cache(maxsize=256)
def _replacer(pattern: bytes, rewrite: bytes, everywhere: bool) -> Callable[[Array], Array]:
    regex = compiled(pattern)
    if everywhere and b"\\" not in rewrite and (one_class := _ONE_CLASS.fullmatch(pattern)):
        members = bytes(byte for byte in range(128) if regex.fullmatch(bytes([byte])))
        change = _class_replacer(members, bool(one_class[2]), rewrite)
        return partial(_change_all, change, can_join=0 not in members + rewrite)
    parts: list[bytes | int] = []
    is_valid = True
    for position, piece in enumerate(_ESCAPE.split(rewrite)):
        if position % 2 and piece.isdigit():
            if int(piece) > regex.groups:
                return lambda strings: strings
            piece = int(piece)
        elif position % 2 and piece != b"\\":
            is_valid = False  # RE2 stops writing there
        if is_valid:
            parts.append(piece)
    if not is_valid and not everywhere:
        return lambda strings: strings
    return partial(_once_each, partial(_substitute, regex, parts, everywhere))


def _change_all(change: Callable[[bytes], bytes], strings: Array, can_join: bool) -> Array:
    """In one call, where zero bytes can keep the strings apart."""
    texts = rows.items(strings)
    if can_join and len(pieces := change(b"\0".join(texts)).split(b"\0")) == len(texts):
        return rows.shaped_like(strings, pieces)
    return rows.shaped_like(strings, map(change, texts))


def _class_replacer(members: bytes, takes_runs: bool, rewrite: bytes) -> Callable[[bytes], bytes]:
    if not rewrite:
        return methodcaller("translate", None, members)
    if len(rewrite) == 1 and not takes_runs:
        return methodcaller("translate", bytes.maketrans(members, rewrite * len(members)))
    return partial(re.compile(b"[%s]%s" % (re.escape(members), b"+" * takes_runs)).sub, rewrite)


def _substitute(regex: Any, parts: list[bytes | int], everywhere: bool, text: bytes) -> bytes:
    """RE2's Replace and GlobalReplace. Its Python package has only `sub`, with other empty matches."""
    pieces = []
    position, last_end = 0, -1
    while match := regex.search(text, position):
        start, end = match.span()
        if start == end == last_end:
            if end == len(text):
                break
            skipped = _CHARACTER.match(text, position)[0]  # type: ignore[index]
            pieces.append(skipped)
            position += len(skipped)
            continue
        pieces.append(text[position:start])
        pieces += [match.group(part) or b"" if isinstance(part, int) else part for part in parts]
        position = last_end = end
        if not everywhere:
            break
    return b"".join([*pieces, text[position:]])
