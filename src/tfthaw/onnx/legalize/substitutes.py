"""ONNX formulas for ops that ONNX Runtime has no kernel for, chiefly in float64. They export too."""

import math
from collections.abc import Callable

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx import functions
from tfthaw.onnx.functions import absolute, exp, expm1, log, log1p, sqrt
from tfthaw.onnx.ir import ERFC, Node, Value
from tfthaw.onnx.legalize.kernels import main_dtype
from tfthaw.onnx.legalize.reduction import Reduction, again

_HUGE = 1e150  # its square is still finite


def _odd(formula: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """From a formula for numbers that are not negative."""
    return lambda x: formula(absolute(x)) * ox.emit("Sign", x)


def _atan(x: Value) -> Value:
    """Refines the float32 result by the tangent of what is left of the angle."""
    is_steep = x > 1
    slope = ox.where(is_steep, 1 / x, x)
    rough = ox.cast(ox.emit("Atan", ox.cast(slope, dtypes.float32)), x.dtype)
    sine, cosine = ox.emit("Sin", rough), ox.emit("Cos", rough)
    angle = rough + (slope * cosine - sine) / (cosine + slope * sine)
    return ox.where(is_steep, math.pi / 2 - angle, angle)


def _half_exp(x: Value) -> Value:
    """Finite for as long as the result is."""
    root = exp(0.5 * x)
    return 0.5 * root * root


def _sinh(x: Value) -> Value:
    grown = expm1(x)
    return ox.where(x > 20, _half_exp(x), 0.5 * (grown + grown / (grown + 1)))


def _cosh(x: Value) -> Value:
    half = _half_exp(absolute(x))
    return half + 0.25 / half


def _asinh(x: Value) -> Value:
    return ox.where(x > _HUGE, log(x) + math.log(2), log1p(x + x * x / (1 + sqrt(1 + x * x))))


def _acosh(x: Value) -> Value:
    return ox.where(x > _HUGE, log(x) + math.log(2), log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)))


def _elu(x: Value, alpha: float = 1.0) -> Value:
    return ox.where(x < 0, alpha * expm1(x), x)


