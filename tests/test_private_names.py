"""Each private name of another library is used in one place, and fails a test here when it changes."""

import ast
import inspect
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, shape_inference

import tfthaw
from tfthaw.onnx import library
from tfthaw.ops.strings import regex
from tfthaw.proto import DataType
from tfthaw.runtime import sessions

SOURCE = Path(tfthaw.__file__).parent
ALLOWED = {
    "locks.py": {"_at_fork_reinit"},
    "onnx/library.py": {"_infer_node_outputs"},
    "ops/strings/regex.py": {"_regexp"},
    "proto/messages.py": {"google.protobuf.internal.enum_type_wrapper.EnumTypeWrapper"},
    "runtime/sessions.py": {"_sess", "onnxruntime.capi.onnxruntime_pybind11_state"},
    "tables/cluster.py": {"ray._private.node", "ray._private.ray_constants"},
}
DOCUMENTED = {"_exit", "_replace", "_asdict", "_fields", "_make"}  # of `os` and of named tuples


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def defined(tree):
    for item in ast.walk(tree):
        if isinstance(item, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield item.name
        elif isinstance(item, ast.Name | ast.Attribute) and isinstance(item.ctx, ast.Store):
            yield item.id if isinstance(item, ast.Name) else item.attr


def foreign(tree, ours):
    for item in ast.walk(tree):
        if isinstance(item, ast.Attribute) and is_private(item.attr) and item.attr not in ours:
            yield item.attr
        for alias in item.names if isinstance(item, ast.Import | ast.ImportFrom) else ():
            parts = [*(getattr(item, "module", None) or "").split("."), *alias.name.split(".")]
            if "tfthaw" not in parts and any(
                is_private(p) or p in ("internal", "capi", "unittest") for p in parts
            ):
                yield ".".join(filter(None, parts))


def test_no_other_private_name_is_used():
    trees = {p.relative_to(SOURCE).as_posix(): ast.parse(p.read_bytes()) for p in SOURCE.rglob("*.py")}
    ours = DOCUMENTED.union(*map(defined, trees.values()))
    assert {name: found for name, tree in trees.items() if (found := set(foreign(tree, ours)))} == ALLOWED


def test_a_session_runs_directly_and_raises_the_listed_errors():
    x, y = (helper.make_tensor_value_info(name, TensorProto.INT64, [2]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Gather", ["x", "x"], ["y"])], "main", [x], [y])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    options = {"weights": {}, "settings": sessions.Settings(1), "is_light": True, "is_alone": True}
    run = sessions.direct_run(sessions.create_session(model.SerializeToString(), **options))
    assert run(["y"], {"x": np.int64([1, 0])}, None)[0].tolist() == [0, 1]
    with pytest.raises(sessions.ERRORS, match="out of data bounds"):
        run(["y"], {"x": np.int64([5, 0])}, None)
    with pytest.raises(sessions.ERRORS):
        sessions.create_session(b"no model", **options)


ONNX_AFTERWARDS = """
import sys
from tfthaw.onnx import library
from tfthaw.onnx.builder import building, parameter
from tfthaw.onnx.ir import Block
from tfthaw.dtypes import float32

with building(Block([]), print):
    assert (parameter(float32, (2, 3)) @ parameter(float32, (3, 5))).shape == (2, 5)
assert "onnx" not in sys.modules

import onnx

assert onnx.onnx_cpp2py_export is library.extension and onnx.ModelProto is library.messages.ModelProto
assert onnx.checker.ValidationError in library.INFERENCE_ERRORS
text = '<ir_version: 10, opset_import: ["": 21]> g (float[2] x) => (float[2] y) { y = Abs(x) }'
onnx.checker.check_model(onnx.parser.parse_model(text), full_check=True)
"""


def test_onnx_infers_without_its_package_which_then_takes_the_same_modules():
    result = subprocess.run(
        [sys.executable, "-W", "error", "-c", ONNX_AFTERWARDS], capture_output=True, timeout=60
    )
    assert (result.returncode, result.stderr) == (0, b"")


def test_onnx_infers_through_its_package_if_the_private_method_changes(monkeypatch):
    monkeypatch.setattr(shape_inference, "infer_node_outputs", lambda schema, node, *others: node.op_type)
    assert library.infer_node_outputs(object(), helper.make_node("Abs", [], []), {}, {}, ("", 21)) == "Abs"


def test_re2_gives_the_spans_of_all_groups_directly():
    search, whole = (regex._matcher(regex.compiled(b"(a)|(b)"), way) for way in ("UNANCHORED", "ANCHOR_BOTH"))
    assert search(b"a-b", 1, 3) == [(2, 3), (-1, -1), (2, 3)]
    assert whole(b"ab", 0, 2) == [(-1, -1)] * 3


def test_enums_are_wrapped_as_in_generated_code():
    assert (DataType.Name(1), DataType.Value("DT_INT32")) == ("DT_FLOAT", 3)


FORK = """
import os, threading
from tfthaw.locks import new_lock

lock, is_held = new_lock(), threading.Event()
threading.Thread(target=lambda: (lock.acquire(), is_held.set(), threading.Event().wait())).start()
is_held.wait()
if not (child := os.fork()):
    os._exit(0 if lock.acquire(blocking=False) else 1)
os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_a_lock_that_another_thread_held_is_free_in_a_forked_child():
    assert subprocess.run([sys.executable, "-W", "ignore", "-c", FORK], timeout=60).returncode == 0


def test_ray_still_goes_by_the_switches_that_keep_it_private(monkeypatch):
    from ray._private import node, ray_constants, services

    from tfthaw.tables.cluster import private_ray

    assert "self.start_api_server(" in inspect.getsource(node.Node.start_head_processes)
    assert inspect.getsource(node).count("services.start_api_server(") == 1
    assert "services.start_api_server(" in inspect.getsource(node.Node.start_api_server)
    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(services.get_node_ip_address)
    assert ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR == "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"

    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "00")
    before = dict(os.environ), ray_constants.ENABLE_RAY_CLUSTER, node.Node.start_api_server
    with private_ray():
        assert os.environ["RAY_USAGE_STATS_ENABLED"] == os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
        assert ray_constants.ENABLE_RAY_CLUSTER is False
        assert node.Node.start_api_server(None, include_dashboard=False, raise_on_failure=False) is None
    assert (dict(os.environ), ray_constants.ENABLE_RAY_CLUSTER, node.Node.start_api_server) == before
