"""Linear systems, determinants, and the factorisations behind them."""

import numpy as np

from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.linalg import solver_loops as loops
from tfthaw.ops.linalg.matrices import (
    NOT_INVERTIBLE,
    adjoint_of,
    batch_shape,
    by_matrices,
    identity_like,
    matrices,
    matrix_dims,
    precise,
    require_fit,
    squares,
    stacked,
)
from tfthaw.ops.registry import host_op, same_shape


def _like_right_side(*inputs: Value) -> list[PartialShape]:
    return [inputs[-1].shape]


def _broadcast_solution(matrix: Value, rhs: Value) -> list[PartialShape]:
    if matrix.shape is None or rhs.shape is None:
        return [None]
    if matrix.shape[:-2] in ((), rhs.shape[:-2]):
        return [rhs.shape]
    return [(*[None] * (max(matrix.rank, rhs.rank) - 2), *rhs.shape[-2:])]


@host_op("Cholesky", "BatchCholesky", shapes=same_shape, export=loops.cholesky)
def cholesky(x: Array) -> Array:
    """A matrix that is not positive definite gives NaN."""
    try:
        return np.linalg.cholesky(squares(x)).astype(x.dtype, copy=False)
    except np.linalg.LinAlgError:
        if x.ndim == 2:
            return np.tril(np.full_like(x, np.nan))
        return np.stack([cholesky(matrix) for matrix in stacked(x)]).reshape(x.shape)


@host_op("MatrixInverse", "BatchMatrixInverse", shapes=same_shape, export=loops.inverse)
def inverse(x: Array, *, adjoint: bool) -> Array:
    return solve(x, identity_like(squares(x)), adjoint=adjoint)


@host_op("MatrixSolve", "BatchMatrixSolve", shapes=_like_right_side, export=loops.solve)
def solve(matrix: Array, rhs: Array, *, adjoint: bool = False) -> Array:
    a, b = squares(matrix), matrices(rhs)
    require_fit(a.shape[:-1] == b.shape[:-1], a, b)
    if b.size == 0:
        return b.astype(matrix.dtype)
    try:
        (result,) = by_matrices(lambda *both: [np.linalg.solve(*both)], adjoint_of(a) if adjoint else a, b)
    except np.linalg.LinAlgError:
        raise ExecutionError(NOT_INVERTIBLE) from None
    return result.astype(matrix.dtype, copy=False)


@host_op(
    "MatrixTriangularSolve",
    "BatchMatrixTriangularSolve",
    shapes=_broadcast_solution,
    export=loops.triangular_solve,
)
def triangular_solve(matrix: Array, rhs: Array, *, lower: bool, adjoint: bool) -> Array:
    a, b = squares(matrix), matrices(rhs)
    require_fit(a.shape[-1] == b.shape[-2], a, b)
    result = np.broadcast_to(b, np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + b.shape[-2:]).copy()
    order = slice(None, None, 1 if lower != adjoint else -1)
    _substitute((adjoint_of(a) if adjoint else a)[..., order, order], result[..., order, :])
    return result.astype(matrix.dtype, copy=False)


def _substitute(lower: Array, b: Array) -> None:
    """In place, and by halves, so that most of the work is matrix products."""
    half = lower.shape[-1] // 2
    if half == 0:
        b /= lower if lower.size else 1
        return
    _substitute(lower[..., :half, :half], b[..., :half, :])
    b[..., half:, :] -= lower[..., half:, :half] @ b[..., :half, :]
    _substitute(lower[..., half:, half:], b[..., half:, :])


@host_op("BandedTriangularSolve", shapes=_broadcast_solution)
def banded_triangular_solve(bands: Array, rhs: Array, *, lower: bool, adjoint: bool) -> Array:
    count, size = matrices(bands).shape[-2:]
    require_fit(bands.size and matrices(rhs).size and size == rhs.shape[-2], bands, rhs)
    result = np.broadcast_to(
        rhs, np.broadcast_shapes(bands.shape[:-2], rhs.shape[:-2]) + rhs.shape[-2:]
    ).copy()
    # An upper matrix, with its rows and columns reversed, is a lower one with its bands reversed.
    rows, x = (bands, result) if lower else (bands[..., ::-1, ::-1], result[..., ::-1, :])
    for i in reversed(range(size)) if adjoint else range(size):
        offsets = np.arange(1, min(count, size - i if adjoint else i + 1))
        others = i + offsets if adjoint else i - offsets
        known = rows[..., offsets, others].conj() if adjoint else rows[..., offsets, i]
        diagonal = rows[..., 0, i, None].conj() if adjoint else rows[..., 0, i, None]
        x[..., i, :] = (x[..., i, :] - (known[..., None] * x[..., others, :]).sum(-2)) / diagonal
    return result


def _least_squares_shape(matrix: Value, rhs: Value, _: Value) -> list[PartialShape]:
    return [batch_shape(matrix, matrix_dims(matrix)[1], matrix_dims(rhs)[1])]


