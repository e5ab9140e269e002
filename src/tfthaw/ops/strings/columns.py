"""A batch of examples, feature by feature. The parse ops take this in place of serialized examples."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType

ABSENT = -1  # as a length: the example lacks the feature, which is not the same as an empty list
LIST_FIELDS = {dtypes.string: "bytes_list", dtypes.float32: "float_list", dtypes.int64: "int64_list"}


@dataclass(frozen=True)
class FeatureSpec:
    """A feature that a model reads from each example."""

    name: str
    dtype: DType  # string, float32 or int64
    kind: Literal["dense", "sparse", "ragged"]
    shape: tuple[int | None, ...]  # of one example's values; None where their number may vary
    has_default: bool  # whether an example may leave it out
    in_sequence: bool = False  # a SequenceExample's feature list; `shape` is then that of one step

    @property
    def key(self) -> bytes:
        return self.name.encode(errors="surrogateescape")

    def __repr__(self) -> str:
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape)
        steps = " for each step" if self.in_sequence else ""
        return f"{self.name!r}: {self.dtype}[{sizes}]{steps}{', optional' if self.has_default else ''}"


class Column(NamedTuple):
    """One feature of all examples, laid out like an Arrow list array."""

    values: Array  # a vector of the feature's dtype: the first example's values, then the second's, ...
    lengths: Array | int  # how many each example has, or ABSENT; a plain int if that is the same for all

    def counts(self, rows: int) -> Array:
        """How many values each example has."""
        if isinstance(self.lengths, int):
            return np.full(rows, max(self.lengths, 0))
        return np.maximum(self.lengths, 0)  # type: ignore[no-any-return]


def absent(dtype: DType) -> Column:
    return Column(np.empty(0, dtype.numpy), ABSENT)


@dataclass(frozen=True)
class ExampleColumns:
    """Examples that need no parsing. A feature without a column is absent from all of them."""

    shape: tuple[int, ...]  # (rows,), or () for a single example
    columns: Mapping[str, Column]

    def as_tensor(self) -> Array:
        """A stand-in for the serialized examples: it has their shape, and every element is this object."""
        holder = np.empty((), object)
        holder[()] = self
        return np.broadcast_to(holder, self.shape)
