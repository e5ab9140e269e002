"""The request that the server prints is one that it answers."""

import json
import subprocess

import pytest
import tensorflow as tf
from support.saved import floats
from support.serving import client

from tfthaw.serve.example_request import example_command


def printed_request(call):
    """The body that curl would be given."""
    command = example_command(call.service.repository.find("default"), "origin")
    assert len(command) < 2000
    show_body = 'curl() { if [ "$2" = @- ]; then cat; else printf %s "$2"; fi; }'
    return json.loads(subprocess.check_output(f"{show_body}; {command}", shell=True))


@pytest.mark.parametrize(
    ("function", "spec"),
    [
        (lambda x: tf.shape(tf.io.decode_jpeg(x, 3)), tf.TensorSpec([], tf.string, "x")),
        (lambda x: tf.audio.decode_wav(x, 1, 16000).sample_rate, tf.TensorSpec(None, tf.string, "x")),
        (lambda x: tf.strings.to_number(x), tf.TensorSpec([None], tf.string, "x")),
        (lambda x: 6 // x, tf.TensorSpec([None], tf.int32, "x")),
        (lambda x: tf.reduce_max(tf.nn.conv2d(x, tf.ones([5, 5, 3, 1]), 1, "VALID")), floats(*[None] * 4)),
        (tf.reduce_max, tf.TensorSpec([None], tf.int64, "x")),
        (tf.reduce_all, tf.TensorSpec([None, 300], tf.bool, "x")),
    ],
)
def test_it_is_short_and_is_answered(tmp_path, function, spec):
    tf.saved_model.save(tf.Module(), tmp_path, tf.function(function).get_concrete_function(spec))
    with client(tmp_path) as call:
        status, reply = call(":predict", printed_request(call))
    assert status == 200, reply
