"""Turns a function's results into columns."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from tfthaw.compile.calling.composite import RaggedTensor, SparseTensor
from tfthaw.dtypes import Array
from tfthaw.formats.shapes import Shape
from tfthaw.ops.common.grouping import splits_of
from tfthaw.tables.chunks import Cells


def to_vector(values: Array) -> Cells:
    """Strings become text if all are UTF-8. Narrow floats become float32, which every format holds."""
    if values.dtype == object:
        strings = pa.array(values, pa.binary())
        try:
            return strings.cast(pa.string())
        except pa.ArrowInvalid:
            return strings
    if values.dtype.kind == "c":
        return pa.StructArray.from_arrays([to_vector(values.real), to_vector(values.imag)], ["real", "imag"])
    is_plain = values.dtype.kind in "biu" or values.dtype in (np.float32, np.float64)
    return pa.array(values if is_plain else values.astype(np.float32))


def as_lists(values: Cells, splits: Array, is_empty: Array | None = None) -> Cells:
    mask = None if is_empty is None else pa.array(is_empty)
    return pa.ListArray.from_arrays(pa.array(splits, pa.int32()), values, mask=mask)


def as_rows(array: Array, declared: Shape = None) -> Cells:
    """A cell for each item of the first axis. Lists have a fixed size where the model declares one."""
    cells = to_vector(array.reshape(-1))
    for axis in range(array.ndim - 1, 0, -1):
        size = array.shape[axis]
        if size and declared and len(declared) == array.ndim and declared[axis] == size:
            cells = pa.FixedSizeListArray.from_arrays(cells, size)
        else:
            cells = as_lists(cells, np.arange(math.prod(array.shape[:axis]) + 1) * size)
    return cells


def row_count(result: Any) -> int | None:
    if isinstance(result, RaggedTensor):
        return len(result.nested_row_splits[0]) - 1
    shape = result.dense_shape if isinstance(result, SparseTensor) else result.shape
    return int(shape[0]) if len(shape) else None


def with_batch_axis(result: Any) -> Any:
    """The whole result as one row."""
    if isinstance(result, RaggedTensor):
        return RaggedTensor(result.flat_values, (np.array([0, row_count(result)]), *result.nested_row_splits))
    if isinstance(result, SparseTensor):
        indices = np.pad(result.indices, ((0, 0), (1, 0)))
        return SparseTensor(indices, result.values, np.append(1, result.dense_shape))
    return result[None]


def to_column(result: Any, declared: Shape) -> Cells:
    if isinstance(result, RaggedTensor):
        cells = as_rows(result.flat_values)
        for splits in reversed(result.nested_row_splits):
            cells = as_lists(cells, splits)
        return cells
    if isinstance(result, SparseTensor):
        order = np.argsort(result.indices[:, 0], kind="stable")
        indices = result.indices[order]
        splits = splits_of(np.bincount(indices[:, 0], minlength=result.dense_shape[0]))
        places = indices[:, 1] if indices.shape[1] == 2 else indices[:, 1:]
        parts = [as_lists(as_rows(part), splits) for part in (places, result.values[order])]
        return pa.StructArray.from_arrays(parts, ["indices", "values"])
    return as_rows(result, declared)
