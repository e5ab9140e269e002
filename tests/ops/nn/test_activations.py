import numpy as np
import pytest
import tensorflow as tf
from support.oracle import FLOATS, SHAPES, check, check_rejects, sample

raw = tf.raw_ops


@pytest.mark.parametrize("dtype", FLOATS)
def test_activations(dtype):
    ops = raw.Relu, raw.Relu6, raw.LeakyRelu, raw.Elu, raw.Selu, raw.Softplus, raw.Softsign
    x = sample(dtype, 5, 9, extremes=True)
    x[0, :4] = [100, -100, 20, -20]
    check(lambda x: [*(op(features=x) for op in ops), raw.LeakyRelu(features=x, alpha=-1.5)], x)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "int64"])
def test_integer_relu(dtype):
    check(lambda x: [raw.Relu(features=x), raw.Relu6(features=x)], sample(dtype, 20, extremes=True))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(7,), (2, 3, 5), (0, 4), (3, 0)])
def test_softmax(dtype, shape):
    check(lambda x: [raw.Softmax(logits=x), raw.LogSoftmax(logits=x)], sample(dtype, *shape))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [3, 40])
def test_softmax_of_extremes(dtype, width):
    x = sample(dtype, 6, width)
    x[0, 1], x[1, 1], x[2, 1], x[3], x[4, 0], x[5] = np.nan, np.inf, -np.inf, -np.inf, 1e30, -1e9
    check(lambda x: [raw.Softmax(logits=x), raw.LogSoftmax(logits=x)], x)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 3), (2, 3, 4, 3), (0, 3, 2, 2, 3)])
def test_bias(dtype, shape):
    def build(x, bias):
        layouts = ("NHWC", "NCHW")[: len(shape) - 1]
        added = [raw.BiasAdd(value=x, bias=bias, data_format=layout) for layout in layouts]
        summed = [raw.BiasAddGrad(out_backprop=x, data_format=layout) for layout in layouts]
        return added, summed, raw.BiasAddV1(value=x, bias=bias)

    check(
        build,
        sample(dtype, *shape),
        sample(dtype, 3),
        shapes=SHAPES,
        tolerance=2e-2 if dtype == "float16" else None,
    )


def test_a_bias_does_not_broadcast():
    check_rejects(tf.nn.bias_add, sample("float32", 2, 3), sample("float32", 1))


def test_gradients():
    def build(g, x):
        return raw.ReluGrad(gradients=g, features=x), raw.Relu6Grad(gradients=g, features=x)

    check(build, sample("float32", 30, seed=1), 3 * sample("float32", 30, extremes=True), export=True)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("rows", [0, 4])
def test_losses(dtype, rows):
    def build(x, soft, hard):
        return [
            *raw.SoftmaxCrossEntropyWithLogits(features=x, labels=soft),
            *raw.SoftmaxCrossEntropyWithLogits(features=x, labels=soft[:1]),
            *raw.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=hard),
        ]

    soft = abs(sample(dtype, rows, 5, seed=1))
    check(build, sample(dtype, rows, 5), soft, np.int32([4, 0, 2, 2][:rows]), export=dtype == "float32")


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range(label):
    def build(x, labels):
        return list(raw.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=labels))

    check_rejects(build, sample("float32", 2, 3), np.int64([0, label]), match=f"label {label}")
