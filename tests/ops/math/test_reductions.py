import numpy as np
import pytest
import tensorflow as tf
from support.oracle import COMPLEX, FLOATS, SHAPES, SIGNED, UNSIGNED, Case, check, check_rejects, sample

raw = tf.raw_ops
DYNAMIC = ("dynamic",)
AXES = [([], False), ([0], False), ([-1], True), ([0, 2], False), ([0, 1, 2], False)]


def reductions(names):
    return lambda x: [
        getattr(raw, name)(input=x, axis=np.int32(axes), keep_dims=keep)
        for name in names.split()
        for axes, keep in AXES
    ]


@pytest.mark.parametrize("dtype", FLOATS + SIGNED + UNSIGNED)
def test_reductions(dtype):
    x = sample(dtype, 3, 4, 2, extremes=True)
    check(reductions("Sum Mean Prod Max Min"), x, export=dtype != "bfloat16")


@pytest.mark.parametrize("shape", [(2, 3, 0), (0, 3, 2)])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int16", "int32", "uint32", "uint64"])
def test_reductions_of_nothing(dtype, shape):
    check(reductions("Sum Mean Prod Max Min"), sample(dtype, *shape))


@pytest.mark.parametrize("shape", [(2, 3, 2), (2, 3, 0)])
def test_reductions_of_truth_and_complex_numbers(shape):
    check(reductions("All Any"), sample("bool", *shape), shapes=SHAPES, export=True)
    for dtype in COMPLEX:
        check(reductions("Sum Prod Mean EuclideanNorm"), sample(dtype, *shape), shapes=DYNAMIC)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32"])
def test_norms(dtype):
    check(reductions("EuclideanNorm"), sample(dtype, 3, 4, 2), shapes=DYNAMIC, export=True)
    if dtype in FLOATS:
        check(tf.nn.l2_loss, sample(dtype, 3, 4), export=True)


def test_a_long_sum_keeps_its_digits():
    x = np.full((2, 1_000_000), 0.1, np.float32)
    total, mean = Case(lambda x: [tf.reduce_sum(x), tf.reduce_mean(x, 1)], [x], "dynamic").tfthaw()
    np.testing.assert_allclose([total, *mean], [200_000, 0.1, 0.1], rtol=1e-6)
    (mean,) = Case(lambda x: tf.reduce_mean(x, [1, 2]), [x.reshape(2, 1000, 1000)], "dynamic").tfthaw()
    np.testing.assert_allclose(mean, 0.1, rtol=1e-5)


def test_axes_that_are_given_in_the_run():
    x = sample("float32", 2, 3, 4)
    check(
        lambda x, axes: [tf.reduce_max(x, axes), tf.argmax(x, axes[0])], x, np.int32([-1, 0]), shapes=SHAPES
    )
    for axes in ([3], [-4], [1, -2]):
        check_rejects(tf.reduce_sum, x, np.int32(axes))


@pytest.mark.parametrize("dtype", [*FLOATS, *SIGNED, *UNSIGNED, "bool"])
def test_arg_extremes(dtype):
    def build(x):
        return [
            find(x, axis, kind)
            for find in (tf.argmax, tf.argmin)
            for axis, kind in ((0, "int32"), (-1, "int64"))
        ]

    x = sample(dtype, 4, 5, extremes=True)
    if dtype in FLOATS:
        x[0, 0] = x[2] = np.nan
    check(build, x, shapes=DYNAMIC, export=dtype != "bfloat16")


def test_nothing_has_no_arg_extreme():
    check(lambda x: tf.argmax(x, 1), sample("float32", 0, 2))
    check_rejects(lambda x: tf.argmax(x, 0), sample("float32", 0, 2))


def scans(*names):
    return lambda x: [
        getattr(raw, name)(x=x, axis=axis, exclusive=exclusive, reverse=reverse)
        for name in names
        for axis, exclusive, reverse in [
            (0, False, False),
            (-1, True, False),
            (1, False, True),
            (0, True, True),
        ]
    ]


@pytest.mark.parametrize(
    "dtype", ["float16", "float32", "float64", "int8", "int32", "int64", "uint64", "complex64"]
)
def test_scans(dtype):
    x = sample(dtype, 3, 5, extremes=dtype != "complex64")
    check(scans("Cumsum", "Cumprod"), x, shapes=DYNAMIC, export=dtype != "complex64")


def test_cumulative_logsumexp():
    x = 30 * sample("float32", 3, 7)
    x[0, :2] = x[1, 0] = -np.inf
    check(scans("CumulativeLogsumexp"), x, export=True)


def test_scans_of_nothing_and_along_no_axis():
    check(scans("Cumsum", "Cumprod", "CumulativeLogsumexp"), sample("float32", 0, 2), export=True)
    for scan in (tf.cumsum, tf.math.cumprod):
        check_rejects(scan, sample("float32", 2), np.int32(1), match="(?i)axis.* (range|bounds)")
