"""A run and an exported file follow TensorFlow on NaN, infinities, empty axes and indices out of range."""

from collections import Counter
from functools import partial
from itertools import product

import numpy as np
import onnx
import pytest
import tensorflow as tf
from support.oracle import Case, assert_same, check, check_rejects, sample
from support.unusual import check_unusual

import tfthaw

raw = tf.raw_ops
IMAGES, ROWS = sample("float32", 2, 9, 8, 3), sample("float32", 4, 3)
IDS, PAIRS = np.int64([0, 1, 3]), np.int64([[0, 1], [1, 0], [3, 2]])


def conv(x, depth=16, padding="SAME", taps=3, **more):
    filters = sample("float32", taps, taps, x.shape[-1], depth) / 8
    return tf.nn.conv2d(x, filters, more.pop("strides", 1), padding, **more) + sample("float32", depth)


def pool(x, taps=2, padding="VALID"):
    return tf.nn.max_pool2d(x, taps, 2, padding)


def residual(x):
    x = tf.nn.relu(conv(x))
    return tf.concat([x + conv(x), tf.nn.relu6(conv(x, taps=1, padding="VALID"))], 3)


IMAGE_LAYERS = {
    "pooled": lambda x: pool(tf.nn.relu(conv(x))),
    "pooled with overlap": lambda x: pool(conv(x), 3, "SAME"),
    "pooled twice": lambda x: pool(conv(tf.tanh(pool(tf.nn.relu6(conv(x)))))),
    "pooled after a fork": lambda x: pool(residual(x)),
    "pooled alone": pool,
    "NaN from numbers": lambda x: pool(conv(tf.math.log(x + 4))),
    "pooled in half precision": lambda x: tf.cast(pool(tf.cast(x, tf.float16)), tf.float32),
    "averaged": lambda x: tf.nn.avg_pool2d(conv(x, strides=2), 2, 2, "SAME"),
    "residual": lambda x: tf.reduce_mean(residual(x), [1, 2]),
    "valid": lambda x: conv(conv(x, padding="VALID", strides=2)),
    "padded widely": lambda x: conv(conv(tf.pad(x, [[0, 0], [2, 2], [2, 2], [0, 0]]), padding="VALID")),
    "dilated": lambda x: tf.nn.atrous_conv2d(x, sample("float32", 3, 3, 3, 16), 2, "SAME"),
    "transposed": lambda x: tf.nn.conv2d_transpose(
        x, sample("float32", 3, 3, 2, 3), (tf.shape(x) * [1, 2, 2, 0]) + [0, 0, 0, 2], 2
    ),
    "resized": lambda x: tf.image.resize(x, [4, 5], "nearest"),
}


def of_colour(build):
    return lambda x: build(tf.ensure_shape(x, [None, None, None, 3]))


@pytest.mark.parametrize("name", IMAGE_LAYERS)
def test_images(name):
    check_unusual(of_colour(IMAGE_LAYERS[name]), IMAGES, axes=[0, 1, 2], tolerance=1e-4)


@pytest.mark.parametrize("has_side_output", [False, True])
def test_images_that_vanish_on_the_way(has_side_output):
    def build(x):
        x = tf.nn.relu(conv(x, strides=2))
        inner = conv(x + conv(x), padding="VALID")
        return [conv(pool(inner), padding="VALID", strides=2), *[inner] * has_side_output]

    case = Case(of_colour(build), [IMAGES], "dynamic")
    predict = case.compile()
    ways = [case.export(), lambda feeds: predict(feeds).values()]
    with case.session() as session:
        for height in range(20):
            feeds = {"input0:0": sample("float32", 1, height, 17, 3)}
            try:
                wanted = session.run(case.outputs, feeds)
            except tf.errors.OpError:
                for way in ways:
                    with pytest.raises(Exception, match=r"check_of_inputs|larger than"):
                        way(feeds)
                continue
            for way in ways:
                for got, want in zip(way(feeds), wanted, strict=True):
                    assert_same(got, want, 1e-4, f"height {height}")


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize("steps", [0, 1, 2, 3])
def test_sequences_as_short_as_the_window(steps, padding):
    def build(x):
        y = tf.nn.conv1d(tf.ensure_shape(x, [None, None, 3]), sample("float32", 3, 3, 4), 1, padding)
        return y, tf.reduce_max(tf.nn.relu(y), 1), tf.nn.max_pool1d(y, 2, 2, "VALID")

    x = sample("float32", 2, steps, 3)
    if padding == "VALID" and steps < 2:
        check_rejects(build, x)
    else:
        check(build, x, shapes=["dynamic"], export=True)


