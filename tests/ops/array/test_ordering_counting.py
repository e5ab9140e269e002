import numpy as np
import pytest
import tensorflow as tf
from support.oracle import SHAPES, Case, check, check_refuses, check_rejects, sample

raw = tf.raw_ops


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8"])
def test_top_k(dtype):
    def build(x, k):
        return [
            raw.TopKV2(input=x, k=k),
            raw.TopKV2(input=x, k=9, index_type=tf.int64),
            raw.TopKV2(input=x[:0], k=1),
            raw.TopKV2(input=x, k=0),
            raw.NthElement(input=x, n=k),
            raw.NthElement(input=x, n=0, reverse=True),
        ]

    check(build, sample(dtype, 2, 3, 9, extremes="int" in dtype), np.int32(4), export=dtype == "float32")


def test_approximate_top_k_is_exact():
    x = sample("float32", 4, 9)

    def build(x):

        return [*tf.math.approx_max_k(x, 3), *tf.math.approx_min_k(x, 2, reduction_dimension=0)]

    most, places, least, _ = Case(build, [x], "static").tfthaw()
    np.testing.assert_array_equal(most, tf.math.top_k(x, 3).values)
    np.testing.assert_array_equal(places, tf.math.top_k(x, 3).indices)
    np.testing.assert_array_equal(least, np.sort(x, 0)[:2])
    check_refuses(lambda x: tf.math.approx_max_k(x, 3, aggregate_to_topk=False), x, match="device")


def test_top_k_with_k_as_an_attribute():
    x = sample("float32", 4, 9)
    case = Case(lambda x: tf.math.top_k(x, 3), [x], "static")
    wanted, graph = case.tensorflow(), case.graph.as_graph_def()
    (node,) = (node for node in graph.node if node.op == "TopKV2")
    node.op, node.attr["k"].i, graph.versions.producer = "TopK", 3, 6
    del node.input[1], node.attr["Tk"], node.attr["index_type"]
    with tf.Graph().as_default() as case.graph:
        tf.import_graph_def(graph, name="")
    for got, want in zip(case.tfthaw(), wanted, strict=True):
        np.testing.assert_array_equal(got, want)


def test_in_top_k():
    def build(x, targets, k):
        return [
            raw.InTopK(predictions=x, targets=targets, k=1),
            raw.InTopKV2(predictions=x, targets=targets, k=k),
        ]

    x = np.float32([[1, 1, 0], [0, 1, 2], [0, 1, 2], [np.nan, 1, 0], [3, -np.inf, 0], [1, 2, 3], [1, 2, 3]])
    check(build, x, np.int32([1, 1, 0, 1, 0, 3, -1]), np.int32(2), export=True)


@pytest.mark.parametrize(
    "x",
    [
        sample("int32", 30),
        sample("int8", 30, extremes=True),
        sample("int64", 30, extremes=True),
        sample("string", 30),
        sample("bool", 30),
        np.float32([0, -0.0, np.nan, 1, np.nan, 1] * 5),
        sample("bfloat16", 6).repeat(5),
        sample("int64", 0),
    ],
    ids=lambda x: x.dtype.name,
)
def test_unique(x):
    def build(x):
        rows = tf.tile(tf.reshape(x, [-1, 3]), [2, 2])
        return [
            raw.Unique(x=x),
            raw.UniqueWithCounts(x=x, out_idx=tf.int64),
            raw.UniqueV2(x=x, axis=tf.zeros([0], tf.int32)),
            raw.UniqueV2(x=rows, axis=[0]),
            raw.UniqueWithCountsV2(x=rows, axis=[-1]),
        ]

    check(build, x, export=x.dtype == np.int32)


@pytest.mark.parametrize("dtype", ["int32", "float32", "string"])
def test_list_diff(dtype):
    def build(x):
        return [raw.ListDiff(x=x, y=x[:3]), raw.ListDiff(x=x, y=x[:0], out_idx=tf.int64)]

    check(build, sample(dtype, 12, extremes=dtype != "string"), shapes=SHAPES, export=dtype != "string")


@pytest.mark.parametrize(("height", "width", "count"), [(1, 9, 20), (3, 70, 20), (2, 5, 1500), (2, 0, 8)])
def test_search(height, width, count):
    def build(rows, values):
        return [
            raw.LowerBound(sorted_inputs=rows, values=values),
            raw.UpperBound(sorted_inputs=rows, values=values, out_type=tf.int64),
        ]

    rows = np.sort(sample("float32", height, width).round())
    check(
        build, rows, sample("float32", height, count, extremes=True).round(), shapes=["dynamic"], export=True
    )


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_bincount(dtype, is_weighted):
    def build(x, weights, size):
        values, amounts = tf.reshape(x, [-1]), tf.reshape(weights, [-1])
        sparse = {"indices": [[row // 4 * 2, row % 4] for row in range(12)], "dense_shape": [6, 4]}
        results = [raw.Bincount(arr=values, size=size, weights=amounts)]
        for is_binary in (False, True):
            shared = {"size": size, "binary_output": is_binary}
            results += [
                raw.DenseBincount(input=x, weights=weights, **shared),
                raw.DenseBincount(input=values, weights=amounts, **shared),
                raw.SparseBincount(values=values, weights=amounts, **sparse, **shared),
                raw.RaggedBincount(splits=[0, 5, 5, 12], values=values, weights=amounts, **shared),
            ]
        return results

    weights = sample(dtype, 3, 4) if is_weighted else sample(dtype, 0)
    check(build, abs(sample("int32", 3, 4)), weights, np.int32(7), export=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize(("low", "high", "count"), [(0, 5, 5), (-1, 2, 30), (1, 8, 70), (-3, 4, 21)])
def test_histogram(dtype, low, high, count):
    values = np.concatenate([np.linspace(low, high, count + 1), [low - 9, high + 9]]).astype(dtype)
    check(
        lambda x, span: tf.histogram_fixed_width(x, span, count),
        values,
        np.array([low, high], dtype),
        shapes=["dynamic"],
        export=dtype == "float32",
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda x, n: tf.math.top_k(x, 4),
        lambda x, n: tf.math.top_k(x, n),
        lambda x, n: raw.NthElement(input=x, n=n),
        lambda x, n: raw.NthElement(input=x, n=3),
        lambda x, n: raw.Bincount(arr=[n], size=3, weights=x[:0]),
        lambda x, n: raw.Bincount(arr=[1], size=n, weights=x[:0]),
        lambda x, n: raw.Bincount(arr=[1], size=2, weights=x),
        lambda x, n: tf.histogram_fixed_width(x, [x[0], x[0]]),
        lambda x, n: tf.histogram_fixed_width(x * np.nan, [0.0, 1.0]),
        lambda x, n: raw.UpperBound(sorted_inputs=x[None], values=x[:, None]),
    ],
)
def test_rejected(build):
    check_rejects(build, np.float32([1, 2, 3]), np.int32(-1))
