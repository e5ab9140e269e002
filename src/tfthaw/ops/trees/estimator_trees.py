"""Reads the serialized ensemble of an Estimator's boosted trees."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.ops.trees.forest import Forest, Scores, Splits, Test, Trees
from tfthaw.ops.trees.schemas import expect, parse


def read_ensemble(serialized: bytes, widths: Sequence[int], logit_count: int) -> tuple[Forest, Scores]:
    """`widths` says how many columns each feature has. The table is float64, which holds every int32."""
    ensemble = parse("Ensemble", serialized)
    expect(len(ensemble.weights) == len(ensemble.trees), "trees and weights differ in number")
    starts = [0, *accumulate(widths)]
    roots, leaf_counts = [], []
    rows: list[tuple[int, ...]] = []
    logits: list[Array] = []
    for tree, weight in zip(ensemble.trees, ensemble.weights, strict=True):
        expect(len(tree.nodes), "a tree has no nodes")
        # Children come after their parent, so they are numbered first. Each is taken once.
        unclaimed: dict[int, int] = {}
        before = len(logits)
        for position, node in reversed(list(enumerate(tree.nodes))):
            if node.HasField("leaf"):
                values = node.leaf.vector.values if node.leaf.HasField("vector") else [node.leaf.scalar]
                expect(len(values) == logit_count or list(values) == [0], "a leaf has too many or few logits")
                unclaimed[position] = ~len(logits)
                logits.append(np.broadcast_to(np.float32(weight) * np.array(values, np.float32), logit_count))
                continue
            is_ordered = node.HasField("up_to")
            split = node.up_to if is_ordered else node.equal_to
            expect(len(unclaimed.keys() & {split.left, split.right}) == 2, "it is no tree")
            expect(
                0 <= split.feature < len(widths) and 0 <= split.dimension < widths[split.feature],
                "a split reads a feature that does not exist",
            )
            test = (Test.AT_LEAST, split.bucket + 1) if is_ordered else (Test.DIFFERS, split.bucket)
            children = unclaimed.pop(split.left), unclaimed.pop(split.right)
            unclaimed[position] = len(rows)
            rows.append((*test, starts[split.feature] + split.dimension, *children))
        roots.append(unclaimed[0])
        leaf_counts.append(len(logits) - before)
    table = np.array(rows, np.int64).reshape(-1, 5)
    tests, buckets, columns = table[:, :3].T
    none = np.zeros(len(rows), np.int64)
    splits = Splits(tests, columns, buckets.astype(np.float64), none.astype(bool), none, none[:0], none[:0])
    forest = Forest(Trees(np.array(roots, np.int64), table[:, 3:]), splits, np.array(leaf_counts, np.int64))
    return forest, Scores(logit_count, np.array(logits, np.float32).reshape(-1, logit_count))
