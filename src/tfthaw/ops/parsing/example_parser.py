"""The kernel of the parse ops: from examples to columns, and from columns to TensorFlow's tensors."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.ops.common.grouping import splits_of
from tfthaw.ops.parsing.columns import ABSENT, Column, ExampleColumns, FeatureSpec, absent
from tfthaw.ops.parsing.example_arrays import ArrayReader, Irregular
from tfthaw.ops.parsing.example_floats import FloatReader
from tfthaw.ops.parsing.example_messages import read_examples, read_sequence_examples
from tfthaw.ops.strings import rows

WORTH_ARRAYS = 200  # features, or steps of feature lists, in all records
_BYTES_OF_A_STEP = 12  # as a rule
FEATURES_AT_ONCE = 2**16  # so that the reader's arrays stay in the processor's cache

# A feature's parts. TensorFlow's outputs end with these names.
PARTS = {
    "values": 0,
    "indices": 1,
    "shapes": 2,
    "lengths": 1,
    "row_splits": 1,
    "outer_splits": 1,
    "inner_splits": 2,
}


class ExampleParser:
    """Call it with the examples and a default for each dense feature that is not a feature list."""

    def __init__(
        self,
        features: Sequence[FeatureSpec],
        outputs: Sequence[tuple[int, str]],
        ranks: Sequence[int],
        is_sequence: bool,
    ) -> None:
        self.features = features
        self.outputs = outputs  # the position of a feature, and the name of one of its parts
        self.is_sequence = is_sequence
        self.ranks = ranks
        self._picks = [(position, PARTS[part]) for position, part in outputs]
        self._by_key = {spec.key: spec for spec in features}
        if len({(spec.name, spec.in_sequence) for spec in features}) < len(features):
            raise ExecutionError("it names a feature twice")

    def __call__(self, examples: Array, *defaults: Array) -> Any:
        if examples.ndim not in self.ranks:
            wanted = " or ".join(("a scalar", "a vector")[rank] for rank in self.ranks)
            raise ExecutionError(f"Expected serialized to be {wanted}, got shape: {list(examples.shape)}")
        count, remaining = examples.size, iter(defaults)
        parts: list[tuple[Array, ...]] = []
        for spec, column in zip(self.features, self._read(examples), strict=True):
            if spec.in_sequence:
                parts.append(_sequence(spec, column))
            elif spec.kind == "dense":
                parts.append((_dense(spec, column, count, next(remaining)),))
            elif spec.kind == "sparse":
                parts.append((column.values, *_sparse(column, count)))
            else:
                parts.append((column.values, splits_of(column.counts(count))))
        if not examples.ndim:
            parts = list(map(_without_batch, self.features, parts))
        results = [parts[position][part] for position, part in self._picks]
        return results[0] if len(results) == 1 else results

    @property
    def for_each(self) -> Callable[..., Any] | None:
        """A kernel that does for a vector of examples what this one does for each (`runtime/loop_bodies.py`).

        A result of fixed shape is stacked. Any other is joined along its first axis; its row splits follow.
        """
        is_able = 0 in self.ranks and all(spec.kind != "ragged" for spec in self.features)
        return self._parse_each if is_able else None

    def _parse_each(self, examples: Array, *defaults: Array) -> Any:
        remaining = iter(defaults)
        parts = [
            _of_each(spec, column, len(examples), remaining)
            for spec, column in zip(self.features, self._read(examples), strict=True)
        ]
        results = [array for position, part in self._picks for array in parts[position][part]]
        return results[0] if len(results) == 1 else results

    def _read(self, examples: Array) -> list[Column]:
        if examples.size and isinstance(given := examples.flat[0], ExampleColumns):
            return [given.columns.get(spec.name) or absent(spec.dtype) for spec in self.features]
        records = rows.items(examples)
        if self._float_reader and (columns := self._float_reader.read(records)):
            return columns
        if self.is_sequence:
            fields = sum(map(len, records)) // _BYTES_OF_A_STEP
        else:
            fields = len(records) * len(self.features)
        if fields >= WORTH_ARRAYS:
            step = max(256, FEATURES_AT_ONCE * len(records) // fields)
            batches = [records[start : start + step] for start in range(0, len(records), step)]
            with suppress(Irregular):
                pieces = [*map(self._array_reader.read, batches)]
                sizes = [*map(len, batches)]
                return [_joined(columns, sizes) for columns in zip(*pieces, strict=True)]
        if self.is_sequence:
            return read_sequence_examples(records, self.features)
        return read_examples(records, self._by_key)

    @cached_property
    def _float_reader(self) -> FloatReader | None:
        is_able = all(spec.dtype is dtypes.float32 and spec.size for spec in self.features)
        return FloatReader(self.features) if is_able and not self.is_sequence else None

    @cached_property
    def _array_reader(self) -> ArrayReader:
        return ArrayReader(self.features, self.is_sequence)


def _joined(columns: Sequence[Column], sizes: Sequence[int]) -> Column:
    if len(columns) == 1:
        return columns[0]
    values, lengths, steps = zip(*columns, strict=True)
    all_steps = None
    if steps[0] is not None:
        sizes, all_steps = [np.maximum(part, 0).sum() for part in steps], np.concatenate(steps)
    if all(isinstance(length, int) for length in lengths) and len(set(lengths)) == 1:
        return Column(np.concatenate(values), lengths[0], all_steps)
    return Column(np.concatenate(values), np.concatenate([*map(np.broadcast_to, lengths, sizes)]), all_steps)


def _wrong_count(spec: FeatureSpec, lengths: Array, is_wrong: Array) -> ExecutionError:
    index, unit = int(is_wrong.argmax()), "Step" if spec.in_sequence else "Index"
    if lengths[index] == ABSENT and not spec.in_sequence:
        return ExecutionError(f"Feature: {spec!r} is required but could not be found in example {index}")
    return ExecutionError(
        f"Key: {spec.name}, {unit}: {index}. Number of values != expected: "
        f"it has {max(lengths[index], 0)}, but the model reads {spec!r}"
    )


def _dense(spec: FeatureSpec, column: Column, count: int, default: Array) -> Array:
    shape: Any = spec.shape
    size = spec.size
    if size is None:
        return _padded(spec, column, count, default)
    if default.size and default.shape != shape:
        raise ExecutionError(f"the default of {spec!r} has the shape {list(default.shape)}")
    if isinstance(column.lengths, int) and column.lengths == size:
        return column.values.reshape(count, *shape)
    lengths = np.broadcast_to(column.lengths, count)
    is_given = lengths == size
    is_wrong = ~is_given & (lengths != ABSENT) if default.size else ~is_given
    if is_wrong.any():
        raise _wrong_count(spec, lengths, is_wrong)
    if is_given.all():
        return column.values.reshape(count, *shape)
    dense = default.reshape(1, size).repeat(count, axis=0)
    dense[is_given] = column.values.reshape(-1, size)
    return dense.reshape(count, *shape)


def _padded(spec: FeatureSpec, column: Column, count: int, filler: Array) -> Array:
    inner: Any = spec.shape[1:]
    if filler.size != 1:
        raise ExecutionError(f"the default of {spec!r} must be one element, to pad with")
    counts, stride = column.counts(count), max(math.prod(inner), 1)
    if (counts % stride).any():
        raise _wrong_count(spec, counts, counts % stride != 0)
    dense = _fill_rows(column.values, counts, filler.reshape(()))
    return dense.reshape(count, dense.shape[1] // stride, *inner)


def _fill_rows(values: Array, counts: Array, filler: Array) -> Array:
    widest = int(counts.max(initial=0))
    if len(values) == len(counts) * widest:
        return values.reshape(len(counts), widest)
    dense = np.full((len(counts), widest), filler)
    dense[np.arange(widest) < counts[:, None]] = values
    return dense


def _sparse(column: Column, count: int) -> tuple[Array, Array]:
    if isinstance(column.lengths, int):
        return rows.even_layout(count, max(column.lengths, 0))
    filled = (column.lengths > 0).nonzero()[0]
    if 0 < len(filled) == len(column.values) < count:  # one value or none, as most optional features have
        indices, shape = rows.even_layout(count, 1)
        return indices.take(filled, 0), shape
    return rows.sparse_layout(column.counts(count))


def _sequence(spec: FeatureSpec, column: Column) -> tuple[Array, ...]:
    steps = column.steps
    assert steps is not None
    listed = steps.tolist()
    if ABSENT in listed:
        if not spec.has_default:
            raise ExecutionError(
                f"Feature list {spec!r} is required but could not be found in example {listed.index(ABSENT)}"
            )
        return _sequence(spec, column._replace(steps=np.maximum(steps, 0)))
    total, longest = sum(listed), max(listed, default=0)
    if spec.kind == "sparse":
        inner, (_, widest) = _sparse(column, total)
        indices = np.zeros((len(inner), 3), np.int64)
        indices[:, 1:] = inner
        if len(steps) > 1:
            indices[:, :2] = rows.sparse_layout(steps)[0].take(inner[:, 0], 0)
        return column.values, indices, np.array([len(steps), longest, widest])
    counts = column.counts(total)
    if spec.kind == "ragged":
        return column.values, splits_of(steps), splits_of(counts)
    shape: Any = spec.shape
    if (is_wrong := counts != spec.size).any():
        raise _wrong_count(spec, counts, is_wrong)
    filler = np.array(b"" if column.values.dtype == object else 0, column.values.dtype)
    return _fill_rows(column.values, steps * math.prod(shape), filler).reshape(
        len(steps), longest, *shape
    ), steps


def _of_each(
    spec: FeatureSpec, column: Column, count: int, defaults: Iterator[Array]
) -> list[tuple[Array, ...]]:
    inner: Any = spec.shape[not spec.in_sequence :]
    if spec.kind == "dense" and spec.in_sequence:
        _, steps = _sequence(spec, column)
        return [(column.values.reshape(-1, *inner), splits_of(steps)), (steps,)]
    if spec.kind == "dense":
        dense = _dense(spec, column, count, next(defaults))
        if spec.size is not None:
            return [(dense,)]
        return [(column.values.reshape(-1, *inner), splits_of(column.counts(count) // math.prod(inner)))]
    indices = _sequence(spec, column)[1] if spec.in_sequence else _sparse(column, count)[0]
    splits = indices[:, 0].searchsorted(np.arange(count + 1))
    shapes = np.zeros((count, 1 + spec.in_sequence), np.int64)
    np.maximum.at(shapes[:, -1], indices[:, 0], indices[:, -1] + 1)
    if column.steps is not None:
        np.maximum(column.steps, 0, out=shapes[:, 0])
    return [(column.values, splits), (np.ascontiguousarray(indices[:, 1:]), splits), (shapes,)]


def _without_batch(spec: FeatureSpec, parts: tuple[Array, ...]) -> tuple[Array, ...]:
    if spec.kind == "dense":
        return tuple(part[0, ...] for part in parts)
    if spec.kind == "sparse":
        return parts[0], np.ascontiguousarray(parts[1][:, 1:]), parts[2][1:]
    return parts
