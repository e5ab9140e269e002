"""Emits If and Loop nodes from Python functions that emit their bodies."""

import operator
from collections.abc import Callable, Sequence

from tfthaw import dtypes
from tfthaw.errors import ExecutionError
from tfthaw.onnx.builder import add_node, building, constant, current, parameter, static
from tfthaw.onnx.helpers import reshape
from tfthaw.onnx.infer.shape_values import contents
from tfthaw.onnx.ir import (
    Block,
    ListNote,
    Node,
    Note,
    PartialShape,
    Shape,
    Value,
    common_shape,
    strongest_effect,
)

Body = Callable[..., Sequence[Value]]


def _common_note(first: Note, second: Note) -> Note:
    return first.common(second) if isinstance(first, ListNote) and isinstance(second, ListNote) else None


def branch(condition: Value, if_true: Body, if_false: Body) -> list[Value]:
    if condition.is_constant:
        return list(if_true() if static(condition).item() else if_false())
    bodies = Block([]), Block([])
    for body, emit_body in zip(bodies, (if_true, if_false), strict=True):
        with building(body):
            body.outputs = list(emit_body())
    for body, other in (bodies, bodies[::-1]):
        pairs = list(zip(body.outputs, other.outputs, strict=True))
        body.outputs = [a if a.dtype is dtypes.variant else _as_dtype_of(a, b) for a, b in pairs]
    pairs = list(zip(bodies[0].outputs, bodies[1].outputs, strict=True))
    results = [first if _is_same(first, second) else _either(first, second) for first, second in pairs]
    chosen = [position for position, result in enumerate(results) if result is not pairs[position][0]]
    for body in bodies:
        body.outputs = [body.outputs[position] for position in chosen]
    outputs = [results[position] for position in chosen]
    add_node(Node("If", [condition], outputs, current().source, {}, bodies, effect=strongest_effect(bodies)))
    return results


def usually(condition: Value, quick: Value, with_care: Callable[[], Value]) -> Value:
    """`quick`, unless the condition fails. A run has no If: it repeats the segment if that happens."""
    (result,) = branch(condition, lambda: [quick], lambda: [with_care()])
    if not condition.is_constant and result.producer:
        result.producer.attrs["is_usual"] = True
    return result


def _is_same(first: Value, second: Value) -> bool:
    if first.dtype is dtypes.resource and first.array is not None and second.array is not None:
        return first.array.item() is second.array.item()
    return first is second


def _either(first: Value, second: Value) -> Value:
    result = Value(first.dtype, common_shape(first.shape, second.shape))
    result.note = _common_note(first.note, second.note)
    return result


def loop(condition: Callable[..., Value], step: Body, initial: Sequence[Value]) -> list[Value]:
    """Repeat `values = step(*values)` while `condition(*values)` holds. Values may change shape."""
    starts = reshape(condition(*initial), [])
    if starts.is_constant and not static(starts):
        return list(initial)

    def iterate(_: Value, *values: Value) -> list[Value]:
        results = step(*values)
        return [reshape(condition(*results), []), *results]

    return _add_loop(None, starts, iterate, initial)


def scan(count: Value, step: Body, initial: Sequence[Value]) -> list[Value]:
    """Call `step(iteration, *values)` `count` times. What it returns after the new values is stacked."""
    return _add_loop(count, constant(True), lambda *values: [constant(True), *step(*values)], initial)


def _add_loop(count: Value | None, starts: Value, iterate: Body, initial: Sequence[Value]) -> list[Value]:
    initial = list(initial)
    shapes: list[PartialShape] = [value.shape for value in initial]
    notes = [value.note for value in initial]
    while True:  # each round forgets something, so this ends
        body = _loop_body(iterate, initial, shapes, notes)
        results = body.outputs[1 : 1 + len(initial)]
        retyped = [i for i, result in enumerate(results) if result.dtype is not initial[i].dtype]
        for i in retyped:
            initial[i] = _as_dtype_of(initial[i], results[i])
            notes[i] = initial[i].note
        looser = [_loosen(shape, result.shape) for shape, result in zip(shapes, results, strict=True)]
        common = [_common_note(note, result.note) for note, result in zip(notes, results, strict=True)]
        if not retyped and looser == shapes and all(map(operator.is_, common, notes)):
            break
        shapes, notes = looser, common
    outputs = _parameters(initial, shapes, notes)
    rows = None if count is None else (contents(count) or (None,))[0]
    for item in body.outputs[1 + len(initial) :]:
        sizes = item.shape and [size if isinstance(size, int) else None for size in item.shape]
        outputs.append(parameter(item.dtype, None if sizes is None else [rows, *sizes]))
    inputs = [count, starts, *initial]
    node = Node("Loop", inputs, outputs, current().source, {}, (body,), effect=strongest_effect([body]))
    return add_node(node).outputs


def _parameters(initial: Sequence[Value], shapes: list[PartialShape], notes: list[Note]) -> list[Value]:
    """Sizes that vary get new names each time, so that no name stands for two iterations' sizes."""
    values = [parameter(value.dtype, shape) for value, shape in zip(initial, shapes, strict=True)]
    for value, note in zip(values, notes, strict=True):
        value.note = note
    return values


def _loop_body(
    iterate: Body, initial: Sequence[Value], shapes: list[PartialShape], notes: list[Note]
) -> Block:
    iteration, carried = parameter(dtypes.int64, ()), _parameters(initial, shapes, notes)
    with building(Block([iteration, parameter(dtypes.bool_, ()), *carried])) as body:
        body.outputs = list(iterate(iteration, *carried))
    return body


def _loosen(assumed: PartialShape, found: Shape) -> PartialShape:
    if assumed is None or found is None or len(found) != len(assumed):
        return None
    return tuple(size if size == end else None for size, end in zip(assumed, found, strict=True))


def _as_dtype_of(value: Value, other: Value) -> Value:
    """An old TensorArray's flow starts as a float. It stands for the list that nothing has written to."""
    if value.dtype is other.dtype:
        return value
    origin = other.note.origin if isinstance(other.note, ListNote) else None
    if origin is None or value.dtype is not dtypes.float32:
        raise ExecutionError(f"it gives {value.dtype} at one time and {other.dtype} at another")
    return origin
