from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import check, sample

raw = tf.raw_ops


def slopes(function, *inputs):
    y = function(*inputs)
    return tf.gradients(y, list(inputs), tf.sin(y) + 2)


def test_activations():
    functions = tf.nn.leaky_relu, tf.nn.elu, tf.nn.selu, tf.nn.softplus, tf.nn.softsign
    x = np.append(sample("float32", 9), np.float32([0, -100, 100]))
    check(lambda x: [slopes(function, x) for function in functions], x, export=True)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_pooling(padding):
    def build(x):
        window = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 1, 1], "padding": padding}
        pools = [partial(pool, **window) for pool in (tf.nn.max_pool2d, tf.nn.avg_pool2d)]
        pools.append(lambda x: raw.MaxPoolV2(input=x, **window))
        pools.append(lambda x: tf.nn.avg_pool3d(x[..., None], 2, 1, padding))
        return [slopes(pool, x) for pool in pools]

    check(build, np.maximum(sample("float32", 2, 6, 5, 3), 0), export=True)  # zeros tie


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("op", [raw.FusedBatchNorm, raw.FusedBatchNormV2, raw.FusedBatchNormV3])
def test_batch_norm(op, is_training):
    def normalized(x, scale, offset):
        statistics = {"mean": [0.5, 0, -1], "variance": [1, 2, 0.5]}
        return op(x=x, scale=scale, offset=offset, **statistics, is_training=is_training)[0]

    inputs = sample("float32", 2, 4, 2, 3), sample("float32", 3), sample("float32", 3, seed=1)
    check(partial(slopes, normalized), *inputs, tolerance=1e-4)


@pytest.mark.parametrize("shapes", [[(3, 4), (3, 1)], [(1, 4), (1, 4)], [(4,), (2, 1, 4)], [(), (3,)]])
def test_gradients_of_broadcasts_export(shapes):
    def build(x, y):
        return slopes(tf.multiply, x, y), list(raw.BroadcastGradientArgs(s0=tf.shape(x), s1=tf.shape(y)))

    check(build, *(sample("float32", *shape) for shape in shapes), export=True)
