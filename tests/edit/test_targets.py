"""A source or a target means the same to every command."""

import os
import pickle

import numpy as np
import pytest
from support import cli
from support.checkpoint_files import contents, read_with_tensorflow
from support.tiny_models import write_saved_model

import tfthaw

TENSORS = {"step": np.int64(3), "w": np.float32([1, 2]), "words": np.array([b"a\0", b"bc"], object)}
HALVED = {**TENSORS, "w": np.float16([1, 2])}
flat = pytest.mark.parametrize("suffix", [".safetensors", ".npz"])


@pytest.fixture
def source(tmp_path):
    return tfthaw.save_checkpoint(tmp_path / "source" / "ckpt", TENSORS)


@flat
def test_every_command_reads_a_flat_file(source, tmp_path, suffix):
    file = tmp_path / f"weights{suffix}"
    tfthaw.convert(source, file)
    shown = cli.tfthaw("show", file, "--values").stdout
    assert f"format {suffix}, 1 file" in shown and "[1., 2.]" in shown
    assert tfthaw.verify(file).tensors == 3
    assert cli.tfthaw("diff", source, file).exit_code == 0
    tfthaw.average([file, source], tmp_path / "mean")
    assert read_with_tensorflow(tmp_path / "mean") == contents(TENSORS)
    tfthaw.edit_copy(file, file, cast="float16", overwrite=True)
    assert [(change.name, change.kind) for change in tfthaw.diff(source, file)] == [("w", "retyped")]
    with pytest.raises(tfthaw.FormatError, match="no graph"):
        tfthaw.load(file)


@flat
def test_a_flat_file_behaves_as_a_checkpoint(source, tmp_path, suffix):
    file = tmp_path / f"weights{suffix}"
    tfthaw.convert(source, file)
    checkpoint = tfthaw.load_checkpoint(file)
    for key in checkpoint:
        checkpoint[key][...] = 0
    assert contents(checkpoint) == contents(pickle.loads(pickle.dumps(checkpoint))) == contents(TENSORS)
    tfthaw.edit_copy(source, file, rename={"w": "v"}, overwrite=True)
    with pytest.raises(tfthaw.FormatError, match="replaced after it was opened"):
        checkpoint["w"]
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(tfthaw.FormatError, match="damaged"):
        tfthaw.verify(file)


@flat
def test_edit_and_average_write_the_format_that_the_suffix_names(source, tmp_path, suffix):
    tfthaw.edit_copy(source, tmp_path / "out" / f"half{suffix}", cast="float16")
    tfthaw.average([source, source], tmp_path / "out" / f"mean{suffix}")
    assert sorted(os.listdir(tmp_path / "out")) == [f"half{suffix}", f"mean{suffix}"]
    assert contents(tfthaw.load_checkpoint(tmp_path / "out" / f"half{suffix}")) == contents(HALVED)
    assert contents(tfthaw.load_checkpoint(tmp_path / "out" / f"mean{suffix}")) == contents(TENSORS)


@pytest.mark.parametrize(("target", "prefix"), [("new.index", "new"), ("new/", "new/model.ckpt")])
@pytest.mark.parametrize("command", ["convert", "edit", "average"])
def test_a_target_as_a_shell_completes_it(source, tmp_path, command, target, prefix):
    before = {"convert": [], "edit": ["--cast", "float32"], "average": [source, "--output"]}[command]
    result = cli.tfthaw(command, source, *before, f"{tmp_path}/{target}")
    assert result.stdout.endswith(f"wrote {tmp_path / prefix}\n")
    assert read_with_tensorflow(tmp_path / prefix) == contents(TENSORS)


@pytest.mark.parametrize("name", ["new.h5", "new.onnx", "new.pb"])
def test_no_checkpoint_gets_the_name_of_another_format(source, tmp_path, name):
    with pytest.raises(tfthaw.InputError, match="does not write"):
        tfthaw.edit_copy(source, tmp_path / name, cast="float16")
    with pytest.raises(tfthaw.InputError, match="does not write"):
        tfthaw.average([source, source], tmp_path / name)


@pytest.mark.parametrize(
    ("slip", "meant"), [(".onx", ".onnx"), (".safetensor", ".safetensors"), (".NZP", ".npz")]
)
def test_a_mistyped_suffix_is_refused(source, tmp_path, slip, meant):
    target = tmp_path / "out" / f"m{slip}"
    for words in (["convert"], ["edit", "--cast", "float16"], ["average", source, "--output"]):
        result = cli.tfthaw(words[0], source, *words[1:], target)
        assert result.exit_code == 1 and f"Did you mean {meant}?" in result.stderr
    assert not target.parent.exists()
    for name in (f"{target}.index", target.with_suffix(".best"), target.with_suffix(".ckpt")):
        assert contents(tfthaw.load_checkpoint(tfthaw.convert(source, name).target)) == contents(TENSORS)


@pytest.mark.parametrize("name", ["m.onnx", "m.pb", "m.npz", "m.index", "m.data-00000-of-00001"])
@pytest.mark.parametrize("exists", [True, False])
def test_a_link_to_a_file_is_neither_replaced_nor_written_through(tmp_path, name, exists):
    model, stored = write_saved_model(tmp_path / "model"), tmp_path / "stored"
    if exists:
        stored.write_text("old")
    (tmp_path / name).symlink_to(stored)
    with pytest.raises(tfthaw.WriteError, match=f"is a link to {stored}"):
        tfthaw.convert(model, tmp_path / name.partition(".data")[0], overwrite=True)
    assert (tmp_path / name).is_symlink() and (stored.read_text() == "old" if exists else not stored.exists())


def test_a_link_to_a_folder_is_written_through(tmp_path):
    (tmp_path / "current").symlink_to(write_saved_model(tmp_path / "1"))
    model = tfthaw.load(tmp_path / "current")
    model.variables["b"] = [7, 8, 9]
    model.save(tmp_path / "current", overwrite=True)
    assert (tmp_path / "current").is_symlink()
    assert tfthaw.load_checkpoint(tmp_path / "1")["b"].tolist() == [7, 8, 9]


def test_the_advice_for_casting_a_model_works(tmp_path):
    model = write_saved_model(tmp_path / "model")
    with pytest.raises(tfthaw.UnsupportedError, match=r"variables\.index as the source, or .*\.npz"):
        tfthaw.edit_copy(model, tmp_path / "new", cast="float16")
    report = tfthaw.edit_copy(model, tmp_path / "half.npz", cast="float16")
    assert "not its graph" in report.notes[0]
    assert tfthaw.load_checkpoint(report.target)["w"].dtype == np.float16
    (tmp_path / "graph.pb").write_bytes(tfthaw.load(model).meta_graph.graph_def.SerializeToString())
    with pytest.raises(tfthaw.UnsupportedError, match="no checkpoint to cast"):
        tfthaw.edit_copy(tmp_path / "graph.pb", tmp_path / "new.pb", cast="float16")
    with pytest.raises(tfthaw.FormatError, match="frozen graph's weights"):
        tfthaw.convert(tmp_path / "graph.pb", tmp_path / "weights.npz")
