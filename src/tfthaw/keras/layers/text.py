"""TextVectorization: from strings to the indices or counts of their words."""

import re
import string
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.builder.tensors import Tensor
from tfthaw.errors import UnsupportedError
from tfthaw.keras.context import Context
from tfthaw.keras.layers.categories import encoded
from tfthaw.keras.layers.lookup import Vocabulary
from tfthaw.keras.registry import layer
from tfthaw.keras.shaping import Ints, concat, reshape, sizes, squeeze

_PUNCTUATION = f"[{re.escape(string.punctuation)}]"
_STANDARDS = (None, "lower", "strip_punctuation", "lower_and_strip_punctuation")


def _tokens(x: Tensor, split: str | None) -> tuple[Tensor, Tensor]:
    """Those of all rows, and where each row begins and ends."""
    graph, rows = x.graph, x.graph.tensor(x.size(0)).cast("int64")
    if split is None:
        width = graph.tensor(x.size(1)).cast("int64")
        return reshape(x, [-1]), graph.op("Range", 0, rows + 1, 1) * width
    if split == "character":
        splits, codes = graph.ops("UnicodeDecode", x, input_encoding="UTF-8")
        each = graph.op("Range", 0, codes.op("Size", out_type="int64") + 1, 1)
        return codes.op("UnicodeEncode", each, output_encoding="UTF-8"), splits
    places, words, _ = graph.ops("StringSplitV2", x, "")
    lengths = places[:, 0].op("DenseBincount", rows, np.zeros(0, np.int64))
    return words, concat([graph.constant([0], "int64"), lengths.op("Cumsum", 0)], 0)


@layer("TextVectorization", ignore=["vocabulary_size", "encoding"], casts=False)
def text_vectorization(
    x: Tensor,
    *,
    vocabulary: Any = None,
    idf_weights: Any = None,
    max_tokens: int | None = None,
    pad_to_max_tokens: bool = False,
    standardize: Any = None,
    split: Any = None,
    ngrams: Ints | None = None,
    output_mode: str = "int",
    output_sequence_length: int | None = None,
    context: Context,
) -> Tensor:
    if standardize not in _STANDARDS or split not in (None, "whitespace", "character"):
        raise UnsupportedError("it standardizes or splits with a function whose code is not in the file")
    x = x.op("StringLower") if "lower" in (standardize or "") else x
    x = x.op("StaticRegexReplace", pattern=_PUNCTUATION, rewrite="") if "strip" in (standardize or "") else x
    x = squeeze(x, -1) if split and x.rank > 1 else x
    is_one_row = x.rank == (0 if split else 1)
    x = x[None] if is_one_row else x
    if x.rank != (1 if split else 2):
        raise UnsupportedError(f"an input of the shape {sizes(x)} is not supported")
    words, splits = _tokens(x, split)
    if ngrams is not None:
        widths = range(1, ngrams + 1) if isinstance(ngrams, int) else ngrams
        no_padding = {"left_pad": "", "right_pad": "", "pad_width": 0, "preserve_short_sequences": False}
        words, splits = x.graph.ops(
            "StringNGrams", words, splits, separator=" ", ngram_widths=widths, **no_padding
        )
    is_int = output_mode == "int"
    known = Vocabulary.of(vocabulary, True, "", "[UNK]", 1, output_mode, context)
    depth = max_tokens if pad_to_max_tokens and max_tokens else known.size
    shape = np.array([-1, (is_int and output_sequence_length) or -1], np.int64)
    ids = x.graph.op(
        "RaggedTensorToTensor",
        shape,
        known.indices(words, depth),
        0 if is_int else depth,
        [splits],
        row_partition_types=["ROW_SPLITS"],
    )
    y = ids.with_shape([x.dims[0], output_sequence_length if is_int else None])
    y = encoded(y, output_mode, depth, dtypes.int64 if is_int or context.generation == 3 else dtypes.float32)
    y = known.weighted(y, idf_weights, depth) if output_mode == "tf_idf" else y
    return y[0] if is_one_row else y
