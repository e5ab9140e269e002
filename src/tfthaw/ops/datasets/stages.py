"""What a dataset is during a run, and how an op on datasets is declared."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from inspect import signature
from typing import Any, Protocol

from tfthaw import dtypes
from tfthaw.dtypes import Array
from tfthaw.errors import ExecutionError, LimitError
from tfthaw.formats.shapes import Shape
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Effect, Value
from tfthaw.ops.common.operands import require_fit, scalar
from tfthaw.ops.context import Context
from tfthaw.ops.registry import F, Op, flatten, register, regroup
from tfthaw.runtime.stopping import raise_if_stopped
from tfthaw.structs import struct

Element = Sequence[Array]

INFINITE, UNKNOWN = -1, -2  # cardinalities, as TensorFlow reports them
MAX_STAGES = 100  # in a row; reading an element takes a few Python frames for each

# These describe the elements, or tune threads and buffers. Elements always come in order.
_HINTS = (
    *("output_types", "output_shapes", "metadata", "deterministic", "sloppy", "parallel_copy"),
    *("use_inter_op_parallelism", "use_unbounded_threadpool", "force_synchronous", "use_default_device"),
    "replicate_on_split",
)


@dataclass(eq=False)
class Dataset:
    start: Callable[[], Iterable[Element]]  # begins a new pass
    cardinality: int = UNKNOWN
    shapes: Sequence[Shape] = ()  # of an element's parts, as the graph declares them
    depth: int = 0

    def __iter__(self) -> Iterator[Element]:
        return map(_unless_stopped, self.start())  # unlike a generator, this goes on after an error


def _unless_stopped(element: Element) -> Element:
    raise_if_stopped()
    return element


class Function(Protocol):
    """A function of the graph, with the tensors that it captures already bound."""

    def __call__(self, *arrays: Array) -> Element: ...


def as_dataset(array: Array) -> Dataset:
    if not isinstance(item := scalar(array, "dataset"), Dataset):
        raise ExecutionError("its input is no dataset")
    return item


def only(results: Element) -> Array:
    if len(results) != 1 or results[0].ndim:
        raise ExecutionError("its function must return one scalar")
    return results[0]


def boxed(dataset: Dataset) -> Array:
    """A dataset as a part of another one's element."""
    return ox.static(ox.opaque(dataset))


def positive(number: int, name: str) -> None:
    if number <= 0:
        raise ExecutionError(f"its {name} must be greater than zero, not {number}")


def _depth(arrays: Iterable[Array]) -> int:
    """Of the longest pipeline that these hold, or that a function among them captures."""
    items = [item for array in arrays if array.dtype == object for item in array.flat]
    captured = [_depth(item.args[0]) for item in items if isinstance(item, partial)]
    return max([0, *captured, *(item.depth for item in items if isinstance(item, Dataset))])


def _argument(kind: object, name: str, given: Any) -> Any:
    if kind is Dataset:
        return as_dataset(given)
    if kind == list[Dataset]:
        return [as_dataset(array) for array in given]
    return scalar(given, name) if kind in (int, bool, Function) else given


@struct
class _Stage(Op):
    calls: Mapping[str, int] = field(default_factory=dict)
    check: Callable[..., None] | None = None
    consumes: bool = False

    def lower(self, context: Context, inputs: Sequence[Any]) -> list[Value]:
        if self.check:
            self.check(*inputs)
        inputs = list(inputs)
        for attr, position in self.calls.items():
            inputs[position] = context.scope.routine(context.attrs[attr].name, inputs[position])
        parameters = [
            p for p in signature(self.function).parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD
        ]
        attrs, shapes = self.arguments(context), context.attrs.get("output_shapes", ())
        flat, output_dtypes = flatten(inputs), context.output_dtypes

        def kernel(*arrays: Array) -> Any:
            pairs = zip(parameters, regroup(inputs, arrays), strict=False)
            arguments = [_argument(p.annotation, p.name, given) for p, given in pairs]
            try:
                result = self.function(*arguments, **attrs)
            except RecursionError:
                raise LimitError("its pipelines are nested too deeply") from None
            if self.consumes:
                results = checked_element(result, context)
                return results[0] if len(results) == 1 else results
            if not isinstance(result, Dataset):
                return result
            depth = 1 + _depth(
                array for value, array in zip(flat, arrays, strict=True) if value.dtype is dtypes.variant
            )
            if depth > MAX_STAGES:
                raise LimitError(f"its pipeline has more than {MAX_STAGES} stages in a row")
            return Dataset(result.start, result.cardinality, shapes, depth)

        outputs = list(zip(output_dtypes, shapes if self.consumes else [()], strict=True))
        effect = Effect.WRITES if self.consumes else Effect.READS  # its functions may read or assign state
        return ox.host(kernel, flat, outputs, name=context.op, effect=effect)


def checked_element(element: Element, context: Context) -> list[Array]:
    """The ops behind a consumer were compiled for the dtypes and shapes that it declares."""
    declared = list(zip(context.output_dtypes, context.attrs["output_shapes"], strict=True))
    require_fit(element, declared, "the dataset's element")
    return list(element)


def stage(
    *names: str,
    calls: Mapping[str, int] = {},
    check: Callable[..., None] | None = None,
    consumes: bool = False,
    ignore: Collection[str] = (),
) -> Callable[[F], F]:
    """Register a function that makes a dataset during the run or, if it `consumes` one, an element.

    An input that is annotated `Dataset`, `int` or `bool` arrives as that; trailing ones may be left out.
    `calls` maps each attribute that names a function to the position of the tensors that it captures. A
    `Function` arrives in their place. `check` takes the input values, and may refuse the node.
    """
    ignored = (*_HINTS, *calls, *ignore)
    return register(names, partial(_Stage, ignored=ignored, calls=calls, check=check, consumes=consumes))
