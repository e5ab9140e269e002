import io
import json
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from hypothesis import given
from support import cli, tiny_models
from support.checkpoint_files import contents, mappings, read_with_tensorflow, sample, write_with_tensorflow

import tfthaw
from tfthaw import convert, dtypes

SUFFIXES = [".safetensors", ".npz"]
READERS = {".safetensors": safetensors.numpy.load_file, ".npz": lambda path: dict(np.load(path))}
PLAIN = {
    "a/w": np.float32([[1, 2], [3, 4]]),
    "b": np.int8([1, 2, 3]),
    "c": np.array(0.5),
    "e": np.zeros((0, 2)),
}


def test_v1_becomes_v2(tmp_path):
    tensors = {"w": np.float32([1, 2]), "name": np.array([b"a"], object)}
    result = cli.tfthaw(
        "convert", write_with_tensorflow(tmp_path / "old", tensors, version=1), tmp_path / "new"
    )
    assert result.exit_code == 0 and (tmp_path / "new.index").exists()
    assert read_with_tensorflow(tmp_path / "new") == contents(tensors)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_formats_own_library_reads_it(tmp_path, suffix):
    report = convert(write_with_tensorflow(tmp_path / "ckpt", PLAIN), tmp_path / f"w{suffix}")
    assert contents(READERS[suffix](tmp_path / f"w{suffix}")) == contents(PLAIN)
    assert not report.notes


def test_files_from_the_formats_own_libraries(tmp_path):
    safetensors.numpy.save_file(PLAIN, tmp_path / "w.safetensors", {"format": "np"})
    odd = {"a/w": np.asfortranarray(PLAIN["a/w"].astype(">f4")), "s": np.array(["é", ""])}
    np.savez_compressed(tmp_path / "w.npz", **PLAIN | odd)
    for suffix, more in zip(SUFFIXES, [{}, {"s": np.array(["é".encode(), b""], object)}], strict=True):
        convert(tmp_path / f"w{suffix}", tmp_path / "ckpt", overwrite=True)
        assert read_with_tensorflow(tmp_path / "ckpt") == contents(PLAIN | more)


@pytest.mark.parametrize("suffix", SUFFIXES)
@given(tensors=mappings)
def test_any_keys_and_values_come_back(tmp_path_factory, suffix, tensors):
    folder = tmp_path_factory.mktemp("round")
    convert(tfthaw.save_checkpoint(folder / "a", tensors), folder / f"w{suffix}")
    convert(folder / f"w{suffix}", folder / "b")
    assert contents(tfthaw.load_checkpoint(folder / "b")) == contents(tensors)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_dtype_comes_back_and_what_changes_is_named(tmp_path, suffix):
    kinds = [dtype for dtype in dtypes.ALL if dtype.kind != "opaque"]
    tensors = {d.name: np.array([0, 1]).astype(d.numpy) if d.itemsize else sample(d, (2,)) for d in kinds}
    tensors["string"][0] = b"ends with\0"
    source = tfthaw.save_checkpoint(tmp_path / "a", tensors, dtypes={name: name for name in tensors})
    named = {note.split()[0] for note in convert(source, tmp_path / f"w{suffix}").notes}
    assert {"string", "qint8", "int4"} <= named and "float32" not in named
    convert(tmp_path / f"w{suffix}", tmp_path / "b")
    back = tfthaw.load_checkpoint(tmp_path / "b")
    assert contents(back) == contents(tensors)
    assert all(back.info(name).dtype == name for name in tensors)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_objects_get_readable_names_and_a_way_back(tmp_path, suffix):
    def objects(start):
        net, data = tf.train.Checkpoint(w=tf.Variable([start])), iter(tf.data.Dataset.range(9))
        optimizer = tf.compat.v1.train.MomentumOptimizer(0.0, 0.9)
        optimizer.apply_gradients([(tf.constant([start]), net.w)])
        return tf.train.Checkpoint(net=net, opt=optimizer, data=data)

    saved, restored = objects(3.0), objects(0.0)
    next(saved.data)
    result = cli.tfthaw("convert", saved.write(str(tmp_path / "a")), tmp_path / f"w{suffix}")
    assert "ITERATOR_STATE (variant) is kept in the file's metadata" in result.stdout
    assert set(READERS[suffix](tmp_path / f"w{suffix}")) - {"__tfthaw__"} == {"net/w", "net/w/opt/momentum"}
    convert(tmp_path / f"w{suffix}", tmp_path / "b")
    restored.read(str(tmp_path / "b")).assert_consumed()
    assert (restored.net.w.numpy(), next(restored.data).numpy()) == (3, 1)


