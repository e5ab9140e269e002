"""Dense layers, embeddings, masking, wrappers, and the layers that act only in training."""

from collections.abc import Sequence
from typing import Any

from tfthaw import dtypes
from tfthaw.builder.tensors import Tensor
from tfthaw.formats.keras.layers import leaves, mapped
from tfthaw.keras.context import Activation, Context, policy
from tfthaw.keras.registry import ALWAYS, layer
from tfthaw.keras.shaping import expand, reduced, require_size, reshape, sizes, transpose, where, with_bias


@layer("Dense", passes_mask=ALWAYS, casts_integers=True)
def dense(
    x: Tensor, *, units: int, activation: Activation, kernel: Tensor, bias: Tensor | None = None
) -> Tensor:
    require_size(kernel, 1, units)
    return activation(with_bias((x[None] @ kernel)[0] if x.rank == 1 else x @ kernel, bias))


@layer("EinsumDense", ignore=["output_shape"], casts_integers=True)
def einsum_dense(
    x: Tensor, *, equation: str, activation: Activation, kernel: Tensor, bias: Tensor | None = None
) -> Tensor:
    return activation(with_bias(x.graph.op("Einsum", [x, kernel], equation=equation), bias))


@layer("TernaryDense", passes_mask=ALWAYS, casts_integers=True)
def ternary_dense(
    x: Tensor,
    *,
    units: int,
    threshold: float | None = None,
    activation: Activation,
    kernel: Tensor,
    bias: Tensor | None = None,
) -> Tensor:
    """The kernel counts only by its signs, where it is large enough."""
    require_size(kernel, 1, units)
    mean = reduced("Mean", abs(kernel), [0, 1])
    is_large = abs(kernel) > (0.5 * mean if threshold is None else threshold)
    y = x @ where(is_large, kernel.op("Sign"), 0)
    return activation(with_bias(y * mean if threshold is None else y, bias))


@layer("Highway", casts_integers=True)
def highway(
    x: Tensor,
    *,
    activation: Activation,
    kernel: Tensor,
    carry_kernel: Tensor,
    bias: Tensor | None = None,
    carry_bias: Tensor | None = None,
    transform_bias: float = 0,  # only a first value
) -> Tensor:
    gate = with_bias(x @ carry_kernel, carry_bias).op("Sigmoid")
    return activation(with_bias(x @ kernel, bias)) * gate + (1 - gate) * x


@layer("MaxoutDense", ignore=["nb_feature"], casts_integers=True)
def maxout_dense(x: Tensor, *, units: int, kernel: Tensor, bias: Tensor | None = None) -> Tensor:
    require_size(kernel, 2, units)
    return reduced("Max", with_bias(x.graph.op("Einsum", [x, kernel], equation="bi,fiu->bfu"), bias), 1)


@layer("Embedding", casts=False)
def embedding(
    ids: Tensor, *, output_dim: int, embeddings: Tensor, mask_zero: bool = False, context: Context
) -> Tensor:
    require_size(embeddings, 1, output_dim)
    indices = ids if ids.dtype in (dtypes.int32, dtypes.int64) else ids.cast("int32")
    if context.generation == 3:  # it counts a negative id from the end
        indices = where(indices < 0, indices + embeddings.size(0), indices)
    rows = embeddings.op("GatherV2", indices, 0).cast(policy(context.layer) or embeddings.dtype)
    return context.masked(rows, ids != 0 if mask_zero else None)


@layer("ReversibleEmbedding", ignore=["tie_weights"], casts=False)
def reversible_embedding(
    x: Tensor,
    *,
    output_dim: int,
    embeddings: Tensor,
    reverse_embeddings: Tensor | None = None,
    mask_zero: bool = False,
    reverse: bool = False,
    reverse_dtype: str | None = None,
    logit_soft_cap: float | None = None,
    context: Context,
) -> Tensor:
    if not reverse:
        return embedding(
            x, output_dim=output_dim, embeddings=embeddings, mask_zero=mask_zero, context=context
        )
    kernel = transpose(embeddings, 1, 0) if reverse_embeddings is None else reverse_embeddings
    dtype = reverse_dtype or policy(context.layer) or kernel.dtype
    logits = x.cast(dtype) @ kernel.cast(dtype)
    return logits if logit_soft_cap is None else (logits / logit_soft_cap).op("Tanh") * logit_soft_cap


