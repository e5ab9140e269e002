import numpy as np
import pytest
import tensorflow as tf
from support import cli, tf_models
from support.checkpoint_files import contents, read_with_tensorflow
from support.tf_models import X, assert_loaders_give

import tfthaw
from tfthaw import edit_copy
from tfthaw.edit.optimizers import optimizer_keys

v1 = tf.compat.v1
VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
TENSORS = {
    "enc/w": np.float32([1.5, np.inf, np.nan]),
    "enc/w/Adam": np.float32([0, 0, 0]),
    "encoder/w": np.float64(70000),
    "step": np.int64(3),
}


@pytest.fixture
def named(tmp_path):
    return tfthaw.save_checkpoint(tmp_path / "source" / "ckpt", TENSORS)


@pytest.fixture(scope="module")
def tf2(tmp_path_factory):
    return tf_models.export_tf2(tmp_path_factory.mktemp("tf2"))


def keys(path):
    return [key.removesuffix(VALUE) for key in tfthaw.load_checkpoint(path) if "OBJECT_GRAPH" not in key]


def test_the_command_says_what_changed(named, tmp_path):
    options = ["--drop-optimizer", "--drop", "^encoder", "--rename", "enc=body/", "--cast", "float16"]
    dry = cli.tfthaw("edit", named, tmp_path / "new", *options, "--dry-run")
    assert not list(tmp_path.glob("new*"))
    lines = cli.tfthaw("edit", named, tmp_path / "new", *options).stdout.splitlines()
    assert lines[:-1] == dry.stdout.splitlines()[:-1]
    assert lines[:-1] == [
        "dropped enc/w/Adam",
        "dropped encoder/w",
        "renamed enc/w to body/w",
        "cast body/w from float32 to float16",
        "tensors: 40 bytes before, 14 bytes after, 26 bytes saved (65%)",
    ]
    want = {"body/w": TENSORS["enc/w"].astype(np.float16), "step": TENSORS["step"]}
    assert read_with_tensorflow(tmp_path / "new") == contents(want)
    again = cli.tfthaw("edit", named, tmp_path / "new", *options)
    assert again.exit_code == 1 and "--force" in again.stderr


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Nothing to change"),
        ({"drop": ["enc", "nothing"]}, "'nothing' matches no key"),
        ({"drop": "("}, "not a regular expression"),
        ({"drop": "."}, "every tensor"),
        ({"rename": {"en": "x"}}, "nothing to rename"),
        ({"rename": {"enc": "encoder"}}, "collides"),
        ({"rename": {"step": ""}}, "without a name"),
        ({"cast": "float16"}, "'encoder/w' to float16 overflows.*70000"),
        ({"cast": "int8"}, "Choose from"),
        ({"assets": {"a": b""}}, "no assets"),
    ],
)
def test_mistakes_are_errors(named, tmp_path, options, message, dry_run):
    with pytest.raises(tfthaw.InputError, match=message):
        edit_copy(named, tmp_path / "new", dry_run=dry_run, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_renames_apply_at_once_and_training_resumes_where_it_was(named):
    edit_copy(named, named.parent / "new", rename={"enc": "encoder", "encoder": "enc"})
    assert tf.train.load_variable(str(named.parent / "new"), "enc/w") == 70000
    assert tf.train.latest_checkpoint(str(named.parent)) == str(named)


def test_what_counts_as_an_optimizer_by_name():
    state = {
        "w/Adam",
        "w/Adam_1",
        "train/w/RMSProp",
        "w/adam_m",
        "train/beta1_power",
        "training/Adam/w/v",
        "SGD/iter",
    }
    model = {
        "w",
        "global_step",
        "w/ExponentialMovingAverage",
        "Adam/dense/kernel",
        "layer/Momentum",
        "bn/momentum",
    }
    assert optimizer_keys(state | model) == state


def test_objects_stay_consistent(tmp_path):
    net = tf.train.Checkpoint(w=tf.Variable([1.0]), b=tf.Variable([2.0]))
    optimizer = v1.train.MomentumOptimizer(0.0, 0.9)
    optimizer.apply_gradients([(tf.constant([5.0]), net.w), (tf.constant([6.0]), net.b)])
    source = tf.train.Checkpoint(net=net, opt=optimizer).write(str(tmp_path / "source"))
    edit_copy(source, tmp_path / "moved", drop="net/b/.ATTR", rename={"net": "model/body"})
    assert keys(tmp_path / "moved") == ["model/body/w", "model/body/w/.OPTIMIZER_SLOT/opt/momentum"]
    net = tf.train.Checkpoint(w=tf.Variable([0.0]))
    optimizer = v1.train.MomentumOptimizer(0.0, 0.9)
    optimizer.apply_gradients([(tf.constant([0.0]), net.w)])
    root = tf.train.Checkpoint(model=tf.train.Checkpoint(body=net), opt=optimizer)
    root.read(str(tmp_path / "moved")).assert_consumed()
    assert (net.w.numpy(), optimizer.get_slot(net.w, "momentum").numpy()) == (1, 5)
    edit_copy(source, tmp_path / "bare", drop_optimizer=True)
    assert keys(tmp_path / "bare") == ["net/b", "net/w"]
    with pytest.raises(tfthaw.InputError, match="no optimizer state"):
        edit_copy(tmp_path / "bare", tmp_path / "again", drop_optimizer=True)


def test_weights_stored_under_the_optimizer_outlive_it(tmp_path):
    model = tf_models.export_keras_directly(tmp_path / "model")
    kernel = model.layers[0].kernel.numpy()
    source = tf.train.Checkpoint(model=model).write(str(tmp_path / "source"))
    assert "model/optimizer/_trainable_variables/0" in keys(source)
    edit_copy(source, tmp_path / "bare", drop_optimizer=True)
    edit_copy(tmp_path / "model", tmp_path / "bare-model", drop_optimizer=True)
    for path in (tmp_path / "bare", tmp_path / "bare-model"):
        assert len(keys(path)) == 2 and "optimizer" not in str(keys(path))
    np.testing.assert_allclose(tf_models.by_objects(tmp_path / "bare-model", x=X)["y"], X @ kernel, rtol=1e-5)
    model.layers[0].kernel.assign(0 * kernel)
    tf.train.Checkpoint(model=model).read(str(tmp_path / "bare"))
    np.testing.assert_array_equal(model.layers[0].kernel.numpy(), kernel)
    alone = tf.train.Checkpoint(optimizer=model.optimizer).write(str(tmp_path / "alone"))
    with pytest.raises(tfthaw.UnsupportedError, match="only as a part of the optimizer"):
        edit_copy(alone, tmp_path / "lost", drop_optimizer=True)


def test_a_tf2_model_stays_in_step(tf2, tmp_path):
    edit_copy(tf2, tmp_path / "new", drop_optimizer=True, drop="spare", rename={"layer/w": "gain"})
    assert keys(tmp_path / "new") == ["gain"]
    assert_loaders_give(tmp_path / "new", X * [2, 3] + 1, x=X)
    loaded = tf.saved_model.load(str(tmp_path / "new"))
    assert loaded.gain.numpy().tolist() == [2, 3] and not hasattr(loaded, "optimizer")
    tf.saved_model.save(loaded, str(tmp_path / "again"))
    tfthaw.verify(tmp_path / "new")


def test_keras_2_loads_its_model_without_the_optimizer(tmp_path):
    import tf_keras

    model = tf_keras.Sequential([tf_keras.layers.Dense(3, input_shape=[2])])
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    model.save(str(tmp_path / "model"))
    edit_copy(tmp_path / "model", tmp_path / "new", drop_optimizer=True)
    assert "optimizer" in str(keys(tmp_path / "model")) and "optimizer" not in str(keys(tmp_path / "new"))
    np.testing.assert_array_equal(tf_keras.models.load_model(str(tmp_path / "new"))(X), model(X))
    with pytest.raises(tfthaw.UnsupportedError, match="Keras finds"):
        edit_copy(tmp_path / "model", tmp_path / "other", rename={"layer_with_weights-0": "first"})


def test_a_table_is_still_restored(tmp_path):
    root = tf.Module()
    root.spare, root.table = tf.Variable(1), tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    root.table.insert(["a"], tf.constant([7], tf.int64))
    spec = tf.TensorSpec([None], tf.string, name="x")
    source = tf_models.export(tmp_path / "model", root, lambda x: root.table.lookup(x), spec)
    edit_copy(source, tmp_path / "new", drop="spare", rename={"table": "prices"})
    assert_loaders_give(tmp_path / "new", [7, -1], x=["a", "b"])
    with pytest.raises(tfthaw.UnsupportedError, match="lookup table"):
        edit_copy(source, tmp_path / "empty", drop="table")
    with pytest.raises(tfthaw.InputError, match="one value together"):
        edit_copy(source, tmp_path / "half", drop="table-keys")


@pytest.mark.parametrize("resource", [False, True])
def test_a_tf1_model_stays_in_step(tmp_path, resource):
    tf_models.export_tf1(tmp_path, resource)
    for source, target in (("model", "new"), ("ckpt.meta", "slim.meta")):
        edit_copy(tmp_path / source, tmp_path / target, drop_optimizer=True, rename={"net": "body"})
        assert keys(tmp_path / target) == ["body/w", "global_step"]
    assert_loaders_give(tmp_path / "new", X @ [[1, 2], [3, 4]], x=X)
    with tf.Graph().as_default(), v1.Session() as session:
        saver = v1.train.import_meta_graph(str(tmp_path / "slim.meta"))
        session.run("init")
        saver.restore(session, str(tmp_path / "slim"))
        again = saver.save(session, str(tmp_path / "again"), write_meta_graph=False)
        assert len(v1.global_variables()) == 3 and not v1.get_collection("train_op")
    assert read_with_tensorflow(again) == read_with_tensorflow(tmp_path / "slim")
    with pytest.raises(tfthaw.WriteError, match="in one step"):
        edit_copy(tmp_path / "ckpt.meta", tmp_path / "slim.meta", drop_optimizer=True, overwrite=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"drop": "layer/w"}, "signature 'serving_default' uses"), ({"cast": "float16"}, "old dtype")],
)
def test_an_edit_that_would_break_the_graph_is_refused(tf2, tmp_path, options, message):
    with pytest.raises(tfthaw.UnsupportedError, match=message):
        edit_copy(tf2, tmp_path / "new", **options)
    edit_copy(tf2 / "variables" / "variables.index", tmp_path / "values", **options)


def test_an_asset_is_replaced(tmp_path):
    source = tf_models.export_lookup(tmp_path / "model", "a\nb\n")
    (tmp_path / "new.txt").write_text("b\na\n")
    result = cli.tfthaw("edit", source, tmp_path / "new", "--asset", f"words.txt={tmp_path / 'new.txt'}")
    assert result.stdout.startswith("replaced the asset words.txt\n")
    assert_loaders_give(tmp_path / "new", [1, 0], x=["a", "b"])


def test_a_saver_that_does_more_than_assign_is_not_replaced(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        v1.Variable([1.0], name="w", use_resource=False)
        iterator = v1.data.make_initializable_iterator(tf.data.Dataset.range(3))
        v1.add_to_collection("saveable_objects", tf.data.experimental.make_saveable_from_iterator(iterator))
        session.run([v1.global_variables_initializer(), iterator.initializer])
        v1.train.Saver().save(session, str(tmp_path / "m"))
    with pytest.raises(tfthaw.UnsupportedError, match="in a way of its own"):
        edit_copy(tmp_path / "m.meta", tmp_path / "new.meta", rename={"w": "v"})
