"""Checks what a caller passes against what a function takes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfthaw.compile.entry import Entry
from tfthaw.dtypes import Array, DType
from tfthaw.errors import InputError
from tfthaw.formats.shapes import Shape
from tfthaw.formats.tensors import as_tensor
from tfthaw.graph.signatures import TensorSpec
from tfthaw.graph.variables import fits
from tfthaw.ops.parsing import StandIn
from tfthaw.wording import quoted


def describe(spec: TensorSpec) -> str:
    shape = "any shape" if spec.shape is None else f"shape {list(spec.shape)}"
    return f"{'' if spec.kind == 'dense' else f'{spec.kind} '}{spec.dtype} of {shape}"


def expected(entry: Entry) -> str:
    return "It takes " + (
        "; ".join(f"'{k}': {describe(spec)}" for k, spec in entry.inputs.items()) or "no inputs"
    )


def merged(entry: Entry, inputs: Any, named: Mapping[str, Any]) -> dict[str, Any]:
    if not hasattr(inputs, "keys"):
        raise InputError(
            f"{entry.subject} got one input without a name beside {quoted(named)}. Name them all. "
            f"{expected(entry)}"
        )
    return {**inputs, **named}


def to_arrays(entry: Entry, feeds: Mapping[str, Any]) -> list[Array]:
    """An array for each of the entry's parameters."""
    if len(entry.inputs) != 1 and hasattr(feeds, "keys"):
        feeds = dict(feeds)  # a data frame
    if not isinstance(feeds, Mapping):
        if len(entry.inputs) != 1:
            raise InputError(f"{entry.subject} needs its inputs by name. {expected(entry)}")
        feeds = dict.fromkeys(entry.inputs, feeds)
    given = {**entry.defaults, **{_key(entry, name): value for name, value in feeds.items()}}
    problems = [f"has no input {name!r}" for name in feeds if _key(entry, name) not in entry.inputs]
    problems += [f"needs the input '{key}'" for key in entry.inputs if key not in given]
    if problems:
        raise InputError(f"{entry.subject} {' and '.join(problems)}. {expected(entry)}")
    arrays = []
    parameters = iter(entry.parameters)
    for key, spec in entry.inputs.items():
        try:
            own = [_to_array(part, *next(parameters)) for part in _parts(spec, given[key])]
            _check_structure(spec, own)
        except InputError as error:
            raise InputError(f"{entry.subject} takes '{key}' as {describe(spec)}. {error}") from None
        arrays += own
    return arrays


def _key(entry: Entry, name: str) -> str:
    """`x` stands for the tensor `x:0`, which cannot be a keyword argument."""
    return f"{name}:0" if name not in entry.inputs and f"{name}:0" in entry.inputs else name


def _to_array(value: Any, dtype: DType, shape: Shape) -> Array:
    array = value.tensor if isinstance(value, StandIn) else as_tensor(value, dtype)[0]
    if not fits(array.shape, shape):
        hint = " Add a batch axis." if shape and fits(array.shape, shape[1:]) else ""
        raise InputError(f"The value has shape {list(array.shape)}.{hint}")
    return array


def _parts(spec: TensorSpec, value: Any) -> list[Any]:
    if spec.kind == "dense":
        return [value]
    if spec.kind == "sparse":
        if not all(hasattr(value, name) for name in ("indices", "values", "dense_shape")):
            raise InputError("Pass a tfthaw.SparseTensor(indices, values, dense_shape).")
        return [value.indices, value.values, value.dense_shape]
    depth = len(spec.names) - 1
    if hasattr(value, "nested_row_splits"):
        if len(value.nested_row_splits) != depth:
            raise InputError(f"It needs {depth} row splits, not {len(value.nested_row_splits)}.")
        return [value.flat_values, *value.nested_row_splits]
    splits = []
    for _ in range(depth):
        if not _is_nested(value) or not all(map(_is_nested, value)):
            raise InputError(f"Pass lists nested {depth + 1} deep, or a tfthaw.RaggedTensor.")
        splits.append(np.cumsum([0, *map(len, value)]))
        value = [item for row in value for item in row]
    inner = [size or 0 for size in (spec.shape or ())[depth + 1 :]]
    return [value if value or spec.dtype is None else np.empty([0, *inner], spec.dtype.numpy), *splits]


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _check_structure(spec: TensorSpec, arrays: list[Array]) -> None:
    if spec.kind == "sparse":
        indices, values, shape = arrays
        if values.ndim != 1 or shape.ndim != 1 or indices.shape != (len(values), len(shape)):
            raise InputError("Its indices need a row for each value and a column for each axis.")
    elif spec.kind == "ragged":
        values, *nested = arrays
        counts = [*(splits.size - 1 for splits in nested[1:]), len(np.atleast_1d(values))]
        for splits, count in zip(nested, counts, strict=True):
            if (
                splits.ndim != 1
                or splits[:1].tolist() != [0]
                or splits[-1] != count
                or (np.diff(splits) < 0).any()
            ):
                raise InputError(f"Its row splits must rise from 0 to {count}.")
