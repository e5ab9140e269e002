"""Adds nodes to the block that is being built."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError
from tfthaw.onnx.infer import inference, shape_values
from tfthaw.onnx.ir import (
    CHECK,
    Block,
    Effect,
    Node,
    NotStaticError,
    PartialShape,
    Source,
    Value,
    named_shape,
)
from tfthaw.onnx.simplify import simplified

Evaluate = Callable[[Sequence[Value]], None]  # fills in `array` of constant values
Message = str | Callable[..., str]

RANDOM_OPS = frozenset(
    {"RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike", "Multinomial"}
)


@dataclass(slots=True, eq=False, repr=False)
class Builder:
    nodes: list[Node]
    evaluate: Evaluate
    source: Source
    outer: "Builder | None" = None

    def encloses(self, other: "Builder | None") -> bool:
        while other is not None and other is not self:
            other = other.outer
        return other is self


_current: ContextVar[Builder] = ContextVar("builder")
current = _current.get


@contextmanager
def building(block: Block, evaluate: Evaluate | None = None) -> Iterator[Block]:
    """Send what is emitted to `block`. A nested block takes `evaluate` from the one around it."""
    if evaluate is None:
        builder = Builder(block.nodes, current().evaluate, current().source, current())
    else:
        builder = Builder(block.nodes, evaluate, Source("", ""))
    token = _current.set(builder)
    try:
        yield block
    finally:
        _current.reset(token)


def parameter(dtype: DType, shape: PartialShape) -> Value:
    """An input for a block."""
    return Value(dtype, named_shape(shape))


def constant(data: Any, dtype: DType | None = None) -> Value:
    """Python's integers become int64 and its floats float32, unless `dtype` says otherwise."""
    if dtype is not None:
        array = np.asarray(data, dtype.numpy)
    elif isinstance(data, np.ndarray | np.generic):
        array = np.asarray(data)
    elif isinstance(data, bytes):
        array = np.array(data, object)
    else:
        array = np.asarray(data)
        if array.dtype.kind == "f":
            array = array.astype(np.float32 if array.size else np.int64)
    return Value(dtype or dtypes.from_numpy(array.dtype), array.shape, array)


def opaque(item: object, dtype: DType = dtypes.resource) -> Value:
    """A constant scalar that holds a Python object, such as a variable or a table."""
    array = np.empty((), object)
    array[()] = item
    return Value(dtype, (), array)


def static(value: Value) -> Array:
    """The value's elements, for an op that cannot be lowered without them."""
    if not value.is_constant:
        raise NotStaticError(value, "value")
    if value.array is None:
        current().evaluate([value])
    assert value.array is not None
    return value.array


def add_node(node: Node) -> Node:
    """Append a node, and mark its outputs as constant if nothing that it uses can change."""
    is_constant = node.effect is Effect.NONE and not node.bodies
    for value in node.inputs:
        if value is not None and not value.is_constant:
            is_constant = False
    for value in node.outputs:
        value.producer, value.is_constant = node, is_constant
    current().nodes.append(node)
    return node


def emit(op_type: str, /, *inputs: Any, **attrs: Any) -> Value:
    """Add an ONNX op with one output. Numbers and lists take the dtype that the op needs of them."""
    return emit_many(op_type, 1, *inputs, **attrs)[0]


def emit_many(op_type: str, count: int, /, *inputs: Any, **attrs: Any) -> list[Value]:
    values = _as_values(op_type, inputs)
    attrs = {key: tuple(a) if isinstance(a, list | range) else a for key, a in attrs.items() if a is not None}
    for position in inference.SHAPING_INPUTS.get(op_type, ()):
        if position < len(values) and (value := values[position]) is not None and value.is_constant:
            static(value)
    if op_type == "Concat":
        _evaluate_sizes([value for value in values if value is not None])
    node = Node(op_type, values, [], current().source, attrs)
    if op_type in RANDOM_OPS:
        node.effect = Effect.READS
    node.outputs = inference.infer_outputs(node, count)
    shape_values.propagate(node)
    if count == 1 and (simpler := simplified(node)) is not None:
        return [simpler]
    return add_node(node).outputs


def _evaluate_sizes(parts: Sequence[Value]) -> None:
    """In a shape such as [batch, width // heads], the constant part is worth knowing."""
    if not all(part.is_constant for part in parts) and all(map(shape_values.contents, parts)):
        for part in parts:
            if part.is_constant:
                static(part)


def _as_values(op_type: str, inputs: Sequence[Any]) -> list[Value | None]:
    values = list(inputs)
    for position, item in enumerate(values):
        if item is not None and not isinstance(item, Value):
            values[position] = constant(item, inference.dtype_for_input(op_type, position, inputs))
    return values


def host(
    kernel: Callable[..., Any],
    inputs: Sequence[Value | None],
    outputs: Sequence[tuple[DType, PartialShape]],
    *,
    name: str = "Host",
    effect: Effect = Effect.NONE,
    export: Callable[..., Any] | None = None,
    attrs: dict[str, Any] | None = None,
) -> list[Value]:
    """Add a step that calls `kernel` with an array for each input.

    The kernel returns an array, or a sequence of them for several outputs, and never changes its inputs.
    `export` takes the input values and emits the same computation in ONNX, for `convert` alone.
    """
    values = [Value(dtype, named_shape(shape)) for dtype, shape in outputs]
    node = Node(name, list(inputs), values, current().source, attrs or {}, (), kernel, export, effect)
    return add_node(node).outputs


def checked(value: Value, condition: Value, message: Message, *details: Value) -> Value:
    """`value`, in a run that fails unless all of `condition` holds.

    `message` is a format string for the details' arrays, or a function of them. The op that takes the
    result may still start before the check, so it must survive bad input.
    """
    if _always_holds(condition):
        return value
    (result,) = _add_check(value, condition, message, details).outputs
    result.contents, result.note = value.contents, value.note
    return result


def require(condition: Value, message: Message, *details: Value) -> None:
    """Like `checked`, but it runs whether or not anything uses the op's outputs."""
    if not _always_holds(condition):
        _add_check(None, condition, message, details)


def _format(message: Message, details: Sequence[Array]) -> str:
    return message.format(*details) if isinstance(message, str) else message(*details)


def _always_holds(condition: Value) -> bool:
    return condition.is_constant and bool(static(condition).all())


def _add_check(value: Value | None, condition: Value, message: Message, details: Sequence[Value]) -> Node:
    def kernel(holds: Array, passed_on: Array | None, *arrays: Array) -> Any:
        if not holds.all():
            raise ExecutionError(_format(message, arrays))
        return passed_on

    outputs = [] if value is None else [Value(value.dtype, value.shape)]
    effect = Effect.WRITES if value is None else Effect.NONE
    inputs = [condition, value, *details]
    return add_node(Node(CHECK, inputs, outputs, current().source, kernel=kernel, effect=effect))
