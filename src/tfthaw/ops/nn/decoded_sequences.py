"""What follows the decoding of sequences: tracing beams back, and comparing results."""

import math
from typing import NamedTuple

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.common.grouping import splits_of
from tfthaw.ops.common.indices import arange, dim_hint, pick, within
from tfthaw.ops.common.operands import matched, require_rank, same_shaped
from tfthaw.ops.registry import host_op, op
from tfthaw.ops.sparse.layout import check_order, check_sparse, checked_positions


@op("GatherTree", "Addons>GatherTree")
def gather_tree(tokens: Value, parents: Value, lengths: Value, end_token: Value) -> Value:
    """Of tf.contrib and Addons: whole beams, [time, batch, beam], from each step's token and parent."""
    require_rank(tokens, "step_ids", 3)
    require_rank(end_token, "end_token", 0)
    parents = same_shaped(parents, tokens)
    lengths = matched(require_rank(lengths, "max_sequence_lengths", 1), tokens, (0, 1))
    steps, width = ox.size_of(tokens, 0), ox.size_of(tokens, 2)
    ends = ox.unsqueeze(ox.as_int64(lengths), 1)

    def step_back(done: Value, beams: Value) -> list[Value]:
        time = steps - 1 - done
        beams = within(beams, width, "parent ids")
        token, parent = (ox.emit("GatherElements", pick(x, time), beams, axis=1) for x in (tokens, parents))
        return [ox.where(time < ends, ox.as_int64(parent), beams), ox.where(time < ends, token, end_token)]

    _, backwards = ox.scan(steps, step_back, [ox.expand(arange(width), ox.shape_of(tokens, 1))])
    traced = pick(ox.reshape(backwards, ox.shape_of(tokens)), steps - 1 - arange(steps))
    has_ended = ox.emit("CumSum", ox.as_int64(ox.equal(traced, end_token)), 0) > 0
    return ox.with_shape(ox.where(has_ended, end_token, traced), tokens.shape)


class _Sequences(NamedTuple):
    values: Array
    starts: Array  # for each position among the outer axes
    lengths: Array

    @classmethod
    def of(cls, indices: Array, values: Array, shape: Array, outer: Array) -> "_Sequences":
        check_order(indices, checked_positions(indices, shape))
        lengths = np.bincount(checked_positions(indices[:, :-1], outer), minlength=math.prod(outer.tolist()))
        return cls(values, splits_of(lengths)[:-1], lengths)

    def columns(self, chosen: Array) -> Array:
        """The shorter ones run on into their neighbours."""
        steps = np.arange(self.lengths[chosen].max())[:, None]
        return self.values.take(self.starts[chosen] + steps, mode="clip")


def _levenshtein(first: _Sequences, second: _Sequences, chosen: Array) -> Array:
    """A row of each pair's table at a time. A running minimum stands for the insertions along the row."""
    if first.lengths[chosen].max() > second.lengths[chosen].max():
        first, second = second, first
    others, heights, widths = second.columns(chosen), first.lengths[chosen], second.lengths[chosen]
    rows = np.zeros((len(others) + 1, len(chosen)), np.int32)  # each distance less its place in the row
    distances = widths.copy()
    for height, items in enumerate(first.columns(chosen), 1):
        np.minimum(rows[1:] + 1, rows[:-1] - (others == items), out=rows[1:])
        rows[0] = height
        np.minimum.accumulate(rows, out=rows)
        (ended,) = (heights == height).nonzero()
        distances[ended] += rows[widths[ended], ended]
    return distances


def _distance_shapes(indices: Value, *others: Value) -> list[PartialShape]:
    rank = dim_hint(indices, 1)
    return [[None] * (rank - 1) if isinstance(rank, int) else None]


@host_op("EditDistance", shapes=_distance_shapes)
def edit_distance(*parts: Array, normalize: bool) -> Array:
    guess, truth = parts[:3], parts[3:]
    check_sparse(*guess)
    check_sparse(*truth)
    if len(guess[2]) != len(truth[2]) or len(truth[2]) < 2:
        raise ExecutionError("its inputs must have the same rank, of 2 or more")
    outer = np.maximum(guess[2], truth[2])[:-1]
    guesses, truths = (_Sequences.of(*side, outer) for side in (guess, truth))  # type: ignore[call-arg]
    distances = np.zeros(len(truths.lengths), np.float32)
    sizes = 64 * np.frexp(guesses.lengths)[1] + np.frexp(truths.lengths)[1]  # like lengths go together
    for size in np.unique(sizes[sizes > 0]):
        (chosen,) = (sizes == size).nonzero()
        distances[chosen] = _levenshtein(guesses, truths, chosen)
        if normalize:
            distances[chosen] /= truths.lengths[chosen].astype(np.float32)
    return distances.reshape(outer.tolist())
