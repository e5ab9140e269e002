"""Evenly spaced numbers."""

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.indices import arange
from tfthaw.ops.common.operands import dim_of
from tfthaw.ops.registry import op


def _scalar(x: Value) -> Value:
    return x if x.shape == () else ox.reshape(x, [])


def _counts_up_to_a_size(start: Value, limit: Value, delta: Value) -> bool:
    return isinstance(dim_of(limit), str) and ox.contents(start) == (0,) and ox.contents(delta) == (1,)


@op("Range")
def range_(start: Value, limit: Value, delta: Value) -> Value:
    start, limit, delta = map(_scalar, (start, limit, delta))
    if _counts_up_to_a_size(start, limit, delta):
        return ox.with_shape(ox.emit("Range", start, limit, delta), ox.contents(limit))
    is_valid = ((delta > 0) & (start <= limit)) | ((delta < 0) & (start >= limit))
    message = "it cannot count from {} to {} in steps of {}"
    return ox.emit("Range", start, ox.checked(limit, is_valid, message, start, limit, delta), delta)


@op("LinSpace")
def lin_space(start: Value, stop: Value, count: Value) -> Value:
    start, stop, count = _scalar(start), _scalar(stop), ox.as_int64(_scalar(count))
    count = ox.checked(count, count > 0, "it needs at least one point, not {}", count)
    positions = arange(count)
    step = (stop - start) / ox.cast(count - 1, start.dtype)
    points = ox.where(ox.equal(positions, count - 1), stop, start + step * ox.cast(positions, start.dtype))
    return ox.where(ox.equal(positions, 0), start, points)
