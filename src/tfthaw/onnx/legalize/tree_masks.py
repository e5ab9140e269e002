"""Runs an ensemble of small trees with bit masks. TreeEnsemble's kernel mispredicts a branch at each level.

Each tree has a word with a bit for each leaf, from left to right. A split whose test holds clears the bits of
its left subtree, and the lowest bit that remains is the row's leaf (the QuickScorer method). The thresholds
cut each column into intervals, and a table has the words of all trees for each interval.
"""

from functools import partial, reduce
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Node, Value
from tfthaw.onnx.matching import expect

MAX_LEAVES = 32  # of a tree
MIN_TREES_PER_COLUMN = 4  # with fewer, the steps for each column cost more than they save
MAX_COLUMNS = 48
MAX_TABLE_BYTES = 2**26

_AT_LEAST, _MEMBER = 2, 6
_ALL = np.uint32(2**32 - 1)
_DE_BRUIJN, _SHIFT = 0x077CB531, 27  # the product with a power of two has distinct top bits for each


def with_masks(node: Node) -> Value | None:
    if node.op_type != "TreeEnsemble" or node.kernel:
        return None
    (x,), attrs = node.operands(), node.attrs
    columns, count = np.unique(attrs["nodes_featureids"]), len(attrs["tree_roots"])
    expect(x.dtype is dtypes.float32 and len(columns) <= min(count / MIN_TREES_PER_COLUMN, MAX_COLUMNS))
    expect(len(attrs["nodes_modes"]) < count * MAX_LEAVES and np.isfinite(attrs["leaf_weights"]).all())
    expect(np.isin(attrs["nodes_modes"], (_AT_LEAST, _MEMBER)).all())
    trees, masks, leaves = _masks(attrs)
    targets = attrs["leaf_targetids"][leaves]
    expect((targets == targets[:, :1]).all() and count * attrs["n_targets"] * 4 <= MAX_TABLE_BYTES)
    limits, tables = _tables(attrs, columns, trees, masks)

    intervals = ox.cast(ox.transpose(_search(x, columns, limits), (1, 0)), dtypes.int32)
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
    weights = np.zeros((MAX_LEAVES, count), np.float32)
    weights[(np.uint32(_DE_BRUIJN) << np.arange(MAX_LEAVES, dtype=np.uint32)) >> _SHIFT] = attrs[
        "leaf_weights"
    ][leaves.T]
    reached = ox.emit("GatherElements", ox.constant(weights), slots, axis=0)
    return ox.emit(
        "MatMul", reached, ox.constant(np.float32(targets[:, :1] == np.arange(attrs["n_targets"])))
    )


def _paired(table: Array) -> Array:
    """The first half of the columns in the low bits, and the second in the high ones."""
    halves = np.pad(table, [(0, 0), (0, table.shape[1] % 2)]).reshape(len(table), 2, -1)
    return np.stack([halves[:, 0], halves[:, 1]], 2).view("<u8")[..., 0]


def _masks(attrs: dict[str, Any]) -> tuple[Array, Array, Array]:
    """The tree and the mask of each split, and [trees, MAX_LEAVES] with the leaf for each bit."""
    sides = [
        np.where(
            attrs[f"nodes_{side}leafs"], ~attrs[f"nodes_{side}nodeids"], attrs[f"nodes_{side}nodeids"]
        ).tolist()
        for side in ("false", "true")
    ]
    trees, masks, leaves = [0] * len(sides[0]), [-1] * len(sides[0]), list[list[int]]()

    def visit(node: int, passed: list[int], depth: int) -> None:
        if node < 0:
            return passed.append(~node)
        expect(depth < MAX_LEAVES)
        first = len(passed)
        visit(sides[0][node], passed, depth + 1)
        trees[node], masks[node] = len(leaves), ~((1 << len(passed)) - (1 << first))
        return visit(sides[1][node], passed, depth + 1)

    for root in attrs["tree_roots"].tolist():
        visit(root, passed := list[int](), 0)
        expect(len(passed) <= MAX_LEAVES)
        leaves.append(passed + passed[-1:] * (MAX_LEAVES - len(passed)))
    return np.array(trees), np.array(masks).astype(np.uint32), np.array(leaves)


def _tables(
    attrs: dict[str, Any], columns: Array, trees: Array, masks: Array
) -> tuple[list[Array], list[Array]]:
    """For each column, where its intervals start, and a row of words for each. Row 0 is for NaN."""
    features, thresholds, count = attrs["nodes_featureids"], attrs["nodes_splits"], len(attrs["tree_roots"])
    is_ordered = (attrs["nodes_modes"] == _AT_LEAST) & ~np.isnan(thresholds)
    members = attrs.get("membership_values", thresholds[:0])
    is_gap = np.isnan(members)
    owners, members = (
        np.flatnonzero(attrs["nodes_modes"] == _MEMBER)[is_gap.cumsum()[~is_gap]],
        members[~is_gap],
    )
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
        with_nan = np.flatnonzero((features == column) & (attrs["nodes_missing_value_tracks_true"] > 0))
        np.bitwise_and.at(table[0], trees[with_nan], masks[with_nan])
        limits.append(starts)
        tables.append(table)
    return limits, tables


def _search(x: Value, columns: Array, limits: list[Array]) -> Value:
    """How many of its limits each value reaches. ONNX has no binary search, but a balanced tree is one."""
    sizes = np.array(list(map(len, limits)))
    # Each tree is a heap: the children of node n are 2n and 2n + 1, and its leaves follow its splits.
    widths = np.array([1 << int(size).bit_length() for size in sizes])
    trees = np.arange(len(limits)).repeat(widths - 1)
    first_leaves = widths.cumsum() - widths
    roots, width = first_leaves - np.arange(len(limits)), widths[trees]
    nodes = np.arange(len(trees)) - roots[trees] + 1
    level_starts = 1 << np.log2(nodes).astype(np.int64)
    ranks = (2 * (nodes - level_starts) + 1) * width // (2 * level_starts) - 1
    places = np.minimum((sizes.cumsum() - sizes)[trees] + ranks, sizes.sum() - 1)
    is_last = 2 * nodes >= width
    lefts = 2 * nodes + np.where(is_last, first_leaves[trees] - width, roots[trees] - 1)
    return ox.emit(
        "TreeEnsemble",
        x,
        n_targets=len(limits),
        tree_roots=roots,
        nodes_modes=np.full(len(nodes), _AT_LEAST, np.uint8),
        nodes_featureids=columns[trees],
        nodes_splits=np.where(ranks < sizes[trees], np.concatenate(limits)[places], np.float32(np.nan)),
        nodes_falsenodeids=lefts,
        nodes_falseleafs=is_last.view(np.uint8),
        nodes_truenodeids=lefts + 1,
        nodes_trueleafs=is_last.view(np.uint8),
        leaf_targetids=np.arange(len(limits)).repeat(widths),
        leaf_weights=np.concatenate([np.arange(width, dtype=np.float32) for width in widths]),
    )
