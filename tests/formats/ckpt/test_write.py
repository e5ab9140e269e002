import weakref
from collections.abc import Mapping

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support.checkpoint_files import content, contents, mappings, read_with_tensorflow, sample

from tfthaw import InputError, WriteError, dtypes, load_checkpoint, save_checkpoint


def restore(prefix, key, dtype, spec=""):
    return tf.raw_ops.RestoreV2(
        prefix=str(prefix), tensor_names=[key], shape_and_slices=[spec], dtypes=[dtype]
    )[0]


@given(tensors=mappings, shard_size=st.none() | st.integers(1, 300), data=st.data())
def test_tensorflow_reads_what_is_written(tmp_path_factory, tensors, shard_size, data):
    # TensorFlow cannot put slices of every dtype together, nor read an empty one.
    sliceable = [
        key for key, x in tensors.items() if x.size and x.dtype.name in ("float32", "int64", "uint8")
    ]
    partitions = {key: [data.draw(st.integers(1, size)) for size in tensors[key].shape] for key in sliceable}
    prefix = tmp_path_factory.mktemp("write") / "ckpt"
    save_checkpoint(prefix, tensors, max_shard_size=shard_size, partitions=partitions)
    assert read_with_tensorflow(prefix) == contents(load_checkpoint(prefix)) == contents(tensors)


@pytest.mark.parametrize("dtype", [*dtypes.NARROW, *dtypes.QUANTIZED], ids=str)
def test_narrow_and_quantized_dtypes_are_written_and_copied(tmp_path, dtype):
    array = sample(dtype, (2, 3))
    first = load_checkpoint(save_checkpoint(tmp_path / "a", {"w": array}, dtypes={"w": dtype.name}))
    copy = load_checkpoint(save_checkpoint(tmp_path / "b", first.updated({"w": array})))
    assert copy.info("w").dtype == dtype.name
    assert restore(copy.prefix, "w", tf.as_dtype(dtype.number)).numpy().tobytes() == array.tobytes()


def test_arrays_in_any_memory_layout(tmp_path):
    base = np.arange(3_000_000, dtype=np.int32).reshape(3, -1)
    given = {
        "f": base.T,
        "step": base[::-1, ::999],
        "swapped": base[:, :4].astype(">i4"),
        "tf": tf.constant([1]),
    }
    save_checkpoint(tmp_path / "ckpt", given)
    expected = {key: np.ascontiguousarray(value, np.int32) for key, value in given.items()}
    assert read_with_tensorflow(tmp_path / "ckpt") == contents(expected)


def test_an_index_of_many_blocks(tmp_path):
    tensors = {f"{n % 7}/{'x' * 150}/{n}": np.array(n) for n in range(4000)}
    assert read_with_tensorflow(save_checkpoint(tmp_path / "ckpt", tensors)) == contents(tensors)


def test_an_empty_checkpoint(tmp_path):
    assert (
        read_with_tensorflow(save_checkpoint(tmp_path / "ckpt", {})) == dict(load_checkpoint(tmp_path)) == {}
    )


def test_shards_keep_to_their_size(tmp_path):
    tensors = {key: np.zeros(size, np.uint8) for key, size in zip("abcd", (60, 40, 250, 10), strict=True)}
    checkpoint = load_checkpoint(save_checkpoint(tmp_path / "ckpt", tensors, max_shard_size=100))
    assert [file.stat().st_size for file in checkpoint.files[1:]] == [100, 250, 10]


def test_a_partitioned_variable_restores_in_a_session_and_stays_partitioned(tmp_path):
    value = np.arange(21, dtype=np.float32).reshape(7, 3)
    first = load_checkpoint(save_checkpoint(tmp_path / "a", {"w": value}, partitions={"w": [3, 1]}))
    copy = load_checkpoint(save_checkpoint(tmp_path / "b", first))
    assert [rows for rows, _ in copy.info("w").slices] == [(0, 3), (3, 2), (5, 2)]
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        variable = v1.get_variable("w", [7, 3], partitioner=v1.fixed_size_partitioner(3))
        v1.train.Saver().restore(session, str(copy.prefix))
        assert content(session.run(tf.convert_to_tensor(variable))) == content(value)


