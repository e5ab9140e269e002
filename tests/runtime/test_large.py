"""The forms for large tensors give TensorFlow's answers. The switch `large` puts small ones through them."""

from itertools import product

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import Case, assert_same, check, check_rejects, sample
from support.unusual import check_unusual

from tfthaw.runtime import large, parallel, sessions

DYNAMIC = ["dynamic"]
PART_ELEMENTS = 10  # for `forms`


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int64", "uint8", "bool"])
def test_choices_keep_every_bit(forms, dtype):
    def build(flags, x, y, column, single):
        pairs = [(x, y), (x, y[0, 0]), (x[0, 0], y), (x[0], y), (x[0, 0], y[0, 0]), (single, y), (x, single)]
        chosen = [tf.where(flags, *pair) for pair in pairs]
        return *chosen, tf.where(column[:, 0, None], x, y), tf.where(column, x[0], y[0])

    x, y = (sample(dtype, 5, 7, seed=seed, extremes=True) for seed in (1, 2))
    case = Case(build, [sample("bool", 5, 7), x, y, sample("bool", 5, 1), x[:1]], "dynamic")
    for position, (got, want) in enumerate(zip(case.tfthaw(), case.tensorflow(), strict=True)):
        assert_same(got, want, 0)
        assert position > 2 or got.tobytes() == want.tobytes()


def test_a_threshold(forms):
    check_unusual(
        lambda x: [tf.where(x > 0.5, x, zero) for zero in (0.0, -0.0, 1.0)], sample("float32", 5, 7)
    )


def test_choices_of_shapes_that_do_not_fit(forms):
    check_rejects(
        tf.where, sample("bool", 5, 7), sample("float32", 5, 7), sample("float32", 4, 7), match="broadcast"
    )


def test_extremes_with_and_without_nan(forms):
    def build(x):
        reduced = [f(x, axis) for f in (tf.reduce_max, tf.reduce_min) for axis in (0, 1, None)]
        return *reduced, tf.argmax(tf.pad(x, [[0, 0], [0, 1]], constant_values=-9), 1)

    check_unusual(build, sample("float32", 5, 7))
    lowest = np.finfo("float32").min
    rows = np.float32([[-np.inf, lowest], [np.nan, 1], [np.inf, -np.inf]])
    for x in (rows, *rows[:, None]):
        check(lambda x: (tf.argmax(x, 1), tf.argmin(-x, 1)), x, shapes=DYNAMIC)


@pytest.mark.parametrize("dtype", ["float32", "int8", "int32", "uint64"])
def test_sums_and_products(forms, dtype):
    def build(x):
        reductions = (tf.reduce_sum, tf.reduce_prod, tf.reduce_mean)
        return [
            f(x, axes, keeps) for f in reductions for axes in (0, 2, [1, 2], None) for keeps in (False, True)
        ]

    x = sample(dtype, 4, 3, 5, extremes=dtype != "float32")
    for part in (x, x[:0], x[:, :, :0]):
        check(build, part, shapes=DYNAMIC, tolerance=1e-4)


@pytest.mark.parametrize(
    "gather",
    [
        lambda x, picks: tf.gather(tf.reshape(x, [-1]), picks),
        lambda x, picks: (tf.gather(x, picks, axis=1), tf.gather(x, tf.reshape(picks, [-1]), axis=-1)),
        lambda x, picks: tf.gather(x, picks, batch_dims=1),
        lambda x, picks: tf.gather_nd(x, tf.ensure_shape(picks, [None, 2])),
    ],
)
def test_gathers_of_single_elements(forms, gather):
    check_unusual(gather, sample("float32", 6, 7), abs(sample("int32", 6, 2)) % 6, axes=[0])


def test_a_bad_index_is_named(forms):
    check_rejects(tf.gather, sample("float32", 6), np.int32([1, 6]), match=r"index 6 is not in \[0, 6\)")


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint32"])
def test_remainders(forms, dtype):
    check(lambda x: (x % 7, x % 1, x % np.array([2, 127], dtype)), sample(dtype, 9, 2, extremes=True))