@host_op("MatrixSolveLs", "BatchMatrixSolveLs", shapes=_least_squares_shape)
def least_squares(matrix: Array, rhs: Array, regularizer: Array, *, fast: bool) -> Array:
    require_fit(matrices(matrix).shape[:-1] == matrices(rhs).shape[:-1], matrix, rhs)
    a, b, weight = precise(matrix), precise(rhs), regularizer.item()
    if weight < 0:
        raise ExecutionError("its l2_regularizer must not be negative")
    rows, columns = a.shape[-2:]
    if not fast or a.size == 0 or b.size == 0:
        cutoff = np.finfo(matrix.dtype).eps * min(rows, columns)
        return (np.linalg.pinv(a, rcond=cutoff) @ b).astype(matrix.dtype)
    gram = adjoint_of(a) @ a if rows >= columns else a @ adjoint_of(a)
    gram += weight * identity_like(gram)
    if np.isnan(cholesky(gram)).any():
        raise ExecutionError("its matrix is rank deficient. Use fast=False or a larger l2_regularizer")
    result = solve(gram, adjoint_of(a) @ b) if rows >= columns else adjoint_of(a) @ solve(gram, b)
    return result.astype(matrix.dtype)


def _is_undefined(x: Array, is_singular: Array) -> Array:
    """LAPACK gives a determinant of 0 at a pivot that is 0 or NaN, whatever else the matrix holds."""
    return np.asarray(np.isnan(x).any((-2, -1)) | (is_singular & np.isinf(x).any((-2, -1))))


@host_op(
    "MatrixDeterminant", "BatchMatrixDeterminant", shapes=lambda x: [batch_shape(x)], export=loops.determinant
)
def determinant(x: Array) -> Array:
    result = np.linalg.det(squares(x))
    return np.where(_is_undefined(x, result == 0), np.nan, result).astype(x.dtype)


@host_op("LogMatrixDeterminant", shapes=lambda x: [batch_shape(x)] * 2, export=loops.log_determinant)
def log_determinant(x: Array) -> list[Array]:
    sign, logarithm = np.linalg.slogdet(squares(x))
    is_undefined = _is_undefined(x, sign == 0)
    return [np.where(is_undefined, np.nan, part).astype(x.dtype) for part in (sign, logarithm)]


@host_op("Lu", shapes=lambda x: [x.shape, x.shape and x.shape[:-1]], export=loops.lu)
def lu(x: Array, *, output_idx_type: DType) -> list[Array]:
    work = stacked(squares(x))
    size, each = x.shape[-1], np.arange(len(work))
    order = np.tile(np.arange(size, dtype=output_idx_type.numpy), (len(work), 1))
    for k in range(size):
        best = k + np.abs(work[:, k:, k]).argmax(-1)
        for array in (work, order):
            array[each, k], array[each, best] = array[each, best], array[each, k]
        if (work[:, k, k] == 0).any():
            raise ExecutionError(NOT_INVERTIBLE)
        work[:, k + 1 :, k] /= work[:, k, k, None]
        work[:, k + 1 :, k + 1 :] -= work[:, k + 1 :, k, None] * work[:, None, k, k + 1 :]
    return [work.reshape(x.shape).astype(x.dtype, copy=False), order.reshape(x.shape[:-1])]


@host_op("TridiagonalMatMul", shapes=_like_right_side)
def tridiagonal_matmul(above: Array, main: Array, below: Array, rhs: Array) -> Array:
    wanted = (*matrices(rhs).shape[:-2], 1, rhs.shape[-2])
    require_fit(above.shape == main.shape == below.shape == wanted, above, main, below, rhs)
    result: Array = main.mT * rhs
    result[..., :-1, :] += above.mT[..., :-1, :] * rhs[..., 1:, :]
    result[..., 1:, :] += below.mT[..., 1:, :] * rhs[..., :-1, :]
    return result


@host_op("TridiagonalSolve", shapes=_like_right_side)
def tridiagonal_solve(
    diagonals: Array, rhs: Array, *, partial_pivoting: bool, perturb_singular: bool
) -> Array:
    """Elimination on all systems at once. A singular one gives NaN."""
    require_fit(diagonals.shape == (*matrices(rhs).shape[:-2], 3, rhs.shape[-2]), diagonals, rhs)
    if rhs.size == 0:
        return rhs
    size = rhs.shape[-2]
    above, main, below = stacked(diagonals).transpose(1, 2, 0)
    above[-1] = 0
    # Each row holds three coefficients, from the column that is being eliminated, and its right side.
    rows = np.concatenate([np.stack([below, main, above], -1), stacked(rhs).swapaxes(0, 1)], -1)
    rows[0, :, :3] = np.stack([main[0], above[0], 0 * above[-1]], -1)
    for i in range(size - 1):
        if partial_pivoting:
            swaps = np.abs(rows[i + 1, :, 0]) > np.abs(rows[i, :, 0])
            rows[i : i + 2, swaps] = rows[i : i + 2, swaps][::-1]
        rows[i + 1] -= rows[i + 1, :, :1] / rows[i, :, :1] * rows[i]
        rows[i + 1, :, :2], rows[i + 1, :, 2] = rows[i + 1, :, 1:3], 0
    if perturb_singular:
        smallest = np.abs(rows[..., 0]).min(0)
        if (smallest <= 4 * np.finfo(rhs.dtype).eps * np.abs(stacked(diagonals)).max((1, 2))).any():
            raise UnsupportedError("its matrix is singular, and perturb_singular makes the result arbitrary")
    x = np.zeros((size + 2, *rows[0, :, 3:].shape), rhs.dtype)
    for i in reversed(range(size)):
        x[i] = (rows[i, :, 3:] - rows[i, :, 1:2] * x[i + 1] - rows[i, :, 2:3] * x[i + 2]) / rows[i, :, :1]
    x[:, (rows[..., 0] == 0).any(0)] = np.nan
    return x[:size].swapaxes(0, 1).reshape(rhs.shape)
