"""Ops that read elements by their indices."""

from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.context import Context
from tfthaw.ops.indices import as_index, expect_shape, not_negative, on_sizes, pick
from tfthaw.ops.registry import op
from tfthaw.ops.variables import read


def _gather(params: Value, indices: Value, axis: int, batch_dims: int) -> Value:
    indices = not_negative(as_index(indices), "indices")  # ONNX itself fails on one that is too large
    if not batch_dims:
        return on_sizes(lambda x: pick(x, indices, axis), params)
    batch = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    axis = ox.normalize_axis(axis, params.rank)
    if not 0 <= batch <= min(axis, indices.rank):
        raise ExecutionError(f"batch_dims={batch_dims} does not fit axis {axis} and its indices")
    if not batch:
        return pick(params, indices, axis)
    inner = indices.rank - batch
    indices = expect_shape(
        indices, ox.vector(ox.shape_of(params, 0, batch), ox.shape_of(indices, batch)), "indices"
    )
    moved = ox.transpose(params, [*range(batch), axis, *range(batch, axis), *range(axis + 1, params.rank)])
    found = ox.emit("GatherND", moved, ox.unsqueeze(ox.as_int64(indices), -1), batch_dims=batch)
    ox.with_shape(found, (*indices.dims, *moved.dims[batch + 1 :]))
    between = range(batch + inner, axis + inner)
    order = [*range(batch), *between, *range(batch, batch + inner), *range(axis + inner, found.rank)]
    return ox.transpose(found, order)


@op("Gather", "GatherV2", ignore=["validate_indices"])
def gather(params: Value, indices: Value, axis: Value | None = None, *, batch_dims: int = 0) -> Value:
    return _gather(params, indices, 0 if axis is None else ox.static_int(axis), batch_dims)


@op("ResourceGather", ignore=["validate_indices"])
def resource_gather(handle: Value, indices: Value, *, batch_dims: int, context: Context) -> Value:
    axis = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    return _gather(read(handle, context), indices, axis, axis)
