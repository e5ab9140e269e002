"""Layers that turn values into indices, and indices into one-hot or counted form."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.builder.tensors import Tensor
from tfthaw.dtypes import Array, DType
from tfthaw.errors import InputError, UnsupportedError
from tfthaw.keras.context import Context, policy
from tfthaw.keras.registry import layer
from tfthaw.keras.shaping import expand, reduced, reshape, squeeze, where, zeros

_CROSS_KEY = 0xDECAFCAFFE  # the default of tf.sparse.cross_hashed
_OLD_MODES = {"binary": "multi_hot", "tf-idf": "tf_idf"}


def own_dtype(context: Context, default: str) -> DType:
    return policy(context.layer) or dtypes.from_name(context.layer.settings.get("dtype") or default)


def encoded(ids: Tensor, mode: str, depth: int, dtype: DType, weights: Tensor | None = None) -> Tensor:
    """An index of `depth` or more counts for nothing."""
    mode = _OLD_MODES.get(mode, mode)
    if mode == "int":
        return ids.cast(dtype)
    if mode not in ("one_hot", "multi_hot", "count", "tf_idf"):
        raise UnsupportedError(f"its output_mode={mode!r} is not supported")
    ids = ids if ids.dtype is dtypes.int64 else ids.cast("int32")
    if mode != "one_hot" and ids.rank in (1, 2):
        amounts = zeros(ids, [0]).cast("float32") if weights is None else weights.cast("float32")
        return ids.op("DenseBincount", depth, amounts, binary_output=mode == "multi_hot").cast(dtype)
    if mode == "one_hot" and ids.rank > 1 and ids.dims[-1] == 1:
        ids = squeeze(ids, -1)
    hot = ids.op("OneHot", depth, *(ids.graph.constant(value, dtype) for value in (1, 0)))
    if mode == "one_hot" or not ids.rank:
        return hot
    return reduced(
        "Max" if mode == "multi_hot" else "Sum",
        hot if weights is None else hot * expand(weights.cast(dtype), -1),
        1,
    )


def require(condition: Tensor, message: str) -> None:
    condition.graph.ops("Assert", reduced("All", condition, range(condition.rank)), [message])


@layer("CategoryEncoding", ignore=["max_tokens"], casts=False)
def category_encoding(
    ids: Tensor,
    count_weights: Tensor | None = None,
    *,
    num_tokens: int,
    output_mode: str = "multi_hot",
    context: Context,
) -> Tensor:
    if context.generation < 3:
        require(
            (ids >= 0) & (ids.cast("float64") < num_tokens),
            f"Input values must be from 0 to {num_tokens - 1}",
        )
    return encoded(ids, output_mode, num_tokens, own_dtype(context, "float32"), count_weights)


def _quantiles(summary: Array, count: int) -> list[float]:
    """The boundaries of bins that are equally full, from the values and weights that `adapt` has kept."""
    values, weights = summary
    if len(values) * (1 / count) < 1:
        return list(values[:-1].tolist())
    shares = weights.cumsum() / weights.sum()
    return list(
        np.interp(1 / count + np.arange(0, 1, 1 / count), shares, values)[:-1].astype(np.float32).tolist()
    )


@layer("Discretization", ignore=["epsilon", "summary"], casts=False)
def discretization(
    x: Tensor,
    *,
    bin_boundaries: Sequence[float] | None = None,
    num_bins: int = 1,
    output_mode: str = "int",
    context: Context,
) -> Tensor:
    if bin_boundaries is None:
        if "summary" not in context.layer.weights:
            raise InputError("its boundaries are not in the file")
        bin_boundaries = _quantiles(context.network.arrays[context.layer.weights["summary"]], num_bins)
    is_new = context.generation == 3
    x = x.cast(policy(context.layer) or x.dtype) if is_new and x.dtype.is_float else x
    ids = (x.cast("float32") if x.dtype.itemsize < 4 else x).op("Bucketize", boundaries=bin_boundaries)
    dtype = dtypes.int32 if is_new and output_mode == "int" else own_dtype(context, "int64")
    return encoded(ids, output_mode, len(bin_boundaries) + 1, dtype)


def hashed(values: Tensor, count: int, salt: Any) -> Tensor:
    text = (
        values
        if values.dtype is dtypes.string
        else (values.cast("int64") if values.dtype.is_float else values).op("AsString")
    )
    if salt is None:
        return text.op("StringToHashBucketFast", num_buckets=count)
    return text.op(
        "StringToHashBucketStrong", num_buckets=count, key=[salt, salt] if isinstance(salt, int) else salt
    )


@layer("Hashing", casts=False)
def hashing(
    x: Tensor,
    *,
    num_bins: int,
    mask_value: Any = None,
    salt: Any = None,
    output_mode: str = "int",
    context: Context,
) -> Tensor:
    if mask_value is None or num_bins == 1:
        ids = hashed(x, num_bins, salt)
    else:
        ids = where(x == mask_value, 0, hashed(x, num_bins - 1, salt) + 1)
    return encoded(ids, output_mode, num_bins, own_dtype(context, "int64"))


@layer("HashedCrossing", casts=False)
def hashed_crossing(
    inputs: Sequence[Tensor], *, num_bins: int, output_mode: str = "int", context: Context
) -> Tensor:
    columns = [reshape(x if x.dtype is dtypes.string else x.cast("int64"), [-1, 1]) for x in inputs]
    types = {"out_type": "int64", "internal_type": "int64"}
    _, ids, _ = context.graph.ops(
        "SparseCross",
        [],
        [],
        [],
        columns,
        hashed_output=True,
        num_buckets=num_bins,
        hash_key=_CROSS_KEY,
        **types,
    )
    return encoded(
        ids.op("Reshape", inputs[0].op("Shape")).with_shape(inputs[0].dims),
        output_mode,
        num_bins,
        own_dtype(context, "int64"),
    )
