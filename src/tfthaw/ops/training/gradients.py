"""Gradients of layers, for models that give saliency maps, forces or derivatives."""

import math

from tfthaw import dtypes
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.array.padding import mirror_pad
from tfthaw.ops.array.scatter import scatter_rows
from tfthaw.ops.common.indices import arange, element_count, flat, not_negative, shape_hint
from tfthaw.ops.common.operands import (
    agreeing,
    along,
    channel_axis,
    product,
    reduced,
    require_rank,
    same_shaped,
    size,
    sizes,
    widened,
)
from tfthaw.ops.context import Context
from tfthaw.ops.nn.activations import SELU_ALPHA, SELU_SCALE
from tfthaw.ops.nn.convolution import HINTS
from tfthaw.ops.nn.pooling import Ints, first_maxima, pooling_window
from tfthaw.ops.nn.windows import window as window_of
from tfthaw.ops.registry import op


@op("LeakyReluGrad")
def leaky_relu_grad(gradients: Value, x: Value, *, alpha: float) -> Value:
    gradients = same_shaped(gradients, x)
    return ox.where(x > 0, gradients, gradients * alpha)


@op("EluGrad", "SeluGrad")
def elu_grad(gradients: Value, y: Value, *, context: Context) -> Value:
    scale, alpha = (1, 1) if context.op == "EluGrad" else (SELU_SCALE, SELU_ALPHA)
    is_linear = ~(y < 0) if context.op == "EluGrad" else y >= 0  # they differ for NaN
    return same_shaped(gradients, y) * ox.where(is_linear, scale, y + scale * alpha)


@op("SoftplusGrad")
def softplus_grad(gradients: Value, x: Value) -> Value:
    return same_shaped(gradients, x) / (ox.emit("Exp", -x) + 1)


@op("SoftsignGrad")
def softsign_grad(gradients: Value, x: Value) -> Value:
    divisor = ox.emit("Abs", x) + 1
    return same_shaped(gradients, x) / (divisor * divisor)


def _numbered(shape: Value) -> Value:
    """Each element's position in row-major order."""
    return ox.reshape(arange(element_count(shape)), shape)


def _summed_at(places: Value, amounts: Value, like: Value) -> Value:
    """Amounts at places past the end are dropped."""
    total = ox.emit("Size", like)
    zeros = ox.full([total + 1], 0, amounts.dtype)
    sums = scatter_rows(zeros, flat(ox.emit("Min", places, total)), flat(amounts), "Add")
    return ox.reshape(ox.slice_axis(sums, 0, 0, -1), ox.shape_of(like))


@op("MirrorPadGrad")
def mirror_pad_grad(gradients: Value, paddings: Value, *, mode: str) -> Value:
    if not gradients.rank:
        return gradients
    added = ox.emit("ReduceSum", ox.reshape(ox.as_int64(paddings), [gradients.rank, 2]), [1], keepdims=0)
    inner = not_negative(ox.shape_of(gradients) - added, "size less its paddings")
    numbers = ox.with_shape(_numbered(inner), [None] * gradients.rank)
    return _summed_at(mirror_pad(numbers, paddings, mode=mode), gradients, numbers)


@op("MaxPoolGrad", "MaxPoolGradV2")
def max_pool_grad(
    x: Value,
    y: Value,
    gradients: Value,
    *window: Value,
    padding: str,
    data_format: str,
    ksize: Ints = (),
    strides: Ints = (),
    explicit_paddings: Ints = (),
) -> Value:
    ksize, strides = map(ox.static_ints, window) if window else (ksize, strides)
    shape = pooling_window(x, ksize, strides, padding, data_format, explicit_paddings=explicit_paddings)
    best = shape.from_last(first_maxima(x, _numbered(ox.shape_of(x)), shape))
    return _summed_at(best, same_shaped(gradients, best), x)