def test_partitioned_strings(tmp_path):
    value = sample(dtypes.string, (4, 2))
    prefix = save_checkpoint(
        tmp_path / "a", {"s": value}, partitions={"s": [[(0, 1), (0, 2)], [(1, 3), (0, 2)]]}
    )
    assert content(load_checkpoint(prefix)["s"]) == content(value)
    assert content(restore(prefix, "s", tf.string, "4 2 1,3:0,2").numpy()) == content(value[1:])


def test_the_state_file_keeps_a_checkpoint_manager_working(tmp_path):
    tracked = tf.train.Checkpoint(w=tf.Variable(1))
    first = tf.train.CheckpointManager(tracked, tmp_path, max_to_keep=5).save()
    second = save_checkpoint(tmp_path / 'é "2"', load_checkpoint(first))
    assert tf.train.latest_checkpoint(tmp_path) == str(second)
    assert tf.train.CheckpointManager(tracked, tmp_path, max_to_keep=5).checkpoints == [first, str(second)]


def test_another_file_called_checkpoint_is_left_alone(tmp_path):
    (tmp_path / "checkpoint").write_text("my notes")
    with pytest.raises(WriteError, match="not a state file"):
        save_checkpoint(tmp_path / "ckpt", {"w": 1}, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["my notes"]


def test_a_lazy_mapping_is_held_one_tensor_at_a_time(tmp_path):
    alive, steps = [], []

    class Lazy(Mapping):
        def __getitem__(self, key):
            assert not any(reference() is not None for reference in alive)
            alive.append(weakref.ref(array := np.ones(3)))
            return array

        def __iter__(self):
            return iter("abc")

        def __len__(self):
            return 3

    save_checkpoint(tmp_path / "ckpt", Lazy(), progress=lambda *step: steps.append(step))
    assert (len(alive), steps) == (3, [(1, 3), (2, 3), (3, 3)])


def test_a_checkpoint_can_replace_its_own_source(tmp_path):
    source = load_checkpoint(save_checkpoint(tmp_path / "ckpt", {"a": 1, "b": 2}), mmap=True)
    save_checkpoint(tmp_path / "ckpt", source.updated({"b": 5}), overwrite=True)
    assert read_with_tensorflow(tmp_path / "ckpt") == contents({"a": 1, "b": 5})


@pytest.mark.parametrize(
    ("tensors", "options", "message"),
    [
        ({"": 1}, {}, "cannot be a key"),
        ({3: 1}, {}, "cannot be a key"),
        ([1], {}, "Expected a mapping"),
        ({"a": 1, "w": {"b": 1}}, {}, "'w'.*ObjectGraphBuilder"),
        ({"w": [[1], []]}, {}, "'w'.*rows"),
        ({"w": np.datetime64("2020")}, {}, "'w'.*not a TensorFlow dtype"),
        ({"w": 1}, {"dtypes": {"x": "int8"}}, "'x'"),
        ({"w": [1, 2]}, {"partitions": {"w": [3]}}, "cannot be cut"),
        ({"w": [1, 2]}, {"partitions": {"w": [[(0, 1)], [(0, 1)]]}}, "overlap"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, tensors, options, message):
    with pytest.raises(InputError, match=message):
        save_checkpoint(tmp_path / "ckpt", tensors, **options)
    assert not list(tmp_path.iterdir())


def test_an_update_with_python_numbers_keeps_the_dtype(tmp_path):
    source = load_checkpoint(save_checkpoint(tmp_path / "ckpt", {"step": np.int32(1), "rate": np.float32(1)}))
    updated = source.updated({"step": 2, "rate": 0.5, "new": 3})
    assert contents(updated) == contents({"step": np.int32(2), "rate": np.float32(0.5), "new": np.int64(3)})
    with pytest.raises(InputError, match=r"'step'.*do not fit"):
        source.updated({"step": 2**40})
