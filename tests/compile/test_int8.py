"""int8 keeps its tolerance on inputs that it has not seen, and says what it costs."""

import json
import pickle

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from support.cli import tfthaw as command

import tfthaw
from tfthaw.compile.int8 import search
from tfthaw.onnx.int8 import qdq
from tfthaw.onnx.int8.rounding import Grid, round_layer
from tfthaw.runtime.large import batches
from tfthaw.runtime.parallel import in_parallel

WIDTH = 96


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def weights(*shape, seed=0):
    return normal(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[:-1])))


def error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def saved(folder, compute, shape, dtype=tf.float32, variables=()):
    module = tf.Module()
    module.held = list(variables)
    module.call = tf.function(lambda x: {"y": compute(x)}, input_signature=[tf.TensorSpec(shape, dtype, "x")])
    tf.saved_model.save(module, str(folder), signatures=module.call)
    return folder


def dense(x):
    hidden = tf.nn.relu(tf.matmul(x, weights(WIDTH, WIDTH), name="first") + normal(WIDTH))
    return tf.matmul(tf.matmul(hidden, weights(WIDTH, WIDTH, seed=1), name="second"), weights(WIDTH, 4))


def convolutional(x):
    x = tf.nn.relu(tf.nn.conv2d(x, weights(3, 3, 3, 16), 1, "SAME") + normal(16))
    x = tf.nn.max_pool2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 2, "VALID")
    inner = tf.nn.relu6(tf.nn.depthwise_conv2d(x, normal(3, 3, 16, 1) / 3, [1] * 4, "SAME"))
    x = tf.nn.relu(x + tf.nn.conv2d(inner, weights(1, 1, 16, 16), 1, "SAME"))
    x = tf.concat([x, tf.nn.silu(tf.nn.conv2d(x, weights(3, 3, 16, 16), 1, "SAME"))], -1)
    return tf.reduce_mean(tf.nn.conv2d(x, weights(1, 1, 32, 8), 1, "SAME"), [1, 2])


def text(x):
    ids = tf.strings.to_hash_bucket_fast(x, 500)
    vectors = tf.einsum("bti,io->bto", tf.gather(normal(500, WIDTH), ids), weights(WIDTH, WIDTH))
    return tf.reduce_mean(tf.tanh(vectors + 0.5), 1)


def heads(x):
    return tf.reduce_mean(x @ weights(WIDTH, WIDTH) + tf.tanh(x @ weights(WIDTH, WIDTH, seed=1)), 1)


def words(rows, seed):
    return np.random.default_rng(seed).integers(1000, size=(rows, 5)).astype(bytes).astype(object)


MODELS = {
    "dense": (dense, [None, WIDTH], tf.float32, lambda rows, seed: normal(rows, WIDTH, seed=seed), 2),
    "convolutional": (
        convolutional,
        [None, 12, 12, 3],
        tf.float32,
        lambda rows, seed: normal(rows, 12, 12, 3, seed=seed),
        5,
    ),
    "text": (text, [None, None], tf.string, words, 2),
}
MODELS["any size"] = (convolutional, [None, None, None, 3], *MODELS["convolutional"][2:])
MODELS["colours"] = (
    lambda x: convolutional(1 - (x - normal(3) / 4) / np.float32([1, 2, 3])),
    *MODELS["convolutional"][1:],
)
MODELS["tokens"] = (
    heads,
    [None, 5, WIDTH],
    tf.float32,
    lambda rows, seed: normal(rows, 5, WIDTH, seed=seed),
    2,
)
MODELS["any rank"] = (dense, None, *MODELS["dense"][2:])


@pytest.fixture(autouse=True)
def int8_is_faster(monkeypatch):
    """No test depends on the clock."""
    monkeypatch.setattr(search, "_seconds", lambda runs, *_, **__: [2.0, *[1.0] * (len(runs) - 1)])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("dense"), dense, [None, WIDTH])


def int8(path, samples=None, **options):
    samples = normal(200, WIDTH) if samples is None else samples
    return tfthaw.load(path).compile(precision="int8", samples=[{"x": samples}], **options)


