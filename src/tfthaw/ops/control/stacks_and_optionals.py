"""Stacks and optionals, in which loops and branches keep values for their gradients."""

import time
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tfthaw import dtypes
from tfthaw.dtypes import Array, DType
from tfthaw.errors import ExecutionError
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Effect, PartialShape, Value
from tfthaw.ops.common.operands import require_fit, scalar
from tfthaw.ops.context import Context
from tfthaw.ops.registry import host_op, op

T = TypeVar("T")


@dataclass(eq=False)
class Stack:
    dtype: DType
    capacity: int
    items: list[Array] = field(default_factory=list, repr=False)


@dataclass(frozen=True, eq=False)
class Optional:
    components: list[Array] | None


def _held(handle: Array, kind: type[T]) -> T:
    if not isinstance(item := scalar(handle, "handle"), kind):
        raise ExecutionError(f"its input is no {kind.__name__.lower()}")
    return item


@op("Stack", "StackV2", ignore=["stack_name"])
def stack(capacity: Value | None = None, *, elem_type: DType) -> list[Value]:
    def kernel(capacity: Array | None) -> Stack:
        return Stack(elem_type, -1 if capacity is None else scalar(capacity, "capacity"))

    return ox.host(kernel, [capacity], [(dtypes.resource, ())], name="Stack", effect=Effect.READS)


@host_op(
    *("StackPush", "StackPushV2"),
    ignore=["swap_memory"],
    shapes=lambda handle, item: [item.shape],
    effect=Effect.WRITES,
)
def push(handle: Array, item: Array) -> Array:
    target = _held(handle, Stack)
    if item.dtype != target.dtype.numpy:
        raise ExecutionError(f"the stack holds {target.dtype}, not {item.dtype}")
    if len(target.items) == target.capacity:
        raise ExecutionError(f"the stack is full, with {target.capacity} elements")
    target.items.append(item)
    return item


@host_op("StackPop", "StackPopV2", effect=Effect.WRITES)
def pop(handle: Array) -> Array:
    source = _held(handle, Stack)
    if not source.items:
        raise ExecutionError("the stack is empty")
    return source.items.pop()


def _scalar(*inputs: Any) -> list[PartialShape]:
    return [()]


@host_op("OptionalFromValue", "OptionalNone", shapes=_scalar)
def optional(components: list[Array] | None = None) -> Optional:
    return Optional(components)


@host_op("OptionalHasValue", shapes=_scalar)
def has_value(holder: Array) -> bool:
    return _held(holder, Optional).components is not None


@host_op("OptionalGetValue", shapes=lambda holder, *, output_shapes: output_shapes)
def get_value(
    holder: Array, *, output_shapes: list[tuple[int | None, ...] | None], context: Context
) -> list[Array]:
    components = _held(holder, Optional).components
    if components is None:
        raise ExecutionError("the optional has no value")
    require_fit(components, list(zip(context.output_dtypes, output_shapes, strict=True)), "the optional")
    return components


@op("MutexV2", "MutexLock", ignore=["container", "shared_name"])
def lock(mutex: Value | None = None, *, context: Context) -> Value:
    """A call that touches state holds the model's lock throughout, which covers any critical section."""
    return ox.opaque(None, *context.output_dtypes)


@op("ConsumeMutexLock")
def unlock(lock: Value) -> None:
    return None


@op("FakeParam")
def fake_parameter(*, dtype: DType, shape: tuple[int | None, ...] | None) -> Value:
    """Stands for a value that only the other branch computes. Nothing reads it."""
    return ox.expand(ox.zero(dtype), [size or 0 for size in shape or ()])


@host_op("Timestamp", shapes=_scalar, effect=Effect.READS)
def timestamp() -> float:
    return time.time()
