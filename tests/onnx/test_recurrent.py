"""Recurrent loops become LSTM, GRU and RNN nodes, and loops that only resemble them do not."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support.compiled import optimized_ops, tf1_control_flow
from support.oracle import check, check_rejects, sample
from support.unusual import check_unusual
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tf_keras.src.layers.rnn import legacy_cells

X = sample("float32", 4, 5, 3)
MASK = np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [0, 1, 0, 1, 0], [0, 0, 0, 0, 0]], bool)
STATE = sample("float32", 4, 2)


def frozen(function, *inputs, lower=False):
    """The function with seeded weights as constants, to be called in another graph."""
    specs = [
        tf.TensorSpec(
            [None, None, *x.shape[2:]]
            if x.ndim > 2
            else [None] * (x.ndim - 1) + [2 if x.dtype.kind == "f" else None],
            x.dtype,
        )
        for x in inputs
    ]
    traced = tf.function(function, autograph=False).get_concrete_function(*specs)
    for seed, variable in enumerate(traced.variables):
        if variable.dtype.is_floating:
            variable.assign(sample(variable.dtype.name, *variable.shape, seed=seed) / 4)
    result = convert_variables_to_constants_v2(traced, lower_control_flow=lower)
    graph, outputs = result.graph.as_graph_def(), [tensor.name for tensor in result.outputs]
    names = [tensor.name for tensor in result.inputs]
    return lambda *xs: tf.graph_util.import_graph_def(graph, dict(zip(names, xs, strict=True)), outputs)


def with_features(build):
    """Only the batch and the number of steps are unknown."""
    sizes = {3: [None, None, 3], 2: [None, 2]}
    return lambda *xs: build(
        *(tf.ensure_shape(x, sizes[x.shape.rank]) if x.dtype.is_floating else x for x in xs)
    )


def check_fuses(op_type, build, *inputs, **options):
    with optimized_ops() as ops:
        check(with_features(build), *inputs, export=True, **options)
    assert ops[op_type] and not ops["Loop"]


LAYERS = {
    "lstm": ("LSTM", {"return_sequences": True}),
    "lstm_last": ("LSTM", {"use_bias": False}),
    "lstm_backward": ("LSTM", {"go_backwards": True, "activation": "softsign", "return_sequences": True}),
    "lstm_hard": ("LSTM", {"recurrent_activation": "hard_sigmoid", "activation": "relu"}),
    "gru": ("GRU", {"return_sequences": True}),
    "gru_reset_before": ("GRU", {"reset_after": False, "recurrent_activation": "hard_sigmoid"}),
    "simple": ("SimpleRNN", {"return_sequences": True}),
    "simple_relu": ("SimpleRNN", {"activation": "relu"}),
}
BOTH_KERAS = pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras3", "keras2"])


@BOTH_KERAS
@pytest.mark.parametrize("name", LAYERS)
def test_keras_layers(library, name):
    kind, options = LAYERS[name]
    layer = getattr(library.layers, kind)(2, return_state=True, **options)
    build = frozen(lambda x: layer(x), X)
    check_fuses(kind.removeprefix("Simple"), build, X, shapes=["dynamic"])
    if library is keras:
        check_unusual(with_features(build), X, axes=[0, 1])


@BOTH_KERAS
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {"return_sequences": True}),
        ("GRU", {"return_sequences": True, "zero_output_for_mask": True}),
        ("GRU", {"zero_output_for_mask": True}),
        ("SimpleRNN", {"go_backwards": True}),
    ],
)
def test_any_mask_and_initial_state(library, kind, options):
    layer = getattr(library.layers, kind)(2, return_state=True, **options)
    count = 2 if kind == "LSTM" else 1
    build = frozen(lambda x, m, h: layer(x, mask=m, initial_state=[h, -h][:count]), X, MASK, STATE)
    check_fuses(kind.removeprefix("Simple"), build, X, MASK, STATE)
    check_unusual(with_features(build), X, MASK, STATE, axes=[0])


@BOTH_KERAS
@pytest.mark.parametrize("lower", [False, True])
def test_bidirectional_and_stacked(library, lower):
    layers = library.layers
    first = layers.Bidirectional(layers.LSTM(2, return_sequences=True))
    second = layers.RNN([layers.GRUCell(3), layers.LSTMCell(2)], return_sequences=True)
    check_fuses("GRU", frozen(lambda x: second(first(x)), X, lower=lower), X, shapes=["static"])


@pytest.mark.parametrize("kind", ["LSTMCell", "GRUCell", "BasicRNNCell"])
@pytest.mark.parametrize("has_lengths", [False, True])
def test_dynamic_rnn(kind, has_lengths):
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        x, lengths = (
            tf.compat.v1.placeholder(tf.float32, [None, None, 3]),
            tf.compat.v1.placeholder(tf.int32, [None]),
        )
        cell = legacy_cells.MultiRNNCell([getattr(legacy_cells, kind)(units) for units in (4, 2)])
        with tf1_control_flow():
            results = tf.compat.v1.nn.dynamic_rnn(cell, x, lengths if has_lengths else None, dtype=tf.float32)
        for seed, variable in enumerate(tf.compat.v1.global_variables()):
            session.run(variable.assign(weights(*variable.shape, seed=seed)))
        outputs = tf.nest.flatten(results)
        kept = [tensor.op.name for tensor in (lengths, *outputs)]
        definition = tf.compat.v1.graph_util.convert_variables_to_constants(
            session, graph.as_graph_def(), kept
        )

    def build(*inputs):
        fed = dict(zip([x.name, lengths.name], inputs, strict=True))
        return tf.graph_util.import_graph_def(definition, fed, [tensor.name for tensor in outputs])

    check_fuses(
        kind.removeprefix("Basic").removesuffix("Cell"), build, X, np.int32([4, 0, 2, 1]), shapes=["dynamic"]
    )


def weights(*shape, seed=0):
    return sample("float32", *shape, seed=seed) / 4


def lstm(
    x, h, c, gate=tf.sigmoid, new_c=lambda f, c, i, g: f * c + i * g, new_h=lambda o, c, old: o * tf.tanh(c)
):
    i, f, g, o = tf.split(x @ weights(3, 8) + h @ weights(2, 8) + weights(8), 4, 1)
    after = new_c(gate(f), c, tf.sigmoid(i), tf.tanh(g))
    return new_h(tf.sigmoid(o), after, c), after


def gru(x, h, c, mix=lambda z, r, h, n: z * h + (1 - z) * n, reset=lambda r, h: (r * h) @ weights(2, 2)):
    z, r = tf.split(tf.sigmoid(tf.concat([x, h], 1) @ weights(5, 4)), 2, 1)
    return mix(z, r, h, tf.tanh(x @ weights(3, 2) + reset(r, h))), c


def unrolled(cell, *, read=lambda t: t, keep=lambda t, new, old: new, output=0, **changes):
    def build(x, start):
        x = tf.transpose(x, [1, 0, 2])
        steps = tf.shape(x)[0]
        inputs = tf.TensorArray(tf.float32, steps).unstack(x)

        def step(t, outputs, *old):
            new = [
                keep(t, n, o) for n, o in zip(cell(inputs.read(read(t)), *old, **changes), old, strict=True)
            ]
            return t + 1, outputs.write(t, new[output]), *new

        initial = [0, tf.TensorArray(tf.float32, steps, element_shape=[None, 2]), start, -start]
        _, outputs, h, _ = tf.while_loop(lambda t, *_: t < steps, step, initial)
        return outputs.stack(), h

    return build


NEAR_MISSES = {
    "one gate differs": unrolled(lstm, gate=tf.tanh),
    "subtracts": unrolled(lstm, new_c=lambda f, c, i, g: f * c - i * g),
    "clips": unrolled(lstm, new_c=lambda f, c, i, g: tf.clip_by_value(f * c + i * g, -0.1, 0.1)),
    "squashes the old cell": unrolled(lstm, new_h=lambda o, c, old: o * tf.tanh(old) + 0 * c),
    "collects the cell": unrolled(lstm, output=1),
    "reads another step": unrolled(lstm, read=lambda t: t // 2),
    "masks units": unrolled(lstm, keep=lambda t, new, old: tf.where(t < [1, 3], new, old)),
    "masks with zeros": unrolled(lstm, keep=lambda t, new, old: tf.where(t < [[1], [3], [2], [0]], new, 0.0)),
    "mixes by two gates": unrolled(gru, mix=lambda z, r, h, n: z * h + (1 - r) * n),
    "not one minus": unrolled(gru, mix=lambda z, r, h, n: z * h + (2 - z) * n),
    "swaps": unrolled(gru, mix=lambda z, r, h, n: z * (n - h) + n),
    "resets twice": unrolled(gru, reset=lambda r, h: r * ((r * h) @ weights(2, 2))),
    "also without reset": unrolled(
        gru, reset=lambda r, h: (r * h) @ weights(2, 2) + h @ weights(2, 2, seed=1)
    ),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_stay_loops(name):
    with optimized_ops() as ops:
        check(with_features(NEAR_MISSES[name]), X, STATE, shapes=["dynamic"], export=True)
    assert ops["Loop"] and not ops["LSTM"] and not ops["GRU"] and not ops["ListSet"]


@pytest.mark.parametrize(("op_type", "cell"), [("LSTM", lstm), ("GRU", gru)])
def test_edges(op_type, cell):
    build = unrolled(cell)
    check_fuses(op_type, build, X, STATE)
    check(with_features(build), X[:0], STATE[:0], export=True)
    check_fuses(op_type, build, sample("float32", 4, 5, 3, extremes=True), STATE)
    check_fuses(op_type, build, X, sample("float32", 4, 2, extremes=True))
    check(lambda x, h: with_features(build)(x, h)[1], X[:, :0], STATE, export=True)


@pytest.mark.parametrize(
    ("library", "dtype", "kind"),
    [
        (keras, "mixed_float16", "GRU"),
        (keras, "mixed_bfloat16", "LSTM"),
        (keras, "float16", "SimpleRNN"),
        (tf_keras, "mixed_float16", "LSTM"),
        (tf_keras, "mixed_bfloat16", "GRU"),
    ],
)
def test_half_precision(library, dtype, kind):
    layer = getattr(library.layers, kind)(2, dtype=dtype, return_sequences=True)
    build = frozen(lambda x: tf.cast(layer(x), tf.float32), X)
    check_unusual(with_features(build), X, axes=[0], tolerance=4e-2 if "bf" in dtype else 1e-2)


def test_a_state_that_is_broadcast():
    check_fuses("LSTM", unrolled(lstm), X[:1], STATE, shapes=["dynamic"])
    check_rejects(with_features(unrolled(lstm)), X[:3], STATE, match="invalid expand shape")
    check(
        with_features(lambda x, h: unrolled(lstm)(x, tf.zeros_like(h))),
        X[:1],
        STATE[:0],
        shapes=["dynamic"],
        export=True,
    )


def test_a_check_of_values_is_kept():
    build = unrolled(lstm, keep=lambda t, new, old: tf.debugging.check_numerics(new, "state"))
    check_rejects(with_features(build), X * np.nan, STATE, match="state")
