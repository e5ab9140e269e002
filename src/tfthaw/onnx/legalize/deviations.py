"""Kernels of ONNX Runtime that differ from TensorFlow's.

Each mend returns None where the difference cannot show. What it emits is final, so it uses only ops that have
a kernel for the dtype at hand.
"""

from collections.abc import Callable

import numpy as np

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.helpers import has_only_sizes
from tfthaw.onnx.ir import Node, Value
from tfthaw.onnx.legalize.reduction import Reduction, again
from tfthaw.onnx.pipeline import on_use

EXACT_BITS = 53  # ONNX Runtime adds and multiplies integers as float64
ASSUMED_COUNT = 2**36  # more elements than a tensor in memory has
LONG_SUM = 2**15  # beyond this, adding in order loses digits that TensorFlow's pairwise sum keeps


def _by_constant_zero(node: Node) -> Value | None:
    """ONNX Runtime would refuse to load the graph, though the node may never run."""
    x, y = node.operands()
    if not y.dtype.is_integer or y.array is None or y.array.all():
        return None
    dividend = ox.checked(x, ox.equal(ox.emit("Size", x), 0), "Integer division by zero")
    return ox.emit(node.op_type, dividend, np.ones_like(y.array), **node.attrs)


def _divide(node: Node) -> Value | None:
    """The least integer divided by -1 would kill the process, and `1 / y * z` be optimized to `z / y`."""
    x, y = node.operands()
    if (failing := _by_constant_zero(node)) is not None or y.dtype not in (dtypes.int32, dtypes.int64):
        return failing
    if y.array is not None and not (y.array == -1).any():
        return None
    if (has_only_sizes(x) or has_only_sizes(y)) and ox.contents(x) != (1,):
        return None
    negates = ox.equal(y, -1)
    return x / ox.where(negates, ox.constant(1, y.dtype), y) * ox.where(negates, y, 1)


def _with_nan(extreme: Value, magnitude: Value, is_max: bool) -> Value:
    """A sum of magnitudes bounds its terms and keeps their NaN, which Min and Max then pass on."""
    return ox.emit("Min", extreme, magnitude) if is_max else ox.emit("Max", extreme, -magnitude)


def _reduce_extreme(node: Node) -> Value | None:
    if not node.outputs[0].dtype.is_float:
        return None
    x = next(node.operands())
    sizes = x if x.producer and x.producer.op_type in ("Relu", "Abs") else ox.emit("Abs", x)
    magnitude = again(node, sizes, "ReduceSum")  # several times faster than ReduceL1
    return _with_nan(again(node), magnitude, node.op_type == "ReduceMax")


def _scatter(node: Node) -> Value | None:
    reduction = node.attrs.get("reduction")
    if reduction not in ("max", "min") or not node.outputs[0].dtype.is_float:
        return None
    data, indices, updates = node.operands()
    attrs = {**node.attrs, "reduction": "add"}
    magnitude = ox.emit(node.op_type, ox.emit("Abs", data), indices, ox.emit("Abs", updates), **attrs)
    return _with_nan(again(node), magnitude, reduction == "max")


def _arg_extreme(node: Node) -> Value | None:
    """TensorFlow starts from the farthest finite number, so it passes over NaN."""
    (x,) = node.operands()
    if not x.dtype.is_float:
        return None
    largest = np.finfo(x.dtype.numpy).max
    if node.op_type == "ArgMax":
        return again(node, ox.where(x > -largest, x, -largest))
    return again(node, ox.where(x < largest, x, largest))


def _clip(node: Node) -> Value | None:
    """A bound that is left out stands for the largest finite number, which would clip infinities."""
    x, low, high = (*node.inputs, None, None)[:3]
    if not node.outputs[0].dtype.is_float or (low is None) == (high is None):
        return None
    return ox.emit("Max", x, low) if high is None else ox.emit("Min", x, high)


def _magnitude(x: Value) -> int:
    """A bound on the elements of an integer tensor."""
    origin = x
    while origin.producer is not None and origin.producer.op_type == "Cast":
        (earlier,) = origin.producer.operands()
        keeps_value = earlier.dtype.kind in ("bool", "uint", origin.dtype.kind)
        if not keeps_value or earlier.dtype.itemsize >= origin.dtype.itemsize:
            break
        origin = earlier
    return 1 if origin.dtype is dtypes.bool_ else 1 << 8 * origin.dtype.itemsize


def is_long_sum(reduction: Reduction) -> bool:
    if reduction.x.dtype is not dtypes.float32 or not reduction.takes_last_axis:
        return False
    return reduction.static_count is None or reduction.static_count > LONG_SUM


def _float_sum(node: Node, reduction: Reduction) -> Value:
    x = reduction.x
    if not is_long_sum(reduction):
        return again(node, op_type="ReduceSum")
    if x.shape is None or not 1 < len(reduction.axes) < x.rank:
        return ox.cast(again(node, ox.cast(x, dtypes.float64), op_type="ReduceSum"), x.dtype)
    for axis in sorted(reduction.axes, reverse=True):  # of images, say: short sums, and no wider copy
        x = ox.emit("ReduceSum", x, [axis], keepdims=int(reduction.keeps_dims))
    return x


def _sum(node: Node) -> Value | None:
    reduction = Reduction(node)
    x = reduction.x
    if x.dtype.is_float:
        return _float_sum(node, reduction) if is_long_sum(reduction) else None
    bound = _magnitude(x) * (ASSUMED_COUNT if reduction.static_count is None else reduction.static_count)
    if has_only_sizes(x) or bound < 2**31:
        return None
    if bound > 2**EXACT_BITS:
        return reduction.by_scattering("add", 0)
    return ox.cast(again(node, ox.as_int64(x)), x.dtype) if x.dtype is dtypes.int32 else None


def _product(node: Node) -> Value | None:
    reduction = Reduction(node)
    is_right = reduction.x.dtype.is_float or has_only_sizes(reduction.x)
    return None if is_right else reduction.by_scattering("mul", 1)


def _mean(node: Node) -> Value | None:
    """The mean of nothing is NaN."""
    reduction = Reduction(node)
    if reduction.static_count and not is_long_sum(reduction):
        return None
    return _float_sum(node, reduction) / ox.cast(reduction.count(), reduction.x.dtype)


def _log_softmax(node: Node) -> Value | None:
    """The float64 kernel hides a NaN from the rest of its row."""
    (x,) = node.operands()
    if x.dtype is not dtypes.float64:
        return None
    axes = [node.attrs.get("axis", -1)]
    shifted = x - ox.emit("ReduceMax", x, axes)
    return shifted - ox.emit("Log", ox.emit("ReduceSum", ox.emit("Exp", shifted), axes))


MENDS: dict[str, Callable[[Node], Value | None]] = {
    "Div": _divide,
    "Mod": _by_constant_zero,
    "Clip": _clip,
    "TreeEnsemble": on_use("onnx.legalize.trees.memberships.kept_apart"),
    "LogSoftmax": _log_softmax,
    "ReduceSum": _sum,
    "ReduceProd": _product,
    "ReduceMean": _mean,
    **dict.fromkeys(("ReduceMax", "ReduceMin"), _reduce_extreme),
    **dict.fromkeys(("ArgMax", "ArgMin"), _arg_extreme),
    **dict.fromkeys(("ScatterND", "ScatterElements"), _scatter),
}
