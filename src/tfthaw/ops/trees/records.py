"""Finds the nodes in a file where each follows its length.

Following the lengths one by one in Python is slow. So NumPy finds the places that look like a node's start,
and a run in which each length leads to the next is taken in one step. A wrong guess costs only time.
"""

import struct
from array import array
from bisect import bisect_left

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import LimitError
from tfthaw.ops.trees.forest import MAX_NODES
from tfthaw.ops.trees.message_arrays import PADDING, Spans
from tfthaw.ops.trees.schemas import expect

_LENGTH = struct.Struct("<I")
_BYTES_AT_ONCE = 2**16  # larger temporaries would each get fresh pages from the system


def split_records(padded: bytes) -> Spans:
    data, size = np.frombuffer(padded, np.uint8), len(padded) - len(PADDING)
    bounds, position = array("q", [0]), 0
    while position < size:
        limit = min(position + _BYTES_AT_ONCE, size)
        starts = position + _likely_starts(data[position : limit + _LENGTH.size])
        ends = starts + _LENGTH.size + np.ndarray(size, "<u4", data, strides=1)[starts]
        run_ends = np.flatnonzero(ends != np.append(starts[1:], -1)).tolist()
        while position < limit:
            first = bisect_left(starts.data, position)
            if first < len(starts) and starts[first] == position:
                bounds.frombytes(ends[first : run_ends[bisect_left(run_ends, first)] + 1].tobytes())
            else:
                bounds.append(position + _LENGTH.size + _LENGTH.unpack_from(padded, position)[0])
            position = bounds[-1]
        if len(bounds) > MAX_NODES + 1:
            raise LimitError(f"it has more than {MAX_NODES:,} nodes")
    expect(position == size, "its last node is cut short")
    found = np.frombuffer(bounds, np.int64)
    return Spans(data, found[:-1] + _LENGTH.size, found[1:])


def _likely_starts(data: Array) -> Array:
    """A length from 1 to 65,535, and then the tag of a field that holds a message."""
    return np.flatnonzero((data[2:-2] | data[3:-1] | (data[4:] & 7 ^ 2) == 0) & (data[:-4] | data[1:-3] > 0))
