"""Build the JAX models of ecosystem.py: python benchmarks/jax_models.py FOLDER

Both are text classifiers with random weights, for any batch size: one through jax2tf, with the formulas
of Flax's layers, and one exported by Keras on JAX.
"""

import os
import sys
from pathlib import Path

os.environ["KERAS_BACKEND"] = "jax"

import jax
import jax.numpy as jnp
import keras
import numpy as np
import tensorflow as tf
from ecosystem_engines import write_inputs
from jax.experimental import jax2tf

WORDS, LENGTH, WIDTH, HEADS, LAYERS, CLASSES = 8000, 64, 256, 4, 4, 10
SIGNATURE = [tf.TensorSpec([None, LENGTH], tf.int32, "ids")]
random = np.random.default_rng(0)


def weights(*shape):
    return random.normal(0, 0.05, shape).astype(np.float32)


def dense_weights(inputs, outputs):
    return {"kernel": weights(inputs, outputs), "bias": weights(outputs)}


def block_weights():
    return {
        **{name: dense_weights(WIDTH, WIDTH) for name in ("query", "key", "value", "out")},
        **{name: {"scale": 1 + weights(WIDTH), "bias": weights(WIDTH)} for name in ("first", "second")},
        "up": dense_weights(WIDTH, 4 * WIDTH),
        "down": dense_weights(4 * WIDTH, WIDTH),
    }


def dense(x, kernel, bias):
    return x @ kernel + bias


def layer_norm(x, scale, bias):
    mean = x.mean(-1)
    variance = jnp.maximum(0, jnp.square(x).mean(-1) - jnp.square(mean))
    return (x - mean[..., None]) * (jax.lax.rsqrt(variance[..., None] + 1e-6) * scale) + bias


def attention(x, is_word, block):
    query, key, value = (
        dense(x, **block[n]).reshape(*x.shape[:2], HEADS, -1) for n in ("query", "key", "value")
    )
    scores = jnp.einsum("bqhd,bkhd->bhqk", query / jnp.sqrt(WIDTH / HEADS), key)
    shares = jax.nn.softmax(jnp.where(is_word[:, None, None], scores, jnp.finfo(x.dtype).min))
    return dense(jnp.einsum("bhqk,bkhd->bqhd", shares, value).reshape(x.shape), **block["out"])


def encoder(parameters, ids):
    x = jnp.take(parameters["words"], ids, 0) + parameters["places"]
    for block in parameters["blocks"]:
        x += attention(layer_norm(x, **block["first"]), ids > 0, block)
        x += dense(jax.nn.gelu(dense(layer_norm(x, **block["second"]), **block["up"])), **block["down"])
    return jax.nn.softmax(dense(x.mean(1), **parameters["head"]))


def save_with_jax2tf(path):
    parameters = {
        "words": weights(WORDS, WIDTH),
        "places": weights(LENGTH, WIDTH),
        "blocks": [block_weights() for _ in range(LAYERS)],
        "head": dense_weights(WIDTH, CLASSES),
    }
    module, variables = tf.Module(), tf.nest.map_structure(tf.Variable, parameters)
    module.weights = tf.nest.flatten(variables)
    converted = jax2tf.convert(encoder, polymorphic_shapes=[None, "b, _"], with_gradient=False)
    serve = tf.function(lambda ids: converted(variables, ids), SIGNATURE, autograph=False, jit_compile=True)
    tf.saved_model.save(module, path, serve)


def save_with_keras(path):
    layers, ids = keras.layers, keras.Input([LENGTH], dtype="int32", name="ids")
    x = layers.Embedding(WORDS, WIDTH)(ids)
    for _ in range(LAYERS):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(HEADS, WIDTH // HEADS)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(WIDTH)(layers.Dense(4 * WIDTH, "gelu")(x)))
    shares = layers.Dense(CLASSES, "softmax")(layers.GlobalAveragePooling1D()(x))
    keras.Model(ids, shares).export(path, verbose=False, input_signature=SIGNATURE)


def batches(count, size):
    return [{"ids": random.integers(WORDS, size=(size, LENGTH), dtype=np.int32)} for _ in range(count)]


if __name__ == "__main__":
    for name, save in (("jax2tf transformer", save_with_jax2tf), ("Keras transformer", save_with_keras)):
        path = Path(sys.argv[1]) / name
        save(str(path))
        write_inputs(
            path, batches(1, 1)[0], {"Warm, batch 1": batches(200, 1), "Warm, batch 256": batches(3, 256)}
        )
