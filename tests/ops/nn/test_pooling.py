import random

import numpy as np
import pytest
import tensorflow as tf
from support.layouts import check_layouts
from support.oracle import SHAPES, Case, check, check_rejects, sample

raw = tf.raw_ops


def random_case(seed, rank, dtypes):
    rng = random.Random(seed)
    ksize, strides = ([1, *(rng.choice([1, 2, 2, 3, 4]) for _ in range(rank)), 1] for _ in range(2))
    padding = rng.choice(["SAME", "VALID"])
    image = [(1 if padding == "SAME" else k) + rng.randint(0, 6) for k in ksize[1:-1]]
    x = sample(rng.choice(dtypes), rng.choice([0, 1, 2, 2]), *image, rng.choice([3, 16]))
    return x, {"ksize": ksize, "strides": strides, "padding": padding}


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    ("pool", "rank", "dtypes"),
    [
        (raw.MaxPool, 2, ["float32", "float32", "float16", "float64", "int32", "uint8"]),
        (lambda input, **attrs: raw.AvgPool(value=input, **attrs), 2, ["float32", "float32", "float64"]),
        (raw.MaxPool3D, 3, ["float32"]),
        (raw.AvgPool3D, 3, ["float32"]),
    ],
)
def test_pooling(pool, rank, dtypes, seed):
    x, attrs = random_case(seed, rank, dtypes)
    check_layouts(lambda x, **more: pool(input=x, **more), x, attrs, export=seed < 2)


def test_other_forms_of_max_pooling():
    def build(x, ksize):
        pads, over_channels = [0, 0, 1, 2, 0, 1, 0, 0], [1, 1, 1, 2]
        return [
            raw.MaxPool(
                input=x, ksize=[1, 3, 2, 1], strides=[1] * 4, padding="EXPLICIT", explicit_paddings=pads
            ),
            raw.MaxPool(input=x, ksize=over_channels, strides=over_channels, padding="VALID"),
            raw.MaxPoolV2(input=x, ksize=ksize, strides=[1, 2, 1, 1], padding="SAME"),
        ]

    check(build, sample("float32", 2, 5, 6, 4), np.int32([1, 2, 3, 1]), shapes=SHAPES)


@pytest.mark.parametrize("pool", [tf.nn.max_pool2d, tf.nn.avg_pool2d])
def test_a_window_larger_than_the_image(pool):
    x = sample("float32", 1, 2, 4, 2)
    check(lambda x: [pool(x, 3, stride, "VALID") for stride in (1, 3)], x, shapes=["dynamic"])
    check_rejects(lambda x: pool(x, 4, 1, "VALID"), x)


@pytest.mark.parametrize("pool", [tf.nn.max_pool2d, tf.nn.avg_pool2d])
def test_a_vast_window_costs_no_more_than_the_image(pool):
    check(lambda x: pool(x, [2**29, 2], [2, 1], "SAME"), sample("float32", 1, 5, 4, 2))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_max_pooling_passes_over_nan(dtype):
    x = sample(dtype, 1, 6, 6, 2, extremes=True)
    x[0, :2, :2], x[0, 2:4, :2] = np.nan, -np.inf
    check(lambda x: tf.nn.max_pool2d(x, 2, 1, "SAME"), x)


@pytest.mark.parametrize("seed", range(8))
def test_argmax(seed):
    x, attrs = random_case(seed, 2, ["float32", "int32", "float64"])

    def build(x):
        return [[*raw.MaxPoolWithArgmax(input=x, include_batch_in_index=b, **attrs)] for b in (False, True)]

    check(build, np.round(sample(x.dtype.name, 2, *x.shape[1:])), export=seed < 2)


def test_argmax_of_extremes():
    x = sample("float32", 2, 6, 6, 2, extremes=True)
    x[0, :2, :2], x[1, 0, 0] = -np.inf, np.nan
    check(lambda x: list(tf.nn.max_pool_with_argmax(x, 2, 1, "SAME")), x)


@pytest.mark.parametrize("seed", range(8))
def test_patches_and_dilation(seed):
    x, attrs = random_case(seed, 2, ["float32", "int32", "float64"])
    ksizes = attrs.pop("ksize")
    attrs["rates"] = [1, 2, 3, 1] if attrs["padding"] == "SAME" else [1] * 4
    filters = sample(x.dtype.name, *ksizes[1:3], x.shape[-1])

    def build(x):
        return raw.ExtractImagePatches(images=x, ksizes=ksizes, **attrs), raw.Dilation2D(
            input=x, filter=filters, **attrs
        )

    check(build, x, export=seed < 2)


@pytest.mark.parametrize("seed", range(3))
def test_volume_patches(seed):
    x, attrs = random_case(seed, 3, ["float32", "int64"])
    ksizes = attrs.pop("ksize")
    check(lambda x: raw.ExtractVolumePatches(input=x, ksizes=ksizes, **attrs), x)


@pytest.mark.parametrize("op", [raw.FractionalMaxPool, raw.FractionalAvgPool])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_fractional_pooling(op, dtype):
    def build(x):
        attrs = {"value": x, "pooling_ratio": [1, 1.4, 2.5, 1], "deterministic": True, "seed": 3, "seed2": -4}
        return [
            list(op(pseudo_random=p, overlapping=q, **attrs)) for p in (False, True) for q in (False, True)
        ]

    check(build, sample(dtype, 2, 17, 23, 2))


def test_unseeded_regions_differ_between_calls():
    case = Case(lambda x: tf.nn.fractional_max_pool(x, 1.5)[1], [sample("float32", 1, 90, 4, 1)], "static")
    predict = case.compile()
    first, second = (predict(case.feeds)["output0:0"] for _ in range(2))
    assert set(np.diff(first)) == {1, 2}
    assert first.tolist() != second.tolist()
