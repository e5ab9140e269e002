"""Bessel functions of order 0 and 1. All follow from I and K, of a real or an imaginary argument."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.ops.context import Context
from tfthaw.ops.registry import host_op, same_shape
from tfthaw.runtime.large import LARGE_INPUT
from tfthaw.runtime.large.function_tables import FunctionTable
from tfthaw.runtime.parallel import by_elements, by_tiles

SERIES_LIMIT = 2.0  # beyond this, the series of K cancels and its integral takes over
ASYMPTOTIC_LIMIT = 20.0  # beyond this, the asymptotic series of I is exact to the last digit
_SHORT_SERIES, _LONG_SERIES = 14, 40
_STEP, _POINTS = 0.22, 30  # of the trapezoid rule


def _series(order: int, z: Array, weights: list[float]) -> Array:
    """The power series of I, with a weight for each term."""
    coefficients = [w / (math.factorial(k) * math.factorial(k + order)) for k, w in enumerate(weights)]
    return np.asarray((z / 2) ** order * np.polyval(coefficients[::-1], z * z / 4))


def _small_i(order: int, z: Array, terms: int = _SHORT_SERIES) -> Array:
    return _series(order, z, [1.0] * terms)


def _small_k(order: int, z: Array) -> Array:
    digamma = np.cumsum([-np.euler_gamma, *(1 / np.arange(1, _SHORT_SERIES + 1))])
    weights = [(digamma[k] + digamma[k + order]) / 2 for k in range(_SHORT_SERIES)]
    common = _series(order, z, weights) - np.log(z / 2) * _small_i(order, z)
    return np.asarray(1 / z - common if order else common)


def _large_scaled_k(order: int, z: Array) -> Array:
    """exp(z) K(z), as an integral against a Gaussian."""
    total = np.zeros_like(z)
    for point in range(_POINTS):
        square = (point * _STEP) ** 2
        root = np.sqrt(1 + square / 2 / z)
        total += (2 if point else 1) * math.exp(-square) * (2 * square * root if order else 1 / root)
    return np.asarray(total * _STEP / np.sqrt(2 * z))


def _scaled_i(order: int, x: Array) -> Array:
    size = np.abs(x)
    ratios = [((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, _LONG_SERIES)]
    large = np.polyval(np.cumprod([1, *ratios])[::-1], 1 / size) / np.sqrt(2 * math.pi * size)
    small = _small_i(order, size, _LONG_SERIES) * np.exp(-size)
    return np.asarray(np.where(size < ASYMPTOTIC_LIMIT, small, large) * np.sign(x) ** order)


def _scaled_k(order: int, x: Array) -> Array:
    result = np.where(x < SERIES_LIMIT, _small_k(order, x) * np.exp(x), _large_scaled_k(order, x))
    return np.where(x <= 0, np.inf, result)


def _hankel(order: int, x: Array) -> Array:
    """J + iY, for positive numbers."""
    z = -1j * x
    k = np.where(x < SERIES_LIMIT, _small_k(order, z), _large_scaled_k(order, z) * np.exp(-z))
    return np.asarray(2 / math.pi * (-1j) ** (order + 1) * k)


def _j(order: int, x: Array) -> Array:
    small = (_small_i(order, 1j * x) * (-1j) ** order).real
    return np.where(np.abs(x) < SERIES_LIMIT, small, _hankel(order, np.abs(x)).real * np.sign(x) ** order)


_FUNCTIONS: dict[str, Callable[[int, Array], Array]] = {
    "BesselI{}": lambda order, x: _scaled_i(order, x) * np.exp(np.abs(x)),
    "BesselI{}e": _scaled_i,
    "BesselK{}": lambda order, x: np.where(x <= 0, np.inf, _scaled_k(order, x) * np.exp(-x)),
    "BesselK{}e": _scaled_k,
    "BesselJ{}": _j,
    "BesselY{}": lambda order, x: np.where(x <= 0, -np.inf, _hankel(order, x).imag),
}
_BY_NAME = {name.format(n): partial(compute, n) for name, compute in _FUNCTIONS.items() for n in (0, 1)}
_TABLES = {name: FunctionTable(compute) for name, compute in _BY_NAME.items()}


@host_op(*_BY_NAME, shapes=same_shape)
def bessel(x: Array, *, context: Context) -> Array:
    if x.dtype == np.float32 and x.size >= LARGE_INPUT:
        result = np.empty(x.shape, x.dtype)
        by_tiles(lambda results, tiles: _TABLES[context.op](*tiles, *results), [result], [x], weight=1 / 2)
        return result
    return by_elements(lambda part: _BY_NAME[context.op](part.astype(np.float64)), x)
