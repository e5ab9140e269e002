"""What keeps the way to a first prediction short: few imports, few collections, and weights read ahead."""

import gc
import shutil
import threading
from functools import partialmethod

import numpy as np
import pytest

import tfthaw
from tfthaw.compile import compiler
from tfthaw.formats import spill
from tfthaw.formats.checkpoint import Checkpoint
from tfthaw.garbage import OBJECTS_BETWEEN_COLLECTIONS, collected_less_often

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


@pytest.fixture
def readers(monkeypatch):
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

    monkeypatch.setattr(spill, "MIN_TOTAL_BYTES", 0)
    for name in ("view", "borrow"):
        monkeypatch.setattr(Checkpoint, name, partialmethod(noting, read=getattr(Checkpoint, name)))
    monkeypatch.setattr(compiler.Compiler, "__init__", waiting)
    return found


def test_trainable_weights_are_read_ahead_once_and_owned(request, folder):
    expected = dense().compile()(X)["y"]
    readers = request.getfixturevalue("readers")
    function = tfthaw.load(folder).compile()
    shutil.rmtree(folder)
    assert list(readers.values()) == [["tfthaw-weights"]]
    np.testing.assert_array_equal(function(X)["y"], expected)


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
