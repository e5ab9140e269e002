"""`profile` puts each step under the right names. No test here depends on how long a step takes."""

import json

import pytest
import tensorflow as tf
import tf_keras
from support.cli import tfthaw as command
from support.saved import floats, module

import tfthaw


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    layers = tf_keras.layers
    network = tf_keras.Sequential(
        [
            tf_keras.Input([6], dtype="string"),
            layers.Hashing(9, name="ids"),
            layers.Embedding(9, 16, name="vectors"),
            layers.Reshape([2, 3, 16], name="grid"),
            layers.Conv2D(16, 1, activation="relu", name="filter"),
            layers.Reshape([6, 16], name="steps"),
            layers.SimpleRNN(4, "softsign", name="memory"),
            layers.Dense(2, "relu", name="top"),
        ]
    )
    network.save(folder := tmp_path_factory.mktemp("model"), save_format="tf")
    return folder


def test_time_goes_to_layers_and_to_tensorflows_ops(model):
    result = tfthaw.profile(tfthaw.load(model), batch=2, calls=2)
    layers = {cost.name: cost for cost in result.layers}
    assert {"ids", "vectors", "filter", "memory", "top"} <= layers.keys()
    assert ("Conv2D" in layers["filter"].ops, "MatMul" in layers["top"].ops) == (True, True)
    assert (layers["ids"].host_seconds > 0, layers["filter"].host_seconds) == (True, 0)
    assert "StringToHashBucketFast" in {cost.name for cost in result.ops}
    assert any(cost.name.endswith("/filter/Conv2D") for cost in result.nodes)
    assert (result.calls, list(result.inputs.values())) == (2, ["string[2, 6]"])
    for costs in (result.layers, result.ops, result.nodes):
        assert sum(cost.share for cost in costs) == pytest.approx(1)
        assert [cost.seconds for cost in costs] == sorted((cost.seconds for cost in costs), reverse=True)


def test_the_steps_in_a_loop_are_counted_and_the_state_stays(tmp_path):
    root = module(total=tf.Variable(0.0))

    def count(x):
        for _ in tf.range(tf.cast(x, tf.int32)):
            root.total.assign_add(tf.strings.to_number(tf.strings.as_string(root.total)) + 1)
        return root.total.read_value()

    tf.saved_model.save(root, tmp_path, tf.function(count).get_concrete_function(floats()))
    function = tfthaw.load(tmp_path).compile()
    ops = {cost.name: cost.steps for cost in tfthaw.profile(function, 7, calls=1).ops}
    assert (ops["AsString"], ops["StringToNumber"]) == (7, 7)
    assert function(1)["output_0"] == 1


def test_the_command_and_its_trace(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = command("profile", model, "--calls", 1, "--trace", "trace.json").stdout
    assert ("By layer" in text, "By op" in text, "in Python" in text) == (True, True, True)
    assert [path.name for path in tmp_path.iterdir()] == ["trace.json"]
    events = [e for e in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if e["ph"] == "X"]
    layers = [event for event in events if event["tid"] == 1]
    assert layers[0]["name"] == "ids"
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in zip(layers, layers[1:], strict=False))  # noqa: RUF007
    assert [event["args"]["layer"] for event in events if event["name"] == "Conv2D"][:1] == ["filter"]
    assert "exists" in command("profile", model, "--calls", 1, "--trace", "trace.json").stderr
    report = json.loads(command("profile", model, "-i", '[["a","b","c","d","e","f"]]', "--json").stdout)
    assert report.keys() == {"inputs", "seconds", "calls", "layers", "ops", "nodes"}
    assert "at least 1" in command("profile", model, "--calls", 0).stderr
