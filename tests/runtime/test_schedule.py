"""Which steps a plan has, and that NumPy's moves are ONNX Runtime's."""

from unittest import mock

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from onnx import helper, numpy_helper
from support.oracle import SHAPES, Case, check, check_rejects, sample

from tfthaw.onnx.ir import Node, Source
from tfthaw.runtime import plan, schedule, segment, sessions
from tfthaw.runtime.moves import as_host_step

WORDS = sample("string", 3, 4)
CUBE = np.arange(24).reshape(2, 3, 4)


def count_calls(module, name, run):
    with mock.patch.object(module, name, wraps=getattr(module, name)) as spy:
        run()
    return spy.call_count


def assert_moves_alike(op_type, *inputs, **attrs):
    arrays = [np.asarray(item, getattr(item, "dtype", np.int64)) for item in inputs]
    names = [f"in{position}" for position in range(len(arrays))]
    node = helper.make_node(op_type, names, ["out"], **attrs)
    output = helper.make_empty_tensor_value_info("out")
    graph = helper.make_graph([node], "g", [], [output], list(map(numpy_helper.from_array, arrays, names)))
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    (want,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {})
    got = as_host_step(Node(op_type, [], [], Source("", ""), attrs)).kernel(*arrays)
    np.testing.assert_array_equal(got, want, strict=True, err_msg=str(inputs[1:]))


def test_slices_are_clamped_as_in_onnx():
    rng = np.random.default_rng(0)
    bounds = [*range(-6, 7), 2**62, -(2**63)]  # going backwards, ONNX Runtime misreads an end of 2**63 - 1
    for _ in range(200):
        starts, ends = rng.choice(bounds, 2), rng.choice(bounds, 2)
        steps = rng.choice([1, 2, -1, -3], 2)
        assert_moves_alike("Slice", CUBE, starts, ends, rng.permutation([-1, 0, 1])[:2], steps)
    assert_moves_alike("Slice", CUBE, [1, 1], [2, -1])


def test_the_other_moves_agree_with_onnx():
    assert_moves_alike("Reshape", CUBE, [0, -1, 2])
    assert_moves_alike("Reshape", CUBE[:, :0], [0, 5], allowzero=1)
    assert_moves_alike("Squeeze", CUBE[:1, :, :1])
    assert_moves_alike("Squeeze", CUBE[:1, :, :1], [-1])
    assert_moves_alike("Unsqueeze", CUBE, [4, 0])
    assert_moves_alike("Unsqueeze", 3, [0])
    assert_moves_alike("Gather", CUBE, [[-1, 0]], axis=-2)
    assert_moves_alike("Gather", [4, 5], -1)
    assert_moves_alike("GatherND", CUBE, [[[1, -1]], [[0, 0]]])
    assert_moves_alike("GatherND", CUBE, [1, 2, 3], batch_dims=0)
    assert_moves_alike("Expand", CUBE[:, :1], [2, 1, 5, 1])
    assert_moves_alike("Expand", CUBE[:, :1], [0, 1])
    assert_moves_alike("CumSum", np.int32([2**31 - 1, 1, 5]), -1)
    assert_moves_alike("Concat", CUBE, CUBE[..., :1], axis=-1)
    assert_moves_alike("Shape", CUBE, start=-2, end=9)
    assert_moves_alike("Size", CUBE)
    assert_moves_alike("Where", CUBE > 5, CUBE[0], -1)


def test_strings_are_moved_without_a_segment():
    def build(words):
        return tf.concat([words[1:, 1:3], words[:1, :2]], 0)[0], tf.shape(words, tf.int64)

    check(build, WORDS, shapes=SHAPES)
    assert count_calls(plan, "Segment", Case(build, [WORDS], "dynamic").tfthaw) == 0


