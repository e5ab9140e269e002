"""Made-up inputs are valid for TensorFlow too, and reach the parts of a model that zeros would miss."""

import json

import numpy as np
import pytest
import tensorflow as tf
from support.cli import tfthaw as command
from support.saved import floats, module

import tfthaw
from tfthaw.compile import sampling


def sampled(folder, function, *specs, batch=3, root=None):
    """The inputs, and what TensorFlow makes of them."""
    traced = tf.function(function).get_concrete_function(*specs)
    tf.saved_model.save(root or tf.Module(), folder, {"serving_default": traced})
    compiled = tfthaw.load(folder).compile()
    feeds = compiled.sample_inputs(batch)
    return feeds, traced(*(tf.constant(feeds[spec.name], spec.dtype) for spec in specs))


def strings(*shape):
    return tf.TensorSpec(shape, tf.string, "x")


def vocabulary(*words):
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(words, np.arange(len(words))), -1)


@pytest.mark.parametrize("dtype", [tf.int32, tf.int64, tf.float32])
def test_ids_vary_within_the_smallest_table(tmp_path, dtype):
    root = module(small=tf.Variable(tf.range(9.0)), large=tf.Variable(tf.range(900.0)))

    def embed(x):
        ids = tf.cast(tf.reshape(x, [-1]), tf.int32)
        return tf.gather(root.small, ids) + tf.gather(root.large, ids)

    feeds, _ = sampled(tmp_path, embed, tf.TensorSpec([None, 40], dtype, "x"), root=root)
    assert feeds["x"].shape == (3, 40)
    assert set(feeds["x"].flat) == set(range(1, 9))


def test_sentences_are_of_the_vocabulary_without_its_markers(tmp_path):
    root = module(table=vocabulary("[PAD]", "[UNK]", "red", "green", "##ish"))
    look_up = lambda x: root.table.lookup(tf.strings.split(tf.strings.lower(x)).values)  # noqa: E731
    _, ids = sampled(tmp_path, look_up, strings(None), root=root)
    assert len(ids) > 3
    assert set(ids.numpy()) == {2, 3}


def test_each_feature_suits_what_reads_it(tmp_path):
    root = module(table=vocabulary("red", "green"))

    def parse(x):
        one = tf.io.FixedLenFeature
        specs = {"colour": one([], tf.string, ""), "id": one([2], tf.int64), "photo": one([], tf.string)}
        found = tf.io.parse_example(x, {**specs, "tags": tf.io.VarLenFeature(tf.string)})
        sizes = tf.map_fn(lambda s: tf.size(tf.io.decode_png(s, 3)), found["photo"], tf.int32)
        words = tf.concat([found["colour"], found["tags"].values], 0)
        return {"words": root.table.lookup(words), "ids": tf.gather([5, 6], found["id"]), "sizes": sizes}

    _, outputs = sampled(tmp_path, parse, strings(None), root=root)
    assert outputs["words"].shape == [6]
    assert outputs["words"].numpy().min() >= 0


@pytest.mark.parametrize(
    "decode",
    [
        lambda x: tf.io.decode_jpeg(tf.io.decode_base64(x), 3),
        lambda x: tf.io.decode_image(x, 1),
        lambda x: tf.io.decode_bmp(x),
        lambda x: tf.io.decode_gif(x),
        lambda x: tf.audio.decode_wav(x, 1, 4000).audio,
        lambda x: tf.io.decode_csv(x, [tf.constant([], tf.float32), ""], ";", select_cols=[1, 3])[0],
        lambda x: tf.reshape(tf.io.decode_raw(tf.io.decode_compressed(x, "GZIP"), tf.float32), [7, 11]),
        lambda x: tf.strings.to_number(x, tf.int32),
    ],
)
def test_what_is_decoded_is_encoded(tmp_path, decode):
    _, decoded = sampled(tmp_path, decode, strings())
    assert decoded.numpy().any()


def test_one_file_is_a_scalar_where_the_rank_is_open(tmp_path):
    feeds, _ = sampled(
        tmp_path, lambda x: tf.audio.decode_wav(x)[0], tf.TensorSpec(None, tf.string, "x"), batch=1
    )
    assert feeds["x"].shape == ()


@pytest.mark.parametrize(
    ("declared", "function", "expected"),
    [
        (None, lambda x: tf.raw_ops.MatMul(a=x, b=tf.ones([37, 2])), (3, 37)),
        (None, lambda x: tf.nn.conv2d(x, tf.ones([3, 3, 5, 2]), 1, "VALID"), (3, 128, 128, 5)),
        ([None, None, None, 2], lambda x: tf.reshape(x, [-1, 21 * 21 * 2]), (3, 21, 21, 2)),
        ([None, None, 3], lambda x: tf.image.resize(x, [4, 4]), (128, 128, 3)),
        ([None, None, 1], lambda x: tf.nn.conv1d(x, tf.ones([9, 1, 1]), 1, "VALID"), (3, 32, 1)),
        ([5, None], lambda x: x, (5, 8)),
    ],
)
def test_open_ranks_and_sizes(tmp_path, declared, function, expected):
    feeds, _ = sampled(tmp_path, function, tf.TensorSpec(declared, name="x"))
    assert feeds["x"].shape == expected


