import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from support.examples import example, sequence_example

import tfthaw
from tfthaw.ops.parsing.columns import Column, ExampleColumns

FEATURES = {
    "age": tf.io.FixedLenFeature([], tf.int64),
    "place": tf.io.FixedLenFeature([2], tf.float32, [0.5, 1.5]),
    "tags": tf.io.VarLenFeature(tf.string),
    "visits": tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64),
}
ROWS = [
    {"age": 3, "place": [1, 2], "tags": ["é", b"b"], "visits": []},
    {"age": 4, "place": None, "tags": "c", "visits": [7, 8]},
]
COLUMNS = {
    "age": np.int32([3, 4]),
    "place": [np.float64([1, 2]), None],
    "tags": [("é", "b"), "c"],
    "visits": tfthaw.RaggedTensor(np.int64([7, 8]), (np.int64([0, 0, 2]),)),
}
RECORDS = [
    example(age=[3], place=[1.0, 2.0], tags=["é".encode(), b"b"], visits=np.int64([])),
    example(age=[4], tags=[b"c"], visits=[7, 8]),
]


def parsed(examples):
    found = tf.io.parse_example(examples, FEATURES)
    return {
        "total": tf.cast(found["age"], tf.float32) + tf.reduce_sum(found["place"], -1),
        "words": found["tags"].values,
        "places": found["tags"].indices,
        "splits": found["visits"].row_splits,
        "count": tf.shape(examples),
    }


def one_by_one(examples):
    def total(record):
        lists = {"clicks": tf.io.FixedLenSequenceFeature([2], tf.int64)}
        context, lists = tf.io.parse_single_sequence_example(record, {"age": FEATURES["age"]}, lists)
        return context["age"] + tf.reduce_sum(lists["clicks"])

    return {"total": tf.map_fn(total, examples, fn_output_signature=tf.int64)}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    vector, scalar = tf.TensorSpec([None], tf.string), tf.TensorSpec([], tf.string)
    functions = {
        "direct": (parsed, vector),
        "reversed": (lambda examples: parsed(examples[::-1]), vector),
        "echo": (lambda examples: parsed(examples) | {"examples": examples}, vector),
        "single": (lambda examples: {"age": tf.io.parse_single_example(examples, FEATURES)["age"]}, scalar),
        "scaled": (lambda examples, by: {"total": parsed(examples)["total"] * by}, vector, tf.TensorSpec([])),
        "sequences": (one_by_one, vector),
        "plain": (lambda examples: {"size": tf.strings.length(examples)}, vector),
    }
    signatures = {
        name: tf.function(f).get_concrete_function(*specs) for name, (f, *specs) in functions.items()
    }
    folder = tmp_path_factory.mktemp("examples")
    tf.saved_model.save(tf.Module(), folder, signatures)
    return folder


@pytest.fixture(scope="module")
def model(path):
    return tfthaw.load(path)


def listed(results):
    return {key: array.tolist() for key, array in results.items()}


def test_features_are_described(model):
    features = model.compile("direct").features["examples"]
    assert [(f.name, f.dtype.name, f.kind, f.shape, f.has_default) for f in features.values()] == [
        ("age", "int64", "dense", (), False),
        ("place", "float32", "dense", (2,), True),
        ("tags", "string", "sparse", (None,), True),
        ("visits", "int64", "ragged", (None,), True),
    ]
    assert model.compile("plain").features == {}


@pytest.mark.parametrize(("signature", "step"), [("direct", 1), ("reversed", -1), ("echo", 1)])
def test_features_give_what_records_give(model, signature, step):
    function = model.compile(signature)
    wanted = listed({key: value.numpy() for key, value in parsed(tf.constant(RECORDS[::step])).items()})
    for results in (function(ROWS), function(examples=ROWS), function(COLUMNS), function(**COLUMNS)):
        if signature == "echo":
            assert [*map(tf.train.Example.FromString, results.pop("examples"))] == [
                *map(tf.train.Example.FromString, RECORDS)
            ]
        assert listed(results) == wanted


def test_other_ways_to_pass_features(model):
    direct = model.compile("direct")
    assert direct(age=3)["total"].tolist() == [5]
    assert direct(age=np.int64([]))["total"].tolist() == []
    assert direct(age=[1, 2], place=np.ones((2, 2)), tags=np.array(["a", "b"]))["total"].tolist() == [3, 4]
    assert direct(ExampleColumns(2, {"age": Column(np.int64([1, 2]), 1)}))["total"].tolist() == [3, 4]
    assert model.compile("single")(ROWS[0])["age"].tolist() == 3
    assert model.compile("scaled")(examples=ROWS, by=2)["total"].tolist() == [12, 12]


def test_sequence_examples(model):
    function = model.compile("sequences")
    rows = [{"age": 1, "clicks": [[2, 3], [4, 5]]}, {"age": 6, "clicks": []}]
    serialized = [sequence_example({"age": [row["age"]]}, clicks=row["clicks"]) for row in rows]
    assert listed(function(rows)) == listed(function(serialized)) == {"total": [15, 6]}


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ([{"age": 1, "agee": 2}], "no feature 'agee'"),
        ({"tags": ["a"]}, "needs the feature 'age'"),
        ([{"age": 1}, {}], "Example 1 has 0 values for 'age'"),
        ([{"age": 1, "place": [1]}], "Example 0 has 1 values for 'place'"),
        ([{"age": "1"}], "'age' holds int64"),
        ([{"age": 1.5}], "'age' holds int64"),
        ([{"age": 1, "tags": [2]}], "'tags' holds string"),
        ([{"age": 1, "visits": [[1], [2, 3]]}], "'visits' holds int64"),
        ({"age": [1], "tags": ["a", "b"]}, "one length"),
        ({"age": 1, "tags": ["a", "b"]}, "a value for each example"),
        ([{"age": 1}, b""], "must be a dict"),
    ],
)
def test_bad_features_name_what_the_model_reads(model, features, message):
    with pytest.raises(tfthaw.InputError, match=rf"{message}.*'place': float32\[2\], optional"):
        model.compile("direct")(features)


def test_export_with_features(path, model, tmp_path):
    with pytest.raises(tfthaw.UnsupportedError, match="--features"):
        tfthaw.convert(path, tmp_path / "model.onnx", signature="direct")
    tfthaw.convert(path, tmp_path / "model.onnx", signature="direct", features=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    feeds = {
        "age": np.int64([3, 4]),
        "place": np.float32([[1, 2], [0.5, 1.5]]),
        "tags/indices": np.int64([[0, 0], [0, 1], [1, 0]]),
        "tags/values": np.array(["é", "b", "c"], object),
        "visits/row_splits_0": np.int64([0, 0, 2]),
    }
    assert [item.name for item in session.get_inputs()] == list(feeds)
    wanted = listed(model.compile("direct")(RECORDS)) | {"words": ["é", "b", "c"]}
    assert listed(dict(zip(wanted, session.run(list(wanted), feeds), strict=True))) == wanted


def test_export_refuses_features_that_cannot_stand_for_the_input(path, tmp_path):
    with pytest.raises(tfthaw.UnsupportedError, match="does more with 'examples'"):
        tfthaw.convert(path, tmp_path / "model.onnx", signature="reversed", features=True)
    with pytest.raises(tfthaw.InputError, match="parses no examples"):
        tfthaw.convert(path, tmp_path / "model.onnx", signature="plain", features=True)
