"""Ops that read the elements of a dataset. An iterator lasts for one call."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Effect, Value
from tfthaw.ops.context import Context
from tfthaw.ops.control.stacks_and_optionals import Optional
from tfthaw.ops.datasets.stages import Dataset, Element, Function, as_dataset, stage
from tfthaw.ops.registry import op

_ITERATOR = "Iterator"  # the host step that makes one; attrs["is_started"] once a dataset is given to it
_ELEMENT_SPEC = ["output_types", "output_shapes"]


@stage("DatasetToSingleElement", consumes=True)
def single_element(source: Dataset) -> Element:
    found = list(islice(source, 2))
    if len(found) != 1:
        raise ExecutionError("its dataset has more than one element" if found else "its dataset is empty")
    return found[0]


@stage("ReduceDataset", calls={"f": 2}, consumes=True)
def reduce(source: Dataset, state: Element, step: Function) -> Element:
    for element in source:
        state = step(*state, *element)
    return state


@stage("DatasetCardinality", "ExperimentalDatasetCardinality")
def cardinality(source: Dataset) -> int:
    return source.cardinality


@dataclass(eq=False)
class _Position:
    rest: Iterator[Element] | None = None

    def start(self, dataset: Array) -> None:
        self.rest = iter(as_dataset(dataset))

    def advance(self) -> Element | None:
        if self.rest is None:
            raise ExecutionError("its iterator has not been initialized")
        return next(self.rest, None)


@op(
    *("AnonymousIterator", "AnonymousIteratorV2", "AnonymousIteratorV3", "IteratorV2", "Iterator"),
    ignore=[*_ELEMENT_SPEC, "container", "shared_name"],
)
def iterator(*, context: Context) -> list[Value]:
    handle = ox.host(_Position, [], [(dtypes.resource, ())], name=_ITERATOR, effect=Effect.READS)
    return [*handle, *(ox.opaque(None, deleter) for deleter in context.output_dtypes[1:])]


@op("DeleteIterator")
def delete_iterator(handle: Value, deleter: Value) -> None:
    return None


@op("MakeIterator")
def start_iterator(dataset: Value, handle: Value) -> None:
    if handle.producer is None or handle.producer.op_type != _ITERATOR:
        raise UnsupportedError("its iterator is not one that the same call makes")
    handle.producer.attrs["is_started"] = True
    ox.host(lambda data, position: position.item().start(data), [dataset, handle], [], effect=Effect.WRITES)


def _require_started(handle: Value) -> None:
    if handle.producer is None or not handle.producer.attrs.get("is_started"):
        raise UnsupportedError("it reads a pipeline that outlasts a call; feed its outputs as inputs instead")


@stage("IteratorGetNext", "IteratorGetNextSync", check=_require_started, consumes=True)
def get_next(handle: Array) -> Element:
    position: _Position = handle.item()
    if (element := position.advance()) is None:
        raise ExecutionError("its dataset has no more elements")
    return element


@op("IteratorGetNextAsOptional", ignore=_ELEMENT_SPEC)
def get_next_as_optional(handle: Value) -> list[Value]:
    def kernel(position: Array) -> Optional:
        element = position.item().advance()
        return Optional(None if element is None else list(element))

    _require_started(handle)
    return ox.host(kernel, [handle], [(dtypes.variant, ())], effect=Effect.WRITES)