def test_pooling_stays_in_the_main_graph_with_one_guard(tmp_path):
    case = Case(IMAGE_LAYERS["pooled twice"], [IMAGES], "static")
    tfthaw.convert(case.write(tmp_path), tmp_path / "m.onnx", inputs=list(case.feeds), outputs=case.outputs)
    counts = Counter(node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node)
    assert (counts["Conv"], counts["MaxPool"], counts["If"], counts["Where"]) == (2, 2, 1, 0)


def test_layer_normalization_of_no_width():
    def build(x):
        x = tf.ensure_shape(x, [1, 2, None, 1])
        return raw.FusedBatchNormV3(
            x=x, scale=[1.0, 1.0], offset=[0.0, 0.0], mean=[], variance=[], data_format="NCHW"
        ).y

    check_unusual(build, sample("float32", 1, 2, 5, 1), axes=[2])


@pytest.mark.parametrize("dtype", ["float16", "uint8"])
def test_a_transposed_factor_that_is_cast(dtype):
    def build(x):
        return tf.cast(tf.transpose(x, [1, 0, 2]), tf.float32) @ sample("float32", 3, 4)

    check(build, sample(dtype, 2, 5, 3), export=True)


def rows_in_a_list(x):
    return raw.TensorListFromTensor(tensor=x, element_shape=[3])


def stacked(items):
    return raw.TensorListStack(input_handle=items, element_shape=[3], element_dtype=tf.float32)


def changed_list(x):
    return raw.TensorListSetItem(input_handle=rows_in_a_list(x), index=1, item=x[0])


def ragged(x):
    return tf.RaggedTensor.from_row_splits(x, [0, 1, 1, 3, 4], validate=False)


def sparse(pairs):
    return tf.SparseTensor(tf.ensure_shape(pairs, [None, 2]), tf.range(tf.shape(pairs)[0]), [4, 3])


def bag(x, pairs):
    return tf.nn.safe_embedding_lookup_sparse(x, sparse(pairs * [1, 0]))


BY_IDS = {
    "gather": tf.gather,
    "gather in a batch": lambda x, ids: tf.gather(tf.transpose(x), ids, batch_dims=1),
    "slice": lambda x, ids: (x[ids[0]], tf.slice(x, [ids[1], 0], [1, 3])),
    "segments": lambda x, ids: tf.math.segment_sum(x[:3], ids),
    "unsorted segments": lambda x, ids: tf.math.unsorted_segment_sum(x[:3], ids, 4),
    "sparse segments": lambda x, ids: tf.sparse.segment_mean(x, ids, [0, 0, 1]),
    "labels": lambda x, ids: tf.nn.sparse_softmax_cross_entropy_with_logits(ids, tf.transpose(x)),
    "partition": lambda x, ids: tf.dynamic_partition(x[:3], tf.cast(ids, tf.int32), 4),
    "bincount": lambda x, ids: raw.DenseBincount(input=ids, size=np.int64(4), weights=x[:3, 0]),
    "list item": lambda x, ids: raw.TensorListGetItem(
        input_handle=changed_list(x),
        index=tf.cast(ids[0], tf.int32),
        element_shape=[3],
        element_dtype=x.dtype,
    ),
    "list write": lambda x, ids: stacked(
        raw.TensorListSetItem(input_handle=rows_in_a_list(x), index=tf.cast(ids[0], tf.int32), item=x[1])
    ),
    "ragged gather": lambda x, ids: tf.gather(ragged(x), ids),
    "ragged splits": lambda x, ids: tf.RaggedTensor.from_row_splits(x[:3], ids, validate=False).to_sparse(),
    "assertion": lambda x, ids: tf.RaggedTensor.from_row_splits(x[:3], ids).to_tensor(),
}
BY_PAIRS = {
    "gather": tf.gather_nd,
    "scatter": lambda x, pairs: tf.tensor_scatter_nd_add(x, pairs, x[0]),
    "dense": lambda x, pairs: tf.sparse.to_dense(sparse(pairs)),
    "filled rows": lambda x, pairs: tf.sparse.fill_empty_rows(sparse(pairs), 7),
    "bag": bag,
}


@pytest.mark.parametrize("name", BY_IDS)
def test_indices(name):
    check_unusual(lambda ids: BY_IDS[name](tf.constant(ROWS), ids), IDS)


@pytest.mark.parametrize("name", BY_PAIRS)
def test_coordinates(name):
    check_unusual(lambda pairs: BY_PAIRS[name](tf.constant(ROWS), tf.ensure_shape(pairs, [None, 2])), PAIRS)


def transformed(fill_mode, interpolation):
    return lambda x, transforms: raw.ImageProjectiveTransformV3(
        images=x,
        transforms=transforms,
        output_shape=[3, 3],
        fill_value=2.0,
        interpolation=interpolation,
        fill_mode=fill_mode,
    )


