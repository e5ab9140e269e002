"""Lowers a forest to ONNX's TreeEnsemble."""

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.grouping import row_of_each, splits_of
from tfthaw.ops.common.indices import pick
from tfthaw.ops.trees.descent import descend
from tfthaw.ops.trees.forest import Forest, Scores, Test
from tfthaw.ops.trees.sums import with_sums_as_columns


def total_scores(forest: Forest, scores: Scores, table: Value) -> Value:
    """[rows, width] in float32: the sums over the leaves that each row reaches."""
    width, values, targets = scores
    forest, table = with_sums_as_columns(forest, table)
    if targets is None and width == 1:
        values, targets = values.ravel(), np.zeros(len(values), np.int64)
    if targets is not None and _fits_ensemble(forest):
        return ox.cast(_ensemble(forest, table, width, values, targets), dtypes.float32)
    leaves = _leaves(forest, table)
    reached = pick(ox.constant(values, dtypes.float32), leaves)
    if targets is None:
        return ox.emit("ReduceSum", reached, [1], keepdims=0)
    zeros = ox.full([ox.size_of(table, 0), width], 0, dtypes.float32)
    places = pick(ox.constant(targets), leaves)
    return ox.emit("ScatterElements", zeros, places, reached, axis=1, reduction="add")


def leaf_numbers(forest: Forest, table: Value) -> Value:
    """[rows, trees] in int64: the leaf that each row reaches, numbered within its tree."""
    return _leaves(*with_sums_as_columns(forest, table)) - ox.constant(_first_leaves(forest))


def _first_leaves(forest: Forest) -> Array:
    return splits_of(forest.leaf_counts)[:-1]


def _fits_ensemble(forest: Forest) -> bool:
    tests = forest.splits.tests
    return len(tests) > 0 and Test.SUM_AT_LEAST not in tests


def _leaves(forest: Forest, table: Value) -> Value:
    if not _fits_ensemble(forest):
        return descend(forest, table)
    firsts, trees = _first_leaves(forest), row_of_each(forest.leaf_counts)
    numbers = _ensemble(forest, table, len(firsts), np.arange(len(trees)) - firsts[trees], trees)
    return ox.as_int64(numbers) + ox.constant(firsts)


def _ensemble(forest: Forest, table: Value, width: int, values: Array, targets: Array) -> Value:
    (roots, children), splits, real = forest.trees, forest.splits, table.dtype.numpy
    is_among = (splits.tests == Test.AMONG) & (splits.item_counts > 0)
    is_never = (splits.tests == Test.AMONG) & ~is_among  # a set needs a member
    members = np.insert(splits.items.astype(real), splits.item_counts.cumsum()[is_among], np.nan)
    # A root is a split. So a tree that is one leaf gets one, with a copy of the leaf.
    lone = ~roots[roots < 0]
    added = np.arange(len(lone))
    roots = roots.copy()
    roots[roots < 0] = len(children) + added
    children = np.concatenate([children, ~np.stack([lone, len(values) + added], 1)])
    values, targets = (np.concatenate([part, part[lone]]) for part in (values, targets))

    def for_each_split(part: Array, filler: int = 0) -> Array:
        return np.pad(part, (0, len(lone)), constant_values=filler)

    is_leaf, numbers = (children < 0).view(np.uint8), np.where(children < 0, ~children, children)
    tests = np.where(is_never, Test.AT_LEAST, splits.tests).astype(np.uint8)
    return ox.emit(
        "TreeEnsemble",
        table,
        n_targets=width,
        tree_roots=roots,
        nodes_modes=for_each_split(tests, Test.AT_LEAST),
        nodes_featureids=for_each_split(splits.columns),
        nodes_splits=for_each_split(np.where(is_never, np.nan, splits.thresholds).astype(real)),
        nodes_missing_value_tracks_true=for_each_split(splits.passes_nan.view(np.uint8)),
        membership_values=members if is_among.any() else None,
        nodes_falsenodeids=numbers[:, 0],
        nodes_falseleafs=is_leaf[:, 0],
        nodes_truenodeids=numbers[:, 1],
        nodes_trueleafs=is_leaf[:, 1],
        leaf_targetids=targets,
        leaf_weights=values.astype(real),
    )