def test_no_key_becomes_a_path_out_of_the_archive(tmp_path):
    tensors = dict.fromkeys(
        ["../up", "/root", "C:\\x", "a/../../b", "__tfthaw__", "%2E%2E%2Fup", "e\x1b[2J"], 1.0
    )
    convert(tfthaw.save_checkpoint(tmp_path / "a", tensors), tmp_path / "w.npz")
    with zipfile.ZipFile(tmp_path / "w.npz") as archive:
        assert not set("".join(archive.namelist())) & set("/\\:\x1b")
    convert(tmp_path / "w.npz", tmp_path / "b")
    assert set(tfthaw.load_checkpoint(tmp_path / "b")) == set(tensors)


def safetensors_bytes(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def npz_bytes(member):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("w.npy", member)
    return stream.getvalue()


def npy_bytes(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        (".safetensors", b""),
        (".safetensors", b"\xff" * 20),
        (".safetensors", safetensors_bytes([1])),
        (
            ".safetensors",
            safetensors_bytes({"w": {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]}}),
        ),
        (".safetensors", safetensors_bytes({"w": {"dtype": "F32", "shape": [-1], "data_offsets": [0, 0]}})),
        (
            ".safetensors",
            safetensors_bytes({"w": {"dtype": "U8", "shape": [1], "data_offsets": [1, 2]}}, b"ab"),
        ),
        (".safetensors", safetensors_bytes({"__metadata__": {"tfthaw": '{"keys": 3}'}})),
        (".npz", b"PK"),
        (".npz", npz_bytes(b"junk")),
        (".npz", npz_bytes(npy_bytes(np.array([{}], object)))),
        (".npz", npz_bytes(npy_bytes(np.zeros(9))[:-8])),
        (".npz", npz_bytes(npy_bytes(np.ones(9))).replace(b"\xf0\x3f", b"\xf1\x3f", 1)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_refused(tmp_path, suffix, content):
    (tmp_path / f"w{suffix}").write_bytes(content)
    with pytest.raises(tfthaw.TfthawError, match=f"w{suffix}"):
        convert(tmp_path / f"w{suffix}", tmp_path / "ckpt")
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("target", ["w.npz", "w.safetensors", "ckpt"])
def test_a_flipped_bit_stops_the_conversion(tmp_path, target):
    source = tiny_models.write_saved_model(tmp_path / "model")
    shard = source / "variables" / "variables.data-00000-of-00001"
    shard.write_bytes(b"\1" + shard.read_bytes()[1:])
    with pytest.raises(tfthaw.FormatError, match="checksum"):
        convert(source, tmp_path / target)
    assert list(tmp_path.iterdir()) == [source]


def test_what_is_not_converted_is_named(tmp_path):
    source = tiny_models.write_saved_model(tmp_path / "model")
    assert "not its graph" in convert(source, tmp_path / "w.npz").notes[0]
    with pytest.raises(tfthaw.InputError, match=r"does not write \.tflite"):
        convert(source, tmp_path / "model.tflite")
    with pytest.raises(tfthaw.InputError, match="only for a target"):
        convert(source, tmp_path / "other.npz", outputs=["y:0"])
