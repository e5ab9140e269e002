"""Hash buckets, fingerprints and feature crosses."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import PartialShape, Value
from tfthaw.ops.common.grouping import ranges, row_lengths, splits_of
from tfthaw.ops.registry import host_op, same_shape
from tfthaw.ops.strings import rows
from tfthaw.ops.strings.export import hash_buckets
from tfthaw.ops.strings.numbers import decimal_strings
from tfthaw.runtime import farmhash, hashes, repeats
from tfthaw.runtime.packed import WORTH_PACKING, Strings, takes_packed

SEPARATOR = b"_X_"
_NO_STRONG_HASH = "TensorFlow crashes on a strong hash of dense integers, so it has no answer"
_Column = tuple[Array, Array]  # the values of all rows, and the length of each


def _buckets(hashed: Array, count: int) -> Array:
    """Without a count, the hash is only kept from being negative."""
    limit = np.uint64(count if count > 0 else 2**63 - 1)
    is_long = hashed.size > WORTH_PACKING  # NumPy divides far faster than it takes remainders
    buckets: Array = hashed - hashed // limit * limit if is_long else hashed % limit
    return buckets.view(np.int64)


def _fingerprints(strings: Strings) -> Array:
    return repeats.for_each(farmhash.fingerprint, strings)


@host_op("StringToHashBucketFast", shapes=same_shape, export=hash_buckets.fast_bucket)
@takes_packed
def fast_bucket(strings: Strings, *, num_buckets: int) -> Array:
    return _buckets(_fingerprints(strings), num_buckets).reshape(strings.shape)


@host_op("StringToHashBucket", shapes=same_shape, export=hash_buckets.old_bucket)
@takes_packed
def old_bucket(strings: Strings, *, num_buckets: int) -> Array:
    return _buckets(hashes.murmur(strings), num_buckets).reshape(strings.shape)


@host_op("StringToHashBucketStrong", shapes=same_shape, export=hash_buckets.strong_bucket)
@takes_packed
def strong_bucket(strings: Strings, *, num_buckets: int, key: list[int]) -> Array:
    return _buckets(hashes.siphash(strings, _pair(key)), num_buckets).reshape(strings.shape)


def _pair(key: list[int]) -> list[int]:
    if len(key) != 2:
        raise ExecutionError(f"its key must have 2 elements, not {len(key)}")
    return key


def _row_bytes(matrix: Array) -> Array:
    if width := matrix.shape[1] * matrix.itemsize:
        return np.ascontiguousarray(matrix).view(f"V{width}").ravel().astype(object)
    return np.full(len(matrix), np.array(b"", object))


@host_op("Fingerprint", shapes=lambda data, method: [(data.shape[0] if data.shape else None, 8)])
def fingerprint(data: Array, method: Array) -> Array:
    if rows.scalar(method, "method") != b"farmhash64":
        raise ExecutionError(f"Unsupported method: {method.item()!r}")
    if not data.ndim:
        raise ExecutionError("its data must have at least one dimension")
    matrix = data.reshape(len(data), data[:1].size)
    if data.dtype == object:
        matrix = farmhash.fingerprint(matrix).reshape(matrix.shape)
        if matrix.shape[1] == 1:
            return matrix.view(np.uint8)
    return farmhash.fingerprint(_row_bytes(matrix)).view(np.uint8).reshape(-1, 8)


def _sparse_column(indices: Array, values: Array, shape: Array) -> _Column:
    if shape.shape != (2,) or values.ndim != 1 or indices.shape != (len(values), 2):
        raise ExecutionError("its sparse inputs must be matrices, with a row of indices for each value")
    owners, count = indices[:, 0], int(shape[0])
    if rows.has_every_entry(indices, [count, 1]):
        return values, np.ones(count, np.int64)
    if owners.size and (owners[0] < 0 or owners[-1] >= count or (owners[1:] < owners[:-1]).any()):
        raise ExecutionError("the rows of its sparse inputs must be in range and in order")
    rows.check_size(8 * count, "the rows")
    return values, np.bincount(owners, minlength=count)


def _dense_column(matrix: Array) -> _Column:
    if matrix.ndim != 2:
        raise ExecutionError(f"its dense inputs must be matrices, got shape {list(matrix.shape)}")
    return matrix.ravel(), np.full(len(matrix), matrix.shape[1])


def _cross(columns: list[_Column], prepare: Callable[[Array], Array]) -> tuple[list[Array], Array]:
    """Each column's part in every combination, the last column changing fastest; and the row lengths."""
    sizes = {len(lengths) for _, lengths in columns}
    if len(sizes) > 1:
        raise ExecutionError(f"its inputs must all have one batch size, got {sorted(sizes)}")
    if not columns:
        return [prepare(np.empty(0, object))], np.empty(0, np.int64)
    if all(len(values) == len(lengths) == np.count_nonzero(lengths) for values, lengths in columns):
        return [prepare(values) for values, _ in columns], columns[0][1]  # every row has one of each
    counts = np.prod([lengths for _, lengths in columns], axis=0, dtype=np.float64)
    rows.check_size(8 * counts.sum(), "the crosses")
    totals = counts.astype(np.int64)
    remaining = ranges(0, totals)
    parts = []
    for values, lengths in reversed(columns):
        remaining, position = np.divmod(remaining, lengths.repeat(totals))
        parts.append(prepare(values)[(lengths.cumsum() - lengths).repeat(totals) + position])
    return parts[::-1], totals


