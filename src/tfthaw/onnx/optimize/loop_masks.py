"""Masks, under which a step leaves the state of some sequences as it is.

ONNX knows only the length of each sequence. So the steps that count are moved to the front, in order,
and their results are spread out again afterwards.
"""

from functools import cached_property
from typing import NamedTuple

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Value
from tfthaw.onnx.matching import NoMatchError, expect
from tfthaw.onnx.optimize.loop_counts import Loop, made_by
from tfthaw.onnx.optimize.loop_gates import operands, plain


class MaskSource(NamedTuple):
    value: Value  # from outside the loop, with an optional last axis of size 1
    is_lengths: bool  # [batch] integers, or else [time, batch] booleans


class Choice(NamedTuple):
    mask: MaskSource | None
    taken: Value  # in a step that counts
    otherwise: Value | None


def choice(loop: Loop, value: Value) -> Choice:
    if not (found := operands(value, "Where")):
        return Choice(None, plain(value), None)
    mask, is_negated = _source(loop, found[0])
    return Choice(mask, found[1 + is_negated], found[2 - is_negated])


def _source(loop: Loop, condition: Value) -> tuple[MaskSource, bool]:
    """Only a condition that is the same for all units of a sequence is a mask."""
    expect(condition.shape is not None and len(condition.shape) == 2)
    is_negated = False
    while node := made_by(condition, "Not", "Tile", "Expand", "Unsqueeze", "Reshape"):
        inner = plain(next(node.operands()))
        is_negated ^= node.op_type == "Not"
        if node.op_type != "Not":
            widens = node.op_type in ("Tile", "Expand")
            expect(inner.shape and inner.shape[1:] == ((1,) if widens else ()) and len(condition.dims) == 2)
            expect(inner.dims[0] == condition.dims[0] if widens else condition.dims[1] == 1)
        condition = inner
    expect(condition.shape and condition.shape[1:] in ((), (1,)))
    if (rows := loop.sequence_of(condition)) is not None:
        return MaskSource(rows, is_lengths=False), is_negated
    if node := made_by(condition, "Less", "GreaterOrEqual"):
        time, lengths = node.operands()
        if loop.offset(time) == 0 and loop.is_outer(lengths):
            return MaskSource(lengths, is_lengths=True), is_negated ^ (node.op_type != "Less")
    raise NoMatchError


class Mask:
    """Emits what a mask needs outside the loop. Sequences are [time, batch, units]."""

    def __init__(self, source: MaskSource, steps: Value, batch: Value) -> None:
        self._is_packed, self._steps, self._batch = source.is_lengths, steps, batch
        self._times = ox.unsqueeze(ox.emit("Range", 0, steps, 1), 1)
        value = source.value
        if source.is_lengths:
            flags = self._times < ox.as_int64(ox.reshape(value, [-1]))
        else:
            flags = first_steps(ox.squeeze(value, 2) if value.rank == 3 else value, steps)
        self.flags = ox.expand(flags, [steps, batch])
        self.lengths = ox.emit("ReduceSum", ox.as_int64(self.flags), [0], keepdims=0)

    @cached_property
    def _counts(self) -> Value:
        """How many steps have counted up to each one, itself included."""
        return ox.emit("CumSum", ox.as_int64(self.flags), 0)

    def _take(self, rows: Value, times: Value) -> Value:
        places = times * self._batch + ox.emit("Range", 0, self._batch, 1)
        taken = ox.emit("Gather", ox.emit("Flatten", rows, axis=2), places)
        return ox.with_shape(taken, [*self.flags.dims, rows.dims[2]])

    def packed(self, rows: Value) -> Value:
        if self._is_packed:
            return rows
        skipped = self._times + 1 - self._counts
        targets = ox.where(self.flags, self._counts - 1, self._steps - skipped)
        times = ox.expand(self._times, ox.shape_of(targets))
        return self._take(rows, ox.emit("ScatterElements", targets, targets, times, axis=0))

    def held(self, results: Value, first: Value) -> Value:
        """At each step, the result of the latest one that counted, or `first` before any did."""
        first = ox.expand(first, ox.vector(1, ox.shape_of(results, 1)))
        return self._take(ox.emit("Concat", first, results, axis=0), self._counts)

    def filled(self, results: Value, filler: Value) -> Value:
        spread = results if self._is_packed else self._take(results, ox.emit("Max", self._counts - 1, 0))
        return ox.where(ox.unsqueeze(self.flags, 2), spread, filler)


def first_steps(rows: Value, steps: Value) -> Value:
    if ox.contents(steps) == rows.dims[:1]:
        return rows
    count = ox.size_of(rows, 0)
    rows = ox.checked(rows, steps <= count, "index {0} is out of range for {0} elements", count)
    return ox.with_shape(ox.slice_axis(rows, 0, 0, steps), [*(ox.contents(steps) or [None]), *rows.dims[1:]])
