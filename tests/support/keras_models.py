"""Exports a Keras model of either generation, and compares tfthaw with TensorFlow on that export."""

import importlib

import numpy as np
import tensorflow as tf
from support.oracle import assert_same

import tfthaw

GENERATIONS = ("keras", "tf_keras")


def seeded_keras(generation):
    keras = importlib.import_module(generation)
    keras.utils.set_random_seed(0)
    return keras


def perturb(model):
    """Fresh biases, scales and statistics are all zeros or ones, which would hide faults."""
    rng = np.random.default_rng(0)
    for variable in model.weights:
        value = np.asarray(variable.numpy())
        if value.dtype == np.float32 and value.size and np.ptp(value) == 0:
            variable.assign(value + rng.uniform(-0.2, 0.2, value.shape).astype(np.float32))


def compare_export(model, folder, batches, tolerance):
    model.export(str(folder))
    loaded = tf.saved_model.load(str(folder))
    predict = tfthaw.load(folder).compile("serving_default")
    for feeds in batches:
        wanted = loaded.signatures["serving_default"](**{key: tf.constant(x) for key, x in feeds.items()})
        results = predict(feeds)
        assert results.keys() == wanted.keys()
        for key, want in wanted.items():
            assert_same(results[key], want.numpy(), tolerance, key)
