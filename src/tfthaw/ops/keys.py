"""Integer stand-ins for elements and for rows of indices, which host kernels sort and group by."""

import math

import numpy as np

from tfthaw.dtypes import Array

_SPARE_SLOTS = 4096  # integers are looked up in a table if it is not much longer than they are many


def first_seen(x: Array) -> tuple[Array, Array]:
    """For a vector: where each distinct element first occurs, and each element's number in that order."""
    if x.dtype == object:
        items = x.tolist()
        numbering = {item: number for number, item in enumerate(dict.fromkeys(items))}
        x = np.fromiter(map(numbering.__getitem__, items), np.int64, len(items))
    if x.size and x.dtype.kind in "iu":
        low, high = x.min(), x.max()
        if (length := int(high) - int(low) + 1) <= 4 * x.size + _SPARE_SLOTS:
            slots = x if low == 0 else np.subtract(x, low, dtype=np.int64, casting="unsafe")
            table = np.full(length, x.size)
            np.minimum.at(table, slots, np.arange(x.size))
            firsts = np.sort(table[table < x.size])
            table[slots[firsts]] = np.arange(len(firsts))
            return firsts, table.take(slots)
    comparable = x.astype(np.float32) if x.dtype.kind == "V" else x
    _, firsts, numbers = np.unique(comparable, return_index=True, return_inverse=True, equal_nan=False)
    order = np.argsort(firsts)
    renumbered = np.empty_like(order)
    renumbered[order] = np.arange(len(order))
    return firsts[order], renumbered[numbers]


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


def splits_of(lengths: Array) -> Array:
    splits = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=splits[1:])
    return splits


def row_of_each(lengths: Array) -> Array:
    return np.arange(len(lengths)).repeat(lengths)


def ranges(starts: Array | int, lengths: Array) -> Array:
    """The ranges with these starts and lengths, one after the other."""
    splits = splits_of(lengths)
    return np.asarray(np.arange(splits[-1]) + (starts - splits[:-1]).repeat(lengths))
