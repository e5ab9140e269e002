import numpy as np
import pytest
import tensorflow as tf
from support.oracle import SHAPES, check, check_rejects, sample

raw = tf.raw_ops
X = sample("float32", 3, 4, 5)
BOUNDS = [-(2**31), -7, -4, -2, -1, 0, 0, 1, 2, 3, 5, 9, 2**31 - 1]


def random_subscripts(seed, count):
    """Valid arguments for a strided slice of X."""
    rng = np.random.default_rng(seed)
    found = []
    while len(found) < count:
        length = rng.integers(1, 5)
        bounds = np.int32([*rng.choice(BOUNDS, (2, length)), rng.choice([-3, -1, 1, 1, 2], length)])
        masks = {
            f"{name}_mask": int(rng.integers(16) & rng.integers(16))
            for name in ("begin", "end", "new_axis", "shrink_axis")
        }
        masks["ellipsis_mask"] = int(rng.choice([0, 0, 1, 2, 4]))
        try:
            raw.StridedSlice(input=X, begin=bounds[0], end=bounds[1], strides=bounds[2], **masks)
        except tf.errors.InvalidArgumentError:
            continue
        found.append((bounds, masks))
    return found


@pytest.mark.parametrize("from_the_run", [0, 2, 3], ids=["constant", "bounds", "bounds and strides"])
def test_random_strided_slices(from_the_run):
    subscripts = random_subscripts(from_the_run, 40)

    def build(x, zero):
        results = []
        for bounds, masks in subscripts:
            begin, end, strides = (row + zero if i < from_the_run else row for i, row in enumerate(bounds))
            results.append(raw.StridedSlice(input=x, begin=begin, end=end, strides=strides, **masks))
        return results

    check(build, X, np.int32(0))


def test_random_strided_updates():
    subscripts = random_subscripts(7, 12)

    def build(x):
        results = []
        for (begin, end, strides), masks in subscripts:
            where = {"begin": begin, "end": end, "strides": strides, **masks}
            new = -raw.StridedSlice(input=x, **where)
            results.append(raw.TensorStridedSliceUpdate(input=x, value=new, **where))
            results.append(raw.StridedSliceGrad(shape=tf.shape(x), dy=new, **where))
        return [
            *results,
            raw.TensorStridedSliceUpdate(input=x, begin=[1], end=[3], strides=[1], value=x[0, 0]),
        ]

    check(build, X)


@pytest.mark.parametrize("x", [X, X[:, :0], sample("string", 3, 4, 5)], ids=["full", "empty", "string"])
def test_slices(x):
    def build(x, n):
        return [
            x[n],
            x[..., None, ::-1],
            x[:n, ::-2, -n:],
            x[:, : tf.shape(x)[1]],
            tf.shape(x)[::-1],
            tf.slice(x, [1, 0, 0], [-1, -1, 2]),
            tf.slice(x, [n, 0, n], [1 - n, -1, n]),
            tf.slice(x, [0, 0, 0], tf.shape(x)),
            tf.slice(tf.shape(x), [1], [2]),
        ]

    check(build, x, np.int32(2), shapes=SHAPES, export=x.dtype != object)


@pytest.mark.parametrize("dtype", ["float32", "bool", "int16", "complex64", "string"])
def test_padding_and_reversal(dtype):
    def build(x, n):
        amounts = [[0, 0], [n, 1], [0, n + 1]]
        return [
            raw.Pad(input=x, paddings=amounts),
            raw.PadV2(input=x, paddings=[[1, 0], [0, 0], [2, 2]], constant_values=x[0, 1, 1]),
            raw.MirrorPad(input=x, paddings=amounts, mode="REFLECT") if dtype != "bool" else x,
            raw.MirrorPad(input=x, paddings=amounts, mode="SYMMETRIC"),
            raw.MirrorPad(input=x, paddings=[[1, 0], [0, 0], [1, 1]], mode="SYMMETRIC"),
            raw.MirrorPad(input=x, paddings=[[3, 3], [0, 0], [0, 0]], mode="SYMMETRIC"),
            tf.reverse(x, [0, -1]),
            tf.reverse(tf.shape(x), [0]),
            raw.Reverse(tensor=x, dims=[False, True, True]),
            tf.roll(x, [n, -7, 1], [0, -1, 0]),
            tf.roll(x, n, 1),
            tf.reverse_sequence(x, [0, 5, n], 2, 0),
            tf.reverse_sequence(x, [3, 0, 1, n, 2], 0, 2),
        ]

    check(build, sample(dtype, 3, 4, 5), np.int32(2), export=dtype == "float32")


def test_padding_of_nothing():
    def build(x, amounts):
        return [
            tf.pad(x, amounts),
            tf.pad(x, amounts * [[0], [1]], "SYMMETRIC"),
            tf.roll(x, 1, 0),
            tf.reverse(x, [0]),
        ]

    check(build, sample("float32", 0, 3), np.int64([[1, 2], [2, 0]]), shapes=SHAPES)


@pytest.mark.parametrize(
    "build",
    [
        lambda x, n: x[n * 4],
        lambda x, n: x[:, 4],
        lambda x, n: x[:: n + 1],
        lambda x, n: tf.slice(x, [n, 0, 0], [1, 1, 1]),
        lambda x, n: tf.slice(x, [2, 0, 0], [2, 1, 1]),
        lambda x, n: tf.slice(x, [2, 0, 0], [2 * n, 1, 1]),
        lambda x, n: tf.slice(x, [4, 0, 0], [-1, 1, 1]),
        lambda x, n: tf.pad(x, [[n, 0], [0, 0], [0, 0]]),
        lambda x, n: tf.pad(x, [[3, 0], [0, 0], [0, 0]], "REFLECT"),
        lambda x, n: tf.pad(x, [[0, 4], [0, 0], [0, 0]], "SYMMETRIC"),
        lambda x, n: tf.reverse(x, [n, 2]),
        lambda x, n: tf.reverse_sequence(x, [1, 5, 1], 1, 0),
        lambda x, n: tf.reverse_sequence(x, [1, n, 1], 1, 0),
    ],
)
def test_rejected(build):
    check_rejects(build, X, np.int32(-1))
