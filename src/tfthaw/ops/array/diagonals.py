"""Diagonals and bands of matrices."""

from dataclasses import dataclass

from tfthaw import dtypes
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.indices import (
    arange,
    concat,
    element_count,
    flat,
    merge_axes,
    pick,
    require_shape,
    with_spare,
)
from tfthaw.ops.common.operands import at_least_zero, require_min_rank, require_rank
from tfthaw.ops.registry import op


def _sides(x: Value) -> tuple[Value, Value]:
    require_min_rank(x, "input", 2)
    return ox.size_of(x, -2), ox.size_of(x, -1)


def _diagonal_numbers(rows: Value, columns: Value) -> Value:
    """For each element of a matrix, how far above the main diagonal it lies."""
    return arange(columns) - ox.unsqueeze(arange(rows), 1)


@dataclass(frozen=True)
class Band:
    """The diagonals from `low` to `high`, stored from the highest down in rows of equal length."""

    low: int
    high: int
    align: str

    @classmethod
    def of(cls, k: Value | None, align: str) -> "Band":
        bounds = [0] if k is None else ox.static_ints(k)
        if len(bounds) not in (1, 2) or bounds[0] > bounds[-1]:
            raise ExecutionError(f"k must be one diagonal, or a lower and an upper one, not {bounds}")
        return cls(bounds[0], bounds[-1], align)

    @property
    def count_axis(self) -> list[int]:
        """The size of the axis that counts the diagonals. A single one has no such axis."""
        return [self.high - self.low + 1] if self.high > self.low else []

    def longest(self, rows: Value, columns: Value) -> Value:
        """The length of the longest diagonal, checked to lie in the matrix."""
        length = ox.emit("Min", rows + min(self.high, 0), columns - max(self.low, 0))
        for k in {self.low, self.high} - {0}:
            fits = columns > k if k > 0 else rows > -k
            length = ox.checked(length, fits, f"diagonal {k} is outside a {{}} by {{}} matrix", rows, columns)
        return length

    def span(self, k: Value, rows: Value, columns: Value, longest: Value) -> tuple[Value, Value]:
        """Where diagonal `k` starts in its row of storage, and its length."""
        length = ox.emit("Min", rows - at_least_zero(-k), columns - at_least_zero(k))
        above, below = (ox.constant(int(side == "RIGHT")) for side in self.align.split("_"))
        return (longest - length) * ox.where(k > 0, above, below), length

    def spread(self, diagonals: Value, rows: Value, columns: Value, padding: Value | None) -> Value:
        longest, k = ox.size_of(diagonals, -1), _diagonal_numbers(rows, columns)
        start, _ = self.span(k, rows, columns, longest)
        places = (self.high - k) * longest + start + arange(columns) - at_least_zero(k)
        stored = merge_axes(diagonals, diagonals.rank - 1 - len(self.count_axis), diagonals.rank)
        return pick(with_spare(stored, -1, padding), ox.where(self.holds(k), places, -1), -1)

    def places(self, rows: Value, columns: Value) -> Value:
        """Of a single diagonal, among the elements of its matrix."""
        first = columns * max(-self.low, 0) + max(self.low, 0)
        return arange(self.longest(rows, columns)) * (columns + 1) + first

    def holds(self, k: Value) -> Value:
        return (k >= self.low) & (k <= self.high)


def _square(diagonal: Value, padding: Value | None = None) -> Value:
    size = ox.size_of(diagonal, -1)
    is_diagonal = ox.equal(_diagonal_numbers(size, size), 0)
    result = ox.where(
        is_diagonal, ox.unsqueeze(diagonal, -1), ox.zero(diagonal.dtype) if padding is None else padding
    )
    return ox.with_shape(result, (*diagonal.dims, diagonal.dims[-1]))


