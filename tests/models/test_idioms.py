"""Ways in which hand-written models put ops together."""

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import Case, assert_same, check, check_rejects, sample


@pytest.mark.parametrize("fault", [np.nan, np.inf, 0])
def test_pooling_passes_over_nan_from_a_convolution(fault):
    x, filters = sample("float32", 1, 8, 8, 2), sample("float32", 3, 3, 2, 16)
    x[0, 2, 5, 1] = fault
    check(lambda x: tf.nn.max_pool(tf.nn.conv2d(x, filters, 1, "SAME"), 2, 2, "VALID"), x, tolerance=1e-4)


@pytest.mark.parametrize("pool", [tf.nn.max_pool2d, tf.nn.avg_pool2d])
@pytest.mark.parametrize(("taps", "stride"), [((3, 1), 2), ((2, 2), 3)])
def test_pooling_with_strides_longer_than_the_window(pool, taps, stride):
    check(lambda x: pool(x, taps, stride, "SAME"), sample("float32", 1, 6, 6, 2), export=True)


def test_an_empty_batch_can_be_flattened():
    check(lambda x: tf.reshape(x, [tf.shape(x)[0], -1]), sample("float32", 0, 3, 2), export=True)
    check(lambda x: tf.reshape(x, [-1, tf.shape(x)[1], 2]), sample("float32", 4, 0), export=True)


@pytest.mark.parametrize("rows", [0, 1, 3])
def test_vectorized_products(rows):
    matrix = sample("float32", 2, 4)
    check(
        lambda x: tf.vectorized_map(lambda row: tf.linalg.matvec(matrix, row), x),
        sample("float32", rows, 4),
        export=True,
    )


def unranked_export(build, *inputs):
    case = Case(build, inputs, "unranked")
    for got, want in zip(case.exported(), case.tensorflow(), strict=True):
        assert_same(got, want)


@pytest.mark.parametrize("shape", [(), (3,), (2, 3, 2), (0, 2)])
def test_whole_reductions_of_unknown_rank_export(shape):
    def build(x):
        whole = [reduce(x) for reduce in (tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_prod)]
        return whole, tf.reduce_any(x > 0), tf.reduce_sum(tf.cast(x, tf.int64))

    check(build, sample("float32", *shape), shapes=["unranked"])
    unranked_export(build, sample("float32", *shape))


def test_a_list_whose_elements_have_an_unknown_rank_exports():
    def build(x):
        items = tf.TensorArray(tf.float32, 2, infer_shape=False, element_shape=[None, 2])
        for position, item in enumerate([x, tf.concat([x, x], 0)]):
            items = items.write(position, item)
        return items.concat()

    unranked_export(build, sample("float32", 3, 2))


def low_rank(x):
    s, u, v = tf.linalg.svd(x)
    return u[:, :5] @ tf.linalg.diag(s[:5]) @ tf.transpose(v[:, :5])


def whitening(x):
    values, vectors = tf.linalg.eigh(tf.matmul(x, x, transpose_a=True))
    return tf.matmul(x @ vectors * tf.math.rsqrt(values), vectors, transpose_b=True)


@pytest.mark.parametrize("build", [tf.linalg.pinv, low_rank, whitening])
def test_uses_of_vectors_whose_signs_cancel(build):
    check(build, sample("float64", 30, 20), tolerance=1e-8)


def test_a_critical_section():
    def build(x):
        section = tf.CriticalSection()
        return section.execute(lambda: x + 1), section.execute(lambda: x * 2)

    check(build, sample("float32", 3))


def test_a_function_that_a_server_would_batch():
    def build(x):
        weights = tf.constant(sample("float32", 3, 2)) + 1
        return tf.nondifferentiable_batch_function(1, 8, 10, [4, 8])(lambda x: x @ weights)(x)

    check(build, sample("float32", 2, 3))


@pytest.mark.parametrize("devices", [["GPU", "CPU"], ["GPU", "TPU"]])
def test_the_branch_for_the_cpu_is_taken(devices):
    def build(x):
        return tf.switch_case(
            tf.raw_ops.DeviceIndex(device_names=devices), [lambda: x, lambda: -x, lambda: x * x]
        )

    check(build, sample("float32", 3))


def test_a_timestamp():
    check(lambda x: tf.timestamp() > 1e9, sample("float32", 2))


def sequences(dense):
    return tf.sparse.from_dense(dense)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("shapes", [[(9, 6), (8, 4)], [(2, 3, 2), (3, 2, 5)]])
def test_edit_distance(shapes, normalize):
    guess, truth = (np.maximum(sample("int32", *shape), 0) % 3 for shape in shapes)
    guess[0] = truth[1] = 0
    check(lambda a, b: tf.edit_distance(sequences(a), sequences(b), normalize), guess, truth)


@pytest.mark.parametrize("options", [{}, {"minlength": 12}, {"maxlength": 5}, {"binary_output": True}])
def test_sparse_counts(options):
    def build(x, weights):
        forms = [lambda t: t, tf.RaggedTensor.from_tensor, lambda t: t[0]]
        forms.append(lambda t: tf.RaggedTensor.from_tensor(t).to_sparse())
        counts = [tf.sparse.bincount(form(x), axis=-1, **options) for form in forms]
        if "binary_output" in options:
            return counts
        return counts, [tf.sparse.bincount(form(x), form(weights), axis=-1, **options) for form in forms]

    check(build, np.abs(sample("int64", 3, 7)), sample("float32", 3, 7))
    check_rejects(lambda x: tf.sparse.bincount(x, axis=-1), np.int64([1, -1]), match="negative")


def test_an_index_that_is_too_large_is_reported_with_tensorflows_range():
    table = sample("float32", 10, 2)
    check_rejects(
        lambda ids: tf.tanh(tf.gather(table, ids)), np.int32([1, 10]), match=r"index 10 is not in \[0, 10\)"
    )
