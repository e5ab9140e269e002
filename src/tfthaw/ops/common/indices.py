"""What the array ops share: vectors of sizes, and checks on indices and shapes."""

from collections.abc import Callable, Sequence

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Dim, Effect, PartialShape, Value
from tfthaw.onnx.ir import CHECK
from tfthaw.onnx.shortcuts import SHORTCUT
from tfthaw.ops.common.operands import Size, require_rank

_NEARBY_STEPS = 4


def flat(x: Value) -> Value:
    return x if x.shape is not None and len(x.shape) == 1 else ox.reshape(x, [-1])


def known(x: Value) -> Sequence[Dim | None]:
    """What is known of each element of an integer vector."""
    if x.is_constant:
        return ox.static_ints(x)
    return ox.contents(x) or [None] * ox.static_size(x, 0)


def elements(vector: Value) -> list[Size]:
    """Numbers where they are known, and else int64 scalars."""
    wide = ox.as_int64(vector)
    return [item if isinstance(item, int) else pick(wide, i) for i, item in enumerate(known(vector))]


def are_sizes(x: Value) -> bool:
    """Whether each element is known to be a size or a constant."""
    items = ox.contents(x)
    return items is not None and (x.is_constant or None not in items)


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


def element_count(sizes: Value) -> Value:
    """Of a tensor that has this vector as its shape."""
    return ox.emit("ReduceProd", sizes, keepdims=0)


def as_index(x: Value) -> Value:
    return x if x.dtype is dtypes.int32 else ox.as_int64(x)


def _least(x: Value) -> Value:
    return x if x.shape in ((), (1,)) else ox.emit("ReduceMin", x, keepdims=0)


def _are_positions(x: Value) -> bool:
    """Whether it says where the true elements of something are."""
    node = x.producer
    while (
        node is not None
        and node.op_type in ("Transpose", "Reshape", "Squeeze", SHORTCUT)
        and node.inputs[0] is not None
    ):
        node = node.inputs[0].producer
    return node is not None and node.op_type == ("Where" if node.kernel else "NonZero")


def not_negative(x: Value, what: str) -> Value:
    """`x`, checked: ONNX would count a negative number from the end."""

    def explain(array: Array) -> str:
        return f"{what} must not be negative, but one is {array.min()}"

    if x.is_constant:
        if (ox.static(x) < 0).any():
            raise ExecutionError(explain(ox.static(x)))
        return x
    items = ox.contents(x) or (None,)
    if all(isinstance(item, str) or (item is not None and item >= 0) for item in items) or _are_positions(x):
        return x
    return ox.checked(x, _least(x) >= 0, explain, x)


def within(indices: Value, limit: Value, what: str = "indices") -> Value:
    """`indices`, checked to lie in [0, limit). `limit` broadcasts."""
    message = what + " must lie in [0, {1}), but they are {0}"
    return ox.checked(indices, (indices >= 0) & (indices < limit), message, indices, limit)


def require_shape(x: Value, name: str, *sizes: Size | Sequence[int]) -> Value:
    """`x`, checked to have these sizes. A vector stands for several."""
    shape = ox.vector(*sizes)
    wanted = tuple(known(shape))
    if require_rank(x, name, len(wanted)).dims == wanted:
        return x
    found = ox.shape_of(x)
    result = ox.checked(
        x, ox.equal(found, shape), f"its {name} must have shape {{1}}, not {{0}}", found, shape
    )
    return ox.with_shape(result, [size if isinstance(size, int) else None for size in wanted])


def merge_axes(x: Value, start: int, end: int) -> Value:
    """`x` with its axes from `start` up to `end` made into one."""
    if end - start == 1:
        return x
    if start == end:
        return ox.unsqueeze(x, start)
    merged = element_count(ox.shape_of(x, start, end))
    return ox.reshape(x, ox.vector(ox.shape_of(x, 0, start), merged, ox.shape_of(x, end)))


def with_spare(x: Value, axis: int, item: Value | None = None) -> Value:
    """`x` with one more slice at the end of an axis, for indices that lead nowhere."""
    return ox.emit("Pad", x, [0, 1], item, [axis])


def row_numbers(indices: Value, sizes: Value) -> Value:
    """Positions in row-major order, from int64 coordinates along the last axis."""
    count = ox.static_size(indices, -1)
    if not count:
        return ox.full(ox.shape_of(indices, 0, -1), 0, dtypes.int64)
    numbers = pick(indices, 0, -1)
    for axis in range(1, count):
        numbers = numbers * pick(sizes, axis) + pick(indices, axis, -1)
    return numbers


def row_numbers_or_spare(indices: Value, sizes: Value) -> Value:
    """Like `row_numbers`, with the position after the last for coordinates that are out of range."""
    faults = ox.emit("ReduceSum", ox.as_int64((indices < 0) | (indices >= sizes)), [-1], keepdims=0)
    return ox.where(faults > 0, element_count(sizes), row_numbers(indices, sizes))


def coordinates(numbers: Value, sizes: Value) -> list[Value]:
    """The reverse of `row_numbers`: a value for each axis."""
    found = []
    for axis in range(ox.static_size(sizes, 0) - 1, 0, -1):
        size = ox.emit("Max", pick(sizes, axis), 1)
        found.append(ox.emit("Mod", numbers, size))
        numbers = numbers / size
    return [numbers, *found[::-1]]


def ignores_bad_indices(policy: str) -> bool:
    if policy not in ("", "DEFAULT", "ERROR", "IGNORE"):
        raise ExecutionError(f"bad_indices_policy cannot be {policy!r}")
    return policy == "IGNORE"


def size_hint(x: Value) -> Dim | None:
    """What is known of a scalar that gives a size."""
    (item,) = known(flat(x)) if x.is_constant or ox.contents(x) else (None,)
    return None if isinstance(item, int) and item < 0 else item


def shape_hint(sizes: Value) -> PartialShape:
    """What is known of the shape that a vector gives, for a host step's output."""
    items = ox.static_ints(sizes) if sizes.is_constant else ox.contents(sizes)
    return items and [None if isinstance(item, int) and item < 0 else item for item in items]


def dim_hint(x: Value, axis: int) -> Dim | None:
    return x.shape[axis] if x.shape and -len(x.shape) <= axis < len(x.shape) else None


def follows_host(x: Value) -> bool:
    """Whether a host step or a string comes shortly before, so that one more host step costs little."""
    values = [x]
    for _ in range(_NEARBY_STEPS):
        nodes = [value.producer for value in values if value.producer and not value.is_constant]
        if any(node.kernel and node.op_type != CHECK and node.effect is Effect.NONE for node in nodes):
            return True
        values = [value for node in nodes for value in node.inputs[:2] if value is not None]
        if any(value.dtype is dtypes.string for value in values):
            return True
    return False
