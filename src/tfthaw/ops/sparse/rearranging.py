"""Ops that rearrange sparse tensors, or make them dense."""

import math
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.onnx.ir import new_dim
from tfthaw.ops.common.grouping import splits_of, unravel
from tfthaw.ops.common.indices import dim_hint, shape_hint
from tfthaw.ops.registry import host_op, op
from tfthaw.ops.sparse import sparse_export
from tfthaw.ops.sparse.layout import (
    Sparse,
    check_bounds,
    check_order,
    check_sparse,
    checked_positions,
    in_order,
    new_shape,
    positions,
    sparse_shapes,
)
from tfthaw.ops.strings.rows import has_every_entry
from tfthaw.runtime.packed import takes_packed


@host_op(
    "SparseToDense",
    shapes=lambda indices, shape, values, default: [shape_hint(shape)],
    export=sparse_export.to_dense,
)
def sparse_to_dense(
    indices: Array, shape: Array, values: Array, default: Array, *, validate_indices: bool
) -> Array:
    indices = (indices.reshape(-1, 1) if indices.ndim < 2 else indices).astype(np.int64, copy=False)
    if default.ndim:
        raise ExecutionError("default_value must be a scalar")
    if shape.ndim == 1 and values.shape == indices.shape[:1] and has_every_entry(indices, shape.tolist()):
        return values.reshape(shape.tolist())
    values = values if values.ndim else np.broadcast_to(values, len(indices))
    check_sparse(indices, values, shape)
    places = checked_positions(indices, shape)
    if validate_indices:
        check_order(indices, places)
    sizes = shape.tolist()
    if validate_indices and len(values) == math.prod(sizes):
        return values.reshape(sizes)
    dense = np.empty(sizes, values.dtype)
    dense[...] = default
    dense.reshape(-1)[places] = values
    return dense


def _reshaped(indices: Value, old: Value, wanted: Value) -> list[PartialShape]:
    return [[dim_hint(indices, 0), dim_hint(wanted, 0)], [dim_hint(wanted, 0)]]


@op("SparseReshape")
def sparse_reshape(indices: Value, old: Value, wanted: Value) -> list[Value]:
    sizes, new_sizes = ox.contents(old), ox.contents(wanted)
    if sizes and None not in sizes and new_sizes in (sizes, (*sizes[:-1], -1)):  # as in feature columns
        return [indices, old]
    outputs = [(dtypes.int64, shape) for shape in _reshaped(indices, old, wanted)]
    inputs = [indices, old, wanted]
    return ox.host(_reshape_on_host, inputs, outputs, name="SparseReshape", export=sparse_export.reshape)


def _reshape_on_host(indices: Array, old: Array, wanted: Array) -> tuple[Array, Array]:
    if indices.ndim != 2 or old.shape != indices.shape[1:] or wanted.ndim != 1:
        raise ExecutionError(f"indices of shape {list(indices.shape)} do not fit {old} and {wanted}")
    shape = new_shape(old, wanted)
    sizes = shape.tolist()
    if sizes == old.tolist():
        return indices, shape
    if len(indices) and 0 in sizes:
        raise ExecutionError(f"the dense shape {old.tolist()} has no room for its {len(indices)} entries")
    return unravel(positions(indices, old), sizes), shape


def fill_rows(indices: Array, values: Array, height: int, default: Array) -> tuple[Array, ...]:
    """Give each empty row an entry in column 0, and sort the entries by row."""
    if default.ndim:
        raise ExecutionError("default_value must be a scalar")
    check_bounds(indices[:, :1], np.array([height]))
    rows, is_empty = np.ascontiguousarray(indices[:, 0]), np.ones(height, bool)
    is_empty[rows] = False
    if (rows[1:] < rows[:-1]).any():
        order = np.argsort(rows, kind="stable")
        *filled, moved_to = fill_rows(
            indices.take(order, 0), np.take(np.asarray(values), order), height, default
        )
        return *filled, moved_to[np.argsort(order)]
    if not len(empty := np.flatnonzero(is_empty)):
        return indices, values, is_empty, np.arange(len(rows))
    values = np.asarray(values)  # strings may have been packed so far
    added = np.searchsorted(rows, empty) + np.arange(len(empty))
    is_old = np.ones(len(values) + len(empty), bool)
    is_old[added] = False
    moved_to = np.flatnonzero(is_old)
    new_indices, new_values = (
        np.zeros((len(is_old), indices.shape[1]), np.int64),
        np.empty_like(is_old, values.dtype),
    )
    new_values[moved_to], new_values[added] = values, default
    for old, new in zip(indices.T, new_indices.T, strict=True):
        new[moved_to] = old
    new_indices[:, 0][added] = empty
    return new_indices, new_values, is_empty, moved_to