def _joined_cross(columns: list[_Column], separator: bytes) -> _Column:
    parts, lengths = _cross(columns, lambda v: v if v.dtype == object else decimal_strings(v))
    return rows.shaped_like(parts[0], map(separator.join, zip(*map(rows.items, parts), strict=True))), lengths


def _hashed_cross(
    columns: list[_Column], key: int, buckets: int, combine: Callable[..., Array] = hashes.fingerprint_pair
) -> _Column:
    parts, lengths = _cross(columns, lambda v: _fingerprints(v) if v.dtype == object else v.astype(np.uint64))
    hashed = reduce(combine, parts, np.array([key & hashes.MASK], np.uint64))
    return _buckets(hashed, buckets), lengths


def _columns(
    indices: list[Array], values: list[Array], shapes: list[Array], dense: list[Array]
) -> list[_Column]:
    return [
        *(_sparse_column(*parts) for parts in zip(indices, values, shapes, strict=True)),
        *map(_dense_column, dense),
    ]


@host_op("SparseCross", "SparseFeatureCrossV2", ignore=["internal_type"], shapes=rows.sparse_shapes)
def sparse_cross(
    *inputs: list[Array], hashed_output: bool, num_buckets: int, hash_key: int
) -> Sequence[Array]:
    columns = _columns(*inputs)
    crossed = (
        _hashed_cross(columns, hash_key, num_buckets) if hashed_output else _joined_cross(columns, SEPARATOR)
    )
    return rows.as_sparse(*crossed)


@host_op("SparseFeatureCross", ignore=["internal_type"], shapes=rows.sparse_shapes)
def first_sparse_cross(*inputs: list[Array], hashed_output: bool, num_buckets: int) -> Sequence[Array]:
    """Of tf.contrib, with a fixed key and a weaker hash."""

    def combine(a: Array, b: Array) -> Array:
        signed_shift = (a.view(np.int64) >> 4).view(np.uint64)
        return np.asarray(a ^ (b + np.uint64(0x9E3779B97F4A7800) + (a << 10) + signed_shift))

    if not hashed_output:
        return rows.as_sparse(*_joined_cross(_columns(*inputs), SEPARATOR))
    return rows.as_sparse(*_hashed_cross(_columns(*inputs), 0xDECAFCAFFE, num_buckets, combine))


@host_op("SparseCrossV2", shapes=rows.sparse_shapes)
def sparse_cross_with_separator(*inputs: Any) -> Sequence[Array]:
    return rows.as_sparse(*_joined_cross(_columns(*inputs[:4]), rows.scalar(inputs[4], "sep")))


def _hashed_shapes(*inputs: Any) -> Sequence[PartialShape]:
    dense, _, is_strong, _ = inputs[3:]
    if is_strong.is_constant and ox.static(is_strong).any() and any(x.dtype.is_integer for x in dense):
        raise UnsupportedError(_NO_STRONG_HASH)
    return rows.sparse_shapes(*inputs)


@host_op("SparseCrossHashed", shapes=_hashed_shapes)
def sparse_cross_hashed(
    indices: list[Array],
    values: list[Array],
    shapes: list[Array],
    dense: list[Array],
    num_buckets: Array,
    strong_hash: Array,
    salt: Array,
) -> Sequence[Array]:
    key = _pair(salt.ravel().tolist())

    def as_strings(column: Array) -> Array:
        """TensorFlow hashes the low four bytes of a sparse integer. A dense one stands for itself."""
        if column.dtype == object:
            return column
        return _row_bytes(column.astype("<i4").reshape(-1, 1)).reshape(column.shape)

    def hashed(column: Array) -> Array:
        if column.dtype != object:
            return column.astype(np.uint64)
        return hashes.siphash(column, key) if strong_hash else farmhash.fingerprint(column)

    if strong_hash and any(matrix.dtype != object for matrix in dense):
        raise UnsupportedError(_NO_STRONG_HASH)
    parts, lengths = _cross(_columns(indices, [*map(as_strings, values)], shapes, dense), hashed)
    return rows.as_sparse(_buckets(reduce(hashes.fingerprint_pair, parts), num_buckets.item()), lengths)


def _ragged_shapes(*inputs: list[Value]) -> list[PartialShape]:
    return [(None,), (None,)]


@host_op("RaggedCross", shapes=_ragged_shapes)
def ragged_cross(
    ragged_values: list[Array],
    ragged_splits: list[Array],
    *others: list[Array],
    input_order: str,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
) -> Sequence[Array]:
    indices, values, shapes, dense = others
    ragged = zip(ragged_values, ragged_splits, strict=True)
    waiting = {
        "R": [(flat, row_lengths(splits, flat.size)) for flat, splits in ragged],
        "S": _columns(indices, values, shapes, []),
        "D": [*map(_dense_column, dense)],
    }
    if sorted(input_order) != [kind for kind in "DRS" for _ in waiting[kind]]:
        raise ExecutionError(f"its input_order {input_order!r} does not fit its inputs")
    columns = [waiting[kind].pop(0) for kind in input_order]
    crossed, lengths = (
        _hashed_cross(columns, hash_key, num_buckets) if hashed_output else _joined_cross(columns, SEPARATOR)
    )
    return crossed, splits_of(lengths)
