"""The loop over time that all recurrent layers share, in one direction or both."""

from typing import Any

import numpy as np

from tfthaw.builder.tensors import Tensor, Variable
from tfthaw.errors import InputError, UnsupportedError
from tfthaw.formats.keras.layers import leaves
from tfthaw.keras.context import Context
from tfthaw.keras.layers.cells import Cell, States
from tfthaw.keras.registry import layer
from tfthaw.keras.shaping import (
    channels_first,
    channels_last,
    concat,
    expand,
    reduced,
    sizes,
    transpose,
    where,
    zeros,
)


def _swap_time(x: Tensor) -> Tensor:
    return transpose(x, 1, 0, *range(2, x.rank))


def _element_shape(dims: tuple[int | None, ...]) -> list[int]:
    return [-1 if size is None else size for size in dims]


def _loop(
    cell: Cell, rows: Tensor, mask: Tensor | None, states: States, *, collects: bool, clears: bool
) -> tuple[Tensor, States]:
    """The outputs of all steps or of the last, and the last states. Time is the first axis.

    A masked step keeps its states. Its output is that of the step before, or with `clears` zero.
    """
    graph, count, blank = rows.graph, len(states), cell.zero_states[cell.output]
    shapes = [(None, *zero.dims[1:]) for zero in cell.zero_states]
    shape, steps = shapes[cell.output], rows.size(0)

    def row(sequence: Tensor, time: Tensor) -> Tensor:
        return sequence.op("GatherV2", time, 0)

    def step(time: Tensor, *carried: Tensor) -> list[Tensor]:
        old, last, collected = (
            [*carried[:count]],
            carried[count:][: mask is not None],
            carried[-1:][:collects],
        )
        new = cell.step(row(rows, time), old)
        output = new[cell.output]
        if mask is not None:
            is_on = row(mask, time)
            output = where(is_on, output, 0 if clears else last[0])
            new, last = [where(is_on, *pair) for pair in zip(new, old, strict=True)], (output,)
        return [time + 1, *new, *last, *(item.op("TensorListSetItem", time, output) for item in collected)]

    initial: list[Any] = [0, *states, *[blank][: mask is not None]]
    invariants: list[Any] = [(), *shapes, *[shape][: mask is not None]]
    if collects:
        initial.append(graph.op("TensorListReserve", _element_shape(shape), steps, element_dtype=blank.dtype))
        invariants.append(())
    _, *final = graph.while_loop(lambda time, *_: time < steps, step, initial, invariants)
    if collects:
        stacked = final[-1].op("TensorListStack", blank.op("Shape"), element_dtype=blank.dtype)
        return stacked.with_shape([rows.dims[0], *blank.dims]), final[:count]
    return final[cell.output if mask is None else count], final[:count]


def _state_variables(zero_states: States, context: Context) -> list[Variable]:
    """A stateful layer starts each call where the last one ended. Its state is not in the file."""
    if any(None in state.dims for state in zero_states):
        raise InputError("it is stateful, but its input has no fixed batch size")
    return [
        context.graph.variable(f"state_{number}", np.zeros(state.dims, state.dtype), trainable=False)
        for number, state in enumerate(zero_states)
    ]


@layer("RNN", ignore=["unroll"], casts_integers=True)
def rnn(
    inputs: Any,
    initial_state: Any = None,
    *,
    return_sequences: bool = False,
    return_state: bool = False,
    go_backwards: bool = False,
    stateful: bool = False,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
    data_format: str | None = None,
    mask: Any,
    context: Context,
) -> Any:
    x, *given = leaves(inputs)
    given, mask = given or [state for state in leaves(initial_state) if state is not None], leaves(mask)[0]
    is_first = data_format == "channels_first"
    if is_first:
        x, given = channels_last(x, 2), [channels_last(state) for state in given]
    rows, flags = x if time_major else _swap_time(x), None
    if mask is not None:
        flags = reduced("Any", mask.cast("bool"), range(2, mask.rank)) if mask.rank > 2 else mask.cast("bool")
        flags = flags if time_major else _swap_time(flags)
        for _ in range(x.rank - 2):
            flags = expand(flags, -1)
    if go_backwards:
        rows, flags = rows.op("ReverseV2", [0]), None if flags is None else flags.op("ReverseV2", [0])
    cell = context.apply(context.layer.parts["cell"], zeros(rows, sizes(rows)[1:]))
    if not isinstance(cell, Cell):
        raise UnsupportedError("its cell is not one of Keras's. Give a function for the whole layer")
    variables = _state_variables(cell.zero_states, context) if stateful else []
    states = given or [variable.read() for variable in variables] or cell.zero_states
    if len(states) != len(cell.zero_states):
        raise InputError(f"it has {len(cell.zero_states)} states, but is given {len(states)}")
    dtype = cell.zero_states[0].dtype
    y, states = _loop(
        cell,
        rows.cast(dtype),
        flags,
        [s.cast(dtype) for s in states],
        collects=return_sequences,
        clears=zero_output_for_mask,
    )
    states = [state.with_shape(zero.dims) for state, zero in zip(states, cell.zero_states, strict=True)]
    for variable, state in zip(variables, states, strict=False):
        variable.assign(state)
    y = (
        y.with_shape(cell.zero_states[cell.output].dims)
        if not return_sequences
        else y
        if time_major
        else _swap_time(y)
    )
    if is_first:
        y, states = channels_first(y, 1 + return_sequences), [channels_first(state) for state in states]
    y = context.masked(y, mask if return_sequences else None)
    return [y, *states] if return_state else y


@layer("Bidirectional", casts_integers=True)
def bidirectional(
    inputs: Any, initial_state: Any = None, *, merge_mode: str | None = "concat", mask: Any, context: Context
) -> Any:
    x, *given = leaves(inputs)
    given, mask = given or [state for state in leaves(initial_state) if state is not None], leaves(mask)[0]
    forward, backward = context.layer.parts.values()
    half, is_sequence = len(given) // 2, forward.settings.get("return_sequences")
    x = context.masked(x, None)
    ahead, *states = leaves(context.apply(forward, x, initial_state=given[:half], mask=mask))
    back, *back_states = leaves(context.apply(backward, x, initial_state=given[half:], mask=mask))
    if is_sequence:
        back = back.op("ReverseV2", [0 if forward.settings.get("time_major") else 1])
    merges = {
        "concat": lambda: [concat([ahead, back], -1)],
        "sum": lambda: [ahead + back],
        "mul": lambda: [ahead * back],
        "ave": lambda: [(ahead + back) / 2],
        None: lambda: [ahead, back],
    }
    outputs = [context.masked(y, mask if is_sequence else None) for y in merges[merge_mode]()]  # type: ignore[no-untyped-call]
    outputs += states + back_states
    return outputs[0] if len(outputs) == 1 else outputs
