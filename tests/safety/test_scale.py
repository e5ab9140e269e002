"""Long and deep models that are within the limits work, whatever Python's recursion limit."""

from contextlib import nullcontext

import numpy as np
import onnxruntime
import pytest
from support import hostile_models as hostile

import tfthaw
from fuzz.graph_seeds import FLOAT, INT, WEIGHTS, const, ints, meta_graph, node, seed_graphs
from fuzz.graphs import write_model
from tfthaw.compile import sizes
from tfthaw.graph.nodes import MAX_NESTING
from tfthaw.onnx.ir import MAX_ONNX_NESTING
from tfthaw.proto import MetaGraphDef, TrackableObjectGraph

X = np.float32([[1, 2]])


def run_onnx(path):
    return onnxruntime.InferenceSession(path).run(None, {"x": X})[0]


def check_every_job(model, folder, expected, exports=True):
    assert tfthaw.summarize(model)["meta_graphs"][0]["signatures"]["serving_default"]["obstacles"] == []
    tfthaw.verify(model)
    loaded = tfthaw.load(model)
    np.testing.assert_array_equal(loaded.compile()(x=X)["y"], expected)
    assert not tfthaw.diff(model, loaded.save(folder / "saved"))
    tfthaw.convert(model, folder / "out.npz")
    tfthaw.convert(model, folder / "frozen.pb")
    frozen = tfthaw.load(folder / "frozen.pb").compile(inputs=["x:0"], outputs=["y:0"])
    np.testing.assert_array_equal(frozen(X)["y:0"], expected)
    with nullcontext() if exports else pytest.raises(tfthaw.LimitError, match="no ONNX file can hold"):
        tfthaw.convert(model, folder / "out.onnx")
        np.testing.assert_array_equal(run_onnx(folder / "out.onnx"), expected)


@pytest.mark.parametrize("length", [4_000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_a_long_chain(tmp_path, length):
    check_every_job(write_model(tmp_path / "model", hostile.chain(length)), tmp_path, X)


@pytest.mark.parametrize("make", [hostile.nested_calls, hostile.nested_branches, hostile.nested_loops])
def test_nesting_works_up_to_the_limit(tmp_path, make):
    for depth in (MAX_ONNX_NESTING, MAX_NESTING):
        folder, exports = tmp_path / str(depth), depth == MAX_ONNX_NESTING or make is hostile.nested_calls
        check_every_job(write_model(folder / "model", make(depth)), folder, -X, exports)
    with pytest.raises(tfthaw.LimitError, match="nested more than"):
        tfthaw.load(write_model(tmp_path / "deeper", make(MAX_NESTING + 1))).compile()


def test_wide_choices_inside_each_other(tmp_path):
    model = write_model(tmp_path / "model", hostile.nested_cases(13, 16))
    check_every_job(model, tmp_path, -X, exports=False)


def test_an_object_graph_ten_thousand_deep(tmp_path):
    depth, key = 10_000, "last/.ATTRIBUTES/VARIABLE_VALUE"
    chain = [{"children": [{"node_id": n + 1, "local_name": "next"}]} for n in range(depth)]
    variable = {"name": "w", "dtype": FLOAT.number, "shape": {"dim": [{"size": 2}]}}
    meta = meta_graph(
        node("w", "VarHandleOp", dtype=FLOAT, shape=(2,), shared_name="w"),
        node("read", "ReadVariableOp", "w", dtype=FLOAT),
        node("y", "Mul", "x", "read", T=FLOAT),
        const("keys", np.array([key.encode()], object)),
        const("slices", np.array([b""], object)),
        node("stored", "RestoreV2", "keys", "keys", "slices", dtypes=[FLOAT]),
        node("restore", "AssignVariableOp", "w", "stored", dtype=FLOAT),
    )
    meta.saver_def.restore_op_name, meta.saver_def.filename_tensor_name = "restore", "keys:0"
    meta.saver_def.save_tensor_name = "keys:0"
    holders = [{**link, "user_object": {"identifier": "_generic_user_object"}} for link in chain]
    meta.MergeFrom(MetaGraphDef(object_graph_def={"nodes": [*holders, {"variable": variable}]}))
    leaf = {"attributes": [{"name": "VARIABLE_VALUE", "checkpoint_key": key}]}
    objects = TrackableObjectGraph(nodes=[*chain, leaf]).SerializeToString()
    tensors = {key: np.float32([3, 4]), "_CHECKPOINTABLE_OBJECT_GRAPH": objects}
    check_every_job(tfthaw.save_model(tmp_path / "model", meta, tensors), tmp_path, [[3, 8]])


def test_a_split_into_many_parts(tmp_path):
    meta = meta_graph(
        ints("times", [1, 150]),
        ints("axis", 1),
        ints("sizes", [1] * 298 + [2, 0]),
        node("long", "Tile", "x", "times", T=FLOAT),
        node("parts", "SplitV", "long", "sizes", "axis", num_split=300, T=FLOAT, Tlen=INT),
        node("y", "Identity", "parts:298", T=FLOAT),
    )
    check_every_job(write_model(tmp_path / "model", meta), tmp_path, X)


def test_a_variable_that_changes_counts_as_data_of_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "MAX_TENSOR_BYTES", 0)
    monkeypatch.setattr(sizes, "MAX_TENSOR_GROWTH", 1)
    model = tfthaw.load(write_model(tmp_path / "model", seed_graphs()[-1]))
    np.testing.assert_array_equal(model.compile()(x=np.ones((2, 2)))["y"], WEIGHTS["w"] + 1)
