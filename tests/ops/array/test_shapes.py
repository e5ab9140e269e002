import numpy as np
import onnx
import pytest
import tensorflow as tf
from support.oracle import SHAPES, Case, check, check_rejects, sample

import tfthaw

raw = tf.raw_ops
X = sample("float32", 2, 3, 4, extremes=True)
MOVED = ("bool", "uint16", "int64", "bfloat16", "float64", "complex64", "string")


def test_facts_of_a_shape():
    def build(x):
        return [
            raw.Shape(input=x),
            raw.Shape(input=x, out_type=tf.int64),
            raw.ShapeN(input=[x, x[None]]),
            raw.Size(input=x),
            raw.Rank(input=x),
        ]

    for x in (X, np.float32(1), sample("string", 0, 2)):
        check(build, x, shapes=SHAPES, export=True)


def rearrange(x):
    return [
        tf.reshape(x, [-1, 2]),
        tf.reshape(x, [tf.shape(x)[0], 3, 2, 2]),
        tf.expand_dims(x, -1),
        tf.squeeze(x[:, :1], [1]),
        tf.transpose(x, [2, 0, 1]),
        raw.ConjugateTranspose(x=x, perm=[1, 0, 2]),
        tf.stack([x, x], -2),
        tf.unstack(x, 3, 1),
        tf.concat([x, x[:, :1]], -2),
        raw.Concat(concat_dim=0, values=[x, x]),
        tf.split(x, 2, -1),
        tf.split(x, [1, -1, 0], 1),
        tf.broadcast_to(x[:, :1], [2, tf.shape(x)[0], 5, 4]),
        raw.ZerosLike(x=x),
    ]


@pytest.mark.parametrize("dtype", MOVED)
def test_elements_of_any_dtype_are_moved(dtype):
    check(rearrange, sample(dtype, 2, 3, 4, extremes=dtype in ("int64", "float64")), shapes=["dynamic"])


@pytest.mark.parametrize("x", [X, X[:0]], ids=["full", "empty"])
def test_rearranging(x):
    check(rearrange, x, shapes=SHAPES, export=True)


@pytest.mark.parametrize(
    ("shape", "sizes"),
    [((2, 0, 6), [-1, 0, 3]), ((0, 6), [0, -1]), ((0, 5), [-1, 4]), ((1, 1), []), ((6,), [3, -1])],
)
def test_reshape_to_sizes_from_the_run(shape, sizes):
    check(tf.reshape, sample("float32", *shape), np.int32(sizes))


def test_arguments_from_the_run():
    def build(x, axis, sizes):
        return [
            tf.expand_dims(x, axis),
            tf.concat([x, x], axis),
            tf.split(x, sizes, 2, num=3),
            tf.split(x, 3, axis),
            tf.transpose(x, [2, axis, 0]),
            tf.squeeze(x[:, :axis]),
        ]

    check(build, X, np.int32(1), np.int32([1, -1, 2]), shapes=SHAPES)


@pytest.mark.parametrize("sizes", [[2, 1, 3], [0, 2, 1]])
def test_filling(sizes):
    def build(x, sizes):
        sizes = tf.ensure_shape(sizes, [3])
        return [
            tf.fill(sizes, x[0, 0, 0]),
            tf.fill(sizes, "word"),
            raw.Empty(shape=sizes, dtype=tf.int32, init=True),
            raw.OnesLike(x=x),
            tf.tile(x, sizes),
            tf.tile(x[:1, :, :1], [sizes[0], 1, 2]),
            tf.tile([["a", "b"]], sizes[:2]),
        ]

    check(build, X, np.int32(sizes), export=True)


def test_arithmetic_on_shapes():
    def build(a, b):
        return [
            raw.BroadcastArgs(s0=a, s1=b),
            raw.ConcatOffset(concat_dim=1, shape=[[2, 3], [2, b[0]], [2, 1]]),
        ]

    check(build, np.int32([2, 1, 1, 0]), np.int32([5, 1]))


def test_parallel_concat():
    case = Case(lambda x: raw.ParallelConcat(values=[x[:1], x[1:]], shape=X.shape), [X], "static")
    np.testing.assert_array_equal(case.tfthaw()[0], X)


@pytest.mark.parametrize(
    "build",
    [
        lambda x, n: tf.reshape(x, [n, 5]),
        lambda x, n: tf.reshape(x, [n - 1, 12]),
        lambda x, n: tf.squeeze(x, [1]),
        lambda x, n: tf.unstack(x, 2, 1),
        lambda x, n: tf.split(x, 2, 1),
        lambda x, n: tf.split(x, [n, n, 1], 1),
        lambda x, n: tf.split(x, [n - 1, 5], 1),
        lambda x, n: tf.concat([x, x[:, 1:]], 0),
        lambda x, n: tf.fill([n, n], 1.0),
        lambda x, n: tf.tile(x, [n, n, 1]),
        lambda x, n: tf.broadcast_to(x, [2, -n, 4]),
        lambda x, n: tf.transpose(x, [0, 1, -n]),
        lambda x, n: raw.BroadcastArgs(s0=tf.shape(x), s1=[2 - n]),
    ],
)
def test_rejected(build):
    check_rejects(build, X, np.int32(-1))


def test_shape_arithmetic_leaves_no_nodes(tmp_path):
    def build(x):
        x = tf.reshape(x, [tf.shape(x)[0], tf.shape(x)[1], 4])
        batch, length, width = tf.unstack(tf.shape(tf.tanh(x), out_type=tf.int32))
        return tf.reshape(-x, [batch, length, 2, width // 2])

    source = Case(build, [X], "dynamic").write(tmp_path)
    tfthaw.convert(source, tmp_path / "model.onnx", inputs=["input0:0"], outputs=["output0:0"])
    graph = onnx.load(tmp_path / "model.onnx").graph
    assert [node.op_type for node in graph.node if node.op_type != "Identity"] == [
        "Reshape",
        "Neg",
        "Reshape",
    ]
    given, result = (value[0].type.tensor_type.shape.dim for value in (graph.input, graph.output))
    assert [dim.dim_param or dim.dim_value for dim in result] == [
        given[0].dim_param,
        given[1].dim_param,
        2,
        2,
    ]
