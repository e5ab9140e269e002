"""The solvers as ONNX loops, for exported files. Masks keep each step's shapes the same."""

from collections.abc import Callable, Sequence

from tfthaw import dtypes
from tfthaw.dtypes import DType
from tfthaw.errors import UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.indices import arange
from tfthaw.ops.common.operands import reduced, swap_last, widened

JACOBI_SWEEPS = 16  # convergence is quadratic: matrices of a thousand columns need about twelve


def _repeat(count: Value, step: Callable[..., Sequence[Value]], *initial: Value) -> list[Value]:
    """`step` takes the number of the iteration, and the values."""
    return ox.loop(
        lambda k, *_: k < count, lambda k, *values: [k + 1, *step(k, *values)], [ox.constant(0), *initial]
    )[1:]


def _real(x: Value) -> Value:
    if x.dtype.is_complex:
        raise UnsupportedError("ONNX has no arithmetic on complex numbers")
    return widened(x)


def _places(x: Value) -> tuple[Value, Value]:
    """The numbers of the rows and of the columns of square matrices, shaped to broadcast."""
    columns = arange(ox.size_of(x, -1))
    return ox.unsqueeze(columns, 1), columns


def _row(x: Value, k: Value) -> Value:
    return ox.emit("Gather", x, ox.vector(k), axis=-2)


def _column(x: Value, k: Value) -> Value:
    return ox.emit("Gather", x, ox.vector(k), axis=-1)


def _diagonal(x: Value) -> Value:
    return reduced("ReduceSum", ox.where(ox.equal(*_places(x)), x, 0), [x.rank - 1])


def _rows_in_order(x: Value, order: Value) -> Value:
    return ox.emit("GatherElements", x, ox.expand(order, ox.shape_of(x)), axis=-2)


def _factorized(x: Value) -> list[Value]:
    """L and U in one matrix, the order of the rows as a column, and the sign of that permutation."""
    rows, columns = _places(x)

    def step(k: Value, work: Value, order: Value, sign: Value) -> list[Value]:
        best = ox.emit("ArgMax", ox.where(rows >= k, ox.emit("Abs", _column(work, k)), -1), axis=-2)
        best = ox.emit("Max", best, k)  # in case the rest of the column is NaN
        swap = ox.where(ox.equal(rows, k), best, ox.where(ox.equal(rows, best), k, rows))
        work = _rows_in_order(work, swap)
        row = _row(work, k)
        pivot = _column(row, k)
        factors = _column(work, k) / ox.where(ox.equal(pivot, 0), 1, pivot)
        rest = ox.where(columns > k, work - factors * row, factors)
        work = ox.where((rows > k) & (columns >= k), rest, work)
        return [work, _rows_in_order(order, swap), ox.where(ox.equal(best, k), sign, -sign)]

    batch = ox.shape_of(x, 0, -2)
    order, sign = ox.expand(rows, ox.vector(batch, 1, 1)), ox.full(ox.vector(batch, 1, 1), 1, x.dtype)
    return _repeat(ox.size_of(x, -1), step, x, order, sign)


def _substituted(matrix: Value, rhs: Value, *, lower: bool, unit_diagonal: bool = False) -> Value:
    (rows, _), size = _places(matrix), ox.size_of(matrix, -1)

    def step(count: Value, x: Value) -> list[Value]:
        k = count if lower else size - 1 - count
        column = _column(matrix, k)
        solved = _row(x, k) if unit_diagonal else _row(x, k) / _row(column, k)
        rest = ox.where(rows > k if lower else rows < k, x - column * solved, x)
        return [ox.where(ox.equal(rows, k), solved, rest)]

    return _repeat(size, step, ox.expand(rhs, ox.vector(ox.shape_of(matrix, 0, -2), 1, 1)))[0]


def lu(x: Value, *, output_idx_type: DType) -> list[Value]:
    work, order, _ = _factorized(_real(x))
    return [ox.cast(work, x.dtype), ox.cast(ox.squeeze(order, -1), output_idx_type)]


