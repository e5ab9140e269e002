"""Activations, by name and as layers."""

import math

from tfthaw import dtypes
from tfthaw.builder.tensors import Tensor
from tfthaw.keras.context import Activation, Context
from tfthaw.keras.registry import ALWAYS, layer
from tfthaw.keras.shaping import Ints, axes_of, reduced, split, where


def clip(x: Tensor, least: object, most: object) -> Tensor:
    return x.op("Minimum", most).op("Maximum", least)


def gelu(x: Tensor, approximate: bool = False) -> Tensor:
    if approximate:
        return 0.5 * x * (1.0 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).op("Tanh"))
    return 0.5 * x * (-x * math.sqrt(0.5)).op("Erfc")


def softmax(x: Tensor, axis: Ints = -1) -> Tensor:
    axes = axes_of(x, axis)
    if axes == [x.rank - 1]:
        return x.op("Softmax")
    powers = (x - reduced("Max", x, axes, keepdims=True)).op("Exp")
    return powers / reduced("Sum", powers, axes, keepdims=True)


def _gated(x: Tensor) -> Tensor:
    value, gate = split(x, 2, -1)
    return value * gate.op("Sigmoid")


def _sparsemax(x: Tensor) -> Tensor:
    ordered = x.op("TopKV2", x.size(-1))
    counts = x.graph.op("Range", 1, x.size(-1) + 1, 1).cast(x.dtype)
    is_kept = ordered - (ordered.op("Cumsum", -1) - 1) / counts > 0
    total = reduced("Sum", where(is_kept, ordered, 0), -1, keepdims=True)
    return (x - (total - 1) / reduced("Sum", is_kept.cast(x.dtype), -1, keepdims=True)).op("Maximum", 0)


def _by_op(op: str) -> Activation:
    return lambda x: x.op(op)


_OPS = {"exponential": "Exp", "log_softmax": "LogSoftmax"}
_OPS |= {
    name: name.title() for name in ("relu", "relu6", "elu", "selu", "sigmoid", "tanh", "softplus", "softsign")
}
ACTIVATIONS: dict[str, Activation] = {
    **{name: _by_op(op) for name, op in _OPS.items()},
    "linear": lambda x: x,
    "gelu": gelu,
    "softmax": softmax,
    "glu": _gated,
    "sparsemax": _sparsemax,
    "silu": lambda x: x * x.op("Sigmoid"),
    "mish": lambda x: x * x.op("Softplus").op("Tanh"),
    "leaky_relu": lambda x: x.op("LeakyRelu", alpha=0.2),
    "celu": lambda x: x.op("Elu"),
    "steep_hard_sigmoid": lambda x: clip(x * 0.2 + 0.5, 0, 1),  # what Keras 1 and 2 call hard_sigmoid
    "hard_sigmoid": lambda x: (x + 3).op("Relu6") / 6,
    "hard_silu": lambda x: x * (x + 3).op("Relu6") / 6,
    "hard_tanh": lambda x: clip(x, -1, 1),
    "hard_shrink": lambda x: where(abs(x) > 0.5, x, 0),
    "soft_shrink": lambda x: where(x > 0.5, x - 0.5, where(x < -0.5, x + 0.5, 0)),
    "tanh_shrink": lambda x: x - x.op("Tanh"),
    "log_sigmoid": lambda x: -(-x).op("Softplus"),
    "squareplus": lambda x: (x + (x.op("Square") + 4).op("Sqrt")) / 2,
    "sparse_plus": lambda x: where(x <= -1, 0, where(x < 1, (x + 1).op("Square") / 4, x)),
    "sparse_sigmoid": lambda x: where(x <= -1, 0, where(x >= 1, 1, 0.5 * (x + 1))),
}


@layer("Activation", passes_mask=ALWAYS)
def activation_layer(x: Tensor, *, activation: Activation) -> Tensor:
    return activation(x)


@layer("ReLU", passes_mask=ALWAYS)
def relu(
    x: Tensor, *, max_value: float | None = None, negative_slope: float = 0, threshold: float = 0
) -> Tensor:
    if not threshold and max_value is None:
        return x.op("LeakyRelu", alpha=negative_slope) if negative_slope else x.op("Relu")
    if not threshold and max_value == 6:
        y = x.op("Relu6")
    else:
        y = x * (x > threshold).cast(x.dtype) if threshold else x.op("Relu")
        y = y if max_value is None else clip(y, 0, max_value)
    return y - negative_slope * (threshold - x).op("Relu") if negative_slope else y


@layer("LeakyReLU", passes_mask=ALWAYS)
def leaky_relu(x: Tensor, *, negative_slope: float = 0.3) -> Tensor:
    return x.op("LeakyRelu", alpha=negative_slope)


@layer("ThresholdedReLU", passes_mask=ALWAYS)
def thresholded_relu(x: Tensor, *, theta: float = 1) -> Tensor:
    return x * (x > theta).cast(x.dtype)


@layer("ELU", passes_mask=ALWAYS)
def elu(x: Tensor, *, alpha: float = 1) -> Tensor:
    y = x.op("Elu")
    return y if alpha == 1 else where(x > 0, y, alpha * y)


@layer("PReLU", ignore=["shared_axes"], passes_mask=ALWAYS)
def prelu(x: Tensor, *, alpha: Tensor) -> Tensor:
    return x.op("Relu") + -alpha * (-x).op("Relu")


@layer("ParametricSoftplus", ignore=["shared_axes"], passes_mask=ALWAYS)
def parametric_softplus(x: Tensor, *, alpha: Tensor, beta: Tensor) -> Tensor:
    return (beta * x).op("Softplus") * alpha


@layer("SReLU", ignore=["shared_axes"], passes_mask=ALWAYS)
def s_shaped_relu(
    x: Tensor, *, left_threshold: Tensor, left_slope: Tensor, right_threshold: Tensor, right_slope: Tensor
) -> Tensor:
    """The right threshold is stored as a distance from the left one."""
    width, shifted = abs(right_threshold), x - left_threshold
    middle = clip(shifted, 0, width) - left_slope * (-shifted).op("Relu")
    return left_threshold + middle + (shifted - width).op("Relu") * right_slope


def masked_softmax(x: Tensor, axis: Ints, mask: Tensor | None, *, replaces: bool, clears: bool) -> Tensor:
    """Where the mask is off, a large negative number is added, or `replaces` the value.

    A row that is all masked gets equal shares, unless it `clears` them.
    """
    if mask is None:
        return softmax(x, axis)
    lowest = -3e4 if x.dtype is dtypes.float16 else -1e9
    if not replaces:
        return softmax(x + (1 - mask.cast(x.dtype)) * lowest, axis)
    is_on = mask if mask.dtype is dtypes.bool_ else mask.cast("float32") > 0.5
    y = softmax(where(is_on, x, lowest), axis)
    return where(is_on, y, 0) if clears else y


@layer("Softmax", passes_mask=ALWAYS)
def softmax_layer(
    x: Tensor,
    given_mask: Tensor | None = None,
    *,
    axis: Ints = -1,
    robust_masking: bool = False,
    mask: Tensor | None,
    context: Context,
) -> Tensor:
    mask, writer = mask if given_mask is None else given_mask, context.writer
    replaces = robust_masking or not writer.is_before(3, 13)
    return masked_softmax(x, axis, mask, replaces=replaces, clears=not writer.is_before(3, 10))