def test_reversals(forms):
    check_unusual(lambda x: (tf.reverse(x, [0, 1]), x[:, 5:1:-2], x[:, -20::-1]), sample("float32", 5, 7))


@pytest.mark.parametrize(
    "shapes", [[(4, 3, 7), (4, 3, 7)], [(2, 30, 1), (1, 30, 4)], [(1, 2, 25), (3, 1, 1)]]
)
def test_tiles_follow_broadcasting(forms, shapes):
    def build(x, y):
        wave = tf.sin(x)  # it may be smaller than the rest of its chain
        return tf.math.erfc(wave * y), tf.where(wave > y, y, tf.cos(x + y)) > 0, wave

    x, y = (sample("float32", *shape, extremes=True) for shape in shapes)
    check(build, x, y, shapes=DYNAMIC)
    check(lambda x, y: build(x, y)[:2], x, y, shapes=DYNAMIC)
    check(build, x[:, :0], y[:, :0], shapes=DYNAMIC)


def test_an_error_in_a_tile_names_its_node(forms):
    check_rejects(lambda x, y: tf.sin(x) + y + 1, sample("float32", 30), sample("float32", 31))
    check_rejects(lambda x, y: x % y + 1, sample("int32", 30), np.arange(30, dtype="int32")[::-1].copy())


def test_the_first_large_input_adds_the_last_sessions(monkeypatch):
    opened, create = [], sessions.create_session
    monkeypatch.setattr(sessions, "create_session", lambda *a, **k: opened.append(0) or create(*a, **k))
    case = Case(lambda x: tf.tile(tf.where(x > 0, tf.sin(x), x), [2]), [sample("float32", 3)], "dynamic")
    predict, counts = case.compile(), []
    for size in (3, large.LARGE_INPUT, 5, 3 * large.LARGE_INPUT + 1):
        x = sample("float32", size)
        assert_same(*predict(x).values(), np.tile(np.where(x > 0, np.sin(x), x), 2))
        counts.append(len(opened))
    assert counts[0] < counts[1] == counts[-1]


def test_large_results_of_host_steps_belong_to_the_caller():
    def build(x, text):
        made = tf.math.cumprod(x)
        return x, tf.reshape(x, [1, -1]), made, made, tf.reshape(made, [1, -1]), tf.strings.length(text)

    case = Case(build, [np.ones(large.LARGE_INPUT, "float32"), np.array(b"a")], "dynamic")
    arrays = [*case.feeds.values(), *case.tfthaw()]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


@pytest.mark.parametrize("order", [1, -1])
def test_reshaped_results_belong_to_the_caller(forms, order):
    def build(x):
        made = x + 1
        row = tf.reshape(made, [1, -1])
        return [tf.reshape(x, [-1]), made, row, tf.squeeze(row, 0), tf.reshape(x * 2, [-1])][::order]

    x = sample("float32", 3, 4)
    check(build, x, shapes=DYNAMIC)
    case = Case(build, [x], "dynamic")
    predict = case.compile()
    arrays = [x, *predict(x).values(), *predict(x).values()]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    assert all(array.flags.carray for array in arrays)
    check_rejects(lambda x: tf.reshape(x + 1, [5, -1]), x, export=False)


@pytest.mark.parametrize("width", [(), (2,), (3, 4)])
@pytest.mark.parametrize("kind", ["sum", "prod", "max", "min"])
def test_segments(forms, monkeypatch, kind, width):
    def build(x, ids):
        return getattr(tf.math, f"unsorted_segment_{kind}")(x, ids, 9)

    monkeypatch.setattr("tfthaw.ops.array.scatter.PART_ELEMENTS", 10)
    ids = np.maximum(sample("int32", 40), -1) % 9 - 1
    for dtype in ("float32", "int32"):
        x = sample(dtype, 40, *width, extremes=True)
        check(build, x, ids, shapes=DYNAMIC, tolerance=0)
    check_unusual(
        getattr(tf.math, f"segment_{kind}"), sample("float32", 40, *width), np.sort(ids + 1), axes=[0]
    )


