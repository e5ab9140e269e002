import numpy as np
import pytest
import tensorflow as tf
from support.layouts import check_edited
from support.oracle import check, check_rejects, sample

raw = tf.raw_ops


def parameters(channels):
    scale, offset, mean, variance = (sample("float32", channels, seed=seed) for seed in range(4))
    return {"scale": scale, "offset": offset, "mean": mean, "variance": abs(variance) + 0.1}


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize(
    ("op", "dtype", "layout", "shape"),
    [
        (raw.FusedBatchNorm, "float32", "NHWC", (2, 4, 5, 3)),
        (raw.FusedBatchNormV2, "float16", "NHWC", (2, 4, 5, 3)),
        (raw.FusedBatchNormV3, "bfloat16", "NCHW", (2, 3, 4, 5)),
        (raw.FusedBatchNormV3, "float32", "NCHW", (1, 3, 8, 1)),
        (raw.FusedBatchNormV3, "float32", "NHWC", (1, 1, 1, 3)),
        (raw.FusedBatchNormV3, "float32", "NDHWC", (2, 2, 4, 5, 3)),
        (raw.FusedBatchNormV3, "float32", "NCDHW", (2, 3, 4, 5, 2)),
    ],
)
def test_fused_batch_norm(op, dtype, layout, shape, is_training):
    def build(x):
        attrs = {"data_format": layout, "is_training": is_training, **parameters(3)}
        return [
            list(op(x=x, exponential_avg_factor=factor, **attrs)[: 5 if is_training else 3])
            for factor in (1.0, 0.25)
        ]

    check(build, sample(dtype, *shape), export=dtype == "float32")


@pytest.mark.parametrize("is_training", [False, True])
def test_an_empty_batch(is_training):
    def build(x):
        return list(
            raw.FusedBatchNormV3(x=x, is_training=is_training, **parameters(3))[: 1 + 2 * is_training]
        )

    check(build, sample("float32", 0, 2, 2, 3))


@pytest.mark.parametrize("rows", [0, 5])
@pytest.mark.parametrize("centre", [0, 300])
def test_layer_normalization_as_keras_2_writes_it(rows, centre):
    def build(x):
        count = tf.shape(x)[0]
        fills = tf.fill([count], 1.0), tf.fill([count], 0.0)
        return tf.compat.v1.nn.fused_batch_norm(tf.reshape(x, [1, count, 64, 1]), *fills, data_format="NCHW")[
            0
        ]

    check(build, sample("float32", rows, 64) + centre, tolerance=2e-4, export=True)


def test_parameters_do_not_broadcast():
    def build(x):
        return raw.FusedBatchNormV3(x=x, is_training=False, **parameters(1))[0]

    check_rejects(build, sample("float32", 1, 2, 2, 3))


@pytest.mark.parametrize("scales", [False, True])
def test_the_first_batch_norm(scales):
    values = parameters(3)

    def build(x):
        unused = tf.constant(values["scale"], name="scale")
        scale = unused if scales else np.ones(3, np.float32)
        return raw.FusedBatchNorm(x=x, **{**values, "scale": scale}, epsilon=0.01, is_training=False)[0]

    def to_first_version(node):
        if node.op == "FusedBatchNorm":
            x, _, offset, mean, variance = node.input
            node.op, node.input[:] = "BatchNormWithGlobalNormalization", [x, mean, variance, offset, "scale"]
            for name in set(node.attr) - {"T"}:
                del node.attr[name]
            node.attr["variance_epsilon"].f, node.attr["scale_after_normalization"].b = 0.01, scales

    check_edited(build, sample("float32", 2, 4, 5, 3), edit=to_first_version)


@pytest.mark.parametrize(("dtype", "channels"), [("float32", 8), ("float32", 400), ("float16", 8)])
def test_local_response_norm(dtype, channels):
    def build(x):
        return [tf.nn.lrn(x), tf.nn.lrn(x, 2, 2.0, 1e-4, 0.75), tf.nn.lrn(x, 0, 1.0, 0.5, 1.0)]

    check(build, sample(dtype, 2, 3, 2, channels))
    check(lambda x: build(tf.reshape(x, [-1, 3, 2, channels])), sample(dtype, 6 * channels), export=True)
