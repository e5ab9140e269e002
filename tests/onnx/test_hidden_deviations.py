"""Differences between ONNX Runtime and TensorFlow that show only in what is done with a result."""

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import SHAPES, check, check_rejects, sample

CHOSEN, ZEROS = np.array([True, True, False, False]), np.float32([-0.0, 0.0, -0.0, 0.0])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    "choose",
    [
        lambda c, x: tf.where(c, x, -x),
        lambda c, x: tf.where(~c, x, -x),
        lambda c, x: tf.where(c, x, tf.ones_like(x)),
        lambda c, x: tf.where(~c, tf.ones_like(x), x),
        lambda c, x: tf.compat.v1.where(c, x, -x)[::-1] * 2,
        lambda c, x: tf.raw_ops.TruncateDiv(x=x, y=x + 3),
    ],
)
def test_a_chosen_zero_keeps_its_sign(choose, dtype):
    def build(c, x):
        return 1 / choose(c, x), tf.atan2(choose(c, x), -1), choose(c, x) ** -1

    check(build, CHOSEN, ZEROS.astype(dtype), export=True)


UNFIT = "ConcatV2 node 'concat': .*(do not fit|must match exactly)"


def no_rows(x):
    return tf.boolean_mask(x, tf.reshape(x[:, 0] > 50, [-1]))


@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize("dtype", ["float32", "int64", "string"])
def test_an_empty_tensor_must_fit_what_it_is_joined_to(dtype, axis):
    x = sample(dtype, 2, 3)
    check_rejects(lambda x, y: tf.concat([x, y], axis), x, x[:0], match=UNFIT, shapes=SHAPES[1:])
    check_rejects(lambda x, y: tf.concat([y, x], 0), x, x[:0, :2], match=UNFIT, shapes=SHAPES[1:])
    check(lambda x, y: tf.concat([y, x], axis), x, x[:, :0], shapes=SHAPES)


def test_so_must_one_that_only_the_run_finds_empty():
    x = sample("float32", 2, 3)
    check_rejects(lambda x: tf.concat([x, no_rows(x)], 1), x, match="do not fit", shapes=SHAPES)
    check_rejects(lambda x: tf.stack([x, no_rows(x)]), x, match="do not fit", shapes=SHAPES)
    check(lambda x: tf.concat([x, no_rows(x)], 0), x, shapes=SHAPES, export=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("shape", [(3000,), (3000, 3)])
def test_running_sums_of_halves_round_at_each_step(dtype, shape):
    def build(x):
        ids = np.arange(len(values)) % 2
        return [
            tf.cumsum(x),
            tf.cumsum(x, exclusive=True, reverse=True),
            tf.math.cumprod(x / 50 + 0.97),
            tf.math.unsorted_segment_sum(x, ids, 2),
            tf.scatter_nd(ids[:, None], x, [2, *shape[1:]]),
        ]

    values = np.abs(sample(dtype, *shape))
    check(build, values, tolerance=0)


def test_unsorted_top_k_finds_the_same_elements():
    def build(x):
        values, indices = tf.math.top_k(x, 5, sorted=False)
        return tf.sort(values), tf.sort(indices), values - tf.gather(x, indices, batch_dims=1)

    check(build, sample("int32", 4, 30))


def test_weights_must_have_the_shape_of_what_is_counted():
    values = np.int32([[0, 1, 2], [1, 1, 1]])
    check_rejects(
        lambda x, w: tf.raw_ops.DenseBincount(input=x, size=3, weights=w), values, values.T, export=False
    )


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
@pytest.mark.parametrize("bounds", [(0, 100, 0.1), (3, -50, -0.7), (0, 3000, 1)])
def test_a_range_of_halves_has_its_length_rounded(bounds, dtype):
    check(tf.range, *map(dtype.as_numpy_dtype, bounds), tolerance=0)