@pytest.mark.parametrize("kind", ["sum", "mean", "max", "prod"])
def test_long_segments(forms, kind):
    ids = np.repeat(np.int32([1, 2, 5]), [400, 1, 700])
    near_one = 1 + sample("float32", len(ids), 4, 8) / 100
    check(getattr(tf.math, f"segment_{kind}"), near_one, ids, shapes=DYNAMIC)


def test_positions_and_partitions(forms):
    def build(x):
        flags = x > 0
        return tf.where(flags), tf.boolean_mask(x, flags), tf.dynamic_partition(x, tf.cast(flags, "int32"), 2)

    check_unusual(build, sample("float32", 5, 7))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
@pytest.mark.parametrize(("height", "width"), [(1, 0), (1, 1), (1, 30), (3, 30), (1, 100), (3, 65)])
def test_searches(dtype, height, width, monkeypatch):
    def build(rows, values):
        edges = np.linspace(-4, 4, width).tolist()
        buckets = tf.raw_ops.Bucketize(input=tf.cast(values, "float32"), boundaries=edges)
        return tf.searchsorted(rows, values, "left"), tf.searchsorted(rows, values, "right"), buckets

    monkeypatch.setenv("TFTHAW_PASSES", "check,large")
    monkeypatch.setattr(parallel, "PART_ELEMENTS", 900)
    rows = np.sort(sample("float32", height, width).round(1)).astype(sample(dtype).dtype)
    values = np.hstack([sample(dtype, height, 2000, extremes=True), rows])
    check(build, rows, values, shapes=DYNAMIC)


def test_transforms_in_parts(monkeypatch):
    def build(x):
        spectrum = tf.signal.rfft2d(x)
        return tf.abs(tf.signal.rfft(x, [4])), tf.signal.irfft2d(spectrum), tf.signal.fft3d(spectrum)

    monkeypatch.setattr(parallel, "PART_ELEMENTS", 10)
    check(build, sample("float32", 2, 3, 4, 6), tolerance=1e-4)


def with_last(x, *sizes):
    return tf.ensure_shape(x, [None] * (x.shape.rank - len(sizes)) + [*sizes])


def test_moves_and_arithmetic_along_a_short_axis(forms):
    def build(x):
        x = with_last(x, 3)
        moved = tf.transpose(x, [0, 2, 1, 3]), x[:, :, ::-2], x[..., 1:], tf.tile(x[..., :1], [1, 1, 1, 3])
        return *moved, *tf.unstack(x, axis=-1), (x - [1, 2, 3]) / x[..., :1]

    check_unusual(build, sample("float32", 2, 4, 5, 3), axes=[0, 2])


@pytest.mark.parametrize(("taps", "strides"), [(2, 2), (3, 1), ((5, 2), (3, 4)), ((1, 3), (1, 2))])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("channels", [3, 9])
def test_lone_pools(monkeypatch, taps, strides, padding, channels):
    def build(x):
        x = with_last(x, 5, 7, channels)
        return [pool(x, taps, strides, padding) for pool in (tf.nn.max_pool2d, tf.nn.avg_pool2d)]

    monkeypatch.setenv("TFTHAW_PASSES", "check,large")
    x = sample("float32", 2, 5, 7, channels, extremes=True)
    x[1, :, :, :2] = np.nan, -np.inf
    for batch in (x, x[:0]):
        check(build, batch, shapes=DYNAMIC)


