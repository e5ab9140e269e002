"""Non-max suppression: keeps the best boxes, and drops those that overlap them."""

from collections.abc import Callable

import numpy as np

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.array.scatter import occurrences
from tfthaw.ops.common.indices import arange
from tfthaw.ops.common.operands import length, matched, require_rank
from tfthaw.ops.context import Context
from tfthaw.ops.images.geometry import clamped, last_axis_of, real
from tfthaw.ops.registry import op

_SAMPLE_STEP = 29  # a prime, so that it meets every class
_CANDIDATES_PER_PICK = 16


def _count(x: Value, name: str, least: int = 0) -> Value:
    require_rank(x, name, 0)
    return ox.as_int64(ox.checked(x, x >= least, f"its {name} must be {least} or more, not {{}}", x))


def _fraction(threshold: Value) -> Value:
    require_rank(threshold, "iou_threshold", 0)
    return ox.checked(threshold, (threshold >= 0) & (threshold <= 1), "its iou_threshold must be in [0, 1]")


def _onnx_suppression(boxes: Value, scores: Value, *limits: Value) -> list[Value]:
    """The batch, class and box of each pick. Of equal scores the first wins, as in TensorFlow."""
    picks = ox.emit("NonMaxSuppression", boxes, scores, *(ox.unsqueeze(limit, 0) for limit in limits))
    return [ox.emit("Gather", picks, column, axis=1) for column in range(3)]


def _overlaps_of(boxes: Value) -> Callable[[Value], Value]:
    first, second = ox.emit_many("Split", 2, ox.transpose(real(boxes), (1, 0)), [2, 2])
    low, high = ox.emit("Min", first, second), ox.emit("Max", first, second)

    def area(start: Value, end: Value) -> Value:
        sides = ox.emit("Relu", end - start)
        return ox.emit("Gather", sides, 0) * ox.emit("Gather", sides, 1)

    areas = area(low, high)

    def overlaps(pick: Value) -> Value:
        own_low, own_high, own_area = (ox.emit("Gather", x, pick, axis=-1) for x in (low, high, areas))
        shared = area(ox.emit("Max", low, own_low), ox.emit("Min", high, own_high))
        return ox.cast(ox.where(shared > 0, shared / (areas + own_area - shared), 0), boxes.dtype)

    return overlaps


def _one_by_one(
    overlaps: Callable[[Value], Value], scores: Value, count: Value, limit: Value, least: Value, sigma: Value
) -> list[Value]:
    """The picks and their scores, for all that ONNX's own op cannot do."""
    is_soft = sigma > 0
    decay = ox.where(is_soft, -0.5 / sigma, 0)
    positions = arange(length(scores, 0))

    def goes_on(alive: Value, current: Value, picks: Value, kept: Value) -> Value:
        return (ox.size_of(picks, 0) < count) & (ox.emit("ReduceSum", ox.cast(alive, dtypes.int32)) > 0)

    def step(alive: Value, current: Value, picks: Value, kept: Value) -> list[Value]:
        # Decay raises a negative score, which TensorFlow notices only when that box's turn comes.
        ranks = ox.where(alive, ox.emit("Min", current, scores), -np.inf)
        pick = ox.emit("ArgMax", ranks)
        overlap = overlaps(pick)
        decayed = ox.where(is_soft, current * ox.emit("Exp", decay * overlap * overlap), current)
        survives = (is_soft | (overlap <= limit)) & (decayed > least) & ~ox.equal(positions, pick)
        score = ox.emit("Gather", current, pick)
        return [alive & survives, decayed, ox.vector(picks, pick), ox.emit("Concat", kept, score, axis=0)]

    empty = ox.constant([], dtypes.int64), ox.constant([], scores.dtype)
    return ox.loop(goes_on, step, [scores > least, scores, *empty])[2:]


def _candidates(scores: Value, per_box: Value, name: str) -> Value:
    require_rank(per_box, name, 2)
    require_rank(scores, "scores", 1)
    return matched(scores, per_box, (0, 0))


@op("NonMaxSuppression", *(f"NonMaxSuppressionV{version}" for version in range(2, 6)))
def non_max_suppression(
    boxes: Value,
    scores: Value,
    count: Value,
    limit: Value | None = None,
    least: Value | None = None,
    sigma: Value | None = None,
    *,
    iou_threshold: float = 0.5,
    pad_to_max_output_size: bool = False,
    context: Context,
) -> list[Value]:
    scores, boxes, dtype = _candidates(scores, boxes, "boxes"), last_axis_of(boxes, 4, "boxes"), scores.dtype
    count = _count(count, "max_output_size")
    limit = _fraction(ox.cast(ox.constant(iou_threshold) if limit is None else limit, dtype))
    lowest = ox.constant(np.finfo(dtype.numpy).min)
    least = lowest if least is None else ox.cast(least, dtype)
    sigma = ox.zero(dtype) if sigma is None else ox.checked(sigma, sigma >= 0, "its sigma is negative")
    if dtype is dtypes.float32 and sigma.is_constant and not ox.static(sigma):
        picks = _onnx_suppression(ox.unsqueeze(boxes, 0), ox.unsqueeze(scores, 0, 1), count, limit, least)[2]
        kept = ox.emit("Gather", scores, picks)
    else:
        picks, kept = _one_by_one(_overlaps_of(boxes), scores, count, limit, least, sigma)
    # TensorFlow would move such a box to the end, with a score of zero.
    is_finite = ox.emit("Abs", ox.emit("Gather", boxes, picks)) < np.inf
    picks = ox.checked(picks, is_finite, "one of the best boxes is not finite")
    results, found = [ox.cast(picks, dtypes.int32), kept], ox.size_of(picks, 0)
    if pad_to_max_output_size:
        shape = [ox.static_int(count) if count.is_constant else None]
        results = [ox.with_shape(ox.emit("Pad", x, ox.vector(0, count - found)), shape) for x in results]
    wanted = len(context.output_dtypes)
    return results[:1] if wanted == 1 else [*results[: wanted - 1], ox.cast(found, dtypes.int32)]


