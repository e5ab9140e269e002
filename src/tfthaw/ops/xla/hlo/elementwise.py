"""Ops on single elements. Unlike TensorFlow's, each has a result for every input."""

import math
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import DType
from tfthaw.errors import UnsupportedError
from tfthaw.formats.stablehlo.program import Tensor
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.export.complex_parts import joined
from tfthaw.onnx.functions import absolute, has_sign_bit, round_half_away
from tfthaw.ops.array.casts import bitcast
from tfthaw.ops.common.elementwise import Formula, computed_in, onnx_op, rounded_once, unsigned
from tfthaw.ops.math.arithmetic import atan2
from tfthaw.ops.math.bitwise import population_count, right_shift
from tfthaw.ops.math.unary import erfc
from tfthaw.ops.xla.hlo import idioms
from tfthaw.ops.xla.hlo.borrowed import graph_op
from tfthaw.ops.xla.hlo.broadcasts import compact, elementwise
from tfthaw.ops.xla.hlo.erfc import ERFC
from tfthaw.ops.xla.hlo.table import custom_call, hlo

is_nan = partial(ox.emit, "IsNaN")


def real(x: Value) -> Value:
    return _measured("Real", x) if x.dtype.is_complex else x


def imag(x: Value) -> Value:
    return _measured("Imag", x) if x.dtype.is_complex else ox.full(ox.shape_of(x), 0, x.dtype)


def _measured(name: str, z: Value) -> Value:
    return graph_op(name, z, Tout=dtypes.float32 if z.dtype is dtypes.complex64 else dtypes.float64)[0]


def _or_logical(op_type: str, formula: Formula) -> Formula:
    return lambda *xs: ox.emit(op_type, *xs) if xs[0].dtype is dtypes.bool_ else formula(*xs)


def _nonzero_divisor(y: Value) -> tuple[Value, Value | None]:
    """With 1 for 0, and where that was."""
    if all(isinstance(n, int) and n for n in ox.contents(y) or (0,)) or (
        y.array is not None and y.array.all()
    ):
        return y, None
    is_zero = ox.equal(y, 0)
    return y + ox.cast(is_zero, y.dtype), is_zero


def divide(x: Value, y: Value) -> Value:
    """An integer divided by 0 has all bits set."""
    if not x.dtype.is_integer:
        return idioms.divide(x, y)
    y, is_zero = _nonzero_divisor(y)
    return x / y if is_zero is None else ox.where(is_zero, ox.constant(np.array(-1), x.dtype), x / y)


def remainder(x: Value, y: Value) -> Value:
    if not x.dtype.is_integer:
        return ox.emit("Mod", x, y, fmod=1)
    return x - x / _nonzero_divisor(y)[0] * y


def power(x: Value, y: Value) -> Value:
    if x.dtype.kind != "int":
        return ox.emit("Pow", x, y)
    is_whole = (y >= 0) | ox.equal(absolute(x), 1)
    return ox.emit("Pow", x, ox.where(y < 0, ox.emit("BitwiseAnd", y, 1), y)) * ox.cast(is_whole, x.dtype)


def _extreme(direction: str, formula: Formula) -> Formula:
    return lambda x, y: ox.where(compare(direction, x, y), x, y) if x.dtype.is_complex else formula(x, y)


maximum = _or_logical("Or", _extreme("GE", idioms.maximum))
minimum = _or_logical("And", _extreme("LE", onnx_op("Min")))


def _keeping_sign(formula: Formula) -> Formula:
    """From a formula for floats that are not negative. It keeps -0."""
    return lambda x: formula(absolute(x)) * ox.where(has_sign_bit(x), ox.constant(-1, x.dtype), 1)


def sign(x: Value) -> Value:
    if not x.dtype.is_float:
        return ox.emit("Sign", x)
    return _keeping_sign(lambda size: ox.emit("Ceil", ox.emit("Min", ox.emit("Sign", size) + size, 1)))(x)


def _width(x: Value) -> int:
    if x.dtype in dtypes.NARROW or x.dtype is dtypes.bool_:
        raise UnsupportedError(f"its program works on the bits of {x.dtype}")
    return 8 * x.dtype.itemsize


def _distance(places: Value) -> tuple[Value, Value]:
    """A negative distance counts as a huge one. Gives it as unsigned and clamped, and whether it fits."""
    width, bits = _width(places), unsigned(places.dtype)
    if places.array is not None and places.shape == ():
        number = int(places.array) % 2**width
        return ox.constant(min(number, width - 1), bits), ox.constant(number < width)
    places = ox.cast(places, bits)
    return ox.emit("Min", places, width - 1), places < width


