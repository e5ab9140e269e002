"""Reductions of sliding windows: pooling, and running sums and their relatives."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.elementwise import rounded_once
from tfthaw.ops.common.indices import arange, concat, elements, flat, pick
from tfthaw.ops.common.operands import Size, at_least_zero, length, size
from tfthaw.ops.xla.hlo.formulas import Formula, combiner
from tfthaw.ops.xla.hlo.indexing import combine_rows
from tfthaw.ops.xla.hlo.moves import is_number, padded, pairs, reverse
from tfthaw.ops.xla.hlo.reductions import by_halving, identity, promoted, reduce, with_initial
from tfthaw.ops.xla.hlo.table import Body, Site, custom_call, hlo

Ints = Sequence[int]
Sizes = Sequence[Size]
MAX_SLICED_TAPS = 8  # up to here, a slice for each tap is faster than a copy of all windows


class Axis(NamedTuple):
    """How a window moves along one axis."""

    taps: Size
    stride: Size
    spread: Size  # of the input's elements
    dilation: Size  # of the taps
    low: Size
    high: Size

    @property
    def is_dense(self) -> bool:
        return all(is_number(step, 1) for step in (self.stride, self.spread, self.dilation))

    @property
    def is_idle(self) -> bool:
        return (
            self.is_dense and is_number(self.taps, 1) and is_number(self.low, 0) and is_number(self.high, 0)
        )


def geometry(taps: Sizes, strides: Sizes, spreads: Sizes, dilations: Sizes, padding: Sizes) -> list[Axis]:
    return [
        Axis(*row) for row in zip(taps, strides, spreads, dilations, padding[::2], padding[1::2], strict=True)
    ]


def _tensor(number: Size) -> Value:
    return ox.constant(number) if isinstance(number, int) else number


def _slide(
    combine: Body, fills: Sequence[Value], axis: int, shape: Axis, operands: Sequence[Value]
) -> list[Value]:
    def only(amount: Size) -> list[Size]:
        return [amount if position == axis else 0 for position in range(operands[0].rank)]

    edges = only(shape.low), only(shape.high), only(shape.spread - 1)
    operands = [padded(x, fill, *edges) for x, fill in zip(operands, fills, strict=True)]
    starts = at_least_zero(size(operands[0], axis) - (shape.taps - 1) * shape.dilation)
    if isinstance(shape.taps, int) and 0 < shape.taps <= MAX_SLICED_TAPS:

        def tap(offset: Size) -> list[Value]:
            bounds = ox.vector(offset), ox.vector(offset + starts), [axis], ox.vector(shape.stride)
            return [ox.emit("Slice", x, *bounds) for x in operands]

        results = tap(0)
        for position in range(1, shape.taps):
            results = list(combine(*results, *tap(position * shape.dilation)))
        return results
    firsts = ox.emit("Range", ox.constant(0), starts, shape.stride)
    windows = [pick(x, ox.unsqueeze(firsts, 1) + arange(shape.taps) * shape.dilation, axis) for x in operands]
    if isinstance(combine, Formula):
        return reduce(windows, fills, [axis + 1], combine)
    return by_halving(combine, windows, fills, axis + 1)


def _accumulate(formula: Formula, axis: int, is_backward: bool, operands: Sequence[Value]) -> list[Value]:
    if formula.kind == "Add" and operands[0].dtype not in dtypes.NARROW:
        return [rounded_once(lambda x: ox.emit("CumSum", x, axis, reverse=int(is_backward)))(operands[0])]

    def double(distance: Value, *rows: Value) -> list[Value]:
        earlier = [ox.slice_axis(x, axis, 0, -distance) for x in rows]
        merged = formula(*earlier, *(ox.slice_axis(x, axis, distance) for x in rows))
        joined = [
            concat([ox.slice_axis(x, axis, 0, distance), new], axis)
            for x, new in zip(rows, merged, strict=True)
        ]
        return [distance * 2, *(ox.with_shape(x, operands[0].shape) for x in joined)]

    turned, count = partial(reverse, dimensions=[axis] * is_backward), length(operands[0], axis)
    _, *results = ox.loop(
        lambda distance, *_: distance < count, double, [ox.constant(1), *map(turned, operands)]
    )
    return [turned(x) for x in results]


def _along(
    formula: Formula, fills: Sequence[Value], axis: int, shape: Axis, operands: Sequence[Value]
) -> list[Value]:
    """A window that covers all before each element, or all after it, takes one pass."""
    otherwise: Callable[[], list[Value]] = partial(_slide, formula, fills, axis, shape, operands)
    for is_backward, near, far in ((False, shape.high, shape.low), (True, shape.low, shape.high)):
        if shape.is_dense and is_number(near, 0) and not is_number(far, 0):
            covers = (_tensor(shape.taps) >= size(operands[0], axis)) & ox.equal(_tensor(far + 1), shape.taps)
            return ox.branch(covers, partial(_accumulate, formula, axis, is_backward, operands), otherwise)
    return otherwise()


def _summed_by_pooling(x: Value, axes: Sequence[Axis]) -> Value | None:
    """For float32 images, where two axes serve as the batch and the channels."""
    idle = [axis for axis, shape in enumerate(axes) if shape.is_idle]
    if x.dtype is not dtypes.float32 or len(idle) < 2 or not 3 <= x.rank <= 5:
        return None
    order = [idle[0], idle[-1], *(axis for axis in range(x.rank) if axis not in (idle[0], idle[-1]))]
    rows = [[n for n in (*axes[axis], x.dims[axis]) if isinstance(n, int)] for axis in order[2:]]
    if any(len(row) <= len(Axis._fields) for row in rows):
        return None
    for taps, _, spread, dilation, low, high, count in rows:
        if spread != 1 or dilation != 1 or min(low, high) < 0 or max(low, high) >= taps or taps >= count:
            return None
    windows, strides, _, _, lows, highs, _ = zip(*rows, strict=True)
    attrs = {"kernel_shape": windows, "strides": strides, "pads": lows + highs, "count_include_pad": 1}
    means = ox.emit("AveragePool", ox.transpose(x, order), **attrs)
    return ox.transpose(means, [order.index(axis) for axis in range(x.rank)]) * math.prod(windows)


def reduce_windows(
    operands: Sequence[Value], initial: Sequence[Value], axes: Sequence[Axis], body: Body
) -> list[Value]:
    """One axis at a time, from the last, which keeps the order of the elements."""
    formula = combiner(body, operands)
    if len(axes) != operands[0].rank:
        raise ValueError(f"its window has {len(axes)} axes")
    if formula.kind == "Add" and (total := _summed_by_pooling(operands[0], axes)) is not None:
        return with_initial(formula, initial, [total])
    neutral, results = identity(formula.kind, operands[0].dtype), list(operands)
    for axis, shape in reversed(list(enumerate(axes))):
        if not shape.is_idle:
            results = _along(formula, initial if neutral is None else [neutral], axis, shape, results)
    return with_initial(formula, initial, results)


@hlo("reduce_window")
def reduce_window(
    *inputs: Value,
    window_dimensions: Ints,
    window_strides: Ints,
    base_dilations: Ints,
    window_dilations: Ints,
    padding: Ints,
    site: Site,
) -> list[Value]:
    values, count = promoted(inputs, site), len(inputs) // 2
    axes = geometry(window_dimensions, window_strides, base_dilations, window_dilations, padding)
    return reduce_windows(values[:count], values[count:], axes, site.bodies[0])


@custom_call("stablehlo.dynamic_reduce_window")
def dynamic_reduce_window(*inputs: Value, called_computations: Sequence[str], site: Site) -> list[Value]:
    *values, taps, strides, spreads, dilations, padding = inputs
    axes = geometry(elements(taps), elements(strides), elements(spreads), elements(dilations), pairs(padding))
    count = len(values) // 2
    return reduce_windows(values[:count], values[count:], axes, site.function(called_computations[0]))


def scatter_to_selected(
    x: Value,
    source: Value,
    initial: Value,
    taps: Sizes,
    strides: Sizes,
    padding: Sizes,
    bodies: Sequence[Body],
) -> Value:
    """The gradient of max pooling. Padding has the position `count`, and is never chosen over an element."""
    keeps, count = combiner(bodies[0], [x]), ox.emit("Size", x)

    def choose(first: Value, i: Value, second: Value, j: Value) -> list[Value]:
        stays = (i < count) & (keeps(first, second)[0] | (j >= count))
        return [ox.where(stays, first, second), ox.where(stays, i, j)]

    chosen, ones = [x, ox.reshape(arange(count), ox.shape_of(x))], [1] * x.rank
    for axis, shape in reversed(list(enumerate(geometry(taps, strides, ones, ones, padding)))):
        chosen = chosen if shape.is_idle else _slide(choose, [ox.zero(x.dtype), count], axis, shape, chosen)
    start, formula = ox.expand(initial, [count + 1]), combiner(bodies[1], [source])
    (result,) = combine_rows([start], flat(chosen[1]), [flat(source)], formula, is_unique=False)
    return ox.reshape(ox.slice_axis(result, 0, 0, count), ox.shape_of(x))


@hlo("select_and_scatter")
def select_and_scatter(
    x: Value,
    source: Value,
    initial: Value,
    *,
    window_dimensions: Ints,
    window_strides: Ints,
    padding: Ints,
    site: Site,
) -> Value:
    return scatter_to_selected(x, source, initial, window_dimensions, window_strides, padding, site.bodies)
