"""Sparse and ragged tensors, as callers give and get them."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tfthaw.dtypes import Array


class SparseTensor(NamedTuple):
    """The parts of a `tf.SparseTensor`."""

    indices: Array
    values: Array
    dense_shape: Array

    def to_dense(self) -> Array:
        """The whole array, with the gaps filled in."""
        values = np.asarray(self.values)
        dense = np.full(self.dense_shape, b"" if values.dtype == object else 0, values.dtype)
        dense[tuple(np.asarray(self.indices).T)] = values
        return dense


class RaggedTensor(NamedTuple):
    """The parts of a `tf.RaggedTensor`. The outermost row splits come first."""

    flat_values: Array
    nested_row_splits: tuple[Array, ...]

    def to_list(self) -> list[Any]:
        """The rows as nested lists."""
        rows: list[Any] = np.asarray(self.flat_values).tolist()
        for splits in reversed(self.nested_row_splits):
            rows = [rows[start:end] for start, end in pairwise(splits)]
        return rows
