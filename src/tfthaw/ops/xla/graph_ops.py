"""The XLA ops that hand-written TensorFlow models use, mostly to update a cache under `jit_compile`."""

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.indices import arange, concat, pick, require_shape, shape_hint
from tfthaw.ops.common.operands import require_rank
from tfthaw.ops.linalg.matmul import einsum
from tfthaw.ops.registry import op


def _per_axis(numbers: Value, x: Value, what: str) -> Value:
    return require_shape(ox.as_int64(numbers), what, x.rank)


def _clamped_starts(x: Value, starts: Value, sizes: Value) -> Value:
    """XLA moves a slice that sticks out until it fits."""
    shape = ox.shape_of(x)
    fits = (sizes >= 0) & (sizes <= shape)
    room = ox.checked(shape - sizes, fits, "a slice of shape {} does not fit into {}", sizes, shape)
    return ox.emit("Max", ox.emit("Min", _per_axis(starts, x, "indices"), room), 0)


@op("XlaDynamicSlice")
def dynamic_slice(x: Value, starts: Value, sizes: Value) -> Value:
    sizes = _per_axis(sizes, x, "sizes")
    starts = _clamped_starts(x, starts, sizes)
    return ox.with_shape(ox.emit("Slice", x, starts, starts + sizes), shape_hint(sizes)) if x.rank else x


@op("XlaDynamicUpdateSlice")
def dynamic_update_slice(x: Value, update: Value, starts: Value) -> Value:
    require_rank(update, "update", x.rank)
    if not x.rank:
        return update
    if 0 in update.dims:
        return x
    sizes = ox.shape_of(update)
    starts = _clamped_starts(x, starts, sizes)
    places = [
        ox.unsqueeze(arange(pick(sizes, axis)) + pick(starts, axis), *range(1, x.rank - axis + 1))
        for axis in range(x.rank)
    ]
    indices = concat([ox.expand(place, ox.vector(sizes, 1)) for place in places], -1)
    return ox.emit("ScatterND", x, indices, update)


@op("XlaEinsum")
def xla_einsum(a: Value, b: Value, *, equation: str) -> Value:
    return einsum([a, b], equation=equation)


@op("XlaSharding", "XlaSetBound", ignore=["sharding", "unspecified_dims"])
def hint(x: Value, bound: Value | None = None) -> Value:
    return x


@op("XlaOptimizationBarrier")
def barrier(values: list[Value]) -> list[Value]:
    return values
