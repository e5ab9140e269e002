"""Layers that look values up in a vocabulary."""

from typing import Any, NamedTuple

import numpy as np

from tfthaw import dtypes
from tfthaw.builder.tensors import Tensor
from tfthaw.dtypes import Array
from tfthaw.errors import InputError
from tfthaw.formats.strings import as_strings
from tfthaw.keras.context import Context
from tfthaw.keras.layers.categories import encoded, hashed, own_dtype, require
from tfthaw.keras.registry import layer
from tfthaw.keras.shaping import where


def _lines(text: bytes) -> list[str]:
    """Keras joins the tokens with line breaks. Two empty lines are therefore the token that is one."""
    try:
        lines = text.decode().replace("\r\n", "\n").split("\n")
    except UnicodeDecodeError:
        raise InputError("its vocabulary is not UTF-8. Save the model again with PYTHONUTF8=1 set") from None
    tokens = lines[:1]
    for line in lines[1:]:
        if line == tokens[-1] == "" and len(tokens) > 1:
            tokens[-1] = "\n"
        else:
            tokens.append(line)
    return tokens if tokens[-1] else tokens[:-1]


def _stored_tokens(context: Context) -> list[Any]:
    """Those that `adapt` has found."""
    source = context.layer
    if "vocabulary" in source.weights:
        return list(context.network.arrays[source.weights["vocabulary"]].tolist())
    if source.vocabulary is None:
        path = source.settings.get("vocabulary")
        raise InputError(
            "its vocabulary is not in the file" + (f", but was read from {path!r}" if path else "")
        )
    tokens = _lines(source.vocabulary)
    if len(tokens) > (source.settings.get("vocabulary_size") or len(tokens)):
        raise InputError("its vocabulary has tokens with line breaks, which the file does not keep apart")
    return tokens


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
        given = _stored_tokens(context) if given is None or isinstance(given, str) else given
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
            require(ids >= 0, "With num_oov_indices=0, all inputs must be in the vocabulary")
        if self.unknown_count <= 1:
            return ids
        is_hashed = hashes_numbers or x.dtype is dtypes.string
        unknown = hashed(x, self.unknown_count, salt) if is_hashed else x % self.unknown_count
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
