import json
import subprocess
import sys
from unittest.mock import ANY

import numpy as np
from support.cli import tfthaw
from support.tiny_models import (
    meta_graph,
    node,
    placeholder,
    write_checkpoint,
    write_graph,
    write_objects,
    write_saved_model,
)

from tfthaw.cli.summary_text import SCREEN_LINES
from tfthaw.dtypes import float32

HOSTILE = "\x1b]0;title\x07[bold]\u202e\nInjected"


def test_a_small_model_in_full(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_saved_model(tmp_path / "model")
    assert tfthaw("show", "model").stdout.splitlines() == [
        "SavedModel model",
        "  graph   tags serve, GraphDef version 30, 5 nodes",
        "  stored  2 tensors, 9 numbers, 36 B, format V2, 2 files",
        "",
        "Signatures: 1",
        "  serving_default: runs",
        "    in   in   float32[?, 2]  x:0",
        "    out  out  float32[?, 2]  y:0",
        "",
        "Variables: 2, with 9 parameters (6 trainable), 36 B",
        "  w  float32[2, 3]  24 B  trainable",
        "  b  float32[3]     12 B",
        "",
        "Assets: 1",
        "  words.txt  4 B  feeds path:0",
        "",
        "Ops: 4 kinds",
        "  VariableV2(2) Placeholder(1) Identity(1) Const(1)",
    ]


def test_a_big_checkpoint_fits_a_screen_and_filters_list_the_rest(tmp_path):
    prefix = write_checkpoint(tmp_path / "c", {f"layer_{n}/w": np.float32([n]) for n in range(1500)})
    short = tfthaw("show", prefix).stdout
    assert len(short.splitlines()) <= SCREEN_LINES
    assert "1,500 parameters" in short
    assert "more lines (--only tensors)" in short
    assert tfthaw("show", prefix, "--all").stdout.count("/w ") == 1500
    assert tfthaw("show", prefix, "--only", "tensors").stdout.count("/w ") == 1500
    assert tfthaw("show", prefix, "--match", "_1499/", "--values").stdout.endswith("4 B  [1499.]\n")
    assert tfthaw("show", prefix, "--match", "bias").stdout.endswith("Nothing to list.\n")
    assert len(json.loads(tfthaw("show", prefix, "--json").stdout)["checkpoint"]["tensors"]) == 1500


def test_signatures_are_whole_and_no_line_is_wider_than_the_screen(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    meta = meta_graph()
    names = [f"an_output_with_a_name_that_takes_up_most_of_a_line_all_by_itself_{n:02}" for n in range(100)]
    for name in names:
        meta.signature_def["serving_default"].outputs[name].name = "y:0"
    meta.graph_def.node.append(node("custom", "NotAnOpOfTensorFlow", "x"))
    meta.signature_def["other"].inputs["x"].name = "x:0"
    meta.signature_def["other"].outputs["z"].name = "custom:0"
    meta.signature_def["other"].outputs["z"].dtype = float32.number
    text = tfthaw("show", write_saved_model(tmp_path / "model", meta)).stdout
    assert max(map(len, text.splitlines())) <= 80
    assert set(names) <= set(text.split())
    assert "it is a custom op; `tfthaw.register_op` can supply it" in " ".join(text.split())
    assert text.index("Signatures") < text.index("Variables")


def test_a_row_for_each_of_many_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_saved_model(tmp_path / "zoo/good")
    write_graph(
        tmp_path / "zoo/custom.pb",
        placeholder("x"),
        node("y", "PyFunc", "x", Tin=[float32], Tout=[float32], token=b"t"),
    )
    result = tfthaw("show", "zoo")
    assert [line.split() for line in result.stdout.splitlines()[3:6]] == [
        ["Model", "Kind", "Release", "Size", "Runs", "Exports", "Inputs", "->", "outputs", "Hazards"],
        ["custom.pb", "Graph", "-", ANY, "B", "no", "no", "float32[?,2]", "->", ANY, "PyFunc"],
        ["good", "SavedModel", "-", ANY, "B", "yes", "yes", "float32[?,2]", "->", "float32[?,2]", "-"],
    ]
    assert result.stdout.endswith("Cannot run\n  custom.pb  PyFunc\n")
    monkeypatch.setenv("COLUMNS", "60")
    assert max(map(len, tfthaw("show", "zoo").stdout.splitlines())) <= 60
    assert tfthaw("show", "zoo", "--only", "variables").stdout.count("float32[2, 3]") == 1

    result = tfthaw("show", "zoo/good", "absent", "--json")
    assert [(entry["kind"], entry["runs"]) for entry in json.loads(result.stdout)] == [
        ("saved_model", True),
        ("unreadable", False),
    ]
    assert (result.exit_code, "absent" in result.stderr) == (1, True)
    assert "is for one model" in tfthaw("show", "zoo", "--checkpoint", "zoo/good").stderr


def test_an_object_graph_ten_thousand_deep(tmp_path):
    nodes = [{"children": [{"local_name": "next", "node_id": n + 1}]} for n in range(10_000)]
    text = tfthaw("show", write_objects(tmp_path / "c", [*nodes, {}]), "--all").stdout
    assert text.endswith("(9999 deep) next\n")
    assert len(text) < 1_000_000


def test_names_from_a_file_stay_text(tmp_path):
    meta = meta_graph([HOSTILE])
    meta.graph_def.node.extend([node(HOSTILE, "PyFunc"), node("n", HOSTILE)])
    meta.signature_def[HOSTILE].outputs[HOSTILE].name = f"{HOSTILE}:0"
    meta.asset_file_def.add(filename=HOSTILE, tensor_info={"name": HOSTILE})
    model = write_saved_model(tmp_path / "m", meta, weights={HOSTILE: np.array(HOSTILE.encode(), object)})
    other = write_saved_model(tmp_path / "other")
    for command in (["show"], ["show", "-a", "--values"], ["show", "--json"], ["verify"], ["diff", other]):
        result = tfthaw(*command, model)
        text = result.stdout + result.stderr
        assert "[bold]" in text
        assert text.replace("\n", "").isprintable()
        assert "\nInjected" not in text


def test_a_missing_shard_fails_after_the_listing(tmp_path):
    prefix = write_checkpoint(tmp_path / "c", {"w": np.ones(2)})
    (tmp_path / "c.data-00000-of-00001").unlink()
    result = tfthaw("show", prefix)
    assert (result.exit_code, "float64[2]" in result.stdout) == (1, True)
    assert "c.data-00000-of-00001" in result.stderr


def test_listing_a_checkpoint_loads_no_heavy_library(tmp_path):
    prefix = write_objects(tmp_path / "c", [{"children": [{"local_name": "net", "node_id": 1}]}, {}])
    command = [sys.executable, "-X", "importtime", "-m", "tfthaw", "show", prefix]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout.endswith("  net\n")
    assert "typer" in imported
    assert not imported & {"numpy", "onnx", "onnxruntime", "pydantic", "rich"}