def _gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "none":
        return 0.5 * x * functions.erfc(x * -math.sqrt(0.5))
    return 0.5 * x * (1 + ox.emit("Tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _spatial(op_type: str) -> Callable[[Value], Value]:
    return lambda x: ox.emit(op_type, x, [*range(2, x.rank)])


_FLOAT64: dict[str, Callable[..., Value]] = {
    "Tan": lambda x: ox.emit("Sin", x) / ox.emit("Cos", x),
    "Atan": _odd(_atan),
    "Asin": lambda x: ox.emit("Atan", x / sqrt((1 - x) * (1 + x))),
    "Acos": lambda x: 2 * ox.emit("Atan", sqrt((1 - x) / (1 + x))),
    "Sinh": _odd(_sinh),
    "Cosh": _cosh,
    "Asinh": _odd(_asinh),
    "Acosh": _acosh,
    "Atanh": _odd(lambda x: 0.5 * log1p(2 * x / (1 - x))),
    "Erf": functions.erf,
    "Gelu": _gelu,
    "Softplus": lambda x: ox.emit("Max", x, 0) + log1p(exp(-absolute(x))),
    "Softsign": lambda x: x / (1 + absolute(x)),
    "Elu": _elu,
    "Selu": lambda x, alpha, gamma: gamma * _elu(x, alpha),
    "LeakyRelu": lambda x, alpha=0.01: ox.where(x > 0, x, x * alpha),
    "PRelu": lambda x, slope: ox.where(x > 0, x, x * slope),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: ox.emit("Clip", x * alpha + beta, 0, 1),
    "GlobalAveragePool": _spatial("ReduceMean"),
    "GlobalMaxPool": _spatial("ReduceMax"),
}

_ANY_DTYPE: dict[str, Callable[..., Value]] = {
    "Relu": lambda x: ox.emit("Max", x, 0),
    "NonZero": lambda x: ox.emit("NonZero", ~ox.equal(x, ox.zero(x.dtype))),
}


def _through_positions(node: Node) -> Value:
    """Moves the positions of the elements instead, and then fetches those. Position 0 is the filler."""
    x, *others = node.inputs
    assert x is not None
    filler = ox.zero(x.dtype)
    if node.op_type == "Pad" and len(others) > 1 and others[1] is not None:
        filler, others[1] = others[1], None
    positions = ox.reshape(ox.emit("Range", 1, ox.emit("Size", x) + 1, 1), ox.shape_of(x))
    moved = ox.emit(node.op_type, ox.cast(positions, dtypes.float64), *others, **node.attrs)
    elements = ox.emit("Concat", ox.reshape(filler, [1]), ox.reshape(x, [-1]), axis=0)
    return ox.emit("Gather", elements, ox.as_int64(moved))


def without_kernel(node: Node) -> Value | None:
    op_type, dtype = node.op_type, main_dtype(node)
    if op_type in ("Pad", "Trilu", "DepthToSpace", "SpaceToDepth"):
        return _through_positions(node)
    formula = _FLOAT64.get(op_type) if dtype is dtypes.float64 else None
    formula = formula or _ANY_DTYPE.get(op_type)
    return None if formula is None else formula(*node.inputs, **node.attrs)


def _erfc(node: Node) -> Value:
    (x,) = node.operands()
    return ox.cast(functions.erfc(x if x.dtype is dtypes.float64 else ox.cast(x, dtypes.float32)), x.dtype)


def _integer_power(node: Node) -> Value | None:
    """By repeated squaring: ONNX Runtime's kernel goes through float64."""
    x, exponent = node.operands()
    if not (x.dtype.is_integer and exponent.dtype.is_integer):
        return None
    if exponent.array is not None and exponent.shape == () and exponent.array > 0:
        result = x
        for bit in f"{int(exponent.array):b}"[1:]:
            result = result * result * x if bit == "1" else result * result
        return result

    def has_bits_left(result: Value, base: Value, left: Value) -> Value:
        return ox.emit("ReduceMax", left > 0, keepdims=0)

    def square(result: Value, base: Value, left: Value) -> list[Value]:
        is_even = ox.equal(ox.emit("Mod", left, 2), 0)
        return [ox.where(is_even, result, result * base), base * base, left / 2]

    ones = x * ox.cast(exponent * 0, x.dtype) + 1
    return ox.loop(has_bits_left, square, [ones, x, exponent])[0]


def _integer_mean(node: Node) -> Value | None:
    """TensorFlow sums in 64 bits, and gives 0 for nothing."""
    reduction = Reduction(node)
    own = reduction.x.dtype
    if not own.is_integer:
        return None
    wide = dtypes.uint64 if own is dtypes.uint64 else dtypes.int64
    total = again(node, ox.cast(reduction.x, wide), op_type="ReduceSum")
    return ox.cast(total / ox.cast(ox.emit("Max", reduction.count(), 1), wide), own)


def _sum_of_squares(node: Node) -> Value | None:
    x = next(node.operands())
    return None if x.dtype.is_float else again(node, x * x, op_type="ReduceSum")


def _range(node: Node) -> Value | None:
    """Adding the step again and again would let rounding errors pile up. Halves round at each op."""
    start, limit, delta = node.operands()
    if not start.dtype.is_float:
        return None
    count = ox.as_int64(ox.emit("Ceil", (limit - start) / delta))
    return start + ox.cast(ox.emit("Range", 0, count, 1), start.dtype) * delta


# These come before the question whether there is a kernel.
ALWAYS: dict[str, Callable[[Node], Value | None]] = {
    ERFC: _erfc,
    "Pow": _integer_power,
    "Range": _range,
    "ReduceMean": _integer_mean,
    "ReduceSumSquare": _sum_of_squares,
}