def cropped(outside):
    boxes = [[0, 0, 1, 1], [0.1, 0.2, 1.2, 1]]
    return lambda x: tf.image.crop_and_resize(x, boxes, [0, 1], [4, 7], extrapolation_value=outside)


PIXEL_OPS = {
    **{
        f"{method} to {size}": partial(tf.image.resize, size=size, method=method)
        for method in ("bilinear", "area", "lanczos3")
        for size in ([12, 11], [9, 16], [9, 8])
    },
    "antialiased": lambda x: tf.image.resize(x, [2, 3], antialias=True),
    "feature maps, doubled": lambda x: tf.image.resize(tf.ensure_shape(conv(x), [None, 9, 8, 16]), [18, 16]),
    "cropped": cropped(0),
    "cropped beside infinity": cropped(np.inf),
    "to HSV": tf.image.rgb_to_hsv,
    "hue": lambda x: tf.image.adjust_hue(x, 0.2),
    "saturation": lambda x: tf.image.adjust_saturation(x, 0.7),
}


@pytest.mark.parametrize("name", PIXEL_OPS)
def test_pixels_that_are_not_finite(name):
    numbers = np.random.default_rng(0)
    odd = numbers.choice(np.float32([np.nan, np.inf, -np.inf]), IMAGES.shape)
    images = np.where(numbers.random(IMAGES.shape) < 0.1, odd, np.abs(IMAGES))
    check(of_colour(PIXEL_OPS[name]), images, shapes=["static", "dynamic"], export=True, tolerance=1e-4)


@pytest.mark.parametrize("interpolation", ["BILINEAR", "NEAREST"])
@pytest.mark.parametrize("fill_mode", ["CONSTANT", "REFLECT", "WRAP", "NEAREST"])
def test_projective_transforms(fill_mode, interpolation):
    transforms = np.tile(np.float32([1, 0.1, 0, 0, 1, 0.5, 0, 0]), (2, 1))
    axes = None if fill_mode == "CONSTANT" else [0, 3]  # the others read outside an image without pixels
    check_unusual(transformed(fill_mode, interpolation), IMAGES[:, :4, :5], transforms, axes=axes)


@pytest.mark.parametrize("options", [{}, {"exclusive": True}, {"reverse": True}])
def test_running_sums_of_exponentials(options):
    check_unusual(lambda x: tf.math.cumulative_logsumexp(x, 1, **options), sample("float32", 3, 5))


@pytest.mark.parametrize("solver", [tf.linalg.det, tf.linalg.inv])
def test_matrices_with_nan(solver):
    check_unusual(solver, sample("float32", 2, 3, 3), tolerance=1e-4)


@pytest.mark.parametrize("rows", [0, 1, 2, 3])
def test_a_recurrent_loop_of_no_steps_keeps_a_state_of_any_size(rows):
    def build(x, first):
        x, first = tf.ensure_shape(x, [None, 2, 4]), tf.ensure_shape(first, [None, 4])
        kernel, mixer = sample("float32", 2, 4, 4)
        return tf.foldl(lambda h, row: tf.tanh(row @ kernel + h @ mixer), x, first)

    check(build, sample("float32", 0, 2, 4), sample("float32", rows, 4), shapes=["dynamic"], export=True)


@pytest.mark.parametrize("kept", [[0], [1], [0, 1]])
def test_the_missing_size_beside_empty_axes(kept):
    def build(x):
        return tf.reshape(x, [*(tf.shape(x)[axis] for axis in kept), -1, 1])

    for shape in product((0, 3), repeat=3):
        check(build, sample("float32", *shape), shapes=["static", "dynamic"], export=True)


def test_each_nan_is_unique():
    x = np.float32([1, np.nan, 0, 1, np.nan, -0.0, 2])
    check_unusual(tf.unique_with_counts, x)
    check_unusual(lambda x: raw.UniqueV2(x=x, axis=[1]), np.stack([x, x]))


def test_reordering_in_a_shape_past_int64():
    def build(pairs):
        return tf.sparse.reorder(tf.SparseTensor(tf.ensure_shape(pairs, [3, 2]), [1, 2, 3], [2**41, 2**41]))

    check(build, np.int64([[2**40, 1], [0, 2**40], [0, 3]]), export=True)


def test_an_assertion_that_onnx_cannot_express_is_left_out():
    def build(texts, x):
        is_fine = tf.reduce_all(tf.strings.length(texts) < 5)
        with tf.control_dependencies([tf.Assert(is_fine, [texts])]):
            return x + 1

    check(build, np.array([b"a"], object), ROWS, export=True)


def test_a_failed_check_is_named_after_its_node():
    with pytest.raises(Exception, match="lookup/check_of_inputs"):
        Case(lambda ids: tf.gather(ROWS, ids, name="lookup"), [np.int32([-1])], "dynamic").exported()
