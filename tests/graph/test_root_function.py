"""A SavedModel whose root object is a function."""

import pytest
import tensorflow as tf

import tfthaw

SPECS = [tf.TensorSpec([None], name="x"), tf.TensorSpec([], name="scale")]


@pytest.mark.parametrize(
    "trace",
    [lambda f: tf.function(f).get_concrete_function(*SPECS), lambda f: tf.compat.v1.wrap_function(f, SPECS)],
)
def test_it_is_called_like_a_module(trace, tmp_path):
    function = trace(lambda x, scale: {"y": x * scale + [1.0, 2.0]})
    tf.saved_model.save(function, tmp_path)
    call = tfthaw.load(tmp_path).compile("__call__")
    assert call(dict(zip(call.inputs, ([1, 2], 3), strict=True)))["y"].tolist() == [4, 8]
    assert [(entry["signature"], entry["runs"]) for entry in tfthaw.survey(tmp_path)] == [("__call__", True)]
