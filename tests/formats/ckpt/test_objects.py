import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from hypothesis import given
from hypothesis import strategies as st
from support.checkpoint_files import contents

from tfthaw import InputError, MissingKeyError, ObjectGraphBuilder, load_checkpoint, save_checkpoint
from tfthaw.formats.checkpoint import OBJECT_GRAPH_KEY
from tfthaw.proto import TrackableObjectGraph


def saved(prefix, builder):
    checkpoint = load_checkpoint(save_checkpoint(prefix, builder.build()))
    assert checkpoint.problems() == []
    return checkpoint


def adam_for(*variables):
    optimizer = tf_keras.optimizers.legacy.Adam()
    optimizer.apply_gradients([(tf.ones_like(variable), variable) for variable in variables])
    return optimizer


@pytest.fixture
def trained(tmp_path):
    """A checkpoint by TensorFlow, with slots, a tied variable, a cycle and a table."""
    net = tf.Module()
    net.kernel, net.bias = tf.Variable([1.0, 2.0]), tf.Variable(3.0)
    net.parts = {"a.b/c": net.kernel}
    net.me = net
    net.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    net.table.insert(["x"], tf.constant([7], tf.int64))
    root = tf.train.Checkpoint(net=net, optimizer=adam_for(net.kernel, net.bias))
    return load_checkpoint(root.save(tmp_path / "source"))


def test_walking(trained):
    graph = trained.objects
    kernel = graph["net/kernel"]
    assert (
        graph["net/me/me/parts/a..b.Sc"] is graph["net", "parts", "a.b/c"] is graph["net"]["kernel"] is kernel
    )
    assert kernel.path == ("net", "kernel") and kernel.value.shape == (2,)
    assert [(s.optimizer.path, s.name, s.holder.path) for s in kernel.slots] == [
        (("optimizer",), n, None) for n in "mv"
    ]
    assert kernel.slots[0].holder.value == pytest.approx([0.1, 0.1])
    assert graph["net/table"].keys == [
        "net/table/.ATTRIBUTES/table-keys",
        "net/table/.ATTRIBUTES/table-values",
    ]
    with pytest.raises(MissingKeyError, match=r"'net' has no object 'kernal'.*'kernel'"):
        graph["net/kernal"]


def test_an_unchanged_graph_is_rebuilt_as_tensorflow_wrote_it(trained):
    assert contents(trained.objects.to_builder().build()) == contents(trained)


leaves = st.integers(-9, 9).map(np.float32) | st.integers(-9, 9) | st.floats(-1, 1, width=16)
names = st.text("ab./S", min_size=1, max_size=3)
trees = st.recursive(
    leaves, lambda x: st.lists(x, max_size=3) | st.dictionaries(names, x, max_size=3), max_leaves=6
)


@given(tree=trees)
def test_tensorflow_consumes_any_nested_data(tmp_path_factory, tree):
    checkpoint = saved(tmp_path_factory.mktemp("tree") / "ckpt", ObjectGraphBuilder({"tree": tree}))
    variables = tf.nest.map_structure(lambda leaf: tf.Variable(leaf + 1), tree)
    tf.train.Checkpoint(tree=variables).restore(str(checkpoint.prefix)).assert_consumed()
    assert [variable.numpy() for variable in tf.nest.flatten(variables)] == tf.nest.flatten(tree)


def test_tensorflow_consumes_slots_shared_objects_and_cycles(tmp_path):
    kernel = np.float32([1, 2])
    net = {"kernel": kernel, "tied": kernel}
    net["me"] = net
    hyper = {"iter": np.int64(5), "beta_1": 0.9, "beta_2": 0.99, "decay": 0.0, "learning_rate": 0.1}
    builder = ObjectGraphBuilder({"net": net, "optimizer": hyper})
    builder.add_slot("optimizer", "net/tied", "m", kernel * 2).add_slot(
        "optimizer", "net/kernel", "v", kernel * 3
    )
    module = tf.Module()
    module.kernel = module.tied = tf.Variable([0.0, 0.0])
    module.me = module
    optimizer = adam_for(module.kernel)
    prefix = saved(tmp_path / "ckpt", builder).prefix
    tf.train.Checkpoint(net=module, optimizer=optimizer).restore(str(prefix)).assert_consumed()
    assert [optimizer.get_slot(module.tied, name).numpy().tolist() for name in "mv"] == [[2, 4], [3, 6]]


