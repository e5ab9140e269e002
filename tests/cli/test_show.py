import json
import subprocess
import sys

import numpy as np
from support.cli import tfthaw
from support.tiny_models import meta_graph, node, write_checkpoint, write_objects, write_saved_model

from tfthaw.cli.summary_text import SCREEN_LINES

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


def test_a_long_list_of_inputs_is_marked_where_it_is_cut(tmp_path):
    meta = meta_graph()
    for number in range(100):
        meta.signature_def["serving_default"].inputs[f"extra_{number:02}"].name = "x:0"
    lines = tfthaw("show", write_saved_model(tmp_path / "model", meta)).stdout.splitlines()
    inputs = [line for line in lines if line.startswith("    in ")]
    assert len(lines) <= SCREEN_LINES
    assert inputs[-1].endswith(f"... and {101 - len(inputs)} more")
    assert lines[lines.index(inputs[-1]) + 1].startswith("    out ")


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
