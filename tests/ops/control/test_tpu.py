"""Graphs that are wrapped for a TPU give what the bare computation gives."""

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import Case, assert_same, check_refuses, sample
from tensorflow.python.tpu.ops import tpu_ops

tpu, X = tf.compat.v1.tpu, sample("float32", 4, 6)


def network(x):
    return tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, tf.nn.softmax(y) * x), (0, x))[1]


def through_a_function(x):
    def on_tpu(x):
        return tpu.rewrite(network, [x])

    function = tf.function(on_tpu, autograph=False).get_concrete_function(x)
    function.add_to_graph()
    core = tpu_ops.tpu_ordinal_selector()
    return tf.raw_ops.TPUPartitionedCall(args=[x], device_ordinal=core, Tout=[tf.float32], f=function)


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda x: tpu.rewrite(lambda x: tpu.cross_replica_sum(network(x)), [x]),
        lambda x: tpu.batch_parallel(network, [x], num_shards=2),
        through_a_function,
    ],
)
def test_wrapped(wrapped):
    case, (want,) = Case(wrapped, [X], "static"), Case(network, [X], "static").tensorflow()
    assert_same(case.tfthaw()[0], want)
    assert_same(case.exported()[0], want)


def test_partitions():
    def build(x):
        parts = tf.raw_ops.TPUPartitionedOutputV2(inputs=x, num_splits=6, partition_dims=[2, 3])
        return parts[1], tf.raw_ops.TPUPartitionedInputV2(inputs=parts, partition_dims=[2, 3])

    part, whole = Case(build, [X], "static").tfthaw()
    np.testing.assert_array_equal(part, X[:2, 2:4])
    np.testing.assert_array_equal(whole, X)


def test_replicas_that_exchange_values_are_refused():
    def build(x):
        return tpu.replicate(tpu.cross_replica_sum, [[x], [x]])

    check_refuses(build, X, match="exchange values")
