"""How far one side's array is from the other's."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.measure.calls import type_of

_TOLERANCES = {"float64": 1e-6, "complex128": 1e-6, "float32": 1e-3, "complex64": 1e-3, "float16": 2e-2}
_OF_NARROWER_FLOATS = 0.1
_CHUNK = 2**20  # elements at a time, so that no temporary is the size of the tensor


@dataclass(frozen=True)
class Deviation:
    """Of one output or layer. The numbers are None where the two cannot be set side by side."""

    name: str
    same: bool
    type_a: str | None  # None if that side lacks it
    type_b: str | None
    error: float | None = None  # the largest relative one, for floats
    tolerance: float | None = None
    largest_difference: float | None = None
    differing: int | None = None  # elements, beyond the tolerance
    size: int | None = None


def deviation(name: str, a: Array | None, b: Array | None, tolerance: float | None) -> Deviation:
    """An element's error is its difference over its magnitude, or over the median one if that is larger.

    So rounding near zero counts for little, and one huge element hides nothing in the others.
    """
    types = [None if array is None else type_of(array) for array in (a, b)]
    if a is None or b is None or a.shape != b.shape or (a.dtype == object) != (b.dtype == object):
        return Deviation(name, False, types[0], types[1])
    is_same_type = a.dtype == b.dtype
    if not (_is_float(a) or _is_float(b)):
        count = int(np.count_nonzero(a != b))
        return Deviation(name, is_same_type and not count, types[0], types[1], differing=count, size=a.size)
    if tolerance is None:
        tolerance = max(_TOLERANCES.get(x.dtype.name, _OF_NARROWER_FLOATS) for x in (a, b) if _is_float(x))
    wide = np.complex128 if "c" in (a.dtype.kind, b.dtype.kind) else np.float64
    chunks = [
        (a.reshape(-1)[n : n + _CHUNK], b.reshape(-1)[n : n + _CHUNK]) for n in range(0, a.size, _CHUNK)
    ]
    count, error, largest = 0, 0.0, 0.0
    with np.errstate(all="ignore"):
        floor = min(_typical(a, wide), _typical(b, wide))
        for x, y in ((x.astype(wide), y.astype(wide)) for x, y in chunks):
            distance = np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, np.abs(x - y))
            errors = distance / np.maximum(np.maximum(np.abs(x), np.abs(y)), floor)
            errors = np.where(distance == 0, 0, np.where(np.isfinite(errors), errors, math.inf))
            count += int(np.count_nonzero(errors > tolerance))
            error = max(error, float(errors.max()))
            largest = max(largest, float(np.where(np.isnan(distance), math.inf, distance).max()))
    return Deviation(
        name, is_same_type and not count, types[0], types[1], error, tolerance, largest, count, a.size
    )


def _is_float(array: Array) -> bool:
    return array.dtype.kind in "fc" or "float" in array.dtype.name


def _typical(array: Array, wide: type) -> float:
    """The median magnitude, of at most a chunk of evenly spaced elements that are finite and not 0."""
    sizes = np.abs(array.reshape(-1)[:: 1 + array.size // _CHUNK].astype(wide))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(sizes)) if sizes.size else 0.0
