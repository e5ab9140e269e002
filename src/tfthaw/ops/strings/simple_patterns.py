"""RE2's simpler patterns in Python's `re`, where a call costs a tenth and a replacement takes only one.

Python backtracks. So only single characters may repeat, and a text must have no long run of those.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from operator import itemgetter
from typing import Any, NamedTuple

_MEMBER = rb"\\[!-/:-@\[-`{-~dswDSWnrt]|\\[pP](?:[A-Z]|\{\^?\w+\})"
CHARACTER_CLASS = rb"\[\^?+(?:%s|\[:\^?[a-z]+:\]|(?!\[:)[^\\\]])+\]|%s|[^\\^$|()*+?\[\x80-\xff]" % (
    _MEMBER,
    _MEMBER,
)
_COUNT = rb"(?:0|[1-9]\d?)"
_TOKEN = rb"(?!\{)(?P<members>%s)(?P<times>(?:[*+?]|\{%s(?:,%s?)?\})\??)?|\((?:\?:)?|\)\??|[|^$]|\\[Abz]" % (
    CHARACTER_CLASS,
    _COUNT,
    _COUNT,
)
_ASSERTIONS = {b"^": rb"\A", rb"\A": rb"\A", b"$": rb"\Z", rb"\z": rb"\Z", rb"\b": rb"\b"}
_LONGEST_PATTERN = 200  # bytes
_LONGEST_RUN = 32
_MOST_WAYS = 2**11  # to match from one place
_MOST_BRANCHES = 8


class SimplePattern(NamedTuple):
    regex: re.Pattern[bytes]
    repeatable: bytes  # for `translate`: 1 for each byte that a repeat may take, and have to give back
    may_be_empty: bool

    @classmethod
    def of(cls, pattern: bytes, matcher: Callable[[bytes], Any]) -> "SimplePattern | None":
        """`pattern` is valid. RE2 says what is in each class: `matcher` gives its test of a whole text."""
        tokens = [*re.finditer(_TOKEN, pattern)] if len(pattern) <= _LONGEST_PATTERN else []
        if not tokens or b"".join(token[0] for token in tokens) != pattern:
            return None
        pieces, repeatable, ways = [], set[int](), 1
        for token in tokens:
            text, members, times = token[0], token["members"], token["times"] or b""
            if members is None:
                pieces.append(_ASSERTIONS.get(text, text))
                ways *= 2 if text in (b"|", b")?") else 1
                continue
            match = matcher(members)
            codes = [code for code in range(128) if not match(bytes([code]), 0, 1)[0][0]]
            pieces.append(b"[%s]%s" % (re.escape(bytes(codes)) or rb"\xff", times))
            if pieces[:-1] == [rb"\b"] and not times:  # Python skips ahead to a first character
                pieces = [pieces[1], rb"(?<=\b(?s:.))"]
            if times.startswith(b"?"):
                ways *= 2
            elif times and (token is not tokens[-1] or len(times) > 1):  # nothing can fail after the last
                ways *= _LONGEST_RUN
                repeatable.update(codes)
        if ways > _MOST_WAYS or pieces.count(b"|") >= _MOST_BRANCHES:
            return None
        bare = re.compile(b"".join(piece for piece in pieces if piece not in _ASSERTIONS.values()))
        table = bytes(code in repeatable for code in range(256))
        return cls(re.compile(b"".join(pieces)), table, bool(bare.match(b"")))

    def sort_out(self, texts: list[bytes]) -> tuple[list[bytes], list[bytes]]:
        """The texts that it suits, and the others."""
        run, table = b"\1" * (_LONGEST_RUN + 1), self.repeatable
        suits = [t.isascii() and (len(t) <= _LONGEST_RUN or t.translate(table).find(run) < 0) for t in texts]
        return [*compress(texts, suits)], [
            t for t, is_suited in zip(texts, suits, strict=True) if not is_suited
        ]

    def replacer(self, parts: Sequence[bytes | int], everywhere: bool) -> Callable[[bytes], bytes]:
        """The parts are text, and the numbers of groups."""
        numbers, count = [part for part in parts if isinstance(part, int)], int(not everywhere)
        if not numbers:
            text = b"".join(part for part in parts if isinstance(part, bytes))
            return partial(self.regex.sub, text.replace(b"\\", rb"\\"), count=count)
        # Python 3.11 takes several times as long to fill in a template of its own.
        form = b"".join(b"%s" if isinstance(part, int) else part.replace(b"%", b"%%") for part in parts)
        pick = itemgetter(*numbers)
        return partial(self.regex.sub, lambda found: form % pick((found[0], *found.groups(b""))), count=count)