def _shift(direction: str, x: Value, places: Value) -> Value:
    distance, fits = _distance(places)
    shifted = ox.emit("BitShift", ox.cast(x, distance.dtype), distance, direction=direction)
    return ox.cast(
        shifted if fits.array is not None and fits.array.all() else shifted * ox.cast(fits, shifted.dtype),
        x.dtype,
    )


def shift_right_arithmetic(x: Value, places: Value) -> Value:
    signed = dtypes.from_name(f"int{_width(x)}")
    return ox.cast(right_shift(ox.cast(x, signed), ox.cast(_distance(places)[0], signed)), x.dtype)


def _set_bits(x: Value) -> Value:
    _width(x)
    return ox.cast(population_count(x), x.dtype)


def count_leading_zeros(x: Value) -> Value:
    """Copies the highest set bit into all lower ones, and counts the rest."""
    bits = ox.cast(x, unsigned(x.dtype))
    for step in range(_width(x).bit_length() - 1):
        bits = ox.emit("BitwiseOr", bits, ox.emit("BitShift", bits, 2**step, direction="RIGHT"))
    return ox.cast(_set_bits(ox.emit("BitwiseNot", bits)), x.dtype)


def _borrowed(name: str) -> Formula:
    return lambda *operands: graph_op(name, *operands)[0]


def _atan2(y: Value, x: Value) -> Value:
    if not x.dtype.is_complex:
        return atan2(y, x)
    return -1j * ox.emit("Log", (x + 1j * y) / ox.emit("Sqrt", x * x + y * y))


_FORMULAS: dict[str, Formula] = {
    **{name: onnx_op(name.title()) for name in ("ceil", "floor", "log", "sqrt", "tan", "tanh")},
    "abs": lambda x: _measured("ComplexAbs", x) if x.dtype.is_complex else absolute(x),
    "add": _or_logical("Or", onnx_op("Add")),
    "and": _or_logical("And", onnx_op("BitwiseAnd")),
    "atan2": rounded_once(_atan2),
    "cbrt": computed_in(
        dtypes.float64, _keeping_sign(lambda size: ox.emit("Pow", size, ox.constant(1 / 3, size.dtype)))
    ),
    "clamp": lambda low, x, high: minimum(maximum(x, low), high),
    "complex": joined,
    "cosine": onnx_op("Cos"),
    "count_leading_zeros": count_leading_zeros,
    "divide": divide,
    "exponential": onnx_op("Exp"),
    "exponential_minus_one": _borrowed("Expm1"),
    "imag": imag,
    "is_finite": lambda x: (
        absolute(x) < math.inf if x.dtype.itemsize > 1 else _borrowed("IsFinite")(ox.cast(x, dtypes.float32))
    ),
    "log_plus_one": _borrowed("Log1p"),
    "logistic": onnx_op("Sigmoid"),
    "maximum": maximum,
    "minimum": minimum,
    "multiply": _or_logical("And", idioms.multiply),
    "negate": onnx_op("Neg"),
    "not": _or_logical("Not", onnx_op("BitwiseNot")),
    "or": _or_logical("Or", onnx_op("BitwiseOr")),
    "popcnt": _set_bits,
    "power": power,
    "real": real,
    "remainder": remainder,
    "round_nearest_afz": _keeping_sign(round_half_away),
    "round_nearest_even": onnx_op("Round"),
    "rsqrt": _borrowed("Rsqrt"),
    "shift_left": partial(_shift, "LEFT"),
    "shift_right_arithmetic": shift_right_arithmetic,
    "shift_right_logical": partial(_shift, "RIGHT"),
    "sign": sign,
    "sine": onnx_op("Sin"),
    "subtract": idioms.subtract,
    "xor": _or_logical("Xor", onnx_op("BitwiseXor")),
    ERFC: erfc,
}
# These have no op in StableHLO, or had none.
_CUSTOM = ("erf", "tan", "acos", "acosh", "asin", "asinh", "atanh", "cosh", "sinh")


def _lifted(formula: Formula) -> Callable[..., Value]:
    return lambda *operands: elementwise(formula, *operands)


for _name, _formula in _FORMULAS.items():
    hlo(_name)(_lifted(_formula))
for _name in _CUSTOM:
    custom_call(f"mhlo.{_name}")(_lifted(onnx_op(_name.title())))


