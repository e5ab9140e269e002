"""Fourier transforms, and the solvers and decompositions that JAX leaves to LAPACK."""

from collections.abc import Callable, Sequence

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.formats.stablehlo.program import Tensor
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.functions import absolute
from tfthaw.ops.common.elementwise import conjugate
from tfthaw.ops.common.indices import arange
from tfthaw.ops.common.operands import length, move_axis, swap_last
from tfthaw.ops.linalg.matmul import adjoint
from tfthaw.ops.xla.hlo.borrowed import graph_op
from tfthaw.ops.xla.hlo.elementwise import imag, real
from tfthaw.ops.xla.hlo.table import Site, custom_call, hlo

_TRANSPOSES = {"N": "NO_TRANSPOSE", "T": "TRANSPOSE", "C": "ADJOINT"}


def _lapack(real: str, complex_: str = "") -> list[str]:
    """The names of a routine for each dtype. Its settings are letters, as numbers."""
    return [
        f"lapack_{letter}{name}_ffi"
        for letters, name in (("sd", real), ("cz", complex_ or real))
        for letter in letters
    ]


@hlo("fft")
def fft(x: Value, *, fft_type: str, fft_length: Sequence[int], result: Tensor) -> list[Value]:
    name = fft_type + {1: "", 2: "2D", 3: "3D"}[len(fft_length)]
    lengths = [ox.constant(fft_length, dtypes.int32)] if "R" in fft_type else []
    return graph_op(name, x, *lengths, **{"Treal" if fft_type == "IRFFT" else "Tcomplex": result.dtype})


def _places(x: Value) -> tuple[Value, Value]:
    """The numbers of the rows, as a column, and of the columns."""
    return ox.unsqueeze(arange(length(x, -2)), 1), arange(length(x, -1))


def _no_faults(x: Value) -> Value:
    return ox.full(ox.shape_of(x, 0, -2), 0, dtypes.int32)


@hlo("cholesky")
def cholesky(x: Value, *, lower: bool) -> Value:
    (factor,) = graph_op("Cholesky", x if lower else adjoint(x))
    return factor if lower else adjoint(factor)


@custom_call(*_lapack("potrf"))
def potrf(x: Value, *, uplo: int) -> list[Value]:
    """The other triangle stays as it was. A matrix without a factor has a fault."""
    (rows, columns), is_lower = _places(x), chr(uplo) == "L"
    factor = cholesky(x, lower=is_lower)
    faults = ox.emit(
        "ReduceSum", ox.cast(~ox.equal(real(factor), real(factor)), dtypes.int32), [-2, -1], keepdims=0
    )
    return [ox.where(rows >= columns if is_lower else rows <= columns, factor, x), faults]


@hlo("triangular_solve")
def triangular_solve(
    a: Value, b: Value, *, left_side: bool, lower: bool, unit_diagonal: bool, transpose_a: str
) -> Value:
    if unit_diagonal:
        a = ox.where(ox.equal(*_places(a)), 1, a)
    a = conjugate(a) if transpose_a == "ADJOINT" else a
    if (transpose_a != "NO_TRANSPOSE") == left_side:
        a, lower = swap_last(a), not lower
    (x,) = graph_op("MatrixTriangularSolve", a, b if left_side else swap_last(b), lower=lower)
    return x if left_side else swap_last(x)


@custom_call(*_lapack("trsm"))
def trsm(
    a: Value, b: Value, alpha: Value | None = None, *, side: int, uplo: int, trans_x: int, diag: int
) -> Value:
    flags = {"left_side": chr(side) == "L", "lower": chr(uplo) == "L", "unit_diagonal": chr(diag) == "U"}
    return triangular_solve(
        a, b if alpha is None else b * alpha, transpose_a=_TRANSPOSES[chr(trans_x)], **flags
    )


