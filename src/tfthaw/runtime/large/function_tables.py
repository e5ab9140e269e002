"""A smooth function of a float32 as a table of cubics, which is derived from its formula in float64.

The sign, the exponent and the first bits of the mantissa choose the cubic, and the rest is its argument.
Where no cubic is exact to the last digit, as near a pole or a root, the formula is used.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from tfthaw.dtypes import Array

_LOW_BITS = 14
_STEP = np.float32(2.0**-_LOW_BITS)
_COVERED = np.array([2.0**-20, 2.0**16], np.float32)  # in size; and zero
_FITTED, _CHECKED = [0, 0.25, 0.75, 1 - _STEP], [0.125, 0.5, 0.875]  # places within an interval
_TOLERANCE = 2.0**-25
_SIZES = 1e-20, 1e30  # of results; beyond them, a coefficient might leave the normal numbers


class FunctionTable:
    """Like a ufunc, it takes the result to fill after its operand."""

    def __init__(self, formula: Callable[[Array], Array]) -> None:
        self._formula = formula  # for vectors of float64

    @cached_property
    def _coefficients(self) -> Array:
        """Zeros stand for no cubic. Most are never touched, and so take no memory."""
        positive = np.append(0, np.arange(*_COVERED.view(np.int32) >> _LOW_BITS))
        intervals = np.append(positive, positive + (1 << 31 - _LOW_BITS))
        places = np.array(_FITTED + _CHECKED, np.float64)
        bits = (intervals << _LOW_BITS) + (places / _STEP).astype(np.int64)[:, None]
        points = bits.astype(np.uint32).view(np.float32).astype(np.float64)
        values = np.array([self._formula(row) for row in points])
        powers = np.vander(places, len(_FITTED), increasing=True)
        cubics = np.einsum("ij,jk", np.linalg.inv(powers[: len(_FITTED)]), values[: len(_FITTED)] - values[0])
        cubics[0] = values[0]
        least, error = abs(values).min(0), abs(np.einsum("ij,jk", powers, cubics) - values).max(0)
        holds = (error < _TOLERANCE * least) & (np.ptp(values, 0) < least)
        holds &= (least > _SIZES[0]) & (least < _SIZES[1])
        table = np.zeros((len(_FITTED), 1 << 32 - _LOW_BITS), np.float32)
        table[:, intervals[holds]] = cubics[:, holds]
        return table

    def __call__(self, x: Array, out: Array | None = None) -> Array:
        rows = np.right_shift(x.view(np.uint32), _LOW_BITS, np.empty(x.shape, np.intp))
        term = np.bitwise_and(x.view(np.int32), (1 << _LOW_BITS) - 1)
        place, term = term.astype(np.float32), term.view(np.float32)
        place *= _STEP
        *others, highest = self._coefficients
        result: Array = highest.take(rows, None, out, "wrap")  # the quickest mode
        for coefficients in reversed(others):
            result *= place
            result += coefficients.take(rows, None, term, "wrap")
        if (missing := np.flatnonzero(result == 0)).size:
            result.put(missing, self._formula(x.take(missing).astype(np.float64)))
        return result
