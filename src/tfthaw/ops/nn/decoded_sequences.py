"""What follows the decoding of sequences: tracing beams back, and comparing results."""

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import PartialShape, Value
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


def _levenshtein(first: Array, second: Array) -> int:
    """A row of the table at a time. A running minimum stands for the insertions along the row."""
    first, second = sorted((first, second), key=len)
    row = offsets = np.arange(len(second) + 1)
    for item in first:
        row = np.append(row[0] + 1, np.minimum(row[1:] + 1, row[:-1] + (second != item)))
        row = np.minimum.accumulate(row - offsets) + offsets
    return int(row[-1])


def _sequences(indices: Array, values: Array, shape: Array, outer: Array) -> dict[int, Array]:
    """By their position among the outer axes."""
    check_order(indices, checked_positions(indices, shape))
    places, starts = np.unique(checked_positions(indices[:, :-1], outer), return_index=True)
    return dict(zip(places.tolist(), np.split(values, starts)[1:], strict=True))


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
    guesses, truths = (_sequences(*side, outer) for side in (guess, truth))  # type: ignore[call-arg]
    distances = np.zeros(outer.tolist(), np.float32)
    for place in guesses.keys() | truths.keys():
        wanted = truths.get(place, truth[1][:0])
        count = np.float32(_levenshtein(guesses.get(place, guess[1][:0]), wanted))
        distances.flat[place] = count / np.float32(len(wanted)) if normalize else count
    return distances
