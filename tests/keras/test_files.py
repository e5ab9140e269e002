"""Each container opens, by its content, and every command takes it."""

import base64
import json
import pickle
import shutil
import zipfile

import numpy as np
import onnxruntime
import pytest
from support import cli
from support.tf_models import assert_loaders_give, by_objects, run_graph

import tfthaw
from fuzz.keras_seeds import (
    BIAS,
    KERNEL,
    X,
    Y,
    dense,
    entry,
    functional,
    listed,
    write_archive,
    write_hdf5,
    write_tfjs,
)


def unzipped(folder):
    zipfile.ZipFile(write_archive(folder / "m.zip")).extractall(folder / "m")
    return folder / "m"


def tfjs_layers(folder):
    weights = [listed("dense/bias", BIAS), listed("dense/kernel", KERNEL)]
    return write_tfjs(folder / "m", {"keras_version": "2.8.0", "model_config": functional(dense())}, weights)


def in_version_folder(folder):
    for version, bias in (("1", -BIAS), ("2", BIAS)):
        (folder / version).mkdir()
        write_hdf5(
            folder / version / "m.h5", functional(dense()), {"dense": {"kernel": KERNEL, "bias": bias}}
        )
    return folder


CONTAINERS = {
    "hdf5": lambda folder: write_hdf5(folder / "m.h5", functional(dense())),
    "hdf5 named .keras": lambda folder: write_hdf5(folder / "m.keras", functional(dense())),
    "hdf5 in a folder": lambda folder: write_hdf5(folder / "m.hdf5", functional(dense())).parent,
    "archive": lambda folder: write_archive(folder / "m.keras"),
    "compressed archive named .h5": lambda folder: write_archive(folder / "m.h5", zipfile.ZIP_DEFLATED),
    "unzipped": unzipped,
    "tfjs": tfjs_layers,
    "tfjs folder": lambda folder: tfjs_layers(folder).parent,
    "versions": in_version_folder,
}


def result(model):
    return model.compile()(X)["dense"]


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_container_gives_its_model_and_its_weights(tmp_path, name):
    model = tfthaw.load(path := CONTAINERS[name](tmp_path))
    weights = tfthaw.load_checkpoint(path)
    assert tfthaw.verify(path).tensors == 2
    shutil.rmtree(tmp_path)
    np.testing.assert_array_equal(result(model), Y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model.compile()))(X)["dense"], Y)
    assert sorted(model.variables) == list(weights) == ["dense/bias", "dense/kernel"]
    np.testing.assert_array_equal(weights["dense/kernel"], KERNEL)


@pytest.mark.parametrize(
    "spell",
    [
        json.dumps,
        lambda item: json.dumps(json.dumps(item)),
        lambda item: "\ufeff" + json.dumps(item, indent=2),
    ],
)
def test_an_architecture_takes_its_weights_from_any_file(tmp_path, spell):
    (architecture := tmp_path / "model.json").write_text(spell(functional(dense())), "utf-8")
    renamed = write_hdf5(tmp_path / "renamed.h5", None, {"dense_7": {"kernel": KERNEL, "bias": BIAS}})
    tfthaw.convert(archive := write_archive(tmp_path / "m.keras"), tmp_path / "w.safetensors")
    for weights in (renamed, archive, tmp_path / "w.safetensors"):
        np.testing.assert_array_equal(result(tfthaw.load(architecture, checkpoint=weights)), Y)
    with pytest.raises(tfthaw.InputError, match="architecture without weights"):
        tfthaw.load(architecture).compile()
    wider = write_hdf5(
        tmp_path / "wider.h5", None, {"dense": {"kernel": np.ones((3, 4), "f"), "bias": np.ones(4, "f")}}
    )
    with pytest.raises(tfthaw.UnsupportedError, match=r"'dense'.*size of 2"):
        tfthaw.load(architecture, checkpoint=wider).compile()


def test_weights_alone_are_a_checkpoint(tmp_path):
    weights = write_hdf5(tmp_path / "model.h5", None)
    other = write_hdf5(tmp_path / "other.h5", None, {"dense": {"kernel": KERNEL + 1, "bias": BIAS}})
    assert tfthaw.summarize(weights)["kind"] == "checkpoint"
    assert tfthaw.verify(weights).tensors == 2
    assert "dense/kernel" in cli.tfthaw("diff", weights, other).stdout
    with pytest.raises(tfthaw.InputError, match=r"no architecture.*checkpoint='model\.h5'"):
        tfthaw.load(weights)


def test_conversions(tmp_path):
    path = write_archive(tmp_path / "m.keras")
    assert cli.tfthaw("convert", path, tmp_path / "saved", "--to", "savedmodel").exit_code == 0
    assert_loaders_give(tmp_path / "saved", Y, x=X)
    assert_loaders_give(tfthaw.load(path).save(tmp_path / "again"), Y, x=X)
    tfthaw.convert(path, tmp_path / "m.pb")
    np.testing.assert_array_equal(run_graph(tmp_path / "m.pb", "dense:0", {"x:0": X}), Y)
    tfthaw.convert(path, tmp_path / "m.onnx")
    np.testing.assert_array_equal(
        onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["dense"], {"x": X})[0], Y
    )


@pytest.fixture
def with_own_code(tmp_path):
    code = base64.b64encode(b"not even bytecode").decode()
    layers = (
        entry("Lambda", "twice", "x", function=[code, None, None]),
        entry("Shift", "shift", "twice", by=3),
        dense("shift"),
    )
    weights = {"shift": {"offset": np.float32([1, 0, 2])}, "dense": {"kernel": KERNEL, "bias": BIAS}}
    return write_hdf5(tmp_path / "m.h5", functional(*layers), weights)


