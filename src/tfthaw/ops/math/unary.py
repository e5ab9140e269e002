"""Elementary functions of one tensor."""

import math
from collections.abc import Sequence

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.builder import add_node, current
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.functions import expm1
from tfthaw.onnx.ir import ERFC, Node
from tfthaw.onnx.shortcuts import with_shortcut
from tfthaw.ops.common.elementwise import log1p, onnx_op, or_ufunc, register, rounded_once
from tfthaw.ops.common.searching import count_before
from tfthaw.ops.registry import op

FEW_BOUNDARIES = 64  # up to here, comparing with all of them beats a search

_SAME_IN_ONNX = (
    *("Abs", "Neg", "Sign", "Floor", "Ceil", "Sqrt", "Exp", "Log", "Erf", "Sigmoid"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
)


def reciprocal(x: Value) -> Value:
    return ox.emit("Reciprocal", x)


def erfc(x: Value) -> Value:
    return add_node(Node(ERFC, [x], [Value(x.dtype, x.shape)], current().source)).outputs[0]


register(
    {
        **{name: onnx_op(name) for name in _SAME_IN_ONNX},
        "Round Rint": lambda x: x if x.dtype.is_integer else ox.emit("Round", x),
        "Square": lambda x: x * x,
        "Reciprocal Inv": reciprocal,
        "Rsqrt": rounded_once(lambda x: reciprocal(ox.emit("Sqrt", x))),
        "Log1p": log1p,
        "Expm1": or_ufunc(expm1, np.expm1),
        "Erfc": erfc,
        "IsNan": onnx_op("IsNaN"),
        "IsInf": onnx_op("IsInf"),
        "IsFinite": lambda x: ox.emit("Abs", x) < math.inf,
    }
)


@op("Bucketize")
def bucketize(x: Value, *, boundaries: Sequence[float]) -> Value:
    """NaN goes in the last bucket. Integers are compared as float32, like the boundaries."""
    x = x if x.dtype is dtypes.float64 else ox.cast(x, dtypes.float32)
    edges = np.array(boundaries, x.dtype.numpy)
    if (edges[1:] < edges[:-1]).any():
        raise ExecutionError("its boundaries must be sorted")

    def by_comparing(x: Value) -> Value:
        is_below = x < ox.constant(edges.reshape(-1, *[1] * x.rank))
        count = ox.emit("ReduceSum", ox.cast(is_below, dtypes.float32), [0], keepdims=0)
        return len(edges) - ox.cast(count, dtypes.int32)

    def search(x: Array) -> Array:
        return count_before(edges[None], x.reshape(1, -1), counts_equal=True).reshape(x.shape)

    if len(edges) <= FEW_BOUNDARIES:
        return with_shortcut(by_comparing(x), search, x)
    return ox.host(search, [x], [(dtypes.int32, x.shape)], name="Bucketize", export=by_comparing)[0]
