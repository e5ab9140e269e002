"""Sizes and coordinates, in the float32 arithmetic by which TensorFlow picks pixels."""

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.operands import agreeing, dim_of, length, require_rank, size


def real(x: Value) -> Value:
    return ox.cast(x, dtypes.float32)


def counting(count: Value) -> Value:
    """0, 1, 2 and so on, as floats."""
    return real(ox.emit("Range", 0, count, 1))


def last_axis_of(x: Value, count: int, name: str) -> Value:
    return agreeing(
        x, [(size(x, -1), count)], f"its {name} of shape {{}} must end in {count}", ox.shape_of(x)
    )


def columns(x: Value, count: int, name: str) -> list[Value]:
    """The slices along the last axis, which they keep."""
    return ox.emit_many("Split", count, last_axis_of(x, count, name), [1] * count, axis=-1)


def source_size(images: Value) -> tuple[Value, Value]:
    require_rank(images, "images", 4)
    return length(images, 1), length(images, 2)


def target_size(sizes: Value) -> tuple[Value, Value]:
    require_rank(sizes, "size", 1)
    sizes = ox.as_int64(last_axis_of(sizes, 2, "size"))
    sizes = ox.checked(sizes, sizes > 0, "its size must be positive, not {}", sizes)
    return ox.emit("Gather", sizes, 0), ox.emit("Gather", sizes, 1)


def with_size(result: Value, batch: Value, target: tuple[Value, Value], images: Value) -> Value:
    """Record that a result has the target's size, and the channels of the images."""
    sizes = [ox.static_int(n) if n.is_constant else dim_of(n) for n in target]
    return ox.with_shape(result, [batch.dims[0], *sizes, images.dims[3]])


def clamped(x: Value, low: Value | float, high: Value | float) -> Value:
    return ox.emit("Min", ox.emit("Max", x, low), high)