def test_a_model_with_code_shows_but_does_not_run(with_own_code, tmp_path):
    summary = tfthaw.summarize(with_own_code)
    rows = [(row["name"], row["kind"], row["parameters"]) for row in summary["layers"]]
    assert rows == [
        ("x", "InputLayer", 0),
        ("twice", "Lambda", 0),
        ("shift", "Shift", 3),
        ("dense", "Dense", 8),
    ]
    assert [(hazard["op"], hazard["nodes"]) for hazard in summary["meta_graphs"][0]["hazards"]] == [
        ("Lambda", ["twice"])
    ]
    assert "Layers: 4" in cli.tfthaw("show", with_own_code).stdout
    model = tfthaw.load(with_own_code)
    for work in (
        model.compile,
        lambda: model.save(tmp_path / "s"),
        lambda: tfthaw.convert(with_own_code, tmp_path / "m.pb"),
    ):
        with pytest.raises(
            tfthaw.UnsupportedError, match=r"(?s)'twice' \(Lambda\).*'shift' \(Shift\).*custom_layers="
        ):
            work()


def test_custom_layers_supply_the_code(with_own_code, tmp_path):
    (tmp_path / "mine.py").write_text(
        "custom_layers = {'twice': lambda x, config, weights: x * 2,\n"
        "                 'Shift': lambda x, config, weights: x + config['by'] * weights[0]}\n"
    )
    want = np.maximum((X * 2 + 3 * np.float32([1, 0, 2])) @ KERNEL + BIAS, 0)
    options = with_own_code, "--custom-layers", tmp_path / "mine.py"
    printed = cli.tfthaw("run", *options, "--input", f"x={X.tolist()}", "--json").stdout
    np.testing.assert_array_equal(json.loads(printed)["dense"], want)
    assert cli.tfthaw("convert", *options, tmp_path / "saved", "--to", "savedmodel").exit_code == 0
    assert_loaders_give(tmp_path / "saved", want, x=X)
    assert "float32[?, 2]" in cli.tfthaw("show", *options).stdout


def test_quantized_tfjs_weights(tmp_path):
    scaled = {"dtype": "uint8", "min": -2.0, "scale": 0.5}
    weights = [
        (
            {"name": "dense/kernel", "shape": [3, 2], "dtype": "float32", "quantization": scaled},
            bytes(range(0, 12, 2)),
        ),
        (
            {"name": "dense/bias", "shape": [2], "dtype": "float32", "quantization": {"dtype": "float16"}},
            BIAS.astype("f2").tobytes(),
        ),
    ]
    np.testing.assert_array_equal(result(tfthaw.load(write_tfjs(tmp_path, functional(dense()), weights))), Y)


def test_a_tfjs_graph_with_fused_ops_and_a_table(tmp_path):
    def node(name, op, *inputs, **attrs):
        return {"name": name, "op": op, "input": inputs, "attr": attrs}

    floats, text, longs = ({"type": name} for name in ("DT_FLOAT", "DT_STRING", "DT_INT64"))
    chain = {"list": {"s": [list(b"BiasAdd"), base64.b64encode(b"Prelu").decode()]}}
    nodes = [
        node("x", "Placeholder", dtype=floats),
        node("word", "Placeholder", dtype=text),
        node("table", "Placeholder", dtype={"type": "DT_RESOURCE"}),
        *(node(name, "Const", dtype=floats) for name in ("kernel", "bias", "alpha")),
        node("none", "Const", dtype=longs),
        node("y", "_FusedMatMul", "x", "kernel", "bias", "alpha", T=floats, fused_ops=chain),
        node("id", "LookupTableFindV2", "table", "word", "none", Tin=text, Tout=longs),
    ]
    setup = [
        node("made", "HashTableV2", key_dtype=text, value_dtype=longs),
        node("keys", "Const", dtype=text),
        node("ids", "Const", dtype=longs),
        node("fill", "LookupTableImportV2", "made", "keys", "ids", Tin=text, Tout=longs),
    ]
    arrays = {
        "kernel": KERNEL,
        "bias": BIAS[None],
        "alpha": np.float32([0.25, 2]),
        "none": np.array(-1, "i4"),
        "ids": np.int32([7]),
    }
    inputs = {name: {"name": f"{name}:0"} for name in ("x", "word")} | {
        "t": {"name": "table:0", "resourceId": 4}
    }
    path = write_tfjs(
        tmp_path,
        {"node": nodes},
        [
            ({"name": "keys", "shape": [1], "dtype": "string"}, b"\2\0\0\0hi"),
            *(listed(*item) for item in arrays.items()),
        ],
        signature={"inputs": inputs, "outputs": {name: {"name": f"{name}:0"} for name in ("y", "id")}},
        modelInitializer={"node": setup},
        initializerSignature={"outputs": {"out": {"name": "made:0", "resourceId": 4}}},
    )
    model, linear = tfthaw.load(path), -X @ KERNEL + BIAS
    feeds = {"x": -X, "word": np.array([b"hi", b"no"], object)}
    for got in (model.compile()(feeds), by_objects(model.save(tmp_path / "saved"), **feeds)):
        np.testing.assert_array_equal(got["y"], np.where(linear > 0, linear, linear * arrays["alpha"]))
        assert got["id"].tolist() == [7, -1]
