"""Connectionist temporal classification: the decoders and the loss. Inputs are [time, batch, classes]."""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.common.indices import arange, require_shape
from tfthaw.ops.registry import host_op, op

NEVER = -math.inf  # the logarithm of probability 0


def _check_lengths(logits: Array, lengths: Array) -> None:
    if logits.ndim != 3 or 0 in logits.shape[::2]:
        raise ExecutionError(f"its input of shape {list(logits.shape)} needs steps, a batch and classes")
    if lengths.shape != logits.shape[1:2] or (lengths > len(logits)).any() or (lengths < 0).any():
        raise ExecutionError(f"the lengths {lengths.tolist()} do not fit shape {list(logits.shape)}")


def _log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    result: Array = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return result


@op("CTCGreedyDecoder")
def greedy(logits: Value, lengths: Value, *, merge_repeated: bool, blank_index: int) -> list[Value]:
    if logits.rank != 3:
        raise ExecutionError(f"its input has rank {logits.rank}, not 3")
    steps, batch, classes = (ox.size_of(logits, axis) for axis in range(3))
    lengths = ox.as_int64(require_shape(lengths, "sequence_length", batch))
    blank = classes + blank_index if blank_index < 0 else ox.constant(blank_index)
    ox.require(
        (blank >= 0) & (blank < classes), f"blank_index {blank_index} is not among {{}} classes", classes
    )
    ox.require((lengths <= steps) & (steps > 0), "the lengths {} do not fit {} steps", lengths, steps)

    best = ox.transpose(ox.emit("ArgMax", logits, axis=2, keepdims=0), [1, 0])
    inside = arange(steps) < ox.unsqueeze(lengths, 1)
    kept = inside & ~ox.equal(best, blank)
    if merge_repeated:
        kept &= ~ox.equal(best, ox.slice_axis(ox.emit("Pad", best, [0, 1, 0, 0], -1), 1, 0, -1))
    found = ox.transpose(ox.emit("NonZero", kept), [1, 0])
    counts = ox.emit("CumSum", ox.as_int64(kept), 1)
    columns = ox.unsqueeze(ox.emit("GatherND", counts, found), 1) - 1
    longest = ox.emit("ReduceMax", ox.vector(0, counts), keepdims=0)
    scores = ox.transpose(ox.emit("ReduceMax", logits, [2], keepdims=0), [1, 0])
    return [
        ox.emit("Concat", ox.slice_axis(found, 1, 0, 1), columns, axis=1),
        ox.emit("GatherND", best, found),
        ox.vector(batch, longest),
        ox.emit("ReduceSum", ox.where(inside, -scores, 0), [1], keepdims=1),
    ]


@dataclass(slots=True, eq=False)
class _Prefix:
    """A sequence of labels, with the log probabilities of the paths that spell it."""

    parent: _Prefix | None
    label: int
    total: float = NEVER
    ends_in_blank: float = NEVER
    ends_in_label: float = NEVER
    total_before: float = NEVER
    blank_before: float = NEVER
    children: dict[int, _Prefix] = field(default_factory=dict)

    def leading_to(self, label: int) -> float:
        """A label can follow itself only across a blank."""
        return self.blank_before if label == self.label else self.total_before

    def labels(self, merge_repeated: bool) -> list[int]:
        found: list[int] = []
        prefix = self
        while prefix.parent is not None:
            if not (merge_repeated and found and found[-1] == prefix.label):
                found.append(prefix.label)
            prefix = prefix.parent
        return found[::-1]


def _log_add(a: float, b: float) -> float:
    return max(a, b) + math.log1p(math.exp(-abs(a - b))) if a != NEVER != b else max(a, b)


def _advance(beam: list[_Prefix], scores: Array, width: int) -> list[_Prefix]:
    """One step. The order in which prefixes are dropped affects the result, and is TensorFlow's."""
    *by_label, blank = scores.tolist()
    for prefix in beam:
        prefix.total_before, prefix.blank_before = prefix.total, prefix.ends_in_blank
    for prefix in beam:
        if (parent := prefix.parent) is not None:
            if parent.total != NEVER:
                prefix.ends_in_label = _log_add(prefix.ends_in_label, parent.leading_to(prefix.label))
            prefix.ends_in_label += by_label[prefix.label]
        prefix.ends_in_blank = prefix.total_before + blank
        prefix.total = _log_add(prefix.ends_in_blank, prefix.ends_in_label)
    heap = [(prefix.total, -order, prefix) for order, prefix in enumerate(beam)]
    heapq.heapify(heap)
    order = len(heap)

    def threshold() -> float:
        return heap[0][0] if len(heap) == width else NEVER

    for prefix in beam:
        if not prefix.total_before > threshold():
            continue
        promising = np.flatnonzero(scores[:-1] + prefix.total_before > threshold()).tolist()
        for label in sorted({*promising, *prefix.children}):
            child = prefix.children.get(label) or _Prefix(prefix, label)
            if child.total != NEVER:
                continue
            if not (total := by_label[label] + prefix.leading_to(label)) > threshold():
                child.total_before = child.blank_before = NEVER
                continue
            prefix.children[label] = child
            child.total = child.ends_in_label = total
            if len(heap) == width:
                dropped = heapq.heappop(heap)[2]
                dropped.total = dropped.ends_in_blank = dropped.ends_in_label = NEVER
            heapq.heappush(heap, (total, -(order := order + 1), child))
    return [prefix for _, _, prefix in sorted(heap, reverse=True)]