@op("AvgPoolGrad", "AvgPool3DGrad")
def avg_pool_grad(
    input_sizes: Value, gradients: Value, *, ksize: Ints, strides: Ints, padding: str, data_format: str
) -> Value:
    numbers = ox.with_shape(_numbered(ox.as_int64(input_sizes)), shape_hint(input_sizes))
    shape = pooling_window(numbers, ksize, strides, padding, data_format)
    places = shape.patches(numbers, ox.END)
    counts = reduced("ReduceSum", ox.cast(places < ox.END, dtypes.float32), shape.tap_axes)
    shares = same_shaped(shape.to_last(gradients), counts) / ox.cast(counts, gradients.dtype)
    return _summed_at(places, ox.expand(ox.unsqueeze(shares, *shape.tap_axes), ox.shape_of(places)), numbers)


@op("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def batch_norm_grad(
    gradients: Value,
    x: Value,
    scale: Value,
    mean: Value,
    variance: Value,
    scratch: Value | None = None,
    *,
    epsilon: float,
    data_format: str,
    is_training: bool,
) -> list[Value]:
    require_rank(x, "input", 4, 5)
    axis = channel_axis(x, data_format)
    others = [other for other in range(x.rank) if other != axis]
    inverse = 1 / ox.emit("Sqrt", along(variance, x, axis) + epsilon)
    normal, slope = (widened(x) - along(mean, x, axis)) * inverse, widened(same_shaped(gradients, x))
    sums = [reduced("ReduceSum", terms, others) for terms in (slope * normal, slope)]
    if is_training:  # the mean and the variance depend on the input too
        by_scale, by_offset = (
            reduced("ReduceMean", t, others, keepdims=True) for t in (slope * normal, slope)
        )
        slope = slope - by_offset - normal * by_scale
    nothing = ox.constant([], scale.dtype)
    return [ox.cast(slope * (along(scale, x, axis) * inverse), x.dtype), *sums, nothing, nothing]


@op(
    *("Conv2DBackpropFilter", "Conv2DBackpropFilterV2", "Conv3DBackpropFilter", "Conv3DBackpropFilterV2"),
    "DepthwiseConv2dNativeBackpropFilter",
    ignore=HINTS,
)
def filter_grad(
    x: Value,
    filters: Value,
    gradients: Value,
    *,
    strides: Ints,
    padding: str,
    dilations: Ints,
    data_format: str = "NHWC",
    explicit_paddings: Ints = (),
    context: Context,
) -> Value:
    """`filters` is the filter in two of these ops, and its shape in the others."""
    rank = 3 if "3D" in context.op else 2
    is_filter = context.op in ("Conv2DBackpropFilterV2", "Conv3DBackpropFilter")
    wanted = list(ox.static_shape(filters) if is_filter else ox.static_ints(filters))
    require_rank(x, "input", rank + 2)
    require_rank(gradients, "gradient", rank + 2)
    if len(wanted) != rank + 2 or min(wanted) < 1:
        raise ExecutionError(f"its filter cannot have the shape {wanted}")
    *kernel, depth, outputs = wanted
    channels = ox.static_size(x, channel_axis(x, data_format))
    if context.op.startswith("Depthwise"):  # a group for each channel
        depth, outputs = 1, depth * outputs
    groups = channels // depth
    if not groups or channels % depth or outputs % groups or (depth < wanted[-2] != channels):
        raise ExecutionError(f"its input of {channels} channels does not fit a filter of shape {wanted}")
    shape = window_of(kernel, strides, padding, data_format, dilations, explicit_paddings)
    leading = [size(x, 0), *(slide.steps(length) for slide, length in shape.lengths(x))]
    slopes = shape.to_last(widened(gradients))
    pairs = zip([*leading, outputs], sizes(slopes), strict=True)
    message = "its gradient of shape {} does not fit its input of shape {}"
    slopes = agreeing(slopes, pairs, message, ox.shape_of(gradients), ox.shape_of(x))

    rows, taps = product(leading), math.prod(kernel)
    patches = ox.transpose(ox.reshape(shape.patches(widened(x)), [rows, taps, groups, depth]), [2, 1, 3, 0])
    by_group = ox.transpose(ox.reshape(slopes, [rows, groups, outputs // groups]), [1, 0, 2])
    sums = ox.reshape(patches, [groups, taps * depth, rows]) @ by_group
    return ox.cast(ox.reshape(ox.transpose(sums, [1, 0, 2]), wanted), x.dtype)
