"""Emits If and Loop nodes from Python functions that emit their bodies."""

from collections.abc import Callable, Sequence
from typing import Any

from tfthaw import dtypes
from tfthaw.errors import ExecutionError, UnsupportedError
from tfthaw.onnx.builder import add_node, building, current, parameter, static
from tfthaw.onnx.helpers import reshape
from tfthaw.onnx.ir import Block, Node, Shape, Value, common_shape, named_shape, new_dim, strongest_effect

Body = Callable[..., Sequence[Value]]


def _common_note(first: Any, second: Any) -> Any:
    """Notes offer `common(other)`, which gives the first again if it already covers the second."""
    return None if first is None or second is None else first.common(second)


def branch(condition: Value, if_true: Body, if_false: Body) -> list[Value]:
    if condition.is_constant:
        return list(if_true() if static(condition).item() else if_false())
    bodies = Block([]), Block([])
    for body, emit_body in zip(bodies, (if_true, if_false), strict=True):
        with building(body):
            body.outputs = list(emit_body())
    pairs = list(zip(bodies[0].outputs, bodies[1].outputs, strict=True))
    results = [first if _is_same(first, second) else _either(first, second) for first, second in pairs]
    chosen = [position for position, result in enumerate(results) if result is not pairs[position][0]]
    for body in bodies:
        body.outputs = [body.outputs[position] for position in chosen]
    outputs = [results[position] for position in chosen]
    add_node(Node("If", [condition], outputs, current().source, {}, bodies, effect=strongest_effect(bodies)))
    return results


def _is_same(first: Value, second: Value) -> bool:
    if first.dtype is dtypes.resource and first.array is not None and second.array is not None:
        return first.array.item() is second.array.item()
    return first is second


def _either(first: Value, second: Value) -> Value:
    if first.dtype is not second.dtype:
        raise ExecutionError(f"one branch gives {first.dtype} where the other gives {second.dtype}")
    result = Value(first.dtype, common_shape(first.shape, second.shape))
    result.note = _common_note(first.note, second.note)
    return result


def loop(condition: Callable[..., Value], step: Body, initial: Sequence[Value]) -> list[Value]:
    """Repeat `values = step(*values)` while `condition(*values)` holds. Values may change shape."""
    starts = reshape(condition(*initial), [])
    if starts.is_constant and not static(starts):
        return list(initial)
    shapes = [value.shape for value in initial]
    notes = [value.note for value in initial]
    while True:  # each round forgets at least one size, so this ends
        body = _loop_body(condition, step, initial, shapes, notes)
        results = body.outputs[1:]
        looser = [
            _loosen(s, first.shape, r.shape) for s, first, r in zip(shapes, initial, results, strict=True)
        ]
        common = [_common_note(note, result.note) for note, result in zip(notes, results, strict=True)]
        if looser == shapes and all(new is old for new, old in zip(common, notes, strict=True)):
            break
        shapes, notes = looser, common
    outputs = []
    for first, shape, note in zip(initial, shapes, notes, strict=True):
        # A name that stood for one iteration's size must not leave the loop.
        outputs.append(Value(first.dtype, common_shape(first.shape, shape)))
        outputs[-1].note = note
    effect = strongest_effect([body])
    return add_node(
        Node("Loop", [None, starts, *initial], outputs, current().source, {}, (body,), effect=effect)
    ).outputs


def _loop_body(
    condition: Callable[..., Value],
    step: Body,
    initial: Sequence[Value],
    shapes: list[Shape],
    notes: list[Any],
) -> Block:
    carried = [parameter(value.dtype, shape) for value, shape in zip(initial, shapes, strict=True)]
    for value, note in zip(carried, notes, strict=True):
        value.note = note
    with building(Block([parameter(dtypes.int64, ()), parameter(dtypes.bool_, ()), *carried])) as body:
        results = list(step(*carried))
        for before, after in zip(carried, results, strict=True):
            if before.dtype is not after.dtype:
                raise UnsupportedError(f"a loop value changes from {before.dtype} to {after.dtype}")
        body.outputs = [reshape(condition(*results), []), *results]
    return body


def _loosen(assumed: Shape, first: Shape, found: Shape) -> Shape:
    """The shape to assume next, for a value that was `first` before the loop and `found` after a step."""
    if assumed is None or first is None or found is None or len(found) != len(assumed):
        return None
    sizes = zip(assumed, first, found, strict=True)
    return named_shape([new_dim() if size == start != end else size for size, start, end in sizes])
