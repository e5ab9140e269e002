"""A batch of examples, feature by feature. The parse ops take this in place of serialized examples."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import InputError
from tfthaw.ops.parsing import StandIn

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

    @cached_property
    def size(self) -> int | None:
        """How many values an example has, if that is fixed."""
        return None if None in self.shape else math.prod(size or 0 for size in self.shape)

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
    steps: Array | None = None  # of a feature list: how many each example has; `lengths` is then by step

    def counts(self, rows: int) -> Array:
        """How many values each example has."""
        if isinstance(self.lengths, int):
            return np.full(rows, max(self.lengths, 0))
        return np.maximum(self.lengths, 0)


def absent(dtype: DType) -> Column:
    return Column(np.empty(0, dtype.numpy), ABSENT)


def check_names(specs: Mapping[str, FeatureSpec], names: Iterable[str]) -> None:
    if unknown := [repr(name) for name in names if name not in specs]:
        raise InputError(f"It has no feature {', '.join(unknown[:10])}.")


@dataclass(frozen=True)
class ExampleColumns:
    """Examples that need no parsing. A function takes them wherever it takes features.

    A feature without a column is absent from all examples.
    """

    rows: int
    columns: Mapping[str, Column]

    def check(self, specs: Mapping[str, FeatureSpec]) -> None:
        check_names(specs, self.columns)
        if missing := [
            repr(n) for n, spec in specs.items() if not spec.has_default and n not in self.columns
        ]:
            raise InputError(f"It needs the feature {', '.join(missing[:10])}.")
        for name, (values, lengths, steps) in self.columns.items():
            spec = specs[name]
            if values.dtype != spec.dtype.numpy or values.ndim != 1:
                raise InputError(
                    f"The column {name!r} must be a vector of {spec.dtype}, not of {values.dtype}."
                )
            if (
                spec.size is not None
                and steps is None
                and not (type(lengths) is int and lengths == spec.size)
            ):
                lengths = np.broadcast_to(lengths, self.rows)
                is_wrong = (lengths != spec.size) & ((lengths != ABSENT) | (not spec.has_default))
                for row in np.flatnonzero(is_wrong)[:1]:
                    raise InputError(f"Example {row} has {max(lengths[row], 0)} values for {spec!r}.")

    def stand_in(self, shape: tuple[int, ...]) -> StandIn:
        holder = np.empty(1, object)
        holder[0] = self
        return StandIn(holder.repeat(self.rows).reshape(shape))
