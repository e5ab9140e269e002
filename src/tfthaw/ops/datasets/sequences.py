"""Datasets from tensors and ranges, and those that pick, repeat or join the elements of others."""

from collections.abc import Iterator
from itertools import chain, count, islice

import numpy as np

from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.operands import row_count
from tfthaw.ops.datasets.stages import INFINITE, UNKNOWN, Dataset, Element, only, stage
from tfthaw.ops.registry import op

_MAX_CARDINALITY = 2**63 - 1


@stage("TensorDataset")
def from_tensors(parts: list[Array]) -> Dataset:
    return Dataset(lambda: [parts], 1)


@stage("ListDataset")
def from_list(parts: list[Array], *, output_types: list[DType]) -> Dataset:
    width = len(output_types)
    elements = [parts[start : start + width] for start in range(0, len(parts), width)]
    return Dataset(lambda: elements, len(elements))


@stage("TensorSliceDataset", ignore=["is_files"])
def from_slices(parts: Element) -> Dataset:
    heights = {row_count(part, "components") for part in parts}
    if len(heights) != 1:
        raise ExecutionError(f"its components must have the same number of rows, not {sorted(heights)}")
    (height,) = heights
    return Dataset(lambda: ([part[row, ...] for part in parts] for row in range(height)), height)


@stage("RangeDataset")
def from_range(start: int, stop: int, step: int, *, output_types: list[DType]) -> Dataset:
    if not step:
        raise ExecutionError("its step must not be zero")
    dtype = output_types[0].numpy
    length = INFINITE if stop == _MAX_CARDINALITY else max(-((start - stop) // step), 0)
    return Dataset(lambda: ([np.array(n).astype(dtype)] for n in range(start, stop, step)), length)


@stage(
    *("PrefetchDataset", "OptionsDataset", "OptimizeDataset", "OptimizeDatasetV2", "ModelDataset"),
    *("FinalizeDataset", "MaxIntraOpParallelismDataset", "PrivateThreadPoolDataset", "RewriteDataset"),
    ignore=[
        *("slack_period", "legacy_autotune", "buffer_size_min", "serialized_options", "has_captured_ref"),
        *("optimization_configs", "algorithm", "cpu_budget", "ram_budget"),
    ],
)
def tuned(source: Dataset) -> Dataset:
    return source


@op("DummyMemoryCache")
def cache_handle() -> Value:
    return ox.opaque(None)


def _require_no_file(source: Value, filename: Value, *handle: Value) -> None:
    if not filename.is_constant or any(ox.static(filename).flat):
        raise UnsupportedError("it caches in a file, and a model may not write files")


@stage("CacheDataset", "CacheDatasetV2", check=_require_no_file)
def cache(source: Dataset) -> Dataset:
    complete: list[list[Element]] = []

    def first_pass() -> Iterator[Element]:
        seen = []
        for element in source:
            seen.append(element)
            yield element
        complete[:] = [seen]

    return Dataset(lambda: complete[0] if complete else first_pass(), source.cardinality)


@stage("TakeDataset")
def take(source: Dataset, count: int) -> Dataset:
    if count < 0:
        return source
    length = source.cardinality
    return Dataset(lambda: islice(source, count), count if length == INFINITE else min(length, count))


@stage("SkipDataset")
def skip(source: Dataset, count: int) -> Dataset:
    length = source.cardinality
    if count < 0:
        return Dataset(list, min(length, 0))
    return Dataset(lambda: islice(source, count, None), length if length < 0 else max(length - count, 0))


@stage("ShardDataset", ignore=["require_non_empty"])
def shard(source: Dataset, shards: int, index: int) -> Dataset:
    if not 0 <= index < shards:
        raise ExecutionError(f"there is no shard {index} among {shards}")
    length = source.cardinality
    return Dataset(
        lambda: islice(source, index, None, shards),
        length if length < 0 else len(range(index, length, shards)),
    )


@stage("RepeatDataset")
def repeat(source: Dataset, times: int) -> Dataset:
    def elements() -> Iterator[Element]:
        for _ in count() if times < 0 else range(times):
            is_empty = True
            for element in source:
                is_empty = False
                yield element
            if is_empty:
                return

    length = source.cardinality
    if not times or not length:
        return Dataset(elements, 0)
    return Dataset(
        elements, INFINITE if times < 0 else length if length < 0 else min(length * times, _MAX_CARDINALITY)
    )


@stage("ZipDataset")
def zip_(sources: list[Dataset]) -> Dataset:
    length = min((s.cardinality for s in sources if s.cardinality != INFINITE), default=INFINITE)
    return Dataset(lambda: (list(chain(*elements)) for elements in zip(*sources, strict=False)), length)


@stage("ConcatenateDataset")
def concatenate(first: Dataset, second: Dataset) -> Dataset:
    lengths = first.cardinality, second.cardinality
    length = INFINITE if INFINITE in lengths else UNKNOWN if UNKNOWN in lengths else sum(lengths)
    return Dataset(lambda: chain(first, second), length)


@stage("DirectedInterleaveDataset")
def choose(choices: Dataset, sources: list[Dataset], *, stop_on_empty_dataset: bool) -> Dataset:
    def elements() -> Iterator[Element]:
        live = dict(enumerate(map(iter, sources)))
        for choice in choices:
            if not 0 <= (index := only(choice).item()) < len(sources):
                raise ExecutionError(f"it chooses dataset {index} of {len(sources)}")
            if index in live and (element := next(live[index], None)) is not None:
                yield element
                continue
            live.pop(index, None)
            if stop_on_empty_dataset or not live:
                return

    return Dataset(elements, INFINITE if any(s.cardinality == INFINITE for s in sources) else UNKNOWN)


@stage("UniqueDataset", "ExperimentalUniqueDataset")
def unique(source: Dataset) -> Dataset:
    def elements() -> Iterator[Element]:
        seen = set()
        for element in source:
            key = element[0].shape, tuple(element[0].flat)
            if key not in seen:
                seen.add(key)
                yield element

    return Dataset(elements)


@stage("AssertCardinalityDataset")
def assert_cardinality(source: Dataset, expected: int) -> Dataset:
    def elements() -> Iterator[Element]:
        found = 0
        for found, element in enumerate(source, 1):
            if found > expected != INFINITE:
                raise ExecutionError(f"a dataset has more than the {expected} elements that it asserts")
            yield element
        if found != expected:
            raise ExecutionError(f"a dataset has {found} elements, but asserts {expected}")

    return Dataset(elements, expected)
