import numpy as np
import pytest
import tensorflow as tf
from support.layouts import check_edited
from support.oracle import COMPLEX, check, check_refuses, check_rejects, sample

raw = tf.raw_ops
REAL = ("float32", "float64")
BOTH = (False, True)


def tolerance(dtype):
    return 1e-3 if dtype in ("float32", "complex64") else 1e-9


def definite(dtype, *shape):
    x = sample(dtype, *shape)
    return (x @ x.mT.conj() + np.eye(shape[-1])).astype(dtype)


@pytest.mark.parametrize("dtype", [*REAL, "complex64"])
@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (2, 3, 4, 4), (0, 3, 3), (2, 0, 0)])
def test_solvers(dtype, shape):
    def build(a, positive, b):
        return [
            raw.Cholesky(input=positive),
            raw.MatrixDeterminant(input=a),
            *raw.LogMatrixDeterminant(input=a),
            *raw.Lu(input=a),
            [raw.MatrixInverse(input=a, adjoint=adjoint) for adjoint in BOTH],
            [raw.MatrixSolve(matrix=a, rhs=b, adjoint=adjoint) for adjoint in BOTH],
            [raw.MatrixTriangularSolve(matrix=a, rhs=b, lower=p, adjoint=q) for p in BOTH for q in BOTH],
        ]

    inputs = sample(dtype, *shape), definite(dtype, *shape), sample(dtype, *shape[:-1], 2)
    check(build, *inputs, tolerance=tolerance(dtype), export=dtype == "float32")


def test_triangular_solves_broadcast():
    check(
        tf.linalg.triangular_solve, definite("float64", 2, 1, 3, 3), sample("float64", 4, 3, 2), export=True
    )


def test_singular_matrices():
    x = np.float32([[[1, 2], [2, 4]], [[2, 1], [1, 2]], [[0, 0], [0, 0]], [[1, 3], [3, 1]]])

    def build(x):
        return (
            tf.linalg.band_part(tf.linalg.cholesky(x), -1, 0),  # the rest is left uninitialised
            tf.linalg.det(x),
            *tf.linalg.slogdet(x),
            tf.linalg.triangular_solve(x, x),
        )

    check(build, x)
    for op in (tf.linalg.inv, lambda x: tf.linalg.solve(x, x), lambda x: tf.linalg.lu(x)[0]):
        check_rejects(op, x, match="not invertible", export=False)


def test_shapes_that_do_not_fit():
    check_rejects(tf.linalg.inv, sample("float32", 2, 3), match="square")
    check_rejects(
        tf.linalg.solve, sample("float32", 1, 3, 3), sample("float32", 2, 3, 1), match="fit", export=False
    )


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(2, 5, 3), (3, 5), (0, 3, 2)])
def test_least_squares(dtype, shape):
    def build(a, b):
        options = (0.0, True), (0.5, True), (0.5, False)
        return [
            raw.MatrixSolveLs(matrix=a, rhs=b, l2_regularizer=weight, fast=fast) for weight, fast in options
        ]

    check(build, sample(dtype, *shape), sample(dtype, *shape[:-1], 2))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("size", [1, 2, 6])
def test_banded_matrices(dtype, size):
    def build(bands, b):
        above, main, below = tf.split(bands, 3, -2)
        some = bands[:, :size]
        return [
            raw.TridiagonalMatMul(superdiag=above, maindiag=main, subdiag=below, rhs=b),
            [raw.TridiagonalSolve(diagonals=bands, rhs=b, partial_pivoting=pivots) for pivots in BOTH],
            [raw.BandedTriangularSolve(matrix=some, rhs=b, lower=p, adjoint=q) for p in BOTH for q in BOTH],
        ]

    check(build, sample(dtype, 2, 3, size), sample(dtype, 2, size, 4), tolerance=tolerance(dtype))


def test_a_singular_tridiagonal_matrix():
    check(
        lambda a, b: raw.TridiagonalSolve(diagonals=a, rhs=b), np.zeros((3, 4), "f"), sample("float32", 4, 1)
    )


@pytest.mark.parametrize("dtype", [*REAL, *COMPLEX])
@pytest.mark.parametrize("shape", [(1, 1), (2, 4, 4), (5, 3), (3, 5), (0, 3, 2), (20, 18)])
def test_qr_and_singular_values(dtype, shape):
    def build(x):
        return [list(tf.linalg.qr(x, full)) for full in BOTH], raw.Svd(input=x, compute_uv=False)[0]

    check(build, sample(dtype, *shape), tolerance=tolerance(dtype))


@pytest.mark.parametrize("shape", [(1, 1), (2, 4, 4), (5, 3), (3, 6), (24, 21)])
def test_singular_values_export(shape):
    check(lambda x: tf.linalg.svd(x, compute_uv=False), sample("float64", *shape), export=True)


