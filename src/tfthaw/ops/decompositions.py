"""QR, singular values, eigenvalues, and functions of matrices."""

import numpy as np

from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.matrices import batch_shape, identity_like, matrices, matrix_dims, precise, squares, stacked
from tfthaw.ops.registry import host_op, same_shape
from tfthaw.ops.rotations import jacobi_svd, symmetric_eigen
from tfthaw.ops.solver_loops import singular_values

MAX_JACOBI_COLUMNS = 15  # TensorFlow divides and conquers above this, and its signs cannot be foreseen
MAX_ROOT_ITERATIONS = 100
SERIES_TERMS = 18  # enough for float64 where the norm is at most a half


def _qr_shapes(x: Value, *, full_matrices: bool) -> list[PartialShape]:
    rows, columns, least = matrix_dims(x)
    inner = rows if full_matrices else least
    return [batch_shape(x, rows, inner), batch_shape(x, inner, columns)]


@host_op("Qr", shapes=_qr_shapes)
def qr(x: Array, *, full_matrices: bool) -> list[Array]:
    """LAPACK's reflections have the same signs as TensorFlow's."""
    factors = np.linalg.qr(matrices(x), "complete" if full_matrices else "reduced")
    return [factor.astype(x.dtype, copy=False) for factor in factors]


def _svd_shapes(x: Value, *, compute_uv: bool, full_matrices: bool) -> list[PartialShape]:
    *sides, least = matrix_dims(x)
    vectors = [batch_shape(x, side, side if full_matrices else least) if compute_uv else () for side in sides]
    return [batch_shape(x, least), *vectors]


def _refuse_signs(what: str) -> UnsupportedError:
    return UnsupportedError(f"the signs of {what} are a free choice, and TensorFlow's cannot be reproduced")


@host_op("Svd", "BatchSvd", shapes=_svd_shapes, export=singular_values)
def svd(x: Array, *, compute_uv: bool, full_matrices: bool) -> list[Array]:
    work = stacked(matrices(x))
    is_broken = ~np.isfinite(work).all((1, 2))
    work[is_broken] = 0
    if not compute_uv:
        results = [np.linalg.svdvals(work)]
    elif x.dtype.kind == "c":
        raise _refuse_signs("complex singular vectors")
    elif x.shape[-1] > MAX_JACOBI_COLUMNS:
        raise _refuse_signs(f"the singular vectors of more than {MAX_JACOBI_COLUMNS} columns")
    else:
        results = jacobi_svd(work, full_matrices)
    for result in results:
        result[is_broken] = np.nan
    return _unstacked(x, results, x.dtype, 3)


def _unstacked(x: Array, results: list[Array], dtype: np.dtype[np.generic], count: int) -> list[Array]:
    """TensorFlow leaves a scalar in each output that was not asked for."""
    shaped = [result.reshape(x.shape[:-2] + result.shape[1:]).astype(dtype, copy=False) for result in results]
    return shaped + [np.zeros((), dtype)] * (count - len(shaped))


def _eigen_shapes(x: Value, *, compute_v: bool) -> list[PartialShape]:
    return [x.shape and x.shape[:-1], x.shape if compute_v else ()]


@host_op("SelfAdjointEigV2", "BatchSelfAdjointEigV2", shapes=_eigen_shapes)
def self_adjoint_eig(x: Array, *, compute_v: bool) -> list[Array]:
    work = stacked(squares(x))
    if not np.isfinite(np.tril(work)).all():
        raise ExecutionError("its input is not finite")
    if compute_v and x.dtype.kind == "c":
        raise _refuse_signs("complex eigenvectors")
    return _unstacked(x, symmetric_eigen(work) if compute_v else [np.linalg.eigvalsh(work)], x.dtype, 2)


@host_op("SelfAdjointEig", "BatchSelfAdjointEig", shapes=lambda x: [batch_shape(x, None, matrix_dims(x)[1])])
def self_adjoint_eig_in_one(x: Array) -> Array:
    """The first row holds the eigenvalues."""
    values, vectors = self_adjoint_eig(x, compute_v=True)
    return np.concatenate([values[..., None, :], vectors], -2)


@host_op("Eig", shapes=_eigen_shapes)
def eig(x: Array, *, compute_v: bool, Tout: DType) -> list[Array]:
    if compute_v:
        raise _refuse_signs("general eigenvectors")
    values = np.linalg.eigvals(stacked(squares(x)))
    values = np.take_along_axis(values, np.abs(values).argsort(-1), -1)
    noise = 64 * np.finfo(x.dtype).eps * np.abs(values).max(-1, keepdims=True, initial=0)
    if ((np.diff(np.abs(values)) <= noise) & (np.abs(np.diff(values)) > noise)).any():
        raise UnsupportedError("two eigenvalues are equally large, and rounding decides TensorFlow's order")
    return _unstacked(x, [values], Tout.numpy, 2)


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
    square, total = ratio @ ratio, np.zeros_like(work)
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
