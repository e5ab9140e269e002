"""Reductions of whole axes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import DType
from tfthaw.formats.stablehlo.program import Tensor
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.array.ordering import top
from tfthaw.ops.common.indices import concat, merge_axes, pick
from tfthaw.ops.common.operands import along, length, reduced
from tfthaw.ops.xla.hlo.broadcasts import compact
from tfthaw.ops.xla.hlo.elementwise import compare, converted, is_nan
from tfthaw.ops.xla.hlo.formulas import Formula, combiner
from tfthaw.ops.xla.hlo.table import Body, Site, hlo

Ints = Sequence[int]
LONG_AXIS = 1024
_ONNX_NAMES = {"Add": "ReduceSum", "Mul": "ReduceProd", "Max": "ReduceMax", "Min": "ReduceMin"}


def identity(kind: str | None, dtype: DType) -> Value | None:
    """What leaves the other operand as it is."""
    if kind not in _ONNX_NAMES or dtype in dtypes.NARROW:
        return None
    limits: Any = np.iinfo(dtype.numpy) if dtype.is_integer else None
    low, high = (limits.min, limits.max) if limits else (-math.inf, math.inf) if dtype.is_float else (0, 1)
    return ox.constant({"Add": 0, "Mul": 1, "Max": low, "Min": high}[kind], dtype)


def with_initial(formula: Formula, initial: Sequence[Value], results: list[Value]) -> list[Value]:
    neutral = identity(formula.kind, initial[0].dtype)
    if neutral is not None and initial[0].is_constant and ox.static(initial[0]) == neutral.array:
        return results
    return formula(*initial, *results)


def promoted(operands: Sequence[Value], site: Site) -> list[Value]:
    """A body may compute in wider types than its operands have, and the results then have those."""
    types = site.types(site.operation.results)
    return [
        converted(x, kind.dtype) if isinstance(kind, Tensor) else x
        for x, kind in zip(operands, types * 2, strict=True)
    ]


def _arg_extreme(direction: str) -> Body:
    """The body of JAX's argmax and argmin. A NaN wins, and of equal numbers the lower index."""

    def body(x: Value, i: Value, y: Value, j: Value) -> list[Value]:
        wins = compare(direction, x, y) | compare("NE", x, x)
        return [ox.where(wins, x, y), ox.where(wins | (ox.equal(x, y) & (i < j)), i, j)]

    return body


def is_long_float(x: Value, axis: int) -> bool:
    """Whether it pays to look for NaN first, and to take a quicker way if there is none."""
    count = x.dims[axis]
    return x.dtype is dtypes.float32 and isinstance(count, int) and count >= LONG_AXIS


def may_hold_nan(x: Value) -> Value:
    """A product with ones is the quickest sum, and no digits matter here."""
    return is_nan(ox.emit("ReduceSum", x @ ox.full([length(x, -1)], 1, x.dtype), keepdims=0))


def _best(x: Value, numbers: Value, axes: Ints, largest: bool) -> list[Value]:
    """The largest or smallest element, and the lowest of the numbers that go with it."""

    def with_care() -> list[Value]:
        best = reduced("ReduceMax" if largest else "ReduceMin", x, axes, keepdims=True)
        is_best = ox.equal(x, best) | is_nan(x) if x.dtype.is_float else ox.equal(x, best)
        places = ox.where(is_best, numbers, identity("Min", numbers.dtype))
        return [ox.squeeze(best, *axes), reduced("ReduceMin", places, axes)]

    def quickly() -> list[Value]:
        best, place = top(x, ox.constant(1), largest=largest)
        return [ox.squeeze(best, -1), ox.squeeze(pick(row, place), -1)]

    row = compact(numbers)
    if (
        list(axes) != [x.rank - 1]
        or not is_long_float(x, -1)
        or not row.is_constant
        or row.dims != x.dims[-1:]
    ):
        return with_care()
    if (ox.static(row)[1:] < ox.static(row)[:-1]).any():
        return with_care()
    return [ox.with_shape(v, x.dims[:-1]) for v in ox.branch(may_hold_nan(x), with_care, quickly)]


