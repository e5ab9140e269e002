"""Binary search for many values at once."""

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.runtime.parallel import by_tiles

_LONGEST_SCAN = 48  # up to this many boundaries, comparing with each beats a binary search
_FEW_VALUES = 2000


def count_before(rows: Array, values: Array, counts_equal: bool) -> Array:
    """For each value, how many boundaries of its sorted row come before it. NaN equals them all."""
    if len(rows) == 1 and values.size < _FEW_VALUES and rows.dtype.kind in "iuf":
        found: Array = rows[0].searchsorted(values, "right" if counts_equal else "left")
        found[values != values] = rows.size * counts_equal
        return found
    precedes, width = np.less_equal if counts_equal else np.less, rows.shape[1]
    flat, starts = rows.reshape(-1), np.arange(len(rows))[:, None] * width

    def scan(results: list[Array], tiles: list[Array]) -> None:
        some, *columns = tiles
        counts = np.zeros(some.shape, np.uint8)
        for column in columns:
            counts += precedes(column, some).view(np.uint8)
        results[0][...] = counts

    def bisect(results: list[Array], tiles: list[Array]) -> None:
        """All values take each step together, so no branch depends on one."""
        some, firsts = tiles
        places, left = firsts.copy(), width
        while half := left // 2:
            places += precedes(flat[half:].take(places), some) * half
            left -= half
        results[0][...] = places + precedes(flat.take(places), some) - firsts

    found = np.zeros(values.shape, np.int32 if width < 2**31 else np.int64)
    if width <= _LONGEST_SCAN and values.size >= _FEW_VALUES:
        by_tiles(scan, [found], [values, *(flat if len(rows) == 1 else rows.T[:, :, None])])
    elif width:
        by_tiles(bisect, [found], [values, starts])
    found[values != values] = width * counts_equal
    return found
