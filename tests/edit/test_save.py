import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from support import interrupt_writer, tf_models, tiny_models
from support.tf_models import X, assert_loaders_give

import tfthaw
from tfthaw.formats.attrs import from_python
from tfthaw.proto import (
    DT_FLOAT,
    DT_STRING,
    AssetFileDef,
    CollectionDef,
    MetaGraphDef,
    NodeDef,
    SignatureDef,
    TensorInfo,
    VariableDef,
)

UNKNOWN_FIELD = b"\xf8\x7f\x01"


@pytest.fixture(scope="module")
def tf2(tmp_path_factory):
    return tf_models.export_tf2(tmp_path_factory.mktemp("tf2"))


@pytest.fixture(scope="module")
def lookup(tmp_path_factory):
    return tf_models.export_lookup(tmp_path_factory.mktemp("lookup") / "model", "a\nb\n")


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_unchanged_model_keeps_every_byte(tf2, tmp_path):
    source = shutil.copytree(tf2, tmp_path / "source")
    (source / "assets.extra").mkdir()
    (source / "assets.extra" / "warmup").write_text("requests")
    model = tfthaw.load(source)
    assert model.variables and model.signatures and not model.assets
    assert files(model.save(tmp_path / "copy")) == files(source)


def test_a_changed_model_keeps_unknown_fields_and_loses_its_fingerprint(tf2, tmp_path):
    source = shutil.copytree(tf2, tmp_path / "source")
    with (source / "saved_model.pb").open("ab") as stream:
        stream.write(UNKNOWN_FIELD)
    model = tfthaw.load(source)
    model.meta_graph.meta_info_def.meta_graph_version = "changed in place"
    saved = model.save(tmp_path / "copy")
    assert (saved / "saved_model.pb").read_bytes().endswith(UNKNOWN_FIELD)
    assert tfthaw.load(saved).meta_graph.meta_info_def.meta_graph_version == "changed in place"
    assert not (saved / "fingerprint.pb").exists()
    with pytest.raises(tfthaw.UnsupportedError, match="Text cannot hold 3 bytes"):
        model.save(tmp_path / "text", text=True)


@pytest.mark.parametrize("text", [False, True])
def test_new_values_reach_both_loaders(tf2, tmp_path, text):
    model = tfthaw.load(tf2)
    model.variables["w"].value *= 10
    assert_loaders_give(model.save(tmp_path / "new", text=text), X * [20, 30] + 1, x=X)
    assert not (tmp_path / "new" / "fingerprint.pb").exists()


def test_every_stored_copy_is_replaced(tmp_path):
    """As in Keras 3.8, the restore op and the object graph fill one weight from two keys."""
    root = tf.Module()
    root.first, root.second = tf.Variable(1.0, name="w"), tf.Variable(1.0, name="w")
    model = tfthaw.load(tf_models.export(tmp_path / "plain", root, lambda x: x * root.first))
    objects = model.meta_graph.object_graph_def
    (second,) = [edge.node_id for edge in objects.nodes[0].children if edge.local_name == "second"]
    for function in objects.concrete_functions.values():
        function.bound_inputs[:] = [second]
    model = tfthaw.load(model.save(tmp_path / "twice"))
    assert [len(variable.keys) for variable in model.variables.values()] == [2]
    model.variables["w"] = 5
    assert_loaders_give(model.save(tmp_path / "new"), 5 * X, x=X)


def test_what_calls_changed_is_saved(tmp_path):
    root = tf.Module()
    root.total, root.table = (
        tf.Variable(0.0),
        tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0),
    )

    def learn(x):
        root.table.insert("k", root.total.assign_add(tf.reduce_sum(x)))
        return x

    source = tf_models.export(
        tmp_path / "model", root, lambda x: x + root.total * root.table.lookup("k"), learn=learn
    )
    model = tfthaw.load(source)
    model.compile("learn")(x=X)
    assert_loaders_give(model.save(tmp_path / "new"), X + 2.5 * 2.5, x=X)


