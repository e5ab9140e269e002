"""Layers that turn values into indices, and indices into one-hot or counted form."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfthaw import dtypes
from tfthaw.builder.tensors import Tensor
from tfthaw.dtypes import Array, DType
from tfthaw.errors import InputError, UnsupportedError
from tfthaw.formats.strings import as_strings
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


def _require(condition: Tensor, message: str) -> None:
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
        _require(
            (ids >= 0) & (ids.cast("float64") < num_tokens),
            f"Input values must be from 0 to {num_tokens - 1}",
        )
    return encoded(ids, output_mode, num_tokens, own_dtype(context, "float32"), count_weights)


@layer("Discretization", ignore=["num_bins", "epsilon", "summary"], casts=False)
def discretization(
    x: Tensor, *, bin_boundaries: Sequence[float], output_mode: str = "int", context: Context
) -> Tensor:
    is_new = context.generation == 3
    x = (
        x.cast(own_dtype(context, "float32"))
        if is_new and x.dtype.is_float and own_dtype(context, "float32").is_float
        else x
    )
    ids = (x.cast("float32") if x.dtype.itemsize < 4 else x).op("Bucketize", boundaries=bin_boundaries)
    dtype = dtypes.int32 if is_new and output_mode == "int" else own_dtype(context, "int64")
    return encoded(ids, output_mode, len(bin_boundaries) + 1, dtype)


def _hashed(values: Tensor, count: int, salt: Any) -> Tensor:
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
        ids = _hashed(x, num_bins, salt)
    else:
        ids = where(x == mask_value, 0, _hashed(x, num_bins - 1, salt) + 1)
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


class Vocabulary(NamedTuple):
    """Indices begin with the mask's, if it has one, and those for unknown values. The tokens follow."""

    tokens: Array
    mask_token: Any
    first_unknown: int
    unknown_count: int
    has_reserved: bool  # whether the list that it came from began with the reserved tokens

    @classmethod
    def of(
        cls,
        given: Any,
        is_text: bool,
        mask_token: Any,
        oov_token: Any,
        unknown_count: int,
        mode: str,
        context: Context,
    ) -> "Vocabulary":
        source = context.layer
        if isinstance(given, str):
            raise UnsupportedError(f"its vocabulary is not in the file, but was read from {given!r}")
        if given is None and "vocabulary" in source.weights:
            given = context.network.arrays[source.weights["vocabulary"]].tolist()
        elif given is None and source.vocabulary is not None:
            given = source.vocabulary.replace(b"\r\n", b"\n").rstrip(b"\n").split(b"\n")
        if given is None:
            raise InputError("its vocabulary is not in the file")
        first_unknown = int(mask_token is not None and mode == "int")
        tokens, reserved = (
            as_strings(items) if is_text else np.array([*map(int, items)], np.int64)
            for items in (given, [mask_token] * first_unknown + [oov_token] * unknown_count)
        )
        has_reserved = tokens[: len(reserved)].tolist() == reserved.tolist()
        return cls(
            tokens[len(reserved) * has_reserved :], mask_token, first_unknown, unknown_count, has_reserved
        )

    @property
    def first_token(self) -> int:
        return self.first_unknown + self.unknown_count

    @property
    def size(self) -> int:
        return self.first_token + len(self.tokens)

    def indices(self, x: Tensor, depth: int, hashes_numbers: bool = False, salt: Any = None) -> Tensor:
        """A masked value that has no index of its own gets `depth`."""
        keys, values = self.tokens, np.arange(self.first_token, self.size)
        if self.mask_token is not None:
            keys = np.append(keys, as_strings([self.mask_token]) if keys.dtype == object else self.mask_token)
            values = np.append(values, 0 if self.first_unknown else depth)
        ids = x.graph.table(
            keys, values, default=self.first_unknown if self.unknown_count == 1 else -1
        ).lookup(x)
        if not self.unknown_count:
            _require(ids >= 0, "With num_oov_indices=0, all inputs must be in the vocabulary")
        if self.unknown_count <= 1:
            return ids
        is_hashed = hashes_numbers or x.dtype is dtypes.string
        unknown = _hashed(x, self.unknown_count, salt) if is_hashed else x % self.unknown_count
        return where(ids < 0, unknown + self.first_unknown, ids)

    def weighted(self, counts: Tensor, idf_weights: Any, depth: int) -> Tensor:
        """Weights among the settings go with the vocabulary as it was given. Stored ones are complete."""
        if not isinstance(idf_weights, Tensor):
            front = [] if self.has_reserved else [np.mean(idf_weights)] * self.first_token
            idf_weights = np.pad(listed := [*front, *idf_weights], (0, depth - len(listed)))
        return counts.cast("float32").op("Mul", idf_weights)


@layer(
    "StringLookup",
    "IntegerLookup",
    ignore=["vocabulary_size", "vocabulary_dtype", "has_input_vocabulary", "encoding"],
    casts=False,
)
def lookup(
    x: Tensor,
    *,
    vocabulary: Any = None,
    idf_weights: Any = None,
    invert: bool = False,
    max_tokens: int | None = None,
    pad_to_max_tokens: bool = False,
    num_oov_indices: int = 1,
    oov_token: Any,
    oov_method: str = "floormod",
    salt: Any = None,
    mask_token: Any = None,
    output_mode: str = "int",
    context: Context,
) -> Tensor:
    is_text = context.layer.kind == "StringLookup"
    known = Vocabulary.of(vocabulary, is_text, mask_token, oov_token, num_oov_indices, output_mode, context)
    if invert:
        reserved = [mask_token] * known.first_unknown + [oov_token] * num_oov_indices
        values = np.append(as_strings(reserved) if is_text else np.array(reserved, np.int64), known.tokens)
        return context.graph.table(np.arange(known.size), values, default=oov_token).lookup(x.cast("int64"))
    depth = max_tokens if pad_to_max_tokens and max_tokens else known.size
    ids = known.indices(x if is_text else x.cast("int64"), depth, oov_method == "farmhash", salt)
    dtype = dtypes.int64 if context.generation == 3 or output_mode == "int" else own_dtype(context, "float32")
    y = encoded(ids, output_mode, depth, dtype)
    return known.weighted(y, idf_weights, depth) if output_mode == "tf_idf" else y
