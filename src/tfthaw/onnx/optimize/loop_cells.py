"""Recognises the step of an LSTM, a GRU or a simple RNN by its algebra."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import product

import numpy as np

from tfthaw.dtypes import Array
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.ir import Value
from tfthaw.onnx.matching import NoMatchError, expect
from tfthaw.onnx.optimize.loop_gates import (
    Activation,
    Gate,
    Linear,
    activation,
    either_way,
    gate,
    linear,
    number,
    operands,
    width,
)
from tfthaw.structs import struct

Updates = dict[Value, Value]  # from each state to what a step that is not masked makes of it


@struct
class Cell:
    op_type: str
    input: Value
    states: tuple[Value, ...]  # h, and c for an LSTM
    weights: tuple[Array, Array, Array]  # ONNX's W, R and B
    activations: Sequence[Activation]
    resets_after: bool = False

    def emit(self, x: Value, lengths: Value | None, *starts: Value | None) -> list[Value]:
        """The node for all steps: its sequence, and its last states."""
        return ox.emit_many(
            self.op_type,
            1 + len(self.states),
            *(x, *map(ox.constant, self.weights), lengths, *starts),
            hidden_size=self.weights[1].shape[2],
            activations=[function.name for function in self.activations],
            activation_alpha=[f.alpha for f in self.activations if f.alpha is not None] or None,
            activation_beta=[f.beta for f in self.activations if f.beta is not None] or None,
            linear_before_reset=1 if self.resets_after else None,
        )


def find_cell(h: Value, updates: Updates) -> Cell | None:
    for match in (_lstm, _gru, _simple):
        for attempt in match(h, updates):
            with suppress(NoMatchError):
                return attempt()
    return None


def _cell(
    op_type: str,
    states: tuple[Value, ...],
    forms: Sequence[Linear],
    activations: Sequence[Activation],
    last_recurrent_bias: Array | None = None,
) -> Cell:
    """Each of the forms, in ONNX's order of gates, must be one of the same input and of h."""
    h, units = states[0], width(states[0])
    inputs = {term for form in forms for term in form.terms} - {h}
    expect(len(inputs) == 1 and units and all(width(state) == units for state in states))
    (x,) = inputs
    expect(width(x) and all(form.terms.keys() == {x, h} and len(form.bias) == units for form in forms))
    kernel, recurrent = (np.concatenate([form.terms[term].T for form in forms])[None] for term in (x, h))
    bias = np.concatenate([form.bias for form in forms])
    bias = np.concatenate([bias, np.zeros_like(bias)])
    if last_recurrent_bias is not None:
        bias[-units:] = last_recurrent_bias
    expect(all(np.isfinite(array).all() for array in (kernel, recurrent, bias)))
    return Cell(
        op_type, x, states, (kernel, recurrent, bias[None]), activations, last_recurrent_bias is not None
    )


Attempts = Iterator[Callable[[], Cell]]


def _simple(h: Value, updates: Updates) -> Attempts:
    def build() -> Cell:
        found = gate(updates[h])
        return _cell("RNN", (h,), [found.argument], [found.activation])

    yield build


def _lstm(h: Value, updates: Updates) -> Attempts:
    """c' = f * c + i * g, and h' = o * activation(c')."""

    def build(c: Value, squashed: Value, *values: Value) -> Cell:
        function, argument = activation(squashed)
        expect(argument is updates[c])
        i, o, f, g = gates = [gate(value) for value in values]
        expect(i.activation == o.activation == f.activation)
        return _cell(
            "LSTM", (h, c), [each.argument for each in gates], [i.activation, g.activation, function]
        )

    for (o, squashed), c in product(either_way(updates[h], "Mul"), updates):
        for kept, added in either_way(updates[c], "Add"):
            for (f, state), (i, g) in product(either_way(kept, "Mul"), either_way(added, "Mul")):
                if state is c is not h:
                    yield partial(build, c, squashed, i, o, f, g)


def _gru(h: Value, updates: Updates) -> Attempts:
    """h' = z * h + (1 - z) * n, also spelled z * (h - n) + n."""
    for kept, added in either_way(updates[h], "Add"):
        for z, other in either_way(kept, "Mul"):
            if operands(other, "Sub") == [h, added]:
                yield from _gru_candidates(h, z, added)
            for rest, n in either_way(added, "Mul"):
                difference = operands(rest, "Sub")
                if other is h and difference and difference[1] is z and number(difference[0]) == 1:
                    yield from _gru_candidates(h, z, n)


def _gru_candidates(h: Value, z: Value, n: Value) -> Attempts:
    def build(reset: Gate, candidate: Linear, bias: Array | None = None) -> Cell:
        update = gate(z)
        expect(update.activation == reset.activation)
        forms = [update.argument, reset.argument, candidate]
        return _cell("GRU", (h,), forms, [update.activation, function], bias)

    def reset_after(from_input: Value, r: Value, from_state: Value) -> Cell:
        inner, outer = linear(from_state), linear(from_input)
        expect(inner.terms.keys() == {h})
        return build(gate(r), outer + Linear(inner.terms, np.zeros_like(inner.bias)), inner.bias)

    def reset_before() -> Cell:
        form = linear(argument)
        resets = {term: r for term in form.terms for r, state in either_way(term, "Mul") if state is h}
        expect(len(resets) == 1 and h not in form.terms)
        terms = {h if term in resets else term: matrix for term, matrix in form.terms.items()}
        return build(gate(*resets.values()), Linear(terms, form.bias))

    with suppress(NoMatchError):
        function, argument = activation(n)
        yield reset_before
        for from_input, gated in either_way(argument, "Add"):
            yield from (partial(reset_after, from_input, *pair) for pair in either_way(gated, "Mul"))
