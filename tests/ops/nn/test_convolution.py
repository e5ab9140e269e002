import random
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from support.layouts import check_edited, check_layouts
from support.oracle import SHAPES, check, check_rejects, sample

raw = tf.raw_ops


def random_geometry(rng, rank, paddings=("SAME", "VALID")):
    """Image size, filter size and attributes, with the channels last."""
    taps = [rng.randint(1, 4) for _ in range(rank)]
    strides, rates = ([1, *(rng.choice([1, 1, 2, top]) for _ in taps), 1] for top in (5, 3))
    if rank == 3:  # TensorFlow's shape function mixes up the axes of the dilations
        rates[1:4] = [rates[1]] * 3
        # Without oneDNN, its kernel pads by a negative amount where a stride outruns the window.
        strides[1:4] = [min(stride, k + 1) for stride, k in zip(strides[1:4], taps, strict=True)]
    attrs = {"strides": strides, "dilations": rates, "padding": rng.choice(paddings)}
    if attrs["padding"] == "EXPLICIT":
        attrs["explicit_paddings"] = [0, 0, *(rng.randint(0, 3) for _ in range(2 * rank)), 0, 0]
    least = [
        1 if attrs["padding"] == "SAME" else (k - 1) * r + 1 for k, r in zip(taps, rates[1:], strict=False)
    ]
    return [n + rng.randint(0, 6) for n in least], taps, attrs


def check_filtered(build, inputs, filters, attrs, export=False):
    """Most CPU kernels refuse dilations, so TensorFlow gets a filter with zeros between its taps."""
    rates = attrs["dilations"][1:-1]
    spans = [(taps - 1) * rate + 1 for taps, rate in zip(filters.shape, rates, strict=False)]
    spread = np.zeros((*spans, *filters.shape[-2:]), filters.dtype)
    spread[tuple(slice(None, None, rate) for rate in rates)] = filters
    reference = partial(build, filter=spread, **{**attrs, "dilations": [1] * filters.ndim})
    check_layouts(partial(build, filter=filters), inputs, attrs, export, reference)


@pytest.mark.parametrize("seed", range(24))
def test_conv2d(seed):
    rng = random.Random(seed)
    image, taps, attrs = random_geometry(rng, 2, ("SAME", "SAME", "VALID", "EXPLICIT"))
    dtype, groups = rng.choice(["float32", "float32", "float64", "int32"]), rng.choice([1, 1, 2])
    x, filters = sample(dtype, rng.choice([0, 1, 2, 2]), *image, 3 * groups), sample(dtype, *taps, 3, 4)
    check_layouts(lambda x, **more: raw.Conv2D(input=x, filter=filters, **more), x, attrs, export=seed < 6)


@pytest.mark.parametrize("seed", range(8))
def test_conv3d(seed):
    rng = random.Random(seed)
    image, taps, attrs = random_geometry(rng, 3)
    dtype = ["float32", "float64"][seed % 2]
    x, filters = sample(dtype, 2, *image, 2), sample(dtype, *taps, 2, 3)
    check_filtered(lambda x, **more: raw.Conv3D(input=x, **more), x, filters, attrs)


@pytest.mark.parametrize("seed", range(10))
def test_depthwise(seed):
    rng = random.Random(seed)
    image, taps, attrs = random_geometry(rng, 2, ("SAME", "VALID", "EXPLICIT"))
    attrs["strides"][2] = attrs["strides"][1]
    dtype = ["float32", "float64"][seed % 2]
    x, filters = sample(dtype, 2, *image, 3), sample(dtype, *taps, 3, rng.randint(1, 2))
    check_filtered(lambda x, **more: raw.DepthwiseConv2dNative(input=x, **more), x, filters, attrs)


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("batch", [(2,), (2, 3)])
def test_conv_of_any_rank(rank, batch):
    def build(x, filters):
        strides = [1, *[2] * rank, 1]
        return raw.Conv(input=x, filter=filters, strides=strides, padding="SAME", batch_dims=len(batch))

    check(build, sample("float32", *batch, *[5] * rank, 2), sample("float32", *[2] * rank, 2, 4))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_conv1d_with_a_filter_that_is_fed(dtype):
    x, filters = sample(dtype, 2, 9, 2) / 2, sample(dtype, 3, 2, 4)
    check(lambda x, f: tf.nn.conv1d(x, f, 2, "SAME"), x.astype(filters.dtype), filters, shapes=SHAPES)


