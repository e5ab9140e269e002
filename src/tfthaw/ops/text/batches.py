"""What the text ops share: their host steps, rows of ragged tensors, and remembered results."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, pairwise
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.formats.strings import object_array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Effect, PartialShape, Value
from tfthaw.ops.common.grouping import row_lengths, splits_of
from tfthaw.ops.context import Context
from tfthaw.ops.strings import rows

K = TypeVar("K")
V = TypeVar("V")

KEPT_RESULTS = 2**16  # by one Memo
KEPT_KEY_LENGTH = 2**19  # of all its keys together


class Memo(dict[K, V]):
    """A function's results, which are computed when they are first looked up. It starts anew when full."""

    def __init__(self, compute: Callable[[K], V]) -> None:
        self._compute, self._key_length = compute, 0

    def __missing__(self, key: K) -> V:
        result, length = self._compute(key), len(key) if isinstance(key, bytes | str) else 1
        if length <= KEPT_KEY_LENGTH // 1024:
            if len(self) >= KEPT_RESULTS or self._key_length >= KEPT_KEY_LENGTH:
                self.clear()
                self._key_length = 0
            self[key] = result
            self._key_length += length
        return result


def vectors(*inputs: Any, context: Context) -> list[PartialShape]:
    """For `shapes`: every output is a vector."""
    return [(None,)] * len(context.output_dtypes)


def step(
    context: Context,
    kernel: Callable[..., Any],
    *inputs: Value,
    shapes: Sequence[PartialShape] | None = None,
    effect: Effect = Effect.NONE,
) -> list[Value]:
    """The host step of an op whose kernel holds a model. The outputs are vectors unless `shapes` says."""
    outputs = list(zip(context.output_dtypes, shapes or vectors(context=context), strict=True))
    return ox.host(kernel, inputs, outputs, name=context.op, effect=effect)


def rows_of(values: Array, splits: Array, count: int | None = None) -> list[list[Any]]:
    """The rows of a ragged tensor, of which there must be `count`."""
    lengths = row_lengths(splits)
    if splits[-1] > values.size:
        raise ExecutionError(f"the row splits end at {splits[-1]}, but there are {values.size} values")
    if count not in (None, len(lengths)):
        raise ExecutionError(f"expected {count} rows, but the row splits describe {len(lengths)}")
    items = values.ravel().tolist()
    return [items[start:end] for start, end in pairwise(splits.tolist())]


def ragged(lists: Sequence[Sequence[Any]], dtype: Any = np.int64) -> tuple[Array, Array]:
    """Values and row splits."""
    splits = splits_of(rows.sizes_of(lists))
    return np.fromiter(chain.from_iterable(lists), dtype, splits[-1]), splits


def joined(texts: list[bytes]) -> tuple[bytes, Array]:
    """All bytes, and row splits."""
    return b"".join(texts), splits_of(rows.sizes_of(texts))


def ragged_records(lists: Iterable[Iterable[tuple[Any, ...]]], *dtypes: Any) -> tuple[list[Array], Array]:
    """For rows of records: a vector for each field, and row splits."""
    records: list[tuple[Any, ...]] = []
    splits = [0]
    for row in lists:
        records += row
        splits.append(len(records))
    columns = [
        np.fromiter(map(itemgetter(n), records), dtype, len(records)) for n, dtype in enumerate(dtypes)
    ]
    return columns, np.array(splits)


def joined_rows(pieces: Array, splits: Array) -> Array:
    """A string for each row of a ragged tensor of strings."""
    rows.check_size(rows.sizes_of(pieces.tolist()).sum(), "the text")
    return object_array(list(map(b"".join, rows_of(pieces, splits))))