@op("NonMaxSuppressionWithOverlaps")
def with_overlaps(overlaps: Value, scores: Value, count: Value, limit: Value, least: Value) -> Value:
    scores, square = _candidates(scores, overlaps, "overlaps"), matched(overlaps, overlaps, (0, 1))

    def column(pick: Value) -> Value:
        return ox.emit("Gather", square, ox.squeeze(pick, 0), axis=1)

    picks, _ = _one_by_one(column, scores, _count(count, "max_output_size"), limit, least, ox.constant(0.0))
    return ox.cast(picks, dtypes.int32)


def _picks_by_class(boxes: Value, scores: Value, *limits: Value) -> list[Value]:
    """The number of picks in each image, and for each pick a row of its box, score and class."""
    batch, count, classes = (length(scores, axis) for axis in range(3))
    sets = length(boxes, 2)
    fits = ox.equal(sets, 1) | ox.equal(sets, classes)
    boxes = ox.checked(boxes, fits, "it needs one set of boxes, or one for each class")
    per_set = ox.where(ox.equal(sets, 1), classes, 1)
    boxes = ox.reshape(ox.transpose(boxes, (0, 2, 1, 3)), [batch * sets, count, 4])
    scores = ox.reshape(ox.transpose(scores, (0, 2, 1)), [batch * sets, per_set, count])
    group, kind, box = (ox.unsqueeze(x, 1) for x in _onnx_suppression(boxes, scores, *limits))
    corners = ox.emit("GatherND", boxes, ox.emit("Concat", group, box, axis=1))
    score = ox.unsqueeze(ox.emit("GatherND", scores, ox.emit("Concat", group, kind, box, axis=1)), 1)
    label = real(kind + ox.emit("Mod", group, sets))
    counts = occurrences(ox.squeeze(group / sets, 1), batch)
    return [counts, ox.emit("Concat", corners, score, label, axis=1)]


def _enough_picks(
    boxes: Value, scores: Value, total: Value, per_class: Value, limit: Value, least: Value
) -> list[Value]:
    """No box affects one with a higher score. So if the better boxes give `total` picks, the rest can go.

    A sample of the scores suggests where to cut.
    """
    size = length(scores, 1) * length(scores, 2)
    by_image = ox.reshape(scores, [length(scores, 0), size])
    sample = ox.emit("Slice", by_image, [0], [ox.END], [1], [_SAMPLE_STEP])
    lowest = ox.full([length(scores, 0), 1], -np.inf, scores.dtype)  # TopK takes no empty rows
    sample = ox.emit("Concat", sample, lowest, axis=1)
    rank = ox.emit("Min", total * _CANDIDATES_PER_PICK / _SAMPLE_STEP + 1, ox.size_of(sample, 1))
    cut = ox.emit("ReduceMin", ox.emit_many("TopK", 2, sample, ox.vector(rank))[0], keepdims=0)
    is_higher = (cut > least) & (cut < np.inf)
    found = _picks_by_class(boxes, scores, per_class, limit, ox.where(is_higher, cut, least))
    are_enough = ~is_higher | (ox.emit("ReduceMin", found[0], keepdims=0) >= total)
    return ox.branch(
        are_enough, lambda: found, lambda: _picks_by_class(boxes, scores, per_class, limit, least)
    )


@op("CombinedNonMaxSuppression")
def combined(
    boxes: Value,
    scores: Value,
    per_class: Value,
    total: Value,
    limit: Value,
    least: Value,
    *,
    pad_per_class: bool,
    clip_boxes: bool,
) -> list[Value]:
    require_rank(boxes, "boxes", 4)
    require_rank(scores, "scores", 3)
    boxes = matched(last_axis_of(boxes, 4, "boxes"), scores, (0, 0), (1, 1))
    per_class, total = _count(per_class, "max_output_size_per_class", 1), _count(total, "max_total_size", 1)
    if pad_per_class:
        total = ox.emit("Min", total, per_class * length(scores, 2))
    counts, rows = _enough_picks(boxes, scores, total, per_class, _fraction(limit), least)

    # The picks come image by image. Lay them out in a row for each, and keep the best of each row.
    picked = ox.size_of(rows, 0)
    starts = ox.unsqueeze(ox.emit("CumSum", counts, 0, exclusive=1), 1)
    slots = ox.emit("Range", 0, ox.emit("ReduceMax", ox.vector(counts, total), keepdims=0), 1)
    table = ox.where(slots < ox.unsqueeze(counts, 1), starts + slots, picked)
    rows = ox.emit("Pad", rows, [0, 0, 1, 0])
    ranks = ox.where(table < picked, ox.emit("Gather", ox.emit("Gather", rows, 4, axis=1), table), -np.inf)
    _, order = ox.emit_many("TopK", 2, ranks, ox.vector(total))
    best = ox.emit("Gather", rows, ox.emit("GatherElements", table, order, axis=1))
    ox.with_shape(best, [scores.dims[0], ox.static_int(total) if total.is_constant else None, 6])
    corners = ox.slice_axis(best, 2, 0, 4)
    return [
        clamped(corners, 0, 1) if clip_boxes else corners,
        *(ox.emit("Gather", best, column, axis=2) for column in (4, 5)),
        ox.cast(ox.emit("Min", counts, total), dtypes.int32),
    ]