@op("MatrixDiag", "BatchMatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def matrix_diag(
    diagonals: Value,
    k: Value | None = None,
    rows: Value | None = None,
    columns: Value | None = None,
    padding: Value | None = None,
    *,
    align: str = "LEFT_LEFT",
) -> Value:
    band = Band.of(k, align)
    if diagonals.rank <= len(band.count_axis):
        raise ExecutionError(f"its diagonals cannot have rank {diagonals.rank}")
    if rows is None or columns is None or padding is None:
        return _square(diagonals)
    rows, columns = ox.as_int64(rows), ox.as_int64(columns)
    require_rank(padding, "padding_value", 0)
    if band.low == band.high == 0 and ox.contents(rows) == ox.contents(columns) == (-1,):
        return _square(diagonals, padding)
    batch, length = ox.shape_of(diagonals, 0, -1 - len(band.count_axis)), ox.size_of(diagonals, -1)
    diagonals = require_shape(diagonals, "diagonal", batch, band.count_axis, length)
    least = ox.vector(length - min(band.high, 0), length + max(band.low, 0))
    given = ox.vector(rows, columns)
    is_free = ox.equal(given, -1)
    inferred = ox.where(pick(is_free, 0) & pick(is_free, 1), ox.emit("ReduceMax", least), least)
    sides = ox.where(is_free, inferred, given)
    is_tight = ox.equal(ox.emit("ReduceMin", sides - least), 0)
    sides = ox.checked(
        sides, is_tight, "a matrix of shape {} does not fit diagonals that need {}", sides, least
    )
    return band.spread(diagonals, pick(sides, 0), pick(sides, 1), padding)


@op("MatrixSetDiag", "BatchMatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def matrix_set_diag(x: Value, diagonals: Value, k: Value | None = None, *, align: str = "LEFT_LEFT") -> Value:
    band, (rows, columns) = Band.of(k, align), _sides(x)
    wanted = ox.vector(ox.shape_of(x, 0, -2), band.count_axis, band.longest(rows, columns))
    diagonals = require_shape(diagonals, "diagonal", wanted)
    if not band.count_axis:
        places = ox.expand(band.places(rows, columns), wanted)
        elements = ox.emit("ScatterElements", merge_axes(x, x.rank - 2, x.rank), places, diagonals, axis=-1)
        return ox.with_shape(ox.reshape(elements, ox.shape_of(x)), x.shape)
    spread = band.spread(diagonals, rows, columns, None)
    return ox.with_shape(ox.where(band.holds(_diagonal_numbers(rows, columns)), spread, x), x.shape)


@op("MatrixDiagPart", "BatchMatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diag_part(
    x: Value, k: Value | None = None, padding: Value | None = None, *, align: str = "LEFT_LEFT"
) -> Value:
    band, (rows, columns) = Band.of(k, align), _sides(x)
    longest, elements = band.longest(rows, columns), merge_axes(x, x.rank - 2, x.rank)
    if not band.count_axis:
        return pick(elements, band.places(rows, columns), -1)
    numbers = ox.unsqueeze(band.high - arange(*band.count_axis), 1)
    start, length = band.span(numbers, rows, columns, longest)
    steps = arange(longest) - start
    places = (steps + at_least_zero(-numbers)) * columns + steps + at_least_zero(numbers)
    return pick(with_spare(elements, -1, padding), ox.where((steps >= 0) & (steps < length), places, -1), -1)


@op("MatrixBandPart", "BatchMatrixBandPart")
def matrix_band_part(x: Value, lower: Value, upper: Value) -> Value:
    rows, columns = _sides(x)
    lower, upper = (ox.as_int64(require_rank(bound, "bound of the band", 0)) for bound in (lower, upper))
    for bound, size in ((lower, rows), (upper, columns)):
        if not bound.is_constant or ox.static_int(bound) > 0:
            x = ox.checked(x, bound <= size, "a band of {} exceeds the size {}", bound, size)
    if lower.is_constant and upper.is_constant and x.dtype in (dtypes.float32, dtypes.float64):
        if ox.static_int(lower) >= 0:
            x = ox.emit("Trilu", x, -ox.static_int(lower), upper=1)
        return ox.emit("Trilu", x, upper, upper=0) if ox.static_int(upper) >= 0 else x
    k = _diagonal_numbers(rows, columns)
    is_kept = ((lower < 0) | (k + lower >= 0)) & ((upper < 0) | (k <= upper))
    return ox.with_shape(ox.where(is_kept, x, ox.zero(x.dtype)), x.shape)


@op("Diag")
def diag(diagonal: Value) -> Value:
    if not diagonal.rank:
        raise ExecutionError("its input must not be a scalar")
    return ox.reshape(_square(flat(diagonal)), concat([ox.shape_of(diagonal)] * 2))


@op("DiagPart")
def diag_part(x: Value) -> Value:
    if not x.rank or x.rank % 2:
        raise ExecutionError(f"its input must have an even rank above 0, not {x.rank}")
    half = ox.shape_of(x, 0, x.rank // 2)
    count = element_count(half)
    elements = flat(require_shape(x, "input", concat([half, half])))
    return ox.reshape(pick(elements, arange(count) * (count + 1)), half)
