"""Comparisons, logic and selection."""

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Dim, Value
from tfthaw.ops.common.elementwise import onnx_op, register
from tfthaw.ops.common.operands import same_shaped
from tfthaw.ops.registry import op

register(
    {
        "Less": onnx_op("Less"),
        "LessEqual": onnx_op("LessOrEqual"),
        "Greater": onnx_op("Greater"),
        "GreaterEqual": onnx_op("GreaterOrEqual"),
        "LogicalAnd": onnx_op("And"),
        "LogicalOr": onnx_op("Or"),
        "LogicalNot": onnx_op("Not"),
        "SelectV2": onnx_op("Where"),
    }
)


def _fit(first: Dim, second: Dim) -> bool:
    return first == second or 1 in (first, second)


def _can_broadcast(x: Value, y: Value) -> bool:
    if () in (x.shape, y.shape) or all(map(_fit, x.dims[::-1], y.dims[::-1])):
        return True
    return all(map(_fit, ox.static_shape(x)[::-1], ox.static_shape(y)[::-1]))


@op("Equal")
def equal(x: Value, y: Value, *, incompatible_shape_error: bool) -> Value:
    if incompatible_shape_error or _can_broadcast(x, y):
        return ox.equal(x, y)
    return ox.constant(False, dtypes.bool_)


@op("NotEqual")
def not_equal(x: Value, y: Value, *, incompatible_shape_error: bool) -> Value:
    return ~equal(x, y, incompatible_shape_error=incompatible_shape_error)


@op("ApproximateEqual")
def approximate_equal(x: Value, y: Value, *, tolerance: float) -> Value:
    return ox.emit("Abs", x - same_shaped(y, x)) <= tolerance


@op("Select")
def select(condition: Value, if_true: Value, if_false: Value) -> Value:
    """A vector of conditions chooses whole rows."""
    if condition.rank == 1 and if_true.rank > 1:
        rows = ox.size_of(condition, 0), ox.size_of(if_true, 0)
        if condition.dims[0] != if_true.dims[0]:
            condition = ox.checked(condition, ox.equal(*rows), "it has {} conditions for {} rows", *rows)
        condition = ox.unsqueeze(condition, *range(1, if_true.rank))
    elif condition.rank:
        condition = same_shaped(condition, if_true)
    return ox.with_shape(ox.where(condition, if_true, same_shaped(if_false, if_true)), if_true.shape)
