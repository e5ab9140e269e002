"""Forms that give the same results with more nodes, and are several times faster on large tensors.

ONNX Runtime's Where branches on each element, its Gather calls memcpy for each, and its integer Mod takes
twenty times as long as its Div. All are on one thread. The forms use only kernels that exist.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.functions import is_moderate
from tfthaw.onnx.ir import Node, Value
from tfthaw.onnx.legalize.columns import BINARY, with_long_rows
from tfthaw.onnx.legalize.kernels import POOLED
from tfthaw.onnx.legalize.reduction import Reduction, again
from tfthaw.onnx.legalize.targets import Target
from tfthaw.onnx.matching import expect, made_by, scalar, with_constant
from tfthaw.onnx.passes import each_node
from tfthaw.onnx.pipeline import Pass, on_use

MANY_ELEMENTS = 2**13  # from here on, a few more nodes cost less than a slow kernel
_LANES = 64


class Sizes(NamedTuple):
    """Guesses how large values are, by taking each unknown size to be `assumed`."""

    assumed: int

    def of(self, *values: Value) -> int:
        """The most elements in any of them. Those that are known before the run do not count."""
        shapes = [value.shape for value in values if value.shape is not None and not value.is_constant]
        counts = (math.prod(n if isinstance(n, int) else self.assumed for n in shape) for shape in shapes)
        return max(counts, default=0)

    def are_many(self, *values: Value) -> bool:
        return self.of(*values) >= MANY_ELEMENTS


USUAL_SIZES, LARGE_SIZES = Sizes(8), Sizes(2**17)


def _as_numbers(condition: Value, dtype: dtypes.DType) -> Value:
    return ox.cast(ox.cast(condition, dtypes.uint8), dtype)  # a cast from bool is slow


def _integer_choice(condition: Value, if_true: Value, if_false: Value) -> Value:
    return if_false + (if_true - if_false) * _as_numbers(condition, if_true.dtype)


def thresholded(node: Node) -> Value | None:
    """`where(x > limit, x, 0)` has a kernel of its own."""
    condition, x, other = node.operands()
    tested, limit = comparison.operands() if (comparison := made_by(condition, "Greater")) else (None, x)
    if tested is not x or x.dtype is not dtypes.float32 or (limit.shape, other.shape) != ((), ()):
        return None
    if (alpha := scalar(limit)) is None or scalar(other) != 0 or np.signbit(ox.static(other)):
        return None
    return ox.emit("ThresholdedRelu", x, alpha=alpha)


def _choice(node: Node) -> Value:
    """Floats are stacked, and the condition says from which layer each comes."""
    condition, if_true, if_false = operands = [*node.operands()]
    (result,) = node.outputs
    if result.dtype.is_integer:
        return _integer_choice(*operands)
    expect(result.dtype.is_float)
    if (single := thresholded(node)) is not None:
        return single

    def long_axes(x: Value) -> list[int]:
        return [axis for axis in range(-x.rank, 0) if x.dims[axis] != 1]

    whole = [x for x in operands if x.rank == result.rank and long_axes(x) == long_axes(result)]
    like = expect(whole)[0]

    def layer(x: Value) -> Value:
        return ox.unsqueeze(x if x in whole else ox.expand(x, ox.shape_of(like)), 0)

    def stacked() -> list[Value]:
        if if_false.shape == ():
            layers = ox.emit("Pad", layer(if_true), [1, 0], if_false, [0])
        elif if_true.shape == ():
            layers = ox.emit("Pad", layer(if_false), [0, 1], if_true, [0])
        else:
            layers = ox.emit("Concat", layer(if_false), layer(if_true), axis=0)
        numbers = _as_numbers(condition, dtypes.int32)
        numbers = numbers if condition in whole else ox.expand(numbers, ox.shape_of(like))
        return [ox.squeeze(ox.emit("GatherElements", layers, ox.unsqueeze(numbers, 0)), 0)]

    fits = ox.constant(True)  # an unknown size may turn out to be a 1 that is broadcast
    for x in operands:
        for axis in long_axes(x):
            if x.dims[axis] != like.dims[axis]:
                fits &= ox.equal(ox.size_of(x, axis), ox.size_of(like, axis))
    return ox.branch(fits, stacked, lambda: [again(node)])[0]


def _gather_of_elements(node: Node) -> Value:
    x, indices = node.operands()
    expect(node.attrs.get("axis", 0) in (-1, x.rank - 1) and indices.rank)
    places, limit = ox.reshape(indices, [-1]), ox.size_of(x, -1)
    most = ox.emit("ReduceMax", places, keepdims=0)
    places = ox.checked(places, most < ox.cast(limit, most.dtype), "index {} is not in [0, {})", most, limit)
    if x.rank == 1:
        return ox.reshape(ox.emit("GatherElements", x, places), ox.shape_of(indices))
    outer = ox.shape_of(x, 0, -1)
    found = ox.emit("GatherElements", x, ox.expand(places, ox.vector(outer, ox.shape_of(places))), axis=-1)
    return found if indices.rank == 1 else ox.reshape(found, ox.vector(outer, ox.shape_of(indices)))


def _gather_in_rows(node: Node) -> Value:
    x, indices = node.operands()
    expect(node.attrs.get("batch_dims") == x.rank - 1 == indices.rank - 2 and x.rank > 1)
    places, limit = ox.squeeze(indices, -1), ox.size_of(x, -1)
    most = ox.emit("ReduceMax", places, keepdims=0)
    places = ox.checked(places, most < limit, "index {} is not in [0, {})", most, limit)
    return ox.emit("GatherElements", x, places, axis=-1)


def _integer_mod(node: Node) -> Value:
    x, y = node.operands()
    expect(x.dtype.is_integer and not node.attrs.get("fmod") and y.is_constant and (ox.static(y) > 0).all())
    remainder = x - x / y * y
    return remainder if x.dtype.kind == "uint" else remainder + _as_numbers(remainder < 0, x.dtype) * y


def _product_in_lanes(node: Node) -> Value:
    """Like TensorFlow, it keeps many products going, so that no multiplication waits for the last one."""
    reduction = Reduction(node)
    x, width = reduction.x, reduction.static_count or 0
    expect(x.dtype is dtypes.float32 and reduction.has_known_axes and reduction.axes == [x.rank - 1])
    expect(width >= 4 * _LANES and not width % _LANES)
    rows = ox.reshape(x, ox.vector(ox.shape_of(x, 0, -1), width // _LANES, _LANES))
    lanes = ox.emit("ReduceProd", rows, [-2], keepdims=0)
    return ox.branch(is_moderate(lanes), lambda: [again(node, lanes)], lambda: [again(node)])[0]


def _sums_down_columns(node: Node) -> Value:
    """Along the last axis, each addition waits for the one before."""
    x, axis = node.operands()
    expect(scalar(axis) in (-1, x.rank - 1) and set(x.dims[:-1]) - {1} and x.dtype.itemsize == 4)
    rows = x if x.rank == 2 else ox.emit("Flatten", x, axis=x.rank - 1)
    sums = ox.emit("CumSum", ox.transpose(rows, (1, 0)), 0, **node.attrs)
    return ox.reshape(ox.transpose(sums, (1, 0)), ox.shape_of(x))


def _bounded(sizes: Sizes, node: Node) -> Value:
    """Clip has threads, and takes both bounds in one pass. A bound of 0 would let -0 through."""
    expect(node.op_type in ("Min", "Max") and not node.kernel and sizes.are_many(*node.outputs))
    x, bound = expect(with_constant(node) if len(node.inputs) == 2 else None)
    expect(x.dtype is dtypes.float32 and bound.shape == () and 0 < abs(expect(scalar(bound))) < math.inf)
    if node.op_type == "Min":
        return ox.emit("Clip", x, -math.inf, bound)
    if (clip := made_by(x, "Clip")) and len(operands := [*clip.operands()]) == 3:
        inner, low, high = operands
        if scalar(low) == -math.inf and high.is_constant and ox.static(bound) <= ox.static(high):
            return ox.emit("Clip", inner, bound, high)
    return ox.emit("Clip", x, bound, math.inf)


_FORMS: dict[str, Callable[[Node], Value]] = {
    "Where": _choice,
    "Gather": _gather_of_elements,
    "GatherND": _gather_in_rows,
    "Mod": _integer_mod,
    "Transpose": on_use("onnx.legalize.transposes.quicker_transpose"),
    "ReduceProd": _product_in_lanes,
    "CumSum": _sums_down_columns,
}


def quicker_forms(sizes: Sizes) -> Pass:
    """It follows legalisation, which emits such nodes too."""

    def rule(node: Node) -> Value | None:
        expect(node.op_type in _FORMS and not node.kernel)
        expect(sizes.are_many(*node.operands() if node.op_type == "ReduceProd" else node.outputs))
        expect(node.outputs[0].dtype not in POOLED and all(x.shape is not None for x in node.operands()))
        return ox.with_shape(_FORMS[node.op_type](node), node.outputs[0].shape)

    return Pass("large_tensors", each_node(rule), [*_FORMS])


def with_quicker_mends(target: Target, sizes: Sizes) -> Target:
    """The mends of maxima and minima write a copy of the input. A sum rules out NaN without one.

    Rows of pixels are lengthened here too, and bounds joined, before a chain is cut into tiles.
    """

    def mend_if_needed(node: Node) -> Value | None:
        x, mend = next(node.operands()), target.mends[node.op_type]
        if not x.dtype.is_float or not sizes.are_many(x):
            return mend(node)
        total = ox.emit("ReduceSum", ox.emit("ReduceSum", x, [-1], keepdims=0), keepdims=0)
        is_plain = ox.emit("Abs", total) < math.inf if "Arg" in node.op_type else ox.equal(total, total)
        return ox.branch(is_plain, lambda: [again(node)], lambda: [cast(Value, mend(node))])[0]

    def lengthen(node: Node) -> None:
        if node.op_type in BINARY and sizes.are_many(*node.outputs):
            node.inputs = [*with_long_rows(node)]

    speedups = (
        *target.speedups,
        Pass("large_tensors", each_node(lengthen), [*BINARY]),
        Pass("large_tensors", each_node(partial(_bounded, sizes)), ["Min", "Max"]),
    )
    quicker = dict.fromkeys(("ReduceMax", "ReduceMin", "ArgMax", "ArgMin"), mend_if_needed)
    return replace(target, speedups=speedups, mends={**target.mends, **quicker})
