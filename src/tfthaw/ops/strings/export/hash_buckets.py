"""Hash buckets. The formulas of a run are applied to values that emit a node for each operation."""

from collections.abc import Callable, Sequence
from functools import partial
from struct import calcsize
from typing import Any

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.indices import flat, pick
from tfthaw.ops.ragged.ragged_export import lengths_of, longest
from tfthaw.ops.strings.export.string_bytes import bytes_of
from tfthaw.runtime import farmhash, hashes
from tfthaw.runtime.hashes import Word


def _value(word: Word) -> Value:
    return word.value if isinstance(word, _Word) else ox.constant(word & hashes.MASK, dtypes.uint64)


def _operator(op_type: str, **attrs: Any) -> Callable[[Word, Word], Word]:
    return lambda left, right: _Word(ox.emit(op_type, _value(left), _value(right), **attrs))


class _Word:
    """A uint64 vector, with the operators of Python's integers."""

    def __init__(self, value: Value) -> None:
        self.value = value

    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __xor__ = __rxor__ = _operator("BitwiseXor")
    __sub__, __or__ = _operator("Sub"), _operator("BitwiseOr")
    __lshift__, __rshift__ = _operator("BitShift", direction="LEFT"), _operator("BitShift", direction="RIGHT")

    def __and__(self, other: Word) -> Word:
        return self if other == hashes.MASK else _operator("BitwiseAnd")(self, other)


class _Strings:
    def __init__(self, strings: Value) -> None:
        data, splits = bytes_of(strings)
        self.lengths, self._starts = lengths_of(splits), ox.slice_axis(splits, 0, 0, -1)
        self.length, self._end = _Word(ox.cast(self.lengths, dtypes.uint64)), ox.size_of(data, 0)
        words = ox.cast(ox.emit("Pad", data, [0, 8]), dtypes.uint64)
        for size in (1, 2, 4):
            low, high = _Word(ox.slice_axis(words, 0, 0, -size)), _Word(ox.slice_axis(words, 0, size))
            words = _value(low | high << 8 * size)
        self._words = words  # one starts at every byte

    def words(self, offset: Value | int, width: int, size: int = 8) -> list[Word]:
        """`width` bytes from that offset on, as words of `size` bytes. Outside a string they are junk."""
        places = (ox.emit("Clip", self._starts + (offset + n), 0, self._end) for n in range(0, width, size))
        return [_Word(pick(self._words, place)) & 2 ** (8 * size) - 1 for place in places]

    def fold(
        self, counts: Value, step: Callable[[Sequence[Word], Value], Sequence[Word]], state: Sequence[Word]
    ) -> list[Word]:
        """Repeats `state = step(state, turn)` as often as `counts` says for each string."""

        def take_turn(turn: Value, *old: Value) -> list[Value]:
            pairs = zip(step([*map(_Word, old)], turn), old, strict=True)
            return [ox.where(turn < counts, _value(new), kept) for new, kept in pairs]

        initial = [ox.expand(_value(word), ox.shape_of(counts)) for word in state]
        return [*map(_Word, ox.scan(longest(counts), take_turn, initial))]


def _farmhash(strings: _Strings) -> Word:
    lengths, block = strings.lengths, farmhash.BLOCK
    state = strings.fold(
        (lengths - 1) / block,
        lambda state, turn: farmhash.next_state(strings.words(turn * block, block), state),
        farmhash.first_state(*strings.words(0, 8)),
    )
    hashed = _value(farmhash.finished(strings.length, strings.words(lengths - block, block), *state))
    for limit, formula, width, layout in reversed(farmhash.RULES):
        size = calcsize(layout.format[-1])
        words = strings.words(0, width, size) + strings.words(lengths - width, width, size)
        hashed = ox.where(lengths <= limit, _value(formula(strings.length, *words)), hashed)
    return _Word(hashed)


def _by_words(formula: hashes.Formula, strings: _Strings) -> Word:
    def fold(step: hashes.Step, state: Sequence[Word]) -> Sequence[Word]:
        return strings.fold(counts, lambda state, turn: step(state, *strings.words(turn * 8, 8)), state)

    counts, one = strings.lengths / 8, _Word(_value(1))
    (last,) = strings.words(counts * 8, 8)
    return formula(fold, last & (one << (strings.length & 7) * 8) - 1, strings.length)


def _buckets(hash_of: Callable[[_Strings], Word], strings: Value, count: int) -> Value:
    if count == 1:  # as for a table with one bucket for unknown words
        return ox.full(ox.shape_of(strings), 0, dtypes.int64)
    distinct, _, places = ox.emit_many("Unique", 3, flat(strings), sorted=0)
    buckets = ox.as_int64(ox.emit("Mod", _value(hash_of(_Strings(distinct))), _value(count)))
    return ox.reshape(pick(buckets, places), ox.shape_of(strings))


def fast_bucket(strings: Value, *, num_buckets: int) -> Value:
    return _buckets(_farmhash, strings, num_buckets)


def old_bucket(strings: Value, *, num_buckets: int) -> Value:
    return _buckets(partial(_by_words, hashes.murmur_formula), strings, num_buckets)


def strong_bucket(strings: Value, *, num_buckets: int, key: list[int]) -> Value:
    return _buckets(partial(_by_words, partial(hashes.sip_formula, key)), strings, num_buckets)
