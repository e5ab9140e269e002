"""Integer stand-ins for elements and for rows of indices, which host kernels sort and group by."""

import itertools
import math
import os
from collections.abc import Sequence

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.runtime.parallel import parts_of

_FEW_RUNS = 6  # sorting them by length would take longer than it saves
_SPARE_SLOTS = 4096  # integers are looked up in a table if it is not much longer than they are many


def _first_in_slot(slots: Array, length: int) -> Array:
    table = np.full(length, len(slots))
    np.minimum.at(table, slots, np.arange(len(slots)))
    return table


def _first_by_hashing(x: Array) -> Array:
    """For each integer, where it first occurs. Those that lose their slot to another try again."""
    bits = len(x).bit_length()
    slots = x * np.uint64(
        int.from_bytes(os.urandom(8)) | 1
    )  # no input can be made to collide, round after round
    slots >>= 64 - bits
    slots = slots.view(np.int64)
    firsts = _first_in_slot(slots, 1 << bits).take(slots)
    if len(lost := np.flatnonzero(x.take(firsts) != x)):
        firsts[lost] = lost.take(_first_by_hashing(x.take(lost)))
    return firsts


def _first_of_each(x: Array) -> Array:
    if x.dtype == object:
        seen: dict[bytes, int] = {}
        return np.fromiter(map(seen.setdefault, x.tolist(), itertools.count()), np.int64, len(x))
    if x.dtype.kind in "iub":
        return _first_by_hashing(x.astype(np.int64, copy=False).view(np.uint64))
    if x.dtype.kind != "c":
        bits = (x.astype(np.float64) + 0).view(np.uint64)  # the sum makes one of 0 and -0
        return np.where(x == x, _first_by_hashing(bits), np.arange(len(x)))
    _, firsts, numbers = np.unique(x, return_index=True, return_inverse=True, equal_nan=False)
    return firsts.take(numbers)


def first_seen(x: Array) -> tuple[Array, Array]:
    """For a vector: where each distinct element first occurs, and each element's number in that order."""
    if x.dtype.kind == "i" and len(x) and x.min() >= 0 and (high := int(x.max())) < len(x) + _SPARE_SLOTS:
        slots, table = x, _first_in_slot(x, high + 1)
        firsts = np.sort(table[table < len(x)])
    else:
        slots, table = _first_of_each(x), np.arange(len(x))
        firsts = np.flatnonzero(slots == table)
    table[slots.take(firsts)] = np.arange(len(firsts))
    return firsts, table.take(slots)


def ranks(x: Array) -> Array:
    """Numbers that sort and compare as the elements of a vector do."""
    firsts, numbers = first_seen(x)
    return np.argsort(np.argsort(x[firsts]))[numbers]


def row_keys(rows: Array) -> Array:
    """Numbers that sort and compare as the rows of an int64 matrix do."""
    keys = np.zeros(len(rows), np.int64)
    if not rows.size:
        return keys
    bounds = [(int(column.min()), int(column.max())) for column in rows.T]
    if math.prod(high - low + 1 for low, high in bounds) >= 2**63:
        return np.unique(rows, axis=0, return_inverse=True)[1].reshape(-1)
    for column, (low, high) in zip(rows.T, bounds, strict=True):
        keys *= high - low + 1
        keys += column - low
    return keys


def run_starts(keys: Array) -> Array:
    """Where each run of equal keys begins."""
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    return np.flatnonzero(is_first)


def stable_order(keys: Array, limit: int) -> Array:
    """`argsort` for integers in [0, limit). NumPy is far faster on 16 bits, or with no order to keep."""
    if limit <= 2**16:
        return np.argsort(keys.astype(np.uint16), kind="stable")
    if limit * len(keys) >= 2**62:
        return np.argsort(keys, kind="stable")
    bits = len(keys).bit_length()
    return np.asarray(np.sort(keys.astype(np.int64) << bits | np.arange(len(keys))) & (2**bits - 1))


def runs_by_length(keys: Array, width: int) -> list[Array]:
    """The positions of the runs of equal keys, in matrices whose columns are runs of one length.

    Each matrix is small enough for rows of `width` elements at its positions to stay in the cache.
    """
    starts = run_starts(keys)
    if len(starts) <= _FEW_RUNS:
        return [np.arange(*run)[:, None] for run in itertools.pairwise([*starts.tolist(), len(keys)])]
    lengths = np.diff(starts, append=len(keys))
    by_length = stable_order(lengths, lengths.max(initial=0) + 1)
    starts, lengths = starts.take(by_length), lengths.take(by_length)
    found, firsts, steps = [], run_starts(lengths), np.arange(lengths[-1])[:, None]
    groups = itertools.pairwise([*firsts.tolist(), len(starts)])
    for (first, end), length in zip(groups, lengths.take(firsts).tolist(), strict=True):
        found += [starts[first:end][part] + steps[:length] for part in parts_of(end - first, length * width)]
    return found


def splits_of(lengths: Array) -> Array:
    splits = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=splits[1:])
    return splits


def row_lengths(splits: Array, total: int | None = None) -> Array:
    """Checks that the splits rise from 0, and end at `total`."""
    if splits.ndim == 1 and len(splits) and splits[0] == 0 and total in (None, splits[-1]):
        lengths = splits[1:] - splits[:-1]
        if lengths.min(initial=0) >= 0:
            return lengths.astype(np.int64, copy=False)
    raise ExecutionError(f"the row splits {splits} must rise from 0 to the number of values")


def row_of_each(lengths: Array) -> Array:
    return np.arange(len(lengths)).repeat(lengths)


def ranges(starts: Array | int, lengths: Array) -> Array:
    """The ranges with these starts and lengths, one after the other."""
    splits = splits_of(lengths)
    return np.asarray(np.arange(splits[-1]) + (starts - splits[:-1]).repeat(lengths))


def unravel(places: Array, sizes: Sequence[int]) -> Array:
    """A row of indices for each position in row-major order."""
    indices = np.zeros((len(places), len(sizes)), np.int64)
    for axis in range(len(sizes) - 1, 0, -1):
        if sizes[axis] > 1:
            outer = places // sizes[axis]  # NumPy divides far faster than it takes remainders
            np.subtract(places, outer * sizes[axis], out=indices[:, axis])
            places = outer
    indices[:, :1] = places[:, None]
    return indices
