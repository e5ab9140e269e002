"""Each fusion gives TensorFlow's answer where it applies, and leaves near misses alone."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensorflow as tf
from support.oracle import Case, check, sample

import tfthaw

X = sample("float32", 2, 6, 6)
GAMMA, BETA, OTHER = (sample("float32", 6, seed=seed) for seed in range(3))
IMAGES, FILTERS = sample("float32", 2, 6, 6, 6), sample("float32", 3, 3, 6, 6) / 8


def ops_of(build, *inputs):
    """The ONNX ops that `build` comes to, after checking its numbers."""
    check(build, *inputs, export=True, tolerance=1e-4)
    case = Case(build, inputs, "static")
    with tempfile.TemporaryDirectory() as folder:
        tfthaw.convert(
            case.write(folder), Path(folder) / "m.onnx", inputs=list(case.feeds), outputs=case.outputs
        )
        return Counter(node.op_type for node in onnx.load(Path(folder) / "m.onnx").graph.node)


def moments(x, axis=-1):
    return tf.nn.moments(x, [axis], keepdims=True)


def keras_3(x):
    mean, variance = moments(x)
    inverse = tf.math.rsqrt(variance + 1e-3) * GAMMA
    return x * inverse + (-mean * inverse + BETA)


def textbook(x):
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    return centred / tf.sqrt(tf.reduce_mean(centred**2, -1, keepdims=True) + 1e-5) * GAMMA + BETA


LAYER_NORMS = [
    keras_3,
    textbook,
    lambda x: tf.nn.batch_normalization(x, *moments(x), BETA, GAMMA, 1e-12),
    lambda x: tf.nn.batch_normalization(x, *moments(x), None, None, 0.1),
    lambda x: keras_3(x + tf.sin(x) - tf.sin(x)) * OTHER,
]
NEAR_MISSES = [
    lambda x: tf.nn.batch_normalization(x, *moments(x, 1), BETA, GAMMA, 1e-3),
    lambda x: tf.nn.batch_normalization(x, moments(x * x)[0], moments(x)[1], BETA, GAMMA, 1e-3),
    lambda x: tf.nn.batch_normalization(x, moments(x, 1)[0], moments(x)[1], BETA, GAMMA, 1e-3),
    lambda x: (x + moments(x)[0]) * tf.math.rsqrt(moments(x)[1] + 1e-3),
    lambda x: (x * GAMMA - moments(x)[0] * OTHER) * tf.math.rsqrt(moments(x)[1] + 1e-3),
    lambda x: (x - moments(x)[0]) / (tf.sqrt(moments(x)[1]) + 1e-3),
    lambda x: (x - moments(x)[0]) / tf.sqrt(moments(x)[1] + np.abs(GAMMA)),
    lambda x: x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + 1e-3),
]


@pytest.mark.parametrize("build", LAYER_NORMS)
def test_layer_normalisation(build):
    found = ops_of(build, X)
    assert (found["LayerNormalization"], found["ReduceMean"], found["Mul"]) == (1, 0, 0)


@pytest.mark.parametrize("build", NEAR_MISSES)
def test_near_misses_of_layer_normalisation(build):
    assert not ops_of(build, X)["LayerNormalization"]


def conv(x, padding="SAME"):
    return tf.nn.conv2d(x, FILTERS, 1, padding)


def test_scales_shifts_and_padding_fold_into_a_convolution():
    def build(x):
        return conv(tf.pad(conv(x) * GAMMA + BETA, [[0, 0], [1, 2], [0, 1], [0, 0]]), "VALID") * 2 + OTHER

    assert ops_of(build, IMAGES) == {"Transpose": 2, "Conv": 2}


@pytest.mark.parametrize(
    ("build", "stays"),
    [
        (lambda x: conv(x) * GAMMA[:, None], "Mul"),
        (lambda x: (lambda y: y * GAMMA - y)(conv(x)), "Mul"),
        (lambda x: conv(tf.pad(conv(x), [[0, 0], [1, 1], [1, 1], [0, 0]], constant_values=1)), "Pad"),
        (lambda x: conv(tf.pad(conv(x), [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT")), "Pad"),
        (lambda x: conv(tf.pad(conv(x), [[1, 0], [1, 1], [1, 1], [0, 0]])), "Pad"),
    ],
)
def test_near_misses_of_folding(build, stays):
    assert ops_of(build, IMAGES)[stays] == 1


@pytest.mark.parametrize(
    "between",
    [
        lambda y: tf.nn.relu6(y) + tf.nn.swish(y) * OTHER[:, None, None],
        lambda y: tf.concat(tf.split(y, [2, 4], -1)[::-1], 3),
        lambda y: tf.concat([y, y], 1)[:, 1:-2, ::2],
        lambda y: y * tf.sigmoid(conv(tf.reduce_mean(y, [1, 2], keepdims=True))),
        lambda y: y - tf.reduce_sum(y, -1, keepdims=True),
        lambda y: tf.where(y > 0, y, OTHER) / tf.cast(tf.shape(y)[1], tf.float32),
    ],
)
def test_channels_stay_first_between_convolutions(between):
    assert ops_of(lambda x: conv(between(conv(x))), IMAGES)["Transpose"] == 2


@pytest.mark.parametrize("axes", [[0], [1], [3], [1, 2], [0, 3], [2, 3], [0, 1, 2]])
def test_reductions_behind_a_convolution(axes):
    check(lambda x: [tf.reduce_mean(conv(x), axes, keep) for keep in (False, True)], IMAGES[:, :5, :4])


def test_a_dense_layer_on_sequences_needs_no_reshapes():
    assert ops_of(lambda x: tf.tensordot(x, FILTERS[0, 0], 1) + BETA, X) == {"MatMul": 1, "Add": 1}


@pytest.mark.parametrize(
    "build",
    [
        lambda x: tf.reshape(tf.reshape(x, [-1, 6]) @ FILTERS[0, 0], [6, -1, 6]),
        lambda x: tf.reshape(tf.reshape(x, [-1, 3]) @ FILTERS[0, 0, :3, :3], tf.shape(x)),
        lambda x: tf.reshape(x @ FILTERS[0, 0], [-1, 6, 2, 3]) + BETA.reshape(2, 3),
        lambda x: tf.reshape(x @ FILTERS[0, 0], [-1, 6, 2, 3]) + BETA[:3],
        lambda x: tf.reshape(x @ FILTERS[0, 0], [-1, 6, 6, 1]) + BETA,
    ],
)
def test_other_reshapes_around_a_product(build):
    assert ops_of(build, X)["Reshape"]
