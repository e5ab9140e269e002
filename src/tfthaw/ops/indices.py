"""What the array ops share: vectors of sizes, and checks on indices and shapes."""

from collections.abc import Callable, Sequence

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Dim, Value


def flat(x: Value) -> Value:
    return x if x.shape is not None and len(x.shape) == 1 else ox.reshape(x, [-1])


def known(x: Value) -> Sequence[Dim | None]:
    """What is known of each element of an integer vector."""
    if x.is_constant:
        return ox.static_ints(x)
    return ox.contents(x) or [None] * ox.static_size(x, 0)


def are_sizes(x: Value) -> bool:
    """Whether each element is known to be a size or a constant."""
    return None not in (ox.contents(x) or (None,))


def on_sizes(compute: Callable[..., Value], *values: Value) -> Value:
    """Move elements about. Sizes are moved as int64, so that the casts between Shape and Reshape cancel."""
    if all(value.dtype is dtypes.int32 and are_sizes(value) for value in values):
        return ox.cast(compute(*map(ox.as_int64, values)), dtypes.int32)
    return compute(*values)


def pick(x: Value, index: int | Sequence[int] | Value, axis: int = 0) -> Value:
    """ONNX's Gather, for indices that need no check."""
    return ox.emit("Gather", x, index, axis=axis or None)


def concat(values: Sequence[Value], axis: int = 0) -> Value:
    return ox.emit("Concat", *values, axis=axis)


def arange(limit: Value | int) -> Value:
    return ox.emit("Range", ox.constant(0), limit, 1)


def product(sizes: Value) -> Value:
    """Of a vector, as a scalar."""
    return ox.emit("ReduceProd", sizes, keepdims=0)


def as_index(x: Value) -> Value:
    return x if x.dtype is dtypes.int32 else ox.as_int64(x)


def _least(x: Value) -> Value:
    return x if x.shape in ((), (1,)) else ox.emit("ReduceMin", x, keepdims=0)


def not_negative(x: Value, what: str) -> Value:
    """`x`, checked: ONNX would count a negative number from the end."""

    def explain(array: Array) -> str:
        return f"{what} must not be negative, but one is {array.min()}"

    if x.is_constant:
        if (ox.static(x) < 0).any():
            raise ExecutionError(explain(ox.static(x)))
        return x
    items = ox.contents(x) or (None,)
    if all(isinstance(item, str) or (item is not None and item >= 0) for item in items):
        return x
    return ox.checked(x, _least(x) >= 0, explain, x)


def within(indices: Value, limit: Value, what: str = "indices") -> Value:
    """`indices`, checked to lie in [0, limit). `limit` broadcasts."""
    message = what + " must lie in [0, {1}), but they are {0}"
    return ox.checked(indices, (indices >= 0) & (indices < limit), message, indices, limit)


def expect_rank(x: Value, rank: int, what: str) -> Value:
    if x.rank != rank:
        raise ExecutionError(f"{what} must have rank {rank}, not {x.rank}")
    return x


def expect_shape(x: Value, shape: Value, what: str) -> Value:
    """`x`, checked to have the sizes in the int64 vector `shape`."""
    wanted = tuple(known(shape))
    expect_rank(x, len(wanted), what)
    if x.dims == wanted:
        return x
    found = ox.shape_of(x)
    return ox.checked(x, ox.equal(found, shape), what + " must have shape {1}, not {0}", found, shape)
