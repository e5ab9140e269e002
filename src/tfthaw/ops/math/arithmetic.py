"""Arithmetic on two or more tensors."""

import math
from functools import reduce
from operator import add

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.functions import has_sign_bit, sqrt
from tfthaw.onnx.helpers import has_only_sizes
from tfthaw.onnx.matching import scalar
from tfthaw.ops.common.elementwise import Formula, conjugate, log1p, onnx_op, or_ufunc, register, rounded_once
from tfthaw.ops.common.operands import same_shaped
from tfthaw.ops.registry import host_op, op


def truncate_divide(x: Value, y: Value) -> Value:
    quotient = x / y
    if x.dtype.is_integer:
        return quotient
    return ox.where(quotient > 0, ox.emit("Floor", quotient), ox.emit("Ceil", quotient))


def floor_divide(x: Value, y: Value) -> Value:
    if x.dtype.is_float:
        return ox.emit("Floor", x / y)
    quotient = x / y
    if x.dtype.kind == "uint" or (has_only_sizes(x) and has_only_sizes(y)):
        return quotient
    multiple = quotient * y
    was_rounded_up = multiple > x if has_only_sizes(y) else ~ox.equal(multiple, x) & ((x < 0) ^ (y < 0))
    return quotient - ox.cast(was_rounded_up, x.dtype)


def truncate_mod(x: Value, y: Value) -> Value:
    return ox.emit("Mod", x, y, fmod=1) if x.dtype.is_float else x - x / y * y


def floor_mod(x: Value, y: Value) -> Value:
    if x.dtype.is_integer:
        return ox.emit("Mod", x, y)
    remainder = truncate_mod(x, y)
    return ox.where(~ox.equal(remainder, 0) & ((remainder < 0) ^ (y < 0)), remainder + y, remainder)


def power(x: Value, y: Value) -> Value:
    """TensorFlow's graph optimiser takes a root for a half, which differs at -inf and -0."""
    if x.dtype.is_float and not x.is_constant and y.shape == () and scalar(y) in (0.5, -0.5):
        return rounded_once(sqrt if scalar(y) == 0.5 else lambda x: 1 / sqrt(x))(x)
    if y.dtype.kind == "int":
        y = ox.checked(y, y >= 0, "Integers to negative integer powers are not allowed")
    return ox.emit("Pow", x, y)


def squared_difference(x: Value, y: Value) -> Value:
    difference = x - y
    return conjugate(difference) * difference


def divide_no_nan(x: Value, y: Value) -> Value:
    return ox.where(ox.equal(y, 0), 0, x / y)


def _zero_where_first_is(formula: Formula) -> Formula:
    return rounded_once(lambda x, y: ox.where(ox.equal(x, 0), x, formula(x, y)))


def atan2(y: Value, x: Value) -> Value:
    height, width = ox.emit("Abs", y), ox.emit("Abs", x)
    # Two zeros, or two infinities, have no quotient.
    slope = ox.where(ox.equal(height, width), ox.cast(height > 0, y.dtype), height / width)
    is_left, is_below = (ox.cast(has_sign_bit(value), y.dtype) for value in (x, y))
    return ox.emit("Abs", math.pi * is_left - ox.emit("Atan", slope)) * (1 - 2 * is_below)


def next_after(x: Value, y: Value) -> Value:
    return ox.host(np.nextafter, [x, y], [(x.dtype, (x + y).shape)], name="NextAfter")[0]


def _gradient(formula: Formula) -> Formula:
    return lambda y, dy: formula(conjugate(y), same_shaped(dy, y))


register(
    {
        "Add AddV2": onnx_op("Add"),
        "Sub": onnx_op("Sub"),
        "Mul": onnx_op("Mul"),
        "Maximum": onnx_op("Max"),
        "Minimum": onnx_op("Min"),
        "Div RealDiv": onnx_op("Div"),
        "TruncateDiv": truncate_divide,
        "FloorDiv": floor_divide,
        "Mod TruncateMod": truncate_mod,
        "FloorMod": floor_mod,
        "Pow": power,
        "SquaredDifference": squared_difference,
        "DivNoNan": divide_no_nan,
        "MulNoNan": lambda x, y: ox.where(ox.equal(y, 0), 0, x * y),
        "Xdivy": _zero_where_first_is(onnx_op("Div")),
        "Xlogy": _zero_where_first_is(lambda x, y: x * ox.emit("Log", y)),
        "Xlog1py": _zero_where_first_is(lambda x, y: x * log1p(y)),
        "NextAfter": next_after,
        "Atan2": or_ufunc(atan2, np.arctan2),
        "TanhGrad": _gradient(lambda y, dy: dy * (1 - y * y)),
        "SigmoidGrad": _gradient(lambda y, dy: dy * y * (1 - y)),
        "SqrtGrad": _gradient(lambda y, dy: 0.5 * dy / y),
        "RsqrtGrad": _gradient(lambda y, dy: -0.5 * (dy * y) * (y * y)),
        "ReciprocalGrad InvGrad": _gradient(lambda y, dy: -dy * y * y),
    }
)


@op("AddN", "AccumulateNV2", ignore=["shape"])
def add_n(values: list[Value]) -> Value:
    first, *others = values
    return reduce(add, [same_shaped(value, first) for value in others], first)


@op("ClipByValue")
def clip_by_value(x: Value, low: Value, high: Value) -> Value:
    low, high = (same_shaped(bound, x) if bound.rank else bound for bound in (low, high))
    if x.dtype.is_float:  # a bound that is NaN clips nothing
        low, high = (ox.where(ox.emit("IsNaN", b), far, b) for b, far in ((low, -math.inf), (high, math.inf)))
    return ox.emit("Max", ox.emit("Min", x, high), low)


@op("Cross")
def cross(a: Value, b: Value) -> Value:
    if a.rank == 0:
        raise ExecutionError("its inputs must have at least one axis")
    a = ox.checked(a, ox.equal(ox.size_of(a, -1), 3), "the last axis of its inputs must have size 3")
    u, v = (ox.emit_many("Split", 3, x, [1, 1, 1], axis=-1) for x in (a, same_shaped(b, a)))
    return ox.emit("Concat", *(u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))), axis=-1)


def _broadcast_axes_in_onnx(first: Value, second: Value) -> list[Value]:
    lengths = [ox.static_size(shape, 0) for shape in (first, second)]
    padded = [
        ox.vector([1] * (max(lengths) - n), shape) for shape, n in zip((first, second), lengths, strict=True)
    ]
    differences = ox.emit("ReduceSum", ox.as_int64(~ox.equal(*padded)), keepdims=0)
    differ = differences + abs(lengths[0] - lengths[1]) > 0
    found = [ox.emit("NonZero", ox.equal(shape, 1) & differ) for shape in padded]
    return [ox.cast(ox.squeeze(axes, 0), first.dtype) for axes in found]


@host_op(
    "BroadcastGradientArgs", shapes=lambda first, second: [[None], [None]], export=_broadcast_axes_in_onnx
)
def broadcast_gradient_args(first: Array, second: Array) -> list[Array]:
    """The axes that the gradient of each operand is summed over."""
    if (first.ndim, second.ndim) != (1, 1):
        raise ExecutionError("its inputs must be vectors")
    shapes = first.tolist(), second.tolist()
    if shapes[0] == shapes[1]:
        return [first[:0], second[:0]]
    rank = len(np.broadcast_shapes(*shapes))
    padded = ([1] * (rank - len(shape)) + shape for shape in shapes)
    return [np.array([axis for axis, size in enumerate(shape) if size == 1], first.dtype) for shape in padded]
