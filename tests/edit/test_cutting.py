"""`convert --to savedmodel` and frozen graphs of a part of a model, and renamed signature keys."""

import numpy as np
import pytest
import tensorflow as tf
from support import tf_models
from support.cli import tfthaw as command
from support.keras_models import perturb, seeded_keras
from support.saved import floats, module, save
from support.tf_models import X, assert_loaders_give, by_objects, by_session, run_graph

import tfthaw

IDS = np.int32([[1, 2], [3, 0]])


@pytest.fixture(scope="module", params=["tf_keras folder", "keras folder", "keras m.keras"])
def classifier(request, tmp_path_factory):
    """Its path, and the outputs of its layer `dense` and of the whole."""
    generation, name = request.param.split()
    keras = seeded_keras(generation)
    ids = keras.Input([2], dtype="int32", name="ids")
    flat = keras.layers.Flatten()(keras.layers.Embedding(4, 3, name="embedding")(ids))
    hidden = keras.layers.Dense(5, "tanh", name="dense")(flat)
    model = keras.Model(ids, keras.layers.Dense(2, name="head")(hidden))
    perturb(model)
    path = tmp_path_factory.mktemp("classifier") / name
    model.export(path, verbose=False) if request.param == "keras folder" else model.save(path)
    return path, *map(np.asarray, keras.Model(ids, [hidden, model.output])(IDS))


def test_the_head_is_cut_off_with_its_weights(classifier, tmp_path):
    path, hidden, _ = classifier
    result = command("convert", path, tmp_path / "m", "--to", "savedmodel", "--outputs", "embedding=dense")
    assert "input ids: int32[?, 2]\noutput embedding: float32[?, 5]" in result.stdout
    assert_loaders_give(tmp_path / "m", hidden, ids=IDS)
    model = tfthaw.load(tmp_path / "m")
    assert sorted(model.variables) == ["dense/bias", "dense/kernel", "embedding/embeddings"]
    np.testing.assert_allclose(model.compile()(IDS)["embedding"], hidden, atol=1e-6)
    assert len(tf.saved_model.load(tmp_path / "m").variables) == 3
    assert command("verify", tmp_path / "m").exit_code == 0


def test_the_body_is_cut_off_with_its_weights(classifier, tmp_path):
    path, hidden, scores = classifier
    tfthaw.convert(path, tmp_path / "m", to="savedmodel", inputs={"features": "dense"})
    assert_loaders_give(tmp_path / "m", scores, features=hidden)
    assert sorted(tfthaw.load(tmp_path / "m").variables) == ["head/bias", "head/kernel"]


def test_every_target_takes_a_layer(classifier, tmp_path):
    import onnxruntime

    path, hidden, scores = classifier
    report = tfthaw.convert(path, tmp_path / "body.pb", outputs=["embedding=dense"])
    fed = report.changes[0].removeprefix("input ids is ")
    np.testing.assert_allclose(run_graph(tmp_path / "body.pb", "embedding:0", {fed: IDS}), hidden, atol=1e-6)
    tfthaw.convert(path, tmp_path / "head.pb", inputs=["x=dense"], outputs=["y=head"])
    np.testing.assert_allclose(run_graph(tmp_path / "head.pb", "y:0", {"x:0": hidden}), scores, atol=1e-6)
    tfthaw.convert(path, tmp_path / "m.onnx", outputs=["embedding=dense"])
    (got,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["embedding"], {"ids": IDS})
    np.testing.assert_allclose(got, hidden, atol=1e-6)


@pytest.mark.parametrize("resource", [False, True])
def test_a_frozen_graph_and_a_meta_file_become_saved_models(tmp_path, resource):
    tf_models.export_tf1(tmp_path, resource)
    want = X @ np.float32([[1, 2], [3, 4]])
    tfthaw.convert(tmp_path / "ckpt.meta", tmp_path / "a", to="savedmodel", outputs=["y"])
    assert_loaders_give(tmp_path / "a", want, x=X)
    tfthaw.convert(tmp_path / "model", tmp_path / "frozen.pb")
    tfthaw.convert(tmp_path / "frozen.pb", tmp_path / "b", to="savedmodel")
    assert_loaders_give(tmp_path / "b", want, x=X)
    assert tfthaw.load(tmp_path / "b").signatures["serving_default"].outputs["y"].shape == (None, 2)


def test_tables_keep_their_assets(tmp_path):
    source = tf_models.export_lookup(tmp_path / "source", "a\nb\nc\n")
    tfthaw.convert(source, tmp_path / "m", to="savedmodel", outputs={"ids": "y"})
    (source / "assets" / "words.txt").unlink()
    assert_loaders_give(tmp_path / "m", [2, -1], x=["c", "z"])
    assert tfthaw.load(tmp_path / "m").compile()(["b"])["ids"].tolist() == [1]


def test_a_layers_state_still_changes_behind_the_cut(tmp_path):
    root = module(total=tf.Variable([0.0]))

    def step(x):
        with tf.name_scope("memory"):
            y = x + root.total
            root.total.assign(y)
        return {"y": y * 2}

    source = save(tmp_path / "source", root, serving_default=(step, floats(1)))
    tfthaw.convert(source, tmp_path / "m", to="savedmodel", outputs=["memory"])
    function = tf.saved_model.load(tmp_path / "m").signatures["serving_default"]
    assert [function(x=tf.ones([1]))["memory"].numpy().item() for _ in range(3)] == [1, 2, 3]
    with pytest.raises(tfthaw.UnsupportedError, match="changes it"):
        tfthaw.convert(source, tmp_path / "m.pb", outputs=["memory"])


