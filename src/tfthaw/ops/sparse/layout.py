"""What the ops on sparse tensors share: checks on their three parts, and the order of their entries."""

import math

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.common.grouping import row_keys
from tfthaw.ops.common.indices import dim_hint

Sparse = tuple[Array, Array, Array]  # indices, values, dense shape
_FEW_ENTRIES = 512  # up to here, the number of NumPy calls matters more than their speed


def sparse_shapes(indices: Value, *others: Value) -> list[PartialShape]:
    """For `shapes`: the parts of a sparse tensor of the same rank."""
    rank = dim_hint(indices, 1)
    return [[None, rank], [None], [rank]]


def check_sparse(indices: Array, values: Array, shape: Array) -> None:
    if values.ndim != 1 or shape.ndim != 1 or indices.shape != (values.size, len(shape)):
        found = ", ".join(str(list(part.shape)) for part in (indices, values, shape))
        raise ExecutionError(f"indices, values and dense shape of shapes {found} are not a sparse tensor")


def check_bounds(indices: Array, shape: Array) -> None:
    unsigned = indices.view(np.uint64)  # a negative index becomes a huge one
    for axis, size in enumerate(shape.tolist()):
        if size < 0:
            raise ExecutionError(f"the dense shape {shape.tolist()} has a negative size")
        if len(indices) and unsigned[:, axis].max() >= size:
            row = np.argmax(unsigned[:, axis] >= size)
            raise ExecutionError(
                f"indices[{row}] = {indices[row].tolist()} is out of bounds for {shape.tolist()}"
            )


def positions(indices: Array, shape: Array) -> Array:
    """Where each entry lies in row-major order."""
    sizes = shape.tolist()
    if math.prod(sizes) >= 2**63:
        raise ExecutionError(f"the dense shape {sizes} has too many elements")
    if not sizes:
        return np.zeros(len(indices), np.int64)
    found = indices[:, 0]
    for axis, size in enumerate(sizes[1:], 1):
        found = found * size
        found += indices[:, axis]
    return found


def checked_positions(indices: Array, shape: Array) -> Array:
    """`positions`, after `check_bounds`."""
    if 0 < len(indices) <= _FEW_ENTRIES and len(shape):
        try:
            return np.asarray(np.ravel_multi_index(tuple(indices.T), shape.tolist()))
        except ValueError:
            pass  # the long way says what is wrong
    check_bounds(indices, shape)
    return positions(indices, shape)


def check_order(indices: Array, keys: Array) -> None:
    is_wrong = keys[1:] <= keys[:-1]
    if np.count_nonzero(is_wrong):
        row = np.argmax(is_wrong) + 1
        fault = "repeated" if keys[row] == keys[row - 1] else "out of order"
        raise ExecutionError(f"indices[{row}] = {indices[row].tolist()} is {fault}")


def in_order(indices: Array, values: Array) -> tuple[Array, Array]:
    keys = row_keys(indices)
    if (keys[1:] >= keys[:-1]).all():
        return indices, values
    order = np.argsort(keys, kind="stable")
    return indices.take(order, 0), values.take(order)


def new_shape(old: Array, wanted: Array) -> Array:
    """`wanted`, with the size that a -1 stands for."""
    total, sizes = math.prod(old.tolist()), wanted.tolist()
    if -1 in sizes and (others := -math.prod(sizes)) > 0:
        sizes[sizes.index(-1)] = total // others
    if min(sizes + old.tolist(), default=0) < 0 or math.prod(sizes) != total:
        raise ExecutionError(f"it cannot reshape {old.tolist()} to {wanted.tolist()}")
    return np.array(sizes, np.int64)
