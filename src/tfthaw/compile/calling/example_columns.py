"""Turns the features that a caller passes into columns, and columns into serialized examples."""

from collections.abc import Mapping, Sequence
from itertools import chain, pairwise
from types import NoneType
from typing import Any

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import InputError
from tfthaw.formats.strings import object_array
from tfthaw.formats.tensors import as_tensor, with_gaps
from tfthaw.ops.common.grouping import splits_of
from tfthaw.ops.parsing.columns import ABSENT, LIST_FIELDS, Column, ExampleColumns, FeatureSpec, check_names
from tfthaw.proto import SequenceExample

Specs = Mapping[str, FeatureSpec]

_SCALARS = frozenset({int, float, bool, str, bytes, np.float32, np.float64, np.int32, np.int64})


def is_nested(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or hasattr(value, "to_list") or np.ndim(value) > 0


def from_rows(specs: Specs, rows: Sequence[Mapping[str, Any]]) -> ExampleColumns:
    if not all(issubclass(kind, Mapping) for kind in set(map(type, rows))):
        raise InputError("Every example in the list must be a dict.")
    names = dict.fromkeys(chain.from_iterable(rows))
    check_names(specs, names)
    columns = {name: _column(specs[name], [row.get(name) for row in rows]) for name in names}
    return ExampleColumns(len(rows), columns)


def from_columns(specs: Specs, given: Mapping[str, Any]) -> ExampleColumns:
    check_names(specs, given)
    columns, counts = {}, {}
    for name, value in given.items():
        if not is_nested(value):
            raise InputError(f"The column {name!r} needs a value for each example, like the others.")
        if hasattr(value, "nested_row_splits"):
            value = value.to_list()
        elif not isinstance(value, list | tuple):
            value = np.asarray(value) if (objects := with_gaps(value)) is None else objects.tolist()
        counts[len(value)], columns[name] = name, _column(specs[name], value)
    if len(counts) > 1:
        sizes = ", ".join(f"{name!r} has {count}" for count, name in counts.items())
        raise InputError(f"The columns must be of one length, but {sizes}. Put a single example in a list.")
    return ExampleColumns(next(iter(counts)), columns)


def _column(spec: FeatureSpec, cells: Any) -> Column:
    """Each cell is a value, a list or array of them, or None for a feature that is left out."""
    try:
        if spec.in_sequence:
            if not all(cell is None or is_nested(cell) for cell in cells):
                raise InputError("Expected a list of steps for each example")
            steps = _flattened(spec, [step for cell in cells if cell is not None for step in cell])
            return steps._replace(steps=np.array([ABSENT if c is None else len(c) for c in cells], np.int64))
        if isinstance(cells, np.ndarray) and (cells.dtype != object or cells.ndim > 1):
            return Column(_values(spec, cells).ravel(), cells[:1].size)
        return _flattened(spec, cells.tolist() if isinstance(cells, np.ndarray) else cells)
    except InputError as error:
        raise InputError(f"The feature {spec.name!r} holds {spec.dtype} values: {error}.") from None


def _flattened(spec: FeatureSpec, cells: Sequence[Any]) -> Column:
    kinds = set(map(type, cells))
    if kinds <= _SCALARS:
        return Column(_values(spec, cells), 1)
    if kinds - _SCALARS == {NoneType}:
        is_given = np.array([cell is not None for cell in cells])
        return Column(
            _values(spec, [cell for cell in cells if cell is not None]), np.where(is_given, 1, ABSENT)
        )
    if not kinds <= {list, NoneType} or not _SCALARS.issuperset(map(type, _chained(cells))):
        cells = [None if cell is None else _listed(cell) for cell in cells]
    lengths = [ABSENT if cell is None else len(cell) for cell in cells]
    return Column(_values(spec, _chained(cells)), lengths[0] if len(set(lengths)) == 1 else np.array(lengths))


def _chained(cells: Sequence[Any]) -> list[Any]:
    return list(chain.from_iterable(filter(None, cells)))


def _listed(cell: Any) -> Any:
    try:
        return [cell] if isinstance(cell, bytearray) else np.asarray(cell, object).ravel().tolist()
    except ValueError:
        raise InputError("Expected lists whose rows have one length") from None


def _values(spec: FeatureSpec, values: Any) -> Array:
    array, _ = as_tensor(values, spec.dtype)
    if array.ndim > 1 and not isinstance(values, np.ndarray):
        raise InputError("Expected lists whose rows have one length")
    return array


def serialized(specs: Specs, examples: ExampleColumns) -> Array:
    """Records for a graph that needs the bytes. Without feature lists, a SequenceExample is an Example."""
    messages = [SequenceExample() for _ in range(examples.rows)]
    for name, column in examples.columns.items():
        if column.steps is None:
            given = np.broadcast_to(column.lengths, examples.rows) != ABSENT
            targets = [m.context.feature[name] if g else None for m, g in zip(messages, given, strict=True)]
        else:
            targets = []
            for message, count in zip(messages, column.steps, strict=True):
                if count != ABSENT:
                    steps = message.feature_lists.feature_list[name].feature
                    targets += [steps.add() for _ in range(count)]
        values, bounds = column.values.tolist(), splits_of(column.counts(len(targets))).tolist()
        for target, (start, end) in zip(targets, pairwise(bounds), strict=True):
            if target is not None:
                listed = getattr(target, LIST_FIELDS[specs[name].dtype])
                listed.SetInParent()
                listed.value.extend(values[start:end])
    return object_array([message.SerializeToString(deterministic=True) for message in messages])
