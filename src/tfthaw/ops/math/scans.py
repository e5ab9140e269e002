"""Running sums and products along an axis."""

import math
from functools import partial

import numpy as np

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.functions import absolute, exp, log1p
from tfthaw.onnx.legalize.on_host import scan
from tfthaw.ops.common.elementwise import Formula, onnx_op, rounded_once
from tfthaw.ops.common.operands import require_rank
from tfthaw.ops.context import Context
from tfthaw.ops.registry import op


@op("Cumsum")
def cumsum(x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> Value:
    axis = ox.as_int64(require_rank(axis, "axis", 0))
    return ox.emit("CumSum", x, axis, exclusive=int(exclusive) or None, reverse=int(reverse) or None)


def _log_add_exp(x: Value, y: Value) -> Value:
    return ox.where(ox.equal(x, y), x + math.log(2), ox.emit("Max", x, y) + log1p(exp(-absolute(x - y))))


_SCANS: dict[str, tuple[np.ufunc, Formula]] = {
    "Cumprod": (np.multiply, onnx_op("Mul")),
    "CumulativeLogsumexp": (np.logaddexp, _log_add_exp),
}


def _by_doubling(name: str, exclusive: bool, reverse: bool, x: Value, given_axis: Value) -> Value:
    """Each round combines an element with the one that is twice as far back as in the last round."""
    ufunc, combine = _SCANS[name]
    axis = ox.normalize_axis(ox.static_int(given_axis), x.rank)
    length = ox.size_of(x, axis)

    def shifted(rows: Value, distance: Value | int) -> Value:
        pads = ox.vector(0, distance) if reverse else ox.vector(distance, 0)
        padded = ox.emit("Pad", rows, pads, ufunc.identity, [axis])
        moved = ox.slice_axis(padded, axis, distance) if reverse else ox.slice_axis(padded, axis, 0, length)
        return ox.with_shape(moved, x.shape)

    return ox.loop(
        lambda rows, distance: distance < length,
        lambda rows, distance: [combine(rows, shifted(rows, distance)), distance * 2],
        [shifted(x, 1) if exclusive else x, ox.constant(1)],
    )[0]


@op(*_SCANS)
def cumulative(x: Value, axis: Value, *, exclusive: bool, reverse: bool, context: Context) -> Value:
    name, axis = context.op, require_rank(axis, "axis", 0)
    kernel = partial(scan, _SCANS[name][0], exclusive=exclusive, reverse=reverse)
    export = partial(_by_doubling, name, exclusive, reverse)

    def accumulate(x: Value) -> Value:
        return ox.host(kernel, [x, axis], [(x.dtype, x.shape)], name=name, export=export)[0]

    def log_sums(x: Value) -> Value:
        """TensorFlow takes a NaN for the sum so far, and so doubles that."""
        is_nan = ox.emit("IsNaN", x)
        doublings = cumsum(ox.cast(is_nan, x.dtype), axis, exclusive=False, reverse=reverse)
        sums = accumulate(ox.where(is_nan, -math.inf, x) - doublings * math.log(2))
        return sums + (doublings - ox.cast(is_nan, x.dtype) if exclusive else doublings) * math.log(2)

    return accumulate(x) if name == "Cumprod" else rounded_once(log_sums)(x)
