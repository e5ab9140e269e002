"""The fuzz target for graphs: describe, verify, convert, save, compile and call a SavedModel."""

import signal
import threading
import zlib
from contextlib import contextmanager, suppress

import numpy as np

import tfthaw
from fuzz.graph_seeds import OBJECT_KEY, WEIGHTS, seed_graphs
from tfthaw.cli.summary_text import summary_lines
from tfthaw.formats import wire
from tfthaw.proto import MetaGraphDef, SavedModel

SECONDS_FOR_A_CALL = 1


class StillRunning(BaseException):
    """A graph may loop for ever, as it would in TensorFlow. It must then stop for a signal."""


@contextmanager
def stopped_after(seconds):
    def stop(*_):
        raise StillRunning

    before = signal.signal(signal.SIGURG, stop)  # libFuzzer has taken the usual ones
    timer = threading.Timer(seconds, signal.pthread_kill, [threading.get_ident(), signal.SIGURG])
    try:
        with suppress(StillRunning):
            timer.start()
            yield
    finally:
        signal.signal(signal.SIGURG, before or signal.SIG_DFL)
        timer.cancel()


def write_model(folder, meta_graph):
    if not folder.exists():
        (folder / "assets").mkdir(parents=True)
        (folder / "assets" / "words.txt").write_text("w\nkeys\n")
        objects = tfthaw.ObjectGraphBuilder({"w": WEIGHTS["w"]}).build()
        assert OBJECT_KEY in objects
        tfthaw.save_checkpoint(folder / "variables" / "variables", {**WEIGHTS, **objects})
    model = SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph])
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    return folder


def _call(model, name):
    function = model.compile(name)
    feeds = {}
    for key, spec in function.inputs.items():
        shape = [2 if size is None else size for size in ([2, 2] if spec.shape is None else spec.shape)]
        if spec.dtype is None or len(shape) > 8 or max(shape, default=0) > 4:
            return
        feeds[key] = np.ones(shape, spec.dtype.numpy) if spec.dtype.itemsize else np.full(shape, b"1", object)
    with stopped_after(SECONDS_FOR_A_CALL):
        assert function(feeds).keys() == function.outputs.keys()


def fuzz_graph(fields, folder):
    path = write_model(folder / "model", wire.parse(MetaGraphDef, fields[0]))
    model = tfthaw.load(path)
    jobs = [
        lambda: list(summary_lines(tfthaw.summarize(path, values=True), in_full=True)),
        lambda: tfthaw.diff(path, write_model(folder / "other", seed_graphs()[-1])),
        lambda: tfthaw.edit_copy(path, folder / "edited", drop_optimizer=True, drop=["w"], overwrite=True),
        lambda: tfthaw.verify(path),
        lambda: tfthaw.convert(path, folder / "out.onnx", overwrite=True),
        lambda: tfthaw.convert(path, folder / "out.pb", overwrite=True),
        lambda: model.save(folder / "saved", overwrite=True),
        lambda: [_call(model, name) for name in model.functions],
    ]
    with suppress(tfthaw.TfthawError):
        jobs[zlib.crc32(fields[0]) % len(jobs)]()  # one for each input, as all of them would take long
    _call(model, None)


def graph_seeds(folder):
    return [[meta.SerializeToString(deterministic=True)] for meta in seed_graphs()]
