"""Arithmetic that completes what ONNX has one op for: JAX spells out means, softmax and activations."""

import math

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.matching import constant_ints, made_by, scalar


def _number(x: Value) -> float | None:
    return scalar(x) if x.shape == () else None


def _inputs(x: Value | None, op_type: str) -> list[Value]:
    node = made_by(x, op_type)
    return [] if node is None else list(node.operands())


def _first(x: Value | None, op_type: str) -> Value | None:
    return next(iter(_inputs(x, op_type)), None)


def _reduced(x: Value, op_type: str) -> tuple[Value | None, list[int]]:
    """What `x` is a reduction of, and along which axes, which it has kept."""
    node = made_by(x, op_type)
    axes = constant_ints(node.inputs[1]) if node and len(node.inputs) == 2 else None
    return (node.inputs[0], axes) if node and axes and node.attrs.get("keepdims", 1) else (None, [])


def _logits(shifted: Value | None, total: Value) -> tuple[Value, int] | None:
    """The x and the axis, if `shifted` is x - max(x), and `total` is sum(exp(shifted))."""
    powers, axes = _reduced(total, "ReduceSum")
    if shifted is None or _first(powers, "Exp") is not shifted or not (terms := _inputs(shifted, "Sub")):
        return None
    x, largest = terms
    is_softmax = len(axes) == 1 and _reduced(largest, "ReduceMax") == (x, axes) and x.dtype is dtypes.float32
    return (x, axes[0]) if is_softmax else None


def divide(x: Value, y: Value) -> Value:
    if found := _logits(_first(x, "Exp"), y):
        return ox.emit("Softmax", found[0], axis=found[1])
    terms, axes = _reduced(x, "ReduceSum")
    sizes = integers(tuple(terms.dims[axis] for axis in axes)) if terms is not None and terms.shape else None
    if sizes and all(sizes) and x.dtype.is_float and _number(y) == math.prod(sizes):
        return ox.emit("ReduceMean", terms, axes, keepdims=1)
    addends = sorted(_inputs(y, "Add"), key=lambda value: value.is_constant)
    logit = _first(_first(addends[0], "Exp"), "Neg") if addends else None
    if logit is not None and x.dtype is dtypes.float32 and _number(x) == _number(addends[1]) == 1:
        return ox.emit("Sigmoid", logit)
    return x / y


def _maximum_of(x: Value, y: Value) -> Value:
    """`y`, or the same as a maximum of `x`. Under `vmap`, both are transposed after the maximum is taken."""
    first, second = made_by(x, "Transpose"), made_by(y, "Transpose")
    if not (first and second and first.attrs == second.attrs):
        return y
    terms, axes = _reduced(next(second.operands()), "ReduceMax")
    if terms is not first.inputs[0]:
        return y
    return ox.emit(
        "ReduceMax", x, sorted(first.attrs["perm"].index(axis % x.rank) for axis in axes), keepdims=1
    )


def subtract(x: Value, y: Value) -> Value:
    total = _first(y, "Log")
    if total is not None and (found := _logits(x, total)):
        return ox.emit("LogSoftmax", found[0], axis=found[1])
    if y.is_constant and not x.is_constant and y.dtype is dtypes.float32 and y.shape:
        return x + -y  # as in a batch norm, which then joins the convolution before it
    return x - _maximum_of(x, y)


def multiply(x: Value, y: Value) -> Value:
    if x.dtype is dtypes.float32:
        for square, base in ((x, y), (y, x)):
            if _inputs(square, "Mul") == [base, base]:
                return ox.emit("Pow", base, 3)  # as in GELU
    return x * y


def _variance(difference: Value) -> Value | None:
    """Flax's mean(x * x) - mean(x) ** 2 in the form that loses no digits, which layer norms are known by."""
    if not (terms := _inputs(difference, "Sub")) or len(means := _inputs(terms[1], "Mul")) != 2:
        return None
    (squares, axes), (x, same_axes) = _reduced(terms[0], "ReduceMean"), _reduced(means[0], "ReduceMean")
    if x is None or means[0] is not means[1] or axes != same_axes or _inputs(squares, "Mul") != [x, x]:
        return None
    centred = x - means[0]
    return ox.emit("ReduceMean", centred * centred, axes, keepdims=1)


def maximum(x: Value, y: Value) -> Value:
    value, bound = sorted((x, y), key=lambda operand: operand.is_constant)
    if x.dtype.is_float and not value.is_constant and (number := _number(bound)) in (0, -math.inf):
        if number != 0:
            return value
        variance = _variance(value)
        return ox.emit("Relu", value) if variance is None else variance
    return ox.emit("Max", x, y)
