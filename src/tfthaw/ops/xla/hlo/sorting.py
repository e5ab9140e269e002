"""Sorting. Every sort is stable, whether or not it is asked to be."""

import math
from collections.abc import Sequence
from functools import partial

from tfthaw import dtypes
from tfthaw.errors import UnsupportedError
from tfthaw.formats.stablehlo.program import Tensor
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.functions import absolute
from tfthaw.ops.array.ordering import top
from tfthaw.ops.common.indices import arange, pick
from tfthaw.ops.common.operands import length
from tfthaw.ops.xla.hlo.elementwise import compare, is_nan
from tfthaw.ops.xla.hlo.formulas import Formula
from tfthaw.ops.xla.hlo.reductions import is_long_float, may_hold_nan
from tfthaw.ops.xla.hlo.table import Body, Site, custom_call, hlo

MAX_KNOWN_KEYS = 8  # a comparator with more is followed step by step
_HUGE, _TINY = 1e300, 1e-300  # beyond float32, within float64


def _keys(x: Value, has_signed_zeros: bool) -> list[Value]:
    """Numbers without NaN that have the total order of `x`, the most significant first."""
    if not x.dtype.is_float:
        return [x]
    wide = ox.cast(x, dtypes.float64)
    side = ox.emit("Clip", 1 / wide, -1, 1) if has_signed_zeros else ox.zero(wide.dtype)
    if x.dtype is dtypes.float64:
        return [ox.where(is_nan(x), math.inf, x), ox.where(is_nan(x), 2, side)]
    return [ox.where(is_nan(x), math.inf, ox.emit("Clip", wide, -_HUGE, _HUGE) + side * _TINY)]


def _taken(x: Value, order: Value, axis: int) -> Value:
    return ox.emit("GatherElements", x, order, axis=axis)


def _order(keys: Sequence[Value], axis: int, count: Value, largest: bool) -> Value:
    """The first `count` positions. Sorts by the least significant key first."""
    order = None
    for position, key in reversed(list(enumerate(keys))):
        arranged = key if order is None else _taken(key, order, axis)
        _, ranks = top(arranged, length(key, axis) if position else count, largest=largest, axis=axis)
        order = ranks if order is None else _taken(order, ranks, axis)
    assert order is not None
    return order


def _canonical(x: Value) -> Value:
    if not x.dtype.is_float:
        return x
    return ox.where(compare("NE", x, x), math.nan, ox.where(ox.equal(x, 0), 0, x))


def lexical(count: int, *pairs: Value) -> list[Value]:
    """JAX's comparator: by the first `count` operands, with equal zeros, and with NaN last."""
    is_less = None
    for position in reversed(range(count)):
        x, y = map(_canonical, pairs[2 * position : 2 * position + 2])
        below = compare("LT", x, y, is_total=True)
        is_less = below if is_less is None else below | (compare("EQ", x, y, is_total=True) & is_less)
    assert is_less is not None
    return [is_less]


def by_first(direction: str, is_total: bool, x: Value, y: Value, *others: Value) -> list[Value]:
    return [compare(direction, x, y, is_total)]


def _known_order(operands: Sequence[Value], axis: int, formula: Formula, count: Value) -> Value | None:
    if any(x.dtype.is_complex for x in operands):
        return None
    for keys in range(1, min(len(operands), MAX_KNOWN_KEYS) + 1):
        if formula.equals(partial(lexical, keys)):
            return _order(
                [key for x in operands[:keys] for key in _keys(x, False)], axis, count, largest=False
            )
    for direction in ("LT", "GT"):
        for is_total in (True, False):  # otherwise, where a NaN goes is left open
            if formula.equals(partial(by_first, direction, is_total)):
                return _order(_keys(operands[0], is_total), axis, count, largest=direction == "GT")
    return None


