"""Files of releases that no longer run here. The tests write them, and tf_keras's layers give the results."""

import json
import zipfile

import h5py
import numpy as np
import pytest
import tf_keras
from support.keras_sweeps import randomize
from support.oracle import assert_same, sample
from tf_keras import layers
from tf_keras.src.saving.legacy import hdf5_format

import tfthaw

SERIES, IDS = sample("float32", 3, 5, 4), np.int32([[1, 2, 3, 0, 0], [0, 0, 4, 5, 6], [7, 0, 1, 0, 2]])


def entry(class_name, name, x=None, **config):
    shape = {} if x is None else {"batch_input_shape": [None, *x.shape[1:]], "input_dtype": x.dtype.name}
    return {"class_name": class_name, "config": {"name": name, **shape, **config}}


def write(folder, version, entries, weights, suffix=":0"):
    """A Sequential in the older HDF5 form. Keras 1 on Theano gave its weights no suffix."""
    with h5py.File(folder / "model.h5", "w") as file:
        file.attrs["keras_version"] = version
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": entries})
        group = file.create_group("model_weights")
        group.attrs["layer_names"] = [name.encode() for name in weights]
        for name, arrays in weights.items():
            own, names = group.create_group(name), [f"{name}_{n}{suffix}" for n in range(len(arrays))]
            own.attrs["weight_names"] = [key.encode() for key in names]
            own.update(zip(names, arrays, strict=True))
    return folder / "model.h5"


def predict(path, *inputs):
    (result,) = tfthaw.load(path).compile()(*inputs).values()
    return result


def called(layer, x, **options):
    """Its result with random weights, and those."""
    layer(x, **options)
    randomize(layer)
    return layer(x, **options), layer.get_weights()


def by_gate(weights, order):
    return [np.split(array, len(order), -1)[gate] for gate in order for array in weights]


@pytest.mark.parametrize(
    ("name", "order", "options"),
    [("LSTM", (0, 2, 1, 3), {}), ("GRU", (0, 1, 2), {"reset_after": False}), ("SimpleRNN", (0,), None)],
)
@pytest.mark.parametrize("consume_less", ["cpu", "gpu"])
def test_keras_1_masks_through_stacked_recurrent_layers(name, order, options, consume_less, tmp_path):
    gates = {} if options is None else {"recurrent_activation": "hard_sigmoid", **options}
    inner = {} if options is None else {"inner_activation": "hard_sigmoid"}
    y, table = called(layers.Embedding(9, 4, mask_zero=True), IDS)
    entries, weights = (
        [entry("Embedding", "words", IDS, input_dim=9, output_dim=4, mask_zero=True)],
        {"words": table},
    )
    for own, is_first in (("first", True), ("second", False)):
        y, arrays = called(getattr(layers, name)(3, return_sequences=is_first, unroll=True, **gates), y)
        weights[own] = arrays if consume_less == "gpu" else by_gate(arrays, order)
        settings = {"activation": "tanh", "return_sequences": is_first, "dropout_W": 0.2, **inner}
        entries.append(entry(name, own, output_dim=3, consume_less=consume_less, **settings))
    assert_same(predict(write(tmp_path, "1.2.2", entries, weights), IDS), y.numpy())


MERGES = {
    "sum": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "ave": lambda a, b: (a + b) / 2,
    "concat": lambda a, b: np.concatenate([a, b], 1),
    "dot": lambda a, b: (a * b).sum(1)[:, None],
    "cos": lambda a, b: ((a * b).sum(1) / np.sqrt((a * a).sum(1) * (b * b).sum(1)))[:, None, None],
}


@pytest.mark.parametrize("mode", MERGES)
def test_keras_1_merges_the_branches_of_a_sequential(mode, tmp_path):
    inputs = {"left": sample("float32", 3, 4), "right": sample("float32", 3, 2)}
    results = {name: called(layers.Dense(5, "tanh"), x) for name, x in inputs.items()}
    branches = [
        {"class_name": "Sequential", "config": [entry("Dense", name, x, output_dim=5, activation="tanh")]}
        for name, x in inputs.items()
    ]
    merge = entry(
        "Merge", "merge", layers=branches, mode=mode, mode_type="raw", concat_axis=-1, dot_axes=[1, 1]
    )
    path = write(tmp_path, "1.2.2", [merge], {name: weights for name, (_, weights) in results.items()})
    result = predict(path, {f"{name}_input": x for name, x in inputs.items()})
    assert_same(result, MERGES[mode](*(y.numpy() for y, _ in results.values())))


