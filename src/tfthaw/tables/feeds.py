"""Decides which columns feed which inputs, and builds the inputs for some rows."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from tfthaw import dtypes
from tfthaw.compile.calling.composite import RaggedTensor, SparseTensor
from tfthaw.compile.calling.feeds import describe
from tfthaw.compile.calling.function import Function
from tfthaw.dtypes import Array, DType
from tfthaw.errors import InputError, UnsupportedError
from tfthaw.graph.signatures import TensorSpec
from tfthaw.ops.common.grouping import splits_of
from tfthaw.ops.parsing.columns import ABSENT, Column, ExampleColumns, FeatureSpec
from tfthaw.ops.strings.rows import sparse_layout
from tfthaw.tables.cells import Converter, Flat, is_bytes, is_text, plain
from tfthaw.tables.chunks import AS_KEPT, RECORDS, Chunk, Format, RowError
from tfthaw.tables.names import Wanted, listed, loose


class Uneven(Exception):
    """The rows cannot share a batch. Those with equal keys come closer to it."""

    def __init__(self, keys: Array) -> None:
        self.keys = keys


class NoBatchAxis(Exception):
    """The model takes one row at a time."""


class Wiring:
    """The columns for each input and feature of a function."""

    def __init__(
        self,
        function: Function,
        columns: Mapping[str, Sequence[str]],
        keep: Sequence[str],
        kept_as: Format | None = None,
        only: Collection[str] | None = None,
    ) -> None:
        """`only` has the inputs to feed, if not all."""
        self.inputs = {key: spec for key, spec in function.inputs.items() if only is None or key in only}
        self.features = {key: specs for key, specs in function.features.items() if key in self.inputs}
        self.defaults = function.defaults
        self.keep = list(dict.fromkeys(keep))
        features = [name for specs in self.features.values() for name in specs]
        targets = _targets(function, only)
        self.mapped = {target_for(name, function, only): list(names) for name, names in columns.items()}
        self.columns = {target: [target] for target in targets} | self.mapped
        if not self.inputs:
            raise InputError("The function has no inputs, so it has no use for a table. Use `tfthaw run`.")
        for key, spec in self.inputs.items():
            if spec.kind == "composite" or spec.dtype is None or spec.dtype.kind == "opaque":
                raise UnsupportedError(f"A column cannot feed {key!r}, which is {describe(spec)}.")
        if unfed := [target for target, names in self.mapped.items() if not names]:
            raise InputError(f"No column is named for {listed(unfed)}. Write --column INPUT=COLUMN.")
        if clashes := [name for name in self.keep if name in function.outputs]:
            raise InputError(f"The model has an output {listed(clashes)} too. Rename the column to keep it.")
        others = [name for key in self.inputs if key not in self.features for name in self.columns[key]]
        takes_records = bool(self.features) and self.mapped.keys().isdisjoint([*features, *self.features])
        self.wanted = Wanted(
            frozenset([*self.keep, *(name for names in self.columns.values() for name in names)]),
            frozenset(self.keep),
            frozenset([*self.keep, *others]) if takes_records else None,
            kept_as,
        )


def _targets(function: Function, only: Collection[str] | None) -> list[str]:
    inputs = [key for key in function.inputs if only is None or key in only]
    return list(
        dict.fromkeys([*inputs, *(name for key in inputs for name in function.features.get(key, ()))])
    )


def target_for(name: str, function: Function, only: Collection[str] | None = None) -> str:
    targets = _targets(function, only)
    matches = [name] if name in targets else [target for target in targets if loose(target) == loose(name)]
    if len(matches) != 1:
        raise InputError(f"The model has no input or feature {name!r}. It has {listed(targets)}.")
    return matches[0]


class Feeder:
    """Builds inputs from tables with the columns of one chunk."""

    def __init__(self, wiring: Wiring, chunk: Chunk, converter: Converter) -> None:
        self._wiring, self._converter, self._chunk = wiring, converter, chunk
        self._names = names = chunk.table.column_names
        found = wiring.wanted.find(names, chunk.origin)
        for name in [*wiring.keep, *(name for mapped in wiring.mapped.values() for name in mapped)]:
            if name not in found:
                raise self._lacks(f"column {name!r}", "Check the name.")
        copies = {name.removeprefix(AS_KEPT): at for at, name in enumerate(names) if name.startswith(AS_KEPT)}
        self.kept = {name: copies.get(names[found[name]], found[name]) for name in wiring.keep}
        self._positions = {
            target: [found[name] for name in columns]
            for target, columns in wiring.columns.items()
            if all(name in found for name in columns)
        }
        self.defaulted: set[str] = set()
        #: For an input of images or sounds, with whether it has a batch axis. Its column then has indices.
        self.decoded: dict[str, tuple[list[Array], bool]] = {}
        self._plain: dict[str, list[int]] = {}  # the inputs that take columns as they are
        for key in wiring.inputs:
            if key in wiring.features and RECORDS in names:
                self._plain[key] = [names.index(RECORDS)]
            elif key in wiring.features and not self._holds_records(key):
                self._check_features(wiring.features[key])
            elif key in self._positions:
                self._plain[key] = self._positions[key]
            elif key in wiring.defaults:
                self.defaulted.add(key)
            else:
                raise self._lacks(
                    f"column for the input {key!r}, which is {describe(wiring.inputs[key])}",
                    f"Name its column or columns, as in --column {key}=A,B.",
                )

    def _holds_records(self, key: str) -> bool:
        if key not in self._positions or key in self._wiring.features[key]:
            return False
        kind = plain(self._chunk.table.column(self._positions[key][0])[:0]).type
        has_features = not self._positions.keys().isdisjoint(self._wiring.features[key])
        return key in self._wiring.mapped or is_bytes(kind) or (is_text(kind) and not has_features)

    def _check_features(self, specs: Mapping[str, FeatureSpec]) -> None:
        absent = [name for name in specs if name not in self._positions]
        needed = absent if len(absent) == len(specs) else [n for n in absent if not specs[n].has_default]
        if needed:
            advice = f"Name the right one, as in --column {needed[0]}=COLUMN."
            raise self._lacks(f"column for the feature{'s' * (len(needed) > 1)} {listed(needed)}", advice)
        self.defaulted.update(absent)

    def _lacks(self, what: str, advice: str) -> InputError:
        names = self._chunk.names
        return InputError(
            f"{self._chunk.origin} has no {what}. Its columns are: {listed(names) or 'none'}. {advice}"
        )

    def feeds(self, table: pa.Table, *, has_batch_axis: bool = True) -> dict[str, Any]:
        """Without a batch axis, the table has one row."""
        inputs, feeds = self._wiring.inputs, dict[str, Any]()
        if has_batch_axis and all(spec.shape == () for spec in inputs.values()):
            raise NoBatchAxis
        for key, spec in inputs.items():
            if key in self._plain:
                feeds[key] = self._tensor(key, spec, table, has_batch_axis)
            elif key in self._wiring.features:
                specs = [item for name, item in self._wiring.features[key].items() if name in self._positions]
                feeds[key] = ExampleColumns(table.num_rows, {s.name: self._feature(s, table) for s in specs})
        return feeds

    @contextmanager
    def _naming(self, positions: Sequence[int]) -> Iterator[None]:
        try:
            yield
        except RowError as error:
            name = error.column or ",".join(self._names[position] for position in positions)
            raise RowError(error.row, error.reason, None if name == RECORDS else name) from None

    def _flat(self, table: pa.Table, positions: Sequence[int], dtype: DType, is_optional: bool) -> Flat:
        """Several columns are packed into one list for each row."""
        source, rows = self._chunk.source, table.num_rows
        is_optional = is_optional and len(positions) == 1
        blank_is_empty = is_optional and source is not None and source.format == "csv"
        flats = []
        for position in positions:
            with self._naming([position]):
                flat = self._converter.flatten(table.column(position), dtype, blank_is_empty=blank_is_empty)
                if flat.is_empty is not None and not is_optional:
                    advice = (
                        'Fill it in; empty text is written "".' if dtype is dtypes.string else "Fill it in."
                    )
                    reason = f"the cell is empty, and the model has no default for it. {advice}"
                    raise RowError(int(flat.is_empty.argmax()), reason)
                flats.append(flat)
        return flats[0] if len(flats) == 1 else _packed(flats, rows)

    def _tensor(self, key: str, spec: TensorSpec, table: pa.Table, has_batch_axis: bool) -> Any:
        assert spec.dtype is not None
        positions, rows = self._plain[key], table.num_rows
        if key in self.decoded:
            return _batch_of(*self.decoded[key], table.column(positions[0]).to_pylist(), has_batch_axis)
        flat = self._flat(table, positions, spec.dtype, spec.kind != "dense")
        with self._naming(positions):
            if spec.kind == "dense":
                return _dense(flat, rows, key, spec, has_batch_axis)
            if spec.kind == "sparse":
                return _sparse(flat, rows, key, spec)
            return _ragged(flat, rows, key, spec)

    def _feature(self, spec: FeatureSpec, table: pa.Table) -> Column:
        positions, rows = self._positions[spec.name], table.num_rows
        flat = self._flat(table, positions, spec.dtype, spec.has_default)
        if not flat.lengths and flat.is_empty is None and spec.size in (1, None) and not spec.in_sequence:
            return Column(flat.values, 1)
        counts = flat.counts(rows)
        if spec.in_sequence:
            steps = flat.lengths[0] if flat.lengths else counts
            by_step = Flat(flat.values, flat.lengths[1:], None).counts(int(steps.sum()))
            return Column(flat.values, by_step, _marked(steps, flat.is_empty))
        lengths = _marked(counts, flat.is_empty)
        if spec.size is not None:
            with self._naming(positions):
                _refuse_counts(counts, (lengths != spec.size) & (lengths != ABSENT), repr(spec))
        return Column(flat.values, lengths)


def _batch_of(items: list[Array], is_batched: bool, rows: list[Any], has_batch_axis: bool) -> Array:
    if not is_batched and has_batch_axis:
        raise NoBatchAxis
    chosen = [items[row] for row in rows]
    if any(item.shape != chosen[0].shape for item in chosen):
        raise Uneven(np.array([item.shape for item in chosen]))
    return np.stack(chosen) if is_batched else chosen[0]


def _marked(counts: Array, is_empty: Array | None) -> Array:
    return counts.astype(np.int64) if is_empty is None else np.where(is_empty, np.int64(ABSENT), counts)


def _packed(flats: Sequence[Flat], rows: int) -> Flat:
    if not any(flat.lengths for flat in flats):
        matrix = np.array([flat.values for flat in flats]).T
        return Flat(matrix.ravel(), [np.full(rows, len(flats))], None)
    counts = [flat.counts(rows) for flat in flats]
    owners = np.concatenate([np.arange(rows).repeat(count) for count in counts])
    values = np.concatenate([flat.values for flat in flats])
    return Flat(values[np.argsort(owners, kind="stable")], [np.sum(counts, axis=0)], None)


def _refuse_counts(counts: Array, is_wrong: Array, wanted: str) -> None:
    if is_wrong.any():
        row = int(is_wrong.argmax())
        has = f"{counts[row]} value{'s' * int(counts[row] != 1)}"
        raise RowError(row, f"it has {has}, but the model takes {wanted}. Check the cell, and --column.")


def _cell_shape(flat: Flat, rows: int) -> tuple[int, ...]:
    """The shape that all cells have."""
    if all(not len(lengths) or lengths.min() == lengths.max() for lengths in flat.lengths):
        return tuple(int(lengths[0]) if len(lengths) else 0 for lengths in flat.lengths)
    if rows == 1:
        raise RowError(0, "its lists differ in length, so they make no tensor. Pad them.")
    depths = range(1, len(flat.lengths) + 1)
    keys = np.stack([Flat(flat.values, flat.lengths[:depth], None).counts(rows) for depth in depths], axis=1)
    raise Uneven(keys if (keys != keys[0]).any() else np.arange(rows))


def _dense(flat: Flat, rows: int, key: str, spec: TensorSpec, has_batch_axis: bool) -> Array:
    shape, wanted = spec.shape, f"{key!r} as {describe(spec)}"
    if shape is None:
        return flat.values.reshape(*[rows] * has_batch_axis, *_cell_shape(flat, rows))
    inner = shape[1:] if has_batch_axis else shape
    counts, known = flat.counts(rows), math.prod(size for size in inner if size is not None)
    if None not in inner:
        if has_batch_axis and shape and known != counts[0] == known * (shape[0] or 0) > 0:
            raise NoBatchAxis
        _refuse_counts(counts, counts != known, wanted)
    cell = _cell_shape(flat, rows)
    declared, given = [size for size in inner if size != 1], [size for size in cell if size != 1]
    if len(cell) == len(inner) and all(size in (None, has) for size, has in zip(inner, cell, strict=True)):
        target = list(cell)
    elif len(given) <= 1 and inner.count(None) <= 1 and known:  # a flat list is read in row-major order
        _refuse_counts(counts, counts % known != 0, wanted)
        target = [int(counts[0]) // known if size is None else size for size in inner]
    elif len(given) == len(declared) and all(
        s in (None, has) for s, has in zip(declared, given, strict=True)
    ):
        target = [1 if size == 1 else given.pop(0) for size in inner]
    else:
        raise RowError(0, f"it has the shape {list(cell)}, but the model takes {wanted}. Reshape it.")
    if shape or not has_batch_axis:
        return flat.values.reshape([*[rows] * has_batch_axis, *target])
    if (
        rows > 1 and (flat.values != flat.values[:1]).any()
    ):  # a scalar, such as a flag, holds for a whole batch
        raise Uneven(np.unique(flat.values, return_inverse=True)[1])
    return flat.values[:1].reshape(())


def _sparse(flat: Flat, rows: int, key: str, spec: TensorSpec) -> SparseTensor:
    """Each row's values fill it from the left."""
    if len(flat.lengths) > 1 or len(spec.shape or (None, None)) != 2:
        raise RowError(0, f"a sparse input needs two axes and flat lists, but {key!r} is {describe(spec)}.")
    counts = flat.counts(rows).astype(np.int64)
    indices, shape = sparse_layout(counts)
    if spec.shape and (width := spec.shape[1]) is not None:
        _refuse_counts(counts, counts > width, f"{key!r} as {describe(spec)}")
        shape = np.array([rows, width])
    return SparseTensor(indices, flat.values, shape)


def _ragged(flat: Flat, rows: int, key: str, spec: TensorSpec) -> RaggedTensor:
    depth, levels = len(spec.names) - 1, flat.lengths or [flat.counts(rows)]
    inner = (spec.shape or ())[depth + 1 :]
    if not len(flat.values):  # lists without values do not tell their depth
        levels = [*levels, *[np.zeros(0, np.int64)] * (depth + len(inner) - len(levels))]
    sizes = [
        size or int(lengths.max(initial=0)) for size, lengths in zip(inner, levels[depth:], strict=False)
    ]
    if len(levels) != depth + len(inner):
        raise RowError(0, f"its lists are {len(levels)} deep, but {key!r} is {describe(spec)}. Reshape it.")
    if any((lengths != size).any() for size, lengths in zip(sizes, levels[depth:], strict=True)):
        if rows > 1:
            raise Uneven(np.arange(rows))
        raise RowError(0, f"its inner lists do not fit {key!r}, which is {describe(spec)}. Pad them.")
    values = flat.values.reshape(int(levels[depth - 1].sum()), *sizes)
    return RaggedTensor(values, tuple(map(splits_of, levels[:depth])))