@custom_call(*_lapack("getrf"))
def getrf(x: Value) -> list[Value]:
    """L and U in one matrix, and for each step the row that it swapped with, counted from 1."""
    (rows, columns), steps = _places(x), ox.emit("Min", length(x, -2), length(x, -1))

    def step(k: Value, work: Value) -> list[Value]:
        one = ox.vector(k)
        column = ox.emit("Gather", work, one, axis=-1)
        size = absolute(real(column)) + absolute(imag(column)) if x.dtype.is_complex else absolute(column)
        best = ox.emit("ArgMax", ox.where(rows >= k, size, -1), axis=-2)
        swap = ox.where(ox.equal(rows, k), best, ox.where(ox.equal(rows, best), k, rows))
        work = ox.with_shape(
            ox.emit("GatherElements", work, ox.expand(swap, ox.shape_of(x)), axis=-2), x.shape
        )
        row = ox.emit("Gather", work, one, axis=-2)
        pivot = ox.emit("Gather", row, one, axis=-1)
        factors = ox.emit("Gather", work, one, axis=-1) / ox.where(ox.equal(pivot, 0), 1, pivot)
        work = ox.where(
            (rows > k) & (columns >= k), ox.where(columns > k, work - factors * row, factors), work
        )
        return [ox.with_shape(work, x.shape), ox.squeeze(best, -2, -1)]

    factored, pivots = ox.scan(steps, step, [x])
    return [factored, ox.cast(move_axis(pivots, 0, -1) + 1, dtypes.int32), _no_faults(x)]


def _on_host(
    name: str, kernel: Callable[..., Sequence[Array]], inputs: Sequence[Value], site: Site
) -> list[Value]:
    """The results get the dtypes and sizes that the program declares."""
    types = [kind for kind in site.types(site.operation.results) if isinstance(kind, Tensor)]

    def compute(*arrays: Array) -> list[Array]:
        return [
            np.asarray(result, kind.dtype.numpy) for result, kind in zip(kernel(*arrays), types, strict=True)
        ]

    return ox.host(compute, inputs, [(kind.dtype, kind.shape) for kind in types], name=name)


def _finite(x: Array) -> tuple[Array, Array]:
    """With zeros for the matrices that LAPACK would fail on, and a fault for each of them."""
    faults = np.asarray(~np.isfinite(x).all((-2, -1)))
    return np.where(faults[..., None, None], 0, x), faults


@custom_call(*_lapack("syevd", "heevd"))
def eigh(x: Value, *, uplo: int, site: Site) -> list[Value]:
    def kernel(array: Array) -> list[Array]:
        array, faults = _finite(array)
        values, vectors = np.linalg.eigh(array, "L" if chr(uplo) == "L" else "U")
        return [vectors, values, faults]

    return _on_host("Eigh", kernel, [x], site)


@custom_call(*_lapack("gesdd"))
def svd(x: Value, *, mode: int, site: Site) -> list[Value]:
    def kernel(array: Array) -> list[Array]:
        array, faults = _finite(array)
        u, values, vt = np.linalg.svd(array, full_matrices=chr(mode) == "A" or wants_square)
        return [array, values, u, vt, faults]

    # Without vectors, the program still declares them, in either size.
    _, _, left, right, _ = site.types(site.operation.results)
    wants_square = chr(mode) == "N" and all(
        isinstance(t, Tensor) and t.shape[-1] == t.shape[-2] for t in (left, right)
    )
    return _on_host("Svd", kernel, [x], site)


@custom_call(*_lapack("geqrf"))
def reflectors(x: Value, *, site: Site) -> list[Value]:
    def kernel(array: Array) -> list[Array]:
        packed, scales = np.linalg.qr(array, "raw")
        return [packed.swapaxes(-1, -2), scales]

    return _on_host("Qr", kernel, [x], site)


@custom_call(*_lapack("orgqr", "ungqr"))
def product_of_reflectors(packed: Value, scales: Value) -> Value:
    (rows, columns), count = _places(packed), length(scales, -1)

    def step(done: Value, q: Value) -> list[Value]:
        k = ox.vector(count - 1 - done)
        vector = ox.where(
            rows > k, ox.emit("Gather", packed, k, axis=-1), ox.cast(ox.equal(rows, k), q.dtype)
        )
        scale = ox.unsqueeze(ox.emit("Gather", scales, k, axis=-1), -1)
        return [ox.with_shape(q - scale * vector * (adjoint(vector) @ q), packed.shape)]

    start = ox.expand(ox.cast(ox.equal(rows, columns), packed.dtype), ox.shape_of(packed))
    return ox.scan(count, step, [start])[0]
