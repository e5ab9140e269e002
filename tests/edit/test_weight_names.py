"""Keras 3's weights in flat files and in `diff`, and the flat files of earlier releases."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from support import tf_models

import tfthaw

RELEASED = Path(__file__).parent / "released"  # as tfthaw 0.1.0 (dd59d96) wrote them
VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
SUFFIXES = ["safetensors", "npz"]


def arrays_in(path):
    arrays = safetensors.numpy.load_file(path) if path.suffix == ".safetensors" else dict(np.load(path))
    return {name: array.tolist() for name, array in arrays.items() if name != "__tfthaw__"}


def stored_twice(prefix, kernel=(1.0, 2.0), copy=None, layer="dense"):
    """As Keras 3.8 exports: the copies come in another order."""

    def weights(kernel):
        return [tf.Variable(kernel, name=f"net/{layer}/kernel"), tf.Variable([0.5], name=f"net/{layer}/bias")]

    tf.train.Checkpoint(variables=weights(kernel), _all_variables=weights(copy or kernel)[::-1]).write(
        str(prefix)
    )
    return prefix


def assert_same_checkpoints(a, b):
    first, second = (tf.train.load_checkpoint(str(prefix)) for prefix in (a, b))
    assert first.get_variable_to_dtype_map() == second.get_variable_to_dtype_map()
    for key in first.get_variable_to_dtype_map():
        np.testing.assert_array_equal(first.get_tensor(key), second.get_tensor(key))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("copy", [None, (3.0, 4.0)])
def test_each_weight_is_written_once_and_the_way_back_is_whole(tmp_path, suffix, copy):
    source, flat = stored_twice(tmp_path / "a", copy=copy), tmp_path / f"w.{suffix}"
    tfthaw.convert(source, flat)
    differing = {"net/dense/kernel:1": [3, 4]} if copy else {}
    assert arrays_in(flat) == {"net/dense/kernel": [1, 2], "net/dense/bias": [0.5], **differing}
    assert tfthaw.diff(source, flat) == []
    tfthaw.convert(flat, tmp_path / "back")
    assert_same_checkpoints(source, tmp_path / "back")


def test_todays_export_has_its_variables_names(tmp_path):
    model = tf_models.keras_model()
    model.export(tmp_path / "m", verbose=False)
    tfthaw.convert(tmp_path / "m", tmp_path / "w.safetensors")
    assert arrays_in(tmp_path / "w.safetensors") == {w.path: w.numpy().tolist() for w in model.weights}


def test_diff_names_a_changed_weight_once(tmp_path):
    a = stored_twice(tmp_path / "a")
    others = [
        stored_twice(tmp_path / "b", (1.0, 5.0)),
        stored_twice(tmp_path / "c", (1.0, 5.0), layer="dense_1"),
    ]
    for other in others:
        changes = [change for change in tfthaw.diff(a, other) if "OBJECT_GRAPH" not in change.name]
        assert [(c.name, c.kind, c.largest_difference) for c in changes] == [
            ("net/dense/kernel", "changed", 3)
        ]
    (change,) = tfthaw.diff(a, stored_twice(tmp_path / "d", copy=(1.0, 9.0)))
    assert change.largest_difference == 7


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_with_a_manifest_of_version_1_opens_whole(tmp_path, suffix):
    tfthaw.convert(RELEASED / f"version_1.{suffix}", tmp_path / "back")
    root = tf.train.Checkpoint(
        variables=[tf.Variable([0.0, 0.0])],
        _all_variables=[tf.Variable([0.0, 0.0])],
        half=tf.Variable(tf.zeros([1], tf.bfloat16)),
        word=tf.Variable(b""),
    )
    root.read(str(tmp_path / "back")).assert_consumed()
    assert [held[0].numpy().tolist() for held in (root.variables, root._all_variables)] == [[1.5, -2]] * 2
    assert (float(root.half[0]), root.word.numpy()) == (0.5, b"a\0")
    assert tfthaw.load_checkpoint(RELEASED / f"version_1.{suffix}")[f"_all_variables/0{VALUE}"].tolist() == [
        1.5,
        -2,
    ]
