"""The dtypes in which `keras.ops` computes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.builder.tensors import Tensor
from tfthaw.dtypes import DType
from tfthaw.keras.functions.common import graph_of

_ORDER = ("bool", "uint", "int", "float", "complex")


def _common_dtype(items: Sequence[Any]) -> DType:
    """A Python number counts only by its kind, and an integer never widens a float."""
    typed = [item.dtype for item in items if isinstance(item, Tensor)]
    highest = max(_ORDER.index(dtype.kind) for dtype in typed)
    if highest < _ORDER.index("float"):
        kinds = {np.asarray(item).dtype.kind for item in items if not isinstance(item, Tensor)}
        if "f" in kinds:
            return dtypes.float32
        common = dtypes.from_numpy(np.result_type(*(dtype.numpy for dtype in typed)))
        return dtypes.int32 if common is dtypes.bool_ and "i" in kinds else common
    widest = {dtype for dtype in typed if _ORDER.index(dtype.kind) == highest}
    if widest == {dtypes.float16, dtypes.bfloat16}:
        return dtypes.float32
    return max(widest, key=lambda dtype: dtype.itemsize)


def alike(*items: Any) -> list[Tensor]:
    graph = graph_of(items)
    if any(isinstance(item, Tensor) and item.dtype is dtypes.string for item in items):
        return [graph.tensor(item) for item in items]
    dtype = _common_dtype(items)
    return [graph.tensor(item, dtype).cast(dtype) for item in items]


def floats(x: Tensor) -> Tensor:
    return x if x.dtype.is_float else x.cast("float32")


def truths(x: Tensor) -> Tensor:
    return x.cast("bool")


def widened(x: Tensor) -> Tensor:
    """What is summed does not stay narrow."""
    if x.dtype.is_float or x.dtype.itemsize >= 4:
        return x
    return x.cast("uint32" if x.dtype.kind == "uint" else "int32")


def as_given(x: Tensor) -> Tensor:
    return x
