import os
import shutil

import numpy as np
import pytest
import tensorflow as tf
from support import tf_models
from support.tiny_models import WEIGHTS, meta_graph, node, write_saved_model

import tfthaw
from tfthaw import dtypes
from tfthaw.formats.attrs import FunctionRef
from tfthaw.graph.bound_model import BoundModel
from tfthaw.proto import Signatures, VariantTensorDataProto

v1 = tf.compat.v1


def test_keys_come_from_the_restore_op_and_not_from_names(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        a, b = v1.Variable(1.0, name="a"), v1.Variable(2.0, name="b", use_resource=False, trainable=False)
        session.run(v1.global_variables_initializer())
        v1.train.Saver({"b": a, "a": b}).save(session, str(tmp_path / "m"))
    variables = tfthaw.load(tmp_path / "m.meta").variables
    facts = [(v.name, v.keys, v.value, v.trainable, v.is_resource) for v in variables.values()]
    assert facts == [("a", ("b",), 1, True, True), ("b", ("a",), 2, False, False)]


def test_a_partitioned_variable_is_one_to_users_and_several_to_the_graph(tmp_path):
    model = BoundModel(tf_models.export_tf1(tmp_path) / "ckpt.meta")
    whole, part = model.variables["net/w"], model.variable_by_node["net/w/part_1"]
    assert whole.slices == ((slice(0, 1), slice(0, 2)), (slice(1, 2), slice(0, 2)))
    assert (whole.value.tolist(), part.view().tolist()) == ([[1, 2], [3, 4]], [[3, 4]])
    part.assign(np.float32([[7, 8]]))
    assert whole.value.tolist() == [[1, 2], [7, 8]]
    whole.value = np.eye(2)
    assert (part.view().tolist(), part.version, model.revision.count) == ([[0, 1]], 2, 3)
    assert model.init_ops == ["seen/Assign"]
    assert not model.variables["seen"].has_value


def test_variables_of_one_name_go_by_their_paths(tmp_path):
    root = tf.Module()
    root.first, root.second = tf.Variable(1.0, name="v"), tf.Variable(2.0, name="v")
    root.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    model = BoundModel(tf_models.export(tmp_path, root, lambda x: x * root.first))
    assert {name: variable.value for name, variable in model.variables.items()} == {"first": 1, "second": 2}
    assert list(model.restored_tables.values()) == [
        ("table/.ATTRIBUTES/table-keys", "table/.ATTRIBUTES/table-values")
    ]


def test_weights_that_only_the_object_graph_binds(tmp_path):
    kernel = tf_models.export_keras_directly(tmp_path).layers[0].kernel
    model = BoundModel(tmp_path)
    assert model.variable_by_node[kernel.path] is model.variables[kernel.path]
    np.testing.assert_array_equal(model.variables[kernel.path].value, kernel.numpy())


def test_nodes_with_one_shared_name_are_one_variable(tmp_path):
    meta = meta_graph()
    twin = node("twin", "VariableV2", dtype=dtypes.float32, shape=(3,), shared_name="b")
    apart = node("apart", "VariableV2", dtype=dtypes.float32, shape=(3,), shared_name="b", container="other")
    meta.graph_def.node.extend([twin, apart])
    by_node = BoundModel(write_saved_model(tmp_path, meta)).variable_by_node
    assert by_node["twin"] is by_node["b"] is not by_node["apart"]


def test_sparse_and_ragged_signatures(tmp_path):
    def split(x):
        return {"sparse": tf.sparse.from_dense(x), "ragged": tf.RaggedTensor.from_tensor(x)}

    outputs = (
        tfthaw.load(tf_models.export(tmp_path, tf.Module(), split)).signatures["serving_default"].outputs
    )
    facts = [(key, spec.kind, spec.dtype, len(spec.names)) for key, spec in outputs.items()]
    assert facts == [("ragged", "ragged", dtypes.float32, 2), ("sparse", "sparse", dtypes.float32, 3)]


def test_the_signatures_of_a_session_bundle(tmp_path):
    meta = meta_graph(())
    meta.ClearField("signature_def")
    regression = {"input": {"tensor_name": "x:0"}, "output": {"tensor_name": "y:0"}}
    bundle = Signatures(default_signature={"regression_signature": regression})
    meta.collection_def["serving_signatures"].any_list.value.add(value=bundle.SerializeToString())
    (tmp_path / "export.meta").write_bytes(meta.SerializeToString())
    signature = tfthaw.load(tmp_path).signatures["serving_default"]
    assert (signature.inputs["inputs"].dtype, signature.outputs["outputs"].names) == (
        dtypes.float32,
        ("y:0",),
    )


@pytest.mark.parametrize("value", [[1, 2], ["a", "b", "c"], [1e39, 0, 0], [1j, 0, 0]])
def test_a_value_that_does_not_fit_is_refused(tmp_path, value):
    variable = tfthaw.load(write_saved_model(tmp_path)).variables["b:0"]
    with pytest.raises(tfthaw.InputError, match="'b'"):
        variable.value = value
    assert variable.value.tolist() == [1, 1, 1]


def test_a_value_is_copied_both_ways(tmp_path):
    variable, value = tfthaw.load(write_saved_model(tmp_path)).variables["b"], np.zeros(3, np.float32)
    variable.value = value
    value[0] = variable.value[1] = 9
    assert variable.value.tolist() == [0, 0, 0]


def test_missing_or_foreign_values_are_explained(tmp_path):
    path = write_saved_model(tmp_path / "a", weights={"w": np.zeros(5, np.float32)})
    variables = tfthaw.load(path).variables
    with pytest.raises(tfthaw.FormatError, match=r"float32\[2, 3\].*float32\[5\]"):
        variables["w"].view()
    with pytest.raises(tfthaw.NotFoundError, match="lacks 'b'"):
        variables["b"].view()
    shutil.rmtree(path / "variables")
    with pytest.raises(tfthaw.NotFoundError, match="copy its variables folder"):
        tfthaw.load(path).variables["w"].view()
    other = tfthaw.save_checkpoint(tmp_path / "other", WEIGHTS)
    assert tfthaw.load(path, checkpoint=other).variables["w"].value.shape == (2, 3)


def test_a_recursive_restore_op_is_refused(tmp_path):
    meta = meta_graph()
    call = node("call", "StatefulPartitionedCall", f=FunctionRef("again"))
    meta.graph_def.node.append(call)
    meta.graph_def.library.function.add(signature={"name": "again"}, node_def=[call] * 2)
    meta.saver_def.restore_op_name = "call"
    with pytest.raises(tfthaw.LimitError, match="recursively"):
        len(tfthaw.load(write_saved_model(tmp_path, meta)).variables)


def test_assets_are_found_by_fed_and_by_stale_names(tmp_path):
    model = BoundModel(write_saved_model(tmp_path / "m"))
    for name in (
        model.asset_feeds["path:0"],
        b"/gone/words.txt",
        b"C:\\gone\\words.txt",
        b"assets/words.txt",
    ):
        assert model.read_asset(name) == b"a\nb\n"


@pytest.mark.parametrize(
    "name", ["{}/secret", "../secret", "assets/../../secret", "{}/m/../secret", "a\0b", ""]
)
def test_nothing_outside_the_folder_is_read(tmp_path, name):
    (tmp_path / "secret").write_text("secret")
    meta = meta_graph()
    meta.asset_file_def[0].filename = "../../secret"
    model = BoundModel(write_saved_model(tmp_path / "m", meta))
    assert model.assets[0].path is None
    for path in (os.fsencode(name.format(tmp_path)), model.asset_feeds["path:0"]):
        with pytest.raises(tfthaw.UnsupportedError, match="outside"):
            model.read_asset(path)


def test_a_lone_graph_cannot_read_hidden_files_beside_it(tmp_path):
    (tmp_path / ".keys").mkdir()
    (tmp_path / ".keys" / "id").write_text("secret")
    (tmp_path / "g.pb").write_bytes(meta_graph().graph_def.SerializeToString())
    with pytest.raises(tfthaw.UnsupportedError, match="outside"):
        BoundModel(tmp_path / "g.pb").read_asset(b".keys/id")


def test_links_of_a_download_cache_are_followed(tmp_path):
    blobs = write_saved_model(tmp_path / "blobs")
    shutil.copytree(blobs, tmp_path / "snapshot", copy_function=os.symlink)
    model = BoundModel(tmp_path / "snapshot")
    assert (model.read_asset(model.asset_feeds["path:0"]), model.variables["b"].value.sum()) == (b"a\nb\n", 3)


def test_a_restore_op_whose_keys_are_not_strings_binds_nothing(tmp_path):
    meta = meta_graph()
    keys = node("keys", "Const", value=np.array([VariantTensorDataProto()], object))
    meta.graph_def.node.extend(
        [keys, node("read", "RestoreV2", "path", "keys", "keys"), node("set", "Assign", "b", "read")]
    )
    meta.saver_def.restore_op_name = "set"
    assert not tfthaw.load(write_saved_model(tmp_path, meta)).variables["b"].has_value
