import numpy as np
import pytest
import tensorflow as tf
from support import cli, tf_models, tiny_models
from support.tf_models import X, run_graph

import tfthaw
from tfthaw import convert
from tfthaw.formats.attrs import FunctionRef

v1 = tf.compat.v1
W = np.float32([[1, 2], [3, 4]])


def frozen_output(source, target, x=X, first=None):
    convert(source, target)
    graph = tfthaw.load(target).meta_graph.graph_def
    ops = {node.op for node in (*graph.node, *(n for f in graph.library.function for n in f.node_def))}
    assert not {op for op in ops if "Var" in op and op != "Variant"}
    signature = tfthaw.load(source).signatures["serving_default"]
    (feed,), (fetch,) = (
        [spec.names[0] for spec in s.values()] for s in (signature.inputs, signature.outputs)
    )
    return run_graph(target, fetch, {feed: x}, first)


@pytest.mark.parametrize("resource", [False, True])
def test_a_tf1_model_a_meta_file_and_a_graph_with_its_checkpoint(tmp_path, resource):
    tf_models.export_tf1(tmp_path, resource)
    np.testing.assert_array_equal(frozen_output(tmp_path / "model", tmp_path / "a.pbtxt"), X @ W)
    assert "output Sum:0" in cli.tfthaw("convert", tmp_path / "ckpt.meta", tmp_path / "guessed.pb").stdout
    cli.tfthaw("convert", tmp_path / "ckpt.meta", tmp_path / "b.pb", "--outputs", "y:0")
    graph = tfthaw.load(tmp_path / "ckpt.meta").meta_graph.graph_def
    (tmp_path / "graph.pb").write_bytes(graph.SerializeToString())
    convert(tmp_path / "graph.pb", tmp_path / "c.pb", outputs=["y"], checkpoint=tmp_path / "ckpt")
    for name in ("b.pb", "c.pb"):
        np.testing.assert_array_equal(run_graph(tmp_path / name, "y:0", {"x:0": X}), X @ W)


def loop(w, x):
    return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y @ w + tf.gather(w, i % 2)), [0, x])[1]


COMPUTATIONS = {
    "nested calls": lambda w, x: tf.function(lambda y: y @ w, autograph=False)(x) @ w,
    "loop": loop,
    "branch in a loop": lambda w, x: tf.map_fn(lambda r: tf.cond(r[1] > 0, lambda: r * w[0], lambda: r), x),
    "case": lambda w, x: tf.switch_case(tf.size(x) % 3, [lambda: x, lambda: loop(w, x)]),
    "gathers": lambda w, x: tf.gather(w, [[1], [0]], batch_dims=1) + tf.gather_nd(w, [[1, 1]]) + x,
    "shape": lambda w, x: x * tf.cast(tf.raw_ops.VariableShape(input=w.handle), tf.float32),
}


@pytest.mark.parametrize("name", COMPUTATIONS)
def test_tf2_functions(tmp_path, name):
    root = tf.Module()
    root.w = tf.Variable(W)
    source = tf_models.export(tmp_path / "model", root, lambda x: COMPUTATIONS[name](root.w, x))
    (want,) = tf_models.by_objects(source, x=X).values()
    np.testing.assert_array_equal(frozen_output(source, tmp_path / "frozen.pb"), want)


@pytest.mark.parametrize("resource", [False, True])
def test_tf1_loops_and_branches(tmp_path, resource):
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            x, w = v1.placeholder(tf.float32, [None, 2], "x"), v1.Variable(W, use_resource=resource)
            y = tf.cond(x[0, 0] > 0, lambda: loop(w, x), lambda: tf.gather(w, [0, 1]))
            session.run(w.initializer)
            wanted = [session.run(y, {x: value}) for value in (X, -X)]
            v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": y})
    finally:
        v1.enable_control_flow_v2()
    for number, (value, want) in enumerate(zip((X, -X), wanted, strict=True)):
        np.testing.assert_array_equal(
            frozen_output(tmp_path / "model", tmp_path / f"{number}.pb", value), want
        )


