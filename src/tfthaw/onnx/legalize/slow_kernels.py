"""Spells the kernels of ONNX Runtime that take one element at a time with some that take many.

These forms are for running. A file keeps the plain op.
"""

import math
from collections.abc import Callable
from functools import partial

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.functions import absolute, exp, log
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.ir import Node, Value
from tfthaw.onnx.matching import constant_ints, expect, made_by
from tfthaw.onnx.passes import each_node
from tfthaw.onnx.pipeline import Pass, on_use

FEW_ELEMENTS = 512  # for these, more nodes cost more than a slow kernel
CHANNEL_BLOCK = 16  # of a convolution's outputs, with AVX-512
_TANH_IS_ONE = 20.0

Forms = dict[str, Callable[[Node, Value], Value]]


def _rule(forms: Forms, node: Node) -> Value | None:
    if node.op_type not in forms or node.kernel:
        return None
    x = next(node.operands())
    shape = integers(x.shape)
    expect(x.dtype is dtypes.float32 and not x.is_constant)
    expect(shape is None or math.prod(shape) > FEW_ELEMENTS)
    return forms[node.op_type](node, x)


def _tanh_of_softplus(node: Node, x: Value) -> Value:
    """As in mish. It needs no logarithm."""
    softplus = expect(made_by(x, "Softplus"))
    power = exp(ox.emit("Min", *softplus.inputs, _TANH_IS_ONE))
    excess = power * (power + 2)
    return excess / (excess + 2)


def _softplus(node: Node, x: Value) -> Value:
    small = exp(-absolute(x))
    total = 1 + small
    return ox.emit("Max", x, 0) + (log(total) + (small - (total - 1)) / total)


def _elu(node: Node, x: Value) -> Value:
    below = exp(ox.emit("Clip", x, -math.inf, 0)) - 1
    alpha, gamma = (float(node.attrs.get(name, 1)) for name in ("alpha", "gamma"))
    return (ox.emit("Max", x, 0) + below * alpha) * gamma


def _reduce_in_runs(node: Node, x: Value) -> Value:
    """Only neighbouring axes are reduced quickly, so the first such run goes ahead of the others."""
    listed = expect(constant_ints(node.inputs[1]) if len(node.inputs) > 1 and x.shape else None)
    axes = sorted(axis % x.rank for axis in listed)
    run = [axis for position, axis in enumerate(axes) if axis == axes[0] + position]
    expect(run != axes)
    rest = ox.emit(node.op_type, ox.emit(node.op_type, x, run, keepdims=1), axes[len(run) :], keepdims=1)
    return rest if node.attrs.get("keepdims", 1) else ox.squeeze(rest, *axes)


def _narrow_convolution(node: Node, x: Value) -> Value:
    (_, *stored), attrs = node.operands(), node.attrs
    expect(x.rank == 4 and "pads" in attrs and attrs["group"] == 1 and set(attrs["dilations"]) == {1})
    expect(all(value.array is not None for value in stored))
    expect(0 < ox.static_size(stored[0], 0) <= CHANNEL_BLOCK // 2)
    from tfthaw.onnx.legalize.narrow_convolutions import with_pixels_as_channels

    return with_pixels_as_channels(CHANNEL_BLOCK, node)


_FORMS: Forms = {
    "Conv": _narrow_convolution,
    "Softplus": _softplus,
    **dict.fromkeys(("Elu", "Selu"), _elu),
    **dict.fromkeys(("ReduceSum", "ReduceMean"), _reduce_in_runs),
}
PASSES = (
    Pass("slow_kernels", each_node(partial(_rule, {"Tanh": _tanh_of_softplus})), ["Softplus"]),
    Pass("slow_kernels", each_node(partial(_rule, _FORMS)), [*_FORMS]),
    Pass("slow_kernels", each_node(on_use("onnx.legalize.trees.masks.with_masks")), ["TreeEnsemble"]),
    Pass("slow_kernels", each_node(on_use("onnx.legalize.trees.levels.by_levels")), ["TreeEnsemble"]),
)