def test_bad_moves_of_strings_are_rejected():
    check_rejects(lambda words, index: tf.gather(words, index), WORDS, np.int32(3), export=False)
    check_rejects(lambda words, index: tf.gather(words, index), WORDS, np.int32(-1), export=False)
    check_rejects(tf.reshape, WORDS, np.int32([5, -1]), export=False)
    check_rejects(lambda words: tf.concat([words, words[:, 1:]], 0), WORDS, match="must match", export=False)


def test_a_large_graph_runs_in_pieces(monkeypatch):
    def build(x):
        states = [x]
        for _ in range(10):
            states.append(tf.cos(states[-1]) + states[len(states) // 2])
        return states[-1], states[1]

    monkeypatch.setattr(schedule, "MAX_SEGMENT_NODES", 6)
    check(build, sample("float32", 4))
    assert count_calls(plan, "Segment", Case(build, [sample("float32", 4)], "static").tfthaw) == 4


def test_a_variable_is_read_after_its_own_writes_only():
    def build(x):
        first, second = (tf.raw_ops.VarHandleOp(dtype=x.dtype, shape=[], shared_name=name) for name in "ab")
        steps, seen = [], [x]
        for handle in (first, second, first, first):
            with tf.control_dependencies(steps):
                steps = [tf.raw_ops.AssignVariableOp(resource=handle, value=tf.cos(seen[-1]))]
            with tf.control_dependencies(steps):
                seen.append(tf.raw_ops.ReadVariableOp(resource=first, dtype=x.dtype) + seen[-1])
        return seen

    check(build, np.float32(0.5))


@pytest.mark.parametrize(
    ("condition", "is_handed_off"),
    [
        (lambda i, x, total: i < 5, False),
        (lambda i, x, total: i < tf.shape(x)[0], False),
        (lambda i, x, total: i < tf.cast(x[0], tf.int32), True),
        (lambda i, x, total: total < 9, True),
    ],
)
def test_only_a_loop_that_may_be_endless_runs_on_another_thread(condition, is_handed_off):
    def build(x):
        return tf.while_loop(lambda i, t: condition(i, x, t), lambda i, t: (i + 1, t * 2), (0, x[1]))[1]

    inputs = [np.float32([3, 1, 2])]
    check(build, *inputs)
    case = Case(build, inputs, "dynamic")
    function = case.compile()
    with mock.patch.object(segment, "QUICK_SECONDS", 60):
        function(case.feeds)
    assert count_calls(sessions, "run_interruptibly", lambda: function(case.feeds)) == is_handed_off


def test_integer_arithmetic_agrees_with_onnx():
    left, right = (sample("int32", 2, 4, seed=seed, extremes=True) for seed in (1, 2))
    for op_type in ("Add", "Sub", "Mul", "Max", "Min", "Less", "GreaterOrEqual", "Equal"):
        assert_moves_alike(op_type, left, right[0])
    for op_type in ("ReduceMax", "ReduceMin"):
        assert_moves_alike(op_type, left)
        assert_moves_alike(op_type, left, [-1], keepdims=0)
        assert_moves_alike(op_type, left[:0], [0], keepdims=0)
    assert_moves_alike("Unsqueeze", CUBE, [-2])


def test_what_follows_from_sizes_is_computed_once_for_each():
    def build(texts):
        size = tf.size(tf.strings.split(texts).flat_values)
        with tf.control_dependencies([tf.debugging.assert_less(size, 5, message="too many")]):
            return tf.cast(tf.range(size * 2 + 1) // 3, tf.float32)

    case = Case(build, [np.array([b"a b"], object)], "dynamic")
    function = case.compile()
    with mock.patch.object(segment.Segment, "_run", autospec=True, side_effect=segment.Segment._run) as runs:
        for text in (b"a b", b"c d e", b"f g", b"a b"):
            case.feeds["input0:0"][0] = text
            (result,) = function(case.feeds).values()
            np.testing.assert_array_equal(result, case.tensorflow()[0])
            result[:] = -1
    assert runs.call_count == 2
    check_rejects(build, np.array([b"a b c d e"], object), match="too many", export=False)