def test_features_can_be_fed_and_a_missing_one_is_named(tmp_path):
    def parse(records):
        specs = {"age": tf.io.FixedLenFeature([], tf.float32), "tags": tf.io.VarLenFeature(tf.int64)}
        found = tf.io.parse_example(records, specs)
        return {"y": found["age"] + tf.cast(tf.reduce_sum(found["tags"].values), tf.float32)}

    source = save(tmp_path / "source", serving_default=(parse, tf.TensorSpec([None], tf.string, "records")))
    tags = tfthaw.SparseTensor(np.int64([[0, 0]]), np.int64([5]), np.int64([1, 1]))
    tfthaw.convert(source, tmp_path / "m", to="savedmodel", inputs=["age", "tags"])
    for function in (
        tfthaw.load(source).compile(inputs=["age", "tags"]),
        tfthaw.load(tmp_path / "m").compile(),
    ):
        assert function(age=[2.0], tags=tags)["y"].tolist() == [7]
    with pytest.raises(tfthaw.InputError, match="also need 'serving_default_records'"):
        tfthaw.convert(source, tmp_path / "n", to="savedmodel", inputs=["age"])


def test_a_loaded_model_converts_as_it_is_now_and_stays_whole(tmp_path):
    model = tfthaw.load(tf_models.export_tf2(tmp_path / "source"))
    model.variables["w"].value = [10, 20]
    before, want = model.meta_graph.SerializeToString(), X * [10, 20] + 1
    tfthaw.convert(model, tmp_path / "part", to="savedmodel", outputs={"z": "y"})
    tfthaw.convert(model, tmp_path / "whole", to="savedmodel")
    tfthaw.edit_copy(model, tmp_path / "renamed", rename_outputs={"y": "z"})
    for name in ("part", "whole", "renamed"):
        assert_loaders_give(tmp_path / name, want, x=X)
    for name in ("m.pb", "m.npz"):
        tfthaw.convert(model, tmp_path / name)
    np.testing.assert_array_equal(*tfthaw.load(tmp_path / "m.pb").compile()(X).values(), want)
    assert np.load(tmp_path / "m.npz")["layer/w"].tolist() == [10, 20]
    assert model.meta_graph.SerializeToString() == before


@pytest.fixture(scope="module")
def two_by_three(tmp_path_factory):
    root = module(w=tf.Variable(3.0))

    def compute(a, b):
        return {"p": a * root.w, "q": b + 1, "r": tf.RaggedTensor.from_row_lengths(b, [2, 1])}

    specs = floats(2, name="a"), tf.TensorSpec([3], tf.int32, "b")
    return save(
        tmp_path_factory.mktemp("keys"), root, serving_default=(compute, *specs), other=(compute, *specs)
    )


def test_renamed_keys_hold_for_both_loaders_although_their_order_changes(two_by_three, tmp_path):
    renames = ["--rename-input", "a=z/1", "--rename-output", "p=s", "--rename-output", "r=a"]
    result = command("edit", two_by_three, tmp_path / "m", *renames, "--signature", "serving_default")
    assert "renamed the input a of serving_default to z/1" in result.stdout
    feeds = {"z/1": np.float32([1, 2]), "b": np.int32([4, 5, 6])}
    loaded = tf.saved_model.load(tmp_path / "m")
    tf.saved_model.save(loaded, tmp_path / "again", loaded.signatures)
    for run, path in [(by_objects, "m"), (by_objects, "again")]:
        got = run(tmp_path / path, **feeds)
        assert (got["s"].tolist(), got["q"].tolist(), got["a"][1].tolist()) == ([3, 6], [5, 6, 7], [6])
    model = tfthaw.load(tmp_path / "m")
    assert model.compile()(feeds)["s"].tolist() == [3, 6]
    assert list(model.signatures["other"].inputs) == ["a", "b"]
    assert command("verify", tmp_path / "m").exit_code == 0


def test_keys_can_be_swapped_and_defaults_follow(tmp_path):
    @tf.function(input_signature=[floats(name="a"), floats(name="b")])
    def minus(a, b=tf.constant(5.0)):  # noqa: B008
        return {"y": a - b}

    tf.saved_model.save(module(minus=minus), tmp_path / "source", {"serving_default": minus})
    tfthaw.edit_copy(tmp_path / "source", tmp_path / "m", rename_inputs={"a": "b", "b": "a"})
    assert_loaders_give(tmp_path / "m", -1, a=2.0, b=1.0)
    assert tfthaw.load(tmp_path / "m").compile()(b=1.0)["y"] == -4


def test_keys_of_keras_models_are_renamed(classifier, tmp_path):
    path, _, scores = classifier
    (old,) = tfthaw.load(path).signatures["serving_default"].outputs
    tfthaw.edit_copy(path, tmp_path / "m", rename_inputs={"ids": "words"}, rename_outputs={old: "scores"})
    for run in (by_objects, by_session):
        np.testing.assert_allclose(run(tmp_path / "m", words=IDS)["scores"], scores, atol=1e-6)


@pytest.mark.parametrize(
    ("renames", "message"),
    [
        ({"c": "d"}, "No signature has the input 'c'. The inputs: 'a', 'b'"),
        ({"a": "b"}, "taken"),
        ({"a": ""}, "empty"),
    ],
)
def test_a_rename_that_does_not_fit_writes_nothing(two_by_three, tmp_path, renames, message):
    with pytest.raises(tfthaw.TfthawError, match=message):
        tfthaw.edit_copy(two_by_three, tmp_path / "m", rename_inputs=renames)
    assert not (tmp_path / "m").exists()
