"""Made-up values for given shapes. They are the same each time."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from tfthaw import dtypes
from tfthaw.compile.calling.composite import RaggedTensor, SparseTensor
from tfthaw.compile.calling.example_columns import from_rows, serialized
from tfthaw.compile.sampling.hints import Hint
from tfthaw.compile.sampling.shapes import Layout
from tfthaw.compile.sampling.strings import make_string
from tfthaw.dtypes import Array, DType
from tfthaw.formats.strings import object_array
from tfthaw.graph.signatures import TensorSpec
from tfthaw.ops.parsing.columns import FeatureSpec

if TYPE_CHECKING:
    from tfthaw.compile.calling.function import Function

Style: TypeAlias = Literal["varied", "brief", "ones", "zeros"]  # brief: one value repeated, and tiny files

_FEW = 4  # integers of unknown meaning stay below this
_ROW_LENGTH = 3  # in a ragged tensor
# Where no op tells what an input is for, its name may.
_MASK = re.compile(r"mask|keep_?prob|keep_?rate", re.IGNORECASE)
_LENGTH = re.compile(r"(^|[^a-z])(seq_?)?len(gth)?s?($|[^a-z])", re.IGNORECASE)
_SIZE = re.compile(r"size|width|height", re.IGNORECASE)


def make_feeds(function: Function, layout: Layout, style: Style) -> dict[str, Any]:
    maker = _Maker(function, layout, style)
    feeds, position = {}, 0
    for key, spec in function.inputs.items():
        if key in function.defaults:
            feeds[key] = function.defaults[key].copy()
        elif key in function.features:
            feeds[key] = maker.examples(key, layout.shapes[position])
        else:
            feeds[key] = getattr(maker, spec.kind)(key, spec, position)
        position += len(spec.names)
    return feeds


class _Maker:
    def __init__(self, function: Function, layout: Layout, style: Style) -> None:
        self._function, self._layout, self._style = function, layout, style
        self._dtypes = [dtype for dtype, _ in function._entry.parameters]
        self._random = np.random.RandomState(0)  # unlike a Generator's, its numbers never change
        self._shapes = list(layout.shapes)
        self._structure: dict[int, Array] = {}
        self._join_parts()

    def _join_parts(self) -> None:
        """Old graphs take a sparse or ragged tensor as several inputs. Each row then gets one value."""
        rows, hints = self._layout.batch, self._layout.hints
        declared = {
            n: shape
            for n, (dtype, shape) in enumerate(self._function._entry.parameters)
            if dtype is dtypes.int64
        }
        for position, shape in declared.items():
            roles = {
                argument for op, argument in hints[position].roles if op.startswith(("Sparse", "Ragged"))
            }
            rank = len(self._shapes[position])
            if rank == 2 and shape in ((None, 2), (None, None), None):
                if any(role.endswith("indices") for role in roles) or (
                    shape == (None, 2) and (2,) in declared.values()
                ):
                    self._structure[position] = np.stack([np.arange(rows), np.zeros(rows, int)], 1)
            elif rank == 1 and shape in ((None,), None) and any("splits" in role for role in roles):
                self._structure[position] = np.arange(rows + 1)
        for position, shape in declared.items() if any(a.ndim == 2 for a in self._structure.values()) else ():
            is_shape = any(
                op.startswith("Sparse") and role.endswith("shape") for op, role in hints[position].roles
            )
            if shape == (2,) or (is_shape and shape in ((None,), None)):
                self._structure[position] = np.array([rows, 1])

    def dense(self, key: str, spec: TensorSpec, position: int) -> Array:
        dtype, shape, hint = self._dtypes[position], self._shapes[position], self._layout.hints[position]
        if position in self._structure:
            return self._structure[position].astype(dtype.numpy)
        name, arguments = f"{key} {spec.names[0]}", " ".join(argument for _, argument in hint.roles)
        if self._style in ("varied", "brief") and (dtype.is_integer or dtype.is_float):
            if _MASK.search(name):
                return np.ones(shape, dtype.numpy)
            if dtype.is_integer and math.prod(shape[1:]) == 1 and _LENGTH.search(f"{name} {arguments}"):
                lengths = [sizes[1] for sizes in self._shapes if sizes[1:2] > (1,)]
                return np.full(shape, min(lengths, default=1)).astype(dtype.numpy)
            if not shape and _SIZE.search(name):
                return np.array(self._layout.batch if "batch" in name else 32).astype(dtype.numpy)
        return self._values(dtype, shape, hint)

    def sparse(self, key: str, spec: TensorSpec, position: int) -> SparseTensor:
        shape = self._whole_shape(spec, self._shapes[position + 2][0], 1)  # many hold one value for each row
        count = shape[0] if all(shape) else 0
        indices = np.stack(
            [np.arange(count), *(self._random.randint(max(n, 1), size=count) for n in shape[1:])], 1
        )
        values = self._values(self._dtypes[position + 1], (count,), self._layout.hints[position + 1])
        return SparseTensor(indices.astype(np.int64), values, np.array(shape, np.int64))

    def ragged(self, key: str, spec: TensorSpec, position: int) -> RaggedTensor:
        depth = len(spec.names) - 1
        shape = self._whole_shape(spec, depth + len(self._shapes[position]), _ROW_LENGTH)
        splits = [
            (np.arange(math.prod(shape[:level]) + 1) * shape[level]).astype(
                self._dtypes[position + level].numpy
            )
            for level in range(1, depth + 1)
        ]
        flat = (math.prod(shape[: depth + 1]), *self._shapes[position][1:])
        return RaggedTensor(
            self._values(self._dtypes[position], flat, self._layout.hints[position]), tuple(splits)
        )

    def _whole_shape(self, spec: TensorSpec, rank: int, free_size: int) -> list[int]:
        sizes = spec.shape or [None] * max(rank, 2)
        return [
            (free_size if axis else self._layout.batch) if n is None else n for axis, n in enumerate(sizes)
        ]

    def examples(self, key: str, shape: tuple[int, ...]) -> Array:
        """Optional features are given too, so that all of the model is used."""
        specs = self._function.features[key]
        rows = [{name: self._feature(spec) for name, spec in specs.items()} for _ in range(math.prod(shape))]
        return serialized(specs, from_rows(specs, rows)).reshape(shape)

    def _feature(self, spec: FeatureSpec) -> list[Any]:
        count = math.prod(1 if size is None else size for size in spec.shape)
        shape = (1, count) if spec.in_sequence else (count,)
        values: list[Any] = self._values(spec.dtype, shape, self._layout.hints[spec.name]).tolist()
        return values

    def _values(self, dtype: DType, shape: tuple[int, ...], hint: Hint) -> Array:
        random, count = self._random, math.prod(shape) if self._style == "varied" else 1
        if dtype is dtypes.string:
            strings = [make_string(hint, random, self._layout.size, self._style) for _ in range(count)]
            return np.resize(object_array(strings), shape)
        values: Array
        if self._style in ("ones", "zeros"):
            values = np.full(count, self._style == "ones")
        elif dtype is dtypes.bool_:  # a scalar is mostly `training`, and anything larger a mask
            values = np.full(count, bool(shape))
        elif hint.vocabulary is not None and hint.vocabulary.dtype != object:
            values = random.choice(hint.vocabulary, count)
        elif hint.limit or dtype.is_integer:
            limit = hint.limit or (_FEW if dtype.itemsize > 1 else 256)
            limit = min(
                limit, np.iinfo(dtype.numpy).max + 1 if dtype.is_integer else 2 ** (5 * dtype.itemsize)
            )
            values = random.randint(limit > 2, limit, count, np.int64)  # 0 is often padding
        else:  # positive, for roots, logarithms and divisions
            values = random.uniform(0.05, 0.95, count) * hint.scale
            values = values + 1j * random.uniform(-1, 1, count) if dtype.is_complex else values
            values = values.round(1) if self._style == "brief" else values
        return np.resize(values.astype(dtype.numpy), shape)
