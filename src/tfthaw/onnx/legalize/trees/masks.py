"""Runs an ensemble of small trees with bit masks. TreeEnsemble's kernel mispredicts a branch at each level.

Each tree has a word with a bit for each leaf, from left to right. A split whose test holds clears the bits of
its left subtree, and the lowest bit that remains is the row's leaf (the QuickScorer method). The thresholds
cut each column into intervals, and a table has the words of all trees for each interval.
"""

from functools import partial, reduce

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Node, Value
from tfthaw.onnx.legalize.trees.ensemble import Ensemble, ranks
from tfthaw.onnx.matching import expect

MAX_LEAVES = 32  # of a tree
MIN_TREES_PER_COLUMN = 4  # with fewer, the steps for each column cost more than they save
MAX_COLUMNS = 48
MAX_TABLE_BYTES = 2**26

_ALL = np.uint32(2**32 - 1)
_DE_BRUIJN, _SHIFT = 0x077CB531, 27  # the product with a power of two has distinct top bits for each


def with_masks(node: Node) -> Value:
    ensemble = Ensemble.of(node)
    count = len(ensemble.roots)
    expect(len(ensemble.children) < count * MAX_LEAVES and np.isfinite(ensemble.weights).all())
    columns = np.flatnonzero(np.bincount(ensemble.columns))
    expect(len(columns) <= min(count / MIN_TREES_PER_COLUMN, MAX_COLUMNS))
    trees, masks, leaves = _masks(ensemble)
    targets = ensemble.targets[leaves]
    expect((targets == targets[:, :1]).all() and count * ensemble.width * 4 <= MAX_TABLE_BYTES)
    limits, tables = _tables(ensemble, columns, trees, masks)
    weights = np.zeros((MAX_LEAVES, count), np.float32)
    order = (np.uint32(_DE_BRUIJN) << np.arange(MAX_LEAVES, dtype=np.uint32)) >> _SHIFT
    weights[order] = ensemble.weights[leaves.T]

    intervals = ranks(ox.emit("Gather", ox.transpose(ensemble.x, (1, 0)), columns), limits)
    # BitwiseAnd takes one element at a time, so an element holds the words of two trees.
    rows = (
        ox.emit("Gather", ox.constant(_paired(table)), ox.emit("Gather", intervals, n))
        for n, table in enumerate(tables)
    )
    pairs = reduce(partial(ox.emit, "BitwiseAnd"), rows)
    halves = pairs, ox.emit("BitShift", pairs, MAX_LEAVES, direction="RIGHT")
    words = ox.slice_axis(
        ox.emit("Concat", *(ox.cast(half, dtypes.uint32) for half in halves), axis=1), 1, 0, count
    )
    lowest = ox.emit("BitwiseAnd", words, 0 - words)
    slots = ox.cast(ox.emit("BitShift", lowest * _DE_BRUIJN, _SHIFT, direction="RIGHT"), dtypes.int32)
    reached = ox.emit("GatherElements", ox.constant(weights), slots, axis=0)
    if (
        ensemble.width == 1
    ):  # a MatMul would give the session threads, which cost these steps more than they save
        return ox.emit("ReduceSum", reached, [1])
    return reached @ ox.constant(np.float32(targets[:, :1] == np.arange(ensemble.width)))


def _paired(table: Array) -> Array:
    """The first half of the columns in the low bits, and the second in the high ones."""
    halves = np.pad(table, [(0, 0), (0, table.shape[1] % 2)]).reshape(len(table), 2, -1)
    return np.stack([halves[:, 0], halves[:, 1]], 2).view("<u8")[..., 0]


def _masks(ensemble: Ensemble) -> tuple[Array, Array, Array]:
    """The tree and the mask of each split, and [trees, MAX_LEAVES] with the leaf for each bit."""
    trees, levels = ensemble.levels(MAX_LEAVES)
    lefts, rights = ensemble.children.T
    # The leaves have the last elements of these, which is where `~n` points.
    counts = np.ones(len(trees) + len(ensemble.weights), np.int64)  # of the leaves below a node
    firsts = np.zeros_like(counts)  # the bit of the leftmost of them
    for splits in reversed(levels):
        counts[splits] = counts[lefts[splits]] + counts[rights[splits]]
    expect(counts.max() <= MAX_LEAVES)
    for splits in levels:
        firsts[lefts[splits]], firsts[rights[splits]] = firsts[splits], firsts[splits] + counts[lefts[splits]]
    parents, sides = np.nonzero(ensemble.children < 0)
    ends, leaves = ensemble.children[parents, sides], np.empty((len(ensemble.roots), MAX_LEAVES), np.int64)
    leaves[trees[parents]] = ~ends[:, np.newaxis]  # any leaf of its tree will do for a spare bit
    leaves[trees[parents], firsts[ends]] = ~ends
    return trees, (~((1 << firsts[rights]) - (1 << firsts[lefts]))).astype(np.uint32), leaves


def _tables(
    ensemble: Ensemble, columns: Array, trees: Array, masks: Array
) -> tuple[list[Array], list[Array]]:
    """For each column, where its intervals start, and a row of words for each. Row 0 is for NaN."""
    features, thresholds, count = ensemble.columns, ensemble.thresholds, len(ensemble.roots)
    is_ordered, owners, members = ~np.isnan(thresholds), ensemble.owners, ensemble.members
    limits, tables, room = [], [], MAX_TABLE_BYTES
    for column in columns:
        ordered, is_here = np.flatnonzero(is_ordered & (features == column)), features[owners] == column
        listed, listers = members[is_here], owners[is_here]
        lowest = np.array([-np.inf], np.float32)
        starts = np.unique(
            np.concatenate([lowest, thresholds[ordered], listed, np.nextafter(listed, np.inf)])
        )
        expect((room := room - (len(starts) + 1) * count * 4) >= 0)
        table = np.full((len(starts) + 1, count), _ALL)
        np.bitwise_and.at(
            table, (starts.searchsorted(thresholds[ordered]) + 1, trees[ordered]), masks[ordered]
        )
        np.bitwise_and.accumulate(table, axis=0, out=table)
        np.bitwise_and.at(table, (starts.searchsorted(listed) + 1, trees[listers]), masks[listers])
        with_nan = np.flatnonzero((features == column) & ensemble.passes_nan)
        np.bitwise_and.at(table[0], trees[with_nan], masks[with_nan])
        limits.append(starts)
        tables.append(table)
    return limits, tables
