"""Datasets that call a function of the graph for each element."""

from collections.abc import Iterator
from itertools import islice, starmap, takewhile
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.datasets.batches import batch, listed
from tfthaw.ops.datasets.stages import (
    UNKNOWN,
    Dataset,
    Element,
    Function,
    as_dataset,
    boxed,
    only,
    positive,
    stage,
)
from tfthaw.runtime.stopping import raise_if_stopped

_AUTOTUNE = -1
_RESUMING = ("Map", "ParallelMap", "Filter", "Prefetch", "Options")  # these go on after an element that fails
_INFALLIBLE = ("Tensor", "TensorSlice", "Range", "Take", "Skip", "Repeat", "Zip", "Prefetch", "Options")


@stage("MapDataset", "ParallelMapDataset", "ParallelMapDatasetV2", calls={"f": 1})
def map_(source: Dataset, function: Function, *, preserve_cardinality: bool) -> Dataset:
    length = source.cardinality if preserve_cardinality else UNKNOWN
    return Dataset(lambda: starmap(function, source), length)


@stage("MapAndBatchDataset", "ExperimentalMapAndBatchDataset", calls={"f": 1})
def map_and_batch(
    source: Dataset,
    function: Function,
    size: int,
    threads: int,
    drops_rest: bool,
    *,
    preserve_cardinality: bool,
) -> Dataset:
    return batch(map_(source, function, preserve_cardinality=preserve_cardinality), size, drops_rest)


@stage("FilterDataset", "ParallelFilterDataset", calls={"predicate": 1})
def filter_(source: Dataset, predicate: Function) -> Dataset:
    return Dataset(lambda: filter(lambda element: only(predicate(*element)), source))


def _is_made_by(dataset: Value, kinds: tuple[str, ...]) -> bool:
    return dataset.producer is not None and dataset.producer.op_type.partition("Dataset")[0] in kinds


def _sources(dataset: Value) -> list[Value]:
    assert dataset.producer is not None
    return [value for value in dataset.producer.operands() if value.dtype is dtypes.variant]


def _require_resumable(source: Value) -> None:
    while _is_made_by(source, _RESUMING):
        source = _sources(source)[0]
    pending = {source}
    while pending:
        if not all(_is_made_by(dataset, _INFALLIBLE) for dataset in pending):
            raise UnsupportedError("it can pass over only the errors of the maps and filters right before it")
        pending = {
            s
            for dataset in pending
            if not _is_made_by(dataset, ("Tensor", "TensorSlice"))
            for s in _sources(dataset)
        }


@stage(
    "IgnoreErrorsDataset", "ExperimentalIgnoreErrorsDataset", check=_require_resumable, ignore=["log_warning"]
)
def ignore_errors(source: Dataset) -> Dataset:
    def elements() -> Iterator[Element]:
        rest = iter(source)
        while True:
            try:
                yield from rest
                return
            except ExecutionError:
                raise_if_stopped()

    return Dataset(elements)


@stage("TakeWhileDataset", "ExperimentalTakeWhileDataset", calls={"predicate": 1})
def take_while(source: Dataset, predicate: Function) -> Dataset:
    return Dataset(lambda: takewhile(lambda element: only(predicate(*element)), source))


@stage("FlatMapDataset", calls={"f": 1})
def flat_map(source: Dataset, function: Function) -> Dataset:
    return Dataset(lambda: (inner for element in source for inner in as_dataset(only(function(*element)))))


def _require_cycle_length(source: Value, captured: list[Value], length: Value, *others: Any) -> None:
    if length.is_constant and ox.static_int(length) == _AUTOTUNE:
        raise UnsupportedError("without a cycle_length, its order depends on the number of processors")


@stage(
    "InterleaveDataset",
    *("ParallelInterleaveDatasetV2", "ParallelInterleaveDatasetV3", "ParallelInterleaveDatasetV4"),
    calls={"f": 1},
    check=_require_cycle_length,
)
def interleave(source: Dataset, function: Function, cycle_length: int, block_length: int) -> Dataset:
    positive(cycle_length, "cycle_length")
    positive(block_length, "block_length")

    def elements() -> Iterator[Element]:
        waiting = (iter(as_dataset(only(function(*element)))) for element in source)
        slots: dict[int, Iterator[Element] | None] = {}
        turns: range | list[int] = range(cycle_length)
        while turns:
            for slot in turns:
                if (inner := slots.get(slot) or next(waiting, None)) is None:
                    if slots.pop(slot, False) is False:  # the first round has run out of datasets
                        break
                    continue
                taken = 0
                for element in islice(inner, block_length):
                    taken += 1
                    yield element
                slots[slot] = inner if taken == block_length else None
            turns = list(slots)

    return Dataset(elements)


@stage("ScanDataset", "ExperimentalScanDataset", calls={"f": 2})
def scan(source: Dataset, initial: list[Array], step: Function, *, preserve_cardinality: bool) -> Dataset:
    def elements() -> Iterator[Element]:
        state: Element = initial
        for element in source:
            results = step(*state, *element)
            state = results[: len(initial)]
            yield results[len(initial) :]

    return Dataset(elements, source.cardinality if preserve_cardinality else UNKNOWN)


@stage(
    *("GroupByWindowDataset", "ExperimentalGroupByWindowDataset"),
    calls={"key_func": 1, "reduce_func": 2, "window_size_func": 3},
)
def group_by_window(source: Dataset, key_of: Function, reduce: Function, size_of: Function) -> Dataset:
    def reduced(key: int, group: list[Element]) -> Dataset:
        return as_dataset(only(reduce(np.array(key, np.int64), boxed(listed(group)))))

    def elements() -> Iterator[Element]:
        groups: dict[int, list[Element]] = {}
        sizes: dict[int, int] = {}
        for element in source:
            if (key := only(key_of(*element)).item()) not in sizes:
                sizes[key] = only(size_of(np.array(key, np.int64))).item()
                positive(sizes[key], "window size")
            groups.setdefault(key, []).append(element)
            if len(groups[key]) == sizes[key]:
                yield from reduced(key, groups.pop(key))
        for key in sorted(groups):
            yield from reduced(key, groups[key])

    return Dataset(elements)


@stage(
    *("GroupByReducerDataset", "ExperimentalGroupByReducerDataset"),
    calls={"key_func": 1, "init_func": 2, "reduce_func": 3, "finalize_func": 4},
)
def group_by_reducer(
    source: Dataset, key_of: Function, start: Function, step: Function, finish: Function
) -> Dataset:
    def elements() -> Iterator[Element]:
        states: dict[int, Element] = {}
        for element in source:
            key = only(key_of(*element))
            state = states[key.item()] if key.item() in states else start(key)
            states[key.item()] = step(*state, *element)
        for number in sorted(states):
            yield finish(*states[number])

    return Dataset(elements)
