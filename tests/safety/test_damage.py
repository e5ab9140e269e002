"""No job gives a result from a damaged checkpoint. The reader's own tests try every bit."""

import numpy as np
import pytest

import tfthaw
from fuzz.graph_seeds import seed_graphs
from fuzz.graphs import write_model


def call(model, out):
    tfthaw.load(model).compile()(x=np.ones((1, 2), np.float32))


def save_changed(model, out):
    loaded = tfthaw.load(model)
    loaded.variables["w"] = loaded.variables["w"].value + 1
    loaded.save(out)


def prefix(model):
    return model / "variables" / "variables"


JOBS = {
    "run": call,
    "export": lambda model, out: tfthaw.convert(model, out.with_suffix(".onnx"), outputs="product"),
    "freeze": lambda model, out: tfthaw.convert(model, out.with_suffix(".pb"), outputs="product"),
    "npz": lambda model, out: tfthaw.convert(model, out.with_suffix(".npz")),
    "safetensors": lambda model, out: tfthaw.convert(model, out.with_suffix(".safetensors")),
    "checkpoint": tfthaw.convert,
    "edit": lambda model, out: tfthaw.edit_copy(model, out, assets={"words.txt": b"new"}),
    "cast": lambda model, out: tfthaw.edit_copy(prefix(model), out, cast="float16"),
    "average": lambda model, out: tfthaw.average([prefix(model), prefix(model.parent / "sound")], out),
    "average, last": lambda model, out: tfthaw.average([prefix(model.parent / "sound"), prefix(model)], out),
    "diff": lambda model, out: tfthaw.diff(model.parent / "sound", model),
    "diff with itself": lambda model, out: tfthaw.diff(model, model),
    "save": lambda model, out: tfthaw.load(model).save(out),
    "save changed": save_changed,
    "verify": lambda model, out: tfthaw.verify(model),
}


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 1 << position % 8]) + data[position + 1 :]


@pytest.mark.parametrize("name", JOBS)
def test_a_truncation_or_a_flipped_bit_stops_the_job(tmp_path, name):
    job = JOBS[name]
    (meta,) = [meta for meta in seed_graphs() if meta.saver_def.restore_op_name]
    model = write_model(tmp_path / "model", meta)
    job(write_model(tmp_path / "sound", meta), tmp_path / "result")
    before = set(tmp_path.iterdir())
    for file in tfthaw.load_checkpoint(model).files:
        whole = file.read_bytes()
        flips = [flipped(whole, n) for n in range(0, len(whole), 7)]
        for data in [*flips, *(whole[:n] for n in (0, len(whole) // 2, len(whole) - 1))]:
            file.write_bytes(data)
            with pytest.raises(tfthaw.TfthawError):
                job(model, tmp_path / "out")
        file.write_bytes(whole)
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("position", [0, 3 * 2**20, -1])
def test_a_large_tensor_that_the_job_does_not_need_is_checked(tmp_path, position):
    (meta,) = [meta for meta in seed_graphs() if meta.saver_def.restore_op_name]
    model = write_model(tmp_path / "model", meta)
    tensors = {"a_slot": np.ones(2**20 + 3, np.float32), **tfthaw.load_checkpoint(model)}
    tfthaw.save_checkpoint(prefix(model), tensors, overwrite=True)
    call(model, None)
    shard = tfthaw.load_checkpoint(model).files[1]
    data = shard.read_bytes()
    shard.write_bytes(
        flipped(data, data.index(tensors["a_slot"][:4].tobytes()) + position % tensors["a_slot"].nbytes)
    )
    with pytest.raises(tfthaw.FormatError, match="a_slot"):
        call(model, None)
