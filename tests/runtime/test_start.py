"""What keeps the way to a first prediction short: few imports, few collections, and weights read ahead."""

import gc
import json
import shutil
import subprocess
import sys
import threading
from functools import partialmethod

import numpy as np
import pytest

import tfthaw
from tfthaw.compile import compiler
from tfthaw.formats import spill
from tfthaw.formats.checkpoint import Checkpoint
from tfthaw.garbage import OBJECTS_BETWEEN_COLLECTIONS, collected_less_often
from tfthaw.onnx import emitter as ox
from tfthaw.onnx import exact
from tfthaw.onnx.builder import building
from tfthaw.onnx.folding import fold_constants
from tfthaw.onnx.ir import Block
from tfthaw.runtime.plan import evaluate

PATIENCE = 60
WEIGHTS = np.random.default_rng(0).normal(size=(2, 128, 128)).astype(np.float32)
X = np.ones((1, 128), np.float32)


def dense(first=WEIGHTS[0]):
    graph = tfthaw.GraphBuilder()
    x = graph.input("x", "float32", [None, 128])
    graph.variable("spare", WEIGHTS[1], trainable=False)
    graph.signature({"y": (x @ graph.variable("w", first) + 1.0).op("Relu").op("Softmax")})
    return graph.build()


@pytest.fixture
def folder(tmp_path):
    return dense().save(tmp_path / "model")


@pytest.mark.parametrize(("before", "during"), [(700, OBJECTS_BETWEEN_COLLECTIONS), (0, 0), (10**6, 10**6)])
def test_compiling_leaves_the_collector_as_it_was(folder, monkeypatch, request, before, during):
    request.addfinalizer(lambda usual=gc.get_threshold(): gc.set_threshold(*usual))  # noqa: B008
    seen = []
    monkeypatch.setattr(compiler, "optimize", lambda block: seen.append((gc.isenabled(), gc.get_threshold())))
    gc.set_threshold(before, 11)
    tfthaw.load(folder).compile()
    with pytest.raises(tfthaw.TfthawError):
        tfthaw.load(folder).compile("absent")
    assert [(is_on, limits[:2]) for is_on, limits in seen] == [(True, (during, 11))]
    assert gc.get_threshold()[:2] == (before, 11)
    with collected_less_often():
        gc.set_threshold(123)
    assert gc.get_threshold()[0] == 123


COLLECTIONS = """
import gc, sys, weakref
import numpy as np
import tfthaw

class Cycle: ...

if sys.argv[2] == "frozen":
    gc.freeze()
cycle = Cycle()
cycle.itself, is_alive = cycle, weakref.ref(cycle)
frozen, sizes = gc.get_freeze_count(), []
gc.callbacks.append(lambda phase, info: sizes.append(len(gc.get_objects(0))))
tfthaw.load(sys.argv[1]).compile()(np.ones((1, 128), np.float32))
assert frozen or max(sizes, default=0) < 5000, sizes
assert bool(gc.get_freeze_count()) == bool(frozen)
del cycle
gc.collect()
assert not is_alive()
"""


@pytest.mark.parametrize("program", ["plain", "frozen"])
def test_a_start_collects_no_modules_and_leaves_garbage_and_frozen_objects_as_they_were(folder, program):
    subprocess.run([sys.executable, "-c", COLLECTIONS, folder, program], check=True, timeout=PATIENCE)


@pytest.fixture(params=[0, spill.MIN_TOTAL_BYTES], ids=["spilled", "in memory"])
def readers(monkeypatch, request):
    """The threads that read each tensor. The compiler waits until one was tried ahead."""
    found, was_tried, create = {}, threading.Event(), compiler.Compiler.__init__

    def noting(checkpoint, key, *buffer, read):
        found.setdefault(key.partition("/.")[0], []).append(threading.current_thread().name)
        try:
            return read(checkpoint, key, *buffer)
        finally:
            was_tried.set()

    def waiting(*arguments):
        assert was_tried.wait(PATIENCE)
        for thread in threading.enumerate():
            if thread.name == "tfthaw-weights":
                thread.join(PATIENCE)
        create(*arguments)

    monkeypatch.setattr(spill, "MIN_TOTAL_BYTES", request.param)
    for name in ("view", "borrow"):
        monkeypatch.setattr(Checkpoint, name, partialmethod(noting, read=getattr(Checkpoint, name)))
    monkeypatch.setattr(compiler.Compiler, "__init__", waiting)
    return found