def test_bad_convolutions():
    filters = sample("float32", 3, 3, 2, 4)
    check_rejects(lambda x: tf.nn.conv2d(x, filters, 1, "VALID"), sample("float32", 1, 1, 5, 2))
    check_rejects(lambda x: tf.nn.conv2d(x, filters, 1, "VALID"), sample("float32", 1, 5, 5, 3))
    check_rejects(
        lambda x: tf.nn.depthwise_conv2d(x, filters, [1] * 4, "SAME"), sample("float32", 1, 5, 5, 4)
    )


@pytest.mark.parametrize("seed", range(24))
def test_transposed(seed):
    rng = random.Random(seed)
    kind = ["2D", "2D", "3D", "depthwise"][seed % 4]
    rank = 3 if kind == "3D" else 2
    image, taps, attrs = random_geometry(rng, rank, ("SAME", "VALID", "EXPLICIT")[: 5 - rank])
    dtype = rng.choice(["float32", "float32", "float64"])
    if kind == "depthwise":
        attrs["strides"][2] = attrs["strides"][1]
    forward, backward = {
        "2D": (raw.Conv2D, raw.Conv2DBackpropInput),
        "3D": (raw.Conv3D, raw.Conv3DBackpropInputV2),
        "depthwise": (raw.DepthwiseConv2dNative, raw.DepthwiseConv2dNativeBackpropInput),
    }[kind]
    original, filters = sample(dtype, rng.choice([0, 1, 2, 2]), *image, 3), sample(dtype, *taps, 3, 2)
    with tf.Graph().as_default():
        x = sample(dtype, *forward(input=original, filter=filters, **attrs).shape)

    def build(x, original, **more):
        return backward(input_sizes=tf.shape(original), out_backprop=x, **more)

    check_filtered(build, [x, original], filters, attrs, export=seed < 8)


def test_other_ways_to_give_the_size_of_a_transposed_convolution():
    filters, attrs = sample("float32", 3, 3, 3, 2), {"strides": [1, 2, 2, 1], "padding": "SAME"}

    def build(x, original, sizes):
        return [
            raw.Conv2DBackpropInput(input_sizes=[5, 6], filter=filters, out_backprop=x, **attrs),
            raw.Conv2DBackpropInput(input_sizes=sizes, filter=filters, out_backprop=x, **attrs),
            raw.Conv2DBackpropInput(
                input_sizes=tf.shape(original), filter=filters, out_backprop=x, name="v2", **attrs
            ),
            raw.Conv3DBackpropInputV2(
                input_sizes=tf.shape(tf.expand_dims(original, 1, name="original")),
                filter=filters[None],
                out_backprop=x[:, None],
                strides=[1, 1, 2, 2, 1],
                padding="SAME",
            ),
        ]

    def to_other_versions(node):
        if node.name == "v2":
            node.op, node.input[0] = "Conv2DBackpropInputV2", "input1"
        if node.op == "Conv3DBackpropInputV2":
            node.op, node.input[0] = "Conv3DBackpropInput", "original"
            del node.attr["Tshape"], node.attr["data_format"]

    inputs = sample("float32", 2, 3, 3, 2), sample("float32", 2, 6, 5, 3), np.int32([2, 6, 6, 3])
    check_edited(build, *inputs, edit=to_other_versions)


def test_a_transposed_convolution_of_the_wrong_size():
    def build(x, sizes):
        return tf.nn.conv2d_transpose(x, sample("float32", 3, 3, 3, 2), tf.reshape(sizes, [4]), 2)

    check_rejects(build, sample("float32", 2, 3, 3, 2), np.int32([2, 7, 6, 3]), match="cannot give")
