"""One row for each tensor of a checkpoint, variable of a model, or constant of a graph."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from math import prod
from typing import TYPE_CHECKING, NotRequired, TypedDict

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.formats.checkpoint import Checkpoint
from tfthaw.formats.shapes import Shape, checked_shape

if TYPE_CHECKING:
    from tfthaw.graph.variables import Variable
    from tfthaw.proto import TensorProto


_PREVIEW_ELEMENTS = 64
_PREVIEW_CHARACTERS = 100  # of each string


class TensorRow(TypedDict):
    name: str
    dtype: str
    shape: Shape
    parameters: int  # elements, if they are numbers
    bytes: int
    slices: NotRequired[int]
    trainable: NotRequired[bool]
    resource: NotRequired[bool]
    keys: NotRequired[tuple[str, ...]]
    has_value: NotRequired[bool]
    value: NotRequired[str]


def _row(name: str, dtype: dtypes.DType, shape: Shape) -> TensorRow:
    count = prod([size or 0 for size in shape]) if dtype.itemsize and shape is not None else 0
    return {
        "name": name,
        "dtype": dtype.name,
        "shape": shape,
        "parameters": count,
        "bytes": count * dtype.itemsize,
    }


def stored_row(checkpoint: Checkpoint, key: str) -> TensorRow:
    info = checkpoint.info(key)
    row = _row(key, dtypes.from_name(info.dtype), info.shape)
    row["bytes"], row["slices"] = info.nbytes, len(info.slices)
    return row


def variable_row(variable: Variable) -> TensorRow:
    row = _row(variable.name, variable.dtype, variable.shape)
    row["slices"], row["keys"], row["has_value"] = len(variable.slices), variable.keys, variable.has_value
    row["trainable"], row["resource"] = variable.trainable, variable.is_resource
    return row


def constant_row(name: str, tensor: TensorProto) -> TensorRow:
    row = _row(name, dtypes.from_number(tensor.dtype), checked_shape(tensor.tensor_shape))
    if row["dtype"] == "string":
        row["bytes"] = len(tensor.tensor_content) + sum(map(len, tensor.string_val))
    return row


def total(rows: Iterable[TensorRow]) -> tuple[int, int]:
    """Parameters and bytes."""
    rows = list(rows)
    return sum(row["parameters"] for row in rows), sum(row["bytes"] for row in rows)


def preview(array: Array) -> str:
    """The values on one line, with the middle of a large tensor left out."""
    import numpy as np

    def show_object(item: object) -> str:
        if not isinstance(item, bytes):
            return f"<{getattr(item, 'type_name', None) or type(item).__name__}>"
        return repr(item[:_PREVIEW_CHARACTERS]) + "..." * (len(item) > _PREVIEW_CHARACTERS)

    return np.array2string(
        array.reshape(-1) if array.ndim and array.size > _PREVIEW_ELEMENTS else array,
        max_line_width=sys.maxsize,
        threshold=_PREVIEW_ELEMENTS,
        separator=", ",
        formatter={"object": show_object},
    ).replace("\n", "")