def _sparse(rows: Sequence[list[int]]) -> tuple[Array, Array, Array]:
    indices = [(row, column) for row, labels in enumerate(rows) for column in range(len(labels))]
    values = [label for labels in rows for label in labels]
    shape = len(rows), max(map(len, rows), default=0)
    return np.array(indices, np.int64).reshape(-1, 2), np.array(values, np.int64), np.array(shape, np.int64)


def _beam_shapes(logits: Value, lengths: Value, *, top_paths: int) -> list[PartialShape]:
    parts: list[PartialShape] = [shape for shape in ((None, 2), (None,), (2,)) for _ in range(top_paths)]
    return [*parts, (lengths.shape[0] if lengths.shape else None, top_paths)]


@host_op("CTCBeamSearchDecoder", shapes=_beam_shapes)
def beam_search(
    logits: Array, lengths: Array, *, beam_width: int, top_paths: int, merge_repeated: bool
) -> Any:
    _check_lengths(logits, lengths)
    best = []
    for row, length in enumerate(lengths.tolist()):
        beam = [_Prefix(None, -1, total=0.0, ends_in_blank=0.0)]
        for scores in _log_softmax(logits[:length, row].astype(np.float64)):
            beam = _advance(beam, scores, beam_width)
        if len(beam) < top_paths:
            raise ExecutionError(f"it asks for {top_paths} paths, but the beam holds {len(beam)}")
        best.append(beam[:top_paths])
    paths = [_sparse([beam[path].labels(merge_repeated) for beam in best]) for path in range(top_paths)]
    totals = np.array([[prefix.total for prefix in beam] for beam in best], logits.dtype)
    return *zip(*paths, strict=True), totals.reshape(-1, top_paths)


def _forward(scores: Array, stays: Array, skips: Array) -> Array:
    """For each step and place in the target: the log probability of getting there, before its own score."""
    reached = np.full(scores.shape, NEVER)
    reached[0, :2] = 0
    for step in range(1, len(scores)):
        before = reached[step - 1] + scores[step - 1]
        reached[step] = np.where(stays, before, NEVER)
        reached[step, 1:] = np.logaddexp(reached[step, 1:], before[:-1])
        reached[step, 2:] = np.logaddexp(reached[step, 2:], np.where(skips, before[:-2], NEVER))
    return reached


def _loss(log_probs: Array, labels: Array, blank: int, merges: bool) -> tuple[float, Array]:
    target = np.full(2 * len(labels) + 1, blank)
    target[1::2] = labels
    stays = (target == blank) | merges
    skips = (target[2:] != blank) & ((target[2:] != target[:-2]) | (not merges))
    scores = log_probs[:, target]
    behind = _forward(scores[::-1, ::-1], stays[::-1], skips[::-1])[::-1, ::-1]
    through = _forward(scores, stays, skips) + scores + behind
    total = np.logaddexp.reduce(through[0])
    gradient = np.exp(log_probs)
    if total != NEVER:
        np.subtract.at(gradient.T, target, np.exp(through - total).T)
    return -total, gradient


def _loss_shapes(logits: Value, *others: Value) -> list[PartialShape]:
    return [logits.shape[1:2] if logits.shape else (None,), logits.shape]


@host_op("CTCLoss", shapes=_loss_shapes)
def loss(
    logits: Array,
    indices: Array,
    values: Array,
    lengths: Array,
    *,
    preprocess_collapse_repeated: bool,
    ctc_merge_repeated: bool,
    ignore_longer_outputs_than_inputs: bool,
) -> tuple[Array, Array]:
    _check_lengths(logits, lengths)
    if values.ndim != 1 or indices.shape != (len(values), 2):
        raise ExecutionError("its labels must be a sparse matrix")
    rows, blank = indices[:, 0], logits.shape[2] - 1
    if not len(lengths) or (np.diff(rows) < 0).any() or ((rows < 0) | (rows >= len(lengths))).any():
        raise ExecutionError("the indices of its labels are out of order, or out of range for the batch")
    losses, gradients = np.zeros(len(lengths)), np.zeros(logits.shape)
    for row, labels in enumerate(np.split(values, np.searchsorted(rows, range(1, len(lengths))))):
        if not len(labels):
            raise ExecutionError(f"sequence {row} has no labels")
        if preprocess_collapse_repeated:
            labels = labels[np.diff(labels, prepend=-1) != 0]
        padding = labels >= blank
        if (labels < 0).any() or (padding[:-1] & ~padding[1:]).any():
            raise ExecutionError(f"the labels {labels.tolist()} do not fit {blank + 1} classes")
        length, labels = int(lengths[row]), labels[~padding]
        if len(labels) > length and not ignore_longer_outputs_than_inputs:
            raise ExecutionError(f"{len(labels)} labels need more than {length} steps")
        if length and len(labels) <= length:
            log_probs = _log_softmax(logits[:length, row].astype(np.float64))
            losses[row], gradients[:length, row] = _loss(log_probs, labels, blank, ctc_merge_repeated)
    return losses, gradients
