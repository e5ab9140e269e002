"""Host kernels that share their work in parts, or take another way for a large input."""

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import Case, assert_same, check, check_rejects, sample

from tfthaw.runtime import parallel
from tfthaw.runtime.large import LARGE_INPUT

DYNAMIC = ["dynamic"]


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(parallel, "PART_ELEMENTS", 40)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_random_numbers(small_parts, dtype):
    def build(seed):
        draws = (
            tf.random.stateless_uniform,
            tf.random.stateless_normal,
            tf.random.stateless_truncated_normal,
        )
        integers = [tf.random.stateless_uniform([301], seed, -5, 2**30, kind) for kind in ("int32", "int64")]
        return [draw([1003], seed, dtype=dtype) for draw in draws], integers

    check(build, np.int32([3, 4]), shapes=DYNAMIC)


def test_a_counter_carries_between_parts(small_parts):
    def build(key, counter):
        return tf.raw_ops.StatelessRandomUniformV2(shape=[400], key=key, counter=counter, alg=1)

    check(build, np.uint64([2**64 - 1]), np.uint64([2**64 - 30, 2**64 - 1]), shapes=DYNAMIC, tolerance=0)


def test_classes(small_parts):
    logits = sample("float32", 3, 30, extremes=True)
    for given, count in ((logits, 4), (logits, 0), (logits[:0], 4)):
        check(
            lambda x, n: tf.random.stateless_categorical(x, n, [1, 2]), given, np.int32(count), shapes=DYNAMIC
        )


def test_a_long_shuffle_without_a_seed():
    x = np.arange(2000).reshape(-1, 2)
    (shuffled,) = Case(lambda x: tf.raw_ops.RandomShuffle(value=x), [x], "dynamic").tfthaw()
    assert (shuffled != x).any()
    assert_same(shuffled[shuffled[:, 0].argsort()], x)


@pytest.mark.parametrize("length", [64, 50])
def test_transforms_in_single_precision(length):
    def build(x, z):
        return (
            tf.signal.rfft(x, [length]),
            tf.signal.rfft2d(x, [8, length]),
            tf.signal.fft(z),
            tf.signal.fft2d(z),
        )

    rows = LARGE_INPUT // 500
    check(
        build, sample("float32", rows, 10, 60) / 8, sample("complex64", rows, 10, length) / 8, shapes=DYNAMIC
    )


@pytest.mark.parametrize("first", [0, complex(-np.inf, 1), complex(0, np.nan)])
def test_complex_exponentials(first):
    z = sample("complex64", LARGE_INPUT)
    z[0] = first
    check(tf.exp, z, shapes=DYNAMIC)


def test_batches_of_matrices(small_parts):
    def build(x, y):
        values = tf.linalg.svd(x, compute_uv=False), tf.linalg.eigvalsh(x)
        return tf.linalg.inv(x), tf.linalg.solve(x, y, adjoint=True), tf.linalg.qr(y), values

    x, y = sample("float64", 2, 5, 3, 3), sample("float64", 2, 5, 3, 2)
    check(build, x, y, shapes=DYNAMIC)
    x[1, 3] = 0
    check_rejects(tf.linalg.inv, x, match="not invertible", export=False)