def test_pixels_lengths_masks_and_flags(tmp_path):
    specs = [
        floats(None, 50),
        *(tf.TensorSpec(*spec) for spec in ([[None], tf.int32, "n"], [[], tf.bool, "training"])),
    ]
    specs.append(tf.TensorSpec([None, 50], tf.int32, "attention_mask"))
    feeds, _ = sampled(tmp_path, lambda x, n, *_: tf.reverse_sequence(x, n, 1) + x / 255, *specs)
    assert 200 < feeds["x"].max() < 255
    assert (feeds["n"].tolist(), feeds["training"].item(), feeds["attention_mask"].min()) == (
        [50] * 3,
        False,
        1,
    )


def test_sparse_and_ragged_inputs(tmp_path):
    specs = [tf.SparseTensorSpec([None, 6]), tf.RaggedTensorSpec([None, None, 2], tf.int32, 1)]
    add = tf.function(
        lambda s, r: tf.sparse.reduce_sum(s, 1) + tf.cast(tf.reduce_sum(r, [1, 2]), "float32"), specs
    )
    tf.saved_model.save(module(add=add), tmp_path)
    function = tfthaw.load(tmp_path).compile("add")
    (total,) = function(function.sample_inputs(4)).values()
    assert total.shape == (4,)
    assert total.all()


def test_a_sparse_tensor_in_three_inputs(tmp_path):
    specs = [[[None, 2], tf.int64, "a"], [[None], tf.float32, "b"], [[None], tf.int64, "c"]]
    densify = lambda *parts: tf.sparse.to_dense(tf.SparseTensor(*parts))  # noqa: E731
    _, dense = sampled(tmp_path, densify, *(tf.TensorSpec(*spec) for spec in specs))
    assert dense.shape == [3, 1]


def test_trying_leaves_no_trace_and_repeats(tmp_path):
    root = module(
        total=tf.Variable([1.0, 2.0]), seen=tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
    )

    def count(x):
        root.seen.insert(root.seen.size(), root.seen.size())
        root.total.scatter_add(tf.IndexedSlices(x, [0]))
        return {"total": root.total.read_value(), "seen": root.seen.size()}

    feeds, _ = sampled(tmp_path, count, floats(1), root=root)
    function = tfthaw.load(tmp_path).compile()
    function(x=[1])
    assert function.sample_inputs()["x"] == feeds["x"]
    assert {key: value.tolist() for key, value in function(x=[1]).items()} == {"total": [3, 2], "seen": 2}


def test_other_values_follow_a_rejection_and_the_last_is_an_error(tmp_path):
    def needing(wanted):
        def check(x):
            tf.debugging.assert_equal(x, wanted, "a magic number")
            return x

        return check

    assert sampled(tmp_path / "ones", needing(1.0), floats(2))[0]["x"].tolist() == [1, 1]
    with pytest.raises(tfthaw.InputError, match=r"(?s)give real ones.*a magic number"):
        sampled(tmp_path / "never", needing(42.0), floats(2))


def test_an_endless_loop_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "LOOP_SECONDS", 0.05)
    with pytest.raises(tfthaw.InputError, match="a loop was still running"):
        sampled(tmp_path, lambda x: tf.while_loop(lambda x: x < 7, lambda x: [x * 0.5], [x])[0], floats())


def test_bad_batches_and_huge_shapes(tmp_path):
    tf.saved_model.save(tf.Module(), tmp_path, tf.function(tf.sin).get_concrete_function(floats(None, 2**30)))
    function = tfthaw.load(tmp_path).compile()
    with pytest.raises(tfthaw.InputError, match="at least 1"):
        function.sample_inputs(0)
    with pytest.raises(tfthaw.LimitError, match="1,073,741,824 elements"):
        function.sample_inputs()


def test_the_command_makes_up_what_is_not_given(tmp_path):
    sampled(tmp_path, lambda x, y: {"x": x, "both": tf.stack([x, y])}, floats(None), floats(None, name="y"))
    assert np.shape(json.loads(command("run", tmp_path, "--sample", "--json").stdout)["both"]) == (2, 1)
    outputs = json.loads(command("run", tmp_path, "--sample", "--json", "-i", "x=[5, 6, 7]").stdout)
    assert (outputs["x"], np.shape(outputs["both"])) == ([5, 6, 7], (2, 3))


def test_a_model_without_a_default_runs_its_first_choice(tmp_path):
    functions = {
        name: tf.function(lambda x, name=name: {name: x}).get_concrete_function(floats()) for name in "ba"
    }
    tf.saved_model.save(tf.Module(), tmp_path / "model", functions)
    assert list(tfthaw.run(tmp_path / "model", sample=True)) == ["a"]
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None], "x")
        tf.sin(x), tf.cos(x)
    tf.io.write_graph(graph, str(tmp_path), "graph.pb", as_text=False)
    assert list(json.loads(command("run", tmp_path / "graph.pb", "--sample", "--json").stdout)) == [
        "Sin:0",
        "Cos:0",
    ]