def test_a_partitioned_variable_stays_partitioned(tmp_path):
    tf_models.export_tf1(tmp_path)
    for name, target in (("model", "new"), ("ckpt.meta", "new.ckpt")):
        model = tfthaw.load(tmp_path / name)
        model.variables["net/w"] = [[0, 1], [1, 0]]
        assert len(tfthaw.load(model.save(tmp_path / target)).checkpoint.info("net/w").slices) == 2
    assert_loaders_give(tmp_path / "new", X[:, ::-1], x=X)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        saver = tf.compat.v1.train.import_meta_graph(str(tmp_path / "new.ckpt.meta"))
        saver.restore(session, str(tmp_path / "new.ckpt"))
        np.testing.assert_array_equal(session.run("y:0", {"x:0": X}), X[:, ::-1])
    model.variables["seen"] = 3
    with pytest.raises(tfthaw.InputError, match="'seen' would be lost"):
        model.save(tmp_path / "other")


def test_a_model_can_be_saved_over_itself_twice(tf2, tmp_path):
    path = shutil.copytree(tf2, tmp_path / "model")
    model = tfthaw.load(path)
    with pytest.raises(tfthaw.WriteError, match="already exists"):
        model.save(path)
    model.variables["w"] = [1, 1]
    model.save(path, overwrite=True)
    model.variables["spare"].value += 1
    model.save(path, overwrite=True)
    assert_loaders_give(path, X + 1, x=X)
    assert tf.saved_model.load(str(path)).spare.numpy() == 6


