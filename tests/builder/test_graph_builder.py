"""A built model gives the same results in memory, exported, reloaded, and in both of TensorFlow's loaders."""

import operator
import pickle

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support.oracle import assert_same, sample
from support.tf_models import by_objects, by_session

import tfthaw


def assert_everywhere(graph, folder, feeds, want, signature="serving_default", export=True):
    model = graph.build()
    saved = model.save(folder / signature)
    tfthaw.verify(saved)
    results = [
        model.compile(signature)(feeds),
        tfthaw.load(saved).compile(signature)(feeds),
        by_objects(saved, signature, **feeds),
        by_session(saved, signature, **feeds),
    ]
    if export:
        model.export_onnx(folder / f"{signature}.onnx", signature)
        session = onnxruntime.InferenceSession(folder / f"{signature}.onnx")
        results.append(
            dict(zip([o.name for o in session.get_outputs()], session.run(None, feeds), strict=True))
        )
    for got in results:
        assert got.keys() == want.keys()
        for key in want:
            assert_same(
                np.asarray(got[key], object if isinstance(got[key], bytes) else None), np.asarray(want[key])
            )
    return saved


def test_a_dense_layer_keeps_its_variables(tmp_path):
    x, w = sample("float32", 5, 3), sample("float32", 3, 2)
    graph = tfthaw.GraphBuilder()
    with graph.name_scope("dense"):
        kernel, bias = graph.variable("kernel", w), graph.variable("bias", [1.0, 2.0], trainable=False)
    y = (graph.input("x", "float32", [None, 3]) @ kernel + bias).op("Relu")
    graph.signature({"y": y, "rows": y.size(0)})
    assert y.shape == (None, 2)
    saved = assert_everywhere(
        graph, tmp_path, {"x": x}, {"y": np.maximum(x @ w + np.float32([1, 2]), 0), "rows": np.int32(5)}
    )
    loaded = tf.saved_model.load(saved)
    assert [v.name for v in loaded.variables] == ["dense/kernel:0", "dense/bias:0"]
    assert [v.name for v in loaded.trainable_variables] == ["dense/kernel:0"]
    assert loaded.signatures["serving_default"].structured_outputs["y"].shape.as_list() == [None, 2]
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(loaded.signatures["serving_default"](x=x)["y"])
    assert tape.gradient(total, loaded.trainable_variables[0]).shape == (3, 2)
    tf.saved_model.save(loaded, str(tmp_path / "again"), signatures=loaded.signatures)
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        tf.compat.v1.saved_model.load(session, ["serve"], str(saved))
        assert_same(session.run(tf.compat.v1.trainable_variables())[0], w)
    assert (
        list(tfthaw.load(saved).variables) == list(graph.build().variables) == ["dense/kernel", "dense/bias"]
    )


def test_a_model_in_memory_can_be_changed_cut_and_pickled(tmp_path):
    graph, values = tfthaw.GraphBuilder(), np.float32([1, 2])
    product = graph.input("x", "float32", [2]) * graph.variable("w", values)
    graph.signature({"y": product + 1})
    values[0] = 100
    model = graph.build()
    assert model.compile(outputs=[product.name])([3, 3])[product.name].tolist() == [3, 6]
    model.variables["w"].value = [5, 6]
    assert pickle.loads(pickle.dumps(model.compile()))([1, 1])["y"].tolist() == [6, 7]
    assert by_objects(model.save(tmp_path / "m"), x=np.float32([1, 1]))["y"].tolist() == [6, 7]
    assert graph.build().compile()([1, 1])["y"].tolist() == [2, 3]


def test_tables_and_assets(tmp_path):
    graph = tfthaw.GraphBuilder()
    words = graph.input("the words", "string", [None])
    vocabulary = graph.asset("words.txt", b"a\nb\nc\n")
    ids = graph.table(vocabulary, default=3).lookup(words)
    names = graph.table([0, 1, 2], ["first", "second", "third"], default="?").lookup(ids)
    graph.signature({"ids": ids, "names": names, "file": vocabulary.op("ReadFile")})
    want = {
        "ids": [2, 3],
        "names": np.array([b"third", b"?"], object),
        "file": np.array(b"a\nb\nc\n", object),
    }
    assert_everywhere(graph, tmp_path, {"the words": np.array([b"c", b"z"], object)}, want, export=False)


