import numpy as np
import pytest
import tensorflow as tf
from support.oracle import SHAPES, Case, check, check_rejects, sample

raw = tf.raw_ops
KINDS = ["Sum", "Prod", "Max", "Min"]
WEIGHTED = ["Sum", "Mean", "SqrtN"]
DTYPES = ["float16", "float32", "float64", "int16", "int32", "int64", "uint8", "complex64"]


def kinds_for(dtype):
    return KINDS[:2] if dtype == "complex64" else KINDS


@pytest.mark.parametrize("dtype", DTYPES)
def test_sorted_segments(dtype):
    def build(data, ids):
        return [
            getattr(raw, f"Segment{kind}")(data=data, segment_ids=ids) for kind in [*kinds_for(dtype), "Mean"]
        ]

    is_real = dtype != "complex64"
    check(build, sample(dtype, 6, 3, extremes=is_real), np.int32([1, 1, 1, 2, 5, 5]), export=is_real)
    check(build, sample(dtype, 0, 3), np.int64([]), shapes=["dynamic"])


@pytest.mark.parametrize("dtype", DTYPES)
def test_unsorted_segments(dtype):
    def build(data, ids, count):
        return [
            getattr(raw, f"UnsortedSegment{kind}")(data=data, segment_ids=some, num_segments=count)
            for kind in kinds_for(dtype)
            for some in (ids, ids[:, 0], ids[0, 0])
        ]

    is_real = dtype != "complex64"
    inputs = sample(dtype, 3, 2, 4, extremes=is_real), np.int32([[3, 0], [-7, 3], [3, -1]]), np.int32(5)
    check(build, *inputs, shapes=["dynamic"], export=is_real)


@pytest.mark.parametrize("kind", KINDS)
def test_segments_with_a_count_equal_the_unsorted_ones(kind):
    """TensorFlow has no CPU kernel for them."""
    inputs = [sample("float32", 4, 2), np.int32([0, 0, 2, 2])]
    ours, theirs = (
        Case(lambda data, ids, op=op: op(data=data, segment_ids=ids, num_segments=4), inputs, "dynamic")
        for op in (getattr(raw, f"Segment{kind}V2"), getattr(raw, f"UnsortedSegment{kind}"))
    )
    np.testing.assert_allclose(ours.tfthaw(), theirs.tensorflow(), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(("rows", "ids"), [([3, 0, 3, 1], [1, 1, 1, 3]), ([], [])])
def test_sparse_segments(dtype, rows, ids):
    def build(data, rows, ids):
        given = {"indices": rows, "segment_ids": ids}
        return [
            [
                getattr(raw, f"SparseSegment{kind}")(data=data, **given),
                getattr(raw, f"SparseSegment{kind}WithNumSegments")(data=data, **given, num_segments=6),
            ]
            for kind in WEIGHTED
        ]

    shapes = SHAPES if dtype == "float32" else ["dynamic"]
    check(build, sample(dtype, 4, 3), np.int32(rows), np.int32(ids), shapes=shapes, export=True)


def test_sparse_segment_gradients():
    def build(gradients, rows, ids):
        given = {"grad": gradients, "indices": rows, "segment_ids": ids, "output_dim0": 5}
        return [getattr(raw, f"SparseSegment{kind}Grad")(**given) for kind in WEIGHTED]

    check(build, sample("float32", 4, 3), np.int32([3, 0, 3, 1]), np.int32([1, 1, 1, 3]), export=True)


@pytest.mark.parametrize(
    ("build", "ids"),
    [
        (tf.math.segment_sum, [1, 0, 1]),
        (tf.math.segment_sum, [-1, 0, 1]),
        (tf.math.segment_max, [0, 1]),
        (lambda data, ids: tf.math.unsorted_segment_sum(data, ids, 2), [0, 2, 1]),
        (lambda data, ids: tf.math.unsorted_segment_sum(data, ids, 2), [0]),
        (lambda data, ids: tf.sparse.segment_sum(data, ids, [0, 0]), [0, 3]),
        (lambda data, ids: tf.sparse.segment_sum(data, ids, [0, 0]), [0, -1]),
        (lambda data, ids: tf.sparse.segment_sum(data, [0, 0], ids, num_segments=2), [0, 2]),
    ],
)
def test_bad_ids_are_errors(build, ids):
    check_rejects(build, sample("float32", 3, 2), np.int32(ids))