def test_trainable_weights_are_read_ahead_once_and_owned(folder, readers):
    function = tfthaw.load(folder).compile()
    shutil.rmtree(folder)
    assert list(readers.values()) == [["tfthaw-weights"]]
    scores = np.exp(np.maximum(X @ WEIGHTS[0] + 1, 0))
    np.testing.assert_allclose(function(X)["y"], scores / scores.sum(), rtol=1e-3)


@pytest.mark.parametrize("damaged", range(2))
def test_reading_ahead_hides_no_damage(folder, readers, damaged):
    (shard,) = folder.glob("variables/*.data-*")
    shard.write_bytes(shard.read_bytes().replace(WEIGHTS[damaged].tobytes()[:8], bytes(8)))
    with pytest.raises(tfthaw.FormatError, match="checksum"):
        tfthaw.load(folder).compile()


def test_a_function_does_not_follow_the_array_behind_a_read_only_view():
    weights = WEIGHTS[0].copy()
    view = weights.view()
    view.flags.writeable = False
    function = dense(view).compile()
    expected = function(X * 0.01)["y"]
    weights[:] = 0
    np.testing.assert_array_equal(function(X * 0.01)["y"], expected)


FIRST_PREDICTION = """
import json, sys
import numpy as np
import google.protobuf.message_factory, onnxruntime

before = set(sys.modules)
import tfthaw

tfthaw.load(sys.argv[1]).compile()(np.ones((1, 128), np.float32))
print(json.dumps(sorted(set(sys.modules) - before)))
"""
# Each of these costs a first prediction a millisecond or more. Import it in the function that needs it.
HEAVY = """
    onnx ml_dtypes h5py PIL re2 cramjam cloudpickle pyarrow rich typer sentencepiece simplejpeg
    argparse asyncio concurrent csv decimal difflib email fractions hashlib importlib.metadata logging
    multiprocessing random shutil socket statistics subprocess tarfile tempfile uuid zipfile numpy.random
    tfthaw.builder tfthaw.cli tfthaw.edit tfthaw.inspect tfthaw.keras tfthaw.serve tfthaw.tables
    tfthaw.compile.export tfthaw.compile.int8.search tfthaw.graph.saved_functions
    tfthaw.onnx.optimize.loop_fusion tfthaw.ops.array.scatter tfthaw.ops.parsing.columns tfthaw.ops.strings
    tfthaw.ops.trees tfthaw.onnx.legalize.trees
"""
MOST_OWN_MODULES = 170  # each takes a quarter of a millisecond, and a dataclass in it a whole one


def test_a_first_prediction_imports_nothing_heavy(folder):
    command = [sys.executable, "-c", FIRST_PREDICTION, folder]
    loaded = json.loads(subprocess.run(command, capture_output=True, check=True, timeout=PATIENCE).stdout)
    assert set(HEAVY.split()).intersection(loaded) == set()
    assert 100 < sum(name.startswith("tfthaw") for name in loaded) <= MOST_OWN_MODULES


@pytest.mark.parametrize("seed", range(3))
def test_weights_that_numpy_folds_equal_those_of_a_session_to_the_bit(seed, monkeypatch):
    def folded():
        random = np.random.default_rng(seed)
        shape = (int(random.integers(129, 400)), 3, int(random.integers(20, 70)))
        arrays = [random.normal(size=size).astype(np.float32) for size in (shape, shape[-1])]
        for array in arrays:
            array.flat[:6] = 0, -0.0, np.inf, np.nan, 1e-42, 3e38
        with building(Block([]), evaluate) as block:
            x, scale = map(ox.constant, arrays)
            scaled = x * ox.emit("Reciprocal", ox.emit("Sqrt", scale + 2)) - (-scale) / 3
            rows = ox.reshape(ox.transpose(scaled, [1, 0, 2]), [-1, shape[-1]])
            block.outputs = [ox.unsqueeze(ox.transpose(rows, [1, 0]), 0), scaled, ox.emit("Exp", rows) * 2]
            fold_constants(block)
        return [np.where(np.isnan(v.array), np.nan, v.array).view(np.uint32) for v in block.outputs]

    monkeypatch.setattr(exact, "_ELEMENTS_PER_THREAD", 100 ** (seed + 1))
    ours = folded()
    monkeypatch.setattr(exact, "ARITHMETIC", {})
    monkeypatch.setattr(exact, "has_exact_form", lambda node: False)
    monkeypatch.setattr(exact, "computed", None)
    for got, expected in zip(ours, folded(), strict=True):
        np.testing.assert_array_equal(got, expected)