def test_functions_branches_and_loops_reach_what_is_around_them(tmp_path):
    graph = tfthaw.GraphBuilder()
    x, n = graph.input("x", "float32", [None]), graph.input("n", "int32", [])
    w = graph.variable("w", 2.0)
    scaled = graph.function(lambda t: t * w)

    def step(i, total, grown):
        total = graph.cond(i % 2 == 0, lambda: scaled(total), lambda: scaled(total) + x)
        return i + 1, total, graph.op("ConcatV2", [grown, [i]], 0)

    _, total, grown = graph.while_loop(lambda i, *_: i < n, step, [0, x, [7]], shapes=[[], [None], [None]])
    graph.signature({"total": total, "grown": grown})
    feeds = {"x": np.float32([1, -2]), "n": np.array(3, "int32")}
    assert_everywhere(
        graph, tmp_path, feeds, {"total": np.float32([10, -20]), "grown": np.int32([7, 0, 1, 2])}
    )
    assert sum(f.signature.name.startswith("function") for f in graph.library) == 1


def test_assignments_keep_their_order_and_their_signature(tmp_path):
    graph = tfthaw.GraphBuilder()
    count = graph.variable("count", 1)
    before = count.read()
    count.assign_add(graph.input("by", "int32", []))
    graph.while_loop(lambda i: i < 2, lambda i: (count.assign(count * 10), i + 1)[1:], [0])
    graph.signature({"before": before, "after": count}, name="step")
    graph.signature({"count": count}, name="look")
    want = {"before": np.int32(1), "after": np.int32(300)}
    assert_everywhere(graph, tmp_path, {"by": np.array(2, "int32")}, want, "step", export=False)
    assert_everywhere(graph, tmp_path, {}, {"count": np.int32(1)}, "look")


OPERATORS = "add sub mul truediv floordiv mod lt le gt ge eq ne"


@pytest.mark.parametrize("dtype", ["float32", "int32", "int8"])
def test_operators_are_tensorflows(dtype):
    def results(x):
        pairs = [(x, x[::-1]), (x, 2), (7, x), (np.array([3, 2, 1], dtype), x)]
        found = [getattr(operator, name)(a, b) for name in OPERATORS.split() for a, b in pairs]
        return [*found, -x, abs(x), ~(x > 0) & (x < 0) | (x == 4)]

    graph, x = tfthaw.GraphBuilder(), np.array([-7, 4, 3], dtype)
    graph.signature({str(n): y for n, y in enumerate(results(graph.input("x", dtype, [3])))})
    got = graph.build().compile()(x)
    for n, want in enumerate(results(tf.constant(x))):
        assert_same(got[str(n)], np.asarray(want), label=str(n))


BOUND = st.none() | st.integers(-4, 4)
INDEX = st.none() | st.integers(-2, 1) | st.builds(slice, BOUND, BOUND, st.sampled_from([None, 2, -1]))


@given(st.lists(INDEX, max_size=3), st.integers(0, 4))
def test_indexing_is_numpys(items, place):
    index = (*items[:place], ..., *items[place:])
    graph, x = tfthaw.GraphBuilder(), sample("float32", 2, 3, 4)
    graph.signature({"y": (y := graph.input("x", "float32", x.shape)[index])})
    assert y.shape == x[index].shape
    assert_same(graph.build().compile()(x)["y"], np.asarray(x[index]))


def escaped(graph, x):
    inner = []
    graph.cond(True, lambda: inner.append(x + 1) or x, lambda: x)
    return inner[0] + 1


