"""Decision trees as flat arrays, whichever library wrote them."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import LimitError
from tfthaw.onnx.legalize.kernels import MAX_DEPTH

MAX_NODES = 2**25  # so that float32 can number the leaves of a tree


class Test(IntEnum):
    """What a split asks of a row. The first three have the numbers of TreeEnsemble's modes."""

    AT_LEAST = 2  # its value in the column is at least the threshold
    DIFFERS = 5  # its value is not the threshold
    AMONG = 6  # its value is one of the items, which are whole numbers from 1
    SUM_AT_LEAST = 7  # the weighted sum of the columns that the items name is at least the threshold


class Trees(NamedTuple):
    """A node is given by its number among the splits, or as `~n` for the leaf with the number n."""

    roots: Array
    children: Array  # [splits, 2]: where a row goes that fails the test, and one that passes

    def levels(self) -> Array:
        """How many splits lie above each split."""
        levels, nodes = np.zeros(len(self.children), np.int32), self.roots
        for level in range(MAX_DEPTH + 1):
            if not (nodes := nodes[nodes >= 0]).size:
                return levels
            levels[nodes], nodes = level, self.children[nodes].ravel()
        raise LimitError(f"one of its trees is more than {MAX_DEPTH:,} levels deep")


class Splits(NamedTuple):
    """An element for each split, except that the items of all splits follow each other."""

    tests: Array
    columns: Array
    thresholds: Array  # of the table's dtype
    passes_nan: Array
    item_counts: Array
    items: Array
    weights: Array  # for each item


class Forest(NamedTuple):
    """Trees that read a table of floats, with a row for each example."""

    trees: Trees
    splits: Splits
    leaf_counts: Array  # for each tree; its leaves follow those of the tree before


class Scores(NamedTuple):
    """What each leaf adds to a row of `width` sums."""

    width: int
    values: Array  # [leaves, width], or [leaves] if each adds to one sum only
    targets: Array | None = None  # which sum that is
