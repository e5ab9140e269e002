"""Arithmetic on sparse tensors."""

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.array.scatter import scatter_nd
from tfthaw.ops.array.shapes import conjugate_transpose
from tfthaw.ops.common.elementwise import conjugate
from tfthaw.ops.common.grouping import row_keys, run_starts
from tfthaw.ops.common.indices import (
    dim_hint,
    flat,
    pick,
    require_shape,
    row_numbers,
    within,
)
from tfthaw.ops.common.operands import require_rank, widened
from tfthaw.ops.common.row_sums import row_sums
from tfthaw.ops.context import Context
from tfthaw.ops.registry import host_op, op
from tfthaw.ops.sparse.layout import Sparse, check_bounds, check_sparse, in_order, positions, sparse_shapes


def _entries(indices: Value, values: Value, shape: Value) -> tuple[Value, Value]:
    """The indices and the dense shape as int64, checked against each other and the values."""
    sizes = ox.as_int64(require_rank(shape, "dense shape", 1))
    wanted = ox.vector(ox.shape_of(require_rank(values, "values", 1)), ox.shape_of(sizes))
    return within(ox.as_int64(require_shape(indices, "indices", wanted)), sizes), sizes


@op("SparseTensorDenseAdd")
def add_to_dense(indices: Value, values: Value, shape: Value, dense: Value) -> Value:
    sizes = require_shape(ox.as_int64(shape), "a_shape", dense.rank)
    indices = require_shape(indices, "indices", ox.size_of(values, 0), dense.rank)

    return scatter_nd(require_shape(dense, "b", sizes), indices, values, "Add")


@op("SparseTensorDenseMatMul")
def matmul(
    indices: Value, values: Value, shape: Value, b: Value, *, adjoint_a: bool, adjoint_b: bool
) -> Value:
    indices, sizes = _entries(indices, values, require_shape(shape, "a_shape", 2))
    outer, inner = (1, 0) if adjoint_a else (0, 1)
    if adjoint_a:
        values = conjugate(values)
    if adjoint_b:
        b = conjugate_transpose(b, ox.constant([1, 0]))
    b = require_shape(b, "b", pick(sizes, inner), ox.size_of(b, 1))
    picks, owners = pick(indices, inner, 1), pick(indices, outer, 1)
    return ox.cast(row_sums(widened(b), picks, owners, pick(sizes, outer), widened(values)), b.dtype)


@op("SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv")
def with_dense(indices: Value, values: Value, shape: Value, dense: Value, *, context: Context) -> Value:
    indices, sizes = _entries(indices, values, shape)
    if dense.rank:
        own, wanted = ox.shape_of(dense), ox.slice_axis(sizes, 0, -dense.rank)
        is_spread = ox.equal(own, 1)
        fits = (is_spread | ox.equal(own, wanted)) & (ox.size_of(sizes, 0) >= dense.rank)
        indices = ox.checked(indices, fits, "it cannot broadcast shape {} to {}", own, sizes)
        trailing = pick(indices, list(range(-dense.rank, 0)), 1) * ox.as_int64(~is_spread)
        dense = pick(flat(dense), row_numbers(trailing, own))
    return ox.emit(context.op.removeprefix("SparseDenseCwise"), values, dense)


def _aligned(a: Sparse, b: Sparse) -> tuple[Array, Array, Array]:
    """The indices that either has, and for each operand a row of its values and one of where it has any."""
    for operand in (a, b):
        check_sparse(*operand)
    if not np.array_equal(a[2], b[2]):
        raise ExecutionError(f"the dense shapes {a[2].tolist()} and {b[2].tolist()} differ")
    indices = np.concatenate([a[0], b[0]])
    _, firsts, places = np.unique(row_keys(indices), return_index=True, return_inverse=True)
    values, is_given = np.zeros((2, len(firsts)), a[1].dtype), np.zeros((2, len(firsts)), bool)
    for row, own in enumerate(np.split(places, [len(a[0])])):
        if (own[1:] <= own[:-1]).any():
            raise UnsupportedError("its indices are out of order or repeated, so its result is not defined")
        values[row, own], is_given[row, own] = (a, b)[row][1], True
    return indices.take(firsts, 0), values, is_given


@host_op("SparseAdd", shapes=sparse_shapes)
def sparse_add(*parts: Array) -> Sparse:
    *_, shape, threshold = parts
    indices, values, is_given = _aligned((parts[0], parts[1], parts[2]), (parts[3], parts[4], shape))
    sums = values[0] + values[1]
    kept = np.flatnonzero(~is_given.all(0) | (np.abs(sums) >= threshold.item()))
    return indices.take(kept, 0), sums.take(kept), shape


@host_op("SparseSparseMaximum", "SparseSparseMinimum", shapes=lambda *parts: sparse_shapes(*parts)[:2])
def sparse_extreme(*parts: Array, context: Context) -> tuple[Array, Array]:
    indices, (a, b), _ = _aligned((parts[0], parts[1], parts[2]), (parts[3], parts[4], parts[5]))
    return indices, (np.maximum if context.op.endswith("Maximum") else np.minimum)(a, b)


def _reduced_rank(shape: Value, axes: Value, keep_dims: bool) -> int | None:
    rank = dim_hint(shape, 0)
    if not isinstance(rank, int) or not (keep_dims or axes.is_constant):
        return None
    return rank if keep_dims else rank - len({axis % max(rank, 1) for axis in ox.static_ints(axes)})


def _reduced_shapes(
    indices: Value, values: Value, shape: Value, axes: Value, *, keep_dims: bool, context: Context
) -> list[PartialShape]:
    rank = _reduced_rank(shape, axes, keep_dims)
    if context.op.endswith("Sparse"):
        return [[None, rank], [None], [rank]]
    return [None if rank is None else [None] * rank]


@host_op(
    "SparseReduceSum",
    "SparseReduceMax",
    "SparseReduceSumSparse",
    "SparseReduceMaxSparse",
    shapes=_reduced_shapes,
)
def sparse_reduce(
    indices: Array, values: Array, shape: Array, axes: Array, *, keep_dims: bool, context: Context
) -> Array | Sparse:
    check_sparse(indices, values, shape)
    is_kept = np.ones(len(shape), bool)
    is_kept[[ox.normalize_axis(axis, len(shape)) for axis in axes.reshape(-1).tolist()]] = False
    indices, values = in_order(indices * is_kept if keep_dims else indices[:, is_kept], values)
    shape = np.where(is_kept, shape, 1) if keep_dims else shape[is_kept]
    starts = run_starts(row_keys(indices))
    reduced = (np.add if "Sum" in context.op else np.maximum).reduceat(values, starts, dtype=values.dtype)
    if context.op.endswith("Sparse"):
        return indices[starts], reduced, shape
    check_bounds(indices, shape)
    dense = np.zeros(shape, values.dtype)
    dense.reshape(-1)[positions(indices[starts], shape)] = reduced
    return dense


@host_op("SparseSoftmax", shapes=lambda indices, values, shape: [values.shape])
def sparse_softmax(indices: Array, values: Array, shape: Array) -> Array:
    """Like TensorFlow, it gives the values in the order of the sorted indices."""
    check_sparse(indices, values, shape)
    if len(shape) < 2:
        raise ExecutionError(f"its input must have rank 2 or more, not {len(shape)}")
    indices, values = in_order(indices, values)
    starts = run_starts(row_keys(indices[:, :-1]))
    lengths = np.diff(starts, append=len(values))
    powers = np.exp(values - np.repeat(np.maximum.reduceat(values, starts), lengths))
    return np.asarray(powers / np.repeat(np.add.reduceat(powers, starts), lengths))
