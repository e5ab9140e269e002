"""Set operations along the last axis of dense and sparse tensors."""

import math
from collections.abc import Callable

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.common.grouping import ranges, ranks, row_keys, run_starts, unravel
from tfthaw.ops.common.indices import dim_hint
from tfthaw.ops.context import Context
from tfthaw.ops.registry import host_op
from tfthaw.ops.sparse.layout import Sparse, check_bounds, check_order, check_sparse, positions

_IS_KEPT: dict[str, Callable[[Array, Array], Array]] = {
    "a-b": lambda in_a, in_b: in_a & ~in_b,
    "b-a": lambda in_a, in_b: in_b & ~in_a,
    "intersection": np.logical_and,
    "union": np.logical_or,
}


def _members(parts: tuple[Array, ...], validate: bool) -> tuple[Array, Array, list[int]]:
    """Of a dense or a sparse operand: the number of each element's set, the elements, and the sets' shape."""
    shape = np.array(parts[0].shape) if len(parts) == 1 else parts[2]
    if shape.size < 2:
        raise ExecutionError(f"sets must have rank 2 or more, not {shape.size}")
    if len(parts) == 1:
        return np.arange(parts[0].size) // max(shape[-1], 1), parts[0].reshape(-1), shape[:-1].tolist()
    indices, values, _ = parts
    check_sparse(*parts)
    if validate:
        check_bounds(indices, shape)
        check_order(indices, row_keys(indices))
    check_bounds(indices[:, :-1], shape[:-1])
    return positions(indices, shape[:-1]), values, shape[:-1].tolist()


def _distinct(owners: Array, elements: Array) -> tuple[Array, Array]:
    """For the distinct members in sorted order: where each first occurs, and which one each element is."""
    keys = row_keys(np.column_stack([owners, ranks(elements)]))
    _, firsts, members = np.unique(keys, return_index=True, return_inverse=True)
    return firsts, members


def _result_shapes(first: Value, *others: Value, context: Context) -> list[PartialShape]:
    is_dense = context.op.startswith("Dense")
    rank = (len(first.shape) if first.shape else None) if is_dense else dim_hint(first, 1)
    return [[None, rank], [None], [rank]]


@host_op(
    "DenseToDenseSetOperation",
    "DenseToSparseSetOperation",
    "SparseToSparseSetOperation",
    shapes=_result_shapes,
)
def set_operation(*parts: Array, set_operation: str, validate_indices: bool, context: Context) -> Sparse:
    if set_operation.lower() not in _IS_KEPT:
        raise ExecutionError(f"there is no set operation {set_operation!r}")
    cut = 1 if context.op.startswith("Dense") else 3
    (a_owners, a, shape), (b_owners, b, other) = (
        _members(p, validate_indices) for p in (parts[:cut], parts[cut:])
    )
    if shape != other:
        raise ExecutionError(f"sets in the shapes {shape} and {other} do not pair up")
    owners, elements = np.concatenate([a_owners, b_owners]), np.concatenate([a, b])
    firsts, members = _distinct(owners, elements)
    in_a, in_b = np.zeros((2, len(firsts)), bool)
    in_a[members[: len(a)]] = in_b[members[len(a) :]] = True
    kept = firsts[_IS_KEPT[set_operation.lower()](in_a, in_b)]
    sizes = np.diff(run_starts(owners[kept]), append=len(kept))
    indices = np.column_stack([unravel(owners[kept], shape), ranges(0, sizes)])
    return indices, elements[kept], np.array([*shape, sizes.max(initial=0)], np.int64)


def _size_shapes(indices: Value, values: Value, shape: Value) -> list[PartialShape]:
    rank = dim_hint(shape, 0)
    return [[None] * (rank - 1) if isinstance(rank, int) else None]


@host_op("SetSize", shapes=_size_shapes)
def set_size(*parts: Array, validate_indices: bool) -> Array:
    owners, elements, shape = _members(parts, validate_indices)
    return np.bincount(owners[_distinct(owners, elements)[0]], minlength=math.prod(shape)).reshape(shape)
