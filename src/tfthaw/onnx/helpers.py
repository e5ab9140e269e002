"""Short forms for what many ops emit."""

from collections.abc import Sequence
from typing import Any

from tfthaw import dtypes
from tfthaw.dtypes import DType
from tfthaw.errors import ExecutionError
from tfthaw.onnx.builder import constant, emit, static
from tfthaw.onnx.infer.shape_values import contents, integers
from tfthaw.onnx.ir import Dim, NotStaticError, PartialShape, Value, named_shape

Index = int | Value
END = 2**63 - 1  # as a bound of a slice


def cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else emit("Cast", x, to=dtype)


def as_int64(x: Value) -> Value:
    return cast(x, dtypes.int64)


def static_int(x: Value) -> int:
    array = static(x)
    if array.size != 1:
        raise ExecutionError(f"expected one number, got shape {list(array.shape)}")
    return int(array.item())


def static_ints(x: Value) -> list[int]:
    return [int(item) for item in static(x).reshape(-1)]


def static_shape(x: Value) -> tuple[int, ...]:
    """Every size, for an op that cannot be lowered without them."""
    shape = static(x).shape if x.is_constant and integers(x.shape) is None else integers(x.shape)
    if shape is None:
        raise NotStaticError(x, "shape")
    return shape


def static_size(x: Value, axis: int) -> int:
    dim = x.dims[normalize_axis(axis, x.rank)]
    if isinstance(dim, str) and not x.is_constant:
        raise NotStaticError(x, "shape", dim)
    return dim if isinstance(dim, int) else static_shape(x)[axis]


def has_only_sizes(x: Value) -> bool:
    """Whether each element is known to be a size, or a number that could be one."""
    items = contents(x)
    return items is not None and all(isinstance(n, str) or (n is not None and 0 <= n < 2**31) for n in items)


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ExecutionError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def shape_of(x: Value, start: int = 0, end: int | None = None) -> Value:
    """The sizes of the axes from `start` up to `end`, as an int64 vector."""
    return emit("Shape", x, start=start or None, end=end)


def size_of(x: Value, axis: int) -> Value:
    """The size of one axis, as an int64 scalar."""
    return emit("Gather", shape_of(x), axis)


def vector(*parts: Index | Sequence[int]) -> Value:
    """Numbers, scalars and vectors, joined into an int64 vector."""
    if all(isinstance(part, int) for part in parts):
        return constant(parts, dtypes.int64)
    values = [as_int64(part) if isinstance(part, Value) else constant(part, dtypes.int64) for part in parts]
    flat = [value if value.shape and len(value.shape) == 1 else reshape(value, [-1]) for value in values]
    return emit("Concat", *flat, axis=0)


def _as_vector(items: Value | Sequence[Index]) -> Value:
    if isinstance(items, Value):
        return as_int64(items)
    return vector(*items) if any(isinstance(item, Value) for item in items) else constant(items, dtypes.int64)


def reshape(x: Value, shape: Value | Sequence[Index]) -> Value:
    """A 0 is a size, as in NumPy. A -1 beside a size that is 0 fails in the run."""
    return emit("Reshape", x, _as_vector(shape), allowzero=1)


def transpose(x: Value, perm: Sequence[int]) -> Value:
    return emit("Transpose", x, perm=tuple(perm)) if perm else x


def unsqueeze(x: Value, *axes: int) -> Value:
    return emit("Unsqueeze", x, axes) if axes else x


def squeeze(x: Value, *axes: int) -> Value:
    return emit("Squeeze", x, axes) if axes else x


def slice_axis(x: Value, axis: int, start: Index, end: Index = END) -> Value:
    return emit("Slice", x, _as_vector([start]), _as_vector([end]), [axis])


def expand(x: Value, shape: Value | Sequence[Index]) -> Value:
    return emit("Expand", x, _as_vector(shape))


def full(shape: Value | Sequence[Index], item: Any, dtype: DType) -> Value:
    return expand(constant(item, dtype), shape)


def zero(dtype: DType) -> Value:
    return constant(b"" if dtype is dtypes.string else 0, dtype)


def where(condition: Value, if_true: Any, if_false: Any) -> Value:
    return emit("Where", condition, if_true, if_false)


def equal(x: Any, y: Any) -> Value:
    return emit("Equal", x, y)


def with_shape(x: Value, shape: PartialShape) -> Value:
    """Record sizes of a value that was just emitted, where they are certain and inference misses them."""
    if shape is not None and x.array is None:
        known: Sequence[Dim | None] = x.shape or [None] * len(shape)
        pairs = zip(known, shape, strict=True)
        x.shape = named_shape([old if new is None or isinstance(old, int) else new for old, new in pairs])
    return x
