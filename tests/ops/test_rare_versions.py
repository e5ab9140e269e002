"""Ops that ordinary TensorFlow code no longer writes, or seldom does."""

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import Case, assert_same, check, check_refuses, check_rejects, sample
from tensorflow.python.framework.function import Defun

import tfthaw

X = sample("float32", 2, 3)
raw = tf.raw_ops


def after(step, build):
    with tf.control_dependencies([step]):
        return build()


def check_like_successor(build, successor, old, producer, **attrs):
    """TensorFlow runs the graph with the op `successor`, and tfthaw with `old` in its place."""

    def rename(node):
        if node.op == successor and not node.name.startswith("output"):
            node.op = old
            for name, text in attrs.items():
                node.attr[name].s = text

    case = Case(build, [X], "dynamic")
    wanted = case.tensorflow()
    case.as_written_by(producer, rename)
    assert old in {node.type for node in case.graph.get_operations()}
    for got, want in zip(case.tfthaw(), wanted, strict=True):
        assert_same(got, want)


def test_ops_that_say_where_a_tensor_lives():
    check_like_successor(lambda x: x + 2, "Const", "HostConst", 27)
    check_like_successor(lambda x: -tf.identity(x), "Identity", "CopyToMesh", 1200, mesh=b"")
    check_like_successor(lambda x: -tf.identity(x), "Identity", "Relayout", 1200, layout=b"")


def test_a_placeholder_that_is_not_fed():
    with pytest.raises(tfthaw.InputError, match="forgotten:0"):
        Case(lambda x: x + raw.Placeholder(dtype=tf.float32, name="forgotten"), [X], "static").tfthaw()


def test_the_second_version_of_placeholder():
    case = Case(lambda x: x + raw.Placeholder(dtype=tf.float32, shape=[], name="extra"), [X], "static")
    case.as_written_by(22, lambda node: setattr(node, "op", node.op.replace("Placeholder", "PlaceholderV2")))
    with pytest.raises(tfthaw.InputError, match="extra:0"):
        case.tfthaw()
    case.feeds["extra:0"] = np.float32(2)
    assert_same(*case.tfthaw(), X + 2)


@pytest.mark.parametrize("x", [0, 3, np.float32("nan"), -0.0, b"", b"a", False, [False], [], [[0, 0]]])
def test_to_bool(x):
    check(lambda x: raw.ToBool(input=x), x)


def test_a_loop_condition_outside_a_loop():
    check(lambda x: raw.LoopCond(input=x), True)


@pytest.mark.parametrize("index", [-1, 0, 1, 2])
def test_a_case_with_state(index):
    def build(index, x):
        branches = [tf.function(f).get_concrete_function(x) for f in (tf.negative, tf.square)]
        return raw.Case(branch_index=index, input=[x], Tout=[x.dtype], branches=branches)

    check(build, np.int32(index), X)


def test_a_fake_parameter_has_its_dtype():
    check(lambda x: [raw.ZerosLike(x=raw.FakeParam(dtype=tf.int64, shape=[2, 3])), x], X)


@pytest.mark.parametrize("op", [raw.AssignAdd, raw.AssignSub])
@pytest.mark.parametrize("kind", [raw.Variable, raw.VariableV2])
def test_updating_a_ref_variable(kind, op):
    def build(x, update):
        return op(ref=raw.Assign(ref=kind(shape=[2, 3], dtype=tf.float32), value=x), value=update)

    check(build, X, sample("float32", 2, 3, seed=1))
    check_rejects(build, X, X[:1], match="must have shape")


def resource(x):
    handle = raw.VarHandleOp(dtype=x.dtype, shape=x.shape, shared_name="v")
    return after(raw.AssignVariableOp(resource=handle, value=x), lambda: tf.identity(handle))


def test_subtracting_from_a_resource_variable():
    def build(x):
        handle = resource(x)
        step = raw.DisableCopyOnRead(resource=handle)
        step = after(step, lambda: raw.AssignSubVariableOp(resource=handle, value=x * x))
        return after(step, lambda: raw.ReadVariableOp(resource=handle, dtype=x.dtype))

    check(build, X)


@pytest.mark.parametrize("is_resource", [False, True])
def test_counting_up_to_a_limit(is_resource):
    def build(x):
        if is_resource:
            count = {"resource": resource(x), "T": x.dtype}
        else:
            count = {"ref": raw.Assign(ref=raw.VariableV2(shape=[], dtype=x.dtype), value=x)}
        op = raw.ResourceCountUpTo if is_resource else raw.CountUpTo
        first = op(**count, limit=5)
        return first, after(first, lambda: op(**count, limit=5))

    check(build, np.int64(3))
    check_rejects(build, np.int64(4), match="limit of 5")


def test_the_first_version_of_poisson():
    def rename(node):
        if node.op == "RandomPoissonV2":
            node.op = "RandomPoisson"
            del node.attr["R"]

    def build(rate):
        return raw.RandomPoissonV2(shape=[20_000], rate=rate, dtype=rate.dtype)

    rates = np.float32([0.5, 30])
    (draws,) = Case(build, [rates], "static").as_written_by(24, rename).tfthaw()
    assert (draws.dtype, draws.shape) == (np.float32, (20_000, 2))
    np.testing.assert_allclose([draws.mean(0), draws.var(0)], [rates, rates], rtol=0.1)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("op", [raw.EluGrad, raw.SeluGrad])
def test_gradients_of_exponential_units(op, dtype):
    inputs = sample(dtype, 20), sample(dtype, 20, seed=1, extremes=True)
    check(lambda gradients, y: op(gradients=gradients, outputs=y), *inputs, export=True)


def test_a_function_that_is_called_by_its_name():
    check(lambda x: Defun(tf.float32, func_name="pair")(lambda y: (y * y, -y))(x), X, export=True)


@pytest.mark.parametrize(("switch", "merge"), [(raw.Switch, raw.Merge), (raw.RefSwitch, raw.RefMerge)])
def test_a_merge_of_unrelated_branches_is_refused(switch, merge):
    def build(x, first, second):
        ref = raw.Assign(ref=raw.VariableV2(shape=[2, 3], dtype=x.dtype), value=x)
        return merge(inputs=[switch(data=ref, pred=predicate)[1] for predicate in (first, second)])

    check_refuses(build, X, True, False, match="not the branches of one predicate")
