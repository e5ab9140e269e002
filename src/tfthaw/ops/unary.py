"""Elementary functions of one tensor."""

import math

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.elementwise import onnx_op, register, rounded_once

_SAME_IN_ONNX = (
    *("Abs", "Neg", "Sign", "Floor", "Ceil", "Sqrt", "Exp", "Log", "Erf", "Sigmoid"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
)


def reciprocal(x: Value) -> Value:
    return ox.emit("Reciprocal", x)


register(
    {
        **{name: onnx_op(name) for name in _SAME_IN_ONNX},
        "Round Rint": lambda x: x if x.dtype.is_integer else ox.emit("Round", x),
        "Square": lambda x: x * x,
        "Reciprocal Inv": reciprocal,
        "Rsqrt": rounded_once(lambda x: reciprocal(ox.emit("Sqrt", x))),
        "IsNan": onnx_op("IsNaN"),
        "IsInf": onnx_op("IsInf"),
        "IsFinite": lambda x: ox.emit("Abs", x) < math.inf,
    }
)
