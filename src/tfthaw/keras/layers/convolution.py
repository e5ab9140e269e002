"""Convolutions in one to three dimensions, in the ops and forms that TensorFlow runs on a CPU."""

import numpy as np

from tfthaw.builder.tensors import Tensor
from tfthaw.errors import UnsupportedError
from tfthaw.keras.context import Activation, Context
from tfthaw.keras.registry import layer
from tfthaw.keras.shaping import (
    Ints,
    Size,
    concat,
    expand,
    for_each_axis,
    require_size,
    reshape,
    sizes,
    split,
    squeeze,
    with_bias,
)


def _extents(kernel: Tensor, dilations: list[int]) -> list[int]:
    return [((size or 1) - 1) * rate + 1 for size, rate in zip(kernel.dims, dilations, strict=False)]


def _spread(kernel: Tensor, dilations: list[int]) -> Tensor:
    """A kernel with zeros between its elements, for the ops that take no dilation."""
    for axis, (rate, extent) in enumerate(zip(dilations, _extents(kernel, dilations), strict=True)):
        if rate > 1:
            size = kernel.dims[axis] or 0
            places = np.where(np.arange(extent) % rate, size, np.arange(extent) // rate)
            padded = kernel.op("Pad", [[0, int(other == axis)] for other in range(kernel.rank)])
            kernel = padded.op("GatherV2", places, axis)
    return kernel


def convolve(
    x: Tensor,
    kernel: Tensor,
    strides: Ints,
    padding: str,
    dilation_rate: Ints,
    context: Context,
    op: str = "",
) -> Tensor:
    rank = kernel.rank - 2
    steps, dilations = for_each_axis(strides, rank), for_each_axis(dilation_rate, rank)
    extents = _extents(kernel, dilations)
    explicit = {"causal": [[n - 1, 0] for n in extents], "full": [[n - 1, n - 1] for n in extents]}
    if context.writer.backend == "theano":  # it pads alike whatever the stride, and more before than after
        explicit["same"] = [[n // 2, (n - 1) // 2] for n in extents]
    if padding in explicit:
        x, padding = x.op("Pad", [[0, 0], *explicit[padding], [0, 0]]), "valid"
    if rank == 1:
        rows = convolve(expand(x, 1), expand(kernel, 0), [1, *steps], padding, [1, *dilations], context, op)
        return squeeze(rows, 1)
    window = {"strides": [1, *steps, 1], "padding": padding.upper()}
    if rank == 2:
        return x.op(op or "Conv2D", kernel, **window, dilations=[1, *dilations, 1])
    groups = (x.dims[-1] or 0) // (kernel.dims[-2] or 1)
    pairs = zip(split(x, groups, -1), split(kernel, groups, -1), strict=True) if groups > 1 else [(x, kernel)]
    return concat([part.op("Conv3D", _spread(weights, dilations), **window) for part, weights in pairs], -1)


def _with_bias(y: Tensor, bias: Tensor | None, *, is_grouped: bool) -> Tensor:
    """TensorFlow fuses a BiasAdd with the convolution before it, into a kernel that takes no groups."""
    return y + bias if is_grouped and bias is not None else with_bias(y, bias)


def _require_window(kernel: Tensor, kernel_size: Ints) -> None:
    for axis, size in enumerate(for_each_axis(kernel_size, kernel.rank - 2)):
        require_size(kernel, axis, size)


@layer("Conv{N}D", channels_last=True, casts_integers=True)
def convolution(
    x: Tensor,
    *,
    filters: int,
    kernel_size: Ints,
    strides: Ints = 1,
    padding: str = "valid",
    dilation_rate: Ints = 1,
    groups: int = 1,
    rank: int | None = None,  # in a few early files
    activation: Activation,
    kernel: Tensor,
    bias: Tensor | None = None,
    context: Context,
) -> Tensor:
    _require_window(kernel, kernel_size)
    require_size(kernel, -1, filters)
    require_size(kernel, -2, (channels := x.dims[-1]) and channels // groups)
    y = convolve(x, kernel, strides, padding, dilation_rate, context)
    return activation(_with_bias(y, bias, is_grouped=groups > 1))


@layer(
    *("DepthwiseConv1D", "DepthwiseConv2D", "SeparableConv1D", "SeparableConv2D"),
    ignore=["groups", "filters"],  # Keras 2 wrote them for all convolutions
    channels_last=True,
    casts_integers=True,
)
def depthwise_convolution(
    x: Tensor,
    *,
    kernel_size: Ints,
    strides: Ints = 1,
    padding: str = "valid",
    dilation_rate: Ints = 1,
    depth_multiplier: int = 1,
    activation: Activation,
    depthwise_kernel: Tensor,
    pointwise_kernel: Tensor | None = None,
    bias: Tensor | None = None,
    context: Context,
) -> Tensor:
    kernel, rank = depthwise_kernel, x.rank - 2
    _require_window(kernel, kernel_size)
    require_size(kernel, -1, depth_multiplier)
    require_size(kernel, -2, x.dims[-1])
    steps = [1] * (2 - rank) + for_each_axis(strides, rank)
    is_grouped = steps[0] != steps[1] or max(for_each_axis(dilation_rate, rank)) > 1
    if is_grouped:  # the depthwise op takes neither, but a group for each channel is the same
        kernel = reshape(kernel, [*kernel.dims[:rank], 1, -1])
    y = convolve(
        x, kernel, strides, padding, dilation_rate, context, "" if is_grouped else "DepthwiseConv2dNative"
    )
    if pointwise_kernel is not None:
        y = convolve(y, pointwise_kernel, 1, "valid", 1, context)
    return activation(_with_bias(y, bias, is_grouped=is_grouped))


@layer("Conv{N}DTranspose", ignore=["groups"], channels_last=True, casts_integers=True)
def transposed_convolution(
    x: Tensor,
    *,
    filters: int,
    kernel_size: Ints,
    strides: Ints = 1,
    padding: str = "valid",
    dilation_rate: Ints = 1,
    output_padding: Ints | None = None,
    output_shape: list[int] | None = None,  # Keras 1 states it
    activation: Activation,
    kernel: Tensor,
    bias: Tensor | None = None,
    context: Context,
) -> Tensor:
    rank = x.rank - 2
    _require_window(kernel, kernel_size)
    require_size(kernel, -2, filters)
    steps, kernel = for_each_axis(strides, rank), _spread(kernel, for_each_axis(dilation_rate, rank))
    extents = _extents(kernel, [1] * rank)
    extra = [None] * rank if output_padding is None else for_each_axis(output_padding, rank)
    lengths = [_grown(*axis, padding) for axis in zip(sizes(x)[1:-1], extents, steps, extra, strict=True)]
    if output_shape is not None:
        is_first = context.layer.settings.get("data_format") == "channels_first"
        lengths = [*(output_shape[-2:] if is_first else output_shape[-3:-1])]
    if padding == "same" and context.writer.backend == "theano":
        if any(extent % 2 == 0 for extent in extents):
            raise UnsupportedError("Theano's 'same' padding of an even kernel is not supported")
        whole = [length + extent - 1 for length, extent in zip(lengths, extents, strict=True)]
        middle = (slice(n // 2, n // 2 + length) for n, length in zip(extents, lengths, strict=True))
        y = _transposed(x, kernel, steps, whole, "valid")[(slice(None), *middle)]
    else:
        y = _transposed(x, kernel, steps, lengths, padding)
    return activation(with_bias(y, bias))


def _grown(length: Size, extent: int, step: int, extra: int | None, padding: str) -> Size:
    if extra is None:
        return length * step + (0 if padding == "same" else max(extent - step, 0))
    return (length - 1) * step + extent + extra - (extent // 2 * 2 if padding == "same" else 0)


def _transposed(x: Tensor, kernel: Tensor, steps: list[int], lengths: list[Size], padding: str) -> Tensor:
    if x.rank == 3:
        return squeeze(_transposed(expand(x, 1), expand(kernel, 0), [1, *steps], [1, *lengths], padding), 1)
    op = "Conv2DBackpropInput" if x.rank == 4 else "Conv3DBackpropInputV2"
    shape = [x.size(0), *lengths, kernel.size(-2)]
    return x.graph.op(op, shape, kernel, x, strides=[1, *steps, 1], padding=padding.upper())
