"""Unicode's normal forms, from stored tables, since `unicodedata` changes with the version of Python."""

import re
from enum import IntEnum
from functools import cache, cached_property
from itertools import groupby, pairwise

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.ops.text.batches import Memo
from tfthaw.ops.text.characters import property_table, stored

CASE_FOLD = "NFKC_Casefold"
FORMS = ("NFC", "NFD", "NFKC", "NFKD")
ESCAPE = "surrogateescape"  # ICU copies the bytes that it cannot read

# Hangul syllables are composed by arithmetic, of a lead, a vowel and perhaps a tail.
SYLLABLES = range(0xAC00, 0xD7A4)
_LEADS, _VOWELS, _TAILS = range(0x1100, 0x1113), range(0x1161, 0x1176), range(0x11A7, 0x11C3)


class Boundary(IntEnum):
    """Bits that say on which side a character never interacts with its neighbour."""

    BEFORE = 1
    AFTER = 2


def _entries(name: str) -> list[str]:
    return stored(name).tobytes().decode().split("\0")


@cache
def _compositions() -> dict[str, str]:
    return {entry[1:]: entry[0] for entry in _entries("compositions")}


def _composite(first: str, second: str) -> str | None:
    a, b = ord(first), ord(second)
    if a in _LEADS and b in _VOWELS:
        return chr(SYLLABLES[(_LEADS.index(a) * len(_VOWELS) + _VOWELS.index(b)) * len(_TAILS)])
    if a in SYLLABLES[:: len(_TAILS)] and b in _TAILS[1:]:
        return chr(a + _TAILS.index(b))
    return _compositions().get(first + second)


def _jamo(syllable: int) -> str:
    rest, tail = divmod(SYLLABLES.index(syllable), len(_TAILS))
    lead, vowel = divmod(rest, len(_VOWELS))
    return chr(_LEADS[lead]) + chr(_VOWELS[vowel]) + (chr(_TAILS[tail]) if tail else "")


def _ends_syllable(text: str, end: int) -> bool:
    """Whether a tail before `end` completes a syllable."""
    if ord(text[end - 1]) not in _TAILS[1:] or end < 2:
        return False
    has_jamo = end > 2 and ord(text[end - 3]) in _LEADS and ord(text[end - 2]) in _VOWELS
    return has_jamo or ord(text[end - 2]) in SYLLABLES[:: len(_TAILS)]


def _combining_class(character: str) -> int:
    return int(property_table("combining_classes")[ord(character)])


def _composed(characters: list[str]) -> list[str]:
    result: list[str] = []
    starter, last_class = None, 0
    for character in characters:
        own_class = _combining_class(character)
        can_join = starter == len(result) - 1 or last_class < own_class
        if starter is not None and can_join and (composite := _composite(result[starter], character)):
            result[starter] = composite
            continue
        starter, last_class = starter if own_class else len(result), own_class
        result.append(character)
    return result


class Form:
    """Normalizes each character, with the marks that follow it, once."""

    def __init__(self, name: str) -> None:
        self._name, self._composes = name, not name.endswith("D")
        self._segments = Memo(self._normalize_segment)
        self._characters = Memo[int, str](lambda code: self._normalize_segment(chr(code)))

    def normalize(self, data: bytes) -> bytes:
        if data.isascii():
            return data.lower() if self._name == CASE_FOLD else data
        parts = self._marked.split(data.decode(errors=ESCAPE))
        parts[::2] = [part.translate(self._characters) for part in parts[::2]]
        parts[1::2] = map(self._segments.__getitem__, parts[1::2])
        return "".join(parts).encode(errors=ESCAPE)

    def changes(self, data: bytes) -> Array:
        """ICU's list of edits: for each segment, its lengths in bytes before and after, and if it changed."""
        if data.isascii():
            return np.array([(len(data), len(data), False)])
        text = data.decode(errors=ESCAPE)
        edits = []
        for start, end in pairwise(self._bounds(text)):
            old, new = (
                part.encode(errors=ESCAPE) for part in (text[start:end], self._segments[text[start:end]])
            )
            edits.append((len(old), len(new), old != new))
        return np.array(edits)

    def _bounds(self, text: str) -> list[int]:
        """The segments of ICU's edits, which are shorter than those that `normalize` takes."""
        sides = property_table(f"{self._name}_boundaries").data
        bounds, highest_class = [0], 0
        for place, (previous, character) in enumerate(pairwise(text), 1):
            if self._composes:
                is_closed = sides[ord(previous)] & Boundary.AFTER > 0 or _ends_syllable(text, place)
            else:
                for own_class in map(_combining_class, self._decomposed(previous)):
                    highest_class = own_class and max(highest_class, own_class)
                is_closed = highest_class <= 1
            if is_closed or sides[ord(character)] & Boundary.BEFORE:
                bounds.append(place)
                highest_class = 0
        return [*bounds, len(text)]

    @cached_property
    def _marked(self) -> re.Pattern[str]:
        """Matches a character together with those that may act on it, and perhaps some more."""
        starts, sides = stored(f"{self._name}_boundaries")
        spans = [(int(starts[i]), int(starts[i + 1]) - 1) for i in np.flatnonzero(~sides & Boundary.BEFORE)]
        members = []
        for plane, group in groupby(spans, lambda span: span[0] >> 16):
            inside = list(group)
            # Beyond the first plane, `re` tries the ranges one by one, so they become one.
            members += [(inside[0][0], inside[-1][1])] if plane else inside
        marks = "".join(f"{chr(first)}-{chr(last)}" for first, last in members)
        return re.compile(f"(?s)(.[{marks}]+)")

    @cached_property
    def _mappings(self) -> dict[str, str]:
        name = self._name if self._name == CASE_FOLD else f"{self._name[:-1]}D"
        return {entry[0]: entry[1:] for entry in _entries(f"{name}_mappings")}

    def _decomposed(self, character: str) -> str:
        code = ord(character)
        return _jamo(code) if code in SYLLABLES else self._mappings.get(character, character)

    def _normalize_segment(self, text: str) -> str:
        parts = "".join(map(self._decomposed, text))
        if len(parts) < 2:
            return parts
        runs = groupby(parts, lambda character: _combining_class(character) > 0)
        ordered = [character for _, run in runs for character in sorted(run, key=_combining_class)]
        return "".join(_composed(ordered) if self._composes else ordered)


@cache
def form(name: str) -> Form:
    return Form(name)
