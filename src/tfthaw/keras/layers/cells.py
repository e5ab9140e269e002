"""The steps of recurrent layers. A cell's function gives the loop its first states and its step."""

from collections.abc import Callable
from typing import NamedTuple

from tfthaw.builder.tensors import Tensor
from tfthaw.keras.context import Activation, Context
from tfthaw.keras.layers.convolution import convolve
from tfthaw.keras.registry import layer
from tfthaw.keras.shaping import Ints, require_size, sizes, split, with_bias, zeros

States = list[Tensor]

_OF_TRAINING = ("unit_forget_bias", "implementation", "consume_less", "use_cudnn", "enable_caching_device")


class Cell(NamedTuple):
    """The output of a step is its first state, or for stacked cells that of the last one."""

    zero_states: States
    step: Callable[[Tensor, States], States]
    output: int = 0


def _zero_states(x: Tensor, units: int, count: int) -> States:
    return [zeros(x, [x.size(0), units]) for _ in range(count)]


@layer("SimpleRNNCell", ignore=_OF_TRAINING, casts_integers=True)
def simple_cell(
    first: Tensor,
    *,
    units: int,
    activation: Activation,
    kernel: Tensor,
    recurrent_kernel: Tensor,
    bias: Tensor | None = None,
) -> Cell:
    require_size(kernel, 1, units)
    return Cell(
        _zero_states(first, units, 1),
        lambda x, states: [activation(with_bias(x @ kernel, bias) + states[0] @ recurrent_kernel)],
    )


def _lstm_states(gates: Tensor, memory: Tensor, activation: Activation, gate: Activation) -> States:
    enter, keep, candidate, leave = split(gates, 4, -1 % gates.rank)
    memory = gate(keep) * memory + gate(enter) * activation(candidate)
    return [gate(leave) * activation(memory), memory]


@layer("LSTMCell", ignore=_OF_TRAINING, casts_integers=True)
def lstm_cell(
    first: Tensor,
    *,
    units: int,
    activation: Activation,
    recurrent_activation: Activation,
    kernel: Tensor,
    recurrent_kernel: Tensor,
    bias: Tensor | None = None,
) -> Cell:
    def step(x: Tensor, states: States) -> States:
        gates = with_bias(x @ kernel + states[0] @ recurrent_kernel, bias)
        return _lstm_states(gates, states[1], activation, recurrent_activation)

    require_size(kernel, 1, 4 * units)
    return Cell(_zero_states(first, units, 2), step)


@layer("GRUCell", ignore=_OF_TRAINING, casts_integers=True)
def gru_cell(
    first: Tensor,
    *,
    units: int,
    activation: Activation,
    recurrent_activation: Activation,
    reset_after: bool = False,
    kernel: Tensor,
    recurrent_kernel: Tensor,
    bias: Tensor | None = None,
) -> Cell:
    require_size(kernel, 1, 3 * units)
    biases = (bias[0], bias[1]) if bias is not None and reset_after else (bias, None)
    for_gates, for_candidate = recurrent_kernel[:, : 2 * units], recurrent_kernel[:, 2 * units :]

    def step(x: Tensor, states: States) -> States:
        (state,) = states
        given = split(with_bias(x @ kernel, biases[0]), 3, 1)
        if reset_after:
            inner = split(with_bias(state @ recurrent_kernel, biases[1]), 3, 1)
        else:
            inner = split(state @ for_gates, 2, 1)
        keep, reset = (recurrent_activation(given[gate] + inner[gate]) for gate in (0, 1))
        recalled = reset * inner[2] if reset_after else (reset * state) @ for_candidate
        candidate = activation(given[2] + recalled)
        return [keep * state + (1 - keep) * candidate]

    return Cell(_zero_states(first, units, 1), step)


@layer("ConvLSTMCell", ignore=[*_OF_TRAINING, "kernel_size", "was_channels_first"], casts_integers=True)
def convolutional_lstm_cell(
    first: Tensor,
    *,
    filters: int,
    strides: Ints = 1,
    padding: str = "valid",
    dilation_rate: Ints = 1,
    activation: Activation,
    recurrent_activation: Activation,
    kernel: Tensor,
    recurrent_kernel: Tensor,
    bias: Tensor | None = None,
    context: Context,
) -> Cell:
    def from_input(x: Tensor) -> Tensor:
        return with_bias(convolve(x, kernel, strides, padding, dilation_rate, context), bias)

    def step(x: Tensor, states: States) -> States:
        gates = from_input(x) + convolve(states[0], recurrent_kernel, 1, "same", 1, context)
        return _lstm_states(gates, states[1], activation, recurrent_activation)

    require_size(kernel, -1, 4 * filters)
    shape = [*sizes(from_input(first))[:-1], filters]
    return Cell([zeros(first, shape), zeros(first, shape)], step)


@layer("StackedRNNCells", casts_integers=True)
def stacked_cells(first: Tensor, *, context: Context) -> Cell:
    cells: list[Cell] = []
    for part in context.layer.parts.values():
        cells.append(context.apply(part, first))
        first = cells[-1].zero_states[cells[-1].output]

    def step(x: Tensor, states: States) -> States:
        new: States = []
        for cell in cells:
            own = cell.step(x, states[len(new) : len(new) + len(cell.zero_states)])
            x, new = own[cell.output], new + own
        return new

    zero_states = [state for cell in cells for state in cell.zero_states]
    return Cell(zero_states, step, len(zero_states) - len(cells[-1].zero_states) + cells[-1].output)