def projectors(left, right=None):
    """The outer product of each column with its partner, in which their sign or phase cancels."""
    return left[..., :, None, :] * tf.math.conj(left if right is None else right)[..., None, :, :]


@pytest.mark.parametrize("dtype", [*REAL, "complex128"])
@pytest.mark.parametrize("shape", [(1, 1), (20, 4, 4), (9, 5, 3), (9, 3, 5), (30, 20), (4, 1), (0, 2, 2)])
def test_singular_vectors(dtype, shape):
    def build(x):
        values, u, v = tf.linalg.svd(x)
        _, full_u, full_v = tf.linalg.svd(x, full_matrices=True)
        least = min(shape[-2:])
        squares = [tf.matmul(full, full, adjoint_b=True) for full in (full_u, full_v)]
        return values, projectors(u, v), projectors(full_u[..., :least], full_v[..., :least]), squares

    check(build, sample(dtype, *shape), tolerance=tolerance(dtype), shapes=["dynamic"])


@pytest.mark.parametrize("dtype", [*REAL, "complex128"])
@pytest.mark.parametrize("shape", [(1, 1), (20, 3, 3), (20, 15, 15), (40, 40), (0, 2, 2)])
def test_eigenvectors(dtype, shape):
    def build(x):
        values, vectors = tf.linalg.eigh(x)
        return values, projectors(vectors), tf.linalg.eigvalsh(x)

    check(build, sample(dtype, *shape), tolerance=tolerance(dtype))


def test_decompositions_of_plain_matrices():
    def build(x):
        (values, vectors), (sizes, u, v) = tf.linalg.eigh(x), tf.linalg.svd(x)
        rebuilt = [
            tf.matmul(a * w[:, None], b, adjoint_b=True)
            for a, w, b in ((vectors, values, vectors), (u, sizes, v))
        ]
        return values, sizes, rebuilt

    check(
        build,
        np.float64([np.eye(3), np.zeros((3, 3)), np.diag([2, -3, 2]), [[2, 1, 0], [1, 2, 0], [0, 0, 5]]]),
    )
    check(lambda x: list(tf.linalg.svd(x)), np.float32([[1, np.nan], [2, 3]]))


def test_general_eigenvalues():
    check(tf.linalg.eigvals, sample("complex128", 3, 4, 4))
    check_refuses(tf.linalg.eigvals, sample("float32", 3, 3), match="order")
    check_refuses(tf.linalg.eigvals, np.complex64([[0, 1], [-1, 0]]), match="order")
    check(lambda x: projectors(tf.linalg.eig(x)[1]), sample("complex128", 2, 5, 5))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_functions_of_matrices(dtype):
    x = definite(dtype, 2, 4, 4) + sample(dtype, 2, 4, 4) / 8
    check(
        lambda x: [tf.linalg.sqrtm(x), tf.linalg.logm(tf.cast(x, tf.complex128))],
        x,
        tolerance=tolerance(dtype),
    )


@pytest.mark.parametrize("old", ["MatrixExponential", "SelfAdjointEig", "BatchSelfAdjointEig"])
def test_ops_that_were_removed(old):
    def build(x):
        values, vectors = tf.linalg.eigh(x)
        whole = tf.linalg.expm(x) if old == "MatrixExponential" else tf.concat([values[:, None], vectors], 1)
        whole = tf.identity(whole, "whole")
        return whole if old == "MatrixExponential" else [whole[:, 0], projectors(whole[:, 1:])]

    def replace(node):
        if node.name == "whole":
            node.op, node.input[:] = old, ["input0"]

    check_edited(build, sample("float64", 2, 4, 4), edit=replace, tolerance=1e-9)


def test_the_names_of_the_first_releases():
    def build(a, b):
        solved = [op(matrix=a, rhs=b) for op in (raw.MatrixSolve, raw.MatrixTriangularSolve)]
        single = [op(input=a) for op in (raw.Cholesky, raw.MatrixInverse, raw.MatrixDeterminant)]
        fitted = raw.MatrixSolveLs(matrix=a, rhs=b, l2_regularizer=0.1)
        return solved, single, fitted, [*map(tf.abs, (*raw.Svd(input=a), *raw.SelfAdjointEigV2(input=a)))]

    def rename(node):
        if node.op.startswith(("Matrix", "Cholesky", "Svd", "SelfAdjoint")):
            node.op = "Batch" + node.op

    check_edited(build, definite("float64", 2, 3, 3), sample("float64", 2, 3, 2), edit=rename)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("item", [np.nan, np.inf])
def test_determinants_of_what_is_not_finite(item, dtype):
    stack = [
        [[item, 1], [1, 1]],
        [[1, item], [1, 2]],
        [[1, 2], [item, 1]],
        [[0, item], [0, 1]],
        [[1, 2], [2, 4]],
    ]
    check(lambda x: [tf.linalg.det(x), *tf.linalg.slogdet(x)], np.array(stack, dtype))
