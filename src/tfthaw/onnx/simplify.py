"""Nodes that need not be emitted, because their result is already at hand."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tfthaw import dtypes
from tfthaw.onnx import exact
from tfthaw.onnx.infer.shape_values import MAX_LENGTH, contents, integers, quotient
from tfthaw.onnx.ir import Node, Value

# Most checks are of constant sizes. Deciding them here spares a session for each.
TESTS: dict[str, np.ufunc] = {
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Not": np.logical_not,
}

MAX_EAGER_ELEMENTS = 4096  # as in a batch norm; arithmetic on larger constants waits until it is needed


def _is_few_known_integers(value: Value) -> bool:
    return value.array is not None and value.array.size <= MAX_LENGTH and value.array.dtype.kind in "iub"


def _constant(array: np.typing.NDArray[np.generic], like: Value) -> Value:
    return Value(like.dtype, array.shape, array)


def simplified(node: Node) -> Value | None:
    """A value to use in place of the node's output. The node itself may be made simpler too."""
    (output,) = node.outputs
    shape = integers(output.shape)
    if shape is not None:
        if 0 in shape:  # several of ONNX Runtime's kernels reject empty tensors
            return _constant(np.empty(shape, output.dtype.numpy), output)
        if (known := integers(output.contents)) is not None:
            return _constant(np.array(known, output.dtype.numpy).reshape(shape), output)
        if node.op_type in exact.ARITHMETIC and math.prod(shape) <= MAX_EAGER_ELEMENTS:
            arrays = [v.array for v in node.inputs if v is not None and v.array is not None]
            if len(arrays) == len(node.inputs) and output.dtype is dtypes.float32:
                return _constant(exact.computed(node, arrays), output)
    if node.op_type in TESTS and all(map(_is_few_known_integers, node.operands())):
        return _constant(np.asarray(TESTS[node.op_type](*(v.array for v in node.operands()))), output)
    rule = _RULES.get(node.op_type)
    return rule(node, next(node.operands()), output) if rule else None


def _cast(node: Node, value: Value, output: Value) -> Value | None:
    if value.dtype is output.dtype:
        return value
    # Sizes go from ONNX's int64 to TensorFlow's int32 and back, and lose nothing on the way.
    earlier = value.producer
    if earlier is not None and earlier.op_type == "Cast" and value.dtype is dtypes.int32:
        (origin,) = earlier.operands()
        if origin.dtype is output.dtype is dtypes.int64 and None not in (value.contents or (None,)):
            return origin
    return None


def _transpose(node: Node, value: Value, output: Value) -> Value | None:
    earlier = value.producer
    if earlier is not None and earlier.op_type == "Transpose":
        (value,) = earlier.operands()
        node.inputs = [value]
        node.attrs = {"perm": tuple(earlier.attrs["perm"][axis] for axis in node.attrs["perm"])}
    perm = node.attrs["perm"]
    if perm == tuple(range(len(perm))):
        return value
    return _same_elements(node, value, output) if moves_no_data(value, perm) else None


def moves_no_data(value: Value, perm: Sequence[int]) -> bool:
    """Whether a transpose only moves axes of size 1."""
    moved = [axis for axis in perm if value.shape is None or value.shape[axis] != 1]
    return moved == sorted(moved)


def _same_elements(node: Node, value: Value, output: Value) -> Value | None:
    """For ops that change the shape alone."""
    shape = integers(output.shape)
    if value.array is None or shape is None or value.array.size != math.prod(shape):
        return None
    is_cheap = value.array.flags.c_contiguous or value.array.size <= MAX_LENGTH
    return _constant(value.array.reshape(shape), output) if is_cheap else None


def _reshape(node: Node, value: Value, output: Value) -> Value | None:
    wanted = contents(node.inputs[1])
    if wanted is None or None in wanted or value.shape is None or output.shape is None:
        return None
    if value.shape == output.shape:
        return value
    if (same := _same_elements(node, value, output)) is not None:
        return same
    unknown = [dim for dim in output.shape if isinstance(dim, str)]
    if len(unknown) <= 1 and quotient(value.shape, output.shape) == 1:
        target = np.array([dim if isinstance(dim, int) else -1 for dim in output.shape], np.int64)
        node.inputs[1] = Value(dtypes.int64, target.shape, target)
    elif 0 not in output.shape and all(
        isinstance(dim, int) or value.shape[axis : axis + 1] == (dim,)
        for axis, dim in enumerate(output.shape)
    ):  # without `allowzero`, a 0 keeps the size of that axis
        target = np.array([dim if isinstance(dim, int) else 0 for dim in output.shape], np.int64)
        node.inputs[1], node.attrs = Value(dtypes.int64, target.shape, target), {}
    return None


def _if_shape_is_kept(node: Node, value: Value, output: Value) -> Value | None:
    wanted = contents(node.inputs[1])
    is_known = wanted is not None and value.shape is not None and value.shape == output.shape
    return value if is_known and wanted == value.shape else None


def _concat(node: Node, value: Value, output: Value) -> Value | None:
    node.inputs = [part for part in node.operands() if part.shape != (0,)]
    return node.inputs[0] if len(node.inputs) == 1 else None


_NEUTRAL = {"Mul": 1, "Div": 1, "Add": 0, "Sub": 0, "And": True, "Or": False, "Xor": False}


def _with_neutral(node: Node, value: Value, output: Value) -> Value | None:
    neutral = _NEUTRAL[node.op_type]
    if not (neutral and output.dtype.is_float) and output.dtype.kind not in ("int", "uint", "bool"):
        return None  # -0.0 + 0.0 is 0.0
    first, second = node.operands()
    for x, other in ((first, second), (second, first))[: 1 if node.op_type in ("Div", "Sub") else 2]:
        if other.shape == () and other.array is not None and other.array == neutral:
            return x
    return None


_RULES: dict[str, Callable[[Node, Value, Value], Value | None]] = {
    "Identity": lambda node, value, output: value,
    "Cast": _cast,
    "Transpose": _transpose,
    "Reshape": _reshape,
    "Squeeze": _same_elements,
    "Unsqueeze": _same_elements,
    "Expand": _if_shape_is_kept,
    "Concat": _concat,
    **dict.fromkeys(_NEUTRAL, _with_neutral),
}
