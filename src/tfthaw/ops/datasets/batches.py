"""Datasets that gather elements into batches or windows, or take batches apart."""

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice, repeat

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError
from tfthaw.ops.common.operands import scalar
from tfthaw.ops.datasets.sequences import from_slices
from tfthaw.ops.datasets.stages import UNKNOWN, Dataset, Element, boxed, positive, stage

Join = Callable[[list[Element]], Element]


def _stacked(elements: list[Element]) -> Element:
    columns = list(zip(*elements, strict=True))
    for column in columns:
        if len(shapes := {part.shape for part in column}) > 1:
            first, second, *_ = map(list, sorted(shapes))
            raise ExecutionError(f"tensors of the shapes {first} and {second} cannot make a batch")
    return [np.stack(column) for column in columns]


def _groups(source: Dataset, sizes: Iterator[int], drops_rest: bool, join: Join) -> Iterator[Element]:
    elements = iter(source)
    for size in sizes:
        group = list(islice(elements, size))
        if not group or (drops_rest and len(group) < size):
            return
        yield join(group)


def _batched(source: Dataset, size: int, drops_rest: bool, join: Join) -> Dataset:
    positive(size, "batch size")
    length = source.cardinality
    return Dataset(
        lambda: _groups(source, repeat(size), drops_rest, join),
        length if length < 0 else (length if drops_rest else length + size - 1) // size,
    )


@stage("BatchDataset", "BatchDatasetV2")
def batch(source: Dataset, size: int, drops_rest: bool = False) -> Dataset:
    return _batched(source, size, drops_rest, _stacked)


@stage("ParallelBatchDataset")
def parallel_batch(source: Dataset, size: int, threads: int, drops_rest: bool) -> Dataset:
    return batch(source, size, drops_rest)


def _bounds(parts: Sequence[Array], wanted: Array) -> list[int]:
    """The shape that holds each of the parts. A size of -1 is that of the largest."""
    sizes = wanted.reshape(-1).tolist()
    for part in parts:
        if part.ndim != len(sizes) or any(0 <= size < n for size, n in zip(sizes, part.shape, strict=True)):
            raise ExecutionError(f"a tensor of shape {list(part.shape)} cannot be padded to {sizes}")
    return [size if size >= 0 else max(part.shape[axis] for part in parts) for axis, size in enumerate(sizes)]


def _padded(parts: Sequence[Array], shape: Array, filler: Array) -> Array:
    scalar(filler, "padding value")
    result = np.empty((len(parts), *_bounds(parts, shape)), parts[0].dtype)
    result[...] = filler.reshape(())
    for row, part in enumerate(parts):
        result[(slice(row, row + 1), *map(slice, part.shape))] = part[np.newaxis]
    return result


@stage("PaddedBatchDataset", "PaddedBatchDatasetV2")
def padded_batch(
    source: Dataset, size: int, shapes: list[Array], fillers: list[Array], drops_rest: bool = False
) -> Dataset:
    def join(elements: list[Element]) -> Element:
        columns = zip(*elements, strict=True)
        return [_padded(*column) for column in zip(columns, shapes, fillers, strict=True)]

    return _batched(source, size, drops_rest, join)


@stage("DenseToSparseBatchDataset", "ExperimentalDenseToSparseBatchDataset")
def sparse_batch(source: Dataset, size: int, row_shape: Array) -> Dataset:
    def join(elements: list[Element]) -> Element:
        parts = [part for (part,) in elements]
        shape = np.array([len(parts), *_bounds(parts, row_shape)], np.int64)
        places = [np.argwhere(np.ones((1, *part.shape), bool)) for part in parts]
        for row, indices in enumerate(places):
            indices[:, 0] = row
        packed = np.empty(3, object)  # as SerializeSparse makes it
        packed[0], packed[1], packed[2] = np.concatenate(places), np.concatenate(parts, axis=None), shape
        return [packed]

    return _batched(source, size, False, join)


@stage("UnbatchDataset", "ExperimentalUnbatchDataset")
def unbatch(source: Dataset) -> Dataset:
    length = source.cardinality
    height = next((shape[0] for shape in source.shapes if shape and shape[0]), None)
    return Dataset(
        lambda: (row for element in source for row in from_slices(element)),
        length if length < 0 else length * height if height else UNKNOWN,
    )


@stage("RebatchDatasetV2")
def rebatch(source: Dataset, sizes: Array, drops_rest: bool) -> Dataset:
    positive(int(sizes.min()), "batch size")
    return Dataset(lambda: _groups(unbatch(source), cycle(sizes.reshape(-1).tolist()), drops_rest, _stacked))


def listed(elements: Sequence[Element]) -> Dataset:
    return Dataset(lambda: elements, len(elements))


@stage("WindowDataset")
def window(source: Dataset, size: int, shift: int, stride: int, drops_rest: bool) -> Dataset:
    for number, name in ((size, "size"), (shift, "shift"), (stride, "stride")):
        positive(number, name)
    span = (size - 1) * stride + 1
    least = span if drops_rest else 1

    def windows() -> Iterator[Element]:
        elements = iter(source)
        held = list(islice(elements, span))
        while len(held) >= least:
            columns = zip(*held[::stride], strict=True)
            yield [boxed(listed([[part] for part in column])) for column in columns]
            gap = max(shift - len(held), 0)
            del held[:shift]
            held += islice(elements, gap, gap + span - len(held))

    length = source.cardinality
    return Dataset(windows, length if length < 0 else len(range(0, length - least + 1, shift)))
