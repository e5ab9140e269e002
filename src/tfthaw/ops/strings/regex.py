"""Regular expressions, on the library that TensorFlow uses for them: RE2."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice, repeat
from operator import methodcaller
from typing import Any, AnyStr

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.registry import host_op, same_shape
from tfthaw.ops.strings import rows
from tfthaw.ops.strings.simple_patterns import CHARACTER_CLASS, SimplePattern
from tfthaw.runtime.packed import Strings, takes_packed

Match = Callable[[bytes, int, int], list[tuple[int, int]]]  # each group's span in that range, or (-1, -1)
Parts = list[bytes | int]  # of a rewrite: text, and the numbers of groups

# Text is mostly cleaned with a pattern for one character, or for a run of them, or with a plain word.
_ONE_CLASS = re.compile(rb"(?P<group>\()?(?:%s)(?P<run>\+?)(?(group)\))" % CHARACTER_CLASS)
_MAY_MATCH_BEYOND_ASCII = re.compile(rb"\[:?\^|\\[DSWpP]|[\x80-\xff]|^\(?\.")
_WORD = re.compile(rb"[^\\^$|()*+?\[{.\0]+")
_WORTH_TRANSLATING, _SAMPLED = 256, 16  # texts
_BYTES_PER_CALL = 64  # that Python searches in the time of one call into RE2
_ASCII = bytes(range(128))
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
    pattern = pattern if given is None else rows.scalar(given, "Pattern")
    match, texts = _matcher(compiled(pattern), "ANCHOR_BOTH"), rows.items(strings)
    distinct, matching = [*set(texts)], set[bytes]()
    if simple := _simple_for(pattern, distinct, 0):
        suited, distinct = simple.sort_out(distinct)
        matching.update(filter(simple.regex.fullmatch, suited))
    found = map(match, distinct, repeat(0), map(len, distinct))
    matching.update(text for text, spans in zip(distinct, found, strict=True) if not spans[0][0])
    return rows.shaped_like(strings, map(matching.__contains__, texts), np.bool_)


@lru_cache(maxsize=64)
def _simple(pattern: bytes) -> SimplePattern | None:
    return SimplePattern.of(pattern, lambda part: _matcher(compiled(part), "ANCHOR_BOTH"))


def _simple_for(pattern: bytes, texts: list[bytes], most_matches: int) -> SimplePattern | None:
    """If some of the texts show that the calls into RE2 would take longer than Python's slower search."""
    if len(texts) < _WORTH_TRANSLATING or not (simple := _simple(pattern)):
        return None
    some, _ = simple.sort_out(texts[:: len(texts) // _SAMPLED])
    calls = len(some) + sum(len([*islice(simple.regex.finditer(text), most_matches)]) for text in some)
    return simple if sum(map(len, some)) < _BYTES_PER_CALL * calls else None


def _matcher(regex: Any, anchor: str) -> Match:
    """What `regex.search` calls, which takes several times as long with its generator and match objects."""
    return partial(regex._regexp.Match, getattr(regex._regexp.Anchor, anchor))


@host_op("RegexReplace", "StaticRegexReplace", shapes=same_shape)
@takes_packed
def replace(
    strings: Strings, *given: Array, pattern: bytes = b"", rewrite: bytes = b"", replace_global: bool
) -> Strings:
    if given:
        pattern, rewrite = rows.scalar(given[0], "Pattern"), rows.scalar(given[1], "Rewrite")
    return _replacer(pattern, rewrite, replace_global)(strings)


def _once_each(function: Callable[[bytes], bytes], strings: Strings) -> Array:
    """A call into RE2 takes many times longer than a lookup, and real columns repeat themselves."""
    texts = rows.items(strings)
    results = {text: function(text) for text in set(texts)}
    return rows.shaped_like(strings, map(results.__getitem__, texts))


@lru_cache(maxsize=256)
def _replacer(pattern: bytes, rewrite: bytes, everywhere: bool) -> Callable[[Strings], Strings]:
    regex = compiled(pattern)
    parts: Parts = []
    is_valid = True
    for position, piece in enumerate(_ESCAPE.split(rewrite)):
        if position % 2 and piece.isdigit():
            if int(piece) > regex.groups:
                return lambda strings: strings
            piece = int(piece)
        elif position % 2 and piece != b"\\":
            is_valid = False  # RE2 stops writing there
        if is_valid and piece != b"":
            parts.append(piece)
    if not is_valid and not everywhere:
        return lambda strings: strings
    general = partial(_substitute, _matcher(regex, "UNANCHORED"), parts, everywhere)
    if everywhere and rewrite.isascii() and 0 not in rewrite:
        if one_class := _ONE_CLASS.fullmatch(pattern):
            return _ClassReplacer(regex, bool(one_class["run"]), parts, general)
        if _WORD.fullmatch(pattern):
            written = b"".join(pattern if isinstance(part, int) else part for part in parts)
            return partial(_change_all, methodcaller("replace", pattern, written))
    return partial(_replace_each, pattern, parts, everywhere, general)


def _replace_each(
    pattern: bytes, parts: Parts, everywhere: bool, general: Callable[[bytes], bytes], strings: Strings
) -> Array:
    texts = rows.items(strings)
    distinct, results = [*set(texts)], {}
    simple = _simple_for(pattern, distinct, _SAMPLED * everywhere)
    if simple and not simple.may_be_empty:  # the two libraries treat empty matches differently
        suited, distinct = simple.sort_out(distinct)
        results = dict(zip(suited, map(simple.replacer(parts, everywhere), suited), strict=True))
    results.update(zip(distinct, map(general, distinct), strict=True))
    return rows.shaped_like(strings, map(results.__getitem__, texts))


def _change_all(change: Callable[[bytes], bytes], strings: Strings) -> Strings:
    return rows.change_joined(change, strings) or rows.shaped_like(strings, map(change, rows.items(strings)))


class _ClassReplacer:
    """RE2 says which characters are in the class, and Python's own quicker calls replace them."""

    def __init__(self, regex: Any, takes_runs: bool, parts: Parts, general: Callable[[bytes], bytes]) -> None:
        self._takes_runs, self._parts, self._general = takes_runs, parts, general
        self._is_member = lru_cache(2**13)(lambda character: bool(regex.fullmatch(character.encode())))
        self._members = "".join(filter(self._is_member, _ASCII[1:].decode()))
        self._has_others = bool(_MAY_MATCH_BEYOND_ASCII.search(regex.pattern) or self._is_member("\0"))
        self._in_bytes = _member_replacer(self._members.encode(), takes_runs, parts)

    def __call__(self, strings: Strings) -> Strings:
        if not self._has_others:
            return _change_all(self._in_bytes, strings)
        with suppress(UnicodeDecodeError):
            if changed := rows.change_joined(self._change_joined, strings):
                return changed
        return _once_each(
            lambda text: (self._in_bytes if text.isascii() and 0 not in text else self._general)(text),
            strings,
        )

    def _change_joined(self, data: bytes) -> bytes:
        if data.isascii():
            return self._in_bytes(data)
        text = data.decode()
        others = "".join(filter(self._is_member, sorted({*data.translate(None, _ASCII).decode()})))
        if not others:
            return self._in_bytes(data)
        parts = [part if isinstance(part, int) else part.decode() for part in self._parts]
        pattern = re.compile(f"([{re.escape(self._members + others)}]{'+' * self._takes_runs})")
        return _rewritten(pattern, parts, text).encode()


def _member_replacer(members: bytes, takes_runs: bool, parts: Parts) -> Callable[[bytes], bytes]:
    if not parts or not members:
        return methodcaller("translate", None, members)
    if len(parts) == 1 and isinstance(parts[0], bytes) and len(parts[0]) == 1 and not takes_runs:
        return methodcaller("translate", bytes.maketrans(members, parts[0] * len(members)))
    return partial(_rewritten, re.compile(b"([%s]%s)" % (re.escape(members), b"+" * takes_runs)), parts)


def _rewritten(pattern: re.Pattern[AnyStr], parts: Sequence[AnyStr | int], text: AnyStr) -> AnyStr:
    """The pattern is one group, which every number among the parts stands for."""
    found, step = pattern.split(text), 1 + len(parts)
    pieces: list[Any] = [text[:0], *parts] * (len(found) // 2) + [text[:0]]
    pieces[::step] = found[::2]
    for position, part in enumerate(parts, 1):
        if isinstance(part, int):
            pieces[position::step] = found[1::2]
    return text[:0].join(pieces)


def _substitute(search: Match, parts: Parts, everywhere: bool, text: bytes) -> bytes:
    """RE2's Replace and GlobalReplace. Its Python package has only `sub`, with other empty matches."""
    pieces = []
    position, last_end, size = 0, -1, len(text)
    while (spans := search(text, position, size))[0][0] >= 0:
        start, end = spans[0]
        if start == end == last_end:
            if end == size:
                break
            skipped = _CHARACTER.match(text, position)[0]  # type: ignore[index]
            pieces.append(skipped)
            position += len(skipped)
            continue
        pieces.append(text[position:start])
        for part in parts:
            pieces.append(text[slice(*spans[part])] if isinstance(part, int) else part)
        position = last_end = end
        if not everywhere:
            break
    return b"".join([*pieces, text[position:]]) if pieces else text
