"""Turns tests on sums into tests on columns, by computing every sum that the forest asks for beforehand."""

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.grouping import splits_of
from tfthaw.ops.common.indices import concat, pick
from tfthaw.ops.trees.forest import Forest, Test

MAX_TERMS = 32  # of one sum
MAX_COLUMNS_PER_TREE = 100  # with more, it is quicker to compute only the sums on a row's paths


def with_sums_as_columns(forest: Forest, table: Value) -> tuple[Forest, Value]:
    """Both come back as they are if the sums are too many.

    Terms are added in their order, as the library adds them. Sums that start alike share that part.
    """
    splits, room = forest.splits, MAX_COLUMNS_PER_TREE * len(forest.leaf_counts)
    is_sum = splits.tests == Test.SUM_AT_LEAST
    if not is_sum.any() or splits.item_counts[is_sum].max() > MAX_TERMS:
        return forest, table
    owners, firsts = np.flatnonzero(is_sum), splits_of(splits.item_counts)
    weights, stages = splits.weights.view(np.uint32), list[tuple[Array, Array]]()
    parts = np.zeros(len(is_sum), np.int64)  # the number of each sum so far, among those of as many terms
    columns, width = splits.columns.copy(), ox.static_size(table, 1)
    columns[owners], total = width, width + 1  # a column of zeros is the sum of nothing
    while len(owners := owners[splits.item_counts[owners] > len(stages)]):
        terms = firsts[owners] + len(stages)
        _, numbers = np.unique(splits.items[terms] << 32 | weights[terms], return_inverse=True)
        _, samples, shared = np.unique(parts[owners] * len(terms) + numbers, True, True)
        stages.append((parts[owners[samples]], terms[samples]))
        parts[owners], columns[owners] = shared, total + shared
        if (total := total + len(samples)) > width + room:
            return forest, table

    cells = ox.transpose(ox.emit("Pad", table, [0, 0, 0, 1]), (1, 0))
    sums = [cells]
    for earlier, terms in stages:
        products = pick(cells, ox.constant(splits.items[terms])) * splits.weights[terms, np.newaxis]
        sums.append(pick(sums[-1], ox.constant(earlier)) + products if sums[1:] else products)
    is_kept = ~is_sum.repeat(splits.item_counts)
    splits = splits._replace(
        tests=np.where(is_sum, Test.AT_LEAST, splits.tests),
        columns=columns,
        item_counts=splits.item_counts * ~is_sum,
        items=splits.items[is_kept],
        weights=splits.weights[is_kept],
    )
    return forest._replace(splits=splits), ox.transpose(concat(sums), (1, 0))
