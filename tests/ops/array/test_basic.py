import numpy as np
import pytest
import tensorflow as tf
from support.oracle import SHAPES, check, check_rejects, sample

X = sample("float32", 2, 3)
raw = tf.raw_ops


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex128", "string", "bool", "uint64"])
def test_ops_that_pass_their_input_on(dtype):
    def build(x):
        plain = [
            raw.Identity,
            raw.StopGradient,
            raw.PreventGradient,
            raw.GuaranteeConst,
            raw.DebugGradientIdentity,
        ]
        others = [
            raw.PlaceholderWithDefault(input=x, shape=None),
            *raw.IdentityN(input=[x, x]),
            raw.DeepCopy(x=x),
        ]
        return [*(op(input=x) for op in plain), *others, tf.constant(sample(dtype, 2))]

    check(build, sample(dtype, 2, 3))


def test_printing_is_silent(capfd):
    def build(x):
        with tf.control_dependencies([raw.PrintV2(input="", end=""), raw.NoOp(), raw.ControlTrigger()]):
            return raw.Snapshot(input=raw.Print(input=x, data=[], first_n=0))

    check(build, X)
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("op", [raw.CheckNumerics, raw.CheckNumericsV2])
def test_check_numerics(op):
    check(lambda x: op(tensor=x, message="logits"), X)
    check_rejects(lambda x: op(tensor=x, message="logits"), np.float32([1, np.nan]), match="logits.*NaN")
    check_rejects(lambda x: op(tensor=x, message="logits"), np.float32([-np.inf]), match="logits.*Inf")


def test_ensure_shape():
    check(lambda x: tf.ensure_shape(x, [None, 3]), X, shapes=SHAPES)
    check_rejects(lambda x: tf.ensure_shape(x, [None, 4]), X, match=r"shape \[2 3\]")
    check_rejects(lambda x: tf.ensure_shape(x, [2]), X, shapes=["unranked"])


def test_an_assertion_gives_its_message_and_data():
    def build(x):
        with tf.control_dependencies([tf.Assert(tf.reduce_all(x < 3), ["too big:", x], summarize=2)]):
            return x + 1

    check(build, np.int32([1, 2]))
    check_rejects(build, np.int32([5, 6, 7]), match=r"assertion failed: \[too big:\] \[5 6\.\.\.\]")


def test_what_a_variable_says_of_itself():
    def build(x):
        handle = raw.VarHandleOp(dtype=tf.float32, shape=[None, 3], shared_name="v")
        ref = raw.VariableV2(dtype=tf.float32, shape=[2, 3])
        before = [raw.VarIsInitializedOp(resource=handle), raw.IsVariableInitialized(ref=ref)]
        with tf.control_dependencies(before):
            assigned = [raw.AssignVariableOp(resource=handle, value=x), raw.Assign(ref=ref, value=x)]
        with tf.control_dependencies(assigned):
            after = [raw.VarIsInitializedOp(resource=handle), raw.IsVariableInitialized(ref=ref)]
            return [*before, *after, raw.VariableShape(input=handle, out_type=tf.int64)]

    check(build, X)
