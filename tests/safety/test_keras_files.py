"""A Keras file cannot reach other files, or take time and memory out of proportion to its size."""

import json
import zipfile

import h5py
import numpy as np
import pytest

import tfthaw
from fuzz.keras_seeds import (
    BIAS,
    KERNEL,
    dense,
    entry,
    functional,
    listed,
    write_archive,
    write_hdf5,
    write_tfjs,
)
from tfthaw.contained import CAN_CONTAIN

PLACE = "model_weights/dense/dense/kernel:0"


def virtual(file, other):
    layout = h5py.VirtualLayout((3, 2), "f4")
    layout[:] = h5py.VirtualSource(other, PLACE, (3, 2))
    file.create_virtual_dataset(PLACE, layout)


def filtered(file, other):
    dataset = file.create_dataset(
        PLACE, (3, 2), "f4", chunks=(3, 2), compression=32001, allow_unknown_filter=True
    )
    dataset.id.write_direct_chunk((0, 0), KERNEL.tobytes())


KERNELS = {
    "external link": (lambda file, other: file.update({PLACE: h5py.ExternalLink(other, PLACE)}), "is a link"),
    "soft link": (lambda file, other: file.update({PLACE: h5py.SoftLink("/" + PLACE)}), "is a link"),
    "external storage": (
        lambda file, other: file.create_dataset(PLACE, (3, 2), "f4", external=[(other, 0, 24)]),
        "another file",
    ),
    "virtual": (virtual, "another file"),
    "plugin": (filtered, "plugin"),
    "huge": (
        lambda file, other: file.create_dataset(PLACE, (2**30, 2**20), "f4", chunks=(1, 1)),
        "out of proportion",
    ),
    "unwritten": (lambda file, other: file.create_dataset(PLACE, (3, 2), "f4"), "never written"),
    "absent": (lambda file, other: None, "lacks the weight"),
}


@pytest.mark.parametrize("name", KERNELS)
def test_a_weight_that_is_not_plainly_in_the_file(tmp_path, name):
    path, other = (write_hdf5(tmp_path / file, functional(dense())) for file in ("m.h5", "other.h5"))
    store, message = KERNELS[name]
    with h5py.File(path, "a") as file:
        del file[PLACE]
        store(file, str(other))
    with pytest.raises(tfthaw.TfthawError, match=f"m.h5.*{message}"):
        tfthaw.load(path)


def test_a_zip_bomb(tmp_path):
    with pytest.raises(tfthaw.LimitError, match="times its size"):
        tfthaw.load(
            write_archive(tmp_path / "m.keras", zipfile.ZIP_DEFLATED, **{"assets/zeros": bytes(2**27)})
        )


def test_a_flipped_bit_in_an_archives_weight(tmp_path):
    data = write_archive(path := tmp_path / "m.keras").read_bytes()
    path.write_bytes(data.replace(KERNEL.tobytes(), (KERNEL + 1).tobytes()))
    with pytest.raises(tfthaw.FormatError, match=r"m\.keras.*CRC"):
        tfthaw.load(path)


def nested(depth, calls=1):
    inner = functional(entry("ReLU", "relu", "x"))
    for _ in range(depth):
        inner["inbound_nodes"] = [[["x", 0, 0, {}]], [["model", 1, 0, {}]]][:calls]
        inner = functional(inner)
        inner["config"]["output_layers"] = [["model", calls, 0]]
    return inner


ARCHITECTURES = {
    "cycle": functional(entry("ReLU", "a", "b"), entry("ReLU", "b", "a")),
    "nested more than": nested(40),
    "call more than": nested(30, calls=2),
    "two layers named": functional(entry("ReLU", "a", "x"), entry("ReLU", "a", "x")),
    "does not have": functional(entry("ReLU", "a", "nothing")),
    "Keras 0.3": {"name": "Sequential", "layers": []},
    "not a model": {"class_name": "Sequential", "config": {"layers": 7}},
}


@pytest.mark.parametrize("message", ARCHITECTURES)
def test_an_impossible_architecture(tmp_path, message):
    with pytest.raises(tfthaw.TfthawError, match=f"m.h5.*{message}"):
        tfthaw.load(write_hdf5(tmp_path / "m.h5", ARCHITECTURES[message], {}))


def test_no_module_that_a_file_names_is_imported(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    path = write_hdf5(tmp_path / "m.h5", functional(dense() | {"module": "planted"}))
    with pytest.raises(tfthaw.UnsupportedError, match="code is not in the file"):
        tfthaw.load(path).compile()


@pytest.mark.parametrize("name", ["../secret", "/etc/hostname", ".env", "link"])
def test_shards_are_in_the_models_folder(tmp_path, name):
    path = write_tfjs(
        tmp_path / "m", functional(dense()), [listed("dense/kernel", KERNEL), listed("dense/bias", BIAS)]
    )
    for file in (tmp_path / "secret", tmp_path / "m/.env"):
        file.write_bytes(np.ones(8, "f4").tobytes())
    (tmp_path / "m/link").symlink_to(tmp_path / "secret")
    document = json.loads(path.read_text())
    document["weightsManifest"][0]["paths"] = [name]
    path.write_text(json.dumps(document))
    with pytest.raises(tfthaw.UnsupportedError, match="outside"):
        tfthaw.load(path)


@pytest.mark.skipif(not CAN_CONTAIN, reason="needs fork")
def test_damage_that_the_hdf5_library_does_not_survive(tmp_path):
    """With a size of zero, the free space in a heap of strings is walked for ever."""
    data = bytearray(write_hdf5(tmp_path / "m.h5", functional(dense())).read_bytes())
    heap = data.index(b"GCOL")
    data[heap + 16 : heap + 32] = bytes(16)
    (tmp_path / "m.h5").write_bytes(data)
    with pytest.raises(tfthaw.TfthawError, match=r"m\.h5.*damaged"):
        tfthaw.load(tmp_path / "m.h5")
