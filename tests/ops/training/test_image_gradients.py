"""The gradients of resizing, and of convolutions by their filter."""

import pytest
import tensorflow as tf
from support.oracle import Case, assert_same, check, check_rejects, sample

raw = tf.raw_ops


def slopes(y, by):
    return tf.gradients(y, by, tf.sin(tf.stop_gradient(y)))


@pytest.mark.parametrize(
    ("size", "shapes"), [((7, 3), "static"), pytest.param((1, 10), "dynamic", marks=pytest.mark.slow)]
)
def test_resizing(size, shapes):
    def build(x):
        ways = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
        ops = raw.ResizeBilinear, raw.ResizeBicubic, raw.ResizeNearestNeighbor
        results = [resize(images=x, size=size, **way) for resize in ops for way in ways]
        results += [tf.image.resize(x, size, kernel, antialias=True) for kernel in ("lanczos3", "bilinear")]
        return [slopes(y, x) for y in results]

    check(build, sample("float32", 2, 4, 5, 3), shapes=[shapes], export=shapes == "static", tolerance=1e-4)


def test_crops_and_mirrored_borders():
    def build(x):
        boxes = [[0.1, 0.2, 0.9, 1.3], [1.0, 0.5, -0.2, 0.0], [0, 0, 1, 1]]
        results = [tf.image.crop_and_resize(x, boxes, [1, 0, 1], [4, 3], m) for m in ("bilinear", "nearest")]
        results += [tf.pad(x, [[0, 0], [2, 1], [0, 3], [1, 1]], mode) for mode in ("REFLECT", "SYMMETRIC")]
        return [slopes(y, x) for y in results]

    check(build, sample("float32", 2, 4, 5, 3), shapes=["dynamic"], export=True, tolerance=1e-4)


@pytest.mark.parametrize(
    ("dtype", "batch"), [("float32", 2), pytest.param("float64", 1, marks=pytest.mark.slow), ("float32", 0)]
)
def test_filters(dtype, batch):
    def build(x, filters):
        results = [
            tf.nn.conv2d(x, filters, 2, "SAME"),
            tf.nn.conv2d(x, filters, [1, 2], [[0, 0], [1, 2], [0, 1], [0, 0]]),
            tf.nn.conv2d(x, filters, 1, "VALID"),
            tf.nn.conv2d_transpose(x[..., :2], filters, tf.shape(x), 1, "SAME"),
            tf.nn.conv3d(x[:, None], filters[None], [1, 1, 2, 1, 1], "SAME"),
        ]
        if batch:  # for none, TensorFlow leaves the result uninitialized
            results.append(tf.nn.depthwise_conv2d(x, filters, [1, 2, 2, 1], "SAME"))
        return [slopes(y, filters) for y in results]

    inputs = sample(dtype, batch, 6, 5, 3), sample(dtype, 3, 2, 3, 2) / 8
    check(build, *inputs, tolerance=2e-4 if dtype == "float32" else 1e-9, shapes=["dynamic"])
    if batch == 2:
        check(build, *inputs, tolerance=2e-4, shapes=["static"], export=True)


def test_dilated_and_grouped_filters():
    """TensorFlow has no CPU kernel for these. The gradient of a linear function gives back its value."""

    def build(x, filters):
        y = tf.nn.conv2d(x, filters, 1, "SAME", dilations=2)
        return tf.reduce_sum(slopes(y, filters)[0] * filters), tf.reduce_sum(tf.sin(y) * y)

    got, want = Case(
        build, [sample("float64", 2, 6, 5, 4), sample("float64", 3, 2, 2, 6)], "dynamic"
    ).tfthaw()
    assert_same(got, want)


def test_a_gradient_of_the_wrong_size_is_rejected():
    def build(x, slope):
        return raw.Conv2DBackpropFilter(
            input=x, filter_sizes=[2, 2, 1, 1], out_backprop=slope, strides=[1] * 4, padding="VALID"
        )

    check_rejects(build, sample("float32", 1, 3, 4, 1), sample("float32", 1, 3, 2, 1), match="does not fit")
