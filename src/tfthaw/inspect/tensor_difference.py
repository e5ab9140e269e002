"""By how much two arrays of one shape differ."""

from __future__ import annotations

import numpy as np

from tfthaw.dtypes import Array

_CHUNK = 2**18  # elements at a time, so that no temporary is the size of the tensor


def measure(a: Array, b: Array, tolerance: float) -> tuple[int, float | None]:
    """How many elements differ by more than `tolerance`, and the largest absolute difference.

    Strings and variants have no distance. NaN equals NaN, and is at a distance of NaN from all else.
    """
    a, b = a.reshape(-1), b.reshape(-1)
    if a.dtype == object or b.dtype == object:
        return int(np.count_nonzero(a != b)) if a.dtype == b.dtype else a.size, None
    count, largest = 0, []
    for start in range(0, a.size, _CHUNK):
        x, y = a[start : start + _CHUNK], b[start : start + _CHUNK]
        if x.dtype != y.dtype or x.tobytes() != y.tobytes():
            distance = _distance(x, y)
            count += distance.size - int(np.count_nonzero(distance <= tolerance))
            largest.append(distance.max())
    return count, np.max(largest).item() if largest else 0


def _distance(a: Array, b: Array) -> Array:
    if a.dtype.kind in "biu" and b.dtype.kind in "biu" and np.result_type(a, b).kind != "f":
        # Exact for all of int64, where floats would round and a signed difference could overflow.
        exact: Array = np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64)
        return exact
    with np.errstate(all="ignore"):
        if a.dtype.kind == "c" or b.dtype.kind == "c":
            planes: Array = np.hypot(_distance(a.real, b.real), _distance(a.imag, b.imag))
            return planes
        a, b = a.astype(np.float64), b.astype(np.float64)
        distance: Array = np.abs(a - b)
    distance[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
    return distance
