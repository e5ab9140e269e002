"""ONNX Runtime's LSTM, GRU and RNN turn NaN and infinities into numbers, and abort on an empty input.

So each is given a dummy in place of an empty input. For unusual inputs, a loop then replaces its results.
"""

import operator
from collections.abc import Callable, Iterator
from functools import partial, reduce

import numpy as np

from tfthaw import dtypes
from tfthaw.onnx import emitter as ox
from tfthaw.onnx.functions import is_moderate
from tfthaw.onnx.infer.shape_values import integers
from tfthaw.onnx.ir import Node, Value

STATE_COUNTS = {"LSTM": 2, "GRU": 1, "RNN": 1}


def guarded_cell(node: Node) -> list[Value] | None:
    if node.op_type not in STATE_COUNTS:
        return None
    x, *weights = (value for value in node.inputs[:4] if value is not None)
    batched = [value for value in (x, *node.inputs[4:]) if value is not None]  # also lengths and states
    sizes = integers(x.shape)
    has_elements = ox.emit("Size", x) > 0 if sizes is None else ox.constant(0 not in sizes)
    stand_ins = ox.branch(has_elements, lambda: batched, lambda: [*map(_dummy, batched)])
    given: dict[Value | None, Value] = dict(zip(batched, stand_ins, strict=True))
    quick = ox.emit_many(
        node.op_type, len(node.outputs), *(given.get(v, v) for v in node.inputs), **node.attrs
    )
    numbers = [value for value in batched if value.dtype.is_float]
    if "Relu" in node.attrs["activations"] and not quick[0].is_constant:  # it may overflow by itself
        numbers.append(quick[0])
    is_ordinary = reduce(operator.and_, map(is_moderate, numbers), has_elements)
    results = ox.branch(is_ordinary, lambda: quick, partial(_step_by_step, node, x, *weights))
    return [ox.with_shape(new, old.shape) for new, old in zip(results, node.outputs, strict=True)]


def _dummy(value: Value) -> Value:
    """One step of one sequence."""
    return ox.constant(np.ones((1, 1, ox.static_size(value, 2)) if value.rank == 3 else 1), value.dtype)


def _activations(node: Node) -> Iterator[Callable[[Value], Value]]:
    alphas, betas = (iter(node.attrs.get(f"activation_{name}", ())) for name in ("alpha", "beta"))
    for name in node.attrs["activations"]:
        attrs = {"alpha": next(alphas), "beta": next(betas)} if name == "HardSigmoid" else {}
        yield partial(ox.emit, name, **attrs)


def _step_by_step(node: Node, x: Value, kernel: Value, recurrent: Value, biases: Value) -> list[Value]:
    """What ONNX defines the node to compute. States are [1, batch, units]."""
    units, count = node.attrs["hidden_size"], STATE_COUNTS[node.op_type]
    lengths, *starts = [*node.inputs, None, None, None][4 : 5 + count]
    functions, bias = list(_activations(node)), ox.static(biases).reshape(2, -1, units)

    def gates(side: int, rows: Value) -> list[Value]:
        """The weights come first in the product, so that the file needs no transposed copy of them."""
        columns = (kernel, recurrent)[side] @ ox.transpose(rows, [0, 2, 1])
        sums = ox.transpose(columns, [0, 2, 1]) + bias[side].reshape(-1)
        return [ox.slice_axis(sums, 2, start, start + units) for start in range(0, bias[side].size, units)]

    def updated(row: Value, h: Value, *cell_state: Value) -> list[Value]:
        from_input, from_state = gates(0, row), gates(1, h)
        sums = list(map(operator.add, from_input, from_state))
        if node.op_type == "RNN":
            return [functions[0](sums[0])]
        if node.op_type == "LSTM":
            input_gate, output_gate, forget_gate = map(functions[0], sums[:3])
            c = forget_gate * cell_state[0] + input_gate * functions[1](sums[3])
            return [output_gate * functions[2](c), c]
        update, reset = map(functions[0], sums[:2])
        kept = reset * from_state[2] if node.attrs.get("linear_before_reset") else gates(1, reset * h)[2]
        return [update * h + (1 - update) * functions[1](from_input[2] + kept)]

    def step(time: Value, *states: Value) -> list[Value]:
        new = updated(ox.unsqueeze(ox.emit("Gather", x, time), 0), *states)
        if lengths is None:
            return [*new, new[0]]
        counts = ox.unsqueeze(ox.cast(time, dtypes.int32) < lengths, 1)
        return [*map(partial(ox.where, counts), new, states), ox.where(counts, new[0], 0)]

    steps, state_shape = ox.size_of(x, 0), ox.vector(1, ox.size_of(x, 1), units)
    firsts = [ox.full(state_shape, 0, x.dtype) if start is None else start for start in starts]
    *finals, sequence = ox.scan(steps, step, firsts)
    return [ox.reshape(sequence, [steps, state_shape]), *finals]  # a loop of no steps leaves its shape open