@pytest.mark.parametrize("name", MODELS)
def test_unseen_inputs_stay_within_the_tolerance(name, tmp_path):
    compute, shape, dtype, draw, layers = MODELS[name]
    function = int8(saved(tmp_path, compute, shape, dtype), draw(64, 0), tolerance=0.06)
    report, x = function.report, draw(64, 1)
    got = function(x)["y"]
    assert len(report.int8_layers) == layers
    assert 1e-4 < error(got, compute(x).numpy()) < 0.06
    assert error(got, compute(x).numpy()) == pytest.approx(report.errors["y"], rel=0.5)
    assert report.agreement["y"] > 0.8
    assert report.bytes_after < report.bytes_before / 2
    assert (report.calibration_samples, report.held_out_samples) == (32, 32)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(function))(x)["y"], got)
    np.testing.assert_allclose(function(x[:1])["y"], got[:1], atol=1e-5)  # rows do not affect each other
    assert function(x[:0])["y"].shape == (0, got.shape[1])


@pytest.mark.parametrize("name", ["convolutional", "any size", "colours"])
def test_threads_share_the_rows_of_a_large_batch(name, tmp_path, monkeypatch):
    compute, shape, dtype, draw, _ = MODELS[name]
    function = int8(saved(tmp_path, compute, shape, dtype), draw(64, 0), tolerance=0.06, threads=2)
    x, shared = draw(1024, 1), []
    monkeypatch.setattr(batches, "in_parallel", lambda *job: shared.append(in_parallel(*job)))
    alone = np.concatenate([function(row[None])["y"] for row in x])
    np.testing.assert_allclose(function(x)["y"], alone, atol=1e-5)
    assert len(shared) == 1


def test_a_layer_that_costs_too_much_stays_in_float32(tmp_path):
    def compute(x):
        shifted = tf.matmul(x + 500, weights(WIDTH, WIDTH), name="coarse") - 500 * weights(WIDTH, WIDTH).sum(
            0
        )
        return tf.matmul(shifted, weights(WIDTH, WIDTH, seed=1), name="fine")

    function, x = int8(saved(tmp_path, compute, [None, WIDTH]), tolerance=0.03), normal(50, WIDTH, seed=1)
    assert (function.report.int8_layers, function.report.float_layers) == (["fine"], {"coarse": "accuracy"})
    assert error(function(x)["y"], compute(x).numpy()) < 0.03


def test_channels_of_very_different_sizes(tmp_path):
    sizes, matrix = np.geomspace(0.1, 100, WIDTH, dtype=np.float32), weights(WIDTH, WIDTH)
    folder = saved(tmp_path, lambda x: x @ (matrix / np.sqrt(sizes[:, None]) ** 1.2), [None, WIDTH])
    assert int8(folder, normal(200, WIDTH) * sizes, tolerance=0.05).report.int8_layers


def test_a_few_huge_channels_leave_the_others_their_steps(tmp_path):
    def draw(seed):
        x = normal(400, WIDTH, seed=seed)
        x[::5, [3, 40]] *= 1000
        return x

    matrix, x = weights(WIDTH, WIDTH), normal(50, WIDTH, seed=2)
    model = tfthaw.load(saved(tmp_path / "model", lambda x: x @ matrix + 1, [None, WIDTH]))
    options = {"precision": "int8", "samples": {"x": draw(0)}}
    model.export_onnx(tmp_path / "m.onnx", **options)
    session, function = onnxruntime.InferenceSession(tmp_path / "m.onnx"), model.compile(**options)
    for run in (lambda x: function(x)["y"], lambda x: session.run(None, {"x": x})[0]):
        assert 1e-4 < error(run(x), x @ matrix + 1) < 0.03
        assert error(run(draw(1)), draw(1) @ matrix + 1) < 1e-3
        assert run(x[:0]).shape == (0, WIDTH)


