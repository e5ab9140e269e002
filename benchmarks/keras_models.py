"""The Keras 3 models of the benchmark, with seeded weights: python benchmarks/keras_models.py FOLDER"""

import sys
from pathlib import Path

import keras
import numpy as np
from keras import layers

LARGE_BATCH = 16
VOCABULARY = 8000


def transformer():
    tokens = keras.Input((128,), dtype="int32")
    x = layers.Embedding(VOCABULARY, 384)(tokens)
    for _ in range(6):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(6, 64)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(384)(layers.Dense(1536, activation="gelu")(x)))
    return keras.Model(tokens, layers.Dense(10)(layers.GlobalAveragePooling1D()(x)))


def recurrent():
    return keras.Sequential(
        [
            keras.Input((200,), dtype="int32"),
            layers.Embedding(VOCABULARY, 128),
            layers.Bidirectional(layers.LSTM(128, return_sequences=True)),
            layers.GRU(128),
            layers.Dense(10),
        ]
    )


def mlp():
    hidden = [layers.Dense(width, activation="relu") for width in (256, 128)]
    return keras.Sequential([keras.Input((64,)), *hidden, layers.Dense(10, activation="softmax")])


def application(name):
    return lambda: getattr(keras.applications, name)(weights=None, classifier_activation=None)


MODELS = {
    **{name: application(name) for name in ("ResNet50", "MobileNetV2", "EfficientNetB0")},
    "Transformer": transformer,
    "LSTM and GRU": recurrent,
    "MLP": mlp,
}


def export(name, folder):
    """Write the SavedModel, the Keras files and a batch of inputs."""
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    model = MODELS[name]()
    shape = (LARGE_BATCH, *model.inputs[0].shape[1:])
    is_text = model.inputs[0].dtype == "int32"
    batch = rng.integers(VOCABULARY, size=shape, dtype=np.int32) if is_text else rng.random(shape, np.float32)
    # With their initial statistics, deep networks give the same output for every input.
    normalizations = [layer for layer in model.layers if isinstance(layer, layers.BatchNormalization)]
    for layer in normalizations:
        layer.momentum = 0.0
        layer.beta.assign(rng.normal(0, 0.1, layer.beta.shape))
    if normalizations:
        model(batch[:4], training=True)
    model.export(folder / name, verbose=False)
    for suffix in (".keras", ".h5"):
        model.save(folder / f"{name}{suffix}")
    np.save(folder / f"{name}.npy", batch)


if __name__ == "__main__":
    for model_name in MODELS:
        if not (Path(sys.argv[1]) / f"{model_name}.npy").exists():
            export(model_name, Path(sys.argv[1]))