MISTAKES = {
    "Did you mean 'MatMul'": lambda g, x: g.op("Matmul", x, x),
    r"takes 2 inputs \(a, b\), not 1": lambda g, x: g.op("MatMul", x),
    "Did you mean 'transpose_b'": lambda g, x: g.op("MatMul", x, x, transposeb=True),
    "kind bool, not 'yes'": lambda g, x: g.op("MatMul", x, x, transpose_b="yes"),
    "cannot be both float32 and int32": lambda g, x: x + x.cast("int32"),
    "do not fit in int32": lambda g, x: x.cast("int32") * 0.5,
    "cannot be int32": lambda g, x: x.cast("int32").op("Softmax"),
    "must be bool, not float32": lambda g, x: ~x,
    "cannot be same. It takes: SAME, VALID": lambda g, x: x.op(
        "AvgPool", ksize=[1] * 4, strides=[1] * 4, padding="same"
    ),
    "needs the attribute 'DstT'": lambda g, x: x.op("Cast"),
    "takes a list of tensors": lambda g, x: x.op("ConcatV2", 0),
    r"Cannot add MatMul of .*\[2, 3\]": lambda g, x: x @ x,
    "Cannot add AddV2": lambda g, x: x + np.ones(4),
    "Cannot add Reshape": lambda g, x: x.op("Reshape", [4, -1]),
    "Cannot add ConcatV2": lambda g, x: g.op("ConcatV2", [x, x[:, :1]], 0),
    "Cannot add BiasAdd": lambda g, x: x.op("BiasAdd", [1.0]),
    "Cannot add Transpose": lambda g, x: x.op("Transpose", [0, 0]),
    "Cannot add StridedSlice": lambda g, x: x[2],
    "Cannot add Conv2D": lambda g, x: x[None, None].op(
        "Conv2D", np.ones((1, 1, 2, 1)), strides=[1] * 4, padding="SAME"
    ),
    "Cannot add EnsureShape": lambda g, x: g.variable("v", [1.0]).assign(x),
    "has no output": lambda g, x: g.op("NoOp"),
    "already has an input": lambda g, x: g.input("x", "float32"),
    "already has a variable": lambda g, x: [g.variable("v", 1), g.variable("v", 2)],
    "belongs to another graph": lambda g, x: x + tfthaw.GraphBuilder().constant(1.0),
    "has ended": escaped,
    "no value until it runs": lambda g, x: bool(x > 0),
    "must be a bool scalar": lambda g, x: g.cond(x > 0, lambda: x, lambda: x),
    "same dtypes": lambda g, x: g.cond(True, lambda: x, lambda: x > 0),
    "say so in `shapes`": lambda g, x: g.while_loop(lambda t: True, lambda t: [t[1:]], [x]),
    "distinct keys": lambda g, x: g.table(["a", "a"]),
    "cannot name an asset": lambda g, x: g.asset("../up", b""),
    "also need the input 'x'": lambda g, x: g.signature({"y": x}, {}),
    "No signature would run": lambda g, x: (g.variable("v", 1).assign(2), g.build()),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_an_error_where_it_is_made(message):
    graph = tfthaw.GraphBuilder()
    with pytest.raises(tfthaw.InputError, match=message):
        MISTAKES[message](graph, graph.input("x", "float32", [2, 3]))


def test_a_repeated_op_keeps_its_own_shapes_and_checks():
    graph = tfthaw.GraphBuilder()
    x = graph.input("x", "float32", [None, 8, 8, 2])
    window = {"ksize": [1, 2, 2, 1], "padding": "VALID"}
    pooled = [x.op("MaxPool", strides=[1, n, n, 1], **window) for n in (2, 2, 1)]
    assert [y.shape for y in pooled] == [(None, 4, 4, 2), (None, 4, 4, 2), (None, 7, 7, 2)]
    assert (pooled[0] + pooled[1]).shape == (None, 4, 4, 2)
    for _ in range(2):
        with pytest.raises(tfthaw.InputError, match="Cannot add AddV2"):
            pooled[0] + pooled[2]
