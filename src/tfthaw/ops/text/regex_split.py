"""Splitting at the matches of an RE2 pattern."""

import re
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.formats.strings import object_array
from tfthaw.ops.registry import host_op
from tfthaw.ops.strings import rows
from tfthaw.ops.strings.regex import compiled
from tfthaw.ops.strings.unicode import LAST_CODE_POINT
from tfthaw.ops.text.batches import Memo, ragged_records, vectors
from tfthaw.ops.text.characters import Characters

# RE2's ways to match one character, whatever stands around it.
_ONE = (
    rb"(?>\\[pP](?:\{\^?\w+\}|\w)|\\x(?:\{\w+\}|\w\w)|\\[dDsSwWfnrtv!-/:-@\[-`{-~]"
    rb"|\[\^?+\]?+(?:\[:\^?\w+:\]|\\.|[^\]\\])*+\]|[^\\|()\[\]{}*+?^$\x80-\xbf][\x80-\xbf]*)"
)
_CHOICE = rb"(?:%s[*+?]?)++" % _ONE
_PLAIN_CHOICES = re.compile(rb"\((%s(?:\|%s)*+)\)" % (_CHOICE, _CHOICE))
_MAX_RUN_CLASSES = 16

# What a character is to a pattern. A role from _RUN on stands for one of the pattern's repeated classes.
_UNSEEN, _UNCLEAR, _TEXT, _DROPPED, _KEPT, _RUN = range(6)


class _Splitter:
    """A call into RE2 for each match is slow, and tokenizers mostly split at classes of characters.

    For those patterns RE2 is asked once about each character, and NumPy does the rest.
    """

    def __init__(self, pattern: bytes, kept_pattern: bytes) -> None:
        self._regex, kept = compiled(pattern), compiled(kept_pattern)
        self._is_kept = Memo[bytes, bool](lambda text: bool(kept_pattern and kept.fullmatch(text)))
        plain = _PLAIN_CHOICES.fullmatch(pattern)
        choices = re.findall(_CHOICE, plain[1]) if plain else []
        singles = [choice for choice in choices if re.fullmatch(_ONE, choice)]
        runs = [choice for choice in choices if re.fullmatch(_ONE + rb"\+", choice)][:_MAX_RUN_CLASSES]
        others = set(choices) - {*singles, *runs}
        self._classes = [compiled(b"|".join(singles)), *map(compiled, runs)] if singles or runs else []
        self._others = compiled(b"|".join(sorted(others))) if others else None
        self._roles = np.zeros(LAST_CODE_POINT + 1, np.uint8)

    def split(self, texts: list[bytes]) -> tuple[Array, ...]:
        if self._classes and not (self._others and self._others.search(b"".join(texts))):
            characters = Characters(texts)
            if _UNCLEAR not in (roles := self._roles_of(characters.codes)):
                return self._split_by_roles(characters, roles)
        columns, splits = ragged_records(map(self._tokens, texts), object, np.int64, np.int64)
        return *columns, splits

    def _tokens(self, text: bytes) -> Iterator[tuple[bytes, int, int]]:
        text = text.partition(b"\0")[0]  # TensorFlow reads a C string
        view, position = memoryview(text), 0
        while self._regex.groups and (match := self._regex.search(view[position:])):
            start, end = match.span(1)
            if start < 0 or match.end() == 0:
                raise ExecutionError("the pattern matches without a delimiter, on which TensorFlow hangs")
            start, end = start + position, end + position
            if start > position:
                yield text[position:start], position, start
            if self._is_kept[text[start:end]]:
                yield text[start:end], start, end
            position += match.end()
        if position < len(text):
            yield text[position:], position, len(text)

    def _role(self, code: int) -> int:
        if code == 0 or 0xD800 <= code < 0xE000:
            return _UNCLEAR
        character = chr(code).encode()
        found = [number for number, regex in enumerate(self._classes) if regex.fullmatch(character)]
        if len(found) != 1:
            return _UNCLEAR if found else _TEXT
        return _RUN + found[0] if found[0] else _KEPT if self._is_kept[character] else _DROPPED

    def _roles_of(self, codes: Array) -> Array:
        roles = self._roles.take(codes)
        if roles.all():
            return roles
        for code in set(codes[roles == _UNSEEN].tolist()):
            self._roles[code] = self._role(code)
        return self._roles.take(codes)

    def _split_by_roles(self, characters: Characters, roles: Array) -> tuple[Array, ...]:
        is_single = (roles == _KEPT) | (roles == _DROPPED)
        firsts, lasts = characters.cut((roles[1:] != roles[:-1]) | is_single[1:])
        roles, starts, ends = roles[firsts], characters.offsets[firsts], characters.offsets[lasts]
        is_token, runs = roles != _DROPPED, np.flatnonzero(roles >= _RUN)
        is_token[runs] = self._are_kept(characters.data, starts[runs], ends[runs])
        tokens, splits, starts, ends = characters.tokens(starts[is_token], ends[is_token])
        return object_array(tokens), starts, ends, splits

    def _are_kept(self, data: bytes, starts: Array, ends: Array) -> Array:
        """Most runs are one space, so those of one byte go through a table."""
        first_bytes, longer = np.frombuffer(data, np.uint8)[starts], np.flatnonzero(ends - starts > 1)
        table = np.zeros(256, bool)
        for byte in np.flatnonzero(np.bincount(first_bytes)).tolist():
            table[byte] = self._is_kept[bytes([byte])]
        are_kept: Array = table[first_bytes]
        spans = zip(starts[longer].tolist(), ends[longer].tolist(), strict=True)
        are_kept[longer] = [self._is_kept[data[start:end]] for start, end in spans]
        return are_kept


_splitter = lru_cache(maxsize=16)(_Splitter)


@host_op("RegexSplitWithOffsets", shapes=vectors)
def split(strings: Array, pattern: Array, kept_pattern: Array) -> tuple[Array, ...]:
    patterns = rows.scalar(pattern, "Pattern"), rows.scalar(kept_pattern, "Pattern")
    return _splitter(*patterns).split(rows.items(strings))