def _filled(indices: Value, values: Value, shape: Value, default: Value) -> list[PartialShape]:
    height = (shape_hint(shape) or [None])[0]
    return [[count := new_dim(), dim_hint(indices, 1)], [count], [height], [dim_hint(values, 0)]]


@host_op("SparseFillEmptyRows", shapes=_filled, export=sparse_export.fill_empty_rows)
@takes_packed
def sparse_fill_empty_rows(indices: Array, values: Any, shape: Array, default: Array) -> tuple[Array, ...]:
    check_sparse(indices, values, shape)
    return fill_rows(indices, values, int(shape[0]), default)


@host_op(
    "SparseReorder",
    shapes=lambda indices, values, shape: [indices.shape, values.shape],
    export=sparse_export.reorder,
)
def sparse_reorder(indices: Array, values: Array, shape: Array) -> tuple[Array, Array]:
    check_sparse(indices, values, shape)
    return in_order(indices, values)


@host_op(
    "SparseConcat",
    shapes=lambda indices, values, shapes: sparse_shapes(indices[0]),
    export=sparse_export.join,
)
def sparse_concat(
    indices: list[Array], values: list[Array], shapes: list[Array], *, concat_dim: int
) -> Sparse:
    for parts in zip(indices, values, shapes, strict=True):
        check_sparse(*parts)
    axis = ox.normalize_axis(concat_dim, len(shapes[0]))
    sizes = np.stack(shapes)
    if np.delete(sizes != sizes[0], axis, 1).any():
        raise ExecutionError(f"the dense shapes {sizes.tolist()} cannot be joined along axis {axis}")
    joined, offsets = np.concatenate(indices), splits_of(sizes[:, axis])
    joined[:, axis] += np.repeat(offsets[:-1], list(map(len, values)))
    sizes[0, axis] = offsets[-1]
    return *in_order(joined, np.concatenate(values)), sizes[0]


@host_op("SparseSlice", shapes=sparse_shapes, export=sparse_export.cut)
def sparse_slice(indices: Array, values: Array, shape: Array, start: Array, size: Array) -> Sparse:
    check_sparse(indices, values, shape)
    if not start.shape == size.shape == shape.shape:
        raise ExecutionError(f"start and size must have one element for each of the {len(shape)} axes")
    moved, is_kept = indices - start, np.ones(len(values), bool)
    for column, length in zip(moved.T, size, strict=True):
        is_kept &= (column >= 0) & (column < length)
    kept = np.flatnonzero(is_kept)
    return moved.take(kept, 0), values.take(kept), np.maximum(np.minimum(shape - start, size), 0)


def _split_shapes(axis: Value, indices: Value, *others: Value, num_split: int) -> list[PartialShape]:
    return [shape for shape in sparse_shapes(indices) for _ in range(num_split)]


@host_op("SparseSplit", shapes=_split_shapes)
def sparse_split(
    axis: Array, indices: Array, values: Array, shape: Array, *, num_split: int
) -> list[tuple[Array, ...]]:
    check_sparse(indices, values, shape)
    along = ox.normalize_axis(int(axis), len(shape))
    if num_split > shape[along]:
        raise ExecutionError(f"it cannot split the size {shape[along]} into {num_split} parts")
    check_bounds(indices, shape)
    width, longer = divmod(int(shape[along]), num_split)
    start, parts = np.zeros_like(shape), []
    for part in range(num_split):
        size = shape.copy()
        size[along] = width + (part < longer)
        parts.append(sparse_slice(indices, values, shape, start, size))
        start[along] += size[along]
    return list(zip(*parts, strict=True))
