"""Forms that are chosen for speed alone give TensorFlow's answers, at sizes where they apply."""

import numpy as np
import pytest
import tensorflow as tf
from support.compiled import optimized_ops
from support.oracle import Case, check, sample

STEPS, FILTERS = sample("float32", 2, 9, 4), sample("float32", 3, 4, 4) / 4
BIAS = sample("float32", 4)


def conv(x):
    return tf.nn.conv1d(x, FILTERS, 1, "SAME") + BIAS


def ops_of(build, *inputs):
    with optimized_ops() as counts:
        check(build, *inputs, shapes=["static"], tolerance=1e-4)
    check(build, *inputs, tolerance=1e-4, export=True)
    return counts


def test_a_stack_of_sequence_convolutions_is_transposed_once():
    def build(x):
        x = tf.nn.relu(conv(x))
        x = x + tf.tanh(conv(x)) * tf.sigmoid(conv(x * 2))
        return tf.reduce_max(conv(tf.pad(x, [[1, 0], [2, 1], [0, 0]], constant_values=3)), 1)

    with optimized_ops() as counts:
        check(build, STEPS, shapes=["static"], tolerance=1e-4)
    assert counts["Squeeze"] == 1
    assert counts["Transpose"] - counts["Conv"] <= 1  # each filter has one
    ops_of(build, STEPS)


@pytest.mark.parametrize("pool", [tf.nn.max_pool2d, tf.nn.avg_pool2d])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_pooling_between_sequence_convolutions_needs_no_transpose(pool, padding):
    def build(x):
        return conv(tf.squeeze(pool(tf.expand_dims(tf.nn.relu(conv(x)), 2), (4, 1), (2, 1), padding), [2]))

    counts = ops_of(build, STEPS)
    assert counts["Transpose"] - counts["Conv"] <= 2


@pytest.mark.parametrize(
    "after",
    [
        lambda y, x: y * sample("float32", 2, 1, 4) + sample("float32", 9, 1),
        lambda y, x: y + sample("float32", 3, 1, 1, 4),
        lambda y, x: (y + x, y + x[:, :1], y * x[0]),
        lambda y, x: [tf.concat([y, tf.abs(y), STEPS], axis) for axis in (0, 1, 2, -1, -2)],
        lambda y, x: [tf.expand_dims(y, axis) for axis in range(-4, 4)],
        lambda y, x: [tf.reduce_mean(y, axes, keep) for axes in (0, 1, 2, [1, 2]) for keep in (True, False)],
        lambda y, x: tf.pad(y, [[0, 1], [2, 0], [1, 3]], "REFLECT"),
        lambda y, x: tf.where(y > 0, y, x),
    ],
)
def test_what_follows_a_sequence_convolution_keeps_its_axes(after):
    ops_of(lambda x: after(conv(x), x), STEPS)


def test_activations_spelled_with_vector_kernels():
    def build(x):
        mish = x * tf.tanh(tf.nn.softplus(x))
        return tf.nn.softplus(x), tf.nn.elu(x), tf.nn.selu(x), mish, tf.tanh(tf.nn.softplus(x) + 1)

    x = np.concatenate([sample("float32", 600, extremes=True), np.linspace(-120, 120, 601, dtype="f")])
    check(build, x)
    tails = np.linspace(-80, 0, 1000, dtype="f")
    case = Case(lambda x: (tf.nn.softplus(x), tf.tanh(tf.nn.softplus(x))), [tails], "static")
    np.testing.assert_allclose(
        case.tfthaw(), [np.log1p(np.exp(tails)), np.tanh(np.log1p(np.exp(tails)))], 1e-5
    )


@pytest.mark.parametrize("reduce", [tf.reduce_sum, tf.reduce_mean, tf.reduce_max])
def test_axes_that_are_not_neighbours(reduce):
    def build(x):
        return [reduce(x, axes, keep) for axes in ([1, 2, 4], [0, -1], [4, 2, 0]) for keep in (True, False)]

    x = sample("float32", 3, 4, 5, 6, 7, extremes=True)
    check(build, x, tolerance=1e-4)
    check(build, x[:, :, :0])


@pytest.mark.parametrize("kept", [0, 2])
def test_convolutions_in_bodies_hold_their_weights(kept):
    filters = sample("float32", 3, 3, 16, 16) / 12

    def layer(x):
        return tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(x, filters, 1, "SAME") + 0.5), 2, 1, "SAME") + x

    def build(x, count):
        looped = tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, layer(y)), (0, x[:count]))[1]
        return looped, tf.cond(count < 3, lambda: layer(x[:count]), lambda: x), layer(x)

    check(build, sample("float32", 3, 5, 5, 16), np.int32(kept), tolerance=1e-3)
