"""Runs trees with more tests on sums than `sums` computes beforehand. TreeEnsemble has no such test.

All rows and trees descend a level at a time, and only the sums on a row's paths are computed.
"""

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import LimitError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.array.scatter import occurrences
from tfthaw.ops.common.grouping import row_of_each, splits_of
from tfthaw.ops.common.indices import arange, flat
from tfthaw.ops.trees.forest import Forest, Splits, Test

MAX_MEMBERSHIP_BYTES = 2**30


def descend(forest: Forest, table: Value) -> Value:
    """[rows, trees] in int64: the leaf that each row reaches."""
    (roots, children), splits = forest.trees, forest.splits
    count, height = len(children), ox.size_of(table, 0)
    if not count:
        return ox.expand(ox.constant(~roots[np.newaxis]), [height, 1])
    shape = ox.vector(height, len(roots))
    cells, width = flat(ox.emit("Pad", table, [0, 0, 0, 1])), ox.static_size(table, 1) + 1
    row_starts = flat(ox.expand(ox.unsqueeze(arange(height) * width, 1), shape))
    is_sum, is_among = splits.tests == Test.SUM_AT_LEAST, splits.tests == Test.AMONG

    def by_split(part: Array) -> Value:
        """The extra element is for the rows that have reached a leaf."""
        return ox.constant(np.pad(part, (0, 1)))

    columns = by_split(np.where(is_sum, width - 1, splits.columns))  # a sum starts from the column of zeros
    term_counts, term_ends = by_split(splits.item_counts * is_sum), by_split(splits.item_counts.cumsum())
    items, weights = ox.constant(splits.items), ox.constant(splits.weights)
    thresholds = by_split(np.where(is_among, np.nan, splits.thresholds))
    members, member_starts, last_members = _memberships(splits)
    # The leaves are numbered after the splits here, and each leads to itself.
    leaves = np.arange(count, count + forest.leaf_counts.sum())
    following = ox.constant(np.concatenate([_after_splits(children.ravel(), count), leaves.repeat(2)]))

    def step(_: Value, nodes: Value) -> list[Value]:
        here = ox.emit("Min", nodes, count)
        x = _take(cells, row_starts + _take(columns, here))
        counts = _take(term_counts, here)
        ends = ox.emit("CumSum", counts, 0)
        total = ox.emit("ReduceSum", counts, keepdims=0)
        owners = ox.emit("CumSum", ox.slice_axis(occurrences(ends, total + 1), 0, 0, -1), 0)
        terms = _take(_take(term_ends, here) - ends, owners) + arange(total)
        products = _take(cells, _take(row_starts, owners) + _take(items, terms)) * _take(weights, terms)
        x = ox.emit("ScatterElements", x, owners, products, reduction="add")  # in order, as the library adds
        passes = x >= _take(thresholds, here)
        if splits.passes_nan.any():
            passes = passes | (ox.emit("IsNaN", x) & _take(by_split(splits.passes_nan), here))
        if is_among.any():
            category = ox.as_int64(ox.where(_take(by_split(is_among), here), x, 0))
            place = ox.emit("Min", category, _take(by_split(last_members), here))
            passes = passes | _take(ox.constant(members), _take(by_split(member_starts), here) + place)
        return [_take(following, nodes + nodes + ox.as_int64(passes))]

    first = flat(ox.expand(ox.constant(_after_splits(roots, count)), shape))
    (reached,) = ox.scan(ox.constant(int(forest.trees.levels().max()) + 1), step, [first])
    return ox.reshape(reached, shape) - count


def _after_splits(nodes: Array, count: int) -> Array:
    return np.where(nodes < 0, count + ~nodes, nodes)


def _take(vector: Value, places: Value) -> Value:
    """For single elements, this is several times faster than Gather."""
    return ox.emit("GatherElements", vector, places)


def _memberships(splits: Splits) -> tuple[Array, Array, Array]:
    """A run of flags for each split, by category: all runs, where each starts, and its last place.

    A run starts and ends with False.
    """
    owners = row_of_each(splits.item_counts)
    is_category = splits.tests[owners] == Test.AMONG
    owners, categories = owners[is_category], splits.items[is_category]
    lasts = np.zeros(len(splits.tests), np.int64)
    np.maximum.at(lasts, owners, categories + 1)
    starts = splits_of(lasts + 1)
    if starts[-1] > MAX_MEMBERSHIP_BYTES:
        raise LimitError(f"its tests on categories would take more than {MAX_MEMBERSHIP_BYTES:,} bytes")
    flags = np.zeros(starts[-1], bool)
    flags[starts[owners] + categories] = True
    return flags, starts[:-1], lasts
