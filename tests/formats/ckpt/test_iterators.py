import numpy as np
import pytest
import tensorflow as tf
from support.checkpoint_files import contents

from tfthaw import InputError, MissingKeyError, load_checkpoint, save_checkpoint
from tfthaw.formats.strings import object_array
from tfthaw.formats.tensors import from_array
from tfthaw.proto import IteratorStateMetadata, VariantTensorDataProto

KEY = "it/.ATTRIBUTES/ITERATOR_STATE"


def saved_after(count, dataset, folder):
    iterator = iter(dataset)
    for _ in range(count):
        next(iterator)
    return load_checkpoint(tf.train.Checkpoint(it=iterator).write(folder / "source"))


def resumed(dataset, prefix):
    iterator = iter(dataset)
    tf.train.Checkpoint(it=iterator).read(str(prefix)).assert_consumed()
    return [element.numpy().tolist() for element in iterator]


@pytest.mark.parametrize("prefetch", [0, 3])
def test_tensorflow_resumes_at_the_new_position(tmp_path, prefetch):
    dataset = tf.data.Dataset.range(50)
    dataset = (dataset.prefetch(prefetch) if prefetch else dataset).batch(2)
    source = saved_after(3, dataset, tmp_path)
    state = source.iterators[KEY].without_prefetched().replace({"Range:next": 45})
    prefix = save_checkpoint(tmp_path / "moved", source.updated(state))
    assert resumed(dataset, prefix) == [[45, 46], [47, 48], [49]]
    assert resumed(dataset, save_checkpoint(tmp_path / "copy", source))[0] == [6, 7]


def test_buffered_strings_can_be_changed(tmp_path):
    dataset = tf.data.Dataset.from_tensor_slices([["a", "b"]] * 4).shuffle(4, seed=1)
    source = saved_after(1, dataset, tmp_path)
    state = source.iterators[KEY]
    buffered = [name for name in state if state[name].dtype == object and state[name].shape == (2,)]
    state = state.replace({name: ["", b"\xff"] for name in buffered})
    assert resumed(dataset, save_checkpoint(tmp_path / "new", source.updated(state))) == [[b"", b"\xff"]] * 3


def test_a_buffered_dataset_survives_a_rewrite(tmp_path):
    dataset = tf.data.Dataset.range(6).window(2).shuffle(3, seed=1).flat_map(lambda window: window.batch(2))
    source = saved_after(1, dataset, tmp_path)
    state = source.iterators[KEY]
    prefix = save_checkpoint(tmp_path / "new", source.updated(state.replace(state)))
    assert resumed(dataset, prefix) == resumed(dataset, source.prefix) != []


@pytest.mark.parametrize(
    ("layout", "metadata"),
    [
        ("metadata", IteratorStateMetadata(keys=["Iterator::Range:next"]).SerializeToString()),
        ("delimited", b"@@Iterator::Range:next"),
        ("components", b"Iterator::Range@@next"),
        ("components", b"Iterator::Range@@60d899aa0d8ce4351e7c3b419e92d25b|Iterator::Range:next"),
        ("bundle", None),
    ],
)
def test_each_layout_is_written_back_as_itself(tmp_path, layout, metadata):
    def stored(position):
        if layout == "bundle":
            return {"Iterator::Range:next": np.array(position)}
        tensors = [from_array(position, "int64", listed=True)]
        variant = VariantTensorDataProto(type_name="tensorflow::Iterator", metadata=metadata, tensors=tensors)
        return {"state": object_array([variant]).reshape([1] if layout == "components" else [])}

    source = load_checkpoint(save_checkpoint(tmp_path / "a", stored(3)))
    (state,) = source.iterators.values()
    assert (state.layout, dict(state)) == (layout, {"Iterator::Range:next": 3})
    changed = save_checkpoint(tmp_path / "b", source.updated(state.replace({"next": 8})))
    assert contents(load_checkpoint(changed)) == contents(stored(8))


def test_changes_that_would_be_lost_or_misread_are_refused(tmp_path):
    state = saved_after(1, tf.data.Dataset.zip(*[tf.data.Dataset.range(5)] * 2), tmp_path).iterators[KEY]
    name = next(name for name in state if name.endswith("Range:next"))
    with pytest.raises(MissingKeyError, match="2 values called 'next'"):
        state.replace({"next": 1})
    for value in (1.5, [1], "1"):
        with pytest.raises(InputError, match="Cannot set"):
            state.replace({name: value})
    with pytest.raises(ValueError, match="read-only"):
        state[name][...] = 4
