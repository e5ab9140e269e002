"""Reductions along axes."""

from tfthaw import dtypes
from tfthaw.dtypes import DType
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.elementwise import conjugate, rounded_once
from tfthaw.ops.context import Context
from tfthaw.ops.registry import op

_ONNX_NAMES = {
    **{name: f"Reduce{name}" for name in ("Sum", "Mean", "Prod", "Max", "Min")},
    "All": "ReduceMin",
    "Any": "ReduceMax",
}


def _are_all_axes(axes: Value, x: Value) -> bool:
    """Whether they are `range(rank(x))`, which is what `axis=None` becomes where the rank is unknown."""
    origin: Value | None = axes
    for op_type, position in (("Range", 1), ("Cast", 0), ("Size", 0), ("Shape", 0)):
        node = None if origin is None else origin.producer
        if node is None or node.op_type != op_type or any(node.attrs.keys() & {"start", "end"}):
            return False
        if op_type == "Range" and [ox.contents(node.inputs[i]) for i in (0, 2)] != [(0,), (1,)]:
            return False
        origin = node.inputs[position]
    return origin is x


def _are_broadcast_axes(axes: Value) -> bool:
    """Those of a gradient. They are valid, and a Reshape follows, so the run may decide them."""
    return (
        not axes.is_constant
        and axes.producer is not None
        and axes.producer.op_type == "BroadcastGradientArgs"
    )


def _reduce(op_type: str, x: Value, axes: Value, keep_dims: bool) -> Value:
    if x.shape is None and _are_all_axes(axes, x):
        return ox.emit(op_type, x, keepdims=int(keep_dims))
    if op_type == "ReduceSum" and x.dtype.is_float and _are_broadcast_axes(axes):
        return ox.emit(op_type, x, ox.as_int64(axes), keepdims=int(keep_dims), noop_with_empty_axes=1)
    listed = ox.static_ints(axes)
    if listed and x.rank == 0:
        raise ExecutionError(f"axis {listed[0]} is out of range for a scalar")
    listed = sorted(ox.normalize_axis(axis, x.rank) for axis in listed)
    if len(set(listed)) < len(listed):
        raise ExecutionError(f"its axes {listed} contain a duplicate")
    return ox.emit(op_type, x, listed, keepdims=int(keep_dims)) if listed else x


@op(*_ONNX_NAMES)
def reduction(x: Value, axes: Value, *, keep_dims: bool, context: Context) -> Value:
    return _reduce(_ONNX_NAMES[context.op], x, axes, keep_dims)


@op("EuclideanNorm")
def euclidean_norm(x: Value, axes: Value, *, keep_dims: bool) -> Value:
    def norm(x: Value) -> Value:
        total = _reduce("ReduceSum", x * conjugate(x), axes, keep_dims)
        return ox.cast(
            ox.emit("Sqrt", ox.cast(total, dtypes.float64) if x.dtype.is_integer else total), x.dtype
        )

    return rounded_once(norm)(x)


@op("L2Loss")
def l2_loss(x: Value) -> Value:
    return rounded_once(lambda x: ox.emit("ReduceSum", x * x * 0.5, keepdims=0))(x)


@op("ArgMax", "ArgMin")
def arg_extreme(x: Value, dimension: Value, *, output_type: DType, context: Context) -> Value:
    axis = ox.normalize_axis(ox.static_int(dimension), x.rank)
    return ox.cast(ox.emit(context.op, x, axis=axis, keepdims=0), output_type)
