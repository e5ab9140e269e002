"""Arithmetic on two or more tensors."""

import math
from functools import reduce
from operator import add

from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.elementwise import Formula, onnx_op, register, rounded_once, shaped_like
from tfthaw.ops.registry import op


def _integer_operand(y: Value, x: Value, is_valid: Value, message: str) -> Value:
    """TensorFlow checks the pairs that it computes with, so an empty `x` excuses anything."""
    if is_valid.is_constant and ox.static(is_valid).all():
        return y
    return ox.checked(y, is_valid | ox.equal(ox.emit("Size", x), 0), message)


def _divisor(x: Value, y: Value) -> Value:
    return _integer_operand(y, x, ~ox.equal(y, 0), "Integer division by zero") if y.dtype.is_integer else y


def divide(x: Value, y: Value) -> Value:
    return x / _divisor(x, y)


def truncate_divide(x: Value, y: Value) -> Value:
    quotient = divide(x, y)
    if x.dtype.is_integer:
        return quotient
    return ox.where(quotient >= 0, ox.emit("Floor", quotient), ox.emit("Ceil", quotient))


def _are_sizes(*values: Value) -> bool:
    """Whether no element can be negative."""
    items = [item for value in values for item in ox.contents(value) or (None,)]
    return all(isinstance(item, str) or (item is not None and item >= 0) for item in items)


def floor_divide(x: Value, y: Value) -> Value:
    if x.dtype.is_float:
        return ox.emit("Floor", x / y)
    y = _divisor(x, y)
    quotient = x / y
    if x.dtype.kind == "uint" or _are_sizes(x, y):
        return quotient
    was_rounded_up = ~ox.equal(quotient * y, x) & ((x < 0) ^ (y < 0))
    return quotient - ox.cast(was_rounded_up, x.dtype)


def truncate_mod(x: Value, y: Value) -> Value:
    if x.dtype.is_float:
        return ox.emit("Mod", x, y, fmod=1)
    y = _divisor(x, y)
    return x - x / y * y


def floor_mod(x: Value, y: Value) -> Value:
    if x.dtype.is_integer:
        return ox.emit("Mod", x, _divisor(x, y))
    remainder = truncate_mod(x, y)
    return ox.where(~ox.equal(remainder, 0) & ((remainder < 0) ^ (y < 0)), remainder + y, remainder)


def power(x: Value, y: Value) -> Value:
    if y.dtype.kind == "int":
        y = _integer_operand(y, x, y >= 0, "Integers to negative integer powers are not allowed")
    return ox.emit("Pow", x, y)


def conjugate(x: Value) -> Value:
    return ox.host(lambda z: z.conj(), [x], [(x.dtype, x.shape)])[0] if x.dtype.is_complex else x


def squared_difference(x: Value, y: Value) -> Value:
    difference = x - y
    return conjugate(difference) * difference


def divide_no_nan(x: Value, y: Value) -> Value:
    return ox.where(ox.equal(y, 0), 0, x / y)


def _zero_where_first_is(formula: Formula) -> Formula:
    return rounded_once(lambda x, y: ox.where(ox.equal(x, 0), x, formula(x, y)))


def _is_negative(x: Value) -> Value:
    """Also true of -0."""
    return (x < 0) | (1 / x < 0)


def atan2(y: Value, x: Value) -> Value:
    height, width = ox.emit("Abs", y), ox.emit("Abs", x)
    # Two zeros, or two infinities, have no quotient.
    slope = ox.where(ox.equal(height, width), ox.emit("Sign", height), height / width)
    angle = ox.emit("Atan", slope)
    angle = ox.where(_is_negative(x), math.pi - angle, angle)
    return angle * ox.where(_is_negative(y), ox.constant(-1, y.dtype), 1)


def _gradient(formula: Formula) -> Formula:
    return lambda y, dy: formula(conjugate(y), shaped_like(dy, y))


register(
    {
        "Add AddV2": onnx_op("Add"),
        "Sub": onnx_op("Sub"),
        "Mul": onnx_op("Mul"),
        "Maximum": onnx_op("Max"),
        "Minimum": onnx_op("Min"),
        "Div RealDiv": divide,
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
        "Atan2": rounded_once(atan2),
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
    return reduce(add, [shaped_like(value, first) for value in others], first)


@op("ClipByValue")
def clip_by_value(x: Value, low: Value, high: Value) -> Value:
    low, high = (shaped_like(bound, x) if bound.rank else bound for bound in (low, high))
    return ox.emit("Max", ox.emit("Min", x, high), low)


@op("Cross")
def cross(a: Value, b: Value) -> Value:
    if a.rank == 0:
        raise ExecutionError("its inputs must have at least one axis")
    a = ox.checked(a, ox.equal(ox.size_of(a, -1), 3), "the last axis of its inputs must have size 3")
    b = shaped_like(b, a)

    def rolled(x: Value, steps: int) -> Value:
        return ox.emit("Gather", x, [(axis + steps) % 3 for axis in range(3)], axis=-1)

    return rolled(a, 1) * rolled(b, 2) - rolled(a, 2) * rolled(b, 1)
