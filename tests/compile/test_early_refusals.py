"""What the graph alone rules out is refused by `compile`, and not by the first call."""

import numpy as np
import pytest
import tensorflow as tf
from support.oracle import Case

import tfthaw

TEXT, NUMBERS = np.array([b"a"], object), np.ones((2, 2), np.float32)


def as_list(x):
    return tf.raw_ops.TensorListFromTensor(tensor=x, element_shape=[2])


def strong_cross(x):
    return tf.raw_ops.SparseCrossHashed(
        indices=[], values=[], shapes=[], dense_inputs=[x], num_buckets=9, strong_hash=True, salt=[1, 2]
    )


@pytest.mark.parametrize(
    ("build", "x", "message"),
    [
        (lambda x: tf.io.decode_compressed(x, "SNAPPY"), TEXT, "compression"),
        (lambda x: tf.io.parse_tensor(x[0], tf.variant), TEXT, "cannot be parsed"),
        (lambda x: tf.io.serialize_tensor(as_list(x)), NUMBERS, "cannot be serialized"),
        (lambda x: tf.as_string(as_list(x)), NUMBERS, "no text"),
        (lambda x: tf.strings.format("{}", tf.complex(x, x)), NUMBERS, "no text"),
        (strong_cross, np.int64([[1]]), "strong hash"),
        (tf.linalg.eigvals, NUMBERS, "no particular order"),
    ],
)
def test_refused(build, x, message):
    with pytest.raises(tfthaw.UnsupportedError, match=message):
        Case(build, [x], "unranked").compile()
