"""Batch normalisation, in inference and in training mode, and local response normalisation."""

import numpy as np

from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.operands import (
    along,
    channel_axis,
    matched,
    product,
    reduced,
    require_rank,
    size,
    widened,
)
from tfthaw.ops.context import Context
from tfthaw.ops.nn.windows import Slide, Window
from tfthaw.ops.registry import op

MAX_BAND_MATRIX = 384  # channels. Up to here LRN sums by a matrix product, as in TensorFlow.


def normalized(
    x: Value, scale: Value, offset: Value, mean: Value, variance: Value, epsilon: float, axis: int
) -> Value:
    """One multiplication and one addition, which fold into a convolution before them."""
    for parameter in (scale, offset, mean, variance):
        require_rank(parameter, "parameter", 1)
    scale, offset, mean = (matched(parameter, variance, (0, 0)) for parameter in (scale, offset, mean))
    factor = scale / ox.emit("Sqrt", variance + epsilon)
    wide = ox.cast(x, factor.dtype)
    return ox.cast(wide * along(factor, x, axis) + along(offset - mean * factor, x, axis), x.dtype)


@op("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def fused_batch_norm(
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    exponential_avg_factor: float,
    data_format: str,
    is_training: bool,
    context: Context,
) -> list[Value]:
    require_rank(x, "input", 4, 5)
    axis = channel_axis(x, data_format)
    scratch = [ox.zero(scale.dtype)] * (context.op == "FusedBatchNormV3")
    if not is_training:
        y = normalized(x, scale, offset, mean, variance, epsilon, axis)
        return [y, mean, variance, mean, variance, *scratch]

    wide = widened(x)
    others = [other for other in range(x.rank) if other != axis]
    centre = reduced("ReduceMean", wide, others, keepdims=True)
    centred = wide - centre
    spread = reduced("ReduceMean", centred * centred, others, keepdims=True)
    if axis == 1 and x.dims[0] == 1:  # how Keras 2 writes layer normalisation
        y = ox.emit(
            "LayerNormalization", wide, ox.full(ox.shape_of(x, 2), 1, wide.dtype), axis=2, epsilon=epsilon
        )
    else:
        y = centred / ox.emit("Sqrt", spread + epsilon)
    if not _is_filled_with(scale, 1):
        y = y * along(scale, x, axis)
    if not _is_filled_with(offset, 0):
        y = y + along(offset, x, axis)

    batch_mean, batch_variance = ox.squeeze(centre, *others), ox.squeeze(spread, *others)
    count = ox.cast(ox.squeeze(ox.vector(product([size(x, other) for other in others])), 0), wide.dtype)
    running = [batch_mean, batch_variance * (count / ox.emit("Max", count - 1, 1))]
    if exponential_avg_factor != 1:
        running = [
            matched(old, new, (0, 0)) * (1 - exponential_avg_factor) + new * exponential_avg_factor
            for old, new in zip((mean, variance), running, strict=True)
        ]
    return [ox.cast(y, x.dtype), *running, batch_mean, batch_variance, *scratch]


def _is_filled_with(x: Value, number: int) -> bool:
    if x.producer is not None and x.producer.op_type == "Expand":
        x = next(x.producer.operands())
    return x.is_constant and x.shape == () and bool(ox.static(x) == number)


@op("BatchNormWithGlobalNormalization")
def batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    offset: Value,
    scale: Value,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Value:
    require_rank(x, "input", 4)
    if not scale_after_normalization:
        scale = ox.full(ox.shape_of(variance), 1, variance.dtype)
    return normalized(x, scale, offset, mean, variance, variance_epsilon, 3)


@op("LRN")
def local_response_norm(x: Value, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Value:
    """Each window has a sum of its own. A running sum would lose small values that follow large ones."""
    require_rank(x, "input", 4)
    if depth_radius < 0:
        raise ExecutionError("its depth_radius must not be negative")
    wide, channels = widened(x), ox.static_size(x, 3)
    if channels <= MAX_BAND_MATRIX:
        index = np.arange(channels)
        sums = (wide * wide) @ ox.constant(np.abs(index[:, None] - index) <= depth_radius, wide.dtype)
    else:
        band = Window((Slide(2 * min(depth_radius, channels) + 1, 1, 1, None),))
        patches = band.patches(ox.reshape(wide * wide, [-1, channels, 1]))
        sums = ox.reshape(reduced("ReduceSum", patches, band.tap_axes), ox.shape_of(x))
    base = sums * alpha + bias
    if beta not in (0.5, 0.75):
        return ox.cast(wide * ox.emit("Pow", base, ox.constant(-beta, wide.dtype)), x.dtype)
    root = ox.emit("Sqrt", base)  # for the usual exponents, since Pow is ten times slower
    return ox.cast(wide / (root if beta == 0.5 else root * ox.emit("Sqrt", root)), x.dtype)
