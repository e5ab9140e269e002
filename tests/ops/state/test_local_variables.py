"""Temporary variables, and constants that freezing left where an op wants a variable."""

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import assert_same, check, sample

import tfthaw

v1 = tf.compat.v1


def test_temporary_variable():
    def build(x):
        total = tf.raw_ops.TemporaryVariable(shape=[2, 3], dtype=tf.float32, var_name="total")
        total = v1.scatter_add(v1.assign_add(v1.assign(total, x), x * x), [1, 1], x)
        return tf.raw_ops.DestroyTemporaryVariable(ref=total, var_name="total")

    check(build, sample("float32", 2, 3), export=True)


def read_in_a_loop(x, variable):
    return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * tf.gather(variable, [1, 0])), (0, x))[1]


def assigned_then_read(x, variable):
    with tf.control_dependencies([v1.assign_add(variable, x)]):
        return x * variable.read_value()


def assigned_in_a_branch(x, variable):
    moved = tf.cond(x[0] > 0, lambda: v1.assign_sub(variable, x) * 2, lambda: x + variable)
    with tf.control_dependencies([moved]):
        return moved + variable.read_value()


def assigned_in_a_loop(x, variable):
    def step(i, y):
        with tf.control_dependencies([y]):
            return i + 1, y + v1.assign_add(variable, y)

    return tf.while_loop(lambda i, y: i < 3, step, (0, x), parallel_iterations=1)[1]


@pytest.mark.parametrize("form", ["references", "resources", "resources and functions"])
@pytest.mark.parametrize(
    "use", [read_in_a_loop, assigned_then_read, assigned_in_a_branch, assigned_in_a_loop]
)
def test_each_call_of_a_half_frozen_graph_starts_from_its_constants(use, form, tmp_path, monkeypatch):
    from tensorflow.python.ops import control_flow_util

    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", "functions" in form)
    weights = np.float32([2, -3])
    with tf.Graph().as_default() as graph:
        variable = v1.Variable(weights, name="w", use_resource=form != "references")
        tf.identity(use(v1.placeholder(tf.float32, [2], "x"), variable), "y")
    frozen = graph.as_graph_def()
    node = next(node for node in frozen.node if node.name == "w")
    node.op = "Const"
    node.ClearField("attr")
    node.attr["dtype"].type = tf.float32.as_datatype_enum
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(weights))
    (tmp_path / "graph.pb").write_bytes(frozen.SerializeToString())

    function = tfthaw.load(tmp_path / "graph.pb").compile(inputs=["x:0"], outputs=["y:0"])
    assert not function.changes_state
    with v1.Session(graph=graph) as session:
        for x in np.float32([[1, 5], [-1, 4], [1, 5]]):
            session.run(variable.initializer)
            assert_same(function({"x:0": x})["y:0"], session.run("y:0", {"x:0": x}))
