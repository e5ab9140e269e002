"""QR, singular values, eigenvalues, and functions of matrices.

The signs or phases of singular vectors and eigenvectors are LAPACK's. TensorFlow leaves them open.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.linalg.matrices import (
    adjoint_of,
    batch_shape,
    by_matrices,
    identity_like,
    matrices,
    matrix_dims,
    precise,
    squares,
    stacked,
)
from tfthaw.ops.linalg.solver_loops import singular_values
from tfthaw.ops.registry import host_op, op, same_shape

Kernel = Callable[[Array], Sequence[Array]]

MAX_ROOT_ITERATIONS = 100
SERIES_TERMS = 18  # enough for float64 where the norm is at most a half


def _qr_shapes(x: Value, *, full_matrices: bool) -> list[PartialShape]:
    rows, columns, least = matrix_dims(x)
    inner = rows if full_matrices else least
    return [batch_shape(x, rows, inner), batch_shape(x, inner, columns)]


@host_op("Qr", shapes=_qr_shapes)
def qr(x: Array, *, full_matrices: bool) -> list[Array]:
    """LAPACK's reflections have the same signs as TensorFlow's."""
    factors = by_matrices(lambda a: np.linalg.qr(a, "complete" if full_matrices else "reduced"), matrices(x))
    return [factor.astype(x.dtype, copy=False) for factor in factors]


def _per_matrix(
    kernel: Kernel, x: Value, shapes: Sequence[PartialShape], dtype: DType, **options: Any
) -> list[Value]:
    """A host step, from a kernel that takes and gives arrays with one batch axis."""

    def run(array: Array) -> Any:
        results = by_matrices(kernel, stacked(matrices(array)))
        shaped = [r.reshape(array.shape[:-2] + r.shape[1:]).astype(dtype.numpy, copy=False) for r in results]
        return shaped[0] if len(shaped) == 1 else shaped

    return ox.host(run, [x], [(dtype, shape) for shape in shapes], **options)


def _nan_unless_finite(kernel: Kernel) -> Kernel:
    def run(work: Array) -> Sequence[Array]:
        is_broken = ~np.isfinite(work).all((1, 2))
        work[is_broken] = 0
        results = kernel(work)
        for result in results:
            result[is_broken] = np.nan
        return results

    return run


@op("Svd", "BatchSvd")
def svd(x: Value, *, compute_uv: bool, full_matrices: bool) -> list[Value]:
    """The vectors are a step of their own, so that a graph which uses the values alone can be exported."""

    def vectors(work: Array) -> list[Array]:
        u, _, v = np.linalg.svd(work, full_matrices)
        return [u, adjoint_of(v)]

    *sides, least = matrix_dims(x)
    kernel = _nan_unless_finite(lambda work: [np.linalg.svdvals(work)])
    values = _per_matrix(kernel, x, [batch_shape(x, least)], x.dtype, export=singular_values)
    if not compute_uv:
        return [*values, ox.zero(x.dtype), ox.zero(x.dtype)]
    shapes = [batch_shape(x, side, side if full_matrices else least) for side in sides]
    return values + _per_matrix(_nan_unless_finite(vectors), x, shapes, x.dtype)


def _finite(x: Array) -> Array:
    if not np.isfinite(squares(x)).all():
        raise ExecutionError("its input is not finite")
    return x


@op("SelfAdjointEigV2", "BatchSelfAdjointEigV2")
def self_adjoint_eig(x: Value, *, compute_v: bool) -> list[Value]:
    shapes = [x.shape and x.shape[:-1]]
    if compute_v:
        return _per_matrix(
            lambda work: np.linalg.eigh(_finite(np.tril(work))), x, [*shapes, x.shape], x.dtype
        )
    values = _per_matrix(lambda work: [np.linalg.eigvalsh(_finite(np.tril(work)))], x, shapes, x.dtype)
    return [*values, ox.zero(x.dtype)]


@op("SelfAdjointEig", "BatchSelfAdjointEig")
def self_adjoint_eig_in_one(x: Value) -> Value:
    values, vectors = self_adjoint_eig(x, compute_v=True)
    return ox.emit("Concat", ox.unsqueeze(values, -2), vectors, axis=-2)


def _eigenpairs_by_size(work: Array) -> list[Array]:
    values, vectors = np.linalg.eig(_finite(work))
    order = np.abs(values).argsort(-1)
    values = np.take_along_axis(values, order, -1)
    noise = 64 * np.finfo(work.dtype).eps * np.abs(values).max(-1, keepdims=True, initial=0)
    if ((np.diff(np.abs(values)) <= noise) & (np.abs(np.diff(values)) > noise)).any():
        raise UnsupportedError("two eigenvalues are equally large, and rounding decides TensorFlow's order")
    return [values, np.take_along_axis(vectors, order[:, None], -1)]


@op("Eig")
def eig(x: Value, *, compute_v: bool, Tout: DType) -> list[Value]:
    if not x.dtype.is_complex:
        raise UnsupportedError("TensorFlow leaves the eigenvalues of a real matrix in no particular order")
    values, vectors = _per_matrix(_eigenpairs_by_size, x, [x.shape and x.shape[:-1], x.shape], Tout)
    return [values, vectors if compute_v else ox.zero(Tout)]


def _norm(x: Array) -> Array:
    return np.asarray(np.abs(x).sum(-1, keepdims=True).max(-2, keepdims=True, initial=0))


def _principal_root(x: Array) -> Array:
    """Denman and Beavers' iteration."""
    root, inverse = x, identity_like(x)
    try:
        for _ in range(MAX_ROOT_ITERATIONS):
            before = root
            root, inverse = (root + np.linalg.inv(inverse)) / 2, (inverse + np.linalg.inv(root)) / 2
            if (_norm(root - before) <= 1e-10 * _norm(root)).all():
                return root
    except np.linalg.LinAlgError:
        pass
    raise UnsupportedError("its matrix has no principal square root, or is not finite")


@host_op("MatrixSquareRoot", shapes=same_shape)
def square_root(x: Array) -> Array:
    return _principal_root(precise(squares(x))).astype(x.dtype)


@host_op("MatrixLogarithm", shapes=same_shape)
def logarithm(x: Array) -> Array:
    """Square roots bring the matrix near the identity, where the series of atanh is quick."""
    work, identity, roots = precise(squares(x)), np.eye(x.shape[-1]), 0
    while not (_norm(work - identity) <= 0.5).all():
        work, roots = _principal_root(work), roots + 1
    ratio = np.linalg.solve(work + identity, work - identity)
    square = ratio @ ratio
    total: Array = np.zeros_like(work)
    for term in reversed(range(SERIES_TERMS)):
        total = identity / (2 * term + 1) + square @ total
    return np.asarray(2.0 ** (roots + 1) * ratio @ total, x.dtype)


@host_op("MatrixExponential", shapes=same_shape)
def exponential(x: Array) -> Array:
    work, identity = precise(squares(x)), np.eye(x.shape[-1])
    halvings = np.maximum(np.frexp(_norm(work))[1] + 1, 0)
    work, total = work / 2.0**halvings, identity_like(work)
    for term in range(SERIES_TERMS, 0, -1):
        total = identity + work @ total / term
    for done in range(halvings.max(initial=0)):
        total = np.where(halvings > done, total @ total, total)
    return total.astype(x.dtype)