def by_halving(combine: Body, operands: Sequence[Value], initial: Sequence[Value], axis: int) -> list[Value]:
    """Combines neighbours until one is left. The initial values come first, so that there is one."""

    def halve(*rows: Value) -> list[Value]:
        even = ox.size_of(rows[0], axis) / 2 * 2
        halves = [
            ox.emit("Slice", x, [start], ox.vector(even), [axis], [2]) for start in (0, 1) for x in rows
        ]
        merged = zip(combine(*halves), rows, strict=True)
        return [ox.with_shape(concat([new, ox.slice_axis(x, axis, even)], axis), shape) for new, x in merged]

    shape = [None if position == axis else dim for position, dim in enumerate(operands[0].dims)]
    first = [ox.emit("Pad", x, [1, 0], start, [axis]) for x, start in zip(operands, initial, strict=True)]
    last = ox.loop(lambda x, *_: ox.size_of(x, axis) > 1, halve, [ox.with_shape(x, shape) for x in first])
    return [pick(x, 0, axis) for x in last]


def reduce(operands: Sequence[Value], initial: Sequence[Value], axes: Ints, formula: Formula) -> list[Value]:
    x, axes = operands[0], sorted(axes)
    if not axes:
        return with_initial(formula, initial, list(operands))
    if formula.kind in _ONNX_NAMES and x.dtype not in dtypes.NARROW:
        result = ox.squeeze(reduced(_ONNX_NAMES[formula.kind], x, axes, keepdims=True), *axes)
        return with_initial(formula, initial, [result])
    if len(operands) == 2 and operands[1].dtype.is_integer and not x.dtype.is_complex:
        for direction in ("GT", "LT"):
            if formula.equals(_arg_extreme(direction)):
                return formula(*initial, *_best(x, operands[1], axes, largest=direction == "GT"))
    order = [*axes, *(axis for axis in range(x.rank) if axis not in axes)]
    return by_halving(
        formula, [merge_axes(ox.transpose(v, order), 0, len(axes)) for v in operands], initial, 0
    )


@hlo("reduce")
def reduce_op(*inputs: Value, dimensions: Ints, site: Site) -> list[Value]:
    values, count = promoted(inputs, site), len(inputs) // 2
    return reduce(values[:count], values[count:], dimensions, combiner(site.bodies[0], values[:count]))


@hlo("map")
def map_(*operands: Value, site: Site) -> list[Value]:
    return Formula(site.bodies[0], [x.dtype for x in operands])(*operands)


@hlo("batch_norm_inference")
def batch_norm(x: Value, *vectors: Value, epsilon: float, feature_index: int) -> Value:
    scale, offset, mean, variance = (along(vector, x, feature_index) for vector in vectors)
    return (x - mean) * (scale / ox.emit("Sqrt", variance + epsilon)) + offset


def _mean(x: Value, kept: int) -> Value:
    return reduced("ReduceMean", x, [axis for axis in range(x.rank) if axis != kept])


@hlo("batch_norm_training")
def batch_norm_training(
    x: Value, scale: Value, offset: Value, *, epsilon: float, feature_index: int
) -> list[Value]:
    mean = _mean(x, feature_index)
    centred = x - along(mean, x, feature_index)
    variance = _mean(centred * centred, feature_index)
    return [
        batch_norm(x, scale, offset, mean, variance, epsilon=epsilon, feature_index=feature_index),
        mean,
        variance,
    ]


@hlo("batch_norm_grad")
def batch_norm_grad(
    x: Value, scale: Value, mean: Value, variance: Value, dy: Value, *, epsilon: float, feature_index: int
) -> list[Value]:
    def spread(vector: Value) -> Value:
        return along(vector, x, feature_index)

    others = [axis for axis in range(x.rank) if axis != feature_index]
    deviation = ox.emit("Sqrt", variance + epsilon)
    normal = (x - spread(mean)) / spread(deviation)
    rest = dy - spread(_mean(dy, feature_index)) - normal * spread(_mean(dy * normal, feature_index))
    return [rest * spread(scale / deviation), *(reduced("ReduceSum", v, others) for v in (dy * normal, dy))]
