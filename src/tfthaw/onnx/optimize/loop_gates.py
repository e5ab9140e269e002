"""Reads the values in a loop's body as gates: an activation of a linear form with constant weights."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import CHECK, Effect, Node, Value, producers
from tfthaw.onnx.matching import NoMatchError, expect, is_moderate
from tfthaw.onnx.optimize.loop_counts import made_by
from tfthaw.structs import struct

MAX_GATE_DEPTH = 24  # no cell nests its sums and slices deeper


def plain(value: Value) -> Value:
    """Without the checks of its shape. A check of its elements is part of the computation."""

    def is_shape(value: Value) -> bool:
        return value.is_constant or made_by(value, "Shape", "Size") is not None

    while (check := made_by(value, CHECK)) is not None:
        condition, passed_on, *_ = check.operands()
        steps = producers([condition], is_shape)
        leaves = (v for node in steps for v in node.operands() if v.producer is None)
        if not steps or not all(map(is_shape, leaves)) or any(n.effect is not Effect.NONE for n in steps):
            break
        value = passed_on
    return value


def operands(value: Value, op_type: str) -> list[Value]:
    """Of the node that makes the value; none if that is another op."""
    node = made_by(plain(value), op_type)
    return [] if node is None else [plain(operand) for operand in node.operands()]


def either_way(value: Value, op_type: str) -> Iterator[tuple[Value, Value]]:
    if len(found := operands(value, op_type)) == 2:
        yield from ((found[0], found[1]), (found[1], found[0]))


def number(value: Value) -> float | None:
    """What a constant holds, if it cannot change a matrix's shape."""
    return float(ox.static(value).item()) if value.is_constant and value.shape in ((), (1,), (1, 1)) else None


def width(value: Value) -> int:
    if value.shape is None or len(value.shape) != 2 or not isinstance(value.shape[1], int):
        raise NoMatchError
    return value.shape[1]


@struct
class Linear:
    """The sum of `value @ matrix` over the terms, plus the bias."""

    terms: dict[Value, Array]
    bias: Array

    def __add__(self, other: Linear) -> Linear:
        expect(self.bias.shape == other.bias.shape and self.terms.keys().isdisjoint(other.terms))
        return Linear(self.terms | other.terms, self.bias + other.bias)

    def columns(self, span: slice) -> Linear:
        return Linear({value: matrix[:, span] for value, matrix in self.terms.items()}, self.bias[span])


def _columns(value: Value) -> tuple[Value, slice] | None:
    """The matrix that the value is some columns of."""
    if (node := made_by(value, "Split")) and node.attrs.get("axis") in (1, -1):
        start = sum(map(width, node.outputs[: node.outputs.index(value)]))
        return next(node.operands()), slice(start, start + width(value))
    if node := made_by(value, "Slice"):
        whole, *bounds = node.operands()
        if len(bounds) >= 3 and None not in node.inputs[:4] and all(bound.is_constant for bound in bounds):
            starts, ends, axes, *steps = map(ox.static_ints, bounds)
            if axes in ([1], [-1]) and steps in ([], [[1]]):
                return whole, slice(starts[0], ends[0])
    return None


def _row(value: Value, size: int) -> Array:
    """A constant that is the same for the whole batch."""
    array = ox.static(value)
    expect(array.shape in ((), (1,), (size,), (1, size)) and is_moderate(value))
    return np.broadcast_to(array.reshape(-1), (size,))


def linear(value: Value, depth: int = 0) -> Linear:
    value = plain(value)
    size = width(value)
    expect(depth < MAX_GATE_DEPTH)
    if part := _columns(value):
        return linear(part[0], depth + 1).columns(part[1])
    for left, right in either_way(value, "Add"):
        if right.is_constant:
            return linear(left, depth + 1) + Linear({}, _row(right, size))
        if not left.is_constant:
            return linear(left, depth + 1) + linear(right, depth + 1)
    for left, right in either_way(value, "Mul"):
        if right.is_constant and width(left) == size:
            form, scale = linear(left, depth + 1), _row(right, size)
            return Linear({term: matrix * scale for term, matrix in form.terms.items()}, form.bias * scale)
    factors = operands(value, "MatMul")
    expect(factors and factors[1].is_constant and len(factors[1].shape or ()) == 2)
    joined = made_by(factors[0], "Concat")
    parts = operands(factors[0], "Concat") if joined and joined.attrs["axis"] in (1, -1) else factors[:1]
    ends, matrix = np.cumsum([*map(width, parts)]), ox.static(factors[1])
    expect(len(set(parts)) == len(parts) and ends[-1] == len(matrix))
    return Linear(dict(zip(parts, np.split(matrix, ends[:-1]), strict=True)), np.zeros(size, matrix.dtype))


class Activation(NamedTuple):
    name: str
    alpha: float | None = None
    beta: float | None = None


def _clipped(value: Value) -> tuple[Value, float | None, float | None] | None:
    if len(found := operands(value, "Clip")) == 3:
        return found[0], number(found[1]), number(found[2])
    for inner, low in either_way(value, "Max"):
        for argument, high in either_way(inner, "Min"):
            if high.is_constant:
                return argument, number(low), number(high)
    return None


def activation(value: Value) -> tuple[Activation, Value]:
    """The activation that gives the value, and its argument."""
    node: Node | None = made_by(plain(value), "Sigmoid", "Tanh", "Relu", "Softsign")
    if node is not None:
        return Activation(node.op_type), plain(next(node.operands()))
    dividend, divisor = operands(value, "Div") or (value, ox.constant(1.0))
    clipped, top = _clipped(dividend), number(divisor)
    if clipped is None or top is None or top <= 0 or clipped[1:] != (0, top):
        raise NoMatchError
    return Activation("HardSigmoid", 1 / top, 0.0), clipped[0]


class Gate(NamedTuple):
    activation: Activation
    argument: Linear


def gate(value: Value) -> Gate:
    whole, span = _columns(plain(value)) or (value, slice(None))
    function, argument = activation(whole)
    return Gate(function, linear(argument).columns(span))
