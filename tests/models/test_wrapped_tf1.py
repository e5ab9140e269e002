"""A TF1 graph inside a TF2 function, as when a Keras model holds an old Hub module or SavedModel."""

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import assert_same, sample
from support.saved import floats, module, save

import tfthaw

v1 = tf.compat.v1


@pytest.fixture(autouse=True)
def switches_and_merges():
    v1.disable_control_flow_v2()
    yield
    v1.enable_control_flow_v2()


def wrapped(folder, build):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 2])
        y = build(x)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(folder / "old"), {"x": x}, {"y": y})
    v1.enable_control_flow_v2()
    old = tf.saved_model.load(str(folder / "old"))
    function = old.signatures["serving_default"]
    save(folder / "new", module(old=old), serving_default=(lambda x: function(x), floats(None, 2)))
    return function, tfthaw.load(folder / "new").compile()


def looping(x):
    return tf.map_fn(lambda row: tf.scan(tf.add, row), x)


def counting(x):
    calls = v1.get_variable("calls", initializer=0.0, use_resource=True)
    return tf.cond(x[0, 0] > 0, lambda: x + calls.assign_add(1.0), lambda: x * calls)


def asserting(x):
    def guarded(row):
        with tf.control_dependencies([tf.debugging.assert_less(row, 100.0)]):
            return row + 1

    return guarded(tf.map_fn(guarded, x))


@pytest.mark.parametrize("build", [looping, counting, asserting])
def test_stateful_nodes_stay_inside_their_loops_and_branches(tmp_path, build):
    function, predict = wrapped(tmp_path, build)
    x = np.abs(sample("float32", 3, 2))
    for feed in (x, -x, -x, x):
        assert_same(predict(feed)["y"], function(tf.constant(feed))["y"].numpy())


def test_an_assertion_still_fails(tmp_path):
    with pytest.raises(tfthaw.ExecutionError, match="assertion failed"):
        wrapped(tmp_path, asserting)[1]([[0, 500]])


def test_a_pipeline_behind_a_fed_default_is_left_alone(tmp_path):
    with tf.Graph().as_default() as graph:
        queued = tf.queue.FIFOQueue(4, tf.float32, [[2]]).dequeue_many(3)
        tf.multiply(v1.placeholder_with_default(queued, [None, 2], "x"), 2.0, "doubled")

    def imported(x):
        return tf.import_graph_def(graph.as_graph_def(), {"x:0": x}, ["doubled:0"])[0]

    function = v1.wrap_function(imported, [floats(None, 2)])
    save(tmp_path, serving_default=(lambda x: {"y": function(x)}, floats(None, 2)))
    assert b"QueueDequeueMany" in (tmp_path / "saved_model.pb").read_bytes()
    assert_same(tfthaw.load(tmp_path).compile()([[1, 2]])["y"], np.float32([[2, 4]]))
