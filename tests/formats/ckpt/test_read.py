import gc
import mmap
import os
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from support.checkpoint_files import (
    content,
    contents,
    entry,
    mappings,
    read_with_tensorflow,
    sample,
    write_by_hand,
    write_with_tensorflow,
)

from tfthaw import FormatError, MissingKeyError, dtypes, load_checkpoint, save_checkpoint
from tfthaw.formats import storage
from tfthaw.formats.ckpt.slices import from_extents, slice_key

V1_DTYPES = "float16 float32 float64 complex64 complex128 int8 int16 int32 int64 uint8 uint16 bool string"


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(getattr(array, "obj", None), mmap.mmap)


@given(tensors=mappings)
def test_reads_what_tensorflow_writes(tmp_path_factory, tensors):
    prefix = write_with_tensorflow(tmp_path_factory.mktemp("read") / "ckpt", tensors)
    checkpoint = load_checkpoint(prefix)
    assert contents(checkpoint) == contents(load_checkpoint(prefix, mmap=True)) == contents(tensors)
    theirs = tf.train.load_checkpoint(str(prefix))
    assert checkpoint.get_variable_to_shape_map() == theirs.get_variable_to_shape_map()
    for key in tensors:
        assert checkpoint.info(key).dtype == theirs.get_variable_to_dtype_map()[key].name
        assert type(checkpoint.get_tensor(key)) is type(theirs.get_tensor(key))
    assert checkpoint.problems() == []


def test_reads_v1(tmp_path):
    values = np.arange(6).reshape(2, 3)
    tensors = {name: values.astype(name) for name in V1_DTYPES.split() if name != "string"}
    tensors |= {"string": sample(dtypes.string, (4,)), "scalar": np.array(1.5), "big": np.ones(400_000, "f")}
    checkpoint = load_checkpoint(write_with_tensorflow(tmp_path / "ckpt", tensors, version=1))
    assert checkpoint.version == 1
    assert contents(checkpoint) == contents(pickle.loads(pickle.dumps(checkpoint))) == contents(tensors)


@pytest.mark.parametrize("version", [1, 2])
def test_slices_that_form_no_grid_are_put_together(tmp_path, version):
    whole = np.arange(4 * 100, dtype=np.int32).reshape(4, 100)
    parts = {"1,3:70,30": whole[1:, 70:], "0,1:-": whole[:1], "1,3:0,70": whole[1:, :70]}
    save = tf.raw_ops.SaveSlices if version == 1 else tf.raw_ops.SaveV2
    arguments = (
        ["filename", "shapes_and_slices", "data"]
        if version == 1
        else ["prefix", "shape_and_slices", "tensors"]
    )
    values = [str(tmp_path / "ckpt"), [f"4 100 {spec}" for spec in parts], list(parts.values())]
    save(tensor_names=["w"] * 3, **dict(zip(arguments, values, strict=True)))
    checkpoint = load_checkpoint(tmp_path)
    assert contents(checkpoint) == contents({"w": whole})
    assert ((0, 1), (0, 100)) in checkpoint.info("w").slices


def test_slice_keys_follow_the_ordered_code():
    key = slice_key("a\0\udcff", from_extents(((63, 64), (8192, -1))))
    assert key.hex(" ") == "00 61 00 ff ff 00 00 01 01 02 bf c0 40 e0 20 00 7f"


def test_big_endian_is_swapped_as_in_tensorflow(tmp_path):
    values = np.array([1 + 2j, 3], ">c8")
    entries = {b"c": entry(dtypes.complex64, [2], values.tobytes())}
    prefix = write_by_hand(tmp_path / "ckpt", entries, values.tobytes(), endianness=1)
    assert content(load_checkpoint(prefix).view("c")) == read_with_tensorflow(prefix)["c"]
    assert load_checkpoint(prefix)["c"].tolist() == [1 + 2j, 3]


def test_arrays_are_owned_unless_mapping_is_asked_for(tmp_path):
    big = sample(dtypes.float32, (3, 1_000_001))
    checkpoint = load_checkpoint(save_checkpoint(tmp_path / "ckpt", {"w": big, "b": True, "odd": np.ones(2)}))
    mapped = load_checkpoint(checkpoint.prefix, mmap=True)
    view, owned = mapped["w"], checkpoint["w"]
    assert not is_mapped(checkpoint.view("w")) and not checkpoint.view("w").flags.writeable
    assert is_mapped(view) and not view.flags.writeable
    assert content(view) == content(big)
    assert mapped["odd"].flags.aligned
    del view
    os.truncate(checkpoint.files[1], 0)
    assert owned.flags.writeable and content(owned) == content(big)


def test_one_tensor_takes_only_its_own_memory(tmp_path):
    checkpoint = load_checkpoint(
        save_checkpoint(tmp_path / "ckpt", dict.fromkeys("abcdefgh", np.ones(2**17)))
    )
    checkpoint["a"]
    tracemalloc.start()
    checkpoint["e"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * 2**20


def test_listing_needs_neither_numpy_nor_the_data(tmp_path):
    save_checkpoint(tmp_path / "ckpt", {"w": np.ones((2, 3))}, partitions={"w": [2, 1]})
    (tmp_path / "ckpt.data-00000-of-00001").unlink()
    code = "import sys, tfthaw; print(tfthaw.load_checkpoint('.').info('w').shape, 'numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "(2, 3) False\n"


@pytest.mark.skipif(sys.platform != "linux", reason="counts the entries of /proc/self/fd")
def test_many_shards_and_loads_hold_few_files_open(tmp_path):
    prefix = save_checkpoint(
        tmp_path / "ckpt", {str(n): np.full(2, n) for n in range(150)}, max_shard_size=16
    )
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    checkpoints = [load_checkpoint(prefix, mmap=True) for _ in range(200)]
    views = [checkpoint.view(str(n % 150)) for n, checkpoint in enumerate(checkpoints)]
    assert [view[0] for view in views] == [n % 150 for n in range(200)]
    assert len(os.listdir("/proc/self/fd")) <= before + storage.MAX_MAPPED_FILES
    del views
    assert len(os.listdir("/proc/self/fd")) <= before


def test_a_checkpoint_pickles_and_outlives_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    checkpoint = load_checkpoint(save_checkpoint("ckpt", {"w": np.ones(2)}))
    monkeypatch.chdir("/")
    view = checkpoint.view("w")
    assert content(pickle.loads(pickle.dumps(checkpoint)).view("w")) == content(view)


def test_a_missing_key_is_a_key_error(tmp_path):
    checkpoint = load_checkpoint(save_checkpoint(tmp_path / "ckpt", {"w": 1}))
    assert checkpoint.get("x") is None and checkpoint.objects is None and checkpoint.iterators == {}
    with pytest.raises(MissingKeyError, match="no tensor 'x'"):
        checkpoint.info("x")


def test_a_checkpoint_that_was_replaced_says_so(tmp_path):
    checkpoint = load_checkpoint(save_checkpoint(tmp_path / "ckpt", {"w": 1}))
    save_checkpoint(tmp_path / "ckpt", {"w": 2}, overwrite=True)
    with pytest.raises(FormatError, match="replaced after it was opened"):
        checkpoint["w"]
