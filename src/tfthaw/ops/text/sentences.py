"""Finds sentence fragments: text up to terminal punctuation and the closing marks after it."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.ops.common.grouping import splits_of
from tfthaw.ops.registry import host_op
from tfthaw.ops.strings import rows, unicode
from tfthaw.ops.text.batches import ragged_records, rows_of, vectors
from tfthaw.ops.text.characters import Characters, Kind, kinds_of, property_table

Fragment = tuple[int, int, int, int]  # start, end, properties, and the place of its terminal punctuation

_EMOTICON, _ACRONYM = 256, 512  # more bits of a Kind
_AMBIGUOUS = Kind.ELLIPSIS | _EMOTICON
_ENDS, _ENDS_TWICE, _HAS_PAREN, _IS_IN_PARENS = 1, 2, 4, 8  # a fragment's properties
_GIVEN_AS_EMOTICON, _GIVEN_AS_ACRONYM = 0x80, 0x100  # a token's properties

# The first that fits counts.
_EMOTICONS = rb"""
:(:) :) :( :o) :] :3 :> =] =) :} :^) :-D :-))))) :-)))) :-))) :-)) :-) >:[ :-( :-c :c :-< :< :-[ :[ :{ ;( :-||
:@ >:( :'-( :'( :'-) :') D:< >:O :-O :-o :* :-* :^* ;-) ;) *-) *) ;-] ;] ;^) :-, >:P :-P :p =p :-p :P =P ;p
;-p ;P ;-P >:\ >:/ :-/ :-. :/ :\ =/ =\ :| :-| :$ :-# :# O:-) 0:-) 0:) 0;^) >:) >;) >:-) }:-) }:) 3:-) >_>^
^<_< |;-) |-O :-J :-& :& #-) <3 8-) ^_^ :D =D O=) }=) B) B-) =| -_- o_o; u_u :-\ :s :S :-s :-S ;* ;-*=( >.<
>:-( >=( ;_; T_T ='( >_< D: :o =o o.o :O =O O.O x_x X-( X( X-o X-O :X) (=^.^=) (=^..^=) =^_^= -<@% (]:{ <\3
~@~ 8'( XD DX
""".split()


@cache
def _emoticon() -> re.Pattern[bytes]:
    return re.compile(b"|".join(map(re.escape, _EMOTICONS)))


def _ending(kinds: Sequence[int], sizes: Sequence[int], start: int) -> tuple[int, int, int]:
    """Where the next terminal punctuation starts, where closing marks start after it, and where they end."""
    count, starters = len(kinds), Kind.TERMINAL | _EMOTICON | _ACRONYM
    first = next((place for place in range(start, count) if kinds[place] & starters), count)
    middle = first + sizes[first] if first < count else count
    while middle < count and kinds[middle] & (Kind.TERMINAL | _EMOTICON):
        middle += sizes[middle]
    end = middle
    while end < count and (
        kinds[end] & (Kind.CLOSE_PAREN | _AMBIGUOUS)
        or (kinds[end] & Kind.TERMINAL and kinds[end] & Kind.CLOSING)
    ):
        end += sizes[end]
    return first, middle, end


def _properties(kinds: Sequence[int], sizes: Sequence[int], second: int, middle: int, end: int) -> int:
    while second < middle and (kinds[second] & _AMBIGUOUS or not kinds[second] & Kind.PUNCTUATION):
        second += sizes[second] if kinds[second] & _AMBIGUOUS else 1
    has_paren = any(kind & Kind.CLOSE_PAREN for kind in kinds[middle:end])
    return _ENDS | _ENDS_TWICE * (second < middle) | _HAS_PAREN * has_paren


def _fragments_of_text(text: bytes, kinds: list[int], sizes: list[int]) -> Iterator[Fragment]:
    """`kinds` and `sizes` have an entry for each byte, which describes the character that starts there."""
    for match in re.finditer(rb"(?=\.\.\.)", text):
        kinds[match.start()], sizes[match.start()] = kinds[match.start()] | Kind.ELLIPSIS, 3
    for match in re.finditer(rb"(?:[A-Z]\.){2,}", text):
        for place in range(match.start(), match.end() - 2, 2):
            kinds[place], sizes[place] = _ACRONYM, match.end() - place
    place = -1
    while found := _emoticon().search(text, place + 1):
        place = found.start()
        kinds[place], sizes[place] = kinds[place] | _EMOTICON, len(found[0])
    kinds.append(0)  # for the search for an ellipsis, which starts after the punctuation
    start = 0
    while start < len(text):
        if kinds[start] & Kind.SPACE:
            start += 1  # one byte, even of a longer space
            continue
        first, middle, end = _ending(kinds, sizes, start)
        if first >= len(text):
            yield start, len(text), 0, -1
            return
        second = first + (sizes[first] if kinds[first] & _AMBIGUOUS else 1)
        last = next((place for place in range(middle, first, -1) if kinds[place] & _AMBIGUOUS), middle)
        yield start, end, _properties(kinds, sizes, second, middle, end), first if last == middle else last
        start = end


def _fragments_of_tokens(kinds: list[int]) -> Iterator[Fragment]:
    start, sizes, is_in_parens = 0, [1] * len(kinds), False
    while start < len(kinds):
        first, middle, end = _ending(kinds, sizes, start)
        if opened := [place for place in range(start, end) if kinds[place] & Kind.OPEN_PAREN]:
            is_in_parens = opened[-1] == start
        if first == end:
            yield start, end, 0, -1
            return
        properties = _properties(kinds, sizes, first + 1, middle, end)
        properties |= _IS_IN_PARENS * (is_in_parens and properties & _HAS_PAREN > 0)
        last = next((place for place in range(middle, first, -1) if kinds[place - 1] & _AMBIGUOUS), middle)
        yield start, end, properties, first if last == middle else last
        start = end


def _outputs(fragments: Iterator[Iterator[Fragment]]) -> tuple[Array, ...]:
    columns, splits = ragged_records(fragments, *[np.int64] * 4)
    return *columns, np.diff(splits)


@host_op("SentenceFragmentsV2", shapes=vectors)
def fragments_of_texts(strings: Array) -> tuple[Array, ...]:
    texts = rows.items(strings)
    characters = Characters(texts)
    kinds, sizes = np.zeros((2, len(characters.data)), np.uint8)
    kinds[characters.offsets[:-1]] = kinds_of(characters.codes)
    sizes[characters.offsets[:-1]] = np.diff(characters.offsets)
    spans = zip(texts, pairwise(characters.byte_splits.tolist()), strict=True)
    return _outputs(
        _fragments_of_text(text, kinds[a:b].tolist(), sizes[a:b].tolist()) for text, (a, b) in spans
    )


def _token_kind(word: bytes, given: int, codec: str) -> int:
    if not word:
        raise ExecutionError("a token is empty")
    text = word.decode(codec, "replace")
    kind = int(property_table("kinds")[ord(text)]) if len(text) == 1 else 0
    kind |= (Kind.TERMINAL | Kind.ELLIPSIS) * (word == b"...")
    is_acronym = bool(given & _GIVEN_AS_ACRONYM) and word.endswith(b".")
    return kind | _EMOTICON * bool(given & _GIVEN_AS_EMOTICON) | _ACRONYM * is_acronym


@host_op(
    "SentenceFragments", shapes=vectors, ignore=["errors", "replacement_char", "replace_control_characters"]
)
def fragments_of_tokens(
    lengths: Array, starts: Array, ends: Array, words: Array, properties: Array, *, input_encoding: str
) -> tuple[Array, ...]:
    if {starts.shape, ends.shape, words.shape, properties.shape} != {(lengths.sum(),)}:
        raise ExecutionError(f"its inputs must be vectors with one entry for each of {lengths.sum()} tokens")
    codec = unicode.codec_for(input_encoding)
    kinds = [_token_kind(*token, codec) for token in zip(rows.items(words), properties.tolist(), strict=True)]
    return _outputs(map(_fragments_of_tokens, rows_of(np.array(kinds, np.int64), splits_of(lengths))))
