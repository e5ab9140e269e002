"""The loop over time that all recurrent layers share, in one direction or both."""

import operator
from functools import reduce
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
    cell: Cell, rows: Tensor, mask: Tensor | None, states: States, before: Tensor | None, collects: bool
) -> tuple[Tensor, States]:
    """The outputs of all steps or of the last, and the last states. Time is the first axis.

    A masked step keeps its states, and repeats the output before it. `before` stands before the first step.
    Without it, the output of a masked step is zero.
    """
    graph, count, blank = rows.graph, len(states), cell.zero_states[cell.output]
    shapes = [(None, *zero.dims[1:]) for zero in cell.zero_states]
    shape, steps = shapes[cell.output], rows.size(0)

    def step(time: Tensor, *carried: Tensor) -> list[Tensor]:
        old = list(carried[:count])
        new = cell.step(rows.op("GatherV2", time, 0), old)
        output = new[cell.output]
        if mask is not None:
            is_on = mask.op("GatherV2", time, 0)
            output = where(is_on, output, 0 if before is None else carried[count])
            new = [*(where(is_on, *pair) for pair in zip(new, old, strict=True)), output]
        return [time + 1, *new, *([carried[-1].op("TensorListSetItem", time, output)] if collects else [])]

    initial: list[Any] = [0, *states]
    invariants: list[Any] = [(), *shapes]
    if mask is not None:
        initial.append(blank if before is None else before)
        invariants.append(shape)
    if collects:
        initial.append(graph.op("TensorListReserve", _element_shape(shape), steps, element_dtype=blank.dtype))
        invariants.append(())
    _, *final = graph.while_loop(lambda time, *_: time < steps, step, initial, invariants)
    states = [state.with_shape(zero.dims) for state, zero in zip(final, cell.zero_states, strict=False)]
    if collects:
        stacked = final[-1].op("TensorListStack", blank.op("Shape"), element_dtype=blank.dtype)
        return stacked.with_shape([rows.dims[0], *blank.dims]), states
    return final[cell.output if mask is None else count].with_shape(blank.dims), states


def _state_variables(zero_states: States, context: Context) -> list[Variable]:
    """A stateful layer starts each call where the last one ended. Its state is not in the file."""
    if any(None in state.dims for state in zero_states):
        raise InputError("it is stateful, but its input has no fixed batch size")
    if context.layer not in context.network.states:
        arrays = (np.zeros([size or 0 for size in state.dims], state.dtype) for state in zero_states)
        context.network.states[context.layer] = [
            context.graph.variable(f"state_{n}", array, trainable=False) for n, array in enumerate(arrays)
        ]
    return context.network.states[context.layer]


def _first_states(cell: Cell, given: States, variables: list[Variable], context: Context) -> States:
    if given and len(given) != len(cell.zero_states):
        raise InputError(f"it has {len(cell.zero_states)} states, but is given {len(given)}")
    given, kept = [x.cast(cell.zero_states[0].dtype) for x in given], [item.read() for item in variables]
    if given and kept and context.generation == 2 and context.writer.is_in_tensorflow:
        has_run = reduce(operator.or_, (reduced("Any", x != 0, range(x.rank)) for x in kept))
        return [where(has_run, *pair) for pair in zip(kept, given, strict=True)]
    return given or kept or cell.zero_states


def _sequence_and_states(inputs: Any, initial_state: Any) -> tuple[Tensor, States]:
    """Keras 2 stores the first states as further inputs."""
    x, *given = leaves(inputs)
    return x, given or [state for state in leaves(initial_state) if state is not None]


def _step_flags(mask: Tensor, rank: int) -> Tensor:
    """One for each step of each sample, with axes of size 1 up to this rank."""
    flags = mask.cast("bool")
    flags = reduced("Any", flags, range(2, mask.rank)) if mask.rank > 2 else flags
    return flags[(..., *[None] * (rank - 2))]


def _with_mask(y: Tensor, mask: Tensor | None, is_sequence: bool, context: Context) -> Tensor:
    """From Keras 3.16, recurrent layers hand on no mask."""
    return context.masked(y, mask if is_sequence and context.writer.is_before(3, 16) else None)


@layer("RNN", casts_integers=True)
def rnn(
    inputs: Any,
    initial_state: Any = None,
    *,
    return_sequences: bool = False,
    return_state: bool = False,
    go_backwards: bool = False,
    stateful: bool = False,
    unroll: bool = False,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
    data_format: str | None = None,
    mask: Any,
    context: Context,
) -> Any:
    def in_order_of_steps(x: Tensor) -> Tensor:
        x = x if time_major else _swap_time(x)
        return x.op("ReverseV2", [0]) if go_backwards else x

    (x, given), mask = _sequence_and_states(inputs, initial_state), leaves(mask)[0]
    if is_first := data_format == "channels_first":
        x, given = channels_last(x, 2), [channels_last(state) for state in given]
    rows, flags = in_order_of_steps(x), None if mask is None else in_order_of_steps(_step_flags(mask, x.rank))
    cell = context.apply(context.layer.parts["cell"], zeros(rows, sizes(rows)[1:]))
    if not isinstance(cell, Cell):
        raise UnsupportedError("its cell is not one of Keras's. Give a function for the whole layer")
    variables = _state_variables(cell.zero_states, context) if stateful else []
    states, writer = _first_states(cell, given, variables, context), context.writer
    is_early = writer.backend == "tensorflow" and not writer.is_in_tensorflow and writer.is_before(2, 3)
    before = (states if is_early and not unroll else cell.zero_states)[cell.output]
    rows = rows.cast(before.dtype)
    y, states = _loop(cell, rows, flags, states, None if zero_output_for_mask else before, return_sequences)
    for variable, state in zip(variables, states, strict=False):
        variable.assign(state)
    y = _swap_time(y) if return_sequences and not time_major else y
    if is_first:
        y, states = channels_first(y, 1 + return_sequences), [channels_first(state) for state in states]
    y = _with_mask(y, mask, return_sequences, context)
    return [y, *states] if return_state else y


def _merged(mode: str | None, ahead: Tensor, back: Tensor) -> list[Tensor]:
    match mode:
        case None:
            return [ahead, back]
        case "concat":
            return [concat([ahead, back], -1)]
        case "mul":
            return [ahead * back]
        case "sum" | "ave":
            return [ahead + back if mode == "sum" else (ahead + back) / 2]
    raise UnsupportedError(f"its merge_mode={mode!r} is not supported")


@layer("Bidirectional", casts_integers=True)
def bidirectional(
    inputs: Any, initial_state: Any = None, *, merge_mode: str | None = "concat", mask: Any, context: Context
) -> Any:
    (x, given), mask = _sequence_and_states(inputs, initial_state), leaves(mask)[0]
    forward, backward = context.layer.parts.values()
    half, is_sequence = len(given) // 2, bool(forward.settings.get("return_sequences"))
    x = context.masked(x, None)
    ahead, *states = leaves(context.apply(forward, x, initial_state=given[:half], mask=mask))
    back, *back_states = leaves(context.apply(backward, x, initial_state=given[half:], mask=mask))
    if is_sequence:
        back = back.op("ReverseV2", [0 if forward.settings.get("time_major") else 1])
    outputs = [_with_mask(y, mask, is_sequence, context) for y in _merged(merge_mode, ahead, back)]
    outputs += states + back_states
    return outputs[0] if len(outputs) == 1 else outputs
