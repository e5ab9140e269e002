"""Serialized tf.Example records for tests."""

import numpy as np
import tensorflow as tf


def feature(values):
    """The dtype of an array chooses the kind of list."""
    if values is None:
        return tf.train.Feature()
    values = np.asarray(values)
    kind = {"f": "float_list", "i": "int64_list"}.get(values.dtype.kind, "bytes_list")
    return tf.train.Feature(**{kind: {"value": values.ravel().tolist()}})


def example(**features):
    return tf.train.Example(
        features={"feature": {k: feature(v) for k, v in features.items()}}
    ).SerializeToString(deterministic=True)


def sequence_example(context, **lists):
    return tf.train.SequenceExample(
        context={"feature": {name: feature(values) for name, values in context.items()}},
        feature_lists={
            "feature_list": {k: {"feature": [*map(feature, steps)]} for k, steps in lists.items()}
        },
    ).SerializeToString(deterministic=True)


def records(items):
    return np.array(list(items), object)
