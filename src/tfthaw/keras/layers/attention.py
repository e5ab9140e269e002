"""Attention by products or by sums, with one head or many."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from tfthaw.builder.tensors import Tensor
from tfthaw.keras.context import Context
from tfthaw.keras.layers.activations import masked_softmax
from tfthaw.keras.registry import layer
from tfthaw.keras.shaping import Ints, expand, reduced, require_size, where, with_bias


def _einsum(equation: str, *operands: Tensor) -> Tensor:
    return operands[0].graph.op("Einsum", list(operands), equation=equation)


def _distances(query: Tensor, value: Tensor, axis: int = 1) -> Tensor:
    """[1, queries, values]: how many steps each value lies before each query."""
    rows, columns = (x.graph.op("Range", 0, x.size(axis), 1) for x in (query, value))
    return rows[None, :, None] - columns


def _all(masks: Sequence[Tensor | None]) -> Tensor | None:
    present = [mask.cast("bool") for mask in masks if mask is not None]
    return reduce(operator.and_, present) if present else None


def _expanded(mask: Tensor | None, axis: int) -> Tensor | None:
    return None if mask is None else expand(mask, axis)


@layer("Attention", "AdditiveAttention")
def attention(
    inputs: Sequence[Tensor],
    *,
    score_mode: str = "dot",
    causal: bool = False,
    use_causal_mask: bool = False,
    return_attention_scores: bool = False,
    scale: Tensor | None = None,
    concat_score_weight: Tensor | None = None,
    mask: Sequence[Tensor | None] | None,
    context: Context,
) -> Any:
    query, value, key = [*inputs, inputs[1]][:3]
    query_mask, value_mask = (mask or [None, None])[:2]

    def scaled(x: Tensor) -> Tensor:
        return x if scale is None else x * scale

    if context.layer.kind == "AdditiveAttention":
        scores = reduced("Sum", scaled((expand(query, -2) + expand(key, -3)).op("Tanh")), -1)
    elif score_mode == "concat":
        summed = scaled(expand(query, -2) + expand(key, -3))
        scores = reduced("Sum", summed.op("Tanh"), -1) * concat_score_weight
    else:
        scores = scaled(query.op("BatchMatMulV2", key, adj_y=True))
    is_earlier = _distances(query, key, -2)[0] >= 0 if causal or use_causal_mask else None
    allowed = _all([_expanded(value_mask, -2), is_earlier])
    is_new = not context.writer.is_before(3, 16)
    weights = masked_softmax(scores, -1, allowed, replaces=is_new, clears=is_new)
    y = weights @ value
    if query_mask is not None:
        y = where(expand(query_mask, -1), y, 0) if is_new else y * expand(query_mask, -1).cast(y.dtype)
    y = context.masked(y, query_mask)
    return [y, weights] if return_attention_scores else y


def _project(x: Tensor, part: str, context: Context) -> Tensor:
    """The last axis becomes heads and their width. The output's projection joins those two."""
    weights = context.weights(context.layer.parts[part])
    kernel, summed = weights["kernel"], 2 if part == "output_dense" else 1
    free, inner = ascii_lowercase[: x.rank - summed], ascii_uppercase[: kernel.rank]
    return with_bias(
        _einsum(f"{free}{inner[:summed]},{inner}->{free}{inner[summed:]}", x, kernel), weights.get("bias")
    )


@layer(
    *("MultiHeadAttention", "GroupedQueryAttention"),
    ignore=["output_shape", "query_shape", "key_shape", "value_shape", "value_dim", "flash_attention"],
)
def multi_head_attention(
    query: Tensor,
    value: Tensor,
    key: Tensor | None = None,
    *,
    num_heads: int | None = None,
    key_dim: int | None = None,
    num_query_heads: int = 1,
    num_key_value_heads: int = 1,
    head_dim: int | None = None,
    attention_axes: Ints | None = None,
    sliding_window: int | None = None,
    dropout: float = 0,
    softmax_robust_masking: bool = False,
    query_mask: Tensor | None = None,
    value_mask: Tensor | None = None,
    key_mask: Tensor | None = None,
    attention_mask: Tensor | None = None,
    use_causal_mask: bool = False,
    return_attention_scores: bool = False,
    context: Context,
) -> Any:
    key, writer = value if key is None else key, context.writer
    if not writer.is_before(2, 10):
        given = zip((query_mask, value_mask, key_mask), (query, value, key), strict=True)
        query_mask, value_mask, key_mask = (context.mask_of(x) if mask is None else mask for mask, x in given)
    if context.layer.kind == "MultiHeadAttention" and not writer.is_before(3, 8):
        query_mask = context.mask_of(query)
        for x in (query, value, key):  # it takes their masks away, also for the layers that get them later
            context.network.masks.pop(x, None)
    masks = [_expanded(query_mask, -1), _expanded(value_mask, -2), _expanded(key_mask, -2)]
    masks += [_distances(query, value) >= 0] if use_causal_mask else []
    masks += [abs(_distances(query, value)) < sliding_window] if sliding_window else []
    allowed = attention_mask if _all(masks) is None else _all([*masks, attention_mask])

    q, k, v = (
        _project(x, f"{part}_dense", context)
        for x, part in ((query, "query"), (key, "key"), (value, "value"))
    )
    require_size(q, -1, key_dim or head_dim)
    require_size(q, -2, num_heads or num_query_heads)
    if (repeats := num_query_heads // num_key_value_heads) > 1:
        k, v = (x.op("GatherV2", [head // repeats for head in range(num_query_heads)], 2) for x in (k, v))
    listed = (
        [attention_axes] if isinstance(attention_axes, int) else attention_axes or range(1, query.rank - 1)
    )
    axes = [axis % query.rank for axis in listed]
    targets = ascii_lowercase[: q.rank]
    sources = "".join(letter.upper() if axis in axes else letter for axis, letter in enumerate(targets))
    pairs = "".join(letter for axis, letter in enumerate(targets[:-1]) if axis not in axes)
    pairs += "".join(side[axis] for side in (targets, sources) for axis in axes)
    scores = _einsum(f"{sources},{targets}->{pairs}", k, q * (1 / math.sqrt(q.dims[-1] or 1)))
    while allowed is not None and allowed.rank < scores.rank:
        allowed = expand(allowed, -2 * len(axes) - 1)
    # From 3.7, Keras has a fused way beside its Softmax layer. They differ where all is masked.
    is_fused = not (writer.is_before(3, 7) or dropout or return_attention_scores or query.rank != 3)
    weights = masked_softmax(
        scores,
        range(scores.rank - len(axes), scores.rank),
        allowed,
        replaces=is_fused or softmax_robust_masking or not writer.is_before(3, 13),
        clears=not is_fused and not writer.is_before(3, 10),
    )
    y = _einsum(f"{pairs},{sources}->{targets}", weights, v)
    if "gate_dense" in context.layer.parts:
        y = y * _project(query, "gate_dense", context).op("Sigmoid")
    y = context.masked(_project(y, "output_dense", context), query_mask)
    return [y, weights] if return_attention_scores else y
