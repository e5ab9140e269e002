"""Sums of chosen rows of a table: the heart of embedding bags and of products with a sparse matrix."""

import math
from functools import partial

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.array.scatter import occurrences, scatter_rows
from tfthaw.ops.common.grouping import runs_by_length, stable_order
from tfthaw.ops.common.indices import pick, size_hint
from tfthaw.runtime.parallel import in_parallel_if_slow

_MOST_PADDED = 2**17  # elements


def row_sums(
    table: Value, picks: Value, owners: Value, count: Value, weights: Value | None = None, kind: str = "Sum"
) -> Value:
    """Row `r` of `count` is the sum of `table[picks[i]] * weights[i]` over the `i` with `owners[i] == r`.

    The kinds "Mean" and "SqrtN" divide it by the number of terms, or by that number's root.
    It is a host step because ONNX's scatters can only add such rows element by element.
    """
    inputs = [table, picks, owners, count, *([] if weights is None else [weights])]
    outputs = [(table.dtype, [size_hint(count), *table.dims[1:]])]
    kernel, export = partial(sum_rows, kind=kind), partial(_in_onnx, kind)
    return ox.host(kernel, inputs, outputs, name="RowSums", export=export, attrs={"kind": kind})[0]


def _in_onnx(
    kind: str, table: Value, picks: Value, owners: Value, count: Value, weights: Value | None = None
) -> Value:
    terms = pick(table, picks)
    if weights is not None:
        terms = terms * ox.unsqueeze(weights, *range(1, table.rank))
    sums = scatter_rows(ox.full([count, ox.shape_of(table, 1)], 0, table.dtype), owners, terms, "Add")
    if kind == "Sum":
        return sums
    lengths = ox.cast(ox.emit("Max", occurrences(owners, count), 1), table.dtype)
    return sums / ox.unsqueeze(lengths if kind == "Mean" else ox.emit("Sqrt", lengths), *range(1, table.rank))


def sum_rows(
    table: Array, picks: Array, owners: Array, count: Array, weights: Array | None = None, kind: str = "Sum"
) -> Array:
    def terms(places: Array | slice) -> Array:
        found = table.take(picks[places], 0)
        if weights is not None:
            found *= weights[places][(..., *[None] * (table.ndim - 1))]
        return found

    if len(owners) == count and not np.count_nonzero(owners != np.arange(len(owners))):
        return terms(slice(None))
    if np.count_nonzero(owners[1:] < owners[:-1]):
        order = stable_order(owners, int(count))
        return sum_rows(
            table, picks[order], owners[order], count, None if weights is None else weights[order], kind
        )
    sums = np.zeros((count, *table.shape[1:]), table.dtype)
    if not np.count_nonzero(owners[1:] == owners[:-1]):  # no row has two terms
        sums[owners] = terms(slice(None))
        return sums
    if sums.size <= _MOST_PADDED and sums.dtype.kind == "f":
        lengths = np.bincount(owners, minlength=len(sums))
        longest = lengths.item(lengths.argmax())
        is_in_order = longest < 8 or sums.size > len(sums)  # NumPy adds more single numbers in pairs
        if is_in_order and longest * sums.size <= _MOST_PADDED:
            return _padded_sums(terms(slice(None)), lengths, longest, kind)

    def add_up(places: Array) -> None:
        found = terms(places).sum(0, table.dtype)
        if kind != "Sum":
            found /= len(places) if kind == "Mean" else math.sqrt(len(places))
        sums[owners[places[0]]] = found

    in_parallel_if_slow(add_up, runs_by_length(owners, sums[:1].size))
    return sums


def _padded_sums(terms: Array, lengths: Array, longest: int, kind: str) -> Array:
    """For few terms, filling the rows up with zeros is quicker than sorting them by length."""
    padded = np.zeros((longest, len(lengths), *terms.shape[1:]), terms.dtype)
    padded.swapaxes(0, 1)[np.arange(longest) < lengths[:, None]] = terms
    sums: Array = np.add.reduce(padded, 0, terms.dtype)
    if kind != "Sum":
        counts = np.maximum(lengths, 1)
        np.divide(sums.T, (counts if kind == "Mean" else np.sqrt(counts)).astype(sums.dtype), out=sums.T)
    return sums
