"""Outputs of nodes where ONNX's inference would dominate compile time, or differ from TensorFlow."""

import math
from collections.abc import Callable

import numpy as np

from tfthaw.onnx.ir import Node, Value, new_dim


def _like_input(node: Node) -> Value | None:
    x = node.inputs[0]
    return None if x is None else Value(x.dtype, x.shape)


def _cast(node: Node) -> Value | None:
    """Also between types that ONNX lacks."""
    x = node.inputs[0]
    return None if x is None else Value(node.attrs["to"], x.shape)


def _broadcast(node: Node) -> Value | None:
    """Where one operand has the shape of the result."""
    x, y = node.inputs
    if x is None or y is None or x.dtype is not y.dtype or x.shape is None or y.shape is None:
        return None
    for large, small in ((x.shape, y.shape), (y.shape, x.shape)):
        spare = len(large) - len(small)
        if spare >= 0 and all(size in (1, other) for size, other in zip(small, large[spare:], strict=True)):
            return Value(x.dtype, large)
    return None


def _transpose(node: Node) -> Value | None:
    x, perm = node.inputs[0], node.attrs["perm"]
    if x is None or x.shape is None or sorted(perm) != list(range(len(x.shape))):
        return None
    return Value(x.dtype, tuple(map(x.shape.__getitem__, perm)))


def _reshape(node: Node) -> Value | None:
    """Where all sizes are known."""
    x, target = node.inputs
    if x is None or target is None or x.shape is None or target.array is None or target.array.ndim != 1:
        return None
    sizes, known = target.array.tolist(), [size for size in x.shape if isinstance(size, int)]
    total = math.prod(known)
    if sizes.count(-1) == 1 and (rest := -math.prod(sizes)) > 0:
        sizes[sizes.index(-1)] = total // rest
    fits = len(known) == len(x.shape) and min(sizes, default=1) > 0 and math.prod(sizes) == total
    return Value(x.dtype, tuple(sizes)) if fits else None


def _range(node: Node) -> Value | None:
    """ONNX works the length out in float64. TensorFlow rounds to the dtype at each step."""
    start, limit, delta = node.operands()
    if not start.dtype.is_float:
        return None
    if start.array is None or limit.array is None or delta.array is None:
        return Value(start.dtype, (new_dim(),))
    with np.errstate(all="ignore"):
        steps = float((limit.array - start.array) / delta.array)
    return Value(start.dtype, (max(math.ceil(steps), 0) if math.isfinite(steps) else new_dim(),))


def _tree_ensemble(node: Node) -> Value | None:
    (table,) = node.operands()
    return Value(table.dtype, (table.dims[0], node.attrs["n_targets"]))


SHORTCUTS: dict[str, Callable[[Node], Value | None]] = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Sqrt", "Reciprocal", "Neg", "Exp", "Clip"), _like_input),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _broadcast),
    "Cast": _cast,
    "Range": _range,
    "Transpose": _transpose,
    "Reshape": _reshape,
    "TreeEnsemble": _tree_ensemble,
}