@layer("Masking")
def masking(x: Tensor, *, mask_value: Any = 0, context: Context) -> Tensor:
    mask = reduced("Any", x != mask_value, -1)
    kept = where(expand(mask, -1), x, 0) if context.generation == 3 else x * expand(mask, -1).cast(x.dtype)
    return context.masked(kept, mask)


@layer("Dropout", "SpatialDropout{N}D", passes_mask=ALWAYS)
def dropout(
    x: Tensor,
    *,
    rate: float = 0,
    noise_shape: Sequence[int | None] | None = None,
    data_format: str | None = None,
    training: bool = False,
    context: Context,
) -> Tensor:
    """A call with training=True drops in predictions too, which is how a model shows its uncertainty."""
    if not training or not rate:
        return x
    if context.layer.kind != "Dropout":  # whole channels
        space = [1] * (x.rank - 2)
        noise_shape = [None, None, *space] if data_format == "channels_first" else [None, *space, None]
    shape = [size or x.size(axis) for axis, size in enumerate(noise_shape or [None] * x.rank)]
    is_kept = x.graph.op("RandomUniform", shape, dtype=x.dtype) >= rate
    return where(is_kept, x * (1 / (1 - rate)), 0)


@layer(
    "AlphaDropout",
    "GaussianDropout",
    "GaussianNoise",
    "ActivityRegularization",
    ignore=None,
    passes_mask=ALWAYS,
)
def for_training(x: Tensor) -> Tensor:
    return x


@layer("Identity", "StochasticDepth", ignore=["drop_path_rate"])
def identity(inputs: Any, *, context: Context) -> Any:
    keeps_masks = context.generation == 3 and context.layer.kind == "Identity"
    return mapped(lambda x: context.masked(x, context.mask_of(x) if keeps_masks else None), inputs)


@layer("LayerScale", ignore=["init_values"])
def layer_scale(x: Tensor, *, projection_dim: int, gamma: Tensor) -> Tensor:
    require_size(gamma, 0, projection_dim)
    return x * gamma


@layer("CustomScaleLayer")
def scaled_sum(inputs: list[Tensor], *, scale: float) -> Tensor:
    return inputs[0] + inputs[1] * scale


@layer("SpectralNormalization", ignore=["power_iterations", "vector_u"])
def spectral_normalization(x: Tensor, *, context: Context) -> Any:
    """Training has already normalised the inner layer's kernel."""
    return context.apply(context.layer.parts["layer"], x)


@layer("TimeDistributed", casts=False)
def time_distributed(inputs: Any, *, mask: Tensor | None, context: Context) -> Any:
    batch, steps = sizes(leaves(inputs)[0])[:2]

    def joined(x: Tensor) -> Tensor:
        return reshape(x, [batch * steps, *sizes(x)[2:]])

    def parted(y: Tensor) -> Tensor:
        return reshape(y, [batch, steps, *sizes(y)[1:]])

    def with_mask(y: Tensor) -> Tensor:
        if context.generation == 3:
            return context.masked(parted(y), mask if context.writer.is_before(3, 16) else None)
        if (inner := context.mask_of(y)) is not None:
            return context.masked(parted(y), parted(inner))
        return context.masked(parted(y), None if mask is None else reduced("Any", mask, range(2, mask.rank)))

    flat = mapped(joined, inputs)
    if isinstance(mask, Tensor) and mask.rank > 2:
        flat = context.masked(flat, joined(mask))
    return mapped(with_mask, context.apply(context.layer.parts["layer"], flat))