@pytest.mark.parametrize("sizes", [(11,), (4, 7, 5)])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("channels", [1, 16])
def test_lone_pools_of_sequences_and_volumes(monkeypatch, sizes, padding, channels):
    def build(x):
        x = with_last(x, *sizes, channels)
        return [pool(x, *window, padding) for pool in (tf.nn.max_pool, tf.nn.avg_pool) for window in windows]

    monkeypatch.setenv("TFTHAW_PASSES", "check,large")
    windows = (2, 2), (3, 2), (4, 1), (1, 3)
    check(build, sample("float32", 3, *sizes, channels), shapes=DYNAMIC)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_sorting_is_stable(monkeypatch, dtype):
    def build(x, k):
        return tf.math.top_k(x, k), tf.sort(x), tf.argsort(x, direction="DESCENDING", stable=True)

    monkeypatch.setenv("TFTHAW_PASSES", "check,large")
    x = np.nan_to_num(sample(dtype, 3, 100, extremes=True).round(), posinf=np.inf, neginf=-np.inf)
    x = np.maximum(x, np.iinfo("int32").min + 1) if dtype == "int32" else x
    for rows, k in ((x, 100), (x, 40), (x, 3), (x[:0], 100)):
        check(build, rows, np.int32(k), shapes=DYNAMIC)
    check_rejects(build, x, np.int32(101), export=False)
    for shape in ((900,), (2, 3, 300)):
        check(lambda x: tf.math.top_k(x, 70), sample(dtype, *shape).round(), shapes=DYNAMIC)


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_bits(monkeypatch, dtype):
    def build(x, places):
        return tf.bitwise.right_shift(x, places * 9), tf.raw_ops.PopulationCount(x=x)

    monkeypatch.setenv("TFTHAW_PASSES", "check,large")
    check(build, sample(dtype, 5, 7, extremes=True), sample(dtype, 7), shapes=DYNAMIC)


@pytest.mark.parametrize("filler", [0.5, np.inf])
def test_crops(forms, filler):
    def build(images, boxes, which):
        return tf.image.crop_and_resize(images, boxes, which, [3, 4], extrapolation_value=filler)

    boxes = np.float32([[0, 0, 1, 1], [0.9, -0.3, 0.2, 1.4], [2, 2, 3, 3]])
    images = sample("float32", 2, 5, 6, 3, extremes=True)
    for given in (images, sample("uint8", 2, 5, 6, 3)):
        check(build, given, boxes, np.int32([1, 0, 1]), shapes=DYNAMIC)
    check(build, images, boxes[:0], np.int32([]), shapes=DYNAMIC)
    check_rejects(build, images, boxes, np.int32([1, 2, 0]), export=False)


def test_a_last_axis_of_one(forms):
    check_unusual(lambda x: ([2.0] - with_last(x, 1), x > [0.5]), sample("float32", 4, 5, 1), axes=[0])


def test_counts(forms):
    check_unusual(lambda x: tf.histogram_fixed_width(x, [-2.0, 3.0], 7), sample("float32", 5, 7))


@pytest.mark.parametrize(
    "bounds", [(-0.5, 0.25), (0.5, -0.25), (0.0, 1.0), (-1.0, 0.0), (np.nan, 1.0), (-np.inf, np.inf)]
)
def test_bounds(forms, bounds):
    def build(x):
        mixed = tf.nn.conv2d(x[None, ..., None], tf.ones([1, 1, 1, 16]), 1, "VALID")
        clipped = [tf.clip_by_value(y, *bounds) for y in (x, tf.nn.relu(x), mixed, tf.nn.relu(mixed))]
        return *clipped, tf.minimum(bounds[1], tf.maximum(x, bounds[0]))

    x = sample("float32", 5, 7)
    x[0, :3] = np.nan, np.inf, -np.inf
    check(build, x, shapes=DYNAMIC)


def test_a_bound_of_zero_gives_its_sign(forms):
    check(lambda x: 1 / tf.clip_by_value(x, 0, 1), np.full((4, 16), -0.0, "float32"), shapes=DYNAMIC)


@pytest.mark.parametrize("dtype", ["float32", "int32", "float16"])
@pytest.mark.parametrize("shape", [(5, 7), (3, 1, 4), (2, 3, 4), (0, 4), (4, 0), (4, 300), (3, 2, 300)])
def test_running_sums_and_products_keep_their_order(forms, dtype, shape):
    def build(x):
        ways = product((tf.cumsum, tf.math.cumprod), (0, 1, -1), (False, True), (False, True))
        return [scan(x, axis, exclusive, reverse) for scan, axis, exclusive, reverse in ways]

    x = sample(dtype, *shape)
    check(build, x.clip(-2, 2) if dtype == "int32" else x, shapes=DYNAMIC, tolerance=1e-6)
