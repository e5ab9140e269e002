"""Whole models: how they are wired and named, which layers exist, and Keras's applications."""

import inspect

import h5py
import keras
import numpy as np
import pytest
import tf_keras
from support.keras_sweeps import FORMATS, randomize, save
from support.oracle import assert_same, sample

import tfthaw
from tfthaw.formats.keras.layers import INPUT, Layer, Writer
from tfthaw.formats.keras.spellings import settle
from tfthaw.keras import registry

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:keras")

BOTH = pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])
NOT_IMPLEMENTED = {
    "a base class": "Layer Wrapper AbstractRNNCell",
    "its code is not in the file": "Lambda FlaxLayer JaxLayer TorchModuleWrapper TFSMLayer",
    "it takes feature columns, which TensorFlow has deprecated": "DenseFeatures",
    "it is for the labels of training data": "MaxNumBoundingBoxes",
}


@BOTH
def test_each_layer_is_implemented_or_has_a_reason(library):
    kinds = set()
    for _, found in inspect.getmembers(library.layers, inspect.isclass):
        if issubclass(found, library.layers.Layer):
            layer = Layer(found.__name__, "layer", {})
            settle(layer, Writer((3,)))
            kinds |= {part.kind for part in layer.walk()}
    excused = {name for names in NOT_IMPLEMENTED.values() for name in names.split()}
    assert len(kinds) > 80
    assert all(map(registry.find, kinds - {INPUT} - excused))
    assert not any(map(registry.find, excused))


def compare(model, folder, forms, *batches, tolerance=1e-4):
    for form in forms:
        predict = tfthaw.load(**save(model, folder, form)).compile()
        for x in batches:
            (result,) = predict(x).values()
            assert_same(result, np.asarray(model(x, training=False)), tolerance, form)


@BOTH
@pytest.mark.parametrize("start", ["an input", "input_shape", "build"])
def test_a_sequential_in_each_format(library, start, tmp_path):
    layers, own = library.layers, {"input_shape": (5, 3)} if start == "input_shape" else {}
    stack = [layers.Conv1D(4, 2, **own), layers.BatchNormalization(), layers.Dropout(0.5), layers.Dense(4)]
    stack += [layers.Activation("tanh"), layers.Flatten(), layers.Dense(2)]
    model = library.Sequential([library.Input((5, 3))] * (start == "an input") + stack)
    model.build((None, 5, 3))
    randomize(model)
    compare(model, tmp_path, FORMATS[library.__name__], sample("float32", 2, 5, 3))


@BOTH
def test_an_empty_batch(library, tmp_path):
    layers, x = library.layers, library.Input((6, 6, 2))
    y = layers.MaxPooling2D()(layers.BatchNormalization()(layers.Conv2D(4, 3)(x)))
    y = layers.LayerNormalization()(layers.Reshape((-1, 4))(y))
    y = layers.SimpleRNN(3, return_sequences=True)(layers.MultiHeadAttention(2, 2)(y, y))
    model = library.Model(x, layers.Dense(2, "softmax")(layers.Flatten()(y)))
    (result,) = (
        tfthaw.load(**save(model, tmp_path, "model.h5")).compile()(np.zeros((0, 6, 6, 2), "float32")).values()
    )
    assert (result.shape, result.dtype) == ((0, 2), np.float32)


@BOTH
def test_lists_go_by_the_names_of_their_layers(library, tmp_path):
    b, a = library.Input((2,), name="b"), library.Input((3, 2), name="a")
    steps = library.layers.SimpleRNN(2, return_sequences=True, return_state=True, name="steps")(
        a, initial_state=b
    )
    model = library.Model([b, a], [library.layers.Dense(1, name="score")(b), *steps])
    feeds = {"b": sample("float32", 4, 2), "a": sample("float32", 4, 3, 2)}
    results = tfthaw.load(**save(model, tmp_path, "model.keras")).compile()(feeds)
    for key, want in zip(("score", "steps", "steps_1"), model([*feeds.values()]), strict=True):
        assert_same(results[key], np.asarray(want))


def test_a_model_built_by_its_first_batch_takes_other_sizes(tmp_path):
    model = keras.Sequential([keras.layers.Dense(2)])
    model(sample("float32", 32, 3))
    compare(model, tmp_path, ["model.keras"], sample("float32", 5, 3))


def test_layers_for_losses_and_metrics_are_no_obstacle(tmp_path):
    x = tf_keras.Input((3,))
    model = tf_keras.Model(x, y := tf_keras.layers.Dense(3)(x))
    model.add_loss(tf_keras.layers.Lambda(lambda z: z[0, 0])(y - x))
    model.add_metric(y, name="size")
    compare(model, tmp_path, ["model.h5"], sample("float32", 5, 3))


