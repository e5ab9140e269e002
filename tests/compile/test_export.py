import re
from collections import Counter

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from keras import layers
from support.oracle import assert_same, sample
from support.saved import floats, save

import tfthaw
from tfthaw.onnx.export import files

IMAGES = sample("float32", 2, 12, 12, 3)


def run(path, feeds):
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path).run(None, feeds)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """A saved model with convolutions, attention and a recurrent layer, and its output for IMAGES."""
    keras.utils.set_random_seed(0)
    x = image = keras.Input((12, 12, 3), name="image")
    x = layers.Conv2D(16, 3, name="first")(layers.ZeroPadding2D()(x))
    x = layers.ReLU(6)(layers.BatchNormalization(moving_mean_initializer="random_normal")(x))
    x = layers.AveragePooling2D(2)(x + layers.DepthwiseConv2D(3, padding="same", activation="swish")(x))
    x = layers.Reshape((36, 16))(x)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 8)(x, x))
    model = keras.Model(image, layers.Dense(5, activation="gelu")(layers.GRU(8)(x)))
    folder = tmp_path_factory.mktemp("network")
    model.export(folder, verbose=False)
    return folder, model(IMAGES).numpy()


@pytest.mark.parametrize("opset", files.OPSETS)
def test_every_opset(network, tmp_path, opset):
    tfthaw.convert(network[0], tmp_path / "m.onnx", opset=opset)
    assert {entry.domain: entry.version for entry in onnx.load(tmp_path / "m.onnx").opset_import}[""] == opset
    assert_same(run(tmp_path / "m.onnx", {"image": IMAGES})[0], network[1])


def test_the_graph_is_one_that_a_person_can_read(network, tmp_path):
    tfthaw.convert(network[0], tmp_path / "m.onnx")
    graph = onnx.load(tmp_path / "m.onnx").graph
    assert [onnx.helper.printable_value_info(value) for value in (*graph.input, *graph.output)] == [
        "%image[FLOAT, image_dim0x12x12x3]",
        "%output_0[FLOAT, image_dim0x5]",
    ]
    counts = Counter(node.op_type for node in graph.node)
    assert (counts["Conv"], counts["LayerNormalization"], counts["Pad"], counts["Identity"]) == (2, 1, 0, 0)
    assert "/first/" in next(node.name for node in graph.node if node.op_type == "Conv")
    constants = {tensor.name for tensor in graph.initializer}
    made_by = {name: node.op_type for node in graph.node for name in node.output}
    for node in graph.node:
        assert not constants.issuperset(node.input)
        assert not (node.op_type in ("Transpose", "Cast") and made_by.get(node.input[0]) == node.op_type)


def test_shapes_can_be_narrowed_but_not_contradicted(network, tmp_path):
    tfthaw.convert(network[0], tmp_path / "m.onnx", shapes={"image": [2, None, 12, 3]})
    assert onnxruntime.InferenceSession(tmp_path / "m.onnx").get_outputs()[0].shape == [2, 5]
    with pytest.raises(tfthaw.InputError, match="does not fit"):
        tfthaw.convert(network[0], tmp_path / "n.onnx", shapes={"image": [2, 13, 12, 3]})
    with pytest.raises(tfthaw.InputError, match="no input 'picture'"):
        tfthaw.convert(network[0], tmp_path / "n.onnx", shapes={"picture": [2]})


def test_external_data_is_replaced_together_with_its_model(network, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_EMBEDDED_BYTES", 100)
    for data in ("m.onnx.data", "m.onnx.1.data", "m.onnx.data"):
        tfthaw.convert(network[0], tmp_path / "m.onnx", overwrite=True)
        assert {path.name for path in tmp_path.iterdir()} == {"m.onnx", data}
        assert_same(run(tmp_path / "m.onnx", {"image": IMAGES})[0], network[1])
    with pytest.raises(tfthaw.WriteError, match="already exists"):
        tfthaw.convert(network[0], tmp_path / "m.onnx")


def test_an_open_rank_is_inferred_or_stays_open(tmp_path):
    spec = tf.TensorSpec(None, name="x")
    save(tmp_path / "model", matrix=(lambda x: tf.raw_ops.MatMul(a=x, b=x), spec), any=(tf.math.exp, spec))
    tfthaw.convert(tmp_path / "model", tmp_path / "matrix.onnx", signature="matrix")
    assert run(tmp_path / "matrix.onnx", {"x": np.float32([[3]])})[0] == 9
    assert onnx.load(tmp_path / "matrix.onnx").graph.input[0].type.HasField("tensor_type")
    report = tfthaw.convert(tmp_path / "model", tmp_path / "any.onnx", signature="any")
    assert "--shape" in report.notes[0]
    for x in (np.zeros((), "float32"), IMAGES):
        assert_same(run(tmp_path / "any.onnx", {"x": x})[0], np.asarray(np.exp(x)))


def test_an_output_that_shares_its_key_with_an_input(tmp_path):
    save(tmp_path / "model", f=(lambda x, y: {"x": x + 1, "y": y, "z": y}, floats(1), floats(1, name="y")))
    assert tfthaw.load(tmp_path / "model").export_onnx(tmp_path / "m.onnx").outputs == ["x_output", "y", "z"]
    assert run(tmp_path / "m.onnx", {"x": np.float32([1]), "y": np.float32([5])}) == [2, 5, 5]


def test_the_advice_for_a_host_step_works(tmp_path):
    def measured_first(text, x):
        tf.debugging.assert_positive(tf.strings.length(text))
        return tf.cast(tf.strings.length(tf.strings.strip(text)), tf.float32) * x

    def text_last(x):
        return tf.strings.as_string(x * 2, precision=3, scientific=True)

    text = tf.TensorSpec([None], tf.string, "text")
    save(tmp_path / "model", first=(measured_first, text, floats(None)), last=(text_last, floats(None)))
    for signature, option, op in (
        ("first", "inputs", "StringStrip"),
        ("last", "outputs", "AsString"),
    ):
        with pytest.raises(tfthaw.UnsupportedError, match=op) as caught:
            tfthaw.convert(tmp_path / "model", tmp_path / "m.onnx", signature=signature)
        names = re.search(rf"--{option} (\S+)", str(caught.value))[1].split(",")
        tfthaw.convert(
            tmp_path / "model", tmp_path / f"{signature}.onnx", signature=signature, **{option: names}
        )
        feeds = {name: np.int32([2]) for name in names if option == "inputs"} | {"x": np.float32([3])}
        assert run(tmp_path / f"{signature}.onnx", feeds)[0] == 6