@hlo("select")
def select(condition: Value, if_true: Value, if_false: Value) -> Value:
    if (choice := compact(condition)).is_constant and choice.shape == ():
        return if_true if ox.static(choice) else if_false
    return elementwise(ox.where, condition, if_true, if_false)


def _precedes(x: Value, y: Value) -> Value:
    """In the total order of floats, -0 is less than 0. Every NaN counts as positive, and so as greatest."""
    return (x < y) | (is_nan(y) & ~is_nan(x)) | (ox.equal(x, y) & (1 / x < 1 / y))


def compare(direction: str, x: Value, y: Value, is_total: bool = False) -> Value:
    if direction in ("GT", "GE"):
        return compare(direction.replace("G", "L"), y, x, is_total)
    if direction == "NE":
        return ~compare("EQ", x, y, is_total)
    if is_total and x.dtype.is_float:
        if direction == "LT":
            return _precedes(x, y)
        return ~_precedes(y, x) if direction == "LE" else ~(_precedes(x, y) | _precedes(y, x))
    if direction == "EQ":
        return ox.equal(x, y)
    if x.dtype.is_complex:
        return ox.where(ox.equal(real(x), real(y)), compare(direction, imag(x), imag(y)), real(x) < real(y))
    return x < y if direction == "LT" else x <= y


@hlo("compare")
def comparison(x: Value, y: Value, *, comparison_direction: str, compare_type: str) -> Value:
    return elementwise(partial(compare, comparison_direction, is_total=compare_type == "TOTALORDER"), x, y)


def _limits(dtype: DType) -> Any:
    """NumPy knows those of its own dtypes alone."""
    library = import_module("numpy" if dtypes.plain(dtype) is None else "ml_dtypes")
    return (library.finfo if dtype.is_float else library.iinfo)(dtype.numpy)


def converted(x: Value, dtype: DType) -> Value:
    """A float that an integer cannot hold becomes the nearest one that it can, and NaN becomes 0."""
    if x.dtype is dtype:
        return x
    if dtype is dtypes.bool_:
        return ~ox.equal(x, 0)
    x = x if dtype.is_complex else real(x)
    if not (x.dtype.is_float and dtype.is_integer):
        return ox.cast(x, dtype)
    limits, x = _limits(dtype), x if x.dtype is dtypes.float64 else ox.cast(x, dtypes.float32)
    bound = x.dtype.numpy.type(limits.max + 1)
    inside = ox.emit(
        "Clip", ox.where(is_nan(x), 0, x), limits.min, float(min(np.nextafter(bound, 0), limits.max))
    )
    if limits.max < 2**24:
        return ox.cast(inside, dtype)
    return ox.where(x >= float(bound), ox.constant(limits.max, dtype), ox.cast(inside, dtype))


@hlo("convert")
def convert(x: Value, *, result: Tensor) -> Value:
    return x if x.dtype is result.dtype else elementwise(partial(converted, dtype=result.dtype), x)


@hlo("bitcast_convert")
def bitcast_convert(x: Value, *, result: Tensor) -> Value:
    for dtype in {x.dtype, result.dtype} if x.dtype is not result.dtype else ():
        if dtype in dtypes.NARROW and not dtype.name.startswith("float8"):
            raise UnsupportedError(f"its program works on the bits of {dtype}")
    return bitcast(x, type=result.dtype)


@hlo("reduce_precision")
def reduce_precision(x: Value, *, exponent_bits: int, mantissa_bits: int) -> Value:
    """Rounds to the nearest even. What the exponent cannot hold becomes infinite or zero."""
    own, size = _limits(x.dtype), absolute(x)
    if mantissa_bits < own.nmant:
        bits, dropped = bitcast(size, type=unsigned(x.dtype)), own.nmant - mantissa_bits
        is_odd = ox.emit("BitwiseAnd", ox.emit("BitShift", bits, dropped, direction="RIGHT"), 1)
        bits = (bits + is_odd + (2 ** (dropped - 1) - 1)) / 2**dropped * 2**dropped
        size = ox.where(is_nan(x), x, bitcast(bits, type=x.dtype))
    if exponent_bits < own.nexp:
        bias = 2 ** (exponent_bits - 1) - 1
        size = ox.where(size >= 2.0 ** (bias + 1), math.inf, ox.where(size < 2.0 ** (1 - bias), 0, size))
    return _keeping_sign(lambda _: size)(x)
