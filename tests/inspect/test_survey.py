"""Many models at once, and what a summary says of features, layers and graphs without a signature."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support.cli import tfthaw as command
from support.compiled import tf1_control_flow
from support.saved import floats, module
from support.tiny_models import write_checkpoint, write_saved_model

import tfthaw
from tfthaw.inspect.finding import models_at


def export(folder, function, spec, root=None):
    tf.saved_model.save(root or tf.Module(), folder, tf.function(function).get_concrete_function(spec))
    return folder


def parse(records):
    specs = {
        "size": tf.io.FixedLenFeature([2], tf.float32, [0.1, np.inf]),
        "city": tf.io.FixedLenFeature([], tf.string, "Köln"),
        "id": tf.io.FixedLenFeature([], tf.int64),
        "tags": tf.io.VarLenFeature(tf.string),
    }
    return tf.io.parse_example(records, specs)["size"]


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    folder, counter = tmp_path_factory.mktemp("zoo"), module(total=tf.Variable(0.0))
    export(folder / "examples", parse, tf.TensorSpec([None], tf.string))
    export(folder / "deep/er/counter", lambda x: counter.total.assign_add(x), floats(), counter)
    export(folder / "photos", lambda x: tf.io.decode_png(x, 3), tf.TensorSpec([], tf.string))
    write_saved_model(folder / "served/9")
    write_saved_model(folder / "served/10")
    (folder / "junk.pb").write_bytes(b"\xff" * 9)
    (folder / "notes.txt").write_text("no model")
    (folder / "deep/circle").symlink_to(folder)
    return folder


def test_each_model_in_a_folder_gets_its_verdicts(zoo):
    entries = tfthaw.survey(zoo, only=["ops"])
    rows = [
        (e["path"].removeprefix(f"{zoo}/"), e["runs"], e["exports"], e["export_options"]) for e in entries
    ]
    assert rows == [
        ("deep/er/counter", True, True, ["--state"]),
        ("examples", True, True, ["--features"]),
        ("junk.pb", False, False, []),
        ("photos", True, False, []),
        ("served/10", True, True, []),
    ]
    assert "junk.pb" in entries[2]["problems"][0]
    assert "DecodePng" in entries[3]["export_obstacle"]
    assert entries[0]["release"] == f"TensorFlow {tf.__version__}"
    assert entries[0]["bytes"] == sum(f.stat().st_size for f in (zoo / "deep/er/counter").rglob("[sv]*.*"))


def test_a_folder_with_one_model_stands_for_it(zoo, tmp_path):
    write_checkpoint(tmp_path / "run/c", {"w": np.ones(2)})
    (tmp_path / "run/checkpoint").write_text('model_checkpoint_path: "c"')
    shutil.copytree(zoo / "photos", tmp_path / "run/export")
    for folder in (zoo / "served", zoo / "photos", zoo / "absent", tmp_path / "run"):
        assert models_at(folder) == [folder]
    assert models_at(tmp_path) == [tmp_path / "run", tmp_path / "run/export"]
    shutil.copytree(zoo / "photos", tmp_path / "one/a/b")
    assert "serving_default: runs" in command("show", tmp_path / "one").stdout


def test_a_loaded_model_is_taken_as_it_is_now(zoo):
    model = tfthaw.load(zoo / "deep/er/counter")
    count = model.compile()
    count(5)
    model.rename_signature("serving_default", "count")
    assert list(tfthaw.summarize(model)["meta_graphs"][0]["signatures"]) == ["count"]
    assert [(entry["signature"], entry["exports"]) for entry in tfthaw.survey(model)] == [("count", True)]
    assert count(1)["output_0"] == 6


def test_features_have_types_and_defaults(zoo):
    lines = command("show", zoo / "examples").stdout.split("serving_default: runs\n")[1].splitlines()
    assert [" ".join(line.split()[:6]) for line in lines[1:5]] == [
        'city string[] default "Köln"',
        "id int64[] required",
        'size float32[2] default 0.1, "inf"',
        "tags string[?] optional",
    ]
    assert "tf.Example[?]" in lines[0]


def test_the_layers_of_a_keras_saved_model(tmp_path):
    layers = [tf_keras.layers.Dense(4, name="hidden", input_shape=[3]), tf_keras.layers.Dense(2, name="top")]
    tf_keras.Sequential(layers).save(tmp_path, save_format="tf")
    rows = [
        (row["name"], row["kind"], row["shapes"], row["parameters"])
        for row in tfthaw.summarize(tmp_path)["layers"]
    ]
    assert rows == [("hidden", "Dense", [(None, 4)], 16), ("top", "Dense", [(None, 2)], 10)]


def test_leftovers_of_assertions_are_no_likely_outputs(tmp_path):
    def step(count, x):
        tf.equal(tf.size(x), 2, name="left_in_a_loop")
        x = tf.cond(count > 0, lambda: (tf.equal(x, 0, name="left_in_a_branch"), x + 1)[1], lambda: x)
        tf.equal(x, 1, name="left_behind_a_branch")
        return count + 1, x

    with tf1_control_flow(), tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None], "x")
        tf.raw_ops.Assert(condition=tf.reduce_all(x > 0), data=[x * 2])
        tf.identity(tf.while_loop(lambda count, _: count < 3, step, [0, x])[1], "boxes")
        tf.compat.v1.py_func(abs, [x], tf.float32, name="python")
    tf.io.write_graph(graph, str(tmp_path), "graph.pb", as_text=False)
    (summary,) = tfthaw.summarize(tmp_path / "graph.pb")["meta_graphs"]
    verdicts = {item["tensor"]: item["runs"] for item in summary["likely_outputs"]}
    assert (verdicts, summary["runs"]) == ({"boxes:0": True, "python:0": False}, False)
    assert "1 of 2 outputs can run" in command("show", tmp_path / "graph.pb").stdout
    assert "likely signature: runs" in command("show", tmp_path / "graph.pb", "--match", "boxes|x").stdout
