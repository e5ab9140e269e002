"""What the string ops share: working element by element, and on rows of unequal length."""

from collections.abc import Callable, Iterable, Sequence, Sized
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, LimitError
from tfthaw.onnx.ir import PartialShape, Value, new_dim
from tfthaw.ops.common.grouping import ranges, row_of_each
from tfthaw.ops.common.indices import dim_hint, shape_hint
from tfthaw.ops.registry import VectorOfSizes
from tfthaw.runtime.packed import SLACK, WORTH_JOINING, PackedStrings, Strings, packed

T = TypeVar("T")

# Of one result whose size an attribute or a number decides, rather than the size of the input.
MAX_MADE_BYTES = 2**31
_KEPT_INDICES = 2**13  # as many as a batch of a table has rows


def items(strings: Strings) -> list[bytes]:
    flat: list[bytes] = strings.ravel().tolist()
    return flat


def shaped_like(array: Strings, results: Iterable[object], dtype: object = object) -> Array:
    """An array with one result for each element of `array`."""
    return np.fromiter(results, dtype, array.size).reshape(array.shape)  # type: ignore[call-overload,no-any-return]


def change_joined(change: Callable[[bytes], bytes], strings: Strings) -> PackedStrings | None:
    """All strings changed in one call, with zero bytes between them that `change` must leave alone.

    None where they are too few for that to pay, or hold zero bytes themselves.
    """
    if strings.size < WORTH_JOINING:
        return None
    is_joined = isinstance(strings, PackedStrings) and strings.is_joined
    data = packed(strings).data if is_joined else b"\0".join([*items(strings), SLACK])
    return PackedStrings.from_joined(change(data), strings.shape)


def sizes_of(strings: Sequence[Sized]) -> Array:
    return np.fromiter(map(len, strings), np.int64, len(strings))


def scalar(array: Array, name: str) -> bytes:
    if array.ndim:
        raise ExecutionError(f"{name} must be a scalar, got shape {list(array.shape)}")
    item: bytes = array.item()
    return item


def check_size(size: float, what: str) -> None:
    if size > MAX_MADE_BYTES:
        raise LimitError(f"{what} would take {int(size):,} bytes; the limit is {MAX_MADE_BYTES:,}")


def flattened(rows: Iterable[list[bytes]]) -> tuple[Array, Array]:
    """The values of all rows, and the length of each."""
    values: list[bytes] = []
    ends = [0]
    for row in rows:  # keeping the rows would make the garbage collector walk them again and again
        values += row
        ends.append(len(values))
    splits = np.array(ends)
    return np.fromiter(values, object, len(values)), splits[1:] - splits[:-1]


def sparse_layout(lengths: Array) -> tuple[Array, Array]:
    """The indices and dense shape of a sparse matrix whose rows are filled from the left."""
    if 0 < len(lengths) <= _KEPT_INDICES and not np.count_nonzero(lengths != lengths.item(0)):
        return even_layout(len(lengths), lengths.item(0))
    return _layout(lengths)


def even_layout(count: int, length: int) -> tuple[Array, Array]:
    """`sparse_layout` for rows of one length. At batch 1, making it anew would be much of a call's time."""
    return (_kept_layout if count * max(length, 1) <= _KEPT_INDICES else _kept_layout.__wrapped__)(
        count, length
    )


@lru_cache(maxsize=128)
def _kept_layout(count: int, length: int) -> tuple[Array, Array]:
    return _layout(np.full(count, length))


def _layout(lengths: Array) -> tuple[Array, Array]:
    widest = int(lengths.max(initial=0))
    rows = row_of_each(lengths)
    indices = np.zeros((len(rows), 2), np.int64)
    indices[:, 0] = rows
    if widest > 1:
        indices[:, 1] = ranges(0, lengths)
    return indices, np.array([len(lengths), widest])


def has_every_entry(indices: Array, sizes: list[int]) -> bool:
    """A quick test for the usual small sparse matrix, which leaves nothing out and is in order."""
    if len(sizes) != 2 or min(sizes) <= 0 or not sizes[0] * sizes[1] == len(indices) <= _KEPT_INDICES:
        return False
    every, _ = _kept_layout(*sizes)
    return indices is every or (indices.shape == every.shape and indices.tobytes() == every.tobytes())


def as_sparse(values: T, lengths: Array) -> tuple[Array, T, Array]:
    indices, shape = sparse_layout(lengths)
    return indices, values, shape


def sparse_shapes(first: Value | list[Value], *others: Any) -> list[PartialShape]:
    """For `shapes`: the indices, values and dense shape of a sparse matrix of pieces, or of crosses."""
    if isinstance(first, Value):
        height = dim_hint(first, 0)
    else:  # the indices of sparse columns, then their values and shapes
        height = (shape_hint(others[1][0]) or [None])[0] if first else None
    return [(count := new_dim(), 2), (count,), VectorOfSizes(height, None)]
