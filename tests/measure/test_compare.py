"""`compare`, with each kind of side."""

import json
import sys

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays
from support.cli import tfthaw as command
from support.saved import floats, module
from support.tf_models import export_tf1
from support.tiny_models import const, meta_graph, node, placeholder, write_graph, write_saved_model

import tfthaw
from tfthaw.dtypes import float32
from tfthaw.measure import tensorflow_side
from tfthaw.measure.errors import deviation


def export(folder, function, *specs, root=None):
    tf.saved_model.save(root or tf.Module(), folder, tf.function(function).get_concrete_function(*specs))
    return folder


@pytest.fixture(scope="module")
def keras(tmp_path_factory):
    """One model, as `model` and as `model.h5`."""
    tf_keras.utils.set_random_seed(0)
    x, scale = tf_keras.Input([5], name="x"), tf_keras.Input([1], name="scale")
    y = x
    for name in ("first", "second", "third"):
        y = tf_keras.layers.Dense(3, "tanh", name=name)(y)
    model = tf_keras.Model([x, scale], [y, tf_keras.layers.Multiply(name="scaled")([y, scale])])
    folder = tmp_path_factory.mktemp("keras")
    model.save(folder / "model", save_format="tf")
    model.save(folder / "model.h5")
    return folder / "model"


def test_a_model_equals_its_other_forms(keras, tmp_path):
    tfthaw.convert(keras, tmp_path / "m.onnx")
    for sides in ((keras, keras.with_suffix(".h5")), (tmp_path / "m.onnx", keras), [tmp_path / "m.onnx"] * 2):
        result = command("compare", *sides)
        assert (result.exit_code, result.stdout.splitlines()[0]) == (0, "Same: 2 outputs")
        assert "x float32[4, 5]" in result.stdout


def test_the_first_layer_that_differs_is_named(keras, tmp_path):
    changed = tfthaw.load(keras)
    changed.variables["second/bias"].value += 0.05
    changed.variables["third/bias"].value += 1
    assert tfthaw.compare(keras.with_suffix(".h5"), changed).first_layer.name == "second"
    changed.save(tmp_path / "changed")
    result = command("compare", keras, tmp_path / "changed")
    assert (result.exit_code, "First layer that differs: second" in result.stdout) == (1, True)
    report = json.loads(command("compare", keras, tmp_path / "changed", "--json", "--tolerance", "2").stdout)
    assert report["same"]
    assert all(0.1 < output["largest_difference"] < 2 for output in report["outputs"])
    assert command("compare", keras, tmp_path / "changed", "--outputs", "first").exit_code == 0


def test_a_difference_that_the_outputs_hide_is_noted(tmp_path):
    layers = tf_keras.layers
    saturated = layers.Activation(lambda x: tf.sign(x + 100))
    tf_keras.Sequential([layers.Dense(2, name="hidden", input_shape=[3]), saturated]).save(
        tmp_path, save_format="tf"
    )
    changed = tfthaw.load(tmp_path)
    changed.variables["hidden/bias"].value += 1
    result = tfthaw.compare(tmp_path, changed)
    assert (result.same, result.first_layer.name, "Try real ones" in result.notes[0]) == (
        True,
        "hidden",
        True,
    )
    assert result.first_node.endswith("/hidden/BiasAdd")


def test_graphs_without_layers_are_compared_by_node(tmp_path):
    for name, op in (("a.pb", "Sin"), ("b.pb", "Cos")):
        nodes = [
            node("n1", "Exp", "x", T=float32),
            node("n2", op, "n1", T=float32),
            node("y", "Neg", "n2", T=float32),
        ]
        write_graph(tmp_path / name, placeholder("x"), *nodes)
    assert tfthaw.compare(tmp_path / "a.pb", tmp_path / "b.pb").first_layer.name == "n2"


