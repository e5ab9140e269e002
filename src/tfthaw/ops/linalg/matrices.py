"""What the host kernels of linear algebra share. They work on stacks of matrices."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx.emitter import Dim, PartialShape, Value
from tfthaw.runtime.parallel import in_parallel, parts_of

NOT_INVERTIBLE = "its input is not invertible"
_WORK_PER_ELEMENT = 2  # for parts whose copies in float64 stay in the cache
_THREADED_BY_LAPACK = 10_000  # elements


def matrices(x: Array) -> Array:
    """In a dtype that LAPACK takes."""
    if x.ndim < 2:
        raise ExecutionError(f"its input must have rank 2 or more, not {x.ndim}")
    return x.astype(np.float32) if x.dtype.itemsize < 4 else x


def squares(x: Array) -> Array:
    if matrices(x).shape[-1] != x.shape[-2]:
        raise ExecutionError(f"its input must hold square matrices, but has shape {list(x.shape)}")
    return matrices(x)


def stacked(x: Array) -> Array:
    """A copy with one batch axis."""
    return x.reshape(int(np.prod(x.shape[:-2])), *x.shape[-2:]).copy()


def by_matrices(kernel: Callable[..., Sequence[Array]], *arrays: Array) -> Sequence[Array]:
    """`kernel(*arrays)`, with a large batch shared among the cores. LAPACK shares only a large matrix."""
    batch, width = arrays[0].shape[:-2], math.prod(arrays[0].shape[-2:])
    parts = parts_of(count := math.prod(batch), _WORK_PER_ELEMENT * width)
    if len(parts) == 1 or width >= _THREADED_BY_LAPACK:
        return kernel(*arrays)
    stacks = [x.reshape(count, *x.shape[-2:]) for x in arrays]
    found = in_parallel(lambda part: kernel(*(x[part] for x in stacks)), parts)
    return [
        np.concatenate(pieces).reshape(batch + pieces[0].shape[1:]) for pieces in zip(*found, strict=True)
    ]


def precise(x: Array) -> Array:
    return x.astype(np.promote_types(x.dtype, np.float64))


def adjoint_of(x: Array) -> Array:
    return x.mT.conj() if x.dtype.kind == "c" else x.mT


def identity_like(x: Array) -> Array:
    return np.broadcast_to(np.eye(x.shape[-1], dtype=x.dtype), x.shape).copy()


def require_fit(fits: Any, *arrays: Array) -> None:
    if not fits:
        raise ExecutionError(
            f"inputs of shapes {' and '.join(str(list(a.shape)) for a in arrays)} do not fit"
        )


def batch_shape(x: Value, *tail: Dim | None) -> PartialShape:
    return None if x.shape is None else (*x.shape[:-2], *tail)


def matrix_dims(x: Value) -> tuple[Dim | None, Dim | None, Dim | None]:
    """Rows, columns, and the lesser of them."""
    if x.shape is None or len(x.shape) < 2:
        return None, None, None
    rows, columns = x.shape[-2:]
    if isinstance(rows, int) and isinstance(columns, int):
        return rows, columns, min(rows, columns)
    return rows, columns, rows if rows == columns else None
