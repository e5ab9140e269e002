"""The fused cells of tf.contrib.rnn. They are spelled out, for the fusion of loops to recognise."""

from collections.abc import Sequence
from functools import partial

from tfthaw.onnx import emitter as ox
from tfthaw.onnx.emitter import Value
from tfthaw.ops.common.indices import require_shape
from tfthaw.ops.context import Context
from tfthaw.ops.registry import op


def sigmoid(x: Value) -> Value:
    return ox.emit("Sigmoid", x)


def tanh(x: Value) -> Value:
    return ox.emit("Tanh", x)


def gates(x: Value, count: int) -> list[Value]:
    return ox.emit_many("Split", count, x, axis=1, num_outputs=count)


def _affine(x: Value, h: Value, weights: Value, bias: Value) -> Value:
    return ox.emit("Concat", x, h, axis=1) @ weights + bias


def _lstm_step(
    x: Value,
    c: Value,
    h: Value,
    weights: Value,
    bias: Value,
    peepholes: Sequence[Value],
    forget_bias: float,
    cell_clip: float,
    order: str = "icfo",
) -> list[Value]:
    by_name = dict(zip(order, gates(_affine(x, h, weights, bias), 4), strict=True))
    i, f, o = by_name["i"], by_name["f"], by_name["o"]
    f = f + forget_bias if forget_bias else f
    if peepholes:
        i, f = i + c * peepholes[0], f + c * peepholes[1]
    i, f, candidate = sigmoid(i), sigmoid(f), tanh(by_name["c"])
    c = i * candidate + f * c
    if cell_clip > 0:
        c = ox.emit("Clip", c, -cell_clip, cell_clip)
    o, squashed = sigmoid(o + c * peepholes[2] if peepholes else o), tanh(c)
    return [i, c, f, o, candidate, squashed, squashed * o]


def _lstm_operands(batch: Value, c: Value, h: Value, bias: Value) -> tuple[Value, Value, Value]:
    units = ox.size_of(c, 1)
    c, h = require_shape(c, "cs_prev", batch, units), require_shape(h, "h_prev", batch, units)
    return c, h, require_shape(bias, "b", units * 4)


@op("LSTMBlockCell")
def lstm_cell(
    x: Value,
    c: Value,
    h: Value,
    weights: Value,
    wci: Value,
    wcf: Value,
    wco: Value,
    bias: Value,
    *,
    forget_bias: float,
    cell_clip: float,
    use_peephole: bool,
) -> list[Value]:
    c, h, bias = _lstm_operands(ox.size_of(x, 0), c, h, bias)
    return _lstm_step(x, c, h, weights, bias, [wci, wcf, wco] if use_peephole else [], forget_bias, cell_clip)


@op("BlockLSTM", "BlockLSTMV2")
def block_lstm(
    steps: Value,
    x: Value,
    c: Value,
    h: Value,
    weights: Value,
    wci: Value,
    wcf: Value,
    wco: Value,
    bias: Value,
    *,
    forget_bias: float = 0.0,
    cell_clip: float,
    use_peephole: bool,
    context: Context,
) -> list[Value]:
    """Past `steps` the outputs are zero. TensorFlow leaves all but cs and h undefined there."""
    c, h, bias = _lstm_operands(ox.size_of(x, 1), c, h, bias)
    cell = partial(
        _lstm_step,
        weights=weights,
        bias=bias,
        peepholes=[wci, wcf, wco] if use_peephole else [],
        forget_bias=forget_bias,
        cell_clip=cell_clip,
        order="icfo" if context.op == "BlockLSTM" else "ifco",
    )

    def step(time: Value, c: Value, h: Value) -> list[Value]:
        results = cell(ox.emit("Gather", x, time), c, h)
        return [results[1], results[-1], *results]

    def with_all_steps(rows: Value) -> Value:
        rows = ox.reshape(rows, ox.vector(steps, ox.shape_of(c)))
        if ox.contents(steps) != x.dims[:1]:
            rows = ox.emit("Pad", rows, ox.vector(0, ox.size_of(x, 0) - steps), None, [0])
        return ox.with_shape(rows, [x.dims[0], *c.dims])

    steps = ox.reshape(steps, [])
    if ox.contents(steps) != x.dims[:1]:
        fits = (steps >= 0) & (steps <= ox.size_of(x, 0))
        ox.require(fits, "seq_len_max is {}, for {} steps", steps, ox.size_of(x, 0))
    return [with_all_steps(rows) for rows in ox.scan(steps, step, [c, h])[2:]]


@op("GRUBlockCell")
def gru_cell(x: Value, h: Value, w_ru: Value, w_c: Value, b_ru: Value, b_c: Value) -> list[Value]:
    units = ox.size_of(h, 1)
    b_ru, b_c = require_shape(b_ru, "b_ru", units * 2), require_shape(b_c, "b_c", units)
    reset, update = gates(sigmoid(_affine(x, h, w_ru, b_ru)), 2)
    candidate = tanh(_affine(x, h * reset, w_c, b_c))
    return [reset, update, candidate, update * (h - candidate) + candidate]