def test_recorded_outputs(keras, tmp_path):
    for name in ("out.npz", "out.json"):
        command("run", keras, "--sample", "--output", tmp_path / name)
        assert command("compare", keras, tmp_path / name).exit_code == 0
    feeds = {"x": np.ones((2, 5), np.float32), "scale": np.float32([[2], [3]])}
    outputs = tfthaw.load(keras).compile()(feeds)
    np.savez(tmp_path / "both.npz", **feeds, third=outputs["third"])
    result = tfthaw.compare(tmp_path / "both.npz", keras)
    assert (result.same, result.made_up, result.notes) == (
        True,
        False,
        ["Not recorded, and so not compared: 'scaled'"],
    )
    rows = [{key: value[row].tolist() for key, value in outputs.items()} for row in range(2)]
    (tmp_path / "reply.json").write_text(json.dumps({"predictions": rows}))
    assert tfthaw.compare(keras, tmp_path / "reply.json", feeds).same
    assert "The inputs were made up" in tfthaw.compare(keras, outputs).notes[0]
    assert not tfthaw.compare(tmp_path / "out.npz", outputs).same


def test_strings_and_ragged_outputs(tmp_path):
    model = export(
        tmp_path / "m", lambda x: {"words": tf.strings.split(x)}, tf.TensorSpec([None], tf.string, "x")
    )
    command("run", model, "-i", 'x=["a b", "é"]', "--output", tmp_path / "out.json")
    assert tfthaw.compare(model, tmp_path / "out.json", ["a b", "é"]).same
    result = tfthaw.compare(model, tmp_path / "out.json", ["a c", "é"])
    assert [(item.name, item.differing) for item in result.outputs] == [
        ("words/flat_values", 1),
        ("words/row_splits_0", 0),
    ]


def test_exports_with_state_and_features_and_the_state_stays(tmp_path):
    root = module(total=tf.Variable(3.0), twin=tf.Variable(1.0))

    def add(records):
        sizes = tf.io.parse_example(records, {"size": tf.io.FixedLenFeature([], tf.float32)})["size"]
        return root.total.assign_add(tf.reduce_sum(sizes)) * root.twin.assign_add(1.0)

    path = export(tmp_path / "m", add, tf.TensorSpec([None], tf.string), root=root)
    tfthaw.convert(path, tmp_path / "m.onnx", state=True, features=True)
    model = tfthaw.load(path)
    assert tfthaw.compare(model, tmp_path / "m.onnx", [{"size": 2}]).same
    assert tfthaw.compare(model, model).same
    assert model.compile()([{"size": 1}])["output_0"] == 8


def test_names_that_differ(tmp_path):
    a = export(
        tmp_path / "a", lambda p, q: {"sum": p + q, "gap": p - q}, floats(2, name="p"), floats(2, name="q")
    )
    b = export(
        tmp_path / "b", lambda r, s: {"plus": r + s, "minus": r - s}, floats(2, name="r"), floats(2, name="s")
    )
    result = command("compare", a, b)
    assert (result.exit_code, "--pair" in result.stderr) == (2, True)
    pairs = ["--pair=p=r", "--pair=q=s", "--pair=sum=plus"]
    assert command("compare", a, b, *pairs).exit_code == 0
    c = export(
        tmp_path / "c",
        lambda p, q: {"sum": tf.cast(p + q, "float64")},
        floats(2, name="p"),
        floats(2, name="q"),
    )
    text = command("compare", a, c).stdout
    assert ("Different: 2 of 2" in text, "only in A" in text, "B has float64[2]" in text) == (
        True,
        True,
        True,
    )


def test_chance_is_named_as_the_cause(tmp_path):
    model = export(tmp_path, lambda x: x + tf.random.normal([50]), floats(50))
    assert "draws random numbers" in tfthaw.compare(model, model).notes[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either a second side"),
        (["absent.onnx"], "no file at"),
        (["junk.onnx"], "cannot load"),
        (["junk.npz"], "cannot be read"),
        (["junk.json"], "cannot be read"),
        (["--tensorflow", "no-such-python"], "is not a program"),
        (["model", "--tolerance", "-1"], "at least 0"),
        (["model", "--pair", "x"], "not two names"),
    ],
)
def test_trouble_ends_with_2(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_saved_model(tmp_path / "model")
    for suffix in ("onnx", "npz", "json"):
        (tmp_path / f"junk.{suffix}").write_bytes(b"junk")
    result = command("compare", "model", *arguments)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        ([1, np.nan, np.inf], [1, np.nan, np.inf], True),
        ([1, 2, 1e-9], [1, 2, -1e-9], True),
        ([1, 2, np.nan], [1, 2, 3], False),
        ([1, 2, np.inf], [1, 2, -np.inf], False),
        ([1e9, 1, 2], [1e9, 1, 2.1], False),
        ([1e-20], [0], False),
        ([], [], True),
    ],
)
def test_what_counts_as_the_same(a, b, same):
    assert deviation("y", np.float32(a), np.float32(b), None).same is same