@pytest.mark.parametrize(("release", "keeps_masks"), [("3.15.0", True), ("3.16.0", False)])
def test_masks_follow_the_release_that_wrote_the_file(release, keeps_masks, tmp_path):
    x, inner = np.float32([[[1, 2], [3, 4], [0, 0]]]), keras.layers.TimeDistributed(keras.layers.Dense(2))
    stack = [keras.layers.Masking(), inner, keras.layers.GlobalAveragePooling1D()]
    path = save(keras.Sequential([keras.Input((3, 2)), *stack]), tmp_path, "model.h5")["path"]
    with h5py.File(path, "r+") as file:
        file.attrs["keras_version"] = file["model_weights"].attrs["keras_version"] = release
    (result,) = tfthaw.load(path).compile()(x).values()
    assert_same(result, inner(x).numpy()[:, : 2 if keeps_masks else 3].mean(1))


def test_recurrent_layers_hand_on_masks_before_keras_3_16(tmp_path):
    """A Sequential's JSON names no release, and is then taken for an earlier one."""
    layers = keras.layers
    stack = [
        layers.Embedding(9, 3, mask_zero=True),
        layers.SimpleRNN(2, return_sequences=True),
        layers.SimpleRNN(2),
    ]
    model = keras.Sequential([keras.Input((None,), dtype="int32"), *stack])
    stack[1].supports_masking = True
    compare(model, tmp_path, ["+.weights.h5"], np.int32([[3, 4, 0, 0], [0, 1, 0, 2]]))


def test_dropout_that_is_called_for_training_drops(tmp_path):
    x = tf_keras.Input((50, 40))
    kinds = (tf_keras.layers.Dropout, tf_keras.layers.SpatialDropout1D)
    model = tf_keras.Model(x, [kind(0.75, name=f"y{n}")(x, training=True) for n, kind in enumerate(kinds)])
    results = tfthaw.load(**save(model, tmp_path, "model.h5")).compile()(np.ones((30, 50, 40), "float32"))
    for y in results.values():
        assert set(np.unique(y)) == {0, 4} and 0.7 < y.mean() < 1.3
    assert np.ptp(results["y0"], axis=1).any() and not np.ptp(results["y1"], axis=1).any()


@pytest.mark.parametrize(
    ("layer", "call", "message"),
    [
        (lambda: tf_keras.layers.GaussianNoise(0.1), {"training": True}, "training=True"),
        (lambda: tf_keras.layers.SimpleRNN(2, dropout=0.5), {"training": True}, "training=True"),
        (
            lambda: tf_keras.layers.Discretization(num_bins=3, sparse=True, output_mode="one_hot"),
            {},
            "sparse=True",
        ),
    ],
)
def test_what_would_differ_is_refused(layer, call, message, tmp_path):
    x = tf_keras.Input((3, 1))
    given = x if call else tf_keras.layers.Flatten()(x)[:, :1]
    model = tf_keras.Model(x, layer()(given, **call))
    with pytest.raises(tfthaw.UnsupportedError, match=message):
        tfthaw.load(**save(model, tmp_path, "model.h5")).compile()


def test_a_vocabulary_whose_tokens_hold_line_breaks_is_refused(tmp_path):
    layer = keras.layers.StringLookup()
    layer.adapt(np.array(["one", "two\nlines"]))
    model = keras.Sequential([keras.Input((1,), dtype="string"), layer])
    with pytest.raises(tfthaw.UnsupportedError, match="line breaks"):
        tfthaw.load(**save(model, tmp_path, "model.keras")).compile()


@pytest.mark.slow
@BOTH
@pytest.mark.parametrize("name", ["ResNet50", "EfficientNetB0", "ConvNeXtTiny", "MobileNetV3Small"])
def test_applications(library, name, tmp_path):
    """Fresh weights make the last features tiny or huge, so they are compared at their own scale."""
    library.utils.set_random_seed(0)
    model = getattr(library.applications, name)(
        weights=None, input_shape=(64, 64, 3), classifier_activation=None
    )
    randomize(model)
    x = np.random.default_rng(0).uniform(0, 255, (2, 64, 64, 3)).astype("float32")
    want = np.asarray(model(x, training=False))
    for form in ("model.keras", "model.h5"):
        (result,) = tfthaw.load(**save(model, tmp_path, form)).compile()(x).values()
        assert_same(result / abs(want).max(), want / abs(want).max(), 1e-4, form)
