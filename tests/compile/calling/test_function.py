from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import Case, assert_same, check, check_rejects, sample
from support.saved import floats, module, save

import tfthaw

WEIGHTS = sample("float32", 3, 2)
X = sample("float32", 4, 3)


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    holder = module(w=tf.Variable(WEIGHTS, name="w"))

    def serve(x):
        hidden = tf.nn.relu(tf.matmul(x, holder.w), name="hidden")
        return {"y": hidden + 1, "x": x, "w": holder.w.read_value()}

    return save(tmp_path_factory.mktemp("dense"), holder, serving_default=(serve, floats(None, 3)))


@pytest.mark.parametrize("form", [X, X.astype("float64"), X.tolist(), np.asfortranarray(X), X.astype(">f4")])
def test_every_way_to_pass_an_input(dense, form):
    predict = tfthaw.load(dense).compile()
    for results in (predict({"x": form}), predict(x=form), predict(form)):
        assert_same(results["y"], np.maximum(X @ WEIGHTS, 0) + 1)


def test_views_and_empty_batches(dense):
    predict = tfthaw.load(dense).compile()
    assert_same(predict(X[::-2])["y"], predict(X)["y"][::-2])
    assert predict(X[:0])["y"].shape == (0, 2)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"z": X}, r"has no input 'z' and needs the input 'x'. It takes 'x': float32 of shape \[None, 3\]"),
        ({}, "needs the input 'x'"),
        ({"x": X[:, :2]}, r"takes 'x' as float32 of shape \[None, 3\]. The value has shape \[4, 2\]"),
        ({"x": X[0]}, "Add a batch axis"),
        ({"x": [["a", "b", "c"]]}, "takes 'x' as float32"),
        ({"x": [[1, 2, 3], [4]]}, "rows"),
    ],
)
def test_a_wrong_input_is_told_what_is_expected(dense, feeds, message):
    with pytest.raises(tfthaw.InputError, match=message):
        tfthaw.load(dense).compile()(feeds)


def test_results_belong_to_the_caller(dense):
    predict, x = tfthaw.load(dense).compile(), X.copy()
    for array in predict(x).values():
        array[...] = 7
    assert_same(x, X)
    assert_same(predict(x)["w"], WEIGHTS)


def test_a_function_sees_a_variable_that_is_set_later(dense):
    model = tfthaw.load(dense)
    predict = model.compile()
    predict(X)
    model.variables["w"].value = -WEIGHTS
    assert_same(predict(X)["y"], np.maximum(-X @ WEIGHTS, 0) + 1)


def test_tensors_inside_functions_can_be_fetched_and_fed(dense):
    model, hidden = tfthaw.load(dense), "StatefulPartitionedCall/StatefulPartitionedCall/hidden:0"
    assert_same(model.compile("serving_default", outputs=[hidden])(X)[hidden], np.maximum(X @ WEIGHTS, 0))
    assert_same(
        model.compile("serving_default", inputs=[hidden], outputs=["y"])([[5.0, 0.0]])["y"],
        np.float32([[6, 1]]),
    )


def test_unknown_names_list_the_choices(dense):
    with pytest.raises(tfthaw.NotFoundError, match=r"no signature .other.\. It has: serving_default"):
        tfthaw.load(dense).compile("other")
    with pytest.raises(tfthaw.NotFoundError, match="or tensor 'nowhere:0'"):
        tfthaw.load(dense).compile(outputs=["nowhere:0"])
    with pytest.raises(tfthaw.InputError, match="no provider 'Imaginary'"):
        tfthaw.load(dense).compile(providers=["Imaginary"])


def test_threads_share_a_function(dense):
    predict = tfthaw.load(dense).compile(threads=1)
    batches = [sample("float32", size % 7, 3, seed=size) for size in range(200)]
    with ThreadPoolExecutor(8) as pool:
        for batch, results in zip(batches, pool.map(predict, batches), strict=True):
            assert_same(results["y"], np.maximum(batch @ WEIGHTS, 0) + 1)


def test_an_input_of_unknown_rank(tmp_path):
    save(tmp_path, f=(lambda x: tf.reduce_sum(tf.transpose(x), 0), tf.TensorSpec(None, name="x")))
    predict = tfthaw.load(tmp_path).compile()
    for shape in [(3,), (2, 3, 4), (5, 2), (0, 2)]:
        x = sample("float32", *shape)
        assert_same(predict(x)["output_0"], np.asarray(x.T.sum(0)))


