"""Normalisation by stored statistics, and by those of each sample."""

from collections.abc import Sequence

from tfthaw.builder.tensors import Tensor
from tfthaw.errors import UnsupportedError
from tfthaw.keras.context import Context
from tfthaw.keras.registry import ALWAYS, layer
from tfthaw.keras.shaping import Ints, along, axes_of, reduced, reshape, sizes

_OF_TRAINING = ("momentum", "synchronized", "fused", "moving_stddev")
_OF_RENORM = ("renorm", "renorm_clipping", "renorm_momentum", "renorm_mean", "renorm_stddev")
_STORED = ("momentum", "moving_mean", "moving_variance")


def moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    mean = reduced("Mean", x, axes, keepdims=True)
    return mean, reduced("Mean", x.op("SquaredDifference", mean), axes, keepdims=True)


def _standardized(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    mean, variance = moments(x, axes)
    return (x - mean) * (variance + epsilon).op("Rsqrt")


def _affine(x: Tensor, axes: Sequence[int], gamma: Tensor | None, beta: Tensor | None) -> Tensor:
    y = x if gamma is None else x * along(gamma, x, axes)
    return y if beta is None else y + along(beta, x, axes)


def unit_length(x: Tensor, axes: Ints, least_square: float = 1e-12) -> Tensor:
    return x * reduced("Sum", x.op("Square"), axes, keepdims=True).op("Maximum", least_square).op("Rsqrt")


@layer(
    "BatchNormalization",
    "SyncBatchNormalization",
    ignore=_OF_TRAINING + _OF_RENORM,
    passes_mask=ALWAYS,
    casts_integers=True,
    is_precise=True,
)
def batch_normalization(
    x: Tensor,
    *,
    axis: Ints = -1,
    epsilon: float = 1e-3,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    moving_mean: Tensor,
    moving_variance: Tensor,
    training: bool = False,
    context: Context,
) -> Tensor:
    """A call with training=True uses the batch's statistics, unless tf.keras has frozen the layer."""
    if training and (context.layer.trainable or not context.writer.is_in_tensorflow):
        if context.layer.settings.get("renorm"):
            raise UnsupportedError("it is called with training=True, and renormalizes")
        return by_batch_statistics(x, axis=axis, epsilon=epsilon, gamma=gamma, beta=beta)
    statistics = gamma, beta, moving_mean, moving_variance
    are_vectors = all(weight is not None and weight.rank == 1 for weight in statistics)
    if are_vectors and x.rank == 4 and x.dtype == "float32" and axes_of(x, axis) == [3]:
        return x.op("FusedBatchNormV3", *statistics, epsilon=epsilon, is_training=False)  # one node, not six
    factor = (moving_variance + epsilon).op("Rsqrt")
    factor = factor if gamma is None else factor * gamma
    shift = -moving_mean * factor if beta is None else beta - moving_mean * factor
    return _affine(x, axes_of(x, axis), factor, shift)


@layer("BatchStatistics", ignore=_STORED, passes_mask=ALWAYS)
def by_batch_statistics(
    x: Tensor, *, axis: Ints = -1, epsilon: float, gamma: Tensor | None, beta: Tensor | None
) -> Tensor:
    axes = axes_of(x, axis)
    return _affine(_standardized(x, [a for a in range(x.rank) if a not in axes], epsilon), axes, gamma, beta)


@layer("SampleNormalization", ignore=[*_STORED, "axis"], passes_mask=ALWAYS)
def by_sample_statistics(x: Tensor, *, epsilon: float, gamma: Tensor, beta: Tensor) -> Tensor:
    mean, variance = moments(x, [-1])
    return gamma * (x - mean) / ((variance + epsilon).op("Sqrt") + epsilon) + beta


@layer("LayerNormalization", passes_mask=ALWAYS, casts_integers=True, is_precise=True)
def layer_normalization(
    x: Tensor,
    *,
    axis: Ints = -1,
    epsilon: float = 1e-3,
    rms_scaling: bool = False,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
) -> Tensor:
    axes = axes_of(x, axis)
    if rms_scaling:  # by the variance, whatever its name says, but without taking off the mean
        return _affine(x * (moments(x, axes)[1] + epsilon).op("Rsqrt"), axes, gamma, None)
    return _affine(_standardized(x, axes, epsilon), axes, gamma, beta)


@layer("RMSNormalization", is_precise=True)
def rms_normalization(x: Tensor, *, axis: Ints = -1, epsilon: float = 1e-6, scale: Tensor) -> Tensor:
    axes = axes_of(x, axis)
    mean_square = reduced("Mean", x.op("Square"), axes, keepdims=True)
    return _affine(x * (mean_square + epsilon).op("Rsqrt"), axes, scale, None)


@layer("GroupNormalization", passes_mask=ALWAYS, is_precise=True)
def group_normalization(
    x: Tensor,
    *,
    groups: int = 32,
    axis: int = -1,
    epsilon: float = 1e-3,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    mask: Tensor | None,
    context: Context,
) -> Tensor:
    if mask is not None and context.generation == 2 and not context.writer.is_before(2, 13):
        raise UnsupportedError("it gets a mask, by which this Keras weights its statistics")
    (axis,), shape = axes_of(x, axis), sizes(x)
    count = shape[axis] if groups == -1 else groups
    grouped = reshape(x, [*shape[:axis], count, shape[axis] // count, *shape[axis + 1 :]])
    y = _standardized(grouped, [other for other in range(1, grouped.rank) if other != axis], epsilon)
    return _affine(reshape(y, shape), [axis], gamma, beta)


@layer("UnitNormalization", passes_mask=ALWAYS, casts_integers=True)
def unit_normalization(x: Tensor, *, axis: Ints = -1, context: Context) -> Tensor:
    return unit_length(x, axes_of(x, axis), 1e-24 if context.generation == 3 else 1e-12)
