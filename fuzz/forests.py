"""The fuzz target for decision forests. An input is the files of one model, which is read and then run."""

import tarfile
from pathlib import Path

import numpy as np

import tfthaw
from fuzz.graph_seeds import FLOAT, INT, const, node
from tfthaw import dtypes
from tfthaw.ops.trees.ydf_model import read_model
from tfthaw.proto import MetaGraphDef, SavedModel

RECORDED = Path(__file__).parents[1] / "tests/ops/trees/recorded.tar.xz"
NODES = "nodes-00000-of-00001"
SEEDS = ["boosted discretized", "boosted oblique sets", "random is missing", "random shares", "random uplift"]
INPUTS = {
    "numbers": (FLOAT, (None, None)),
    "booleans": (FLOAT, (None, None)),
    "categories": (INT, (None, None)),
    "items": (INT, (None,)),
    "set_splits": (dtypes.int64, (None,)),
    "row_splits": (dtypes.int64, (None,)),
}


def recorded_files():
    """The contents by name, for each case."""
    cases = {}
    with tarfile.open(RECORDED) as archive:
        for entry in archive:
            case, name = entry.name.split("/", 1)
            cases.setdefault(case, {})[name] = archive.extractfile(entry).read()
    return cases


def forest_graph(width, leaves=False, by_name=False):
    """It loads the forest in the assets folder, and hands its inputs to the op."""
    nodes = [node(name, "Placeholder", dtype=dtype, shape=shape) for name, (dtype, shape) in INPUTS.items()]
    nodes += [const("path", b"assets"), node("handle", "SimpleMLCreateModelResource")]
    types = {"output_types": [b"LEAVES"]} if leaves else {}
    load = node("load", "SimpleMLLoadModelFromPathWithHandle", "handle", "path", **types)
    if by_name:
        load = node("load", "SimpleMLLoadModelFromPath", "path", model_identifier=b"m")
        run = node("y", "SimpleMLInferenceOp", *INPUTS, model_identifier=b"m", dense_output_dim=width)
    elif leaves:
        run = node("y", "SimpleMLInferenceLeafIndexOpWithHandle", *INPUTS, "handle")
    else:
        run = node("y", "SimpleMLInferenceOpWithHandle", *INPUTS, "handle", dense_output_dim=width)
    meta = MetaGraphDef(meta_info_def={"tags": ["serve"]}, graph_def={"node": [*nodes, load, run]})
    meta.collection_def["saved_model_main_op"].node_list.value.append("load")
    signature = meta.signature_def["serving_default"]
    for name in INPUTS:
        signature.inputs[name].name = f"{name}:0"
    for position, name in enumerate(["leaves"] if leaves else ["predictions", "names"]):
        signature.outputs[name].name = f"y:{position}"
    return meta


def write_forest(folder, files, meta):
    (folder / "assets").mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / "assets" / name).write_bytes(content)
    (folder / "saved_model.pb").write_bytes(SavedModel(meta_graphs=[meta]).SerializeToString())
    return folder


def fuzz_forest(fields, folder):
    header, spec, kind_header, nodes = [*fields, b"", b"", b""][:4]
    files = {"header.pb": header, "data_spec.pb": spec, NODES: nodes}
    files |= dict.fromkeys(("random_forest_header.pb", "gradient_boosted_trees_header.pb"), kind_header)
    model = read_model(lambda name: files.get(name, b""))
    numbers, booleans, categories, sets = model.layout.widths
    feeds = {
        "numbers": np.resize(np.float32([0, np.nan, 1, -1, np.inf]), (3, numbers)),
        "booleans": np.ones((3, booleans), np.float32),
        "categories": np.resize(np.int32([1, -1, 3, 99, 2]), (3, categories)),
        "items": np.arange(3 * sets, dtype=np.int32),
        "set_splits": np.arange(3 * sets + 1),
        "row_splits": np.arange(4) * sets,
    }
    path = write_forest(folder / "forest", files, forest_graph(model.width))
    assert tfthaw.load(path).compile(threads=1)(feeds)["predictions"].shape[1] == model.width


def forest_seeds(folder):
    cases = recorded_files()
    for files in map(cases.get, SEEDS):
        (kind_header,) = [content for name, content in files.items() if name.endswith("_header.pb")]
        yield [files["header.pb"], files["data_spec.pb"], kind_header, files[NODES]]
