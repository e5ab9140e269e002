"""The forms that convolutions take in a run, and in no file."""

from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import Case, assert_same, check, sample

import tfthaw
from tfthaw.onnx.legalize import narrow_convolutions
from tfthaw.onnx.serialize import Serializer


@pytest.fixture
def written(monkeypatch):
    """How many nodes of each type the sessions get, outside any branch."""
    counts, write = Counter(), Serializer.write

    def counting(*arguments):
        model = write(*arguments)
        counts.update(node.op_type for node in model.graph.node)
        return model

    monkeypatch.setattr(Serializer, "write", counting)
    return counts


def narrow(random):
    """A convolution with few outputs, and the size of an image that it takes."""
    outputs, depth = random.choice([1, 1, 2, 3]), random.integers(1, 5)
    taps, strides = random.permuted([(random.integers(7, 12), random.integers(1, 4)), (1, 1)], axis=1)
    strides = strides + random.integers(2, size=2)
    filters, bias = sample("float32", *taps, depth, outputs), sample("float32", outputs)
    padding = [[0, 0], *random.integers(4, size=(2, 2)).tolist(), [0, 0]]
    padding = "VALID" if random.random() < 0.3 else padding

    def build(x):
        x = tf.ensure_shape(x, [None, None, None, depth])
        return tf.nn.conv2d(x, filters, strides.tolist(), padding) + bias

    return build, (2, *random.integers(80, 90, 2), depth)


@pytest.mark.parametrize("seed", range(8))
def test_neighbouring_pixels_fill_the_channels_of_a_narrow_convolution(seed, monkeypatch, written):
    monkeypatch.setattr(narrow_convolutions, "LEAST_WORK", 0)
    random = np.random.default_rng(seed)
    build, shape = narrow(random)
    x = sample("float32", *shape)
    check(build, x, shapes=["static"], tolerance=1e-4)
    assert written["If"] == 1

    case = Case(build, [x], "dynamic")
    function, spoiled = case.compile(), x.copy()
    spoiled[0, 40, 40], spoiled[1, 9, 70] = np.nan, np.inf
    small = [x[:, : random.integers(14), : random.integers(14)] for _ in range(12)]
    for image in (x, spoiled, x[:0], *small):
        case.feeds = {"input0:0": image}
        try:
            (wanted,) = case.tensorflow()
        except tf.errors.InvalidArgumentError:
            with pytest.raises(tfthaw.ExecutionError, match="window is larger"):
                function(image)
        else:
            assert_same(*function(image).values(), wanted, 1e-4, str(image.shape))


def test_a_convolution_without_outputs_is_not_a_narrow_one():
    filters = np.zeros((3, 3, 2, 0), "f")
    case = Case(lambda x: tf.nn.conv2d(x, filters, 1, "SAME"), [sample("float32", 1, 9, 9, 2)], "dynamic")
    assert case.tfthaw()[0].shape == (1, 9, 9, 0)


def test_an_image_of_unknown_size_is_not_copied_to_guard_its_convolutions(written):
    def build(x):
        x = tf.nn.conv2d(
            tf.ensure_shape(x, [None, None, None, 3]), sample("float32", 3, 3, 3, 16), 1, "VALID"
        )
        return tf.nn.avg_pool2d(x, 2, 2, "VALID")

    check(build, sample("float32", 2, 9, 8, 3), shapes=["dynamic"], tolerance=1e-4)
    assert written["Conv"] == 1
    assert not written.keys() & {"Pad", "Slice", "If"}
