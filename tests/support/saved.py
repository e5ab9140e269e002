"""Saves `tf.function`s as a SavedModel."""

import tensorflow as tf


def save(folder, module=None, **signatures):
    """Each signature is a tuple: a Python function, then a TensorSpec for each argument."""
    traced = {name: tf.function(f).get_concrete_function(*specs) for name, (f, *specs) in signatures.items()}
    tf.saved_model.save(module or tf.Module(), str(folder), signatures=traced)
    return folder


def floats(*shape, name="x"):
    return tf.TensorSpec(shape, tf.float32, name)


def module(**attributes):
    holder = tf.Module()
    for name, value in attributes.items():
        setattr(holder, name, value)
    return holder
