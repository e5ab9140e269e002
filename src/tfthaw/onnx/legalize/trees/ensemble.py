"""Reads a TreeEnsemble node, and feeds its rows to another form in blocks."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Node, Value
from tfthaw.onnx.matching import expect

_AT_LEAST, _MEMBER = 2, 6  # modes
BLOCK_CELLS = 2**17  # rows times trees


class Ensemble(NamedTuple):
    """Its splits test for a threshold, or for membership among whole numbers."""

    x: Value
    roots: Array
    children: Array  # [splits, 2]: where a row goes that fails and one that passes; `~n` is the leaf n
    columns: Array
    thresholds: Array  # NaN, which nothing reaches, for a test of membership
    passes_nan: Array
    members: Array
    owners: Array  # the split of each member, in rising order
    weights: Array  # by leaf
    targets: Array  # by leaf
    width: int

    @classmethod
    def of(cls, node: Node) -> Self:
        expect(node.op_type == "TreeEnsemble" and not node.kernel)
        (x,), attrs = node.operands(), node.attrs
        is_member = attrs["nodes_modes"] == _MEMBER
        expect(x.dtype is dtypes.float32 and (is_member | (attrs["nodes_modes"] == _AT_LEAST)).all())
        sides = [(attrs[f"nodes_{side}leafs"], attrs[f"nodes_{side}nodeids"]) for side in ("false", "true")]
        members = attrs.get("membership_values", attrs["nodes_splits"][:0])
        is_gap = np.isnan(members)
        return cls(
            x,
            attrs["tree_roots"],
            np.stack([np.where(is_leaf, ~numbers, numbers) for is_leaf, numbers in sides], 1),
            attrs["nodes_featureids"],
            np.where(is_member, np.nan, attrs["nodes_splits"]),
            attrs.get("nodes_missing_value_tracks_true", np.zeros_like(is_member)) > 0,
            members[~is_gap],
            np.flatnonzero(is_member).repeat(np.diff(np.flatnonzero(is_gap), prepend=-1) - 1),
            attrs["leaf_weights"],
            attrs["leaf_targetids"],
            attrs["n_targets"],
        )

    def levels(self, most: int) -> tuple[Array, list[Array]]:
        """The tree of each split, and the splits at each depth. There must be `most` depths at most."""
        trees, levels = np.zeros(len(self.children), np.int64), list[Array]()
        nodes, owners = self.roots, np.arange(len(self.roots))
        while len(nodes):
            expect(len(levels) < most)
            trees[nodes] = owners
            levels.append(nodes)
            below = self.children[nodes].ravel()
            nodes, owners = below[below >= 0], owners.repeat(2)[below >= 0]
        return trees, levels

    def in_blocks(self, sums: Callable[[Value], Value]) -> Value:
        """Applies `sums` to so few rows at a time that a number for each row and tree stays in the cache."""
        height, most = ox.size_of(self.x, 0), max(BLOCK_CELLS // len(self.roots), 1)
        count = ox.emit("Max", (height + (most - 1)) / most, 1)
        size = (height + count - 1) / count
        padded = ox.emit("Pad", self.x, ox.vector(0, 0, count * size - height, 0))
        blocks = ox.reshape(padded, [count, size, ox.size_of(self.x, 1)])
        (found,) = ox.scan(ox.size_of(blocks, 0), lambda n: [sums(ox.emit("Gather", blocks, n))], [])
        return ox.slice_axis(ox.reshape(found, [count * size, self.width]), 0, 0, height)


def ranks(values: Value, limits: list[Array]) -> Value:
    """In int32, how many of its row's rising limits each value reaches. ONNX has no binary search."""
    depth = max(map(len, limits)).bit_length()
    table = np.full((len(limits), 2**depth), np.nan, np.float32)
    for row, part in zip(table, limits, strict=True):
        row[1 : len(part) + 1] = part
    found = ox.full(ox.shape_of(values), 0, dtypes.int32)
    for bit in reversed(range(depth)):
        middles = ox.constant(np.ascontiguousarray(table[:, 2**bit :: 2 ** (bit + 1)]))
        found += found + ox.cast(values >= ox.emit("GatherElements", middles, found, axis=1), dtypes.int32)
    return found