@pytest.mark.parametrize("reason", ["accuracy", "speed"])
def test_with_no_layer_in_int8_the_results_are_exact(reason, path, monkeypatch):
    if reason == "speed":
        monkeypatch.setattr(search, "_seconds", lambda runs, *_, **__: [1.0, *[2.0] * (len(runs) - 1)])
    function, x = int8(path, tolerance=1e-6 if reason == "accuracy" else 1), normal(5, WIDTH, seed=1)
    assert function.report.float_layers["first"] == reason
    assert f"left in float32 for {reason}: first" in str(function.report)
    np.testing.assert_array_equal(function(x)["y"], tfthaw.load(path).compile()(x)["y"])


def test_convolutions_that_gain_little_on_one_thread_stay_in_float32(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_seconds", lambda runs, *_, **__: [1.0, *[0.95] * (len(runs) - 1)])
    function = int8(saved(tmp_path, convolutional, [None, 12, 12, 3]), normal(16, 12, 12, 3), tolerance=1)
    assert set(function.report.float_layers.values()) == {"speed"}
    assert not function.report.int8_layers


@pytest.mark.parametrize(("on_threads", "layers"), [(0.4, 5), (0.6, 0)])
def test_a_modest_gain_must_hold_on_the_functions_threads(on_threads, layers, tmp_path, monkeypatch):
    lone = iter([0.5, on_threads, 1.0])  # float32 and int8, and float32 for the report

    def seconds(runs, *_, repeats=None):
        return [1.0 if repeats else next(lone)] if len(runs) == 1 else [1.0, *[0.8] * (len(runs) - 1)]

    monkeypatch.setattr(search, "_seconds", seconds)
    function = int8(saved(tmp_path, convolutional, [None, 12, 12, 3]), normal(16, 12, 12, 3), tolerance=1)
    assert len(function.report.int8_layers) == layers


@pytest.mark.parametrize("saturates", [None, True], ids=["this processor", "one without VNNI"])
@pytest.mark.parametrize("limit", [64, 127])
def test_the_largest_products_do_not_saturate(limit, saturates, tmp_path, monkeypatch):
    def compute(x):
        image = tf.nn.conv2d(
            tf.reshape(x, [-1, 1, 1, WIDTH]), np.ones((1, 1, WIDTH, 32), "float32"), 1, "SAME"
        )
        return tf.concat([x @ np.ones((WIDTH, WIDTH), "float32"), image[:, 0, 0]], 1)

    monkeypatch.setattr(search, "saturates", lambda: limit == 64)
    if saturates:
        monkeypatch.setattr(qdq, "saturates", lambda: True)
    x = 1 + normal(32, WIDTH) / 100
    function = int8(saved(tmp_path, compute, [None, WIDTH]), x)
    assert (len(function.report.int8_layers), function.origin.settings.int8.largest_weight) == (2, limit)
    np.testing.assert_allclose(function(x)["y"], compute(x), rtol=0.01)


@pytest.mark.parametrize("seed", range(20))
def test_rounding_keeps_the_mean_result(seed):
    rng = np.random.default_rng(seed)
    rows = normal(6, 9, seed=seed) * np.float32(10.0) ** rng.integers(-12, 4, (6, 1)).astype(np.float32)
    bias, means, grid = normal(6, seed=seed + 1), normal(1, 9), Grid.covering(-3, 5)
    rounded = round_layer(rows, bias, grid, means, 64)
    assert np.abs(rounded.weights).max() <= 64
    got = (rounded.weights @ means[0] + rounded.bias * grid.scale) * rounded.scales
    assert (abs(got - (rows @ means[0] + bias)) <= grid.scale * rounded.scales + 1e-5).all()


@pytest.mark.parametrize(("name", "opset"), [("dense", 15), ("convolutional", None), ("tokens", None)])
def test_a_file_is_standard_qdq(name, opset, tmp_path):
    compute, shape, dtype, draw, _ = MODELS[name]
    model, x = tfthaw.load(saved(tmp_path / "model", compute, shape, dtype)), draw(64, 1)
    options = {"precision": "int8", "samples": {"x": draw(64, 0)}, "tolerance": 0.06, "opset": opset}
    report = model.export_onnx(tmp_path / "m.onnx", **options).report
    graph = onnx.load(tmp_path / "m.onnx").graph
    assert {node.domain for node in graph.node} == {""}
    assert {"QuantizeLinear", "DequantizeLinear"} <= {node.op_type for node in graph.node}
    stored = [a for a in map(onnx.numpy_helper.to_array, graph.initializer) if a.dtype == np.int8]
    assert max(abs(a).max() for a in stored if a.shape[1:2] != (1,)) == 64
    (got,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x})
    assert error(got, compute(x).numpy()) == pytest.approx(report.errors["y"], rel=0.5)


