import gzip
import zipfile

import pytest
from support import tiny_models
from support.tiny_models import WEIGHTS, meta_graph, write_saved_model

import tfthaw
from tfthaw.formats.model_files import read_model_file, serialize
from tfthaw.proto import SavedModel

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


@pytest.mark.parametrize(
    "ending",
    [
        "",
        "/",
        "/10",
        "/10/",
        "/10/saved_model.pb",
        "/10/variables",
        "/10/variables/variables",
        "/10/variables/variables.index",
        "/10/variables/variables.data-00000-of-00001",
    ],
)
def test_every_way_to_name_a_saved_model(tmp_path, ending):
    parent = tmp_path / "modèle [v2] *"
    write_saved_model(parent / "9")
    newest = write_saved_model(parent / "10")
    model = tfthaw.load(f"{parent}{ending}")
    assert model.path == newest
    assert model.variables["w"].value.tolist() == WEIGHTS["w"].tolist()


@pytest.mark.parametrize("name", ["", "checkpoint", "m.ckpt", "m.ckpt.index", "m.ckpt.meta"])
def test_every_way_to_name_a_meta_file(tmp_path, name):
    (tmp_path / "m.ckpt.meta").write_bytes(meta_graph(()).SerializeToString())
    tfthaw.save_checkpoint(tmp_path / "m.ckpt", WEIGHTS)
    model = tfthaw.load(tmp_path / name)
    assert (model.path, model.variables["b"].value.tolist()) == (tmp_path / "m.ckpt.meta", [1, 1, 1])


def test_a_relative_path_outlives_a_change_of_folder(tmp_path, monkeypatch):
    write_saved_model(tmp_path / "m")
    monkeypatch.chdir(tmp_path / "m")
    model = tfthaw.load(".")
    monkeypatch.chdir(tmp_path)
    assert model.variables["b"].has_value


@pytest.mark.parametrize("name", ["g.pb", "g.pbtxt", "g"])
@pytest.mark.parametrize("text", [False, True])
def test_the_content_tells_the_kind_of_a_file(tmp_path, name, text):
    meta = meta_graph()
    whole = SavedModel(saved_model_schema_version=1, meta_graphs=[meta])
    for kind, message in {"graph": meta.graph_def, "meta_graph": meta, "saved_model": whole}.items():
        (tmp_path / name).write_bytes(serialize(message, text=text))
        file = read_model_file(tmp_path / name)
        assert (file.kind, file.is_text, file.message) == (kind, text, message)


def test_text_as_editors_save_it(tmp_path):
    graph = meta_graph().graph_def
    text = "# modèle\n\n" + graph.to_text()
    (tmp_path / "g.pbtxt").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert tfthaw.load(tmp_path / "g.pbtxt").meta_graph.graph_def == graph


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("saved_model.pb", POINTER, "Git LFS pointer"),
        ("m.h5", b"\x89HDF\r\n\x1a\n", "HDF5"),
        ("m.pb", b"\x1c\0\0\0TFL3", "TFLite"),
        ("m.tflite", b"\x1c\0\0\0TFL3", "TFLite"),
        ("m.keras", b"PK\x03\x04", "Keras archive"),
        ("m.onnx", b"\x08\x07", "ONNX"),
        ("m.pb", gzip.compress(b"x"), "gzip"),
        ("m.pb", b"\n<!DOCTYPE html>", "web page"),
        ("m.pbtxt", "node {}".encode("utf-16"), "UTF-16"),
        ("m.pbtxt", b'node { name: "\xe9" }', "not UTF-8"),
        ("m.pbtxt", b'node {\n nam: "a" }', "mistake at 2:2"),
        ("m.pbtxt", b"node { attr { value { func " + b"{ attr { value { func " * 2000, "nests"),
        ("m.pb", b"", "empty"),
        ("m.pb", b"hello", "not a TensorFlow graph"),
        ("m.pb", meta_graph().graph_def.SerializeToString()[:-9], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_called_what_it_is(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(tfthaw.TfthawError, match=message):
        tfthaw.load(tmp_path / name)


def test_a_folder_with_only_a_keras_archive(tmp_path):
    zipfile.ZipFile(tmp_path / "m.keras", "w").close()
    with pytest.raises(tfthaw.FormatError, match="Keras archive"):
        tfthaw.load(tmp_path)


def test_paths_without_one_model(tmp_path):
    with pytest.raises(tfthaw.NotFoundError, match="no model at"):
        tfthaw.load(tmp_path / "nothing")
    with pytest.raises(tfthaw.InputError, match="load_checkpoint"):
        tfthaw.load(tfthaw.save_checkpoint(tmp_path / "values" / "ckpt", WEIGHTS))
    for name in ("a.pb", "b.pb"):
        tiny_models.write_graph(tmp_path / name, tiny_models.placeholder("x"))
    with pytest.raises(tfthaw.InputError, match=r"2 models.*a\.pb.*b\.pb"):
        tfthaw.load(tmp_path)


def test_tags_match_as_whole_sets(tmp_path):
    path = write_saved_model(tmp_path / "a", meta_graph(["serve", "gpu"]), meta_graph(["serve"]))
    assert tfthaw.load(path).tags == ("serve",)
    assert (
        tfthaw.load(path, "gpu, serve").tags == tfthaw.load(path, {"gpu", "serve"}).tags == ("serve", "gpu")
    )
    with pytest.raises(tfthaw.NotFoundError, match="'serve,gpu', 'serve'"):
        tfthaw.load(path, ["gpu"])
    with pytest.raises(tfthaw.InputError, match="'train', 'eval'"):
        tfthaw.load(write_saved_model(tmp_path / "b", meta_graph(["train"]), meta_graph(["eval"])))