@pytest.mark.parametrize("ordering", ["tf", "th"])
@pytest.mark.parametrize("is_theano", [False, True])
def test_keras_1_convolutions(ordering, is_theano, tmp_path):
    x = sample("float32", 2, 6, 7, 3)
    y, (kernel, bias) = called(layers.Conv2D(4, (3, 2), (1, 2), activation="relu"), x)
    y = layers.ZeroPadding2D(((1, 0), (0, 2)))(layers.MaxPooling2D((2, 1))(y)).numpy()
    kernel = kernel[::-1, ::-1] if is_theano else kernel
    if ordering == "th":
        x, y, kernel = x.transpose(0, 3, 1, 2), y.transpose(0, 3, 1, 2), kernel.transpose(3, 2, 0, 1)
    shared = {"dim_ordering": ordering, "border_mode": "valid"}
    entries = [
        entry(
            "Convolution2D",
            "a",
            x,
            nb_filter=4,
            nb_row=3,
            nb_col=2,
            subsample=[1, 2],
            activation="relu",
            **shared,
        ),
        entry("MaxPooling2D", "b", pool_size=[2, 1], strides=[2, 1], **shared),
        entry("ZeroPadding2D", "c", padding={"top_pad": 1, "right_pad": 2}),
        entry("Dropout", "d", p=0.5),
    ]
    path = write(tmp_path, "1.2.2", entries, {"a": [kernel, bias]}, "" if is_theano else ":0")
    assert_same(predict(path, x), y)


def test_layers_that_only_keras_1_has(tmp_path):
    x, shapes = (
        sample("float32", 3, 4),
        {"highway": [(4, 4), (4, 4), (4,), (4,)], "maxout": [(2, 4, 3), (2, 3)]},
    )
    shapes["softplus"] = [(3,), (3,)]
    weights = {
        name: [sample("float32", *s, seed=n) / 4 for n, s in enumerate(own)] for name, own in shapes.items()
    }
    entries = [
        entry("Highway", "highway", x, activation="tanh", bias=True),
        entry("MaxoutDense", "maxout", output_dim=3, nb_feature=2, bias=True),
        entry("ParametricSoftplus", "softplus", alpha_init=0.2, beta_init=5.0),
    ]
    (kernel, carry, bias, carry_bias), (pieces, shifts), (alpha, beta) = weights.values()
    gate = 1 / (1 + np.exp(-x @ carry - carry_bias))
    y = np.tanh(x @ kernel + bias) * gate + x * (1 - gate)
    y = alpha * np.log1p(np.exp(beta * (y @ pieces + shifts[:, None]).max(0)))
    assert_same(predict(write(tmp_path, "1.2.2", entries, weights), x), y)


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
@pytest.mark.parametrize("stated", ["CuDNN", ""], ids=["its own class", "only its weights"])
def test_cudnn_layers_in_both_directions(name, stated, tmp_path):
    width = 3 * (4 if name == "LSTM" else 3)
    shapes = [(4, width), (3, width), (2 * width,)] * 2
    weights = [sample("float32", *shape, seed=n) / 4 for n, shape in enumerate(shapes)]
    layer = layers.Bidirectional(getattr(layers, name)(3, return_sequences=True, unroll=True))
    layer.build(SERIES.shape)
    layer.set_weights(hdf5_format.preprocess_weights_for_loading(layer, weights))
    gates = {
        "activation": "tanh",
        "recurrent_activation": "sigmoid",
        **({"reset_after": True} if name == "GRU" else {}),
    }
    inner = entry(stated + name, "inner", units=3, return_sequences=True, **({} if stated else gates))
    entries = [entry("Bidirectional", "both", SERIES, layer=inner, merge_mode="concat")]
    assert_same(predict(write(tmp_path, "2.2.4", entries, {"both": weights}), SERIES), layer(SERIES).numpy())


def test_keras_2_13_counts_layers_with_weights_in_twos(tmp_path):
    stack = [layers.Dense(3), layers.Dropout(0.1), layers.Dense(3), layers.Dropout(0.1), layers.Dense(3)]
    model = tf_keras.Sequential([tf_keras.Input((5, 4)), *stack])
    randomize(model)
    with h5py.File(tmp_path / "weights.h5", "w") as file:
        for name, layer in zip(("dense", "dropout", "dense_2", "dropout_1", "dense_4"), stack, strict=True):
            group = file.create_group(f"_layer_checkpoint_dependencies/{name}/vars")
            group.update({str(n): array for n, array in enumerate(layer.get_weights())})
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": "2.13.1"}))
        archive.writestr("config.json", json.dumps(tf_keras.saving.serialize_keras_object(model)))
        archive.write(tmp_path / "weights.h5", "model.weights.h5")
    assert_same(predict(tmp_path / "model.keras", SERIES), model(SERIES).numpy())


@pytest.mark.parametrize(
    ("name", "early", "today"),
    [
        ("Discretization", {"bins": [1.5, 4.0]}, {"bin_boundaries": [1.5, 4.0]}),
        (
            "CategoryEncoding",
            {"max_tokens": 8, "output_mode": "binary", "dtype": "float32"},
            {"num_tokens": 8},
        ),
        (
            "IntegerLookup",
            {"vocabulary": [7, 2], "mask_value": 0, "oov_value": -1, "max_values": None},
            {"vocabulary": [7, 2], "mask_token": 0},
        ),
    ],
)
def test_early_spellings_of_preprocessing_layers(name, early, today, tmp_path):
    path = write(tmp_path, "2.4.0", [entry(name, "layer", IDS, **early)], {"layer": []})
    np.testing.assert_array_equal(predict(path, IDS), getattr(layers, name)(**today)(IDS))
