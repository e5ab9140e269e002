"""Functions that ONNX lacks, as formulas that keep the precision of float32 and float64."""

import math
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Value

absolute, exp, log, sqrt = (partial(ox.emit, name) for name in ("Abs", "Exp", "Log", "Sqrt"))

MODERATE = math.sqrt(np.finfo(np.float32).max)
# By dtype: where erfc leaves the normal numbers, and the degree of a polynomial that is exact up to there.
_ERFC_FIT = {dtypes.float32: (9.3, 8), dtypes.float64: (26.5, 22)}
_ERF_SERIES = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(12)]


def polynomial(coefficients: Sequence[float], x: Value) -> Value:
    """The constant term comes first."""
    result = ox.constant(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        result = result * x + coefficient
    return result


def is_moderate(x: Value) -> Value:
    """Whether every element is a number below MODERATE in size. It takes one quick pass."""
    return ox.emit("ReduceSumSquare", x, keepdims=0) < math.inf


def has_sign_bit(x: Value) -> Value:
    """True of negative numbers and of -0."""
    return (x < 0) | (1 / x < 0)


def round_half_away(x: Value) -> Value:
    """Halves go away from zero, where ONNX's Round takes them to the even number."""
    magnitude = absolute(x)
    whole = ox.emit("Floor", magnitude)
    return ox.emit("Sign", x) * (whole + ox.cast(magnitude - whole >= 0.5, x.dtype))


def log1p(x: Value) -> Value:
    """Adds back what rounding takes from the sum. That matters near 0 only."""
    near_zero = ox.emit("Clip", x, -0.5, 1)
    total = 1 + near_zero
    return log(1 + x) + (near_zero - (total - 1)) / total


def expm1(x: Value) -> Value:
    return ox.emit("Max", ox.emit("Tanh", 0.5 * x) * (exp(x) + 1), -1)


@cache
def _erfc_fit(limit: float, degree: int) -> tuple[list[float], float, float]:
    """erfc(x) * exp(x * x) / t is smooth in t = 2 / (2 + x). Gives its polynomial in `offset + scale * t`."""
    from numpy.polynomial import Chebyshev, chebyshev

    def smooth(points: Array) -> Array:
        return np.array([math.erfc(x := 2 / t - 2) * math.exp(x * x) / t for t in points])

    fit = Chebyshev.interpolate(smooth, degree, [2 / (2 + limit), 1])
    offset, scale = fit.mapparms()
    return chebyshev.cheb2poly(fit.coef).tolist(), float(offset), float(scale)


def _upper_tail(x: Value) -> Value:
    """erfc, for numbers that are not negative."""
    coefficients, offset, scale = _erfc_fit(*_ERFC_FIT[x.dtype])
    t = 2 / (2 + x)
    return t * exp(-x * x) * polynomial(coefficients, offset + scale * t)


def erfc(x: Value) -> Value:
    mirror = 2 * ox.cast(x < 0, x.dtype)  # arithmetic is several times faster than Where
    return mirror + (1 - mirror) * _upper_tail(absolute(x))


def erf(x: Value) -> Value:
    size = absolute(x)
    return ox.where(
        size >= 0.5, ox.emit("Sign", x) * (1 - _upper_tail(size)), x * polynomial(_ERF_SERIES, x * x)
    )
