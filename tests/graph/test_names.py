"""Layers, keys and endings as `inputs` and `outputs`. Keras's own layer outputs are the oracle."""

import numpy as np
import pytest
import tensorflow as tf
from support.keras_models import perturb, seeded_keras
from support.tiny_models import node, placeholder, write_graph

import tfthaw
from tfthaw.graph.naming.layers import Layers

X = np.random.default_rng(0).normal(size=(3, 5, 4)).astype(np.float32)
SIDE = np.float32([[1, 2], [3, 4], [5, 6]])


def layers_of(path):
    return Layers(tfthaw.load(path)._bound)


@pytest.fixture(scope="module", params=["2 export", "3 export", "3 file"])
def saved(request, tmp_path_factory):
    """A model's path, and what each layer gives."""
    generation, form = request.param.split()
    keras = seeded_keras("keras" if generation == "3" else "tf_keras")
    x, side = keras.Input((5, 4), name="x"), keras.Input((2,), name="side")
    steps, last, _ = keras.layers.LSTM(3, return_sequences=True, return_state=True, name="lstm")(x)
    pooled = keras.layers.GlobalMaxPooling1D(name="pool")(steps)
    hidden = keras.layers.Dense(6, "relu", name="dense")(pooled)
    joined = keras.layers.Concatenate(name="join")([hidden, last, side])
    model = keras.Model([x, side], keras.layers.Dense(2, "softmax", name="dense_1")(joined), name="net")
    perturb(model)
    path = tmp_path_factory.mktemp("names") / ("m.keras" if form == "file" else "m")
    model.export(path, verbose=False) if request.param == "3 export" else model.save(path)
    ends = {
        "steps": steps,
        "last": last,
        "pool": pooled,
        "dense": hidden,
        "join": joined,
        "end": model.output,
    }
    return path, {k: np.asarray(v) for k, v in keras.Model([x, side], ends)([X, SIDE]).items()}


def assert_close(got, want):
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_layers_are_listed_in_order_with_their_sizes(saved):
    rows = [row for row in layers_of(saved[0]).rows if row.kind != "InputLayer"]
    sizes = [("lstm", 96), ("pool", 0), ("dense", 24), ("join", 0), ("dense_1", 24)]
    assert [(row.name, row.parameters) for row in rows] == sizes
    assert rows[2].shapes == [(None, 6)]
    assert {"lstm", "pool", "dense", "join", "dense_1"} <= set(layers_of(saved[0]).by_node.values())


def test_a_layer_stands_for_its_output_and_needs_only_its_own_inputs(saved):
    path, want = saved
    model = tfthaw.load(path)
    got = model.compile(outputs=["dense", "features=pool"])(x=X)
    assert list(got) == ["dense", "features"]
    assert_close(got["dense"], want["dense"])
    assert_close(got["features"], want["pool"])
    assert_close(model.compile(outputs={"e": "dense/Relu"})(x=X)["e"], want["dense"])
    assert_close(model.compile(outputs=["join"])(x=X, side=SIDE)["join"], want["join"])


def test_a_layer_can_be_fed(saved):
    path, want = saved
    (got,) = tfthaw.load(path).compile(inputs=["join"])(join=want["join"]).values()
    assert_close(got, want["end"])


def test_a_scope_with_several_outputs_gives_them_all(saved):
    path, want = saved
    names = ["lstm", "lstm/output_1"] if path.suffix else ["lstm"]
    got = tfthaw.load(path).compile(outputs=names)(x=X)
    assert list(got) == ["lstm", "lstm/output_1"]
    last, steps = sorted(got.values(), key=np.ndim)
    assert_close(steps, want["steps"])
    assert_close(last, want["last"])


def test_a_near_miss_gets_suggestions_and_a_shared_ending_the_choices(saved):
    model = tfthaw.load(saved[0])
    with pytest.raises(tfthaw.NotFoundError, match="Did you mean 'dense'"):
        model.compile(outputs=["Dnese"])
    with pytest.raises(tfthaw.InputError, match=r"several names: .*dense/BiasAdd:0.*dense_1/BiasAdd:0"):
        model.compile(outputs=["BiasAdd"])
    with pytest.raises(tfthaw.InputError, match="two outputs are called 'a'"):
        model.compile(outputs=["a=dense", "a=pool"])


def test_a_variable_stands_for_its_value(saved):
    model = tfthaw.load(saved[0])
    name = next(name for name in model.variables if name.endswith("dense/kernel"))
    np.testing.assert_array_equal(model.compile(outputs=[name])({})[name], model.variables[name].value)


def test_numbered_scopes_of_a_keras_3_export_go_by_their_layers(tmp_path):
    """As Keras 3.8 exports: `dense` is in the scope dense_1, and `dense_1` in dense_1_2."""
    root = tf.Module()
    root._all_variables = [
        tf.Variable([n + 2.0], name=f"net/{layer}/kernel") for n, layer in enumerate(["dense", "dense_1"])
    ]

    def serve(x):
        with tf.name_scope("net_1"):
            with tf.name_scope("flatten_1"):
                x = -x
            for scope, kernel in zip(["dense_1", "dense_1_2"], root._all_variables, strict=True):
                with tf.name_scope(scope):
                    x = x * kernel
        return x

    tf.saved_model.save(root, tmp_path, tf.function(serve).get_concrete_function(tf.TensorSpec([1])))
    assert [row.name for row in layers_of(tmp_path).rows] == ["flatten", "dense", "dense_1"]
    got = tfthaw.load(tmp_path).compile(outputs=["flatten", "dense", "dense_1"])(x=[1.0])
    assert {key: value.item() for key, value in got.items()} == {"flatten": -1, "dense": -2, "dense_1": -6}


def test_name_scopes_are_the_layers_of_a_plain_graph(tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 2], name="x")
        with tf.name_scope("net"):
            for scope in ("first", "second"):
                with tf.name_scope(scope):
                    x = tf.nn.relu(x @ tf.constant([[1.0, -1.0], [2.0, 0.5]]))
    tf.io.write_graph(graph, str(tmp_path), "g.pb", as_text=False)
    assert [(row.name, row.parameters) for row in layers_of(tmp_path / "g.pb").rows] == [
        ("first", 4),
        ("second", 4),
    ]
    model = tfthaw.load(tmp_path / "g.pb")
    assert model.compile(outputs=["first"])(x=[[1, 1]])["first"].tolist() == [[3, 0]]
    assert model.compile(inputs=["first"], outputs=["net"])(first=[[1, 0]])["net"].tolist() == [[1, 0]]


def test_a_cycle_or_a_missing_node_does_not_stop_the_listing(tmp_path):
    loop = [node("a/one", "AddV2", "x", "a/two", T=1), node("a/two", "AddV2", "a/one", "gone", T=1)]
    write_graph(tmp_path / "g.pb", placeholder("x"), *loop, node("b/end", "Neg", "a/one", T=1))
    assert [row.name for row in layers_of(tmp_path / "g.pb").rows] == ["a", "b"]
