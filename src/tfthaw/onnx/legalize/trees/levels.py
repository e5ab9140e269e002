"""Runs a large ensemble a level at a time, for all rows and trees at once.

TreeEnsemble's kernel mispredicts a branch at each level, and takes microseconds to load each split.

A split has a run of slots that name the next node: two for a threshold, and otherwise one for each category.
The slot to take is the whole part of the row's key plus the split's offset. A category is its own key. A
number's key is its rank among the thresholds, as a fraction, so it crosses into the second slot or does not.
"""

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Node, Value
from tfthaw.onnx.legalize.trees.ensemble import Ensemble, ranks
from tfthaw.onnx.matching import expect

MIN_SPLITS = 2**14
MIN_TREES = 16
MAX_COLUMNS_PER_TREE = 1 / 2
MAX_LEVELS = 32
MAX_LEVELS_PER_PATH = 2  # every row takes a step for each level of the deepest tree, and not only its own
MAX_SLOTS_PER_SPLIT = 32
MAX_SLOTS = 2**26

_RANK = 2.0**-26  # float64 holds any number of these below MAX_SLOTS exactly
_NAN_FAILS, _NAN_PASSES, _CATEGORY, _KINDS = range(4)  # ways to read a column


def by_levels(node: Node) -> Value:
    ensemble = Ensemble.of(node)
    count, splits = len(ensemble.roots), len(ensemble.children)
    expect(count >= MIN_TREES and splits >= MIN_SPLITS and not ensemble.passes_nan[ensemble.owners].any())
    _, levels = ensemble.levels(MAX_LEVELS)
    depth_sum = sum(depth * len(level) for depth, level in enumerate(levels, 1))
    expect(len(levels) * splits <= MAX_LEVELS_PER_PATH * depth_sum)

    kinds = ensemble.passes_nan.astype(np.int64)
    kinds[ensemble.owners] = _CATEGORY
    is_used = np.bincount(ways := ensemble.columns * _KINDS + kinds) > 0
    readings, ways = np.flatnonzero(is_used), (is_used.cumsum() - 1)[ways]
    expect(len(readings) <= MAX_COLUMNS_PER_TREE * count)
    members, largest = ensemble.members.astype(np.int64), np.zeros(len(readings), np.int64)
    np.maximum.at(largest, ways[ensemble.owners], members)

    # The splits are numbered level by level, which keeps a step's reads together. Then comes one that leads
    # to 0, and then the leaves. A row never moves to a lower number, so it stays at its leaf.
    order, numbers = np.concatenate(levels), np.arange(splits + 1 + len(ensemble.weights), dtype=np.int32)
    sizes, starts = largest[ways[order]] + 2, np.empty(splits, np.int64)
    starts[order], slots = sizes.cumsum() - sizes, int(sizes.sum())
    expect(slots < min(MAX_SLOTS_PER_SPLIT * splits, MAX_SLOTS))
    numbers[order], numbers[splits + 1 :] = np.arange(splits), numbers[:splits:-1]
    fails, passes = numbers[ensemble.children.T]
    is_number = kinds != _CATEGORY
    following = np.append(fails[order], np.int32(0)).repeat(np.append(sizes, 1))
    following[starts[is_number] + 1] = passes[is_number]
    following[starts[ensemble.owners] + members] = passes[ensemble.owners]

    limits, places = np.unique(ensemble.thresholds[is_number], return_inverse=True)  # NaN comes last
    offsets = starts.astype(np.float64)
    offsets[is_number] += 1 - (places + 1) * _RANK
    nexts, weights = ox.constant(following), ox.constant(ensemble.weights)
    offset_of = ox.constant(np.append(offsets[order], slots))
    reading_of = ox.constant(np.append(ways[order], len(readings)).astype(np.int32))

    def sums(x: Value) -> Value:
        keys, shape = (
            ox.reshape(_keys(x, readings, largest, limits), [-1]),
            ox.vector(count, ox.size_of(x, 0)),
        )
        step = len(readings) + 1
        first_keys = ox.cast(ox.emit("Range", 0, ox.size_of(x, 0) * step, step), dtypes.int32)
        roots = ox.constant(np.arange(count, dtype=np.int32)[:, np.newaxis])
        nodes, row_starts = (ox.reshape(ox.expand(part, shape), [-1]) for part in (roots, first_keys))
        for _ in levels:
            here = ox.emit("Min", nodes, splits)
            taken = _take(keys, _take(reading_of, here) + row_starts) + _take(offset_of, here)
            nodes = ox.emit("Max", nodes, _take(nexts, ox.cast(taken, dtypes.int32)))
        leaves = nodes - (splits + 1)
        reached = ox.reshape(_take(weights, leaves), shape)
        if ensemble.width == 1:
            return ox.transpose(ox.emit("ReduceSum", reached, [0]), (1, 0))
        targets = ox.reshape(_take(ox.constant(ensemble.targets), leaves), shape)
        zeros = ox.full([ensemble.width, ox.size_of(x, 0)], 0, dtypes.float32)
        return ox.transpose(ox.emit("ScatterElements", zeros, targets, reached, reduction="add"), (1, 0))

    return ensemble.in_blocks(sums)


def _take(vector: Value, places: Value) -> Value:
    return ox.emit("GatherElements", vector, places)


def _keys(x: Value, readings: Array, largest: Array, limits: Array) -> Value:
    """[rows, readings + 1]. The last column is 0, for the rows that have reached a leaf."""
    columns, kinds = np.divmod(np.append(readings, _CATEGORY), _KINDS)
    values, is_category = ox.emit("Gather", x, columns, axis=1), ox.constant(kinds == _CATEGORY)
    found = ox.reshape(ranks(ox.reshape(values, [1, -1]), [limits]), ox.shape_of(values))
    bounded = ox.emit("Min", ox.emit("Max", values, 0), np.float32(np.append(largest + 1, 0)))
    keys = ox.where(is_category, ox.cast(bounded, dtypes.float64), ox.cast(found, dtypes.float64) * _RANK)
    return ox.where(ox.emit("IsNaN", values), ox.constant((kinds == _NAN_PASSES) * (1 - _RANK)), keys)