def test_every_obstacle_is_listed_before_anything_runs():
    def build(x):
        called = tf.numpy_function(np.sin, [x], tf.float32, name="python")
        return tf.raw_ops.EncodeProto(
            sizes=[[1]], values=[called], field_names=["a"], message_type="m", name="encode"
        ), tf.compat.v1.placeholder("float32", name="z")

    with pytest.raises(tfthaw.UnsupportedError) as caught:
        Case(build, [X], "static").compile()
    for expected in ("PyFunc (node 'python')", "EncodeProto (node 'encode')", "add 'z:0' to the inputs"):
        assert expected in str(caught.value)


def test_obstacles_that_no_output_needs_do_not_count(tmp_path):
    @tf.function
    def both(x):
        return x + 1, tf.raw_ops.EncodeProto(
            sizes=[[1]], values=[x[None]], field_names=["a"], message_type="m"
        )

    save(tmp_path, f=(lambda x: both(x)[0], floats(2)))
    assert_same(tfthaw.load(tmp_path).compile()([1, 2])["output_0"], np.float32([2, 3]))


def test_an_attribute_from_the_future_is_refused(tmp_path):
    graph = Case(tf.nn.relu, [X], "static").graph.as_graph_def()
    next(node for node in graph.node if node.op == "Relu").attr["leak"].f = 0.5
    (tmp_path / "graph.pb").write_bytes(graph.SerializeToString())
    with pytest.raises(tfthaw.UnsupportedError, match=r"Relu \(node 'Relu'\): its attribute leak=0.5"):
        tfthaw.load(tmp_path / "graph.pb").compile(outputs=["output0:0"])


def test_sparse_and_ragged_signatures(tmp_path):
    holder = module(
        sparse=tf.function(lambda s: s * 2.0, input_signature=[tf.SparseTensorSpec([None, 3])]),
        ragged=tf.function(lambda r: r + 1, input_signature=[tf.RaggedTensorSpec([None, None], tf.int32)]),
    )
    model = tfthaw.load(save(tmp_path, holder))
    doubled = model.compile("sparse")(s=tfthaw.SparseTensor([[0, 2], [1, 0]], [1.0, 2.0], [2, 3]))["output_0"]
    assert doubled.to_dense().tolist() == [[0, 0, 2], [4, 0, 0]]
    assert model.compile("ragged")(r=[[1, 2], [], [3]])["output_0"].to_list() == [[2, 3], [], [4]]
    with pytest.raises(tfthaw.InputError, match="row splits must rise from 0 to 2"):
        model.compile("ragged")(r=tfthaw.RaggedTensor([1, 2], ([0, 3],)))


def test_saved_functions_close_over_variables_constants_and_tables(tmp_path):
    class Scorer(tf.Module):
        def __init__(self):
            self.w, self.offset = tf.Variable(2.0), tf.constant([10.0])
            self.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [3.0]), -1.0)

        @tf.function
        def score(self, words, extra, training=False):
            return {"score": self.table[words] * self.w + self.offset + extra["bonus"] + 100.0 * training}

    holder = module(child=Scorer())
    for training in (True, False):
        holder.child.score.get_concrete_function(
            tf.TensorSpec([None], tf.string), {"bonus": floats()}, training
        )
    model = tfthaw.load(save(tmp_path, holder))
    assert sorted(model.functions) == ["child.score", "child.score[0]", "child.score[1]"]
    results = model.compile("child.score")({"words": ["a", "b"], "extra/bonus": 0.5})
    assert results["score"].tolist() == [16.5, 8.5]
    with pytest.raises(tfthaw.NotFoundError, match=r"saved functions can be named too: child\.score"):
        model.compile()


def test_an_op_that_takes_one_rank_checks_it_in_the_run():
    check(lambda x: tf.raw_ops.MatMul(a=x, b=WEIGHTS), X, shapes=["unranked"])
    check_rejects(
        lambda x: tf.raw_ops.MatMul(a=x, b=WEIGHTS), X[..., None], match="rank 2", shapes=["unranked"]
    )


def test_a_graph_that_ends_in_one_tensor_needs_no_names(tmp_path):
    for name, build in (("one.pb", tf.nn.relu), ("two.pb", lambda x: (x + 1, x * 2))):
        (tmp_path / name).write_bytes(Case(build, [X], "dynamic").graph.as_graph_def().SerializeToString())
    assert_same(tfthaw.load(tmp_path / "one.pb").compile()(X)["output0:0"], np.maximum(X, 0))
    with pytest.raises(tfthaw.NotFoundError, match="--outputs, such as output0:0,output1:0"):
        tfthaw.load(tmp_path / "two.pb").compile()
