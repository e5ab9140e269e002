"""Steps that a graph spells out become LSTM, GRU and RNN nodes, and those that only resemble them do not."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support.compiled import optimized_ops
from support.oracle import Case, check, sample
from support.unusual import check_unusual
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

X = sample("float32", 4, 7, 3)
KERNELS = [sample("float32", 6, 12, seed=seed) / 4 for seed in range(2)]


def counted(build, *inputs, **options):
    with optimized_ops() as ops:
        check(
            lambda x, *rest: build(tf.ensure_shape(x, [None, 7, 3]), *rest),
            *inputs,
            shapes=["dynamic"],
            **options,
        )
    return ops


@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras3", "keras2"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {}),
        ("LSTM", {"go_backwards": True}),
        ("GRU", {}),
        ("GRU", {"reset_after": False}),
        ("SimpleRNN", {}),
    ],
)
def test_stacked_keras_layers(library, kind, options):
    make = getattr(library.layers, kind)
    lower, upper = (make(3, unroll=True, return_sequences=True, return_state=True, **options) for _ in "ab")
    function = tf.function(lambda x: upper(lower(x)[0]), autograph=False)
    frozen = convert_variables_to_constants_v2(function.get_concrete_function(tf.TensorSpec([None, 7, 3])))
    graph, names = frozen.graph.as_graph_def(), [tensor.name for tensor in frozen.outputs]
    ops = counted(lambda x: tf.graph_util.import_graph_def(graph, {frozen.inputs[0].name: x}, names), X)
    assert ops[kind.removeprefix("Simple")] == 2


def lstm(x, kernel, h, c):
    i, g, f, o = tf.split(tf.concat([x, h], 1) @ kernel, 4, 1)
    c = c * tf.sigmoid(f + 1) + tf.sigmoid(i) * tf.tanh(g)
    return tf.tanh(c) * tf.sigmoid(o), c


def unrolled(x, layers=1, kernel_at=lambda step, layer: layer, read=lambda x, outputs: x):
    """The layers take turns, as in `static_rnn`."""
    kernels, outputs = [*map(tf.constant, KERNELS)], []
    states = [(x[:, 0], x[:, 1])] * layers
    for step, row in enumerate(tf.unstack(x, axis=1)):
        row = read(row, outputs)
        for layer in range(layers):
            row, _ = states[layer] = lstm(row, kernels[kernel_at(step, layer)], *states[layer])
        outputs.append(states[-1])
    return outputs


def test_layers_that_take_turns():
    ops = counted(lambda x: [[h for h, _ in unrolled(x, 2)], unrolled(x, 2)[-1]], X, export=True)
    assert ops["LSTM"] >= 2


def test_the_memory_of_every_step():
    assert counted(unrolled, X)["LSTM"] == 1


def test_inputs_that_are_computed_between_the_steps():
    assert counted(lambda x: unrolled(x, read=lambda row, _: tf.sin(row))[-1], X)["LSTM"] == 1


def test_unusual_inputs():
    check_unusual(lambda x: unrolled(tf.ensure_shape(x, [None, 7, 3]))[-1], X)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_at": lambda step, layer: int(step == 3)},
        {"read": lambda row, outputs: row + outputs[-1][0] if outputs else row},
        {"read": lambda row, outputs: row + outputs[-2][1] if len(outputs) > 1 else row},
        {"layers": 2, "read": lambda row, outputs: row * outputs[-1][0] if outputs else row},
    ],
    ids=["other weights", "feedback", "feedback of memory", "feedback through a layer"],
)
def test_near_misses(options):
    ops = counted(lambda x: unrolled(x, **options)[-1], X)
    assert ops["LSTM"] == 0


@pytest.mark.parametrize("seed", [None, 3])
def test_unseeded_draws_leave_their_loop(seed):
    def build(x):
        def step(_, row):
            return row + tf.random.uniform(tf.shape(row), seed=seed)

        return tf.scan(step, x, x[0], parallel_iterations=1)  # parallel ones draw in no fixed order

    x = np.zeros((50, 40), np.float32)
    if seed:
        check(build, x, shapes=["dynamic"])
        return
    case = Case(build, [x], "dynamic")
    with optimized_ops() as ops:
        (first,), (second,) = case.tfthaw(), case.tfthaw()
    assert ops["Max"] and first.shape == x.shape and 0 <= first.min() < first.max() < 1
    assert len(np.unique([first, second])) > 3900 and abs(first.mean() - 0.5) < 0.1
    assert not Case(build, [x[:1, :0]], "dynamic").tfthaw()[0].size