def test_no_other_folder_is_replaced(tf2, tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    with pytest.raises(tfthaw.WriteError, match="not a SavedModel"):
        tfthaw.load(tf2).save(tmp_path, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


def test_damage_is_not_copied(tmp_path):
    path = tiny_models.write_saved_model(tmp_path / "model")
    shard = path / "variables" / "variables.data-00000-of-00001"
    shard.write_bytes(b"\1" + shard.read_bytes()[1:])
    with pytest.raises(tfthaw.FormatError, match="checksum"):
        tfthaw.load(path).save(tmp_path / "copy")
    shutil.rmtree(path / "variables")
    with pytest.raises(tfthaw.NotFoundError, match="variables folder"):
        tfthaw.load(path).save(tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


STRAYS = (".env", ".git/config", "assets/.env", "data/train.csv", "debug/run.log", "variables/variables.bak")


def with_strays(path):
    for name in STRAYS:
        (path / name).parent.mkdir(exist_ok=True)
        (path / name).write_text(name)
    return path


@pytest.mark.parametrize("job", ["save", "edit", "average"])
def test_only_a_models_own_files_are_copied(tmp_path, job):
    meta = tiny_models.meta_graph()
    meta.graph_def.node.append(tiny_models.const("undeclared", np.array(b"/old/vocab.txt", object)))
    meta.asset_file_def.add(filename=".hidden", tensor_info={"name": "path:0"})
    source, target = tiny_models.write_saved_model(tmp_path / "model", meta), tmp_path / "copy"
    for name in ("vocab.txt", "assets/.hidden", "assets/labels.txt", "keras_metadata.pb"):
        (source / name).write_text(name)
    own = files(source).keys()
    with_strays(source)
    if job == "save":
        with pytest.warns(UserWarning) as caught:
            tfthaw.load(source).save(target)
        note = str(caught[0].message)
    elif job == "edit":
        (note,) = tfthaw.edit_copy(source, target, assets={"words.txt": b"new"}).notes
    else:
        (note,) = tfthaw.average([source, source], target).notes
    assert files(target).keys() == own
    assert all(
        repr(name) in note for name in (".env", ".git", "assets/.env", "data", "variables/variables.bak")
    )


@pytest.mark.filterwarnings("error")
def test_saving_in_place_loses_nothing(tmp_path):
    path = with_strays(tiny_models.write_saved_model(tmp_path / "model"))
    (path / ".env").chmod(0o600)
    (path / "empty").mkdir()
    (path / "home").symlink_to(tmp_path)
    (path / "data" / "broken").symlink_to("nowhere")
    os.mkfifo(path / "pipe")
    (tmp_path / "alias").symlink_to(path)
    model = tfthaw.load(path)
    model.variables["b"].value += 1
    model.save(tmp_path / "alias", overwrite=True)
    assert tfthaw.load(path).variables["b"].value.tolist() == model.variables["b"].value.tolist()
    assert [(path / name).read_text() for name in STRAYS] == list(STRAYS)
    assert (path / ".env").stat().st_mode & 0o777 == 0o600
    assert (path / "empty").is_dir() and (path / "pipe").is_fifo()
    assert (path / "home").readlink() == tmp_path and (path / "data" / "broken").is_symlink()


def test_a_link_to_a_folder_is_not_copied(tmp_path):
    path = tiny_models.write_saved_model(tmp_path / "model")
    (path / "assets" / "home").symlink_to(tmp_path)
    with pytest.raises(tfthaw.UnsupportedError, match="link to a folder"):
        tfthaw.load(path).save(tmp_path / "copy")


@pytest.mark.parametrize("how", ["kill", "error"])
def test_a_stop_at_any_step_leaves_one_whole_version(tmp_path, how):
    tiny_models.write_saved_model(tmp_path / "before" / "model")
    subprocess.run([sys.executable, interrupt_writer.__file__, tmp_path, "model", how], check=True)
    outcomes = {
        (tfthaw.load(path).variables["b"].value[0], (path / "assets" / "words.txt").read_bytes())
        for path in tmp_path.glob("[0-9]*/model")
    }
    assert outcomes == {(1, b"a\nb\n"), (7, b"new")}


def test_signatures_are_renamed_and_dropped_for_both_loaders(tf2, tmp_path):
    model = tfthaw.load(tf2)
    with pytest.raises(tfthaw.InputError, match="taken"):
        model.rename_signature("plain", "serving_default")
    assert len(model.signatures) == 2
    model.drop_signature("serving_default")
    model.rename_signature("plain", "add_one")
    assert list(model.signatures) == ["add_one"]
    path = model.save(tmp_path / "new")
    assert list(tf.saved_model.load(str(path)).signatures) == ["add_one"]
    assert_loaders_give(path, X + 1, "add_one", x=X)
    tfthaw.verify(path)
    tfthaw.edit_copy(path, tmp_path / "bare", drop="layer/w")  # nothing uses it any longer
    assert_loaders_give(tmp_path / "bare", X + 1, "add_one", x=X)


def test_assets_are_replaced_added_and_removed(lookup, tmp_path):
    model = tfthaw.load(lookup)
    with pytest.raises(tfthaw.UnsupportedError, match="reads it"):
        model.remove_asset("words.txt")
    with pytest.raises(tfthaw.InputError, match="cannot name an asset"):
        model.set_asset("../escape", b"")
    model.set_asset("words.txt", b"b\nc\na\n")
    model.set_asset("more/readme", lookup / "assets" / "note.txt")
    model.remove_asset("note.txt")
    path = model.save(tmp_path / "new")
    assert {str(name): data for name, data in files(path / "assets").items()} == {
        "words.txt": b"b\nc\na\n",
        "more/readme": b"hello",
    }
    assert_loaders_give(path, [2, 1, -1], x=["a", "c", "z"])
    tfthaw.verify(path)


def test_a_builder_changes_the_meta_graph_and_values_stay(tmp_path):
    model = tfthaw.load(tf_models.export_tf1(tmp_path) / "model")
    weights = model.variables["net/w"]
    weights.value = np.eye(2)
    builder = model.meta_graph.to_builder()
    graph = builder.get_graph_def_builder()
    graph.add_node(tiny_models.node("minus", "Neg", "y", T=weights.dtype))
    signature = model.meta_graph.signature_def["serving_default"].to_builder()
    output = model.meta_graph.signature_def["serving_default"].outputs["y"].to_builder().set_name("minus:0")
    builder.put_signature_def("minus", signature.put_outputs("y", output))
    model.meta_graph = builder
    weights.value *= 2
    assert_loaders_give(model.save(tmp_path / "new"), -2 * X, "minus", x=X)


def builders():
    """y = x * w + the number in the asset bias.txt."""
    meta_graph = MetaGraphDef.new_builder()
    graph = meta_graph.get_graph_def_builder()
    float32, string = tfthaw.dtypes.float32, tfthaw.dtypes.string

    def add(name, op, *inputs, **attrs):
        attrs = {key: from_python(value) for key, value in attrs.items()}
        graph.add_node(
            NodeDef.new_builder().set_name(name).set_op(op).add_all_input(inputs).put_all_attr(attrs)
        )

    add("x", "Placeholder", dtype=float32, shape=(None, 2))
    add("w", "VarHandleOp", dtype=float32, shape=(2,), shared_name="w")
    add("w/zeros", "Const", dtype=float32, value=np.zeros(2, np.float32))
    add("w/Assign", "AssignVariableOp", "w", "w/zeros", dtype=float32)
    add("w/read", "ReadVariableOp", "w", dtype=float32)
    add("file", "Const", dtype=string, value=np.array(b"", object))
    add("text", "ReadFile", "file")
    add("number", "StringToNumber", "text")
    add("held", "VarHandleOp", dtype=float32, shape=(), shared_name="held")
    add("start", "AssignVariableOp", "held", "number", dtype=float32)
    add("bias", "ReadVariableOp", "held", dtype=float32)
    add("scaled", "Mul", "x", "w/read", T=float32)
    add("y", "AddV2", "scaled", "bias", T=float32)
    variable = VariableDef.new_builder().set_variable_name("w:0").set_is_resource(True)
    variable.set_initializer_name("w/Assign").set_snapshot_name("w/read:0")
    collection = CollectionDef.new_builder()
    collection.get_bytes_list_builder().add_value(variable.build().SerializeToString())
    asset = AssetFileDef.new_builder().set_filename("bias.txt")
    asset.get_tensor_info_builder().set_name("file:0").set_dtype(DT_STRING)
    signature = SignatureDef.new_builder()
    signature.put_inputs("x", TensorInfo(name="x:0", dtype=DT_FLOAT))
    signature.put_outputs("y", TensorInfo(name="y:0", dtype=DT_FLOAT))
    meta_graph.put_collection_def("saved_model_main_op", CollectionDef(node_list={"value": ["start"]}))
    meta_graph.put_collection_def("variables", collection).add_asset_file_def(asset)
    return meta_graph.put_signature_def("serving_default", signature)


def test_a_saved_model_from_builders_alone(tmp_path):
    path = tfthaw.save_model(tmp_path / "new", builders(), {"w": np.float32([2, 3])}, {"bias.txt": b"0.5"})
    assert_loaders_give(path, X * [2, 3] + 0.5, x=X)


@pytest.mark.parametrize(
    ("variables", "assets", "message"),
    [
        ({}, {"bias.txt": b"1"}, "Give `variables`"),
        ({"w": np.float64([2, 3])}, {"bias.txt": b"1"}, "dtype and shape"),
        ({"w": np.float32([2, 3])}, {}, "bias.txt"),
    ],
)
def test_an_incomplete_model_is_not_written(tmp_path, variables, assets, message):
    with pytest.raises(tfthaw.InputError, match=message):
        tfthaw.save_model(tmp_path / "new", builders(), variables, assets)
    assert not list(tmp_path.iterdir())
