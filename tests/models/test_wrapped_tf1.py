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
