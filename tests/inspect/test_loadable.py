"""`verify` reports damage that keeps TensorFlow from loading a model."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
from support.saved import floats, module, save
from support.tf_models import export_tf1

import tfthaw
from tfthaw.proto import DT_DOUBLE, DT_STRING, SavedModel


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loadable")
    (folder / "words.txt").write_text("a\t1\nb\t2\n")
    lines = tf.lookup.TextFileInitializer(str(folder / "words.txt"), tf.string, 0, tf.int64, 1)
    state = module(table=tf.lookup.StaticHashTable(lines, 0), w=tf.Variable(np.eye(2, dtype="f"), name="w"))

    def serve(x, word):
        index = tf.cast(state.table.lookup(word), tf.int32)
        x = tf.switch_case(index, [lambda: x + 1, lambda: tf.concat([x, x], 0)])
        return {"y": tf.nn.bias_add(x @ state.w, [1.0, 2.0])}

    save(
        folder / "tf2", state, serving_default=(serve, floats(None, 2), tf.TensorSpec([], tf.string, "word"))
    )
    export_tf1(folder)
    return {"tf2": folder / "tf2", "tf1": folder / "model"}


def loaded_by_tensorflow(path):
    try:
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            tf.compat.v1.saved_model.load(session, ["serve"], str(path))
        tf.saved_model.load(str(path))
    except Exception:
        return False
    return True


def holder(meta, op):
    return next(f for f in meta.graph_def.library.function if any(node.op == op for node in f.node_def))


def find(meta, op):
    top = [node for node in meta.graph_def.node if node.op == op]
    return top[0] if top else next(node for node in holder(meta, op).node_def if node.op == op)


def of_kind(meta, kind):
    return next(node for node in meta.object_graph_def.nodes if node.HasField(kind))


def retarget(node, position, tensor):
    node.input[position] = tensor


def misfit(meta):
    node = find(meta, "Placeholder")
    node.attr["shape"].shape.dim[1].size = 3
    node.attr.pop("_output_shapes", None)


DAMAGE = [
    ("tf1", lambda m: find(m, "MatMul").attr.pop("T"), "lacks the attribute 'T'"),
    ("tf2", lambda m: find(m, "ConcatV2").attr.pop("N"), "lacks the attribute 'N'"),
    ("tf2", lambda m: setattr(find(m, "BiasAdd").attr["data_format"], "s", b"HWNC"), "cannot be 'HWNC'"),
    ("tf1", lambda m: setattr(find(m, "MatMul").attr["transpose_a"], "s", b"no"), "of the kind bool"),
    (
        "tf1",
        lambda m: setattr(find(m, "MatMul").attr["T"], "type", DT_DOUBLE),
        "as float64, but it is float32",
    ),
    ("tf1", lambda m: setattr(find(m, "Const").attr["dtype"], "type", DT_STRING), "another dtype"),
    ("tf1", lambda m: setattr(find(m, "MatMul"), "op", "MatMull"), "neither TensorFlow nor the model"),
    ("tf1", lambda m: find(m, "MatMul").input.pop(), "has 1 input, where MatMul takes 2"),
    ("tf1", lambda m: find(m, "MatMul").input.insert(0, "^x"), "control input before"),
    ("tf1", lambda m: retarget(find(m, "MatMul"), 0, "x:1"), "no such output"),
    ("tf2", lambda m: retarget(find(m, "BiasAdd"), 0, "matmul:sum:0"), "no such output"),
    ("tf1", lambda m: m.graph_def.node.add(name="a b", op="NoOp"), "has a name"),
    ("tf1", lambda m: find(m, "MatMul").attr["_class"].list.s.append(b"loc:@gone"), "beside 'gone'"),
    ("tf1", lambda m: find(m, "Const").attr["_output_shapes"].list.shape[0].dim.add(size=9), "but notes"),
    ("tf1", misfit, "fails for every input"),
    ("tf1", lambda m: setattr(m.graph_def.versions, "min_consumer", 10**6), "needs 1000000"),
    ("tf1", lambda m: m.collection_def["train_op"].node_list.value.append("gone"), "collection 'train_op'"),
    (
        "tf1",
        lambda m: setattr(m.signature_def["serving_default"].outputs["y"], "name", "y:3"),
        "no such output",
    ),
    (
        "tf2",
        lambda m: setattr(find(m, "StatelessCase").attr["branches"].list.func[1], "name", "f"),
        "calls 'f'",
    ),
    ("tf2", lambda m: holder(m, "BiasAdd").ret.clear(), "does not return"),
    ("tf2", lambda m: holder(m, "BiasAdd").signature.input_arg.add(name="more", type=1), "does not pass"),
    ("tf2", lambda m: m.object_graph_def.concrete_functions.clear(), "does not describe"),
    ("tf2", lambda m: of_kind(m, "variable").ClearField("variable"), "is of no kind"),
    ("tf2", lambda m: setattr(of_kind(m, "variable").variable, "dtype", DT_DOUBLE), "is float64"),
    ("tf2", lambda m: of_kind(m, "resource").ClearField("children"), "lacks a function"),
]


def test_the_sound_models_pass(sources):
    for path in sources.values():
        assert loaded_by_tensorflow(path) and tfthaw.verify(path).nodes


@pytest.mark.parametrize(("source", "damage", "message"), DAMAGE)
def test_a_damaged_graph(sources, tmp_path, source, damage, message):
    file = shutil.copytree(sources[source], tmp_path / "model") / "saved_model.pb"
    model = SavedModel.FromString(file.read_bytes())
    damage(model.meta_graphs[0])
    file.write_bytes(model.SerializeToString())
    assert not loaded_by_tensorflow(file.parent)
    with pytest.raises(tfthaw.VerificationError, match=message):
        tfthaw.verify(file.parent)


@pytest.mark.parametrize("words", ["a\t1\na\t2\n", "a\t1\nb\n", "a\tone\n", "a\t1\n\nb\t2\n"])
def test_a_vocabulary_that_fills_no_table(sources, tmp_path, words):
    path = shutil.copytree(sources["tf2"], tmp_path / "model")
    (path / "assets" / "words.txt").write_text(words)
    assert not loaded_by_tensorflow(path)
    with pytest.raises(tfthaw.VerificationError, match="its init op fails"):
        tfthaw.verify(path)