def test_without_the_save_counter_read_consumes_it(tmp_path):
    prefix = saved(tmp_path / "ckpt", ObjectGraphBuilder({"w": 2.0}).remove("save_counter")).prefix
    tf.train.Checkpoint(w=(variable := tf.Variable(0.0))).read(str(prefix)).assert_consumed()
    assert variable.numpy() == 2


def test_tensorflow_consumes_an_edited_graph(tmp_path, trained):
    builder = trained.objects.to_builder()
    builder.move("net", "model/body").move("optimizer", "adam").remove("model/body/bias")
    builder.remove("model/body/kernel").add("model/head", [np.float32(4)]).set_value("adam/iter", 9)
    checkpoint = saved(tmp_path / "edited", builder)
    assert "model/body/parts/a..b.Sc/.OPTIMIZER_SLOT/adam/m/.ATTRIBUTES/VARIABLE_VALUE" in checkpoint
    assert not [key for key in checkpoint if "bias" in key or key.startswith("net")]

    body, kernel, head = tf.Module(), tf.Variable([0.0, 0.0]), tf.Variable(0.0)
    body.parts, body.me = {"a.b/c": kernel}, body
    body.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    adam = adam_for(kernel)
    adam.get_slot(kernel, "m").assign([5, 5])
    root = tf.train.Checkpoint(model={"body": body, "head": [head]}, adam=adam)
    root.restore(str(checkpoint.prefix)).assert_consumed()
    assert kernel.numpy().tolist() == trained.objects["net/kernel"].value.tolist()
    assert adam.get_slot(kernel, "m").numpy() == pytest.approx([0.1, 0.1])
    assert (head.numpy(), adam.iterations.numpy(), body.table.lookup(tf.constant("x")).numpy()) == (4, 9, 7)


def test_an_optimizer_takes_its_slots_with_it_and_other_tensors_stay(tmp_path, trained):
    source = load_checkpoint(save_checkpoint(tmp_path / "noted", trained.updated({"note": "kept"})))
    checkpoint = saved(tmp_path / "edited", source.objects.to_builder().remove("optimizer"))
    assert set(checkpoint) == {key for key in source if "optimizer" not in key}


@pytest.mark.parametrize(
    "edit",
    [
        lambda builder: builder.move("net", "net/inner"),
        lambda builder: builder.move("net/bias", "net/kernel"),
        lambda builder: builder.add("net/bias/x", 1),
        lambda builder: builder.add("new/deep", {"x": None}),
        lambda builder: builder.add_slot("optimizer", "net", "m", 1),
        lambda builder: builder.remove(""),
    ],
)
def test_a_refused_edit_changes_nothing(trained, edit):
    builder = trained.objects.to_builder()
    with pytest.raises(InputError):
        edit(builder)
    assert contents(builder.build()) == contents(trained)


def test_a_graph_ten_thousand_deep(tmp_path):
    data = np.float32(1)
    for _ in range(10_000):
        data = {"n": data}
    graph = saved(tmp_path / "a", ObjectGraphBuilder(data)).objects
    assert len(graph[["n"] * 10_000].path) == 10_000
    assert saved(tmp_path / "b", graph.to_builder().move("n", "m")).objects["m" + "/n" * 9_999].value == 1


def test_every_dangling_reference_is_reported(tmp_path):
    graph = TrackableObjectGraph()
    root = graph.nodes.add(children=[{"node_id": 5, "local_name": "a"}, {"node_id": -1, "local_name": "b"}])
    root.slot_variables.add(slot_name="m", slot_variable_node_id=9)
    root.attributes.add(name="VARIABLE_VALUE", checkpoint_key="/.ATTRIBUTES/VARIABLE_VALUE")
    prefix = save_checkpoint(tmp_path / "ckpt", {OBJECT_GRAPH_KEY: graph.SerializeToString()})
    problems = load_checkpoint(prefix).problems()
    for problem, cause in zip(problems, ["object 5", "object -1", "object 9", "is missing"], strict=True):
        assert cause in problem