@settings(max_examples=50, derandomize=True, deadline=None)
@given(arrays.arrays(np.float32, 5), arrays.arrays(np.float32, 5))
def test_the_error_is_symmetric_and_0_only_for_equal_arrays(a, b):
    error = deviation("y", a, b, None).error
    assert error == deviation("y", b, a, None).error
    assert (error == 0) == np.array_equal(a, b, equal_nan=True)


def test_tensorflow_in_its_own_process(keras):
    result = command("compare", keras, "--tensorflow", sys.executable)
    assert (result.exit_code, f"TensorFlow {tf.__version__}\n" in result.stdout) == (0, True), result.stderr


@pytest.fixture
def in_this_process(monkeypatch):
    """Runs the script here, where TensorFlow is already imported."""
    import runpy
    from types import SimpleNamespace

    def run(arguments, cwd, **_):
        with monkeypatch.context() as patch:
            patch.chdir(cwd)
            runpy.run_path(arguments[1], run_name="__main__")

    monkeypatch.setattr(tensorflow_side, "subprocess", SimpleNamespace(run=run, DEVNULL=None))


def test_tensorflow_takes_each_kind_of_model(keras, tmp_path, in_this_process):
    export_tf1(tmp_path / "old")
    tfthaw.convert(tmp_path / "old", tmp_path / "frozen.pb")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.compat.v1.placeholder(tf.float32, [None], "x") * tf.compat.v1.get_variable("w", [])
        session.run(tf.compat.v1.global_variables_initializer())
        tf.compat.v1.train.Saver().save(session, str(tmp_path / "run"))
    changed = tfthaw.load(keras)
    changed.variables["third/bias"].value += 1
    for model in (
        keras.with_suffix(".h5"),
        tmp_path / "old",
        tmp_path / "frozen.pb",
        tmp_path / "run.meta",
        changed,
    ):
        result = tfthaw.compare(model, tensorflow=sys.executable)
        assert result.same
        assert ("copy" in result.b) == (model is changed)


def test_tensorflow_shows_a_wrong_op_and_says_why_it_fails(tmp_path, in_this_process):
    graph = write_graph(tmp_path / "g.pb", placeholder("x"), node("y", "Sin", "x", T=float32))
    tfthaw.register_op("Sin")(lambda x: np.cos(x))
    try:
        assert not tfthaw.compare(graph, tensorflow=sys.executable).same
    finally:
        tfthaw.unregister_op("Sin")
    graph = write_graph(
        tmp_path / "h.pb", placeholder("x"), node("y", "Sin", "x", T=float32), node("z", "Mine")
    )
    with pytest.raises(tfthaw.ExecutionError, match=r"h\.pb in TensorFlow.*Mine"):
        tfthaw.compare(graph, tensorflow=sys.executable, outputs=["y:0"])


def test_tensorflow_gets_no_model_that_would_write_a_file(tmp_path):
    meta = meta_graph()
    target = const("target", np.array(bytes(tmp_path / "written"), object))
    meta.graph_def.node.extend([target, node("write", "WriteFile", "target", "target")])
    meta.collection_def["legacy_init_op"].node_list.value.append("write")
    with pytest.raises(tfthaw.UnsupportedError, match="WriteFile writes files"):
        tfthaw.compare(write_saved_model(tmp_path / "model", meta), tensorflow=sys.executable)
    assert not (tmp_path / "written").exists()