def _by_network(operands: Sequence[Value], axis: int, formula: Formula) -> list[Value]:
    """A bitonic sorter takes any comparator. Places past the end count as greatest, and never swap."""
    x, count = operands[0], length(operands[0], axis)
    places = arange(count)

    def along(vector: Value) -> Value:
        return ox.unsqueeze(vector, *range(1, x.rank - axis))

    def exchange(run: Value, distance: Value, *own: Value) -> list[Value]:
        partners = ox.emit("BitwiseXor", places, ox.where(ox.equal(distance, run), 2 * run - 1, distance))
        partners = ox.where(partners < count, partners, places)
        other = [pick(value, partners, axis) for value in own]
        pairs = list(zip(own[:-1], other[:-1], strict=True))
        (before,) = formula(*(value for pair in pairs for value in pair))
        (after,) = formula(*(value for pair in pairs for value in pair[::-1]))
        is_first = ox.where(before ^ after, before, own[-1] < other[-1])
        swaps = is_first ^ along(places < partners)
        values = [ox.with_shape(ox.where(swaps, b, a), x.shape) for a, b in zip(own, other, strict=True)]
        run = ox.where(distance > 1, run, 2 * run)
        return [run, ox.where(distance > 1, distance / 2, run), *values]

    origins = ox.with_shape(ox.expand(along(places), ox.shape_of(x)), x.shape)
    return ox.loop(
        lambda run, *_: run < count, exchange, [ox.constant(1), ox.constant(1), *operands, origins]
    )[2:-1]


def sort(operands: Sequence[Value], axis: int, comparator: Body, count: Value | None = None) -> list[Value]:
    """With a `count`, only so many are kept."""
    axis = ox.normalize_axis(axis, operands[0].rank)
    formula = Formula(comparator, [x.dtype for x in operands for _ in range(2)])
    order = _known_order(operands, axis, formula, length(operands[0], axis) if count is None else count)
    if order is not None:
        return [_taken(x, order, axis) for x in operands]
    results = _by_network(operands, axis, formula)
    return results if count is None else [ox.slice_axis(x, axis, 0, count) for x in results]


@hlo("sort")
def sort_op(*operands: Value, dimension: int, site: Site) -> list[Value]:
    return sort(operands, dimension, site.bodies[0])


@custom_call("mhlo.topk", "stablehlo.dynamic_top_k")
def top_k(x: Value, count: Value | None = None, *, k: int = 0, largest: bool = True) -> list[Value]:
    kept = ox.constant(k) if count is None else count

    def in_total_order() -> list[Value]:
        return [_order(_keys(x, True), x.rank - 1, kept, bool(largest))]

    if is_long_float(x, -1):  # the plain order differs only for NaN and for the signs of zeros
        values, plain = top(x, kept, largest=bool(largest))
        has_zero = ox.equal(ox.emit("ReduceMin", absolute(values), keepdims=0), 0)
        (order,) = ox.branch(may_hold_nan(x) | has_zero, in_total_order, lambda: [plain])
        ox.with_shape(order, plain.shape)
    else:
        (order,) = in_total_order()
    return [_taken(x, order, -1), ox.cast(order, dtypes.int32)]


@custom_call("ApproxTopK", "stablehlo.dynamic_approx_top_k")
def approx_top_k(
    *inputs: Value,
    reduction_dim: int,
    called_computations: Sequence[str],
    aggregate_to_topk: bool = True,
    result: Tensor,
    site: Site,
) -> list[Value]:
    """On a CPU, XLA's answer is exact too. Without aggregation, the result's type says how many are kept."""
    count = result.shape[reduction_dim]
    if count is None and not (aggregate_to_topk and len(inputs) % 2):
        raise UnsupportedError("without aggregate_to_topk, the size of ApproxTopK's result must be fixed")
    kept = inputs[-1] if count is None else ox.constant(count)
    return sort(inputs[: len(inputs) // 2], reduction_dim, site.function(called_computations[0]), kept)
