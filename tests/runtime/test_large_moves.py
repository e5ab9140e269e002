"""The forms that move, pick and reduce large tensors give TensorFlow's answers."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import check, check_rejects, sample
from support.unusual import check_unusual

DYNAMIC = ["dynamic"]
PART_ELEMENTS = 40  # for `forms`

pytestmark = pytest.mark.usefixtures("forms")


def check_batches(build, *arrays, **options):
    """With only the first axis left open, also where it is empty."""

    def with_sizes(*xs):
        return build(*(tf.ensure_shape(x, [None, *a.shape[1:]]) for x, a in zip(xs, arrays, strict=True)))

    for count in (None, 0):
        check(with_sizes, *(array[:count] for array in arrays), shapes=DYNAMIC, **options)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int64"])
@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (3, 9, 12, 11), (9, 1, 150, 8), (2, 40, 30, 3)])
def test_every_transposition(dtype, shape):
    orders = [*itertools.permutations(range(4))]
    check_batches(lambda x: [tf.transpose(x, order) for order in orders], sample(dtype, *shape), tolerance=0)


def test_numbers_for_each_channel():
    def build(x, means):
        return (x - [1, 2, 3]) / [4, 5, 6], means * x, tf.maximum(x, means) > [0, 1, 0]

    check_batches(build, sample("float32", 2, 4, 9, 3, extremes=True), sample("float32", 2, 1, 1, 3))


def test_long_products():
    x = 1 + sample("float32", 4, 256) / 100
    check_batches(lambda x: (tf.reduce_prod(x, 1), tf.reduce_prod(x, 1, True)), x)
    x[0, :2], x[1, 5], x[2, 7] = (1e30, 1e-30), np.nan, 0
    check_batches(lambda x: tf.reduce_prod(x, 1), x)


def test_places_of_extremes_in_long_rows():
    x = sample("float32", 5, 130).round()
    check_batches(lambda x: (tf.argmax(x, 1), tf.argmin(x, 1)), x)
    x[0, 3], x[1], x[2], x[3, 9] = np.nan, np.nan, -np.inf, np.inf
    x[2, 7] = np.finfo("float32").min
    check_batches(lambda x: (tf.argmax(x, 1), tf.argmin(-x, 1)), x)


@pytest.mark.parametrize("classes", [1, 7, 150])
def test_in_top_k(classes):
    def build(x, targets):
        return [tf.math.in_top_k(targets, x, k) for k in (0, 1, 5, 90)]

    x, targets = sample("float32", 40, classes).round(1), np.arange(40, dtype="int32") * 7 % (classes + 2) - 1
    x[3, -1], x[4, 0], x[5, -1] = np.nan, np.inf, -np.inf
    check_batches(build, x, targets)


def test_gathers_of_short_slices():
    x, places = sample("float32", 6, 7, 3), abs(sample("int32", 6, 9, 2)) % 6
    check_batches(tf.gather_nd, x, places)
    for bad in (-1, 7):
        places[4, 2, 1] = bad
        check_rejects(lambda x, i: tf.gather_nd(tf.ensure_shape(x, [None, 7, 3]), i), x, places, export=False)


def test_rolls():
    check_unusual(lambda x: (tf.roll(x, [2, -9, 1], [0, 1, 0]), tf.roll(x, 1, -1)), sample("float32", 5, 7))


@pytest.mark.parametrize("kind", ["update", "min", "max"])
def test_scattered_rows(kind):
    x, updates = (sample("float32", 30, 9, seed=seed, extremes=True) for seed in (1, 2))
    places = np.arange(30, dtype="int32")[:, None] * 7 % (30 if kind == "update" else 11)
    check(getattr(tf, f"tensor_scatter_nd_{kind}"), x, places, updates, shapes=DYNAMIC)


@pytest.mark.parametrize("size", [(8, 12), (5, 9)])
def test_lone_maps_are_resized(size):
    def build(x):
        return tf.image.resize(x, size), tf.image.resize(x, size, "nearest")

    for extremes in (False, True):
        check_batches(build, sample("float32", 2, 4, 6, 9, extremes=extremes))


@pytest.mark.parametrize("height", [3, 4])
def test_contrast(height):
    check_batches(lambda x: tf.image.adjust_contrast(x, 1.5), sample("float32", 2, height, 16, 3))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("count", [1, 7, 256])
def test_histograms(dtype, count):
    def build(x):
        return tf.histogram_fixed_width(x, np.array([-2, 5], dtype), count)

    x = np.nan_to_num(sample(dtype, 9, 11, extremes=True).round(1), posinf=np.inf, neginf=-np.inf)
    for given in (x, x[1:]):
        check_batches(build, given)
    if dtype != "int64" and count > 1:
        x[8, 10] = np.nan
        check_rejects(build, x, match="NaN")


def test_wide_transpositions_and_turned_pictures():
    check_batches(tf.transpose, sample("float64", 150, 70))
    check_batches(lambda x: (tf.image.rot90(x), x[:, ::-1, :, 1:]), sample("uint8", 2, 9, 11, 3))


@pytest.mark.parametrize("normalize", [False, True])
def test_many_edit_distances(normalize):
    def build(*rows):
        return tf.edit_distance(*map(tf.sparse.from_dense, rows), normalize)

    rng = np.random.default_rng(0)
    rows = rng.integers(1, 4, (2, 9, 10, 12)) * (np.arange(12) < rng.integers(13, size=(2, 9, 10, 1)))
    check(build, *rows, shapes=DYNAMIC)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("extremes", [False, True])
def test_dilations(padding, extremes):
    def build(x):
        return tf.nn.dilation2d(x, sample("float32", 2, 3, 3), [1, 2, 1, 1], padding, "NHWC", [1, 3, 2, 1])

    check_batches(build, sample("float32", 2, 7, 12, 3, extremes=extremes), tolerance=0)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_long_counts(dtype):
    values = np.random.default_rng(0).integers(50, size=70_000, dtype="int32")
    check(
        lambda x: [tf.math.bincount(x, maxlength=n, dtype=dtype) for n in (None, 9)], values, shapes=DYNAMIC
    )


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint8"])
@pytest.mark.parametrize("shape", [(3, 2), (3001, 3), (50, 41, 2, 5), (70, 128)])
def test_reductions_down_short_rows(dtype, shape):
    def build(x):
        axes = [*range(max(len(shape) - 2, 1))]
        ways = tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min
        return [reduce(x, axes, keepdims) for reduce in ways for keepdims in (False, True)]

    x = sample(dtype, *shape, extremes=True)
    check_batches(build, x.round() if x.dtype.kind == "f" else x)  # whole numbers add up alike in any order


def test_extremes_of_long_integers():
    def build(x):
        return [reduce(x, axis) for reduce in (tf.reduce_max, tf.reduce_min) for axis in (None, 1)]

    check_batches(build, sample("int64", 9, 11, extremes=True))


@pytest.mark.parametrize("dtype", ["float32", "uint8", "bool"])
@pytest.mark.parametrize("shape", [(4, 1), (3, 20, 3), (2, 5, 0)])
def test_padded_channels(dtype, shape):
    def build(x):
        inner = [[2, 1]] * (len(shape) - 1)
        return tf.pad(x, [*inner, [1, 2]]), tf.pad(x, [*inner, [0, 1]], constant_values=tf.ones([], dtype))

    check_batches(build, sample(dtype, *shape), tolerance=0)


def test_gathers_of_short_rows():
    def build(table, places):
        return tf.gather(tf.ensure_shape(table, [None, 3]), places), tf.one_hot(places - 2, 4)

    table, places = sample("float32", 10, 3), abs(sample("int32", 30, 7))
    for given in (places, places[:0], places[:, :0]):
        check(build, table, given, shapes=DYNAMIC)
    for bad in (-1, 10):
        places[20, 2] = bad
        check_rejects(build, table, places, export=False)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_inverse_permutations(dtype):
    x = np.random.default_rng(0).permutation(150).astype(dtype)
    check_batches(tf.math.invert_permutation, x)
    for bad in (-1, 150, x[0]):
        x[100] = bad
        check_rejects(tf.math.invert_permutation, x, export=False)


def test_colours():
    def build(x):
        turned = [tf.image.adjust_hue(x, delta) for delta in (-0.7, 0.0, 0.3)]
        return tf.image.rgb_to_hsv(x), tf.image.hsv_to_rgb(x), tf.image.adjust_saturation(x, 1.4), *turned

    check_batches(build, np.random.default_rng(0).integers(9, size=(2, 9, 11, 3)).astype("float32") / 8)