def test_tables_keep_their_entries(tmp_path):
    root = tf.Module()
    root.fixed = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1]), 0)
    root.grown = tf.lookup.experimental.MutableHashTable(tf.string, tf.int32, 0)
    root.grown.insert(["b"], [20])
    spec = tf.TensorSpec([None], tf.string, name="x")
    source = tf_models.export(tmp_path / "model", root, lambda x: root.fixed[x] + root.grown.lookup(x), spec)
    assert frozen_output(source, tmp_path / "f.pb", ["a", "b", "c"], "init_all_tables").tolist() == [1, 20, 0]


def test_what_a_graph_cannot_hold_is_named(tmp_path):
    with pytest.raises(tfthaw.UnsupportedError, match=r"assets.*'words\.txt'"):
        convert(tf_models.export_lookup(tmp_path / "lookup", "a\n"), tmp_path / "f.pb")
    root = tf.Module()
    root.total = tf.Variable(0.0, name="total")

    def count(x):
        root.total.assign_add(1.0)
        return x + 1

    source = tf_models.export(
        tmp_path / "model", root, count, running=lambda x: x + root.total.assign_add(1.0)
    )
    with pytest.raises(tfthaw.UnsupportedError, match="variable 'total'"):
        convert(source, tmp_path / "f.pb", signature="running")
    notes = " ".join(convert(source, tmp_path / "f.pb").notes)
    assert "Left out: 'running'" in notes and "no longer updates 'total'" in notes


@pytest.mark.parametrize(
    ("feeds", "fed_as"),
    [(["a:0"], ["a:0"]), (["s:0", "s:1"], ["s:0", "s:1"]), (["x:0", "s:1"], ["x:0", "s_1:0"])],
)
def test_inner_tensors_can_be_inputs(tmp_path, feeds, fed_as):
    with tf.Graph().as_default() as graph, v1.Session() as session:
        first, second = tf.split(tf.abs(v1.placeholder(tf.float32, name="x"), "a"), 2, name="s")
        tf.subtract(first, second, "y")
        want = session.run("y:0", dict(zip(feeds, [X, -2 * X], strict=False)))
    (tmp_path / "g.pb").write_bytes(graph.as_graph_def().SerializeToString())
    convert(tmp_path / "g.pb", tmp_path / "f.pb", inputs=feeds, outputs=["y:0"])
    got = run_graph(tmp_path / "f.pb", "y:0", dict(zip(fed_as, [X, -2 * X], strict=False)))
    np.testing.assert_array_equal(got, want)


def test_a_graph_goes_to_text_and_back(tmp_path):
    values = np.float32([0.1, -0.0, np.inf, 1e-45])
    nodes = tiny_models.const("c", values), tiny_models.node("é", "Unknown", f=0.1, s=b"\xff\0", none=[])
    source = tiny_models.write_graph(tmp_path / "a.pb", *nodes)
    convert(source, tmp_path / "b.pbtxt")
    convert(tmp_path / "b.pbtxt", tmp_path / "c.pb")
    assert v1.GraphDef.FromString((tmp_path / "c.pb").read_bytes()) == v1.GraphDef.FromString(
        source.read_bytes()
    )
    with pytest.raises(tfthaw.WriteError, match="already exists"):
        convert(source, tmp_path / "c.pb")


@pytest.mark.parametrize(("last", "message"), [("f0", "calls itself"), ("NoOp", "functions inlined")])
def test_endless_or_exponential_calls_are_refused(tmp_path, last, message):
    def calls(callee):
        return [tiny_models.node(name, "PartitionedCall", f=FunctionRef(callee)) for name in "ab"]

    callees = [*(f"f{n}" for n in range(1, 60)), last]
    functions = [{"signature": {"name": f"f{n}"}, "node_def": calls(name)} for n, name in enumerate(callees)]
    source = tiny_models.write_graph(tmp_path / "g.pb", *calls("f0"), functions=functions)
    with pytest.raises(tfthaw.TfthawError, match=message):
        convert(source, tmp_path / "f.pb", outputs=["a"])
