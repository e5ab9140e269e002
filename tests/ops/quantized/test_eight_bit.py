import numpy as np
import pytest
import tensorflow as tf
from support.oracle import check, check_refuses, sample

raw = tf.raw_ops
WINDOW = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 1, 1]}


def quantized(x):
    return tuple(tf.quantization.quantize(x, tf.reduce_min(x), tf.reduce_max(x), tf.quint8, "MIN_FIRST"))


def call(name, *arguments, **attrs):
    """By position, since these ops name the same inputs in many ways."""
    return tuple(getattr(raw, name).__wrapped__(*arguments, **attrs))


def binary(name, x, y, **attrs):
    (x, *x_range), (y, *y_range) = quantized(x), quantized(y)
    return call(name, x, y, *x_range, *y_range, **attrs)


def with_narrowed(wide):
    used = call("RequantizationRange", *wide)
    return (
        wide,
        call("Requantize", *wide, *used, tf.quint8),
        call("QuantizeDownAndShrinkRange", *wide, tf.quint8),
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "first", "second", "attrs"),
    [
        ("QuantizedMatMul", (5, 7), (3, 7), {"transpose_b": True}),
        ("QuantizedConv2D", (2, 6, 5, 3), (3, 2, 3, 4), {"strides": [1, 2, 2, 1], "padding": "SAME"}),
        ("QuantizedConv2D", (1, 6, 5, 3), (3, 3, 3, 4), {"strides": [1, 1, 1, 1], "padding": "VALID"}),
        ("QuantizedBiasAdd", (9, 4, 5), (5,), {"out_type": tf.qint32}),
        *(
            (name, (9, 5), other, {})
            for name in ("QuantizedAdd", "QuantizedMul")
            for other in [(9, 5), (5,), ()]
        ),
    ],
)
def test_arithmetic(name, first, second, attrs, seed):
    inputs = sample("float32", *first, seed=seed), sample("float32", *second, seed=seed + 9) / 3
    check(lambda x, y: with_narrowed(binary(name, x, y, **attrs)), *inputs, shapes=["static"])


@pytest.mark.parametrize("seed", range(3))
def test_activations_pooling_and_moves(seed):
    def build(x, y):
        x, y = quantized(x), quantized(y)
        pools = [
            call(name, *x, **WINDOW, padding=padding)
            for name in ("QuantizedMaxPool", "QuantizedAvgPool")
            for padding in ("SAME", "VALID")
        ]
        joined = call("QuantizedConcat", 3, *map(list, zip(x, y, strict=True)))
        moved = call("QuantizedReshape", x[0], [-1, 3], *x[1:])
        return pools, joined, moved, call("QuantizedRelu", *x), call("QuantizedRelu6", *x)

    check(build, 3 * sample("float32", 2, 6, 5, 3, seed=seed), sample("float32", 2, 6, 5, 2, seed=seed))


@pytest.mark.parametrize("scales", [False, True])
def test_batch_norm(scales):
    def build(x, numbers):
        parts = [x, numbers[0], tf.abs(numbers[1]) + 0.5, numbers[2], numbers[3]]
        inputs = [item for part in parts for item in quantized(part)]
        return call("QuantizedBatchNormWithGlobalNormalization", *inputs, tf.qint32, 1e-3, scales)

    check(build, sample("float32", 2, 3, 3, 6), sample("float32", 4, 6))


def test_other_widths_are_refused():
    x = np.int32([1, 2])
    check_refuses(
        lambda x: call("QuantizedRelu", tf.bitcast(x, tf.qint32), -1.0, 1.0, tf.qint32), x, match="quint8"
    )
