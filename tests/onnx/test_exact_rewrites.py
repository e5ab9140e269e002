"""Graphs just beside a pattern that tfthaw or ONNX Runtime rewrites give TensorFlow's numbers."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import Case, check, sample

from fuzz.rewrites.compare import RejectedError, difference, findings
from fuzz.rewrites.patterns import PATTERNS

X, ONES = sample("float32", 8, 8), np.ones((8, 8), np.float32)
INT64 = np.iinfo(np.int64)


def check_digits(build, *inputs):
    """With no absolute tolerance, which would hide errors in small numbers."""
    for shapes in ("static", "dynamic"):
        case = Case(build, inputs, shapes)
        for way in (case.tfthaw, case.exported):
            for got, want in zip(way(), case.tensorflow(), strict=True):
                np.testing.assert_allclose(got, want, rtol=1e-4, atol=0, strict=True)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_seeded_changes_to_each_pattern(pattern, tmp_path):
    compared = 0
    for seed in range(8):
        try:
            assert not findings(seed, tmp_path, pattern)
        except RejectedError:
            continue
        compared += 1
    assert compared >= 3


def test_the_fuzzer_tells_errors_from_rounding():
    want = np.float32([1e-9, 2e-9, np.nan])
    assert not difference(want * np.float32(1 + 1e-6), want, want)
    for wrong in (want * np.float32(1.001), want * 0, np.nan_to_num(want), want[:2], want.astype(float)):
        assert difference(wrong, want, want)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_float_range_has_the_length_that_its_dtype_gives(dtype):
    bounds = itertools.product([0, 0.1], [0.6, 1, 2.1], [0.01, 0.1, 0.3])
    ranges = [[dtype(number) for number in three] for three in bounds]
    check(lambda x: [tf.raw_ops.Shape(input=x > tf.range(*r)) for r in ranges], X[:, :1].astype(dtype))


@pytest.mark.parametrize(
    "use",
    [
        lambda p, ones: p,
        lambda p, ones: tf.math.log(p * ones),
        lambda p, ones: tf.math.log(p + 1e-12),
        lambda p, ones: tf.nn.softmax(p * 1e7),
        lambda p, ones: tf.cond(ones[0, 0] > 0, lambda: p, lambda: ones),
        lambda p, ones: tf.while_loop(lambda i, s: i < 2, lambda i, s: (i + 1, tf.sqrt(s)), (0, p))[1],
    ],
)
@pytest.mark.parametrize("small", [tf.sigmoid, lambda x: -tf.nn.silu(x), lambda x: -tf.nn.gelu(x / 4 - 1)])
def test_small_numbers_keep_their_digits(small, use):
    check_digits(lambda x, ones: use(small(x), ones), X / 4 - 20, ONES)


def test_small_probabilities_keep_their_digits_in_a_product():
    check_digits(lambda x: tf.sigmoid(x) @ ONES, X - 25)


@pytest.mark.parametrize(
    ("start", "limit"),
    [(0, INT64.max), (-3, INT64.max - 1), (2, INT64.min), (INT64.max - 2, INT64.max), (2**32 + 1, 3)],
)
@pytest.mark.parametrize("counted_as", [tf.int64, tf.int32])
def test_loops_near_the_limits_of_their_counters(start, limit, counted_as):
    def loop(start, count, limit):
        def goes_on(i, k):
            return (i < count) & (tf.cast(tf.cast(k, counted_as), tf.int64) <= limit)

        return tf.while_loop(goes_on, lambda i, k: (i + 1, k + 1), (np.int64(0), start))

    def build(fed_start, count, fed_limit):
        return [loop(a, count, b) for a in (fed_start, np.int64(start)) for b in (fed_limit, np.int64(limit))]

    check(build, *np.int64([start, 5, limit]), shapes=["static"], export=True)


def normalised(d, exponent=2):
    return d / tf.sqrt(tf.reduce_mean(d**exponent, -1, keepdims=True) + 1e-5) * X[0] + X[1]


def conv(x):
    return tf.nn.conv2d(x[None, None], np.abs(X)[None, None], 1, "SAME")


@pytest.mark.parametrize(
    ("build", "x"),
    [
        (lambda x: normalised(tf.reduce_mean(x, -1, keepdims=True) - x), X),
        (lambda x: normalised(x - tf.reduce_mean(x, -1, keepdims=True), 4), X),
        (lambda x: normalised(x, 4), X),
        (lambda x: (x * 1e-20) @ (x * 1e-20), np.abs(X) * 1e20),
        (lambda x: tf.matmul(x / 1e4, x * 1e-4, transpose_b=True), np.abs(X) * 1e20),
        (lambda x: (x @ x) * 1e-30 * 1e-30, np.abs(X) * 1e18),
        (lambda x: (x @ x) / 0, X.astype(np.float64)),
        (lambda x: conv(x) * 1e25 * 1e15, np.abs(X) * 1e-25),
        (lambda x: conv(x) * 1e-23 * 1e-23, np.abs(X) * 1e30),
        (lambda x: conv(x) + 2.0**23 - 2.0**23, np.abs(X)),
        (lambda x: tf.gather(x, tf.range(tf.shape(x)[1] - 1, -1, -1), axis=1), X),
        (lambda x: -tf.tile(tf.reshape(x, [-1, 1]), [1, 0]), X),
        (lambda x: x * (1 + 1e-9) - x, X.astype(np.float64)),
        (lambda x: x + 1e-50, np.zeros(3)),
        (lambda x: 1 / (x + 0), np.float32([-0.0, 0.0])),
        (lambda x: 1 / tf.where(x > 0, x, x * 3), np.float32([-0.0, 0.0])),
    ],
)
def test_near_misses(build, x):
    check_digits(build, x)


def test_any_size_fits_beside_an_empty_axis():
    def build(x, width):
        return tf.raw_ops.Shape(input=tf.reshape(x, [tf.shape(x)[0], width]))

    check(lambda x, width: build(tf.reshape(x, [-1, 8]), width), X[:0], np.int32(3), export=True)