def test_a_changed_variable_ends_int8(tmp_path):
    kernel, x = tf.Variable(weights(WIDTH, WIDTH), name="kernel"), normal(64, WIDTH)
    model = tfthaw.load(saved(tmp_path, lambda x: x @ kernel, [None, WIDTH], variables=[kernel]))
    function = model.compile(precision="int8", samples=x, tolerance=0.05)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(function))(x)["y"], function(x)["y"])
    model.variables["kernel"].value = np.eye(WIDTH, dtype=np.float32)
    with pytest.warns(UserWarning, match="now runs in float32"):
        np.testing.assert_array_equal(function(x)["y"], x)


def test_a_function_that_changes_state_is_refused(tmp_path):
    total = tf.Variable(0.0)
    with pytest.raises(tfthaw.UnsupportedError, match="changes variables"):
        int8(saved(tmp_path, lambda x: total.assign_add(tf.reduce_sum(x)), [None, WIDTH], variables=[total]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": None}, "needs samples"),
        ({"samples": []}, "0 different samples"),
        ({"samples": [{"x": normal(3, WIDTH)}]}, "3 different samples"),
        ({"samples": [{"x": normal(1, WIDTH)}] * 50}, "1 different sample "),
        ({"samples": [{"x": normal(9, WIDTH)}, {"x": normal(9, 5)}]}, "Sample 2 does not fit"),
        ({"samples": "rows.npy"}, "must be a list"),
        ({"tolerance": float("nan")}, "above 0"),
        ({"precision": "int4"}, "'float32' or 'int8'"),
        ({"precision": "float32"}, "for the precision int8"),
    ],
)
def test_bad_options(options, message, path):
    with pytest.raises(tfthaw.InputError, match=message):
        tfthaw.load(path).compile(**{"precision": "int8", "samples": normal(9, WIDTH), **options})


def test_the_commands(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = normal(200, WIDTH)
    np.save("x.npy", x)
    pq.write_table(pa.table({"x": x.tolist()}), "x.parquet")
    want, flags = (
        int8(path, tolerance=0.06)(x)["y"],
        ["--precision", "int8", "--tolerance", "0.06", "--samples"],
    )
    run = command("run", path, "--input", "x.npy", "--json", *flags, "x=x.npy")
    np.testing.assert_allclose(json.loads(run.stdout)["y"], want, atol=1e-5)
    predict = command("predict", path, "x.parquet", "--output", "y.parquet", *flags, "x.parquet")
    np.testing.assert_allclose(pq.read_table("y.parquet")["y"].to_pylist(), want, atol=1e-5)
    convert = command("convert", path, "m.onnx", *flags, "x.parquet")
    assert all("int8: 2 of 3 layers" in text for text in (run.stderr, predict.stderr, convert.stdout))
    assert "ends in .onnx" in command("convert", path, "m.pb", *flags, "x.npy").stderr


def test_serving(path):
    from tfthaw.serve.options import Options
    from tfthaw.serve.servable import Servable

    x = normal(200, WIDTH)
    servable = Servable("m", 1, path, Options(path, precision="int8", samples={"x": x}, tolerance=0.06))
    got = servable.endpoint("serving_default").run({"x": x})
    np.testing.assert_array_equal(got["y"], int8(path, tolerance=0.06)(x)["y"])