def determinant(x: Value) -> Value:
    work, _, sign = _factorized(_real(x))
    return ox.cast(reduced("ReduceProd", _diagonal(work), [x.rank - 2]) * ox.squeeze(sign, -2, -1), x.dtype)


def log_determinant(x: Value) -> list[Value]:
    work, _, sign = _factorized(_real(x))
    pivots, axis = _diagonal(work), [x.rank - 2]
    sign = reduced("ReduceProd", ox.emit("Sign", pivots), axis) * ox.squeeze(sign, -2, -1)
    logarithm = reduced("ReduceSum", ox.emit("Log", ox.emit("Abs", pivots)), axis)
    return [ox.cast(sign, x.dtype), ox.cast(logarithm, x.dtype)]


def solve(matrix: Value, rhs: Value, *, adjoint: bool) -> Value:
    work, order, _ = _factorized(_real(swap_last(matrix) if adjoint else matrix))
    halfway = _substituted(work, _rows_in_order(_real(rhs), order), lower=True, unit_diagonal=True)
    return ox.cast(_substituted(work, halfway, lower=False), matrix.dtype)


def inverse(x: Value, *, adjoint: bool) -> Value:
    identity = ox.cast(ox.equal(*_places(x)), _real(x).dtype)
    return solve(x, ox.expand(identity, ox.shape_of(x)), adjoint=adjoint)


def triangular_solve(matrix: Value, rhs: Value, *, lower: bool, adjoint: bool) -> Value:
    result = _substituted(_real(swap_last(matrix) if adjoint else matrix), _real(rhs), lower=lower != adjoint)
    return ox.cast(result, matrix.dtype)


def cholesky(x: Value) -> Value:
    rows, columns = _places(x)

    def step(k: Value, work: Value) -> list[Value]:
        column = _column(work, k)
        column = column / ox.emit("Sqrt", _row(column, k))
        rest = ox.where(columns > k, work - column * swap_last(column), work)
        return [ox.where(ox.equal(columns, k), column, rest)]

    (work,) = _repeat(ox.size_of(x, -1), step, _real(x))
    # A failure spreads down the diagonal, and TensorFlow gives NaN for that whole matrix.
    failure = ox.unsqueeze(reduced("ReduceSum", _diagonal(work) * 0, [x.rank - 2]), -2, -1)
    return ox.cast(ox.where(rows >= columns, work + failure, 0), x.dtype)


def singular_values(x: Value) -> Value:
    """Rotate pairs of columns until all are orthogonal. Their lengths are then the singular values."""
    work = ox.cast(_real(x), dtypes.float64)
    (_, columns), size, axis = _places(x), ox.size_of(x, -1), x.rank - 2

    def dot(a: Value, b: Value) -> Value:
        return reduced("ReduceSum", a * b, [axis], keepdims=True)

    def step(k: Value, work: Value) -> list[Value]:
        partners = ox.emit("Mod", k - columns, size)  # every pair meets once in `size` steps
        others = ox.emit("Gather", work, partners, axis=-1)
        lengths, overlap = dot(work, work), dot(work, others)
        gap = ox.emit("Gather", lengths, partners, axis=-1) - lengths
        is_ahead = (gap > 0) | (ox.equal(gap, 0) & (columns < partners))
        reach = ox.emit("Abs", gap) + ox.emit("Sqrt", gap * gap + 4 * overlap * overlap)
        tangent = 2 * ox.where(is_ahead, overlap, -overlap) / reach
        tangent = ox.where(ox.equal(columns, partners) | ox.equal(reach, 0), 0, tangent)
        return [(work - tangent * others) / ox.emit("Sqrt", 1 + tangent * tangent)]

    (work,) = _repeat(size * JACOBI_SWEEPS, step, work)
    count = ox.vector(ox.emit("Min", size, ox.size_of(x, -2)))
    values, _ = ox.emit_many("TopK", 2, ox.emit("Sqrt", ox.squeeze(dot(work, work), axis)), count, axis=-1)
    return ox.cast(values, x.dtype)
